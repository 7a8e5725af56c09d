"""URL maps: the one that routes, and the one that redirects HTTP to HTTPS."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from aiogce.refs import Json, Ref
from glbc.model.configs import REDIRECT_CODES
from glbc.model.routes import Match, Routes
from glbc.model.stamps import stamp_of
from glbc.model.wants import compaction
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
    # The live map may be at Google's size limit, so a write should not make it larger.
    compact: bool = False

    def next_write(self, current: Json | None) -> Write | None:
        live = _matchers(current or {})
        if (
            current
            and stamp_of(current)
            and live.keys() == self.hosts.keys()
            and all(map(self._has_our_default, (current, *live.values())))
            and all(self._has_our_paths(*each) for each in live.items())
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
        matchers = {
            host: _matcher(live.get(host, {}) | default, paths)
            for host, paths in self.hosts.items()
        }
        fields = default | {"description": self.stamp.description()}
        if not self.compact:
            return Write.whole(self.ref, current, fields | _one_each(matchers))
        write = Write.whole(self.ref, current, fields | compaction.shared(matchers))
        if current and compaction.size(write.after) > compaction.size(current):
            matchers = {host: compaction.trimmed(each) for host, each in matchers.items()}
            return Write.whole(self.ref, current, fields | compaction.shared(matchers))
        return write

    def _has_our_paths(self, host: str, matcher: Json) -> bool:
        wanted, found = self.hosts[host], _paths(matcher)
        if found == wanted or matcher["name"] == _matcher_name(host):
            return found == wanted
        # A compact map may leave out a path that the default serves in any case.
        return found == {
            path: service
            for path, service in wanted.items()
            if path in found or service != self.default or compaction.is_nested(path, wanted)
        }

    def _has_our_default(self, part: Json) -> bool:
        return self.default == (linked(part, "defaultService") or redirect_code(part))


def _matcher_name(host: str) -> str:
    return "host" + hashlib.md5(host.encode(), usedforsecurity=False).hexdigest()


def _one_each(matchers: Mapping[str, Json]) -> Json:
    """The fields of a map with a matcher for each host, named as ingress-gce names it."""
    return {
        "hostRules": [{"hosts": [host], "pathMatcher": _matcher_name(host)} for host in matchers],
        "pathMatchers": [each | {"name": _matcher_name(host)} for host, each in matchers.items()],
    }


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


def _matcher(current: Json, paths: Mapping[str, Ref]) -> Json:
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
    for path, service in sorted(paths.items()):
        if path not in kept:
            by_service[service].append(path)
    rules += [{"paths": each, "service": service.link} for service, each in by_service.items()]
    matcher = current | {"name": None, "pathRules": rules, "routeRules": None}
    return {name: value for name, value in matcher.items() if value is not None}
