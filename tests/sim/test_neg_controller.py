"""The stand-in for GKE's NEG controller, with no glbc running."""

import asyncio
import json
from pathlib import Path

import pytest

from fakegce import errors
from glbc.sim import ServedWorld
from glbc.sim.neg_controller import INGRESS_LOCK, NEG_LOCK, NegController, Write
from glbc.sim.neg_controller.names import Names
from glbc.sim.objects import READINESS_GATE, config_map, deployment, ingress, manifest, pod, service

SVCNEG = "ServiceNetworkEndpointGroup"
STATUS = "cloud.google.com/neg-status"
FINALIZER = "networking.gke.io/neg-finalizer"
A, B, C = (f"us-central1-{letter}" for letter in "abc")
DIGITS = "0123456789" * 5


@pytest.fixture
async def world(make_world):
    return await make_world()


@pytest.fixture
async def neg(world):
    async with NegController(world) as neg:
        yield neg


def exposed(ref="web", name="mine", **options):
    asked = {"exposed_ports": {"80": {"name": name} if name else {}}}
    return service(ref, annotations={"cloud.google.com/neg": json.dumps(asked)}, **options)


def path(zone, name="mine"):
    return f"zones/{zone}/networkEndpointGroups/{name}"


def groups(world):
    return world.cloud.hand.resources("networkEndpointGroups")


def members(world):
    return [each for group in groups(world) for each in world.cloud.hand.members(group)]


def make_group(world, zone, name="mine", **changes):
    keys = {"cluster-uid": world.options.uid, "namespace": "default", "service-name": "web"}
    body = {
        "description": json.dumps({**keys, "port": "80", **changes}),
        "network": "global/networks/default",
        "subnetwork": "regions/us-central1/subnetworks/default",
    }
    return world.cloud.hand.create(path(zone, name), body)


def put_to_use(world, zone):
    hand = world.cloud.hand
    probe = {"type": "HTTP", "httpHealthCheck": {"portSpecification": "USE_SERVING_PORT"}}
    check = hand.create("global/healthChecks/lb", probe)["selfLink"]
    link = hand.get(path(zone))["selfLink"]
    backend = {"group": link, "balancingMode": "RATE", "maxRatePerEndpoint": 1}
    hand.create("global/backendServices/lb", {"healthChecks": [check], "backends": [backend]})


async def status(world, ref="web"):
    text = (await world.kube.get("Service", ref))["metadata"].get("annotations", {}).get(STATUS)
    return text and json.loads(text)


async def holder(world, ref=NEG_LOCK):
    return (await world.kube.get("Lease", ref))["spec"].get("holderIdentity")


async def gate(world, ref):
    conditions = (await world.kube.get("Pod", ref))["status"].get("conditions", ())
    return next(((c["status"], c["reason"]) for c in conditions if c["type"] == READINESS_GATE), ())


async def until_is(world, read, value, timeout=None):
    async def matches():
        return await read() == value

    await world.until(matches, timeout)


async def until_told(world, reason, ref="web", kind="Service"):
    async def told():
        return reason in [event["reason"] for event in await world.kube.events(kind, ref)]

    await world.until(told)


async def test_it_does_nothing_until_the_lease_is_released(world, neg):
    second = NegController(world)
    await second.start()
    await world.apply(exposed())
    await asyncio.sleep(60)
    assert (neg.leading, second.leading, second.writes) == (True, False, [])
    assert "_glbc-" not in await holder(world)
    await neg.stop()
    await world.until(lambda: second.leading, timeout=3)


async def test_after_a_crash_it_waits_for_its_old_lease_to_expire(world, neg):
    neg.kill()
    await neg.start()
    await world.apply(exposed())
    await asyncio.sleep(14)
    assert not neg.leading and not groups(world)
    await world.until(lambda: groups(world), timeout=4)


async def test_it_stops_work_while_another_has_taken_its_lease(world, neg):
    await world.kube.patch("Lease", NEG_LOCK, {"spec": {"holderIdentity": "another"}})
    await world.until(lambda: not neg.leading, timeout=3)
    await world.apply(exposed())
    await asyncio.sleep(10)
    assert not groups(world)
    await world.until(lambda: groups(world))


