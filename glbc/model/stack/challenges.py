"""Decides when a solver's path enters a URL map, and which challenges pass a redirect."""

from dataclasses import replace

from aiogce.refs import Ref
from glbc.model.live.cloud import Cloud
from glbc.model.load_balancer import LoadBalancer
from glbc.model.routes import ACME, STAGING_HOST, Match, Route, Routes
from glbc.model.stack.destinations import Destinations


def ready_routes(
    asked: Routes[Route], lb: LoadBalancer, to: Destinations, current: Routes[Ref] | None
) -> Routes[Route]:
    """Leave out a solver's path until its backend is built, so that nothing waits or stands in."""

    def is_early(match: Match) -> bool:
        ref = asked.lookup(match).backend
        ref = to.chosen[ref].ref if ref else None
        return bool(ref and to.obstacles[ref] and current and current.lookup(match) != ref)

    hosts = dict(asked.hosts)
    for member in lb.members.values():
        for host, path in filter(is_early, member.challenges.values()):
            hosts[host] = {each: route for each, route in hosts[host].items() if each != path}
            if not hosts[host]:
                del hosts[host]
    return replace(asked, hosts=hosts)


def solver_routes(routes: Routes[Ref], lb: LoadBalancer, cloud: Cloud) -> dict[str, dict[str, Ref]]:
    """The challenge paths that lead to a Service which answers nothing else."""
    solvers = {key for member in lb.members.values() for key in member.solvers}
    found: dict[str, dict[str, Ref]] = {}
    for (host, path), ref in routes.items() if solvers else ():
        owner = cloud.owners.get(ref)
        if path.startswith(ACME) and host != STAGING_HOST and owner and owner.key in solvers:
            found.setdefault(host, {})[path] = ref
    return found
