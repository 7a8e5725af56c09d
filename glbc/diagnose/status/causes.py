"""Finds why one Ingress is not served as it asks, from its plan and from what is in the cloud."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from aiogce.refs import Json, Ref
from glbc.controllers.runtime import Context
from glbc.diagnose.status.health import NOT_CHECKED, GroupHealth, group_health
from glbc.model import tls
from glbc.model.access import Access
from glbc.model.diagnostics import Diagnostic
from glbc.model.firewall_rules import Rule, admits
from glbc.model.inputs import annotations
from glbc.model.inputs.classes import never_ours
from glbc.model.inputs.objects import Ingress
from glbc.model.kinds import (
    ADDRESSES,
    CERTIFICATES,
    FORWARDING_RULES,
    HEALTH_CHECKS,
    HTTP_PROXIES,
    HTTPS_PROXIES,
    URL_MAPS,
    Kind,
    linked,
)
from glbc.model.lint import awaited_certificates, unknown_target, why_unhealthy
from glbc.model.member import Backend, Member, TlsSource
from glbc.model.outcomes import Sync
from glbc.model.records import NO_BACKEND, Owner, record_of
from glbc.model.resources.backend_service import groups_of, is_guarded, is_protected, protection_of
from glbc.model.resources.firewall import Opening
from glbc.model.resources.frontend import served_certificates
from glbc.model.resources.health_check import HEALTHY, read_check
from glbc.model.resources.url_map import STAGING_HOST, read_routes, redirect_code
from glbc.model.routes import Routes
from glbc.model.stack import trespass
from glbc.model.stack.destinations import no_default_backend
from glbc.model.stack.holdings import Pruner

WAITING, FAILING = "waiting", "failing"

_PATIENCE = "the controller does this next; if it lasts, see the Warnings and `glbc check`"


@dataclass(frozen=True)
class Cause:
    state: str  # waiting or failing
    subject: str
    message: str
    remedy: str = ""  # empty where the message ends with it


def _failing(diagnostic: Diagnostic) -> Cause:
    subject = diagnostic.field if diagnostic.kind == "Ingress" else diagnostic.place
    return Cause(FAILING, subject, diagnostic.message)


class Inspection:
    def __init__(self, context: Context, ingress: Ingress, rules: list[Rule] | None) -> None:
        self._context = context
        self._inventory = context.inventory
        self._ingress = ingress
        self._rules = rules
        self._member = context.members.get(ingress.key)
        pruner = Pruner(context, ingress.key, ingress, Sync(lambda: None, 0, {}))
        self.owned = {
            ref: each for ref in sorted(pruner.owned) if (each := self._inventory.get(ref))
        }
        self._busy = set(self._inventory.changing)
        self._names = [context.identity.frontend(ingress.key, v1) for v1 in (False, True)]
        self.health: dict[Ref, list[GroupHealth]] = {}
        main = {each.url_map for each in self._names}
        maps = (each for ref, each in self._of_kind(URL_MAPS).items() if ref.name in main)
        self._live = next(filter(None, map(read_routes, maps)), None)
        items = self._live.items() if self._live else ()
        self._routed = {target for match, target in items if match.host != STAGING_HOST}

    async def read(self) -> None:
        """Read the health of its backends, and the policies that its access rules rest on."""
        context, member = self._context, self._member
        tables = filter(None, map(read_routes, self._of_kind(URL_MAPS).values()))
        for ref in {target for table in tables for _, target in table.items()}:
            groups = groups_of(self._inventory.get(ref))
            self.health[ref] = [await group_health(context, ref, group) for group in groups]
        ruled = member.backends.values() if member and member.access_rules else ()
        for backend in map(self._form, ruled):
            has = protection_of(self._inventory.get(backend.ref) or {})
            for name in {backend.protection.security_policy, has.security_policy} - {""}:
                await context.policies.read(backend.ref.sibling("securityPolicies", name))

    def causes(self) -> list[Cause]:
        return list(self._causes(self._member) if self._member else self._remains())

    def is_being_removed(self) -> bool:
        recorded = any(map(record_of, self.owned.values()))
        return not self._member and (self._ingress.deleting or recorded or not self.owned)

    def _of_kind(self, kind: Kind) -> dict[Ref, Json]:
        return {ref: each for ref, each in self.owned.items() if ref in kind}

    def _form(self, backend: Backend) -> Backend:
        return next((each for each in backend.forms() if each.ref in self.health), backend)

    def _remains(self) -> Iterator[Cause]:
        if not self.is_being_removed():
            yield _failing(never_ours(self._ingress))
            return
        left = ", ".join(sorted({ref.kind for ref in self.owned})) or "its finalizer"
        yield Cause(WAITING, "load balancer", f"being removed; still there: {left}", _PATIENCE)

    def _causes(self, member: Member) -> Iterator[Cause]:
        if member.claim.frozen:
            yield _failing(member.claim.frozen)
            return
        key, backends = self._ingress.key, list(map(self._form, member.backends.values()))
        denies = self._context.policies.denies
        access = Access(member, self._inventory.get, lambda policy: bool(denies(policy)))
        review = tls.review(
            key, member.frontend, self._spare(member), self._inventory.get, datetime.now(UTC)
        )
        diagnostics = *map(review.amend, member.diagnostics), *review.diagnostics
        yield from map(_failing, (*diagnostics, *access.diagnostics(key, backends)))
        if any(self._inventory.owners.get(ref) == NO_BACKEND for ref in self._routed):
            yield _failing(no_default_backend(self._context, key, list(member.not_found[:-1])))
        yield from self._provided(member)
        for ref in sorted(self._busy & {*self.owned, *member.claims()}):
            yield Cause(WAITING, str(ref), "an operation is running", "wait for Google to finish")
        yield from self._frontend(member)
        for backend in backends:
            yield from self._backend(backend)
        for backend in map(self._form, member.not_found[:-1]):
            causes = self._backend(backend) if backend.ref in self._routed else ()
            yield from (each for each in causes if each.state == FAILING)

    def _provided(self, member: Member) -> Iterator[Cause]:
        """The address and the certificates that the user is to create."""
        asked, key, inventory = member.frontend, self._ingress.key, self._inventory
        shared = [source.shared for source in asked.tls if source.shared]
        refusals = [trespass.on_certificate(inventory, key, ref) for ref in shared]
        if asked.address:
            refusals.append(
                trespass.on_address(inventory, self._context.members, key, asked.address)
            )
        yield from map(_failing, filter(None, refusals))
        for name in awaited_certificates(self._ingress):
            message = f"GKE's certificate controller has not named it in {annotations.PRE_SHARED}"
            words = ["kubectl", "-n", self._ingress.key.namespace, "describe", "managedcertificate"]
            remedy = f"glbc does not issue it; if this lasts: {shlex.join([*words, name])}"
            yield Cause(WAITING, f"managed certificate {name}", message, remedy)
        for ref in filter(None, (asked.address, *shared)):
            resource = self._inventory.get(ref)
            if resource is None:
                kind = "addresses" if ref in ADDRESSES else "ssl-certificates"
                scope = f"--region={ref.location}" if ref.location else "--global"
                command = shlex.join(["gcloud", "compute", kind, "create", ref.name, scope])
                remedy = f"correct the annotation, or create it: {command}"
                yield Cause(FAILING, str(ref), "it does not exist", remedy)
            elif (state := resource.get("managed", {}).get("status", "ACTIVE")) != "ACTIVE":
                remedy = "point the DNS of each of its domains at this Ingress's address"
                yield Cause(WAITING, str(ref), f"Google has not issued it ({state})", remedy)

    def _frontend(self, member: Member) -> Iterator[Cause]:
        asked, uploaded = member.frontend, self._inventory.of_kind(CERTIFICATES)
        usable = [each for each in asked.tls if each.pair or each.shared in uploaded]
        rules = self._of_kind(FORWARDING_RULES).values()
        ports = {rule.get("portRange", "").partition("-")[0] for rule in rules}
        for port, wanted in (("80", asked.allow_http), ("443", usable)):
            if wanted and port not in ports:
                yield Cause(WAITING, f"port {port}", "no forwarding rule serves it yet", _PATIENCE)
        if asked.allow_http is False and "80" in ports:
            yield Cause(WAITING, "port 80", "it is not closed yet", _PATIENCE)
        plain = (linked(each, "urlMap") for each in self._of_kind(HTTP_PROXIES).values())
        if asked.redirect and not all(redirect_code(ref and self.owned.get(ref)) for ref in plain):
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
        if member.routes and self._live:
            if behind := self._routes_behind(member, member.routes, self._live):
                more = f" and {len(behind) - 1} more" if len(behind) > 1 else ""
                message = f"{behind[0]}{more}: not yet as the Ingress says"
                yield Cause(WAITING, "routes", message, _PATIENCE)

    def _served(self) -> list[Ref]:
        proxies = self._of_kind(HTTPS_PROXIES).values()
        return [ref for proxy in proxies for ref in served_certificates(proxy)]

    def _spare(self, member: Member) -> list[Ref]:
        current = {name for source in member.frontend.tls for name in self._names_of(source)}
        return [ref for ref in self._served() if ref.name not in current]

    def _names_of(self, source: TlsSource) -> set[str]:
        pair = source.pair
        return {each.certificate(pair.content_hash) for each in self._names if pair} or {
            source.name
        }

    def _routes_behind(
        self, member: Member, wanted: Routes[Ref | None], live: Routes[Ref]
    ) -> list[str]:
        not_found = {form.ref for each in member.not_found for form in each.forms()}
        behind = []
        for match in dict.fromkeys(match for table in (wanted, live) for match, _ in table.items()):
            target = wanted.lookup(match)
            backend = member.backends[target] if target else None
            fitting = {form.ref for form in backend.forms()} if backend else not_found
            excused = match.host == STAGING_HOST or (backend and not backend.service.settings)
            if live.lookup(match) not in fitting and not excused:
                behind.append(match.host + match.pattern or "the default backend")
        return behind

    def _backend(self, backend: Backend) -> Iterator[Cause]:
        subject = str(Owner("Service", backend.key, backend.service.service_port))
        current, groups = self._inventory.get(backend.ref), self.health.get(backend.ref)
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
        check = self._inventory.get(HEALTH_CHECKS.beside(backend.ref)) or {}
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
        check = read_check(self._inventory.get(HEALTH_CHECKS.beside(backend.ref)) or {})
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
