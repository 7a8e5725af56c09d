"""Hands what a class's sync has found to its members, each of which gets only its own part."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from glbc.model.diagnostics import Diagnostic
from glbc.model.live.shared import SharedState, Stage, Standing
from glbc.model.outcomes import Outcome, State
from glbc.model.stack.values import Stack
from kubeloop.api import Key


def hand_out(
    state: SharedState, stack: Stack, outcomes: Iterable[tuple[Outcome, Collection[Key]]]
) -> set[Key]:
    """Store each member's standing, and how the frontend stands. Returns those who have news.

    `outcomes` are those of the class's Stack, each with its sources.
    """
    news: dict[Key, list[Outcome | Diagnostic]] = {key: [] for key in stack.standings}
    failing = set()
    for found, asking in stack.diagnostics.items():
        for key in asking if isinstance(found, Diagnostic) else ():
            news.setdefault(key, []).append(found)
    for outcome, sources in outcomes:
        # The class's sync does the retrying. What a member waits for is in its standing already.
        failed = outcome.state is State.FAILED
        for key in sources if failed else ():
            news.setdefault(key, []).append(replace(outcome, retry_at=None))
        if state.shared.key in sources and (failed or outcome.reason == "AddressInUse"):
            failing.add(stack.stages.get(outcome.subject, Stage.ADDRESS))
    news.pop(state.shared.key, None)
    standings = {
        key: stack.standings.get(key, Standing())._replace(news=tuple(each))
        for key, each in news.items()
    }
    listening = stack.listening._replace(failing=frozenset(failing))
    moved = set(state.verdicts) if listening != state.listening else set()
    moved |= {
        k for k in {*standings, *state.standings} if standings.get(k) != state.standings.get(k)
    }
    state.listening, state.standings = listening, standings
    return moved
