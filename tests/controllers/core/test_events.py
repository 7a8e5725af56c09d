"""A Warning goes to the object that has the problem, and to no other."""

import asyncio

import pytest

from fakegce import errors
from glbc.sim.objects import app, deployment, ingress
from tests.controllers.core.watching import all_warnings, at_rest, calls, paths, serving


async def warned(world):
    about = (event["involvedObject"] for event in await all_warnings(world))
    return {f"{each['kind']} {each['name']}" for each in about}


async def test_a_quota_error_and_a_failing_gc_leave_the_others_unwarned(any_world):
    world = any_world
    await serving(world, "old")
    faults = world.cloud.faults
    stuck = faults.fail(errors.forbidden(), times=None, method="delete", path="*k8s1-*-old-*")
    faults.fail(errors.quota_exceeded(), times=None, collection="backendServices", path="*-a-*")
    await world.delete("Ingress", "old")
    await world.until(lambda: stuck.hits)
    for name in "abc":
        await world.apply(app(name), ingress(name, default=name))
    for name in "bc":
        await world.until_serves(name, name)
    await asyncio.sleep(200)
    assert stuck.hits > 3
    assert await warned(world) == {"Ingress a"}
    await world.until_warned("a", "BACKEND_SERVICES", timeout=0)


async def test_a_real_quota_warns_only_the_ingress_that_exceeds_it(any_world):
    world = any_world
    world.cloud.limits.quotas["URL_MAPS"] = 1
    await serving(world, "first")
    await world.apply(ingress("second", default="first"))
    await world.until_warned("second", "QuotaExceeded")
    assert await warned(world) == {"Ingress second"}
    await world.delete("Ingress", "first")
    await world.until_serves("second", "first")


async def test_repeats_raise_the_count_of_one_event(world):
    match = {"collection": "urlMaps", "method": "insert"}
    world.cloud.faults.fail(errors.quota_exceeded(), times=None, **match)
    await world.apply(app("web"), ingress("shop", default="web"))
    await asyncio.sleep(1000)
    (warning,) = await world.warnings("shop")
    assert 10 < warning["count"] <= len(calls(world, **match))
    assert len(await world.events("shop")) == 2


async def test_a_lasting_diagnostic_is_not_repeated_by_every_sync(world):
    await world.apply(app("web"), ingress("shop", {"/": "web", "/bad": "gone"}))
    for replicas in range(2, 8):
        await world.apply(deployment("web", replicas))
        await asyncio.sleep(100)
    (warning,) = await world.warnings("shop")
    assert warning["count"] == 1


async def test_an_error_on_a_shared_backend_goes_to_each_user_and_no_other(world):
    world.cloud.faults.fail(errors.forbidden(), times=None, method="insert", path="*Checks/*-web-*")
    await world.apply(app("web"), ingress("a", default="web"), ingress("b", default="web"))
    await world.apply(app("api"), ingress("c", default="api"))
    await asyncio.sleep(60)
    assert await warned(world) == {"Ingress a", "Ingress b"}


async def test_an_error_on_endpoints_goes_to_the_service(world):
    await serving(world, "web", "api")
    world.cloud.faults.fail(errors.forbidden(), times=None, method="attach*", path="*-web-*")
    await world.apply(deployment("web", 4))
    await asyncio.sleep(60)
    assert await warned(world) == {"Service web"}


async def test_a_failing_teardown_warns_its_ingress_and_keeps_the_finalizer(world):
    await serving(world, "web", "api")
    with world.cloud.faults.fail(errors.forbidden(), times=None, method="delete", path="*urlMaps*"):
        await world.delete("Ingress", "web")
        await asyncio.sleep(60)
        assert await warned(world) == {"Ingress web"}
    await world.until_gone("Ingress", "web")
    assert not paths(world, "urlMaps", "-web-")


@pytest.mark.parametrize("outage", ["cloud", "kubernetes"])
async def test_an_outage_warns_no_ingress_that_needs_nothing(make_world, outage):
    world = await make_world()
    await world.start_controller("--sync-period=30s", "--leader-elect=false")
    await serving(world, "web")
    built = world.leftovers()
    if outage == "cloud":
        world.cloud_outage = True
    else:
        world.kube_faults.fail(503)
        world.kube_faults.expire_versions()
    await asyncio.sleep(200)
    world.cloud_outage = False
    world.kube_faults.heal()
    await at_rest(world, 30)
    assert not await warned(world)
    assert world.leftovers() == built


async def test_a_blip_of_the_cloud_is_no_event(world):
    world.cloud.faults.fail(errors.unavailable(), times=2, collection="urlMaps", write=True)
    await serving(world, "web")
    assert not await warned(world)
