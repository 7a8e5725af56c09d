"""Two clusters in one project."""

import asyncio

import pytest

from glbc.errors import SetupError
from glbc.sim.objects import app, config_map, deployment, ingress, service
from tests.controllers.features.predecessor import FINALIZER, UID, Predecessor
from tests.controllers.features.reading import settle

UID_MAP = "kube-system/ingress-uid"
OTHER_SYSTEM = "7d0c3f6e-1b52-4c8a-9e47-52a1c0b9d3f8"


@pytest.fixture
async def clusters(make_world):
    first = await make_world()
    return first, await make_world(cloud=first.cloud, first_node=9, kube_system_uid=OTHER_SYSTEM)


async def same_names(second, **options):
    """The Service and Ingress that the first cluster has, on pods of other names."""
    await second.apply(service("web", app="twin"), deployment("twin"))
    await second.apply(ingress("shop", default="web", **options))


async def refusal(world, *flags):
    world.cloud.calls.clear()
    takeover = (await world.start_controller(*flags)).instance.roles[0]
    await world.until(lambda: takeover.failure)
    await asyncio.sleep(120)
    assert world.cloud.writes == [] and isinstance(takeover.failure, SetupError)
    return str(takeover.failure)


@pytest.mark.parametrize("mode", ["gce", "glbc"])
async def test_objects_of_the_same_names_get_separate_load_balancers(clusters, mode):
    first, second = clusters
    await first.apply(app("web"), ingress("shop", default="web"))
    await first.start_controller()
    await settle(first)
    theirs = first.cloud.hand.resources()
    if mode == "glbc":
        await second.apply(
            config_map(UID_MAP, (await first.kube.get("ConfigMap", UID_MAP))["data"])
        )
    await same_names(second, class_name=mode)
    await second.start_controller(f"--alongside={mode == 'glbc'}")
    await second.until_serves("shop", "twin")
    await asyncio.sleep(650)
    await second.delete("Ingress", "shop")
    await first.until(lambda: first.cloud.hand.resources() == theirs, 120)
    await first.until_serves("shop", "web")


async def test_an_empty_uid_is_refused(clusters):
    _, second = clusters
    await second.apply(config_map(UID_MAP, {"uid": ""}))
    await same_names(second)
    assert "cannot tell this cluster from another" in await refusal(second)


@pytest.mark.parametrize("type", ["ClusterIP", "NodePort"])
async def test_a_uid_copied_from_another_glbc_cluster_is_refused(clusters, type):
    first, second = clusters
    await first.apply(app("web", type=type), ingress("shop", default="web"))
    await first.start_controller()
    await settle(first)
    await second.apply(config_map(UID_MAP, (await first.kube.get("ConfigMap", UID_MAP))["data"]))
    assert "another cluster uses the UID" in await refusal(second)


@pytest.mark.parametrize("v1", [True, False], ids=["v1", "v2"])
async def test_a_uid_copied_from_an_ingress_gce_cluster_is_refused(clusters, v1):
    first, second = clusters
    await Predecessor(first, v1).build()
    await second.apply(config_map(UID_MAP, {"uid": UID}))
    assert "another cluster uses the UID" in await refusal(second)


async def test_twins_that_both_started_on_an_empty_project_leave_each_other_alone(clusters):
    first, second = clusters
    for world in clusters:
        await world.apply(config_map(UID_MAP, {"uid": UID}))
        await world.start_controller()
    await asyncio.sleep(5)
    await first.apply(app("web"), ingress("shop", default="web"))
    await settle(first)
    theirs = first.cloud.hand.resources()
    await same_names(second)
    await second.until_warned("shop", "not ours")
    await asyncio.sleep(650)
    await second.delete("Ingress", "shop")
    await asyncio.sleep(650)
    assert theirs.items() <= first.cloud.hand.resources().items()
    await first.until_serves("shop", "web")


async def test_a_v1_name_too_long_to_show_its_uid_is_not_taken_for_an_orphan(clusters):
    first, second = clusters
    await Predecessor(first, v1=True, name="shop-" + "i" * 50).build()
    await second.start_controller()
    await asyncio.sleep(650)
    assert first.cloud.writes == []


async def test_a_restored_ingress_does_not_take_a_long_v1_name_from_its_original(clusters):
    first, second = clusters
    old = await Predecessor(first, v1=True, name="shop-" + "i" * 50).build()
    theirs = first.cloud.hand.resources()
    restored = old.manifest(tls=[])
    restored["metadata"]["finalizers"] = [FINALIZER]
    await second.apply(service("web", app="twin"), deployment("twin"), restored)
    await second.start_controller()
    await settle(second)
    await second.delete("Ingress", old.ingress)
    await asyncio.sleep(200)
    assert first.cloud.hand.resources() == theirs


async def test_a_flag_that_contradicts_the_stored_uid_is_refused(clusters):
    first, _ = clusters
    await first.apply(config_map(UID_MAP, {"uid": UID}))
    assert UID in await refusal(first, "--cluster-uid=other")


async def test_a_lost_uid_is_read_from_the_names_in_use_or_asked_for(clusters):
    first, second = clusters
    await Predecessor(first, v1=True).build()
    await Predecessor(second, service="twin", uid="fedcba9876543210").build()
    for world in clusters:
        await world.delete("ConfigMap", UID_MAP)
    assert "--cluster-uid" in await refusal(second)
    await first.start_controller()
    await settle(first)
    assert (await first.kube.get("ConfigMap", UID_MAP))["data"]["uid"] == UID
