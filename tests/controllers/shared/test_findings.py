"""What the fault histories of shared classes have found, each as a small story."""

import asyncio

import pytest

from fakegce import Quirks, errors, self_signed
from glbc.sim.objects import app, shared_class, tls_secret
from tests.controllers.core.watching import at_rest, calls, paths
from tests.controllers.shared.teams import join, map_writes, member, restart, who


def grants(**hosts):
    return [{"host": host, "namespaces": [namespace]} for namespace, host in hosts.items()]


async def names_served(world, ingress, host):
    found = world.cloud.dataplane.certificate(await world.address(ingress), 443, host)
    return found["subjectAlternativeNames"] if found else []


async def test_host_rules_that_come_back_in_another_order_are_not_written_again(world):
    world.cloud.quirks = Quirks(reorder_sets=True)
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "orders.test")
    await join(world, "billing/web", "billing.test")
    await at_rest(world)
    writes = map_writes(world)
    await restart(world)
    assert map_writes(world) == writes


async def test_a_restart_does_not_flip_the_status_of_a_config_with_a_bad_certificate(world):
    await world.apply(tls_secret("platform/all", pem=self_signed("*.test", days=-1)))
    default = {"namespace": "platform", "name": "all"}
    await world.apply(shared_class("public", defaultCertificate=default))
    await join(world, "orders/web", "orders.test")
    await at_rest(world)
    before = await world.kube.get("LoadBalancerConfig", "public")
    await restart(world)
    assert await world.kube.get("LoadBalancerConfig", "public") == before


async def test_a_frozen_regional_class_serves_no_certificate_for_a_granted_host(world):
    spec = {"type": "RegionalExternal", "hosts": grants(billing="billing.test")}
    await world.apply(shared_class("public", **spec))
    await join(world, "orders/web", "orders.test", tls=True)
    await world.apply(tls_secret("orders/web", "orders.test", "billing.test"))
    await world.delete("LoadBalancerConfig", "public")
    await at_rest(world, 60)
    assert "billing.test" not in await names_served(world, "orders/web", "billing.test")
    assert await names_served(world, "orders/web", "orders.test") == ["orders.test"]


@pytest.mark.parametrize("host", ["*.preview.test", "a.preview.test"])
async def test_a_frozen_class_keeps_a_granted_host_from_the_catch_all(world, host):
    await world.apply(
        shared_class("public", hosts=grants(ci=host), catchAllNamespaces=["platform"])
    )
    await join(world, "platform/web", "")
    await join(world, "ci/web", host)
    await world.delete("LoadBalancerConfig", "public")
    await world.delete("Ingress", "ci/web")
    await asyncio.sleep(4000)
    assert await who(world, "platform/web", "a.preview.test/") == 404


@pytest.mark.parametrize("mishap", ["restart", "Secret deleted"])
async def test_a_certificate_stays_for_a_host_that_another_ingress_serves(world, mishap):
    await world.apply(shared_class("public"), tls_secret("orders/both", "a.test", "b.test"))
    await join(world, "orders/plain", "b.test")
    await world.apply(
        member("orders/tls", {"a.test/": "plain"}, tls={"both": ["a.test", "b.test"]})
    )
    await world.until_serves("orders/plain", "orders/plain", "https://b.test/")
    await at_rest(world, 30)
    writes = len(world.cloud.writes)
    await (restart(world) if mishap == "restart" else world.delete("Secret", "orders/both"))
    await at_rest(world, 30)
    assert world.cloud.writes[writes:] == []


async def test_a_class_that_goes_while_certificate_manager_is_off_leaves_no_certificate(world):
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "orders.test", tls=True)
    world.cloud.certificate_manager.enabled = False
    await restart(world)
    await world.delete("Ingress", "orders/web")
    await world.delete("IngressClass", "public")
    await asyncio.sleep(200)
    assert paths(world, "forwardingRules") == []
    world.cloud.certificate_manager.enabled = True
    await world.until_empty()


async def test_a_host_that_only_port_80_serves_yet_does_not_pass_to_an_older_ingress(world):
    await world.apply(shared_class("public"))
    await join(world, "billing/web", "billing.test")
    with world.cloud.faults.fail(errors.unavailable(), times=None, write=True, path="*glbc-um-*"):
        await world.apply(app("orders/web"), member("orders/web", {"shop.test/": "web"}))
        await world.until_serves("billing/web", "orders/web", "shop.test/")
        await world.apply(member("billing/web", {"billing.test/": "web", "shop.test/": "web"}))
        await asyncio.sleep(30)
    await at_rest(world, 90)
    assert await who(world, "billing/web", "shop.test/") == "orders/web"


