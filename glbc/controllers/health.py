"""Knows whether backends are healthy.

Health is read often while a route waits for it, ever less often while a backend is not healthy,
and otherwise only in the drift pass.
"""

import asyncio
import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from aiogce.errors import NotFound, NotReady
from aiogce.refs import Json, Ref
from glbc.controllers.runtime import Context
from glbc.engine.loop import Loop
from glbc.model import lint
from glbc.model.identity import node_port_of
from glbc.model.inputs.objects import Slice
from glbc.model.kinds import BACKEND_SERVICES, HEALTH_CHECKS, INSTANCE_GROUPS, URL_MAPS, references
from glbc.model.outcomes import Sync
from glbc.model.records import CLUSTER
from glbc.model.resources.backend_service import groups_of
from glbc.model.resources.health_check import HEALTHY, read_check
from kubeloop.api import Key

UNKNOWN = "Unknown"
POLL = 1.0
_FIRST_RETRY = 2.0
_SLOW_POLL = 30.0
# An instance group's check fails ten times, a minute apart, before it says so.
_SLOWEST_VERDICT = 660.0
# A backend that has left its last URL map may read as healthy for this long, though probes end.
_FADING = 30.0


@dataclass
class _Watched:
    state: str | None = None  # None until it has been read
    read_at: float = -math.inf
    changed_at: float | None = None  # when its members last changed
    doubted_until: float = 0.0  # Until then, even a healthy backend is read again.
    ingresses: set[Key] = field(default_factory=set)
    waiters: set[Key] = field(default_factory=set)


