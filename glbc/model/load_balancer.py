"""What a load balancer should be."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from aiogce.refs import Ref
from glbc.model.diagnostics import Diagnostic
from glbc.model.inputs.classes import Claim
from glbc.model.member import Backend, Frontend, Member
from glbc.model.records import Owner
from glbc.model.routes import Route, Routes
from kubeloop.api import Key


class LoadBalancerKey(NamedTuple):
    """Names a load balancer by the object that its frontend's ownership records name."""

    owner: Owner

    @classmethod
    def of(cls, key: Key) -> "LoadBalancerKey":
        """The key of an Ingress's own sync or, with no namespace, of a shared class's."""
        return cls(Owner.of_frontend(key))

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


def of_member(member: Member) -> LoadBalancer:
    """An Ingress's own load balancer or, on a shared class, its part of one."""
    return LoadBalancer(
        LoadBalancerKey.of(member.key),
        {member.key: member},
        member.claim,
        member.frontend,
        member.routes,
        member.backends,
        member.not_found,
        tuple((member.key, each) for each in member.diagnostics),
    )
