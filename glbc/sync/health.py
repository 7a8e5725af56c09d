"""Knows whether backends are healthy, and shows it in each Ingress's `backends` annotation.

Health is read every second while a route waits for it, ever less often while a backend is not
healthy, and otherwise only in the drift pass.
"""

import asyncio
import contextlib
import json
from dataclasses import dataclass, field

from aiogce.errors import NotFound, NotReady
from aiogce.refs import Json, Ref
from glbc.model import annotations
from glbc.model.routes import Routes
from glbc.model.stamps import CLUSTER
from glbc.model.wants.backend_service import groups_of
from glbc.sync.context import Context
from glbc.sync.loop import Loop
from glbc.sync.outcomes import Sync, Waker
from glbc.sync.status import Status
from kubeloop.api import Key

HEALTHY, UNKNOWN = "HEALTHY", "Unknown"
POLL = 1.0
_FIRST_RETRY = 2.0


@dataclass
class _Watched:
    state: str | None = None  # None until it has been read
    changed_at: float | None = None  # when its members last changed
    ingresses: set[Key] = field(default_factory=set)
    waiters: dict[Waker, None] = field(default_factory=dict)
    waiting_until: float = 0.0


class Health:
    def __init__(self, context: Context, status: Status) -> None:
        self.loop = Loop("health", self._read, context.reporter)
        self.annotator = Loop("health-annotation", self._annotate, context.reporter)
        self._context = context
        self._status = status
        self._clock = asyncio.get_running_loop().time
        self._watched: dict[Ref, _Watched] = {}
        self._shown: dict[Key, set[Ref]] = {}
        context.inventory.listen(self._on_resource)

    def is_healthy(self, service: Ref) -> bool:
        return service in self._watched and self._watched[service].state == HEALTHY

    def wait(self, service: Ref, wake: Waker) -> None:
        """Wake the caller when the backend is healthy. It must ask again at every requeue."""
        watched = self._watch(service)
        watched.waiters[wake] = None
        watched.waiting_until = self._clock() + 2 * self._context.settings.requeue
        self.loop.add(service, POLL)

    def report_on(self, ingress: Key, routes: Routes[Ref] | None) -> None:
        """Keep an Ingress's annotation fresh for the backends that these routes reach."""
        old = self._shown.pop(ingress, set())
        new = {target for _, target in routes.items()} if routes else set()
        for service in old - new:
            self._watch(service).ingresses.discard(ingress)
            self.loop.add(service)
        for service in new - old:
            self._watch(service).ingresses.add(ingress)
        if new:
            self._shown[ingress] = new
            self.annotator.add(ingress)

    def members_changed(self, group: Ref) -> None:
        for service in self._watched.keys() & self._context.inventory.users.get(group, set()):
            self._watched[service].changed_at = None
            self.loop.add(service, POLL)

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

    def _on_resource(self, ref: Ref, old: Json | None, new: Json | None) -> None:
        if ref in self._watched and set(groups_of(old)) != set(groups_of(new)):
            self.loop.add(ref)

    async def _read(self, service: Ref, sync: Sync) -> None:
        watched = self._watched.get(service)
        waited_for = watched is not None and sync.now < watched.waiting_until
        if watched is None or not (watched.ingresses or waited_for):
            self._watched.pop(service, None)
            return
        members = self._context.members
        groups = [
            g for g in groups_of(self._context.inventory.get(service)) if members.of(g) != set()
        ]
        state = await self._state(service, groups)
        if state != watched.state:
            watched.state = state
            for ingress in watched.ingresses:
                self.annotator.add(ingress)
        if state == HEALTHY:
            for wake in watched.waiters:
                wake()
            watched.waiters.clear()
        elif waited_for:
            sync.again_in(POLL)
        elif groups:
            if watched.changed_at is None:
                watched.changed_at = sync.now
            delay = max(_FIRST_RETRY, sync.now - watched.changed_at)
            sync.again_in(min(delay, self._context.settings.sync_period))

    async def _state(self, service: Ref, groups: list[Ref]) -> str:
        """Healthy if any endpoint is, so reading stops at the first that is."""
        if any(HEALTHY in self._listed(service, group) for group in groups):
            return HEALTHY
        states: list[str] = []
        for group in groups:
            with contextlib.suppress(NotFound, NotReady):
                if group.kind == "instanceGroups":
                    reply = await self._context.compute.call(
                        service, "getHealth", {"group": group.link}
                    )
                    states += [each.get("healthState") for each in reply.get("healthStatus", ())]
                else:
                    await self._context.members.read(group, fresh=POLL)
                    states += self._listed(service, group)
            if HEALTHY in states:
                return HEALTHY
        return states[-1] if states else UNKNOWN

    def _listed(self, service: Ref, group: Ref) -> list[str]:
        endpoints = self._context.members.health(group).values()
        return [states[service] for states in endpoints if service in states]

    async def _annotate(self, key: Key, sync: Sync) -> None:
        ingress = self._status.current(key)
        states = {service.name: self._watch(service).state for service in self._shown.get(key, ())}
        if ingress and states and all(states.values()):
            value = json.dumps(states, sort_keys=True, separators=(",", ":"))
            await self._status.annotate(ingress, annotations.BACKENDS, value)
