"""Translates an Ingress of a shared class. It gets only the routes that the class has admitted."""

from dataclasses import replace
from itertools import islice

from glbc.model.backends import BackendTranslator, empty_backend
from glbc.model.diagnostics import BadInput, annotation_field, quote
from glbc.model.inputs import annotations
from glbc.model.inputs.classes import Claim
from glbc.model.inputs.objects import Ingress
from glbc.model.member import Frontend, Member, TlsSource
from glbc.model.routes import Refuse, Route, Routes
from glbc.model.shared import paths
from glbc.model.shared.admission import Verdict
from glbc.model.shared.classes import SharedClass
from glbc.model.translation import Translation

_MOST_SECRETS = 1000
# The settings that are the whole load balancer's, each with its field in LoadBalancerConfig.
_CLASS_WIDE = {
    annotations.GLOBAL_IP: "address",
    annotations.REGIONAL_IP: "address",
    annotations.PRE_SHARED: "certificates",
    annotations.MANAGED_CERTIFICATES: "certificates",
}


class SharedTranslation(Translation):
    def __init__(
        self, ingress: Ingress, claim: Claim, backends: BackendTranslator, verdict: Verdict
    ) -> None:
        super().__init__(ingress, replace(claim, type=verdict.type), backends)
        self._refused = verdict.refused
        self._class = SharedClass(claim.shared, verdict.type, verdict.config, exists=verdict.exists)

    def member(self) -> Member:
        ingress, translator = self._ingress, self._translator
        self._diagnostics += self._refused.values()
        self._check_class()
        table = self._routes()
        backends = self._routed_backends(table) if table else {}
        if table is None:
            self._unresolved |= {self._local(e.backend.service or "") for e in ingress.paths}
        frontend, implied = self._frontend(), self._read_other_annotations()
        return Member(
            ingress.key,
            self._claim,
            frontend,
            table,
            backends,
            (empty_backend(translator.identity, translator.site, self._type),),
            tuple(dict.fromkeys(self._diagnostics)),
            frozenset(self._unresolved),
            access_rules=self._access_rules(),
            implied=implied,
            solvers=self._solvers(),
        )

    def _check_class(self) -> None:
        ingress, joined = self._ingress, quote(self._class.name)
        name = ingress.annotations.get(annotations.CLASS) or ingress.class_name
        if not self._class.exists:
            message = (
                f"IngressClass {joined} is gone or is another controller's, so its load balancer "
                "admits nothing new; restore the class, or give the Ingress another"
            )
            self._report("ClassGone", BadInput("spec.ingressClassName", message))
        elif name and name != self._class.name:
            message = (
                f"there is no class {quote(name)}, so it stays in {joined}; did you mean that?"
            )
            self._report("ClassUnknown", BadInput("spec.ingressClassName", message))

    def _routes(self) -> Routes[Route] | None:
        ingress, hosts = self._ingress, dict[str, dict[str, Route]]()
        if len(ingress.paths) + len(ingress.hosts) > paths.MOST_PATHS:
            message = (
                f"an Ingress may have {paths.MOST_PATHS} paths and hosts together, so its routes "
                "stay as they were; split it"
            )
            self._report("TooLarge", BadInput("spec.rules", message))
            return None
        for path, bad in paths.mistakes(ingress):
            self._report("InvalidPath", bad)
            self._unresolved.add(self._local(path.backend.service or ""))
        if not (ingress.paths or ingress.default_backend):
            message = (
                "there is no path and no default backend, so nothing of it is served; add one, or "
                "move its spec.tls to the Ingress that has the host's paths"
            )
            self._report("InvalidPath", BadInput("spec.rules", message))
        for match, (field, backend) in paths.requested(ingress).items():
            if match not in self._refused:
                label = quote(str(match)) if match.pattern else "the default backend"
                route = self._route(Refuse(), field)
                if backend:
                    route = self._route(self._action(backend, label), backend.field)
                hosts.setdefault(match.host, {})[match.pattern] = route
        return Routes(self._route(Refuse(), "spec.defaultBackend"), hosts, stems=True)

    def _frontend(self) -> Frontend:
        ingress, setting = self._ingress, self._class.setting
        for key, field in _CLASS_WIDE.items():
            if ingress.annotations.get(key):
                message = f"has no effect on a shared load balancer, where it is {setting(field)}"
                self._report(
                    "SharedSetting", BadInput(annotation_field(key), f"{message}; remove it")
                )
        settings, redirect = self._settings()
        if settings and settings.ssl_policy:
            message = f"has no effect on a shared load balancer, where it is {setting('sslPolicy')}"
            name = ingress.annotations[annotations.FRONTEND_CONFIG]
            self._report(
                "SharedSetting", BadInput("spec.sslPolicy", message), "FrontendConfig", name
            )
        hosts = frozenset(ingress.hosts or (["*"] if ingress.default_backend else ()))
        return Frontend(
            self._allow_http(), settings, tls=self._tls(), redirect=redirect, hosts=hosts
        )

    def _tls(self) -> tuple[TlsSource, ...]:
        """An entry that names no Secret asks for one of the class's certificates."""
        listed = self._tls_hosts()
        if len(listed) > _MOST_SECRETS:
            message = f"only the first {_MOST_SECRETS} Secrets are served; split the Ingress"
            self._report("TooManyCertificates", BadInput("spec.tls", message))
        return tuple(
            replace(self._secret(name) if name else TlsSource(""), hosts=listed[name])
            for name in islice(listed, _MOST_SECRETS)
        )
