"""A route that serves stays where it is until its successor is good."""

import asyncio

import pytest

from fakegce import errors
from glbc.sim.objects import app, backend_config, deployment, ingress, pod, service
from glbc.sim.world import DEFAULT_BACKEND
from tests.controllers.features.reading import backend, endpoints
from tests.controllers.mistakes.stories import (
    IAP,
    SETTLE,
    SHOP,
    armor,
    serve,
    statuses,
    synced_count,
    told,
    under_traffic,
)

TO_NEXT = ingress("shop", {"/": "next"})
OWN_404 = app("glbc-system/glbc-default-backend", status=404, paths={"/healthz": 200})
CHALLENGE = "shop.example.com/.well-known/acme-challenge/token"


def answered_by(world, answers, name):
    return {each.pod for each in answers} <= set(world.pods(name)) and statuses(answers) == {200}


@pytest.mark.parametrize(
    "broken",
    [app("next", probe="/ready", ready=False, status=503), [service("next")]],
    ids=["never ready", "no pods"],
)
async def test_a_path_stays_until_its_new_service_is_healthy(world, status, broken):
    await serve(world, app("web"), SHOP)
    assert answered_by(world, await under_traffic(world, broken, TO_NEXT, seconds=700), "web")
    assert await told(world) == ["SwitchTimeout"]
    assert await synced_count(world) == 1
    assert (await status(world)).state == "failing"

    await world.controller.stop()
    await world.start_controller()
    assert answered_by(world, await under_traffic(world, seconds=400), "web")
    answers = await under_traffic(world, deployment("next", probe="/ready"))
    assert statuses(answers) == {200} and answered_by(world, answers[-1:], "next")
    assert (await status(world)).state == "ready"


async def test_it_stays_too_if_the_ingress_already_routes_to_the_unhealthy_service(world):
    await serve(
        world, app("web"), app("next", status=503), ingress("shop", {"/": "web", "/n": "next"})
    )
    assert answered_by(world, await under_traffic(world, TO_NEXT, seconds=400), "web")


@pytest.mark.parametrize(
    "mistake",
    [
        [app("next"), ingress("shop", {"/": "next:81"})],
        [service("next", backend_config="missing"), deployment("next"), TO_NEXT],
        [service("next", target=80), deployment("next", probe="/ready"), TO_NEXT],
    ],
    ids=["no such port", "missing config", "wrong targetPort"],
)
async def test_it_stays_while_its_new_backend_has_a_mistake(world, mistake):
    await serve(world, app("web"), SHOP)
    assert answered_by(world, await under_traffic(world, *mistake, seconds=700), "web")
    assert await told(world)


async def test_it_stays_while_the_cloud_refuses_or_delays_its_new_backend(world):
    await serve(world, app("web"), app("next"), app("api"), SHOP)
    faults = world.cloud.faults
    faults.fail(errors.quota_exceeded(), times=None, method="insert", path="*Services/*next*")
    faults.hold(method="insert", path="*Services/*api*")
    moved = ingress("shop", {"/": "next", "/api": "api"})
    assert answered_by(world, await under_traffic(world, moved, seconds=700, url="/api"), "web")
    assert answered_by(world, [await world.request("shop")], "web")


async def test_it_moves_once_the_old_backend_is_no_better(world):
    await serve(world, app("web"), SHOP)
    await under_traffic(world, app("next", status=503), TO_NEXT, seconds=400)
    await world.apply(deployment("web", 0))
    await world.until(lambda: not backend(world, "web"))


async def test_a_renamed_service_costs_no_request(world):
    await serve(world, app("web"), SHOP)
    async with world.traffic("shop", every=1) as answers:
        world.cloud.latency = world.cloud.latency.__class__(2, {"backendServices": 100})
        await world.apply(service("next", app="web"), TO_NEXT)
        await world.delete("Service", "web")
        await asyncio.sleep(400)
    assert statuses(answers) == {200} and "next" in answers[-1].backend_service


async def test_a_backend_that_a_route_stays_on_still_gains_protection(world):
    await serve(world, app("web"), SHOP)
    await under_traffic(world, service("next"), TO_NEXT)
    answers = await under_traffic(
        world, backend_config("bc", **IAP), service("web", backend_config="bc")
    )
    assert statuses(answers) == {200} and answers[-1].iap


async def test_a_route_that_asks_for_protection_does_not_stay_open_for_good(world):
    await serve(world, app("web"), SHOP)
    guarded = service("next", backend_config="bc"), deployment("next", status=503)
    answers = await under_traffic(
        world, backend_config("bc", **IAP), *guarded, TO_NEXT, seconds=400
    )
    assert (answers[-1].status, answers[-1].iap) == (502, True)


def selecting(name):
    return service("web", app=name)


async def test_a_selector_switch_costs_no_request(world):
    await serve(world, selecting("blue"), deployment("blue", 2), deployment("green", 2), SHOP)
    answers = await under_traffic(world, selecting("green"), seconds=60)
    assert statuses(answers) == {200} and answered_by(world, answers[-20:], "green")
    assert len(endpoints(world, "web")) == 2


async def test_a_selector_switch_that_changes_the_probe_costs_no_request(world):
    blue = deployment("blue", 2, probe="/blue", paths={"/green": 404})
    green = deployment("green", 2, probe="/green", paths={"/blue": 404})
    await serve(world, selecting("blue"), blue, green, SHOP)
    answers = await under_traffic(world, selecting("green"))
    assert statuses(answers) == {200} and answered_by(world, answers[-20:], "green")


