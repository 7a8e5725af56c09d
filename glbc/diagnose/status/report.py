"""Gathers each Ingress's state, causes, Warnings and resources for `glbc status`."""

import asyncio
import contextlib
from dataclasses import dataclass, field
from functools import partial

from aiogce import client
from aiogce.errors import Denied
from glbc.controllers.leases import Lease, leases
from glbc.controllers.runtime import Runtime
from glbc.diagnose.readonly import ReadOnlyCloud, ReadOnlyCluster
from glbc.diagnose.snapshot import snapshot
from glbc.diagnose.status.causes import FAILING, NEXT, WAITING, Cause, explain
from glbc.diagnose.status.events import Event, Told, read_events, unanswered
from glbc.diagnose.status.health import HealthCauses, read_health
from glbc.diagnose.status.solvers import SolverStatus, read_solver
from glbc.diagnose.status.tree import Part, build_tree
from glbc.errors import SetupError
from glbc.model import garbage
from glbc.model.access import unused_protection
from glbc.model.diagnostics import quote
from glbc.model.firewall_rules import Rule, read_rules
from glbc.model.identity import ALONGSIDE
from glbc.model.inputs import annotations
from glbc.model.inputs.classes import never_ours
from glbc.model.inputs.objects import Ingress
from glbc.model.kinds import URL_MAPS
from glbc.model.load_balancer import LoadBalancer, LoadBalancerKey, of_member
from glbc.model.resources.backend_service import groups_of
from glbc.model.resources.health_check import HEALTHY
from glbc.model.resources.url_map import read_routes, serving
from glbc.model.site import Site
from glbc.model.stack.build import build_stack, build_teardown
from glbc.model.stack.values import Stack
from glbc.settings import Settings
from kubeloop import api
from kubeloop.api import ApiError, Key

READY, DELETING = "ready", "deleting"


@dataclass(frozen=True)
class IngressStatus:
    ingress: str
    ingress_class: str
    address: str | None
    state: str
    healthy_endpoints: int
    endpoints: int
    causes: list[Cause]  # the worst first
    warnings: list[Event]  # the latest first
    tree: list[Part]


@dataclass
class Status:
    ingresses: list[IngressStatus] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


async def read_status(
    settings: Settings,
    site: Site,
    kube: api.Transport,
    cloud: client.Transport,
    only: Key | None = None,
) -> Status:
    status, transports = Status(), (ReadOnlyCluster(kube), ReadOnlyCloud(cloud))
    async with snapshot(settings, site, *transports, status.notes) as runtimes:
        runtime = runtimes[0]
        ingresses = runtime.cluster.ingresses
        ours = [
            (serving, ingress)
            for key, ingress in sorted(ingresses.items())
            if only in (None, key) and settings.options.watches(key)
            if (serving := _serving(ingress, runtimes))
        ]
        solvers = [
            (ingress, found)
            for key, ingress in ingresses.items()
            if only in (None, key) and settings.options.watches(key)
            if not _serving(ingress, runtimes) and (found := await read_solver(ingress, runtimes))
        ]
        if status.notes and not (ours or solvers):
            raise SetupError(status.notes[0])
        if only and not (ours or solvers):
            raise SetupError(_why_not_ours(only, ingresses.get(only)))
        for each in dict.fromkeys(serving for serving, _ in ours) or [runtime]:
            if settings.leader_elect and (note := await _why_idle(each)):
                status.notes.append(note)
        try:
            events = await read_events(runtime.cluster.api)
        except ApiError as error:
            events = {}
            status.notes.append(f"Events are left out, and with them the cloud's refusals: {error}")
        for diagnostic in unused_protection(
            runtime.cluster.backend_configs, runtime.cluster.services
        ):
            key = diagnostic.key
            if settings.options.watches(key) and key.namespace == (only or key).namespace:
                status.notes.append(str(diagnostic))
        rules = {each: await _firewall(each) for each in {serving for serving, _ in ours}}
        status.ingresses = await asyncio.gather(
            *(_status_of(serving, each, rules[serving], events) for serving, each in ours)
        )
        status.ingresses += (_solver_status(*each, events) for each in solvers)
        status.ingresses.sort(key=lambda each: Key.parse(each.ingress))
        return status


def _solver_status(
    solver: Ingress, found: SolverStatus, events: dict[str, list[Told]]
) -> IngressStatus:
    causes, carrier = found.causes, found.carrier
    told = sorted(events.get(solver.uid, ()), reverse=True)
    return IngressStatus(
        str(solver.key),
        f"solver, through {carrier.key.name}" if carrier else "solver",
        carrier.ip if carrier else None,
        causes[0].state if causes else READY,
        found.healthy,
        found.endpoints,
        causes,
        [each.event for each in told if each.event.type == "Warning"],
        [],
    )


def _serving(ingress: Ingress, runtimes: list[Runtime]) -> Runtime | None:
    """The identity that claims an Ingress or, failing that, is still removing its load balancer."""
    claiming = [each for each in runtimes if ingress.key in each.members.ingresses]
    holding = [each for each in runtimes if ingress.is_held(each.identity.mode)]
    return next((each for each in claiming if each in holding), [*claiming, *holding, None][0])


