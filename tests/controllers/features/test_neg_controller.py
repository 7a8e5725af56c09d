"""The takeover beside a NEG controller that goes on running, as from GKE 1.36."""

import asyncio
import json
from dataclasses import replace

import pytest

from fakegce import Delays, errors
from glbc.diagnose.gc import orphans
from glbc.diagnose.plan import live
from glbc.diagnose.status.report import read_status
from glbc.sim.neg_controller import NegController
from glbc.sim.objects import READINESS_GATE, app, deployment, ingress, pod, service
from tests.controllers.features.reading import GATE, NEG, NEG_STATUS, annotations, backend, last

EXPOSED = {NEG: json.dumps({"exposed_ports": {"80": {}}})}
SHOP = ingress("shop", default="web")


@pytest.fixture
async def world(make_world):
    world = await make_world()
    world.cloud.delays = Delays(health=10, propagation=5)
    return world


def group_prefixes(body):
    return {last(each["group"]).partition("-")[0] for each in body["backends"]}


def all_prefixes(world):
    backends = world.cloud.hand.resources("backendServices").values()
    return {each for body in backends for each in group_prefixes(body)} - {"k8s"}


async def serving(world, *manifests):
    await world.start_controller()
    await world.apply(*manifests, SHOP)
    await world.until_serves("shop", "web")
    await asyncio.sleep(30)


@pytest.mark.parametrize("for_ingress", [False, True])
async def test_the_takeover_moves_each_backend_and_drops_no_request(
    make_world, recording, connect, for_ingress
):
    world = await make_world(recording=recording)
    world.cloud.delays = Delays(health=10, propagation=5)
    gke = NegController(world, for_ingress=True, ingress_lock=True)
    await gke.start()
    await world.start_controller()
    await world.until_serves("shop", 200, "https://shop.example.com/")
    assert "From GKE 1.36" in (await live.plan_live(*connect(world))).cautions[0]
    world.cloud.calls.clear()
    world.kube_faults.requests.clear()
    async with (
        world.traffic("shop", "https://shop.example.com/", every=1) as shop,
        world.traffic("admin", "admin.example.com/", every=1) as admin,
    ):
        await gke.turn_add_on_off()
        if for_ingress:
            await gke.stop()
            await NegController(world, for_ingress=True).start()
        await world.until(lambda: all_prefixes(world) == {"glbc1"})
        await asyncio.sleep(700)
    assert {answer.status for answer in (*shop, *admin)} == {200}
    assert not [c for c in world.cloud.writes if "networkEndpointGroups/k8s1" in c.path]
    theirs = ("services", "servicenetworkendpointgroups", "ingress-gce-neg-lock")
    written = {
        each.path for each in world.kube_faults.requests if each.method not in ("GET", "WATCH")
    }
    assert not [path for path in written if any(f"/{each}" in path for each in theirs)]
    assert await world.all_warnings() == []
    assert {each.state for each in (await read_status(*connect(world))).ingresses} == {"ready"}
    assert (await orphans.find(*connect(world))).orphans == []
    left = {last(path)[:4] for path in world.cloud.hand.resources("networkEndpointGroups")}
    assert left == ({"glbc", "k8s1"} if for_ingress else {"glbc"})


@pytest.mark.parametrize("shared", [True, False], ids=["two groups", "one group"])
async def test_a_controller_that_appears_later_is_yielded_to_during_a_rollout(world, shared):
    world.cloud.quirks = replace(world.cloud.quirks, endpoint_in_two_groups=shared)
    await serving(world, app("web", 3, gate=GATE, drain=20))
    async with world.traffic("shop", every=1) as answers, NegController(world) as gke:
        await world.until(lambda: gke.leading, 1)
        await world.until(lambda: "glbc1" in group_prefixes(backend(world)))
        await asyncio.sleep(5 if shared else 300)
        await world.apply(deployment("web", 3, gate=GATE, drain=20, image="app:2"))
        await world.until_rolled_out("web")
        await world.until(lambda: group_prefixes(backend(world)) == {"glbc1"})
        await asyncio.sleep(30)
    assert {answer.status for answer in answers} == {200}
    await world.delete("Ingress", "shop")
    await world.until_empty()


async def test_standalone_groups_and_gkes_gate_pass_to_it_and_back(world):
    await world.start_controller()
    await world.apply(service("mesh", annotations=EXPOSED), deployment("mesh", gate=True))
    await world.until_rolled_out("mesh")
    groups = world.cloud.hand.resources("networkEndpointGroups")

    async def scale(replicas):
        world.cloud.calls.clear()
        await world.apply(deployment("mesh", replicas, gate=True))
        await world.until_rolled_out("mesh")
        await world.until(lambda: sum(len(world.cloud.hand.members(g)) for g in groups) == replicas)
        assert NEG_STATUS in await annotations(world, "mesh", "Service")
        return world.cloud.writes

    async with NegController(world):
        await asyncio.sleep(10)
        assert not await scale(3)
    assert await scale(5)
    assert await world.all_warnings() == []


