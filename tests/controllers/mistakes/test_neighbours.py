"""What one namespace writes neither exposes another's pods nor keeps them from serving."""

import asyncio
import json

import pytest

from fakegce.links import parse
from glbc.sim.objects import (
    app,
    backend_config,
    deployment,
    ingress,
    ingress_class,
    manifest,
    namespace,
    service,
    tls_secret,
)
from tests.controllers.features.reading import (
    ALLOW_HTTP,
    GLOBAL_IP,
    NEG,
    NEG_STATUS,
    PRE_SHARED,
    annotations,
    json_annotation,
)
from tests.controllers.mistakes.stories import IAP, SETTLE, told

OLD = "old.example.com/"


@pytest.fixture
async def world(world):
    await world.apply(namespace("a"), namespace("b"))
    return world


async def freeze(world, how):
    """Leave the URL map of `a/pub` with a route that no edit can take out."""
    await world.apply(ingress_class("mine", "glbc.dev/gce"), app("a/x"), deployment("a/old"))
    await world.apply(service("a/old", type="NodePort", node_port=30080))
    await world.apply(ingress("a/pub", {OLD: "old", "x.example.com/": "x"}, class_name="mine"))
    await world.until_serves("a/pub", "a/old", OLD)
    if how == "class gone":
        await world.delete("IngressClass", "mine")
    else:
        hosts = {f"customer-{i}.example.com/": "x" for i in range(how)}
        await world.apply(ingress("a/pub", hosts, class_name="mine"))
    await asyncio.sleep(SETTLE)
    await world.until_serves("a/pub", "a/old", OLD, timeout=0)


FROZEN = pytest.mark.parametrize("how", [400, 1100, "class gone"])


@FROZEN
async def test_a_frozen_map_closes_a_route_whose_node_port_is_given_up(world, how):
    await freeze(world, how)
    await world.delete("Service", "a/old")
    await world.until_serves("a/pub", 404, OLD, timeout=10)
    await world.apply(service("b/admin", type="NodePort", node_port=30080), deployment("b/admin"))
    await world.apply(ingress("b/admin", {"/": "admin"}))
    await world.until_serves("b/admin", "b/admin")
    assert (await world.request("a/pub", OLD)).status == 404
    await world.until_serves("a/pub", "a/x", "x.example.com/", timeout=0)
    assert await told(world, "b/admin") == []


@FROZEN
async def test_a_frozen_map_serves_nothing_without_the_protection_asked_for(world, how):
    await freeze(world, how)
    guarded = service("a/old", type="NodePort", node_port=30080, backend_config="bc")
    await world.apply(backend_config("a/bc", **IAP), guarded)
    await asyncio.sleep(SETTLE)
    assert (await world.until_serves("a/pub", "a/old", OLD, timeout=0)).iap
    await world.apply(backend_config("a/bc", securityPolicy={"name": "missing"}))
    await world.until_serves("a/pub", 404, OLD, timeout=60)


def named(ref, name):
    return service(ref, annotations={NEG: json.dumps({"exposed_ports": {"80": {"name": name}}})})


async def test_the_loser_of_a_group_name_publishes_none_and_is_not_held(make_world, plan):
    world = await make_world(nodes=2)
    await world.start_controller()
    await world.apply(namespace("a"), namespace("b"), named("b/web", "one"), deployment("b/web"))
    await asyncio.sleep(60)
    await world.apply(named("a/web", "one"), deployment("a/web", 2, gate=True))
    await world.until_rolled_out("a/web", timeout=5)
    await world.add_node()
    await asyncio.sleep(60)
    assert NEG_STATUS not in await annotations(world, "a/web", "Service")
    assert len((await json_annotation(world, "b/web", NEG_STATUS, "Service"))["zones"]) == 3
    assert await told(world, "b/web", "Service") == []
    assert "names its group" in plan(named("a/web", "one"), named("b/web", "one"))[1]["text"]


