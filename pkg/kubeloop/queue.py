"""A work queue: keys run side by side, but no key runs twice at once."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)

# Keys started before the loop gets a turn, so that a flood of them cannot delay a lease renewal.
_BURST = 16


class Queue(Generic[K]):
    def __init__(
        self,
        handle: Callable[[K], Awaitable[float | None]],
        waited: Callable[[float], None] = lambda _: None,
        workers: int = 32,
    ) -> None:
        """`handle` returns the delay before its key runs again, or None for no further run."""
        self._handle = handle
        self._waited = waited
        self._workers = workers
        self._ready: dict[K, float] = {}
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._running: set[K] = set()
        self._stirred = asyncio.Event()

    def __len__(self) -> int:
        """How many keys are due or running."""
        return len(self._ready.keys() | self._running)

    def add(self, key: K, delay: float = 0.0) -> None:
        """Ask for a run. Of several requests for one key, the earliest wins."""
        loop = asyncio.get_running_loop()
        timer = self._timers.get(key)
        if key in self._ready or (timer and delay > 0 and timer.when() <= loop.time() + delay):
            return
        if timer:
            self._timers.pop(key).cancel()
        if delay > 0:
            self._timers[key] = loop.call_later(delay, self.add, key)
        else:
            self._ready[key] = loop.time()
            self._stirred.set()

    async def run(self) -> None:
        clock = asyncio.get_running_loop().time
        try:
            async with asyncio.TaskGroup() as tasks:
                while await self._stirred.wait():
                    self._stirred.clear()
                    while keys := self._next():
                        for key in keys:
                            self._waited(clock() - self._ready.pop(key))
                            self._running.add(key)
                            tasks.create_task(self._work(key))
                        await asyncio.sleep(0)
        finally:
            for timer in self._timers.values():
                timer.cancel()

    def _next(self) -> list[K]:
        room = range(min(_BURST, self._workers - len(self._running)))
        free = (key for key in self._ready if key not in self._running)
        return [key for _, key in zip(room, free, strict=False)]

    async def _work(self, key: K) -> None:
        try:
            delay = await self._handle(key)
        finally:
            self._running.discard(key)
            self._stirred.set()
        if delay is not None:
            self.add(key, delay)
