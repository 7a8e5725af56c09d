"""`glbc status`: what each Ingress serves, waits for or fails on, and what to do about it."""

import asyncio
import contextlib
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from aiogce import client
from aiogce.errors import Denied
from aiogce.refs import GLOBAL, Json, Ref
from glbc.errors import SetupError
from glbc.model import annotations, tls
from glbc.model.access import Access, unused_protection
from glbc.model.admission import Rule, admits, read_rules
from glbc.model.classes import never_ours
from glbc.model.lacks import awaited_certificates, unknown_target, why_unhealthy
from glbc.model.objects import Ingress
from glbc.model.plan import Backend, Plan, TlsSource
from glbc.model.problems import Problem, quote
from glbc.model.routes import Routes
from glbc.model.site import Site
from glbc.model.stamps import NO_BACKEND, Owner, stamp_of
from glbc.model.wants.backend_service import groups_of, is_guarded, is_protected, protection_of
from glbc.model.wants.base import linked
from glbc.model.wants.firewall import Opening
from glbc.model.wants.frontend import served_certificates
from glbc.model.wants.health_check import HEALTHY, read_check
from glbc.model.wants.url_maps import STAGING_HOST, read_routes, redirect_code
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
from glbc.sync.routing import no_default_backend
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
        for problem in unused_protection(context.cluster.backend_configs, context.cluster.services):
            key = problem.key
            if settings.options.watches(key) and key.namespace == (only or key).namespace:
                status.notes.append(str(problem))
        rules = await _firewall(context)
        status.ingresses = await asyncio.gather(
            *(_Inspection(context, each, rules).status(events) for each in ours)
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


async def _firewall(context: Context) -> list[Rule] | None:
    """The network's rules or, failing that, ours alone. None if we may not know."""
    network = context.site.network_ref
    ref = Ref(network.project, GLOBAL, "firewalls", context.identity.firewall)
    if not context.settings.manage_firewall:
        return None
    with contextlib.suppress(Denied):
        return read_rules(await context.compute.items(ref._replace(name="")), network)
    with contextlib.suppress(Denied):
        return read_rules(filter(None, [await context.compute.get(ref)]), network)
    return None


def _failing(problem: Problem) -> Cause:
    subject = problem.field if problem.kind == "Ingress" else problem.place
    return Cause(FAILING, subject, problem.message)


def _is_unknown(plan: Plan) -> bool:
    """Whether its class is only a near miss of one of ours."""
    return bool(plan.claim.frozen and plan.claim.frozen.reason == "ClassUnknown")


class _Inspection:
    def __init__(self, context: Context, ingress: Ingress, rules: list[Rule] | None) -> None:
        self._context = context
        self._inventory = context.inventory
        self._ingress = ingress
        self._rules = rules
        self._plan = context.plans.get(ingress.key)
        pruner = Pruner(context, ingress.key, ingress, Sync(lambda: None, 0, {}))
        self._owned = {
            ref: each for ref in sorted(pruner.owned) if (each := self._inventory.get(ref))
        }
        self._busy = set(self._inventory.changing)
        self._names = [context.identity.frontend(ingress.key, v1) for v1 in (False, True)]
        self._health: dict[Ref, list[GroupHealth]] = {}
        main = {each.url_map for each in self._names}
        maps = (each for ref, each in self._of_kind("urlMaps").items() if ref.name in main)
        self._live = next(filter(None, map(read_routes, maps)), None)
        items = self._live.items() if self._live else ()
        self._routed = {target for match, target in items if match.host != STAGING_HOST}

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

        await self._read_policies()
        causes = list(self._causes(plan) if plan else self._remains())
        own = {problem.reason for problem in plan.problems} if plan else set()
        causes += [
            Cause(FAILING, event.reason, event.message)
            for event in unanswered(told, context.identity, troubled=bool(causes))
            if event.reason not in own
        ]
        causes += [
            Cause(FAILING, event.reason, event.message)
            for event in warnings
            if event.reason == "RolloutStalled" and self._is_stalled(event.object)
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
            classes[plan.claim.flavor] if plan and not _is_unknown(plan) else "",
            ingress.ip,
            DELETING
            if not (plan or self._is_left_alone())
            else causes[0].state
            if causes
            else READY,
            sum(group.healthy for group in counted),
            sum(len(group.states) for group in counted),
            causes,
            warnings,
            build_tree(self._inventory, self._owned, self._health),
        )

    def _is_stalled(self, service: str) -> bool:
        cluster, gate = self._context.cluster, self._context.identity.readiness_gate
        found = cluster.services.get(Key.parse(service.removeprefix("Service ")))
        pods = cluster.pods_of(found) if found else ()
        return any(pod.ready and gate in pod.closed_gates for pod in pods)

    def _of_kind(self, kind: str) -> dict[Ref, Json]:
        return {ref: each for ref, each in self._owned.items() if ref.kind == kind}

    def _answers_404(self, backend: Ref) -> bool:
        owner = self._inventory.owners.get(backend)
        return owner is not None and owner.key in self._context.settings.options.default_backends

    async def _read_policies(self) -> None:
        plan = self._plan
        for backend in map(
            self._form, plan.backends.values() if plan and plan.access_rules else ()
        ):
            has = protection_of(self._inventory.get(backend.ref) or {})
            for name in {backend.protection.security_policy, has.security_policy} - {""}:
                await self._context.policies.read(backend.ref.sibling("securityPolicies", name))

    def _form(self, backend: Backend) -> Backend:
        return next((each for each in backend.forms() if each.ref in self._health), backend)

    def _is_left_alone(self) -> bool:
        stamped = any(map(stamp_of, self._owned.values()))
        return bool(self._owned) and not (self._ingress.deleting or stamped)

    def _remains(self) -> Iterator[Cause]:
        if self._is_left_alone():
            yield _failing(never_ours(self._ingress))
            return
        left = ", ".join(sorted({ref.kind for ref in self._owned})) or "its finalizer"
        yield Cause(WAITING, "load balancer", f"being removed; still there: {left}", _PATIENCE)

    def _causes(self, plan: Plan) -> Iterator[Cause]:
        if plan.claim.frozen:
            yield _failing(plan.claim.frozen)
            return
        key, backends = self._ingress.key, list(map(self._form, plan.backends.values()))
        denies = self._context.policies.denies
        access = Access(plan, self._inventory.get, lambda policy: bool(denies(policy)))
        review = tls.review(
            key, plan.frontend, self._spare(plan), self._inventory.get, datetime.now(UTC)
        )
        problems = *map(review.amend, plan.problems), *review.problems
        yield from map(_failing, (*problems, *access.problems(key, backends)))
        if any(self._inventory.owners.get(ref) == NO_BACKEND for ref in self._routed):
            yield _failing(no_default_backend(self._context, key, list(plan.not_found[:-1])))
        yield from self._provided(plan)
        for ref in sorted(self._busy & {*self._owned, *plan.claims()}):
            yield Cause(WAITING, str(ref), "an operation is running", "wait for Google to finish")
        yield from self._frontend(plan)
        for backend in backends:
            yield from self._backend(backend)
        for backend in map(self._form, plan.not_found[:-1]):
            causes = self._backend(backend) if backend.ref in self._routed else ()
            yield from (each for each in causes if each.state == FAILING)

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
        if asked.allow_http is False and "80" in ports:
            yield Cause(WAITING, "port 80", "it is not closed yet", _PATIENCE)
        plain = (linked(each, "urlMap") for each in self._of_kind("targetHttpProxies").values())
        if asked.redirect and not all(redirect_code(ref and self._owned.get(ref)) for ref in plain):
            yield Cause(WAITING, "port 80", "it does not redirect to HTTPS yet", _PATIENCE)
        named = asked.address and self._inventory.get(asked.address)
        if named and any(rule.get("IPAddress") != named.get("address") for rule in rules):
            yield Cause(WAITING, "address", "it is not the one that is named yet", _PATIENCE)
        served = {ref.name for ref in self._served()}
        for source in usable if served else ():
            if served.isdisjoint(self._names_of(source)):
                yield Cause(WAITING, f"certificate {source.name}", "not served yet", _PATIENCE)
        if rules and not self._ingress.ip:
            yield Cause(WAITING, "address", "not published yet", _PATIENCE)
        if plan.routes and self._live:
            if behind := self._routes_behind(plan, plan.routes, self._live):
                more = f" and {len(behind) - 1} more" if len(behind) > 1 else ""
                message = f"{behind[0]}{more}: not yet as the Ingress says"
                yield Cause(WAITING, "routes", message, _PATIENCE)

    def _served(self) -> list[Ref]:
        proxies = self._of_kind("targetHttpsProxies").values()
        return [ref for proxy in proxies for ref in served_certificates(proxy)]

    def _spare(self, plan: Plan) -> list[Ref]:
        current = {name for source in plan.frontend.tls for name in self._names_of(source)}
        return [ref for ref in self._served() if ref.name not in current]

    def _names_of(self, source: TlsSource) -> set[str]:
        pair = source.pair
        return {each.certificate(pair.content_hash) for each in self._names if pair} or {
            source.name
        }

    def _routes_behind(
        self, plan: Plan, wanted: Routes[Ref | None], live: Routes[Ref]
    ) -> list[str]:
        not_found = {form.ref for each in plan.not_found for form in each.forms()}
        behind = []
        for match in dict.fromkeys(match for table in (wanted, live) for match, _ in table.items()):
            target = wanted.lookup(match)
            backend = plan.backends[target] if target else None
            fitting = {form.ref for form in backend.forms()} if backend else not_found
            excused = match.host == STAGING_HOST or (backend and not backend.service.settings)
            if live.lookup(match) not in fitting and not excused:
                behind.append(match.host + match.pattern or "the default backend")
        return behind

    def _backend(self, backend: Backend) -> Iterator[Cause]:
        subject = str(Owner("Service", backend.key, backend.service.service_port))
        current, groups = self._inventory.get(backend.ref), self._health.get(backend.ref)
        if current is None and backend.service.settings:
            yield Cause(WAITING, subject, "its backend service is not built yet", _PATIENCE)
        elif current and not is_protected(current, backend.protection):
            message = "its IAP or Cloud Armor policy is not in force yet"
            if is_guarded(current, backend.protection):
                message = "an earlier Cloud Armor policy is still in force"
            yield Cause(WAITING, subject, message, _PATIENCE)
        cluster = self._context.cluster
        service = cluster.services.get(backend.key)
        if service and (lack := unknown_target(backend.port, cluster.pods_of(service))):
            remedy = "correct the Service's targetPort, or the name of the pods' port"
            yield Cause(FAILING, subject, lack, remedy)
            return
        if groups is None:
            return
        states = self._own_states(backend, groups)
        if HEALTHY in states:
            yield from self._unreachable(backend, subject)
            return
        pods = cluster.pods_of(service) if service else []
        check = self._inventory.get(backend.ref.sibling("healthChecks")) or {}
        cause, remedy = why_unhealthy(backend.key, service, pods, backend.port, check)
        effect = "its routes answer 502"
        if backend.ref not in self._routed:
            effect = "no route moves to it"
        elif any(group.healthy for group in groups):
            effect = "requests stay on the endpoints that it had before"
        listed = [each for s in cluster.slices.find(backend.key).values() for each in s.endpoints]
        starting = any(each.ready for each in listed) or any(pod.ready for pod in pods)
        if starting and states <= {NOT_CHECKED, "UNKNOWN"}:
            message = "its endpoints are not " + ("checked yet" if states else "attached yet")
            yield Cause(WAITING, subject, message, _PATIENCE)
        else:
            closed = (
                self._closed_ports(backend, {read_check(check)["port"]} - {0}) if starting else ""
            )
            yield Cause(FAILING, subject, f"{cause}, so {effect}", closed or remedy)

    def _own_states(self, backend: Backend, groups: list[GroupHealth]) -> set[str]:
        """The health of its endpoints, without those that stay only for want of better."""
        states = {name: state for group in groups for name, state in group.states.items()}
        if backend.service.node_port or not backend.port:
            return set(states.values())
        slices = self._context.cluster.slices.find(backend.key).values()
        name = backend.port.name
        own = {f"{each.ip}:{s.ports.get(name)}" for s in slices for each in s.endpoints}
        return {states[each] for each in own & states.keys()}

    def _unreachable(self, backend: Backend, subject: str) -> Iterator[Cause]:
        """A check on another port passes even though the firewall keeps requests out."""
        check = read_check(self._inventory.get(backend.ref.sibling("healthChecks")) or {})
        if check["port"] and not backend.service.node_port:
            if closed := self._closed_ports(backend, set()):
                yield Cause(FAILING, subject, "requests cannot reach its pods", closed)

    def _closed_ports(self, backend: Backend, ports: set[int]) -> str:
        """The remedy, if the firewall closes these ports or, with none given, the serving ones."""
        context = self._context
        serving = context.cluster.target_ports(backend.key, backend.port) if backend.port else set()
        names = sorted(map(str, ports or serving))
        ranges = context.settings.options.health_check_ranges
        # Any rule's tag is taken to be the nodes', so only a port that is surely closed is named.
        rules = [replace(each, tags=frozenset()) for each in self._rules or () if each.allows]
        if self._rules is None or admits(rules, Opening(frozenset(ranges), frozenset(names))):
            return ""
        where = f"port {', '.join(names)}: firewall rule {context.identity.firewall} does not"
        return f"let {' and '.join(ranges)} reach {where}"
