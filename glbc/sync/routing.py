"""Decides where each route of an Ingress goes now, given which backends are ready.

A route that serves stays with its old backend until the new one is healthy. A route that cannot
be served, or not with the protection that is asked for, is closed: it keeps its match and goes to
the 404 backend.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from aiogce.errors import Conflict, Unavailable
from aiogce.refs import Ref
from glbc.model.access import Access
from glbc.model.identity import node_port_of
from glbc.model.plan import Backend, Plan
from glbc.model.problems import Problem, quote
from glbc.model.protection import UNKNOWN, Shield
from glbc.model.routes import Match, Routes
from glbc.model.stamps import NO_BACKEND
from glbc.model.wants.backend_service import (
    MANAGED,
    is_guarded,
    is_protected,
    protection_by_hand,
    protection_of,
    service_port_of,
)
from glbc.model.wants.url_maps import STAGING_HOST
from glbc.sync import policies
from glbc.sync.backends import Backends
from glbc.sync.context import Context
from glbc.sync.health import Health
from glbc.sync.outcomes import Outcome, State, Sync
from kubeloop.api import Key

# How long a new load balancer waits for a backend that the cloud is slow to build. After that,
# its other routes go ahead.
BUILD_PATIENCE = 120.0
# Manifests applied together arrive one by one, so a missing object may be a moment away.
INPUT_PATIENCE = 5.0
# How long one step towards protecting a live backend may take before it counts as stuck.
PROTECTION_PATIENCE = 120.0
# How long closing a route may take. It needs a 404 backend, and a write to the URL map.
_CLOSING_PATIENCE = 90.0
# A route does not leave its old backend for one that is no better because of a blip.
_UNHEALTHY_PATIENCE = 30.0


class _NotYet(Exception):
    """No table can be written until a backend is ready."""


class Routing:
    """The decision for one sync. `live` is what the Ingress's URL map does now.

    `migrated` says that its forwarding rules take only backends of the EXTERNAL_MANAGED scheme.
    """

    def __init__(
        self,
        context: Context,
        health: Health,
        key: Key,
        plan: Plan,
        live: Routes[Ref] | None,
        migrated: bool,
        sync: Sync,
    ) -> None:
        self._context = context
        self._inventory = context.inventory
        self._builder = Backends(context)
        self._health = health
        self._key = key
        self._plan = plan
        self._live = live
        self._migrated = migrated
        self._sync = sync
        self._access = Access(plan, context.inventory.get, self._denies)
        items = live.items() if live else ()
        self._routed = {target for match, target in items if match.host != STAGING_HOST}
        self._chosen = {ref: self._form(backend) for ref, backend in plan.backends.items()}
        owners = {ref: self._inventory.owners.get(ref) for ref in self._routed}
        ours = {ref: owner for ref, owner in owners.items() if owner and not self._is_404(ref)}
        kept = context.plans.keep(key, ours, plan.claim.flavor)
        self._backends = {each.ref: each for each in (*kept, *self._chosen.values())}
        self._obstacles: dict[Ref, Outcome | None] = {}
        self._stand_ins = [each for each in self._chosen.values() if each.service.migrated]
        self._staged: dict[str, Ref] = {}
        self._watched: set[Ref] = set()
        self._holding = False
        self._policies_fresh = True
        self._not_found = cache(self._build_not_found)
        self._is_safe = cache(self._judge_safety)

    def decide(self) -> tuple[Routes[Ref] | None, Routes[Ref] | None]:
        """The table to write, and the live one with only those routes closed that must be.

        The second is for when the first cannot be written. Either is None if there is no need.
        """
        # Everything is begun at once, the 404 backend too, before any route is decided.
        for ref, backend in self._backends.items():
            self._obstacles[ref] = self._builder.ensure(
                backend, self._routed, self._migrated, self._sync
            )
        wanted, table = self._plan.routes, None
        if wanted:
            if any(target is None for _, target in wanted.items()):
                self._not_found()
            self._name_paths(wanted)
            self._report_access()
            table = self._table(wanted)
        fallback = self._fallback()
        self._context.plans.stand_in(self._key, tuple(self._stand_ins))
        self._health.watch_for(self._key, self._watched)
        return table, fallback

    def _table(self, wanted: Routes[Ref | None]) -> Routes[Ref] | None:
        try:
            table = wanted.map(self._choose)
        except _NotYet:
            return None
        if self._staged:
            table = Routes(table.default, {**table.hosts, STAGING_HOST: self._staged})
        live = self._live
        return live if live and self._holding and table.routes_like(live) else table

    def _fallback(self) -> Routes[Ref] | None:
        live = self._live
        targets = {target for _, target in live.items()} if live else set()
        for ref in (each for each in targets if not self._is_safe(each)):
            if not self._sync.within(_CLOSING_PATIENCE, self._sync.waited(("exposed", ref))):
                self._builder.empty(ref, self._sync)
        doomed = {ref for ref in targets if not self._is_safe(ref) or self._is_dead(ref)}
        if not (live and doomed and (not_found := self._not_found())):
            return None
        return live.map(lambda _, target: not_found if target in doomed else target)

    def _choose(self, match: Match, target: Ref | None) -> Ref:
        backend = self._chosen[target] if target else None
        old = self._live.lookup(match) if self._live else None
        if old not in self._inventory.owners or self._is_404(old):
            old = None
        serving = bool(
            old and backend and self._is_live(match) and self._is_same_port(old, backend)
        )
        obstacle = self._obstacles[backend.ref] if backend else None
        if backend and not serving and not self._admits(backend):
            obstacle = Outcome(State.INVALID, str(backend.ref), "it lacks protection")
        if old and self._is_safe(old):
            if backend and old == backend.ref and serving:
                return old
            if self._stays(match, old, backend, obstacle):
                self._holding = True
                return old
        if backend and obstacle is None:
            return backend.ref
        if self._live is None and obstacle and self._is_coming(obstacle):
            raise _NotYet
        if (not_found := self._not_found()) is None:
            raise _NotYet
        return not_found

    def _is_same_port(self, old: Ref, backend: Backend) -> bool:
        """Whether both are for one port of one Service, perhaps renumbered or in another form."""
        kept = self._backends.get(old, backend)
        return self._inventory.owners[old].key == backend.key and kept.port == backend.port

    def _may_wait_for_port(self, match: Match, old: Ref) -> bool:
        service, needs = self._plan.mistaken[match]
        same = self._inventory.owners[old].key == service
        return (same or self._gives(old, needs)) and self._is_healthy_yet(old)

    def _gives(self, ref: Ref, needs: Iterable[Shield]) -> bool:
        """What a missing config may ask for is no reason to leave a backend that works."""
        has = protection_of(self._inventory.get(ref) or {})
        return all(self._access.gives(ref, has, need) for need in needs if need != UNKNOWN)

    def _is_live(self, match: Match) -> bool:
        lent = match._replace(host=self._plan.borrowed.get(match.host, match.host))
        return bool(self._live and (self._live.has(match) or self._live.has(lent)))

    def _stays(
        self, match: Match, old: Ref, backend: Backend | None, obstacle: Outcome | None
    ) -> bool:
        """Whether requests go on to `old`, which they reach by this route or a shorter one."""
        sync, moved = self._sync, self._is_live(match)
        if backend is None:
            if moved and match in self._plan.mistaken and self._may_wait_for_port(match, old):
                return True
            broken = moved and bool(self._plan.unresolved)
            return broken and sync.within(INPUT_PATIENCE, sync.waited(match))
        # If the old backend lacks protection that is now asked for, the wait has an end.
        weaker = self._is_weaker(old, backend)
        if obstacle is None:
            return old != backend.ref and (
                self._would_expose(old, backend) or self._is_warming(old, backend, weaker)
            )
        if _is_passing(obstacle):
            limit = max(BUILD_PATIENCE, self._context.settings.switch_timeout)
            return not weaker or sync.within(limit, sync.waited((match, self._progress(backend))))
        if moved and not weaker and self._is_healthy_yet(old):
            return True
        return moved and sync.within(INPUT_PATIENCE, sync.waited(match))

    def _is_warming(self, old: Ref, backend: Backend, weaker: bool) -> bool:
        """Whether to wait for the backend's first healthy endpoint."""
        sync, limit = self._sync, self._context.settings.switch_timeout
        if not (limit and backend.has_selector):
            return False
        # A check on another port says nothing of whether requests would be answered.
        misleading = any(each.reason == "UncheckedPort" for each in backend.problems)
        if not misleading and self._is_proven(backend.ref):
            return False
        in_time = sync.within(limit, sync.waited(("warming", backend.ref)))
        if not self._is_healthy_yet(old) or (weaker and not in_time):
            return False
        if in_time:
            sync.provisioning(f"Service {backend.key}", "waiting for a healthy endpoint")
            return True
        cause, remedy = self._health.why_unhealthy(backend.ref)
        if misleading:
            cause, remedy = "its health check is on another port", "see the other Warning"
        message = (
            f"its requests stay on Service {quote(self._inventory.owners[old].key.name)}, since "
            f"Service {quote(backend.key.name)} has no healthy endpoint: {cause}; {remedy}"
        )
        field = next(self._plan.fields[r] for r, each in self._chosen.items() if each is backend)
        sync.invalid(Problem("SwitchTimeout", "Ingress", self._key, field, message))
        return True

    def _is_proven(self, ref: Ref) -> bool:
        """Whether it is healthy. If not, it is watched, and staged so that Google probes it."""
        healthy = self._health.is_healthy(ref)
        if not healthy:
            self._watched.add(ref)
        if (healthy is False and ref not in self._routed) or (
            healthy is None
            and self._live
            and ref in self._live.hosts.get(STAGING_HOST, {}).values()
        ):
            self._staged[f"/{ref.name}"] = ref
        return bool(healthy)

    def _is_healthy_yet(self, old: Ref) -> bool:
        """Whether an old backend is still worth staying on."""
        if not self._health.is_unhealthy(old):
            self._health.doubt(old, self._sync)
            return True
        return self._sync.within(_UNHEALTHY_PATIENCE, self._sync.waited(("unhealthy", old)))

    def _judge_safety(self, ref: Ref) -> bool:
        """Whether a live route may be left on this backend."""
        owner, sync = self._inventory.owners.get(ref), self._sync
        if owner and (node_port := node_port_of(ref.name)):
            # Kubernetes may give a free node port to any Service port, which would then answer.
            holder = self._context.cluster.services.find(node_port).get(owner.key)
            built_for = holder and holder.port(service_port_of(self._inventory.get(ref)))
            if holder is None or (built_for and built_for.node_port != node_port):
                return False
        backend, obstacle = self._backends.get(ref), self._obstacles.get(ref)
        if not (backend and obstacle) or is_guarded(
            self._inventory.get(ref) or {}, backend.protection
        ):
            return True
        if _is_passing(obstacle):
            return sync.within(PROTECTION_PATIENCE, sync.waited(self._progress(backend)))
        return sync.within(INPUT_PATIENCE, sync.waited(("unprotected", ref)))

    def _progress(self, backend: Backend) -> object:
        """This changes with each step towards a backend that is built and protected."""
        current = self._inventory.get(backend.ref) or {}
        return backend.ref, current.get("description"), protection_of(current)

    def _is_dead(self, ref: Ref) -> bool:
        """Whether its Service, or that port of it, is gone."""
        owner = self._inventory.owners.get(ref)
        if owner is None or not owner.port:
            return False
        service = self._context.cluster.services.get(owner.key)
        gone = not (service and service.port(owner.port))
        return gone and not self._sync.within(INPUT_PATIENCE, self._sync.waited(("gone", ref)))

    def _is_weaker(self, old: Ref, backend: Backend) -> bool:
        guarded = is_guarded(self._inventory.get(old) or {}, backend.protection)
        return not (guarded and self._gives(old, self._access.needs(backend)))

    def _admits(self, backend: Backend) -> bool:
        """Whether a new route may lead to it, once it is built."""
        admitted = self._access.admits(backend)
        if not self._policies_fresh and self._access.needs(backend):
            self._sync.provisioning("Cloud Armor", "reading a policy")
            raise _NotYet
        return admitted and not self._loses_protection(backend)

    def _denies(self, policy: Ref) -> bool:
        self._policies_fresh &= self._context.policies.refresh(policy, self._sync.wake)
        denies = self._context.policies.denies(policy)
        if denies is False:
            self._sync.again_in(policies.FRESH_FOR)
        return denies is not False  # Until it has been read, no route opens and no Warning is due.

    def _report_access(self) -> None:
        for problem in self._access.problems(self._key, list(self._chosen.values())):
            self._sync.invalid(problem)

    def _loses_protection(self, backend: Backend) -> bool:
        """Whether it is the twin of a backend whose protection was set by hand."""
        twins = (
            ref for ref, each in self._chosen.items() if each is backend and each.service.migrated
        )
        return any(
            ref in self._inventory.owners and self._would_expose(ref, backend) for ref in twins
        )

    def _would_expose(self, old: Ref, backend: Backend) -> bool:
        """A Service that changes its kind of backend would lose protection that was set by hand."""
        inventory, settings = self._inventory, backend.service.settings
        if inventory.owners[old].key != backend.key:
            return False
        by_hand = protection_by_hand(inventory.get(old) or {}, settings)
        if is_protected(inventory.get(backend.ref) or {}, by_hand):
            return False
        message = (
            f"no route moves to {backend.ref.name}, which lacks the IAP or Cloud Armor set by "
            f"hand on {old.name}; set iap or securityPolicy in a BackendConfig, if only to off"
        )
        self._sync.invalid(Problem("ProtectionNotCarried", "Service", backend.key, "spec", message))
        return True

    def _name_paths(self, wanted: Routes[Ref | None]) -> None:
        """Add to a backend's Warning which of this Ingress's paths it affects."""
        outcomes = self._sync.outcomes
        for ref, backend in self._chosen.items():
            obstacle = self._obstacles[backend.ref]
            if obstacle is None or obstacle.waiting:
                continue
            paths = dict.fromkeys(str(match) for match, to in wanted.items() if to == ref)
            guarded = is_guarded(self._inventory.get(backend.ref) or {}, backend.protection)
            note = f"; until then it cannot serve {', '.join([*paths][:5])}"
            if guarded and backend.ref in self._routed:
                note = "; until then the old policy stays in force, and new routes answer 404"
            errors = {str(each) for each in backend.problems if not each.advisory}
            for subject, outcome in outcomes.items():
                if subject == obstacle.subject or outcome.message in errors:
                    outcomes[subject] = replace(outcome, message=outcome.message + note)

    def _form(self, backend: Backend) -> Backend:
        other = backend.alternative
        if other and (other.ref in self._routed or not self._context.changes.ready(backend.ref)):
            backend = other
        if self._migrated:
            twin, current = backend.managed(), self._inventory.get(backend.ref)
            classic = current and current.get("loadBalancingScheme") != MANAGED
            return twin if classic or twin.ref in self._routed else backend
        return backend

    def _is_coming(self, obstacle: Outcome) -> bool:
        age = 0.0 if obstacle.since is None else self._sync.now - obstacle.since
        return obstacle.waiting and age < BUILD_PATIENCE

    def _is_404(self, ref: Ref | None) -> bool:
        owner = self._inventory.owners.get(ref) if ref else None
        services = (*self._context.settings.options.default_backends, NO_BACKEND.key)
        return owner is not None and owner.key in services

    def _build_not_found(self) -> Ref | None:
        """The first 404 backend that works, or else the empty one. None while it is being built."""
        candidates = list(map(self._form, self._plan.not_found))
        present = next((each for each in candidates[:-1] if each.ref in self._routed), None)
        refused: list[Backend] = []
        for backend in candidates:
            self._stand_ins.append(backend)
            obstacle = self._builder.ensure(backend, self._routed, self._migrated, self._sync)
            if obstacle is None:
                if backend.service.is_empty:
                    self._sync.invalid(no_default_backend(self._context, self._key, refused))
                elif present and present is not backend and self._should_stay(present, backend):
                    continue
                return backend.ref
            if self._is_coming(obstacle) and not (present and present is not backend):
                break
            refused.append(backend)
        usable = (ref for ref in self._routed if self._is_404(ref) and self._is_safe(ref))
        return min(usable, default=None)

    def _should_stay(self, present: Backend, preferred: Backend) -> bool:
        """A 404 backend that works is left only for a healthy one."""
        waits = self._context.settings.switch_timeout and not self._health.is_unhealthy(present.ref)
        return bool(waits) and not self._is_proven(preferred.ref)


def _is_passing(obstacle: Outcome) -> bool:
    """Whether it is likely to go away by itself."""
    return obstacle.waiting or isinstance(obstacle.error, Unavailable | Conflict)


def no_default_backend(context: Context, ingress: Key, refused: list[Backend]) -> Problem:
    options = context.settings.options
    cause = (
        f"no Service {' or '.join(map(str, options.default_backends))} has port "
        f"{quote(options.default_backend_port)}; create one, or correct --default-backend-service"
    )
    if refused:
        why = next((str(each) for each in refused[0].problems), "see the other Warnings")
        cause = f"the 404 Service {refused[0].key} cannot be used ({why}); put that right"
    message = f"unmatched and closed paths answer 502 in place of 404, because {cause}"
    return Problem("NoDefaultBackend", "Ingress", ingress, "spec.defaultBackend", message)
