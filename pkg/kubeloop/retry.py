"""How long to wait before trying again."""

import random

LONGEST_BACKOFF = 60.0
SLOW_AFTER = 600.0
SLOW_DELAY = 300.0


def after_failure(failing_for: float) -> float:
    """1 s doubling to a minute, then every 5 minutes.

    The delay depends on the seconds since the first failure, because unrelated wake-ups make a
    count of attempts meaningless.
    """
    return SLOW_DELAY if failing_for >= SLOW_AFTER else min(failing_for + 1, LONGEST_BACKOFF)


def after_throttling() -> float:
    """A random delay, so that calls which were throttled together are not retried together."""
    return random.uniform(2, 10)
