"""`gc` lists and deletes what nothing needs, and nothing else."""

import asyncio

import pytest

from fakegce import errors
from glbc.diagnose.gc import orphans
from glbc.diagnose.gc.deleted_cluster import DeletedCluster
from glbc.errors import SetupError
from glbc.model.identity import Identity
from glbc.sim.objects import app, ingress, tls_secret

OTHER_UID = "11111111-2222-3333-4444-555555555555"


@pytest.fixture
async def built(make_world):
    """Two load balancers that share a backend, with no controller running."""
    world = await make_world()
    await world.apply(app("web"), app("blog", type="NodePort"), app("api"), tls_secret("cert"))
    await world.apply(
        ingress("shop", {"/": "web"}),
        ingress("blog", {"/": "blog", "/web": "web", "/api": "api"}, tls=["cert"]),
    )
    controller = await world.start_controller()
    await asyncio.sleep(100)
    await controller.stop()
    world.cloud.calls.clear()
    return world


def resources(garbage):
    return [each.resource for each in garbage.orphans]


def as_vanished(connections, kube_system_uid, cluster_uid=None):
    settings, site, _, cloud = connections
    cluster_uid = cluster_uid or Identity.derived(kube_system_uid).uid
    return settings, site, DeletedCluster(kube_system_uid, cluster_uid), cloud


async def lose_nodes(world):
    for node in await world.kube.list("Node"):
        await world.remove_node(node["metadata"]["name"])


async def test_a_healthy_cluster_has_no_orphans(built, connect, printed):
    garbage = await orphans.find(*connect(built))
    assert garbage.orphans == [] and "No orphans" in printed(orphans.show, garbage)


async def test_the_list_is_what_the_controller_would_collect(built, connect, printed):
    built.cloud.hand.create("global/addresses/k8s2-fr-made-by-hand")
    await built.delete("Ingress", "blog", force=True)
    before = built.leftovers()
    garbage = await orphans.find(*connect(built))
    assert not built.cloud.writes
    assert {(each.owner, each.why) for each in garbage.orphans} == {
        ("Ingress default/blog", "Ingress default/blog no longer exists"),
        ("Service default/blog", "no Ingress or annotation asks for it any more"),
        ("Service default/api port 80", "no Ingress or annotation asks for it any more"),
    }
    assert all(each in printed(orphans.show, garbage) for each in resources(garbage))
    await built.start_controller("--leader-elect=false")
    await asyncio.sleep(300)
    assert sorted(resources(garbage)) == sorted(set(before) - set(built.leftovers()))


async def test_deleting_goes_in_order_and_spares_what_serves(built, connect):
    await built.delete("Ingress", "blog", force=True)
    before, garbage = built.leftovers(), await orphans.find(*connect(built))
    async with built.traffic("shop") as answers:
        await orphans.delete(garbage, *connect(built))
    assert {answer.status for answer in answers} == {200}
    assert sorted(garbage.deleted) == sorted(set(before) - set(built.leftovers()))
    assert garbage.deleted and not garbage.kept and not garbage.errors
    assert {call.status for call in built.cloud.writes} == {200}


async def test_only_what_was_listed_and_is_still_garbage_is_deleted(built, connect):
    await built.delete("Ingress", "blog", force=True)
    garbage = await orphans.find(*connect(built))
    await built.apply(ingress("api", default="api"))
    await built.delete("Ingress", "shop", force=True)
    await orphans.delete(garbage, *connect(built))
    assert garbage.kept and all("default-api-80" in each for each in garbage.kept)
    assert set(garbage.kept) < set(built.leftovers())
    assert any("default-shop" in each and "forwardingRules" in each for each in built.leftovers())


async def test_an_ingress_that_comes_back_during_the_deletion_stops_it(built, connect):
    await built.delete("Ingress", "blog", force=True)
    garbage = await orphans.find(*connect(built))
    with built.cloud.faults.hold(collection="globalForwardingRules"):
        deleting = asyncio.create_task(orphans.delete(garbage, *connect(built)))
        await built.until(built.cloud.pending_operations)
        await built.apply(ingress("blog", {"/": "blog", "/api": "api"}))
    await deleting
    assert all("forwardingRules" in call.path for call in built.cloud.writes)


