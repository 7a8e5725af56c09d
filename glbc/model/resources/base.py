"""The base class of resources, and the write that brings one closer to what it should be."""

import abc
import math
from dataclasses import dataclass, field

from aiogce.refs import Json, Ref
from glbc.model.kinds import references
from glbc.model.records import Record, described, record_of


@dataclass(frozen=True)
class Write:
    method: str
    body: Json | None = field(repr=False)
    # How the resource reads afterwards, without secrets. It saves reading it back.
    after: Json = field(repr=False)
    query: Json = field(default_factory=dict)

    @classmethod
    def whole(cls, ref: Ref, current: Json, fields: Json) -> "Write":
        """Insert, or replace with these fields changed. None removes a field."""
        merged = (current or {"name": ref.name}) | fields
        body = {name: value for name, value in merged.items() if value is not None}
        return cls("update" if current else "insert", body, body)


@dataclass(frozen=True)
class Resource(abc.ABC):
    ref: Ref
    record: Record

    @property
    def tenant(self) -> str:
        """The namespace whose share of the rate budget pays for its writes."""
        return self.record.owner.key.namespace

    @abc.abstractmethod
    def next_write(self, current: Json) -> Write | None:
        """`current` is empty for a new resource. None once the fields that we manage are right."""

    def needs(self, write: Write) -> set[Ref]:
        """What must exist before this write, and must not be deleted during it."""
        return references(self.ref, write.body)


@dataclass(frozen=True)
class Recorded(Resource):
    """Gives ingress-gce's resource an ownership record before the sibling that proves it goes."""

    def next_write(self, current: Json) -> Write | None:
        if not current or record_of(current):
            return None
        description = self.record.description(described(current))
        return Write.whole(self.ref, current, {"description": description})


def is_stored_as(wanted: object, actual: object) -> bool:
    """A lenient comparison, for the settings of a backend service, which users may add to by hand.

    Fields that `wanted` does not mention are ignored, and so is the order of a list. The server may
    leave out empty values, and its floats are 32 bits wide. URL maps are compared exactly instead.
    """
    if isinstance(wanted, dict):
        members = actual if isinstance(actual, dict) else {}
        return all(is_stored_as(value, members.get(name)) for name, value in wanted.items())
    if isinstance(wanted, list):
        items = actual if isinstance(actual, list) else []
        return len(wanted) == len(items) and all(
            any(is_stored_as(one, other) for other in items) for one in wanted
        )
    if isinstance(wanted, float) and isinstance(actual, int | float):
        return math.isclose(wanted, actual, rel_tol=1e-6)
    return wanted == actual or (actual is None and wanted in (False, "", "0"))
