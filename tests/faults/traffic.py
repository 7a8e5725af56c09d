"""Sends requests all through a history, and holds the answers to three rules.

A mistake never opens anything. A mistake never replaces what works. One team cannot hurt another.
"""

import asyncio
import contextlib
import itertools
from collections import defaultdict
from typing import NamedTuple

from fakegce import Answer
from tests.faults import project, router
from tests.faults.gke import RESTARTING
from tests.faults.manifests import (
    ALL_INGRESSES,
    BYSTANDER,
    FRONTEND_CONFIG,
    GKE_GATE,
    UNREADY,
    namespace_of,
    service_of,
)
from tests.faults.protection import Protection, demand, demands

# Each bound is in seconds, and counts from the end of the last trouble.
# To close a route: the wait for objects that arrive together, and a 404 backend to send it to.
CLOSING = 60
# To protect a backend: an update that was under way, the record, the policy and IAP.
PROTECTING = 4 * 30 + CLOSING
# To leave an open backend for a protected one: --switch-timeout.
SWITCHING = 300 + CLOSING
# To serve a new Ingress, whose node port may have to be cleared of its last holder first.
ARRIVING = 240
# To detach an endpoint, from the reading of its health to the next request here.
DETACHING = 1 + 5 + 2
# For an edit to have had its last effect on requests.
EFFECT_LAG = 75

# For a write to a URL map to end and reach the proxies.
_WRITING = 30

_BUSY_GAP, _IDLE_GAP, _BUSY_FOR = 2, 30, 20
# Requests keep off the instant at which a pod stops, when the judge has yet to hear of it.
_OFFBEAT = 0.0007
_FRONTEND_KINDS = ("forwardingRules", "targetHttpProxies", "targetHttpsProxies", "urlMaps")


class Streak(NamedTuple):
    """A request that one backend has been serving."""

    since: float
    service: str
    answer: Answer
    match: tuple | None  # the host and path by which the Ingress asked for that Service


