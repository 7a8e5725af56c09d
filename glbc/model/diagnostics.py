"""The faults that glbc's own checks find in its input."""

import json
from dataclasses import dataclass

from kubeloop.api import Key


class BadInput(ValueError):
    """A field has a value that we cannot use. The message says what to do about it."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


@dataclass(frozen=True)
class Diagnostic:
    reason: str  # of the Warning Event
    kind: str
    key: Key
    field: str
    message: str
    # True if the input is applied or left as it is, but may not be what its author meant.
    advisory: bool = False

    @property
    def place(self) -> str:
        return f"{self.kind} {self.key}: {self.field}"

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


def annotation_field(name: str) -> str:
    return f"metadata.annotations[{name}]"


def quote(value: object) -> str:
    """A user's value, safe to put in a message: escaped, and of bounded length."""
    text = json.dumps(value, default=str)
    return text if len(text) <= 120 else text[:117] + "..."
