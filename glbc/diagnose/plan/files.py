"""`glbc plan -f`: the routes, resources and diagnostics that a set of manifests would give."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial

from glbc.diagnose.plan import conflicts
from glbc.diagnose.plan.documents import Document, Finding
from glbc.diagnose.plan.manifests import Manifests
from glbc.diagnose.plan.resources import Planned, describe
from glbc.diagnose.screen import Screen, count
from glbc.model import garbage
from glbc.model.access import unused_protection
from glbc.model.diagnostics import BadInput, Diagnostic, annotation_field, quote
from glbc.model.identity import Identity
from glbc.model.inputs import annotations
from glbc.model.inputs.objects import Ingress, Service
from glbc.model.inputs.options import Options
from glbc.model.kinds import CERTIFICATES, FIREWALLS, HEALTH_CHECKS, KINDS
from glbc.model.lint import awaited_certificates, bad_target, unknown_target
from glbc.model.live import Live, PolicyReading
from glbc.model.live.cloud import Cloud
from glbc.model.live.writes import Writes
from glbc.model.load_balancer import of_member
from glbc.model.member import Backend, Member, TlsSource
from glbc.model.ownership import Ownership
from glbc.model.resources.groups import EndpointGroup
from glbc.model.routes import DEFAULT
from glbc.model.site import Site
from glbc.model.stack.build import build_stack
from glbc.model.stack.values import Stack
from glbc.model.translate import translate
from glbc.settings import Settings
from kubeloop.api import Key

_SITE = Site("PROJECT", "REGION")
ANY_CLUSTER = "x" * 16  # stands for the UIDs in names


@dataclass(frozen=True)
class Route:
    host: str  # "*" for any. With an empty path, this is the default backend.
    path: str
    service: str | None  # None: it answers 404
    port: int | None


@dataclass(frozen=True)
class LoadBalancer:
    ingress: str
    file: str
    ingress_class: str
    routes: list[Route]
    resources: list[Planned]


@dataclass(frozen=True)
class Skipped:
    ingress: str
    reason: str


@dataclass
class FilePlan:
    load_balancers: list[LoadBalancer] = field(default_factory=list)
    shared: list[Planned] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    problems: list[Finding] = field(default_factory=list)

    def fails(self, strict: bool) -> bool:
        return any(strict or each.severity == "error" for each in self.problems)


def plan_files(
    files: Iterable[tuple[str, bytes]], settings: Settings, identity: Identity, namespace: str
) -> FilePlan:
    return _Planner(Manifests(files, namespace), settings, identity).report()


class _Planner:
    def __init__(self, manifests: Manifests, settings: Settings, identity: Identity) -> None:
        self._manifests = manifests
        self._settings = settings
        self._report = FilePlan(problems=list(manifests.findings))
        self._shared: dict[tuple[str, str, str], Planned] = {}
        own = identity if identity.alongside else Identity.derived(identity.cluster, True)
        if identity.cluster == ANY_CLUSTER:
            own = Identity(ANY_CLUSTER, ANY_CLUSTER, ANY_CLUSTER, True)
        self._lives = {
            each: _empty_project(each, given.options, manifests)
            for given in settings.identities()
            for each in [own if given.alongside else identity]
        }
        self._with_pods: dict[Identity, None] = {}  # those that need a firewall rule
        self._members: dict[Key, Member] = {}

    def report(self) -> FilePlan:
        report, manifests = self._report, self._manifests
        for ingress, document in manifests.ingresses():
            self._add_ingress(ingress, document)
        groups = [group for each in manifests.services.values() for group in self._standalone(each)]
        for group in groups:
            detail = f"standalone, for {group.record.owner}"
            self._shared.setdefault(group.ref[1:], Planned(*group.ref[1:], detail))
        for diagnostic in (
            *conflicts.shared_addresses(self._members),
            *conflicts.shared_group_names(groups),
            *unused_protection(manifests.backend_configs(), manifests.services),
        ):
            self._add_diagnostic(diagnostic)
        for identity in self._with_pods if self._settings.manage_firewall else ():
            firewall = _SITE.ref(False, FIREWALLS.name, identity.firewall)
            self._shared[firewall[1:]] = Planned(*firewall[1:], "lets Google reach the backends")
        if not (manifests.objects_read or report.fails(strict=False)):
            # A renderer that failed upstream in a pipe must not make the check pass.
            message = "the input holds no Kubernetes object"
            report.problems.append(Finding("error", "", None, "", "", message))
        report.shared = list(self._shared.values())
        report.problems = sorted(
            dict.fromkeys(report.problems), key=lambda each: (each.file, each.line or 0)
        )
        return report

    def _add_ingress(self, ingress: Ingress, document: Document) -> None:
        manifests, lives = self._manifests, self._lives.items()
        manifests.assumed_secrets.clear()
        members = (translate(ingress, each, _SITE, live.options, manifests) for each, live in lives)
        member = next(filter(None, members), None)
        frozen = member and member.claim.frozen
        if frozen:
            self._add_diagnostic(frozen)
        if member is None or (frozen and frozen.advisory):
            self._report.skipped.append(Skipped(str(ingress.key), self._skip(ingress)))
        if member is None or frozen:
            return
        self._members[ingress.key] = member
        stack = self._stack(member)
        self._add_diagnostics(ingress, member, stack, document)
        backends = {form.ref: form for each in member.backends.values() for form in each.forms()}
        routes = [
            Route(match.host or "*", match.pattern, *_destination(backends.get(to) if to else None))
            for match, to in (stack.routes.items() if stack.routes else ())
        ]
        for each in member.not_found[0].diagnostics if stack.stand_ins else ():
            note = f"{each.message}; until then, unmatched paths of {ingress.key} may answer 502"
            self._add_diagnostic(replace(each, message=note), document)
        if (issued := self._with_certificates(ingress, member)) != member:
            stack = self._stack(issued)
        frontend = []
        for resource in describe(issued, stack):
            if resource.kind == HEALTH_CHECKS.name:
                self._with_pods[member.claim.identity] = None
            if KINDS[resource.kind].owner != "Ingress":
                self._shared.setdefault((resource.scope, resource.kind, resource.name), resource)
            elif routes and resource.name:
                frontend.append(resource)
        self._report.load_balancers.append(
            LoadBalancer(
                str(ingress.key),
                document.file,
                member.claim.class_name,
                routes[1:] + routes[:1],
                frontend,
            )
        )

    def _stack(self, member: Member) -> Stack:
        lb = of_member(member)
        return build_stack(lb, self._lives[member.claim.identity])

    def _with_certificates(self, ingress: Ingress, member: Member) -> Member:
        """The member as it will be once the certificates that are not in the files exist."""
        names, regional = member.claim.identity.frontend(ingress.key), member.claim.type.regional
        unnamed = _SITE.ref(regional, CERTIFICATES.name)
        uploaded = unnamed._replace(name=names.certificate("HASH"))
        sources = [
            replace(each, shared=uploaded)
            if Key(ingress.key.namespace, each.name) in self._manifests.assumed_secrets
            else each
            for each in member.frontend.tls
        ]
        sources += (TlsSource(name, unnamed) for name in awaited_certificates(ingress))
        return replace(member, frontend=replace(member.frontend, tls=tuple(sources)))

    def _skip(self, ingress: Ingress) -> str:
        """Why the Ingress is not glbc's."""
        annotated = ingress.annotations.get(annotations.CLASS)
        name = annotated or ingress.class_name
        if not self._settings.options.watches(ingress.key):
            return "it is outside --watch-namespace"
        if not name:
            return "it names no class"
        takeover = Identity.derived(ANY_CLUSTER)
        member = translate(ingress, takeover, _SITE, self._settings.options, self._manifests)
        if member and not member.claim.frozen:
            return f"class {quote(name)} is not served with --alongside"
        return f"class {quote(name)} is not glbc's"

    def _add_diagnostics(
        self, ingress: Ingress, member: Member, stack: Stack, document: Document
    ) -> None:
        manifests, namespace = self._manifests, ingress.key.namespace
        named = filter(None, (ingress.default_backend, *(path.backend for path in ingress.paths)))
        # The fields that name a rejected Service, whose own faults have been reported already.
        echoes = {
            each.field
            for each in named
            if ("Service", Key(namespace, each.service or "")) in manifests.rejected
        }
        for diagnostic in (each for each in stack.diagnostics if isinstance(each, Diagnostic)):
            if diagnostic.kind == "Secret" and self._is_awaited(diagnostic.key):
                manifests.assumed_secrets.add(diagnostic.key)
            elif not (diagnostic.kind == "Ingress" and diagnostic.field in echoes):
                self._add_diagnostic(diagnostic, document)
        for backend in member.backends.values():
            self._check_pods(backend)
        asked = member.frontend
        if awaited_certificates(ingress):
            served = asked.allow_http or asked.tls
            message = (
                f"{'these are not' if served else 'nothing is'} served until GKE's certificate "
                f"controller names them in {annotations.PRE_SHARED}; glbc does not issue them"
            )
            field = annotation_field(annotations.MANAGED_CERTIFICATES)
            self._report.problems.append(document.finding(field, message, "warning"))
        for key in sorted(manifests.assumed_secrets):
            field, need = "", "its BackendConfig is not applied"
            if key.name in ingress.secrets:
                field = f"spec.tls[{ingress.secrets.index(key.name)}].secretName"
                need = "it is not served over HTTPS"
                if (
                    asked.allow_http
                    and asked.redirect
                    and not any(s.pair or s.shared for s in asked.tls)
                ):
                    need = "HTTP redirects to HTTPS, so the site is down"
            state = "is empty" if manifests.document("Secret", key) else "is not in the files"
            message = f"Secret {quote(key.name)} {state}; {need} until the cluster has it"
            if ("Secret", key) not in manifests.rejected:
                self._report.problems.append(document.finding(field, message, "warning"))

    def _check_pods(self, backend: Backend) -> None:
        manifests, port = self._manifests, backend.port
        if not (port and (service := manifests.service(backend.key))):
            return
        for diagnostic in conflicts.misspelt_selector(
            service, manifests.pods_in(service.key.namespace)
        ):
            self._add_diagnostic(diagnostic)
        if cause := unknown_target(port, manifests.pods(service)):
            field = f"spec.ports[{port.position}].targetPort"
            self._add_diagnostic(replace(bad_target(service, port, cause), field=field))

    def _is_awaited(self, key: Key) -> bool:
        """Whether a TLS Secret is absent, or a placeholder for an issuer to fill."""
        secret = self._manifests.document("Secret", key) and self._manifests.secret(key)
        return not (secret and any(secret.data.values()))

    def _add_diagnostic(self, diagnostic: Diagnostic, fallback: Document | None = None) -> None:
        document = self._manifests.document(diagnostic.kind, diagnostic.key) or fallback
        assert document
        level = "warning" if diagnostic.advisory else "error"
        self._report.problems.append(document.finding(diagnostic.field, diagnostic.message, level))

    def _standalone(self, service: Service) -> list[EndpointGroup]:
        try:
            return garbage.standalone_groups(service, next(iter(self._lives.values())))
        except BadInput as bad:
            self._add_diagnostic(
                Diagnostic("InvalidAnnotation", "Service", service.key, bad.field, str(bad))
            )
            return []


