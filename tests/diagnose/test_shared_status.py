"""`status` shows a member its own part of a shared load balancer, and a class with its members."""

import asyncio
import json
from contextlib import nullcontext
from dataclasses import asdict

import pytest

from fakegce import Delays, errors, self_signed, uniform
from glbc import cli
from glbc.cli import connections
from glbc.diagnose.status import report
from glbc.diagnose.status.view import show_one, show_table
from glbc.errors import SetupError
from glbc.sim.objects import app, deployment, ingress, namespace, shared_class, tls_secret
from kubeloop.api import Key
from tests.controllers.core.watching import at_rest, the
from tests.controllers.shared.teams import TYPES, join, member, who

PUBLIC = "ingressclass/public"
RULES = {"orders.test/": "web"}


@pytest.fixture
async def world(make_world):
    world = await make_world(latency=uniform(1))
    world.cloud.delays = Delays(health=5, propagation=3, activation=20)
    await world.apply(map(namespace, ("orders", "billing", "platform")))
    await world.start_controller()
    return world


@pytest.fixture
def status(world, connect):
    async def status(only=None, namespace="", settle=60):
        await asyncio.sleep(settle)
        return await report.read_status(*connect(world), only and Key.parse(only), namespace)

    return status


def told(one):
    return "\n".join(f"{each.subject}: {each.message}" for each in one.causes)


@pytest.mark.parametrize("type", TYPES)
async def test_a_member_sees_its_own_part_and_the_class_sees_all(world, status, printed, type):
    default = {"namespace": "platform", "name": "fallback"}
    await world.apply(tls_secret("platform/fallback", "plain.test"), app("orders/plain"))
    await world.apply(shared_class("public", type=type, defaultCertificate=default))
    await join(world, "orders/web", "orders.test", tls=True)
    await join(world, "billing/api", "billing.test", tls=True)
    await world.apply(member("orders/plain", {"plain.test/": "plain"}))
    await world.apply(member("billing/broken", {"billing.test/x": "missing"}))
    await at_rest(world, 120)
    await world.controller.stop()
    world.cloud.calls.clear()
    for name, facts in {
        "orders/web": (":443", "from Secret orders/web", "orders.test/*  redirects to HTTPS"),
        "orders/plain": ("for plain.test, the class's", "Service orders/plain"),
    }.items():
        found = await status(name)
        (one,), output = found.ingresses, printed(show_one, found)
        assert (one.state, one.causes, one.shared) == ("ready", [], True)
        assert one.healthy_endpoints == one.endpoints == len(world.pods(name))
        assert all(each in output for each in facts)
        everything = output + json.dumps(asdict(found))
        assert "billing" not in everything and "platform" not in everything

    found = await status(PUBLIC)
    (public,), output = found.classes, printed(show_one, found)
    assert (public.state, public.type, public.causes) == ("ready", type, [])
    assert public.address == await world.address("orders/web")
    unready = [each.ingress for each in public.members if each.state != "ready"]
    assert (len(public.members), unready, found.is_ready) == (4, ["billing/broken"], False)
    assert all(each in output for each in ("platform/fallback", "2 certificates", "% full: 3 of"))
    assert not world.cloud.writes


async def test_the_table_has_the_classes_unless_one_namespace_is_asked_for(world, status, printed):
    await world.apply(shared_class("public"), shared_class("spare"))
    await world.apply(app("web"), ingress("shop", default="web"))
    await join(world, "orders/web", "orders.test")
    everything = await status()
    assert [(e.name, e.state) for e in everything.classes] == [
        ("public", "ready"),
        ("spare", "unused"),
    ]
    assert len(everything.ingresses) == 2 and everything.is_ready
    assert "GlobalExternal" in printed(show_table, everything)
    orders = await status(namespace="orders")
    assert ([each.ingress for each in orders.ingresses], orders.classes) == (["orders/web"], [])
    with pytest.raises(SetupError, match='no shared class "gce"'):
        await status("ingressclass/gce")


async def test_a_namespace_named_ingressclass_keeps_its_ingresses(world, status):
    await world.apply(namespace("ingressclass"), shared_class("public"))
    await join(world, PUBLIC, "orders.test")
    assert (await status(PUBLIC)).classes == []
    assert (await status("ingressclass.networking.k8s.io/public")).classes


@pytest.mark.parametrize("type", TYPES[:2])
async def test_ready_is_never_said_of_a_member_that_does_not_serve(world, status, type):
    world.cloud.delays = Delays(health=5, activation=20)
    await world.apply(shared_class("public", type=type), app("orders/web"))
    await world.apply(tls_secret("orders/web", "orders.test"))
    await world.apply(member("orders/web", RULES, tls=["web"]))
    states = []
    while "ready" not in states and len(states) < 60:
        states.append((await status("orders/web", settle=2)).ingresses[0].state)
    assert (states[0], set(states)) == ("waiting", {"waiting", "ready"})
    assert await who(world, "orders/web", "https://orders.test/") == "orders/web"


