"""The route rules of a path matcher: their conditions, and the limits on them."""

from fakegce import errors
from fakegce.errors import Json
from fakegce.kinds import path_templates, regexes
from fakegce.request import Request, check, check_range, check_total, check_unique, fill

_PATH_MATCHES = ("prefixMatch", "fullPathMatch", "regexMatch", "pathTemplateMatch")
_QUERY_MATCHES = ("exactMatch", "regexMatch", "presentMatch")
_HEADER_MATCHES = (*_QUERY_MATCHES, "prefixMatch", "suffixMatch", "rangeMatch")
_FIELD = "routeRules.matchRules"


def build(request: Request, rules: list[Json]) -> None:
    check_total("routeRules", "route rules", len(rules), 1000)
    priorities = [rule.get("priority", 0) for rule in rules]
    for priority in priorities:
        # Google's reference allows 0, but it is reported to be refused.
        check_range("routeRules.priority", priority, 1, 2**31 - 1)
    check_unique("routeRules.priority", priorities)
    check(priorities == sorted(priorities), "routeRules.priority", priorities, "Must be rising.")
    for rule in rules:
        check_total("routeRules.description", "characters", len(rule.get("description", "")), 1024)
        if "matchRules" not in rule:
            raise errors.required(_FIELD)
        for match in rule["matchRules"]:
            _check_path(match)
            for header in match.get("headerMatches", ()):
                _build_header(request, header)
            for parameter in match.get("queryParameterMatches", ()):
                _check_parameter(parameter)
    conditions = predicates(rules)
    check_total(_FIELD, "predicates", len(conditions), 1000)
    templates = sum("pathTemplateMatch" in each for each in conditions)
    check_total(_FIELD, "path template matches", templates, 100)
    for each in conditions:
        if "regexMatch" in each:
            regexes.compiled(f"{_FIELD}.regexMatch", each["regexMatch"])


def predicates(rules: list[Json]) -> list[Json]:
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


def count_regexes(rules: list[Json]) -> int:
    """A repeat and a rewrite count too: Google does not say, and that is the stricter."""
    rewrites = (rule.get("routeAction", {}).get("urlRewrite", {}) for rule in rules)
    matches = sum("regexMatch" in each for each in predicates(rules))
    return matches + sum("regexRewrite" in each for each in rewrites)


def _only(where: str, condition: Json, choices: tuple[str, ...]) -> str:
    fields = [field for field in choices if field in condition]
    if len(fields) != 1:
        raise errors.invalid(where, fields, f"Set exactly one of {', '.join(choices)}.")
    return fields[0]


def _check_path(match: Json) -> None:
    kind = _only(_FIELD, match, _PATH_MATCHES)
    field, path = f"{_FIELD}.{kind}", match[kind]
    if kind in ("prefixMatch", "fullPathMatch"):
        check(path.startswith("/"), field, path, "Must start with a slash.")
        check_total(field, "characters", len(path), 1024)
        return
    check(not match.get("ignoreCase"), field, path, "Only a prefix or full path can ignore case.")
    if kind == "pathTemplateMatch":
        path_templates.check_match(field, path)


def _build_header(request: Request, header: Json) -> None:
    field = f"{_FIELD}.headerMatches"
    if not header.get("headerName"):
        raise errors.required(f"{field}.headerName")
    if _only(field, header, _HEADER_MATCHES) == "rangeMatch":
        span = header["rangeMatch"]
        start, end = int(span.get("rangeStart", 0)), int(span.get("rangeEnd", 0))
        check(start < end, f"{field}.rangeMatch", span, "The range is empty.")
        span |= {"rangeStart": str(start), "rangeEnd": str(end)}
    if request.store.quirks.echo_defaults:
        fill(header, invertMatch=False)


def _check_parameter(parameter: Json) -> None:
    field = f"{_FIELD}.queryParameterMatches"
    if not parameter.get("name"):
        raise errors.required(f"{field}.name")
    _only(field, parameter, _QUERY_MATCHES)
    plain = parameter.get("presentMatch", True) and "invertMatch" not in parameter
    check(plain, field, parameter["name"], "A query parameter match cannot be negated.")
