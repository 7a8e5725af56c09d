"""Tells each Ingress how healthy its backends are, by its annotation and by Events."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from aiogce.refs import Ref
from glbc.controllers.health import Health
from glbc.controllers.runtime import Context
from glbc.engine.announcer import Announcer
from glbc.engine.ingress_status import Status
from glbc.engine.loop import Loop
from glbc.model.diagnostics import Diagnostic, quote
from glbc.model.inputs import annotations
from glbc.model.outcomes import Sync
from glbc.model.records import NO_BACKEND
from glbc.model.resources.backend_service import groups_of
from glbc.model.resources.health_check import HEALTHY
from glbc.model.resources.url_map import STAGING_HOST
from glbc.model.routes import Routes
from kubeloop.api import Key

# Long enough for an image to be pulled and for Google to begin its checks.
_PATIENCE = 300.0


@dataclass(frozen=True)
class _Backends:
    shown: set[Ref]
    routed: Mapping[Ref, str]  # those that get requests, each with the field that names it


class IngressHealth:
    def __init__(
        self, context: Context, health: Health, status: Status, is_blocked: Callable[[Key], bool]
    ) -> None:
        """`is_blocked` says whether an Ingress has been told that the firewall shuts it out."""
        self.loop = Loop("health-annotation", self._report, context.reporter)
        self.announcer = Announcer(context.reporter)
        self._context = context
        self._health = health
        self._status = status
        self._is_blocked = is_blocked
        self._backends: dict[Key, _Backends] = {}
        self._overdue: dict[Key, set[Ref]] = {}
        health.changed = self.loop.add

    def report_on(
        self, ingress: Key, routes: Routes[Ref] | None, fields: Mapping[Ref, str]
    ) -> None:
        items = list(routes.items()) if routes else []
        shown = {target for _, target in items}
        self._health.follow(ingress, shown)
        self._backends.pop(ingress, None)
        if shown:
            routed = {
                to: fields.get(to, "spec") for match, to in items if match.host != STAGING_HOST
            }
            self._backends[ingress] = _Backends(shown, routed)
            self.loop.add(ingress)

    def note_overdue(self, service: Key, backends: set[Ref]) -> None:
        """These backends answer only from pods that their Service no longer lists."""
        for ref in backends ^ self._overdue.pop(service, set()):
            for ingress in self._context.members.claimants(ref):
                self.loop.add(ingress)
        if backends:
            self._overdue[service] = backends

    async def _report(self, key: Key, sync: Sync) -> None:
        ingress, backends = self._status.current(key), self._backends.get(key)
        if not (ingress and backends):
            return
        self._judge(key, backends.routed, sync)
        states = {service.name: self._health.state(service) for service in backends.shown}
        if all(states.values()):
            value = json.dumps(states, sort_keys=True, separators=(",", ":"))
            await self._status.annotate(ingress, annotations.BACKENDS, value)
        if sync.outcomes:
            sync.about = [ingress.target]

    def _judge(self, key: Key, routed: Mapping[Ref, str], sync: Sync) -> None:
        """Hold back `Synced` while a route has nowhere to go, and warn if that lasts."""
        context, serving = self._context, True
        for ref, place in routed.items():
            owner, state = context.inventory.owners.get(ref), self._health.state(ref)
            if owner and ref in self._overdue.get(owner.key, ()):
                message = (
                    f"its requests stay on former endpoints of Service {quote(str(owner.key))}, as "
                    "none that it has now is healthy; correct its selector, targetPort or pods"
                )
                sync.invalid(Diagnostic("SwitchTimeout", "Ingress", key, place, message))
                serving = False
                self.announcer.unhealthy(key)
            if state == HEALTHY or owner is None or owner == NO_BACKEND:
                continue
            # Unmatched requests are refused either way, so `Synced` need not wait for them.
            serving &= owner.key in context.settings.options.default_backends
            if state is None or sync.within(_PATIENCE, sync.waited(ref)):
                continue
            serving = False
            self.announcer.unhealthy(key)
            if self._is_blocked(key) or self._is_unattached(ref, owner.key):
                sync.again_in(
                    _PATIENCE
                )  # Another Warning gives the cause, for as long as it lasts.
                continue
            cause, remedy = self._health.why_unhealthy(ref)
            message = (
                f"requests for Service {quote(str(owner.key))} answer 502, as it has had no "
                f"healthy endpoint for 5 minutes: {cause}; {remedy}"
            )
            sync.invalid(Diagnostic("NoHealthyEndpoints", "Ingress", key, place, message))
        if serving:
            self.announcer.healthy(key)

    def _is_unattached(self, ref: Ref, service: Key) -> bool:
        """Whether it has ready endpoints and none could be attached, which the Service is told."""
        context = self._context
        slices = context.cluster.slices.find(service).values()
        ready = any(each.ready and one.ports for one in slices for each in one.endpoints)
        groups = groups_of(context.inventory.get(ref))
        port = (each := context.cluster.services.get(service)) and each.port(
            context.inventory.owners[ref].port
        )
        return ready and bool(port) and not any(map(context.groups.of, groups))
