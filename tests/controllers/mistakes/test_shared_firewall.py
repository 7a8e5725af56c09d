"""What all teams share, the firewall rule and the instance groups, leaves out only the offender."""

import asyncio

import pytest

from fakegce import REALISTIC, Delays, errors
from glbc.model.site import Site
from glbc.sim.objects import app, deployment, ingress, manifest, namespace, node, service
from glbc.state.cluster import Cluster
from tests.controllers.features.reading import firewall_ports, messages, only, settle

HOST = "host-project"
SCOPE = f"projects/{HOST}/global"
GOOGLE = ["130.211.0.0/22", "35.191.0.0/16"]
ACCOUNT = "nodes@demo-project.iam.gserviceaccount.com"
ZONE = "us-central1-a"


async def publish(world, ref, port, cls=None, **pod):
    await world.apply(namespace(ref.partition("/")[0]), service(ref, target=port))
    await world.apply(deployment(ref, ports={"http": port}, **pod))
    await world.apply(ingress(ref, default=ref.partition("/")[2], cls=cls))


async def serve(world, ref, port, **options):
    await publish(world, ref, port, **options)
    await world.until_serves(ref, ref)


async def warned(world):
    """The namespaces that have Warnings, once all have had the time to come."""
    await asyncio.sleep(400)
    return {each["involvedObject"]["namespace"] for each in await world.all_warnings()}


async def add_pool(world, name, number, tags):
    ip, pods = f"10.128.1.{number}", f"10.5.{number}.0/24"
    world.cloud.hand.add_instance(name, ZONE, ip=ip, alias_ranges=[pods], tags=tags)
    await world.apply(node(name, ZONE, project=world.cloud.project, ip=ip, pod_range=pods))


@pytest.mark.parametrize("port", [80800, -1])
async def test_a_mistyped_port_in_an_endpoint_slice_shuts_out_no_other_team(world, port):
    legacy = service("a/legacy")
    del legacy["spec"]["selector"]
    by_hand = manifest(
        "discovery.k8s.io/v1",
        "EndpointSlice",
        "a/legacy-1",
        labels={"kubernetes.io/service-name": "legacy"},
        addressType="IPv4",
        ports=[{"name": "http", "port": port}],
        endpoints=[{"addresses": ["10.4.0.200"], "nodeName": "demo-node-0"}],
    )
    await world.apply(namespace("a"), legacy, ingress("a/legacy", {"/": "legacy"}), by_hand)
    await serve(world, "b/web", 3000)
    assert await warned(world) == {"a"}


async def test_a_bug_that_one_backend_meets_closes_nothing_and_holds_up_nobody(world, monkeypatch):
    await serve(world, "a/web", 4000)
    await serve(world, "b/old", 5000)
    target_ports = Cluster.target_ports

    def broken(self, key, port):
        return 1 / 0 if key.namespace == "a" else target_ports(self, key, port)

    monkeypatch.setattr(Cluster, "target_ports", broken)
    await serve(world, "b/web", 3000)
    await world.delete("Ingress", "b/old")
    assert await warned(world) == {"a"}
    assert firewall_ports(world) == {"3000", "4000"}


async def test_hundreds_of_ports_shut_out_no_other_team(world):
    ports = [{"name": f"p{n}", "port": n, "targetPort": n} for n in range(2000, 4000, 10)]
    routes = {f"/{each['name']}": f"many:{each['port']}" for each in ports}
    await world.apply(namespace("a"), service("a/many", ports=ports), ingress("a/many", routes))
    await serve(world, "b/web", 3005)
    assert await world.warnings("b/web") == []


async def test_a_named_port_with_no_pods_keeps_no_other_teams_port_open(world):
    await world.apply(namespace("a"), service("a/idle", target="http"))
    await world.apply(ingress("a/idle", default="idle"))
    await serve(world, "b/old", 5000)
    await serve(world, "b/web", 3000)
    await world.delete("Ingress", "b/old")
    await world.until(lambda: firewall_ports(world) == {"3000"}, 400)


