"""cert-manager with its defaults: a solver Ingress joins the load balancer that serves its host."""

import asyncio
import json

import pytest

from fakegce import Delays, uniform
from glbc.diagnose.plan.files import ANY_CLUSTER, plan_files
from glbc.diagnose.status.report import read_status
from glbc.model.identity import Identity
from glbc.settings import parse_settings
from glbc.sim.neg_controller import NegController
from glbc.sim.objects import (
    app,
    deployment,
    frontend_config,
    ingress,
    namespace,
    service,
    shared_class,
    tls_secret,
)
from kubeloop.api import Key
from tests.controllers.features.reading import ALLOW_HTTP, failures
from tests.controllers.features.test_gke_groups import exposed
from tests.controllers.shared.teams import restart, warned, who

HOST, PATH = "shop.example.com", "/.well-known/acme-challenge/t0-K_en"
HOME, CHALLENGE = f"{HOST}/", HOST + PATH
LABELS = {"acme.cert-manager.io/http01-solver": "true"}
ADMITS_ALL = {"nginx.ingress.kubernetes.io/whitelist-source-range": "0.0.0.0/0,::/0"}
SOLVER = "default/solver"
on_either_kind = pytest.mark.parametrize("cls", ["gce", "public"])


@pytest.fixture
async def world(make_world):
    world = await make_world(latency=uniform(1))
    world.cloud.delays = Delays(health=5, propagation=3, activation=20)
    await world.apply(namespace("other"), shared_class("public"), app("web"))
    await world.apply(app("glbc-system/glbc-default-backend"))
    await world.apply(frontend_config("https", redirectToHttps={"enabled": True}))
    await world.start_controller()
    return world


def labelled(manifest):
    manifest["metadata"]["labels"] = LABELS
    return manifest


def solver(ref="solver", cls=None, rules=None, pod=(), **options):
    """The pod, Service and Ingress that cert-manager makes, in its order."""
    rules = rules or {f"={CHALLENGE}": f"{ref.rpartition('/')[2]}:8089"}
    return [
        deployment(ref, ports={"http": 8089}, **dict(pod)),
        service(ref, type="NodePort", port=8089, target=8089),
        labelled(ingress(ref, rules, class_name=cls, annotations=ADMITS_ALL, **options)),
    ]


def shop(cls, rules=None, ref="shop", **options):
    return ingress(ref, {HOME: "web"} if rules is None else rules, class_name=cls, **options)


async def open_shop(world, cls, rules=None, **options):
    await world.apply(shop(cls, rules, **options))
    await world.until_serves("shop", "web", HOME)


async def open_secure_shop(world, cls, **options):
    options = {"tls": {"tls": [HOST]}, "frontend_config": "https"} | options
    await world.apply(tls_secret("tls", HOST), shop(cls, **options))
    await world.until_serves("shop", "web", f"https://{HOME}")
    await asyncio.sleep(60)


async def states(world, connect):
    return {each.ingress: each.state for each in (await read_status(*connect(world))).ingresses}


async def clean_up(world):
    for kind in ("Deployment", "Service", "Ingress"):
        await world.delete(kind, "solver")
        await asyncio.sleep(2)