async def test_a_custom_group_name_cannot_take_the_one_that_another_service_needs(world):
    await world.apply(app("b/web"), ingress("b/shop", {"/": "web"}))
    name = (await world.until_serves("b/shop", "b/web")).backend_service
    await world.delete("Ingress", "b/shop")
    await world.until_empty()
    await world.apply(named("a/web", name))
    await world.until_warned("a/web", "choose another", "Service")
    await world.apply(ingress("b/shop", {"/": "web"}))
    await world.until_serves("b/shop", "b/web")


async def test_a_slice_cannot_lead_to_another_namespaces_pod(world):
    await world.apply(app("b/private"))
    private = await world.kube.get("Pod", world.pods("b/private")[0])
    bare = service("a/web")
    del bare["spec"]["selector"]
    endpoint = {"addresses": [private["status"]["podIP"]], "nodeName": private["spec"]["nodeName"]}
    written = manifest(
        "discovery.k8s.io/v1",
        "EndpointSlice",
        "a/web-1",
        labels={"kubernetes.io/service-name": "web"},
        addressType="IPv4",
        ports=[{"name": "http", "port": 8080}],
        endpoints=[endpoint],
    )
    await world.apply(bare, written, ingress("a/pub", {"/": "web"}))
    await asyncio.sleep(SETTLE)
    assert (await world.request("a/pub")).status == 502
    await world.until_warned("a/web", "another namespace", "Service", timeout=0)


async def test_an_ingress_cannot_take_the_address_of_another_namespaces(world):
    await world.apply(app("a/web"), app("b/web"), ingress("b/shop", {"/": "web"}))
    await world.until_serves("b/shop", "b/web")
    name = (await annotations(world, "b/shop"))["ingress.kubernetes.io/static-ip"]
    await world.apply(ingress("a/pub", {"/": "web"}, annotations={GLOBAL_IP: name}))
    await world.until_warned("a/pub", "another namespace")
    await asyncio.sleep(SETTLE)
    assert "labels" not in world.cloud.hand.get(f"global/addresses/{name}")


@pytest.mark.parametrize("type", ["ClusterIP", "NodePort"])
@pytest.mark.parametrize("order", [("migrated", "classic"), ("classic", "migrated")])
async def test_a_shared_backend_serves_both_schemes_in_either_order(world, status, order, type):
    await world.apply(app("migrated"), app("classic"), app("shared", type=type))
    await world.apply(*(ingress(name, default=name) for name in order))
    await asyncio.sleep(SETTLE)
    await world.controller.stop()
    for kind in ("backendServices", "forwardingRules"):
        for path, resource in world.cloud.hand.resources(kind).items():
            if "-migrated-" in path:
                record = world.cloud.store[parse(resource["selfLink"])]
                record.body["loadBalancingScheme"] = "EXTERNAL_MANAGED"
    await world.start_controller()
    for name in order:
        await world.apply(ingress(name, {"/shared": "shared"}, default=name))
        await world.until_serves(name, "shared", "/shared")
    await asyncio.sleep(700)
    assert await world.all_warnings() == []
    assert (await status(world, "migrated")).state == "ready"
    await world.delete("Ingress", *order)
    await world.until_empty()


async def test_nor_the_free_port_of_a_static_ip_nor_its_certificate(world, plan, status):
    world.cloud.hand.create("global/addresses/shop")
    only_tls = {GLOBAL_IP: "shop", ALLOW_HTTP: "false"}
    shop = ingress("b/shop", {"/": "web"}, tls=["tls"], annotations=only_tls)
    await world.apply(app("a/web"), app("b/web"), tls_secret("b/tls"), shop)
    name = (await world.until_serves("b/shop", "b/web", "https://example.com/")).certificate
    beside = ingress("a/pub", {"/": "web"}, annotations={GLOBAL_IP: "shop"})
    await world.apply(beside, ingress("a/tls", {"/": "web"}, annotations={PRE_SHARED: name}))
    await asyncio.sleep(SETTLE)
    assert (await world.request("b/shop")).status == 0
    assert (await world.request("a/tls", "https://example.com/")).status == 0
    assert await told(world, "a/pub") + await told(world, "a/tls") == [
        "AddressInUse",
        "InvalidCertificate",
    ]
    for name in ("a/pub", "a/tls"):
        assert "another namespace" in (await status(world, name)).causes[0].message
    assert "needs address" in plan(shop, beside)[1]["text"]
