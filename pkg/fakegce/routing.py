"""Which rule of a URL map a request meets."""

import re
from dataclasses import dataclass
from itertools import chain

from fakegce.errors import Json
from fakegce.kinds import path_templates
from fakegce.kinds.route_actions import DEFAULT, RULE, Fields
from fakegce.traffic import Visit

_WILD = re.compile("[-.a-z0-9]*")


@dataclass(frozen=True)
class Route:
    """A rule, or the default of a matcher or map, and how a request came to it."""

    levels: tuple[Json, ...]
    """The rule, its matcher and its map; for a default, fewer."""
    fields: Fields
    matched: str = ""
    """The start of the path that the rule matched."""
    template: str = ""

    @property
    def redirect(self) -> Json | None:
        return self.levels[0].get(self.fields.redirect)

    @property
    def action(self) -> Json:
        action: Json = self.levels[0].get(self.fields.action, {})
        return action

    @property
    def destinations(self) -> list[Json]:
        """The weighted backend services; a plain service counts as the only one."""
        plain = {"backendService": self.levels[0].get(self.fields.service), "weight": 1}
        return self.action.get("weightedBackendServices") or [plain]


class Table:
    """A URL map, indexed by host."""

    def __init__(self, url_map: Json) -> None:
        self.url_map = url_map
        matchers = {matcher["name"]: matcher for matcher in url_map.get("pathMatchers", ())}
        self._matchers: dict[str, Json] = {
            host: matchers[rule["pathMatcher"]]
            for rule in url_map.get("hostRules", ())
            for host in rule["hosts"]
        }

    def find(self, visit: Visit) -> Route:
        """A port is part of the host, so `a.test:443` misses a host rule for `a.test`."""
        if (matcher := self._matcher(visit.host.lower())) is None:
            return Route((self.url_map,), DEFAULT)
        found = _route_rule(matcher, visit) or _path_rule(matcher, visit.path)
        if found is None:
            return Route((matcher, self.url_map), DEFAULT)
        rule, matched, template = found
        return Route((rule, matcher, self.url_map), RULE, matched, template)

    def _matcher(self, host: str) -> Json | None:
        """By exact host; else by the longest suffix; else that of `*`."""
        suffixes = (f"*{host[at:]}" for at in range(1, len(host)) if _WILD.fullmatch(host, 0, at))
        return next(filter(None, map(self._matchers.get, chain([host], suffixes, ["*"]))), None)


def route(url_map: Json, scheme: str, host: str, target: str) -> str | None:
    """The link of the likeliest backend service for a request; None if it is redirected."""
    destinations = Table(url_map).find(Visit(scheme, host, target)).destinations
    link: str | None = max(destinations, key=lambda each: each.get("weight", 0))["backendService"]
    return link


def _route_rule(matcher: Json, visit: Visit) -> tuple[Json, str, str] | None:
    path = visit.path
    for rule in sorted(matcher.get("routeRules", ()), key=lambda rule: rule["priority"]):
        for match in rule["matchRules"]:
            if (
                _path_holds(match, path)
                and all(_header_holds(each, visit) for each in match.get("headerMatches", ()))
                and all(
                    _query_holds(each, visit) for each in match.get("queryParameterMatches", ())
                )
            ):
                matched = path[: len(match.get("prefixMatch", path))]
                return rule, matched, match.get("pathTemplateMatch", "")
    return None


def _path_rule(matcher: Json, path: str) -> tuple[Json, str, str] | None:
    prefixes = []
    for rule in matcher.get("pathRules", ()):
        for pattern in rule["paths"]:
            if not pattern.endswith("*"):
                if pattern == path:
                    return rule, path, ""
            elif path.startswith(pattern[:-1]):
                prefixes.append((rule, pattern[:-1], ""))
    return max(prefixes, key=lambda found: len(found[1]), default=None)


def _path_holds(match: Json, path: str) -> bool:
    if "pathTemplateMatch" in match:
        return bool(path_templates.pattern(match["pathTemplateMatch"]).fullmatch(path))
    if "regexMatch" in match:
        return bool(re.fullmatch(match["regexMatch"], path))
    wanted: str = match.get("prefixMatch") or match.get("fullPathMatch", "")
    if match.get("ignoreCase"):
        wanted, path = wanted.lower(), path.lower()
    return path.startswith(wanted) if "prefixMatch" in match else path == wanted


def _header_holds(match: Json, visit: Visit) -> bool:
    value, inverted = visit.header(match["headerName"].lower()), match.get("invertMatch", False)
    if "presentMatch" in match:
        return bool(((value is not None) == match["presentMatch"]) != inverted)
    # An absent header fails even an inverted match on its value.
    return value is not None and _value_holds(match, value) != inverted


def _query_holds(match: Json, visit: Visit) -> bool:
    """Only the first parameter of a name counts, and its escapes are not decoded."""
    pairs = (each.partition("=") for each in visit.query[1:].split("&"))
    value = next((value for name, _, value in pairs if name == match["name"]), None)
    return value is not None and _value_holds(match, value)


def _value_holds(match: Json, value: str) -> bool:
    if "regexMatch" in match:
        return bool(re.fullmatch(match["regexMatch"], value))
    if span := match.get("rangeMatch"):
        number = re.fullmatch(r"-?\d+", value)
        return bool(number and int(span["rangeStart"]) <= int(value) < int(span["rangeEnd"]))
    return (
        value == match.get("exactMatch", value)
        and value.startswith(match.get("prefixMatch", ""))
        and value.endswith(match.get("suffixMatch", ""))
    )
