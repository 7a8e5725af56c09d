"""All the reconcilers, how they wake each other, and the drift pass that wakes them all."""

import asyncio
import logging
from typing import Any

from aiogce.errors import CloudError, Unavailable
from aiogce.refs import Json, Ref
from glbc.controllers.firewall.rule import FirewallRule
from glbc.controllers.gc import Collector
from glbc.controllers.health import Health
from glbc.controllers.ingress import Ingresses
from glbc.controllers.ingress_health import IngressHealth
from glbc.controllers.instance_groups import InstanceGroups
from glbc.controllers.pod import Pods
from glbc.controllers.runtime import Context
from glbc.controllers.service import Services
from glbc.controllers.service_negs import ServiceNegs
from glbc.engine.ingress_status import Status
from glbc.engine.loop import Loop
from glbc.model.kinds import INSTANCE_GROUPS
from glbc.model.outcomes import Sync
from kubeloop.api import Key

log = logging.getLogger(__name__)

LISTING_RETRY = 10.0
# The share of the sync period that a drift pass has to read and repair in.
_REPAIR_SHARE = 0.1
_PORTS_SETTLE = 5.0


class Reconcilers:
    def __init__(self, context: Context) -> None:
        """The caches and the inventory must be filled."""
        self._context = context
        self._resynced_at = 0.0
        status = Status(context)
        self._firewall = FirewallRule(context)
        self._health = Health(context)
        reports = IngressHealth(context, self._health, status, self._firewall.warnings.has_told)
        self._ingresses = Ingresses(context, status, self._health, reports)
        self._endpoints = Services(context)
        self._endpoints.overdue = reports.note_overdue
        self._readiness = Pods(context)
        self._groups = InstanceGroups(context)
        self._service_negs = ServiceNegs(context)
        self.collector = Collector(context, self._ingresses.loop.add)
        self._drift = Loop("drift", self._look_for_drift, context.reporter)
        self.loops: list[Loop[Any]] = [
            self._ingresses.loop,
            self._endpoints.loop,
            self._readiness.loop,
            self._groups.loop,
            self._firewall.loop,
            self._service_negs.loop,
            self._health.loop,
            reports.loop,
            self.collector.loop,
            self._drift,
        ]
        context.members.backends_changed = self._on_backends
        context.groups.changed = self._on_members
        context.inventory.listen(self._on_resource)

    async def run(self) -> None:
        await self._context.members.settle()
        partial = bool(self._context.inventory.silent_zones)
        try:
            self._resync(spread=0)
        except Exception:
            log.exception("cannot begin with every key; the drift pass will try again")
            partial = True
        self.collector.suspended = partial
        self._drift.add("inventory", LISTING_RETRY if partial else self._drift_period())
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._context.members.run())
            for loop in self.loops:
                tasks.create_task(loop.queue.run())

    def _drift_period(self) -> float:
        return self._context.settings.sync_period * (1 - _REPAIR_SHARE)

    async def _look_for_drift(self, _: str, sync: Sync) -> None:
        context = self._context
        try:
            await context.inventory.load()
        except CloudError as error:
            self.collector.suspended = True
            sync.failed("listing", error)
            sync.again_in(LISTING_RETRY)
            return
        rivals = context.inventory.rivals()
        if rivals:
            log.error("collecting no garbage: another cluster with our UID built %s", rivals[0])
        silent = sorted(context.inventory.silent_zones)
        self.collector.suspended = bool(rivals or silent)
        if silent:
            # The rest is served as ever, but these frequent listings are not each a drift pass.
            sync.failed("listing", Unavailable(f"no answer from {', '.join(silent)}"))
            sync.again_in(LISTING_RETRY)
            if sync.now - self._resynced_at < self._drift_period():
                return
        context.groups.expire()
        context.changes.forget_abandoned()
        self._resync(spread=context.settings.sync_period * _REPAIR_SHARE / 2)
        sync.again_in(self._drift_period())

    def _resync(self, spread: float) -> None:
        self._resynced_at = asyncio.get_running_loop().time()
        self._service_negs.resync()
        self._endpoints.resync(spread)
        for each in (
            self._ingresses,
            self._readiness,
            self._groups,
            self._firewall,
            self._health,
            self.collector,
        ):
            each.resync()

    def _on_backends(self, services: set[Key]) -> None:
        for service in services:
            self._endpoints.touch(service)
        self._groups.resync()
        self._firewall.touch()
        self.collector.nudge()

    def _on_members(self, group: Ref) -> None:
        self._health.members_changed(group)
        self._firewall.tidy(_PORTS_SETTLE)
        if group in INSTANCE_GROUPS:
            self._groups.resync()
        elif owner := self._context.inventory.owners.get(group):
            self._endpoints.touch(owner.key)

    def _on_resource(self, ref: Ref, old: Json | None, new: Json | None) -> None:
        """One key's read may find that a resource which others rely on has vanished."""
        if new is None:
            for key in self._context.members.claimants(ref):
                self._ingresses.loop.add(key)
