"""The firewall reconciler: one rule that opens what all backends together need.

Each backend's part is worked out on its own, so that a fault in one shuts out no other.
"""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from aiogce.errors import CloudError
from aiogce.refs import GLOBAL, Json, Ref
from glbc.controllers.firewall.node_tags import NodeTags, find_tags
from glbc.controllers.firewall.warnings import Findings, FirewallWarnings, Need
from glbc.controllers.runtime import Context
from glbc.engine.loop import Loop
from glbc.model.identity import node_port_of
from glbc.model.inputs.objects import Slice
from glbc.model.kinds import BACKEND_SERVICES, FIREWALLS, FORWARDING_RULES, HEALTH_CHECKS, linked
from glbc.model.member import Backend
from glbc.model.outcomes import Outcome, Sync
from glbc.model.records import CLUSTER, NO_BACKEND, Owner, Record
from glbc.model.resources.backend_service import groups_of
from glbc.model.resources.firewall import PORTS, Firewall, Opening
from glbc.model.resources.health_check import read_check
from kubeloop.api import Key

log = logging.getLogger(__name__)

_PROXY_ONLY = ("REGIONAL_MANAGED_PROXY", "INTERNAL_HTTPS_LOAD_BALANCER")
# Every sync looks at every backend, so changes that come together are taken together.
_GATHER = 0.5
_SUBNET_RETRY = 60.0


def is_needed(context: Context) -> bool:
    """Whether any backend, wanted or only still there, has pods to be reached."""
    return bool(_built(context) or context.members.services() - {NO_BACKEND.key})


def _built(context: Context) -> list[tuple[Ref, Owner]]:
    inventory = context.inventory
    owners = ((ref, inventory.owners.get(ref)) for ref in inventory.of_kind(BACKEND_SERVICES))
    return [(ref, owner) for ref, owner in owners if owner and owner != NO_BACKEND]


def _joined(one: Need, other: Need) -> Need:
    return replace(one, ports=one.ports | other.ports, complete=one.complete and other.complete)


