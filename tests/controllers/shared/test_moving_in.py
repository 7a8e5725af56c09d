"""An Ingress that changes to a shared class keeps its old load balancer until the user lets go."""

import asyncio

import pytest

from glbc.sim.objects import app, deployment, ingress, shared_class, tls_secret
from tests.controllers.core.watching import at_rest, the
from tests.controllers.shared.teams import BOTH, join, member, restart, warned, who

RULES = {"orders.test/": "web"}
RELEASED = {"glbc.dev/release-previous": "true"}


async def moved(world, old_ip):
    async def published():
        return await world.address("orders/web") not in (old_ip, None)

    await world.until(published)


@pytest.mark.parametrize("old", ["gce", "glbc", "glbc-internal", "other"])
async def test_the_old_load_balancer_serves_until_it_is_released(world, old):
    await world.apply(shared_class("public"), shared_class("other"), app("orders/web"))
    await world.apply(tls_secret("orders/web", "orders.test"))
    await world.apply(ingress("orders/web", RULES, default="web", cls=old, tls=["web"]))
    await world.until_serves("orders/web", "orders/web", "https://orders.test/")
    old_ip = await world.address("orders/web")

    async with world.traffic("orders/web", "https://orders.test/", every=1) as answers:
        await world.apply(member("orders/web", RULES, tls=["web"]))
        await moved(world, old_ip)
        assert await who(world, "orders/web", "https://orders.test/") == "orders/web"
        await restart(world)
    assert {each.status for each in answers} == {200}
    await world.apply(deployment("orders/web", image="app:2"))
    await world.until_rolled_out("orders/web")
    assert await warned(world) == {}
    answer = await world.request("", "https://orders.test/", ip=old_ip)
    assert answer.pod in world.pods("orders/web")
    await world.until_warned("orders/web", "PreviousLoadBalancer", timeout=4000)

    new_ip = await world.address("orders/web")
    await world.apply(member("orders/web", RULES, tls=["web"], annotations=RELEASED))
    await at_rest(world, 120)
    assert await who(world, "", "orders.test/", ip=old_ip) in (0, 404)
    assert await world.address("orders/web") == new_ip
    assert await who(world, "orders/web", "https://orders.test/") == "orders/web"
    await world.delete("Ingress", "orders/web")
    await world.delete("IngressClass", "public", "other")
    await world.until_empty()


async def test_the_address_stays_while_a_host_would_lose_its_certificate(world):
    pem = tls_secret("orders/web", "orders.test")
    await world.apply(shared_class("public"), app("orders/web"), pem)
    await world.apply(ingress("orders/web", RULES, tls=["web"]))
    await world.until_serves("orders/web", "orders/web", "https://orders.test/")
    old_ip = await world.address("orders/web")
    await world.delete("Secret", "orders/web")
    await world.apply(member("orders/web", RULES, tls=["web"]))
    await world.until_warned("orders/web", 'host "orders.test" has no certificate')
    assert await world.address("orders/web") == old_ip
    await world.apply(pem)
    await moved(world, old_ip)


async def test_protection_that_was_set_by_hand_is_not_bypassed_by_the_new_address(world):
    await world.apply(shared_class("public"), app("orders/web"), ingress("orders/web", RULES))
    await world.until_serves("orders/web", "orders/web", "orders.test/")
    old_ip = await world.address("orders/web")
    world.cloud.hand.edit(the(world, "backendServices", "orders"), {"iap": {"enabled": True}})
    await restart(world)
    await world.apply(member("orders/web", RULES, annotations=RELEASED))
    await world.until_warned("orders/web", "ProtectionNotCarried")
    await at_rest(world, 60)
    new_ip = world.cloud.hand.get(the(world, "addresses", "shared"))["address"]
    assert await who(world, "", "orders.test/", ip=new_ip) == 503
    assert await world.address("orders/web") == old_ip
    assert (await world.request("orders/web", "orders.test/")).iap


