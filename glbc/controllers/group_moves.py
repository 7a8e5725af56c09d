"""Moves a backend from one set of endpoint groups to another, without dropping a request.

The new groups join the backend service empty, and are then filled. An old group is taken out once
each of its healthy endpoints is healthy in a new one too. If the cloud refuses to have one endpoint
in two groups, the move therefore ends when the old pods have been replaced. Until then, every
backend service of the port needs the old groups, even one that is new.
"""

from dataclasses import dataclass, field

from aiogce.refs import Ref
from glbc.engine.groups import GroupMember, Groups
from glbc.engine.sync import Sync
from glbc.model.member import Backend
from glbc.model.resources.backend_service import groups_of
from glbc.model.resources.health_check import HEALTHY
from glbc.state.cluster import Cluster
from glbc.state.inventory import Inventory

_POLL = 5.0
_SLOW_POLL = 60.0
# Google's proxies must have learnt of the new groups before the old ones go.
_SETTLE = 30.0
# How long a backend service that has yet to take the new groups may keep them empty for another.
_PATIENCE = 120.0


@dataclass(eq=False)
class GroupMoves:
    cluster: Cluster
    inventory: Inventory
    groups: Groups
    _replaced: dict[Ref, frozenset[Ref]] = field(default_factory=dict)
    _shared: dict[Ref, frozenset[Ref]] = field(default_factory=dict)

    def shared(self, backend: Ref) -> frozenset[Ref]:
        """The old groups of another backend service that this one is to have as well."""
        return self._shared.get(backend, frozenset())

    def replaced(self, backend: Ref) -> frozenset[Ref]:
        """The groups that are now to be taken out of a backend service."""
        return self._replaced.get(backend, frozenset())

    def may_grow(self, group: Ref, backends: list[Backend], sync: Sync) -> bool:
        """Whether endpoints may be attached to a group. `backends` are those of its port."""
        if any(self._may_come_with_old_groups(each, group) for each in backends):
            sync.again_in(_POLL)
            return False
        moving = [each for each in backends if self._old_groups(each)]
        if not moving:
            return True
        joined = all(self._has_new_groups(each, group.location) for each in moving)
        if any(group in each.service.groups for each in moving):
            # The cloud may refuse to let a group join once it has an endpoint of an old one.
            users = self.inventory.users.get(group, set())
            needed = users - {each.ref for each in moving}
            return joined or (bool(needed) and not sync.allows(_PATIENCE, ("joining", group)))
        return not (joined and any(group in self._old_groups(each) for each in moving))

    def review(self, backend: Backend, sync: Sync) -> bool:
        """Returns whether the old groups to add to the backend, or to take out, have changed."""
        before = self.shared(backend.ref), self.replaced(backend.ref)
        shared = self._to_share(backend, sync)
        now = shared, self._to_replace(backend, sync) - shared
        for known, groups in zip((self._shared, self._replaced), now, strict=True):
            known.pop(backend.ref, None)
            if groups:
                known[backend.ref] = groups
        return now != before

    def _to_share(self, backend: Backend, sync: Sync) -> frozenset[Ref]:
        """The old groups whose pods serve another backend service, and cannot join a new group."""
        found = set()
        for new in filter(self.groups.refuses_members, backend.service.groups):
            for other in self.inventory.users.get(new, set()) - {backend.ref}:
                for old in self._old_groups(backend, other):
                    self.groups.poll(old, 2 * _SLOW_POLL, sync.wake)
                    if old.location == new.location and self._healthy(other, old):
                        found.add(old)
        return frozenset(found)

    def _to_replace(self, backend: Backend, sync: Sync) -> frozenset[Ref]:
        before, now, old = self.replaced(backend.ref), set(), self._old_groups(backend)
        present = self.inventory.get(backend.ref)
        new = [each for each in groups_of(present) if each in backend.service.groups] if old else []
        if new:
            interval = _POLL if sync.allows(5 * _SLOW_POLL, ("moving", backend.ref)) else _SLOW_POLL
            sync.again_in(interval)
            stale = [g for g in (*old, *new) if not self.groups.poll(g, 2 * interval, sync.wake)]
            covered = {endpoint for each in new for endpoint in self._healthy(backend.ref, each)}
            for group in (each for each in old if self._healthy(backend.ref, each) <= covered):
                # A reading that has only just gone stale does not restart the wait.
                if not sync.allows(_SETTLE, ("covered", backend.ref, group)) and (
                    not stale or group in before
                ):
                    now.add(group)
        return frozenset(now)

    def _old_groups(self, backend: Backend, service: Ref | None = None) -> list[Ref]:
        """The groups in a backend's service, or in another, from before those that it asks for."""
        asked, owner = backend.service.groups, backend.service.record.owner
        ownership, usual = self.inventory.ownership, _usual_name(backend)
        if (
            backend.service.node_port
            or not asked
            or (asked[0].name == usual and not backend.borrows)
        ):
            return []
        present = groups_of(self.inventory.get(service or backend.ref))
        others = (each for each in present if each not in asked)
        if backend.borrows:
            return [
                each for each in others if ownership.group_owner(self.inventory.get(each)) == owner
            ]
        return [each for each in others if each.name == usual]

    def _may_come_with_old_groups(self, backend: Backend, new: Ref) -> bool:
        """Whether the backend service is being made, perhaps with the groups from before `new`."""
        inventory, old = self.inventory, new._replace(name=_usual_name(backend))
        coming = backend.ref in inventory.changing and not inventory.get(backend.ref)
        return coming and new != old and bool(inventory.get(old)) and not self.groups.of(new)

    def _has_new_groups(self, backend: Backend, zone: str) -> bool:
        new = {each for each in backend.service.groups if each.location == zone}
        return bool(new) and new <= set(groups_of(self.inventory.get(backend.ref)))

    def _healthy(self, service: Ref, group: Ref) -> set[GroupMember]:
        health = self.groups.health(group).items()
        return {endpoint for endpoint, states in health if states.get(service) == HEALTHY}


def _usual_name(backend: Backend) -> str:
    record = backend.service.record
    return record.identity.endpoint_group(record.owner.key, record.owner.port)