async def test_a_named_port_with_no_pods_stays_open_over_a_restart(world):
    await serve(world, "b/web", 3000)
    await world.apply(service("api", target="http"), deployment("api", ports={"http": 9000}))
    await world.apply(ingress("api", default="api"))
    await world.until_serves("api", "api")
    await world.apply(deployment("api", 0, ports={"http": 9000}))
    await settle(world, 60)
    await world.controller.stop()
    await world.start_controller()
    await settle(world, 60)
    assert firewall_ports(world) == {"3000", "9000"}


async def test_an_unreadable_proxy_subnet_concerns_only_regional_ingresses(world):
    world.cloud.iam.deny("compute.subnetworks.list")
    await publish(world, "a/web", 4000, cls="gce-internal")
    await serve(world, "b/old", 5000)
    await serve(world, "b/web", 3000)
    await world.delete("Ingress", "b/old")
    assert await warned(world) == {"a"}
    await world.until_warned("a/web", "proxy-only subnet")
    assert firewall_ports(world) == {"3000", "4000"}
    world.cloud.iam.reset()
    await world.until_serves("a/web", "a/web")


async def test_a_proxy_subnet_that_the_rule_has_stays_when_it_cannot_be_read(world):
    await serve(world, "a/web", 4000, cls="gce-internal")
    await world.controller.stop()
    world.cloud.iam.deny("compute.subnetworks.list")
    await world.start_controller()
    await serve(world, "b/web", 3000)
    assert await warned(world) == set()
    assert (await world.request("a/web")).status == 200


@pytest.mark.parametrize("name", ["bare-1", "demo-node-0"], ids=["own pool", "first of its pool"])
async def test_a_node_without_a_tag_concerns_only_the_pods_on_it(make_world, monkeypatch, name):
    monkeypatch.setattr("glbc.model.site.Site", lambda *a, **k: Site(*a, **k | {"node_tags": ()}))
    world = await make_world(first_node=1)
    await add_pool(world, name, 1, tags=())
    await world.start_controller()
    await publish(world, "a/web", 4000, node=name)
    await serve(world, "b/web", 3000, node="demo-node-1")
    await add_pool(world, "new-1", 2, tags=["new"])
    await serve(world, "b/new", 3000, node="new-1")
    assert await warned(world) == {"a"}
    (event,) = await world.warnings("a/web")
    assert (event["count"], f"{name} has no network tag" in event["message"]) == (1, True)


async def test_a_node_that_cannot_join_its_group_warns_no_team_that_has_no_pod_on_it(world):
    await world.apply(namespace("b"), app("b/web", type="NodePort", node="demo-node-0"))
    await world.apply(ingress("b/web", default="web"))
    await world.until_serves("b/web", "b/web")
    await world.apply(namespace("a"), app("a/web", type="NodePort", node="lost-1"))
    project = world.cloud.project
    await world.apply(
        node("lost-1", ZONE, project=project, ip="10.128.1.1", pod_range="10.5.0.0/24")
    )
    await world.apply(ingress("a/web", default="web"))
    assert await warned(world) == {"a"}


