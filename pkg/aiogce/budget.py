"""Keeps calls inside Google's limits, and decides who goes first when they run short."""

import abc
import asyncio
import heapq
import itertools
from collections import Counter, deque
from collections.abc import Hashable

_FLOOR = 0.1
_RECOVERY = 60.0
# A caller's first few waiting calls keep their place in line. The rest go behind other callers'.
_FAIR_SHARE = 8


class _Line(abc.ABC):
    """Callers waiting for something scarce: urgent ones first, then the others in fair turns."""

    def __init__(self) -> None:
        self._line: list[tuple[int, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._waiting: Counter[Hashable] = Counter()

    async def acquire(self, caller: Hashable = None, urgent: bool = False) -> None:
        turn = asyncio.get_running_loop().create_future()
        rank = -1 if urgent else self._waiting[caller] // _FAIR_SHARE
        heapq.heappush(self._line, (rank, next(self._arrivals), turn))
        self._waiting[caller] += 1
        try:
            self._admit()
            await turn
        finally:
            self._waiting[caller] -= 1
            if not self._waiting[caller]:
                del self._waiting[caller]

    def _admit(self) -> None:
        while self._line:
            rank, _, turn = self._line[0]
            if not turn.cancelled():
                if not self._take(urgent=rank < 0):
                    return
                turn.set_result(None)
            heapq.heappop(self._line)

    @abc.abstractmethod
    def _take(self, urgent: bool) -> bool: ...


class Slots(_Line):
    """At most `limit` holders at once."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._free = limit

    def release(self) -> None:
        self._free += 1
        self._admit()

    def _take(self, urgent: bool) -> bool:
        if not self._free:
            return False
        self._free -= 1
        return True


class Window(_Line):
    """At most `limit` calls in any `period` seconds, which may all be made at once."""

    def __init__(self, limit: int, period: float = 60.0, reserve: float = 0.0) -> None:
        """`reserve` is the share that only urgent calls may spend."""
        super().__init__()
        self._limit = limit
        self._period = period
        self._reserve = reserve
        self._spent: deque[float] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._cut_to = 1.0
        self._cut_at = float("-inf")

    def slow_down(self) -> None:
        """Halve the allowance. Refusals that come together count as one."""
        now = asyncio.get_running_loop().time()
        if now - self._cut_at >= 1:
            self._cut_to, self._cut_at = max(_FLOOR, self._share(now) / 2), now

    def _share(self, now: float) -> float:
        return min(1.0, self._cut_to + (now - self._cut_at) / _RECOVERY)

    def _take(self, urgent: bool) -> bool:
        loop = asyncio.get_running_loop()
        now = loop.time()
        while self._spent and self._spent[0] + self._period <= now + 1e-6:
            self._spent.popleft()
        if len(self._spent) < self._limit * self._share(now) * (1 if urgent else 1 - self._reserve):
            self._spent.append(now)
            return True
        if self._timer:
            self._timer.cancel()
        # A cut allowance grows back by the second, so look again at least that often.
        self._timer = loop.call_at(min(self._spent[0] + self._period, now + 1), self._admit)
        return False


class Budget:
    """Google meters reads and writes apart, globally and in each region. So do we."""

    def __init__(self, writes: int = 1000, reads: int = 4000) -> None:
        self._limits = {True: writes, False: reads}
        self._windows: dict[tuple[str, bool], Window] = {}

    def window(self, region: str, write: bool) -> Window:
        if (region, write) not in self._windows:
            # Urgent calls change group members, and groups are zonal.
            reserve = 0.05 if region else 0.0
            self._windows[region, write] = Window(self._limits[write], reserve=reserve)
        return self._windows[region, write]
