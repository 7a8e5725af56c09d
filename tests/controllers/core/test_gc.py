"""Garbage goes, and nothing else does."""

import asyncio

import pytest

from fakegce import REALISTIC, errors
from glbc.sim.objects import app, ingress, service
from tests.controllers.core.watching import (
    all_warnings,
    at_rest,
    calls,
    endpoints,
    paths,
    serving,
    the,
)


def deletes(world):
    return [call.path for call in world.cloud.writes if call.method == "delete"]


async def test_a_shared_backend_outlives_all_but_its_last_user(any_world):
    world = any_world
    await world.apply(app("web"), (ingress(name, default="web") for name in "abc"))
    await serving(world, "other")
    for name in "ab":
        await world.delete("Ingress", name)
        await asyncio.sleep(130)
        assert (await world.request("c")).pod in world.pods("web")
    assert not [path for path in deletes(world) if "-web-" in path]
    await world.delete("Ingress", "c")
    await world.until(lambda: not [p for p in world.leftovers() if "-web-" in p], timeout=120)
    assert (await world.request("other")).status == 200


async def test_nothing_is_left_two_minutes_after_the_last_ingress(any_world):
    world = any_world
    await world.apply(app("web", 3), app("old", type="NodePort"))
    await world.apply(ingress("shop", {"/": "web", "/old": "old", "/bad": "gone"}))
    await world.until_serves("shop", "old", "/old")
    await world.delete("Ingress", "shop")
    await world.until_empty(timeout=120)
    await world.until_gone("Ingress", "shop", timeout=1)
    assert {call.status for call in world.cloud.writes} == {200}
    await at_rest(world)
    assert not world.leftovers()
    metadata = (await world.kube.get("Service", "web"))["metadata"]
    assert "cloud.google.com/neg-status" not in metadata.get("annotations", {})


async def test_two_minutes_suffice_just_after_an_edit_too(any_world):
    world = any_world
    await world.apply(app("web"), app("api"), ingress("shop", {"/api": "api"}, default="web"))
    await at_rest(world, 70)
    await world.apply(ingress("shop", default="web"))
    await world.until_serves("shop", "web", "/api")
    await world.delete("Ingress", "shop")
    await world.until_empty(timeout=120)


@pytest.mark.parametrize("after", [0.01, 3, 20, 38, 45])
@pytest.mark.parametrize("force", [False, True])
async def test_an_ingress_deleted_half_built_leaks_nothing(make_world, after, force):
    world = await make_world(latency=REALISTIC)
    await world.start_controller()
    await world.apply(app("web"), ingress("shop", {"/web": "web"}))
    await asyncio.sleep(after)
    await world.delete("Ingress", "shop", force=force)
    await asyncio.sleep(120)
    assert not world.leftovers()
    assert not world.cloud.pending_operations()


async def test_hand_made_resources_with_our_prefixes_survive(any_world):
    world = any_world
    await serving(world, "shop")
    hand = world.cloud.hand
    backend, url_map = the(world, "backendServices"), the(world, "urlMaps")
    lookalike = backend.rpartition("/")[2].replace("-shop-", "-mine-")
    uid = the(world, "firewalls").rpartition("--")[2]
    made = {
        f"global/healthChecks/{lookalike}": {"type": "HTTP", "httpHealthCheck": {"port": 80}},
        f"global/backendServices/{lookalike}": {"description": hand.get(backend)["description"]},
        f"global/backendServices/k8s-be-30999--{uid}": {},
        f"zones/us-central1-a/networkEndpointGroups/{lookalike}": {
            "subnetwork": "regions/us-central1/subnetworks/default"
        },
        url_map.replace("-shop-", "-mine-"): {
            "defaultService": f"global/backendServices/{lookalike}",
            "description": hand.get(url_map)["description"],
        },
        the(world, "addresses").replace("-shop-", "-mine-"): {},
    }
    for path, body in made.items():
        hand.create(path, body)
    await world.controller.stop()
    await world.start_controller()
    await world.delete("Ingress", "shop")
    await asyncio.sleep(700)
    assert set(world.leftovers()) == made.keys()
    assert not made.keys() & {call.path for call in world.cloud.writes}


async def test_a_hand_made_resource_with_our_exact_name_is_a_warning_and_survives(world):
    await serving(world, "shop")
    path = the(world, "healthChecks")
    await world.delete("Ingress", "shop")
    await world.until_empty()
    mine = {"type": "HTTP", "httpHealthCheck": {"port": 1}, "description": "mine"}
    made = world.cloud.hand.create(path, mine)
    await world.apply(ingress("shop", default="shop"))
    await world.until_warned("shop", "NameCollision", timeout=10)
    await world.delete("Ingress", "shop")
    await asyncio.sleep(200)
    assert world.leftovers() == [path]
    assert world.cloud.hand.get(path) == made


