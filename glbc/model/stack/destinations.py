"""Builds the backends that one Ingress's routes may lead to, and chooses its 404 backend."""

from dataclasses import replace
from functools import cache

from aiogce.refs import Ref
from glbc.controllers.health import Health
from glbc.controllers.runtime import Context
from glbc.model.diagnostics import Diagnostic, quote
from glbc.model.identity import node_port_of
from glbc.model.member import Backend, Member
from glbc.model.outcomes import Outcome, Sync
from glbc.model.records import NO_BACKEND
from glbc.model.resources.backend_service import is_guarded, protection_of, service_port_of
from glbc.model.resources.url_map import STAGING_HOST
from glbc.model.routes import Routes
from glbc.model.stack.backends import Backends
from glbc.model.types import EXTERNAL_MANAGED
from kubeloop.api import Key

# How long a new load balancer waits for a backend that the cloud is slow to build. After that,
# its other routes go ahead.
BUILD_PATIENCE = 120.0


class Destinations:
    """The work of one sync. `live` is what the Ingress's URL map does now.

    `migrated` says that its forwarding rules take only backends of the EXTERNAL_MANAGED scheme.
    """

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
        self._inventory = inventory = context.inventory
        self._builder = Backends(context)
        self._health = health
        self._key = key
        self._member = member
        self._migrated = migrated
        self._sync = sync
        items = list(live.items()) if live else []
        self._routed = {target for match, target in items if match.host != STAGING_HOST}
        self.reached = {target for _, target in items}  # by any live route, staged or not
        # For each backend in the plan, the form of it that is to serve.
        self.chosen = {ref: self._form(backend) for ref, backend in member.backends.items()}
        ours = {ref: inventory.owners[ref] for ref in self.reached if self.is_services(ref)}
        kept = context.members.keep(key, ours, member.claim.type)
        self.backends = {each.ref: each for each in (*kept, *self.chosen.values())}
        # For each, None if new routes may lead to it, else what stands in the way.
        self.obstacles: dict[Ref, Outcome | None] = {}
        self._unproven: set[Ref] = set()
        self.not_found = cache(self._build_not_found)
        self._stand_ins = [each for each in self.chosen.values() if each.service.migrated]
        self._watched: set[Ref] = set()

    def build(self) -> None:
        """Everything is begun at once, the 404 backend too, before any route is decided."""
        self.obstacles = {ref: self._ensure(backend) for ref, backend in self.backends.items()}
        if wanted := self._member.routes:
            if any(target is None for _, target in wanted.items()):
                self.not_found()
            self._name_paths(wanted)

    def finish(self) -> None:
        """Claim and watch what the routes have turned out to need."""
        self._context.members.stand_in(self._key, tuple(self._stand_ins), self._member.claim.type)
        if self._member.routes:
            self._health.watch_for(self._key, self._watched)

    def is_services(self, ref: Ref) -> bool:
        """Whether it is ours, and for a Service other than the one that answers 404."""
        return ref in self._inventory.owners and not self._is_404(ref)

    def is_proven(self, ref: Ref) -> bool:
        """Whether it is healthy. If not, it is watched and staged."""
        healthy = not self._health.is_fading(ref, self._sync) and self._health.is_healthy(ref)
        if not healthy:
            self._watched.add(ref)
            if healthy is False or ref in self.reached:
                self._unproven.add(ref)
        return bool(healthy)

    def staged(self, table: Routes[Ref]) -> Routes[Ref]:
        """Google probes only the backends that a URL map names, so add those that are awaited."""
        absent = sorted(self._unproven - {target for _, target in table.items()})
        paths = {f"/{ref.name}": ref for ref in absent}
        return Routes(table.default, {**table.hosts, STAGING_HOST: paths}) if paths else table

    def is_coming(self, obstacle: Outcome) -> bool:
        age = 0.0 if obstacle.since is None else self._sync.now - obstacle.since
        return obstacle.waiting and age < BUILD_PATIENCE

    def progress(self, backend: Backend) -> object:
        """This changes with each step towards a backend that is built and protected."""
        current = self._inventory.get(backend.ref) or {}
        return backend.ref, current.get("description"), protection_of(current)

    def lost_node_port(self, ref: Ref) -> bool:
        """Kubernetes may give a free node port to any Service port, which would then answer."""
        owner, node_port = self._inventory.owners.get(ref), node_port_of(ref.name)
        if not (owner and node_port):
            return False
        holder = self._context.cluster.services.find(node_port).get(owner.key)
        built_for = holder and holder.port(service_port_of(self._inventory.get(ref)))
        return holder is None or bool(built_for and built_for.node_port != node_port)

    def _ensure(self, backend: Backend) -> Outcome | None:
        return self._builder.ensure(backend, self._routed, self._migrated, self._sync)

    def _name_paths(self, wanted: Routes[Ref | None]) -> None:
        """Add to a backend's Warning which of this Ingress's paths it affects."""
        outcomes = self._sync.outcomes
        for ref, backend in self.chosen.items():
            obstacle = self.obstacles[backend.ref]
            if obstacle is None or obstacle.waiting:
                continue
            paths = dict.fromkeys(str(match) for match, to in wanted.items() if to == ref)
            guarded = is_guarded(self._inventory.get(backend.ref) or {}, backend.protection)
            note = f"; until then it cannot serve {', '.join([*paths][:5])}"
            if guarded and backend.ref in self._routed:
                note = "; until then the old policy stays in force, and new routes answer 404"
            errors = {str(each) for each in backend.diagnostics if not each.advisory}
            for subject, outcome in outcomes.items():
                if subject == obstacle.subject or outcome.message in errors:
                    outcomes[subject] = replace(outcome, message=outcome.message + note)

    def _form(self, backend: Backend) -> Backend:
        other = backend.alternative
        if other and (other.ref in self._routed or not self._context.changes.ready(backend.ref)):
            backend = other
        if self._migrated:
            twin, current = backend.managed(), self._inventory.get(backend.ref)
            classic = current and current.get("loadBalancingScheme") != EXTERNAL_MANAGED
            return twin if classic or twin.ref in self._routed else backend
        return backend

    def _is_404(self, ref: Ref) -> bool:
        owner = self._inventory.owners.get(ref)
        services = (*self._context.settings.options.default_backends, NO_BACKEND.key)
        return owner is not None and owner.key in services

    def _build_not_found(self) -> Ref | None:
        """The first 404 backend that works, or else the empty one. None while it is being built."""
        candidates = list(map(self._form, self._member.not_found))
        present = next((each for each in candidates[:-1] if each.ref in self._routed), None)
        refused: list[Backend] = []
        for backend in candidates:
            self._stand_ins.append(backend)
            obstacle = self._ensure(backend)
            if obstacle is None:
                if backend.service.is_empty:
                    self._sync.invalid(no_default_backend(self._context, self._key, refused))
                elif present and present is not backend and self._should_stay(present, backend):
                    continue
                return backend.ref
            if self.is_coming(obstacle) and not (present and present is not backend):
                break
            refused.append(backend)
        usable = (ref for ref in self._routed if self._is_404(ref) and not self.lost_node_port(ref))
        return min(usable, default=None)

    def _should_stay(self, present: Backend, preferred: Backend) -> bool:
        """A 404 backend that works is left only for a healthy one."""
        waits = self._context.settings.switch_timeout and not self._health.is_unhealthy(present.ref)
        return bool(waits) and not self.is_proven(preferred.ref)


def no_default_backend(context: Context, ingress: Key, refused: list[Backend]) -> Diagnostic:
    options = context.settings.options
    cause = (
        f"no Service {' or '.join(map(str, options.default_backends))} has port "
        f"{quote(options.default_backend_port)}; create one, or correct --default-backend-service"
    )
    if refused:
        why = next((str(each) for each in refused[0].diagnostics), "see the other Warnings")
        cause = f"the 404 Service {refused[0].key} cannot be used ({why}); put that right"
    message = f"unmatched and closed paths answer 502 in place of 404, because {cause}"
    return Diagnostic("NoDefaultBackend", "Ingress", ingress, "spec.defaultBackend", message)