async def test_an_exposed_port_gets_groups_an_object_and_a_status(world, neg):
    world.cloud.faults.fail(errors.internal())
    await world.apply(exposed(), deployment("web", 3))
    await world.until(lambda: len(members(world)) == 3)
    assert list(groups(world)) == [path(A), path(B), path(C)]
    assert groups(world)[path(A)]["description"] == (
        f'{{"cluster-uid":"{world.options.uid}","namespace":"default",'
        '"service-name":"web","port":"80"}'
    )
    assert await status(world) == {"network_endpoint_groups": {"80": "mine"}, "zones": [A, B, C]}
    await asyncio.sleep(1)
    obj = await world.kube.get(SVCNEG, "mine")
    assert obj["metadata"]["finalizers"] == [FINALIZER]
    assert set(obj["metadata"]["labels"].values()) == {"neg-controller", "web", "80"}
    assert [each["state"] for each in obj["status"]["networkEndpointGroups"]] == ["ACTIVE"] * 3
    assert [each["status"] for each in obj["status"]["conditions"]] == ["True", "True"]
    written = list(neg.writes)
    await asyncio.sleep(700)
    assert neg.writes == written and not world.cloud.calls


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        (("namespace", "name", 80), "k8s1-01234567-namespace-name-80-5104b449"),
        ((DIGITS, "0", 0), "k8s1-01234567-0123456789012345678901234567890123456-0--72142e04"),
    ],
)
def test_default_names_are_those_of_ingress_gce(fields, name):
    assert Names("", "0123456789abcdef").group(*fields) == name


async def test_a_default_name_has_the_stored_cluster_uid(world):
    await world.apply(config_map("kube-system/ingress-uid", {"uid": "x--0123456789abcdef"}))
    await world.apply(exposed(name=None))
    await NegController(world).start()
    assert "/k8s1-01234567-default-web-80-" in min(await world.until(lambda: groups(world)))


async def test_unready_pods_are_attached_and_terminating_ones_detached_at_once(world, neg):
    await world.apply(exposed(), pod("web", ready=False, drain=60))
    await world.until(lambda: members(world))
    await world.delete("Pod", "web")
    await world.until(lambda: not members(world), timeout=1)
    assert world.pods("web")


async def test_a_zone_that_loses_its_eligible_nodes_keeps_an_empty_group(world, neg):
    await world.apply(exposed(), pod("web", zone=A))
    await world.until(lambda: members(world))
    label = {"node.kubernetes.io/exclude-from-external-load-balancers": ""}
    await world.kube.patch("Node", "demo-node-0", {"metadata": {"labels": label}})
    await world.until(lambda: not members(world))
    assert path(A) in groups(world) and (await status(world))["zones"] == [B, C]
    listed = (await world.kube.get(SVCNEG, "mine"))["status"]["networkEndpointGroups"]
    assert [each["state"] for each in listed] == ["INACTIVE", "ACTIVE", "ACTIVE"]


async def test_it_adopts_a_group_that_matches_and_leaves_anothers_alone(world, neg):
    ours = make_group(world, A, extra="key")
    make_group(world, B, namespace="other")
    await world.apply(exposed(), deployment("web", 3))
    await until_told(world, "SyncNetworkEndpointGroupFailed")
    await world.until(lambda: world.cloud.hand.members(path(A)))
    assert groups(world)[path(A)]["id"] == ours["id"]
    await world.delete("Service", "web")
    await world.until_gone(SVCNEG, "mine")
    assert list(groups(world)) == [path(B)]
    assert path(B) not in [write.target for write in neg.writes]


async def test_a_refused_attach_is_tried_again(world, neg):
    world.cloud.hand.remove_instance("demo-node-0", A)
    await world.apply(exposed(), pod("web", zone=A))
    await until_told(world, "SyncNetworkEndpointGroupFailed")
    await asyncio.sleep(10)
    world.cloud.hand.add_instance("demo-node-0", A, alias_ranges=["10.4.0.0/24"])
    await world.until(lambda: members(world), timeout=60)


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "[1]",
        '{"exposed_ports": {"81": {}}}',
        '{"ingress": true, "exposed_ports": {"80": {"name": "mine"}}}',
    ],
)
async def test_a_wrong_annotation_gets_a_warning_and_no_group(world, neg, text):
    await world.apply(service("web", annotations={"cloud.google.com/neg": text}))
    await until_told(world, "ProcessServiceFailed")
    assert not groups(world)


async def test_it_serves_ingresses_of_its_classes_until_the_add_on_is_turned_off(world):
    await world.apply(service("web", neg=True), service("api", neg=True), pod("web"), pod("api"))
    await world.apply(ingress("shop", {"/": "web:http"}), ingress("b", {"/": "api"}, cls="glbc"))
    async with NegController(world, for_ingress=True, ingress_lock=True) as neg:
        await world.until(lambda: members(world))
        assert await holder(world, INGRESS_LOCK) == await holder(world)
        assert await status(world) and not await status(world, "api")
        await neg.turn_add_on_off()
        assert neg.leading and not await holder(world, INGRESS_LOCK)
        await until_is(world, lambda: status(world), None, timeout=1)
        await world.until_empty()


