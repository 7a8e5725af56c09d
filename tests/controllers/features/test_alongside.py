"""Running beside ingress-gce, under an identity of our own."""

import asyncio

import pytest

from fakegce import Delays
from glbc.sim.objects import app, deployment, ingress, ingress_class, pod, service, tls_secret
from tests.controllers.features.predecessor import Predecessor
from tests.controllers.features.reading import (
    GATE,
    GLOBAL_IP,
    NEG,
    endpoints,
    last,
    only,
    resync_writes,
    settle,
)

WRITES = ("POST", "PUT", "PATCH", "DELETE")
NOT_FOUND = app("glbc-system/glbc-default-backend", status=404, paths={"/healthz": 200})
SCHEMES = {
    "glbc": "EXTERNAL",
    "glbc-internal": "INTERNAL_MANAGED",
    "glbc-regional-external": "EXTERNAL_MANAGED",
}


@pytest.fixture
async def world(make_world):
    world = await make_world()
    await world.start_controller("--alongside")
    return world


@pytest.mark.parametrize("with_class", [False, True], ids=["bare name", "IngressClass"])
@pytest.mark.parametrize("cls", SCHEMES)
async def test_each_class_is_served_on_endpoint_groups_under_our_names(world, cls, with_class):
    await world.apply([ingress_class(cls, f"glbc.dev/{cls}")] if with_class else [], NOT_FOUND)
    await world.apply(app("web", type="NodePort"), tls_secret("a"))
    await world.apply(ingress("shop", {"/web": "web"}, class_name=cls, tls=["a"]))
    await world.until_serves("shop", "web", "https://example.com/web")
    await world.until_serves("shop", 404)
    rules = world.cloud.hand.resources("forwardingRules").values()
    assert {rule["loadBalancingScheme"] for rule in rules} == {SCHEMES[cls]}
    assert not world.cloud.hand.resources("instanceGroups")
    # ingress-gce collects names that start with k8s.
    assert {last(path).split("-")[0] for path in world.leftovers()} == {"glbc"}
    finalizers = (await world.kube.get("Ingress", "shop"))["metadata"]["finalizers"]
    assert finalizers == ["glbc.dev/alongside-finalizer"]
    await world.delete("Ingress", "shop")
    await world.until_empty(timeout=120)


async def test_what_is_for_ingress_gce_is_left_alone(world):
    await world.apply(
        service("web", annotations={NEG: '{"exposed_ports": {"80": {}}}'}),
        deployment("web", gate=True),
        ingress("classless", default="web"),
        ingress("annotated", default="web", cls="gce-internal"),
        ingress("named", default="web", class_name="gce"),
    )
    await asyncio.sleep(650)
    assert world.cloud.writes == []
    written = {path for method, path, _ in world.kube_faults.requests if method in WRITES}
    assert [path for path in written if "/leases" not in path] == []


async def test_nothing_that_ingress_gce_built_changes_even_on_a_shared_service(
    make_world, recording
):
    async def theirs():
        kinds = ("Service", "ServiceNetworkEndpointGroup", "ConfigMap", "Ingress")
        return [
            o for k in kinds for o in await world.kube.list(k) if o["metadata"]["name"] != "try"
        ]

    world = await make_world(recording=recording)
    objects, resources = await theirs(), world.cloud.hand.resources()
    await world.start_controller("--alongside")
    await world.apply(ingress("try", {"/": "web", "/old": "legacy"}, class_name="glbc"))
    await world.until_serves("try", "web")
    await world.until_serves("try", "legacy", "/old")
    assert await theirs() == objects
    assert not [call for call in world.cloud.writes if call.path in resources]
    assert await resync_writes(world) == []
    await world.delete("Ingress", "try")
    await world.until(lambda: world.cloud.hand.resources() == resources, 120)
    assert await theirs() == objects
    requests = world.kube_faults.requests
    assert not [path for method, path, _ in requests if method in WRITES and "kube-system" in path]


async def test_our_own_gate_waits_for_our_load_balancer(world):
    async def is_open():
        conditions = (await world.kube.get("Pod", "new"))["status"]["conditions"]
        return any(each["type"] == GATE and each["status"] == "True" for each in conditions)

    await world.apply(app("web"), ingress("shop", default="web", class_name="glbc"))
    await settle(world)
    world.cloud.delays = Delays(health=30)
    await world.apply(pod("new", app="web", gate=GATE))
    await asyncio.sleep(29)
    assert len(endpoints(world, "web")) == 2
    assert not await is_open()
    await world.until(is_open, 6)


async def test_an_address_that_ingress_gce_serves_on_is_waited_for_and_not_taken(make_world):
    world = await make_world()
    await Predecessor(world).build()
    address, reserved = only(world, "addresses")
    await world.start_controller("--alongside")
    named = {GLOBAL_IP: last(address)}
    await world.apply(ingress("try", default="web", class_name="glbc", annotations=named))
    await world.until_warned("try")
    await world.delete("Ingress", "try")
    await asyncio.sleep(200)
    assert only(world, "addresses") == (address, reserved)
    assert (await world.request("shop")).status == 200


async def test_both_modes_of_glbc_can_share_a_cluster(world):
    await world.start_controller()
    await world.apply(app("web"), ingress("old", default="web"))
    await world.apply(ingress("new", default="web", class_name="glbc"))
    for name in ("old", "new"):
        await world.until_serves(name, "web")
    assert await resync_writes(world) == []
    await world.delete("Ingress", "old")
    await world.until(lambda: not [p for p in world.leftovers() if "k8s" in p], 120)
    assert (await world.request("new")).status == 200
