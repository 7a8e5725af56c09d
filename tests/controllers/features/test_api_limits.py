"""The controller under the Compute API's smaller limits and odder answers."""

import asyncio

import pytest

from fakegce import REALISTIC, Quirks, errors
from glbc.diagnose.gc import orphans
from glbc.errors import SetupError
from glbc.sim.objects import app, backend_config, deployment, ingress, service
from tests.controllers.features.reading import backend, resync_writes, settle

ZONE, HOST = "us-central1-b", "host-project"
SIGNS = {
    "unreachables": Quirks(),
    "URLs": Quirks(unreachables_as_urls=True),
    "a zone's warning": Quirks(list_unreachables=False, warn_in_unreachable_scope=True),
    "the page's warning": Quirks(list_unreachables=False),
}


async def configure(world, cls="gce", **spec):
    await world.apply(backend_config("bc", **spec), service("web", backend_config="bc"))
    await world.apply(deployment("web"), ingress("shop", default="web", cls=cls))
    await settle(world)


async def test_nothing_stalls_while_the_quota_for_filters_is_spent(make_world):
    world = await make_world(latency=REALISTIC)
    world.cloud.limits.filter_units_per_minute = 0
    await world.start_controller()
    await world.apply(app("web", 3), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    assert await world.all_warnings() == []


async def test_a_new_leader_finds_running_operations_without_a_filter(world):
    hold = world.cloud.faults.hold(collection="backendServices", path="*-web-*")
    await world.apply(app("web"), ingress("shop", default="web"))
    await world.until(lambda: hold.hits)
    await world.until(lambda: len(world.cloud.pending_operations()) == 1)
    world.controller.kill()
    (running,) = world.cloud.pending_operations()
    world.cloud.limits.filter_units_per_minute = 0
    world.cloud.calls.clear()
    await world.start_controller()
    await world.until(lambda: any(running["name"] in call.path for call in world.cloud.calls))
    hold.release()
    await world.until_serves("shop", "web")


@pytest.mark.parametrize("sign", SIGNS)
async def test_a_zone_that_a_listing_missed_is_not_taken_for_empty(make_world, connect, sign):
    world = await make_world()
    world.cloud.quirks, world.cloud.page_size = SIGNS[sign], 2
    await world.start_controller("--sync-period=1m")
    await world.apply(app("web", 3), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    await settle(world)
    world.cloud.unreachable_zones.add(ZONE)
    world.cloud.calls.clear()
    await asyncio.sleep(150)
    assert world.cloud.writes == []
    with pytest.raises(SetupError, match="does not answer"):
        await orphans.find(*connect(world))

    await world.controller.stop()
    await world.start_controller()
    await world.apply(app("api", zone="us-central1-a"), ingress("api", default="api"))
    await world.until_serves("api", "api")


async def test_a_partial_plain_listing_does_not_make_a_backend_look_unused(world, connect):
    await configure(world)
    with world.cloud.faults.partial(collection="urlMaps"):
        assert await resync_writes(world) == []
        with pytest.raises(SetupError, match="partial"):
            await orphans.find(*connect(world))
    assert (await world.request("shop")).status == 200


@pytest.mark.parametrize("keeps", [True, False])
@pytest.mark.parametrize("empty", [True, False])
async def test_an_oauth_client_is_cleared_once_and_can_come_back(world, keeps, empty):
    world.cloud.quirks = Quirks(put_keeps_oauth_client=keeps, cleared_client_reads_empty=empty)
    own = {"enabled": True, "oauthclientCredentials": {"clientID": "id", "clientSecret": "pass"}}
    for without in ({"iap": {"enabled": True}}, {}):
        await configure(world, iap=own)
        assert backend(world)["iap"]["oauth2ClientId"] == "id"
        await configure(world, **without)
        assert backend(world)["iap"]["oauth2ClientId"] == ("" if empty else " ")
        await configure(world, timeoutSec=90, **without)
        assert backend(world)["timeoutSec"] == 90
        assert (await world.request("shop")).iap == bool(without)
    assert await resync_writes(world) == []
    assert await world.all_warnings() == []


@pytest.mark.parametrize("quirks", [Quirks(), Quirks().flipped()], ids=["likely", "flipped"])
async def test_a_role_that_writes_the_rule_but_cannot_poll_it_is_enough(make_world, quirks):
    world = await make_world(network_project=HOST, latency=REALISTIC)
    world.cloud.quirks = quirks
    world.cloud.iam.deny("compute.globalOperations.*", project=HOST)
    await world.start_controller()
    await world.apply(app("web"), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    await world.apply(service("api", target=9000), deployment("api", ports={"http": 9000}))
    await world.apply(ingress("api", default="api"))
    await world.until_serves("api", "api")
    assert await world.all_warnings() == []
    writes = [(c.method, c.status) for c in world.cloud.writes if c.collection == "firewalls"]
    assert writes == [("insert", 200), ("update", 200)]
    await world.delete("Ingress", "shop", "api")
    await world.until_empty()


async def test_a_rule_that_never_shows_is_reported_and_tried_again(make_world):
    world = await make_world(network_project=HOST)
    world.cloud.iam.deny("compute.globalOperations.*", project=HOST)
    await world.start_controller()
    full = errors.quota_exceeded("FIREWALLS")
    with world.cloud.faults.fail(full, where="operation", times=None, collection="firewalls"):
        await world.apply(app("web"), ingress("shop", default="web"))
        await world.until_warned("shop", "compute.globalOperations.get")
    await world.until_serves("shop", "web")


@pytest.mark.parametrize("refused", [True, False])
@pytest.mark.parametrize(
    ("cls", "field"),
    [("gce-internal", "customRequestHeaders"), ("gce-regional-external", "customResponseHeaders")],
)
async def test_custom_headers_on_a_regional_class_are_reported(world, refused, cls, field):
    world.cloud.quirks = Quirks(refuse_regional_headers=refused)
    await configure(world, cls, **{field: {"headers": []}})
    assert (await world.request("shop")).status == 200
    await configure(world, cls, **{field: {"headers": ["X-Team: shop"]}})
    (event,) = await world.warnings("shop")
    assert event["reason"] == "InvalidBackendConfig" and f"spec.{field}" in event["message"]
    assert (await world.request("shop")).status == 200


@pytest.mark.parametrize("source", ["probe", "config"])
async def test_a_health_check_path_is_escaped(world, source):
    path, behaviour = "/état de%20marche?all=a|b", {"/état de marche": 200, "/shop": 200}
    check = {"healthCheck": {"requestPath": path}} if source == "config" else {}
    await world.apply(backend_config("bc", **check), service("web", backend_config="bc"))
    await world.apply(
        deployment("web", probe=path if source == "probe" else None, status=500, paths=behaviour),
        ingress("shop", default="web"),
    )
    await world.until_serves("shop", "web", "/shop")
