"""A mistake never opens a backend, and never takes down one that is protected."""

import asyncio
import json

import pytest

from fakegce import Latency, errors
from glbc.diagnose.status.report import read_status
from glbc.sim.objects import (
    app,
    backend_config,
    deployment,
    frontend_config,
    ingress,
    secret,
    service,
)
from tests.controllers.features.reading import backend, backend_path
from tests.controllers.mistakes.stories import (
    CONFIG,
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

NO_SECRET = {"iap": {"enabled": True, "oauthclientCredentials": {"secretName": "oauth"}}}
TWO_HOSTS = ingress("shop", {"/": "web", "admin.example.com/": "web"})


def by_port(key, config="bc", port="http"):
    ports = [{"name": port, "port": 80, "targetPort": 8080}]
    return service("web", ports=ports, annotations={CONFIG: json.dumps({"ports": {key: config}})})


@pytest.fixture
async def world(world):
    for name in ("old", "new"):
        world.cloud.hand.create(f"global/securityPolicies/{name}")
    return world


async def serve_with(world, **spec):
    web = service("web", backend_config="bc")
    await serve(world, backend_config("bc", **spec), web, deployment("web"), SHOP)


@pytest.mark.parametrize(
    "mistake",
    [
        by_port("http", port="web"),
        by_port("8080"),
        service("web", annotations={"cloud.google.com/backendconfig": '{"default": "bc"}'}),
        service("web", annotations={CONFIG: '{"Default": "bc", "ports": {"http": ""}}'}),
    ],
    ids=["port renamed", "key for no port", "annotation misspelt", "member misspelt"],
)
async def test_a_live_backend_keeps_its_settings_when_its_config_is_lost(world, status, mistake):
    config = backend_config("bc", timeoutSec=90, **IAP)
    await serve(world, config, by_port("http"), deployment("web"), SHOP)
    answers = await under_traffic(world, mistake, seconds=700)
    assert {(each.status, each.iap) for each in answers} == {(200, True)}
    assert backend(world)["timeoutSec"] == 90
    assert await told(world) == ["InvalidAnnotation"]
    assert (await status(world)).state == "failing"
    assert await synced_count(world) == 1

    await world.apply(by_port("http"))
    await world.until(lambda: _synced_again(world))


async def _synced_again(world):
    return await synced_count(world) == 2


async def test_a_renamed_port_keeps_its_protocol(world):
    def web(name):
        ports = [{"name": name, "port": 80, "targetPort": 8080}]
        protocols = {"cloud.google.com/app-protocols": '{"tls": "HTTPS"}'}
        return service("web", ports=ports, annotations=protocols)

    await serve(world, web("tls"), deployment("web", protocol="HTTPS"), SHOP)
    assert statuses(await under_traffic(world, web("secure"))) == {200}
    await world.until_warned("shop", '"tls" matches no TCP port', timeout=0)


@pytest.mark.parametrize(("spec", "code"), [(IAP, 404), ({"timeoutSec": 5}, 200)])
async def test_a_new_backend_is_closed_if_the_config_that_missed_protects(world, plan, spec, code):
    manifests = backend_config("bc", **spec), by_port("8080"), deployment("web"), SHOP
    await world.apply(*manifests)
    await asyncio.sleep(SETTLE)
    assert (await world.request("shop")).status == code
    assert await told(world) == ["InvalidAnnotation"]
    exit_code, report = plan(*manifests)
    assert exit_code == 1 and '"8080" matches no TCP port' in report["text"]


async def test_iap_without_its_secret_closes_a_live_backend_until_the_secret_comes(world):
    await serve_with(world)
    answers = await under_traffic(world, backend_config("bc", **NO_SECRET), TWO_HOSTS)
    assert statuses(answers[20:]) == {404}
    assert (await world.request("shop", "admin.example.com/")).status == 404
    await world.apply(secret("oauth", {"client_id": "id", "client_secret": "hush"}))
    assert (await world.until_serves("shop", "web")).iap


async def test_a_secret_that_is_applied_just_after_its_config_costs_no_request(world):
    await serve_with(world)
    async with world.traffic("shop", every=1) as answers:
        await world.apply(backend_config("bc", **NO_SECRET))
        await asyncio.sleep(2)
        await world.apply(secret("oauth", {"client_id": "id", "client_secret": "hush"}))
        await asyncio.sleep(SETTLE)
    assert statuses(answers) == {200} and answers[-1].iap


@pytest.mark.parametrize(
    "mistake", [{"timeoutSec": -1}, {"timeoutSecs": 5}, {"cdn": {"enabled": True}}]
)
async def test_protection_is_applied_although_another_section_is_invalid(world, mistake):
    await serve_with(world, cdn={"enabled": True})
    answers = await under_traffic(world, backend_config("bc", **IAP, **armor("new"), **mistake))
    assert statuses(answers) == {200}
    assert (answers[-1].iap, answers[-1].security_policy) == (True, "new")


async def test_iap_and_cloud_armor_are_judged_each_on_its_own(world):
    await serve_with(world, **armor("old"))
    answers = await under_traffic(world, backend_config("bc", **NO_SECRET, **armor("new")))
    assert answers[-1].status == 404
    assert backend(world)["securityPolicy"].endswith("/new")

    await under_traffic(world, backend_config("bc", **IAP, **armor("new")))
    answers = await under_traffic(world, backend_config("bc", **NO_SECRET, **armor("old")))
    assert statuses(answers) == {200}
    assert (answers[-1].iap, answers[-1].security_policy) == (True, "old")


@pytest.mark.parametrize("seconds", [35, 100])
@pytest.mark.parametrize(
    ("before", "after"),
    [({}, IAP | armor("new")), (armor("old"), armor("new") | {"timeoutSec": 60})],
    ids=["add", "swap"],
)
async def test_no_request_gets_404_while_protection_makes_progress(world, before, after, seconds):
    await serve_with(world, **before)
    world.cloud.latency = Latency(2, {"backendServices": seconds})
    answers = await under_traffic(world, backend_config("bc", **after), seconds=4 * seconds)
    assert statuses(answers) == {200}
    assert (answers[-1].iap, answers[-1].security_policy) == ("iap" in after, "new")
    assert await told(world) == []


async def test_a_passing_fault_of_the_cloud_does_not_close_a_backend_that_gains_iap(world):
    await serve_with(world)
    world.cloud.faults.fail(errors.internal(), where="operation", collection="backendServices")
    answers = await under_traffic(world, backend_config("bc", **IAP))
    assert statuses(answers) == {200} and answers[-1].iap


async def test_after_a_failed_swap_the_old_policy_serves_in_new_zones_too(make_world, status):
    world = await make_world(nodes=2)
    world.cloud.hand.create("global/securityPolicies/old")
    await world.start_controller()
    await serve_with(world, **armor("old"))
    answers = await under_traffic(world, backend_config("bc", **armor("nwe")), TWO_HOSTS)
    assert {(each.status, each.security_policy) for each in answers} == {(200, "old")}
    assert (await world.request("shop", "admin.example.com/")).status == 404
    await world.until_warned("shop", "the old policy stays", timeout=0)
    assert (await status(world)).state == "failing"

    await world.add_node()
    await world.apply(deployment("web", zone=world.cloud.zones[2], gate=True))
    await world.until_rolled_out("web", timeout=60)


async def test_a_policy_that_was_attached_just_before_a_crash_can_be_withdrawn(world):
    await serve_with(world)
    first = world.controller
    world.cloud.before_call.append(lambda call: call.method == "setSecurityPolicy" and first.kill())
    await world.apply(backend_config("bc", **armor("new")))
    await world.until(lambda: backend(world).get("securityPolicy"))
    await world.apply(backend_config("bc"))
    await world.start_controller()
    await world.until(lambda: not backend(world).get("securityPolicy"))


async def test_a_policy_set_by_hand_outlasts_one_that_was_never_attached(world):
    await serve_with(world)
    link = world.cloud.hand.get("global/securityPolicies/old")["selfLink"]
    world.cloud.hand.call(backend_path(world, "web"), "setSecurityPolicy", {"securityPolicy": link})
    await asyncio.sleep(600)
    await under_traffic(world, backend_config("bc", **armor("nwe")))
    answers = await under_traffic(world, backend_config("bc"))
    assert {(each.status, each.security_policy) for each in answers} == {(200, "old")}


async def test_a_config_that_has_yet_to_arrive_opens_no_new_route(world):
    await serve(world, app("web"), SHOP)
    answers = await under_traffic(world, service("web", backend_config="late"), TWO_HOSTS)
    assert statuses(answers) == {200}
    assert (await world.request("shop", "admin.example.com/")).status == 404


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"IAP": {"enabled": True}}, ["spec.IAP", "did you mean iap?"]),
        ({"iap": {"enable": True}}, ["spec.iap.enable", "did you mean enabled?"]),
        ({"cdn": {"enabled": False} | IAP}, ["spec.cdn.iap", "indentation"]),
        (
            {"securitypolicy": {"name": "new"}, "timeoutSecs": 60},
            ["did you mean securityPolicy?", "did you mean timeoutSec?"],
        ),
    ],
)
async def test_a_misspelt_field_is_an_error_with_its_nearest_match(world, plan, spec, named):
    manifests = backend_config("bc", **spec), service("web", backend_config="bc"), deployment("web")
    await world.apply(*manifests, SHOP)
    await asyncio.sleep(SETTLE)
    assert (await world.request("shop")).status == 404
    code, report = plan(*manifests, SHOP)
    for text in named:
        assert code == 1 and text in report["text"]
        await world.until_warned("shop", text, timeout=0)


