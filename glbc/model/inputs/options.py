"""The settings that change what a load balancer should be, or when its routes move."""

from dataclasses import dataclass

from glbc.model.records import NO_BACKEND
from glbc.model.types import LoadBalancerType
from kubeloop.api import Key

GKE_DEFAULT_BACKEND = Key("kube-system", "default-http-backend")
OWN_DEFAULT_BACKEND = Key("glbc-system", "glbc-default-backend")
HEALTH_CHECK_RANGES = ("130.211.0.0/22", "35.191.0.0/16")


@dataclass(frozen=True)
class Options:
    namespace: str = ""
    ingress_class: str = ""
    siblings_class: str = ""  # what --ingress-class gives to the process's other identity
    disabled: frozenset[LoadBalancerType] = frozenset()
    # The first of these Services that exists answers 404.
    default_backends: tuple[Key, ...] = (GKE_DEFAULT_BACKEND, OWN_DEFAULT_BACKEND)
    default_backend_port: int | str = "http"
    default_backend_check_path: str = "/healthz"
    health_check_path: str = "/"
    health_check_ranges: tuple[str, ...] = HEALTH_CHECK_RANGES
    node_port_ranges: tuple[str, ...] = ("30000-32767",)
    traffic_scaling: bool = False
    transparent_checks: bool = False
    neg_preprovisioning: bool = False
    switch_timeout: float = 300.0

    def watches(self, key: Key) -> bool:
        return self.namespace in ("", key.namespace)

    def answers_404(self, service: Key) -> bool:
        return service in self.default_backends or service == NO_BACKEND.key
