"""What requests must get, and what the project may hold, once the controller has recovered."""

import json
from itertools import combinations

from tests.faults.protection import Protection
from tests.faults.shared.invariants import NAMES, PATHS, service_of
from tests.faults.shared.manifests import (
    ADMIN,
    CLASSES,
    DEFAULT_SECRET,
    GLOBAL,
    HOSTLESS,
    INGRESSES,
    OBJECT,
    RESIDENTS,
    RIVALS,
    WILDCARD,
    covers,
    namespace_of,
    ref,
)
from tests.faults.shared.rights import EVER, rules_for

_REDIRECTS = {301, 308}


class Verdict:
    """Where the rules leave a choice to the order of events, each choice is right.

    `cursed` says that the cloud still refuses some maps, and `holding` that hosts may still be
    held. `provisional` tells afterwards whether either excused anything.
    """

    def __init__(self, world, invariants, cursed=False, holding=False):
        self._world, self._cloud, self._invariants = world, world.cloud, invariants
        self._asked, self._rights = invariants.asked, invariants.rights
        self._require, self._reached = invariants.require, invariants.reached
        self._cursed, self._holding = cursed, holding
        self._ingresses = {n: self._asked[n] for n in (*INGRESSES, *RESIDENTS) if self._asked[n]}
        self._addresses = {}
        self.provisional = False

    async def check(self):
        for name in (*INGRESSES, *RESIDENTS):
            if name in self._ingresses:
                self._addresses[name] = await self._world.address(ref(name))
            else:
                gone = not await self._world.kube.find("Ingress", ref(name))
                self._require(gone, "Ingress not released", name)
        for cls in CLASSES:
            for host in NAMES:
                if not self._is_left_as_it_was(cls, host):
                    self._check_host(cls, host)
        self._check_leaks()

    def _is_left_as_it_was(self, cls, host):
        """Whether an Ingress that once asked for the name may keep routes that it no longer has."""
        return any(
            self._keeps_old_routes(name, cls)
            and any(
                each and each.cls == cls and not set(each.hosts).isdisjoint(rules_for(host))
                for each in self._asked.since(EVER, name)
            )
            for name in self._ingresses
        )

    def _keeps_old_routes(self, name, cls):
        ingress = self._ingresses[name]
        if ingress.cls == cls:
            refused = self._cursed and ingress.cursed
            self.provisional |= refused
            return refused
        return ingress.cls in CLASSES and not self._has_moved(name)

    def _has_moved(self, name):
        ingress, ip = self._ingresses[name], self._addresses[name]
        return ingress.released and ip and ip == self._invariants.ips.get(ingress.cls)

    def _check_host(self, cls, host):
        faults = [self._fault(cls, host, routes) for routes in self._tables(cls, host)]
        if all(faults) and self._holding and self._may_be_held(cls, host):
            self.provisional = True
            self._reached["host held"] += 1
        else:
            self._require(not all(faults), "wrong answer", f"{cls} {host}: {faults[0]}")

    def _may_be_held(self, cls, host):
        """Whether some namespace has given the host up."""
        return self._asked[cls].grant(host) is None and any(
            self._rights.asks(cls, namespace, host)
            and not any(namespace_of(name) == namespace for name, _ in self._claims(cls, host))
            for namespace in (*RIVALS, *map(namespace_of, RESIDENTS))
        )

    def _claims(self, cls, rule):
        return [
            (name, route)
            for name, ingress in self._ingresses.items()
            if ingress.cls == cls
            if self._asked[namespace_of(name)] or not self._asked[cls].selective
            for route in ingress.routes
            if route.host == rule
        ]

    def _tables(self, cls, host):
        """Each set of routes that may be the one for a name."""
        config, claims = self._asked[cls], self._claims(cls, host)
        granted = config.grant(host)
        if granted is None and claims:
            asking = {namespace_of(name) for name, _ in claims}
            holder = self._rights.holders[cls].get(host)
            owners = {holder} if holder in asking else asking
            tables = [[c for c in claims if namespace_of(c[0]) == each] for each in sorted(owners)]
            # A regional proxy chooses by the names in certificates, so those are claims too.
            secret, given = self._invariants.certificate(self._invariants.ips.get(cls, ""), host)
            if secret and config.type != GLOBAL and host in given.names:
                tables += [[]] * (namespace_of(secret) not in (ADMIN, *asking))
            return tables
        tables = []
        for rule in rules_for(host):
            allowed = set(config.grant(rule) or ())
            there = [each for each in self._claims(cls, rule) if namespace_of(each[0]) in allowed]
            own = [each for each in there if granted is None or namespace_of(each[0]) in granted]
            if rule == WILDCARD and not covers([rule], host) and config.type != GLOBAL:
                tables += [[]] * bool(there)  # Only the global type takes more than one label.
            elif own:
                # A wider rule's route may have lost to one that cannot answer for this name.
                lost = [each for each in own if any(_beats(o, each) for o in there if o not in own)]
                for count in range(len(lost) + 1):
                    for gone in combinations(lost, count):
                        tables.append([each for each in own if each not in gone])
                if len(lost) < len(own):
                    return tables
            elif there and rule != host:
                tables.append([])  # Another namespace's wildcard may hide the rules with no host.
        return [*tables, []]

    def _fault(self, cls, host, routes):
        """What is wrong with the answers for a name, if these are its routes."""
        ip = self._invariants.ips.get(cls, "")
        if not (ip or routes):
            return None
        if fault := self._certificate_fault(cls, ip, host, routes):
            return fault
        for path in PATHS:
            plain, secure = (self._cloud.request(ip, host, path, port) for port in (80, 443))
            faults = [
                self._route_fault(cls, host, routes, each, plain, secure)
                for each in _winners(routes, path)
            ]
            if all(faults):
                return f"{path} gives {plain} and {secure}: {faults[0]}"
        return None

    def _route_fault(self, cls, host, routes, winner, plain, secure):
        if winner is None:
            redirects = any(self._may_redirect(name) for name, _ in routes)
            right = secure.status in (0, 404) and plain.status in {
                404,
                *(_REDIRECTS if redirects else ()),
            }
            return None if right else "no route takes it"
        name, route = winner
        if secure.status and not self._is_routed(cls, route, secure):
            return f"port 443 should follow {winner}"
        statuses = self._plain_statuses(cls, host, name, route, routes)
        if plain.status not in statuses and not (
            None in statuses and self._is_routed(cls, route, plain)
        ):
            return f"port 80 should follow {winner} with {statuses}"
        if self._addresses[name] != self._invariants.ips[cls] and not self._is_moving(name):
            return f"{name} shows the address {self._addresses[name]}"
        self._reached[
            "route as asked" if 200 in (plain.status, secure.status) else "route closed"
        ] += 1
        return None

    def _is_moving(self, name):
        ingress = self._ingresses[name]
        others = any(each and each.cls != ingress.cls for each in self._asked.since(EVER, name))
        return others and not ingress.released and name not in RESIDENTS

    def _may_redirect(self, name):
        return self._ingresses[name].redirect or bool(self._ingresses[name].tls_hosts)

    def _plain_statuses(self, cls, host, name, route, routes):
        """What port 80 may answer. None stands for what the route's backend does."""
        ingress = self._ingresses[name]
        if not ingress.http:
            return {404}
        if ingress.redirect:
            return {301}
        if route.host in ingress.tls_hosts and self._is_certified(ingress, route.host):
            if self._asked[cls].type == GLOBAL or self._is_alone(cls, name):
                return {308}
        own = (each for each, _ in routes if namespace_of(each) == namespace_of(name))
        return {None, *(_REDIRECTS if any(map(self._may_redirect, own)) else ())}

    def _is_routed(self, cls, route, answer):
        service = self._asked[route.service]
        if answer.status == 403 and answer.iap:
            return "primary" in answer.reason
        if service and service.is_sound(self._asked[cls].type):
            as_asked = Protection.met_by(answer) == (bool(service.iap), service.armor)
            return service_of(answer) == route.service and as_asked
        if service and answer.status == 200:
            # What worked stays, if it has each kind of protection that is asked for.
            own = namespace_of(service_of(answer)) == namespace_of(route.service)
            return own and service.kinds <= Protection.met_by(answer).kinds
        return answer.status == 503

    def _is_certified(self, ingress, host):
        secret = self._asked[ingress.secret]
        return bool(secret) and secret.is_good_for(host)

    def _is_alone(self, cls, name):
        """Whether no name in the Ingress's certificate may be another namespace's."""
        namespace, names = namespace_of(name), self._asked[self._ingresses[name].secret].names
        return not any(
            self._rights.is_anothers(cls, namespace, host)
            or any(self._rights.asks(cls, other, host) for other in RIVALS if other != namespace)
            for host in (*NAMES, WILDCARD)
            if covers(names, host)
        )

    def _certificate_fault(self, cls, ip, host, routes):
        config, served = self._asked[cls], self._invariants.certificate(ip, host)
        # An Ingress whose routes may all have lost to another's need not supply a certificate.
        sure = (e for e in routes if not any(_beats(o, e) for o in routes if o[0] != e[0]))
        asking = {n for n, route in sure if route.host in self._ingresses[n].tls_hosts}
        good = {n for n in asking if self._is_certified(self._ingresses[n], host)}
        good = {
            n
            for n in good
            if any(route.host == host for _, route in routes)
            or WILDCARD in self._asked[self._ingresses[n].secret].names
        }
        default = self._asked[DEFAULT_SECRET]
        if good and (config.type == GLOBAL or all(self._is_alone(cls, each) for each in good)):
            # A regional proxy may choose any of a namespace's certificates that has the name.
            name, secret = served
            own = name and any(namespace_of(name) == namespace_of(each) for each, _ in routes)
            named = {self._ingresses[each].secret for each in good}
            renewed = name not in named or secret == self._asked[name]
            renewed |= bool(own) and config.type != GLOBAL and self._stands_in(cls, name, secret)
            right = own and renewed and secret.is_good_for(host)
            if config.type != GLOBAL and name == DEFAULT_SECRET:
                right = covers(secret.names, host)
        elif asking and config.default_certificate and default and default.is_good_for(host):
            right = served[0] and covers(served[1].names, host)
            right = right and (served[0] != DEFAULT_SECRET or served[1] == default)
        else:
            right = True
        return None if right else f"its certificate is {served}"

    def _stands_in(self, cls, name, secret):
        """Whether an old certificate must stay for a host that its successor is not good for."""
        return any(
            secret.is_good_for(host) and not self._is_certified(ingress, host)
            for each, ingress in self._ingresses.items()
            if ingress.cls == cls and namespace_of(each) == namespace_of(name)
            for host in ingress.tls_hosts
        )

    def _check_leaks(self):
        """Nothing in the project is for an object that no Ingress names."""
        named, hosts = set(self._ingresses), {HOSTLESS}
        for name, ingress in self._ingresses.items():
            unsound = any(
                not (each := self._asked[route.service]) or each.kinds for route in ingress.routes
            )
            bad_secret = ingress.secret is not None and not all(
                self._is_certified(ingress, each) for each in ingress.tls_hosts
            )
            past = [each for each in self._asked.since(EVER, name) if each]
            moving = any(each.cls != ingress.cls for each in past) and not self._has_moved(name)
            for each in past if moving or (self._cursed and ingress.cursed) else [ingress]:
                named |= {each.secret, *(route.service for route in each.routes)}
                hosts |= set(each.hosts)
            # What worked stays while its successor does not, even if it was a neighbour's.
            own = namespace_of(name)
            named |= {f"{own}-svc{n}" for n in (1, 2) if unsound}
            named |= {f"{own}-tls{n}" for n in (1, 2) if bad_secret}
        for secret in filter(None, self._asked.since(EVER, DEFAULT_SECRET)):
            hosts |= set(secret.names)
        for path, resource in self._cloud.hand.resources().items():
            strays = set(OBJECT.findall(json.dumps(resource))) - named
            self._require(not strays, "leak", f"{path} is for {strays}")
            host = resource.get("hostname", HOSTLESS)
            self._require(host in hosts or WILDCARD in hosts, "leak", f"{path} is for {host}")


def _winners(routes, path):
    """The routes that may get a request. None stands for no route."""
    found, rank = [], None
    taking = (each for each in routes if each[1].takes(path))
    for name, route in sorted(taking, key=lambda each: each[1].rank, reverse=True):
        if rank is not None and route.rank < rank:
            break
        found.append((name, route))
        # A path under another namespace's is served only if it was there first.
        if not any(_encloses(each, (name, route)) for each in routes):
            rank = route.rank
    return found or [None]


def _encloses(outer, inner):
    """Whether the second route lies under the first, which is another namespace's."""
    (theirs, other), (name, route) = outer, inner
    under = other.stem and not other.exact and other.rank < route.rank and other.takes(route.stem)
    return under and namespace_of(theirs) != namespace_of(name)


def _beats(one, other):
    """Whether the first route, if it came first, keeps the second from being served."""
    same = (one[1].rank, one[1].stem) == (other[1].rank, other[1].stem)
    return same or _encloses(one, other)
