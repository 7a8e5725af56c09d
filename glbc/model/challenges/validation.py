"""Decides whether a solver's path may be served at all, whichever Ingress is to carry it."""

from typing import NamedTuple

from glbc.model.challenges.index import ANSWERING, ROUTING_TO
from glbc.model.diagnostics import BadInput, Diagnostic, quote
from glbc.model.inputs.objects import Ingress, Path, Service, ServicePort
from glbc.model.inputs.solvers import Term, challenge_of, is_solver
from glbc.model.member import View
from glbc.model.routes import covering_rules


class Challenge(NamedTuple):
    solver: Ingress
    path: Path
    service: Service
    port: ServicePort


def validate(solver: Ingress, view: View) -> Challenge | Diagnostic:
    try:
        path = challenge_of(solver)
        _check_path_is_free(solver, path, view)
        return Challenge(solver, path, *_own_port(solver, path, view))
    except BadInput as bad:
        return Diagnostic("InvalidSolver", "Ingress", solver.key, bad.field, str(bad))


def unreachable(solver: Ingress, cause: str, remedy: str) -> Diagnostic:
    message = f"the challenge cannot be reached, as {cause}; {remedy}, or use a DNS-01 solver"
    return Diagnostic("ChallengeUnreachable", "Ingress", solver.key, "spec.rules", message)


def age(solver: Ingress) -> tuple[str, str]:
    """Sorts the oldest first."""
    return solver.created, solver.key.name


def _check_path_is_free(solver: Ingress, path: Path, view: View) -> None:
    """A solver takes no path from an ordinary Ingress, or from an older solver."""
    rules = covering_rules(path.host)
    for other in view.ingresses_by(Term.of(ANSWERING, solver, path.path)):
        same = any(each.path == path.path and each.host in rules for each in other.paths)
        if same and (not is_solver(other) or age(other) < age(solver)):
            message = f"Ingress {quote(other.key.name)} has this path; remove one of the two"
            raise BadInput(path.field, message)


def _own_port(solver: Ingress, path: Path, view: View) -> tuple[Service, ServicePort]:
    """A challenge passes every redirect and access rule, so it must lead to nothing else."""
    name, number, field = path.backend
    term, what = Term.of(ROUTING_TO, solver, name or ""), f"Service {quote(name)}"
    service = view.service(term.key)
    if service is None:
        raise BadInput(field, f"{what} was not found; create it, or delete this Ingress")
    if service.type == "ExternalName":
        raise BadInput(field, f"{what} is an ExternalName; use one that has pods")
    if (port := service.port(number)) is None:
        raise BadInput(field, f"{what} has no TCP port {quote(number)}; name one that it has")
    if others := sorted({each.key.name for each in view.ingresses_by(term)} - {solver.key.name}):
        message = (
            f"Ingress {quote(others[0])} routes to {what} too, and a challenge is served with no "
            "redirect or access rule; give the solver a Service of its own"
        )
        raise BadInput(field, message)
    return service, port
