"""The readiness gate never lets a rollout replace the pods that serve with ones that do not."""

import asyncio

import pytest

from fakegce import REALISTIC, Delays, errors
from glbc.sim.objects import deployment, ingress, service
from tests.controllers.features.reading import check
from tests.controllers.mistakes.stories import SHOP, serve, statuses, told, under_traffic


def web(replicas=3, **options):
    return deployment("web", replicas, gate=True, drain=60, **options)


async def test_pods_in_a_zone_that_has_just_got_a_node_wait_for_the_load_balancer(make_world):
    world = await make_world(nodes=2, latency=REALISTIC)
    world.cloud.delays = Delays(health=10)
    await world.start_controller()
    first, _, third = world.cloud.zones
    await serve(world, service("web"), web(2, zone=first), SHOP)
    await world.add_node(third)
    await asyncio.sleep(5)
    assert statuses(await under_traffic(world, web(2, zone=third))) == {200}
    await world.until_rolled_out("web", timeout=0)


async def test_a_rollout_stalls_while_its_pods_cannot_be_attached(world):
    await serve(world, service("web"), web(), SHOP)
    refusal = errors.rate_limited("Write requests", 403)
    with world.cloud.faults.fail(refusal, times=None, method="*NetworkEndpoints", write=True):
        answers = await under_traffic(world, web(surge=3, image="app:2"), seconds=1200)
    assert statuses(answers) == {200}
    assert (await told(world, "web", "Service")).count("RolloutStalled") == 1
    assert statuses(await under_traffic(world)) == {200}
    await world.until_rolled_out("web", timeout=0)


async def test_a_rollout_of_pods_that_fail_the_check_stalls_also_after_a_restart(world, status):
    await serve(world, service("web"), web(), SHOP)
    assert statuses(await under_traffic(world, web(status=500), seconds=700)) == {200}
    assert await told(world, "web", "Service") == ["RolloutStalled"]
    assert (await status(world)).state == "failing"
    await world.controller.stop()
    await world.start_controller()
    with world.cloud.faults.fail(errors.unavailable(), times=None, method="listNetworkEndpoints"):
        assert statuses(await under_traffic(world, seconds=2000)) == {200}


async def test_time_spent_pending_does_not_count(world):
    await serve(world, service("web"), web(), SHOP)
    waiting = web(surge=3, image="app:2")
    waiting["spec"]["template"]["spec"]["nodeSelector"] = {"pool": "new"}
    await under_traffic(world, waiting, seconds=660)
    await world.add_node(labels={"pool": "new"})
    assert statuses(await under_traffic(world)) == {200}
    await world.until_rolled_out("web", timeout=0)
    assert await world.all_warnings() == []


async def test_a_pod_waits_for_each_port_that_serves(world):
    ports = [
        {"name": "a", "port": 80, "targetPort": 8080},
        {"name": "b", "port": 81, "targetPort": 9090},
    ]
    both = ingress("shop", {"/": "web", "/b": "web:81"})
    await serve(world, service("web", ports=ports), web(ports={"a": 8080, "b": 9090}), both)
    assert statuses(await under_traffic(world, web(), seconds=700, url="/b")) == {200}


@pytest.mark.parametrize(("replicas", "surge"), [(1, 1), (3, 1), (3, 3), (6, 2)])
async def test_a_rollout_that_changes_the_probes_path_finishes(world, replicas, surge):
    await serve(world, service("web"), web(replicas, probe="/old", paths={"/new": 404}), SHOP)
    new = web(replicas, surge=surge, probe="/new", paths={"/old": 404})
    assert statuses(await under_traffic(world, new, seconds=500)) == {200}
    await world.until_rolled_out("web", timeout=0)
    assert check(world)["requestPath"] == "/new"
    assert await world.all_warnings() == []


async def test_a_new_probe_that_no_pod_passes_is_given_up(world):
    await serve(world, service("web"), web(1, probe="/old", paths={"/new": 404}), SHOP)
    redirecting = web(1, probe="/new", paths={"/old": 404, "/new": 302})
    answers = await under_traffic(world, redirecting, seconds=1500)
    assert sum(each.status != 200 for each in answers) < 90
    assert check(world)["requestPath"] == "/old" and statuses(answers[300:]) == {200}
    assert await told(world, "web", "Service") == ["RolloutStalled"]


@pytest.mark.parametrize("probed", [8080, 8081], ids=["serving port", "admin port"])
async def test_a_wrong_target_port_does_not_pass_on_the_strength_of_a_probe(world, probed):
    probe = {"httpGet": {"path": "/ready", "port": probed}}
    await serve(world, service("web"), web(2, probe=probe), SHOP)
    answers = await under_traffic(
        world, service("web", target=80), web(4, probe=probe), seconds=400
    )
    assert statuses(answers) == {200} and await told(world) == ["UncheckedPort"]


async def test_a_service_and_its_pods_can_change_their_port_together(world):
    await serve(world, service("web"), web(probe="/ready"), SHOP)
    moved = service("web", target=9090), web(probe="/ready", ports={"http": 9090})
    assert statuses(await under_traffic(world, *moved, seconds=300)) == {200}
    await world.until_rolled_out("web", timeout=0)
