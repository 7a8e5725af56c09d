"""What a member was seen to have stays its own, for as long as it asks for it and may have it."""

from typing import NamedTuple

from tests.faults.shared.manifests import GLOBAL, RIVALS, Route, namespace_of
from tests.faults.shared.rights import EVER, LAG, rules_for


class Tenure(NamedTuple):
    ingress: str
    route: Route
    since: float  # Every edit before this time had had its effect when the route was seen.
    seen: float


class Tenures:
    def __init__(self, invariants):
        self._asked, self._rights = invariants.asked, invariants.rights
        self._require, self._reached = invariants.require, invariants.reached
        self._troubles, self._clock = invariants.troubles, invariants.cloud.clock
        self._routes = {}  # by class, host, path and port
        self._certificates = {}  # by class and host

    def forget(self):
        self._routes.clear()
        self._certificates.clear()

    def note_answer(self, request, namespace, status):
        """`namespace` is that of the backend that got the request, if one did."""
        cls, host, path, port = request
        old = self._routes.get(request)
        if old and not self._lasts(cls, old):
            old = self._routes[request] = None
        if old and namespace is None and status == 404:
            refused = any(
                not ingress.http and host in ingress.hosts
                for each in RIVALS
                for _, ingress in self._rights.versions(cls, each)
            )
            self._require(port == 80 and refused, "route lost", f"{request} had {old}")
        elif old and namespace not in (None, namespace_of(old.ingress)):
            # Only the root gives way to another namespace's later route.
            earlier = self._asking(cls, namespace, host, path, old.seen)
            ranks = (route.rank for _, route in self._asking(cls, namespace, host, path))
            narrower = not old.route.stem and any(each > old.route.rank for each in ranks)
            self._require(earlier or narrower, "path taken", f"{request} had {old}")
        elif namespace and not old and len(found := self._asking(cls, namespace, host, path)) == 1:
            since = self._troubles.horizon(self._troubles.all, LAG)
            new = Tenure(*found.pop(), since, self._clock())
            if new.route.host == host and self._lasts(cls, new):
                self._routes[request] = new
                self._reached["route kept"] += 1

    def note_handshake(self, cls, host, name, secret):
        """`name` is that of the Secret whose certificate was presented, if there is one."""
        good = bool(secret) and secret.is_good_for(host)
        if (old := self._certificates.pop((cls, host), None)) and self._is_secure(cls, old):
            self._require(good, "certificate lost", f"{cls} {host} had {old}")
            self._certificates[cls, host] = old
        # On a regional proxy, a certificate must go if one of its other names passes to a rival.
        if not (good and (self._asked[cls].type == GLOBAL or secret.names == (host,))):
            self._certificates.pop((cls, host), None)
        elif not old:
            for (*where, _, port), tenure in self._routes.items():
                if tenure and where == [cls, host] and port == 443:
                    if self._is_secure(cls, tenure) and self._asked[tenure.ingress].secret == name:
                        self._certificates[cls, host] = tenure
                        self._reached["certificate kept"] += 1

    def _is_secure(self, cls, tenure):
        versions = self._asked.since(tenure.since, tenure.ingress)
        return self._lasts(cls, tenure) and all(each.secret for each in versions)

    def _lasts(self, cls, tenure):
        name, route, since, _ = tenure
        versions = self._asked.since(since, name)
        return all(each and each.cls == cls and route in each.routes for each in versions) and any(
            self._rights.is_undisturbed(cls, namespace_of(name), route.host, since, granted)
            for granted in (False, True)
        )

    def _asking(self, cls, namespace, host, path, until=float("inf")):
        """The routes for a request that a namespace has ever asked for, each with its Ingress."""
        return {
            (name, route)
            for name, ingress in self._rights.versions(cls, namespace, EVER, until)
            for route in ingress.routes
            if route.host in rules_for(host) and route.takes(path)
        }
