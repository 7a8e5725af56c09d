"""The status of a shared class: its frontend, its own errors, its room and its members."""

from collections.abc import Iterator
from dataclasses import dataclass

from glbc.controllers.runtime import Runtime
from glbc.diagnose.status.causes import DELETING, FAILING, NEXT, READY, WAITING, Cause, worst_first
from glbc.diagnose.status.events import Event, Told, unanswered
from glbc.diagnose.status.ingresses import IngressStatus
from glbc.diagnose.status.shared import Review
from glbc.diagnose.status.shared_tree import class_tree
from glbc.diagnose.status.tree import Part
from glbc.model.diagnostics import Diagnostic
from glbc.model.live import Live
from glbc.model.shared.capacity import Capacity
from glbc.model.stack.values import Require, Stack, forecast
from kubeloop.api import Key

UNUSED = "unused"


@dataclass(frozen=True)
class Usage:
    what: str
    used: int
    limit: int


@dataclass(frozen=True)
class MemberState:
    ingress: str
    state: str


@dataclass(frozen=True)
class ClassStatus:
    name: str
    type: str | None  # None if it was frozen before anything was built
    config: str | None
    address: str | None
    state: str  # of the frontend, whatever its members' are
    frozen: bool
    usage: list[Usage]  # of the URL map
    members: list[MemberState]
    causes: list[Cause]  # the worst first
    warnings: list[Event]  # the latest first
    tree: list[Part]


def class_status(
    found: Review, runtime: Runtime, members: list[IngressStatus], events: dict[str, list[Told]]
) -> ClassStatus:
    state, shared, live = found.state, found.state.shared, runtime.live
    ingress_class = runtime.cluster.classes.get(shared.key)
    told = sorted(events.get(ingress_class.uid, ()) if ingress_class else (), reverse=True)
    removing = not (shared.exists or state.verdicts)
    if removing:
        left = ", ".join(sorted({ref.kind for ref in found.own.owned}))
        causes = [Cause(WAITING, "load balancer", f"being removed; still there: {left}", NEXT)]
    else:
        causes = [*map(Cause.of, shared.faults), *_own_causes(found.own, shared.key, live)]
    # A refusal stands only while there is something left to write.
    troubled = bool(causes) or any(_own_causes(found.whole, shared.key, live))
    causes += (Cause(FAILING, e.reason, e.message) for e in unanswered(told, [], troubled))
    causes, ip = worst_first(causes), state.listening.ip if state.listening else None
    return ClassStatus(
        shared.name,
        shared.type.name if shared.spec or state.built else None,
        shared.config or None,
        ip,
        DELETING if removing else causes[0].state if causes else READY if ip else UNUSED,
        bool(shared.faults) and not removing,
        [Usage(what, *each) for what, each in Capacity(shared, state.table).usage().items()],
        [MemberState(each.ingress, each.state) for each in members],
        causes,
        [each.event for each in told if each.event.type == "Warning"],
        class_tree(runtime.inventory, state),
    )


def _own_causes(stack: Stack, key: Key, live: Live) -> Iterator[Cause]:
    """What is wrong or due, leaving out the certificates that members asked for."""
    for each, sources in stack.diagnostics.items():
        if key in sources:
            yield Cause.of(each) if isinstance(each, Diagnostic) else Cause.of_outcome(each)
    for step, sources in stack.steps:
        ref, due = step.ref, forecast(step, live.writes, 0.0)
        if key not in sources or due.outcome is None:
            continue
        if not isinstance(step, Require):
            work = "an operation is running"
            if not live.writes.is_changing(ref):
                work = "not up to date" if live.cloud.get(ref) else "not built yet"
            if ref in stack.garbage:
                work = "not deleted yet"
            yield Cause(WAITING, str(ref), work, NEXT)
        elif not (current := live.cloud.get(ref)):
            yield Cause(FAILING, str(ref), "it does not exist", "create it, or correct the config")
        elif fault := step.fault(current):
            yield Cause(FAILING, str(ref), str(fault))
