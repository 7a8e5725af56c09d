"""Builds one backend (health check, groups, backend service) and says if it may take traffic."""

from dataclasses import replace

from aiogce.refs import Json, Ref
from glbc.controllers.runtime import Context
from glbc.engine.changes import Confirm
from glbc.model.kinds import BACKEND_SERVICES, HEALTH_CHECKS, linked
from glbc.model.member import Backend
from glbc.model.outcomes import Outcome, State, Sync
from glbc.model.records import CLUSTER, Owner, Record
from glbc.model.resources.backend_service import (
    Emptied,
    groups_of,
    is_guarded,
    is_half_built,
    is_protected,
    protection_of,
)
from glbc.model.resources.base import Recorded
from glbc.model.resources.groups import InstanceGroup, named_ports
from glbc.model.types import EXTERNAL_MANAGED


class Backends:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._inventory = context.inventory
        self._changes = context.changes

    def ensure(
        self, backend: Backend, routed: set[Ref], migrated: bool, sync: Sync
    ) -> Outcome | None:
        """None if new routes may lead to it, else what stands in the way.

        `routed` are the backends that this Ingress sends traffic to already.
        """
        service, changes = backend.service, self._changes
        if obstacle := self._take_node_port(backend, sync):
            return obstacle
        exists = changes.usable(service)
        if service.settings is None and not exists:
            return Outcome(State.INVALID, str(backend.ref), "its settings cannot be read")

        check, groups = self._context.probing.check(backend), self._groups(backend, sync)
        checking = changes.ensure(check, sync) if check else None
        if check and not (checking or check.frozen):
            self._context.probing.readopted.discard(check.ref)
        pending = list(filter(None, (checking, *groups.values())))
        ready = tuple(ref for ref, outcome in groups.items() if outcome is None)
        checked = check is None or changes.usable(check)
        # A zone that fails is left out. One that is on its way is worth the wait for a new service.
        coming = any(outcome and outcome.waiting for outcome in groups.values())
        current = self._inventory.get(backend.ref) or {}
        if exists and not (groups_of(current) or is_guarded(current, backend.protection)):
            ready = ()  # It was emptied for want of protection, and stays so.
        if exists or (checked and not (coming or (groups and not ready))):
            service = replace(
                service,
                frozen=service.frozen or not checked,
                groups=ready,
                utilization=self._by_utilization(backend),
                migrated=not exists and (migrated or self._are_migrated(routed)),
            )
            pending = list(filter(None, [changes.ensure(service, sync)]))
        # With its config gone, only its record shows that it was to have a policy.
        unfinished = service.settings is None and is_half_built(current)
        if exists and is_protected(current, backend.protection) and not unfinished:
            return None
        if not pending or (exists and not _can_protect(backend, current)):
            return Outcome(State.INVALID, str(backend.ref), "its protection is not in force")
        return next((each for each in pending if not each.waiting), pending[0])

    def empty(self, ref: Ref, sync: Sync) -> None:
        """The last resort, for a backend whose routes must close and cannot."""
        record = Record(self._context.identity, self._inventory.owners[ref])
        self._changes.ensure(Emptied(ref, record), sync)

    def retire(self, ref: Ref, owner: Owner, confirm: Confirm, sync: Sync) -> Outcome | None:
        """Delete a backend's resource, first passing on any proof that only it holds."""
        check = Recorded(HEALTH_CHECKS.beside(ref), Record(self._context.identity, owner))
        vouches = ref in BACKEND_SERVICES and self._changes.usable(check)
        if vouches and (outcome := self._changes.ensure(check, sync)):
            return outcome
        return self._changes.remove(ref, owner, confirm, sync)

    def _groups(self, backend: Backend, sync: Sync) -> dict[Ref, Outcome | None]:
        if port := backend.service.node_port:
            return {ref: self._instance_group(ref, port, sync) for ref in backend.service.groups}
        return {
            want.ref: None if self._changes.usable(want) else self._changes.ensure(want, sync)
            for want in backend.endpoint_groups
        }

    def _instance_group(self, ref: Ref, port: int, sync: Sync) -> Outcome | None:
        want = InstanceGroup(ref, Record(self._context.identity, CLUSTER), frozenset())
        if self._changes.usable(want) and port in named_ports(self._inventory.get(ref)):
            return None
        # Asking for everyone's ports lets one call serve all who are waiting.
        ports = self._context.members.node_ports() | {port}
        return self._changes.ensure(replace(want, ports=ports), sync)

    def _are_migrated(self, routed: set[Ref]) -> bool:
        schemes = {(self._inventory.get(ref) or {}).get("loadBalancingScheme") for ref in routed}
        return schemes == {EXTERNAL_MANAGED}

    def _by_utilization(self, backend: Backend) -> bool:
        if not backend.service.node_port:
            return False
        groups = backend.service.groups
        users = {user for group in groups for user in self._inventory.users.get(group, ())}
        return any(
            entry.get("balancingMode") == "UTILIZATION" and linked(entry, "group") in groups
            for user in users
            for entry in (self._inventory.get(user) or {}).get("backends", ())
        )

    def _take_node_port(self, backend: Backend, sync: Sync) -> Outcome | None:
        """Kubernetes reuses node ports. The last holder's backend goes, with all its settings."""
        for ref in (backend.ref, HEALTH_CHECKS.beside(backend.ref)):
            previous = self._inventory.owners.get(ref)
            if not backend.service.node_port or previous in (None, backend.service.record.owner):
                continue
            assert previous
            if self._changes.in_use(ref):
                return sync.provisioning(str(ref), f"waiting for the routes to {previous} to go")

            async def unused(ref: Ref = ref) -> bool:
                return not self._changes.in_use(ref)

            return self.retire(ref, previous, unused, sync)
        return None


def _can_protect(backend: Backend, current: Json) -> bool:
    """Whether each kind of protection that is asked for is in force, or can be applied."""
    asked, guard, has = backend.protection, backend.service.guard, protection_of(current)
    iap = has.iap or guard.iap or not asked.iap
    return bool(iap and (has.security_policy or guard.security_policy or not asked.security_policy))
