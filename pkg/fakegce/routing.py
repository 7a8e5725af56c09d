"""What a URL map does with a host and a path."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from fakegce.errors import Json
from fakegce.kinds.url_maps import REDIRECT_STATUSES


@dataclass(frozen=True)
class Redirect:
    status: int
    location: str


def route(url_map: Json, scheme: str, host: str, target: str) -> str | Redirect:
    """The link of the backend service for a request, or its redirect."""
    path, mark, query = target.partition("?")
    matcher = _matcher(url_map, host.lower()) or url_map
    rule, matched = _rule(matcher, path, {":authority": host, ":method": "GET"}) or (
        _defaults(matcher),
        "",
    )
    if (redirect := rule.get("urlRedirect")) is None:
        weighted = rule.get("routeAction", {}).get("weightedBackendServices", ())
        heaviest = max(weighted, key=lambda each: each.get("weight", 0), default=None)
        return str(heaviest["backendService"] if heaviest else rule["service"])
    if "prefixRedirect" in redirect:
        path = redirect["prefixRedirect"] + path.removeprefix(matched)
    location = "{}://{}{}{}".format(
        "https" if redirect.get("httpsRedirect") else scheme,
        redirect.get("hostRedirect", host),
        redirect.get("pathRedirect", path),
        "" if redirect.get("stripQuery") else mark + query,
    )
    code = redirect.get("redirectResponseCode", "MOVED_PERMANENTLY_DEFAULT")
    return Redirect(REDIRECT_STATUSES[code], location)


def _defaults(holder: Json) -> Json:
    """The default of a map or matcher, in the shape of a rule."""
    return {
        "service": holder.get("defaultService"),
        "urlRedirect": holder.get("defaultUrlRedirect"),
        "routeAction": holder.get("defaultRouteAction", {}),
    }


def _matcher(url_map: Json, host: str) -> Json | None:
    names = (host, re.sub(r":\d+$", "", host))
    matches = [
        (not pattern.startswith("*"), len(pattern), rule["pathMatcher"])
        for rule in url_map.get("hostRules", ())
        for pattern in rule["hosts"]
        if pattern in names or (pattern[0] == "*" and names[1].endswith(pattern[1:]))
    ]
    if not matches:
        return None
    best = max(matches)[2]
    matchers: list[Json] = url_map["pathMatchers"]
    return next(matcher for matcher in matchers if matcher["name"] == best)


def _header_holds(match: Json, headers: Mapping[str, str]) -> bool:
    value, inverted = headers.get(match["headerName"].lower()), match.get("invertMatch", False)
    if "presentMatch" in match:
        return bool(((value is not None) == match["presentMatch"]) != inverted)
    # An absent header fails even an inverted match on its value.
    return value is not None and _value_holds(match, value) != inverted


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


def _rule(matcher: Json, path: str, headers: Mapping[str, str]) -> tuple[Json, str] | None:
    """The rule for a path, and the part of the path that it matched."""
    for rule in sorted(matcher.get("routeRules", ()), key=lambda rule: rule["priority"]):
        for match in rule["matchRules"]:
            if not all(_header_holds(each, headers) for each in match.get("headerMatches", ())):
                continue
            if "prefixMatch" in match and path.startswith(match["prefixMatch"]):
                return rule, match["prefixMatch"]
            by_regex = "regexMatch" in match and re.fullmatch(match["regexMatch"], path)
            if by_regex or path == match.get("fullPathMatch"):
                return rule, path
    prefixes = []
    for rule in matcher.get("pathRules", ()):
        for pattern in rule["paths"]:
            if not pattern.endswith("*"):
                if pattern == path:
                    return rule, path
            elif path.startswith(pattern[:-1]):
                prefixes.append((rule, pattern[:-1]))
    return max(prefixes, key=lambda found: len(found[1]), default=None)
