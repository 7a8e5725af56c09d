"""Lets go of ingress-gce's ServiceNetworkEndpointGroup objects when they are deleted.

ingress-gce removes their finalizer once the group is gone. glbc finds groups by their descriptions,
so it removes the finalizer at once, and no namespace stays in Terminating. Objects that are not
being deleted are left as they are, for ingress-gce to find if it comes back.
"""

from dataclasses import dataclass

from glbc.engine.loop import Loop, Reporter
from glbc.engine.sync import Sync
from glbc.model.inputs.objects import SERVICE_NEGS
from glbc.model.inputs.options import Options
from glbc.model.kinds import ENDPOINT_GROUPS
from glbc.model.records import record_of
from glbc.state.cluster import Cluster
from glbc.state.inventory import Inventory
from kubeloop.api import Key

_FINALIZER = "networking.gke.io/neg-finalizer"


@dataclass(eq=False)
class ServiceNegs:
    options: Options
    cluster: Cluster
    reporter: Reporter

    def __post_init__(self) -> None:
        self.loop = Loop("svcneg", self._reconcile, self.reporter)
        self._records = self.cluster.service_negs
        self.cluster.listen_to_setup(self.resync)
        self._records.listen(lambda key, *_: self.loop.add(key))

    def resync(self) -> None:
        for key, record in self._records.items():
            if record.deleting:
                self.loop.add(key)

    async def _reconcile(self, key: Key, sync: Sync) -> None:
        record = self._records.get(key)
        if not (record and record.deleting and _FINALIZER in record.finalizers):
            return
        if self.options.watches(key) and not self.cluster.neg_controller:
            others = [each for each in record.finalizers if each != _FINALIZER]
            patch = {"metadata": {"resourceVersion": record.version, "finalizers": others}}
            await self.cluster.api.patch(SERVICE_NEGS, key, patch)


def adopt_recorded_groups(cluster: Cluster, inventory: Inventory) -> None:
    """Take a ServiceNetworkEndpointGroup as proof of owning a group that nothing else proves."""
    recorded = {key.name: key.namespace for key in cluster.service_negs}
    for ref, group in inventory.of_kind(ENDPOINT_GROUPS).items():
        if ref.name in recorded and ref not in inventory.owners and not record_of(group):
            owner = inventory.ownership.group_owner(group)
            if owner and owner.key.namespace == recorded[ref.name]:
                inventory.adopt(ref, owner)
