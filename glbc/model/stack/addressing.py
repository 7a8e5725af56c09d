"""Chooses an Ingress's address, so that its IP changes only when its manifest asks for that."""

from functools import partial

from aiogce.errors import CloudError, Invalid, NotReady
from aiogce.refs import Json, Ref
from glbc.controllers.runtime import Context
from glbc.model.kinds import ADDRESSES
from glbc.model.member import Member
from glbc.model.outcomes import Sync
from glbc.model.ownership import is_given_away
from glbc.model.records import Record
from glbc.model.resources.frontend import Address, GivenAway, suits
from glbc.model.stack import trespass

_RECHECK = 30.0


class Addressing:
    """The work of one sync. `own` is the address that we would reserve; `shown`, the status IP."""

    def __init__(
        self,
        context: Context,
        member: Member,
        record: Record,
        own: Ref,
        rules: tuple[Ref, ...],
        shown: str | None,
        sync: Sync,
    ) -> None:
        self.keep: set[Ref] = set()  # what must not be deleted, or the IP would be lost
        self._inventory = context.inventory
        self._changes = context.changes
        self._members = context.members
        self._subnetwork = context.site.subnetwork_ref
        self._type = member.claim.type
        self._asked = member.frontend
        self._record = record
        self._own = own
        self._rules = rules
        self._shown = shown
        self._sync = sync
        self._ours = partial(context.inventory.get_own, record.owner)

    def choose(self) -> Ref | None:
        """The reserved address that the rules are to use, once it is there."""
        named = self._asked.address
        if named is None:
            return self._current(may_reserve=not self._asked.address_unreadable)
        self.keep.add(named)
        if diagnostic := trespass.on_address(
            self._inventory, self._members, self._record.owner.key, named
        ):
            self._sync.invalid(diagnostic)
            self._sync.again_in(_RECHECK)
        elif self._changes.require(named, self._sync, self._fault) is None:
            self._give_away(named)
            return named
        # It is waited for, never substituted. What serves meanwhile keeps the IP that it has.
        self._current(may_reserve=False)
        return None

    def ip_of(self, address: Ref | None) -> str | None:
        return (self._inventory.get(address) or {}).get("address") if address else None

    def _current(self, may_reserve: bool) -> Ref | None:
        serving = {rule.get("IPAddress"): rule for rule in map(self._ours, self._rules) if rule}
        ip = self._shown if self._shown in serving else next(iter(serving), self._shown)
        own = self._ours(self._own)
        # An address that the Ingress once named stays its address.
        if ip and ip != (own or {}).get("address") and (serving or not own):
            if reserved := self._reserved(ip):
                return reserved
        if not (may_reserve or serving or own):
            return None
        if not serving and is_given_away(self._inventory.get(self._own) or {}):
            return None if self._changes.require(self._own, self._sync, self._fault) else self._own

        promoted = serving.get(ip, {})
        tier = promoted.get("networkTier", "PREMIUM")
        want = Address(
            self._own, self._record, self._type, self._subnetwork, promoted.get("IPAddress"), tier
        )
        self._changes.ensure(want, self._sync)
        held = self.ip_of(self._own) if self._changes.usable(want) else None
        # If it holds another IP than the rules' ephemeral one, it must give up its name.
        if not (held and want.ip and held != want.ip):
            self.keep.add(self._own)
            if held:
                return self._own
            if own:
                self._changes.require(self._own, self._sync, self._fault)
        # Until an ephemeral IP is reserved, deleting its rule would lose it.
        self.keep.update(self._rules)
        return None

    def _give_away(self, named: Ref) -> None:
        """Naming an address that we reserved is how a user keeps its IP beyond the Ingress."""
        owner = self._record.owner if named == self._own else self._inventory.owners.get(named)
        if owner and self._inventory.belongs(named, owner):
            self._changes.ensure(GivenAway(named, Record(self._record.identity, owner)), self._sync)

    def _fault(self, address: Json) -> CloudError | None:
        if not suits(address, self._type):
            kind = address.get("addressType", "EXTERNAL").lower()
            return Invalid(f"an {kind} address does not fit this Ingress class; name another")
        return None if address.get("address") else NotReady("it has no IP yet")

    def _reserved(self, ip: str) -> Ref | None:
        for ref, address in self._inventory.of_kind(ADDRESSES).items():
            if address.get("address") == ip and ref.scope == self._own.scope:
                return ref if suits(address, self._type) and self._changes.ready(ref) else None
        return None
