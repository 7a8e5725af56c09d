"""`plan -f` reads what people have, and answers with routes, resources and located problems."""

import asyncio
import copy
import io
import json
import sys

import pytest
import yaml

from glbc import cli
from glbc.diagnose.plan.documents import LARGEST_FILE
from glbc.diagnose.plan.files import plan_files
from glbc.model.identity import Identity
from glbc.settings import parse_settings
from glbc.sim.objects import (
    app,
    backend_config,
    deployment,
    frontend_config,
    ingress,
    ingress_class,
    secret,
    service,
    tls_secret,
)

SHOP = """\
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
spec:
  rules:
    - host: shop.example.com
      http:
        paths:
          - path: /cart
            pathType: Exact
            backend:
              service: {name: web, port: {number: 80}}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - port: 80
      targetPort: 8080
"""
OBJECTS = list(yaml.safe_load_all(SHOP))
ROUTES = [
    {"host": "shop.example.com", "path": "/cart", "service": "default/web", "port": 80},
    {"host": "*", "path": "", "service": None, "port": None},
]
UNRELATED = """
---
# Source: chart/templates/empty.yaml
---
{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: web}, spec: 5}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: web}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {day: 2024-13-45, sign: =}}
"""


@pytest.fixture
def plan(tmp_path, capsys, monkeypatch):
    """Runs the command on text, bytes or objects. Gives the exit code and the JSON report."""
    monkeypatch.chdir(tmp_path)

    def plan(content, *flags):
        content = yaml.safe_dump_all(content) if isinstance(content, list) else content
        data = content.encode() if isinstance(content, str) else content
        (tmp_path / "in.yaml").write_bytes(data)
        code = cli.main(["plan", "-f", "in.yaml", "-o", "json", *flags])
        return code, json.loads(capsys.readouterr().out)

    return plan


@pytest.mark.parametrize(
    "content",
    [
        SHOP,
        SHOP.replace("\n", "\r\n"),
        SHOP.encode("utf-8-sig"),
        SHOP.encode("utf-16"),
        f"---\n---\n{SHOP}{UNRELATED}",
        f"{SHOP}---\n{SHOP}",
        yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": OBJECTS}),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": OBJECTS}, indent="\t"),
        json.dumps(OBJECTS),
        [OBJECTS[0], {"apiVersion": "v1", "kind": "ServiceList", "items": [
            {part: OBJECTS[1][part] for part in ("metadata", "spec")}
        ]}],
        SHOP.replace("- port: 80", "- <<: &base {port: 1}\n      port: 80"),
    ],
    ids=lambda _: "form",
)  # fmt: skip
def test_every_usual_form_gives_the_same_routes(plan, content):
    code, report = plan(content)
    assert (code, report["problems"]) == (0, [])
    assert [each["routes"] for each in report["load_balancers"]] == [ROUTES]


