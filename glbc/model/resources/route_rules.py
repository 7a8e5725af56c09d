"""One host's routes in a shared URL map, as route rules.

A rule's description names its Ingress and says what Google's fields cannot:
`shop/web http=FOUND tls default to=BACKEND`. Every later release must read it. A rule with no
description is derived from the others, and is not read.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from aiogce.refs import Json, Ref
from glbc.model.kinds import linked
from glbc.model.resources import wildcards
from glbc.model.routes import HOST_DEFAULT
from glbc.model.shared.capacity import conditions
from glbc.model.shared.table import REFUSE, UNSET, Entry, Paths
from kubeloop.api import Key

_ALL = "/*"
_NOT_FOUND = {"faultInjectionPolicy": {"abort": {"httpStatus": 404, "percentage": 100.0}}}


@dataclass(frozen=True)
class RouteRules:
    empty: Ref  # the backend with no endpoints. A fixed status has to name one.
    plain: bool  # whether the map answers port 80

    def not_found(self) -> Json:
        return {"service": self.empty.link, "routeAction": _NOT_FOUND}

    def default(self, paths: Paths) -> Json:
        """The action for requests that match no path."""
        codes = set(self._redirects(paths).values())
        return self.not_found() if not codes or "" in codes else _redirect(min(codes))

    def write(self, paths: Paths, own: bool = True) -> list[Json]:
        """The first match wins, so exact paths come first, and then the longer prefixes."""
        redirects, rules = self._redirects(paths), []
        for pattern in sorted(paths, key=lambda p: (not p, p.endswith("*"), -len(p), p)):
            entry, action = paths[pattern], {"service": paths[pattern].backend.link}
            diverted = self.plain and bool(redirects[pattern] or entry.http == REFUSE)
            if diverted:
                action = _redirect(redirects[pattern]) if redirects[pattern] else self.not_found()
            described = {"description": _describe(pattern, entry, diverted)} if own else {}
            rules.append(described | {"matchRules": _matches(pattern)} | action)
        return rules

    def for_one_label(self, host: str, paths: Paths, hostless: Paths, own: bool) -> list[Json]:
        """A wildcard's rules, where deeper hosts get the hostless rules if those fit, or else 404.

        Each condition of the table that comes first needs a regex on the host.
        """
        deeper = wildcards.deeper_hosts(host)
        mine, theirs = self.write(paths, own), self.write(hostless, own=False)
        rest = {"matchRules": _matches(_ALL)}
        for first, second, header, rules, after in (
            (hostless, paths, deeper, [*theirs, rest | self.default(hostless)], mine),
            (
                paths,
                hostless,
                deeper | {"invertMatch": True},
                [*mine, rest | self.default(paths)],
                theirs,
            ),
        ):
            if wildcards.fit(conditions(first) + 1, conditions(second)):
                return [*_only_for(header, rules), *after]
        return [*_only_for(deeper, [rest | self.not_found()]), *mine]

    def read(self, rules: list[Json]) -> dict[str, Entry]:
        return dict(each for rule in rules if (each := self._read(rule)))

    def _read(self, rule: Json) -> tuple[str, Entry] | None:
        first, *words = rule.get("description", "").split(" ")
        notes, source = dict(each.partition("=")[::2] for each in words), Key.parse(first)
        backend = (
            self.empty._replace(name=notes["to"]) if "to" in notes else linked(rule, "service")
        )
        match = (rule.get("matchRules") or [{}])[-1]
        pattern = (
            f"{match['prefixMatch']}*" if "prefixMatch" in match else match.get("fullPathMatch")
        )
        if not (source.namespace and backend and pattern):
            return None
        entry = Entry(source, backend, notes.get("http", UNSET), "tls" in notes)
        return HOST_DEFAULT if "default" in notes else pattern, entry

    def _redirects(self, paths: Paths) -> dict[str, str]:
        """Each route's redirect code, or "". A route follows the others of its namespace."""
        if not self.plain:
            return dict.fromkeys(paths, "")
        asked = {e.source.namespace: e.redirect for e in sorted(paths.values()) if e.redirect}
        return {
            pattern: asked.get(each.source.namespace, "") if each.http == UNSET else each.redirect
            for pattern, each in paths.items()
        }


def _describe(pattern: str, entry: Entry, diverted: bool) -> str:
    words = (
        str(entry.source),
        entry.http and f"http={entry.http}",
        entry.tls and "tls",
        pattern == HOST_DEFAULT and "default",
        diverted and f"to={entry.backend.name}",
    )
    return " ".join(word for word in words if word)


def _matches(pattern: str) -> list[Json]:
    if pattern in (HOST_DEFAULT, _ALL):
        return [{"prefixMatch": "/"}]
    if pattern.endswith(_ALL):
        return [{"fullPathMatch": pattern[:-2]}, {"prefixMatch": pattern[:-1]}]
    return [{"fullPathMatch": pattern}]


def _redirect(code: str) -> Json:
    return {"urlRedirect": {"httpsRedirect": True, "redirectResponseCode": code}}


def _only_for(header: Json, rules: list[Json]) -> Iterator[Json]:
    for rule in rules:
        yield rule | {"matchRules": [m | {"headerMatches": [header]} for m in rule["matchRules"]]}
