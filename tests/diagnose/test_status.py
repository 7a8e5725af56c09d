"""`status` tells what an Ingress waits for or fails on, and the remedy."""

import asyncio
import io
import json
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

import pytest

from fakegce import errors, self_signed
from glbc.diagnose.screen import Screen
from glbc.diagnose.status.report import read_status
from glbc.diagnose.status.view import show_one, show_table
from glbc.errors import SetupError
from glbc.sim.objects import (
    app,
    deployment,
    frontend_config,
    ingress,
    manifest,
    service,
    tls_secret,
)
from kubeloop.api import Key

SHOP = Key("default", "shop")


@pytest.fixture
def status_of(connect):
    async def status_of(world, settle=60):
        await asyncio.sleep(settle)
        return (await read_status(*connect(world), SHOP)).ingresses[0]

    return status_of


async def test_a_ready_ingress_is_a_tree_down_to_its_endpoints(world, connect, printed):
    pem = self_signed("shop.example.com")
    await world.apply(app("web", 2, probe="/ready"), app("old", type="NodePort"))
    await world.apply(tls_secret("cert", pem=pem))
    await world.apply(ingress("shop", {"a.example.com/": "web", "/old": "old"}, tls=["cert"]))
    await asyncio.sleep(60)
    await world.controller.stop()
    world.cloud.calls.clear()
    world.kube_faults.requests.clear()
    status = await read_status(*connect(world), SHOP)
    assert not world.cloud.writes
    assert {method for method, *_ in world.kube_faults.requests} <= {"GET", "WATCH"}
    (shop,) = status.ingresses
    assert (shop.state, shop.causes, shop.healthy_endpoints, shop.endpoints) == ("ready", [], 5, 5)
    output, ip = printed(show_one, status), await world.address("shop")
    pod = (await world.kube.get("Pod", world.pods("web")[0]))["status"]["podIP"]
    for told in (f"{ip}:443", "from Secret cert", "a.example.com/*", "HTTP /ready", f"{pod}:8080"):
        assert told in output
    assert pem[1].splitlines()[1] not in output + json.dumps(asdict(status))


async def test_the_table_has_a_row_for_each_ingress_of_ours(world, connect, printed):
    await world.apply(app("web"), ingress("shop", default="web"), ingress("bad", default="none"))
    await world.apply(ingress("theirs", default="web", cls="nginx"))
    await asyncio.sleep(60)
    output = printed(show_table, await read_status(*connect(world)))
    assert [line.split() for line in output.splitlines()[:3]] == [
        ["INGRESS", "CLASS", "ADDRESS", "STATE", "HEALTHY"],
        ["default/bad", "gce", await world.address("bad"), "failing", "0/0"],
        ["default/shop", "gce", await world.address("shop"), "ready", "1/1"],
    ]
    assert 'Service "none" was not found; create it' in output and "theirs" not in output
    for name, why in (("theirs", "nginx"), ("absent", "no Ingress")):
        with pytest.raises(SetupError, match=why):
            await read_status(*connect(world), Key("default", name))


async def test_what_ingress_gce_built_reads_as_ready(make_world, connect, recording):
    world = await make_world(recording=recording)
    status = await read_status(*connect(world))
    assert [(each.state, each.causes) for each in status.ingresses] == [("ready", [])] * 3


async def test_with_no_controller_it_says_so(make_world, connect):
    world = await make_world()
    await world.apply(app("web"), ingress("shop", default="web"))
    status = await read_status(*connect(world))
    assert status.ingresses[0].state == "waiting" and "No controller leads" in status.notes[0]


