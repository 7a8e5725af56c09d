"""Chooses a load balancer's address, so that its IP changes only when a manifest asks for that."""

from functools import partial

from aiogce.errors import CloudError, Invalid, NotReady
from aiogce.refs import Json, Ref
from glbc.model.kinds import ADDRESSES
from glbc.model.load_balancer import LoadBalancer
from glbc.model.ownership import is_given_away
from glbc.model.records import Record
from glbc.model.resources.frontend import Address, GivenAway, suits
from glbc.model.stack import trespass
from glbc.model.stack.draft import Draft
from glbc.model.stack.values import Ensure, Require
from glbc.model.types import LoadBalancerType

_RECHECK = 30.0


class Addressing:
    def __init__(
        self, lb: LoadBalancer, own: Ref, rules: tuple[Ref, ...], shown: str | None, draft: Draft
    ) -> None:
        """`own` is the address that we would reserve, and `shown` the IP that was published."""
        self._lb = lb
        self._own = own
        self._rules = rules
        self._shown = shown
        self._draft = draft
        self._cloud = draft.live.cloud
        self._writes = draft.live.writes
        self._ours = partial(self._cloud.get_own, lb.key.owner)

    def choose(self) -> Ref | None:
        """The reserved address that the forwarding rules are to use. None until it exists."""
        draft, asked = self._draft, self._lb.frontend
        if (named := asked.address) is None:
            return self._current(may_reserve=not asked.address_unreadable)
        if refusal := trespass.on_address(draft.live, self._lb.key.owner.key, named):
            draft.hold("another namespace has it", [named])
            draft.report(refusal)
            draft.timers.again_in(_RECHECK)
        elif self._require(named):
            self._give_away(named)
            return named
        # Never substitute for a named address. While it is awaited, live rules keep their IP.
        self._current(may_reserve=False)
        return None

    def _current(self, may_reserve: bool) -> Ref | None:
        serving = {rule.get("IPAddress"): rule for rule in map(self._ours, self._rules) if rule}
        ip = self._shown if self._shown in serving else next(iter(serving), self._shown)
        own = self._ours(self._own)
        # An address that the Ingress once named stays its address.
        if ip and ip != own.get("address") and (serving or not own):
            if reserved := self._reserved(ip):
                return reserved
        if not (may_reserve or serving or own):
            return None
        if not serving and is_given_away(self._cloud.get(self._own)):
            return self._own if self._require(self._own) else None
        lb, promoted = self._lb, serving.get(ip, {})
        address = Address(
            self._own,
            Record(lb.claim.identity, lb.key.owner),
            lb.claim.type,
            self._draft.live.site.subnetwork_ref,
            promoted.get("IPAddress"),
            promoted.get("networkTier", "PREMIUM"),
        )
        held = self._cloud.get(self._own).get("address") if self._writes.usable(address) else None
        # If our address has another IP than the rules, it gets no step: deletion frees its name.
        if not (held and address.ip and held != address.ip):
            self._draft.add(Ensure(address))
            if held:
                return self._own
            if own:
                self._require(self._own)
        self._draft.hold(
            "deleting it would lose an IP that is not reserved yet",
            filter(self._writes.may_exist, self._rules),
        )
        return None

    def _require(self, address: Ref) -> bool:
        return self._draft.attempt(Require(address, partial(_fault, self._lb.claim.type))) is None

    def _give_away(self, named: Ref) -> None:
        """Naming an address that we reserved is how a user keeps its IP beyond the Ingress."""
        owner = self._lb.key.owner if named == self._own else self._cloud.owners.get(named)
        if owner and self._cloud.belongs(named, owner):
            self._draft.add(Ensure(GivenAway(named, Record(self._lb.claim.identity, owner))))

    def _reserved(self, ip: str) -> Ref | None:
        for ref, address in self._cloud.of_kind(ADDRESSES).items():
            if address.get("address") == ip and ref.scope == self._own.scope:
                fits = suits(address, self._lb.claim.type) and self._writes.ready(ref)
                return ref if fits else None
        return None


def _fault(lb_type: LoadBalancerType, address: Json) -> CloudError | None:
    if not suits(address, lb_type):
        kind = address.get("addressType", "EXTERNAL").lower()
        return Invalid(f"an {kind} address does not fit this Ingress class; name another")
    return None if address.get("address") else NotReady("it has no IP yet")
