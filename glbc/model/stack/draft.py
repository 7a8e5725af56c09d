"""A Stack while it is being built. Adding a step writes nothing: it only forecasts the outcome."""

from collections.abc import Iterable

from aiogce.refs import Ref
from glbc.model.diagnostics import Diagnostic
from glbc.model.identity import Identity
from glbc.model.live import Live
from glbc.model.load_balancer import LoadBalancerKey
from glbc.model.outcomes import Outcome
from glbc.model.stack.holdings import Holdings
from glbc.model.stack.values import Delete, Hold, Stack, Step, forecast
from glbc.model.timers import Timers
from kubeloop.api import Key


class Draft:
    def __init__(
        self,
        key: LoadBalancerKey,
        identity: Identity,
        members: Iterable[Key],
        live: Live,
        timers: Timers,
    ) -> None:
        self.live = live
        self.timers = timers
        self.holdings = Holdings(key, identity, live)
        self.stack = Stack(key, timers, self.holdings.owned, self.holdings.v1)
        self._everyone = frozenset(members)

    def add(self, step: Step, sources: Iterable[Key] = ()) -> None:
        """Add a step. With no `sources`, its outcome goes to every member."""
        self.stack.steps.append((step, frozenset(sources) or self._everyone))

    def attempt(self, step: Step, sources: Iterable[Key] = ()) -> Outcome | None:
        """Add a step and return its forecast outcome, which is None if the step is already done."""
        self.add(step, sources)
        return forecast(step, self.live.writes, self.timers.now).outcome

    def hold(self, why: str, refs: Iterable[Ref]) -> None:
        for ref in refs:
            self.add(Hold(ref, why))

    def report(self, news: Diagnostic | Outcome, sources: Iterable[Key] = ()) -> None:
        told = self.stack.diagnostics.get(news, frozenset())
        self.stack.diagnostics[news] = told | (frozenset(sources) or self._everyone)

    def finish(self) -> Stack:
        """Add a Delete for what is owned, not lent, and named by no step, each after its users."""
        stack, holdings = self.stack, self.holdings
        unnamed = stack.owned - stack.resources().keys()
        stack.garbage = {ref for ref in unnamed if not holdings.is_lent(ref)}
        # A previous leader's write may refer to anything that the load balancer has.
        unsettled = self.live.writes.inherited & stack.owned
        for ref in unsettled:
            self.report(Outcome.provisioning(ref, "updating"))
        for ref in () if unsettled else holdings.deletable(stack.garbage):
            self.add(Delete(ref, stack.key.owner))
        return stack
