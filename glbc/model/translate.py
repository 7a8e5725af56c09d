"""Translates an Ingress into a member. A bad part becomes a diagnostic; the rest still applies."""

from dataclasses import replace

from aiogce.refs import Ref
from glbc.model import lint, routes
from glbc.model.backends import BackendTranslator
from glbc.model.diagnostics import BadInput, Diagnostic, annotation_field, quote
from glbc.model.identity import Identity
from glbc.model.inputs import annotations, certificates, classes, configs, foreign
from glbc.model.inputs.configs import FrontendSettings
from glbc.model.inputs.near_misses import hidden_by, near_misses
from glbc.model.inputs.objects import Ingress, PortRef, Service
from glbc.model.inputs.options import Options
from glbc.model.inputs.protection import Shield
from glbc.model.kinds import ADDRESSES, CERTIFICATES
from glbc.model.member import Backend, Frontend, Member, TlsSource, View
from glbc.model.resources import wildcards
from glbc.model.routes import ACME, Forward, Redirect, Refuse, Route, Routes, Source
from glbc.model.site import Site
from kubeloop.api import Key


def translate(
    ingress: Ingress, identity: Identity, site: Site, options: Options, view: View
) -> Member | None:
    """None if the Ingress is not ours, or is being deleted."""
    claim = classes.claim(ingress, identity, options, view.class_controller)
    if claim is None or ingress.deleting:
        return None
    return _Translation(
        ingress, claim, BackendTranslator(claim.identity, site, options, view)
    ).member()


