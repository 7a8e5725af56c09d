"""The pod readiness gate and each of its exits."""

import asyncio
import json
import shlex

import pytest

from fakegce import Delays, errors
from glbc.sim.objects import READINESS_GATE, app, deployment, ingress, pod, service
from tests.controllers.features.reading import NEG, endpoints, messages, settle

SHOP = ingress("shop", default="web")


async def opened(world, ref):
    """The reason that a pod's gate is open; None while it is closed."""
    conditions = (await world.kube.get("Pod", ref))["status"].get("conditions", ())
    gates = (each for each in conditions if each["type"] == READINESS_GATE)
    return next((each["reason"] for each in gates if each["status"] == "True"), None)


async def until_open(world, ref, timeout):
    return await world.until(lambda: opened(world, ref), timeout)


@pytest.fixture
async def serving(world):
    await world.apply(service("web"), pod("old", app="web", node="demo-node-0"), SHOP)
    await settle(world)
    return world


@pytest.mark.parametrize("node", ["demo-node-0", "demo-node-1"], ids=["used zone", "empty zone"])
async def test_the_gate_opens_when_the_load_balancer_finds_that_pod_healthy(serving, node):
    serving.cloud.delays = Delays(health=30)
    await serving.apply(pod("new", app="web", gate=True, node=node))
    await asyncio.sleep(29)
    assert await opened(serving, "new") is None
    assert await until_open(serving, "new", timeout=6) == "LoadBalancerNegReady"
    assert "new" in {(await serving.request("shop")).pod for _ in range(6)}


async def test_with_no_healthy_pod_to_lose_the_gate_opens_after_ten_minutes(serving):
    await serving.delete("Pod", "old")
    await serving.apply(pod("new", app="web", gate=True, status=500))
    await asyncio.sleep(590)
    assert await opened(serving, "new") is None
    assert await until_open(serving, "new", timeout=20) == "LoadBalancerNegTimeout"
    await serving.until(lambda: messages(serving, "new", "LoadBalancerNegTimeout", "Pod"), 5)


@pytest.mark.parametrize(
    "manifests",
    [[], [service("web")], [service("web", type="NodePort"), SHOP]],
    ids=["no Service", "no Ingress", "instance groups"],
)
async def test_the_gate_opens_at_once_for_a_pod_in_no_endpoint_group(world, manifests):
    await world.apply(manifests)
    await settle(world)
    await world.apply(pod("new", app="web", gate=True))
    assert await until_open(world, "new", timeout=1) == "LoadBalancerNegReady"


async def test_the_gate_opens_at_once_for_a_pod_of_the_404_backend(world):
    await world.apply(app("web"), ingress("shop", {"/web": "web"}, cls="gce-internal"))
    await settle(world)
    world.cloud.delays = Delays(health=30)
    await world.apply(pod("kube-system/new", app="default-http-backend", gate=True))
    assert await until_open(world, "kube-system/new", timeout=1) == "LoadBalancerNegReady"


async def test_the_gate_opens_for_a_pod_whose_group_has_no_health_check(world):
    await world.apply(service("web", annotations={NEG: '{"exposed_ports": {"80": {}}}'}))
    await world.apply(pod("new", app="web", gate=True))
    assert await until_open(world, "new", timeout=5) == "LoadBalancerNegWithoutHealthCheck"
    assert len(endpoints(world, "web")) == 1


async def test_a_waiting_pod_is_let_go_when_its_ingress_is_deleted(serving):
    await serving.apply(pod("new", app="web", gate=True, status=500))
    await asyncio.sleep(10)
    await serving.delete("Ingress", "shop")
    assert await until_open(serving, "new", timeout=10)


async def test_a_failing_health_listing_keeps_the_gate_closed_until_it_works(serving):
    with serving.cloud.faults.fail(errors.unavailable(), times=None, method="listNetworkEndpoints"):
        await serving.apply(pod("new", app="web", gate=True))
        await asyncio.sleep(60)
        assert await opened(serving, "new") is None
    assert await until_open(serving, "new", timeout=70) == "LoadBalancerNegReady"


async def test_a_restart_does_not_open_the_gate_of_an_unhealthy_pod(serving):
    await serving.controller.stop()
    await serving.apply(
        pod("sick", app="web", gate=True, status=500), pod("well", app="web", gate=True)
    )
    await serving.start_controller()
    assert await until_open(serving, "well", timeout=30) == "LoadBalancerNegReady"
    await asyncio.sleep(60)
    assert await opened(serving, "sick") is None


async def test_a_service_whose_pods_lack_the_gate_is_told_the_patch_once(world):
    await world.apply(app("web", 2), app("gated", gate=True), app("nodes", type="NodePort"))
    await world.apply(ingress("shop", {"/a": "gated", "/b": "nodes"}, default="web"))
    await settle(world)
    await world.apply(deployment("web", 3))
    await asyncio.sleep(650)
    (message,) = await messages(world, "web", "ReadinessGateMissing", "Service")
    for other in ("gated", "nodes"):
        assert await messages(world, other, "ReadinessGateMissing", "Service") == []

    *command, patch = shlex.split(message[message.index("kubectl") :])
    assert command == ["kubectl", "-n", "default", "patch", "deployment", "web", "-p"]
    await world.kube.patch("Deployment", "web", json.loads(patch))
    await world.until_rolled_out("web")
    assert {await opened(world, ref) for ref in world.pods("web")} == {"LoadBalancerNegReady"}


async def test_a_terminating_pod_is_detached_at_once(serving):
    await serving.apply(pod("leaving", app="web", drain=60))
    await serving.until(lambda: len(endpoints(serving, "web")) == 2)
    await serving.delete("Pod", "leaving")
    await serving.until(lambda: len(endpoints(serving, "web")) == 1, timeout=0.3)
    assert "leaving" in serving.pods("web")
