"""What one Ingress asks for, with every name resolved and every input checked."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from aiogce.refs import Ref
from glbc.model.certificates import KeyPair
from glbc.model.classes import Claim
from glbc.model.configs import FrontendSettings, Protection
from glbc.model.objects import Config, Pod, Secret, Service, ServicePort
from glbc.model.problems import Problem
from glbc.model.routes import Routes
from glbc.model.wants.backend_service import BackendService
from glbc.model.wants.groups import EndpointGroup
from glbc.model.wants.health_check import HealthCheck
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
    has_pods: bool = False
    problems: tuple[Problem, ...] = ()
    # The instance-group form, for when the annotation that chooses the form cannot be read.
    alternative: "Backend | None" = None

    @property
    def ref(self) -> Ref:
        return self.service.ref

    @property
    def key(self) -> Key:
        """The Service's."""
        return self.service.stamp.owner.key

    def claims(self) -> Iterator[Ref]:
        yield from (self.ref, self.ref.sibling("healthChecks"), *self.service.groups)
        if self.alternative:
            yield from self.alternative.claims()


@dataclass(frozen=True)
class TlsSource:
    """A pre-shared certificate, or a Secret. With neither `shared` nor `pair`, it is unusable."""

    name: str
    shared: Ref | None = None
    pair: KeyPair | None = None


@dataclass(frozen=True)
class Frontend:
    # None wherever the input cannot be read: that part then stays as it is.
    allow_http: bool | None = True
    settings: FrontendSettings | None = field(default_factory=FrontendSettings)
    address: Ref | None = None
    address_unreadable: bool = False
    tls: tuple[TlsSource, ...] = ()


@dataclass(frozen=True)
class Plan:
    claim: Claim
    frontend: Frontend
    # A route to None goes to the 404 backend. No routes at all: they exceed Google's limits.
    routes: Routes[Ref | None] | None
    backends: Mapping[Ref, Backend]  # those that the routes name
    not_found: tuple[Backend, ...]  # the 404 backend, then the empty one that stands in for it
    problems: tuple[Problem, ...]
    # Named in the spec but not resolved. Whatever was built for them is not garbage.
    unresolved: frozenset[Key]

    def in_use(self) -> list[Backend]:
        """The backends that it needs when all goes well."""
        routed = self.routes and any(target is None for _, target in self.routes.items())
        return [*self.backends.values(), *(self.not_found[:1] if routed else ())]

    def claims(self) -> set[Ref]:
        named = (self.frontend.address, *(source.shared for source in self.frontend.tls))
        return {ref for backend in self.in_use() for ref in backend.claims()} | {
            *filter(None, named)
        }
