"""The header actions of a URL map: where they may sit, and what they may set."""

import re
from collections.abc import Iterator

from fakegce.errors import Json
from fakegce.request import check

_FIELD = "headerAction"
_ONLY_FOR_SERVICES = re.compile(r"\{(client_city|client_region_subdivision|cdn_\w+)\}")


def check_map(url_map: Json, classic: bool) -> None:
    for matcher in url_map.get("pathMatchers", ()):
        for rule in matcher.get("pathRules", ()):
            check(_FIELD not in rule, _FIELD, "", "A path rule has no header action.")
    for action in _actions(url_map):
        check(not classic, _FIELD, "", "Not on a classic load balancer.")
        for field in ("requestHeadersToAdd", "responseHeadersToAdd"):
            for header in action.get(field, ()):
                name, value = header.get("headerName", ""), header.get("headerValue", "")
                where = f"{_FIELD}.{field}"
                check(name.lower() not in ("", "host"), where, name, "The name is not allowed.")
                check(value, where, name, "The value must not be empty.")
                check(not _ONLY_FOR_SERVICES.search(value), where, name, "Unknown variable.")


def _actions(value: object) -> Iterator[Json]:
    if isinstance(value, dict):
        if _FIELD in value:
            yield value[_FIELD]
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        if isinstance(item, dict | list):
            yield from _actions(item)
