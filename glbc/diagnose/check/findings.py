"""What a check reports."""

import enum
from dataclasses import dataclass


class Level(enum.StrEnum):
    OK = "ok"
    WARNING = "warning"  # glbc can run, but something will wait or will not be served
    FAILED = "failed"


@dataclass(frozen=True)
class Finding:
    check: str
    level: Level
    message: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.check}: {self.message}" + (f"; {self.remedy}" if self.remedy else "")