async def test_moving_in_waits_for_a_host_that_the_old_certificate_covered(world):
    rules, tls = {"orders.test/": "web", "www.orders.test/": "web"}, {"web": ["orders.test"]}
    await world.apply(shared_class("public"), app("orders/web"))
    await world.apply(tls_secret("orders/web", "orders.test", "www.orders.test"))
    await world.apply(ingress("orders/web", rules, tls=tls, cls="glbc"))
    await world.until_serves("orders/web", "orders/web", "https://www.orders.test/")
    await world.apply(member("orders/web", rules, tls=tls))
    await asyncio.sleep(300)
    got = await who(world, "orders/web", "https://www.orders.test/")
    assert got == "orders/web", await warned(world)


async def test_moving_between_classes_waits_for_a_host_that_the_class_certified(world):
    default = {"namespace": "platform", "name": "wildcard"}
    await world.apply(tls_secret("platform/wildcard", "*.shop.test"), app("orders/web"))
    await world.apply(shared_class("other", defaultCertificate=default), shared_class("public"))
    await world.apply(member("orders/web", {"a.shop.test/": "web"}, class_name="other"))
    await world.until_serves("orders/web", "orders/web", "https://a.shop.test/")
    await world.apply(member("orders/web", {"a.shop.test/": "web"}))
    await asyncio.sleep(300)
    got = await who(world, "orders/web", "https://a.shop.test/")
    assert got == "orders/web", await warned(world)


@BOTH
async def test_the_old_shared_class_keeps_the_certificate_and_redirect_until_release(world, type):
    await world.apply(shared_class("other", type=type), shared_class("public"))
    await join(world, "orders/web", "orders.test", tls=True, class_name="other")
    old = await world.address("orders/web")
    await world.apply(member("orders/web", {"orders.test/": "web"}, tls={"web": ["orders.test"]}))
    await asyncio.sleep(900)
    await restart(world)
    assert await who(world, "", "https://orders.test/", ip=old) == "orders/web"
    assert await who(world, "", "orders.test/", ip=old) == 308


@pytest.mark.parametrize("old", ["gce", "glbc"])
@pytest.mark.parametrize("wait", [2, 200])
async def test_moving_in_and_back_out_keeps_the_old_address(world, old, wait):
    rules = {"orders.test/": "web"}
    await world.apply(shared_class("public"), app("orders/web"))
    await world.apply(tls_secret("orders/web", "orders.test"))
    before = ingress("orders/web", rules, cls=old, tls=["web"])
    await world.apply(before)
    await world.until_serves("orders/web", "orders/web", "https://orders.test/")
    ip = await world.address("orders/web")
    async with world.traffic("orders/web", "https://orders.test/", every=1) as answers:
        await world.apply(member("orders/web", rules, tls=["web"]))
        await asyncio.sleep(wait)
        await world.apply(before)
        await asyncio.sleep(300)
    assert {each.status for each in answers} == {200}
    assert await world.address("orders/web") == ip
    await world.delete("Ingress", "orders/web")
    await world.until_gone("Ingress", "orders/web")
    await world.delete("IngressClass", "public")
    await world.until_empty(900)


@pytest.mark.parametrize("old", ["gce", "glbc", "other"])
async def test_a_release_that_comes_with_the_move_takes_effect_on_publication(world, old):
    await world.apply(shared_class("public"), shared_class("other"), app("orders/web"))
    await world.apply(ingress("orders/web", RULES, cls=old))
    await world.until_serves("orders/web", "orders/web", "orders.test/")
    await join(world, "billing/web", "billing.test")
    old_ip = await world.address("orders/web")
    await world.apply(member("orders/web", RULES, annotations=RELEASED))
    await moved(world, old_ip)
    await at_rest(world, 20)
    assert await who(world, "", "orders.test/", ip=old_ip) in (0, 404)
