"""Tells which shared classes are gone for good, and how their frontends are taken down."""

from glbc.controllers.runtime import Runtime
from glbc.model.inputs import annotations
from glbc.model.live import Live
from glbc.model.live.shared import SharedState
from glbc.model.outcomes import Outcome, State
from glbc.model.stack.shared.frontend import build_class_stack
from glbc.model.stack.values import Stack


def is_abandoned(state: SharedState, runtime: Runtime) -> bool:
    """Whether the class is gone, and so is every Ingress that names it or has routes in it."""
    cluster, shared = runtime.cluster, state.shared
    routed = state.table.shares.keys() | state.plain.shares.keys()
    if shared.key in cluster.classes or state.verdicts:
        return False
    # A controller with other flags may serve the Ingresses that these flags leave out.
    return all(map(runtime.live.options.watches, routed)) and not any(
        key in routed or shared.name in (each.class_name, each.annotations.get(annotations.CLASS))
        for key, each in cluster.ingresses.items()
        if not each.deleting
    )


def teardown(state: SharedState, live: Live, now: float) -> Stack:
    """The controller's own Stack, as it is once the former members' routes have been removed."""
    return build_class_stack(SharedState(state.shared, state.built), {}, live, now)


def unlisted(state: SharedState, live: Live) -> Outcome | None:
    """The error, if the class may have certificates that were not seen.

    Its URL maps are all that leads to them, so the frontend stays whole.
    """
    listing, subject = live.certificate_listing, f"IngressClass {state.shared.name}"
    if listing.done or not (state.built and state.built.uploads):
        return None
    message = f"{subject} is gone, but is kept until its certificates can be listed"
    return Outcome(State.FAILED, subject, f"{message}: {listing.error}")
