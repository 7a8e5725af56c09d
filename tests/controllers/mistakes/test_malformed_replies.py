"""A reply that makes no sense fails one key, which is tried again. It never reads as empty."""

import asyncio

import pytest

from glbc.sim.objects import app, deployment, ingress, tls_secret

NO_LEASE = "--leader-elect=false"
HTML = "<html>Sign in to continue</html>"
NONSENSE = [HTML, None, {}, {"items": "many"}, {"items": [{}]}, {"items": [7]}, RuntimeError]


class Garbler:
    """Gives `reply` in place of the cloud's answer to the methods that `garbled` names."""

    def __init__(self, world, reply, *garbled, status=200):
        self.garbled, self.hits = garbled, 0
        real = world.cloud.call

        def call(collection, method, params, body=None):
            answer = real(collection, method, params, body)
            if not {method, f"{collection}.{method}", "*"}.intersection(self.garbled):
                return answer
            self.hits += 1
            if reply is RuntimeError:
                raise RuntimeError("a bug in the transport")
            return status, reply

        world.cloud.call = call


async def serving(world, **options):
    await world.apply(app("web", **options), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    await asyncio.sleep(60)


@pytest.mark.parametrize("reply", NONSENSE, ids=repr)
async def test_a_garbled_listing_of_endpoints_fails_its_service_alone(make_world, reply):
    world = await make_world()
    await world.start_controller(NO_LEASE)
    await serving(world)
    world.controller.kill()
    garbler, writes = Garbler(world, reply, "listNetworkEndpoints"), len(world.cloud.writes)
    await world.start_controller(NO_LEASE)
    await world.until_warned("web", "members of", kind="Service")
    assert world.cloud.writes[writes:] == []
    await world.apply(app("api"), ingress("other", default="api"))
    await world.until_serves("other", "api")
    garbler.garbled = ()
    await world.apply(deployment("web", image="app:2"))
    await world.until_rolled_out("web")
    await world.until_serves("shop", "web")


@pytest.mark.parametrize("reply", [HTML, {"name": 7}, RuntimeError], ids=repr)
@pytest.mark.parametrize(
    "garbled", ["insert", "attachNetworkEndpoints", "get list", "zoneOperations.get", "*"]
)
async def test_a_load_balancer_is_built_once_the_replies_make_sense(world, garbled, reply):
    await world.until(world.controller.instance.roles[0].acting.is_set)
    garbler = Garbler(world, reply, *garbled.split())
    await world.apply(app("web"), ingress("shop", default="web"))
    await asyncio.sleep(45)
    assert garbler.hits
    garbler.garbled = ()
    await world.until_serves("shop", "web")
    await world.delete("Ingress", "shop")
    await world.until_empty()


@pytest.mark.parametrize(
    ("status", "reply"),
    [(200, HTML), (200, {}), (200, {"items": [{"name": "x"}]}), (404, {}), (500, {"error": 1})],
)
@pytest.mark.parametrize("garbled", ["urlMaps.list", "aggregatedList"])
async def test_a_garbled_inventory_is_not_an_empty_project(make_world, garbled, status, reply):
    world = await make_world()
    await world.start_controller(NO_LEASE, "--sync-period=60s")
    await serving(world)
    garbler, writes = Garbler(world, reply, garbled, status=status), len(world.cloud.writes)
    await asyncio.sleep(90)
    world.controller.kill()
    await world.start_controller(NO_LEASE)
    await asyncio.sleep(90)
    assert garbler.hits
    assert world.cloud.writes[writes:] == []
    garbler.garbled = ()
    await world.apply(ingress("other", default="web"))
    await world.until_serves("other", "web")


def garble_kubernetes(world, part, garble):
    """Pass the replies to GETs of paths that end in `part` through `garble`, until undone."""
    link, real = world.kube_faults, world.kube_faults.request

    async def request(method, path, **options):
        status, reply = await real(method, path, **options)
        return status, garble(reply) if method == "GET" and path.endswith(part) else reply

    link.request = request
    return lambda: delattr(link, "request")


@pytest.mark.parametrize(
    "change", [{"data": {"tls.crt": "a"}}, {"data": [1]}, {"metadata": None}], ids=repr
)
async def test_a_secret_that_cannot_be_read_keeps_its_certificate_and_is_read_again(world, change):
    await world.apply(app("web"), tls_secret("cert"), ingress("shop", default="web", tls=["cert"]))
    old = (await world.until_serves("shop", "web", "https://example.com/")).certificate

    async def served():
        return (await world.request("shop", "https://example.com/")).certificate

    async def renewed():
        return await served() != old

    undo = garble_kubernetes(world, "secrets/cert", lambda secret: secret | change)
    await world.apply(tls_secret("cert"))
    await asyncio.sleep(60)
    assert await served() == old
    undo()
    await world.until(renewed, timeout=60)


@pytest.mark.parametrize(
    "reply", [HTML, {}, {"metadata": {}}, {"metadata": {}, "items": [{"spec": {}}]}], ids=repr
)
async def test_a_garbled_listing_of_endpoint_slices_detaches_nothing(world, reply):
    await serving(world)
    undo = garble_kubernetes(world, "endpointslices", lambda _: reply)
    world.kube_faults.expire_versions(path="endpointslices")
    async with world.traffic("shop", every=5) as answers:
        await asyncio.sleep(200)
    assert {answer.status for answer in answers} == {200}
    undo()
    await world.apply(deployment("web", image="app:2"))
    await world.until_rolled_out("web")
    await world.until_serves("shop", "web")


@pytest.mark.parametrize(
    "event", [HTML, {"type": "ADDED"}, {"type": "ADDED", "object": {"metadata": {}}}], ids=repr
)
async def test_what_a_garbled_watch_event_was_about_is_found_by_listing(make_world, event):
    world = await make_world()
    real = world.kube_faults.stream

    async def stream(path, **options):
        async for each in real(path, **options):
            yield event if path.endswith("ingresses") and each["type"] == "ADDED" else each

    world.kube_faults.stream = stream
    await world.start_controller()
    await asyncio.sleep(10)
    await world.apply(app("web"), ingress("shop", default="web"))
    assert (await world.until_serves("shop", "web", timeout=30)).status == 200