def _why_not_ours(key: Key, ingress: Ingress | None) -> str:
    if ingress is None:
        return f"there is no Ingress {quote(str(key))}; `glbc status` lists them"
    name = ingress.annotations.get(annotations.CLASS) or ingress.class_name
    return (
        f"Ingress {key}, of class {quote(name)}, is not one that glbc serves with these flags; "
        "give the controller's own, such as --ingress-class"
    )


async def _why_idle(runtime: Runtime) -> str | None:
    """Why no glbc is acting. None if one leads, or if we may not read the Leases."""
    settings = runtime.settings
    try:
        lease = await Lease.read(runtime.cluster.api, leases(settings)[0], settings)
    except ApiError:
        return None
    if lease.theirs:
        classes = f"{runtime.identity.mode.name}* classes"
        return (
            f"Lease {lease}, so glbc changes nothing of the {classes} until that controller stops."
        )
    return None if lease.holder else f"No controller leads: Lease {lease}. Is `glbc run` running?"


async def _firewall(runtime: Runtime) -> list[Rule] | None:
    """The network's rules or, failing that, ours alone. None if we may not know."""
    network, ref = runtime.inventory.site.network_ref, runtime.inventory.firewall
    if not runtime.settings.manage_firewall:
        return None
    with contextlib.suppress(Denied):
        return read_rules(await runtime.inventory.compute.items(ref._replace(name="")), network)
    with contextlib.suppress(Denied):
        return read_rules(filter(None, [await runtime.inventory.compute.get(ref)]), network)
    return None


async def _status_of(
    runtime: Runtime, ingress: Ingress, rules: list[Rule] | None, events: dict[str, list[Told]]
) -> IngressStatus:
    key, live = LoadBalancerKey.of(ingress.key), runtime.live
    member = runtime.members.of(ingress.key)
    lb = of_member(member) if member else None
    stack = await _stack(runtime, lb) if lb else build_teardown(key, runtime.identity, live, 0.0)
    owned = {ref: each for ref in sorted(stack.owned) if (each := live.cloud.get(ref))}
    tables = filter(None, (read_routes(each) for ref, each in owned.items() if ref in URL_MAPS))
    read = partial(read_health, runtime.groups, runtime.inventory.compute)
    health = {
        ref: [await read(ref, group) for group in groups_of(live.cloud.get(ref))]
        for ref in {target for table in tables for target in table.targets()}
    }
    removing = not (lb or garbage.is_inherited_only(ingress, owned.values()))
    if lb:
        causes = list(explain(lb, stack, live))
        routed = serving(stack.live_routes)
        causes += HealthCauses(live, runtime.cluster, rules, health, routed).explain(lb)
    elif removing:
        left = ", ".join(sorted({ref.kind for ref in owned})) or "its finalizer"
        causes = [Cause(WAITING, "load balancer", f"being removed; still there: {left}", NEXT)]
    else:
        causes = [Cause.of(never_ours(ingress))]

    keys = {
        key
        for each in filter(None, [member])
        for key in (*each.unresolved, *(b.key for b in each.backends.values()))
    }
    services = list(filter(None, map(runtime.cluster.services.get, sorted(keys))))
    uids = ingress.uid, *(each.uid for each in services)
    told = sorted((each for uid in uids for each in events.get(uid, ())), reverse=True)
    warnings = [each.event for each in told if each.event.type == "Warning"]
    standing = [*unanswered(told, services, troubled=bool(causes))]
    standing += (each for each in warnings if _is_stalled(runtime, each))
    found = {each.reason for each in stack.diagnostics}
    causes += (Cause(FAILING, e.reason, e.message) for e in standing if e.reason not in found)
    causes = sorted(dict.fromkeys(causes), key=lambda cause: cause.state != FAILING)

    owners, not_found = live.cloud.owners, live.options.default_backends
    # A pod is in two groups while its backend moves from one to the other.
    counted = [
        (ref, name, state)
        for ref, groups in health.items()
        if not (ref in owners and owners[ref].key in not_found)
        for group in groups
        for name, state in group.states.items()
    ]
    unknown = not lb or (lb.claim.frozen and lb.claim.frozen.reason == "ClassUnknown")
    return IngressStatus(
        str(ingress.key),
        lb.claim.class_name if lb and not unknown else "",
        ingress.ip,
        DELETING if removing else causes[0].state if causes else READY,
        len({(ref, name) for ref, name, state in counted if state == HEALTHY}),
        len({(ref, name) for ref, name, _ in counted}),
        causes,
        warnings,
        build_tree(runtime.inventory, owned, health),
    )


async def _stack(runtime: Runtime, lb: LoadBalancer) -> Stack:
    """Build the Stack, and again after reading any Cloud Armor policies that it rests on."""
    stack = build_stack(lb, runtime.live)
    for policy in stack.policies:
        await runtime.policies.read(policy)
    return build_stack(lb, runtime.live) if stack.policies else stack


def _is_stalled(runtime: Runtime, event: Event) -> bool:
    """Whether the Event tells of a rollout whose pods are still waiting."""
    if event.reason != "RolloutStalled":
        return False
    service = runtime.cluster.services.get(Key.parse(event.object.removeprefix("Service ")))
    pods = runtime.cluster.pods_of(service) if service else ()
    gates = {runtime.identity.mode.readiness_gate, ALONGSIDE.readiness_gate}
    return any(pod.ready and not gates.isdisjoint(pod.closed_gates) for pod in pods)
