"""A backend that asks for IAP or Cloud Armor gets no traffic until that is in force."""

import asyncio

import pytest

from fakegce import Delays, Quirks, errors, uniform
from glbc.sim.objects import app, backend_config, deployment, ingress, service
from tests.controllers.features.reading import (
    SYNC_PERIOD,
    backend,
    backend_path,
    failures,
    only,
    settle,
)

ARMOR = {"securityPolicy": {"name": "armor"}}
IAP = {"iap": {"enabled": True}}


def guarded(name="admin", type="ClusterIP"):
    return [service(name, backend_config="bc", type=type), deployment(name)]


def exposed(answers):
    assert answers
    reached = (answer for answer in answers if "admin" in (answer.pod or ""))
    return [answer for answer in reached if not (answer.iap or answer.security_policy)]


@pytest.fixture
async def world(world):
    """`shop` serves `web`, and every operation takes long enough for a gap to show."""
    world.cloud.hand.create("global/securityPolicies/armor")
    await world.apply(app("web"), ingress("shop", {"/": "web"}))
    await settle(world)
    world.cloud.latency = uniform(2)
    return world


async def route_to_admin(world, *manifests):
    await world.apply(*manifests, ingress("shop", {"/": "web", "/admin": "admin"}))


@pytest.mark.parametrize("type", ["ClusterIP", "NodePort"])
@pytest.mark.parametrize("spec", [ARMOR, IAP, ARMOR | IAP], ids=["armor", "iap", "both"])
async def test_the_first_request_to_a_new_backend_is_already_protected(world, spec, type):
    async with world.traffic("shop", "/admin") as answers:
        await route_to_admin(world, backend_config("bc", **spec), guarded(type=type))
        first = await world.until_serves("shop", "admin", "/admin")
    assert not exposed(answers)
    assert (first.iap, bool(first.security_policy)) == ("iap" in spec, "securityPolicy" in spec)


async def test_a_missing_policy_answers_404_until_it_exists(world):
    config = backend_config("bc", securityPolicy={"name": "late"})
    async with world.traffic("shop", "/admin") as answers:
        await route_to_admin(world, config, guarded())
        await world.until_warned("shop", "late")
        await world.until_serves("shop", 404, "/admin")
        assert (await world.request("shop")).status == 200
        world.cloud.hand.create("global/securityPolicies/late")
        await world.until_serves("shop", "admin", "/admin")
    assert not exposed(answers)


@pytest.mark.parametrize(
    "config",
    [
        [],
        [backend_config("bc", timeoutSec=-1, **IAP)],
        [
            backend_config(
                "bc", iap={"enabled": True, "oauthclientCredentials": {"secretName": "x"}}
            )
        ],
        [backend_config("bc", cdn={"enabled": True}, **IAP)],
    ],
    ids=["missing", "invalid", "no secret", "with cdn"],
)
async def test_a_new_backend_with_an_unusable_config_answers_404(world, config):
    await route_to_admin(world, config, guarded())
    await world.until_warned("shop", "InvalidBackendConfig")
    await settle(world)
    assert (await world.request("shop", "/admin")).status == 404
    assert (await world.request("shop")).status == 200
    await world.apply(backend_config("bc", **IAP))
    assert (await world.until_serves("shop", "admin", "/admin")).iap


async def test_a_crash_before_the_policy_is_set_exposes_nothing_even_if_the_config_goes(world):
    def crash(call):
        if call.method == "insert" and "backendServices" in call.path and "admin" in call.path:
            first.kill()

    first = world.controller
    world.cloud.before_call.append(crash)
    async with world.traffic("shop", "/admin") as answers:
        await route_to_admin(world, backend_config("bc", **ARMOR), guarded())
        await world.until(first.task.done)
        await world.delete("BackendConfig", "bc")
        await world.start_controller()
        await world.until_serves("shop", 404, "/admin")
    assert backend(world, "admin")
    assert not exposed(answers)


async def test_the_staging_host_leads_to_a_backend_only_once_it_is_protected(world):
    world.cloud.quirks, world.cloud.delays = Quirks(probes_need_rule=True), Delays(health=20)
    with world.cloud.faults.hold(method="setSecurityPolicy") as hold:
        await world.apply(backend_config("bc", **ARMOR), guarded(), ingress("shop", {"/": "admin"}))
        await world.until(lambda: hold.hits)
        await asyncio.sleep(200)
        assert "admin" not in str(only(world, "urlMaps"))
    await world.until(lambda: "staging" in str(only(world, "urlMaps")))
    assert backend(world, "admin")["securityPolicy"]


