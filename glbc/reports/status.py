"""`glbc status`: what each Ingress serves, waits for or fails on, and what to do about it."""

import asyncio
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from aiogce import client
from aiogce.errors import Denied
from aiogce.refs import GLOBAL, Json, Ref
from glbc.errors import SetupError
from glbc.model import annotations
from glbc.model.lacks import awaited_certificates, unknown_target
from glbc.model.objects import Ingress
from glbc.model.plan import Backend, Plan
from glbc.model.problems import quote
from glbc.model.routes import Routes
from glbc.model.site import Site
from glbc.model.stamps import Owner
from glbc.model.wants.backend_service import groups_of, is_protected
from glbc.model.wants.firewall import Opening
from glbc.model.wants.frontend import served_certificates
from glbc.model.wants.health_check import read_check
from glbc.model.wants.url_maps import STAGING_HOST, read_routes
from glbc.preflight.tenure import Tenure
from glbc.reports.events import Event, Stamped, read_events, unanswered
from glbc.reports.health import NOT_CHECKED, GroupHealth, group_health
from glbc.reports.readonly import ReadOnlyCloud, ReadOnlyCluster
from glbc.reports.survey import survey
from glbc.reports.tree import Part, build_tree
from glbc.settings import Settings
from glbc.sync.context import Context
from glbc.sync.outcomes import Sync
from glbc.sync.pruning import Pruner
from glbc.takeover import leases
from kubeloop import api
from kubeloop.api import ApiError, Key

READY, WAITING, FAILING, DELETING = "ready", "waiting", "failing", "deleting"

_PATIENCE = "the controller does this next; if it lasts, see the Warnings and `glbc check`"


