"""IAP and Cloud Armor: what a config asks for, and what a mistake in one may have meant."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from glbc.model.inputs.annotations import parse_bool
from glbc.model.inputs.spelling import nearest


@dataclass(frozen=True)
class Protection:
    iap: bool = False
    security_policy: str = ""


class Shield(enum.Flag):
    """A kind of protection. As a requirement, several together mean that any one will do."""

    IAP = enum.auto()
    POLICY = enum.auto()
    DENYING_POLICY = enum.auto()  # a Cloud Armor policy that denies by default


# What a config that cannot be found or read may be asking for.
UNKNOWN = Shield.IAP | Shield.POLICY

_MOST_MEMBERS = 20  # No section of a config has more.
_SECTIONS = {"iap": ("enabled", Shield.IAP), "securityPolicy": ("name", Shield.POLICY)}


def asked_by(spec: Any) -> Protection:
    """Read from the raw spec, so that a mistake elsewhere in it cannot hide the request."""

    def member(section: str, name: str) -> object:
        found = spec.get(section) if isinstance(spec, dict) else None
        return found.get(name) if isinstance(found, dict) else None

    enabled = member("iap", "enabled")
    iap = bool(enabled) and parse_bool(str(enabled)) is not False
    return Protection(iap, str(member("securityPolicy", "name") or ""))


def named_in(value: object, depth: int = 4) -> Iterator[Shield]:
    """The protection that a config mentions, however misspelt or wrongly indented."""
    members = value.items() if isinstance(value, dict) and depth else ()
    for name, section in islice(members, _MOST_MEMBERS):
        if not (meant := nearest(name, _SECTIONS)):
            yield from named_in(section, depth - 1)
            continue
        member, shield = _SECTIONS[meant]
        switch = section.get(member, True) if isinstance(section, dict) else section
        if switch and parse_bool(str(switch)) is not False:
            yield shield
