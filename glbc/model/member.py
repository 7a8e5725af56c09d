"""What one Ingress asks for, with every name resolved and every input checked."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from aiogce.refs import Ref
from glbc.model.diagnostics import Diagnostic
from glbc.model.inputs.certificates import KeyPair
from glbc.model.inputs.classes import Claim
from glbc.model.inputs.configs import FrontendSettings
from glbc.model.inputs.foreign import AccessRule
from glbc.model.inputs.objects import Config, Pod, Secret, Service, ServicePort
from glbc.model.inputs.protection import Protection, Shield
from glbc.model.kinds import HEALTH_CHECKS
from glbc.model.resources.backend_service import BackendService
from glbc.model.resources.groups import EndpointGroup
from glbc.model.resources.health_check import HealthCheck
from glbc.model.routes import Redirect, Route, Routes
from glbc.model.types import REGIONAL_EXTERNAL
from kubeloop.api import Key


class View(Protocol):
    """The objects that a translation may read: the cluster's, or those in files."""

    def class_controller(self, name: str) -> str | None: ...

    def service(self, key: Key) -> Service | None: ...

    def pods(self, service: Service) -> list[Pod]:
        """Those that the Service selects, but for any that is ending."""

    def secret(self, key: Key) -> Secret | None: ...

    def backend_config(self, key: Key) -> Config | None: ...

    def frontend_config(self, key: Key) -> Config | None: ...

    def zones(self) -> tuple[str, ...]: ...


@dataclass(frozen=True)
class Backend:
    """It depends on the class, Service and port alone, so all Ingresses that share it agree."""

    service: BackendService
    health_check: HealthCheck | None = None  # None if it is empty, or must keep its settings
    port: ServicePort | None = None
    endpoint_groups: tuple[EndpointGroup, ...] = ()
    protection: Protection = field(default_factory=Protection)
    # What a mistake in its inputs may have been meant to ask for. New routes require it.
    implied: frozenset[Shield] = frozenset()
    implied_policies: frozenset[str] = frozenset()  # Any one of these will do.
    has_selector: bool = False
    diagnostics: tuple[Diagnostic, ...] = ()
    # The instance-group form, for when the annotation that chooses the form cannot be read.
    alternative: "Backend | None" = None

    @property
    def ref(self) -> Ref:
        return self.service.ref

    @property
    def key(self) -> Key:
        """The Service's."""
        return self.service.record.owner.key

    def managed(self) -> "Backend":
        """Its twin for a global load balancer that was migrated to the EXTERNAL_MANAGED scheme.

        A scheme is fixed, and such a load balancer cannot use a backend of the classic one.
        """
        service, check = self.service, self.health_check
        identity, node_port = service.record.identity, service.node_port
        name = identity.backend(self.key, service.service_port, REGIONAL_EXTERNAL)
        ref = self.ref._replace(
            name=identity.node_port_backend(node_port, True) if node_port else name
        )
        return replace(
            self,
            service=replace(service, ref=ref, migrated=True),
            health_check=check and replace(check, ref=HEALTH_CHECKS.beside(ref)),
            alternative=None,
        )

    def frozen(self) -> "Backend":
        """Once it exists, only its groups and its protection are kept up."""
        check = self.health_check and replace(self.health_check, frozen=True)
        return replace(self, service=replace(self.service, frozen=True), health_check=check)

    def forms(self) -> Iterator["Backend"]:
        """Each backend that may serve its Service port."""
        for each in filter(None, (self, self.alternative)):
            yield each
            if not each.service.lb_type.regional:
                yield each.managed()

    def claims(self) -> Iterator[Ref]:
        yield from (self.ref, HEALTH_CHECKS.beside(self.ref), *self.service.groups)
        if self.alternative:
            yield from self.alternative.claims()


@dataclass(frozen=True)
class TlsSource:
    """A pre-shared certificate, or a Secret. With neither `shared` nor `pair`, it is unusable."""

    name: str
    shared: Ref | None = None
    pair: KeyPair | None = None
    hosts: tuple[str, ...] = ()  # those that its entries in spec.tls list


@dataclass(frozen=True)
class Frontend:
    # None wherever the input cannot be read: that part then stays as it is.
    allow_http: bool | None = True
    settings: FrontendSettings | None = field(default_factory=FrontendSettings)
    address: Ref | None = None
    address_unreadable: bool = False
    tls: tuple[TlsSource, ...] = ()
    redirect: Redirect | None = None  # of plain HTTP, even if the rest of its config is invalid
    hosts: frozenset[str] = frozenset()  # all that the Ingress names


@dataclass(frozen=True)
class Member:
    """One Ingress, translated."""

    key: Key
    claim: Claim
    frontend: Frontend
    routes: Routes[Route] | None  # None if they exceed Google's limits, or the claim is frozen
    backends: Mapping[Ref, Backend]  # those that the routes name
    not_found: tuple[Backend, ...]  # the 404 backend, then the empty one that stands in for it
    diagnostics: tuple[Diagnostic, ...]
    # Named in the spec but not resolved. Whatever was built for them is not garbage.
    unresolved: frozenset[Key]
    # Hosts that are named only for an ACME challenge, each with the host whose routes it has.
    borrowed: Mapping[str, str] = field(default_factory=dict)
    access_rules: tuple[AccessRule, ...] = ()
    implied: frozenset[Shield] = frozenset()  # by a mistaken annotation on the Ingress
    solvers: frozenset[Key] = frozenset()  # Services that answer ACME challenges and nothing else

    def in_use(self) -> list[Backend]:
        """The backends that it needs when all goes well."""
        routed = self.routes and any(route.backend is None for _, route in self.routes.items())
        return [*self.backends.values(), *(self.not_found[:1] if routed else ())]

    def claims(self) -> set[Ref]:
        named = (self.frontend.address, *(source.shared for source in self.frontend.tls))
        return {ref for backend in self.in_use() for ref in backend.claims()} | {
            *filter(None, named)
        }