def _empty_project(identity: Identity, options: Options, manifests: Manifests) -> Live:
    # Files do not show a Cloud Armor policy's rules, so it is taken to deny by default.
    cloud, denies = Cloud(Ownership(identity)), PolicyReading(True, math.inf)
    date = partial(datetime.now, UTC)
    return Live(_SITE, options, manifests, cloud, Writes(cloud), lambda _: denies, date)


def _destination(backend: Backend | None) -> tuple[str | None, int | None]:
    return (str(backend.key), backend.service.service_port) if backend else (None, None)


def show(report: FilePlan, screen: Screen) -> None:
    def list_resources(resources: list[Planned]) -> None:
        rows = (((f"{r.scope}/{r.kind}", "dim"), r.name, (r.detail, "dim")) for r in resources)
        screen.table(rows, indent=2)
        screen.line()

    for each in report.load_balancers:
        screen.line((f"Ingress {each.ingress}", "bold"), (f"  class {each.ingress_class}", "dim"))
        rows = (
            (
                route.host + route.path if route.path != DEFAULT.pattern else "anything else",
                ("->", "dim"),
                (f"{route.service}:{route.port}", "green") if route.service else ("404", "yellow"),
            )
            for route in each.routes
        )
        screen.table(rows, indent=2)
        screen.line()
        list_resources(each.resources)
    if report.shared:
        screen.line(("Backends and firewall", "bold"))
        list_resources(report.shared)
    for skipped in report.skipped:
        screen.line((f"Ingress {skipped.ingress} is skipped: {skipped.reason}", "dim"))
    for finding in report.problems:
        place = finding.file + (f":{finding.line}" if finding.line else "")
        screen.line(
            (place and f"{place}: ", "bold"),
            (finding.severity, "bold red" if finding.severity == "error" else "bold yellow"),
            *(f": {part}" for part in (finding.object, finding.field, finding.message) if part),
        )
    if report.skipped or report.problems:
        screen.line()
    errors = sum(each.severity == "error" for each in report.problems)
    screen.line(
        f"{count(len(report.load_balancers), 'load balancer')}, ",
        (count(errors, "error"), "bold red" if errors else "green"),
        f", {count(len(report.problems) - errors, 'warning')}",
    )