async def test_a_backend_just_unrouted_is_given_its_grace(make_world, connect, virtual_time):
    world = await make_world()
    await world.apply(app("web"), app("api"), ingress("shop", {"/": "web", "/api": "api"}))
    await world.start_controller()
    await world.until_serves("shop", "api", "/api")
    await world.apply(ingress("shop", {"/": "web"}))
    await world.until_serves("shop", "web", "/api")
    await world.controller.stop()
    unrouted, garbage = virtual_time(), await orphans.find(*connect(world))
    await orphans.delete(garbage, *connect(world))
    deletes = [call.time for call in world.cloud.writes if call.method == "delete"]
    assert len(deletes) == 5 and min(deletes) >= unrouted + 60


async def test_flags_that_differ_from_the_controllers_doom_no_ingress(built, connect):
    patch = {"metadata": {"annotations": {"kubernetes.io/ingress.class": "custom"}}}
    await built.kube.patch("Ingress", "blog", patch)
    assert (await orphans.find(*connect(built))).orphans == []


async def test_a_failed_delete_is_told_and_the_rest_goes_on(built, connect, printed):
    await built.delete("Ingress", "blog", force=True)
    garbage = await orphans.find(*connect(built))
    built.cloud.faults.fail(errors.forbidden(), times=None, path="*/addresses/*", write=True)
    await orphans.delete(garbage, *connect(built))
    assert len(garbage.errors) == 1 and ["addresses" in each for each in garbage.kept] == [True]
    assert garbage.errors[0] in printed(orphans.show_outcome, garbage)


async def test_a_vanished_cluster_is_cleared_and_its_neighbour_spared(built, make_world, connect):
    before = set(built.leftovers())
    other = await make_world(cloud=built.cloud, first_node=10, kube_system_uid=OTHER_UID)
    await other.apply(app("site"), ingress("shop", default="site"))
    await other.start_controller()
    await other.until_serves("shop", "site")
    theirs = set(built.leftovers()) - before
    await lose_nodes(built)
    connections = as_vanished(connect(built), built.options.uid)
    garbage = await orphans.find(*connections)
    assert set(resources(garbage)) == before
    await orphans.delete(garbage, *connections)
    assert set(built.leftovers()) == theirs
    await other.until_serves("shop", "site")


async def test_what_ingress_gce_left_behind_is_cleared(make_world, connect, recording):
    world = await make_world(recording=recording)
    assert (await orphans.find(*connect(world))).orphans == []
    uid = (await world.kube.get("ConfigMap", "kube-system/ingress-uid"))["data"]["uid"]
    await lose_nodes(world)
    connections = as_vanished(connect(world), world.options.uid, uid)
    garbage = await orphans.find(*connections)
    await orphans.delete(garbage, *connections)
    assert world.leftovers() == ["global/addresses/shop-ip", "global/sslCertificates/shop-cert"]
    assert sorted(garbage.deleted) == sorted(resources(garbage))


@pytest.mark.parametrize("wrong", [None, "cluster", "kube-system"])
async def test_a_living_cluster_is_never_taken_for_a_vanished_one(built, connect, wrong):
    kube_system = OTHER_UID if wrong == "kube-system" else built.options.uid
    uid = "mistyped" if wrong == "cluster" else Identity.derived(built.options.uid).uid
    connections = as_vanished(connect(built), kube_system, uid)
    with pytest.raises(SetupError, match=r"seems to exist|another cluster"):
        await orphans.find(*connections)
    with pytest.raises(SetupError, match=r"seems to exist|another cluster"):
        await orphans.delete(orphans.Garbage("", "", []), *connections)
    assert not built.cloud.writes


async def test_one_clusters_uid_with_anothers_kubeconfig_is_refused(built, make_world, connect):
    other = await make_world(cloud=built.cloud, first_node=10, kube_system_uid=OTHER_UID)
    uid = Identity.derived(built.options.uid).uid
    with pytest.raises(SetupError, match="another cluster"):
        await orphans.find(*connect(other, f"--cluster-uid={uid}"))


async def test_nothing_is_called_garbage_while_a_zone_does_not_answer(built, connect):
    built.cloud.unreachable_zones.add("us-central1-b")
    with pytest.raises(SetupError, match="us-central1-b"):
        await orphans.find(*connect(built))
