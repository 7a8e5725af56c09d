"""Names of resources, and the URLs by which they refer to each other."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

BASE = "https://www.googleapis.com/compute/v1/"

_LINK = re.compile(
    r"(?:https://(?:www|compute)\.googleapis\.com/compute/(?:v1|beta)/|/)?"
    r"(?:projects/([^/]+)/)?(global|(?:regions|zones)/[^/]+)/([A-Za-z]+)/([^/]+)"
)
_REFERRING_FIELDS = frozenset(
    {
        "backendService",
        "defaultService",
        "group",
        "healthChecks",
        "network",
        "securityPolicy",
        "service",
        "sslCertificates",
        "sslPolicy",
        "subnetwork",
        "target",
        "urlMap",
    }
)


class Ref(NamedTuple):
    project: str
    scope: str  # "global", "regions/R" or "zones/Z"
    kind: str
    name: str

    def __str__(self) -> str:
        return f"projects/{self.project}/{self.scope}/{self.kind}/{self.name}".rstrip("/")

    @property
    def link(self) -> str:
        return f"{BASE}{self}"

    @property
    def level(self) -> str:
        """One of "global", "regions" and "zones"."""
        return self.scope.partition("/")[0]

    @property
    def region(self) -> str:
        """The region that holds the resource; empty for a global one."""
        place = self.scope.partition("/")[2]
        return place.rpartition("-")[0] if self.level == "zones" else place

    def path_from(self, project: str) -> str:
        return str(self).removeprefix(f"projects/{project}/")

    def scope_field(self) -> dict[str, str]:
        """The `region` or `zone` field of a resource here."""
        if self.scope == "global":
            return {}
        return {self.level.removesuffix("s"): f"{BASE}projects/{self.project}/{self.scope}"}


@lru_cache(maxsize=1 << 15)
def parse(link: str, project: str = "") -> Ref:
    """Read a full or partial link; `project` is for one that names none."""
    match = _LINK.fullmatch(link)
    if not match:
        raise ValueError(f"'{link}' is not a link to a resource")
    return Ref(match[1] or project, match[2], match[3], match[4])


def references(value: Any, field: str = "") -> Iterator[Ref]:
    """Every resource that a stored body refers to."""
    if isinstance(value, dict):
        for key, item in value.items():
            if key in _REFERRING_FIELDS or isinstance(item, dict | list):
                yield from references(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from references(item, field)
    elif field in _REFERRING_FIELDS and value.startswith(BASE):
        yield parse(value)