async def test_a_restart_of_it_is_waited_out(world):
    gke = NegController(world)
    await gke.start()
    await serving(world, app("web"))
    await gke.stop()
    await world.apply(pod("lone", gate=True))
    await asyncio.sleep(40)
    conditions = (await world.kube.get("Pod", "lone"))["status"]["conditions"]
    assert READINESS_GATE not in {each["type"] for each in conditions}
    assert NEG_STATUS not in await annotations(world, "web", "Service")


async def test_a_backend_keeps_its_own_groups_once_the_controller_has_gone(world):
    async with NegController(world):
        await serving(world, app("web"))
    world.cloud.calls.clear()
    await asyncio.sleep(100)
    await world.controller.stop()
    await world.start_controller()
    await asyncio.sleep(700)
    assert world.cloud.writes == [] and group_prefixes(backend(world)) == {"glbc1"}


async def test_old_groups_are_kept_current_while_new_ones_cannot_be_made(world):
    await serving(world, app("web", gate=GATE, drain=20))
    full = errors.quota_exceeded()
    with world.cloud.faults.fail(full, times=None, method="insert", path="*/glbc1-*"):
        await NegController(world).start()
        await world.until_warned("shop", "QuotaExceeded")
        async with world.traffic("shop", every=1) as answers:
            await world.apply(deployment("web", gate=GATE, drain=20, image="app:2"))
            await world.until_rolled_out("web")
    assert {answer.status for answer in answers} == {200}
    await world.until(lambda: group_prefixes(backend(world)) == {"glbc1"})


async def test_l4_load_balancers_are_no_obstacle_while_their_controller_runs(world):
    l4 = service(
        "l4", type="LoadBalancer", annotations={"cloud.google.com/load-balancer-type": "Internal"}
    )
    l4["metadata"]["finalizers"] = ["gke.networking.io/l4-ilb-v2"]
    await world.apply(l4)
    await NegController(world).start()
    await serving(world, app("web"))
    kinds = [
        g["networkEndpointType"]
        for g in world.cloud.hand.resources("networkEndpointGroups").values()
    ]
    assert "GCE_VM_IP" in kinds and await world.all_warnings() == []
    (advice,) = (e for e in await world.events("web", "Service") if "Gate" in e["reason"])
    assert GATE in advice["message"]


async def test_an_ingress_gce_that_stops_whole_is_not_taken_for_one_that_goes_on(world):
    gke = NegController(world, for_ingress=True, ingress_lock=True)
    await gke.start()
    await world.start_controller()
    await world.apply(app("web"), SHOP)
    await asyncio.sleep(10)
    await gke.turn_add_on_off()
    await asyncio.sleep(3)
    await gke.stop()
    await world.until_serves("shop", "web")
    assert group_prefixes(backend(world)) == {"k8s1"}


async def test_groups_that_it_made_and_left_behind_are_collected_soon(world):
    await serving(world, app("web"))
    async with NegController(world):
        await asyncio.sleep(10)
        await world.apply(service("mesh", annotations=EXPOSED))
        await world.until(lambda: "mesh" in str(world.leftovers()))
    await world.delete("Service", "mesh")
    await world.until(lambda: "mesh" not in str(world.leftovers()), 120)


async def test_a_group_that_it_gives_up_is_listed_before_it_is_trusted(world):
    await serving(world, service("web", neg=True), deployment("web"), deployment("next"))
    full = errors.quota_exceeded()
    with world.cloud.faults.fail(full, times=None, method="insert", path="*/glbc1-*"):
        async with NegController(world, for_ingress=True):
            await asyncio.sleep(10)
            await world.apply(service("web", neg=True, app="next"))
            await world.until_serves("shop", "next")
            await asyncio.sleep(100)
            await world.apply(service("web", neg=True))
            await world.until_serves("shop", "web")
            await asyncio.sleep(100)
            await world.apply(service("web", neg=True, app="next"))
            await asyncio.sleep(0.5)
        await world.apply(service("web", neg=True))
        await NegController(world).start()
        await asyncio.sleep(30)
        await world.until_serves("shop", "web", timeout=30)


async def test_new_groups_stay_empty_for_as_long_as_no_backend_service_takes_them(world):
    world.cloud.quirks = replace(world.cloud.quirks, endpoint_in_two_groups=False)
    await serving(world, app("web", gate=GATE, drain=20))
    down = errors.unavailable()
    with world.cloud.faults.fail(down, times=None, method="update", path="*/backendServices/*"):
        await NegController(world).start()
        await asyncio.sleep(200)
    await world.until(lambda: "glbc1" in group_prefixes(backend(world)), 100)
    await world.apply(deployment("web", gate=GATE, drain=20, image="app:2"))
    await world.until(lambda: group_prefixes(backend(world)) == {"glbc1"})


