"""Endpoint groups, instance groups, and the nodes and pods that come and go in them."""

import asyncio

import pytest

from fakegce import errors
from glbc.sim.objects import app, deployment, ingress, manifest, pod, service
from tests.controllers.core.watching import (
    all_warnings,
    answering,
    at_rest,
    calls,
    endpoints,
    instances,
    open_ports,
    paths,
    serving,
    the,
    until_all_answer,
)

KINDS = ["ClusterIP", "NodePort"]


def endpoint_slice(name, *places):
    """A hand-written slice for a Service, from (address, node) pairs."""
    return manifest(
        "discovery.k8s.io/v1",
        "EndpointSlice",
        f"{name}-by-hand",
        labels={"kubernetes.io/service-name": name},
        addressType="IPv4",
        ports=[{"name": "http", "port": 8080}],
        endpoints=[{"addresses": [ip]} | ({"nodeName": at} if at else {}) for ip, at in places],
    )


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({}, "networkEndpointGroups"),
        ({"neg": True}, "networkEndpointGroups"),
        ({"type": "NodePort", "neg": True}, "networkEndpointGroups"),
        ({"type": "NodePort"}, "instanceGroups"),
        ({"type": "LoadBalancer"}, "instanceGroups"),
    ],
)
async def test_the_service_decides_the_kind_of_group(world, fields, kind):
    await world.apply(
        service("web", **fields), deployment("web", 3), ingress("shop", default="web")
    )
    await until_all_answer(world, "shop", "web")
    backends = world.cloud.hand.get(the(world, "backendServices"))["backends"]
    assert sorted(each["group"].split("/")[-3:-1] for each in backends) == [
        [zone, kind] for zone in world.cloud.zones
    ]


async def test_endpoint_groups_follow_the_pods(any_world):
    world = any_world
    await serving(world, "web")
    for replicas in (6, 2, 0, 1):
        await world.apply(deployment("web", replicas))
        await world.until(lambda count=replicas: len(endpoints(world, "-web-")) == count)
        if replicas:
            await until_all_answer(world, "web", "web")
        else:
            await world.until_serves("web", 502)
    assert not await all_warnings(world)


async def test_a_change_of_pods_touches_only_the_groups(world):
    await serving(world, "web", "api")
    world.cloud.calls.clear()
    await world.apply(deployment("web", 5))
    await at_rest(world)
    assert {call.method for call in world.cloud.writes} == {"attachNetworkEndpoints"}
    assert len(world.cloud.writes) <= 4


async def test_more_endpoints_than_one_call_takes_are_all_attached(make_world):
    world = await make_world(nodes=0, default_backend=False)
    nodes = [await world.add_node("us-central1-a") for _ in range(3)]
    places = [(f"10.4.{n}.{host}", node) for n, node in enumerate(nodes) for host in range(2, 202)]
    await world.start_controller()
    await world.apply(
        service("web"), endpoint_slice("web", *places), ingress("shop", default="web")
    )
    await world.until(lambda: len(endpoints(world, "-web-")) == 600)
    attaches = calls(world, "networkEndpointGroups", "attachNetworkEndpoints")
    assert [call.status for call in attaches] == [200, 200]


@pytest.mark.parametrize(
    "bad",
    [("10.99.0.1", "demo-node-0"), ("10.4.0.200", ""), ("10.4.0.200", "no-such-node")],
    ids=["outside its node's range", "no node", "unknown node"],
)
async def test_one_bad_endpoint_does_not_block_its_batch(any_world, bad):
    world = any_world
    await world.apply(app("web", 4, zone="us-central1-a"), endpoint_slice("web", bad))
    await world.apply(ingress("shop", default="web"))
    await until_all_answer(world, "shop", "web")
    assert len(endpoints(world, "-web-")) == 4
    if bad[1] != "no-such-node":
        await world.until_warned("web", kind="Service")
    assert not await world.warnings("shop")


