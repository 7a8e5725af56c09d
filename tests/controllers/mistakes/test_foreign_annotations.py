"""Another controller's annotations are reported, and its access rules are never just dropped."""

import asyncio

import pytest

from glbc.sim.objects import app, backend_config, deployment, ingress, service
from tests.controllers.mistakes.stories import (
    CONFIG,
    IAP,
    SETTLE,
    armor,
    serve,
    statuses,
    told,
    under_traffic,
)

NGINX = "nginx.ingress.kubernetes.io/"
OFFICE = "192.0.2.0/24"
ALLOW_LIST = {f"{NGINX}whitelist-source-range": OFFICE}
LOGIN = {f"{NGINX}auth-url": "https://auth.example.com/check"}
CHALLENGE = "/.well-known/acme-challenge/token"


def shop(annotations, routes=None):
    return ingress("shop", routes or {"/": "web"}, annotations=annotations)


def policy(world, name, *rules):
    def rule(priority, action, source):
        match = {"versionedExpr": "SRC_IPS_V1", "config": {"srcIpRanges": [source]}}
        return {"priority": priority, "action": action, "match": match}

    body = {"rules": [rule(*each) for each in rules]}
    world.cloud.hand.create(f"global/securityPolicies/{name}", body)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (f"{NGINX}whitelist-source-range", OFFICE),
        (f"{NGINX}allowlist-source-range", "not a range"),
        (f"{NGINX}denylist-source-range", OFFICE),
        (f"{NGINX}auth-type", "basic"),
        (f"{NGINX}auth-tls-secret", "default/ca"),
        (f"{NGINX}configuration-snippet", "deny all;"),
        ("ingress.kubernetes.io/whitelist-source-range", OFFICE),
        ("ingress.kubernetes.io/auth-url", "https://auth.example.com"),
        ("traefik.ingress.kubernetes.io/router.middlewares", "default-office@kubernetescrd"),
        ("haproxy.org/allow-list", OFFICE),
        ("haproxy-ingress.github.io/auth-secret", "users"),
        ("alb.ingress.kubernetes.io/inbound-cidrs", OFFICE),
        ("alb.ingress.kubernetes.io/auth-type", "oidc"),
        ("alb.ingress.kubernetes.io/scheme", "internal"),
    ],
)
async def test_an_access_rule_closes_new_routes(world, plan, status, key, value):
    await world.apply(app("web"), shop({key: value}))
    await asyncio.sleep(SETTLE)
    assert (await world.request("shop")).status == 404
    assert await told(world) == ["AccessRuleIgnored"]
    await world.until_warned("shop", key, timeout=0)
    assert (await status(world)).state == "failing"
    code, report = plan(app("web"), shop({key: value}))
    assert code == 1 and key in report["text"]


@pytest.mark.parametrize(
    ("annotations", "spec", "code"),
    [
        (LOGIN, IAP, 200),
        (LOGIN, armor("strict"), 404),
        (ALLOW_LIST, armor("strict"), 200),
        (ALLOW_LIST, armor("lax"), 404),
        (ALLOW_LIST, armor("undone"), 404),
        (ALLOW_LIST, IAP, 404),
        (ALLOW_LIST | LOGIN, IAP | armor("strict"), 200),
    ],
)
async def test_only_protection_of_the_same_kind_makes_up_for_it(
    world, status, annotations, spec, code
):
    last = 2147483647
    policy(world, "strict", (1, "allow", OFFICE), (last, "deny(403)", "*"))
    policy(world, "lax", (1, "deny(403)", OFFICE), (last, "allow", "*"))
    policy(world, "undone", (1, "allow", "0.0.0.0/0"), (last, "deny(403)", "*"))
    web = service("web", backend_config="bc")
    await world.apply(backend_config("bc", **spec), web, deployment("web"), shop(annotations))
    await asyncio.sleep(700)
    assert (await world.request("shop")).status == code
    assert await told(world) == ([] if code == 200 else ["AccessRuleIgnored"])
    assert (await status(world)).state == ("ready" if code == 200 else "failing")


