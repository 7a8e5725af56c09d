"""When the controller could not know of an edit, or could not act on it. Spans are (from, to)."""

# From a decision to its write: a read and the write itself, each retried for 1.2 s.
DECISION_LAG = 3.0


class Troubles:
    def __init__(self, clock):
        self._clock = clock
        # The caches may have been behind.
        self.stale = []
        # A write may have waited for its turn.
        self.slowed = []
        # The controller was down, or the cloud failed it and the next try was yet to come.
        self.failing = []
        # A hand had changed the project, and the controller was yet to catch up.
        self.tampered = []
        # An Event may have been lost.
        self.unheard = []

    @property
    def all(self):
        return self.stale + self.slowed + self.failing + self.tampered

    def note(self, spans, seconds):
        now = self._clock()
        began, ended = spans.pop() if spans and spans[-1][1] >= now else (now, now)
        spans.append((began, max(ended, now + seconds)))

    def horizon(self, spans, lag=DECISION_LAG):
        """The time before which every edit has had its effect."""
        time = self._clock() - lag
        for began, ended in sorted(spans, reverse=True):
            if began <= time + lag and time <= ended:
                time = min(time, began - lag)
        return time

    def ended(self, spans=None):
        """When the last of them ended, or will."""
        return max(
            (end for _, end in (self.all if spans is None else spans)), default=float("-inf")
        )
