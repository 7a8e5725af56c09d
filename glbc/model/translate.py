"""Translates an Ingress into a plan. A bad part becomes a problem, and the rest still applies."""

from aiogce.refs import Ref
from glbc.model import annotations, certificates, classes, configs, routes
from glbc.model.backends import BackendTranslator
from glbc.model.configs import FrontendSettings
from glbc.model.identity import Identity
from glbc.model.objects import Ingress, PortRef
from glbc.model.options import Options
from glbc.model.plan import Backend, Frontend, Plan, TlsSource, View
from glbc.model.problems import BadInput, Problem, annotation_field, quote
from glbc.model.routes import Routes
from glbc.model.site import Site
from kubeloop.api import Key

MOST_CERTIFICATES = 15


def translate(
    ingress: Ingress, identity: Identity, site: Site, options: Options, view: View
) -> Plan | None:
    """None if the Ingress is not ours, or is being deleted."""
    claim = classes.claim(ingress, identity, options, view.class_controller)
    if claim is None or ingress.deleting:
        return None
    return _Translation(ingress, claim, BackendTranslator(identity, site, options, view)).plan()


class _Translation:
    def __init__(self, ingress: Ingress, claim: classes.Claim, backends: BackendTranslator) -> None:
        self._ingress = ingress
        self._claim = claim
        self._flavor = claim.flavor
        self._translator = backends
        self._view = backends.view
        self._problems: list[Problem] = []
        self._backends: dict[tuple[Key, int], Backend] = {}
        self._unresolved: set[Key] = set()

    def plan(self) -> Plan:
        table = self._routes()
        if self._claim.frozen:
            # It asks for nothing, and keeps whatever it has.
            named = self._unresolved.union(key for key, _ in self._backends)
            return Plan(self._claim, self._frontend(), None, {}, (), (), frozenset(named))
        routed = {target for _, target in table.items()}
        backends = {each.ref: each for each in self._backends.values() if each.ref in routed}
        self._problems += [problem for each in backends.values() for problem in each.problems]
        fits = True
        try:
            routes.check_limits(table, self._flavor)
        except BadInput as bad:
            self._report("TooLarge", bad)
            fits = False
        frontend = self._frontend()
        return Plan(
            self._claim,
            frontend,
            table if fits else None,
            backends,
            self._translator.not_found(self._flavor),
            tuple(dict.fromkeys(self._problems)),
            frozenset(self._unresolved),
        )

    def _report(self, reason: str, bad: BadInput, kind: str = "Ingress", name: str = "") -> None:
        key = self._local(name) if name else self._ingress.key
        self._problems.append(Problem(reason, kind, key, bad.field, str(bad)))

    def _local(self, name: str) -> Key:
        return Key(self._ingress.key.namespace, name)

    def _routes(self) -> Routes[Ref | None]:
        hosts: dict[str, dict[str, Ref | None]] = {}
        # Of two paths with one pattern the later wins, except that Exact beats all.
        for path in sorted(self._ingress.paths, key=lambda path: path.type == "Exact"):
            table = hosts.setdefault(path.host, {})
            try:
                patterns = routes.patterns(path)
            except BadInput as bad:
                self._report("InvalidPath", bad)
                self._unresolved.add(self._local(path.backend.service or ""))
                for pattern in routes.nearest_patterns(path):
                    table.setdefault(pattern, None)
                continue
            label = f"{'' if path.host == '*' else path.host}{path.path}" or "/"
            table |= dict.fromkeys(patterns, self._target(path.backend, quote(label)))
        default = self._ingress.default_backend
        return Routes(default and self._target(default, "the default backend"), hosts)

    def _target(self, named: PortRef, label: str) -> Ref | None:
        key = self._local(named.service or "")
        service = self._view.service(key) if named.service else None
        port = service and service.port(named.port)
        if service and port and service.type != "ExternalName":
            if (key, port.number) not in self._backends:
                backend = self._translator.backend(service, port, self._flavor)
                self._backends[key, port.number] = backend
            return self._backends[key, port.number].ref
        if not named.service:
            cause = "only a Service can be a backend; name one"
        elif not service:
            cause = f"Service {quote(key.name)} was not found; create it or correct the name"
        elif service.type == "ExternalName":
            cause = f"Service {quote(key.name)} is an ExternalName; use one that has pods"
        else:
            known = ", ".join(str(each.number) for each in service.ports) or "none"
            cause = f"Service {quote(key.name)} has no TCP port {quote(named.port)}; it has {known}"
        self._report("InvalidBackend", BadInput(named.field, f"{label} answers 404: {cause}"))
        self._unresolved.add(key)
        return None

    def _frontend(self) -> Frontend:
        given = self._ingress.annotations
        allow_http, address, unreadable = None, None, False
        try:
            allow_http = annotations.boolean(given, annotations.ALLOW_HTTP, True)
        except BadInput as bad:
            self._report("InvalidAnnotation", bad)
        try:
            address = self._address()
        except BadInput as bad:
            self._report("InvalidAnnotation", bad)
            unreadable = True
        tls = self._tls()
        # GKE's certificate controller turns that annotation into pre-shared certificates.
        if allow_http is False and not (tls or given.get(annotations.MANAGED_CERTIFICATES)):
            message = "HTTP is off and there is no TLS, so nothing is served; add spec.tls"
            self._report("NoFrontend", BadInput(annotation_field(annotations.ALLOW_HTTP), message))
        return Frontend(allow_http, self._settings(), address, unreadable, tls)

    def _address(self) -> Ref | None:
        given = self._ingress.annotations
        keys = [key for key in (annotations.GLOBAL_IP, annotations.REGIONAL_IP) if given.get(key)]
        if not keys:
            return None
        field = annotation_field(keys[-1])
        if len(keys) > 1:
            raise BadInput(field, f"cannot go with {keys[0]}; remove one")
        name = annotations.resource_name(given[keys[0]], field)
        return self._translator.site.ref(self._flavor.regional, "addresses", name)

    def _settings(self) -> FrontendSettings | None:
        name = self._ingress.annotations.get(annotations.FRONTEND_CONFIG)
        if not name:
            return FrontendSettings()
        config = self._view.frontend_config(self._local(name))
        if config is None:
            message = (
                f"FrontendConfig {quote(name)} was not found; create it, and its CRD if need be"
            )
            field = annotation_field(annotations.FRONTEND_CONFIG)
            self._report("InvalidFrontendConfig", BadInput(field, message))
            return None
        try:
            return configs.frontend_settings(config.spec)
        except BadInput as bad:
            self._report("InvalidFrontendConfig", bad, "FrontendConfig", name)
            return None

    def _tls(self) -> tuple[TlsSource, ...]:
        shared = annotations.comma_list(self._ingress.annotations.get(annotations.PRE_SHARED, ""))
        secrets = {name: self._ingress.secrets.index(name) for name in self._ingress.secrets}
        sources = [*map(self._pre_shared, shared), *map(self._secret, secrets, secrets.values())]
        distinct: dict[object, TlsSource] = {}
        for source in sources:
            distinct.setdefault(source.pair.content_hash if source.pair else source, source)
        usable, extra = [*distinct.values()][:MOST_CERTIFICATES], len(distinct) - MOST_CERTIFICATES
        if extra > 0:
            message = (
                f"a load balancer takes {MOST_CERTIFICATES} certificates, so the {extra} after "
                f"{quote(usable[-1].name)} are left out; merge some, or split the Ingress"
            )
            self._report("TooManyCertificates", BadInput("spec.tls", message))
        return tuple(usable)

    def _pre_shared(self, name: str) -> TlsSource:
        try:
            annotations.resource_name(name, annotation_field(annotations.PRE_SHARED))
        except BadInput as bad:
            self._report("InvalidAnnotation", bad)
            return TlsSource(name)
        ref = self._translator.site.ref(self._flavor.regional, "sslCertificates", name)
        return TlsSource(name, shared=ref)

    def _secret(self, name: str, position: int) -> TlsSource:
        secret = self._view.secret(self._local(name)) if name else None
        if secret is None:
            lack = f"Secret {quote(name)} was not found; it is served once it exists"
            field = f"spec.tls[{position}].secretName"
            self._report("InvalidCertificate", BadInput(field, lack if name else "name a Secret"))
            return TlsSource(name)
        try:
            return TlsSource(name, pair=certificates.key_pair(secret, self._flavor.regional))
        except BadInput as bad:
            self._report("InvalidCertificate", bad, "Secret", name)
            return TlsSource(name)
