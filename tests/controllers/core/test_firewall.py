"""The one firewall rule opens what the backends need, and never more for lack of knowing."""

import asyncio

import pytest

from fakegce import REALISTIC, errors
from glbc.sim.objects import app, deployment, ingress, service
from tests.controllers.core.watching import at_rest, calls, open_ports, paths, serving, the


@pytest.fixture
def written(world, monkeypatch):
    """The body of every write to a firewall rule."""
    bodies, call = [], world.cloud.call

    def note(collection, method, params, body=None):
        if collection == "firewalls" and body:
            bodies.append(body)
        return call(collection, method, params, body)

    monkeypatch.setattr(world.cloud, "call", note)
    return bodies


async def test_the_rule_admits_google_to_the_nodes_on_the_ports_in_use(world):
    await serving(world, "web")
    rule = world.cloud.hand.get(the(world, "firewalls"))
    assert sorted(rule["sourceRanges"]) == ["130.211.0.0/22", "35.191.0.0/16"]
    assert rule["targetTags"] == ["demo-node"]
    assert rule["allowed"] == [{"IPProtocol": "tcp", "ports": ["8080"]}]


async def test_ports_open_and_close_with_their_backends(any_world):
    world = any_world
    await serving(world, "web")
    await world.apply(service("api", target=9000), deployment("api", ports={"http": 9000}))
    await world.apply(app("old", type="NodePort"), ingress("more", {"/old": "old"}, default="api"))
    await world.until_serves("more", "old", "/old")
    await world.until_serves("more", "api")
    assert open_ports(world) == {"8080", "9000", "30000-32767"}
    await world.delete("Ingress", "more")
    await world.until(lambda: open_ports(world) == {"8080"}, timeout=120)


async def test_the_rule_is_never_written_with_a_part_missing(world, written):
    await world.apply(service("web", target="http"), ingress("shop", default="web"))
    await at_rest(world)
    assert not paths(world, "firewalls")
    for replicas in (1, 0, 1):
        await world.apply(deployment("web", replicas))
        await at_rest(world)
    await world.until_serves("shop", "web")
    await world.delete("Service", "web")
    await asyncio.sleep(100)
    for number in range(3):
        await world.remove_node(f"demo-node-{number}")
    await at_rest(world)
    await world.delete("Ingress", "shop")
    await world.until_empty(timeout=120)
    assert written
    for body in written:
        assert body["sourceRanges"]
        assert body["targetTags"]
        assert body["allowed"]
        assert all(each["ports"] for each in body["allowed"])


async def test_a_named_port_stays_open_while_its_service_has_no_pods(world):
    await serving(world, "web")
    await world.apply(service("api", target="http"), deployment("api", ports={"http": 9000}))
    await world.apply(ingress("api", default="api"))
    await world.until_serves("api", "api")
    await world.apply(deployment("api", 0, ports={"http": 9000}))
    await asyncio.sleep(100)
    assert open_ports(world) == {"8080", "9000"}


async def test_a_backend_on_an_open_port_costs_no_firewall_write(any_world):
    await serving(any_world, "web")
    any_world.cloud.calls.clear()
    await serving(any_world, "api")
    assert not calls(any_world, "firewalls")


async def test_a_failing_rule_warns_only_those_it_shuts_out(world):
    await serving(world, "web")
    with world.cloud.faults.fail(errors.internal(), times=None, collection="firewalls", write=True):
        await world.apply(service("api", target=9000), deployment("api", ports={"http": 9000}))
        await world.apply(ingress("api", default="api"))
        await world.until_warned("api", "firewalls")
        await world.until_serves("api", 502)
    await world.until_serves("api", "api")
    assert not await world.warnings("web")


async def test_more_ports_than_a_rule_holds_become_ranges(world):
    targets = range(9000, 9000 + 2 * 110, 2)
    ports = [{"name": f"p{port}", "port": port, "targetPort": port} for port in targets]
    routes = {f"/p{port}": f"web:{port}" for port in targets}
    await world.apply(service("web", ports=ports), ingress("shop", routes))
    await world.until(lambda: world.address("shop"))
    (rule,) = world.cloud.hand.resources("firewalls").values()
    spans = [each.split("-") for each in rule["allowed"][0]["ports"]]
    opened = {port for span in spans for port in range(int(span[0]), int(span[-1]) + 1)}
    assert len(spans) == 100
    assert opened >= set(targets)
    assert len(opened - {*targets, *range(30000, 32768)}) == 11


async def test_a_named_port_with_no_pods_does_not_stop_drift_repair(world):
    routes = ingress("shop", {"/idle": "idle"}, default="web")
    await world.apply(app("web"), service("idle", target="http"), routes)
    await world.until_serves("shop", "web")
    ((path, rule),) = world.cloud.hand.resources("firewalls").items()
    wide = {"allowed": [{"IPProtocol": "all"}], "sourceRanges": ["0.0.0.0/0"]}
    world.cloud.hand.edit(path, wide)
    await world.until(lambda: all(world.cloud.hand.get(path)[k] == rule[k] for k in wide))


async def test_a_new_target_port_drops_no_request_while_it_is_being_opened(make_world):
    world = await make_world(latency=REALISTIC)
    await world.start_controller()
    pods = deployment("web", 3, ports={"http": 8080, "next": 9090})
    await world.apply(service("web"), pods, ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    async with world.traffic("shop", "/", every=1) as answers:
        await world.apply(service("web", target=9090))
        await asyncio.sleep(120)
    assert {answer.status for answer in answers} == {200}
    assert {answer.endpoint[-4:] for answer in answers[-10:]} == {"9090"}
