"""`gc` takes down the frontend of a shared class that is gone, and never one that is not."""

import asyncio

import pytest

from fakegce import self_signed
from glbc.diagnose.gc import orphans
from glbc.errors import SetupError
from glbc.sim.objects import app, ingress, ingress_class, namespace, shared_class
from tests.controllers.core.watching import at_rest, the
from tests.controllers.shared.teams import join, member, who
from tests.diagnose.test_gc import OTHER_UID, as_vanished, lose_nodes, resources

BOTH = pytest.mark.parametrize("type", ["GlobalExternal", "RegionalExternal"])
MODES = [[], ["--alongside"], ["--watch-namespace=billing"], ["--ingress-class=public"]]


@pytest.fixture
def build(make_world):
    """The class `public` with one member that has TLS, and no controller running."""

    async def build(type="GlobalExternal", lent=False, name="orders/web", **options):
        world, spec = await make_world(**options), {"type": type}
        if lent:
            scope = "global" if type == "GlobalExternal" else f"regions/{world.cloud.region}"
            pem = dict(zip(("pemCertificate", "pemPrivateKey"), self_signed("a.test"), strict=True))
            world.cloud.hand.create(f"{scope}/certificates/elsewhere", {"selfManaged": pem})
            spec["certificates"] = ["elsewhere"]
        await world.apply(map(namespace, ("orders", "billing")), shared_class("public", **spec))
        await world.start_controller()
        await join(world, name, "orders.test", tls=True)
        await stop(world)
        return world

    return build


async def stop(world):
    await at_rest(world)
    await world.controller.stop()
    world.cloud.calls.clear()


async def abandon(world):
    await world.delete("Ingress", "orders/web", force=True)
    await world.delete("IngressClass", "public")


async def collect(connections):
    garbage = await orphans.find(*connections)
    await orphans.delete(garbage, *connections)
    return garbage


@BOTH
@pytest.mark.parametrize("gone", [None, "IngressClass", "LoadBalancerConfig"])
async def test_a_class_with_a_member_is_untouched_in_every_mode(build, connect, type, gone):
    world = await build(type)
    if gone:
        await world.delete(gone, "public")
    for flags in MODES:
        garbage = await collect(connect(world, *flags))
        assert (garbage.orphans, garbage.errors) == ([], [])
    with pytest.raises(SetupError, match="seems to exist"):
        await collect(as_vanished(connect(world), world.options.uid))
    assert not world.cloud.writes
    assert await who(world, "orders/web", "https://orders.test/") == "orders/web"


@pytest.mark.parametrize("controller", [None, "example.com/other"])
async def test_a_class_that_exists_keeps_its_frontend_with_no_member(build, connect, controller):
    world = await build()
    await world.delete("Ingress", "orders/web", force=True)
    if controller:
        await world.delete("IngressClass", "public")
        await world.apply(ingress_class("public", controller))
    for flags in MODES:
        assert (await collect(connect(world, *flags))).orphans == []


@BOTH
async def test_the_list_is_what_the_controller_would_take_down(build, connect, type):
    world = await build(type, lent=True)
    await abandon(world)
    before, garbage = set(world.leftovers()), await orphans.find(*connect(world))
    assert not world.cloud.writes and not garbage.errors
    told = {each.why for each in garbage.orphans if each.owner == "IngressClass public"}
    assert told == {"IngressClass public no longer exists"}
    await world.start_controller("--leader-elect=false")
    await asyncio.sleep(400)
    assert set(resources(garbage)) == before - set(world.leftovers())


@BOTH
@pytest.mark.parametrize("cluster_deleted", [False, True])
async def test_all_goes_but_a_certificate_made_elsewhere(build, connect, type, cluster_deleted):
    world = await build(type, lent=True)
    connections = connect(world)
    if cluster_deleted:
        await lose_nodes(world)
        connections = as_vanished(connections, world.options.uid)
    else:
        await abandon(world)
    garbage = await collect(connections)
    assert [each.rpartition("/")[2] for each in world.leftovers()] == ["elsewhere"]
    assert (garbage.kept, garbage.errors) == ([], [])
    assert {call.status for call in world.cloud.writes} == {200}


async def test_a_neighbours_class_of_the_same_name_is_spared(build, connect):
    world = await build()
    ours = set(world.leftovers())
    other = await build(
        name="orders/api", cloud=world.cloud, first_node=10, kube_system_uid=OTHER_UID
    )
    await lose_nodes(world)
    garbage = await collect(as_vanished(connect(world), world.options.uid))
    assert set(garbage.deleted) == ours
    assert await who(other, "orders/api", "https://orders.test/") == "orders/api"


@pytest.mark.parametrize("obstacle", ["denied", "disabled"])
async def test_nothing_goes_while_its_certificates_cannot_be_listed(build, connect, obstacle):
    world = await build()
    await abandon(world)
    listed = await orphans.find(*connect(world))
    if obstacle == "denied":
        world.cloud.iam.deny("certificatemanager.certmapentries.list")
    else:
        world.cloud.certificate_manager.enabled = False
    garbage = await orphans.find(*connect(world))
    assert garbage.orphans == [] and "until its certificates can be listed" in garbage.errors[0]
    await orphans.delete(listed, *connect(world))
    assert not world.cloud.writes


@pytest.mark.parametrize("back", ["class", "member"])
async def test_what_comes_back_just_before_the_first_delete_stops_it(build, connect, back):
    world = await build()
    await abandon(world)
    garbage = await orphans.find(*connect(world))
    settings, site, kube, cloud = connect(world)

    class Overtaken:
        async def send(self, collection, method, params, body):
            if method == "get" and "shared-public" in params.get("name", ""):
                again = member("orders/web", {"orders.test/": "web"})
                await world.apply(shared_class("public") if back == "class" else again)
                await asyncio.sleep(1)
            return await cloud.send(collection, method, params, body)

    await orphans.delete(garbage, settings, site, kube, Overtaken())
    assert not world.cloud.writes


async def test_an_address_that_another_class_names_stays(build, connect):
    world = await build()
    await abandon(world)
    address = the(world, "addresses", "shared")
    await world.apply(shared_class("next", address=address.rpartition("/")[2]))
    await collect(connect(world))
    assert world.leftovers() == [address]


@pytest.mark.parametrize("old", ["gce", "glbc"])
async def test_the_load_balancer_that_a_member_moved_from_lasts_as_long_as_it(build, connect, old):
    world = await build()
    await world.start_controller()
    await world.apply(app("billing/web"), ingress("billing/web", {"b.test/": "web"}, cls=old))
    await world.until_serves("billing/web", "billing/web", "b.test/")
    await world.apply(member("billing/web", {"b.test/": "web"}))
    await asyncio.sleep(200)
    await stop(world)
    for flags in MODES:
        assert (await collect(connect(world, *flags))).orphans == []
    await world.delete("Ingress", "billing/web", force=True)
    garbage = await collect(connect(world))
    assert "Ingress billing/web" in {each.owner for each in garbage.orphans}
    assert (garbage.kept, garbage.errors) == ([], [])
    assert await who(world, "orders/web", "https://orders.test/") == "orders/web"
