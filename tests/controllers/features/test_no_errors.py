"""Steady traffic through a rolling update and a backend switch, in a cloud that lags."""

import asyncio

import pytest

from fakegce import Delays, Quirks, errors, uniform
from glbc.sim.objects import app, deployment, ingress, service
from tests.controllers.features.reading import backend, endpoints, failures, only, settle

LAGS = Delays(health=25, propagation=10)
EVERY = 0.25
late_probes = pytest.mark.parametrize("late", [False, True], ids=["early probes", "late probes"])


async def serving(make_world, *manifests, flags=(), late=False):
    world = await make_world(latency=uniform(1))
    world.cloud.delays, world.cloud.quirks = LAGS, Quirks(probes_need_rule=late)
    await world.start_controller(*flags)
    await world.apply(*manifests)
    await world.until_serves("shop", "web")
    await settle(world, quiet=40)
    return world


async def rolling_update(make_world, cls="gce", late=False, **pods):
    shop = ingress("shop", default="web", cls=cls)
    world = await serving(make_world, app("web", 3, **pods), shop, late=late)
    old = set(world.pods("web"))
    async with world.traffic("shop", every=EVERY) as answers:
        await world.apply(deployment("web", 3, image="app:2", **pods))
        await world.until_rolled_out("web")
        await asyncio.sleep(30)
    assert answers[0].pod in old
    assert answers[-1].pod in set(world.pods("web")) - old
    return answers


async def switch(world, manifest, *more):
    async with world.traffic("shop", every=EVERY) as answers:
        await world.apply(*more, manifest)
        await world.until_serves("shop", "next")
        await world.until(lambda: not backend(world, "web"))
        await asyncio.sleep(30)
    return answers


@late_probes
@pytest.mark.parametrize("cls", ["gce", "gce-internal"])
async def test_a_rolling_update_of_gated_pods_that_drain_drops_nothing(make_world, cls, late):
    assert not failures(await rolling_update(make_world, cls, late, gate=True, drain=10))


async def test_a_rolling_update_that_moves_a_named_port_drops_nothing(make_world):
    def web(port):
        return deployment("web", 2, ports={"http": port}, gate=True, drain=10)

    shop = ingress("shop", default="web")
    world = await serving(make_world, service("web", target="http"), web(8080), shop)
    async with world.traffic("shop", every=EVERY) as answers:
        await world.apply(web(9000))
        await world.until_rolled_out("web", timeout=200)
        await asyncio.sleep(30)
    assert not failures(answers)
    assert answers[-1].endpoint.endswith(":9000")


async def test_the_same_rolling_update_drops_requests_without_the_gate(make_world):
    assert failures(await rolling_update(make_world, drain=10))


async def test_the_same_rolling_update_drops_requests_if_pods_do_not_drain(make_world):
    assert failures(await rolling_update(make_world, gate=True))


@late_probes
@pytest.mark.parametrize(
    ("type", "cls"), [("ClusterIP", "gce"), ("NodePort", "gce"), ("ClusterIP", "gce-internal")]
)
async def test_a_backend_switch_drops_nothing(make_world, type, cls, late):
    shop = ingress("shop", {"/": "web"}, cls=cls)
    world = await serving(make_world, app("web", 2), shop, late=late)
    moved = ingress("shop", {"/": "next"}, cls=cls)
    answers = await switch(world, moved, app("next", 2, type=type, gate=True))
    assert not failures(answers)
    assert "staging" not in str(only(world, "urlMaps"))
    assert await world.warnings("shop") == []


@late_probes
async def test_a_switch_of_the_default_backend_to_another_port_drops_nothing(make_world, late):
    world = await serving(make_world, app("web"), ingress("shop", default="web"), late=late)
    more = [service("next", target=9000), deployment("next", ports={"http": 9000})]
    assert not failures(await switch(world, ingress("shop", default="next"), more))


