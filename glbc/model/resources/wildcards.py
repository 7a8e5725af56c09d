"""Route rules that hold a wildcard host to one label, as Kubernetes specifies.

Google's `*.example.com` also takes `a.b.example.com`, a deeper host, and no request passes on from
one host rule to another. So the wildcard's matcher routes deeper hosts itself, by a copy of the
hostless rules. The table that comes first needs a regex on `:authority` for each of its paths.
"""

import itertools
from collections.abc import Collection, Mapping
from typing import NamedTuple

from aiogce.refs import Json
from glbc.model.kinds import linked
from glbc.model.resources.path_rules import nesting

# Google's limits for one matcher. A predicate is one condition on a path or a header.
_MOST_REGEXES = 5
_MOST_PREDICATES = 1000
_LONGEST_REGEX = 250
# The rule that turns deeper hosts away takes two predicates.
MOST_WILDCARD_PATHS = _MOST_PREDICATES - 2

_ALL = "/*"
# The description of each rule that glbc adds besides those for the wildcard host's own paths.
_ADDED = "glbc: keeps the wildcard to one label"
_ONLY_IN_ROUTE_RULES = ("description", "headerAction")


class _Section(NamedTuple):
    rules: list[Json]  # in the form of path rules
    header: Json | None = None


def is_wildcard(host: str) -> bool:
    return host.startswith("*.")


def without_hostless_rules(hosts: Mapping[str, Collection[str]]) -> list[str]:
    """The wildcard hosts whose deeper hosts get the default in place of the hostless rules."""
    hostless = hosts.get("*", ())
    return [
        host
        for host, own in hosts.items()
        if is_wildcard(host) and hostless and not (_fits(hostless, own) or _fits(own, hostless))
    ]


def route_rules(host: str, own: list[Json], hostless: list[Json], default: Json) -> list[Json]:
    """`own` and `hostless` are path rules, and `default` is a rule's action."""
    deeper = deeper_hosts(host)
    copied = [rule | {"description": _ADDED} for rule in hostless]
    rest = [{"paths": [_ALL], "description": _ADDED} | default]

    def whole(rules: list[Json]) -> list[Json]:
        """Add a catch-all rule, so that no request of the first section reaches the second."""
        return rules if _ALL in _paths(rules) else rules + rest

    if _fits(_paths(hostless), _paths(own)):
        sections = _Section(whole(copied), deeper), _Section(own)
    elif _fits(_paths(own), _paths(hostless)):
        sections = _Section(whole(own), deeper | {"invertMatch": True}), _Section(copied)
    else:
        sections = _Section(rest, deeper), _Section(own)
    rules = [rule for section in sections for rule in _in_order(section)]
    return [rule | {"priority": priority} for priority, rule in enumerate(rules, 1)]


def is_one_label(matcher: Json) -> bool:
    """Whether the matcher's route rules came from `route_rules`, and were not made by hand."""
    return any(rule.get("description") == _ADDED for rule in matcher.get("routeRules", ()))


def own_rules(matcher: Json) -> list[Json]:
    """The wildcard host's own route rules, in the form of path rules."""
    return [
        _without(rule, "matchRules", "priority") | {"paths": [*map(_path, rule["matchRules"])]}
        for rule in matcher["routeRules"]
        if rule.get("description") != _ADDED and "matchRules" in rule
    ]


def as_path_rule(rule: Json) -> Json:
    return _without(rule, *_ONLY_IN_ROUTE_RULES)


def effect(rules: list[Json]) -> list[object]:
    """What route rules send where, in order, without what the server or a person may add."""
    return [
        (
            _set_fields(_without(match, "headerMatches")),
            [*map(_set_fields, match.get("headerMatches", ()))],
            linked(rule, "service") or _redirect(rule.get("urlRedirect", {})),
            rule.get("description") == _ADDED,
        )
        for rule in sorted(rules, key=lambda rule: rule.get("priority", 0))
        for match in rule.get("matchRules", ())
    ]


def _fits(first: Collection[str], second: Collection[str]) -> bool:
    return fit(len({*first, _ALL}), len(second))


def fit(with_regex: int, others: int) -> bool:
    """Whether a matcher holds this many path conditions, with and without one on the host."""
    return with_regex <= _MOST_REGEXES and 2 * with_regex + others <= _MOST_PREDICATES


def deeper_hosts(host: str) -> Json:
    return {"headerName": ":authority", "regexMatch": _deeper(host)}


def _deeper(host: str) -> str:
    """A regex for deeper hosts, whatever their port or case. Google allows no repeated groups."""
    more_dots = r"[^.]*\." * (host.count(".") + 1) + "[^/]*"
    longer_suffix = rf"[^.]*\.[^:]{{{len(host) - 1}}}[^/]*"
    return more_dots if len(more_dots) <= _LONGEST_REGEX else longer_suffix


def _in_order(section: _Section) -> list[Json]:
    """The first match wins, whatever its length, so a path goes before the prefixes around it."""
    actions = {path: _without(rule, "paths") for rule in section.rules for path in rule["paths"]}
    paths = sorted(
        actions, key=lambda path: (-nesting(path, actions), actions[path].get("service", ""), path)
    )
    condition = {"headerMatches": [section.header]} if section.header else {}
    return [
        action | {"matchRules": [_match(path) | condition for path in run]}
        for action, run in itertools.groupby(paths, actions.__getitem__)
    ]


def _paths(rules: list[Json]) -> set[str]:
    return {path for rule in rules for path in rule["paths"]}


def _match(path: str) -> Json:
    return {"prefixMatch": path[:-1]} if path.endswith("*") else {"fullPathMatch": path}


def _path(match: Json) -> str:
    return f"{match['prefixMatch']}*" if "prefixMatch" in match else match.get("fullPathMatch", "")


def _redirect(redirect: Json) -> object:
    code = redirect.get("redirectResponseCode", "MOVED_PERMANENTLY_DEFAULT")
    return redirect.get("httpsRedirect") and code


def _set_fields(part: Json) -> Json:
    return {name: value for name, value in part.items() if value}


def _without(part: Json, *names: str) -> Json:
    return {name: value for name, value in part.items() if name not in names}
