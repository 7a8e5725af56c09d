"""Says how a cert-manager solver stands. Its path is served by another Ingress's load balancer."""

from typing import NamedTuple

from glbc.controllers.runtime import Runtime
from glbc.diagnose.status.causes import NEXT, WAITING, Cause
from glbc.diagnose.status.health import HealthCauses, read_health
from glbc.model.challenges.review import Review
from glbc.model.diagnostics import Diagnostic
from glbc.model.inputs.classes import class_claim
from glbc.model.inputs.objects import Ingress
from glbc.model.inputs.solvers import is_solver
from glbc.model.load_balancer import of_member
from glbc.model.member import Member
from glbc.model.resources.backend_service import groups_of
from glbc.model.stack.build import build_stack
from kubeloop.api import Key


class SolverStatus(NamedTuple):
    causes: list[Cause]
    carrier: Ingress | None = None
    healthy: int = 0
    endpoints: int = 0


async def read_solver(solver: Ingress, runtimes: list[Runtime]) -> SolverStatus | None:
    """None if the Ingress is no solver, or is another controller's."""
    live = runtimes[0].live
    if solver.deleting or not is_solver(solver):
        return None

    def member_of(key: Key) -> Member | None:
        found = filter(None, (each.members.last(key) for each in runtimes))
        return min(found, key=lambda member: member.claim.moving, default=None)

    claimed = any(
        class_claim(solver, each.identity, each.live.options, live.cluster.class_controller)
        for each in runtimes
    )
    shared = {name: state for each in runtimes for name, state in each.live.shared.items()}
    found = Review(live.cluster, live.options, member_of, shared).of(solver, claimed)
    if isinstance(found, Diagnostic):
        return SolverStatus([Cause.of(found)])
    if found is None:
        return None
    runtime = next(each for each in runtimes if each.members.last(found.key) is found)
    return await _carried(solver.key, found, runtime)


async def _carried(solver: Key, member: Member, runtime: Runtime) -> SolverStatus:
    live, match, carrier = runtime.live, member.challenges[solver], runtime.live.ingress(member.key)
    asked = member.routes.lookup(match).backend if member.routes else None
    if state := live.shared.get(member.claim.shared):
        entry = state.plain.get(match)
        served = entry.backend if entry else None
    else:
        routes = build_stack(of_member(member), live).live_routes
        served = routes.lookup(match) if routes else None
    forms = member.backends[asked].forms() if asked else ()
    backend = next((each for each in forms if each.ref == served), None)
    if not (backend and carrier and carrier.ip):
        cause = Cause(WAITING, f"Ingress {member.key}", "it does not serve the path yet", NEXT)
        return SolverStatus([cause], carrier)
    groups = [
        await read_health(runtime.groups, runtime.inventory.compute, backend.ref, group)
        for group in groups_of(live.cloud.get(backend.ref))
    ]
    health = HealthCauses(live, runtime.cluster, None, {backend.ref: groups}, {backend.ref})
    counts = sum(each.healthy for each in groups), sum(len(each.states) for each in groups)
    return SolverStatus(list(health.of_backend(backend)), carrier, *counts)
