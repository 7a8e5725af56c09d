"""Decides which namespace has each host of a shared class, and which Ingress has each path.

It reads only the Ingresses' own specs, so that a refused route costs no backend.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from aiogce.refs import Json
from glbc.model.diagnostics import Diagnostic, quote
from glbc.model.inputs.objects import Ingress
from glbc.model.routes import HOST_DEFAULT, STAGING_HOST, Match, host_rule
from glbc.model.shared.classes import SharedClass
from glbc.model.shared.paths import MOST_PATHS, requested
from glbc.model.shared.table import Table, routed
from glbc.model.types import GLOBAL_EXTERNAL, LoadBalancerType
from kubeloop.api import Key

_CLASS = "spec.ingressClassName"


class Application(NamedTuple):
    """The routes that an Ingress asks for, each with its field. None keeps those that it has."""

    created: str
    key: Key
    matches: Mapping[Match, str] | None = None

    @classmethod
    def of(cls, ingress: Ingress) -> "Application":
        matches = None
        if len(ingress.paths) + len(ingress.hosts) <= MOST_PATHS:
            matches = {match: each.field for match, each in requested(ingress).items()}
        return cls(ingress.created, ingress.key, matches)


@dataclass(frozen=True)
class Verdict:
    """What a class answers to one Ingress. Refused routes that are live are to be removed."""

    type: LoadBalancerType = GLOBAL_EXTERNAL
    config: str = ""
    refused: Mapping[Match, Diagnostic] = field(default_factory=dict)
    exists: bool = True  # whether there is an IngressClass to put the class's own Warnings on


class _Claim(NamedTuple):
    key: Key
    match: Match
    field: str
    live: bool
    wanted: bool = True
    inherits: bool = False  # Another Ingress of its namespace serves this very route.


@dataclass(frozen=True)
class Admission:
    shared: SharedClass
    table: Table
    labels: Callable[[str], Json | None]  # of a namespace; None if it is not known
    # Names in the certificates that a regional proxy serves, each with its namespace. None while
    # those certificates cannot be read.
    certified: Mapping[str, str] | None = field(default_factory=dict)
    plain: Table = field(default_factory=Table)  # Port 80 may be the first to serve a host.

    def verdicts(self, applications: Mapping[Key, Application]) -> dict[Key, Verdict]:
        refused: dict[Key, dict[Match, Diagnostic]] = {key: {} for key in applications}
        by_host: dict[str, list[_Claim]] = {}
        for application in sorted(applications.values(), key=lambda each: each[:2]):
            for claim in self._claims(application):
                if diagnostic := self._barred(claim):
                    refused[claim.key][claim.match] = diagnostic
                else:
                    by_host.setdefault(claim.match.host, []).append(claim)
        for host, claims in by_host.items():
            for claim, diagnostic in self._contest(host, claims):
                refused[claim.key][claim.match] = diagnostic
        shared = self.shared
        return {
            key: Verdict(shared.type, shared.config, each, shared.exists)
            for key, each in refused.items()
        }

    def grant(self, host: str) -> frozenset[str] | None:
        """The namespaces of the most specific grant that covers a host. None if there is none."""
        spec = self.shared.spec
        if spec and host == "*":
            return frozenset(spec.catchAllNamespaces)
        return spec.grants.get(host_rule(host, spec.grants)) if spec else None

    def _claims(self, application: Application) -> Iterator[_Claim]:
        _, key, matches = application
        live = routed(self.table.share(key))
        for match, place in (matches or {}).items():
            entry = self.table.get(match)
            inherits = entry is not None and entry.source.namespace == key.namespace
            yield _Claim(key, match, place, match in live, inherits=inherits)
        for match in live.keys() - (matches or ()):
            yield _Claim(key, match, "spec.rules", live=True, wanted=matches is None)

    def _barred(self, claim: _Claim) -> Diagnostic | None:
        """Refuse what the class would not admit from this namespace, whatever the host."""
        shared, namespace = self.shared, claim.key.namespace
        if shared.spec is None:
            message = (
                f"class {quote(shared.name)} admits no new routes until its administrator "
                f"corrects it; see: kubectl describe ingressclass {shared.name}"
            )
            return (
                None if claim.live else Diagnostic("Frozen", "Ingress", claim.key, _CLASS, message)
            )
        if not (selector := shared.spec.namespaceSelector):
            return None
        labels = self.labels(namespace)
        if claim.live if labels is None else selector.matches(labels):
            return None
        message = (
            f"namespace {quote(namespace)} may not use class {quote(shared.name)}; ask for the "
            f"labels that {shared.setting('namespaceSelector')} selects"
        )
        return Diagnostic("NamespaceNotAllowed", "Ingress", claim.key, _CLASS, message)

    def _contest(self, host: str, claims: list[_Claim]) -> Iterator[tuple[_Claim, Diagnostic]]:
        """The losers among a host's claims, which come oldest first."""
        owners = self._owners(host, claims)
        if owners is None:
            yield from ((claim, self._unknown(claim)) for claim in claims)
            return
        for claim in claims:
            if claim.key.namespace not in owners:
                yield claim, self._not_granted(claim)
        rivals = [each for each in claims if each.wanted and each.key.namespace in owners]
        if len({each.key for each in rivals}) < 2:
            return
        rank = {key: at for at, key in enumerate(dict.fromkeys(each.key for each in rivals))}
        taken: dict[str, Key] = {}

        def turn(claim: _Claim) -> tuple[bool, bool, int, int]:
            return not claim.live, not claim.inherits, rank[claim.key], len(claim.match.pattern)

        for claim in sorted(rivals, key=turn):
            pattern, settled = claim.match.pattern, claim.live or claim.inherits
            around = next((each for each in _enclosing(pattern) if each in taken), None)
            if pattern in taken:
                yield claim, _conflict(claim, "is a route of", taken[pattern])
            elif around and not settled and taken[around].namespace != claim.key.namespace:
                where = f"lies under {Match(host, around)}, a route of"
                yield claim, _conflict(claim, where, taken[around])
            else:
                taken[pattern] = claim.key

    def _owners(self, host: str, claims: list[_Claim]) -> frozenset[str] | None:
        asking = [each.key.namespace for each in claims]
        if host == STAGING_HOST:
            return frozenset()
        if self.shared.spec is None:
            return frozenset(asking)
        if (granted := self.grant(host)) is not None or host.startswith("*"):
            return granted or frozenset()
        holders = self.table.holders(host) or self.plain.holders(host)
        if not holders:
            return (
                None if self.certified is None else frozenset([self.certified.get(host, asking[0])])
            )
        # Once a grant to several namespaces is withdrawn, the oldest of them keeps the host.
        return frozenset([next((each for each in asking if each in holders), min(holders))])

    def _unknown(self, claim: _Claim) -> Diagnostic:
        message = (
            f"host {quote(claim.match.host)} may be in another namespace's certificate, and waits "
            f"until those can be read; see: kubectl describe ingressclass {self.shared.name}"
        )
        return Diagnostic("WaitingForLoadBalancer", "Ingress", claim.key, "spec.rules", message)

    def _not_granted(self, claim: _Claim) -> Diagnostic:
        host, namespace, setting = claim.match.host, claim.key.namespace, self.shared.setting
        if host == "*":
            message = (
                "what names no host would answer for every unknown host, so it is not served; "
                f"name a host, or ask for {namespace} to be listed in "
                f"{setting('catchAllNamespaces')}"
            )
        else:
            why = "belongs to another namespace"
            if host.startswith("*") and self.grant(host) is None:
                why = "is a wildcard, which needs a grant"
            elif host == STAGING_HOST:
                why = "is for glbc's own use"
            message = (
                f"host {quote(host)} {why}, so its routes are not served; ask for the grant "
                f"{{host: {quote(host)}, namespaces: [{namespace}]}} in {setting('hosts')}"
            )
        return Diagnostic("HostNotGranted", "Ingress", claim.key, "spec.rules", message)


def _enclosing(pattern: str) -> Iterable[str]:
    """The prefixes around a pattern, nearest first. The root is around only the root itself."""
    if pattern == "/":
        return ["/*"]
    path = f"{pattern.removesuffix('/*')}/"
    return (f"{path[:at]}/*" for at in reversed(range(1, len(path))) if path[at] == "/")


def _named(match: Match) -> str:
    return (
        f"the default backend of {quote(match.host)}"
        if match.pattern == HOST_DEFAULT
        else str(match)
    )


def _conflict(claim: _Claim, relation: str, winner: Key) -> Diagnostic:
    """The winner may be named: it is in the same namespace, or shares the host's grant."""
    remedy = "choose another path, or take it out there"
    if claim.match.pattern == HOST_DEFAULT:
        remedy = "remove one of the two"
    message = f"{_named(claim.match)} {relation} Ingress {winner}, so it is not served; {remedy}"
    return Diagnostic("PathConflict", "Ingress", claim.key, claim.field, message)
