"""Starting on a cluster and a project that an earlier glbc built, in stored format 1.

tests/data/record_format_1.py made the recording, and shows what is in it. `shop`, `blog` and
`admin` were adopted from ingress-gce; those in the namespace `team` were built from nothing.
"""

import asyncio
import base64
import json
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from fakegce import Delays, Quirks, self_signed, uniform
from glbc.sim.objects import ingress, pod, tls_secret
from tests.data.fixed_key import KEY_PEM

RECORDING = Path(__file__).parent / "data/glbc-format-1.json"
INGRESSES = ("shop", "blog", "admin", "team/store", "team/internal", "team/regional")
USERS_OWN = [
    "global/addresses/shop-ip",
    "global/securityPolicies/armor",
    "global/sslCertificates/shop-cert",
    "global/sslPolicies/tls12",
]
# Long enough for a periodic resync, and for garbage collection to act on anything it disowns.
LONG_ENOUGH = 1500


@pytest.fixture
def format_1():
    """The recording, with the key put back beside each certificate."""
    recording = json.loads(RECORDING.read_bytes())
    for body in recording["compute"].values():
        if "certificate" in body:
            body["privateKey"] = KEY_PEM
    for obj in recording["kubernetes"]:
        if obj.get("type") == "kubernetes.io/tls":
            obj["data"]["tls.key"] = base64.b64encode(KEY_PEM.encode()).decode()
    return recording


@pytest.fixture
async def old_world(make_world, format_1):
    """The recorded world on a slow cloud, with no controller yet."""
    world = await make_world(recording=format_1, latency=uniform(1))
    world.cloud.delays = Delays(health=25, propagation=10)
    return world


@pytest.fixture
async def upgraded(old_world):
    await old_world.start_controller()
    await asyncio.sleep(120)
    return old_world


async def backend_behind(world, ref, url):
    name = (await world.request(ref, url)).backend_service
    return world.cloud.hand.get(f"global/backendServices/{name}")


async def assert_removal_leaves_only_the_users_own(world):
    await world.delete("Ingress", *INGRESSES)
    await world.until(lambda: world.leftovers() == USERS_OWN, explain=world.leftovers)
    for ref in INGRESSES:
        await world.until_gone("Ingress", ref)


def test_the_recording_holds_no_private_key():
    assert not any(word in RECORDING.read_text() for word in ("PRIVATE", "privateKey", "tls.key"))


@pytest.mark.parametrize("quirks", [Quirks(), Quirks().flipped()], ids=["likely", "flipped"])
async def test_an_upgrade_writes_nothing_and_changes_no_answer(old_world, format_1, quirks):
    world, requests = old_world, format_1["requests"]
    world.cloud.quirks = quirks
    async with AsyncExitStack() as stack:
        streams = [
            await stack.enter_async_context(world.traffic(each["ingress"], each["url"], every=5))
            for each in requests
        ]
        await world.start_controller()
        await asyncio.sleep(LONG_ENOUGH)

    # A controller that only stood by would write nothing either.
    lease = await world.kube.get("Lease", "kube-system/ingress-gce-lock")
    assert not lease["spec"]["holderIdentity"].startswith("old-pod")
    assert "getHealth" in {call.method for call in world.cloud.calls}
    assert [(call.method, call.path) for call in world.cloud.writes] == []
    assert await world.all_warnings() == []
    for request, answers in zip(requests, streams, strict=True):
        ref, recorded = request["ingress"], request["answer"]
        seen = {tuple(getattr(answer, field) for field in recorded) for answer in answers}
        assert seen == {tuple(recorded.values())}, request["url"]
        assert await world.address(ref) == request["ip"]


