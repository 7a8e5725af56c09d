"""Endpoint groups that a Service asks for itself, and the `neg-status` annotation."""

import asyncio
import json

from glbc.sim.objects import app, deployment, ingress, service
from tests.controllers.features.reading import (
    NEG,
    NEG_STATUS,
    endpoints,
    json_annotation,
    last,
    settle,
)


def exposing(options=None, **more):
    value = {"exposed_ports": {"80": options or {}}} | more
    return service("web", annotations={NEG: json.dumps(value)})


def groups(world):
    return sorted(world.cloud.hand.resources("networkEndpointGroups"))


async def status(world):
    return await json_annotation(world, "web", NEG_STATUS, "Service")


async def test_a_standalone_group_follows_the_pods_in_every_zone_and_is_announced(world):
    await world.apply(exposing(), deployment("web", 2))
    await settle(world)
    (name,) = set(map(last, groups(world)))
    assert world.leftovers() == groups(world)
    assert await status(world) == {
        "network_endpoint_groups": {"80": name},
        "zones": list(world.cloud.zones),
    }
    await world.apply(deployment("web", 5))
    await world.until(lambda: len(endpoints(world, "web")) == 5, 5)

    await world.apply(service("web"))
    await world.until_empty(timeout=120)
    assert await status(world) is None


async def test_a_custom_name_is_used_replaced_and_collected_after_a_restart(world):
    for name in ("first", "second"):
        await world.apply(exposing({"name": name}), deployment("web"))
        await settle(world)
        assert list(map(last, groups(world))) == [name] * 3
        assert (await status(world))["network_endpoint_groups"] == {"80": name}
    await world.controller.stop()
    await world.delete("Service", "web")
    await world.start_controller()
    await world.until_empty(timeout=120)


async def test_a_custom_name_that_someone_else_holds_is_left_alone(world):
    path = "zones/us-central1-a/networkEndpointGroups/taken"
    body = {
        "networkEndpointType": "GCE_VM_IP_PORT",
        "network": "global/networks/default",
        "subnetwork": "regions/us-central1/subnetworks/default",
    }
    world.cloud.hand.create(path, body)
    await world.apply(exposing({"name": "taken"}), deployment("web", 3))
    await world.until_warned("web", "not ours", "Service")
    await world.delete("Service", "web")
    await world.until(lambda: groups(world) == [path])
    assert not [call for call in world.cloud.writes if call.path == path]


async def test_a_group_outlives_the_ingress_that_shared_it(world):
    await world.apply(exposing(ingress=True), deployment("web"), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    shared = groups(world)
    await world.delete("Ingress", "shop")
    await asyncio.sleep(300)
    assert world.leftovers() == shared
    assert len(endpoints(world, "web")) == 1


async def test_an_ingress_backend_is_announced_while_it_is_one(world):
    await world.apply(app("web"), ingress("shop", default="web"))
    await settle(world)
    assert (await status(world))["network_endpoint_groups"] == {"80": last(groups(world)[0])}
    await world.delete("Ingress", "shop")
    await world.until_empty()
    assert await status(world) is None


async def test_a_broken_annotation_keeps_the_groups_and_their_endpoints_current(world):
    await world.apply(exposing({"name": "mine"}), deployment("web"))
    await settle(world)
    announced = await status(world)
    await world.apply(service("web", annotations={NEG: "{"}), deployment("web", 2))
    await world.until_warned("web", NEG, "Service")
    await asyncio.sleep(300)
    assert len(endpoints(world, "web")) == 2
    assert await status(world) == announced


async def test_a_new_zone_gets_its_group_before_it_has_a_pod(make_world):
    world = await make_world(nodes=1)
    await world.start_controller()
    await world.apply(exposing(), deployment("web"))
    await settle(world)
    await world.add_node("us-central1-c")
    await world.until(lambda: len(groups(world)) == 2, 5)
    assert (await status(world))["zones"] == ["us-central1-a", "us-central1-c"]


async def test_preprovisioning_adds_zones_that_have_no_node(make_world):
    world = await make_world(nodes=1)
    await world.start_controller("--enable-neg-preprovisioning")
    await world.apply(exposing(zones=["us-central1-b"]))
    await settle(world)
    assert [path.split("/")[1] for path in groups(world)] == ["us-central1-a", "us-central1-b"]
