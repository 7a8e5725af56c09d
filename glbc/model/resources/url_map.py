"""URL maps: the one that routes, and the one that redirects HTTP to HTTPS."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from aiogce.refs import Json, Ref
from glbc.model.inputs.configs import REDIRECT_CODES
from glbc.model.kinds import linked
from glbc.model.records import record_of
from glbc.model.resources import compaction, path_rules, wildcards
from glbc.model.resources.base import Resource, Write
from glbc.model.resources.host_ports import with_ports, without_ports
from glbc.model.routes import ACME, STAGING_HOST, Match, Redirect, Routes


def read_routes(url_map: Json) -> Routes[Ref] | None:
    """What a URL map's path rules do. None if it is absent or has no default backend."""
    default = linked(url_map, "defaultService")
    if default is None:
        return None
    return Routes(default, {host: _paths(matcher) for host, matcher in _matchers(url_map).items()})


def serving(routes: Routes[Ref] | None) -> set[Ref]:
    """The backends that get requests, which leaves out those that are only staged."""
    return {to for match, to in (routes.items() if routes else ()) if match.host != STAGING_HOST}


def redirect_code(url_map: Json) -> str | None:
    redirect = url_map.get("defaultUrlRedirect", {})
    code = redirect.get("redirectResponseCode", REDIRECT_CODES[0])
    return code if redirect.get("httpsRedirect") else None


def acme_routes(routes: Routes[Ref]) -> dict[str, dict[str, Ref]]:
    """The part of a table that answers ACME's HTTP challenge."""
    return {
        host: {f"{ACME}*": routes.lookup(Match(host, f"{ACME}*"))}
        | {path: to for path, to in routes.hosts.get(host, {}).items() if path.startswith(ACME)}
        for host in dict.fromkeys((*routes.hosts, "*"))
        if host != STAGING_HOST
    }


@dataclass(frozen=True)
class UrlMap(Resource):
    default: Ref | Redirect
    hosts: Mapping[str, Mapping[str, Ref]]
    # The live map may be at Google's size limit, so a write should not make it larger.
    compact: bool = False
    # Hold a wildcard host to one label. That takes regexes, which only regional maps allow.
    one_label: bool = False
    ports: bool = False  # List each host with ports 80 and 443 too.

    def next_write(self, current: Json) -> Write | None:
        live, listed = _matchers(current), _listed(current)
        spellings = self._spellings(listed)
        if (
            current
            and record_of(current)
            and live.keys() == self.hosts.keys()
            and listed == {each for group in spellings.values() for each in group}
            and all(map(self._has_our_default, (current, *live.values())))
            and all(self._has_our_paths(host, live) for host in live)
        ):
            return None
        matchers = {host: self._matcher(host, live) for host in self.hosts}
        fields = self._default_fields() | {"description": self.record.description()}
        if not self.compact:
            return Write.whole(self.ref, current, fields | _one_each(matchers, spellings))
        write = Write.whole(self.ref, current, fields | compaction.shared(matchers, spellings))
        if current and compaction.size(write.after) > compaction.size(current):
            matchers = {host: compaction.trimmed(each) for host, each in matchers.items()}
            return Write.whole(self.ref, current, fields | compaction.shared(matchers, spellings))
        return write

    def _spellings(self, listed: set[str]) -> dict[str, list[str]]:
        """Ports take room, so a compact write brings none in for a host that is live."""
        spellings = {host: with_ports(host) if self.ports else [host] for host in self.hosts}
        if self.compact:
            for host in listed & spellings.keys():
                spellings[host] = [each for each in spellings[host] if each in listed]
        return spellings

    def _action(self) -> Json:
        """The map's default action, in the form that a rule gives it."""
        if isinstance(self.default, Ref):
            return {"service": self.default.link}
        return {"urlRedirect": {"httpsRedirect": True, "redirectResponseCode": self.default.code}}

    def _default_fields(self) -> Json:
        action = self._action()
        return {
            "defaultService": action.get("service"),
            "defaultUrlRedirect": action.get("urlRedirect"),
        }

    def _is_one_label(self, host: str, live: Mapping[str, Json]) -> bool:
        # Route rules take more room than path rules, so a compact write does not bring them in.
        no_room = self.compact and host in live and not wildcards.is_one_label(live[host])
        return self.one_label and wildcards.is_wildcard(host) and not no_room

    def _matcher(self, host: str, live: Mapping[str, Json]) -> Json:
        def rules(of: str) -> list[Json]:
            return path_rules.write(self.hosts.get(of, {}), _rules(live.get(of, {})))

        fields = self._default_fields() | dict.fromkeys(("name", "pathRules", "routeRules"))
        if self._is_one_label(host, live):
            own, hostless = rules(host), rules("*")
            fields["routeRules"] = wildcards.route_rules(host, own, hostless, self._action())
        else:
            fields["pathRules"] = [*map(wildcards.as_path_rule, rules(host))]
        matcher = live.get(host, {}) | fields
        return {name: value for name, value in matcher.items() if value is not None}

    def _has_our_paths(self, host: str, live: Mapping[str, Json]) -> bool:
        matcher = live[host]
        if self._is_one_label(host, live):
            ours = self._matcher(host, live)["routeRules"]
            return wildcards.effect(matcher.get("routeRules", [])) == wildcards.effect(ours)
        if wildcards.is_one_label(matcher):
            return False
        wanted, found = self.hosts[host], _paths(matcher)
        if found == wanted or matcher["name"] == _matcher_name(host):
            return found == wanted
        # A compact map may leave out a path that the default serves in any case.
        return found == {
            path: service
            for path, service in wanted.items()
            if path in found or service != self.default or path_rules.nesting(path, wanted)
        }

    def _has_our_default(self, part: Json) -> bool:
        return self.default == (
            linked(part, "defaultService") or Redirect(redirect_code(part) or "")
        )


def _matcher_name(host: str) -> str:
    return "host" + hashlib.md5(host.encode(), usedforsecurity=False).hexdigest()


def _one_each(matchers: Mapping[str, Json], spellings: Mapping[str, list[str]]) -> Json:
    """The fields of a map with a matcher for each host, named as ingress-gce names it."""
    return {
        "hostRules": [
            {"hosts": spellings[host], "pathMatcher": _matcher_name(host)} for host in matchers
        ],
        "pathMatchers": [each | {"name": _matcher_name(host)} for host, each in matchers.items()],
    }


def _matchers(url_map: Json) -> dict[str, Json]:
    by_name = {matcher["name"]: matcher for matcher in url_map.get("pathMatchers", ())}
    rules = url_map.get("hostRules", ())
    return {
        host: by_name[rule["pathMatcher"]]
        for rule in rules
        for host in without_ports(rule["hosts"])
    }


def _listed(url_map: Json) -> set[str]:
    return {host for rule in url_map.get("hostRules", ()) for host in rule["hosts"]}


def _rules(matcher: Json) -> list[Json]:
    """A matcher's rules, as path rules. Route rules that were made by hand do not count."""
    if wildcards.is_one_label(matcher):
        return wildcards.own_rules(matcher)
    return list(matcher.get("pathRules", ()))


def _paths(matcher: Json) -> dict[str, Ref]:
    return path_rules.read(_rules(matcher))