@pytest.mark.parametrize(
    ("old", "new", "line", "field", "told"),
    [
        ("- port: 80", '- port: "80"', 22, "spec.ports[0].port", "remove the quotes"),
        ("number: 80", "number: 81", 12, "spec.rules[0].http.paths[0].backend", "it has 80"),
        ("{name: web,", "{name: wbe,", 12, "spec.rules[0].http.paths[0].backend", "not found"),
        ("  rules:", "  rules: 5\nx:", 6, "spec.rules", "expected a list"),
        ("  rules:", "  ruels: 5\n  rules:", 6, "spec.ruels", "use rules"),
        ("shop.example.com", "Shop_.example.com", 7, "spec.rules[0].host", "lower-case host"),
        ("shop.example.com", "10.0.0.1", 7, "spec.rules[0].host", "not an IP"),
        ("/cart", "/cart*", 10, "spec.rules[0].http.paths[0].path", "cannot be served"),
        ("pathType: Exact", "", 10, "spec.rules[0].http.paths[0].pathType", "required"),
        ("networking.k8s.io/v1", "extensions/v1beta1", 1, "apiVersion", "networking.k8s.io/v1"),
        ("  name: shop", "  name: shop\n  annotations: {a.b/c: false}", 5, "metadata.annotations[a.b/c]", "in quotes"),  # noqa: E501
        ("  name: web\n", "  name: web\n  annotations:\n    cloud.google.com/neg: '{'\n", 20, "metadata.annotations[cloud.google.com/neg]", "JSON"),  # noqa: E501
        ("kind: Ingress", "kind: Ingres", 2, "kind", "expected Ingress"),
        ("kind: Ingress", "kind: Ingress.", 2, "kind", "cannot be a kind"),
        ("---\n", "", 15, "kind", "`---`"),
        ("name: shop", "name: {{ .Release.Name }}", 4, "", "render it first"),
        ("name: shop", "name: [shop", 5, "", "not valid YAML"),
    ],
)  # fmt: skip
def test_a_mistake_is_one_error_with_its_file_line_and_field(plan, old, new, line, field, told):
    code, report = plan(SHOP.replace(old, new))
    (problem,) = report["problems"]
    assert (code, problem["file"], problem["line"], problem["field"]) == (1, "in.yaml", line, field)
    assert told in problem["message"]


def test_two_different_objects_of_one_name_are_an_error(plan):
    code, report = plan([*OBJECTS, service("web", target=9090)])
    assert (
        code == 1 and "also defined, differently, at in.yaml:" in report["problems"][0]["message"]
    )


def test_a_wrong_value_anywhere_gives_located_diagnostics_and_no_traceback():
    probe = {"httpGet": {"port": 8080, "httpHeaders": [{"name": "Host", "value": "a"}]}}
    objects = [
        ingress("shop", {"a.example.com/": "web"}, tls=["s"], frontend_config="f", class_name="c"),
        service("web", type="NodePort", backend_config="b"),
        deployment("web", probe=probe, gate=True),
        backend_config("b", iap={"enabled": True, "oauthclientCredentials": {"secretName": "s"}}),
        frontend_config("f", redirectToHttps={"enabled": True}),
        secret("s", {"client_id": "a", "client_secret": "b", "tls.crt": "c"}),
        ingress_class("c", "glbc.dev/gce"),
    ]

    def places(value):
        members = value if isinstance(value, dict) else range(len(value))
        for name in members:
            yield value, name
            if isinstance(value[name], dict | list):
                yield from places(value[name])

    settings, identity = parse_settings([]), Identity.derived("any")
    objects = json.loads(json.dumps(objects))
    for parent, name in list(places(objects)):
        right = parent[name]
        for parent[name] in (None, 5, "5", [None], {"a": None}):
            report = plan_files(
                [("f", json.dumps(objects).encode())], settings, identity, "default"
            )
            assert all(each.line for each in report.problems), (name, parent[name])
        parent[name] = right


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (lambda: b"#" * (LARGEST_FILE + 1), "over 50 MB"),
        (lambda: "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30)), "aliases"),  # noqa: E501
        (lambda: "a: &a [*a]", "aliases"),
        (lambda: "[" * 200_000, "nest"),
        (lambda: "- " * 200_000, "nested"),
        (lambda: "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(999)), "nested"),  # noqa: E501
        (lambda: b"kind: caf\xe9\n", "UTF-8"),
        (lambda: "# nothing was rendered\n", "no Kubernetes object"),
    ],
)  # fmt: skip
def test_hostile_or_empty_input_is_refused(plan, content, told):
    code, report = plan(content())
    assert code == 1 and [told in each["message"] for each in report["problems"]] == [True]


@pytest.mark.parametrize("placeholder", [[], [secret("cert", {"tls.crt": "", "tls.key": ""})]])
def test_secrets_that_are_made_elsewhere_fail_only_a_strict_check(plan, placeholder):
    iap = {"enabled": True, "oauthclientCredentials": {"secretName": "oauth"}}
    objects = [ingress("shop", default="web", tls=["cert"]), *placeholder]
    objects += [service("web", backend_config="b"), backend_config("b", iap=iap)]
    code, report = plan(objects)
    assert (code, [each["severity"] for each in report["problems"]]) == (0, ["warning"] * 2)
    (shop,) = report["load_balancers"]
    assert shop["routes"][0]["service"] == "default/web"
    assert "port 443" in [each["detail"] for each in shop["resources"]]
    assert plan(objects, "--strict")[0] == 1


