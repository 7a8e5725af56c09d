"""The demo on users' manifests, and that each of its checks can fail."""

import json
import sys

import pytest

from fakegce import errors
from glbc.cli import main
from glbc.sim.demo import launch
from glbc.sim.demo.narrator import Narrator
from glbc.sim.demo.story import Demo
from glbc.sim.objects import (
    app,
    backend_config,
    deployment,
    frontend_config,
    ingress,
    manifest,
    service,
)


@pytest.fixture
def demo(make_world, tmp_path, capsys):
    """Runs on the given manifests, or else the examples. Gives the verdict and the output."""

    async def run(*manifests, sabotage=lambda world: None):
        file = tmp_path / "own.json"
        file.write_text(json.dumps(manifests))
        world = await make_world()
        world.patience = 30
        sabotage(world)
        scenario = launch.load([str(file)] if manifests else None)
        passed = await Demo(world, scenario, Narrator(sys.stdout), strict=not manifests).run()
        return passed, capsys.readouterr().out

    return run


async def test_services_without_a_deployment_get_pods_on_their_own_ports(demo):
    ports = [
        {"name": "web", "port": 80, "targetPort": "web"},
        {"name": "admin", "port": 443, "targetPort": 9443, "appProtocol": "HTTPS"},
    ]
    passed, output = await demo(
        service("team/web", ports=ports, backend_config="checked"),
        backend_config("team/checked", healthCheck={"port": 15021, "type": "HTTP"}),
        ingress("team/shop", {"a.example.com/": "web", "~a.example.com/admin/*": "web:admin"}),
        ingress("team/theirs", default="web", class_name="nginx"),
        manifest("autoscaling/v2", "HorizontalPodAutoscaler", "team/web"),
        manifest("serving.knative.dev/v1", "Service", "team/function"),
    )
    assert passed, output
    assert output.count("200  pod team/web-stand-in") == 2
    assert "team/theirs is left out" in output and "1 HorizontalPodAutoscaler, 1 Service" in output


async def test_deployments_run_whatever_their_size_and_placement(demo):
    passed, output = await demo(
        service("web", target=3000),
        deployment("web", 5000, zone="europe-west1-b"),
        *app("idle", 0),
        ingress("shop", {"/idle": "idle"}, default="web"),
    )
    assert passed, output
    assert "200  pod web-" in output and "502" in output


@pytest.mark.parametrize(("cls", "scope"), [("gce", "global"), ("gce-internal", "regional")])
async def test_cloud_resources_that_manifests_name_are_provided_and_left_alone(demo, cls, scope):
    named = {
        f"kubernetes.io/ingress.{scope}-static-ip-name": "shop-ip",
        "ingress.gcp.kubernetes.io/pre-shared-cert": "shop-cert",
    }
    passed, output = await demo(
        service("web", backend_config="armor" if cls == "gce" else None),
        backend_config("armor", securityPolicy={"name": "waf"}),
        frontend_config("modern", sslPolicy="modern"),
        ingress("shop", default="web", cls=cls, frontend_config="modern", annotations=named),
    )
    assert passed, output
    assert output.count("was left alone") == 4
    assert "https://other.invalid/  200" in output, output


async def test_a_warning_explains_a_path_that_does_not_serve(demo):
    passed, output = await demo(
        service("web", backend_config="absent"),
        ingress("shop", {"/[red]\x1b[2J": "web", "/": "web"}),
    )
    assert passed, output
    assert "see its Warning" in output and "absent" in output
    assert "[red]" in output and "\x1b" not in output


async def test_requests_that_reach_no_pod_fail_it(demo):
    def close_firewall(world):
        world.cloud.faults.hold(collection="firewalls")

    passed, output = await demo(
        service("web"), ingress("a", default="web"), sabotage=close_firewall
    )
    assert not passed and "WRONG: expected a pod of Service default/web" in output


async def test_a_leak_fails_it(demo):
    def refuse_deletes(world):
        match = {"collection": "healthChecks", "method": "delete"}
        world.cloud.faults.fail(errors.unavailable(), times=None, **match)

    passed, output = await demo(
        service("web"), ingress("a", default="web"), sabotage=refuse_deletes
    )
    assert not passed and "WRONG: global/healthChecks/" in output
    assert "The project is empty" not in output


async def test_a_missing_warning_fails_it(demo):
    def drop_events(world):
        world.kube_faults.fail(403, path="events")

    passed, output = await demo(ingress("a", default="absent"), sabotage=drop_events)
    assert not passed and "WRONG: none, though it is broken" in output


async def test_a_warning_on_a_sound_example_fails_it(demo):
    def refuse_once(world):
        world.cloud.faults.fail(errors.quota_exceeded(), collection="sslCertificates", write=True)

    passed, output = await demo(sabotage=refuse_once)
    assert not passed and "WRONG: nothing is wrong with it" in output


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (None, "cannot read"),
        ("a: [", "own.yaml:2: not valid YAML"),
        ("", "no Ingress"),
        (json.dumps({**ingress("a"), "spec": {"rules": 3}}), "Ingress default/a: spec.rules"),
        (
            json.dumps([ingress("a", default="b"), service("b", type="NodePort", node_port=1)]),
            "own.yaml",
        ),
    ],
)
def test_a_bad_file_gets_one_line(text, complaint, tmp_path, capsys):
    file = tmp_path / "own.yaml"
    if text is not None:
        file.write_text(text)
    assert main(["demo", "-f", str(file)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert complaint in line
