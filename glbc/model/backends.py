"""Translates a Service port into a backend."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from aiogce.refs import Json
from glbc.model import annotations, configs
from glbc.model.configs import BackendSettings, Protection
from glbc.model.identity import Flavor, Identity
from glbc.model.objects import Service, ServicePort
from glbc.model.options import Options
from glbc.model.plan import Backend, View
from glbc.model.probes import find_probes
from glbc.model.problems import BadInput, Problem, annotation_field, quote
from glbc.model.site import Site
from glbc.model.stamps import NO_BACKEND, Owner, Stamp
from glbc.model.wants.backend_service import BackendService
from glbc.model.wants.groups import EndpointGroup
from glbc.model.wants.health_check import TRANSPARENT, HealthCheck
from kubeloop.api import Key

T = TypeVar("T")


@dataclass(frozen=True)
class BackendTranslator:
    identity: Identity
    site: Site
    options: Options
    view: View

    def backend(self, service: Service, port: ServicePort, flavor: Flavor) -> Backend:
        problems: list[Problem] = []
        if not port.node_port or flavor.regional or self.identity.alongside:
            return self._backend(service, port, flavor, 0, problems)
        request = _checked(problems, service, annotations.neg_request)
        if request:
            return self._backend(
                service, port, flavor, 0 if request.ingress else port.node_port, []
            )
        return dataclasses.replace(
            self._backend(service, port, flavor, 0, [*problems]),
            alternative=self._backend(service, port, flavor, port.node_port, problems),
        )

    def not_found(self, flavor: Flavor) -> tuple[Backend, ...]:
        name = self.identity.backend(NO_BACKEND.key, 0, flavor)
        ref = self.site.ref(flavor.regional, "backendServices", name)
        empty = Backend(BackendService(ref, Stamp(self.identity, NO_BACKEND), flavor))
        for key in self.options.default_backends:
            service = self.view.service(key)
            if service and (port := service.port(self.options.default_backend_port)):
                return self.backend(service, port, flavor), empty
        return (empty,)

    def endpoint_groups(
        self, service: Key, port: int, name: str = "", more_zones: tuple[str, ...] = ()
    ) -> tuple[EndpointGroup, ...]:
        """One in every zone, pods or not, so that a pod in a new zone need not wait for one."""
        name = name or self.identity.endpoint_group(service, port)
        stamp = Stamp(self.identity, Owner("Service", service, port))
        return tuple(
            EndpointGroup(self.site.zonal(zone, "networkEndpointGroups", name), stamp, self.site)
            for zone in sorted({*self.view.zones(), *more_zones})
        )

    def _backend(
        self,
        service: Service,
        port: ServicePort,
        flavor: Flavor,
        node_port: int,
        problems: list[Problem],
    ) -> Backend:
        identity, options = self.identity, self.options
        protocol = _checked(problems, service, lambda _: annotations.app_protocol(service, port))
        settings, protection = self._settings(service, port, flavor, problems)
        scaling: dict[str, float] | None = {}
        if options.traffic_scaling and not node_port:
            scaling = _checked(problems, service, annotations.traffic_scaling)
        check: Json = settings.health_check if settings else {}
        transparent = options.transparent_checks and not (node_port or check)
        if transparent and _checked(problems, service, annotations.transparent_check):
            check = TRANSPARENT

        if node_port:
            name, negs = identity.node_port_backend(node_port), tuple[EndpointGroup, ...]()
            groups = tuple(
                self.site.zonal(zone, "instanceGroups", identity.instance_group)
                for zone in self.view.zones()
            )
        else:
            name = identity.backend(service.key, port.number, flavor)
            negs = self.endpoint_groups(service.key, port.number)
            groups = tuple(group.ref for group in negs)
        ref = self.site.ref(flavor.regional, "backendServices", name)
        stamp = Stamp(identity, Owner("Service", service.key, 0 if node_port else port.number))
        pods = self.view.pods(service)
        health_check = None
        if protocol and not problems:
            system = service.key in options.default_backends
            path = options.default_backend_check_path if system else options.health_check_path
            probes = find_probes(pods, port.target, protocol, any_port=not node_port)
            health_check = HealthCheck(
                ref.sibling("healthChecks"), stamp, protocol, node_port, path, probes, check
            )
        return Backend(
            BackendService(
                ref,
                stamp,
                flavor,
                service_port=port.number,
                node_port=node_port,
                protocol=protocol or "HTTP",
                settings=None if problems else settings,
                scaling=scaling or {},
                groups=groups,
            ),
            health_check,
            port,
            negs,
            protection,
            has_pods=bool(pods),
            problems=tuple(problems),
        )

    def _settings(
        self, service: Service, port: ServicePort, flavor: Flavor, problems: list[Problem]
    ) -> tuple[BackendSettings | None, Protection]:
        name = _checked(problems, service, lambda _: annotations.backend_config_name(service, port))
        if not name:
            return BackendSettings(), Protection()
        key = Key(service.key.namespace, name)
        config = self.view.backend_config(key)
        if config is None:
            field = annotation_field(annotations.BACKEND_CONFIG[0])
            message = (
                f"BackendConfig {quote(name)} was not found; create it, and its CRD if need be"
            )
            problems.append(Problem("InvalidBackendConfig", "Service", service.key, field, message))
            return None, Protection()
        settings = None
        try:
            settings = configs.backend_settings(
                config.spec, flavor, lambda secret: self.view.secret(Key(key.namespace, secret))
            )
        except BadInput as bad:
            problems.append(
                Problem("InvalidBackendConfig", "BackendConfig", key, bad.field, str(bad))
            )
        return settings, configs.protection_asked(config.spec)


def _checked(problems: list[Problem], service: Service, read: Callable[[Service], T]) -> T | None:
    try:
        return read(service)
    except BadInput as bad:
        problems.append(Problem("InvalidAnnotation", "Service", service.key, bad.field, str(bad)))
        return None