async def test_a_node_whose_instance_is_gone_does_not_block_the_others(any_world):
    world = any_world
    lost = await world.add_node("us-central1-a")
    await world.apply(service("web"), service("old", type="NodePort", app="web"))
    await world.apply(pod("good", app="web", node="demo-node-0"), pod("bad", app="web", node=lost))
    world.cloud.hand.remove_instance(lost, "us-central1-a")
    await world.apply(ingress("shop", default="web"), ingress("blog", default="old"))
    await world.until_serves("shop", "good")
    await world.until(lambda: instances(world) == {"demo-node-0", "demo-node-1", "demo-node-2"})


async def test_without_alias_ips_one_warning_names_node_port(make_world):
    world = await make_world(alias_ips=False)
    await world.start_controller()
    await world.apply(app("web", 9), ingress("shop", default="web"))
    await world.until_warned("web", "NodePort", kind="Service")
    await asyncio.sleep(700)
    (warning,) = await all_warnings(world)
    assert "alias IP" in warning["message"]
    assert len(calls(world, "networkEndpointGroups", "attachNetworkEndpoints")) < 3 * 20

    await world.apply(service("web", type="NodePort"))
    await world.until_serves("shop", "web")


@pytest.mark.parametrize("kind", KINDS)
async def test_named_ports_work_in_the_ingress_the_service_and_the_firewall(world, kind):
    ports = [
        {"name": "site", "port": 80, "targetPort": "ui"},
        {"name": "admin", "port": 81, "targetPort": "console"},
    ]
    await world.apply(
        service("web", type=kind, ports=ports),
        deployment("web", ports={"ui": 3000, "console": 3001}),
        ingress("shop", {"/admin": "web:admin", "/same": "web:80"}, default="web:site"),
    )
    applied = (await world.kube.get("Service", "web"))["spec"]["ports"]
    site, admin = (each["nodePort"] for each in applied) if kind == "NodePort" else (3000, 3001)
    for url, port in (("/", site), ("/admin", admin), ("/same", site)):
        answer = await world.until_serves("shop", "web", url)
        assert answer.endpoint.endswith(f":{port}")
    assert len(paths(world, "backendServices")) == 2
    assert open_ports(world) == ({"30000-32767"} if kind == "NodePort" else {"3000", "3001"})


async def test_a_named_port_may_differ_from_pod_to_pod(world):
    await world.apply(service("web", target="http"), ingress("shop", default="web"))
    await at_rest(world)
    await world.apply(pod("old", app="web", ports={"http": 3000}))
    await world.apply(pod("new", app="web", ports={"http": 4000}))
    await until_all_answer(world, "shop", "web")
    await world.delete("Pod", "old")
    await world.until(lambda: open_ports(world) == {"4000"}, timeout=60)
    assert await answering(world, "shop") == {"new"}


async def test_a_changed_target_port_moves_the_endpoints(any_world):
    world = any_world
    await serving(world, "web", ports={"http": 8080, "other": 9090})
    await world.apply(service("web", target=9090))
    await world.until(lambda: [each["port"] for each in endpoints(world, "-web-")] == [9090])
    assert (await world.until_serves("web", "web")).endpoint.endswith(":9090")


@pytest.mark.parametrize("kind", KINDS)
async def test_zones_come_and_go(make_world, kind):
    world = await make_world(nodes=1)
    await world.start_controller()
    await serving(world, "web", type=kind)
    await world.add_node("us-central1-c")
    await world.remove_node("demo-node-0")
    await world.until_serves("web", "web", timeout=30)
    await at_rest(world)
    held = instances(world) | {each["instance"] for each in endpoints(world, "-web-")}
    assert held == {"demo-node-1"}
    assert not await all_warnings(world)
    await world.delete("Ingress", "web")
    await world.until_empty(timeout=120)


