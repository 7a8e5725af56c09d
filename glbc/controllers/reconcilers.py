"""All the reconcilers, how they wake each other, and the drift pass that wakes them all."""

import asyncio
import logging

from aiogce.errors import CloudError, Unavailable
from aiogce.refs import Json, Ref
from glbc.controllers.firewall.needs import Needs
from glbc.controllers.firewall.rule import FirewallRule
from glbc.controllers.firewall.warnings import FirewallWarnings
from glbc.controllers.gc import Collector
from glbc.controllers.health import Health
from glbc.controllers.ingress import Ingresses
from glbc.controllers.ingress_health import IngressHealth
from glbc.controllers.instance_groups import InstanceGroups
from glbc.controllers.pod import Pods
from glbc.controllers.runtime import Runtime
from glbc.controllers.service import Services
from glbc.controllers.service_negs import ServiceNegs, adopt_recorded_groups
from glbc.engine.ingress_status import Status
from glbc.engine.loop import Loop, Reporter
from glbc.engine.sync import Sync
from glbc.model.kinds import INSTANCE_GROUPS
from glbc.model.stack.values import Stack
from kubeloop.api import Key

log = logging.getLogger(__name__)

LISTING_RETRY = 10.0
# The share of the sync period that a drift pass has to read and repair in.
_REPAIR_SHARE = 0.1
_PORTS_SETTLE = 5.0


class Reconcilers:
    def __init__(self, runtime: Runtime, reporter: Reporter) -> None:
        """The caches and the inventory must be filled."""
        self._runtime = runtime
        self._period = runtime.settings.sync_period * (1 - _REPAIR_SHARE)
        self._resynced_at = 0.0
        settings, identity, live = runtime.settings, runtime.identity, runtime.live
        cluster, members, inventory = runtime.cluster, runtime.members, runtime.inventory
        changes, groups, probing = runtime.changes, runtime.groups, runtime.probing
        status = Status(cluster)

        warnings = FirewallWarnings(members, inventory, runtime.instances, reporter)
        needs = Needs(settings.options, cluster, inventory, groups)
        self._firewall = FirewallRule(settings, live, members, changes, needs, warnings, reporter)
        self._health = Health(
            settings.sync_period, live.health, cluster, inventory, groups, reporter
        )
        reports = IngressHealth(
            live, cluster, groups, self._health, status, warnings.has_told, reporter
        )
        self._ingresses = Ingresses(
            identity, live, members, runtime.applier, status, reports, self._watch, reporter
        )
        self._services = Services(
            settings, live, members, inventory, changes, groups, probing, reporter
        )
        self._pods = Pods(settings.readiness_gate, live, members, groups, probing, reporter)
        self._groups = InstanceGroups(
            settings.max_group_size, members, inventory, changes, groups, reporter
        )
        self._service_negs = ServiceNegs(settings.options, cluster, reporter)
        self._collector = Collector(
            settings, live, members, runtime.applier, self._ingresses.touch, reporter
        )
        self._drift = Loop("drift", self._look_for_drift, reporter)
        self._reports = reports.loop
        self._others = (
            self._ingresses,
            self._pods,
            self._groups,
            self._firewall,
            self._health,
            self._collector,
        )

        self._services.overdue = reports.note_overdue
        self._health.wake = self._ingresses.loop.add
        members.backends_changed = self._on_backends
        groups.changed = self._on_group
        inventory.listen(self._on_resource)

    async def run(self) -> None:
        await self._runtime.members.settle()
        partial = bool(self._runtime.inventory.silent_zones)
        try:
            self._resync(spread=0)
        except Exception:
            log.exception("cannot begin with every key; the drift pass will try again")
            partial = True
        self._collector.suspended = partial
        self._drift.add("inventory", LISTING_RETRY if partial else self._period)
        loops = [each.loop for each in (*self._others, self._services, self._service_negs)]
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._runtime.members.run())
            for loop in (*loops, self._reports, self._drift):
                tasks.create_task(loop.queue.run())

    async def _look_for_drift(self, _: str, sync: Sync) -> None:
        runtime, inventory = self._runtime, self._runtime.inventory
        try:
            await inventory.load()
        except CloudError as error:
            self._collector.suspended = True
            sync.failed("listing", error)
            sync.again_in(LISTING_RETRY)
            return
        if rivals := inventory.rivals():
            log.error("collecting no garbage: another cluster with our UID built %s", rivals[0])
        silent = sorted(inventory.silent_zones)
        self._collector.suspended = bool(rivals or silent)
        if silent:
            # Other zones are still served, but these quick retries must not each resync every key.
            sync.failed("listing", Unavailable(f"no answer from {', '.join(silent)}"))
            sync.again_in(LISTING_RETRY)
            if sync.now - self._resynced_at < self._period:
                return
        runtime.groups.expire()
        runtime.changes.forget_abandoned()
        self._resync(spread=runtime.settings.sync_period * _REPAIR_SHARE / 2)
        sync.again_in(self._period)

    def _resync(self, spread: float) -> None:
        self._resynced_at = asyncio.get_running_loop().time()
        adopt_recorded_groups(self._runtime.cluster, self._runtime.inventory)
        self._service_negs.resync()
        self._services.resync(spread)
        for each in self._others:
            each.resync()

    def _watch(self, stack: Stack, sync: Sync) -> None:
        """Keep current the readings that a Stack rests on."""
        self._health.watch_for(stack.key, stack.awaited, stack.doubted)
        self._runtime.probing.note_settled(stack, sync)
        for policy in stack.policies:
            self._runtime.policies.refresh(policy, sync.wake)

    def _on_backends(self, services: set[Key]) -> None:
        for service in services:
            self._services.touch(service)
        self._groups.resync()
        self._firewall.touch()
        self._collector.nudge()

    def _on_group(self, group: Ref) -> None:
        self._health.members_changed(group)
        self._firewall.tidy(_PORTS_SETTLE)
        if group in INSTANCE_GROUPS:
            self._groups.resync()
        elif owner := self._runtime.inventory.owners.get(group):
            self._services.touch(owner.key)

    def _on_resource(self, ref: Ref, old: Json | None, new: Json | None) -> None:
        """Wake a resource's claimants when another key's read finds that it has vanished."""
        for key in self._runtime.members.claimants(ref) if new is None else ():
            self._ingresses.touch(key)
