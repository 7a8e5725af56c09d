"""Builds a load balancer's Stack from what it should be, the live state and the time."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

from glbc.model.backends import BackendTranslator
from glbc.model.identity import Identity
from glbc.model.inputs import annotations
from glbc.model.kinds import ADDRESSES, URL_MAPS
from glbc.model.live import Live
from glbc.model.load_balancer import LoadBalancer, LoadBalancerKey
from glbc.model.records import Record
from glbc.model.resources.base import Recorded
from glbc.model.resources.frontend import GivenAway
from glbc.model.stack.draft import Draft
from glbc.model.stack.frontend import FrontendSteps
from glbc.model.stack.routing import Routing
from glbc.model.stack.values import Ensure, Stack
from glbc.model.timers import Timers
from glbc.model.types import TYPES


def build_stack(
    lb: LoadBalancer, live: Live, now: float = 0.0, timers: Mapping[Hashable, float] | None = None
) -> Stack:
    """`timers` are those that the last Stack of this load balancer started."""
    draft = Draft(lb.key, lb.claim.identity, lb.members, live, Timers(now, timers or {}))
    regional = lb.claim.type.regional
    if lb.claim.frozen:
        draft.report(lb.claim.frozen)
        draft.hold("its load balancer is frozen", draft.stack.owned)
        _guard(lb, regional, draft)
    else:
        frontend = FrontendSteps(lb, draft)
        for ingress, diagnostic in lb.diagnostics:
            draft.report(frontend.certificates.review.amend(diagnostic), [ingress])
        frontend.build(Routing(lb, frontend.live_routes, frontend.is_migrated(), draft).decide())
    _guard(lb, not regional, draft)
    return draft.finish()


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
    draft, record = Draft(key, identity, (), live, Timers(now, {})), Record(identity, key.owner)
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
    return draft.finish()
