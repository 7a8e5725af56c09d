"""Decides where each route of an Ingress goes now, given which backends are ready.

A route that serves stays with its old backend until the new one is healthy. A route that cannot
be served, or not with the protection that is asked for, is closed: it keeps its match and goes to
the 404 backend.
"""

from itertools import islice

from aiogce.refs import Ref
from glbc.controllers.health import Health
from glbc.controllers.runtime import Context
from glbc.model.diagnostics import Diagnostic, quote
from glbc.model.member import Backend, Member
from glbc.model.outcomes import Outcome, State, Sync
from glbc.model.routes import Match, Routes
from glbc.model.stack.destinations import BUILD_PATIENCE, Destinations
from glbc.model.stack.safety import INPUT_PATIENCE, Safety
from kubeloop.api import Key

# A route does not leave its old backend for one that is no better because of a blip.
_UNHEALTHY_PATIENCE = 30.0
# Each path that is spared takes room in the URL map, and time in each sync.
_MOST_SPARED = 200


class _NotYet(Exception):
    """No table can be written until a backend is ready."""


class Routing:
    """The decision for one sync. `live` is what the Ingress's URL map does now."""

    def __init__(
        self,
        context: Context,
        health: Health,
        key: Key,
        member: Member,
        live: Routes[Ref] | None,
        migrated: bool,
        sync: Sync,
    ) -> None:
        self._context = context
        self._inventory = context.inventory
        self._health = health
        self._key = key
        self._member = member
        self._live = live
        self._sync = sync
        self._to = Destinations(context, health, key, member, live, migrated, sync)
        self._safety = Safety(context, member, self._to, sync)
        self._holding = False

    def decide(self) -> tuple[Routes[Ref] | None, Routes[Ref] | None]:
        """The table to write, and the live one with only those routes closed that must be.

        The second is for when the first cannot be written. Either is None if there is no need.
        """
        self._to.build()
        self._safety.report(self._key)
        table = self._table(self._member.routes) if self._member.routes else None
        fallback = self._safety.fallback(self._live) if self._live else None
        self._to.finish()
        return table, fallback

    def _table(self, wanted: Routes[Ref | None]) -> Routes[Ref] | None:
        try:
            table = self._to.staged(self._spare(wanted, wanted.map(self._choose)))
        except _NotYet:
            return None
        live = self._live
        return live if live and self._holding and table.routes_like(live) else table

    def _spare(self, wanted: Routes[Ref | None], table: Routes[Ref]) -> Routes[Ref]:
        """A new host rule takes no path from a wider one until its own backend is healthy."""
        hosts = dict(table.hosts)
        for match, old in islice(self._live.taken_over(wanted), _MOST_SPARED) if self._live else ():
            target = wanted.lookup(match)
            if not target or table.lookup(match) == old or not self._to.is_services(old):
                continue
            backend = self._to.chosen[target]
            obstacle = self._to.obstacles[backend.ref]
            if self._safety.is_safe(old) and self._stays(match, old, backend, obstacle):
                hosts[match.host] = {**hosts[match.host], match.pattern: old}
                self._holding = True
        return Routes(table.default, hosts)

    def _choose(self, match: Match, target: Ref | None) -> Ref:
        backend = self._to.chosen[target] if target else None
        old = self._live.lookup(match) if self._live else None
        if old and not self._to.is_services(old):
            old = None
        serving = bool(
            old and backend and self._is_live(match) and self._is_same_port(old, backend)
        )
        obstacle = self._to.obstacles[backend.ref] if backend else None
        admitted = serving or backend is None or self._safety.admits(backend)
        if admitted is None:
            raise _NotYet
        if backend and not admitted:
            obstacle = Outcome(State.INVALID, str(backend.ref), "it lacks protection")
        if old and self._safety.is_safe(old):
            if backend and old == backend.ref and serving:
                return old
            if self._stays(match, old, backend, obstacle):
                self._holding = True
                return old
        if backend and obstacle is None:
            if not serving and self._safety.awaits_policy(backend):
                raise _NotYet
            return backend.ref
        if self._live is None and obstacle and self._to.is_coming(obstacle):
            raise _NotYet
        if (not_found := self._to.not_found()) is None:
            raise _NotYet
        return not_found

    def _stays(
        self, match: Match, old: Ref, backend: Backend | None, obstacle: Outcome | None
    ) -> bool:
        """Whether requests go on to `old`, which they reach by this route or a shorter one."""
        sync, moved = self._sync, self._is_live(match)
        if backend is None:
            if moved and match in self._member.mistaken and self._may_wait_for_port(match, old):
                return True
            broken = moved and bool(self._member.unresolved)
            return broken and sync.within(INPUT_PATIENCE, sync.waited(match))
        # If the old backend lacks protection that is now asked for, the wait has an end.
        weaker = self._safety.is_weaker(old, backend)
        if obstacle is None:
            return old != backend.ref and (
                self._safety.would_expose(old, backend) or self._is_warming(old, backend, weaker)
            )
        if obstacle.passing:
            limit = max(BUILD_PATIENCE, self._context.settings.switch_timeout)
            return not weaker or sync.within(
                limit, sync.waited((match, self._to.progress(backend)))
            )
        if moved and not weaker and self._is_healthy_yet(old):
            return True
        return moved and sync.within(INPUT_PATIENCE, sync.waited(match))

    def _is_warming(self, old: Ref, backend: Backend, weaker: bool) -> bool:
        """Whether to wait for the backend's first healthy endpoint."""
        sync, limit = self._sync, self._context.settings.switch_timeout
        if not (limit and backend.has_selector):
            return False
        # A check on another port says nothing of whether requests would be answered.
        misleading = any(each.reason == "UncheckedPort" for each in backend.diagnostics)
        # A rollback from a backend that fails needs no more proof than the last reading.
        relief = self._health.is_unhealthy(old) and self._health.is_healthy(backend.ref)
        if not misleading and (relief or self._to.is_proven(backend.ref)):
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
        field = next(
            self._member.fields[r] for r, each in self._to.chosen.items() if each is backend
        )
        sync.invalid(Diagnostic("SwitchTimeout", "Ingress", self._key, field, message))
        return True

    def _may_wait_for_port(self, match: Match, old: Ref) -> bool:
        service, needs = self._member.mistaken[match]
        same = self._inventory.owners[old].key == service
        return (same or self._safety.gives(old, needs)) and self._is_healthy_yet(old)

    def _is_healthy_yet(self, old: Ref) -> bool:
        """Whether an old backend is still worth staying on."""
        if not self._health.is_unhealthy(old):
            self._health.doubt(old, self._sync)
            return True
        return self._sync.within(_UNHEALTHY_PATIENCE, self._sync.waited(("unhealthy", old)))

    def _is_same_port(self, old: Ref, backend: Backend) -> bool:
        """Whether both are for one port of one Service, perhaps renumbered or in another form."""
        kept = self._to.backends.get(old, backend)
        return self._inventory.owners[old].key == backend.key and kept.port == backend.port

    def _is_live(self, match: Match) -> bool:
        lent = match._replace(host=self._member.borrowed.get(match.host, match.host))
        return bool(self._live and (self._live.has(match) or self._live.has(lent)))
