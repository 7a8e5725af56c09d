"""Reads a world back: its cloud resources by what they are for, and what the controller wrote."""

import asyncio
import json

GLOBAL, REGION = "global", "regions/us-central1"
ALLOW_HTTP = "kubernetes.io/ingress.allow-http"
PRE_SHARED = "ingress.gcp.kubernetes.io/pre-shared-cert"
GLOBAL_IP = "kubernetes.io/ingress.global-static-ip-name"
REGIONAL_IP = "kubernetes.io/ingress.regional-static-ip-name"
GATE = "glbc.dev/load-balancer-neg-ready"
NEG, NEG_STATUS = "cloud.google.com/neg", "cloud.google.com/neg-status"
SYNC_PERIOD = 600


def last(link):
    return link.rpartition("/")[2]


def only(world, kind):
    """The path and body of the one resource of a kind."""
    ((path, body),) = world.cloud.hand.resources(kind).items()
    return path, body


def backend_path(world, service):
    for path, body in world.cloud.hand.resources("backendServices").items():
        if f'"default/{service}"' in body["description"]:
            return path
    return None


def backend(world, service="web"):
    """A Service's backend service; empty if it has none."""
    path = backend_path(world, service)
    return world.cloud.hand.get(path) if path else {}


def check(world, service="web"):
    """A Service's health check, with the members of its protocol's block lifted to the top."""
    path = backend_path(world, service).replace("backendServices", "healthChecks")
    body = world.cloud.hand.get(path)
    return body | body[f"{body['type'].lower()}HealthCheck"]


def endpoints(world, service):
    groups = world.cloud.hand.resources("networkEndpointGroups")
    found = (path for path, body in groups.items() if f'"{service}"' in body["description"])
    return [member for path in found for member in world.cloud.hand.members(path)]


def firewall_ports(world):
    return set(only(world, "firewalls")[1]["allowed"][0]["ports"])


async def annotations(world, ref, kind="Ingress"):
    return (await world.kube.get(kind, ref))["metadata"].get("annotations", {})


async def name_own_address(world, ref):
    """Name the address that the controller reserved, as a user would to keep it. Give its path."""
    name = (await annotations(world, ref))["ingress.kubernetes.io/static-ip"]
    (path,) = (path for path in world.cloud.hand.resources("addresses") if last(path) == name)
    key = GLOBAL_IP if path.startswith(GLOBAL) else REGIONAL_IP
    await world.kube.patch("Ingress", ref, {"metadata": {"annotations": {key: name}}})
    return path


async def json_annotation(world, ref, name, kind="Ingress"):
    return json.loads((await annotations(world, ref, kind)).get(name, "null"))


async def messages(world, ref, reason, kind="Ingress"):
    """One for each time that it was told."""
    found = (event for event in await world.events(ref, kind) if event["reason"] == reason)
    return [event["message"] for event in found for _ in range(event.get("count", 1))]


async def settle(world, quiet=20):
    """Let virtual time pass until the cloud has seen no write for `quiet` seconds."""
    for _ in range(50):
        before = len(world.cloud.writes)
        await asyncio.sleep(quiet)
        if len(world.cloud.writes) == before and not world.cloud.pending_operations():
            return
    raise TimeoutError(f"the writes never stop: {world.cloud.writes[-3:]}")


async def resync_writes(world):
    """What a whole sync period writes, once all is quiet."""
    await settle(world)
    world.cloud.calls.clear()
    await asyncio.sleep(SYNC_PERIOD)
    return world.cloud.writes


def failures(answers):
    assert answers
    return [answer for answer in answers if answer.status != 200]
