"""`glbc status`: what each Ingress serves, waits for or fails on, and what to do about it."""

import asyncio
import contextlib
from dataclasses import dataclass, field

from aiogce import client
from aiogce.errors import Denied
from aiogce.refs import GLOBAL, Ref
from glbc.controllers.leases import Lease, leases
from glbc.controllers.runtime import Context
from glbc.diagnose.readonly import ReadOnlyCloud, ReadOnlyCluster
from glbc.diagnose.snapshot import snapshot
from glbc.diagnose.status.causes import FAILING, Cause, Inspection
from glbc.diagnose.status.events import Event, Timed, read_events, unanswered
from glbc.diagnose.status.tree import Part, build_tree
from glbc.errors import SetupError
from glbc.model.access import unused_protection
from glbc.model.diagnostics import quote
from glbc.model.firewall_rules import Rule, read_rules
from glbc.model.inputs import annotations
from glbc.model.inputs.objects import Ingress
from glbc.model.kinds import FIREWALLS
from glbc.model.member import Member
from glbc.model.site import Site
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
    async with snapshot(settings, site, ReadOnlyCluster(kube), ReadOnlyCloud(cloud)) as context:
        ingresses, status = context.cluster.ingresses, Status()
        ours = [
            ingress
            for key, ingress in sorted(ingresses.items())
            if only in (None, key)
            and settings.options.watches(key)
            and (key in context.members or context.identity.mode.holds(ingress))
        ]
        if only and not ours:
            raise SetupError(_why_not_ours(only, ingresses.get(only)))
        if settings.leader_elect and (note := await _why_idle(context)):
            status.notes.append(note)
        try:
            events = await read_events(context.cluster.api)
        except ApiError as error:
            events = {}
            status.notes.append(f"Events are left out, and with them the cloud's refusals: {error}")
        for diagnostic in unused_protection(
            context.cluster.backend_configs, context.cluster.services
        ):
            key = diagnostic.key
            if settings.options.watches(key) and key.namespace == (only or key).namespace:
                status.notes.append(str(diagnostic))
        rules = await _firewall(context)
        status.ingresses = await asyncio.gather(
            *(_status_of(context, each, rules, events) for each in ours)
        )
        return status


def _why_not_ours(key: Key, ingress: Ingress | None) -> str:
    if ingress is None:
        return f"there is no Ingress {quote(str(key))}; `glbc status` lists them"
    name = ingress.annotations.get(annotations.CLASS) or ingress.class_name
    return (
        f"Ingress {key}, of class {quote(name)}, is not one that glbc serves with these flags; "
        "give the controller's own, such as --alongside"
    )


async def _why_idle(context: Context) -> str | None:
    """None if a glbc leads, or if we may not read the Leases."""
    settings = context.settings
    try:
        states = [await Lease.read(context.cluster.api, k, settings) for k in leases(settings)]
    except ApiError:
        return None
    if theirs := next((each for each in states if each.holder and not each.ours), None):
        return f"Lease {theirs}, so glbc changes nothing until that controller stops."
    if vacant := next((each for each in states if not each.holder), None):
        return f"No controller leads: Lease {vacant}. Is `glbc run` running?"
    return None


async def _firewall(context: Context) -> list[Rule] | None:
    """The network's rules or, failing that, ours alone. None if we may not know."""
    network = context.site.network_ref
    ref = Ref(network.project, GLOBAL, FIREWALLS.name, context.identity.firewall)
    if not context.settings.manage_firewall:
        return None
    with contextlib.suppress(Denied):
        return read_rules(await context.compute.items(ref._replace(name="")), network)
    with contextlib.suppress(Denied):
        return read_rules(filter(None, [await context.compute.get(ref)]), network)
    return None


async def _status_of(
    context: Context, ingress: Ingress, rules: list[Rule] | None, events: dict[str, list[Timed]]
) -> IngressStatus:
    inspection, member = Inspection(context, ingress, rules), context.members.get(ingress.key)
    await inspection.read()
    keys = {each.key for each in member.backends.values()} | member.unresolved if member else set()
    services = filter(None, map(context.cluster.services.get, sorted(keys)))
    uids = ingress.uid, *(each.uid for each in services)
    latest = sorted((each for uid in uids for each in events.get(uid, ())), reverse=True)
    told = [event for _, event in latest]
    warnings = [event for event in told if event.type == "Warning"]

    causes = inspection.causes()
    own = {diagnostic.reason for diagnostic in member.diagnostics} if member else set()
    standing = [*unanswered(told, context.identity, troubled=bool(causes))]
    standing += (each for each in warnings if _is_stalled(context, each))
    causes += (
        Cause(FAILING, each.reason, each.message) for each in standing if each.reason not in own
    )
    causes = sorted(dict.fromkeys(causes), key=lambda cause: cause.state != FAILING)
    owners, not_found = context.inventory.owners, context.settings.options.default_backends
    counted = [
        group
        for ref, groups in inspection.health.items()
        for group in groups
        if not (ref in owners and owners[ref].key in not_found)
    ]
    return IngressStatus(
        str(ingress.key),
        _class_of(context, member),
        ingress.ip,
        DELETING if inspection.is_being_removed() else causes[0].state if causes else READY,
        sum(group.healthy for group in counted),
        sum(len(group.states) for group in counted),
        causes,
        warnings,
        build_tree(context.inventory, inspection.owned, inspection.health),
    )


def _is_stalled(context: Context, event: Event) -> bool:
    """Whether it tells of a rollout whose pods are still waiting."""
    if event.reason != "RolloutStalled":
        return False
    service = context.cluster.services.get(Key.parse(event.object.removeprefix("Service ")))
    pods = context.cluster.pods_of(service) if service else ()
    return any(
        pod.ready and context.identity.mode.readiness_gate in pod.closed_gates for pod in pods
    )


def _class_of(context: Context, member: Member | None) -> str:
    if member is None or (member.claim.frozen and member.claim.frozen.reason == "ClassUnknown"):
        return ""
    return member.claim.class_name
