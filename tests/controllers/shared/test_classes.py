"""A class's settings and its life, on each kind of cluster and install."""

import asyncio

import pytest

from fakegce import uniform
from glbc.sim.neg_controller import NegController
from glbc.sim.objects import app, deployment, namespace, service, shared_class, tls_secret
from tests.controllers.core.watching import at_rest, paths, the
from tests.controllers.features.test_gke_groups import exposed
from tests.controllers.shared.teams import BOTH, join, member, restart, said, warned, who


async def test_changing_the_address_moves_every_member_and_back(world):
    await world.apply(shared_class("public", hosts=[]))
    await join(world, "orders/web", "orders.test", tls=True)
    first = await world.address("orders/web")
    await world.apply(shared_class("public", address="typo"))
    await asyncio.sleep(120)
    assert await world.address("orders/web") == first
    assert await who(world, "orders/web", "https://orders.test/") == "orders/web"
    assert (await warned(world)).keys() == {"public"}
    new = world.cloud.hand.create("global/addresses/public-ip")["address"]
    await world.apply(shared_class("public", address="public-ip"))
    await asyncio.sleep(200)
    assert await world.address("orders/web") == new
    assert await who(world, "orders/web", "https://orders.test/") == "orders/web"
    assert paths(world, "addresses") == ["global/addresses/public-ip"]
    await world.apply(shared_class("public", hosts=[]))
    await asyncio.sleep(200)
    assert await who(world, "orders/web", "https://orders.test/") == "orders/web"


async def test_naming_the_address_that_glbc_reserved_keeps_it_for_good(world):
    await world.apply(shared_class("public", hosts=[]))
    await join(world, "orders/web", "orders.test")
    own, ip = the(world, "addresses"), await world.address("orders/web")
    await world.apply(shared_class("public", address=own.rpartition("/")[2]))
    await at_rest(world, 100)
    assert await world.address("orders/web") == ip
    await world.delete("Ingress", "orders/web")
    await world.delete("IngressClass", "public")
    await world.delete("LoadBalancerConfig", "public")
    await asyncio.sleep(900)
    assert world.leftovers() == [own]


@BOTH
async def test_ssl_policy_and_hsts_come_and_go(world, type):
    scope = "global" if type == "GlobalExternal" else f"regions/{world.site.region}"
    world.cloud.hand.create(f"{scope}/sslPolicies/modern")
    await world.apply(shared_class("public", type=type))
    await join(world, "orders/web", "orders.test", tls=True)

    async def now(**spec):
        await world.apply(shared_class("public", type=type, **spec))
        await asyncio.sleep(100)
        answer = await world.request("orders/web", "https://orders.test/")
        policy = world.cloud.hand.get(the(world, "targetHttpsProxies")).get("sslPolicy") or ""
        hsts = answer.response_headers.get("strict-transport-security")
        return answer.status, policy.rpartition("/")[2], hsts

    assert await now(sslPolicy="modern", hsts={"maxAge": 5}) == (200, "modern", "max-age=5")
    assert await now(sslPolicy="typo", hsts={"maxAge": 0}) == (200, "modern", "max-age=0")
    await join(world, "billing/web", "billing.test", tls=True)
    assert await now() == (200, "", None)


@BOTH
async def test_a_missing_ssl_policy_opens_no_weaker_port(world, type):
    await world.apply(shared_class("public", type=type, sslPolicy="typo"), app("orders/web"))
    await world.apply(tls_secret("orders/web", "orders.test"))
    await world.apply(member("orders/web", {"orders.test/": "web"}, tls=["web"]))
    await asyncio.sleep(200)
    assert await who(world, "orders/web", "https://orders.test/") == 0
    assert [r for r, _ in await said(world, "orders/web")][-1] == "WaitingForLoadBalancer"


@BOTH
async def test_long_and_dotted_names(world, type):
    name = ".".join(["a" * 63] * 3 + ["b" * 61])
    space, host = "n" * 63, ".".join(["h" * 63] * 3 + ["t" * 61])
    await world.apply(namespace(space), shared_class(name, type=type), app(f"{space}/web"))
    await world.apply(tls_secret(f"{space}/{name}", "short.test", host))
    path = "/" + "p" * 1021
    ref = f"{space}/{name}"
    await world.apply(member(ref, {host + path: "web"}, class_name=name, tls={name: [host]}))
    await world.until_serves(ref, f"{space}/web", f"https://{host}{path}")
    await at_rest(world, 30)
    writes = len(world.cloud.writes)
    await restart(world)
    assert world.cloud.writes[writes:] == []
    await world.delete("Ingress", ref)
    await world.delete("IngressClass", name)
    await world.until_empty(1000)


