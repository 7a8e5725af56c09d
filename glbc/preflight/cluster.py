"""Checks of the Kubernetes side: the cluster's identity, the Leases and the 404 backend."""

from datetime import UTC, datetime

from glbc import takeover
from glbc.errors import SetupError
from glbc.model.problems import quote
from glbc.preflight.findings import Finding, Level
from glbc.settings import Settings
from glbc.sync.cluster import Cluster
from glbc.takeover import leases
from kubeloop.api import Json, Key
from kubeloop.election import LEASES


def refusal(check: str, error: SetupError) -> Finding:
    """A SetupError is worded as the fault, a semicolon and the remedy."""
    fault, _, remedy = " ".join(str(error).split()).partition("; ")
    return Finding(check, Level.FAILED, fault, remedy or "correct that, and check again")


async def identity(cluster: Cluster, settings: Settings) -> list[Finding]:
    try:
        takeover.refuse_l4(cluster, settings)
        found = await takeover.find_identity(cluster, settings)
    except SetupError as error:
        return [refusal("identity", error)]
    message = f"cluster UID {found.uid}, serving {', '.join(found.classes)}"
    return [Finding("identity", Level.OK, message)]


async def lease_holders(cluster: Cluster, settings: Settings) -> list[Finding]:
    return [_lease(key, await cluster.api.get(LEASES, key), settings) for key in leases(settings)]


def _lease(key: Key, lease: Json | None, settings: Settings) -> Finding:
    spec = (lease or {}).get("spec") or {}
    if not (holder := spec.get("holderIdentity")):
        return Finding("leases", Level.OK, f"{key} is free")
    if renewed := spec.get("renewTime"):
        silence = (datetime.now(UTC) - datetime.fromisoformat(renewed)).total_seconds()
        if silence > spec.get("leaseDurationSeconds", settings.lease_timing.lease):
            return Finding("leases", Level.OK, f"{key} has expired; {quote(holder)} held it last")
    message = f"{key} is held by {quote(holder)}"
    if not settings.leader_elect:
        remedy = "stop that controller, or drop --leader-elect=false: both would act at once"
        return Finding("leases", Level.FAILED, message, remedy)
    if "_glbc-" in holder:
        return Finding("leases", Level.OK, message)
    remedy = "glbc stands by until that controller stops; to run both, use --alongside"
    return Finding("leases", Level.WARNING, message, remedy)


async def default_backend(cluster: Cluster, settings: Settings) -> list[Finding]:
    keys, port = settings.options.default_backends, settings.options.default_backend_port
    for key in keys:
        if (service := cluster.services.get(key)) and service.port(port):
            return [Finding("404 backend", Level.OK, f"Service {key}")]
    message = (
        f"there is no Service {' or '.join(map(str, keys))} with port {port}, "
        "so a request that matches no rule gets a server error"
    )
    remedy = "install the manifests, or name a Service with --default-backend-service"
    return [Finding("404 backend", Level.WARNING, message, remedy)]
