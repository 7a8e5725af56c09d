"""Where VMs are hidden, backends use the standalone groups that GKE fills."""

import asyncio
import json
import shlex
from dataclasses import replace

import pytest

from fakegce import Delays
from glbc.diagnose.gc import orphans
from glbc.diagnose.status.report import read_status
from glbc.sim.neg_controller import NegController
from glbc.sim.objects import app, deployment, ingress, namespace, node, service
from tests.controllers.features.reading import GATE, NEG, NEG_STATUS, annotations, backend, last

SHOP = ingress("shop", default="web", class_name="glbc")


def exposed(ref, target=8080, **options):
    request = json.dumps({"exposed_ports": {"80": options}})
    return service(ref, target=target, annotations={NEG: request})


def groups(world, name="web"):
    return {last(each["group"]) for each in backend(world, name).get("backends", ())}


@pytest.fixture(params=[404, 403])
async def world(make_world, request):
    world = await make_world(autopilot=True)
    world.cloud.delays = Delays(health=10, propagation=5)
    world.cloud.quirks = replace(
        world.cloud.quirks, hidden_instances_forbidden=request.param == 403
    )
    world.gke_negs = NegController(world, for_ingress=True, ingress_lock=True)
    await world.gke_negs.start()
    return world


async def serve(world, *manifests):
    await world.start_controller()
    await world.apply(*manifests, SHOP)
    await world.until_serves("shop", "web")
    await asyncio.sleep(60)


@pytest.mark.parametrize("gate", [True, GATE], ids=["GKE's gate", "own gate"])
async def test_it_serves_through_a_rollout_and_never_writes_to_gkes_groups(world, connect, gate):
    # GKE opens its gate too early for a pod that is alone in its zone, so that case has more pods.
    pods = 2 if gate == GATE else 6
    await serve(world, exposed("web"), deployment("web", pods, gate=gate, drain=20))
    async with world.traffic("shop", every=1) as answers:
        await world.apply(deployment("web", pods, gate=gate, drain=20, image="app:2"))
        await world.until_rolled_out("web")
    assert {answer.status for answer in answers} == {200}
    (status,) = (await read_status(*connect(world))).ingresses
    assert (status.state, status.healthy_endpoints) == ("ready", pods)
    assert "Synced" in {each["reason"] for each in await world.events("shop")}
    assert (await orphans.find(*connect(world))).orphans == []

    await world.delete("Ingress", "shop")
    await world.until(lambda: not any("glbc-" in path for path in world.leftovers()))
    assert not [call for call in world.cloud.writes if "networkEndpointGroups" in call.path]
    assert await world.all_warnings() == []


async def test_a_service_without_exposed_ports_is_given_a_patch_that_works(world):
    await serve(world, exposed("web"), deployment("web"))
    await world.apply(service("api", neg=True), deployment("api"))
    await world.apply(ingress("shop", {"/api": "api"}, default="web", class_name="glbc"))
    await world.until_warned("api", "PortNotExposed", kind="Service")
    warning = await world.until_warned("shop", "PortNotExposed")
    command = warning["message"].partition("run: ")[2].partition("; until")[0]
    *words, patch = shlex.split(command)
    assert words == ["kubectl", "-n", "default", "annotate", "--overwrite", "service", "api"]
    key, _, value = patch.partition("=")
    assert json.loads(value)["ingress"] is True
    await world.kube.patch("Service", "api", {"metadata": {"annotations": {key: value}}})
    await world.until_serves("shop", "api", "/api")


async def test_a_forged_status_does_not_lead_to_another_teams_pods(world, connect):
    await world.apply(namespace("bank"), exposed("bank/web"), deployment("bank/web"))
    await asyncio.sleep(30)
    theirs = (await annotations(world, "bank/web", "Service"))[NEG_STATUS]
    await world.gke_negs.stop()
    forged = exposed("web")
    forged["metadata"]["annotations"][NEG_STATUS] = theirs
    await world.start_controller("--alongside")
    await world.apply(forged, SHOP)
    await world.until_warned("shop", "GKE did not make it for Service default/web port 80")
    await asyncio.sleep(200)
    assert (await world.request("shop")).pod is None and not groups(world)
    assert (await read_status(*connect(world, "--alongside"))).ingresses[0].state == "failing"


async def test_renamed_groups_replace_the_old_ones_which_gke_can_then_collect(world):
    await serve(world, exposed("web"), deployment("web", 2))
    async with world.traffic("shop", every=1) as answers:
        await world.apply(exposed("web", name="renamed"))
        await world.until(lambda: groups(world) == {"renamed"})
        await asyncio.sleep(200)
    assert {answer.status for answer in answers} == {200}
    assert not [path for path in world.leftovers() if "k8s1" in path and "-web-" in path]


async def test_a_route_moves_to_another_service_once_that_is_healthy(world):
    await serve(world, exposed("web"), deployment("web"))
    async with world.traffic("shop", every=1) as answers:
        await world.apply(exposed("api"), ingress("shop", default="api", class_name="glbc"))
        await asyncio.sleep(100)
        await world.apply(deployment("api"))
        await world.until_serves("shop", "api")
    assert {answer.status for answer in answers} == {200}


async def test_a_backend_that_serves_on_glbcs_own_groups_keeps_them(world):
    world.hide_vms(False)
    await serve(world, app("web"))
    own = groups(world)
    world.hide_vms()
    await world.controller.stop()
    await world.start_controller()
    await world.apply(exposed("web"))
    await asyncio.sleep(700)
    assert groups(world) == own and (await world.request("shop")).status == 200
    assert await world.all_warnings() == []


@pytest.mark.parametrize("lost", ["exposed_ports", "neg-status"])
async def test_a_rollout_waits_while_gke_does_not_fill_the_groups(world, lost):
    await serve(world, exposed("web"), deployment("web", 2, gate=GATE, drain=20))
    if lost == "exposed_ports":
        await world.apply(service("web", neg=True))
    else:
        await world.gke_negs.stop()
        await world.kube.patch("Service", "web", {"metadata": {"annotations": {NEG_STATUS: None}}})
    await asyncio.sleep(100)
    async with world.traffic("shop", every=1) as answers:
        await world.apply(deployment("web", 2, gate=GATE, drain=20, image="app:2"))
        await asyncio.sleep(200)
    assert {answer.status for answer in answers} == {200}


async def test_groups_that_gke_never_makes_are_warned_of(world):
    await world.gke_negs.stop()
    await world.start_controller("--alongside")
    await world.apply(exposed("web"), deployment("web"), SHOP)
    await world.until_warned("shop", "GKE lists no endpoint groups", timeout=700)


async def test_among_ordinary_nodes_only_an_exposed_port_uses_gkes_groups(make_world):
    world = await make_world()
    await NegController(world).start()
    zone, where = world.cloud.zones[0], {"ip": "10.128.1.1", "pod_range": "10.5.0.0/24"}
    name = "gk3-demo-nap-1"
    world.cloud.hand.add_instance(name, zone, where["ip"], [where["pod_range"]], ["demo-node"])
    world.cloud.hand.hide_instance(name, zone)
    ordinary = (await world.kube.list("Node"))[0]["metadata"]["name"]
    await world.apply(node(name, zone, project=world.cloud.project, **where))
    await serve(world, exposed("web"), deployment("web", node=name))
    await world.apply(app("api", node=ordinary), ingress("api", default="api", class_name="glbc"))
    await world.until_serves("api", "api")
    assert min(groups(world)).startswith("k8s1-") and min(groups(world, "api")).startswith("glbc-")
    assert await world.all_warnings() == []
