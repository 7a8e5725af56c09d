"""The instance group reconciler: keeps each zone's group in step with the zone's nodes."""

from collections.abc import Iterable
from dataclasses import dataclass

from aiogce.errors import Invalid, NotFound
from aiogce.refs import Json, Ref
from glbc.engine.changes import Changes
from glbc.engine.groups import GroupMember, Groups
from glbc.engine.loop import Loop, Reporter
from glbc.engine.sync import Sync
from glbc.model.inputs.objects import Node
from glbc.model.kinds import INSTANCE_GROUPS
from glbc.model.outcomes import State
from glbc.state.inventory import Inventory
from glbc.state.members import Members
from kubeloop.api import Key


@dataclass(eq=False)
class InstanceGroups:
    max_size: int
    members: Members
    inventory: Inventory
    changes: Changes
    groups: Groups
    reporter: Reporter

    def __post_init__(self) -> None:
        self.loop = Loop("instance-group", self._reconcile, self.reporter)
        self.cluster, self._identity = self.members.cluster, self.inventory.ownership.identity
        self.cluster.nodes.listen(self._on_node)
        self.inventory.listen(self._on_resource)

    def resync(self) -> None:
        for ref in self.inventory.of_kind(INSTANCE_GROUPS):
            self._on_resource(ref, None, None)

    async def _reconcile(self, zone: str, sync: Sync) -> None:
        inventory = self.inventory
        ref = inventory.site.zonal(zone, INSTANCE_GROUPS.name, self._identity.instance_group)
        users, claimants = inventory.users.get(ref, set()), self.members.claimants(ref)
        if ref not in inventory.owners or not (claimants or users):
            return
        if not self.changes.ready(ref):
            sync.provisioning(str(ref), "waiting for its operation")
            return
        nodes = [node for node in self.cluster.nodes.values() if node.zone == zone]
        eligible = sorted(GroupMember(node.instance) for node in nodes if node.eligible)
        # In a full group, a new node does not push out one that is serving.
        present = self.groups.of(ref) or set()
        eligible.sort(key=lambda member: member not in present)
        wanted = set(eligible[: self.max_size])
        # Remove no node if an L4 load balancer shares the group, as that has its own rules. Nor if
        # no node at all is ready: more likely the control plane has lost touch with them.
        cut_off = not any(node.eligible for node in self.cluster.nodes.values())
        if cut_off or users - inventory.owners.keys():
            wanted |= {GroupMember(node.instance) for node in nodes} & present
        self.groups.converge(ref, wanted, sync)
        if sync.state is not State.CONVERGED:
            # Where only some nodes are refused, the others pass requests on to every pod.
            errors = [each.error for each in sync.outcomes.values() if each.error]
            if (
                errors
                and wanted & present
                and all(isinstance(e, Invalid | NotFound) for e in errors)
            ):
                refused = wanted - present
                claimants = self._with_pods_on(
                    n for n in nodes if GroupMember(n.instance) in refused
                )
                claimants &= self.members.claimants(ref)
            ingresses = map(self.cluster.ingresses.get, claimants)
            sync.about = [ingress.target for ingress in ingresses if ingress]

    def _with_pods_on(self, nodes: Iterable[Node]) -> set[Key]:
        """The Ingresses that lose pods with these nodes, if their Services keep traffic local."""
        members, slices = self.members, self.cluster.slices
        services = {each.service for node in nodes for each in slices.find(node.name).values()}
        return {
            key
            for key in members.ingresses
            for backend in members.backends(key)
            if backend.service.node_port
            and backend.key in services
            and backend.key.namespace == key.namespace
        }

    def _on_node(self, _: Key, old: Node | None, new: Node | None) -> None:
        for node in (old, new):
            if node and node.zone and not self._identity.alongside:
                self.loop.add(node.zone)

    def _on_resource(self, ref: Ref, *_: Json | None) -> None:
        if ref in INSTANCE_GROUPS and ref in self.inventory.owners:
            self.loop.add(ref.location)
