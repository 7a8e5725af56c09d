"""Partial outages of the cloud and of the control plane."""

import asyncio

import pytest

from fakegce import Quirks, errors
from glbc.sim.objects import app, ingress

ZONE = "us-central1-c"


def lose_zone(cloud):
    cloud.unreachable_zones.add(ZONE)
    cloud.faults.fail(errors.unavailable(), times=None, path=f"zones/{ZONE}/*")


async def test_a_new_leader_starts_while_a_zone_is_down(world):
    await world.apply(app("web", 2, zone="us-central1-a"), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    world.controller.kill()
    lose_zone(world.cloud)
    await world.apply(app("web", 2, zone="us-central1-a", image="app:2"))
    await world.until_rolled_out("web")
    assert (await world.request("shop", "/")).status == 502
    await world.start_controller()
    await world.until_serves("shop", "web")


async def test_garbage_waits_for_a_silent_zone(world):
    await world.apply(app("web"), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    world.cloud.unreachable_zones.add(ZONE)
    await asyncio.sleep(600)
    await world.delete("Ingress", "shop")
    await world.until_gone("Ingress", "shop")
    await asyncio.sleep(300)
    assert world.cloud.hand.resources("backendServices")
    world.cloud.unreachable_zones.clear()
    await world.until_empty(timeout=30)


@pytest.mark.parametrize("error", [errors.invalid("filter", "x", "Bad."), errors.forbidden()])
async def test_operations_are_followed_though_they_cannot_be_listed(make_world, error):
    world = await make_world()
    world.cloud.faults.fail(error, times=None, collection="*Operations", method="list")
    await world.start_controller()
    await world.apply(app("web"), ingress("shop", default="web"))
    await world.until_serves("shop", "web")


async def test_instance_groups_keep_their_nodes_when_none_reports_ready(world):
    await world.apply(app("web", type="NodePort"), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    unknown = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    async with world.traffic("shop", "/", every=1) as answers:
        await asyncio.gather(
            *(world.kube.patch("Node", f"demo-node-{i}", unknown, status=True) for i in range(3))
        )
        await asyncio.sleep(60)
    assert {answer.status for answer in answers} == {200}


async def test_a_rule_whose_creation_was_lost_from_sight_is_closed_before_the_drift_pass(world):
    cloud, rules = world.cloud, {"collection": "globalForwardingRules", "method": "insert"}
    cloud.quirks = Quirks(visible_during_insert=False)
    cloud.faults.forget_operations(**rules)
    hold = cloud.faults.hold(**rules)
    await world.apply(app("web"), ingress("shop", default="web"))
    await world.until(lambda: hold.hits)
    closed = {"kubernetes.io/ingress.allow-http": "false"}
    await world.apply(ingress("shop", default="web", annotations=closed))
    await asyncio.sleep(20)
    hold.release()
    await world.until(lambda: cloud.hand.resources("forwardingRules"))
    await world.until(lambda: not cloud.hand.resources("forwardingRules"), timeout=120)
