"""Remembers which changes the cloud has refused, so that each is retried on a clock of its own."""

from aiogce.refs import Ref
from glbc.model.outcomes import Trouble

# Two wishes for one resource may take turns, such as to protect a backend or else to empty it.
_REMEMBERED = 3


class Troubles:
    def __init__(self) -> None:
        self._troubles: dict[Ref, list[Trouble]] = {}

    def refs(self) -> list[Ref]:
        return list(self._troubles)

    def of(self, ref: Ref) -> list[Trouble]:
        return self._troubles.get(ref, [])

    def find(self, ref: Ref, intent: object) -> Trouble | None:
        return next((each for each in self.of(ref) if each.intent == intent), None)

    def add(self, ref: Ref, trouble: Trouble) -> None:
        others = (each for each in self.of(ref) if each is not trouble)
        self._troubles[ref] = [*others, trouble][-_REMEMBERED:]

    def clear(self, ref: Ref) -> None:
        self._troubles.pop(ref, None)
