"""Starting on a cluster and a project that ingress-gce built."""

import asyncio
import json
import re
from contextlib import AsyncExitStack

import pytest

from fakegce import Delays, Quirks, self_signed, uniform
from glbc.sim import install
from glbc.sim.objects import (
    app,
    backend_config,
    deployment,
    frontend_config,
    ingress,
    manifest,
    namespace,
    service,
    tls_secret,
)
from tests.controllers.features.predecessor import FINALIZER, Predecessor
from tests.controllers.features.reading import (
    NEG,
    NEG_STATUS,
    annotations,
    backend,
    backend_path,
    check,
    failures,
    resync_writes,
    settle,
)

RECORDED = [
    ("shop", "https://shop.example.com/"),
    ("shop", "https://shop.example.com/api"),
    ("blog", "blog.example.com/"),
    ("blog", "blog.example.com/api/v1"),
    ("admin", "admin.example.com/"),
]
USERS_OWN = ["global/addresses/shop-ip", "global/sslCertificates/shop-cert"]
SVCNEG = "ServiceNetworkEndpointGroup"
HTTPS = "https://example.com/"
LONG = {"namespace": "team-" + "n" * 40, "name": "shop-" + "i" * 45, "service": "web-" + "s" * 40}
schemes = pytest.mark.parametrize("v1", [True, False], ids=["v1", "v2"])
lengths = pytest.mark.parametrize("names", [{}, LONG], ids=["short", "trimmed"])


def identities(world):
    """A resource that is deleted and made again has a new id."""
    return {path: body["id"] for path, body in world.cloud.hand.resources().items()}


async def take_over(world, requests, *flags):
    """Start under steady traffic, and hold that no request fails and no address changes."""
    world.cloud.latency, world.cloud.delays = uniform(1), Delays(health=25, propagation=10)
    addresses = [await world.address(name) for name, _ in requests]
    async with AsyncExitStack() as stack:
        streams = [await stack.enter_async_context(world.traffic(*r, every=1)) for r in requests]
        await world.start_controller(*flags)
        await settle(world, quiet=70)
    assert [answer for stream in streams for answer in failures(stream)] == []
    assert [await world.address(name) for name, _ in requests] == addresses


@pytest.mark.parametrize("quirks", [Quirks(), Quirks().flipped()], ids=["likely", "flipped"])
async def test_the_recorded_state_is_adopted_as_it_stands(make_world, recording, quirks):
    world = await make_world(recording=recording)
    world.cloud.quirks = quirks
    before = identities(world)
    await take_over(world, RECORDED)
    after = identities(world)
    assert before.items() <= after.items()
    assert {path.split("/")[-2] for path in after.keys() - before.keys()} == {"addresses"}
    assert not [call for call in world.cloud.writes if "etach" in call.method]
    assert await world.kube.list("Event", fields="type=Warning") == []
    assert (await world.request("shop", "shop.example.com/")).status == 301
    assert await resync_writes(world) == []


async def test_the_next_edits_apply_to_the_recorded_state(make_world, recording):
    world = await make_world(recording=recording)
    await take_over(world, RECORDED)
    ip = await world.address("blog")
    rules = ingress("blog", {"blog.example.com/": "legacy", "blog.example.com/new": "web"})["spec"]
    await world.apply(tls_secret("cert", "blog.example.com"))
    await world.kube.patch("Ingress", "blog", {"spec": rules | {"tls": [{"secretName": "cert"}]}})
    await world.kube.patch("BackendConfig", "web", {"spec": {"timeoutSec": None, "cdn": None}})
    await world.until_serves("blog", "web", "https://blog.example.com/new")
    assert await world.address("blog") == ip
    assert (backend(world)["timeoutSec"], backend(world)["enableCDN"]) == (30, False)
    assert backend(world)["connectionDraining"] == {"drainingTimeoutSec": 45}