async def test_a_switch_to_a_backend_that_another_ingress_has_warmed_drops_nothing(make_world):
    manifests = app("web"), app("next"), ingress("shop", default="web")
    world = await serving(make_world, *manifests, ingress("blog", default="next"), late=True)
    assert not failures(await switch(world, ingress("shop", default="next")))


@pytest.mark.parametrize("flag", ["--switch-timeout=0", "--gc-grace=0"])
async def test_the_same_switch_drops_requests_without_the_wait_or_the_grace(make_world, flag):
    shop = ingress("shop", default="web")
    world = await serving(make_world, app("web"), shop, flags=[flag], late=True)
    assert failures(await switch(world, ingress("shop", default="next"), app("next")))


@late_probes
async def test_moving_a_service_from_node_ports_to_endpoint_groups_drops_nothing(make_world, late):
    shop = ingress("shop", default="web")
    world = await serving(make_world, app("web", type="NodePort"), shop, late=late)
    async with world.traffic("shop", every=EVERY) as answers:
        await world.apply(service("web", type="NodePort", neg=True))
        await world.until(lambda: not world.cloud.hand.resources("instanceGroups"))
        await asyncio.sleep(30)
    assert not failures(answers)


@late_probes
async def test_moving_one_path_of_a_shared_backend_drops_nothing(make_world, late):
    world = await serving(make_world, app("web"), ingress("shop", {"/": "web"}), late=late)
    async with world.traffic("shop", "/api/v1", every=EVERY) as answers:
        await world.apply(app("next"), ingress("shop", {"/": "web", "/api": "next"}))
        await world.until_serves("shop", "next", "/api/v1")
        await asyncio.sleep(30)
    assert not failures(answers)


async def test_a_restart_in_the_middle_of_a_switch_drops_nothing(make_world):
    world = await serving(make_world, app("web"), ingress("shop", default="web"), late=True)
    async with world.traffic("shop", every=EVERY) as answers:
        await world.apply(app("next"), ingress("shop", default="next"))
        for staged in (True, False):
            await world.until(lambda s=staged: ("staging" in str(only(world, "urlMaps"))) == s)
            await world.controller.stop()
            await world.start_controller()
        await world.until(lambda: not backend(world, "web"))
    assert not failures(answers)


async def test_the_old_backend_keeps_its_endpoints_for_the_grace_period(world):
    await world.apply(app("web"), app("next"), ingress("shop", default="web"))
    await settle(world)
    await world.apply(ingress("shop", default="next"))
    await world.until_serves("shop", "next")
    await asyncio.sleep(58)
    assert backend(world, "web") and endpoints(world, "web")
    await world.until(lambda: not backend(world, "web"), timeout=5)


async def test_the_wait_for_a_backend_that_never_turns_healthy_ends_in_a_warning(world):
    await world.apply(app("web"), app("next", status=500), ingress("shop", default="web"))
    await settle(world)
    await world.apply(ingress("shop", default="next"))
    await asyncio.sleep(295)
    assert (await world.request("shop")).pod in world.pods("web")
    assert await world.warnings("shop") == []
    await world.until_warned("shop", "SwitchTimeout", timeout=15)
    assert (await world.request("shop")).pod in world.pods("web")


async def test_a_service_with_no_selector_is_switched_to_without_a_wait(world):
    bare = service("next")
    del bare["spec"]["selector"]
    await world.apply(app("web"), bare, ingress("shop", default="web"))
    await settle(world)
    await world.apply(ingress("shop", default="next"))
    await world.until_serves("shop", 502, timeout=2)


async def test_a_route_stays_on_its_old_backend_while_the_new_one_cannot_be_built(world):
    await world.apply(app("web"), app("next"), ingress("shop", default="web"))
    await settle(world)
    async with world.traffic("shop", every=1) as answers:
        with world.cloud.faults.fail(errors.quota_exceeded(), times=None, method="insert"):
            await world.apply(ingress("shop", default="next"))
            await asyncio.sleep(200)
        await world.until_serves("shop", "next")
    assert not failures(answers)
