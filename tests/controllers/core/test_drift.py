"""What is changed behind our back is repaired, if it is ours to manage."""

import asyncio

import pytest

from fakegce import errors
from glbc.sim.objects import app, deployment, ingress
from tests.controllers.core.watching import (
    all_warnings,
    at_rest,
    calls,
    endpoints,
    paths,
    serving,
    the,
)

PERIOD = 600


def delete(*kinds):
    def damage(world):
        for kind in kinds:
            for path in paths(world, kind):
                world.cloud.hand.delete(path)

    return damage


def edit(kind, patch):
    return lambda world: world.cloud.hand.edit(the(world, kind), patch)


def detach(world):
    for group in paths(world, "networkEndpointGroups"):
        if members := world.cloud.hand.members(group):
            world.cloud.hand.call(group, "detachNetworkEndpoints", {"networkEndpoints": members})


FRONTEND = ("forwardingRules", "targetHttpProxies", "urlMaps")
DAMAGE = {
    "rule": delete("forwardingRules"),
    "frontend": delete(*FRONTEND),
    "all but the address": delete(
        *FRONTEND, "backendServices", "healthChecks", "networkEndpointGroups", "firewalls"
    ),
    "firewall": delete("firewalls"),
    "firewall ports": edit("firewalls", {"allowed": [{"IPProtocol": "tcp", "ports": ["22"]}]}),
    "firewall sources": edit("firewalls", {"sourceRanges": ["192.0.2.0/24"]}),
    "backends": edit("backendServices", {"backends": []}),
    "protocol": edit("backendServices", {"protocol": "HTTPS"}),
    "check port": edit(
        "healthChecks", {"httpHealthCheck": {"portSpecification": "USE_FIXED_PORT", "port": 1}}
    ),
    "endpoints": detach,
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_damage_is_repaired_within_the_sync_period(world, damage):
    await serving(world, "shop")
    ip = await world.address("shop")
    DAMAGE[damage](world)
    assert (await world.request("shop")).status != 200
    await world.until_serves("shop", "shop", timeout=PERIOD)
    assert await world.address("shop") == ip
    assert not await all_warnings(world)


async def test_a_route_changed_by_hand_is_put_back(world):
    await serving(world, "shop", "blog")
    link = world.cloud.hand.get(the(world, "backendServices", "-blog-"))["selfLink"]
    world.cloud.hand.edit(the(world, "urlMaps", "-shop-"), {"defaultService": link})
    await world.until_serves("shop", "blog", timeout=1)
    await world.until_serves("shop", "shop", timeout=PERIOD)


async def test_a_stray_endpoint_in_an_empty_group_is_detached(world):
    await serving(world, "shop", zone="us-central1-a")
    stray = {"instance": "demo-node-1", "ipAddress": "10.4.1.99", "port": 8080}
    group = the(world, "networkEndpointGroups", "us-central1-b")
    world.cloud.hand.call(group, "attachNetworkEndpoints", {"networkEndpoints": [stray]})
    await world.until(lambda: len(endpoints(world, "-shop-")) == 1, timeout=PERIOD)


async def test_an_instance_group_gets_its_nodes_and_named_port_back(world):
    await serving(world, "shop", type="NodePort")
    for group in paths(world, "instanceGroups"):
        zone = group.rpartition("/instanceGroups")[0]
        members = world.cloud.hand.members(group)
        links = [{"instance": f"{zone}/instances/{each['instance']}"} for each in members]
        world.cloud.hand.call(group, "removeInstances", {"instances": links})
        world.cloud.hand.call(group, "setNamedPorts", {"namedPorts": []})
    await world.until_serves("shop", 502, timeout=1)
    await world.until_serves("shop", "shop", timeout=PERIOD)


async def test_fields_set_by_hand_survive_our_updates(any_world):
    world = any_world
    for node in ("demo-node-1", "demo-node-2"):
        await world.remove_node(node)
    await serving(world, "shop")
    by_hand = {
        the(world, "backendServices"): {"timeoutSec": 77, "sessionAffinity": "CLIENT_IP"},
        the(world, "healthChecks"): {"logConfig": {"enable": True}},
        the(world, "firewalls"): {"priority": 900},
    }
    for path, fields in by_hand.items():
        world.cloud.hand.edit(path, fields)
    world.cloud.calls.clear()

    await world.add_node("us-central1-b")
    await world.apply(deployment("shop", probe="/ready"), app("old", type="NodePort"))
    await world.apply(ingress("shop", {"/old": "old"}, default="shop"))
    await world.until_serves("shop", "old", "/old")
    await asyncio.sleep(PERIOD)
    assert by_hand.keys() <= {call.path for call in world.cloud.writes}
    for path, fields in by_hand.items():
        assert fields.items() <= world.cloud.hand.get(path).items()
    assert not await all_warnings(world)


async def test_an_edit_between_our_read_and_our_write_is_not_lost(world):
    await world.remove_node("demo-node-2")
    await serving(world, "shop")
    backend = the(world, "backendServices", "-shop-")

    def edit_first(call):
        if call.write and call.path == backend:
            world.cloud.before_call.remove(edit_first)
            world.cloud.hand.edit(backend, {"timeoutSec": 77})

    world.cloud.before_call.append(edit_first)
    await world.add_node("us-central1-c")
    await world.until(lambda: len(world.cloud.hand.get(backend)["backends"]) == 3, timeout=5)
    assert world.cloud.hand.get(backend)["timeoutSec"] == 77
    assert 412 in {call.status for call in world.cloud.writes}
    assert not await all_warnings(world)


async def test_an_edit_rebuilds_what_it_finds_missing_without_waiting_for_the_pass(world):
    await serving(world, "shop")
    delete(*FRONTEND)(world)
    await world.apply(ingress("shop", {"/new": "shop"}, default="shop"))
    await world.until_serves("shop", "shop", "/new", timeout=30)


async def test_a_listing_that_began_before_a_write_does_not_undo_it(make_world):
    world = await make_world(request_delay=0.3)
    world.cloud.page_size = 1
    await world.start_controller("--sync-period=2s")
    await serving(world, "a", "b", "c")
    inserts = [call.path for call in world.cloud.writes if call.method == "insert"]
    assert len(inserts) == len(set(inserts))
    assert len(calls(world, "urlMaps", "list")) > 3


@pytest.mark.parametrize("fault", ["lost replies", "forgotten operations"])
async def test_a_write_whose_outcome_is_hidden_is_found_out(any_world, fault):
    world = any_world
    if fault == "lost replies":
        world.cloud.faults.fail(errors.unavailable(), where="lost", times=None, write=True)
    else:
        world.cloud.faults.forget_operations()
    await world.apply(app("web"), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    await at_rest(world)
    assert len(world.cloud.calls) < 200
    if fault == "forgotten operations":
        assert not await world.warnings("shop")
    await world.delete("Ingress", "shop")
    await world.until_empty()
    await world.until_gone("Ingress", "shop")
