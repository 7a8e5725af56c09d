"""Shorter ways to write a URL map's host rules and path matchers, which route just the same."""

import itertools
import json
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from aiogce.refs import Json
from glbc.model.resources.path_rules import nesting

_MOST_HOSTS = 1000  # in one host rule


def size(url_map: Json) -> int:
    return len(json.dumps(url_map, separators=(",", ":")))


def shared(matchers: Mapping[str, Json], spellings: Mapping[str, list[str]]) -> Json:
    """The fields of a map in which hosts with equal matchers share one, under a short name."""
    alike = defaultdict(list)
    for host, matcher in matchers.items():
        alike[json.dumps(matcher, sort_keys=True)].append(host)
    named = list(zip(_short_names(), alike.values(), strict=False))
    return {
        "hostRules": [
            {"hosts": hosts, "pathMatcher": name}
            for name, alike_hosts in named
            for hosts in _packed(spellings[host] for host in alike_hosts)
        ],
        "pathMatchers": [matchers[hosts[0]] | {"name": name} for name, hosts in named],
    }


def trimmed(matcher: Json) -> Json:
    """The matcher without rules that only repeat its default and have nothing set by hand."""
    if matcher.keys() != {"defaultService", "pathRules"}:
        return matcher
    rules = matcher["pathRules"]
    paths = {path for rule in rules for path in rule["paths"]}
    needed = [
        rule
        for rule in rules
        if rule != {"paths": rule["paths"], "service": matcher["defaultService"]}
        or any(nesting(path, paths) for path in rule["paths"])
    ]
    return matcher | {"pathRules": needed}


def _packed(groups: Iterable[list[str]]) -> list[list[str]]:
    """Fill host rules in turn. The spellings of one host stay in one rule."""
    rules: list[list[str]] = [[]]
    for group in groups:
        if len(rules[-1]) + len(group) > _MOST_HOSTS:
            rules.append([])
        rules[-1] += group
    return rules


def _short_names() -> Iterator[str]:
    for length in itertools.count(1):
        yield from map("".join, itertools.product(string.ascii_lowercase, repeat=length))