class _Translation:
    def __init__(self, ingress: Ingress, claim: classes.Claim, backends: BackendTranslator) -> None:
        self._ingress = ingress
        self._claim = claim
        self._type = claim.type
        self._translator = backends
        self._view = backends.view
        self._diagnostics: list[Diagnostic] = []
        self._backends: dict[tuple[Key, int], Backend] = {}
        self._unresolved: set[Key] = set()
        self._near_misses = near_misses(ingress)

    def member(self) -> Member:
        ingress, claim, translator = self._ingress, self._claim, self._translator
        table = self._routes()
        named = frozenset(self._unresolved.union(key for key, _ in self._backends))
        not_found = translator.not_found(self._type)
        if claim.frozen:
            # A frozen member asks for nothing, and keeps whatever was built for it.
            kept = named if classes.was_built(ingress, translator.identity) else frozenset()
            return Member(ingress.key, claim, self._frontend(), None, {}, not_found, (), kept)
        self._diagnostics += lint.bare_roots(ingress, table)
        borrowed = self._borrowed(table)
        hosts = {
            h: {**table.hosts.get(borrowed.get(h, ""), {}), **own} for h, own in table.hosts.items()
        }
        table = Routes(table.default, hosts)
        routed = {route.backend for _, route in table.items()}
        backends = {each.ref: each for each in self._backends.values() if each.ref in routed}
        self._diagnostics += [
            diagnostic for each in backends.values() for diagnostic in each.diagnostics
        ]
        fits = True
        try:
            self._check_limits(table)
        except BadInput as bad:
            self._report("TooLarge", bad)
            fits = False
        frontend, implied = self._frontend(), self._read_other_annotations()
        return Member(
            ingress.key,
            claim,
            frontend,
            table if fits else None,
            backends if fits else {},
            not_found,
            tuple(dict.fromkeys(self._diagnostics)),
            frozenset(self._unresolved) if fits else named,
            borrowed,
            self._access_rules(),
            implied,
            self._solvers(),
        )

    def _check_limits(self, table: Routes[Route]) -> None:
        if not self._claim.one_label:
            routes.check_limits(table, self._type)
            return
        routes.check_limits(table, self._type, wildcards.MOST_WILDCARD_PATHS)
        for host in wildcards.without_hostless_rules(table.hosts):
            message = (
                f"hosts that are more than one label below {quote(host)} get the default backend, "
                "as a URL map cannot give them this many rules with no host; name those hosts, or "
                "keep one of the two to 4 paths (a Prefix counts twice)"
            )
            self._report("InvalidPath", BadInput("spec.rules", message))

    def _read_other_annotations(self) -> frozenset[Shield]:
        """Report the annotations that glbc does not obey. Returns the protection they imply."""
        ingress, implied = self._ingress, set[Shield]()
        for miss in self._near_misses:
            named = self._translator.implied_by(ingress.key.namespace, miss)
            self._diagnostics.append(miss.diagnostic(ingress, closes=bool(named)))
            implied |= named
        refused = {
            diagnostic.field
            for diagnostic in self._diagnostics
            if diagnostic.reason == "InvalidPath"
        }
        literal = [each for each in lint.regex_paths(ingress) if each.field not in refused]
        if keys := foreign.ignored(ingress, self._type):
            effect = ", so paths are matched letter for letter" if literal else ""
            message = (
                f"these are another controller's, and glbc ignores them{effect}: "
                f"{', '.join(keys[:30])}; remove them, or list them in {annotations.IGNORE}"
            )
            field = annotation_field(keys[0])
            literal = [
                Diagnostic("AnnotationsIgnored", "Ingress", ingress.key, field, message, True)
            ]
        self._diagnostics += literal
        return frozenset(implied)

    def _access_rules(self) -> tuple[foreign.AccessRule, ...]:
        services = map(self._view.service, dict.fromkeys(key for key, _ in self._backends))
        holders: list[Ingress | Service] = [self._ingress, *filter(None, services)]
        return tuple(rule for each in holders for rule in foreign.access_rules(each, self._type))

    def _borrowed(self, table: Routes[Route]) -> dict[str, str]:
        """Map each host that only a cert-manager challenge names to the host rule it hides."""
        real = {path.host for path in self._ingress.paths if not path.path.startswith(ACME)}
        lenders = {host: routes.host_rule(host, real) for host in table.hosts.keys() - real}
        return {host: lender for host, lender in lenders.items() if lender}

    def _solvers(self) -> frozenset[Key]:
        ingress = self._ingress
        challenged = {p.backend.service for p in ingress.paths if p.path.startswith(ACME)}
        others = [p.backend for p in ingress.paths if not p.path.startswith(ACME)]
        challenged -= {each.service for each in (*others, ingress.default_backend) if each}
        return frozenset(self._local(name) for name in challenged if name)

    def _report(self, reason: str, bad: BadInput, kind: str = "Ingress", name: str = "") -> None:
        key = self._local(name) if name else self._ingress.key
        self._diagnostics.append(Diagnostic(reason, kind, key, bad.field, str(bad)))

    def _local(self, name: str) -> Key:
        return Key(self._ingress.key.namespace, name)

    def _routes(self) -> Routes[Route]:
        hosts: dict[str, dict[str, Route]] = {}
        # Of two paths with one pattern the later wins, except that Exact beats all.
        for path in sorted(self._ingress.paths, key=lambda path: path.type == "Exact"):
            table = hosts.setdefault(path.host, {})
            try:
                patterns = routes.patterns(path)
            except BadInput as bad:
                self._report("InvalidPath", bad)
                self._unresolved.add(self._local(path.backend.service or ""))
                for pattern in routes.nearest_patterns(path):
                    table.setdefault(pattern, self._route(Refuse(), path.field))
                continue
            label = f"{'' if path.host == '*' else path.host}{path.path}" or "/"
            action = self._action(path.backend, quote(label))
            table |= dict.fromkeys(patterns, self._route(action, path.backend.field))
        default = self._ingress.default_backend
        action = self._action(default, "the default backend") if default else Refuse()
        return Routes(self._route(action, "spec.defaultBackend"), hosts)

    def _route(self, action: Forward | Refuse, field: str) -> Route:
        return Route(action, Source(self._ingress.key, field))

    def _action(self, named: PortRef, label: str) -> Forward | Refuse:
        key = self._local(named.service or "")
        service = self._view.service(key) if named.service else None
        port = service and service.port(named.port)
        if service and port and service.type != "ExternalName":
            if (key, port.number) not in self._backends:
                backend = self._translator.backend(service, port, self._type)
                self._backends[key, port.number] = backend
            return Forward(self._backends[key, port.number].ref)
        effect, refusal = "answers 404", Refuse()
        if not named.service:
            cause = "only a Service can be a backend; name one"
        elif not service:
            cause = f"Service {quote(key.name)} was not found; create it or correct the name"
        elif service.type == "ExternalName":
            cause = f"Service {quote(key.name)} is an ExternalName; use one that has pods"
        else:
            known = ", ".join(str(each.number) for each in service.ports) or "none"
            cause = f"Service {quote(key.name)} has no TCP port {quote(named.port)}; it has {known}"
            effect += ", unless it has a healthy backend to stay on"
            refusal = Refuse(key, self._translator.protection_named(service))
        self._report("InvalidBackend", BadInput(named.field, f"{label} {effect}: {cause}"))
        self._unresolved.add(key)
        return refusal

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
        if hidden_by(self._near_misses, annotations.ALLOW_HTTP):
            allow_http = None
        if not address and hidden_by(
            self._near_misses, annotations.GLOBAL_IP, annotations.REGIONAL_IP
        ):
            unreadable = True
        tls = self._tls()
        # GKE's certificate controller turns managed certificates into pre-shared ones.
        if allow_http is False and not (tls or given.get(annotations.MANAGED_CERTIFICATES)):
            message = "HTTP is off and there is no TLS, so nothing is served; add spec.tls"
            self._report("NoFrontend", BadInput(annotation_field(annotations.ALLOW_HTTP), message))
        settings, code = self._settings()
        redirect = Redirect(code) if code else None
        hosts = {path.host for path in self._ingress.paths}.union(*self._ingress.tls_hosts) - {"*"}
        return Frontend(allow_http, settings, address, unreadable, tls, redirect, frozenset(hosts))

    def _address(self) -> Ref | None:
        given = self._ingress.annotations
        keys = [key for key in (annotations.GLOBAL_IP, annotations.REGIONAL_IP) if given.get(key)]
        if not keys:
            return None
        field = annotation_field(keys[-1])
        if len(keys) > 1:
            raise BadInput(field, f"cannot go with {keys[0]}; remove one")
        name = annotations.resource_name(given[keys[0]], field)
        return self._translator.site.ref(self._type.regional, ADDRESSES.name, name)

    def _settings(self) -> tuple[FrontendSettings | None, str | None]:
        """The settings (None if unusable) and the redirect code, which applies even then."""
        name = self._ingress.annotations.get(annotations.FRONTEND_CONFIG)
        if not name:
            unread = hidden_by(self._near_misses, annotations.FRONTEND_CONFIG)
            return None if unread else FrontendSettings(), None
        config = self._view.frontend_config(self._local(name))
        if config is None:
            message = (
                f"FrontendConfig {quote(name)} was not found; create it, and its CRD if need be"
            )
            field = annotation_field(annotations.FRONTEND_CONFIG)
            self._report("InvalidFrontendConfig", BadInput(field, message))
            return None, None
        settings, redirect, errors = configs.read_frontend_config(config)
        for error in errors:
            self._report("InvalidFrontendConfig", error, "FrontendConfig", name)
        return settings, redirect

    def _tls(self) -> tuple[TlsSource, ...]:
        ingress = self._ingress
        shared = annotations.comma_list(ingress.annotations.get(annotations.PRE_SHARED, ""))
        sources = list(map(self._pre_shared, shared))
        if miss := hidden_by(self._near_misses, annotations.PRE_SHARED):
            sources.append(TlsSource(miss.key))  # An unusable source keeps the served certificates.
        # Beside certificates that Google holds, an entry may list hosts and name no Secret.
        if "" in ingress.secrets and not (sources or lint.awaited_certificates(ingress)):
            field = f"spec.tls[{ingress.secrets.index('')}].secretName"
            self._report("InvalidCertificate", BadInput(field, "name a Secret"))
        hosts: dict[str, tuple[str, ...]] = {}
        for name, listed in zip(ingress.secrets, ingress.tls_hosts, strict=True):
            hosts[name] = hosts.get(name, ()) + listed
        sources += (replace(self._secret(name), hosts=hosts[name]) for name in hosts if name)
        distinct: dict[object, TlsSource] = {}
        for source in sources:
            distinct.setdefault(source.pair.content_hash if source.pair else source, source)
        most = self._type.most_certificates
        usable, extra = [*distinct.values()][:most], len(distinct) - most
        if extra > 0:
            message = (
                f"a load balancer takes {most} certificates, so the {extra} after "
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
        ref = self._translator.site.ref(self._type.regional, CERTIFICATES.name, name)
        return TlsSource(name, shared=ref)

    def _secret(self, name: str) -> TlsSource:
        secret = self._view.secret(self._local(name))
        if secret is None:
            message = f"Secret {quote(name)} was not found; it is served once it exists"
            field = f"spec.tls[{self._ingress.secrets.index(name)}].secretName"
            self._report("InvalidCertificate", BadInput(field, message))
            return TlsSource(name)
        try:
            return TlsSource(name, pair=certificates.key_pair(secret, self._type))
        except BadInput as bad:
            self._report("InvalidCertificate", bad, "Secret", name)
            return TlsSource(name)
