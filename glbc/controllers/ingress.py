"""The Ingress reconciler: one Ingress in, its own load balancer out."""

from dataclasses import replace

from aiogce.refs import Ref
from glbc.controllers.health import Health
from glbc.controllers.ingress_health import IngressHealth
from glbc.controllers.runtime import Context
from glbc.engine.ingress_status import Published, Status
from glbc.engine.loop import Loop
from glbc.model.inputs import annotations
from glbc.model.inputs.classes import never_ours
from glbc.model.inputs.objects import Ingress
from glbc.model.kinds import URL_MAPS
from glbc.model.member import Member
from glbc.model.outcomes import Sync
from glbc.model.records import record_of
from glbc.model.routes import Routes
from glbc.model.stack.frontend import Frontend
from glbc.model.stack.holdings import Pruner, inputs
from glbc.model.stack.routing import Routing
from glbc.model.types import TYPES
from kubeloop.api import Key


class Ingresses:
    def __init__(
        self, context: Context, status: Status, health: Health, reports: IngressHealth
    ) -> None:
        self.loop = Loop("ingress", self._reconcile, context.reporter)
        self._context = context
        self._status = status
        self._health = health
        self._reports = reports
        self.loop.after = reports.announcer.after_sync
        context.members.changed = self.loop.add
        context.cluster.ingresses.listen(self._on_ingress)

    def resync(self) -> None:
        held = (
            key
            for key, each in self._context.cluster.ingresses.items()
            if self._status.is_held(each)
        )
        for key in (*self._context.members, *held):
            self.loop.add(key)

    async def _reconcile(self, key: Key, sync: Sync) -> None:
        context, status = self._context, self._status
        ingress = status.current(key)
        if ingress and status.is_held(ingress):
            sync.about = [ingress.target]
        member = context.members.get(key)
        if ingress is None or member is None:
            await self._release(key, ingress, sync)
            return
        sync.about = [ingress.target]
        if context.members.incomplete(key) and not member.claim.frozen:
            return
        sync.result = "The load balancer is up to date"
        if member.claim.frozen:
            sync.invalid(member.claim.frozen)
            self._health.watch_for(key, set())
            for regional in () if context.members.incomplete(key) else (False, True):
                self._guard(ingress, member, regional, sync)
        else:
            await self._build(ingress, member, sync)

    async def _build(self, ingress: Ingress, member: Member, sync: Sync) -> None:
        context, status = self._context, self._status
        frontend = Frontend(context, ingress, member, sync)
        finalizer = frontend.finalizer(member.claim.by_class_name)
        if await status.hold(ingress, finalizer, member.claim.claimed_as):
            # The caches have moved on meanwhile, and the rest must see one moment of them.
            sync.provisioning("finalizer", "added")
            sync.wake()
            return
        for diagnostic in member.diagnostics:
            sync.invalid(frontend.review.amend(diagnostic))
        if not member.routes:
            self._health.watch_for(ingress.key, set())
        self._guard(ingress, member, not member.claim.type.regional, sync)
        published = frontend.apply(*self._route(ingress.key, member, frontend, sync))
        await status.publish(ingress, published)
        if published.ip:
            sync.result = f"The load balancer at {published.ip} is up to date"
            self._reports.report_on(ingress.key, frontend.live_routes(), member.fields)

    def _guard(self, ingress: Ingress, member: Member, regional: bool, sync: Sync) -> None:
        """Look after a frontend that is frozen, or that serves on from an earlier class.

        It takes no edit, but its backends are protected, and routes that are not safe close.
        """
        context, key = self._context, ingress.key
        types = [each for each in TYPES if each.regional == regional]
        owned = context.inventory.owned_by("Ingress", key)
        built = any(ref in URL_MAPS and bool(ref.location) == regional for ref in owned)
        for lb_type in types if built else ():
            claim, not_found = (
                replace(member.claim, type=lb_type),
                context.members.not_found(lb_type),
            )
            guarded = Member(claim, member.frontend, None, {}, not_found, (), member.unresolved)
            frontend = Frontend(context, ingress, guarded, sync)
            if frontend.live_routes():
                frontend.close(self._route(key, guarded, frontend, sync)[1])
                return
        context.members.leave(key, types[0])

    def _route(
        self, key: Key, member: Member, frontend: Frontend, sync: Sync
    ) -> tuple[Routes[Ref] | None, Routes[Ref] | None]:
        live, migrated = frontend.live_routes(), frontend.is_migrated()
        return Routing(self._context, self._health, key, member, live, migrated, sync).decide()

    async def _release(self, key: Key, ingress: Ingress | None, sync: Sync) -> None:
        """The Ingress is gone, going, or of another class now."""
        context, status = self._context, self._status
        self._reports.announcer.forget(key)
        held = ingress is not None and status.is_held(ingress)
        proven = context.inventory.owned_by("Ingress", key)
        if not context.settings.options.watches(key) or not (held or proven):
            return
        self._reports.report_on(key, None, {})
        self._health.watch_for(key, set())
        pruner = Pruner(context, key, ingress, sync)
        resources = list(filter(None, map(context.inventory.get, pruner.owned)))
        if ingress and not ingress.deleting and resources and not any(map(record_of, resources)):
            sync.invalid(never_ours(ingress))
            return
        if not (pruner.keep_proof() and pruner.give_away_named()):
            return
        done = pruner.prune(keep=set())
        if ingress is None:
            return
        url_maps = {context.identity.frontend(key, v1).url_map for v1 in (False, True)}
        if not ingress.deleting and ingress.annotations.get(annotations.URL_MAP) in url_maps:
            # Its new controller may have published an address already.
            ips = {each.get("IPAddress") or each.get("address") for each in resources}
            theirs = None if ingress.ip in ips else ingress.ip
            await status.publish(ingress, Published(theirs, {}))
            ingress = status.current(key) or ingress
        if done and held:
            await status.hold(ingress, None, None)

    def _on_ingress(self, key: Key, old: Ingress | None, new: Ingress | None) -> None:
        """A change to its plan arrives by another way. This catches all else that matters."""
        held = any(each and self._status.is_held(each) for each in (old, new))
        if not held and key not in self._context.members:
            return
        if old and new and (inputs(old), old.finalizers) == (inputs(new), new.finalizers):
            if Published.on(old) == Published.on(new) or self._status.is_own_write(new):
                return
        if old and new and old.spec != new.spec:
            self._context.changes.forgive(self.loop.waker(key))
        self.loop.add(key)