async def test_a_new_backend_service_shares_the_old_groups_of_a_move_that_is_refused(world):
    world.cloud.quirks = replace(world.cloud.quirks, endpoint_in_two_groups=False)
    await serving(world, app("web", gate=GATE, drain=20))
    await NegController(world).start()
    await world.until_warned("web", "glbc1-", kind="Service")
    await world.apply(ingress("admin", default="web", cls="gce-internal"))
    await world.until_serves("admin", "web", timeout=100)
    await asyncio.sleep(30)
    async with world.traffic("shop", every=1) as shop, world.traffic("admin", every=1) as admin:
        await asyncio.sleep(100)
        await world.apply(deployment("web", gate=GATE, drain=20, image="app:2"))
        await world.until(lambda: all_prefixes(world) == {"glbc1"})
    assert {answer.status for answer in (*shop, *admin)} == {200}


async def test_a_backends_old_groups_are_kept_current_while_it_is_down(world):
    world.cloud.quirks = replace(world.cloud.quirks, endpoint_in_two_groups=False)
    await serving(world, service("web", neg=True), deployment("web", gate=GATE, drain=20))
    gke = NegController(world, for_ingress=True)
    await gke.start()
    await asyncio.sleep(20)
    gke.kill()
    async with world.traffic("shop", every=1) as answers:
        await world.apply(deployment("web", gate=GATE, drain=20, image="app:2"))
        await world.until(lambda: group_prefixes(backend(world)) == {"glbc1"})
    assert {answer.status for answer in answers} == {200}


async def test_a_start_during_its_restart_writes_to_nothing_of_its(world):
    gke = NegController(world)
    await gke.start()
    mesh = service("mesh", annotations=EXPOSED), deployment("mesh", 2, gate=True)
    await serving(world, app("web"), *mesh)
    await world.controller.stop()
    await world.controller.instance.release()
    await gke.stop()
    world.cloud.calls.clear()
    world.kube_faults.requests.clear()
    await world.start_controller()
    await world.apply(deployment("mesh", 3, gate=True))
    await asyncio.sleep(30)
    await gke.start()
    await world.until_rolled_out("mesh")
    assert [call.path for call in world.cloud.writes if "k8s1" in call.path] == []
    patches = [each.path for each in world.kube_faults.requests if each.method == "PATCH"]
    assert [path for path in patches if "events" not in path] == []


async def test_the_plan_for_a_cluster_with_l4_groups_takes_it_to_go_on(world, connect):
    l4 = service("l4", type="LoadBalancer")
    l4["metadata"]["finalizers"] = ["gke.networking.io/l4-ilb-v2"]
    await NegController(world, for_ingress=True, ingress_lock=True).start()
    await world.apply(l4, app("web"), SHOP)
    plan = await live.plan_live(*connect(world))
    assert plan.refusal is None and "to go on" in plan.cautions[0]
    assert any("/glbc1-" in change.resource for change in plan.cloud)


async def test_status_counts_a_pod_once_during_the_move(world, connect):
    await serving(world, app("web", 2))
    await NegController(world).start()
    await asyncio.sleep(25)
    assert group_prefixes(backend(world, "web")) == {"k8s1", "glbc1"}
    (status,) = (await read_status(*connect(world))).ingresses
    assert (status.healthy_endpoints, status.endpoints) == (2, 2)


async def test_a_name_that_it_gave_to_one_service_does_not_pass_to_another(world):
    named = {NEG: json.dumps({"exposed_ports": {"80": {"name": "custom"}}})}
    world.request_delay = 0.02
    await world.start_controller()
    async with NegController(world):
        for each in ("first", "second"):
            await asyncio.sleep(10)
            await world.apply(service(each, annotations=named))
    world.cloud.hand.delete(min(world.cloud.hand.resources("networkEndpointGroups")))
    await world.delete("Service", "first")
    await world.until_warned("second", "NameCollision", kind="Service")
    assert [call for call in world.cloud.writes if call.method == "insert"] == []


async def test_new_groups_stay_empty_while_a_backend_service_is_made_with_the_old(world):
    world.cloud.quirks = replace(world.cloud.quirks, endpoint_in_two_groups=False)
    held = world.cloud.faults.hold(collection="backendServices", method="insert")
    await world.start_controller()
    await world.apply(app("web", gate=GATE, drain=20), SHOP)
    await asyncio.sleep(10)
    await NegController(world).start()
    await asyncio.sleep(30)
    held.release()
    await world.until_serves("shop", "web")
    await world.until(lambda: group_prefixes(backend(world)) == {"k8s1", "glbc1"})
