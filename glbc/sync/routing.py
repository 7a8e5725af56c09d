"""Decides where each route of an Ingress goes now, given which backends are ready.

A route that cannot be served keeps its match and answers 404. A route that is serving stays with
its old backend, for a bounded time, while the new one is on its way.
"""

from dataclasses import replace
from functools import cache

from aiogce.refs import Ref
from glbc.model.identity import node_port_of
from glbc.model.plan import Backend, Plan
from glbc.model.problems import Problem
from glbc.model.routes import Match, Routes
from glbc.model.stamps import NO_BACKEND
from glbc.model.wants.backend_service import is_protected, protection_by_hand
from glbc.model.wants.url_maps import STAGING_HOST
from glbc.sync.backends import Backends
from glbc.sync.context import Context
from glbc.sync.health import Health
from glbc.sync.outcomes import Outcome, State, Sync
from kubeloop.api import Key

# How long a new route waits for a backend that the cloud is slow to build, before it answers 404.
BUILD_PATIENCE = 120.0
# Manifests applied together arrive one by one, so a missing object may be a moment away.
INPUT_PATIENCE = 5.0
# Removing a live route is no quicker than protecting its backend, unless that call is stuck.
PROTECTION_PATIENCE = 30.0


class _NotYet(Exception):
    """No table can be written until a backend is ready."""