async def test_it_goes_on_with_the_groups_that_ingress_gce_made(make_world):
    recording = Path(__file__).parents[1] / "data/ingress-gce-v2-names.json"
    world = await make_world(recording=json.loads(recording.read_text()))
    before = {each["metadata"]["name"] for each in await world.kube.list(SVCNEG)}
    async with NegController(world, for_ingress=True) as neg:
        await asyncio.sleep(130)
    assert before and before == {each["metadata"]["name"] for each in await world.kube.list(SVCNEG)}
    assert not [each for each in neg.writes if each.verb in ("create", "insert", "delete")]
    assert not [each for each in neg.writes if each.kind == "Service"]


async def test_an_internal_load_balancer_gets_groups_of_nodes(world, neg):
    internal = {"networking.gke.io/load-balancer-type": "Internal"}
    await world.apply(service("db", type="LoadBalancer", annotations=internal))
    await world.until(lambda: len(members(world)) == 3)
    assert {each["networkEndpointType"] for each in groups(world).values()} == {"GCE_VM_IP"}
    node = await world.add_node()
    await world.until(lambda: node in [each["instance"] for each in members(world)])


async def test_a_group_in_use_is_collected_once_it_is_free(world, neg):
    await world.apply(exposed())
    await world.until(lambda: groups(world))
    put_to_use(world, A)
    await world.apply(service("web"))
    await asyncio.sleep(100)
    assert len(groups(world)) == 3
    await until_told(world, "NegCRError", "mine", SVCNEG)
    assert list(groups(world)) == [path(A)]
    world.cloud.hand.delete("global/backendServices/lb")
    await world.until_gone(SVCNEG, "mine", timeout=125)
    assert not groups(world)


async def test_it_collects_for_anyones_object_but_never_a_group_that_has_none(world, neg):
    make_group(world, A, "listed")
    make_group(world, A, "bare")
    await world.until(lambda: neg.writes)
    labels = {"networking.gke.io/service-name": "web", "networking.gke.io/service-port": "80"}
    await world.apply(manifest("networking.gke.io/v1beta1", SVCNEG, "listed", labels=labels))
    await world.until_gone(SVCNEG, "listed")
    await asyncio.sleep(250)
    assert list(groups(world)) == [path(A, "bare")]


@pytest.mark.parametrize("made", [service("web", neg=True), exposed()], ids=["none", "exposed"])
async def test_it_undoes_every_write_to_neg_status(world, neg, made):
    await world.apply(made)
    await asyncio.sleep(1)
    own = await status(world)
    neg.writes.clear()
    for _ in range(2):
        await world.kube.patch("Service", "web", {"metadata": {"annotations": {STATUS: "[1]"}}})
        await until_is(world, lambda: status(world), own, timeout=1)
    assert neg.writes == [Write("patch", "Service", "web")] * 2


@pytest.mark.parametrize(
    ("made", "reason"),
    [
        (service("web", neg=True), "LoadBalancerNegReady"),
        (exposed(), "LoadBalancerNegWithoutHealthCheck"),
    ],
)
async def test_a_gate_with_no_health_check_to_wait_for_opens_at_once(world, neg, made, reason):
    await world.apply(made, ingress("shop", {"/": "web"}), pod("web", gate=True))
    await world.apply(pod("other", gate="example.com/gate"))
    await until_is(world, lambda: gate(world, "web"), ("True", reason), timeout=2)
    assert not await gate(world, "other")


async def test_a_gate_waits_for_health_or_for_ten_minutes(world, neg):
    await world.apply(exposed())
    await world.until(lambda: groups(world))
    put_to_use(world, A)
    await world.apply(pod("good", app="web", zone=A, gate=True))
    await world.apply(pod("bad", app="web", zone=A, gate=True, status=500))
    await asyncio.sleep(30)
    assert await gate(world, "good") == ("", "LoadBalancerNegNotReady")
    rule = {"network": "global/networks/default", "allowed": [{"IPProtocol": "tcp"}]}
    sources = ["35.191.0.0/16", "130.211.0.0/22"]
    world.cloud.hand.create("global/firewalls/probes", {**rule, "sourceRanges": sources})
    await until_is(world, lambda: gate(world, "good"), ("True", "LoadBalancerNegReady"), timeout=2)
    await asyncio.sleep(560)
    assert await gate(world, "bad") == ("", "LoadBalancerNegNotReady")
    await until_is(world, lambda: gate(world, "bad"), ("True", "LoadBalancerNegTimeout"), 15)


async def test_it_works_in_a_served_world_and_ends_with_it():
    before = asyncio.all_tasks()
    async with ServedWorld() as world:
        neg = NegController(world, ingress_lock=True)
        await neg.start()
        await world.apply(exposed(), pod("web"))
        await world.until(lambda: members(world))
    assert not neg.leading and asyncio.all_tasks() == before