@pytest.mark.parametrize("type", TYPES[:2])
@pytest.mark.parametrize("change", ["route", "renewal", "rule 80", "rule 443", "proxy", "pods"])
async def test_what_no_controller_has_put_right_shows(world, status, type, change):
    await world.apply(shared_class("public", type=type))
    await join(world, "orders/web", "orders.test", tls=True)
    await join(world, "billing/api", "billing.test")
    await at_rest(world)
    await world.controller.stop()
    hand = world.cloud.hand
    if change == "route":
        await world.apply(member("orders/web", RULES | {"orders.test/v2": "web"}, tls=["web"]))
    elif change == "renewal":
        await world.apply(tls_secret("orders/web", pem=self_signed("orders.test")))
    elif change == "proxy":
        empty = {
            "defaultService": hand.get(the(world, "backendServices", "no-backend"))["selfLink"]
        }
        spare = hand.create(the(world, "urlMaps", "-um-") + "-spare", empty)["selfLink"]
        hand.call(the(world, "targetHttpsProxies", "shared"), "setUrlMap", {"urlMap": spare})
    elif change == "pods":
        await world.apply(deployment("orders/web", 0))
    else:
        hand.delete(the(world, "forwardingRules", "-fr-" if change == "rule 80" else "-fs-"))
    billing, orders = (await status()).ingresses
    assert orders.state == ("failing" if change == "pods" else "waiting")
    assert (billing.state == "ready") == (change != "rule 80")


async def test_a_refused_host_is_told_without_naming_who_has_it(world, status):
    await world.apply(shared_class("public"))
    await join(world, "billing/api", "orders.test")
    await world.apply(app("orders/web"), member("orders/web", RULES))
    found = await status("orders/web")
    assert found.ingresses[0].state == "failing" and "ask for the grant" in told(found.ingresses[0])
    assert "billing" not in json.dumps(asdict(found))


async def test_an_error_of_the_frontend_is_the_classs(world, status):
    with world.cloud.faults.fail(errors.forbidden(), times=None, path="*/addresses*", write=True):
        await world.apply(shared_class("public"), app("orders/web"), member("orders/web", RULES))
        found = await status(PUBLIC)
    (public,), (web,) = found.classes, found.ingresses
    assert (public.state, web.state) == ("failing", "failing")
    assert "PermissionDenied" in told(public) and "PermissionDenied" not in told(web)
    assert "describe ingressclass public" in told(web)
    assert (await status(PUBLIC, settle=120)).is_ready


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"address": "missing"}, "addresses/missing: it does not exist"),
        ({"certificates": ["missing"]}, "certificates/missing: it does not exist"),
        ({"defaultCertificate": {"namespace": "platform", "name": "missing"}}, "was not found"),
    ],
)
async def test_what_a_config_names_must_exist(world, status, spec, cause):
    await world.apply(
        shared_class("public", **spec), app("orders/web"), member("orders/web", RULES)
    )
    (public,) = (await status(PUBLIC)).classes
    assert public.state == "failing" and cause in told(public)


async def test_a_frozen_class_says_why_and_its_members_serve_on(world, status, printed):
    await world.apply(shared_class("public", type="RegionalExternal"))
    await join(world, "orders/web", "orders.test", tls=True)
    await world.delete("LoadBalancerConfig", "public")
    found = await status(PUBLIC)
    (public,) = found.classes
    assert (public.state, public.frozen, public.type) == ("failing", True, "RegionalExternal")
    assert len(public.causes) == 1 and "was not found" in printed(show_one, found)
    assert found.ingresses[0].state == "ready"


async def test_a_class_and_a_member_that_are_going_are_deleting(world, status):
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "orders.test")
    await world.controller.stop()
    await world.delete("Ingress", "orders/web")
    await world.delete("IngressClass", "public")
    found = await status()
    assert (found.classes[0].state, found.ingresses[0].state) == ("deleting", "deleting")
    assert "its routes in class public" in told(found.ingresses[0])


@pytest.mark.parametrize("old", ["gce", "glbc", "other"])
async def test_an_ingress_that_is_moving_in_shows_both_load_balancers(world, status, printed, old):
    await world.apply(shared_class("public"), shared_class("other"), app("orders/web"))
    await world.apply(ingress("orders/web", RULES, cls=old))
    await world.until_serves("orders/web", "orders/web", "orders.test/")
    old_ip = await world.address("orders/web")
    await world.apply(member("orders/web", RULES))
    assert (await status("orders/web", settle=1)).ingresses[0].state == "waiting"
    found = await status("orders/web", settle=120)
    (web,), output = found.ingresses, printed(show_one, found)
    assert (web.state, web.ingress_class) == ("ready", "public")
    assert [each.address for each in web.previous] == [old_ip]
    assert f"{old_ip}:80" in output and f"{web.address}:80" in output and web.address != old_ip
    released = {"glbc.dev/release-previous": "true"}
    await world.apply(member("orders/web", RULES, annotations=released))
    (web,) = (await status("orders/web", settle=120)).ingresses
    assert (web.state, web.previous) == ("ready", [])


@pytest.mark.parametrize(
    ("argv", "asked"),
    [
        ("", (None, "")),
        ("-A", (None, "")),
        ("-n shop", (None, "shop")),
        ("--namespace=shop --all-namespaces", (None, "")),
        ("web", (Key("default", "web"), "")),
        ("web --watch-namespace=shop", (Key("shop", "web"), "")),
        ("web -n shop", (Key("shop", "web"), "")),
        ("-n shop shop/web", (Key("shop", "web"), "")),
        (f"-n shop {PUBLIC}", (Key.parse(PUBLIC), "")),
        ("-n blog shop/web", None),
        ("-A web", None),
    ],
)
def test_namespaces_are_given_as_to_kubectl(monkeypatch, argv, asked):
    calls = []

    async def read_status(_, *selection):
        calls.append(selection)
        return report.Status()

    monkeypatch.setattr(connections, "open_for_report", lambda _: nullcontext(()))
    monkeypatch.setattr(report, "read_status", read_status)
    code = cli.main(["status", "-o", "json", *argv.split()])
    assert (code, calls) == ((0, [asked]) if asked else (2, []))
