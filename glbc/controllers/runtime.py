"""The caches and writers that start-up puts together. Each reconciler is given those it uses."""

from datetime import UTC, datetime
from functools import partial

from aiogce.operations import Operations, Spawn
from aiogce.refs import Ref
from glbc.controllers.group_moves import GroupMoves
from glbc.engine.apply import Applier
from glbc.engine.changes import Changes
from glbc.engine.groups import Groups
from glbc.engine.probing import Probing
from glbc.model.group_sources import is_filled_by_gke
from glbc.model.live import Live
from glbc.model.shared.classes import names_address
from glbc.settings import Settings
from glbc.state.cluster import Cluster
from glbc.state.instances import Instances
from glbc.state.inventory import Inventory
from glbc.state.members import Members
from glbc.state.policies import Policies
from glbc.state.view import ClusterView


class Runtime:
    def __init__(
        self,
        settings: Settings,
        cluster: Cluster,
        inventory: Inventory,
        instances: Instances,
        operations: Operations,
        spawn: Spawn,
    ) -> None:
        self.settings, self.cluster, self.inventory = settings, cluster, inventory
        self.identity = inventory.ownership.identity
        self.instances = instances
        self.members = Members(cluster, inventory, settings.options)
        self.policies = Policies(inventory.compute, spawn)
        self.changes = Changes(inventory, operations, spawn, settings.requeue)
        self.groups = Groups(inventory, operations, instances, spawn, settings.requeue)
        self.probing = Probing(cluster, inventory, self.groups)
        self.moves = GroupMoves(cluster, inventory, self.groups)
        self.groups.is_foreign = self._is_foreign
        self.applier = Applier(cluster, inventory, self.changes)
        self.live = Live(
            inventory.site,
            settings.options,
            ClusterView(cluster, inventory),
            inventory,
            self.changes,
            self.policies.readings.get,
            partial(datetime.now, UTC),
            cluster.services,
            cluster.ingress,
            self.members,
            health_check=self.probing.check,
            replaced_groups=self.moves.replaced,
            shared_groups=self.moves.shared,
            leaves_to_gke=cluster.leaves_to_gke,
            shared=self.members.classes,
            is_class_address=partial(names_address, cluster.load_balancer_configs),
            certificate_listing=inventory.project.certificates.listing,
        )

    def _is_foreign(self, group: Ref) -> bool:
        """Whether somebody else may change the group's members."""
        owner = self.inventory.owners.get(group)
        if owner is None or self.identity.alongside or not self.cluster.neg_controller:
            return owner is None
        if self.cluster.neg_controller_silent and not self.cluster.hidden_vms:
            # Our backends cannot wait out a restart: they would send requests to pods that ended.
            if not self.inventory.owners.keys().isdisjoint(self.inventory.users.get(group, ())):
                return False
        return is_filled_by_gke(group, self.cluster.services.get(owner.key))
