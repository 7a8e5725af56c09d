"""Judges which routes may open, and which live ones must close, so that nothing is exposed."""

from collections.abc import Iterable
from functools import cache

from aiogce.refs import Ref
from glbc.controllers.runtime import Context
from glbc.model.access import Access
from glbc.model.diagnostics import Diagnostic
from glbc.model.inputs.protection import UNKNOWN, Shield
from glbc.model.member import Backend, Member
from glbc.model.outcomes import Sync
from glbc.model.resources.backend_service import (
    is_guarded,
    is_protected,
    protection_by_hand,
    protection_of,
)
from glbc.model.routes import Routes
from glbc.model.stack.backends import Backends
from glbc.model.stack.destinations import Destinations
from glbc.state import policies
from kubeloop.api import Key

# Manifests applied together arrive one by one, so a missing object may be a moment away.
INPUT_PATIENCE = 5.0
# How long one step towards protecting a live backend may take before it counts as stuck.
PROTECTION_PATIENCE = 120.0
# How long closing a route may take. It needs a 404 backend, and a write to the URL map.
_CLOSING_PATIENCE = 90.0


class Safety:
    """The work of one sync, once its destinations are built."""

    def __init__(self, context: Context, member: Member, to: Destinations, sync: Sync) -> None:
        self.is_safe = cache(self._judge)
        self._context = context
        self._inventory = context.inventory
        self._to = to
        self._sync = sync
        self._access = Access(member, context.inventory.get, self._denies)
        self._policies_fresh = True
        self._policies_unread = False

    def report(self, ingress: Key) -> None:
        for diagnostic in self._access.diagnostics(ingress, list(self._to.chosen.values())):
            self._sync.invalid(diagnostic)

    def admits(self, backend: Backend) -> bool | None:
        """Whether a new route may lead to it once it is built. None until a policy is read."""
        admitted = self._access.admits(backend)
        if self._policies_unread and self.awaits_policy(backend):
            return None
        # The twin of a backend does not have the protection that was set on that one by hand.
        planned = self._to.chosen.items() if backend.service.migrated else ()
        originals = (
            ref for ref, each in planned if each is backend and ref in self._inventory.owners
        )
        return admitted and not any(self.would_expose(ref, backend) for ref in originals)

    def awaits_policy(self, backend: Backend) -> bool:
        """No route opens on the strength of a policy as it was read some time ago."""
        waits = not self._policies_fresh and bool(self._access.needs(backend))
        if waits:
            self._sync.provisioning("Cloud Armor", "reading a policy")
        return waits

    def is_weaker(self, old: Ref, backend: Backend) -> bool:
        """Whether an old backend lacks protection that is asked of its successor."""
        guarded = is_guarded(self._inventory.get(old) or {}, backend.protection)
        return not (guarded and self.gives(old, self._access.needs(backend)))

    def gives(self, ref: Ref, needs: Iterable[Shield]) -> bool:
        """What a missing config may ask for is no reason to leave a backend that works."""
        has = protection_of(self._inventory.get(ref) or {})
        return all(self._access.gives(ref, has, need) for need in needs if need != UNKNOWN)

    def would_expose(self, old: Ref, backend: Backend) -> bool:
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
        self._sync.invalid(
            Diagnostic("ProtectionNotCarried", "Service", backend.key, "spec", message)
        )
        return True

    def fallback(self, live: Routes[Ref]) -> Routes[Ref] | None:
        """The live table with only those routes closed that must be. None if there are none."""
        sync, unsafe = self._sync, {ref for ref in self._to.reached if not self.is_safe(ref)}
        for ref in unsafe & self._inventory.owners.keys():
            if not sync.within(_CLOSING_PATIENCE, sync.waited(("exposed", ref))):
                Backends(self._context).empty(ref, sync)
        doomed = unsafe | set(filter(self._is_dead, self._to.reached))
        if not (doomed and (not_found := self._to.not_found())):
            return None
        return live.map(lambda _, target: not_found if target in doomed else target)

    def _judge(self, ref: Ref) -> bool:
        """Whether a live route may be left on this backend."""
        if self._to.lost_node_port(ref):
            return False
        backend, obstacle, sync = (
            self._to.backends.get(ref),
            self._to.obstacles.get(ref),
            self._sync,
        )
        current = self._inventory.get(ref) or {}
        if not (backend and obstacle) or is_guarded(current, backend.protection):
            return True
        if obstacle.passing:
            return sync.within(PROTECTION_PATIENCE, sync.waited(self._to.progress(backend)))
        return sync.within(INPUT_PATIENCE, sync.waited(("unprotected", ref)))

    def _is_dead(self, ref: Ref) -> bool:
        """Whether its Service, or that port of it, is gone."""
        owner = self._inventory.owners.get(ref)
        if owner is None or not owner.port:
            return False
        service = self._context.cluster.services.get(owner.key)
        gone = not (service and service.port(owner.port))
        return gone and not self._sync.within(INPUT_PATIENCE, self._sync.waited(("gone", ref)))

    def _denies(self, policy: Ref) -> bool:
        self._policies_fresh &= self._context.policies.refresh(policy, self._sync.wake)
        denies = self._context.policies.denies(policy)
        self._policies_unread |= denies is None
        if denies is False:
            self._sync.again_in(policies.FRESH_FOR)
        return denies is not False  # Until it has been read, no route opens and no Warning is due.
