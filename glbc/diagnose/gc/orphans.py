"""`glbc gc`: finds what the controller's rules call garbage, and deletes it on request.

The list is a rehearsal of the deletion, so the two cannot differ in what they take, or in order.
"""

import asyncio
import contextlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial

from aiogce import client
from aiogce.errors import Denied
from aiogce.refs import GLOBAL, Ref
from glbc.controllers import takeover
from glbc.controllers.firewall import rule
from glbc.controllers.gc import Collector
from glbc.controllers.runtime import Context
from glbc.controllers.service_negs import ServiceNegs
from glbc.diagnose.dry_run import DryRun
from glbc.diagnose.gc.deleted_cluster import DeletedCluster, refuse_living
from glbc.diagnose.readonly import ReadOnlyCluster
from glbc.diagnose.screen import Screen, count
from glbc.diagnose.snapshot import snapshot
from glbc.errors import SetupError
from glbc.model.inputs.objects import Ingress
from glbc.model.kinds import BACKEND_SERVICES, FIREWALLS, URL_MAPS
from glbc.model.outcomes import Sync
from glbc.model.records import CLUSTER, NO_BACKEND, Owner, record_of
from glbc.model.site import Site
from glbc.model.stack.backends import Backends
from glbc.model.stack.holdings import Pruner
from glbc.settings import Settings
from kubeloop import api
from kubeloop.api import Key

# How long to go on while the cloud says "not ready" and nothing gets deleted.
_PATIENCE = 900.0


@dataclass(frozen=True)
class Orphan:
    project: str
    resource: str
    owner: str
    why: str


@dataclass
class Garbage:
    project: str
    cluster_uid: str
    orphans: list[Orphan]  # each before those that it uses
    deleted: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


async def find(
    settings: Settings, site: Site, kube: api.Transport, cloud: client.Transport
) -> Garbage:
    dry_run = DryRun(settings, kube, cloud)
    async with snapshot(dry_run.settings, site, dry_run.cluster, dry_run.cloud) as context:
        sweep = await _Sweep.prepared(context, isinstance(kube, DeletedCluster))
        with dry_run.without_waits():
            errors = await sweep.run(lambda _: True, lambda _: None)
        return Garbage(site.project, context.identity.uid, sweep.deleted, errors=errors)


async def delete(
    garbage: Garbage,
    settings: Settings,
    site: Site,
    kube: api.Transport,
    cloud: client.Transport,
    tell: Callable[[str], None] = lambda _: None,
) -> None:
    """Delete those of the listed orphans that a fresh look still finds to be orphans."""
    listed = {(each.project, each.resource) for each in garbage.orphans}
    async with snapshot(settings, site, ReadOnlyCluster(kube), cloud) as context:
        sweep = await _Sweep.prepared(context, isinstance(kube, DeletedCluster))
        garbage.errors = await sweep.run(lambda ref: (ref.project, str(ref)) in listed, tell)
    garbage.deleted = [each.resource for each in sweep.deleted]
    garbage.kept = [
        each.resource for each in garbage.orphans if each.resource not in garbage.deleted
    ]


