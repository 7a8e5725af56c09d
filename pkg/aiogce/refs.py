"""The address of a Compute resource, whatever form of link named it."""

import re
from typing import Any, NamedTuple

Json = dict[str, Any]

GLOBAL = "global"
LINK_PREFIX = "https://www.googleapis.com/compute/v1/"
_LINK = re.compile(r"(?:^|/)projects/([^/]+)/(global|(?:regions|zones)/[^/]+)/(\w+)/([^/]+)$")

# For these kinds the plain collection name is the regional one.
_REGIONAL_FIRST = ("addresses", "forwardingRules", "subnetworks")


class Ref(NamedTuple):
    """A resource or, with no name, the collection that holds it."""

    project: str
    scope: str  # "global", "regions/R" or "zones/Z"
    kind: str  # as in the URL: "urlMaps"
    name: str = ""

    @classmethod
    def parse(cls, link: str) -> "Ref | None":
        found = _LINK.search(link)
        return cls(*found.groups()) if found else None

    def __str__(self) -> str:
        return f"{self.scope}/{self.kind}/{self.name}"

    @property
    def link(self) -> str:
        return f"{LINK_PREFIX}projects/{self.project}/{self}"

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
