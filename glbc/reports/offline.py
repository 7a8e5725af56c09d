"""`glbc plan -f`: the routes, resources and problems that a set of manifests would give."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches

from aiogce.refs import Ref
from glbc.model import annotations
from glbc.model.backends import BackendTranslator
from glbc.model.identity import Identity
from glbc.model.lacks import awaited_certificates, unknown_target
from glbc.model.objects import Ingress, Service
from glbc.model.plan import Backend, Plan, TlsSource
from glbc.model.problems import BadInput, Problem, annotation_field, quote
from glbc.model.routes import DEFAULT
from glbc.model.site import Site
from glbc.model.stamps import Owner
from glbc.model.translate import translate
from glbc.reports.documents import Document, Finding
from glbc.reports.manifests import UNASSIGNED, Manifests
from glbc.reports.screen import Screen, count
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

    def report(self) -> FilePlan:
        report, manifests = self._report, self._manifests
        for ingress, document in manifests.ingresses():
            self._add_ingress(ingress, document)
        for service in manifests.services.values():
            self._add_standalone(service)
        if self._settings.manage_firewall and any(r.kind == "healthChecks" for r in self._shared):
            firewall = _SITE.ref(False, "firewalls", self._identity.firewall)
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
        plan = translate(ingress, self._identity, _SITE, options, manifests)
        if plan is None:
            self._report.skipped.append(Skipped(str(ingress.key), self._skip(ingress, document)))
            return
        if plan.claim.frozen:
            self._add_problem(plan.claim.frozen, document)
            return
        self._add_problems(ingress, plan, document)
        # A backend whose settings cannot be read is not built, and its routes answer 404.
        built = {ref: each for ref, each in plan.backends.items() if each.service.settings}
        routes = [
            Route(match.host or "*", match.pattern, *_destination(built.get(to) if to else None))
            for match, to in (plan.routes.items() if plan.routes else ())
        ]
        lost = any(route.service is None for route in routes)
        for backend in (*built.values(), *(plan.not_found[:1] if lost else ())):
            self._add_backend(backend)
        name = next(n for n, each in self._identity.classes.items() if each is plan.claim.flavor)
        self._report.load_balancers.append(
            LoadBalancer(
                str(ingress.key),
                document.file,
                name,
                routes[1:] + routes[:1],
                list(self._frontend(ingress, plan)) if routes else [],
            )
        )

    def _skip(self, ingress: Ingress, document: Document) -> str:
        """Why it is not ours. A class that looks like a slip of the hand gets a warning too."""
        identity, annotated = self._identity, ingress.annotations.get(annotations.CLASS)
        name = annotated or ingress.class_name
        if not self._settings.options.watches(ingress.key):
            return "it is outside --watch-namespace"
        if not name:
            return "it names no class"
        other = replace(identity, alongside=not identity.alongside)
        if translate(ingress, other, _SITE, self._settings.options, self._manifests):
            need = "needs --alongside" if other.alongside else "is not served with --alongside"
            return f"class {quote(name)} {need}"
        # Other controllers have classes such as "nginx-internal", which are not slips.
        alike = [each for each in (*identity.classes, *other.classes) if each[0] == name[0].lower()]
        meant = get_close_matches(name.lower(), alike, 1, 0.82)
        if meant and meant != [name] and self._manifests.class_controller(name) is None:
            field = annotation_field(annotations.CLASS) if annotated else "spec.ingressClassName"
            message = f"glbc does not serve class {quote(name)}; did you mean {quote(meant[0])}?"
            self._report.problems.append(document.finding(field, message, "warning"))
        return f"class {quote(name)} is not glbc's"

    def _add_problems(self, ingress: Ingress, plan: Plan, document: Document) -> None:
        manifests, namespace = self._manifests, ingress.key.namespace
        named = filter(None, (ingress.default_backend, *(path.backend for path in ingress.paths)))
        # These Services are in the files, and their own faults have been told.
        echoes = {
            each.field
            for each in named
            if ("Service", Key(namespace, each.service or "")) in manifests.rejected
        }
        for problem in plan.problems:
            if problem.kind == "Secret" and self._is_awaited(problem.key):
                manifests.assumed_secrets.add(problem.key)
            elif not (problem.kind == "Ingress" and problem.field in echoes):
                self._add_problem(problem, document)
        for backend in plan.backends.values():
            self._check_target(backend)
        if awaited_certificates(ingress):
            served = plan.frontend.allow_http or plan.frontend.tls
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
            lack = "is empty" if manifests.document("Secret", key) else "is not in the files"
            message = f"Secret {quote(key.name)} {lack}; {need} until the cluster has it"
            if ("Secret", key) not in manifests.rejected:
                self._report.problems.append(document.finding(field, message, "warning"))

    def _check_target(self, backend: Backend) -> None:
        manifests, port = self._manifests, backend.port
        service = manifests.service(backend.key)
        document = manifests.document("Service", backend.key)
        if not (port and service and document):
            return
        if lack := unknown_target(port, manifests.pods(service)):
            given = [
                (each["port"], each.get("targetPort")) for each in document.body["spec"]["ports"]
            ]
            field = f"spec.ports[{given.index((port.number, port.target))}].targetPort"
            self._report.problems.append(document.finding(field, f"{lack}; correct either name"))

    def _is_awaited(self, key: Key) -> bool:
        """Whether a TLS Secret is absent, or a placeholder for an issuer to fill."""
        secret = self._manifests.document("Secret", key) and self._manifests.secret(key)
        return not (secret and any(secret.data.values()))

    def _add_problem(self, problem: Problem, fallback: Document) -> None:
        document = self._manifests.document(problem.kind, problem.key) or fallback
        self._report.problems.append(document.finding(problem.field, problem.message))

    def _frontend(self, ingress: Ingress, plan: Plan) -> Iterator[Resource]:
        names, asked = self._identity.frontend(ingress.key), plan.frontend

        def resource(kind: str, name: str, detail: str = "") -> Resource:
            return _resource(_SITE.ref(plan.claim.flavor.regional, kind, name), detail)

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

    def _add_standalone(self, service: Service) -> None:
        options, document = self._settings.options, self._manifests.document("Service", service.key)
        if self._identity.alongside or not (document and options.watches(service.key)):
            return
        try:
            exposed = annotations.neg_request(service).exposed
        except BadInput as bad:
            self._report.problems.append(document.finding(bad.field, str(bad)))
            return
        translator = BackendTranslator(self._identity, _SITE, options, self._manifests)
        for port, name in exposed.items():
            for group in translator.endpoint_groups(service.key, port, name):
                detail = f"standalone, for {group.stamp.owner}"
                self._shared.setdefault(group.ref, _resource(group.ref, detail))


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
