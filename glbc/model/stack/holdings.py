"""Finds what one Ingress owns in the cloud, and deletes what it no longer needs."""

import math
import shlex
from dataclasses import replace
from functools import cached_property

from aiogce.errors import InUse
from aiogce.refs import Ref
from glbc.controllers.runtime import Context
from glbc.model.diagnostics import annotation_field
from glbc.model.identity import V1_FINALIZER, FrontendNames
from glbc.model.inputs import annotations
from glbc.model.inputs.objects import INGRESS_CLASSES, INGRESSES, Ingress, class_controller
from glbc.model.kinds import ADDRESSES, CERTIFICATES, FORWARDING_RULES, KINDS, URL_MAPS
from glbc.model.outcomes import AddressInUse, Sync
from glbc.model.records import Owner, Record
from glbc.model.resources.base import Recorded
from glbc.model.resources.frontend import GivenAway
from kubeloop.api import ApiError, Key


def inputs(ingress: Ingress | None) -> Ingress | None:
    """An Ingress without the parts that we write."""
    if ingress is None:
        return None
    given = {k: v for k, v in ingress.annotations.items() if k not in annotations.WRITTEN}
    return replace(ingress, annotations=given, finalizers=(), ip=None)


class Pruner:
    """The work of one sync. `ingress` is None if there is no such object."""

    def __init__(self, context: Context, key: Key, ingress: Ingress | None, sync: Sync) -> None:
        self._context = context
        self._inventory = context.inventory
        self._changes = context.changes
        self._key = key
        self._ingress = ingress
        self._sync = sync
        self._owner = Owner("Ingress", key)
        self._proven = self._inventory.owned_by("Ingress", key)

    def has_v1_names(self) -> bool:
        """Two Ingresses, even in two clusters, can have the same v1 names."""
        identity, ingress = self._context.identity, self._ingress
        if any(ref.name.startswith("k8s-") for ref in self._proven):
            return True
        if ingress is None or identity.alongside:
            return False
        # A finalizer may have been copied with the manifest, or never added. The IP is certain.
        named = self._fixed(identity.frontend(self._key, v1=True))
        rules = (self._inventory.get(ref) for ref in named if ref in FORWARDING_RULES)
        ips = {rule.get("IPAddress") for rule in rules if rule}
        return ingress.ip in ips if ips else V1_FINALIZER in ingress.finalizers

    @cached_property
    def owned(self) -> set[Ref]:
        """In either scope. It includes what a write may be creating just now."""
        identity, inventory = self._context.identity, self._inventory
        schemes = [identity.frontend(self._key, v1) for v1 in {False, self.has_v1_names()}]
        named = {ref for names in schemes for ref in self._candidates(names)}
        return (
            self._proven
            | self._changes.under_way(self._owner)
            | {
                ref
                for ref in named
                if self._changes.may_exist(ref)
                and (inventory.get(ref) is None or inventory.belongs(ref, self._owner))
            }
        )

    def prune(self, keep: set[Ref]) -> bool:
        """Delete all but `keep`, each resource after its users. True when that is done."""
        doomed = {ref for ref in self.owned - keep if not self._is_lent(ref)}
        if unsettled := self._changes.inherited & self.owned:
            for ref in unsettled:
                self._sync.provisioning(str(ref), "updating")
            return False
        for ref in sorted(doomed):
            # A URL map is the last proof of whose the resources without a description are.
            proof = ref in URL_MAPS and any(
                each not in URL_MAPS and each.scope == ref.scope and each not in self._proven
                for each in doomed
            )
            if not (proof or self._users(ref) & self.owned or self._changes.awaited(ref)):
                outcome = self._changes.remove(ref, self._owner, self._is_current, self._sync)
                if outcome and isinstance(outcome.error, InUse) and KINDS[ref.kind].lendable:
                    # Something that we do not list uses it. That is no fault of the Ingress.
                    del self._sync.outcomes[outcome.subject]
                    self._sync.again_in(max((outcome.retry_at or math.inf) - self._sync.now, 0.01))
                    doomed.remove(ref)
        return not doomed

    def keep_proof(self) -> bool:
        """Mark the URL maps as ours before all else that shows it is gone. True when done."""
        record = Record(self._context.identity, self._owner)
        maps = [Recorded(ref, record) for ref in self.owned - self._proven if ref in URL_MAPS]
        pending = [self._changes.ensure(want, self._sync) for want in maps]
        return not any(pending)

    def give_away_named(self) -> bool:
        """An address that the Ingress names is the user's, whoever reserved it. True when done."""
        given = self._ingress.annotations if self._ingress else {}
        names = {given.get(annotations.GLOBAL_IP), given.get(annotations.REGIONAL_IP)}
        record = Record(self._context.identity, self._owner)
        named = (ref for ref in self.owned if ref in ADDRESSES and ref.name in names)
        pending = [self._changes.ensure(GivenAway(ref, record), self._sync) for ref in named]
        return not any(pending)

    def replace_rule(self, rule: Ref, port: int, address: Ref) -> None:
        """A rule's IP is fixed. It is deleted only once we know that the new IP can be had."""

        async def confirm() -> bool:
            await self.refuse_holders(address, port)
            if self._inventory.get(address) is None:
                return False
            return await self._is_current()

        self._changes.remove(rule, self._owner, confirm, self._sync)

    async def refuse_holders(self, address: Ref, port: int) -> None:
        """Raise AddressInUse if something that is not this Ingress's holds the address's port."""
        await self._inventory.reread(address)
        for link in (self._inventory.get(address) or {}).get("users", ()):
            user = Ref.parse(link)
            if user is None or user in self.owned:
                continue
            rule = user in FORWARDING_RULES and await self._context.compute.get(user)
            if rule and rule.get("portRange", f"{port}-{port}") != f"{port}-{port}":
                continue
            holder, remedy = str(user), "free it, or name another address"
            if owner := self._inventory.owners.get(user):
                holder, remedy = f"{owner} ({user})", "give each Ingress an address of its own"
            elif rule:
                scope = f"--region={user.location}" if user.location else "--global"
                words = ["gcloud", "compute", "forwarding-rules", "delete", user.name, scope]
                command = shlex.join([*words, f"--project={user.project}"])
                remedy = (
                    f"name another address or, if that rule serves nothing any more, run: {command}"
                )
            place = annotation_field(
                annotations.REGIONAL_IP if address.location else annotations.GLOBAL_IP
            )
            raise AddressInUse(f"{place}: port {port} of {address} is in use by {holder}; {remedy}")

    def _fixed(self, names: FrontendNames) -> list[Ref]:
        site = self._context.site
        return [
            site.ref(regional, kind.name, name)
            for kind, name in names.fixed
            for regional in (False, True)
        ]

    def _candidates(self, names: FrontendNames) -> list[Ref]:
        return self._fixed(names) + [
            ref
            for ref in self._inventory.of_kind(CERTIFICATES)
            if ref.name.startswith((names.certificate_prefix, *names.old_certificates))
            and names.is_certificate(ref.name)
        ]

    def _users(self, ref: Ref) -> set[Ref]:
        if ref not in ADDRESSES:
            return self._inventory.users.get(ref, set())
        ip = (self._inventory.get(ref) or {}).get("address")
        rules = self._inventory.of_kind(FORWARDING_RULES).items()
        return {
            each for each, rule in rules if rule.get("IPAddress") == ip and each.scope == ref.scope
        }

    def _is_lent(self, ref: Ref) -> bool:
        """An address or certificate that someone else names or uses stays until they stop."""
        if not KINDS[ref.kind].lendable:
            return False
        return bool(self._context.members.claimants(ref) or self._users(ref) - self.owned)

    async def _is_current(self) -> bool:
        """Nothing in the cloud refuses to delete a forwarding rule, so our cache must be right."""
        cluster = self._context.cluster
        try:
            found = await cluster.api.get(INGRESSES, self._key)
            live = Ingress.parse(found) if found else None
            if live and live.class_name:
                key = Key("", live.class_name)
                found = await cluster.api.get(INGRESS_CLASSES, key)
                if (found and class_controller(found)) != cluster.classes.get(key):
                    return False
        except ApiError:
            return False
        return inputs(live) == inputs(self._ingress)
