"""A project that exists only in memory. It starts empty, and every write to it succeeds at once."""

from aiogce.refs import Json, Ref
from glbc.model.kinds import ADDRESSES, MAP_ENTRIES, references
from glbc.model.live.cloud import Cloud
from glbc.model.live.writes import Writes
from glbc.model.stack.values import Ensure, Stack


class SupposedProject(Cloud):
    def apply(self, stack: Stack, writes: Writes) -> bool:
        """Make the writes that can be made now. Returns whether there were any."""
        wrote = False
        for step, _ in stack.steps:
            while isinstance(step, Ensure) and writes.to_ensure(step.resource, 0.0).change:
                write, current = step.resource.next_write(self.get(step.ref)), self.get(step.ref)
                if write is None or (after := _stored(step.ref, write.after)) == current:
                    break
                self.put(step.ref, after)
                self._adopt(step)
                wrote = True
        return wrote

    def put(self, ref: Ref, resource: Json) -> None:
        for used in references(ref, self.get(ref)):
            self.users[used].discard(ref)
        for used in references(ref, resource):
            self.users.setdefault(used, set()).add(ref)
        self._kinds[ref.kind][ref] = resource

    def _adopt(self, step: Ensure) -> None:
        self.owners[step.ref] = owner = step.resource.record.owner
        self._owned.setdefault((owner.kind, owner.key), set()).add(step.ref)


def _stored(ref: Ref, written: Json) -> Json:
    """The resource with the fields that the server would add, and that later steps wait for."""
    if ref in ADDRESSES:
        return {"address": f"the IP of {ref.name}"} | written
    return written | {"state": "ACTIVE"} if ref in MAP_ENTRIES else written
