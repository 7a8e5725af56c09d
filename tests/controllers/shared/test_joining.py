"""One IngressClass is all that it takes, and the load balancer lives as long as its class."""

import asyncio
from unittest.mock import Mock

import pytest

from fakegce import errors
from glbc.sim.objects import app, ingress_class, namespace, shared_class
from glbc.state import members
from tests.controllers.core.watching import at_rest, calls, paths, the
from tests.controllers.shared.teams import TYPES, join, map_writes, member, restart, warned, who


@pytest.mark.parametrize("flags", [(), ("--alongside",)])
async def test_a_class_alone_puts_two_namespaces_on_one_ip(make_world, flags):
    world = await make_world(crds=False)
    await world.start_controller(*flags)
    await world.apply(namespace("orders"), namespace("billing"), shared_class("public"))
    await join(world, "orders/web", "orders.test")
    await join(world, "billing/web", "billing.test", class_name=None, cls="public")
    assert await world.address("orders/web") == await world.address("billing/web")
    rule = world.cloud.hand.get(the(world, "forwardingRules"))
    assert rule["loadBalancingScheme"] == "EXTERNAL_MANAGED" and "region" not in rule
    assert await who(world, "orders/web", "other.test/") == 404
    assert await warned(world) == {}
    assert "Synced" in [each["reason"] for each in await world.events("billing/web")]
    assert not calls(world, "certificates")


@pytest.mark.parametrize("type", TYPES)
async def test_each_type_serves_and_leaves_nothing_behind(world, type):
    await world.apply(shared_class("public", type=type))
    await at_rest(world)
    assert world.leftovers() == []
    await join(world, "orders/web", "orders.test", tls=True)
    await join(world, "billing/web", "billing.test")
    ip = await world.address("orders/web")
    assert await warned(world) == {}
    status = (await world.kube.get("LoadBalancerConfig", "public"))["status"]
    assert (status["address"], status["members"]) == (ip, 2)
    assert [each["status"] for each in status["conditions"]] == ["True", "True"]

    await world.delete("Ingress", "orders/web", "billing/web")
    await world.until(lambda: not paths(world, "healthChecks") and not paths(world, "certificates"))
    assert await who(world, "", "billing.test/", ip=ip) == 404
    await join(world, "billing/web", "billing.test")
    assert await world.address("billing/web") == ip

    await world.delete("IngressClass", "public")
    await at_rest(world)
    assert await who(world, "billing/web", "billing.test/") == "billing/web"
    await world.delete("Ingress", "billing/web")
    await world.until_empty()


async def test_several_classes_give_several_load_balancers(world):
    await world.apply(shared_class("public"), shared_class("inside", type="RegionalInternal"))
    await join(world, "orders/web", "shop.test")
    await join(world, "billing/web", "shop.test", class_name="inside")
    assert await world.address("orders/web") != await world.address("billing/web")
    assert await warned(world) == {}


async def test_a_restart_writes_nothing_and_says_nothing(world):
    await world.apply(shared_class("public", hsts={"maxAge": 60}))
    await join(world, "orders/web", "orders.test", tls=True)
    await join(world, "billing/web", "billing.test")
    await at_rest(world, 30)
    writes, events = len(world.cloud.writes), await world.events("orders/web")
    await restart(world)
    assert world.cloud.writes[writes:] == []
    assert await world.events("orders/web") == events


async def test_a_burst_shares_its_map_writes(world):
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "orders.test")
    names, before = [f"ci/app{n}" for n in range(20)], len(map_writes(world))
    await world.apply(*map(app, names))
    await world.apply(member(ref, {f"{ref[3:]}.test/": ref[3:]}) for ref in names)
    for ref in names:
        await world.until_serves(ref, ref, f"{ref[3:]}.test/")
    assert len(map_writes(world)) - before <= 6


async def test_the_address_comes_only_once_the_members_own_routes_are_in_the_map(world):
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "orders.test")
    with world.cloud.faults.hold(collection="urlMaps", method="update") as held:
        await world.apply(app("billing/web"), member("billing/web", {"billing.test/": "web"}))
        await asyncio.sleep(60)
        assert await world.address("billing/web") is None
        held.release()
    await world.until_serves("billing/web", "billing/web", "billing.test/")


async def test_a_named_address_is_used_and_outlives_the_class(world):
    reserved = world.cloud.hand.create("global/addresses/public-ip")
    await world.apply(shared_class("public", address="public-ip"))
    await join(world, "orders/web", "orders.test")
    assert await world.address("orders/web") == reserved["address"]
    await world.delete("Ingress", "orders/web")
    await world.delete("IngressClass", "public")
    await world.until(lambda: world.leftovers() == ["global/addresses/public-ip"])


