"""A member's part in a shared load balancer: its backends, and the routes that it offers."""

from collections.abc import Iterable, Iterator

from aiogce.refs import Ref
from glbc.model.live.shared import SharedState, Standing
from glbc.model.load_balancer import LoadBalancer
from glbc.model.routes import ACME, STAGING_HOST, Match, Routes, host_rule
from glbc.model.shared.admission import Verdict
from glbc.model.shared.offers import Offer
from glbc.model.shared.table import REFUSE, SERVE, UNSET, Entry, Share, routed
from glbc.model.stack.draft import Draft
from glbc.model.stack.routing import Routing

_DEFAULT_REDIRECT = "PERMANENT_REDIRECT"
# How long a redirect that a FrontendConfig asks for waits for a certificate to be served.
_PATIENCE = 900.0


class Offering:
    def __init__(self, lb: LoadBalancer, state: SharedState, draft: Draft) -> None:
        """`lb` has the one member."""
        self._lb = lb
        self._state = state
        self._draft = draft
        (self._member,) = lb.members.values()
        self._key = self._member.key
        self._basis = state.table.share(self._key)
        self._standing = state.standings.get(self._key, Standing())
        self._empty = lb.not_found[-1].ref

    def offer(self) -> Offer:
        current = self._current()
        tables = Routing(self._lb, current, False, self._draft).decide()
        closed = tables.fallback or current
        wanted = None
        if tables.wanted:
            # The table may be `current` itself, which has the routes of other Ingresses too.
            own = tables.wanted is not current
            asked = self._lb.routes
            wanted = self._share(
                (match, to)
                for match, to in tables.wanted.items()
                if match.host and (own or match in self._basis or (asked and asked.has(match)))
            )
        fallback = (
            self._share((match, closed.lookup(match)) for match in self._basis) if closed else {}
        )
        verdict = self._state.verdicts.get(self._key, Verdict())
        if wanted is not None and verdict.refused and self._state.shared.spec is None:
            # A route that a frozen class refuses may be the successor of one that is dropped.
            wanted = {
                m: e for m, e in routed(fallback).items() if not m.pattern.startswith(ACME)
            } | wanted
        return Offer(self._basis, fallback, wanted)

    def live_routes(self) -> Routes[Ref] | None:
        return self._routes(self._basis)

    def _current(self) -> Routes[Ref] | None:
        """Where the member's requests go now, which may be to another Ingress of its namespace."""
        table, found = self._state.table, dict(self._basis)
        wanted = self._lb.routes.hosts if self._lb.routes else {}
        for host, paths in wanted.items():
            rule = host_rule(host, table.hosts)
            there = Routes(None, {rule: table.hosts.get(rule, {})}, stems=True)
            for pattern in paths if rule else ():
                at = there.match(Match(host, pattern))
                entry = at and table.get(at)
                if at and entry and entry.source.namespace == self._key.namespace:
                    found[at] = entry
        # A backend that only the map for port 80 still leads to must stay protected too.
        reached = {entry.backend for entry in found.values()}
        for entry in self._state.plain.share(self._key).values():
            if entry.backend not in reached:
                found[Match(STAGING_HOST, f"/{entry.backend.name}")] = entry
        return self._routes(found, [host for host in wanted if host in table.hosts])

    def _routes(self, share: Share, more_hosts: Iterable[str] = ()) -> Routes[Ref] | None:
        hosts: dict[str, dict[str, Ref]] = {host: {} for host in more_hosts}
        for (host, pattern), entry in share.items():
            hosts.setdefault(host, {})[pattern] = entry.backend
        return Routes(self._empty, hosts, stems=True) if share else None

    def _share(self, routes: Iterator[tuple[Match, Ref]]) -> Share:
        refused, tls = self._state.verdicts.get(self._key, Verdict()).refused, self._member.has_tls
        return {
            match: Entry(self._key, backend, self._http(match, backend), tls(match.host))
            for match, backend in routes
            if match not in refused
        }

    def _http(self, match: Match, backend: Ref) -> str:
        """What the route is to do with plain HTTP."""
        asked, old = self._member.frontend, self._basis.get(match)
        owner = self._draft.live.cloud.owners.get(backend)
        if match.pattern.startswith(ACME) and owner and owner.key in self._member.solvers:
            return SERVE
        refused = old is None or old.http == REFUSE
        if asked.allow_http is False or (asked.allow_http is None and refused):
            return REFUSE
        if match.host == STAGING_HOST or (asked.settings and asked.settings.redirect_off):
            return SERVE
        if old and not (refused or asked.settings or asked.redirect):
            return old.http  # Its FrontendConfig cannot be read.
        # A site that serves plain HTTP is not sent to a port that has no certificate for it yet.
        plain = not (old is None or refused or old.redirect)
        unready = plain and match.host not in self._standing.secured
        if asked.redirect:
            coming = match.host in self._standing.awaited or not self._is_reviewed(match.host)
            waits = unready and coming and self._draft.timers.allows(_PATIENCE, "redirect")
            return UNSET if waits else asked.redirect.code
        wished = match.host in self._member.certificates
        return (
            _DEFAULT_REDIRECT if wished and not (unready or self._is_plain(match.host)) else UNSET
        )

    def _is_reviewed(self, host: str) -> bool:
        """Whether the class's sync has looked at the certificate that the host asks for, if any."""
        basis = self._basis, self._member.frontend.tls
        return host not in self._member.certificates or self._standing.basis == basis

    def _is_plain(self, host: str) -> bool:
        """Whether the namespace serves the host over plain HTTP, for want of a certificate."""
        entries = self._state.table.hosts.get(host, {}).values()
        own = [each for each in entries if each.source.namespace == self._key.namespace]
        served = any(each.http == UNSET for each in own) and not any(e.redirect for e in own)
        return served and host not in self._standing.secured
