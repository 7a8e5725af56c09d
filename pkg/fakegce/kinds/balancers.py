"""The types of load balancer, and what the classic one lacks."""

from collections.abc import Collection, Iterator
from enum import Enum, auto

from fakegce.errors import Json
from fakegce.request import check

_ADVANCED = frozenset(
    {
        "corsPolicy",
        "faultInjectionPolicy",
        "headerAction",
        "pathTemplateMatch",
        "pathTemplateRewrite",
        "rangeMatch",
        "regexMatch",
        "regexRewrite",
        "retryPolicy",
        "timeout",
        "weightedBackendServices",
    }
)


class Balancer(Enum):
    CLASSIC = auto()
    GLOBAL = auto()
    REGIONAL = auto()
    INTERNAL = auto()

    @classmethod
    def of(cls, schemes: Collection[str], region: str) -> "Balancer":
        """The type that serves these schemes. With no scheme to go by, Google assumes classic."""
        if not schemes or "EXTERNAL" in schemes:
            return cls.CLASSIC
        if "INTERNAL_MANAGED" in schemes:
            return cls.INTERNAL
        return cls.REGIONAL if region else cls.GLOBAL


def check_classic(part: Json) -> None:
    """Check that a URL map, or a part of one, asks for nothing that only Envoy can do."""
    field = next(_advanced_fields(part), "")
    check(not field, field, "", "Advanced routing rules are not supported for scheme EXTERNAL")


def _advanced_fields(part: Json) -> Iterator[str]:
    for field, value in part.items():
        if field in _ADVANCED:
            yield field
        for item in value if isinstance(value, list) else (value,):
            if isinstance(item, dict):
                yield from _advanced_fields(item)
