"""The firewall reconciler: one rule that opens what all backends together need."""

from collections.abc import Iterable

from aiogce.errors import CloudError, Denied
from aiogce.refs import GLOBAL, Json, Ref
from glbc.model import annotations
from glbc.model.identity import node_port_of
from glbc.model.objects import Ingress, Slice
from glbc.model.plan import Backend
from glbc.model.stamps import CLUSTER, NO_BACKEND, Owner, Stamp
from glbc.model.wants.backend_service import groups_of
from glbc.model.wants.base import linked
from glbc.model.wants.firewall import Firewall, Opening
from glbc.model.wants.health_check import read_check
from glbc.sync.context import Context
from glbc.sync.loop import Loop
from glbc.sync.outcomes import Collision, Outcome, State, Sync
from kubeloop.api import Key

_PROXY_ONLY = ("REGIONAL_MANAGED_PROXY", "INTERNAL_HTTPS_LOAD_BALANCER")
# Every sync looks at every backend, so changes that come together are taken together.
_GATHER = 0.5
_SUBNET_RETRY = 60.0


def is_needed(context: Context) -> bool:
    """Whether any backend, wanted or only still there, has pods to be reached."""
    return bool(_built(context) or context.plans.services() - {NO_BACKEND.key})


def _built(context: Context) -> list[tuple[Ref, Owner]]:
    inventory = context.inventory
    owners = ((ref, inventory.owners.get(ref)) for ref in inventory.of_kind("backendServices"))
    return [(ref, owner) for ref, owner in owners if owner and owner != NO_BACKEND]


