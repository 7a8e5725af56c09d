"""What a load balancer should be: its members, merged."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from aiogce.refs import Ref
from glbc.model.diagnostics import Diagnostic
from glbc.model.inputs.classes import Claim
from glbc.model.member import Backend, Frontend, Member
from glbc.model.records import Owner
from glbc.model.routes import Match, Route, Routes
from kubeloop.api import Key


class LoadBalancerKey(NamedTuple):
    """Names a load balancer by the object that its frontend's ownership records name."""

    owner: Owner

    @classmethod
    def of(cls, ingress: Key) -> "LoadBalancerKey":
        """The key of an Ingress's load balancer. No class shares one between Ingresses."""
        return cls(Owner("Ingress", ingress))

    def __str__(self) -> str:
        return str(self.owner.key)


@dataclass(frozen=True)
class LoadBalancer:
    key: LoadBalancerKey
    members: Mapping[Key, Member]
    claim: Claim
    frontend: Frontend
    routes: Routes[Route] | None  # None: the live routes stay as they are.
    backends: Mapping[Ref, Backend]
    not_found: tuple[Backend, ...]
    diagnostics: tuple[tuple[Key, Diagnostic], ...]  # each with the Ingress that gets its Warning

    @cached_property
    def sources(self) -> dict[Ref, dict[Key, str]]:
        """For each backend, the Ingresses that route to it, each with a field that names it."""
        found: dict[Ref, dict[Key, str]] = {}
        routes = [route for _, route in self.routes.items()] if self.routes else []
        for route in routes[1:] + routes[:1]:
            if route.backend:
                found.setdefault(route.backend, {}).setdefault(*route.source)
        return found


def merge(key: LoadBalancerKey, members: Sequence[Member]) -> LoadBalancer:
    """The first member gives the frontend and the default route, and wins every conflict."""
    first = members[0]
    diagnostics = [(member.key, each) for member in members for each in member.diagnostics]
    routes, backends = None, {ref: b for each in members for ref, b in each.backends.items()}
    if first.routes and all(each.routes for each in members):
        hosts = {host: dict(paths) for host, paths in first.routes.hosts.items()}
        diagnostics += dict.fromkeys(_add_routes(hosts, members[1:]))
        routes = Routes(first.routes.default, hosts)
    by_key = {each.key: each for each in members}
    return LoadBalancer(
        key, by_key, first.claim, first.frontend, routes, backends, first.not_found, (*diagnostics,)
    )


def _add_routes(
    hosts: dict[str, dict[str, Route]], members: Sequence[Member]
) -> Iterator[tuple[Key, Diagnostic]]:
    """Yields a diagnostic for each route that loses to an earlier one."""
    for member in members:
        for host, paths in member.routes.hosts.items() if member.routes else ():
            for pattern, route in paths.items():
                if hosts.setdefault(host, {}).setdefault(pattern, route) is not route:
                    message = f"{Match(host, pattern)} is another Ingress's; choose another path"
                    yield member.key, Diagnostic("InvalidPath", "Ingress", *route.source, message)
