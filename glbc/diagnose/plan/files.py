"""`glbc plan -f`: the routes, resources and problems that a set of manifests would give."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from aiogce.refs import Ref
from glbc.diagnose.plan import conflicts
from glbc.diagnose.plan.documents import Document, Finding
from glbc.diagnose.plan.manifests import UNASSIGNED, Manifests
from glbc.diagnose.screen import Screen, count
from glbc.model import tls
from glbc.model.access import Access, unused_protection
from glbc.model.backends import BackendTranslator
from glbc.model.diagnostics import BadInput, Diagnostic, annotation_field, quote
from glbc.model.identity import Identity
from glbc.model.inputs import annotations
from glbc.model.inputs.objects import Ingress, Service
from glbc.model.kinds import FIREWALLS, HEALTH_CHECKS
from glbc.model.lint import awaited_certificates, unknown_target
from glbc.model.member import Backend, Member, TlsSource
from glbc.model.records import Owner
from glbc.model.resources.groups import EndpointGroup
from glbc.model.routes import DEFAULT
from glbc.model.site import Site
from glbc.model.translate import translate
from glbc.settings import Settings
from kubeloop.api import Key

_SITE = Site("PROJECT", "REGION")


@dataclass(frozen=True)
class Route:
    host: str  # "*" for any. With an empty path, this is the default backend.
    path: str
    service: str | None  # None: it answers 404
    port: int | None


@dataclass(frozen=True)
class Resource:
    scope: str
    kind: str
    name: str
    detail: str


@dataclass(frozen=True)
class LoadBalancer:
    ingress: str
    file: str
    ingress_class: str
    routes: list[Route]
    resources: list[Resource]


@dataclass(frozen=True)
class Skipped:
    ingress: str
    reason: str


@dataclass
class FilePlan:
    load_balancers: list[LoadBalancer] = field(default_factory=list)
    shared: list[Resource] = field(default_factory=list)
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
        self._identity = identity
        self._report = FilePlan(problems=list(manifests.findings))
        self._shared: dict[Ref, Resource] = {}
        self._members: dict[Key, Member] = {}

    def report(self) -> FilePlan:
        report, manifests = self._report, self._manifests
        for ingress, document in manifests.ingresses():
            self._add_ingress(ingress, document)
        groups = [group for each in manifests.services.values() for group in self._standalone(each)]
        for group in groups:
            detail = f"standalone, for {group.record.owner}"
            self._shared.setdefault(group.ref, _resource(group.ref, detail))
        for problem in (
            *conflicts.shared_addresses(self._members),
            *conflicts.shared_group_names(groups),
            *unused_protection(manifests.backend_configs(), manifests.services),
        ):
            self._add_problem(problem)
        if self._settings.manage_firewall and any(r in HEALTH_CHECKS for r in self._shared):
            firewall = _SITE.ref(False, FIREWALLS.name, self._identity.firewall)
            self._shared[firewall] = _resource(firewall, "lets Google reach the backends")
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
        manifests, options = self._manifests, self._settings.options
        manifests.assumed_secrets.clear()
        member = translate(ingress, self._identity, _SITE, options, manifests)
        frozen = member and member.claim.frozen
        if frozen:
            self._add_problem(frozen)
        if member is None or (frozen and frozen.advisory):
            self._report.skipped.append(Skipped(str(ingress.key), self._skip(ingress)))
        if member is None or frozen:
            return
        self._members[ingress.key] = member
        # Files do not show a Cloud Armor policy's rules, so it is taken to deny by default.
        access = Access(member, lambda _: None, lambda _: True)
        self._add_problems(ingress, member, document)
        for problem in access.diagnostics(ingress.key, list(member.backends.values())):
            self._add_problem(problem)
        # A backend whose settings cannot be read is not built, and its routes answer 404.
        built = {ref: each for ref, each in member.backends.items() if each.service.settings}
        opened = {ref: each for ref, each in built.items() if access.admits(each)}
        routes = [
            Route(match.host or "*", match.pattern, *_destination(opened.get(to) if to else None))
            for match, to in (member.routes.items() if member.routes else ())
        ]
        lost = any(route.service is None for route in routes)
        for backend in (*built.values(), *(member.not_found[:1] if lost else ())):
            self._add_backend(backend)
        for problem in member.not_found[0].diagnostics if lost else ():
            note = f"{problem.message}; until then, unmatched paths of {ingress.key} may answer 502"
            self._add_problem(replace(problem, message=note), document)
        name = member.claim.class_name
        self._report.load_balancers.append(
            LoadBalancer(
                str(ingress.key),
                document.file,
                name,
                routes[1:] + routes[:1],
                list(self._frontend(ingress, member)) if routes else [],
            )
        )

    def _skip(self, ingress: Ingress) -> str:
        """Why it is not ours."""
        identity, annotated = self._identity, ingress.annotations.get(annotations.CLASS)
        name = annotated or ingress.class_name
        if not self._settings.options.watches(ingress.key):
            return "it is outside --watch-namespace"
        if not name:
            return "it names no class"
        other = replace(identity, alongside=not identity.alongside)
        member = translate(ingress, other, _SITE, self._settings.options, self._manifests)
        if member and not member.claim.frozen:
            need = "needs --alongside" if other.alongside else "is not served with --alongside"
            return f"class {quote(name)} {need}"
        return f"class {quote(name)} is not glbc's"

    def _add_problems(self, ingress: Ingress, member: Member, document: Document) -> None:
        manifests, namespace = self._manifests, ingress.key.namespace
        named = filter(None, (ingress.default_backend, *(path.backend for path in ingress.paths)))
        # These Services are in the files, and their own faults have been told.
        echoes = {
            each.field
            for each in named
            if ("Service", Key(namespace, each.service or "")) in manifests.rejected
        }
        review = tls.review(ingress.key, member.frontend, (), lambda _: None, datetime.now(UTC))
        for problem in map(review.amend, member.diagnostics):
            if problem.kind == "Secret" and self._is_awaited(problem.key):
                manifests.assumed_secrets.add(problem.key)
            elif not (problem.kind == "Ingress" and problem.field in echoes):
                self._add_problem(problem, document)
        for backend in member.backends.values():
            self._check_pods(backend)
        for problem in review.diagnostics:
            self._add_problem(problem, document)
        if awaited_certificates(ingress):
            served = member.frontend.allow_http or member.frontend.tls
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
                if review.dead_end:
                    need = "HTTP redirects to HTTPS, so the site is down"
            lack = "is empty" if manifests.document("Secret", key) else "is not in the files"
            message = f"Secret {quote(key.name)} {lack}; {need} until the cluster has it"
            if ("Secret", key) not in manifests.rejected:
                self._report.problems.append(document.finding(field, message, "warning"))

    def _check_pods(self, backend: Backend) -> None:
        manifests, port = self._manifests, backend.port
        if not (port and (service := manifests.service(backend.key))):
            return
        for problem in conflicts.misspelt_selector(
            service, manifests.pods_in(service.key.namespace)
        ):
            self._add_problem(problem)
        if lack := unknown_target(port, manifests.pods(service)):
            field, message = (
                f"spec.ports[{port.position}].targetPort",
                f"{lack}; correct either name",
            )
            self._add_problem(Diagnostic("InvalidEndpoint", "Service", service.key, field, message))

    def _is_awaited(self, key: Key) -> bool:
        """Whether a TLS Secret is absent, or a placeholder for an issuer to fill."""
        secret = self._manifests.document("Secret", key) and self._manifests.secret(key)
        return not (secret and any(secret.data.values()))

    def _add_problem(self, problem: Diagnostic, fallback: Document | None = None) -> None:
        document = self._manifests.document(problem.kind, problem.key) or fallback
        assert document
        severity = "warning" if problem.advisory else "error"
        self._report.problems.append(document.finding(problem.field, problem.message, severity))

    def _frontend(self, ingress: Ingress, member: Member) -> Iterator[Resource]:
        names, asked = self._identity.frontend(ingress.key), member.frontend

        def resource(kind: str, name: str, detail: str = "") -> Resource:
            return _resource(_SITE.ref(member.claim.type.regional, kind, name), detail)

        if asked.address:
            yield resource("addresses", asked.address.name, "yours; it must exist")
        elif not asked.address_unreadable:
            yield resource("addresses", names.http_rule)
        if asked.allow_http:
            yield resource("forwardingRules", names.http_rule, "port 80")
            yield resource("targetHttpProxies", names.http_proxy)
            if asked.settings and asked.settings.redirect:
                yield resource("urlMaps", names.redirect_map, "redirects HTTP to HTTPS")
        sources = [each for each in asked.tls if self._will_serve(ingress.key, each)]
        if sources or awaited_certificates(ingress):
            policy = asked.settings and asked.settings.ssl_policy
            yield resource("forwardingRules", names.https_rule, "port 443")
            detail = f"SSL policy {policy}" if policy else ""
            yield resource("targetHttpsProxies", names.https_proxy, detail)
        for source in sources:
            if source.shared:
                yield resource("sslCertificates", source.name, "yours; it must exist")
            else:
                name = names.certificate(source.pair.content_hash if source.pair else "HASH")
                yield resource("sslCertificates", name, f"from Secret {source.name}")
        yield resource("urlMaps", names.url_map)

    def _will_serve(self, ingress: Key, source: TlsSource) -> bool:
        awaited = Key(ingress.namespace, source.name) in self._manifests.assumed_secrets
        return bool(source.shared or source.pair or awaited)

    def _add_backend(self, backend: Backend) -> None:
        # Where the annotation that chooses the form is unreadable, a new backend has the older one.
        backend = backend.alternative or backend
        service, check = backend.service, backend.health_check
        facts = [str(Owner("Service", backend.key, service.service_port)), service.protocol]
        facts += ["IAP"] * backend.protection.iap
        if policy := backend.protection.security_policy:
            facts.append(f"Cloud Armor policy {policy}")
        empty = "answers for the 404 Service, if the cluster has none"
        details = {backend.ref: empty if service.is_empty else ", ".join(facts)}
        if check and (write := check.next_write(None)):
            details[check.ref] = check.source(write.after)
        details |= dict.fromkeys(service.groups, "one in each zone")
        for ref, detail in details.items():
            name = ref.name
            if service.node_port >= UNASSIGNED:
                name = name.replace(f"-{service.node_port}-", "-NODEPORT-", 1)
                detail = detail.replace(f"port {service.node_port}", "the node port")
            self._shared.setdefault(ref, Resource(ref.scope, ref.kind, name, detail))

    def _standalone(self, service: Service) -> list[EndpointGroup]:
        options = self._settings.options
        translator = BackendTranslator(self._identity, _SITE, options, self._manifests)
        try:
            return translator.standalone_groups(service)
        except BadInput as bad:
            self._add_problem(
                Diagnostic("InvalidAnnotation", "Service", service.key, bad.field, str(bad))
            )
            return []


def _resource(ref: Ref, detail: str) -> Resource:
    return Resource(ref.scope, ref.kind, ref.name, detail)


def _destination(backend: Backend | None) -> tuple[str | None, int | None]:
    return (str(backend.key), backend.service.service_port) if backend else (None, None)


def show(report: FilePlan, screen: Screen) -> None:
    def list_resources(resources: list[Resource]) -> None:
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
    for problem in report.problems:
        place = problem.file + (f":{problem.line}" if problem.line else "")
        screen.line(
            (place and f"{place}: ", "bold"),
            (problem.severity, "bold red" if problem.severity == "error" else "bold yellow"),
            *(f": {part}" for part in (problem.object, problem.field, problem.message) if part),
        )
    if report.skipped or report.problems:
        screen.line()
    errors = sum(each.severity == "error" for each in report.problems)
    screen.line(
        f"{count(len(report.load_balancers), 'load balancer')}, ",
        (count(errors, "error"), "bold red" if errors else "green"),
        f", {count(len(report.problems) - errors, 'warning')}",
    )
