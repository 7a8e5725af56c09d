"""The route rules of a URL map's path matchers: their conditions, and the limits on them."""

import re

from fakegce import errors
from fakegce.errors import Json
from fakegce.request import Request, check, check_range, check_size, check_unique, fill

_PATH_MATCHES = ("prefixMatch", "fullPathMatch", "regexMatch")
_HEADER_MATCHES = (
    "exactMatch",
    "prefixMatch",
    "suffixMatch",
    "regexMatch",
    "presentMatch",
    "rangeMatch",
)
_ESCAPE_OR_CLASS = re.compile(r"\\[^1-9]|\[\^?\]?(?:\\.|[^\]\\])*\]")
# Alternation and repeated groups, which Google does not allow; look-around and back references,
# which RE2 does not have.
_NOT_ALLOWED = re.compile(r"\||\)[*+?{]|\(\?<?[=!]|\\[1-9]")
_FIELD = "routeRules.matchRules"


def build(request: Request, rules: list[Json]) -> None:
    priorities = [rule.get("priority", 0) for rule in rules]
    for priority in priorities:
        # Google's reference allows 0, but it is reported to be refused.
        check_range("routeRules.priority", priority, 1, 2**31 - 1)
    check_unique("routeRules.priority", priorities)
    check(priorities == sorted(priorities), "routeRules.priority", priorities, "Must be rising.")
    for rule in rules:
        check_size("routeRules.description", rule.get("description", ""), 1024)
        if "matchRules" not in rule:
            raise errors.required(_FIELD)
        for match in rule["matchRules"]:
            _check_match(match)
            for header in match.get("headerMatches", ()):
                _check_header(header)
                if request.store.quirks.echo_defaults:
                    fill(header, invertMatch=False)
    check_size("routeRules.predicates", _predicates(rules), 1000)
    for regex in _regexes(rules):
        _check_regex(regex)


def check_scheme(matchers: list[Json], classic: bool, regional: bool) -> None:
    tables = [matcher.get("routeRules", []) for matcher in matchers]
    if classic:
        for predicate in (each for rules in tables for each in _predicates(rules)):
            for field in ("regexMatch", "rangeMatch"):
                check(field not in predicate, _FIELD, field, "Not on a classic load balancer.")
    elif regional:
        for rules in tables:
            check_size(f"{_FIELD}.regexMatch", _regexes(rules), 5)
    else:
        check_size(f"{_FIELD}.regexMatch", [x for rules in tables for x in _regexes(rules)], 1)


def _predicates(rules: list[Json]) -> list[Json]:
    """Each condition on a path, a header or a query parameter."""
    return [
        each
        for rule in rules
        for match in rule["matchRules"]
        for each in (
            match,
            *match.get("headerMatches", ()),
            *match.get("queryParameterMatches", ()),
        )
    ]


def _regexes(rules: list[Json]) -> list[str]:
    """A regex that is used twice counts twice: Google does not say, and that is the stricter."""
    return [each["regexMatch"] for each in _predicates(rules) if "regexMatch" in each]


def _check_match(match: Json) -> None:
    fields = [field for field in _PATH_MATCHES if field in match]
    check(len(fields) == 1, _FIELD, fields, "Set exactly one path match.")
    field, path = f"{_FIELD}.{fields[0]}", match[fields[0]]
    if fields == ["regexMatch"]:
        check(not match.get("ignoreCase"), field, path, "A regex cannot ignore case.")
    else:
        check(path.startswith("/"), field, path, "Must start with a slash.")
        check_size(field, path, 1024)


def _check_header(header: Json) -> None:
    if not header.get("headerName"):
        raise errors.required(f"{_FIELD}.headerMatches.headerName")
    fields = [field for field in _HEADER_MATCHES if field in header]
    check(len(fields) == 1, f"{_FIELD}.headerMatches", fields, "Set exactly one header match.")


def _check_regex(regex: str) -> None:
    field = f"{_FIELD}.regexMatch"
    check(0 < len(regex) <= 250, field, regex, "Must have 1 to 250 characters.")
    try:
        re.compile(regex)
    except re.error:
        raise errors.invalid(field, regex, "Not a regular expression.") from None
    bare = _ESCAPE_OR_CLASS.sub("x", regex)
    check(not _NOT_ALLOWED.search(bare), field, regex, "The syntax is not supported.")
