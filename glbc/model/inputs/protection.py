"""IAP and Cloud Armor: what a config asks for, even if the config has mistakes."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from glbc.model.inputs.spelling import nearest, parse_bool


@dataclass(frozen=True)
class Protection:
    iap: bool = False
    security_policy: str = ""


class Shield(enum.Flag):
    """A kind of protection. A requirement of several kinds is met by any one of them."""

    IAP = enum.auto()
    POLICY = enum.auto()
    DENYING_POLICY = enum.auto()  # a Cloud Armor policy that denies by default


# The requirement for a config that is missing or unreadable, which may ask for either kind.
UNKNOWN = Shield.IAP | Shield.POLICY

_MOST_MEMBERS = 20  # bounds the work; no valid section of a config has more
_SECTIONS = {"iap": ("enabled", Shield.IAP), "securityPolicy": ("name", Shield.POLICY)}


def asked_by(spec: Any) -> Protection:
    """Reads the raw spec, so that a mistake in another field cannot hide the request."""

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
