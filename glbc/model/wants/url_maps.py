"""URL maps: the one that routes, and the one that redirects HTTP to HTTPS."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from aiogce.refs import Json, Ref
from glbc.model.configs import REDIRECT_CODES
from glbc.model.routes import Match, Routes
from glbc.model.stamps import stamp_of
from glbc.model.wants.base import Want, Write, linked

# Google may not probe a backend until a URL map leads to it. One that waits for its first healthy
# endpoint is put under this host, which no DNS name can have, at a path that it does not serve.
STAGING_HOST = "staging.glbc.invalid"

_ACME = "/.well-known/acme-challenge/"
_DEFAULTS = ("defaultService", "defaultUrlRedirect")


def read_routes(url_map: Json | None) -> Routes[Ref] | None:
    """What a URL map's path rules do. None if it is absent or has no default backend."""
    default = linked(url_map, "defaultService")
    if url_map is None or default is None:
        return None
    return Routes(default, {host: _paths(matcher) for host, matcher in _matchers(url_map).items()})


def redirect_code(url_map: Json | None) -> str | None:
    redirect = (url_map or {}).get("defaultUrlRedirect", {})
    code = redirect.get("redirectResponseCode", REDIRECT_CODES[0])
    return code if redirect.get("httpsRedirect") else None


def acme_routes(routes: Routes[Ref]) -> dict[str, dict[str, Ref]]:
    """The part of a table that answers ACME's HTTP challenge."""
    return {
        host: {f"{_ACME}*": routes.lookup(Match(host, f"{_ACME}*"))}
        | {path: to for path, to in routes.hosts.get(host, {}).items() if path.startswith(_ACME)}
        for host in dict.fromkeys((*routes.hosts, "*"))
        if host != STAGING_HOST
    }


@dataclass(frozen=True)
class UrlMap(Want):
    default: Ref | str  # a backend service, or the response code of a redirect to HTTPS
    hosts: Mapping[str, Mapping[str, Ref]]

    def next_write(self, current: Json | None) -> Write | None:
        matchers = _matchers(current or {})
        if (
            current
            and stamp_of(current)
            and self.hosts == {host: _paths(matcher) for host, matcher in matchers.items()}
            and all(map(self._has_our_default, (current, *matchers.values())))
        ):
            return None
        default: Json = dict.fromkeys(_DEFAULTS)
        if isinstance(self.default, Ref):
            default["defaultService"] = self.default.link
        else:
            default["defaultUrlRedirect"] = {
                "httpsRedirect": True,
                "redirectResponseCode": self.default,
            }
        rules = [{"hosts": [host], "pathMatcher": _matcher_name(host)} for host in self.hosts]
        fields = default | {
            "description": self.stamp.description(),
            "hostRules": rules,
            "pathMatchers": [
                _matcher(matchers.get(host, {}) | default, host, paths)
                for host, paths in self.hosts.items()
            ],
        }
        return Write.whole(self.ref, current, fields)

    def _has_our_default(self, part: Json) -> bool:
        return self.default == (linked(part, "defaultService") or redirect_code(part))


def _matcher_name(host: str) -> str:
    return "host" + hashlib.md5(host.encode(), usedforsecurity=False).hexdigest()


def _matchers(url_map: Json) -> dict[str, Json]:
    by_name = {matcher["name"]: matcher for matcher in url_map.get("pathMatchers", ())}
    rules = url_map.get("hostRules", ())
    return {host: by_name[rule["pathMatcher"]] for rule in rules for host in rule["hosts"]}


def _paths(matcher: Json) -> dict[str, Ref]:
    return {
        path: service
        for rule in matcher.get("pathRules", ())
        if (service := linked(rule, "service"))
        for path in rule["paths"]
    }


def _matcher(current: Json, host: str, paths: Mapping[str, Ref]) -> Json:
    # A rule that still holds is kept whole, with whatever else was set on it by hand.
    rules = [
        rule
        for rule in current.get("pathRules", ())
        if rule.keys() - {"paths", "service"}
        and all(path in paths and paths[path] == linked(rule, "service") for path in rule["paths"])
    ]
    kept = {path for rule in rules for path in rule["paths"]}
    # One rule for each backend, since a classic URL map holds only 64 KB.
    by_service = defaultdict(list)
    for path, service in paths.items():
        if path not in kept:
            by_service[service].append(path)
    rules += [{"paths": each, "service": service.link} for service, each in by_service.items()]
    matcher = current | {"name": _matcher_name(host), "pathRules": rules, "routeRules": None}
    return {name: value for name, value in matcher.items() if value is not None}