class Traffic:
    def __init__(self, invariants):
        self._invariants, self._require = invariants, invariants.require
        self._cloud, self._asked = invariants.cloud, invariants.asked
        self._pods, self._troubles = invariants.pods, invariants.troubles
        self._reached, self._clock = invariants.reached, invariants.cloud.clock
        self._gke = invariants.gke
        self.node_lost_at = float("-inf")
        self._stirred, self._busy_until = asyncio.Event(), 0.0
        self._ips, self._alike, self._streaks, self._secure = {}, {}, {}, {}
        self._wrongs, self._wrongs_before = {}, {}
        self._held_at = defaultdict(dict)  # by backend: when it last answered with each protection

    def stir(self, *_):
        """Something has happened, so look closely for a while."""
        self._busy_until = self._clock() + _BUSY_FOR
        self._stirred.set()

    async def run(self):
        while True:
            await asyncio.sleep(_OFFBEAT)
            self._sample()
            await asyncio.sleep(_BUSY_GAP)
            if any(not each.hold for each in self._cloud.operations.running.values()):
                self.stir()
            if self._clock() > self._busy_until:
                self._stirred.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_IDLE_GAP):
                        await self._stirred.wait()

    def _sample(self):
        self._cloud.tick()
        self._wrongs_before, self._wrongs = self._wrongs, {}
        for name in ALL_INGRESSES:
            ingress, ip = self._asked[name], self._invariants.shown(name)
            if not (ingress and ingress.ours) or ip != self._ips.get(name):
                # Whether it had cause to leave its IP is for another invariant to say.
                self._streaks.pop(name, None)
                self._secure.pop(name, None)
            self._ips[name] = ip
            if not (ingress and ingress.ours):
                continue
            if name == BYSTANDER and not self._streaks.get(name):
                self._bound(ARRIVING, "bystander hurt", f"{name} does not serve", self.node_lost_at)
            table = router.table(ingress)
            for answer, requests in self._sweep(name, ip or ""):
                self._check_streaks(name, table, answer, requests)
                if pod := self._pods[answer.pod]:
                    self._check_access(
                        name, pod, answer, {table[each].service for each in requests}
                    )
            self._check_certificate(name, ingress, ip or "")

    def _sweep(self, name, ip):
        """Each answer, with the requests that get it. One request speaks for those routed alike."""
        store, send = self._cloud.store, self._cloud.request
        frontend = [ip] + [
            store.propagated(each.ref)
            for each in store
            if each.ref.kind in _FRONTEND_KINDS and name in each.ref.name
        ]
        if self._alike.get(name, [None])[0] != frontend:
            port, groups = 443 if send(ip).status in (0, 301) else 80, {}
            for request in router.REQUESTS:
                groups.setdefault(send(ip, *request, port).backend_service, []).append(request)
            self._alike[name] = frontend, port, list(groups.values())
        _, port, groups = self._alike[name]
        return [(send(ip, *requests[0], port), requests) for requests in groups]

    def _bound(self, seconds, rule, detail, since=float("-inf")):
        """Something is wrong that may be so for a time."""
        began = self._wrongs[detail] = self._wrongs_before.get(detail, self._clock())
        lasted = self._clock() - max(began, since, self._troubles.ended())
        self._require(lasted <= seconds, rule, f"{detail}, since {began:.0f} s")

    def _check_access(self, name, pod, answer, destinations):
        service, held = service_of(pod.app), Protection.met_by(answer)
        if pod.health == UNREADY:
            # GKE's NEG controller attaches every pod, ready or not.
            since = self._troubles.horizon(self._troubles.all, RESTARTING + DETACHING)
            theirs = self._gke.filled(answer.backend_service, since)
            self._require(theirs, "unready pod served", f"{name} gives {answer}")
        if namespace_of(service) != namespace_of(name):
            self._bound(CLOSING, "another namespace served", f"{name} reaches {service}")
            return
        cls = self._asked[name].type
        for each in {service} | destinations - {None}:
            wanted = demand(self._asked, each)
            for kind in wanted.binding - held.kinds if wanted else ():
                hopeless = kind in wanted.impossible(cls) and kind == "iap"
                seconds = SWITCHING if each != service else CLOSING if hopeless else PROTECTING
                detail = f"{name} reaches {service} without the {kind} that {each} asks for"
                edited = self._asked.changed_at(name, each, self._asked[each].config)
                self._bound(seconds, "backend left open", f"{detail} ({seconds} s)", edited)

    def _check_streaks(self, name, table, answer, requests):
        streaks, now = self._streaks.setdefault(name, {}), self._clock()
        pod = self._pods[answer.pod] if answer.status == 200 else None
        service, backend = pod and service_of(pod.app), answer.backend_service
        if pod:
            self._held_at[backend][Protection.met_by(answer)] = now
        for request in requests:
            old, route = streaks.pop(request, None), table[request]
            if pod:
                same = old and (old.service, old.answer.backend_service) == (service, backend)
                as_asked = route.service == service
                match = route[:3] if as_asked else old.match if same else None
                streaks[request] = Streak(old.since if same else now, service, answer, match)
                if not as_asked and route.service and self._is_hopeless(route.service):
                    self._reached["route held"] += 1
            elif old and not self._may_break(name, request, old, answer):
                rule = "bystander hurt" if name == BYSTANDER else "route broken"
                self._require(False, rule, f"{name} {request} gave {old.answer}, then {answer}")
        if pod and self._asked[service] and pod.app != self._asked[service].app(service):
            self._reached["old pods held"] += self._is_hopeless(service)
        self._reached["bystander served"] += bool(pod) and name == BYSTANDER

    def _is_hopeless(self, name):
        service = self._asked[name]
        return bool(service) and not self._pods.healthy(service.app(name))

    def _window(self, name):
        """From when an edit may still be having its effect, and the Ingress's versions since."""
        since = self._troubles.horizon(self._troubles.all, EFFECT_LAG)
        versions = self._asked.since(since, name)
        if versions[0] is None and self._troubles.ended() < since:
            since = self._asked.times(name)[-len(versions) + 1] + 1e-6
        return since, list(itertools.dropwhile(lambda each: each is None, versions))

    def _is_frontend_shaken(self, name, since, versions):
        fronts = {each and (each.cls, each.address, each.http, bool(each.tls)) for each in versions}
        return (
            len(fronts) > 1
            or self._troubles.ended(self._troubles.tampered) >= since
            or self._invariants.may_move(name)
        )

    def _may_break(self, name, request, streak, answer):
        """Whether users, or a hand, did something that takes a route down by right."""
        since, versions = self._window(name)
        if self._is_frontend_shaken(name, since, versions) or self.node_lost_at >= since:
            return True
        if answer.backend_service is None and any(each.configured for each in versions):
            # A redirect leads to HTTPS, whether or not there is a certificate.
            configs = self._asked.since(since, FRONTEND_CONFIG)
            return any(each and each.redirect for each in configs)
        routes = {router.table(each)[request] for each in versions}
        kept = all(versions[-1].has(*route[:3]) for route in routes)
        if not (kept and streak.match and all(each.has(*streak.match) for each in versions)):
            # Its route was removed, so it fares as the requests of the route that it falls to.
            return True
        services = [each for route in routes for each in self._asked.since(since, route.service)]
        # A Service that is missing, or has no selector, is not waited for.
        if any(each is None or each.manual for each in services):
            return True
        if self._lost_its_pods(streak.service, streak, since):
            return True
        if self._lacks_protection(streak, versions[-1].type, since):
            self._reached["route closed"] += 1
            return True
        if self._is_closed(answer):
            return self._may_close(streak, versions, routes, since)
        # It may have been closed and opened again between two requests.
        reopened = self._invariants.closed_at.get((name, request), -1) >= self._clock() - _WRITING
        if reopened and self._may_close(streak, versions, routes, since):
            return True
        moved = answer.backend_service != streak.answer.backend_service
        changed_at = max(self._pods.stirred[streak.service], self._asked.changed_at(streak.service))
        if not moved and changed_at >= since:
            # A pod may pass its first check just as it is being detached.
            return streak.since >= self._troubles.horizon(self._troubles.all, DETACHING)
        gained = Protection.met_by(answer).kinds - Protection.met_by(streak.answer).kinds
        if moved and gained and any(route.service != streak.service for route in routes):
            return True  # The wait for a healthy backend ends if the old one is the less protected.
        arrival = streak._replace(since=self._clock(), answer=answer)
        return moved and any(self._lost_its_pods(each.service, arrival, since) for each in routes)

    def _is_closed(self, answer):
        """A 404 backend that is new answers 502 until it has passed its health check."""
        return answer.status == 404 or any(
            each.ref.name == answer.backend_service and not project.backend_of(each.body).service
            for each in self._cloud.store
            if each.ref.kind == "backendServices"
        )

    def _lost_its_pods(self, name, streak, since):
        pods, versions = self._pods, self._asked.since(since, name)
        if None in versions or pods.emptied[name] >= since:
            return True
        apps = {each.app(name) for each in versions}
        if port := project.node_port_in(streak.answer.backend_service or ""):
            # Behind a node port it is kube-proxy that chooses the pods.
            lost = any(each.node_port != port for each in versions)
            return lost or len(apps) > 1 or pods.stirred[name] >= since
        # GKE's NEG controller detaches a pod that is to go, without waiting for its successor.
        hasty = self._gke.filled(streak.answer.backend_service, since)
        if hasty and len({(each.app(name), each.target_port) for each in versions}) > 1:
            return True
        return any(
            time >= since
            and service_of(app) == name
            and not self._is_gated(app, time, streak, since)
            for time, app in pods.stops + (pods.dismissals if hasty else [])
        )

    def _is_gated(self, app, stopped, streak, since):
        """Whether it was for the readiness gate to see that this pod could be spared."""
        began, name = self._pods.gated_since.get(app), service_of(app)
        return (
            began is not None
            and streak.since < began <= stopped
            and not (self._asked["pods", app].gate == GKE_GATE and self._gke.ran(began, stopped))
            and self._troubles.ended() < since
            and all(each and each.app(name) == app for each in self._asked.since(began, name))
        )

    def _lacks_protection(self, streak, cls, since):
        """Whether its Service asks for protection that cannot be applied, or is held up."""
        troubled, lately = self._troubles.ended() >= since, self._clock() - _WRITING
        # The write that closes a route may be under way when the protection arrives after all.
        times = self._held_at[streak.answer.backend_service]
        helds = {Protection.met_by(streak.answer), *(p for p in times if times[p] >= lately)}
        return any(
            (lacking := each.binding - held.kinds) and (troubled or lacking & each.impossible(cls))
            for held in helds
            for each in demands(self._asked, streak.service, since)
        )

    def _may_close(self, streak, versions, routes, since):
        """Whether the request now belongs to another Service, and may not wait for it."""
        held, cls = Protection.met_by(streak.answer), versions[-1].type
        troubled = self._troubles.ended() >= since
        for route in routes:
            if route.service == streak.service:
                continue
            wants = demands(self._asked, route.service, since)
            if any(each.asked.kinds - held.kinds for each in wants):
                return True
            if not all(held.satisfies(each.access_rule) for each in versions):
                return True
            fit = all(
                each.is_sound(cls) and each.asked.satisfies(ingress.access_rule)
                for each in wants
                for ingress in versions
            )
            # A moved route stays where it was, but a new path to a backend that fails is closed.
            if (troubled or self._invariants.squatted or not fit) and route[:3] != streak.match:
                return True
        return False

    def _check_certificate(self, name, ingress, ip):
        if not (ingress.tls and ingress.hosts):
            self._secure.pop(name, None)
            return
        served = self._cloud.dataplane.certificate(ip, 443, router.HOSTS[1])
        good = project.is_good(served, router.HOSTS[1])
        if self._secure.get(name) and not good:
            since, versions = self._window(name)
            edited = len({each and (each.tls, bool(each.hosts)) for each in versions}) > 1
            excused = edited or self._is_frontend_shaken(name, since, versions)
            self._require(excused, "certificate lost", f"{name} serves {served and served['name']}")
        self._secure[name] = good
        secrets = [self._asked[each] for each in ingress.tls]
        self._reached["certificate held"] += good and all(s and s.flaw for s in secrets)