@pytest.mark.parametrize("cls", ["gce", "gce-internal", "glbc", "glbc-regional-external", "public"])
async def test_a_first_certificate_is_issued_behind_a_redirect(world, cls):
    await world.apply(shop(cls, tls={"tls": [HOST]}, frontend_config="https"), solver(cls=cls))
    await world.until_serves("shop", "solver", CHALLENGE)
    assert await who(world, "shop", HOME) in (301, 308)
    assert await who(world, "shop", f"{CHALLENGE}2") in (301, 308)
    seen = await world.kube.get("Ingress", "solver")
    assert not seen["metadata"].get("finalizers") and not await world.address("solver")

    await world.apply(tls_secret("tls", HOST))
    await clean_up(world)
    await world.until_serves("shop", "web", f"https://{HOME}")
    assert await warned(world) == {"default/shop": {"InvalidCertificate"}}


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        ("gce", {}),
        ("glbc-internal", {}),
        ("public", {}),
        ("public", {"annotations": {ALLOW_HTTP: "false"}, "frontend_config": None}),
    ],
)
async def test_a_renewal_drops_nothing_exposes_nothing_and_leaves_nothing(world, cls, options):
    await open_secure_shop(world, cls, **options)
    before, closed = world.leftovers(), await who(world, "shop", CHALLENGE)
    async with (
        world.traffic("shop", f"https://{HOME}", every=0.5) as visits,
        world.traffic("shop", CHALLENGE, every=0.5) as checks,
    ):
        await world.apply(solver(cls=cls, pod={"startup": 30}))
        await world.until_serves("shop", "solver", CHALLENGE)
        await restart(world)
        assert await who(world, "shop", CHALLENGE) == "solver"
        await clean_up(world)
        await world.until_serves("shop", closed, CHALLENGE)
    assert not failures(visits)
    assert not {each.pod for each in checks} & {*world.pods("web")}
    await world.until(lambda: world.leftovers() == before, 1200, explain=world.leftovers)
    assert await warned(world) == {}


@pytest.mark.parametrize(
    ("cls", "solvers_class"), [("public", None), ("glbc", "gce"), ("gce", "public")]
)
async def test_the_solver_may_name_any_class_of_ours(world, cls, solvers_class):
    await open_shop(world, cls)
    await world.apply(solver(cls=solvers_class))
    await world.until_serves("shop", "solver", CHALLENGE)
    assert await warned(world) == {}


async def test_another_controllers_solver_is_left_alone(world):
    await open_shop(world, "gce")
    await world.apply(solver(cls="nginx"))
    assert await warned(world) == {}
    assert await who(world, "shop", CHALLENGE) == "web"


@pytest.mark.parametrize("cls", ["gce", "glbc-internal", "public"])
@pytest.mark.parametrize("rules", [{"*.example.com/": "web"}, {"/": "web"}, {}])
async def test_a_wider_rule_carries_the_challenge_and_keeps_the_host(world, cls, rules):
    grants = (
        [{"host": "*.example.com", "namespaces": ["default"]}] if "*.example.com/" in rules else []
    )
    await world.apply(shared_class("public", hosts=grants, catchAllNamespaces=["default"]))
    await open_shop(world, cls, rules, default=None if rules else "web")
    async with world.traffic("shop", HOME, every=0.5) as visits:
        await world.apply(solver(cls=cls))
        await world.until_serves("shop", "solver", CHALLENGE)
        assert await warned(world) == {}
    assert not failures(visits)


async def test_a_carrier_of_node_ports_gives_the_solver_one_too(make_world):
    world = await make_world(alias_ips=False)
    await world.start_controller()
    await world.apply(app("web", type="NodePort"), shop("gce"), solver())
    await world.until_serves("shop", "solver", CHALLENGE)
    await clean_up(world)
    await world.until_serves("shop", "web", CHALLENGE)
    assert await warned(world) == {}


@on_either_kind
async def test_the_challenge_passes_an_access_rule_that_closes_the_application(world, cls):
    login = {"nginx.ingress.kubernetes.io/auth-url": "https://login.example.com/"}
    await world.apply(shop(cls, annotations=login), solver(cls=cls))
    await world.until_serves("shop", "solver", CHALLENGE)
    assert await who(world, "shop", HOME) in (404, 503)


async def test_two_ingresses_on_one_shared_host_carry_one_path(world, connect):
    await open_shop(world, "public")
    await world.apply(app("api"), shop("public", {f"{HOST}/api": "api"}, ref="api"))
    await asyncio.sleep(60)
    before = await states(world, connect)
    await world.apply(solver(cls="public"))
    await world.until_serves("api", "solver", CHALLENGE)
    assert await warned(world) == {}
    assert await states(world, connect) == before | {SOLVER: "ready"}
    for leaving, staying in (("shop", "api"), ("api", "shop")):
        async with world.traffic(staying, CHALLENGE, every=0.5) as checks:
            await world.delete("Ingress", leaving)
            await world.until_gone("Ingress", leaving)
            await asyncio.sleep(30)
        assert {each.pod for each in checks} == {*world.pods("solver")}
        await open_shop(world, "public")