def test_a_section_beside_the_spec_is_an_error(plan):
    config = backend_config("bc") | IAP
    code, report = plan(config, service("web", backend_config="bc"), SHOP)
    assert code == 1 and "did you mean spec.iap?" in report["text"]


async def test_a_redirect_applies_although_the_rest_of_its_config_is_misspelt(world):
    config = frontend_config("fc", redirectToHttps={"enabled": True}, sslpolicy="modern")
    await world.apply(config, app("web"), ingress("shop", {"/": "web"}, frontend_config="fc"))
    await world.until_serves("shop", 301)
    await world.until_warned("shop", "did you mean sslPolicy?")


async def test_an_annotation_on_the_wrong_object_closes_new_routes(world, plan, connect):
    misplaced = ingress("shop", {"/": "web"}, annotations={CONFIG: '{"default": "bc"}'})
    manifests = backend_config("bc", **IAP), app("web"), misplaced
    await world.apply(*manifests)
    await asyncio.sleep(SETTLE)
    assert (await world.request("shop")).status == 404
    await world.until_warned("shop", "belongs on a Service", timeout=0)
    code, report = plan(*manifests)
    assert code == 1 and "belongs on a Service" in report["text"]
    assert {route["service"] for route in report["load_balancers"][0]["routes"]} == {None}
    assert "BackendConfig default/bc: spec.iap: no Service's port uses" in report["text"]
    assert any("protects nothing" in each for each in (await read_status(*connect(world))).notes)

    await world.apply(service("web", backend_config="bc"))
    assert (await world.until_serves("shop", "web")).iap


