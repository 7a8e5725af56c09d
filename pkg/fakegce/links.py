"""Names of resources, and the URLs by which they refer to each other."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

BASE = "https://www.googleapis.com/compute/v1/"
CERTIFICATE_BASE = "//certificatemanager.googleapis.com/"
PROJECT_NUMBER = "123456789012"
ENTRIES = "certificateMapEntries"
CERTIFICATE_KINDS = ("certificates", "certificateMaps", ENTRIES)

_LINK = re.compile(
    r"(?:https://(?:www|compute)\.googleapis\.com/compute/(?:v1|beta)/|/)?"
    r"(?:projects/([^/]+)/)?(global|(?:regions|zones)/[^/]+)/([A-Za-z]+)/"
    rf"((?:(?<={ENTRIES}/)[^/]+/)?[^/]+)"
)
_CERTIFICATE_LINK = re.compile(
    r"(?:(?:https:)?//certificatemanager\.googleapis\.com/(?:v1\w*/)?)?"
    r"projects/([^/]+)/locations/([^/]+)/"
    rf"(?:(certificates|certificateMaps)|certificateMaps/([^/]+)/{ENTRIES})/([^/]+)"
)
_REFERRING_FIELDS = frozenset(
    {
        "backendService",
        "certificateMap",
        "certificates",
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
        if self.kind == ENTRIES:
            return f"{self.holder}/{ENTRIES}/{self.name.partition('/')[2]}".rstrip("/")
        scope = self.location if self.in_certificate_manager else self.scope
        return f"projects/{self.project}/{scope}/{self.kind}/{self.name}".rstrip("/")

    @property
    def in_certificate_manager(self) -> bool:
        return self.kind in CERTIFICATE_KINDS

    @property
    def location(self) -> str:
        """The scope as Certificate Manager writes it."""
        return f"locations/{self.region or 'global'}"

    @property
    def holder(self) -> "Ref":
        """The certificate map of an entry, whose name is `MAP/ENTRY`."""
        return self._replace(kind="certificateMaps", name=self.name.partition("/")[0])

    @property
    def link(self) -> str:
        return f"{CERTIFICATE_BASE if self.in_certificate_manager else BASE}{self}"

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
        path = f"{self.scope}/{self.kind}/{self.name}".rstrip("/")
        return path if project == self.project else f"projects/{self.project}/{path}"

    def scope_field(self) -> dict[str, str]:
        """The `region` or `zone` field of a resource here."""
        if self.scope == "global":
            return {}
        return {self.level.removesuffix("s"): f"{BASE}projects/{self.project}/{self.scope}"}


@lru_cache(maxsize=1 << 15)
def parse(link: str, project: str = "") -> Ref:
    """Read a full or partial link; `project` is for one that names none."""
    if match := _LINK.fullmatch(link):
        return Ref(match[1] or project, match[2], match[3], match[4])
    if match := _CERTIFICATE_LINK.fullmatch(link):
        owner, location, kind, holder, name = match.groups()
        scope = "global" if location == "global" else f"regions/{location}"
        owner = project if project and owner == PROJECT_NUMBER else owner
        return Ref(owner, scope, kind or ENTRIES, name if kind else f"{holder}/{name}")
    raise ValueError(f"'{link}' is not a link to a resource")


def numbered(ref: Ref) -> Ref:
    """A reference as Certificate Manager reads it back, with the project's number for its ID."""
    return ref._replace(project=PROJECT_NUMBER)


def references(value: Any, field: str = "") -> Iterator[Ref]:
    """Every resource that a stored body refers to."""
    if isinstance(value, dict):
        for key, item in value.items():
            if key in _REFERRING_FIELDS or isinstance(item, dict | list):
                yield from references(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from references(item, field)
    elif field in _REFERRING_FIELDS and value.startswith((BASE, CERTIFICATE_BASE)):
        yield parse(value)