async def test_a_frozen_class_still_renews(world):
    await world.apply(shared_class("public", type="GlobalExternal"))
    await open_secure_shop(world, "public")
    await world.delete("LoadBalancerConfig", "public")
    await world.apply(solver(cls="public"))
    await world.until_serves("shop", "solver", CHALLENGE)
    assert not {"default/shop", SOLVER} & (await warned(world)).keys()


@on_either_kind
async def test_a_solver_joins_only_from_the_namespace_that_has_the_host(world, cls):
    await open_shop(world, cls)
    await world.apply(solver("other/solver", cls))
    await world.until_warned("other/solver", "no Ingress of glbc's in this namespace")
    assert await warned(world) == {"other/solver": {"ChallengeUnreachable"}}
    assert await who(world, "shop", CHALLENGE) == "web"


async def test_an_ingress_that_was_refused_the_host_carries_no_challenge(world):
    await open_shop(world, "public")
    await world.apply(app("other/web"), shop("public", ref="other/shop"))
    await world.apply(solver("other/solver", "public"))
    await world.until_warned("other/solver", "which namespace has the host")
    assert await who(world, "shop", CHALLENGE) == "web"


async def test_a_solver_claims_no_host(world):
    await world.apply(solver("other/solver", "public"))
    await world.until_warned("other/solver", "ChallengeUnreachable")
    assert not world.leftovers()
    await open_shop(world, "public")


@on_either_kind
@pytest.mark.parametrize(
    ("mistake", "warning"),
    [
        ({"rules": {CHALLENGE: "solver:8089"}}, "exact path"),
        ({"rules": {f"={HOST}/admin": "solver:8089"}}, "exact path"),
        ({"rules": {f"~{HOST}/.well-known/acme-challenge/*": "solver:8089"}}, "exact path"),
        ({"rules": {f"={CHALLENGE}%2e%2e/admin": "solver:8089"}}, "exact path"),
        ({"rules": {f"={CHALLENGE}": "solver:8089", HOME: "solver:8089"}}, "one path"),
        ({"rules": {f"=*.example.com{PATH}": "solver:8089"}}, "no wildcard"),
        ({"default": "solver:8089"}, "no default backend"),
        ({"rules": {f"={CHALLENGE}": "web"}}, "a Service of its own"),
        ({"rules": {f"={CHALLENGE}": "absent"}}, "was not found"),
        ({"rules": {f"={CHALLENGE}": "solver:80"}}, "no TCP port"),
    ],
)
async def test_a_solver_that_asks_for_more_gets_only_a_warning(world, cls, mistake, warning):
    await open_secure_shop(world, cls)
    writes = len(world.cloud.writes)
    await world.apply(solver(cls=cls, **mistake))
    await world.until_warned("solver", warning)
    assert await warned(world) == {SOLVER: {"InvalidSolver"}}
    assert len(world.cloud.writes) == writes


async def test_the_challenge_closes_once_any_other_ingress_routes_to_its_service(world):
    await open_secure_shop(world, "gce")
    await world.apply(solver())
    await world.until_serves("shop", "solver", CHALLENGE)
    await world.apply(ingress("private", default="solver:8089", class_name="nginx"))
    await world.until_serves("shop", 301, CHALLENGE)
    await world.delete("Ingress", "private")
    await world.until_serves("shop", "solver", CHALLENGE)


@on_either_kind
async def test_a_solver_that_never_starts_is_not_the_carriers_fault(world, connect, cls):
    await open_shop(world, cls)
    await asyncio.sleep(60)
    before = await states(world, connect)
    await world.apply(solver(cls=cls, pod={"status": 500}))
    await asyncio.sleep(1000)
    assert await warned(world) == {}
    assert await states(world, connect) == before | {SOLVER: "failing"}


