"""Finding the network and the firewall's target on Autopilot, whose VMs cannot be read."""

import asyncio
from dataclasses import replace

import pytest

from fakegce import Quirks, errors
from glbc.diagnose.gc import orphans
from glbc.diagnose.gc.deleted_cluster import DeletedCluster, without_nodes
from glbc.diagnose.plan.live import plan_live
from glbc.errors import SetupError
from glbc.sim.neg_controller import NegController
from glbc.sim.objects import deployment, ingress, node, service
from tests.controllers.features.reading import failures, messages, resync_writes, settle
from tests.controllers.features.test_gke_groups import exposed
from tests.controllers.features.test_shared_vpc import HOST, WRITES, deny, obey

RANGES = ["10.4.0.0/24", "10.4.1.0/24"]
either_refusal = pytest.mark.parametrize("forbidden", [False, True], ids=["404", "403"])


@pytest.fixture
def autopilot(make_world):
    async def autopilot(forbidden=False, network_project=None, **quirks):
        world = await make_world(
            autopilot=True, nodes=2, default_backend=False, network_project=network_project
        )
        world.cloud.quirks = Quirks(hidden_instances_forbidden=forbidden, **quirks)
        await NegController(world, for_ingress=True, ingress_lock=True).start()
        return world

    return autopilot


async def publish(world):
    await world.start_controller("--alongside")
    web = exposed("web") if world.options.autopilot else service("web")
    await world.apply(web, deployment("web", 2), ingress("shop", default="web", cls="glbc"))


async def serve(world):
    await publish(world)
    await world.until_serves("shop", "web", timeout=60)
    await settle(world)


def rules(world):
    return [path for path in world.leftovers() if "/firewalls/" in path]


def made_by_glbc(world):
    return [path for path in world.leftovers() if "/k8s1-" not in path]


def target(world):
    (rule,) = map(world.cloud.hand.get, rules(world))
    return rule.get("targetTags"), rule.get("destinationRanges")


def add_lookalike_network(world):
    """A network in the cluster's project, with the ranges of the cluster's subnet."""
    network = world.cloud.hand.create("global/networks/copy")["selfLink"]
    pods = [{"rangeName": "pods", "ipCidrRange": "10.4.0.0/14"}]
    subnet = {"network": network, "ipCidrRange": "10.128.0.0/20", "secondaryIpRanges": pods}
    world.cloud.hand.create("regions/us-central1/subnetworks/copy", subnet)


def tell(monkeypatch, world, **fields):
    site = replace(world.site, **fields)
    monkeypatch.setattr(type(world), "site", site)


def vanished(world, connect):
    settings, site, _, cloud = connect(world, "--alongside")
    return settings, without_nodes(site), DeletedCluster(world.options.uid, ""), cloud


@either_refusal
@pytest.mark.parametrize("host", [None, HOST])
async def test_gkes_own_rule_gives_the_network_and_the_tag(autopilot, forbidden, host):
    world = await autopilot(forbidden, host)
    add_lookalike_network(world)
    world.cloud.gke.create("dem")
    world.cloud.iam.deny("container.*")
    await serve(world)
    assert target(world) == ([world.gke.node_tag], None)
    assert await world.all_warnings() == []
    assert "regionClusters" not in {call.collection for call in world.cloud.calls}
    await world.delete("Ingress", "shop")
    await world.until(lambda: not made_by_glbc(world), timeout=200)


@pytest.mark.parametrize("case", ["no rules", "rules unlisted", "another hash", "a namesake's"])
async def test_without_a_tag_that_is_surely_ours_the_rule_follows_the_pod_ranges(autopilot, case):
    world = await autopilot(node_tag_has_uid=case != "another hash")
    world.cloud.iam.deny("container.*")
    if case in ("no rules", "a namesake's"):
        world.cloud.gke.delete_rules("demo")
    if case == "a namesake's":
        world.cloud.gke.create("demo", seed="another cluster")
    if case == "rules unlisted":
        world.cloud.iam.deny("compute.firewalls.list")
    await serve(world)
    assert target(world) == (None, RANGES)

    name = await world.add_node()
    await world.apply(exposed("api"), deployment("api", node=name))
    await world.apply(ingress("api", default="api", cls="glbc"))
    await world.until_serves("api", "api", timeout=60)
    await world.remove_node(name)
    await world.until(lambda: target(world) == (None, RANGES), timeout=60)
    assert await world.warnings("shop") == []


async def test_the_rule_moves_to_the_tag_and_keeps_it_when_the_proof_goes(autopilot):
    world = await autopilot()
    world.cloud.iam.deny("compute.firewalls.list")
    await serve(world)
    async with world.traffic("shop", every=5) as answers:
        world.cloud.iam.reset()
        await world.until(lambda: target(world) == ([world.gke.node_tag], None), timeout=700)
        await world.controller.stop()
        world.cloud.gke.delete_rules("demo")
        await world.start_controller("--alongside")
        await settle(world)
    assert not failures(answers)
    assert target(world) == ([world.gke.node_tag], None)


async def test_a_failing_listing_of_rules_holds_nothing_up(autopilot, monkeypatch):
    world = await autopilot()
    tell(monkeypatch, world, network="default")
    world.cloud.faults.fail(errors.internal(), times=None, collection="firewalls", method="list")
    await serve(world)
    assert target(world) == (None, RANGES)


