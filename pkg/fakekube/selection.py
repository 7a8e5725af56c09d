"""Label and field selectors."""

import re
from collections.abc import Callable
from typing import Any

from fakekube.transport import ApiError, Json, Query

Selector = Callable[[Json], bool]

_COMMA_OUTSIDE_SET = re.compile(r",(?![^(]*\))")
_LABEL_TERM = re.compile(
    r"\s*(?P<absent>!)?(?P<key>[\w./-]+)\s*"
    r"(?:(?P<op>!=|==?)\s*(?P<value>[\w.-]*)|\s(?P<set>in|notin)\s*\((?P<values>[^)]*)\))?\s*"
)
_FIELD_TERM = re.compile(r"([\w.]+)(!=|==?)(.*)")


def parse_selectors(query: Query, namespace: str) -> Selector:
    """The test for the objects that a list or a watch asks for."""
    labels = _COMMA_OUTSIDE_SET.split(query.get("labelSelector", ""))
    fields = query.get("fieldSelector", "").split(",")
    if namespace:
        fields.append(f"metadata.namespace={namespace}")
    tests = [*map(_field_test, filter(None, fields)), *map(_label_test, filter(None, labels))]
    return lambda obj: all(test(obj) for test in tests)


def _label_test(term: str) -> Selector:
    match = _LABEL_TERM.fullmatch(term)
    if not match:
        raise ApiError(400, "BadRequest", f"unable to parse requirement: {term!r}")
    key = match["key"]
    wanted = not (match["absent"] or match["op"] == "!=" or match["set"] == "notin")
    if not match["op"] and not match["set"]:
        return lambda obj: (key in obj["metadata"].get("labels", ())) == wanted
    values = {value.strip() for value in (match["values"] or match["value"] or "").split(",")}
    return lambda obj: (obj["metadata"].get("labels", {}).get(key) in values) == wanted


def _field_test(term: str) -> Selector:
    match = _FIELD_TERM.fullmatch(term)
    if not match:
        raise ApiError(400, "BadRequest", f"invalid selector: {term!r}")
    path, wanted, value = match[1].split("."), match[2] != "!=", match[3]

    def test(obj: Any) -> bool:
        for key in path:
            obj = obj.get(key, "") if isinstance(obj, dict) else ""
        return bool(obj == value) == wanted

    return test
