"""The live state that a Stack is built against.

These classes only answer questions. The layers above keep them up to date, and an empty one
describes a project in which nothing has been built.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from aiogce.refs import Ref
from glbc.model.inputs.objects import Ingress, Service
from glbc.model.inputs.options import Options
from glbc.model.live.claims import Claims
from glbc.model.live.cloud import Cloud
from glbc.model.live.health import BackendHealth
from glbc.model.live.shared import CertificateListing, SharedState
from glbc.model.live.writes import Writes
from glbc.model.member import Backend, View
from glbc.model.records import Owner
from glbc.model.resources.health_check import HealthCheck
from glbc.model.site import Site
from kubeloop.api import Key


class PolicyReading(NamedTuple):
    denies: bool  # whether the Cloud Armor policy denies by default
    read_at: float


@dataclass(frozen=True)
class Live:
    site: Site
    options: Options
    cluster: View
    cloud: Cloud
    writes: Writes
    policy: Callable[[Ref], PolicyReading | None]
    date: Callable[[], datetime]
    services: Mapping[Key, Service] = field(default_factory=dict)
    # An Ingress with the status and the finalizers that it has now.
    ingress: Callable[[Key], Ingress | None] = lambda _: None
    claims: Claims = field(default_factory=Claims)
    health: BackendHealth = field(default_factory=BackendHealth)
    # While pods disagree about their probe, a backend's health check depends on which ones pass.
    health_check: Callable[[Backend], HealthCheck | None] = lambda backend: backend.health_check
    # The groups that a backend service has outgrown, as their successors are healthy.
    replaced_groups: Callable[[Ref], frozenset[Ref]] = lambda _: frozenset()
    # The earlier groups that a backend service needs too, as the cloud keeps their pods in them.
    shared_groups: Callable[[Ref], frozenset[Ref]] = lambda _: frozenset()
    leaves_to_gke: Callable[[Ref, Owner], bool] = lambda *_: False
    shared: Mapping[str, SharedState] = field(default_factory=dict)  # by class
    is_class_address: Callable[[Ref], bool] = lambda _: False  # A LoadBalancerConfig names it.
    certificate_listing: CertificateListing = field(default_factory=CertificateListing)