@pytest.mark.parametrize(
    "key",
    [
        "cloud.google.com/backendconfig",
        "cloud.google.com/BackendConfig",
        "cloud.gogle.com/backend-config",
        "networking.gke.io/backend-config",
    ],
)
async def test_a_misspelt_key_that_names_protection_closes_a_new_backend(world, key):
    web = service("web", annotations={key: '{"default": "bc"}'})
    await world.apply(backend_config("bc", **IAP), web, deployment("web"), SHOP)
    await world.until_warned("shop", f"rename it to {CONFIG}")
    await asyncio.sleep(SETTLE)
    assert (await world.request("shop")).status == 404


async def test_misspelt_frontend_keys_count_as_unreadable(world):
    misspelt = {
        "kubernetes.io/ingress.allowHTTP": "false",
        "networking.gke.io/v1.FrontendConfig": "fc",
        "kubernetes.io/ingress.global-static-ip": "mine",
    }
    await world.apply(app("web"), ingress("shop", {"/": "web"}, annotations=misspelt))
    await asyncio.sleep(SETTLE)
    assert not world.cloud.hand.resources("forwardingRules")
    assert not world.cloud.hand.resources("addresses")
    for right in ("allow-http", "v1beta1.FrontendConfig", "global-static-ip-name"):
        await world.until_warned("shop", right, timeout=0)


