"""The stand-in as a test sees it: a process that starts, leads, stops and crashes."""

import asyncio
import itertools
from collections.abc import Coroutine
from typing import Any, Self

from glbc.sim.neg_controller.actor import Actor, Write
from glbc.sim.neg_controller.lease import Lease
from glbc.sim.neg_controller.term import Term
from glbc.sim.world import World

NEG_LOCK = "kube-system/ingress-gce-neg-lock"
INGRESS_LOCK = "kube-system/ingress-gce-lock"

_serials = itertools.count(1)


class NegController:
    """`for_ingress` is `--enable-negs-for-ingress`. `ingress_lock` stands for the add-on being on.

    Either may be changed while it is stopped.
    """

    def __init__(
        self, world: World[Any], for_ingress: bool = False, ingress_lock: bool = False
    ) -> None:
        self.for_ingress = for_ingress
        self.ingress_lock = ingress_lock
        self.writes: list[Write] = []
        """What it has changed in the cluster and the cloud, other than Leases and Events."""
        self._world = world
        self._leases: dict[str, Lease] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._ending: list[asyncio.Task[None]] = []
        self._term: Term | None = None
        world._stack.push_async_callback(self._end)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *details: object) -> None:
        await self.stop()

    @property
    def leading(self) -> bool:
        return NEG_LOCK in self._leases and self._leases[NEG_LOCK].held

    async def start(self) -> None:
        """Try once for its Leases and return. It goes on waiting for those that are taken."""
        if self._leases:
            raise RuntimeError("the NEG controller is already running")
        world, holder = self._world, f"gke-control-plane_{next(_serials):08x}"
        refs = [NEG_LOCK, INGRESS_LOCK] if self.ingress_lock else [NEG_LOCK]
        self._leases = {ref: Lease(world.kube, world.cloud, ref, holder) for ref in refs}
        await asyncio.gather(*(lease.attempt() for lease in self._leases.values()))
        for ref, lease in self._leases.items():
            self._spawn(ref, self._lead(lease) if ref == NEG_LOCK else self._hold(lease))

    async def stop(self) -> None:
        """Shut down, and release its Leases."""
        leases = list(self._leases.values())
        await self._end()
        for lease in leases:
            await lease.release()

    def kill(self) -> None:
        """Crash it, which leaves its Leases to expire."""
        for ref in list(self._leases):
            self._drop(ref)

    async def turn_add_on_off(self) -> None:
        """Stop wanting the groups of Ingresses, and release ingress-gce-lock alone."""
        self.for_ingress = self.ingress_lock = False
        if self._term:
            self._term.sync_services()
        if lease := self._leases.get(INGRESS_LOCK):
            self._drop(INGRESS_LOCK)
            await self._reap()
            await lease.release()

    async def _lead(self, lease: Lease) -> None:
        # The real process exits when it loses its Lease, and comes back knowing nothing.
        while True:
            await lease.acquire()
            actor = Actor(self._world.kube, self._world.cloud, lease, self.writes)
            self._term = Term(actor, lambda: self.for_ingress)
            try:
                async with asyncio.TaskGroup() as tasks:
                    work = tasks.create_task(self._term.run())
                    await lease.keep()
                    work.cancel()
            finally:
                lease.held = False

    async def _hold(self, lease: Lease) -> None:
        while True:
            await lease.acquire()
            await lease.keep()

    def _spawn(self, ref: str, work: Coroutine[Any, Any, None]) -> None:
        # The world raises what ends one of its tasks, so a bug here fails the test that meets it.
        self._tasks[ref] = asyncio.create_task(work)
        self._world._tasks.append(self._tasks[ref])

    def _drop(self, ref: str) -> None:
        self._leases.pop(ref).held = False
        if (task := self._tasks.pop(ref, None)) and task.cancel():
            self._world._tasks.remove(task)
            self._ending.append(task)

    async def _reap(self) -> None:
        if ending := list(self._ending):
            await asyncio.wait(ending)
            self._ending = [task for task in self._ending if not task.done()]

    async def _end(self) -> None:
        self.kill()
        await self._reap()