class FirewallRule:
    def __init__(self, context: Context) -> None:
        self.loop = Loop("firewall", self._reconcile, context.reporter)
        self._context = context
        host = context.site.network_ref.project
        self._ref = Ref(host, GLOBAL, "firewalls", context.identity.firewall)
        self._proxy_ranges: frozenset[str] = frozenset()
        self._proxy_ranges_fresh = False
        self._told: dict[str, str] = {}
        context.cluster.nodes.listen(lambda *_: self.touch())
        context.cluster.slices.listen(self._on_slice)
        context.inventory.listen(self._on_resource)

    def touch(self, delay: float = _GATHER) -> None:
        if self._context.settings.manage_firewall:
            self.loop.add(self._ref.name, delay)

    def resync(self) -> None:
        # It is read on its own: in a Shared VPC we may well not be allowed to.
        self._context.inventory.unsure.add(self._ref)
        self._proxy_ranges_fresh = False
        self.touch(0)

    async def _reconcile(self, _: str, sync: Sync) -> None:
        context = self._context
        tags, trouble = await self._look_up(sync)
        await context.plans.settle()
        needs = {key: self._needs(context.plans.backends(key), tags) for key in context.plans}
        built = _built(context)
        if not is_needed(context):
            if self._ref in context.inventory.owners or self._ref in context.inventory.unsure:
                context.changes.remove(self._ref, CLUSTER, self._is_unused, sync)
            return

        opening = Opening.union([*needs.values(), *(self._keeps(*each, tags) for each in built)])
        current = context.inventory.get(self._ref)
        # What cannot be told just now must not be closed.
        only_add = bool(context.settings.options.namespace or trouble or not tags)
        present = Opening.of(current if self._is_ours() else None)
        if only_add:
            opening = Opening.union([opening, present])
        elif self._has_unknown_ports():
            opening = Opening.union(
                [opening, Opening(ports=frozenset(filter(str.isdigit, present.ports)))]
            )
        want = None
        if opening.complete:
            stamp, network = Stamp(context.identity, CLUSTER), context.site.network_ref
            want = Firewall(self._ref, stamp, network, opening, only_add)
            trouble = context.changes.ensure(want, sync) or trouble
        if trouble and trouble.state is State.FAILED:
            self._report(trouble, want, needs, sync)

    async def _look_up(self, sync: Sync) -> tuple[frozenset[str], Outcome | None]:
        """The target tags and the proxy-only subnet, if there is any backend to need them."""
        context, tags, trouble = self._context, frozenset[str](), None
        backends = [each for key in context.plans for each in context.plans.backends(key)]
        services = [*(each.ref for each in backends), *(ref for ref, _ in _built(context))]
        try:
            if services:
                nodes = [node for node in context.cluster.nodes.values() if node.worker]
                tags = await context.instances.tags(nodes)
        except CloudError as error:
            trouble = sync.failed("node tags", error)
        try:
            if not self._proxy_ranges_fresh and any(ref.scope != GLOBAL for ref in services):
                self._proxy_ranges = await self._find_proxy_ranges()
                self._proxy_ranges_fresh = bool(self._proxy_ranges)
                if not self._proxy_ranges:
                    sync.again_in(_SUBNET_RETRY)
        except CloudError as error:
            trouble = sync.failed("proxy-only subnet", error)
        return tags, trouble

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

    def _needs(self, backends: list[Backend], tags: frozenset[str]) -> Opening:
        openings = []
        for backend in backends:
            if backend.port:
                ports = {*(backend.health_check.ports if backend.health_check else ())}
                if not backend.service.node_port:
                    ports |= self._context.cluster.target_ports(backend.key, backend.port)
                openings.append(self._opening(backend.ref, ports, backend.service.node_port, tags))
        return Opening.union(openings)

    def _keeps(self, ref: Ref, owner: Owner, tags: frozenset[str]) -> Opening:
        """What a backend service needs as it stands, wanted or not: traffic may still reach it."""
        context = self._context
        check = context.inventory.get(ref.sibling("healthChecks"))
        ports = {read_check(check)["port"]} - {0} if check else set()
        if not owner.port:
            node_port = node_port_of(ref.name)
            return self._opening(ref, ports - {node_port}, node_port, tags)
        service = context.cluster.services.get(owner.key)
        if service and (port := service.port(owner.port)):
            ports |= context.cluster.target_ports(owner.key, port)
        groups = filter(context.inventory.owners.get, groups_of(context.inventory.get(ref)))
        ports |= {member.port for group in groups for member in context.members.of(group) or ()}
        return self._opening(ref, ports, 0, tags)

    def _opening(
        self, ref: Ref, ports: Iterable[int], node_port: int, tags: frozenset[str]
    ) -> Opening:
        options = self._context.settings.options
        sources = frozenset(options.health_check_ranges)
        opened = frozenset(map(str, ports))
        if node_port:
            opened |= frozenset(options.node_port_ranges)
            if not Opening(ports=opened).covers(Opening(ports=frozenset([str(node_port)]))):
                opened |= {str(node_port)}
        return Opening(
            sources if ref.scope == GLOBAL else sources | self._proxy_ranges, opened, tags
        )

    def _has_unknown_ports(self) -> bool:
        """A named port has no number while its Service has no pods, but they will be back."""
        plans, cluster = self._context.plans, self._context.cluster
        backends = (each for key in plans for each in plans.backends(key) if each.endpoint_groups)
        return any(each.port and not cluster.target_ports(each.key, each.port) for each in backends)

    def _is_ours(self) -> bool:
        return self._ref in self._context.inventory.owners

    async def _is_unused(self) -> bool:
        await self._context.plans.settle()
        return not is_needed(self._context)

    def _report(
        self, trouble: Outcome, want: Firewall | None, needs: dict[Key, Opening], sync: Sync
    ) -> None:
        """Tell the Ingresses that the rule as it stands does not serve, and no others."""
        context = self._context
        current = context.inventory.get(self._ref)
        opened = Opening.of(current)
        blocked: list[Ingress] = [
            ingress
            for key, need in needs.items()
            if need.ports
            and not opened.covers(need)
            and (ingress := context.cluster.ingresses.get(key))
        ]
        # In a Shared VPC, a rule that is not ours is the one that its administrators made for us.
        shared = self._ref.project != context.site.project
        theirs = isinstance(trouble.error, Denied | Collision if shared else Denied)
        if not (want and theirs and trouble.subject == str(self._ref)):
            sync.about = [ingress.target for ingress in blocked]
            return
        command, preface = (
            want.command(current),
            "The firewall needs a change that glbc may not make.",
        )
        if self._ref in context.inventory.unsure:
            preface = (
                "glbc may not read the firewall rule. If it exists, use `update` without "
                "--network and --description in place of `create`."
            )
        for ingress in blocked:
            muted = annotations.parse_bool(
                ingress.annotations.get(annotations.SUPPRESS_FIREWALL, "")
            )
            if not muted and self._told.get(ingress.uid) != command:
                message = f"{preface} Run: {command}"
                context.reporter.event(ingress.target, "Warning", "XPN", message)
        self._told = {ingress.uid: command for ingress in blocked}

    def _on_slice(self, _: Key, old: Slice | None, new: Slice | None) -> None:
        either = new or old
        if either and (old and old.ports) != (new and new.ports):
            if self._context.plans.uses(either.service):
                self.touch()

    def _on_resource(self, ref: Ref, old: Json | None, new: Json | None) -> None:
        # A regional rule that has just been created shows that the proxy-only subnet exists.
        regional_rule = ref.kind == "forwardingRules" and ref.scope != GLOBAL
        if ref.kind in ("backendServices", "healthChecks") or regional_rule:
            self.touch()
