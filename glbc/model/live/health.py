"""What the load balancer last said of its backends' health."""

import math
from dataclasses import dataclass, field

from aiogce.refs import Ref
from glbc.model.resources.health_check import HEALTHY

TRUSTED_FOR = 30.0


@dataclass
class Reading:
    state: str | None = None  # None until it has been read
    read_at: float = -math.inf


@dataclass(frozen=True)
class BackendHealth:
    readings: dict[Ref, Reading] = field(default_factory=dict)
    # Google stops probing a backend that leaves its last URL map, but goes on calling it healthy
    # for a while. This holds each backend that has just left, with the time when it did.
    unprobed: dict[Ref, float] = field(default_factory=dict)

    def is_healthy(self, service: Ref, now: float) -> bool | None:
        """None if the health is unknown, or the healthy reading is too old to move traffic on."""
        reading = self.readings.get(service, Reading())
        if reading.state == HEALTHY:
            return True if now - reading.read_at < TRUSTED_FOR else None
        return False if reading.state else None