class FirewallRule:
    def __init__(self, context: Context) -> None:
        self.loop = Loop("firewall", self._reconcile, context.reporter)
        self._context = context
        host = context.site.network_ref.project
        self._ref = Ref(host, GLOBAL, FIREWALLS.name, context.identity.firewall)
        self._proxy_ranges: frozenset[str] = frozenset()
        self._proxy_ranges_fresh = False
        self._last_ports: dict[Ref, frozenset[str]] = {}
        self.warnings = FirewallWarnings(context, self._ref)
        context.cluster.nodes.listen(lambda *_: self.touch())
        context.cluster.slices.listen(self._on_slice)
        context.inventory.listen(self._on_resource)

    def touch(self, delay: float = _GATHER) -> None:
        if self._context.settings.manage_firewall:
            self.loop.add(self._ref.name, delay)

    def tidy(self, delay: float) -> None:
        """For a change that can only close ports. The more backends a sync has, the rarer it is."""
        self.touch(max(delay, len(self._context.inventory.of_kind(BACKEND_SERVICES)) / 20))

    def resync(self) -> None:
        # It is read on its own: in a Shared VPC we may well not be allowed to.
        self._context.inventory.unsure.add(self._ref)
        self._proxy_ranges_fresh = False
        self.touch(0)

    async def _reconcile(self, _: str, sync: Sync) -> None:
        context = self._context
        await context.members.settle()
        tags, subnet_trouble = await self._look_up(sync)
        await context.members.settle()
        if not is_needed(context):
            if self._ref in context.inventory.owners or self._ref in context.inventory.unsure:
                context.changes.remove(self._ref, CLUSTER, self._is_unused, sync)
            return

        needs = {
            ref: self._guarded(ref, partial(self._needs, backend), sync)
            for ref, backend in self._backends().items()
            if backend.port
        }
        kept = {
            ref: self._guarded(ref, partial(self._keeps, ref, owner), sync)
            for ref, owner in _built(context)
        }
        every = needs | {ref: _joined(each, needs.get(ref, each)) for ref, each in kept.items()}
        opening = Opening.union(map(self._opening, (*needs.values(), *kept.values())))
        present = Opening.of(context.inventory.get(self._ref) if self._is_ours() else None)
        # What cannot be told just now must not be closed.
        held = Opening(
            present.sources if subnet_trouble else frozenset(),
            self._held_ports(every, present.ports - opening.ports),
            present.tags if tags.missed or not tags.found else frozenset(),
        )
        opening = Opening.union([opening, held, Opening(tags=tags.found)])
        want = trouble = None
        if opening.complete:
            record, network = Record(context.identity, CLUSTER), context.site.network_ref
            # Until the rule has been read, `held` may lack some of what it has to keep.
            doubts = subnet_trouble or tags.missed or not all(n.complete for n in every.values())
            unread = self._ref in context.inventory.unsure
            only_add = bool(context.settings.options.namespace or (doubts and unread))
            want = Firewall(self._ref, record, network, opening, only_add)
            trouble = context.changes.ensure(want, sync)
        unknown_subnet = None if self._proxy_ranges else subnet_trouble
        await self.warnings.tell(Findings(needs, tags, unknown_subnet, want, trouble), sync)

    def _backends(self) -> dict[Ref, Backend]:
        members = self._context.members
        return {each.ref: each for key in members for each in members.backends(key)}

    async def _look_up(self, sync: Sync) -> tuple[NodeTags, Outcome | None]:
        """The target tags and the proxy-only subnet, if there is any backend to need them."""
        services = [*self._backends(), *(ref for ref, _ in _built(self._context))]
        tags = await find_tags(self._context, sync) if services else NodeTags()
        try:
            if not self._proxy_ranges_fresh and any(ref.scope != GLOBAL for ref in services):
                self._proxy_ranges = await self._find_proxy_ranges()
                self._proxy_ranges_fresh = bool(self._proxy_ranges)
                if not self._proxy_ranges:
                    sync.again_in(_SUBNET_RETRY)
        except CloudError as error:
            return tags, sync.failed("proxy-only subnet", error)
        return tags, None

    async def _find_proxy_ranges(self) -> frozenset[str]:
        site = self._context.site
        subnets = await self._context.compute.items(site.subnetwork_ref._replace(name=""))
        return frozenset(
            subnet["ipCidrRange"]
            for subnet in subnets
            if subnet.get("purpose") in _PROXY_ONLY
            and subnet.get("role") == "ACTIVE"
            and linked(subnet, "network") == site.network_ref
        )

    def _guarded(self, ref: Ref, work_out: Callable[[], Need], sync: Sync) -> Need:
        try:
            return work_out()
        except Exception as error:
            log.exception("cannot tell what %s needs of the firewall", ref)
            bug = CloudError(f"internal error ({type(error).__name__}); see the log")
            return Need(complete=False, fault=sync.failed(f"firewall ports of {ref.name}", bug))

    def _needs(self, backend: Backend) -> Need:
        checked = backend.health_check.ports if backend.health_check else set()
        if backend.service.node_port or not backend.port:
            return self._need(backend.ref, checked, backend.service.node_port)
        serving = self._context.cluster.target_ports(backend.key, backend.port)
        # A named port has no number while its Service has no pods, but they will be back.
        return replace(self._need(backend.ref, checked | serving), complete=bool(serving))

    def _keeps(self, ref: Ref, owner: Owner) -> Need:
        """What a backend service needs as it stands, wanted or not: traffic may still reach it."""
        context = self._context
        check = context.inventory.get(HEALTH_CHECKS.beside(ref))
        ports = {read_check(check)["port"]} - {0} if check else set()
        if not owner.port:
            return self._need(ref, ports, node_port_of(ref.name))
        service = context.cluster.services.get(owner.key)
        if service and (port := service.port(owner.port)):
            ports |= context.cluster.target_ports(owner.key, port)
        groups = filter(context.inventory.owners.get, groups_of(context.inventory.get(ref)))
        members = list(map(context.groups.of, groups))
        ports |= {member.port for each in members for member in each or ()}
        # Endpoints that are yet to be listed may be on a port that the Service has left.
        return replace(self._need(ref, ports), complete=None not in members)

    def _need(self, ref: Ref, ports: Iterable[int], node_port: int = 0) -> Need:
        sources = frozenset(self._context.settings.options.health_check_ranges)
        asked = {*ports, node_port} - {0}
        # Google refuses a whole rule for one number that is no port.
        valid = {port for port in asked if port in PORTS}
        return Need(
            sources if ref.scope == GLOBAL else sources | self._proxy_ranges,
            frozenset(map(str, valid)),
            node_port,
            frozenset(asked - valid),
        )

    def _opening(self, need: Need) -> Opening:
        """The whole range of node ports is opened at once, so that the next costs no write."""
        if not need.node_port:
            return Opening(need.sources, need.ports)
        ranges = Opening(ports=frozenset(self._context.settings.options.node_port_ranges))
        own = frozenset([str(need.node_port)])
        inside = own if ranges.covers(Opening(ports=own)) else frozenset()
        return Opening(need.sources, need.ports - inside | ranges.ports)

    def _held_ports(self, needs: dict[Ref, Need], unexplained: frozenset[str]) -> frozenset[str]:
        """A backend whose ports are unknown keeps those that it had, and no other backend's.

        If they were never known, as after a restart, they may be any that no other explains.
        """
        last, guess = self._last_ports, frozenset(filter(str.isdigit, unexplained))
        unread = self._ref in self._context.inventory.unsure
        self._last_ports = {
            ref: need.ports if need.complete else last.get(ref, guess)
            for ref, need in needs.items()
            if need.complete or ref in last or not unread
        }
        unknown = (ref for ref, need in needs.items() if not need.complete)
        return frozenset(port for ref in unknown for port in self._last_ports.get(ref, guess))

    def _is_ours(self) -> bool:
        return self._ref in self._context.inventory.owners

    async def _is_unused(self) -> bool:
        await self._context.members.settle()
        return not is_needed(self._context)

    def _on_slice(self, _: Key, old: Slice | None, new: Slice | None) -> None:
        either = new or old
        if either and (old and old.ports) != (new and new.ports):
            if self._context.members.uses(either.service):
                self.touch()

    def _on_resource(self, ref: Ref, old: Json | None, new: Json | None) -> None:
        # A regional rule that has just been created shows that the proxy-only subnet exists.
        regional_rule = ref in FORWARDING_RULES and ref.scope != GLOBAL
        if regional_rule:
            self.touch()
        elif ref in BACKEND_SERVICES or ref in HEALTH_CHECKS:
            self.tidy(_GATHER)