@pytest.mark.parametrize(
    "key", ["kubernetes.io/ingress-class", "kubernetes.io/ingressClassName", "ingressClassName"]
)
async def test_a_misspelt_class_key_makes_no_internal_ingress_public(world, key):
    misspelt = {key: "gce-internal"}
    await serve(world, app("web"), ingress("shop", {"/": "web"}, cls="gce-internal"))
    shop, blog = (ingress(name, {"/": "web"}, annotations=misspelt) for name in ("shop", "blog"))
    assert statuses(await under_traffic(world, shop, blog)) == {200}
    assert not [path for path in world.leftovers() if path.startswith("global/forwardingRules")]
    assert await told(world, "blog") == ["InvalidAnnotation"]


def test_the_keys_of_other_tools_are_no_near_misses(plan):
    on_service = (
        "cloud.google.com/load-balancer-type",
        "cloud.google.com/l4-rbs",
        "cloud.google.com/network-tier",
        "controller.autoneg.dev/neg",
        "networking.gke.io/load-balancer-type",
        "networking.gke.io/weighted-load-balancing",
        "service.kubernetes.io/backend-service",
        "service.kubernetes.io/topology-mode",
        "prometheus.io/scrape",
    )
    on_ingress = (
        "acme.cert-manager.io/http01-ingress-class",
        "cert-manager.io/cluster-issuer",
        "external-dns.alpha.kubernetes.io/hostname",
        "ingress.gcp.kubernetes.io/instance-groups",
        "kubernetes.io/tls-acme",
        "kubernetes.io/description",
        "meta.helm.sh/release-name",
    )
    code, report = plan(
        service("web", annotations=dict.fromkeys(on_service, "x")),
        ingress("shop", {"/": "web"}, annotations=dict.fromkeys(on_ingress, "x")),
    )
    assert (code, report["problems"]) == (0, [])


async def test_a_backend_whose_routes_cannot_be_closed_is_emptied_instead(world):
    await serve(world, app("web"), ingress("shop", default="web"))
    world.cloud.faults.fail(errors.quota_exceeded(), times=None, method="insert")
    guarded = backend_config("bc", **NO_SECRET), service("web", backend_config="bc")
    answers = await under_traffic(world, *guarded, seconds=700)
    assert statuses(answers[140:]) == {502}
    await world.apply(secret("oauth", {"client_id": "id", "client_secret": "hush"}))
    assert (await world.until_serves("shop", "web")).iap


async def test_a_node_port_that_passes_to_a_protected_port_closes_its_old_route(world):
    def web(public, private):
        ports = [
            {"name": "a", "port": 80, "targetPort": 8080, "nodePort": public},
            {"name": "b", "port": 81, "targetPort": 9090, "nodePort": private},
        ]
        annotations = {CONFIG: '{"ports": {"b": "bc"}}'}
        return service("web", type="NodePort", ports=ports, annotations=annotations)

    pods = deployment("web", ports={"a": 8080, "b": 9090})
    await serve(world, backend_config("bc", **IAP), web(30001, 30002), pods, SHOP)
    answers = await under_traffic(world, web(30003, 30001))
    assert not any("30001" in each.backend_service for each in answers[10:])
    assert answers[-1].status == 200


async def test_an_earlier_frontend_that_a_users_own_rule_leads_to_closes_too(world):
    await serve(world, app("web"), SHOP)
    (proxy,) = world.cloud.hand.resources("targetHttpProxies").values()
    rule = {"target": proxy["selfLink"], "portRange": "80-80", "loadBalancingScheme": "EXTERNAL"}
    ip = world.cloud.hand.create("global/forwardingRules/mine", rule)["IPAddress"]
    await serve(world, ingress("shop", {"/": "web"}, cls="gce-internal"))
    assert (await world.request("shop", ip=ip)).status == 200
    await world.apply(backend_config("c", **armor("missing")), service("web", backend_config="c"))
    await asyncio.sleep(80)
    assert (await world.request("shop", ip=ip)).status == 404