class Health:
    def __init__(self, context: Context) -> None:
        self.loop = Loop("health", self._read, context.reporter, context.inventory.namespace_of)
        # Called with an Ingress when the state of a backend that it follows has changed.
        self.changed: Callable[[Key], None] = lambda _: None
        self._context = context
        self._clock = asyncio.get_running_loop().time
        self._watched: dict[Ref, _Watched] = {}
        self._left_at: dict[Ref, float] = {}  # when a backend left its last URL map
        self._followed: dict[Key, set[Ref]] = {}
        self._awaited: dict[Key, set[Ref]] = {}
        context.inventory.listen(self._on_resource)
        context.cluster.slices.listen(self._on_slice)

    def state(self, service: Ref) -> str | None:
        return self._watch(service).state

    def is_healthy(self, service: Ref) -> bool | None:
        """None if that is not known, or was last seen too long ago to move traffic on."""
        watched = self._watched.get(service, _Watched())
        if watched.state == HEALTHY:
            return True if self._clock() - watched.read_at < _SLOW_POLL else None
        return False if watched.state else None

    def is_fading(self, service: Ref, sync: Sync) -> bool:
        """Whether its health may be left over from before it left its last URL map."""
        if service not in self._left_at:
            return False
        if sync.within(_FADING, sync.now - self._left_at[service]):
            return True
        del self._left_at[service]
        self._watch(service).state = None
        self.loop.add(service)
        return False

    def is_unhealthy(self, service: Ref) -> bool:
        return self.is_healthy(service) is False

    def doubt(self, service: Ref, sync: Sync) -> None:
        """Go on reading a healthy backend for as long as the caller goes on asking."""
        watched = self._watch(service)
        watched.doubted_until = max(watched.doubted_until, sync.now + 3 * _SLOW_POLL)
        self.loop.add(service, _SLOW_POLL)
        sync.again_in(2 * _SLOW_POLL)

    def watch_for(self, ingress: Key, services: set[Ref]) -> None:
        """Read these often, and sync the Ingress when one is healthy."""
        old = self._awaited.pop(ingress, set())
        for service in old - services:
            self._watch(service).waiters.discard(ingress)
        for service in services - old:
            watched = self._watch(service)
            watched.waiters.add(ingress)
            watched.changed_at = None
            self.loop.add(service)
        if services:
            self._awaited[ingress] = services

    def follow(self, ingress: Key, services: set[Ref]) -> None:
        """Keep the state of an Ingress's backends current."""
        old = self._followed.pop(ingress, set())
        for service in old - services:
            self._watch(service).ingresses.discard(ingress)
            self.loop.add(service)
        for service in services - old:
            self._watch(service).ingresses.add(ingress)
        if services:
            self._followed[ingress] = services

    def why_unhealthy(self, ref: Ref) -> tuple[str, str]:
        cluster, inventory = self._context.cluster, self._context.inventory
        owner = inventory.owners.get(ref, CLUSTER)
        service, node_port = cluster.services.get(owner.key), node_port_of(ref.name)
        ports = service.ports if service else ()
        port = next(
            (p for p in ports if p.number == owner.port or 0 < node_port == p.node_port), None
        )
        pods = cluster.pods_of(service) if service else []
        check = inventory.get(HEALTH_CHECKS.beside(ref)) or {}
        return lint.why_unhealthy(owner.key, service, pods, port, check)

    def members_changed(self, group: Ref) -> None:
        for service in self._watched.keys() & self._context.inventory.users.get(group, set()):
            self._look_soon(service)

    def resync(self) -> None:
        """Endpoint groups tell their health as they are listed. Instance groups must be asked."""
        for service in self._watched:
            if not self._context.inventory.owners.get(service, CLUSTER).port:
                self.loop.add(service)

    def _watch(self, service: Ref) -> _Watched:
        if service not in self._watched:
            self._watched[service] = _Watched()
            self.loop.add(service)
        return self._watched[service]

    def _look_soon(self, service: Ref) -> None:
        self._watched[service].changed_at = None
        self.loop.add(service, POLL)

    def _on_resource(self, ref: Ref, old: Json | None, new: Json | None) -> None:
        if ref in self._watched and set(groups_of(old)) != set(groups_of(new)):
            self.loop.add(ref)
        if ref in URL_MAPS and old:
            left = (r for r in references(ref, old) if r not in self._context.inventory.users)
            self._left_at |= dict.fromkeys(left, self._clock())
        elif new is None:
            self._left_at.pop(ref, None)
        service = BACKEND_SERVICES.beside(ref)
        if ref in HEALTH_CHECKS and service in self._watched and old and new:
            if read_check(old) != read_check(new):  # Endpoints that passed may now fail.
                self._watched[service].doubted_until = self._clock() + _SLOWEST_VERDICT
                self._watched[service].state = None
                self._look_soon(service)

    def _on_slice(self, _: Key, old: Slice | None, new: Slice | None) -> None:
        """When a Service's pods all fail or the first recovers, its health is about to change."""
        before, after = (bool(s and any(e.ready for e in s.endpoints)) for s in (old, new))
        either = new or old
        if before == after or either is None:
            return
        owned = self._context.inventory.owned_by("Service", either.service)
        for service in self._watched.keys() & owned:
            if before:
                self._watched[service].doubted_until = self._clock() + _SLOWEST_VERDICT
            self._look_soon(service)

    async def _read(self, service: Ref, sync: Sync) -> None:
        watched = self._watched.get(service)
        if watched is None or not (watched.ingresses or watched.waiters):
            self._watched.pop(service, None)
            return
        members, doubted = self._context.groups, sync.now < watched.doubted_until
        groups = [
            g for g in groups_of(self._context.inventory.get(service)) if members.of(g) != set()
        ]
        before, state = (watched.state, self.is_healthy(service)), HEALTHY
        passing = [group for group in groups if HEALTHY in self._listed(service, group)]
        if watched.waiters or doubted or not passing:
            if not (passing and HEALTHY in await self._ask(service, passing[0])):
                state = await self._state(service, groups)
            watched.read_at = self._clock()
        watched.state = state
        for ingress in watched.ingresses if state != before[0] else ():
            self.changed(ingress)
        if self.is_healthy(service) != before[1]:
            for ingress in watched.waiters:
                self._context.members.changed(ingress)

        if watched.changed_at is None:
            watched.changed_at = sync.now
        age = sync.now - watched.changed_at
        if state == HEALTHY:
            if doubted:
                sync.again_in(_SLOW_POLL)
        elif watched.waiters:
            sync.again_in(min(max(POLL, age / 20), _SLOW_POLL / 2))
        elif groups:
            delay = min(max(_FIRST_RETRY, age), _SLOW_POLL + age / 4)
            sync.again_in(min(delay, self._context.settings.sync_period))

    async def _state(self, service: Ref, groups: list[Ref]) -> str:
        """Healthy if any endpoint is, so reading stops at the first that is."""
        states: list[str] = []
        for group in groups:
            if group in INSTANCE_GROUPS:
                states += await self._ask(service, group)
            else:
                with contextlib.suppress(NotFound, NotReady):
                    await self._context.groups.read(group, fresh=POLL)
                    states += self._listed(service, group)
            if HEALTHY in states:
                return HEALTHY
        return (states[-1] if states else None) or UNKNOWN

    async def _ask(self, service: Ref, group: Ref) -> list[str]:
        try:
            reply = await self._context.compute.call(service, "getHealth", {"group": group.link})
        except (NotFound, NotReady):
            return []
        return [each.get("healthState") for each in reply.get("healthStatus", ())]

    def _listed(self, service: Ref, group: Ref) -> list[str]:
        endpoints = self._context.groups.health(group).values()
        return [states[service] for states in endpoints if service in states]
