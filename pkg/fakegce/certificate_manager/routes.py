"""Which call a request to Certificate Manager's REST API is."""

import re
from collections.abc import Mapping
from typing import Any

from fakegce.catalog import CERTIFICATE_COLLECTIONS
from fakegce.errors import Json

_ROUTES = [
    (verb, re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", url)), collection.name, method)
    for collection in CERTIFICATE_COLLECTIONS.values()
    for method in collection.methods
    for verb, url in [collection.route(method)]
]


def resolve(verb: str, path: str, query: Mapping[str, Any]) -> tuple[str, str, Json] | None:
    """The collection, method and parameters of a request; None if the API has no such URL."""
    for known, pattern, collection, method in _ROUTES:
        if known == verb and (found := pattern.fullmatch(path)):
            parts = found.groupdict()
            holder = f"{parts.pop('holder')}/" if "holder" in parts else ""
            return collection, method, {**query, **parts, "name": holder + parts.get("name", "")}
    return None