async def test_a_hand_edited_check_stays_until_its_source_changes(make_world, recording):
    world = await make_world(recording=recording)
    edit = {"unhealthyThreshold": 7, "timeoutSec": 4, "httpHealthCheck": {"requestPath": "/mine"}}
    world.cloud.hand.edit(
        backend_path(world, "api").replace("backendServices", "healthChecks"), edit
    )
    for _ in range(2):
        controller = await world.start_controller()
        await asyncio.sleep(650)
        await controller.stop()
    kept = check(world, "api")
    assert (kept["requestPath"], kept["timeoutSec"], kept["unhealthyThreshold"]) == ("/mine", 4, 7)

    await world.start_controller()
    await world.apply(deployment("api", probe="/new"))
    await world.delete("Pod", "api-0", "api-1")
    await world.until(lambda: check(world, "api")["requestPath"] == "/new", 30)
    assert check(world, "api")["unhealthyThreshold"] == 7


@pytest.mark.parametrize("when", ["adopted", "down", "down and forced"])
async def test_deleting_the_recorded_ingresses_leaves_only_the_users_own(
    make_world, recording, when
):
    world = await make_world(recording=recording)
    if when == "adopted":
        await take_over(world, RECORDED)
    await world.delete("Ingress", "shop", "blog", "admin", force="forced" in when)
    if when != "adopted":
        await world.start_controller()
    await world.until(lambda: world.leftovers() == USERS_OWN, 120, explain=world.leftovers)
    assert await world.kube.list("Ingress") == []


@pytest.mark.parametrize("own_404", [True, False], ids=["ours installed", "none"])
async def test_a_takeover_with_the_default_backend_service_gone(make_world, recording, own_404):
    world = await make_world(recording=recording, default_backend=False)
    if own_404:
        await world.apply(
            app("glbc-system/glbc-default-backend", status=404, paths={"/healthz": 200})
        )
    await take_over(world, RECORDED)
    for name, failure in (("blog", 502), ("admin", 503)):
        assert (await world.request(name, "unknown.test/")).status == (404 if own_404 else failure)
        reasons = [each["reason"] for each in await world.warnings(name)]
        assert reasons == ([] if own_404 else ["NoDefaultBackend"])
    rules = ingress("blog", {"blog.example.com/": "web"})["spec"]
    await world.kube.patch("Ingress", "blog", {"spec": rules})
    await world.until_serves("blog", "web", "blog.example.com/")


async def test_what_ingress_gce_needs_in_order_to_come_back_is_kept(make_world, recording):
    async def kept():
        ingresses, services = await world.kube.list("Ingress"), await world.kube.list("Service")
        return (
            await world.kube.list(SVCNEG),
            await world.kube.get("ConfigMap", "kube-system/ingress-uid"),
            [each["metadata"]["finalizers"] for each in ingresses],
            [each["metadata"].get("annotations", {}).get(NEG_STATUS) for each in services],
        )

    world = await make_world(recording=recording)
    before, shown = await kept(), await annotations(world, "shop")
    await take_over(world, RECORDED)
    assert await kept() == before
    assert await annotations(world, "shop") == shown
    for path, old in recording["compute"].items():
        if old.get("description", "").startswith("{"):
            now = json.loads(world.cloud.hand.get(path)["description"])
            then = json.loads(old["description"])
            # ingress-gce only writes the port there, and it reads the rest.
            assert now.keys() >= then.keys()
            assert all(now[key] == then[key] for key in then if not key.endswith("service-port"))


@schemes
@lengths
async def test_names_and_certificates_of_either_scheme_are_adopted(make_world, v1, names):
    world = await make_world()
    old = await Predecessor(world, v1, **names).build()
    before = identities(world)
    await take_over(world, [(old.ingress, "/"), (old.ingress, HTTPS)])
    assert identities(world) == before
    finalizers = (await world.kube.get("Ingress", old.ingress))["metadata"]["finalizers"]
    assert finalizers == [FINALIZER if v1 else f"{FINALIZER}-V2"]

    renewed = self_signed("example.com")
    await world.apply(tls_secret(f"{old.namespace}/cert", pem=renewed))
    await world.apply(app(f"{old.namespace}/api"), old.manifest({"/api": "api"}))
    await world.until_serves(old.ingress, f"{old.namespace}/api", "/api")
    name = old.frontend_names(renewed[0])[-1]
    assert list(world.cloud.hand.resources("sslCertificates")) == [f"global/sslCertificates/{name}"]
    assert await world.warnings(old.ingress) == []

    await world.delete("Ingress", old.ingress)
    await world.until_empty(timeout=120)


