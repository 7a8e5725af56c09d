"""A Stack: what to do now about each resource of one load balancer, and whom to tell what."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from aiogce.refs import Ref
from glbc.model.diagnostics import Diagnostic
from glbc.model.inputs import annotations
from glbc.model.inputs.objects import Ingress
from glbc.model.live.shared import Listening, Stage, Standing
from glbc.model.live.writes import Fault, Forecast, Writes
from glbc.model.load_balancer import LoadBalancerKey
from glbc.model.member import Backend
from glbc.model.outcomes import Outcome
from glbc.model.records import Owner
from glbc.model.resources.base import Resource
from glbc.model.resources.frontend import Rule
from glbc.model.routes import Match, Routes
from glbc.model.shared.offers import Offer
from glbc.model.timers import Timers
from glbc.model.types import LoadBalancerType
from kubeloop.api import Key

# The Ingresses that asked for something. They alone are told if it fails.
Sources = frozenset[Key]
# Backends that live routes lead to or that lie idle, each with the type that it was built for.
Routed = dict[Ref, tuple[Owner, LoadBalancerType]]


@dataclass(frozen=True)
class Ensure:
    """Create the resource, or bring it in line."""

    resource: Resource

    @property
    def ref(self) -> Ref:
        return self.resource.ref


@dataclass(frozen=True)
class Hold:
    """Leave the resource as it is, whether it exists or not."""

    ref: Ref
    why: str


@dataclass(frozen=True)
class Require:
    """See that a resource which the user provides exists, and has no fault."""

    ref: Ref
    fault: Fault = lambda _: None


@dataclass(frozen=True)
class Delete:
    ref: Ref
    owner: Owner
    successor: Rule | None = None  # Delete only if this replacement's address and port are free.


Step = Ensure | Hold | Require | Delete


def forecast(step: Step, writes: Writes, now: float) -> Forecast:
    """What taking the step now would bring."""
    match step:
        case Ensure(resource):
            return writes.to_ensure(resource, now)
        case Require(ref, fault):
            return writes.to_require(ref, fault, now)
        case Delete(ref, owner):
            return writes.to_delete(ref, owner, now)
    return Forecast()


class Published(NamedTuple):
    """What an Ingress shows of its load balancer."""

    ip: str | None
    annotations: dict[str, str]

    @classmethod
    def on(cls, ingress: Ingress) -> "Published":
        shown = ingress.annotations.keys() & annotations.PUBLISHED
        return cls(ingress.ip, {name: ingress.annotations[name] for name in shown})


@dataclass
class Stack:
    """Filled in through a Draft. Once `Draft.finish` returns it, nothing changes it."""

    key: LoadBalancerKey
    timers: Timers
    owned: set[Ref]  # the frontend's resources that exist, or may
    v1: bool  # whether the frontend has ingress-gce's older names
    steps: list[tuple[Step, Sources]] = field(default_factory=list)
    garbage: set[Ref] = field(default_factory=set)  # owned, and named by no step but Delete
    published: Published | None = None

    # Where each route is to go now. None stands for a 404 backend that is not built yet.
    routes: Routes[Ref | None] | None = None
    live_routes: Routes[Ref] | None = None
    held_back: set[Match] = field(default_factory=set)  # the routes that stay on an old backend

    diagnostics: dict[Diagnostic | Outcome, Sources] = field(default_factory=dict)
    # What to add to a diagnostic's Warning, or to that of the outcome with this subject.
    notes: dict[Hashable, str] = field(default_factory=dict)

    # The backends that the Stack needs besides its members', so that they are not collected.
    routed: Routed = field(default_factory=dict)
    stand_ins: list[Backend] = field(default_factory=list)

    # The health and policy readings that could change the Stack's decisions.
    awaited: set[Ref] = field(default_factory=set)  # backends that a route waits to see healthy
    doubted: set[Ref] = field(default_factory=set)  # backends that keep a route while healthy
    policies: set[Ref] = field(default_factory=set)

    # Of an Ingress: what it offers to each shared class that it has, or is to have, routes in.
    offers: dict[str, Offer] = field(default_factory=dict)
    undecided: bool = False  # Its class's sync has yet to say how it stands.
    # Of a shared class: the name of its config, and what it tells its members.
    config: str = ""
    listening: Listening = field(default_factory=Listening)
    # By subject, what an error holds up. Any other error holds up the address.
    stages: dict[str, Stage] = field(default_factory=dict)
    standings: dict[Key, Standing] = field(default_factory=dict)
    relist: bool = False  # It waits for a fresh listing of Certificate Manager.

    def resources(self) -> Mapping[Ref, Step]:
        """The last step for each resource, in the order that they are first named."""
        return {step.ref: step for step, _ in self.steps}