async def test_a_backend_that_a_hand_made_url_map_uses_stays_until_that_goes(world):
    await serving(world, "shop")
    backend = the(world, "backendServices")
    world.cloud.hand.create("global/urlMaps/mine", {"defaultService": backend})
    await world.delete("Ingress", "shop")
    await asyncio.sleep(200)
    assert endpoints(world, "-shop-")
    assert paths(world, "firewalls")
    world.cloud.hand.delete("global/urlMaps/mine")
    await world.until_empty(timeout=600)


async def test_an_ingress_removed_while_we_were_down_is_cleaned_up(any_world):
    world = any_world
    await serving(world, "gone", "kept")
    kept = [path for path in world.leftovers() if "-gone-" not in path]
    world.controller.kill()
    await world.delete("Ingress", "gone", force=True)
    await world.delete("Service", "gone")
    await world.start_controller()
    await world.until(lambda: world.leftovers() == kept, timeout=120, explain=world.leftovers)
    assert (await world.request("kept")).status == 200


async def test_a_user_that_comes_before_the_delete_keeps_the_backend(any_world):
    world = any_world
    await serving(world, "web")
    await asyncio.sleep(60)
    # GC reads a backend once it has chosen it. Retrying that read leaves a second to slip into.
    match = {"collection": "backendServices", "method": "get"}
    last_read = world.cloud.faults.fail(errors.unavailable(), times=2, **match)
    await world.delete("Ingress", "web")
    await world.until(lambda: last_read.hits)
    await world.apply(ingress("next", default="web"))
    await world.until_serves("next", "web")
    await at_rest(world, 70)
    assert not [path for path in deletes(world) if "k8s1-" in path]


@pytest.mark.parametrize("kind", ["ClusterIP", "NodePort"])
@pytest.mark.parametrize("held", ["backendServices", "healthChecks", "*Groups", "firewalls"])
async def test_a_user_that_comes_during_the_delete_gets_a_new_backend(any_world, kind, held):
    world = any_world
    await serving(world, "web", type=kind)
    with world.cloud.faults.hold(collection=held, method="delete") as hold:
        await world.delete("Ingress", "web")
        await world.until(lambda: hold.hits)
        await world.apply(ingress("next", default="web"))
        await asyncio.sleep(20)
    await world.until_serves("next", "web", timeout=90)
    await at_rest(world, 70)
    assert (await world.request("next")).status == 200
    assert not await all_warnings(world)


async def test_a_backend_just_unrouted_keeps_its_endpoints_for_the_grace_period(world):
    await world.apply(app("web"), app("api"), ingress("shop", {"/api": "api"}, default="web"))
    await at_rest(world, 70)
    await world.apply(ingress("shop", default="web"))
    await world.until(lambda: not [p for p in world.leftovers() if "-api-" in p], timeout=70)
    unrouted = calls(world, "urlMaps", "update")[-1]
    first = next(c for c in world.cloud.writes if "-api-" in c.path and c.time > unrouted.time)
    assert first.time - unrouted.time >= 60


async def test_an_invalid_ingress_keeps_its_backends(world):
    await serving(world, "shop")
    backend = the(world, "backendServices")
    await world.apply(service("shop", port=81))
    await world.until_warned("shop")
    await asyncio.sleep(200)
    assert world.cloud.hand.get(backend)


async def test_nothing_is_collected_until_the_caches_are_filled(world):
    await serving(world, "shop")
    await world.controller.stop()
    world.kube_faults.fail(500, path="ingresses")
    await world.start_controller()
    await asyncio.sleep(300)
    world.kube_faults.heal()
    await at_rest(world, 70)
    assert not deletes(world)


async def test_a_stale_cache_does_not_tear_down_an_ingress_that_is_back(world):
    await serving(world, "shop")
    world.kube_faults.delay_watches(10, path="ingresses")
    await world.apply(ingress("shop", default="shop", cls="nginx"))
    await asyncio.sleep(5)
    await world.apply(ingress("shop", default="shop"))
    await at_rest(world, 100)
    assert not deletes(world)
    assert (await world.request("shop")).status == 200


async def test_a_failed_listing_stops_gc_and_is_tried_again_within_ten_seconds(make_world):
    world = await make_world()
    await world.start_controller("--sync-period=30s")
    await serving(world, "shop")
    match = {"collection": "urlMaps", "method": "list"}
    with world.cloud.faults.fail(errors.forbidden(), times=None, **match) as fault:
        await world.until(lambda: fault.hits)
        await world.delete("Ingress", "shop")
        await asyncio.sleep(200)
        assert paths(world, "backendServices")
    await world.until_empty(timeout=12)
