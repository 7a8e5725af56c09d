"""Whether a Cloud Armor policy denies by default. Only the few that matter are ever read."""

import asyncio
import contextlib
import logging
import math

from aiogce.client import Compute
from aiogce.errors import Denied
from aiogce.operations import Spawn
from aiogce.refs import Ref
from glbc.engine.failures import as_failure
from glbc.model.access import denies_by_default
from glbc.model.outcomes import Waker

log = logging.getLogger(__name__)

FRESH_FOR = 60.0


class Policies:
    def __init__(self, compute: Compute, spawn: Spawn) -> None:
        self._compute = compute
        self._spawn = spawn
        self._clock = asyncio.get_running_loop().time
        self._verdicts: dict[Ref, bool] = {}
        self._read_at: dict[Ref, float] = {}
        self._waiters: dict[Ref, set[Waker]] = {}

    def denies(self, policy: Ref) -> bool | None:
        """As last read. One that is missing, or that we may not read, does not."""
        return self._verdicts.get(policy)

    def refresh(self, policy: Ref, wake: Waker) -> bool:
        """Whether the verdict is fresh. If not, the caller is woken once it is."""
        if self._clock() - self._read_at.get(policy, -math.inf) < FRESH_FOR - 1:
            return True
        if policy not in self._waiters:
            self._spawn(self.read(policy))
        self._waiters.setdefault(policy, set()).add(wake)
        return False

    async def read(self, policy: Ref) -> None:
        found = None
        try:
            with contextlib.suppress(Denied):
                found = await self._compute.get(policy)
            self._verdicts[policy] = denies_by_default(found or {})
        except Exception as error:
            log.warning("cannot read %s: %s", policy, as_failure(error, f"reading {policy}"))
            self._verdicts.setdefault(policy, False)
        self._read_at[policy] = self._clock()
        for wake in self._waiters.pop(policy, ()):
            wake()
