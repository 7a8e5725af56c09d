"""Builds a load balancer's Stack from what it should be, the live state and the time."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

from glbc.model.backends import BackendTranslator, empty_backend
from glbc.model.identity import Identity
from glbc.model.inputs import annotations
from glbc.model.inputs.classes import is_released, still_serving
from glbc.model.kinds import ADDRESSES, FORWARDING_RULES, URL_MAPS
from glbc.model.live import Live
from glbc.model.load_balancer import LoadBalancer, LoadBalancerKey
from glbc.model.outcomes import Outcome
from glbc.model.records import Record
from glbc.model.resources.base import Recorded
from glbc.model.resources.frontend import GivenAway
from glbc.model.shared.offers import Offer
from glbc.model.stack.draft import Draft
from glbc.model.stack.frontend import FrontendSteps
from glbc.model.stack.routing import Routing
from glbc.model.stack.shared.member import Offering
from glbc.model.stack.shared.moving import Move
from glbc.model.stack.shared.progress import note_progress
from glbc.model.stack.values import Ensure, Stack
from glbc.model.timers import Timers
from glbc.model.types import TYPES

# How long the load balancer that an Ingress has moved from may serve without a Warning.
_MOVING_PATIENCE = 3600.0


def build_stack(
    lb: LoadBalancer, live: Live, now: float = 0.0, timers: Mapping[Hashable, float] | None = None
) -> Stack:
    """`timers` are those that the last Stack of this load balancer started."""
    draft = Draft(lb.key, lb.claim.identity, lb.members, live, Timers(now, timers or {}))
    regional = lb.claim.type.regional
    if lb.claim.shared:
        _join(lb, draft)
    elif lb.claim.frozen:
        if not lb.claim.moving:
            draft.report(lb.claim.frozen)
        if not lb.claim.moving or _has_previous(draft):
            draft.hold("its load balancer is frozen", draft.stack.owned)
        _guard(lb, regional, draft)
        _guard(lb, not regional, draft)
    else:
        frontend = FrontendSteps(lb, draft)
        for ingress, diagnostic in lb.diagnostics:
            draft.report(frontend.certificates.review.amend(diagnostic), [ingress])
        frontend.build(Routing(lb, frontend.live_routes, frontend.is_migrated(), draft).decide())
        _guard(lb, not regional, draft)
    _leave(draft)
    return draft.finish()


def _join(lb: LoadBalancer, draft: Draft) -> None:
    """Add a member's steps. What it had before its class serves on, until the user releases it."""
    (member,), live, stack = lb.members.values(), draft.live, draft.stack
    state, identity = live.shared[lb.claim.shared], lb.claim.identity
    for ingress, diagnostic in lb.diagnostics:
        draft.report(diagnostic, [ingress])
    offering, move = Offering(lb, state, draft), Move(lb, state, draft)
    stack.offers[lb.claim.shared] = offer = move.guarded(offering.offer())
    stack.live_routes = offering.live_routes()
    note_progress(member, offer, state, move, draft)

    own = draft.holdings.ingress
    shown = own.annotations.get(annotations.URL_MAP) if own else None
    if own and is_released(own) and shown == identity.frontend(state.shared.key).url_map:
        _mark(draft, identity)
        return
    if _has_previous(draft):
        draft.hold("it serves until it is released", stack.owned)
        for regional in (False, True):
            _guard(replace(lb, claim=replace(lb.claim, shared="")), regional, draft)
    for name, other in live.shared.items():
        if other is not state and other.has_routes(member.key):
            claim = replace(lb.claim, type=other.shared.type, shared=name)
            empty = empty_backend(identity, live.site, claim.type)
            old = replace(lb, claim=claim, routes=None, backends={}, not_found=(empty,))
            stack.offers[name] = Offering(old, other, draft).offer()
            _remind(draft)


def _has_previous(draft: Draft) -> bool:
    """Whether an Ingress that moved to a shared class still has its own load balancer."""
    serves = any(ref in FORWARDING_RULES for ref in draft.stack.owned)
    if serves:
        _remind(draft)
    return serves


def _remind(draft: Draft) -> None:
    if not draft.timers.allows(_MOVING_PATIENCE, "previous load balancer"):
        draft.report(still_serving(draft.stack.key.owner.key))


def _leave(draft: Draft) -> None:
    """Withdraw the Ingress's routes from each shared class that the Stack offers none to."""
    key, offers = draft.stack.key.owner.key, draft.stack.offers
    for name, state in draft.live.shared.items():
        if name not in offers and state.has_routes(key):
            offers[name] = Offer(state.table.share(key), {})
            draft.report(Outcome.provisioning(f"IngressClass {name}", "removing its routes"))


def _guard(lb: LoadBalancer, regional: bool, draft: Draft) -> None:
    """Add the steps for a frontend that is frozen, or that still serves from an earlier class.

    The frontend is not edited, but its backends stay protected and its unsafe routes close.
    """
    live, proven = draft.live, draft.holdings.proven
    if not any(ref in URL_MAPS and bool(ref.location) == regional for ref in proven):
        return
    translator = BackendTranslator(lb.claim.identity, live.site, live.options, live.cluster)
    for each in (each for each in TYPES if each.regional == regional):
        claim, not_found = replace(lb.claim, type=each), translator.not_found(each)
        old = replace(lb, claim=claim, routes=None, backends={}, not_found=not_found)
        frontend = FrontendSteps(old, draft)
        if frontend.live_routes:
            frontend.close(
                Routing(old, frontend.live_routes, frontend.is_migrated(), draft).decide()
            )
            return


def build_teardown(key: LoadBalancerKey, identity: Identity, live: Live, now: float) -> Stack:
    """The Stack of a load balancer that has no member left."""
    draft = Draft(key, identity, (), live, Timers(now, {}))
    _mark(draft, identity)
    _leave(draft)
    return draft.finish()


def _mark(draft: Draft, identity: Identity) -> None:
    """Hold a frontend that is to go, until what must outlast it is marked."""
    live, now, record = draft.live, draft.timers.now, Record(identity, draft.stack.key.owner)
    owned, ingress = draft.stack.owned, draft.holdings.ingress
    given = ingress.annotations if ingress else {}
    named = {given.get(annotations.GLOBAL_IP), given.get(annotations.REGIONAL_IP)}
    for marks in (
        # Give the URL maps an ownership record before the resources that prove their owner go.
        [Recorded(ref, record) for ref in owned - draft.holdings.proven if ref in URL_MAPS],
        # An address that the Ingress names is the user's, whoever reserved it.
        [GivenAway(ref, record) for ref in owned if ref in ADDRESSES and ref.name in named],
    ):
        if pending := [each for each in marks if live.writes.to_ensure(each, now).outcome]:
            draft.hold("ownership is being recorded", owned)
            for each in pending:
                draft.add(Ensure(each))
            break
