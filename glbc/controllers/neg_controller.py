"""Tells whether ingress-gce's NEG controller runs, by watching its Lease. glbc never takes that.

From GKE 1.36 that controller outlives the HttpLoadBalancing add-on, and L4 load balancers need it.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from glbc.controllers.leases import HOLDER_MARK, Lease, neg_lease
from glbc.model.identity import SEPARATE_PREFIX
from glbc.model.kinds import ENDPOINT_GROUPS
from glbc.settings import Settings
from glbc.state.cluster import Cluster
from glbc.state.inventory import Inventory

log = logging.getLogger(__name__)

_POLL = 2.0
# The parts of an ingress-gce that is being stopped do not all stop at the same moment.
_STOPPING = 5.0
# The controller counts as running through a restart that takes less than this.
_RESTART = 60.0


@dataclass(eq=False)
class NegControllerWatch:
    settings: Settings
    cluster: Cluster
    _renewed_lately: bool = False

    async def settle(self, after_takeover: bool) -> None:
        """Find out before anything is built. A holder counts once it is seen to renew."""
        clock, first = asyncio.get_running_loop().time, await self._read()
        runs, deadline = False, clock() + first.duration
        if after_takeover and first.theirs:
            await asyncio.sleep(_STOPPING)
            first = await self._read()
        while first.theirs and not runs and clock() < deadline:
            await asyncio.sleep(_POLL / 2)
            lease = await self._read()
            first, runs = lease, lease.theirs and lease.renewed != first.renewed
        self._renewed_lately = bool(first.renewed) and first.silence < _RESTART
        self._note(runs)

    def recall(self, inventory: Inventory, after_takeover: bool) -> None:
        """Take a controller that glbc has run beside, and that fell silent just now, to restart."""
        groups = (ref for ref in inventory.owners if ref in ENDPOINT_GROUPS)
        beside = any(ref.name.startswith(SEPARATE_PREFIX) for ref in groups)
        if beside and self._renewed_lately and not (after_takeover or self.cluster.neg_controller):
            self._note(True)
            self.cluster.note_silence(True)

    async def run(self, list_project: Callable[[], Awaitable[None]]) -> None:
        """The project is listed before glbc takes that controller's work, to see what it built."""
        clock = asyncio.get_running_loop().time
        last, alive_at, listed = None, clock(), False
        while True:
            try:
                lease = await self._read()
            except Exception as error:
                log.warning("cannot read Lease %s: %s", neg_lease(self.settings), error)
                alive_at = clock()  # While the API is down, nobody can renew a Lease.
            else:
                foreign = lease.last_holder and HOLDER_MARK not in lease.last_holder
                if foreign and last and lease.renewed != last.renewed:
                    alive_at, listed = clock(), False
                    self._note(True)
                elif listed:
                    self._note(False)
                elif clock() - alive_at > _RESTART and self.cluster.neg_controller:
                    listed = await _succeeds(list_project)
                elif clock() - alive_at > lease.duration:
                    self.cluster.note_silence(True)
                last = lease
            await asyncio.sleep(_POLL)

    async def _read(self) -> Lease:
        return await Lease.read(self.cluster.api, neg_lease(self.settings), self.settings)

    def _note(self, runs: bool) -> None:
        if runs != self.cluster.neg_controller:
            log.info("ingress-gce's NEG controller %s", "runs" if runs else "has stopped")
            self.cluster.note(neg_controller=runs)
        self.cluster.note_silence(False)


async def _succeeds(list_project: Callable[[], Awaitable[None]]) -> bool:
    try:
        await list_project()
    except Exception as error:
        log.warning("cannot list what the NEG controller has left: %s", error)
        return False
    return True