async def test_routes_that_serve_go_on_through_a_restart_while_new_ones_close(world):
    await serve(world, app("web"), app("admin"), shop({}))
    await world.controller.stop()
    await world.apply(shop(ALLOW_LIST, {"/": "web", "/admin": "admin", "b.example.com/": "web"}))
    await world.start_controller()
    assert statuses(await under_traffic(world, seconds=700)) == {200}
    for url in ("/admin", "b.example.com/"):
        assert (await world.request("shop", url)).status == 404
    assert await told(world) == ["AccessRuleIgnored"]


async def test_a_challenge_to_a_service_of_its_own_is_never_closed(world):
    routes = {"/": "web", f"={CHALLENGE}": "solver", f"={CHALLENGE}2": "web"}
    await world.apply(app("web"), app("solver"), shop(LOGIN, routes))
    await world.until_serves("shop", "solver", CHALLENGE)
    assert (await world.request("shop", f"{CHALLENGE}2")).status == 404


@pytest.mark.parametrize(
    "annotations",
    [
        {f"{NGINX}whitelist-source-range": "0.0.0.0/0,::/0"},
        {"haproxy.org/allow-list": "0.0.0.0/1, 128.0.0.0/1"},
        LOGIN | {"glbc.dev/ignore-annotations": f"other, {NGINX}auth-url"},
    ],
)
async def test_a_list_that_admits_everyone_or_an_ignored_key_is_nothing(world, plan, annotations):
    await serve(world, app("web"), shop(annotations))
    assert await told(world) == []
    assert plan(app("web"), shop(annotations))[0] == 0


async def test_one_warning_lists_the_annotations_that_are_ignored(world, plan, status):
    annotations = {f"{NGINX}use-regex": "true", f"{NGINX}rewrite-target": "/$1"}
    manifests = app("web"), shop(annotations, {"~/api/(.+)": "web", "/v1": "web"})
    await serve(world, *manifests, url="/v1")
    await asyncio.sleep(700)
    (warning,) = await world.warnings("shop")
    assert warning["count"] == 1 and all(key in warning["message"] for key in annotations)
    assert (await status(world)).state == "failing"
    code, report = plan(*manifests)
    assert code == 1 and [each["severity"] for each in report["problems"]] == ["warning"]


def test_a_regex_path_is_reported_without_any_annotation(plan):
    code, report = plan(app("web"), shop({}, {"~/api/(.+)": "web", "/$metadata": "web"}))
    assert code == 1 and len(report["problems"]) == 1 and "regular expression" in report["text"]


async def test_a_canary_gets_no_load_balancer_but_keeps_one_that_it_has(world, plan):
    annotations = {f"{NGINX}canary": "true", f"{NGINX}canary-weight": "10"}
    canary = ingress("canary", {"/": "next"}, annotations=annotations)
    await serve(world, app("web"), app("next"), shop({}))
    before = world.leftovers()
    assert statuses(await under_traffic(world, canary, shop(annotations))) == {200}
    assert world.leftovers() == before
    assert await told(world, "canary") == ["CanaryNotServed"]
    code, report = plan(app("next"), canary)
    assert (code, report["load_balancers"]) == (1, [])


async def test_a_route_that_moves_to_another_port_of_its_service_is_new(world):
    ports = [
        {"name": "a", "port": 80, "targetPort": 8080},
        {"name": "b", "port": 81, "targetPort": 8080},
    ]
    web = service("web", ports=ports, annotations={CONFIG: '{"ports": {"a": "bc"}}'})
    await serve(world, backend_config("bc", **IAP), web, deployment("web"), shop(LOGIN))
    answers = await under_traffic(world, shop(LOGIN, {"/": "web:81"}))
    assert {(each.status, each.iap) for each in answers} == {(200, True)}


async def test_an_allow_list_on_a_service_closes_its_new_routes_alone(world):
    listed = service("admin", app="web", annotations={"haproxy.org/allow-list": OFFICE})
    await serve(world, app("web"), listed, shop({}, {"/": "web", "/admin": "admin"}))
    assert (await world.request("shop", "/admin")).status == 404
    await world.until_warned("shop", "Service default/admin", timeout=0)
