"""A path matcher's path rules, and the table of paths that they stand for."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from aiogce.refs import Json, Ref
from glbc.model.kinds import linked


def read(rules: list[Json]) -> dict[str, Ref]:
    return {
        path: service
        for rule in rules
        if (service := linked(rule, "service"))
        for path in rule["paths"]
    }


def write(paths: Mapping[str, Ref], current: list[Json]) -> list[Json]:
    # A rule with fields that were set by hand is kept whole while its paths are still right.
    rules = [
        rule
        for rule in current
        if rule.keys() - {"paths", "service"}
        and all(path in paths and paths[path] == linked(rule, "service") for path in rule["paths"])
    ]
    kept = {path for rule in rules for path in rule["paths"]}
    # One rule for each backend, since a classic URL map holds only 64 KB.
    by_service = defaultdict(list)
    for path, service in sorted(paths.items()):
        if path not in kept:
            by_service[service].append(path)
    return rules + [{"paths": each, "service": to.link} for to, each in by_service.items()]


def nesting(path: str, paths: Collection[str]) -> int:
    """How many of `paths` are shorter prefixes, which would match if `path` were left out."""
    prefixes = {f"{path[:i]}/*" for i, char in enumerate(path) if char == "/"}
    return sum(each in paths for each in prefixes - {path})