async def test_a_status_that_was_compared_with_a_stale_cache_is_put_right(world):
    await world.apply(shared_class("public", hosts=[]))
    await join(world, "orders/web", "orders.test")
    await at_rest(world)
    world.kube_faults.delay_watches(20, path="loadbalancerconfigs")
    await world.delete("IngressClass", "public")
    await asyncio.sleep(8)
    await world.apply(shared_class("public", hosts=[])[-1])
    await asyncio.sleep(90)
    status = (await world.kube.get("LoadBalancerConfig", "public"))["status"]
    assert [each["status"] for each in status["conditions"]] == ["True", "True"]


async def test_a_certificate_that_a_previous_leader_was_creating_goes_with_its_class(world):
    world.cloud.quirks = Quirks(visible_during_insert=False)
    await world.apply(shared_class("public"), app("orders/web"), tls_secret("orders/web", "a.test"))
    with world.cloud.faults.hold(collection="certificates"):
        await world.apply(member("orders/web", {"a.test/": "web"}, tls=["web"]))
        await world.until(lambda: calls(world, "certificates", "insert"))
        world.controller.kill()
        await world.delete("Ingress", "orders/web")
        await world.delete("IngressClass", "public")
        await world.start_controller()
        await asyncio.sleep(20)
    await asyncio.sleep(300)
    assert world.leftovers() == []


async def test_a_restart_keeps_both_a_regional_certificate_and_its_narrower_successor(world):
    await world.apply(shared_class("public", type="RegionalExternal"), app("orders/web"))
    await world.apply(tls_secret("orders/web", "a.test", "b.test"))
    rules = {"a.test/": "web", "b.test/": "web"}
    await world.apply(member("orders/web", rules, tls={"web": ["a.test", "b.test"]}))
    await world.until_serves("orders/web", "orders/web", "https://b.test/")
    await world.apply(tls_secret("orders/web", "a.test"))
    await at_rest(world, 30)
    writes = len(world.cloud.writes)
    await restart(world)
    assert world.cloud.writes[writes:] == []


async def test_health_is_read_again_when_only_a_map_with_no_rule_leads_to_a_backend(world):
    world.cloud.quirks = Quirks(probes_need_rule=True)
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "orders.test")

    async def shows(state):
        found = (await world.kube.get("Ingress", "orders/web"))["metadata"]["annotations"]
        return ("HEALTHY" in found.get("ingress.kubernetes.io/backends", "")) == state

    await world.until(lambda: shows(True))
    closed = {"kubernetes.io/ingress.allow-http": "false"}
    await world.apply(member("orders/web", {"orders.test/": "web"}, annotations=closed))
    await world.until(lambda: shows(False), 120)


async def test_a_restart_keeps_a_hosts_certificate_beside_a_member_that_asks_for_the_classs(world):
    default = {"namespace": "platform", "name": "default"}
    grants = [{"host": "api.test", "namespaces": ["orders", "billing"]}]
    await world.apply(tls_secret("platform/default", "api.test"), app("billing/web"))
    await world.apply(shared_class("public", hosts=grants, defaultCertificate=default))
    await join(world, "orders/web", "api.test", "/orders", tls=True)
    await world.apply(member("billing/web", {"api.test/pay": "web"}, tls={"": ["api.test"]}))
    await at_rest(world, 60)
    writes = len(world.cloud.writes)
    world.kube_faults.hang(method="GET", path="orders/secrets")
    await restart(world)
    assert world.cloud.writes[writes:] == []


async def test_a_refused_member_is_tried_again_though_another_waits_for_its_path(world):
    await world.apply(shared_class("public"), app("orders/next"))
    await join(world, "orders/web", "orders.test")
    with world.cloud.faults.refuse_maps("/cursed"):
        await world.apply(member("orders/web", {"orders.test/cursed": "web"}))
        await world.until_warned("orders/web", "RoutesRefused")
        await world.apply(member("orders/next", {"orders.test/": "next"}))
        await asyncio.sleep(100)
    await world.until_serves("orders/next", "orders/next", "orders.test/", 200)
