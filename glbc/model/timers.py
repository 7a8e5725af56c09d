"""Measures waits across syncs, without reading a clock."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

RESOLUTION = 1e-3  # The event loop may run a timer this much too early.


@dataclass
class Timers:
    """A timer runs for as long as every sync of one key asks for it."""

    now: float
    previous: Mapping[Hashable, float]  # when each timer of the last sync started
    started: dict[Hashable, float] = field(default_factory=dict, kw_only=True)
    again: float = field(default=math.inf, kw_only=True)  # the delay before the next sync

    def waited(self, topic: Hashable) -> float:
        self.started[topic] = self.previous.get(topic, self.now)
        return self.now - self.started[topic]

    def within(self, limit: float, elapsed: float) -> bool:
        """Whether `elapsed` is under `limit`. If so, another sync is due when the time is up."""
        if elapsed >= limit - RESOLUTION:
            return False
        self.again_in(limit - elapsed)
        return True

    def allows(self, limit: float, topic: Hashable) -> bool:
        """Whether the timer for `topic` has yet to reach `limit`."""
        return self.within(limit, self.waited(topic))

    def again_in(self, delay: float) -> None:
        self.again = min(self.again, delay)