@pytest.mark.parametrize(
    ("holders", "age", "told"),
    [
        (("pod_glbc-1", "pod_glbc-1"), 0, None),
        (("pod_glbc-1", "pod_glbc-1"), 700, "has expired"),
        (("master_1", "master_1"), 0, 'held by "master_1"'),
        (("pod_glbc-1", "master_1"), 0, None),
    ],
)
async def test_a_lease_that_no_live_glbc_holds_is_noted(make_world, connect, holders, age, told):
    world = await make_world()
    renewed = (datetime.now(UTC) - timedelta(seconds=age)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    for name, holder in zip(("ingress-gce-lock", "ingress-gce-neg-lock"), holders, strict=True):
        spec = {"holderIdentity": holder, "leaseDurationSeconds": 600, "renewTime": renewed}
        await world.apply(
            manifest("coordination.k8s.io/v1", "Lease", f"kube-system/{name}", spec=spec)
        )
    notes = (await read_status(*connect(world))).notes
    assert [told in each for each in notes] == ([True] if told else [])


async def test_a_running_operation_is_a_wait(world, status_of):
    with world.cloud.faults.hold(collection="urlMaps"):
        await world.apply(app("web"), ingress("shop", default="web"))
        shop = await status_of(world)
    assert shop.state == "waiting"
    assert "urlMaps" in shop.causes[0].subject and "operation" in shop.causes[0].message


async def test_the_clouds_refusal_is_shown_until_it_has_passed(world, status_of):
    with world.cloud.faults.fail(
        errors.quota_exceeded(), times=None, path="*Map*", method="insert"
    ):
        await world.apply(app("web"), ingress("shop", default="web"))
        shop = await status_of(world)
    assert shop.state == "failing" and "raise the quota" in shop.causes[0].message
    shop = await status_of(world, settle=120)
    assert shop.state == "ready" and [each.reason for each in shop.warnings] == ["QuotaExceeded"]


async def test_a_missing_address_comes_with_the_command_that_makes_it(world, status_of):
    named = {"kubernetes.io/ingress.global-static-ip-name": "shop-ip"}
    await world.apply(app("web"), ingress("shop", default="web", annotations=named))
    cause = (await status_of(world)).causes[0]
    assert cause.remedy.endswith("gcloud compute addresses create shop-ip --global")


async def test_each_reason_for_a_502_has_its_own_remedy(world, status_of):
    await world.apply(service("web"), ingress("shop", default="web"))
    assert "has no pods" in (await status_of(world)).causes[0].message
    await world.apply(app("web", paths={"/": 404}))
    assert "200 to HTTP GET / on port 8080" in (await status_of(world)).causes[0].remedy
    await world.controller.stop()
    world.cloud.hand.delete(*world.cloud.hand.resources("firewalls"))
    assert "firewall rule k8s-fw-l7" in (await status_of(world)).causes[0].remedy


async def test_a_services_warning_explains_its_ingress(make_world, status_of):
    world = await make_world(alias_ips=False)
    await world.start_controller()
    await world.apply(app("web"), ingress("shop", default="web"))
    shop = await status_of(world)
    assert shop.state == "failing" and "no alias IPs" in shop.causes[0].message
    assert shop.warnings[0].object == "Service default/web"


async def test_an_edit_that_is_not_applied_yet_is_a_wait(world, status_of):
    await world.apply(app("web"), ingress("shop", {"/": "web", "/a": "web"}))
    await world.until_serves("shop", "web")
    await world.controller.stop()
    await world.apply(ingress("shop", {"/a": "web"}))
    assert [each.subject for each in (await status_of(world)).causes] == ["routes"]
    await world.delete("Ingress", "shop")
    assert (await status_of(world)).state == "deleting"


async def test_an_events_text_is_neither_markup_nor_escapes(world, connect, monkeypatch):
    await world.apply(app("web"), ingress("shop", default="web"))
    about = {"kind": "Ingress", "namespace": "default", "name": "shop"}
    about["uid"] = (await world.kube.get("Ingress", "shop"))["metadata"]["uid"]
    message = "[blink]a[/oops] :smile: \x1b]0;title\x07\nready"
    await world.kube.create(
        {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "e", "namespace": "default"}}
        | {"involvedObject": about, "type": "Warning", "reason": "Odd", "message": message}
    )

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    show_one(await read_status(*connect(world), SHOP), Screen(terminal := Terminal()))
    assert "\x1b[1m" in terminal.getvalue() and "\x1b]" not in terminal.getvalue()
    assert r"[blink]a[/oops] :smile: \x1b]0;title\x07\nready" in terminal.getvalue()


