"""Routing across members, with the cases of the Ingress conformance suite."""

import asyncio

import pytest

from glbc.sim.objects import app, backend_config, deployment, frontend_config, service, shared_class
from tests.controllers.core.watching import at_rest
from tests.controllers.shared.teams import TYPES, join, member, said, warned, who

RULES = {
    "=exact.test/foo": "foo-exact",
    "prefix.test/foo": "foo-prefix",
    "prefix.test/aaa/bbb": "aaa-bbb",
    "prefix.test/aaa": "aaa",
    "mixed.test/foo": "foo-prefix",
    "=mixed.test/foo": "foo-exact",
    "slash.test/aaa/bbb/": "aaa-bbb",
    "=slash.test/foo/": "foo-exact",
    "~specific.test/aaa": "aaa",
    "~specific.test/foo/*": "foo-prefix",
    "foo.bar.test/": "aaa",
    "*.foo.test/": "foo-prefix",
}
CASES = {
    "exact.test/foo": "foo-exact",
    "exact.test/foo/": 404,
    "exact.test/FOO": 404,
    "exact.test/bar": 404,
    "prefix.test/foo": "foo-prefix",
    "prefix.test/foo/": "foo-prefix",
    "prefix.test/FOO": 404,
    "prefix.test/aaa/bbb": "aaa-bbb",
    "prefix.test/aaa/bbb/ccc": "aaa-bbb",
    "prefix.test/aaa/ccc": "aaa",
    "prefix.test/aaa/bbbxyz": "aaa",
    "prefix.test/aaaccc": 404,
    "mixed.test/foo": "foo-exact",
    "mixed.test/foo/x": "foo-prefix",
    "slash.test/aaa/bbb": "aaa-bbb",
    "slash.test/aaa/bbb/": "aaa-bbb",
    "slash.test/foo": 404,
    "specific.test/aaa/x": "aaa",
    "specific.test/foo/x": "foo-prefix",
    "foo.bar.test/": "aaa",
    "foo.bar.test:80/": "aaa",
    "foo.bar.test:443/": "aaa",
    "subdomain.bar.test/": 404,
    "bar.foo.test/": "foo-prefix",
    "bar.foo.test:80/": "foo-prefix",
    "foo.test/": 404,
}


@pytest.mark.parametrize("type", TYPES)
async def test_conformance_with_every_rule_in_an_ingress_of_its_own(world, type):
    grant = {"host": "*.foo.test", "namespaces": ["ci"]}
    await world.apply(shared_class("public", type=type, hosts=[grant]))
    await world.apply(*(app(f"ci/{name}") for name in set(RULES.values())))
    await world.apply(member(f"ci/r{n}", dict([rule])) for n, rule in enumerate(RULES.items()))
    assert await warned(world) == {}
    await asyncio.sleep(30)
    # A global map has no room for the regex that holds a wildcard to one label.
    cases = CASES | {"baz.bar.foo.test/": "foo-prefix" if type == "GlobalExternal" else 404}
    found = {url: await who(world, "ci/r0", url) for url in cases}
    assert found == {url: to if to == 404 else f"ci/{to}" for url, to in cases.items()}


async def test_a_default_backend_serves_only_the_hosts_of_its_ingress(world):
    await world.apply(shared_class("public"), app("orders/rest"))
    await join(world, "orders/web", "orders.test", "/cart", default="rest")
    await world.until_serves("orders/web", "orders/rest", "orders.test/other")
    assert await who(world, "orders/web", "unknown.test/") == 404
    await join(world, "orders/root", "orders.test")
    assert await warned(world) == {}


async def test_a_catch_all_namespace_answers_for_no_host_that_another_has(world):
    grant = {"host": "soon.test", "namespaces": ["billing"]}
    await world.apply(shared_class("public", catchAllNamespaces=["platform"], hosts=[grant]))
    await world.apply(app("platform/rest"), member("platform/rest", default="rest"))
    await world.until_serves("platform/rest", "platform/rest", "unknown.test/any")
    await join(world, "orders/web", "orders.test", "/cart")
    assert await who(world, "orders/web", "orders.test/other") == 404
    assert await who(world, "orders/web", "soon.test/") == 404
    await world.delete("Ingress", "orders/web")
    await at_rest(world)
    assert await who(world, "platform/rest", "orders.test/cart") == 404


async def test_a_closed_route_keeps_its_match(world):
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "orders.test")
    await world.apply(member("orders/admin", {"orders.test/admin": "missing"}))
    await world.until_warned("orders/admin", "answers 503")
    await world.until_serves("orders/web", 503, "orders.test/admin/users")
    assert (await warned(world)).keys() == {"orders/admin"}


