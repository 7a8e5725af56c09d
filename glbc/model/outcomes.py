"""What a sync finds. Each resource and each input problem has an outcome and a clock of its own."""

import enum
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from aiogce.errors import (
    CloudError,
    Conflict,
    Denied,
    NotFound,
    NotReady,
    QuotaExceeded,
    Throttled,
    Unavailable,
)
from glbc.model.diagnostics import Diagnostic
from kubeloop import retry
from kubeloop.api import Target

# A stale read is cured by reading again. If it keeps happening, it is something else.
_STALE_RETRIES = 3
_STALE_DELAY = 0.2
_MOST_ON_A_FIELD = 10

Waker = Callable[[], None]


class State(enum.Enum):
    """From best to worst."""

    CONVERGED = "converged"
    INVALID = "invalid"
    PROVISIONING = "provisioning"
    THROTTLED = "throttled"
    FAILED = "failed"


class Collision(CloudError):
    """A resource has the name that we need, and is not ours."""

    label = "collision"


class AddressInUse(CloudError):
    """Another forwarding rule holds the IP and port that we need."""

    label = "invalid"


_REASONS: dict[type[CloudError], tuple[str, str]] = {
    QuotaExceeded: ("QuotaExceeded", "raise the quota, or free some"),
    Denied: ("PermissionDenied", "`glbc check` lists what is missing"),
    NotFound: ("NotFound", "create it, or correct the name"),
    Collision: ("NameCollision", "delete or rename that resource"),
    Unavailable: ("CloudUnavailable", "retrying"),
    AddressInUse: ("AddressInUse", ""),
}


@dataclass(frozen=True)
class Outcome:
    state: State
    subject: str
    message: str
    reason: str = ""  # of the Warning Event
    # When the cloud began to make us wait, or to refuse. None while a call waits for its turn.
    since: float | None = None
    # None if only a change, or the end of an operation, can help.
    retry_at: float | None = None
    attempt: int = 0
    error: CloudError | None = None

    @property
    def waiting(self) -> bool:
        return self.state in (State.PROVISIONING, State.THROTTLED)

    @property
    def passing(self) -> bool:
        """Whether it is likely to go away by itself."""
        return self.waiting or isinstance(self.error, Unavailable | Conflict)


@dataclass
class Trouble:
    """Why the last attempt at something did not succeed, and when to make the next."""

    intent: object = None
    error: CloudError = field(default_factory=lambda: CloudError(""))
    state: State = State.PROVISIONING
    retry_at: float = 0.0
    failures: int = 0
    _stale_reads: int = 0
    _since: dict[State, float] = field(default_factory=dict)

    def note(self, error: CloudError, now: float, requeue: float, stale: bool = False) -> None:
        """`stale` says that we acted on an outdated read, and have since read again."""
        self.error = error
        self._stale_reads += stale
        if isinstance(error, Throttled):
            self.state, delay = State.THROTTLED, retry.after_throttling()
        elif isinstance(error, NotReady):
            self.state, delay = State.PROVISIONING, requeue
        elif stale and self._stale_reads <= _STALE_RETRIES:
            self.state, delay = State.PROVISIONING, _STALE_DELAY
        else:
            self.state = State.FAILED
            self.failures += 1
            delay = retry.after_failure(now - self._since.get(State.FAILED, now))
        self._since = {self.state: now} | self._since
        self.retry_at = now + delay

    def due(self, now: float) -> bool:
        return now >= self.retry_at - 1e-3  # A timer may fire within the clock's resolution.

    def outcome(self, subject: str, retrying: bool = False) -> Outcome:
        reason, remedy = _REASONS.get(type(self.error), ("SyncFailed", ""))
        return Outcome(
            self.state,
            subject,
            f"{subject}: {self.error}" + (f" ({remedy})" if remedy else ""),
            reason,
            self._since[self.state],
            None if retrying else self.retry_at,
            # A holder of an address is told of once. Other failures are counted on their Event.
            0 if isinstance(self.error, AddressInUse) else self.failures,
            self.error,
        )


@dataclass
class Sync:
    """One run of a reconciler for one key, and what it has found so far."""

    wake: Waker  # asks for another run
    now: float
    _clocks: dict[Hashable, float]
    clocks: dict[Hashable, float] = field(default_factory=dict)
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    about: list[Target] = field(default_factory=list)  # who gets the Warnings
    # What to announce when a change is complete. Without it, there are no Normal Events.
    result: str | None = None
    again: float = math.inf

    @property
    def state(self) -> State:
        found = {outcome.state for outcome in self.outcomes.values()}
        return next((state for state in reversed(State) if state in found), State.CONVERGED)

    def add(self, outcome: Outcome) -> Outcome:
        self.outcomes[outcome.subject] = outcome
        return outcome

    def invalid(self, diagnostic: Diagnostic) -> Outcome:
        """Problems that share a field each get an outcome, and so an Event, of their own."""
        subject, message = diagnostic.place, str(diagnostic)
        for number in range(2, _MOST_ON_A_FIELD + 1):
            if subject not in self.outcomes or self.outcomes[subject].message == message:
                break
            subject = f"{diagnostic.place} ({number})"
        return self.add(Outcome(State.INVALID, subject, message, diagnostic.reason))

    def provisioning(self, subject: str, message: str, since: float | None = None) -> Outcome:
        return self.add(Outcome(State.PROVISIONING, subject, f"{subject}: {message}", since=since))

    def failed(self, subject: str, error: CloudError) -> Outcome:
        """For a failure that this sync met itself, and will meet again by running again."""
        if isinstance(error, Throttled):
            state, delay = State.THROTTLED, retry.after_throttling()
        else:
            state, delay = State.FAILED, retry.after_failure(self.waited(("failing", subject)))
        reason, _ = _REASONS.get(type(error), ("SyncFailed", ""))
        message = f"{subject}: {error}"
        return self.add(Outcome(state, subject, message, reason, None, self.now + delay, 0, error))

    def waited(self, topic: Hashable) -> float:
        """For how long every sync of this key has asked about `topic`."""
        self.clocks[topic] = self._clocks.get(topic, self.now)
        return self.now - self.clocks[topic]

    def within(self, limit: float, elapsed: float) -> bool:
        """Whether there is time left. If so, sync again when it is up."""
        if elapsed >= limit - 1e-3:
            return False
        self.again_in(limit - elapsed)
        return True

    def again_in(self, delay: float) -> None:
        self.again = min(self.again, delay)