@schemes
@lengths
async def test_an_ingress_deleted_between_the_two_controllers_is_removed(make_world, v1, names):
    world = await make_world()
    old = await Predecessor(world, v1, **names).build()
    await world.delete("Ingress", old.ingress)
    await world.start_controller()
    await world.until_gone("Ingress", old.ingress)
    await world.until_empty(timeout=120)


@lengths
async def test_a_v1_load_balancer_with_no_finalizer_is_adopted(make_world, names):
    world = await make_world()
    old = await Predecessor(world, v1=True, **names).build()
    await world.kube.patch("Ingress", old.ingress, {"metadata": {"finalizers": None}})
    before = identities(world)
    await take_over(world, [(old.ingress, HTTPS)])
    assert identities(world) == before


@schemes
async def test_a_certificate_whose_secret_is_already_gone_stays_in_service(make_world, v1):
    world = await make_world()
    await Predecessor(world, v1).build()
    await world.delete("Secret", "cert")
    await take_over(world, [("shop", HTTPS)])
    await world.until_warned("shop", "InvalidCertificate")


@lengths
async def test_a_v1_load_balancer_can_redirect(make_world, names):
    world = await make_world()
    old = await Predecessor(world, v1=True, **names).build()
    await world.start_controller()
    config = frontend_config(f"{old.namespace}/fc", redirectToHttps={"enabled": True})
    await world.apply(config, old.manifest(frontend_config="fc"))
    await world.until_serves(old.ingress, 301, "example.com/")
    await world.delete("Ingress", old.ingress)
    await world.until_empty(timeout=120)


@lengths
async def test_an_adopted_ingress_may_move_to_a_class_name_and_back(make_world, names):
    async def finalizers():
        return (await world.kube.get("Ingress", old.ingress))["metadata"]["finalizers"]

    world = await make_world()
    old = await Predecessor(world, v1=True, **names).build()
    before = identities(world)
    await world.apply(old.manifest(class_name="gce"))
    await take_over(world, [(old.ingress, HTTPS)])
    # ingress-gce would tear down an Ingress that has its finalizer but not its annotation.
    assert await finalizers() == ["glbc.dev/ingress-finalizer"]
    await world.apply(old.manifest(cls="gce"))
    await settle(world)
    assert await finalizers() == [FINALIZER]
    assert identities(world) == before


async def test_an_adopted_backend_keeps_its_protection_and_its_oauth_client(make_world):
    world = await make_world()
    await Predecessor(world).build()
    path = backend_path(world, "web")
    policy = world.cloud.hand.create("global/securityPolicies/armor")["selfLink"]
    world.cloud.hand.call(path, "setSecurityPolicy", {"securityPolicy": policy})
    client = {"oauth2ClientId": "client", "oauth2ClientSecret": "password"}
    iap = world.cloud.hand.edit(path, {"iap": {"enabled": True} | client})["iap"]
    config = backend_config("bc", iap={"enabled": True}, securityPolicy={"name": "armor"})
    await world.apply(config, service("web", neg=True, backend_config="bc"))
    await take_over(world, [("shop", HTTPS)])
    assert (backend(world)["iap"], backend(world)["securityPolicy"]) == (iap, policy)


async def test_a_record_of_a_group_does_not_keep_its_namespace_terminating(make_world):
    world = await make_world()
    old = await Predecessor(world, namespace="team").build()
    record = manifest("networking.gke.io/v1beta1", SVCNEG, f"team/{old.backend}", spec={})
    record["metadata"]["finalizers"] = ["networking.gke.io/neg-finalizer"]
    await world.apply(install.definition(SVCNEG, "networking.gke.io", "v1beta1"), record)
    await take_over(world, [(old.ingress, HTTPS)])
    await world.delete("Namespace", "team")
    await world.until_gone("Namespace", "team", timeout=60)
    await world.until_empty(timeout=120)