async def test_a_member_that_leaves_for_another_controller_is_let_go(world):
    await world.apply(shared_class("public"), ingress_class("nginx", "k8s.io/ingress-nginx"))
    await join(world, "orders/web", "orders.test")
    ip = await world.address("orders/web")
    await world.apply(member("orders/web", {"orders.test/": "web"}, class_name="nginx"))
    await at_rest(world)
    left = await world.kube.get("Ingress", "orders/web")
    assert not (left["metadata"].get("finalizers") or await world.address("orders/web"))
    assert await who(world, "", "orders.test/", ip=ip) == 404


async def test_a_typo_in_the_class_costs_no_route(world):
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "orders.test")
    await world.apply(member("orders/web", {"orders.test/": "web"}, class_name="pubilc"))
    assert await warned(world) == {"orders/web": {"ClassUnknown"}}
    assert await who(world, "orders/web", "orders.test/") == "orders/web"


async def test_an_error_of_the_frontend_goes_to_the_class_and_members_say_once_that_they_wait(
    world,
):
    refusal = errors.ApiError(403, "quotaExceeded", "Quota FORWARDING_RULES exceeded.")
    with world.cloud.faults.fail(refusal, times=None, method="insert", path="*/forwardingRules/*"):
        await world.apply(shared_class("public"), app("orders/web"))
        await world.apply(member("orders/web", {"orders.test/": "web"}))
        await world.until_warned("public", "FORWARDING_RULES", "IngressClass")
        await asyncio.sleep(300)
        (told,) = await world.warnings("orders/web")
        assert (told["reason"], told["count"]) == ("WaitingForLoadBalancer", 1)
    await world.until_serves("orders/web", "orders/web", "orders.test/")


async def test_a_route_stays_while_an_uncached_read_still_shows_it(world):
    await world.apply(shared_class("public"), app("orders/api"))
    await join(world, "orders/web", "orders.test")
    both = member("orders/web", {"orders.test/": "web", "orders.test/api": "api"})
    await world.apply(both)
    await world.until_serves("orders/web", "orders/api", "orders.test/api")
    world.kube_faults.delay_watches(30, path="ingresses")
    async with world.traffic("orders/web", "orders.test/api") as answers:
        await world.apply(member("orders/web", {"orders.test/": "web"}))
        await asyncio.sleep(20)
        await world.apply(both)
        await asyncio.sleep(120)
    assert {each.pod for each in answers} == set(world.pods("orders/api"))


async def test_a_map_that_was_edited_or_deleted_by_hand_is_put_back(world):
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "orders.test")
    await join(world, "billing/web", "billing.test")
    world.cloud.hand.delete(the(world, "urlMaps", "-um-"))
    async with world.traffic("orders/web", "orders.test/", every=1) as answers:
        await world.until(lambda: paths(world, "urlMaps", "-um-"), 700)
        await at_rest(world)
    assert {each.status for each in answers} == {200}
    world.cloud.hand.edit(the(world, "urlMaps", "-rm-"), {"hostRules": [], "pathMatchers": []})
    await world.until_serves("billing/web", 404, "billing.test/")
    await world.until_serves("billing/web", "billing/web", "billing.test/", 700)


async def test_a_class_that_comes_back_during_its_teardown_keeps_its_frontend(world):
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "orders.test")
    await world.delete("Ingress", "orders/web")
    await at_rest(world)
    compute, writes = world.controller.instance.compute, len(world.cloud.writes)
    read = compute.get

    async def slow_read(ref):
        if ref.kind == "forwardingRules":
            await world.apply(shared_class("public"))
            await asyncio.sleep(1)
        return await read(ref)

    compute.get = slow_read
    await world.delete("IngressClass", "public")
    await at_rest(world)
    assert await world.kube.find("IngressClass", "public")
    assert not [call for call in world.cloud.writes[writes:] if "forwardingRules" in call.path]


async def test_a_new_path_translates_no_other_member_even_on_its_host(world, monkeypatch):
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "orders.test")
    await join(world, "orders/api", "orders.test", "/api")
    await join(world, "billing/web", "billing.test")
    await at_rest(world, 30)
    translate, writes = Mock(wraps=members.translate), len(world.cloud.writes)
    monkeypatch.setattr(members, "translate", translate)
    await world.apply(member("orders/api", {"orders.test/api": "api", "orders.test/v2": "api"}))
    await world.until_serves("orders/api", "orders/api", "orders.test/v2")
    await at_rest(world)
    assert {str(call.args[0].key) for call in translate.call_args_list} == {"orders/api"}
    assert {call.collection for call in world.cloud.writes[writes:]} == {"urlMaps"}
