"""The two sets of classes may be led by two replicas, and a bad pod's gate must stay closed."""

import asyncio

import pytest

from fakegce import Delays
from glbc.sim.neg_controller import NegController
from glbc.sim.objects import app, deployment, ingress, namespace, service
from tests.controllers.features.reading import GATE, failures

SHOP = ingress("shop", default="web")
BROKEN = deployment("web", gate=GATE, drain=20, image="app:2", status=500)


@pytest.fixture
async def world(make_world):
    world = await make_world()
    world.cloud.delays = Delays(health=10, propagation=5)
    return world


def led(controller):
    return {role.mode.name for role in controller.instance.roles if role.acting.is_set()}


async def test_a_second_install_opens_no_gate_for_a_pod_that_fails_elsewhere(world):
    await NegController(world).start()
    trial = await world.start_controller("--alongside")
    await world.until(lambda: led(trial))
    takeover = await world.start_controller()
    await world.apply(app("web", gate=GATE, drain=20), SHOP)
    await world.until_serves("shop", "web")
    await asyncio.sleep(700)
    async with world.traffic("shop", every=1) as answers:
        await world.apply(BROKEN)
        await asyncio.sleep(200)
    assert (led(trial), led(takeover)) == ({"glbc"}, {"gce"})
    assert not failures(answers)


@pytest.mark.parametrize("offset", [0.0, 0.5, 1.0, 1.5])
async def test_leases_that_run_out_at_different_times_open_no_gate(world, offset):
    gke = NegController(world, for_ingress=True, ingress_lock=True)
    await gke.start()
    leader = await world.start_controller()
    await asyncio.sleep(10)
    await world.start_controller()
    await world.apply(service("web", neg=True), deployment("web", gate=GATE, drain=20), SHOP)
    await asyncio.sleep(20.2 + 2 * offset)
    await gke.turn_add_on_off()
    await world.until_serves("shop", "web")
    await asyncio.sleep(100)
    await world.apply(BROKEN)
    await asyncio.sleep(60 + offset)
    async with world.traffic("shop", every=1) as answers:
        leader.kill()
        await asyncio.sleep(120)
    assert not failures(answers)


async def test_the_leader_of_the_gce_classes_ends_up_with_both_sets(world):
    trial = await world.start_controller("--alongside")
    await world.until(lambda: led(trial))
    first = await world.start_controller()
    await world.until(lambda: led(first) == {"gce"})
    second = await world.start_controller()
    await asyncio.sleep(5)
    spec = {"holderIdentity": second.instance.roles[1].elector._identity}
    await trial.stop()
    await world.kube.patch("Lease", "default/glbc-alongside-lock", {"spec": spec})
    await world.until(lambda: led(second) == {"glbc"})
    await world.until(lambda: (led(first), led(second)) == ({"gce", "glbc"}, set()), timeout=60)


async def test_an_install_for_one_namespace_stands_by_for_one_that_serves_all(world, monkeypatch):
    await world.apply(namespace("team"), namespace("glbc-system"))
    monkeypatch.setenv("POD_NAMESPACE", "glbc-system")
    whole = await world.start_controller("--alongside")
    await world.until(lambda: led(whole))
    monkeypatch.setenv("POD_NAMESPACE", "team")
    part = await world.start_controller("--alongside", "--watch-namespace=team")
    await world.until(lambda: part.instance.ready)
    assert led(part) == set()