class _Sweep:
    def __init__(self, context: Context, vanished: bool) -> None:
        self.deleted: list[Orphan] = []
        self._context = context
        self._inventory = context.inventory
        self._vanished = vanished
        self._collector = Collector(context, lambda _: None)
        host = context.site.network_ref.project
        self._firewall = Ref(host, GLOBAL, FIREWALLS.name, context.identity.firewall)
        self._asked: dict[Ref, Orphan] = {}
        self._clock = asyncio.get_running_loop().time
        self._routes_settled = self._clock()
        # A live URL map may have let go of one of these a moment ago, unknown to Google's proxies.
        self._cooling = {
            ref
            for ref in self._inventory.of_kind(BACKEND_SERVICES)
            if ref not in self._inventory.users and any(context.cluster.ingresses)
        }

    @classmethod
    async def prepared(cls, context: Context, vanished: bool) -> "_Sweep":
        if vanished:
            await refuse_living(context)
        if silent := sorted(context.inventory.silent_zones):
            raise SetupError(
                f"zone {silent[0]} does not answer, so garbage cannot be told; try later"
            )
        await takeover.refuse_rivals(context)
        ServiceNegs(context).resync()
        sweep = cls(context, vanished)
        if context.settings.manage_firewall:
            with contextlib.suppress(Denied):  # In a Shared VPC it is for others to delete.
                await context.inventory.reread(sweep._firewall)
        return sweep

    async def run(self, allowed: Callable[[Ref], bool], tell: Callable[[str], None]) -> list[str]:
        """Returns what stood in the way."""
        woken, progressed = asyncio.Event(), self._clock()

        def on_resource(ref: Ref, _: object, new: object) -> None:
            nonlocal progressed
            if new is None and ref in self._asked:
                progressed = self._clock()
                self.deleted.append(self._asked.pop(ref))
                tell(f"deleted {ref}")

        self._inventory.listen(on_resource)
        told: set[str] = set()
        while True:
            await self._context.members.settle()
            woken.clear()
            sync = Sync(woken.set, self._clock(), {})
            self._take_frontends(allowed, sync)
            self._take_shared(allowed, sync)
            if (grace := sync.outcomes.get("grace")) and grace.subject not in told:
                told.add(grace.subject)
                tell(grace.message)
            outcomes = sync.outcomes.values()
            if not any(each.waiting for each in outcomes) or sync.now - progressed > _PATIENCE:
                return sorted(each.message for each in outcomes)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(woken.wait(), 1)

    def _take_frontends(self, allowed: Callable[[Ref], bool], sync: Sync) -> None:
        context = self._context
        keys = {owner.key for owner in self._inventory.owners.values() if owner.kind == "Ingress"}
        for key in sorted(keys):
            if key in context.members or not context.settings.options.watches(key):
                continue
            ingress = context.cluster.ingresses.get(key)
            pruner = Pruner(context, key, ingress, sync)
            doomed = set(filter(allowed, pruner.owned))
            if doomed and (why := self._abandoned(key, ingress, doomed)):
                for ref in doomed:
                    self._note(ref, Owner("Ingress", key), why)
                if pruner.keep_proof() and pruner.give_away_named():
                    pruner.prune(keep=pruner.owned - doomed)

    def _abandoned(self, key: Key, ingress: Ingress | None, owned: Collection[Ref]) -> str | None:
        if ingress is None:
            return f"Ingress {key} no longer exists"
        if ingress.deleting:
            return f"Ingress {key} is being deleted"
        # A controller with other flags than ours may be serving it. If not, that one releases it.
        held = self._context.identity.mode.holds(ingress)
        if held or not any(record_of(self._inventory.get(ref)) for ref in owned):
            return None
        return f"Ingress {key} has another class now"

    def _take_shared(self, allowed: Callable[[Ref], bool], sync: Sync) -> None:
        context, backends = self._context, Backends(self._context)
        grace = context.settings.gc_grace
        # An update that reads as done may yet fail, and so need the backends that it drops.
        updates = self._inventory.owners.keys() & context.changes.inherited
        rerouting = any(ref in URL_MAPS for ref in updates)
        if rerouting:
            self._routes_settled = sync.now
        for ref, owner in sorted(self._inventory.owners.items()):
            if owner.kind == "Ingress" or not allowed(ref) or self._is_needed(ref, owner):
                continue
            if rerouting:
                sync.provisioning("URL maps", "an update is running")
                continue
            if ref in self._cooling and sync.within(grace, sync.now - self._routes_settled):
                sync.provisioning("grace", f"waiting {grace:g} s, in case a route was just removed")
                continue
            self._note(ref, owner, self._unused(owner))
            backends.retire(ref, owner, partial(self._is_still_garbage, ref, owner), sync)

    def _is_needed(self, ref: Ref, owner: Owner) -> bool:
        if ref == self._firewall:
            return rule.is_needed(self._context)
        return self._collector.is_needed(ref, owner) or self._may_stand_in(owner)

    def _may_stand_in(self, owner: Owner) -> bool:
        """The controller claims a 404 backend for as long as another backend cannot serve."""
        members, options = self._context.members, self._context.settings.options
        return owner.key in (*options.default_backends, NO_BACKEND.key) and any(
            backend.diagnostics or backend.ref not in self._inventory.users
            for key in members
            for backend in members.backends(key)
        )

    async def _is_still_garbage(self, ref: Ref, owner: Owner) -> bool:
        await self._context.members.settle()
        return not self._is_needed(ref, owner)

    def _unused(self, owner: Owner) -> str:
        if owner in (CLUSTER, NO_BACKEND):
            return "no load balancer uses it"
        if owner.key not in self._context.cluster.services:
            return f"Service {owner.key} no longer exists"
        return "no Ingress or annotation asks for it any more"

    def _note(self, ref: Ref, owner: Owner, why: str) -> None:
        why = "the cluster no longer exists" if self._vanished else why
        self._asked[ref] = Orphan(ref.project, str(ref), str(owner), why)


def show(garbage: Garbage, screen: Screen) -> None:
    rows = ((each.resource, (each.owner, "dim"), each.why) for each in garbage.orphans)
    screen.table(rows, ("RESOURCE", "BUILT FOR", "WHY IT IS AN ORPHAN"))
    _show_errors(garbage, screen)
    found = count(len(garbage.orphans), "orphan") if garbage.orphans else "No orphans"
    screen.line((f"{found} of cluster {garbage.cluster_uid} in project {garbage.project}.", "bold"))


def show_outcome(garbage: Garbage, screen: Screen) -> None:
    for resource in garbage.kept:
        screen.line(("kept ", "yellow"), resource)
    _show_errors(garbage, screen)
    summary = f"Deleted {len(garbage.deleted)} of {len(garbage.orphans)}."
    needed = garbage.kept and not garbage.errors
    screen.line((summary, "bold"), " The rest are no longer orphans." if needed else "")


def _show_errors(garbage: Garbage, screen: Screen) -> None:
    for error in garbage.errors:
        screen.line(("error", "bold red"), f": {error}")