async def test_a_standalone_group_with_a_custom_name_is_adopted_and_later_collected(make_world):
    world = await make_world(nodes=1)
    path = "zones/us-central1-a/networkEndpointGroups/custom"
    owner = {"namespace": "team", "service-name": "web", "port": "80"}
    body = {
        "description": json.dumps({"cluster-uid": world.options.uid} | owner),
        "networkEndpointType": "GCE_VM_IP_PORT",
        "network": "global/networks/default",
        "subnetwork": "regions/us-central1/subnetworks/default",
    }
    world.cloud.hand.create(path, body)
    exposed = {NEG: '{"exposed_ports": {"80": {"name": "custom"}}}'}
    await world.apply(namespace("team"), service("team/web", annotations=exposed))
    await world.apply(deployment("team/web", 2))
    await world.start_controller()
    await world.until(lambda: len(world.cloud.hand.members(path)) == 2, 30)
    await world.delete("Service", "team/web")
    await world.until_empty(timeout=120)


async def test_instance_groups_that_an_l4_load_balancer_uses_stay_whole(make_world, recording):
    world = await make_world(recording=recording)
    hand = world.cloud.hand
    groups = hand.resources("instanceGroups")
    probe = "regions/us-central1/healthChecks/l4"
    check = hand.create(probe, {"type": "TCP", "tcpHealthCheck": {"port": 80}})
    l4 = {
        "description": json.dumps({"networking.gke.io/service-name": "default/l4"}),
        "loadBalancingScheme": "INTERNAL",
        "protocol": "TCP",
        "healthChecks": [check["selfLink"]],
        "backends": [
            {"group": g["selfLink"], "balancingMode": "CONNECTION"} for g in groups.values()
        ],
    }
    path = "regions/us-central1/backendServices/k8s1-ebf10fd3-default-l4-80-00000000"
    built = hand.create(path, l4)
    await take_over(world, RECORDED)
    await world.delete("Ingress", "shop", "blog", "admin")
    await asyncio.sleep(700)
    assert world.leftovers() == sorted([*USERS_OWN, *groups, path, probe])
    assert hand.get(path) == built
    assert [len(hand.members(group)) for group in groups] == [1, 1, 1]

    node = await world.add_node(zone="us-central1-a")
    await settle(world)
    assert {"instance": node} in hand.members(min(groups))


@pytest.mark.parametrize("finalizer", ["l4-ilb-v2", "l4-netlb-v3"])
async def test_l4_services_with_endpoint_groups_refuse_the_takeover(make_world, finalizer, caplog):
    world = await make_world()
    l4 = service("l4", type="LoadBalancer")
    l4["metadata"]["finalizers"] = [f"gke.networking.io/{finalizer}"]
    await world.apply(l4, app("web"), ingress("shop", default="web", class_name="glbc"))
    await world.apply(ingress("theirs", default="web"))
    await world.start_controller()
    await world.until_serves("shop", "web")
    await asyncio.sleep(150)
    assert re.search("cannot serve the gce.*default/l4.*--alongside", caplog.text)
    assert not any("k8s" in call.path for call in world.cloud.writes)
    lease = await world.kube.get("Lease", "kube-system/ingress-gce-lock")
    assert lease["spec"]["holderIdentity"] == ""


async def test_an_l4_service_that_comes_after_the_takeover_only_gets_a_warning(world):
    await world.apply(app("web"), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    l4 = service("l4", type="LoadBalancer")
    l4["spec"]["loadBalancerClass"] = "networking.gke.io/l4-regional-internal"
    await world.apply(l4)
    await world.until_warned("l4", "L4NotServed", kind="Service")
    await world.controller.stop()
    await world.start_controller()
    await world.apply(app("api"), ingress("shop", default="api"))
    await world.until_serves("shop", "api")
