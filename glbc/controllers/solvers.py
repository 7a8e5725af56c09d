"""Warns on a cert-manager solver whose challenge cannot pass. Other Ingresses serve its path."""

from dataclasses import dataclass

from glbc.engine.loop import Loop, Reporter
from glbc.engine.sync import Sync
from glbc.model.challenges.review import Review
from glbc.model.diagnostics import Diagnostic
from glbc.model.identity import Identity
from glbc.model.inputs.classes import class_claim
from glbc.model.inputs.objects import Ingress
from glbc.model.inputs.solvers import is_solver
from glbc.model.live import Live
from glbc.state.members import Members
from kubeloop.api import Key

# cert-manager creates and deletes a solver's pod, Service and Ingress one by one.
_PATIENCE = 10.0
# A solver lasts for minutes and a review makes no call, so nothing tracks what a review has read.
_RECHECK = 30.0


@dataclass(eq=False)
class Solvers:
    identity: Identity
    alone: bool  # whether glbc runs with no other identity
    live: Live
    members: Members
    reporter: Reporter

    def __post_init__(self) -> None:
        self.loop = Loop("solver", self._reconcile, self.reporter)
        self._ingresses = self.members.cluster.ingresses
        self._ingresses.listen(self._on_ingress)

    def resync(self) -> None:
        for key, ingress in self._ingresses.items():
            self._on_ingress(key, None, ingress)

    async def _reconcile(self, key: Key, sync: Sync) -> None:
        await self.members.settle()
        solver, view, options = self._ingresses.get(key), self.live.cluster, self.live.options
        if not (solver and is_solver(solver) and options.watches(key)) or solver.deleting:
            return
        sync.about = [solver.target]
        sync.again_in(_RECHECK)
        claimed = bool(class_claim(solver, self.identity, options, view.class_controller))
        review = Review(view, options, self.members.last, self.live.shared, not self.alone)
        found = review.of(solver, claimed)
        if isinstance(found, Diagnostic) and not sync.allows(_PATIENCE, found):
            sync.invalid(found)

    def _on_ingress(self, key: Key, old: Ingress | None, new: Ingress | None) -> None:
        if any(each and each.solver_label for each in (old, new)):
            self.loop.add(key)