async def test_gkes_api_finds_a_host_project_that_nothing_else_names(autopilot, monkeypatch):
    world = await autopilot(network_project=HOST)
    add_lookalike_network(world)
    tell(monkeypatch, world, network_project=None)
    await serve(world)
    assert rules(world)[0].startswith(f"projects/{HOST}/")
    assert target(world) == ([world.gke.node_tag], None)


async def test_between_two_networks_that_fit_none_is_guessed(autopilot, caplog):
    world = await autopilot(node_tag_has_uid=False)
    add_lookalike_network(world)
    world.cloud.iam.deny("container.*")
    await publish(world)
    await world.until(lambda: "container.clusters.get" in caplog.text, timeout=60)
    assert not world.cloud.writes
    world.cloud.iam.reset()
    await world.until_serves("shop", "web", timeout=60)


@pytest.mark.parametrize("ranges", [None, ["0.0.0.0/0"]], ids=["no range", "all addresses"])
async def test_with_no_target_there_is_no_rule_but_a_command(autopilot, ranges):
    world = await autopilot(node_tag_has_uid=False)
    for each in await world.kube.list("Node"):
        await world.kube.patch("Node", each["metadata"]["name"], {"spec": {"podCIDRs": ranges}})
    await publish(world)
    event = await world.until_warned("shop", "gcloud compute firewall-rules create", timeout=60)
    assert "node-tags" in event["message"] and rules(world) == []
    obey(world, event["message"].replace("NODE_TAG", world.gke.node_tag))
    await world.until_serves("shop", "web", timeout=60)

    await world.apply(exposed("api", target=9000), deployment("api", ports={"http": 9000}))
    await world.apply(ingress("api", default="api", cls="glbc"))
    await world.until_serves("api", "api", timeout=60)
    assert await world.warnings("api") == []


async def test_the_commands_for_a_host_project_work_with_either_target(autopilot):
    world = await autopilot(network_project=HOST, node_tag_has_uid=False)
    deny(world, *WRITES)
    await publish(world)
    obey(world, (await world.until_warned("shop", "--destination-ranges", timeout=60))["message"])
    await world.until_serves("shop", "web", timeout=60)

    await world.controller.stop()
    world.cloud.quirks = replace(world.cloud.quirks, node_tag_has_uid=True)
    await world.start_controller("--alongside")
    await asyncio.sleep(100)
    assert len(await messages(world, "shop", "XPN")) == 1
    await world.apply(exposed("api", target=9000), deployment("api", ports={"http": 9000}))
    await world.apply(ingress("api", default="api", cls="glbc"))
    obey(world, (await world.until_warned("api", "XPN", timeout=60))["message"])
    await world.until_serves("api", "api", timeout=60)
    assert target(world) == ([world.gke.node_tag], None)


@either_refusal
async def test_vms_that_become_hidden_cost_nothing_that_serves(autopilot, forbidden):
    world = await autopilot(forbidden, node_tag_has_uid=False)
    world.hide_vms(False)
    await serve(world)
    world.hide_vms()
    assert await resync_writes(world) == []
    assert (await world.request("shop")).status == 200


async def test_a_pool_whose_vms_are_not_found_keeps_its_tag(make_world, monkeypatch):
    world = await make_world(nodes=1, default_backend=False)
    tell(monkeypatch, world, node_tags=())
    zone, where = world.cloud.zones[0], {"ip": "10.128.1.1", "pod_range": "10.5.0.0/24"}
    world.cloud.hand.add_instance("big-1", zone, where["ip"], [where["pod_range"]], ["big"])
    await world.apply(node("big-1", zone, project=world.cloud.project, **where))
    await serve(world)
    world.cloud.hand.hide_instance("big-1", zone)
    assert await resync_writes(world) == []
    await world.delete("Node", "big-1")
    await world.until(lambda: target(world) == (["demo-node"], None), timeout=60)


async def test_a_refused_attach_is_told_in_the_clouds_words(autopilot):
    world = await autopilot()
    world.hide_vms(False)
    await serve(world)
    world.hide_vms()
    await world.apply(deployment("web", 3))
    event = await world.until_warned("web", kind="Service", timeout=60)
    assert "networkEndpoints.instance" in event["message"]


@either_refusal
async def test_a_live_plan_is_clean(autopilot, connect, forbidden):
    world = await autopilot(forbidden, node_tag_has_uid=False)
    world.cloud.iam.deny("container.*")
    await serve(world)
    plan = await plan_live(*connect(world, "--alongside"))
    assert (plan.cloud, plan.unread, plan.warnings) == ([], [], [])


@either_refusal
@pytest.mark.parametrize("tagged", [True, False])
async def test_gc_takes_it_for_vanished_only_once_it_is(autopilot, connect, forbidden, tagged):
    world = await autopilot(forbidden, node_tag_has_uid=tagged)
    await serve(world)
    with pytest.raises(SetupError, match="Autopilot hides"):
        await orphans.find(*vanished(world, connect))

    await world.apply(deployment("web", 0))
    await settle(world)
    await world.controller.stop()
    with pytest.raises(SetupError, match="GKE's firewall rule"):
        await orphans.find(*vanished(world, connect))

    world.cloud.gke.delete("demo")
    await orphans.delete(await orphans.find(*vanished(world, connect)), *vanished(world, connect))
    assert made_by_glbc(world) == []


async def test_gc_believes_a_healthy_endpoint_over_a_vm_that_is_not_found(make_world, connect):
    world = await make_world(default_backend=False)
    await serve(world)
    world.hide_vms()
    with pytest.raises(SetupError, match="passes its health check"):
        await orphans.find(*vanished(world, connect))