@pytest.mark.parametrize(
    "mistake",
    [
        [deployment("green", status=503), selecting("green")],
        [deployment("green", ready=False), selecting("green")],
        [service("web", app="blue", target=9999)],
    ],
    ids=["unhealthy pods", "unready pods", "wrong targetPort"],
)
async def test_the_last_healthy_endpoints_stay_while_their_pods_run(world, status, mistake):
    await serve(world, selecting("blue"), deployment("blue", 2), SHOP)
    assert answered_by(world, await under_traffic(world, *mistake, seconds=700), "blue")
    assert await told(world, "web", "Service") == ["SwitchTimeout"]
    assert (await status(world)).state == "failing"
    addresses = {each["ipAddress"] for each in endpoints(world, "web") if each["port"] == 8080}
    await world.apply(deployment("blue", 0))
    await asyncio.sleep(10)
    assert {each["ipAddress"] for each in endpoints(world, "web")} < addresses or not endpoints(
        world, "web"
    )


@pytest.mark.parametrize(
    "change", [selecting("nothing"), deployment("web", 0, drain=60)], ids=["emptied", "scaled to 0"]
)
async def test_emptying_a_service_takes_effect_at_once(world, change):
    await serve(world, app("web", 2, drain=60), SHOP)
    await world.apply(change)
    await world.until_serves("shop", 502, timeout=7)


@pytest.mark.parametrize(
    "probe",
    [
        {"exec": {"command": ["check"]}},
        {"tcpSocket": {"port": 8080}},
        {"grpc": {"port": 8080}},
        None,
    ],
    ids=["exec", "tcp", "grpc", "none"],
)
async def test_a_pod_that_is_not_ready_gets_no_request(world, probe):
    await serve(world, app("web"), pod("bad", app="web", probe=probe), SHOP)
    await world.apply(pod("bad", app="web", probe=probe, ready=False))
    await asyncio.sleep(10)
    assert "bad" not in {each.pod for each in await under_traffic(world, seconds=30)}

    published = service("web")
    published["spec"]["publishNotReadyAddresses"] = True
    assert "bad" in {each.pod for each in await under_traffic(world, published, seconds=60)}


async def test_nor_does_one_whose_probe_a_config_overrides(world):
    config = backend_config("bc", healthCheck={"requestPath": "/alive"})
    bad = pod("bad", app="web", probe="/ready", ready=False, paths={"/ready": 503})
    await serve(world, config, service("web", backend_config="bc"), deployment("web"), bad, SHOP)
    assert "bad" not in {each.pod for each in await under_traffic(world, seconds=30)}


@pytest.mark.parametrize("host", ["", "*.example.com"], ids=["hostless", "wildcard"])
async def test_a_host_named_only_for_a_challenge_keeps_its_routes(world, host):
    rules, url = {f"{host}/": "web"}, "shop.example.com/"
    await serve(world, app("web"), app("solver"), ingress("shop", rules), url=url)
    challenged = ingress("shop", rules, {f"~{CHALLENGE}": "solver"})
    assert answered_by(world, await under_traffic(world, challenged, url=url), "web")
    await world.until_serves("shop", "solver", CHALLENGE, timeout=0)


async def test_a_404_service_that_reappears_takes_over_only_when_it_is_healthy(world):
    await world.delete("Service", DEFAULT_BACKEND)
    await serve(world, OWN_404, app("web"), ingress("shop", {"/web": "web"}), url="/web")
    answers = await under_traffic(world, service(DEFAULT_BACKEND, type="NodePort"))
    assert statuses(answers) == {404} and "default-http-backend" in answers[-1].pod
    assert await told(world) == []


async def test_a_missing_404_service_is_reported(make_world, status):
    world, flag = await make_world(), "--default-backend-service=default/missing"
    await world.start_controller(flag)
    await serve(world, app("web"), ingress("shop", {"/web": "web"}), url="/web")
    await world.until_warned("shop", "default/missing", timeout=0)
    assert await told(world) == ["NoDefaultBackend"]
    assert (await status(world, "shop", flag)).state == "failing"


@pytest.mark.parametrize("spare", [True, False])
async def test_cloud_armor_on_the_404_service_gives_404_or_says_why_not(world, status, spare):
    world.cloud.hand.create("global/securityPolicies/armor")
    guarded = service(DEFAULT_BACKEND, type="NodePort", backend_config="bc")
    await world.apply(backend_config("kube-system/bc", **armor("armor")), guarded, OWN_404 * spare)
    await world.apply(app("web"), ingress("shop", {"/web": "web"}, cls="gce-internal"))
    await asyncio.sleep(SETTLE)
    assert (await world.request("shop")).status == (404 if spare else 503)
    assert (await status(world)).state == ("ready" if spare else "failing")
    assert ["securityPolicy" in each["message"] for each in await world.warnings("shop")] == [
        True
    ] * (not spare)


async def test_a_selector_that_is_applied_just_before_its_deployment_costs_no_request(world):
    await serve(world, selecting("blue"), deployment("blue"), SHOP)
    answers = await under_traffic(world, selecting("green"), seconds=1)
    answers += await under_traffic(world, deployment("green", startup=10), seconds=60)
    assert statuses(answers) == {200} and answered_by(world, answers[-5:], "green")


async def test_a_mistyped_port_does_not_keep_a_route_open_that_asks_for_protection(world):
    await serve(world, app("web"), SHOP)
    guarded = backend_config("bc", **IAP), service("next", backend_config="bc"), deployment("next")
    answers = await under_traffic(world, *guarded, ingress("shop", {"/": "next:81"}))
    assert statuses(answers[20:]) == {404}