@pytest.mark.parametrize(
    ("ref", "service"),
    [
        ("blog", "web"),
        ("team/store", "orders"),
        ("team/internal", "files"),
        ("team/regional", "files"),
    ],
)
async def test_a_new_path_is_served_at_the_same_address(upgraded, ref, service):
    ip, spec = await upgraded.address(ref), (await upgraded.kube.get("Ingress", ref))["spec"]
    added = ingress(ref, {"new.example.com/new": service})["spec"]["rules"]
    await upgraded.kube.patch("Ingress", ref, {"spec": {"rules": spec.get("rules", []) + added}})
    scheme = "https" if "tls" in spec else "http"
    app = f"team/{service}" if ref.startswith("team/") else service
    await upgraded.until_serves(ref, app, f"{scheme}://new.example.com/new")
    assert await upgraded.address(ref) == ip
    assert await upgraded.all_warnings() == []
    await assert_removal_leaves_only_the_users_own(upgraded)


@pytest.mark.parametrize(
    ("ref", "host"), [("team/store", "store.example.com"), ("team/regional", "eu.example.com")]
)
async def test_a_renewed_certificate_replaces_the_old_one(upgraded, ref, host):
    def uploaded():
        found = upgraded.cloud.hand.resources("sslCertificates").values()
        return {body["name"]: body["certificate"] for body in found}

    url, pem = f"https://{host}/", self_signed(host)
    old = (await upgraded.request(ref, url)).certificate
    async with upgraded.traffic(ref, url, every=1) as answers:
        await upgraded.apply(tls_secret(ref, pem=pem))
        await upgraded.until(lambda: old not in uploaded())
        await asyncio.sleep(30)
    assert {answer.status for answer in answers} == {200}
    assert uploaded()[answers[-1].certificate].strip() == pem[0].strip()
    assert await upgraded.all_warnings() == []
    await assert_removal_leaves_only_the_users_own(upgraded)


async def test_settings_that_the_old_release_applied_can_be_withdrawn(upgraded):
    """Only the records in the descriptions tell these settings from ones that were made by hand."""
    world, store = upgraded, "https://store.example.com"
    for kind, ref, fields in [
        ("BackendConfig", "web", ["timeoutSec", "cdn"]),
        ("BackendConfig", "team/front", ["timeoutSec", "securityPolicy"]),
        ("BackendConfig", "team/staff", ["iap"]),
        ("FrontendConfig", "team/store", ["redirectToHttps", "sslPolicy"]),
    ]:
        await world.kube.patch(kind, ref, {"spec": dict.fromkeys(fields)})
    await world.until_serves("team/store", "team/front", "http://store.example.com/")
    await asyncio.sleep(60)

    web = await backend_behind(world, "shop", "https://shop.example.com/")
    assert (web["timeoutSec"], web["enableCDN"]) == (30, False)
    front = await backend_behind(world, "team/store", store)
    assert (front["timeoutSec"], front.get("securityPolicy")) == (30, None)
    assert front["customRequestHeaders"] == ["X-City:{client_city}"]
    assert not (await backend_behind(world, "team/store", f"{store}/staff"))["iap"]["enabled"]
    assert world.cloud.hand.users("global/sslPolicies/tls12") == []
    await assert_removal_leaves_only_the_users_own(world)


async def test_new_pods_and_nodes_join_the_old_groups(upgraded):
    node = await upgraded.add_node("us-central1-a")
    await upgraded.apply(pod("team/front-2", app="front", gate=True, node=node))
    await upgraded.until_serves("team/store", "team/front-2", "https://store.example.com/")
    hand = upgraded.cloud.hand
    (group,) = (path for path in hand.resources("instanceGroups") if "us-central1-a" in path)
    await upgraded.until(lambda: {"instance": node} in hand.members(group))
    assert not {"insert", "delete"} & {call.method for call in upgraded.cloud.writes}


async def test_ingresses_that_were_deleted_during_the_upgrade_leave_nothing(old_world):
    """With the finalizers stripped, only names and records say what there is to delete."""
    await old_world.delete("Ingress", *INGRESSES, force=True)
    await old_world.start_controller()
    await asyncio.sleep(LONG_ENOUGH)
    assert old_world.leftovers() == USERS_OWN