@pytest.mark.parametrize(
    "data",
    [
        "data: {tls.key: hunter2!}",
        "stringData: {a: !hunter2 x}",
        "stringData: {a: *hunter2}",
        "stringData: {a: [hunter2]}",
        "stringData: {tls.crt: hunter2, tls.key: hunter2}",
    ],
)
def test_a_bad_secret_is_an_error_that_does_not_quote_it(plan, data):
    given = yaml.safe_dump_all([ingress("shop", default="web", tls=["cert"]), service("web")])
    code, report = plan(
        f"{given}---\napiVersion: v1\nkind: Secret\nmetadata: {{name: cert}}\n{data}"
    )
    assert code == 1 and "hunter2" not in json.dumps(report)


def test_the_api_servers_defaults_are_filled_in(plan):
    objects = copy.deepcopy(OBJECTS)
    objects[1]["spec"]["type"] = "NodePort"
    usual = ingress_class("inner", "glbc.dev/gce")
    usual["metadata"]["annotations"] = {"ingressclass.kubernetes.io/is-default-class": "true"}
    code, report = plan([*objects, deployment("shop/web", probe="/ready")], "-n", "shop")
    assert (code, report["load_balancers"][0]["ingress"]) == (0, "shop/shop")
    (check,) = (each for each in report["shared"] if each["kind"] == "healthChecks")
    assert check["name"].startswith("k8s-be-NODEPORT--")
    assert check["detail"] == "HTTP /ready on the node port, from the readiness probe"
    usual["spec"]["controller"] = "k8s.io/ingress-nginx"
    assert "inner" in plan([*objects, usual])[1]["skipped"][0]["reason"]


def test_directories_and_standard_input_are_read_together(tmp_path, monkeypatch, capsys):
    first, second = SHOP.split("---")
    for name, content in {"a/b.yml": first, ".git/c.yaml": "[", "README.md": "["}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    (tmp_path / "[red]\x1b[2J.json").write_text("5")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(second.encode())))
    assert cli.main(["plan", "-f", str(tmp_path), "-f", "-"]) == 0
    output = capsys.readouterr().out
    assert "\n  shop.example.com/cart  ->  default/web:80\n" in output
    assert r"[red]\x1b[2J.json:1: warning" in output and "\x1b" not in output
    assert cli.main(["plan", "-f", str(tmp_path / "absent")]) == 2


def test_a_kustomization_is_skipped_with_the_line_that_renders_it(tmp_path, capsys):
    (tmp_path / "shop.yaml").write_text(SHOP)
    (tmp_path / "kustomization.yaml").write_text("resources: [shop.yaml]")
    assert cli.main(["plan", "-f", str(tmp_path), "-o", "json"]) == 0
    (problem,) = json.loads(capsys.readouterr().out)["problems"]
    assert problem["message"].endswith(f"kubectl kustomize {tmp_path} | glbc plan -f -")


def test_json_objects_in_a_row_are_refused_with_the_remedy(plan):
    code, report = plan("\n".join(json.dumps(each, indent=4) for each in OBJECTS))
    (problem,) = report["problems"]
    assert code == 1 and "`-o json`; use `-o yaml`" in problem["message"]


def test_a_target_port_that_no_workload_in_the_files_has_is_an_error(plan):
    ports = [{"name": "dns", "port": 53, "protocol": "UDP"}]
    ports += [{"name": "web", "port": 80, "targetPort": "htpp"}]
    objects = [ingress("shop", default="web"), service("web", ports=ports)]
    assert plan(objects)[0] == 0
    assert plan([*objects, deployment("web", ports={"htpp": 8080})])[0] == 0
    code, report = plan([*objects, deployment("web", ports={"http": 8080})])
    (problem,) = report["problems"]
    assert (code, problem["field"]) == (1, "spec.ports[1].targetPort")
    assert 'no pod has a container port named "htpp"' in problem["message"]


