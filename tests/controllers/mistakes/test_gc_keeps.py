"""`glbc gc --delete` deletes nothing that the controller would keep."""

import asyncio

import pytest

from fakegce import Quirks, errors
from glbc.diagnose.gc import orphans
from glbc.sim.objects import app, ingress, service


async def collect(world, connect):
    garbage = await orphans.find(*connect(world))
    await orphans.delete(garbage, *connect(world))
    return garbage


@pytest.mark.parametrize(("cls", "scope"), [("gce", "global"), ("gce-internal", "regional")])
@pytest.mark.parametrize("when", ["before the list", "after the list"])
async def test_an_address_that_a_deleted_ingress_names_stays(world, connect, cls, scope, when):
    await world.apply(app("web"), ingress("shop", default="web", cls=cls))
    await world.until_serves("shop", "web")
    await world.controller.stop()
    (address,) = world.cloud.hand.resources("addresses")
    named = {f"kubernetes.io/ingress.{scope}-static-ip-name": address.rpartition("/")[2]}
    await world.delete("Ingress", "shop")

    async def name_it():
        await world.kube.patch("Ingress", "shop", {"metadata": {"annotations": named}})

    if when == "before the list":
        await name_it()
    garbage = await orphans.find(*connect(world))
    assert (address in [each.resource for each in garbage.orphans]) == (when == "after the list")
    await name_it()
    await orphans.delete(garbage, *connect(world))
    assert world.leftovers() == [address] and not garbage.errors

    await world.delete("Ingress", "shop", force=True)
    assert (await orphans.find(*connect(world))).orphans == []


async def test_a_named_address_that_cannot_be_marked_stays(world, connect):
    await world.apply(app("web"), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    await world.controller.stop()
    (address,) = world.cloud.hand.resources("addresses")
    named = {"kubernetes.io/ingress.global-static-ip-name": address.rpartition("/")[2]}
    await world.apply(ingress("shop", default="web", annotations=named))
    await world.delete("Ingress", "shop")
    world.cloud.faults.fail(errors.forbidden(), times=None, method="setLabels")
    garbage = await collect(world, connect)
    assert address in world.leftovers() and len(garbage.errors) == 1


async def test_a_404_backend_that_is_about_to_stand_in_stays(world, connect):
    world.cloud.faults.fail(errors.unavailable(), times=None, collection="urlMaps", write=True)
    await world.apply(
        app("web"),
        service("web", backend_config="absent"),
        ingress("shop", default="web"),
    )
    await asyncio.sleep(600)
    await world.controller.stop()
    kept = world.leftovers()
    assert any("backendServices" in each for each in kept)
    await collect(world, connect)
    assert world.leftovers() == kept


async def test_a_backend_stays_while_the_update_that_drops_it_runs(world, connect, virtual_time):
    await world.apply(app("web"), app("api"), ingress("shop", {"/": "web", "/api": "api"}))
    await world.until_serves("shop", "api", "/api")
    world.cloud.quirks = Quirks(visible_during_update=True)
    with world.cloud.faults.hold(collection="urlMaps"):
        await world.apply(ingress("shop", {"/": "web"}))
        await world.until(world.cloud.pending_operations)
        await world.controller.stop()
        collecting = asyncio.create_task(collect(world, connect))
        await asyncio.sleep(200)
    ended = virtual_time()
    garbage = await collecting
    deletes = [call.time for call in world.cloud.writes if call.method == "delete"]
    assert garbage.deleted and not garbage.errors and min(deletes) >= ended + 60


async def test_a_backend_has_its_grace_whatever_the_class_of_its_ingress(
    world, connect, virtual_time
):
    await world.apply(app("web"), app("api"), ingress("shop", {"/": "web", "/api": "api"}))
    await world.until_serves("shop", "api", "/api")
    await world.apply(ingress("shop", {"/": "web"}))
    await world.until_serves("shop", "web", "/api")
    await world.controller.stop()
    await world.apply(ingress("shop", {"/": "web"}, cls="custom"))
    unrouted = virtual_time()
    await collect(world, connect)
    deletes = [call.time for call in world.cloud.writes if call.method == "delete"]
    assert min(deletes) >= unrouted + 60