@pytest.mark.parametrize("pause", [0, 2])
async def test_a_class_that_is_deleted_empty_may_come_back_as_another_type(world, pause):
    await world.apply(shared_class("public", type="GlobalExternal"))
    await join(world, "orders/web", "orders.test")
    await world.delete("Ingress", "orders/web")
    await at_rest(world, 90)
    await world.delete("IngressClass", "public")
    await world.delete("LoadBalancerConfig", "public")
    await asyncio.sleep(pause)
    await world.apply(shared_class("public", type="RegionalInternal"))
    await join(world, "orders/web", "orders.test")
    await at_rest(world, 120)
    assert not [e for e in world.leftovers() if e.startswith("global/") and "firewalls" not in e]


async def test_a_class_that_is_deleted_and_restored_serves_on(world):
    await world.apply(shared_class("public", hosts=[]))
    await join(world, "orders/web", "orders.test", tls=True)
    await world.delete("IngressClass", "public")
    await asyncio.sleep(30)
    await world.apply(shared_class("public", hosts=[]))
    await asyncio.sleep(120)
    assert await who(world, "orders/web", "https://orders.test/") == "orders/web"
    assert (await said(world, "orders/web"))[-1][0] == "Synced"


@BOTH
@pytest.mark.parametrize("kind", ["autopilot", "neg", "vpc"])
async def test_a_class_serves_and_goes_on_each_kind_of_cluster(make_world, kind, type):
    options = {
        "autopilot": {"autopilot": True, "default_backend": False},
        "neg": {},
        "vpc": {"network_project": "host-project"},
    }[kind]
    world = await make_world(latency=uniform(1), **options)
    if kind in ("autopilot", "neg"):
        await NegController(world, for_ingress=True, ingress_lock=True).start()
    await world.apply(namespace("orders"))
    await world.start_controller("--alongside")
    web = (
        exposed("orders/web")
        if kind == "autopilot"
        else service("orders/web", neg=kind == "neg", type="NodePort")
    )
    await world.apply(shared_class("public", type=type), web, deployment("orders/web"))
    await world.apply(tls_secret("orders/web", "orders.test"))
    await world.apply(member("orders/web", {"orders.test/": "web"}, tls=["web"]))
    await world.until_serves("orders/web", 200, "https://orders.test/")
    assert await warned(world) == {}
    await world.delete("Ingress", "orders/web")
    await world.delete("IngressClass", "public")
    await world.until(lambda: not [e for e in world.leftovers() if "/k8s1-" not in e], 900)


@pytest.mark.parametrize("kind", ["loadbalancerconfigs", "namespaces"])
async def test_a_class_with_no_config_serves_under_an_older_cluster_role(make_world, kind):
    world = await make_world(latency=uniform(1))
    await world.apply(namespace("orders"), shared_class("public"), app("orders/web"))
    world.kube_faults.fail(403, path=f"/{kind}$" if kind == "namespaces" else kind)
    await world.start_controller()
    await world.apply(member("orders/web", {"orders.test/": "web"}))
    await asyncio.sleep(200)
    assert await who(world, "orders/web", "orders.test/") == "orders/web"


async def test_watch_namespace_leaves_other_namespaces_routes_and_certificates(world):
    default = {"namespace": "platform", "name": "wildcard"}
    await world.apply(tls_secret("platform/wildcard", "*.shop.test"))
    await world.apply(shared_class("public", defaultCertificate=default))
    await join(world, "orders/web", "orders.test", tls=True)
    await join(world, "billing/web", "billing.test", tls=True)
    await at_rest(world, 30)
    writes = len(world.cloud.writes)
    world.controller.kill()
    await world.start_controller("--watch-namespace=orders")
    await asyncio.sleep(1500)
    assert await who(world, "orders/web", "https://billing.test/") == "billing/web"
    assert world.cloud.writes[writes:] == []
    assert await warned(world) == {}, await said(world, "public", "IngressClass")
