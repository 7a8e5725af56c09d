"""Records glbc-format-1.json: a cluster and a project as glbc left them at commit ce00831.

That commit's controller adopts ingress-gce's three load balancers, builds three of its own, and
is killed. The script imports that commit's modules, so run it against a checkout of it:

    git worktree add --detach ../old ce00831
    PYTHONPATH=../old:../old/pkg .venv/bin/python tests/data/record_format_1.py

Rerun it only to record more. If tests/test_upgrade.py fails, clusters would fail the same way.
"""

import asyncio
import json
import socket
from datetime import UTC, datetime
from pathlib import Path

import looptime
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding
from fixed_key import KEY, KEY_PEM
from glbc.bed import InProcessWorld, Options, objects

HERE = Path(__file__).parent
REQUESTS = [
    ("shop", "http://shop.example.com/"),
    ("shop", "https://shop.example.com/"),
    ("shop", "https://shop.example.com/api"),
    ("blog", "http://blog.example.com/"),
    ("blog", "http://blog.example.com/api/v1"),
    ("admin", "http://admin.example.com/"),
    ("admin", "http://unknown.example.com/"),
    ("team/store", "http://store.example.com/"),
    ("team/store", "https://store.example.com/"),
    ("team/store", "https://store.example.com/staff"),
    ("team/store", "https://store.example.com/files/a"),
    ("team/internal", "http://internal.example.com/"),
    ("team/regional", "http://eu.example.com/"),
    ("team/regional", "https://eu.example.com/"),
    ("team/regional", "https://eu.example.com/files"),
]
# Owners come before what they own, as loading requires.
KINDS = (
    *("Namespace", "Node", "ConfigMap", "Secret", "Lease", "Service", "Deployment", "Pod"),
    *("BackendConfig", "FrontendConfig", "Ingress", "ServiceNetworkEndpointGroup"),
)
IN_EVERY_WORLD = ("default", "kube-system", "glbc-system")
# The fakes work these out afresh when they load the recording.
COMPUTED = ("id", "creationTimestamp", "resourceVersion", "size", "usedBy", "users")


def tls_secret(ref, host):
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, host)])
    certificate = (
        x509.CertificateBuilder(name, name, KEY.public_key(), serial_number=1)
        .not_valid_before(datetime(2020, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(2120, 1, 1, tzinfo=UTC))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .sign(KEY, hashes.SHA256(), ecdsa_deterministic=True)
    )
    return objects.tls_secret(ref, pem=(certificate.public_bytes(Encoding.PEM).decode(), KEY_PEM))


def manifests():
    store = {
        "store.example.com/": "front",
        "store.example.com/staff": "staff",
        "store.example.com/files": "files",
    }
    return [
        objects.namespace("team"),
        tls_secret("team/store", "store.example.com"),
        tls_secret("team/regional", "eu.example.com"),
        objects.secret("team/oauth", {"client_id": "example", "client_secret": "example"}),
        objects.backend_config(
            "team/front",
            timeoutSec=45,
            securityPolicy={"name": "armor"},
            healthCheck={"requestPath": "/live", "checkIntervalSec": 7},
            customRequestHeaders={"headers": ["X-City:{client_city}"]},
        ),
        objects.backend_config(
            "team/staff", iap={"enabled": True, "oauthclientCredentials": {"secretName": "oauth"}}
        ),
        objects.frontend_config("team/store", redirectToHttps={"enabled": True}, sslPolicy="tls12"),
        objects.service("team/front", backend_config="front"),
        objects.service("team/staff", backend_config="staff"),
        objects.service("team/files", type="NodePort"),
        objects.service("team/orders"),
        objects.pod("team/front-0", app="front", gate=True),
        objects.pod("team/front-1", app="front", gate=True),
        objects.pod("team/staff-0", app="staff"),
        objects.pod("team/files-0", app="files"),
        objects.pod("team/orders-0", app="orders", probe="/ready"),
        objects.ingress("team/store", store, tls=["store"], frontend_config="store"),
        objects.ingress("team/internal", default="orders", cls="gce-internal"),
        objects.ingress(
            "team/regional",
            {"eu.example.com/files": "files"},
            default="orders",
            tls=["regional"],
            cls="gce-regional-external",
        ),
    ]


def without(body, fields):
    return {name: value for name, value in body.items() if name not in fields}


async def cluster_state(world):
    found = [obj for kind in KINDS for obj in await world.kube.list(kind)]
    for obj in found:
        obj["metadata"] = without(obj["metadata"], COMPUTED)
        if obj["kind"] == "Secret":
            obj["data"] = without(obj["data"], ["tls.key"])
        if obj["kind"] == "Lease":
            holder = obj["spec"]["holderIdentity"]
            obj["spec"]["holderIdentity"] = holder.replace(socket.gethostname(), "old-pod", 1)
    return [
        obj
        for obj in found
        if obj["kind"] != "Namespace" or obj["metadata"]["name"] not in IN_EVERY_WORLD
    ]


def cloud_state(world):
    hand = world.cloud.hand
    found = hand.resources() | hand.resources("instances")
    # Loading ingress-gce's recording made up this certificate, and loading ours will do so again.
    del found["global/sslCertificates/shop-cert"]["certificate"]
    groups = hand.resources("instanceGroups") | hand.resources("networkEndpointGroups")
    return {
        "compute": {path: without(body, COMPUTED) for path, body in found.items()},
        "groupMembers": {path: hand.members(path) for path in groups},
    }


async def answers(world):
    return [
        {"ingress": ref, "url": url, "ip": await world.address(ref)}
        | {"answer": without(vars(await world.request(ref, url)), ["pod", "endpoint", "reason"])}
        for ref, url in REQUESTS
    ]


async def record():
    adopted = json.loads((HERE / "ingress-gce-v2-names.json").read_bytes())
    async with InProcessWorld(Options(recording=adopted)) as world:
        world.cloud.hand.create("global/securityPolicies/armor")
        world.cloud.hand.create("global/sslPolicies/tls12")
        controller = await world.start_controller()
        await world.apply(manifests())
        await asyncio.sleep(900)
        writes = len(world.cloud.writes)
        await asyncio.sleep(900)
        assert world.cloud.writes[writes:] == []
        assert await world.all_warnings() == []
        controller.kill()
        return cloud_state(world) | {
            "kubeSystemUid": adopted["kubeSystemUid"],
            "kubernetes": await cluster_state(world),
            "requests": await answers(world),
        }


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=0)) as runner:
        text = json.dumps(runner.run(record()), indent=1, sort_keys=True)
    (HERE / "glbc-format-1.json").write_text(text + "\n")
