"""A measured figure, and the two that most rows give."""

from collections import Counter
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    work: str
    what: str
    value: float
    unit: str
    target: float | None = None
    """The most that is acceptable."""
    note: str = ""

    @property
    def missed(self):
        return self.target is not None and self.value > self.target


def timed(work, what, cost, target=None, least=None):
    notes = [f"limit {least:g} s"] if least else []
    return Figure(
        work, what, cost.seconds, "s", target, ", ".join([*notes, f"harness {cost.harness:.0%}"])
    )


def counted(work, cost, target=None):
    kinds = Counter(
        "writes" if call.write else "polls" if "Operations" in call.collection else "reads"
        for call in cost.calls
    )
    note = ", ".join(f"{kinds[kind]} {kind}" for kind in ("writes", "polls", "reads"))
    return Figure(work, "calls", len(cost.calls), "", target, note)
