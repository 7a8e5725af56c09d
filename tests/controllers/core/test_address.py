"""What is built for an Ingress, and the address and annotations that it shows."""

import asyncio
import json

from fakegce import errors
from glbc.model.identity import Identity
from glbc.sim.objects import app, config_map, ingress
from kubeloop.api import Key
from tests.controllers.core.watching import all_warnings, at_rest, calls, paths, serving, the


async def test_it_builds_one_of_each_under_the_names_of_ingress_gce(make_world):
    world = await make_world(nodes=1)
    await world.apply(config_map("kube-system/ingress-uid", {"uid": "0123456789abcdef"}))
    await world.start_controller()
    await serving(world, "shop")
    identity = Identity(world.options.uid, "0123456789abcdef", "0123456789abcdef")
    names = identity.frontend(Key("default", "shop"))
    backend = identity.endpoint_group(Key("default", "shop"), 80)
    assert set(world.leftovers()) == {
        f"global/addresses/{names.http_rule}",
        f"global/forwardingRules/{names.http_rule}",
        f"global/targetHttpProxies/{names.http_proxy}",
        f"global/urlMaps/{names.url_map}",
        f"global/backendServices/{backend}",
        f"global/healthChecks/{backend}",
        f"zones/us-central1-a/networkEndpointGroups/{backend}",
        "global/firewalls/k8s-fw-l7--0123456789abcdef",
    }

    async def annotated():
        found = (await world.kube.get("Ingress", "shop"))["metadata"]["annotations"]
        return "HEALTHY" in found.get("ingress.kubernetes.io/backends", "") and found

    annotations = await world.until(annotated)
    assert annotations["ingress.kubernetes.io/url-map"] == names.url_map
    assert annotations["ingress.kubernetes.io/target-proxy"] == names.http_proxy
    assert annotations["ingress.kubernetes.io/forwarding-rule"] == names.http_rule
    assert json.loads(annotations["ingress.kubernetes.io/backends"]) == {backend: "HEALTHY"}


async def test_a_new_load_balancer_takes_no_refused_call_and_two_events(any_world):
    await serving(any_world, "shop")
    assert {call.status for call in any_world.cloud.writes} == {200}
    events = await any_world.events("shop")
    assert sorted((e["type"], e["reason"], e["count"]) for e in events) == [
        ("Normal", "Provisioning", 1),
        ("Normal", "Synced", 1),
    ]


async def test_nothing_is_built_until_the_finalizer_is_on(world):
    world.kube_faults.fail(500, method="PATCH", path="ingresses")
    await world.apply(app("web"), ingress("shop", default="web"))
    await asyncio.sleep(30)
    assert not [path for path in world.leftovers() if "shop" in path]
    world.kube_faults.heal()
    await world.until_serves("shop", "web", timeout=10)


async def test_the_address_is_reserved_first_and_published_last(any_world):
    world = any_world
    backend = world.cloud.faults.hold(collection="backendServices")
    rule = world.cloud.faults.hold(collection="globalForwardingRules")
    await world.apply(app("web"), ingress("shop", default="web"))
    await asyncio.sleep(40)
    reserved = world.cloud.hand.get(the(world, "addresses"))["address"]
    assert await world.address("shop") is None
    backend.release()
    await world.until(lambda: rule.hits)
    await asyncio.sleep(60)
    assert await world.address("shop") is None
    rule.release()
    await world.until_serves("shop", "web")
    assert await world.address("shop") == reserved


async def test_a_failed_forwarding_rule_publishes_nothing(any_world):
    world = any_world
    match = {"collection": "globalForwardingRules", "method": "insert", "times": None}
    with world.cloud.faults.fail(errors.internal(), where="operation", **match):
        await world.apply(app("web"), ingress("shop", default="web"))
        await world.until_warned("shop")
        assert await world.address("shop") is None
    await world.until_serves("shop", "web")


async def test_the_ip_outlasts_edits_restarts_and_a_lost_rule(any_world):
    world = any_world
    await serving(world, "shop")
    ip = await world.address("shop")
    await world.apply(app("api"), ingress("shop", {"/": "api"}))
    await world.until_serves("shop", "api")
    world.controller.kill()
    world.cloud.hand.delete(the(world, "forwardingRules"))
    await world.start_controller()
    await world.until_serves("shop", "api")
    assert await world.address("shop") == ip
    assert len(calls(world, "globalAddresses", "insert")) == 1


async def test_a_wiped_status_is_written_again_at_no_cost_in_the_cloud(world):
    await serving(world, "shop")
    ip = await world.address("shop")
    world.cloud.calls.clear()
    wiped = {"status": {"loadBalancer": {"ingress": None}}}
    await world.kube.patch("Ingress", "shop", wiped, status=True)
    assert await world.until(lambda: world.address("shop"), timeout=5) == ip
    assert not world.cloud.writes


async def test_replacing_the_manifest_keeps_the_load_balancer(world):
    """`kubectl replace` drops the finalizer and our annotations."""
    await serving(world, "shop")
    before = (await world.kube.get("Ingress", "shop"))["metadata"]
    world.cloud.calls.clear()
    patch = {"metadata": {"annotations": None, "finalizers": None}}
    await world.kube.patch("Ingress", "shop", patch)
    await at_rest(world)
    after = (await world.kube.get("Ingress", "shop"))["metadata"]
    assert after["finalizers"] == before["finalizers"]
    ours = {name for name in before["annotations"] if name.startswith("ingress.kubernetes.io/")}
    assert ours <= set(after["annotations"])
    assert not world.cloud.writes


async def test_an_ingress_recreated_at_once_is_served(any_world):
    world = any_world
    await serving(world, "shop")
    await world.delete("Ingress", "shop", force=True)
    await world.until(lambda: calls(world, "globalForwardingRules", "delete"))
    await world.apply(ingress("shop", default="shop"))
    await world.until_serves("shop", "shop")
    await at_rest(world, 70)
    assert (await world.request("shop")).status == 200
    assert not await all_warnings(world)


async def test_long_and_dotted_names_get_load_balancers_of_their_own(world):
    names = ["shop.example.com", "shop-example-com", "a" * 253, "a" * 252]
    await world.apply(app("web"), (ingress(name, default="web") for name in names))
    for name in names:
        await world.until_serves(name, "web")
        assert await world.until(lambda name=name: world.events(name))
    assert len({await world.address(name) for name in names}) == len(paths(world, "urlMaps")) == 4
