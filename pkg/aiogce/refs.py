"""The address of a Compute or Certificate Manager resource, whatever form of link named it."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

Json = dict[str, Any]

GLOBAL = "global"
LINK_PREFIX = "https://www.googleapis.com/compute/v1/"
CERTIFICATE_LINK_PREFIX = "//certificatemanager.googleapis.com/"
LINK_PREFIXES = (LINK_PREFIX, CERTIFICATE_LINK_PREFIX)
_LINK = re.compile(r"(?:^|/)projects/([^/]+)/(global|(?:regions|zones)/[^/]+)/(\w+)/([^/]+)$")
_CERTIFICATE_LINK = re.compile(
    r"(?:^|/)projects/([^/]+)/locations/([^/]+)/"
    r"(?:(certificates|certificateMaps)|certificateMaps/([^/]+)/certificateMapEntries)/([^/]+)$"
)

# An entry lives in a map, so its name is "MAP/ENTRY", and that of its collection is "MAP/".
ENTRIES = "certificateMapEntries"
CERTIFICATE_MANAGER_KINDS = ("certificates", "certificateMaps", ENTRIES)
# Both APIs have a collection called "operations". This kind stands for Certificate Manager's.
CERTIFICATE_OPERATIONS = "certificateOperations"

# For these kinds the plain collection name is the regional one.
_REGIONAL_FIRST = ("addresses", "forwardingRules", "subnetworks")


class Ref(NamedTuple):
    """A resource or, with no name, the collection that holds it."""

    project: str
    scope: str  # "global", "regions/R" or "zones/Z"
    kind: str  # as in the URL: "urlMaps"
    name: str = ""

    @staticmethod
    @lru_cache(8192)
    def parse(link: str) -> "Ref | None":
        if found := _LINK.search(link):
            return Ref(*found.groups())
        if found := _CERTIFICATE_LINK.search(link):
            project, location, kind, holder, name = found.groups()
            scope = GLOBAL if location == GLOBAL else f"regions/{location}"
            return Ref(project, scope, kind or ENTRIES, name if kind else f"{holder}/{name}")
        return None

    def __str__(self) -> str:
        return f"{self.scope}/{self.kind}/{self.name}"

    @property
    def in_certificate_manager(self) -> bool:
        return self.kind in CERTIFICATE_MANAGER_KINDS or self.kind == CERTIFICATE_OPERATIONS

    @property
    def api(self) -> str:
        return "Certificate Manager" if self.in_certificate_manager else "Compute"

    @property
    def link(self) -> str:
        return (CERTIFICATE_LINK_PREFIX if self.in_certificate_manager else LINK_PREFIX) + self.path

    @property
    def path(self) -> str:
        """The part of the link from `projects/` on."""
        if not self.in_certificate_manager:
            return f"projects/{self.project}/{self}"
        holder, _, name = self.name.rpartition("/")
        parent = f"projects/{self.project}/locations/{self.location or GLOBAL}"
        if self.kind == ENTRIES:
            parent += f"/certificateMaps/{holder}"
        return f"{parent}/{self.collection}/{name}"

    @property
    def location(self) -> str:
        """The region's or zone's name; empty for a global resource."""
        return self.scope.partition("/")[2]

    @property
    def region(self) -> str:
        zonal = self.scope.startswith("zones/")
        return self.location.rpartition("-")[0] if zonal else self.location

    @property
    def collection(self) -> str:
        """The API's name for this kind in this scope, such as `regionUrlMaps`."""
        if self.in_certificate_manager:
            return "operations" if self.kind == CERTIFICATE_OPERATIONS else self.kind
        level = self.scope.partition("/")[0].removesuffix("s")
        plain = ("zone", "region" if self.kind in _REGIONAL_FIRST else GLOBAL)
        if level in plain and self.kind != "operations":
            return self.kind
        return level + self.kind[0].upper() + self.kind[1:]

    @property
    def params(self) -> Json:
        params = {"project": self.project}
        if self.location:
            params["zone" if self.scope.startswith("zones/") else "region"] = self.location
        if self.name:
            params["name"] = self.name
        return params

    def sibling(self, kind: str, name: str | None = None) -> "Ref":
        return Ref(self.project, self.scope, kind, self.name if name is None else name)
