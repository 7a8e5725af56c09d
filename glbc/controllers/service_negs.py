"""Lets go of ingress-gce's ServiceNetworkEndpointGroup objects when they are deleted.

ingress-gce removes their finalizer once the group is gone. We find groups by their descriptions,
so nothing need wait, and no namespace stays in Terminating. The others are left as they are, for
ingress-gce to find if it comes back.
"""

from glbc.controllers.runtime import Context
from glbc.engine.loop import Loop
from glbc.model.inputs.objects import SERVICE_NEGS
from glbc.model.kinds import ENDPOINT_GROUPS
from glbc.model.outcomes import Sync
from glbc.model.records import record_of
from kubeloop.api import Key

_FINALIZER = "networking.gke.io/neg-finalizer"


class ServiceNegs:
    def __init__(self, context: Context) -> None:
        self.loop = Loop("svcneg", self._reconcile, context.reporter)
        self._context = context
        self._records = context.cluster.service_negs
        self._records.listen(lambda key, *_: self.loop.add(key))

    def resync(self) -> None:
        """Also take each record as proof for a group whose name follows from nothing else."""
        inventory = self._context.inventory
        for key, record in self._records.items():
            if record.deleting:
                self.loop.add(key)
        recorded = {key.name: key.namespace for key in self._records}
        for ref, group in inventory.of_kind(ENDPOINT_GROUPS).items():
            if ref.name in recorded and ref not in inventory.owners and not record_of(group):
                owner = inventory.ownership.group_owner(group)
                if owner and owner.key.namespace == recorded[ref.name]:
                    inventory.adopt(ref, owner)

    async def _reconcile(self, key: Key, sync: Sync) -> None:
        record = self._records.get(key)
        if not (record and record.deleting and _FINALIZER in record.finalizers):
            return
        if self._context.settings.options.watches(key):
            others = [each for each in record.finalizers if each != _FINALIZER]
            patch = {"metadata": {"resourceVersion": record.version, "finalizers": others}}
            await self._context.cluster.api.patch(SERVICE_NEGS, key, patch)