async def test_a_new_node_does_not_push_a_serving_one_out_of_a_full_group(make_world):
    world = await make_world(nodes=1)
    await world.start_controller("--max-ig-size=1")
    await world.apply(app("web", type="NodePort"), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    await add_pool(world, "a-1", 1, tags=["demo-node"])
    await settle(world)
    members = world.cloud.hand.members(only(world, "instanceGroups")[0])
    assert members == [{"instance": "demo-node-0"}]


@pytest.fixture
async def shared(make_world):
    """A Shared VPC whose firewall rules glbc may read and not write."""
    world = await make_world(
        network_project=HOST, latency=REALISTIC, nodes=0, default_backend=False
    )
    world.cloud.delays = Delays(health=10, propagation=5)
    for verb in ("create", "update", "delete"):
        world.cloud.iam.deny(f"compute.firewalls.{verb}", project=HOST)
    for _ in range(2):
        await world.add_node(ZONE)
    for path in world.cloud.hand.resources("instances"):
        world.cloud.hand.edit(path, {"serviceAccounts": [{"email": ACCOUNT}]})
    world.cloud.hand.create(f"{SCOPE}/networks/other")
    await world.start_controller()
    return world


def allow(*ports, protocol="tcp", **fields):
    entry = {"IPProtocol": protocol, "ports": list(ports)}
    return {"allowed": [entry], "sourceRanges": GOOGLE} | fields


def deny(*ports, **fields):
    return allow(allowed=None, denied=allow(*ports)["allowed"], **fields)


def create(world, *rules):
    for number, rule in enumerate(rules):
        body = {"network": f"{SCOPE}/networks/default"} | rule
        world.cloud.hand.create(f"{SCOPE}/firewalls/rule-{number}", body)


ADMITTING = {
    "all of TCP": [allow()],
    "all protocols from everywhere": [allow(protocol="all", sourceRanges=["0.0.0.0/0"])],
    "a port range": [allow("8000-8080")],
    "a rule for each source": [allow(sourceRanges=[each]) for each in GOOGLE],
    "halves": [allow(sourceRanges=[GOOGLE[0], "35.191.0.0/17", "35.191.128.0/17"])],
    "the nodes' tag": [allow(targetTags=["demo-node", "other"])],
    "the nodes' account": [allow(targetServiceAccounts=[ACCOUNT])],
    "the pods' range": [allow(destinationRanges=["10.4.0.0/14"])],
    "a later deny": [allow(), deny(priority=1001)],
    "denies of other things": [
        allow(),
        deny("22"),
        deny(targetTags=["other"]),
        deny(disabled=True),
        deny(sourceRanges=["10.0.0.0/8"]),
        deny(destinationRanges=["192.168.0.0/16"]),
    ],
}
NOT_ADMITTING = {
    "UDP": [allow(protocol="udp")],
    "other ports": [allow("80", "8081-9000")],
    "a part of the sources": [allow(sourceRanges=[GOOGLE[0], "35.191.0.0/17"])],
    "disabled": [allow(disabled=True)],
    "egress": [allow(direction="EGRESS")],
    "another network": [allow(network=f"{SCOPE}/networks/other")],
    "another tag": [allow(targetTags=["other"])],
    "another account": [allow(targetServiceAccounts=[f"other-{ACCOUNT}"])],
    "another node's pods": [allow(destinationRanges=["10.4.0.0/24"])],
    "an equal deny": [allow(), deny("8080")],
    "an earlier deny of a part": [allow(), deny(priority=1, sourceRanges=["35.191.3.0/24"])],
    "a deny by account": [allow(), deny(targetServiceAccounts=[ACCOUNT])],
}


@pytest.mark.parametrize("case", [*ADMITTING, *NOT_ADMITTING])
async def test_a_rule_is_demanded_only_if_no_other_admits_the_traffic(shared, case):
    create(shared, *(ADMITTING | NOT_ADMITTING)[case])
    await publish(shared, "a/web", 8080, node="demo-node-1")
    await asyncio.sleep(200)
    outcome = (await shared.request("a/web")).status, len(await messages(shared, "a/web", "XPN"))
    assert outcome == ((200, 0) if case in ADMITTING else (502, 1))


async def test_the_event_comes_when_the_other_rule_goes(shared):
    create(shared, allow())
    await serve(shared, "a/web", 8080)
    with shared.cloud.faults.fail(
        errors.internal(), times=None, collection="firewalls", method="list"
    ):
        assert await warned(shared) == set()
    shared.cloud.hand.delete(f"{SCOPE}/firewalls/rule-0")
    await shared.until_warned("a/web", "XPN", timeout=330)


async def test_the_event_stays_where_rules_may_not_be_listed(shared):
    shared.cloud.iam.deny("compute.firewalls.list", project=HOST)
    create(shared, allow())
    await serve(shared, "a/web", 8080)
    await asyncio.sleep(400)
    assert [(e["reason"], e["count"]) for e in await shared.warnings("a/web")] == [("XPN", 1)]


async def test_only_the_node_port_in_use_has_to_be_admitted(shared):
    create(shared, allow("30001"))
    await shared.apply(service("web", type="NodePort", node_port=30001), deployment("web"))
    await shared.apply(ingress("shop", default="web"))
    await shared.until_serves("shop", "web")
    assert await messages(shared, "shop", "XPN") == []


async def test_one_teams_new_ports_do_not_repeat_another_teams_event(shared):
    await publish(shared, "b/web", 3000)
    await shared.until_warned("b/web", "XPN")
    for port in (4000, 4001):
        await publish(shared, "a/web", port)
        await shared.until_warned("a/web", f"tcp:{port}")
    assert len(await messages(shared, "b/web", "XPN")) == 1
