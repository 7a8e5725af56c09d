"""A work queue: keys run side by side, no key runs twice at once, and namespaces take turns."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

# The most keys to start before yielding to the loop, so that a flood cannot delay a Lease renewal.
_BURST = 16
# A namespace gets no more workers once it has this many times the number that are idle. One slow
# namespace therefore leaves a fifth of the workers for the others.
_GREED = 4
_RETRY = 5.0


class Queue(Generic[K]):
    def __init__(
        self,
        handle: Callable[[K], Awaitable[float | None]],
        waited: Callable[[float], None] = lambda _: None,
        workers: int = 40,
        namespace_of: Callable[[K], str] = lambda _: "",
    ) -> None:
        """`handle` returns the delay before its key runs again, or None for no further run.

        `waited` is told how long each key was queued. Keys with no namespace may use every worker.
        """
        self._handle = handle
        self._waited = waited
        self._workers = workers
        self._namespace_of = namespace_of
        self._ready: dict[K, float] = {}
        # The keys that are ready, by namespace, in the order of the namespaces' turns.
        self._lines: dict[str, dict[K, None]] = {}
        self._busy: Counter[str] = Counter()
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
            self._lines.setdefault(self._namespace_of(key), {})[key] = None
            self._stirred.set()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                while await self._stirred.wait():
                    self._stirred.clear()
                    for _ in range(_BURST):
                        if (turn := self._take()) is None:
                            break
                        tasks.create_task(self._work(*turn))
                    else:
                        self._stirred.set()
                    await asyncio.sleep(0)
        finally:
            for timer in self._timers.values():
                timer.cancel()

    def _take(self) -> tuple[str, K] | None:
        """Mark as running the next key of the first namespace that may have a worker."""
        idle = self._workers - len(self._running)
        for namespace, line in self._lines.items() if idle else ():
            if namespace and self._busy[namespace] >= _GREED * idle:
                continue
            for key in (key for key in line if key not in self._running):
                del line[key], self._lines[namespace]
                if line:
                    self._lines[namespace] = line
                self._waited(asyncio.get_running_loop().time() - self._ready.pop(key))
                self._running.add(key)
                self._busy[namespace] += 1
                return namespace, key
        return None

    async def _work(self, namespace: str, key: K) -> None:
        try:
            delay = await self._handle(key)
        except Exception:
            log.exception("cannot handle %s", key)
            delay = _RETRY
        finally:
            self._running.discard(key)
            self._busy[namespace] -= 1
            if not self._busy[namespace]:
                del self._busy[namespace]
            self._stirred.set()
        if delay is not None:
            self.add(key, delay)