def test_a_managed_certificate_is_planned_for_with_a_warning(plan):
    given = {
        "kubernetes.io/ingress.allow-http": "false",
        "networking.gke.io/managed-certificates": "shop-cert",
    }
    code, report = plan([service("web"), ingress("shop", default="web", annotations=given)])
    (problem,) = report["problems"]
    assert code == 0 and "nothing is served until GKE" in problem["message"]
    details = [each["detail"] for each in report["load_balancers"][0]["resources"]]
    assert "port 443" in details and "port 80" not in details


@pytest.mark.parametrize("field", ["cls", "class_name"])
@pytest.mark.parametrize(
    ("name", "flags", "reason", "meant"),
    [
        ("gce-internal", ["--alongside"], "not served with --alongside", None),
        ("gce-interal", [], "is not glbc's", "gce-internal"),
        ("gcee", [], "is not glbc's", "gce"),
        ("alb-internal", [], "is not glbc's", None),
        ("gce-multi-cluster", [], "is not glbc's", None),
    ],
)
def test_a_skipped_class_is_explained(plan, field, name, flags, reason, meant):
    code, report = plan([service("web"), ingress("shop", default="web", **{field: name})], *flags)
    assert code == 0 and reason in report["skipped"][0]["reason"]
    hints = [each["message"].partition("did you mean ")[2] for each in report["problems"]]
    assert hints == ([f'"{meant}"?'] if meant else [])


@pytest.mark.parametrize("command", ["plan", "status", "gc", "check"])
def test_help_fits_on_a_screen(command, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    output = capsys.readouterr().out
    assert len(output.splitlines()) < 40 and "--kubeconfig" in output and "--output" in output


async def test_the_resources_are_those_that_a_real_run_builds(make_world):
    world = await make_world(nodes=1)
    standalone = {"cloud.google.com/neg": '{"exposed_ports": {"80": {"name": "own"}}}'}
    closed = {"kubernetes.io/ingress.allow-http": "false"}
    objects = [
        *app("web"),
        service("old", type="NodePort", node_port=30500),
        service("lost", backend_config="absent"),
        service("alone", annotations=standalone),
        tls_secret("cert"),
        frontend_config("f", redirectToHttps={"enabled": True}),
        ingress(
            "shop", {"/": "web", "/old": "old", "/x": "lost"}, tls=["cert"], frontend_config="f"
        ),
        ingress("admin", default="web", cls="gce-internal", tls=["cert"], annotations=closed),
    ]
    await world.apply(objects)
    await world.start_controller()
    await asyncio.sleep(200)
    objects.append(await world.kube.get("Service", "kube-system/default-http-backend"))
    files = [("f", json.dumps(objects).encode())]
    report = plan_files(files, parse_settings([]), Identity.derived(world.options.uid), "default")
    planned = report.shared + [each for lb in report.load_balancers for each in lb.resources]
    paths = [f"{each.scope}/{each.kind}/{each.name}" for each in planned]
    cloud = world.cloud
    placed = [p.replace("REGION", cloud.region).replace("ZONE", cloud.zones[0]) for p in paths]
    assert sorted(placed) == world.leftovers()


def test_the_default_mode_plans_both_sets_of_classes(plan):
    both = [service("web"), *(ingress(each, default="web", cls=each) for each in ("gce", "glbc"))]
    code, report = plan(both)
    assert code == 0 and [each["ingress_class"] for each in report["load_balancers"]] == [
        "gce",
        "glbc",
    ]
    assert report["load_balancers"][1] == plan(both, "--alongside")[1]["load_balancers"][0]
    assert sum(each["kind"] == "firewalls" for each in report["shared"]) == 2