async def test_a_closed_port_80_is_reported_with_the_remedy(world, connect):
    await open_secure_shop(world, "glbc", annotations={ALLOW_HTTP: "false"}, frontend_config=None)
    await world.apply(solver())
    warning = await world.until_warned("solver", "port 80")
    assert ALLOW_HTTP in warning["message"] and "DNS-01" in warning["message"]
    (status,) = (await read_status(*connect(world), Key.parse(SOLVER))).ingresses
    assert status.state == "failing" and "port 80" in status.causes[0].message
    assert await warned(world) == {SOLVER: {"ChallengeUnreachable"}}

    await open_secure_shop(world, "glbc")
    await world.until_serves("shop", "solver", CHALLENGE)
    (status,) = (await read_status(*connect(world), Key.parse(SOLVER))).ingresses
    assert (status.state, status.address) == ("ready", await world.address("shop"))


async def test_on_autopilot_the_warning_has_the_command_that_gives_the_solver_a_group(make_world):
    world = await make_world(autopilot=True, nodes=2, default_backend=False)
    await NegController(world, for_ingress=True, ingress_lock=True).start()
    await world.start_controller("--alongside")
    await world.apply(exposed("web"), deployment("web"))
    await open_shop(world, "glbc", default="web")
    await world.apply(solver(cls="glbc"))
    message = (await world.until_warned("solver", "Autopilot"))["message"]
    assert "annotate --overwrite service solver" in message and "DNS-01" in message
    assert not await world.warnings("shop")

    groups = {"cloud.google.com/neg": '{"exposed_ports": {"8089": {}}}'}
    await world.kube.patch("Service", "solver", {"metadata": {"annotations": groups}})
    await world.until_serves("shop", "solver", CHALLENGE)


@on_either_kind
async def test_the_label_costs_a_live_ingress_nothing(world, cls):
    await open_shop(world, cls)
    async with world.traffic("shop", HOME, every=0.5) as visits:
        await world.apply(labelled(shop(cls)))
        await restart(world)
        await world.apply(labelled(shop(cls, {HOME: "web", "new.example.com/": "web"})))
        await world.until_serves("shop", "web", "new.example.com/")
    assert not failures(visits)


@pytest.mark.parametrize("cls", ["gce", "glbc"])
async def test_a_load_balancer_that_was_built_for_a_solver_goes(world, cls):
    await open_shop(world, cls)
    *behind, front = solver(cls=cls)
    await world.apply(behind, {**front, "metadata": {**front["metadata"], "labels": {}}})
    await world.until_serves("solver", "solver", CHALLENGE)
    world.controller.kill()
    await world.apply(front)
    await world.start_controller()
    await world.until_serves("shop", "solver", CHALLENGE)
    await asyncio.sleep(120)
    assert len(world.cloud.hand.resources("forwardingRules")) == 1
    assert not (await world.kube.get("Ingress", "solver"))["metadata"].get("finalizers")
    assert not await world.address("solver")


def test_the_plan_shows_the_path_on_its_carrier_or_says_why_not():
    def plan(*manifests):
        files = [("all.yaml", "\n---\n".join(map(json.dumps, manifests)).encode())]
        return plan_files(files, parse_settings([]), Identity.derived(ANY_CLUSTER), "default")

    report = plan(*app("web"), shop("gce"), *solver())
    (only,) = report.load_balancers
    assert (PATH, 8089) in [(each.path, each.port) for each in only.routes]
    assert "default/shop" in report.skipped[0].reason and not report.problems
    report = plan(*shared_class("public"), *app("web"), shop("public"), *solver(cls="public"))
    assert PATH in str(report.shared_classes[0].routes) and not report.problems
    assert "no Ingress of glbc's" in plan(*solver()).problems[0].message