async def test_plain_http_is_redirected_refused_or_served_for_each_member(world):
    await world.apply(shared_class("public"))
    await world.apply(frontend_config("ci/off", redirectToHttps={"enabled": False}))
    found = {"enabled": True, "responseCodeName": "FOUND"}
    await world.apply(frontend_config("ci/found", redirectToHttps=found))
    closed = {"kubernetes.io/ingress.allow-http": "false"}
    await join(world, "ci/plain", "plain.test")
    await join(world, "ci/secure", "secure.test", tls=True)
    await world.apply(
        app("ci/more"), member("ci/more", {"secure.test/more": "more"}, annotations=closed)
    )
    await join(world, "ci/both", "both.test", tls=True, frontend_config="off")
    await join(world, "ci/found", "found.test", tls=True, frontend_config="found")
    await world.apply(app("ci/bare"), member("ci/bare", {"found.test/bare": "bare"}))
    assert await warned(world) == {}
    urls = ("plain.test/", "secure.test/", "secure.test/more", "both.test/", "found.test/bare")
    assert [await who(world, "ci/plain", url) for url in urls] == [
        "ci/plain",
        308,
        404,
        "ci/both",
        302,
    ]


async def test_a_setting_of_the_whole_frontend_is_reported_with_the_configs_field(world):
    await world.apply(shared_class("public"), frontend_config("orders/old", sslPolicy="modern"))
    address = {"kubernetes.io/ingress.global-static-ip-name": "mine"}
    await join(world, "orders/web", "orders.test", annotations=address, frontend_config="old")
    await world.until_warned("orders/web", "spec.address of a LoadBalancerConfig")
    await world.until_warned("orders/web", "spec.sslPolicy of a LoadBalancerConfig")


async def test_protection_is_in_force_before_the_route_opens(world):
    world.cloud.hand.create("global/securityPolicies/office")
    config = backend_config("orders/safe", iap={"enabled": True}, securityPolicy={"name": "office"})
    await world.apply(shared_class("public"), config)
    await join(world, "orders/web", "orders.test")
    await world.apply(service("orders/admin", backend_config="safe"), deployment("orders/admin"))
    async with world.traffic("orders/web", "orders.test/admin") as answers:
        await world.apply(member("orders/admin", {"orders.test/admin": "admin"}))
        await world.until_serves("orders/admin", "orders/admin", "orders.test/admin")
        await asyncio.sleep(1)
    admin = [each for each in answers if each.pod in world.pods("orders/admin")]
    assert admin and all(each.iap and each.security_policy for each in admin)
    assert {each.status for each in answers} == {200}


async def test_a_switch_of_service_or_of_ingress_drops_no_request(world):
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "orders.test")
    async with world.traffic("orders/web", "orders.test/") as answers:
        await world.apply(app("orders/green", startup=30))
        await world.apply(member("orders/web", {"orders.test/": "green"}))
        await world.until_serves("orders/web", "orders/green", "orders.test/")
        await world.apply(member("orders/renamed", {"orders.test/": "green"}))
        await world.until_warned("orders/renamed", "is a route of Ingress orders/web")
        await world.delete("Ingress", "orders/web")
        await world.until(lambda: world.address("orders/renamed"))
        await at_rest(world)
    assert {each.status for each in answers} == {200}


async def test_a_rollout_behind_the_readiness_gate_drops_no_request(world):
    pods = {"gate": "glbc.dev/load-balancer-neg-ready", "drain": 20}
    await world.apply(shared_class("public"), app("orders/web", **pods))
    await world.apply(member("orders/web", {"orders.test/": "web"}))
    await world.until_serves("orders/web", "orders/web", "orders.test/")
    await world.until_rolled_out("orders/web")
    async with world.traffic("orders/web", "orders.test/") as answers:
        await world.apply(deployment("orders/web", image="app:2", **pods))
        await world.until_rolled_out("orders/web")
    assert {each.status for each in answers} == {200}


async def test_an_ingress_with_nothing_to_route_is_told(world):
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "orders.test")
    bare = member("orders/bare")
    bare["spec"]["rules"] = [{"host": "bare.test"}]
    await world.apply(bare)
    await asyncio.sleep(700)
    assert await world.warnings("orders/bare"), await said(world, "orders/bare")


async def test_a_new_host_is_not_left_to_the_catch_all_while_its_protection_fails(world):
    await world.apply(shared_class("public", catchAllNamespaces=["platform"]), app("platform/web"))
    await world.apply(member("platform/web", default="web"))
    await world.apply(backend_config("orders/safe", securityPolicy={"name": "missing"}))
    await world.apply(service("orders/web", backend_config="safe"), deployment("orders/web"))
    await world.apply(member("orders/web", {"orders.test/": "web"}))
    await asyncio.sleep(200)
    assert await who(world, "platform/web", "orders.test/") == 503
