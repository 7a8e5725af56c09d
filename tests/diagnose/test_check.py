"""The checks behind `glbc check`, made by a controller that stands by."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from fakegce import Quirks, errors
from glbc.controllers.manager import Controller
from glbc.diagnose.check import Level, run_checks
from glbc.model.site import Site
from glbc.settings import parse_settings
from glbc.sim.inprocess import Wires
from glbc.sim.objects import app, config_map, ingress, ingress_class, manifest, pod, service
from glbc.telemetry import Telemetry


async def findings(world, *flags, **site):
    """Whatever it finds, it must not write."""
    wires, site = Wires(world), Site(**{"project": "demo-project", "region": "us-central1"} | site)
    controller = Controller(parse_settings(flags), site, wires, wires, Telemetry())
    world.cloud.calls.clear()
    for informer in controller.cluster.informers:
        await informer.load()
    found = await run_checks(controller)
    assert not world.cloud.writes
    assert {request.method for request in world.kube_faults.requests} == {"GET"}
    assert all(each.remedy for each in found if each.level is not Level.OK)
    return found


async def check(world, *flags, **site):
    """The findings that are not OK."""
    return [each for each in await findings(world, *flags, **site) if each.level is not Level.OK]


def lease(holder, age=0, name="ingress-gce-lock"):
    renewed = (datetime.now(UTC) - timedelta(seconds=age)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 600, "renewTime": renewed}
    return manifest("coordination.k8s.io/v1", "Lease", f"kube-system/{name}", spec=spec)


async def test_a_sound_project_passes(make_world):
    assert await check(await make_world()) == []


async def test_every_missing_permission_is_named(make_world):
    world = await make_world()
    world.cloud.iam.deny("compute.addresses.create", "compute.zoneOperations.list")
    (found,) = await check(world)
    assert found.level is Level.FAILED
    assert found.message.endswith(": compute.addresses.create, compute.zoneOperations.list")
    assert [call.method for call in world.cloud.calls].count("testIamPermissions") == 2


@pytest.mark.parametrize(
    ("flag", "denied"),
    [
        ("--manage-firewall=false", "compute.firewalls.*"),
        ("--alongside", "compute.instanceGroups.create"),
    ],
)
async def test_a_permission_that_the_flags_make_needless_is_not_asked_for(make_world, flag, denied):
    world = await make_world()
    await world.apply(app("glbc-system/glbc-default-backend"))
    world.cloud.iam.deny(denied)
    assert [each.check for each in await check(world)] == ["permissions"]
    assert await check(world, flag) == []


async def test_in_a_shared_vpc_the_firewall_is_tested_in_the_host_and_only_warns(make_world):
    world = await make_world(network_project="host-project")
    world.cloud.iam.deny("compute.firewalls.*", project="demo-project")
    assert await check(world) == []
    world.cloud.iam.deny("compute.firewalls.*", project="host-project")
    (found,) = await check(world)
    assert found.level is Level.WARNING and "host-project" in found.message


async def test_a_disabled_resource_manager_is_not_taken_for_missing_permissions(make_world):
    world = await make_world()
    world.cloud.faults.fail(errors.forbidden("x"), times=None, method="testIamPermissions")
    (found,) = await check(world)
    assert "cloudresourcemanager" in found.remedy


async def test_a_check_that_cannot_be_made_fails_and_the_others_go_on(make_world):
    world = await make_world()
    world.cloud.iam.deny("compute.instances.get")
    found = {each.check: each for each in await check(world)}
    assert found.keys() == {"permissions", "node tags", "alias IPs"}
    assert all("compute.instances.get" in each.message for each in found.values())


async def test_an_unreachable_cloud_passes_no_cloud_check(make_world):
    world = await make_world()
    world.cloud_outage = True
    failed = {each.check for each in await check(world) if each.level is Level.FAILED}
    assert failed == {"permissions", "node tags", "alias IPs", "quotas"}


async def test_a_tag_that_the_nodes_do_not_carry_fails(make_world):
    (found,) = await check(await make_world(), node_tags=("typo",))
    assert (found.check, found.level) == ("node tags", Level.FAILED)
    assert "typo" in found.message and "demo-node-0" in found.message


async def test_nodes_with_no_tag_to_find_fail_unless_the_firewall_is_not_ours(make_world):
    world = await make_world(nodes=0)
    await world.add_node(tags=())
    (found,) = await check(world)
    assert "node-tags" in found.remedy
    assert await check(world, "--manage-firewall=false") == []


async def test_a_cluster_with_no_vm_in_the_project_fails(make_world):
    found = await check(await make_world(nodes=0))
    assert [each.check for each in found] == ["node tags", "alias IPs"]


async def test_no_alias_ips_is_a_warning_and_alongside_a_failure(make_world):
    world = await make_world(alias_ips=False)
    (found,) = await check(world)
    assert found.level is Level.WARNING and "NodePort" in found.remedy
    alongside = {each.check: each.level for each in await check(world, "--alongside")}
    assert alongside["alias IPs"] is Level.FAILED


@pytest.mark.parametrize("scope", ["global", "regions/us-central1"])
@pytest.mark.parametrize(("limit", "levels"), [(6, []), (5, [Level.WARNING]), (4, [Level.FAILED])])
async def test_a_quota_warns_before_it_is_full(make_world, scope, limit, levels):
    world = await make_world()
    for number in range(4):
        world.cloud.hand.create(f"{scope}/addresses/ip-{number}")
    world.cloud.limits.quotas["STATIC_ADDRESSES"] = limit
    found = await check(world)
    assert [each.level for each in found] == levels
    assert all(f"4 of {limit}" in each.message for each in found)


async def test_quotas_that_are_not_reported_are_unknown(make_world):
    world = await make_world()
    world.cloud.quirks = Quirks(report_quotas=False)
    (found,) = await check(world)
    assert (found.check, found.level) == ("quotas", Level.WARNING) and "unknown" in found.message


async def test_a_quota_without_a_limit_is_not_full(make_world, monkeypatch):
    world = await make_world()
    quotas = [{"metric": "URL_MAPS", "usage": 3.0}, {"metric": "FIREWALLS", "usage": 0, "limit": 9}]
    monkeypatch.setattr(world.cloud.limits, "report", lambda *_: quotas)
    (found,) = [each for each in await findings(world) if each.check == "quotas"]
    assert found.level is Level.OK and "URL map" in found.message.partition("unknown")[2]


@pytest.mark.parametrize(
    ("holder", "age", "flags", "levels"),
    [
        ("master_a1b2", 0, [], [Level.WARNING]),
        ("master_a1b2", 700, [], []),
        ("master_a1b2", 0, ["--leader-elect=false"], [Level.FAILED]),
        ("pod_glbc-a1b2", 0, [], []),
    ],
)
async def test_a_live_lease_of_another_controller_is_reported(
    make_world, holder, age, flags, levels
):
    world = await make_world()
    await world.apply(lease(holder, age))
    found = await check(world, *flags)
    assert [each.level for each in found] == levels
    assert all(holder in each.message for each in found)


async def test_an_identity_that_run_would_refuse_fails(make_world):
    world = await make_world()
    await world.apply(config_map("kube-system/ingress-uid", {"uid": ""}))
    (found,) = await check(world)
    assert (found.check, found.level) == ("identity", Level.FAILED)


async def test_a_class_of_our_name_that_is_another_controllers_warns(make_world):
    world = await make_world()
    await world.apply(app("glbc-system/glbc-default-backend"))
    await world.apply(ingress_class("gce-internal", "glbc.dev/gce-internal"))
    await world.apply(ingress_class("gce", "k8s.io/ingress-gce"), ingress_class("nginx", "a.io/b"))
    (found,) = await check(world)
    assert (found.check, found.level) == ("classes", Level.WARNING)
    assert "k8s.io/ingress-gce" in found.message
    assert await check(world, "--alongside") == []


async def test_a_missing_404_backend_warns(make_world):
    (found,) = await check(await make_world(default_backend=False))
    assert (found.check, found.level) == ("404 backend", Level.WARNING)


async def test_a_standby_logs_what_would_fail(make_world, caplog):
    world = await make_world()
    await world.apply(lease("master_a1b2"), app("web"), ingress("shop", default="web"))
    world.cloud.iam.deny("compute.urlMaps.create")
    await world.start_controller()
    await world.until(lambda: "compute.urlMaps.create" in caplog.text, timeout=60)
    await asyncio.sleep(60)
    assert not world.cloud.writes


async def test_an_l4_service_fails_only_before_the_takeover(make_world):
    world = await make_world()
    l4 = service("l4", type="LoadBalancer")
    l4["metadata"]["finalizers"] = ["gke.networking.io/l4-ilb-v2"]
    await world.apply(l4)
    assert [each.level for each in await check(world)] == [Level.FAILED]
    await world.apply(lease("pod_glbc-a1b2"))
    assert [each.level for each in await check(world)] == [Level.WARNING]
    await world.apply(lease("master_1", name="ingress-gce-neg-lock"))
    assert await check(world) == []


async def test_what_only_the_other_mode_tends_is_named(make_world):
    async def named(*flags):
        found = await check(world, *flags)
        assert {(each.check, each.level) for each in found} == {("other mode", Level.WARNING)}
        return [each.message.rpartition(": ")[2] for each in found]

    world = await make_world()
    await world.apply(app("glbc-system/glbc-default-backend"), pod("theirs", gate=True))
    for name, finalizer in {
        "trial": "glbc.dev/alongside-finalizer",
        "by-class-name": "glbc.dev/ingress-finalizer",
        "theirs": "networking.gke.io/ingress-finalizer-V2",
    }.items():
        held = ingress(name, default="web")
        held["metadata"]["finalizers"] = [finalizer]
        await world.apply(held)
    assert await check(world) == []
    assert await named("--alongside") == ["default/by-class-name"]


async def by_check(world, **site):
    return {each.check: each for each in await findings(world, **vars(world.site) | site)}


async def test_the_kind_of_cluster_is_named(make_world):
    world = await make_world()
    assert (await by_check(world))["cluster kind"].message.startswith("self-managed: ")
    await world.add_node(labels={"cloud.google.com/gke-nodepool": "default-pool"})
    assert (await by_check(world))["cluster kind"].message.startswith("GKE Standard: ")


@pytest.mark.parametrize("forbidden", [False, True])
async def test_a_sound_autopilot_cluster_passes_without_rights_on_vms(make_world, forbidden):
    world = await make_world(autopilot=True)
    world.cloud.quirks = Quirks(hidden_instances_forbidden=forbidden)
    world.cloud.iam.deny("compute.instances.use", "compute.instanceGroups.create", "container.*")
    world.cloud.limits.quotas["INSTANCE_GROUPS"] = 0
    assert "autopilot component" in (await by_check(world))["404 backend"].remedy
    exposed = {"annotations": {"cloud.google.com/neg": '{"exposed_ports": {"80": {}}}'}}
    await world.kube.patch("Service", "kube-system/default-http-backend", {"metadata": exposed})
    found = await by_check(world)
    assert {each.level for each in found.values()} == {Level.OK}
    kind = found["cluster kind"].message
    assert kind.startswith("GKE Autopilot: ") and "glbc*" in kind and "exposed_ports" in kind
    assert world.gke.node_tag in found["node tags"].message
    assert found["network"].message == "default in demo-project, subnet default"


async def test_on_autopilot_the_permission_that_would_find_the_network_is_named(make_world):
    world = await make_world(autopilot=True, network_project="host-project")
    assert "host-project" in (await by_check(world, network_project=None))["network"].message
    world.cloud.iam.deny("container.*")
    found = (await by_check(world, network_project=None))["network"]
    assert found.level is Level.FAILED and "container.clusters.get" in found.remedy


async def test_on_autopilot_the_firewalls_target_is_told_as_it_is(make_world):
    world = await make_world(autopilot=True, nodes=0)
    name, other = await world.add_node(), world.cloud.gke.create("shop")
    typo = (await by_check(world, node_tags=("typo",)))["node tags"]
    assert typo.level is Level.WARNING and world.gke.node_tag in typo.remedy
    elsewhere = world.site.gke._replace(name=other.name, uid=other.digest)
    assert "pod ranges" in (await by_check(world, gke=elsewhere))["node tags"].message
    await world.kube.patch("Node", name, {"spec": {"podCIDRs": None}})
    found = (await by_check(world, gke=None))["node tags"]
    assert found.level is Level.FAILED and "gcloud" in found.remedy
