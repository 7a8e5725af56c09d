"""Reads whether a Cloud Armor policy denies by default. Only the few that matter are ever read."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from aiogce.client import Compute
from aiogce.errors import Denied
from aiogce.operations import Spawn
from aiogce.refs import Ref
from glbc.model.access import denies_by_default
from glbc.model.live import PolicyReading
from glbc.state.failures import as_failure

log = logging.getLogger(__name__)


class Policies:
    def __init__(self, compute: Compute, spawn: Spawn) -> None:
        self.readings: dict[Ref, PolicyReading] = {}
        self._compute = compute
        self._spawn = spawn
        self._waiters: dict[Ref, set[Callable[[], None]]] = {}

    def refresh(self, policy: Ref, wake: Callable[[], None]) -> None:
        """Read the policy in the background, and then wake the caller."""
        if policy not in self._waiters:
            self._spawn(self.read(policy))
        self._waiters.setdefault(policy, set()).add(wake)

    async def read(self, policy: Ref) -> None:
        """A policy that is missing, or that we may not read, does not deny."""
        found = None
        try:
            with contextlib.suppress(Denied):
                found = await self._compute.get(policy)
            denies = denies_by_default(found or {})
        except Exception as error:
            log.warning("cannot read %s: %s", policy, as_failure(error, f"reading {policy}"))
            denies = policy in self.readings and self.readings[policy].denies
        self.readings[policy] = PolicyReading(denies, asyncio.get_running_loop().time())
        for wake in self._waiters.pop(policy, ()):
            wake()