@dataclass(frozen=True)
class Cause:
    state: str  # waiting or failing
    subject: str
    message: str
    remedy: str = ""  # empty where the message ends with it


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
    async with survey(settings, site, ReadOnlyCluster(kube), ReadOnlyCloud(cloud)) as context:
        ingresses, status = context.cluster.ingresses, Status()
        ours = [
            ingress
            for key, ingress in sorted(ingresses.items())
            if only in (None, key)
            and settings.options.watches(key)
            and (key in context.plans or set(ingress.finalizers) & set(context.identity.finalizers))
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
        opening = await _firewall(context)
        status.ingresses = await asyncio.gather(
            *(_Inspection(context, each, opening).status(events) for each in ours)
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
        tenures = [await Tenure.read(context.cluster.api, k, settings) for k in leases(settings)]
    except ApiError:
        return None
    if theirs := next((each for each in tenures if each.holder and not each.ours), None):
        return f"Lease {theirs}, so glbc changes nothing until that controller stops."
    if vacant := next((each for each in tenures if not each.holder), None):
        return f"No controller leads: Lease {vacant}. Is `glbc run` running?"
    return None


async def _firewall(context: Context) -> Opening | None:
    """What our rule opens. None if it is someone else's business."""
    ref = Ref(context.site.network_ref.project, GLOBAL, "firewalls", context.identity.firewall)
    try:
        return (
            Opening.of(await context.compute.get(ref)) if context.settings.manage_firewall else None
        )
    except Denied:
        return None


class _Inspection:
    def __init__(self, context: Context, ingress: Ingress, opening: Opening | None) -> None:
        self._context = context
        self._inventory = context.inventory
        self._ingress = ingress
        self._opening = opening
        self._plan = context.plans.get(ingress.key)
        pruner = Pruner(context, ingress.key, ingress, Sync(lambda: None, 0, {}))
        self._owned = {
            ref: each for ref in sorted(pruner.owned) if (each := self._inventory.get(ref))
        }
        self._busy = set(self._inventory.changing)
        self._names = [context.identity.frontend(ingress.key, v1) for v1 in (False, True)]
        self._health: dict[Ref, list[GroupHealth]] = {}

    async def status(self, events: dict[str, list[Stamped]]) -> IngressStatus:
        context, ingress, plan = self._context, self._ingress, self._plan
        tables = filter(None, map(read_routes, self._of_kind("urlMaps").values()))
        for ref in {target for table in tables for _, target in table.items()}:
            groups = groups_of(self._inventory.get(ref))
            self._health[ref] = [await group_health(context, ref, group) for group in groups]
        wanted = plan.backends if plan else {}
        keys = {each.key for each in wanted.values()} | (plan.unresolved if plan else set())
        services = filter(None, map(context.cluster.services.get, sorted(keys)))
        uids = ingress.uid, *(each.uid for each in services)
        latest = sorted((each for uid in uids for each in events.get(uid, ())), reverse=True)
        told = [event for _, event in latest]
        warnings = [event for event in told if event.type == "Warning"]

        causes = list(self._causes(plan) if plan else self._remains())
        own = {problem.reason for problem in plan.problems} if plan else set()
        causes += [
            Cause(FAILING, event.reason, event.message)
            for event in unanswered(told, context.identity, troubled=bool(causes))
            if event.reason not in own
        ]
        causes = sorted(dict.fromkeys(causes), key=lambda cause: cause.state != FAILING)
        counted = [
            group
            for ref, groups in self._health.items()
            for group in groups
            if not self._answers_404(ref)
        ]
        classes = {flavor: name for name, flavor in context.identity.classes.items()}
        return IngressStatus(
            str(ingress.key),
            classes[plan.claim.flavor] if plan else "",
            ingress.ip,
            DELETING if plan is None else causes[0].state if causes else READY,
            sum(group.healthy for group in counted),
            sum(len(group.states) for group in counted),
            causes,
            warnings,
            build_tree(self._inventory, self._owned, self._health),
        )

    def _of_kind(self, kind: str) -> dict[Ref, Json]:
        return {ref: each for ref, each in self._owned.items() if ref.kind == kind}

    def _answers_404(self, backend: Ref) -> bool:
        owner = self._inventory.owners.get(backend)
        return owner is not None and owner.key in self._context.settings.options.default_backends

    def _remains(self) -> Iterator[Cause]:
        left = ", ".join(sorted({ref.kind for ref in self._owned})) or "its finalizer"
        yield Cause(WAITING, "load balancer", f"being removed; still there: {left}", _PATIENCE)

    def _causes(self, plan: Plan) -> Iterator[Cause]:
        for problem in [plan.claim.frozen] if plan.claim.frozen else plan.problems:
            subject = problem.field if problem.kind == "Ingress" else problem.place
            yield Cause(FAILING, subject, problem.message)
        if plan.claim.frozen:
            return
        yield from self._provided(plan)
        for ref in sorted(self._busy & {*self._owned, *plan.claims()}):
            yield Cause(WAITING, str(ref), "an operation is running", "wait for Google to finish")
        yield from self._frontend(plan)
        for backend in plan.backends.values():
            yield from self._backend(backend)

    def _provided(self, plan: Plan) -> Iterator[Cause]:
        """The address and the certificates that the user is to create."""
        asked = plan.frontend
        for name in awaited_certificates(self._ingress):
            message = f"GKE's certificate controller has not named it in {annotations.PRE_SHARED}"
            words = ["kubectl", "-n", self._ingress.key.namespace, "describe", "managedcertificate"]
            remedy = f"glbc does not issue it; if this lasts: {shlex.join([*words, name])}"
            yield Cause(WAITING, f"managed certificate {name}", message, remedy)
        for ref in filter(None, (asked.address, *(source.shared for source in asked.tls))):
            resource = self._inventory.get(ref)
            if resource is None:
                kind = "addresses" if ref.kind == "addresses" else "ssl-certificates"
                scope = f"--region={ref.location}" if ref.location else "--global"
                command = shlex.join(["gcloud", "compute", kind, "create", ref.name, scope])
                remedy = f"correct the annotation, or create it: {command}"
                yield Cause(FAILING, str(ref), "it does not exist", remedy)
            elif (state := resource.get("managed", {}).get("status", "ACTIVE")) != "ACTIVE":
                remedy = "point the DNS of each of its domains at this Ingress's address"
                yield Cause(WAITING, str(ref), f"Google has not issued it ({state})", remedy)

    def _frontend(self, plan: Plan) -> Iterator[Cause]:
        asked, uploaded = plan.frontend, self._inventory.of_kind("sslCertificates")
        usable = [each for each in asked.tls if each.pair or each.shared in uploaded]
        rules = self._of_kind("forwardingRules").values()
        ports = {rule.get("portRange", "").partition("-")[0] for rule in rules}
        for port, wanted in (("80", asked.allow_http), ("443", usable)):
            if wanted and port not in ports:
                yield Cause(WAITING, f"port {port}", "no forwarding rule serves it yet", _PATIENCE)
        proxies = self._of_kind("targetHttpsProxies").values()
        served = {ref.name for proxy in proxies for ref in served_certificates(proxy)}
        for source in usable if served else ():
            pair = source.pair
            names = {each.certificate(pair.content_hash) for each in self._names if pair}
            if served.isdisjoint(names or {source.name}):
                yield Cause(WAITING, f"certificate {source.name}", "not served yet", _PATIENCE)
        if rules and not self._ingress.ip:
            yield Cause(WAITING, "address", "not published yet", _PATIENCE)
        main = {each.url_map for each in self._names}
        maps = (each for ref, each in self._of_kind("urlMaps").items() if ref.name in main)
        if plan.routes and (live := next(filter(None, map(read_routes, maps)), None)):
            if behind := self._routes_behind(plan, plan.routes, live):
                more = f" and {len(behind) - 1} more" if len(behind) > 1 else ""
                message = f"{behind[0]}{more}: not yet as the Ingress says"
                yield Cause(WAITING, "routes", message, _PATIENCE)

    def _routes_behind(
        self, plan: Plan, wanted: Routes[Ref | None], live: Routes[Ref]
    ) -> list[str]:
        not_found = {ref for each in plan.not_found for ref in each.claims()}
        behind = []
        for match in dict.fromkeys(match for table in (wanted, live) for match, _ in table.items()):
            target = wanted.lookup(match)
            backend = plan.backends[target] if target else None
            fitting = set(backend.claims()) if backend else not_found
            excused = match.host == STAGING_HOST or (backend and backend.problems)
            if live.lookup(match) not in fitting and not excused:
                behind.append(match.host + match.pattern or "the default backend")
        return behind

    def _backend(self, backend: Backend) -> Iterator[Cause]:
        if backend.alternative and backend.alternative.ref in self._health:
            backend = backend.alternative
        subject = str(Owner("Service", backend.key, backend.service.service_port))
        current, groups = self._inventory.get(backend.ref), self._health.get(backend.ref)
        if current is None and not backend.problems:
            yield Cause(WAITING, subject, "its backend service is not built yet", _PATIENCE)
        elif current and not is_protected(current, backend.protection):
            message = "it gets no traffic until IAP or its Cloud Armor policy is in force"
            yield Cause(WAITING, subject, message, _PATIENCE)
        cluster = self._context.cluster
        service = cluster.services.get(backend.key)
        if service and (lack := unknown_target(backend.port, cluster.pods_of(service))):
            remedy = "correct the Service's targetPort, or the name of the pods' port"
            yield Cause(FAILING, subject, lack, remedy)
            return
        if groups is None or any(group.healthy for group in groups):
            return
        states = {state for group in groups for state in group.states.values()}
        slices = cluster.slices.find(backend.key).values()
        if not any(each.endpoints for each in slices):
            words = [
                "kubectl",
                "-n",
                backend.key.namespace,
                "describe",
                "service",
                backend.key.name,
            ]
            remedy = f"start its pods, or correct its selector: {shlex.join(words)}"
            yield Cause(FAILING, subject, "it has no pods, so its routes answer 502", remedy)
        elif states <= {NOT_CHECKED, "UNKNOWN"}:
            message = "its endpoints are not " + ("checked yet" if states else "attached yet")
            yield Cause(WAITING, subject, message, _PATIENCE)
        else:
            message = "no endpoint passes the health check, so its routes answer 502"
            yield Cause(FAILING, subject, message, self._cure(backend))

    def _cure(self, backend: Backend) -> str:
        context = self._context
        check = read_check(self._inventory.get(backend.ref.sibling("healthChecks")) or {})
        serving = context.cluster.target_ports(backend.key, backend.port) if backend.port else set()
        ports = sorted(map(str, {check["port"]} - {0} or serving))
        ranges = context.settings.options.health_check_ranges
        need, where = Opening(frozenset(ranges), frozenset(ports)), f"port {', '.join(ports)}"
        if self._opening is not None and not self._opening.covers(need):
            rule = context.identity.firewall
            return f"let {' and '.join(ranges)} reach {where}: firewall rule {rule} does not"
        return (
            f"have the pods answer 200 to {check['type']} GET {check['requestPath']} on {where}, "
            "or name another path in a readiness probe or a BackendConfig"
        )
