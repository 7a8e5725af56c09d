"""Checks of the Kubernetes side: identity, Leases, classes, the other mode, the 404 backend."""

from dataclasses import replace

from glbc.controllers import takeover
from glbc.controllers.leases import HOLDER_MARK, Lease, leases
from glbc.diagnose.check.findings import Finding, Level
from glbc.errors import SetupError
from glbc.model.diagnostics import quote
from glbc.model.identity import ALONGSIDE, DOMAIN, mode_of
from glbc.settings import Settings
from glbc.state.cluster import Cluster
from kubeloop.api import Key

_NAMED = 3


def refusal(check: str, error: SetupError) -> Finding:
    """A SetupError is worded as the fault, a semicolon and the remedy."""
    fault, _, remedy = " ".join(str(error).split()).partition("; ")
    return Finding(check, Level.FAILED, fault, remedy or "correct that, and check again")


async def identity(cluster: Cluster, settings: Settings) -> list[Finding]:
    try:
        found = await takeover.find_identity(cluster, settings)
    except SetupError as error:
        return [refusal("identity", error)]
    message = f"cluster UID {found.uid}, serving {', '.join(found.mode.classes)}"
    return [Finding("identity", Level.OK, message), *await _l4(cluster, settings)]


async def _l4(cluster: Cluster, settings: Settings) -> list[Finding]:
    """An L4 Service fails the check before the takeover. After it, it is only a warning."""
    try:
        takeover.refuse_l4(cluster, settings)
    except SetupError as error:
        state = await Lease.read(cluster.api, leases(settings)[-1], settings)
        level = Level.WARNING if HOLDER_MARK in state.last_holder else Level.FAILED
        return [replace(refusal("identity", error), level=level)]
    return []


async def other_mode(cluster: Cluster, settings: Settings) -> list[Finding]:
    """Find objects that only glbc's other mode would tend, leaving out ingress-gce's own."""
    other = mode_of(not settings.alongside)
    mode = "with --alongside" if other is ALONGSIDE else "without --alongside"
    found = []
    if held := [k for k, each in cluster.ingresses.items() if other.finalizer in each.finalizers]:
        message = (
            f"only glbc {mode} updates or deletes an Ingress with the finalizer "
            f"{other.finalizer}: {_some(held)}"
        )
        remedy = "delete each one while that glbc still runs; see docs/migration.md"
        found.append(Finding("other mode", Level.WARNING, message, remedy))
    gate = other.readiness_gate
    gated = [key for key, pod in cluster.pods.items() if gate in pod.gates and not pod.ending]
    if gated and other is ALONGSIDE:
        message = f"only glbc {mode} lets a pod with the gate {gate} become ready: {_some(gated)}"
        remedy = "remove the gate from their templates, or their replacements will never be ready"
        found.append(Finding("other mode", Level.WARNING, message, remedy))
    return found


def _some(keys: list[Key]) -> str:
    rest = len(keys) - _NAMED
    return ", ".join(map(str, sorted(keys)[:_NAMED])) + (f" and {rest} more" if rest > 0 else "")


async def lease_holders(cluster: Cluster, settings: Settings) -> list[Finding]:
    states = [await Lease.read(cluster.api, key, settings) for key in leases(settings)]
    return [_lease(each, settings) for each in states]


def _lease(state: Lease, settings: Settings) -> Finding:
    if state.holder and not settings.leader_elect:
        remedy = "stop that controller, or drop --leader-elect=false: both would act at once"
        return Finding("leases", Level.FAILED, str(state), remedy)
    if state.holder and not state.ours:
        remedy = "glbc stands by until that controller stops; to run both, use --alongside"
        return Finding("leases", Level.WARNING, str(state), remedy)
    return Finding("leases", Level.OK, str(state))


async def classes(cluster: Cluster, settings: Settings) -> list[Finding]:
    """The IngressClasses that have one of our names, and belong to another controller."""
    found = []
    for name in mode_of(settings.alongside).classes:
        controller = cluster.classes.get(Key("", name))
        if controller is not None and not controller.startswith(f"{DOMAIN}/"):
            message = (
                f"IngressClass {name} names the controller {quote(controller)}, "
                f"so glbc does not serve an Ingress that has only `ingressClassName: {name}`"
            )
            remedy = (
                "delete that class and install again, or leave glbc's out of the install, "
                "since uninstalling would delete yours; see docs/install.md"
            )
            found.append(Finding("classes", Level.WARNING, message, remedy))
    return found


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