async def test_a_live_backend_gains_protection_without_dropping_a_request(world):
    await route_to_admin(world, backend_config("bc"), guarded())
    await settle(world)
    async with world.traffic("shop", "/admin") as answers:
        await world.apply(backend_config("bc", **ARMOR, **IAP))
        await settle(world)
    assert not failures(answers)
    assert (answers[-1].iap, answers[-1].security_policy) == (True, "armor")


@pytest.mark.parametrize("fault", ["refused", "stuck"])
async def test_a_live_backend_that_cannot_be_protected_loses_its_routes(world, fault):
    await route_to_admin(world, backend_config("bc"), guarded())
    await settle(world)
    faults, call = world.cloud.faults, {"method": "setSecurityPolicy"}
    refused = fault == "refused"
    with faults.fail(errors.forbidden(), times=None, **call) if refused else faults.hold(**call):
        await world.apply(backend_config("bc", **ARMOR))
        await world.until_serves("shop", 404, "/admin", timeout=15 if refused else 135)
    assert (await world.until_serves("shop", "admin", "/admin")).security_policy == "armor"


@pytest.mark.parametrize(("old", "new"), [(IAP, ARMOR), (ARMOR, IAP)], ids=["to armor", "to iap"])
async def test_swapping_one_protection_for_the_other_leaves_no_gap(world, old, new):
    await route_to_admin(world, backend_config("bc", **old), guarded())
    await settle(world)
    async with world.traffic("shop", "/admin") as answers:
        await world.apply(backend_config("bc", **new))
        await settle(world)
    assert not exposed(answers) and not failures(answers)
    assert (answers[-1].iap, bool(answers[-1].security_policy)) == (new is IAP, new is ARMOR)


@pytest.mark.parametrize("spec", [{}, {"securityPolicy": {"name": ""}}], ids=["removed", "empty"])
async def test_the_policy_is_detached_when_the_config_drops_it(world, spec):
    await route_to_admin(world, backend_config("bc", **ARMOR), guarded())
    await settle(world)
    await world.apply(backend_config("bc", **spec))
    await settle(world)
    assert "securityPolicy" not in backend(world, "admin")


@pytest.mark.parametrize(
    ("cls", "spec"),
    [("gce-internal", ARMOR), ("gce-regional-external", ARMOR), ("gce-regional-external", IAP)],
)
async def test_protection_that_a_class_cannot_give_answers_404(world, cls, spec):
    await world.apply(backend_config("bc", **spec), guarded())
    await world.apply(ingress("inner", default="admin", cls=cls))
    await world.until_warned("inner", "not available")
    await settle(world)
    assert (await world.request("inner")).status == 404


@pytest.mark.parametrize(
    ("spec", "protected"),
    [
        (ARMOR, True),
        (IAP, True),
        ({"securityPolicy": {"name": ""}}, False),
        ({"iap": {"enabled": False}}, False),
    ],
    ids=["armor", "iap", "armor off", "iap off"],
)
async def test_protection_set_by_hand_holds_a_route_until_a_config_speaks(world, spec, protected):
    await route_to_admin(world, app("admin", type="NodePort"))
    await settle(world)
    old, hand = backend_path(world, "admin"), world.cloud.hand
    if "iap" in spec:
        hand.edit(old, IAP)
    else:
        policy = hand.get("global/securityPolicies/armor")["selfLink"]
        hand.call(old, "setSecurityPolicy", {"securityPolicy": policy})
    await asyncio.sleep(SYNC_PERIOD)
    async with world.traffic("shop", "/admin", every=1) as answers:
        await world.apply(service("admin", type="NodePort", neg=True))
        await world.until_warned("shop", "ProtectionNotCarried")
        await asyncio.sleep(400)
    assert not exposed(answers) and not failures(answers)

    await world.apply(backend_config("bc", **spec))
    await world.apply(service("admin", type="NodePort", neg=True, backend_config="bc"))
    await world.until(lambda: not hand.get(old))
    answer = await world.request("shop", "/admin")
    assert (answer.status, not exposed([answer])) == (200, protected)