@pytest.mark.parametrize("kind", KINDS)
async def test_a_cluster_that_scales_to_no_nodes_recovers(make_world, kind):
    world = await make_world(nodes=1)
    await world.start_controller()
    await serving(world, "web", type=kind)
    ip = await world.address("web")
    await world.remove_node("demo-node-0")
    await asyncio.sleep(200)
    await world.add_node("us-central1-a")
    await world.until_serves("web", "web", timeout=30)
    assert await world.address("web") == ip


@pytest.mark.parametrize("kind", KINDS)
async def test_an_ingress_may_come_before_the_first_node(make_world, kind):
    world = await make_world(nodes=0)
    await world.start_controller()
    await world.apply(app("web", type=kind), ingress("shop", default="web"))
    await asyncio.sleep(30)
    await world.add_node()
    await world.until_serves("shop", "web", timeout=30)


async def test_instance_groups_hold_the_nodes_that_may_take_traffic(any_world):
    world = any_world
    await serving(world, "web", type="NodePort")
    joined = await world.add_node()
    await world.add_node(labels={"node.kubernetes.io/exclude-from-external-load-balancers": ""})
    await world.remove_node("demo-node-1")
    unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    await world.kube.patch("Node", "demo-node-2", unready, status=True)
    await world.until(lambda: instances(world) == {"demo-node-0", joined}, timeout=30)
    await at_rest(world)
    assert not await all_warnings(world)


async def test_a_zone_whose_group_fails_does_not_hold_up_the_others(world):
    broken = {"collection": "networkEndpointGroups", "method": "insert", "path": "*central1-b*"}
    with world.cloud.faults.fail(errors.internal(), times=None, **broken):
        await world.apply(app("web", 3), ingress("shop", default="web"))
        await world.until_serves("shop", "web", timeout=30)
    await until_all_answer(world, "shop", "web")


async def test_a_service_changes_kind_and_leaves_nothing_behind(any_world):
    world = any_world
    await serving(world, "web", type="NodePort")
    async with world.traffic("web", every=1) as answers:
        await world.apply(service("web", type="NodePort", neg=True))
        await world.until(lambda: not paths(world, "instanceGroups"))
        await world.apply(service("web", type="NodePort"))
        await world.until(lambda: not paths(world, "networkEndpointGroups"))
    assert {answer.status for answer in answers} == {200}
    assert len(paths(world, "backendServices")) == len(paths(world, "healthChecks")) == 1


async def test_a_reused_node_port_starts_afresh_and_takes_no_old_routes(any_world):
    world = any_world
    await world.apply(service("old", type="NodePort", node_port=30100), deployment("old"))
    await world.apply(deployment("new"), ingress("shop", default="old"))
    await world.until_serves("shop", "old")
    await at_rest(world)
    backend = the(world, "backendServices", "-30100-")
    world.cloud.hand.edit(backend, {"timeoutSec": 777})

    await world.delete("Service", "old")
    await world.apply(service("new", type="NodePort", node_port=30100))
    await world.apply(ingress("blog", default="new"))
    await world.until_serves("blog", "new")
    assert (await world.request("shop")).backend_service != backend.rpartition("/")[2]
    assert world.cloud.hand.get(backend)["timeoutSec"] != 777
    assert not await world.warnings("blog")


async def test_two_services_of_one_ingress_may_swap_node_ports(any_world):
    world = any_world

    def services(*ports):
        pairs = zip(("web", "api"), ports, strict=True)
        return [service(name, type="NodePort", node_port=port) for name, port in pairs]

    await world.apply(services(30100, 30200), deployment("web"), deployment("api"))
    await world.apply(ingress("shop", {"/api": "api"}, default="web"))
    await world.until_serves("shop", "api", "/api")
    await at_rest(world)
    await world.delete("Service", "web", "api")
    await world.apply(services(30200, 30100))
    await world.until_serves("shop", "api", "/api")
    await world.until_serves("shop", "web")


async def test_a_target_port_that_no_pod_has_is_named_on_the_service(world):
    await world.apply(
        service("web", target="htp"), deployment("web"), ingress("shop", default="web")
    )
    await world.until_warned("web", 'named "htp"', kind="Service")
