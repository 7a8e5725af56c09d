"""The garbage collector: deletes shared resources that nothing needs, and finds orphaned frontends.

Its errors concern no Ingress, so they go to logs, metrics and spans alone.
"""

import asyncio
from collections.abc import Callable

from aiogce.refs import Json, Ref
from glbc.controllers.runtime import Context
from glbc.controllers.service import standalone_groups
from glbc.engine.changes import Confirm
from glbc.engine.loop import Loop
from glbc.model.diagnostics import BadInput
from glbc.model.kinds import BACKEND_SERVICES, ENDPOINT_GROUPS, FIREWALLS, URL_MAPS, references
from glbc.model.outcomes import Sync
from glbc.model.records import NO_BACKEND, Owner, record_of
from glbc.model.stack.backends import Backends
from kubeloop.api import Key

_KEY = "garbage"
# Every pass looks at every resource, so releases that come together are taken together.
_GATHER = 0.25


class Collector:
    def __init__(self, context: Context, release: Callable[[Key], None]) -> None:
        """`release` hands an orphaned frontend to its Ingress's key."""
        self.loop = Loop("gc", self._collect, context.reporter)
        # Set while the inventory cannot be trusted to say what is garbage.
        self.suspended = False
        self._context = context
        self._backends = Backends(context)
        self._release = release
        self._clock = asyncio.get_running_loop().time
        # We cannot know what a URL map stopped using just before we started.
        self._started = self._clock()
        self._unrouted_at: dict[Ref, float] = {}
        self._orphans: set[Key] = set()
        context.changes.unpinned = self._on_unpinned
        context.inventory.listen(self._on_resource)
        context.cluster.services.listen(self._on_service)

    def nudge(self) -> None:
        self.loop.add(_KEY, _GATHER)

    def resync(self) -> None:
        self._orphans.clear()
        self.loop.add(_KEY)

    def is_needed(self, ref: Ref, owner: Owner) -> bool:
        """Whether a shared resource has a user, or an object that claims it."""
        context = self._context
        if context.members.claimants(ref) or context.changes.in_use(ref):
            return True
        if owner.kind == "Cluster":
            # An L4 controller makes this group too, and uses it only a moment later.
            theirs = not record_of(context.inventory.get(ref))
            services = context.cluster.services.values()
            return theirs and any(service.type == "LoadBalancer" for service in services)
        options = context.settings.options
        shared = owner.key in options.default_backends or owner == NO_BACKEND
        if context.members.is_unresolved(owner.key) or not (shared or options.watches(owner.key)):
            return True
        service = context.cluster.services.get(owner.key)
        if ref not in ENDPOINT_GROUPS or service is None:
            return False
        try:
            return any(want.ref.name == ref.name for want in standalone_groups(context, service))
        except BadInput:
            return True

    async def _collect(self, _: str, sync: Sync) -> None:
        context = self._context
        sync.again_in(context.settings.gc_period)
        if self.suspended:
            return
        inventory = context.inventory
        if any(
            ref in URL_MAPS and (ref in inventory.owners or inventory.get(ref) is None)
            for ref in context.changes.inherited
        ):
            sync.provisioning("URL maps", "a previous leader's write is running")
            return
        await context.members.settle()
        # Waking us only after a pause lets many finished deletes share one pass.
        sync.wake = self.nudge
        backlog, orphans = 0, set()
        for ref, owner in list(context.inventory.owners.items()):
            if owner.kind == "Ingress":
                if owner.key not in context.members and context.settings.options.watches(owner.key):
                    orphans.add(owner.key)
                    backlog += 1
            elif ref not in FIREWALLS and not self.is_needed(ref, owner):
                backlog += 1
                unrouted_for = sync.now - self._unrouted_at.get(ref, self._started)
                if ref not in BACKEND_SERVICES or not sync.within(
                    context.settings.gc_grace, unrouted_for
                ):
                    self._backends.retire(ref, owner, self._confirmer(ref, owner), sync)
        for key in orphans - self._orphans:
            self._release(key)
        self._orphans = orphans
        context.reporter.telemetry.metrics.gc_backlog.set(backlog)

    def _confirmer(self, ref: Ref, owner: Owner) -> Confirm:
        async def still_garbage() -> bool:
            await self._context.members.settle()
            return not (self.suspended or self.is_needed(ref, owner))

        return still_garbage

    def _on_resource(self, ref: Ref, old: Json | None, new: Json | None) -> None:
        before, after = references(ref, old), references(ref, new)
        if ref in URL_MAPS and new:
            # Google's proxies learn of the change late, and go on sending requests meanwhile.
            self._unrouted_at |= dict.fromkeys(before - after, self._clock())
        elif ref in BACKEND_SERVICES and new is None:
            self._unrouted_at.pop(ref, None)
        elif ref in BACKEND_SERVICES and old is None:
            self._unrouted_at[ref] = float("-inf")
        if before - after:
            self.nudge()
        elif new and old is None and (owner := self._context.inventory.owners.get(ref)):
            # Whoever asked for it may have gone while it was being created.
            members = self._context.members
            if not (owner.key in members if owner.kind == "Ingress" else members.claimants(ref)):
                self._orphans.discard(owner.key)
                self.nudge()

    def _on_unpinned(self, refs: set[Ref]) -> None:
        for owner in set(map(self._context.inventory.owners.get, refs)):
            if owner and owner.kind == "Ingress":
                self._release(owner.key)
            elif owner:
                self.nudge()

    def _on_service(self, key: Key, *_: object) -> None:
        if self._context.inventory.owned_by("Service", key):
            self.nudge()