class Routing:
    """The decision for one sync. `live` is what the Ingress's URL map does now."""

    def __init__(
        self,
        context: Context,
        health: Health,
        key: Key,
        plan: Plan,
        live: Routes[Ref] | None,
        sync: Sync,
    ) -> None:
        self._context = context
        self._builder = Backends(context)
        self._health = health
        self._key = key
        self._plan = plan
        self._live = live
        self._sync = sync
        items = live.items() if live else ()
        self._routed = {target for match, target in items if match.host != STAGING_HOST}
        self._chosen = {ref: self._form(backend) for ref, backend in plan.backends.items()}
        self._obstacles: dict[Ref, Outcome | None] = {}
        self._stand_ins: list[Backend] = []
        self._staged: dict[str, Ref] = {}
        self._holding = False
        self._not_found = cache(self._build_not_found)

    def routes(self) -> Routes[Ref] | None:
        """None if the URL map is to be left as it is, or not yet created."""
        wanted, live = self._plan.routes, self._live
        if wanted is None and live:
            # The new table is too large. The old one stays, but its backends are still kept safe.
            by_form = {backend.ref: ref for ref, backend in self._chosen.items()}
            wanted = live.map(lambda _, target: by_form.get(target, target))
        if wanted is None:
            return None
        # Everything is begun at once, the 404 backend too, before any route is decided.
        for target in dict.fromkeys(target for _, target in wanted.items()):
            if target is None:
                self._not_found()
            elif backend := self._chosen.get(target):
                self._obstacles[backend.ref] = self._builder.ensure(
                    backend, self._routed, self._sync
                )
        self._name_paths(wanted)
        try:
            table = wanted.map(self._choose)
        except _NotYet:
            return None
        finally:
            self._context.plans.stand_in(self._key, tuple(self._stand_ins))
        if self._staged:
            table = Routes(table.default, {**table.hosts, STAGING_HOST: self._staged})
        return live if live and self._holding and table.routes_like(live) else table

    def _name_paths(self, wanted: Routes[Ref | None]) -> None:
        """Add to a backend's Warning which of this Ingress's paths it affects."""
        outcomes = self._sync.outcomes
        for ref, backend in self._chosen.items():
            obstacle = self._obstacles.get(backend.ref)
            if obstacle is None or obstacle.waiting:
                continue
            paths = dict.fromkeys(str(match) for match, to in wanted.items() if to == ref)
            note = f"; until then it cannot serve {', '.join([*paths][:5])}"
            for subject in outcomes.keys() & {
                obstacle.subject,
                *map(str, backend.problems),
            }:
                outcomes[subject] = replace(
                    outcomes[subject], message=outcomes[subject].message + note
                )

    def _form(self, backend: Backend) -> Backend:
        other = backend.alternative
        serving = other and (
            other.ref in self._routed or not self._context.changes.ready(backend.ref)
        )
        return other if other and serving else backend

    def _choose(self, match: Match, target: Ref | None) -> Ref:
        backend = self._chosen.get(target) if target else None
        if target and not backend:
            return target
        obstacle = self._obstacles[backend.ref] if backend else None
        old = self._live.lookup(match) if self._live else None
        if old and self._is_serving(old) and self._stays(match, old, backend, obstacle):
            self._holding = True
            return old
        if backend and obstacle is None:
            return backend.ref
        if self._live is None and obstacle and self._is_coming(obstacle):
            raise _NotYet
        if (not_found := self._not_found()) is None:
            raise _NotYet
        return not_found

    def _stays(
        self, match: Match, old: Ref, backend: Backend | None, obstacle: Outcome | None
    ) -> bool:
        sync, moved = self._sync, bool(self._live and self._live.has(match))
        if backend and obstacle is None:
            return self._would_expose(old, backend) or (
                backend.ref not in self._routed and self._is_warming(backend)
            )
        if obstacle is None or obstacle.state is State.INVALID:
            broken = bool(obstacle or self._plan.unresolved)
            return moved and broken and sync.within(INPUT_PATIENCE, sync.waited(match))
        if obstacle.waiting:
            return moved or self._is_coming(obstacle)
        return moved and sync.within(self._context.settings.switch_timeout, self._age(obstacle))

    def _is_serving(self, ref: Ref) -> bool:
        """Whether a route may be left on this backend."""
        owner = self._context.inventory.owners.get(ref)
        if owner is None or self._is_not_found(ref):
            return False
        if not owner.port:
            # Its node port may have passed to another Service, whose pods would get the requests.
            holders = self._context.cluster.services.find(node_port_of(ref.name))
            if holders and owner.key not in holders:
                return False
        if obstacle := self._obstacles.get(ref):  # It exists, so it lacks its protection.
            waited = self._sync.waited(("unprotected", ref))
            return obstacle.waiting and self._sync.within(PROTECTION_PATIENCE, waited)
        return True

    def _would_expose(self, old: Ref, backend: Backend) -> bool:
        """A Service that changes its kind of backend would lose protection that was set by hand."""
        inventory, settings = self._context.inventory, backend.service.settings
        if old == backend.ref or inventory.owners[old].key != backend.key:
            return False
        by_hand = protection_by_hand(inventory.get(old) or {}, settings)
        if is_protected(inventory.get(backend.ref) or {}, by_hand):
            return False
        message = (
            f"its routes stay on {old.name}, whose IAP or Cloud Armor was set by hand and is not "
            f"on {backend.ref.name}; set iap or securityPolicy in a BackendConfig, if only to off"
        )
        self._sync.invalid(Problem("ProtectionNotCarried", "Service", backend.key, "spec", message))
        return True

    def _is_warming(self, backend: Backend) -> bool:
        """Whether it is worth waiting for the backend's first healthy endpoint."""
        if not backend.has_pods or self._health.is_healthy(backend.ref):
            return False
        sync, limit = self._sync, self._context.settings.switch_timeout
        if not sync.within(limit, sync.waited(("warming", backend.ref))):
            return False
        self._staged[f"/{backend.ref.name}"] = backend.ref
        self._health.wait(backend.ref, sync.wake)
        sync.provisioning(f"Service {backend.key}", "waiting for a healthy endpoint")
        return True

    def _is_coming(self, obstacle: Outcome) -> bool:
        return obstacle.waiting and self._age(obstacle) < BUILD_PATIENCE

    def _age(self, obstacle: Outcome) -> float:
        return 0.0 if obstacle.since is None else self._sync.now - obstacle.since

    def _is_not_found(self, ref: Ref) -> bool:
        owner = self._context.inventory.owners.get(ref)
        services = (*self._context.settings.options.default_backends, NO_BACKEND.key)
        return owner is not None and owner.key in services

    def _build_not_found(self) -> Ref | None:
        """The 404 backend or, failing that, the empty one. None while it is being built."""
        for backend in map(self._form, self._plan.not_found):
            self._stand_ins.append(backend)
            obstacle = self._builder.ensure(backend, self._routed, self._sync)
            if obstacle is None:
                return backend.ref
            if self._is_coming(obstacle):
                break
        return min(filter(self._is_not_found, self._routed), default=None)
