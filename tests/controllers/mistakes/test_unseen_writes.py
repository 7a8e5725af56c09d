"""What a write refers to is not deleted until that write has ended, even if we lost sight of it."""

import asyncio
import contextlib

import pytest

from fakegce import REALISTIC, Quirks, errors
from glbc.sim.objects import app, ingress, tls_secret

NO_LEASE = "--leader-elect=false"
CLOSED = {"kubernetes.io/ingress.allow-http": "false"}
MISHAPS = ["forgotten", "lost", "lost and forgotten", "lost and throttled", "poll refused"]


@contextlib.contextmanager
def out_of_sight(world, mishap, **match):
    """Matching writes run until the block ends, and the controller cannot follow them."""
    faults = world.cloud.faults
    if "forgotten" in mishap:
        faults.forget_operations(**match)
    if "lost" in mishap:
        faults.fail(errors.internal(), where="lost", times=3, **match)
    if "throttled" in mishap:
        faults.fail(errors.rate_limited(), after=1, **match)
    if "refused" in mishap:
        faults.fail(errors.forbidden(), times=None, collection="globalOperations")
    yield faults.hold(**match)
    faults.clear()


def deletes(world, kind):
    return [
        call.status for call in world.cloud.writes if call.method == "delete" and kind in call.path
    ]


def count(world, kind):
    return len(world.cloud.hand.resources(kind))


@pytest.mark.parametrize("mishap", MISHAPS)
async def test_the_old_certificate_stays_until_a_swap_that_reads_as_done_has_ended(world, mishap):
    world.cloud.quirks = Quirks(visible_during_update=True)
    await world.apply(app("web"), tls_secret("cert"), ingress("shop", default="web", tls=["cert"]))
    await world.until_serves("shop", "web", "https://example.com/")
    with out_of_sight(world, mishap, method="setSslCertificates") as swap:
        await world.apply(tls_secret("cert"))
        await world.until(lambda: swap.hits)
        await asyncio.sleep(700)
        assert deletes(world, "sslCertificates") == []
    await world.until(lambda: count(world, "sslCertificates") == 1, timeout=60)
    assert (await world.request("shop", "https://example.com/")).status == 200


@pytest.mark.parametrize("mishap", MISHAPS)
async def test_a_backend_stays_while_an_update_that_does_not_show_leads_to_it(world, mishap):
    await world.apply(app("web"), app("api"), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    await world.apply(ingress("other", default="api"))
    await world.until_serves("other", "api")
    with out_of_sight(world, mishap, collection="urlMaps", method="update") as update:
        await world.apply(ingress("shop", {"/api": "api"}, default="web"))
        await world.until(lambda: update.hits)
        await asyncio.sleep(2)
        await world.apply(ingress("shop", default="web"))
        await world.delete("Ingress", "other")
        await asyncio.sleep(400)
        assert deletes(world, "-api-") == []
    await world.until(lambda: not any("-api-" in path for path in world.leftovers()), timeout=400)
    await world.until_serves("shop", "web", "/api")


@pytest.mark.parametrize("mishap", [*MISHAPS[:-1], "crash"])
async def test_a_proxy_stays_while_a_rule_that_does_not_show_is_being_made(make_world, mishap):
    world = await make_world(latency=REALISTIC)
    world.cloud.quirks = Quirks(visible_during_insert=False)
    await world.start_controller(NO_LEASE)
    with out_of_sight(world, mishap, collection="*ForwardingRules", method="insert") as insert:
        await world.apply(app("web"), ingress("shop", default="web"))
        await world.until(lambda: insert.hits)
        if mishap == "crash":
            world.controller.kill()
            await world.start_controller(NO_LEASE)
        await world.apply(ingress("shop", default="web", annotations=CLOSED))
        await asyncio.sleep(700)
        assert deletes(world, "targetHttpProxies") == []
    await world.until(lambda: not count(world, "targetHttpProxies"), timeout=90)
    assert count(world, "forwardingRules") == 0


async def test_a_write_that_never_arrived_pins_nothing_for_long(world):
    match = {"collection": "*ForwardingRules", "method": "insert"}
    with world.cloud.faults.fail(errors.unavailable(), times=None, **match) as outage:
        await world.apply(app("web"), ingress("shop", default="web"))
        await world.until(lambda: outage.hits > 3)
        await world.delete("Ingress", "shop")
        await world.until_gone("Ingress", "shop", timeout=60)
    await world.until_empty(timeout=180)


async def test_a_pin_ends_after_an_hour_if_the_cloud_will_not_say(world):
    faults = world.cloud.faults
    faults.fail(errors.forbidden(), times=None, method="setTarget")
    outage = faults.fail(errors.unavailable(), times=None, path="*/forwardingRules/*", write=True)
    await world.apply(app("web"), ingress("shop", default="web"))
    await world.until(lambda: outage.hits > 3)
    await world.delete("Ingress", "shop")
    await asyncio.sleep(3500)
    assert deletes(world, "targetHttpProxies") == []
    await world.until_gone("Ingress", "shop", timeout=300)