async def test_what_cannot_be_read_is_one_line(world, connect):
    await world.apply(app("web"), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    world.kube_faults.fail(403, method="GET", path="events", times=None)
    assert "Events are left out" in (await read_status(*connect(world))).notes[0]
    world.cloud.iam.deny("compute.urlMaps.list")
    with pytest.raises(SetupError, match="cannot read the project"):
        await read_status(*connect(world))


async def test_a_setting_that_the_cloud_refuses_is_failing_until_it_is_corrected(world, status_of):
    shop = ingress("shop", default="web", tls=["cert"], frontend_config="f")
    await world.apply(app("web"), tls_secret("cert"), frontend_config("f"), shop)
    assert (await status_of(world)).state == "ready"
    await world.apply(frontend_config("f", sslPolicy="nope"))
    status = await status_of(world)
    assert status.state == "failing" and "nope" in status.causes[0].message
    await world.apply(frontend_config("f"))
    status = await status_of(world)
    assert status.state == "ready" and status.warnings


async def test_a_diagnostic_that_was_corrected_with_no_write_is_history(world, status_of):
    await world.apply(app("web"), ingress("shop", default="web"))
    await status_of(world)
    await world.apply(ingress("shop", default="web", frontend_config="f"))
    assert (await status_of(world)).state == "failing"
    await world.apply(frontend_config("f"))
    status = await status_of(world)
    assert status.state == "ready" and status.warnings


@pytest.mark.parametrize("collection", ["firewalls", "networkEndpointGroups", "instanceGroups"])
async def test_a_refusal_that_ends_with_no_synced_event_is_history(world, status_of, collection):
    shop = ingress("shop", {"/": "web", "/old": "old"})
    await world.apply(app("web"), app("old", type="NodePort"), shop)
    await status_of(world)
    with world.cloud.faults.fail(errors.quota_exceeded(), times=None, collection=collection):
        await world.apply(app("web", 2), service("web", target=8081))
        await world.apply(deployment("web", 2, ports={"http": 8081}))
        await world.add_node()
        await asyncio.sleep(30)
    assert (await status_of(world, settle=120)).causes == []


@pytest.mark.parametrize("type", ["ClusterIP", "NodePort"])
async def test_a_target_port_that_no_pod_has_is_named(world, status_of, type):
    await world.apply(deployment("web", ports={"http": 8080}), ingress("shop", default="web"))
    await world.apply(service("web", type=type, target="htpp"))
    (cause,) = (await status_of(world)).causes
    assert cause.message == 'no pod has a container port named "htpp" (they have "http")'
    await world.apply(service("web", type=type, target="http"))
    assert (await status_of(world)).state == "ready"


async def test_a_managed_certificate_that_is_still_to_come_is_a_wait(world, status_of):
    given = {
        "kubernetes.io/ingress.allow-http": "false",
        "networking.gke.io/managed-certificates": "shop-cert",
    }
    await world.apply(app("web"), ingress("shop", default="web", annotations=given))
    shop = await status_of(world)
    assert (shop.state, shop.causes[0].subject) == ("waiting", "managed certificate shop-cert")
    certificate, key = self_signed("shop.example.com")
    fields = {"certificate": certificate, "privateKey": key}
    world.cloud.hand.create("global/sslCertificates/mcrt-1", fields)
    given["ingress.gcp.kubernetes.io/pre-shared-cert"] = "mcrt-1"
    await world.apply(ingress("shop", default="web", annotations=given))
    assert (await status_of(world)).state == "ready"
