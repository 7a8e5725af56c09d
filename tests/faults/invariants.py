"""What must hold at every moment, checked as each write is made and each Event or IP appears.

A controller cannot act on an edit that has not reached it. So an act is wrong only if it is wrong
for every version of the manifests since the `horizon`.
"""

import re
from collections import defaultdict, deque
from dataclasses import replace

from fakegce.links import parse
from fakegce.routing import route
from kubeloop.api import Key
from tests.faults import project, router
from tests.faults.gke import RESTARTING, Gke
from tests.faults.manifests import (
    ALL_INGRESSES,
    ALL_SERVICES,
    BACKEND_CONFIGS,
    BYSTANDER,
    FRONTEND_CONFIG,
    GLOBAL,
    PRE_SHARED,
    SCHEMES,
    SECRETS,
    UNREADY,
    is_own,
    namespace_of,
)
from tests.faults.pods import Pods
from tests.faults.protection import Protection, demands
from tests.faults.troubles import Troubles

# An Event that the API refuses is retried for this long.
EVENT_LAG = 30.0
# From an edit to the new IP that it calls for: two rules deleted, and a load balancer built.
MOVE_LAG = 150.0
# So many writes to one resource within so many seconds spend the budget that all teams share.
FLOOD, FLOOD_SPAN = 50, 5.0
# From the cloud's refusal to have one endpoint in two groups of a backend service.
TWICE = "also has the endpoint"

_NAMES = re.compile(
    "|".join(
        (*ALL_INGRESSES, *ALL_SERVICES, *SECRETS, *BACKEND_CONFIGS, FRONTEND_CONFIG, PRE_SHARED)
    )
)


class Violation(AssertionError):
    pass


def is_refused_move(event):
    """Whether a Service is told that the cloud will not have a pod in its old and new groups."""
    message = event["message"]
    return event["involvedObject"]["kind"] == "Service" and "glbc1-" in message and TWICE in message


class Invariants:
    def __init__(self, cloud, asked, reached, identity):
        self.cloud, self.asked, self.reached = cloud, asked, reached
        self.troubles, self.pods = Troubles(cloud.clock), Pods(cloud.clock)
        self.gke = Gke(cloud, self.troubles, reached, self.require)
        self.violations = []
        self.foreign = {}
        # The paths at which a stranger's resource has a name that the controller needs.
        self.squatted = []
        # The links of what was edited by hand, which only a drift pass can see.
        self.edited = set()
        # Routes that the controller still takes to be live, though a hand has removed them.
        self.cut_by_hand = {}
        # The IPs whose addresses were deleted by hand.
        self.released = set()
        self._uids, self._ips, self._classes = {}, {}, {}
        self._routes_before, self._tables = {}, {}
        self._descriptions = {}
        self._written_at = defaultdict(lambda: deque(maxlen=FLOOD))
        # When each Ingress last had a route to each Service.
        self._routed = defaultdict(dict)
        self.closed_at = {}  # when a URL map last closed each request of each Ingress
        self._open = set()
        self._global_at = {}  # when each Ingress was last seen to have a global URL map
        # A certificate's name tells its Ingress, even if it was never created.
        self._certificates = {
            each.frontend(Key(namespace_of(name), name)).certificate(""): name
            for name in ALL_INGRESSES
            for each in (identity, replace(identity, alongside=True))
        }
        cloud.before_call.append(self._before_call)
        cloud.after_call.append(self._after_call)

    def require(self, holds, name, detail):
        if not holds:
            self.violations.append(f"{name} at {self.cloud.clock():.2f} s: {detail}")

    def check(self):
        if self.violations:
            raise Violation("\n".join(self.violations[:5]))

    def shown(self, name):
        return self._ips.get(self._uids.get(name))

    def routes(self):
        """The backend services that each URL map sends each request to, now or once it is written.

        The keys are (Ingress, URL map, request, Service). Request None stands for any at all.
        """
        store, found = self.cloud.store, defaultdict(dict)
        for url_map in (record for record in store if record.ref.kind == "urlMaps"):
            name = project.ingress_of(url_map.body)
            if url_map.ref.scope == "global" and not is_own(url_map.ref.name):
                self._global_at[name] = self.cloud.clock()
            for link, requests in (*self._table(url_map.body), *self._table(url_map.latest)):
                if not (backend := store.get(parse(link))):
                    continue
                service = project.backend_of(backend.body).service
                held = Protection.on(backend.latest).shared_with(Protection.on(backend.body))
                self._routed[name][service] = self.cloud.clock()
                for request in requests if service else ():
                    found[name, url_map.ref, request, service][link] = held
        return dict(found)

    def may_move(self, name, ip=None):
        """Whether an Ingress has cause to leave an IP, by default the one that it shows."""
        ip = ip or self.shown(name)
        since = self.troubles.horizon(self.troubles.all, MOVE_LAG)
        for ingress in filter(None, self.asked.since(since, name)):
            wanted = SCHEMES.get(ingress.type), ingress.own
            if wanted != self._classes.get(ip, wanted):
                return True
            scope = "global" if ingress.type == GLOBAL else f"regions/{self.cloud.region}"
            address = self.foreign.get(f"{scope}/addresses/{ingress.address_name(name)}")
            if address["address"] != ip if address else not ingress.http and self._is_left(ip):
                return True
        return ip in self.released

    def _is_left(self, ip):
        """Whether an IP is that of an address which a user made, and no forwarding rule has it."""
        holders = self.cloud.store.holders(ip)
        paths = {each.ref.path_from(self.cloud.project) for each in holders}
        return bool(paths) and paths <= self.foreign.keys()

    def on_ingress(self, _, ingress):
        metadata = ingress["metadata"] if ingress else {}
        if not ingress or "deletionTimestamp" in metadata:
            return
        name, shown = metadata["name"], ingress["status"]["loadBalancer"].get("ingress")
        self._uids[name] = metadata["uid"]
        old, new = self.shown(name), shown[0]["ip"] if shown else None
        if old and old != new:
            self.require(self.may_move(name), "IP changed", f"{name} went from {old} to {new}")
            self.reached["IP moved"] += 1
        self._ips[metadata["uid"]] = new

    def on_event(self, _, event):
        if not event or event["type"] != "Warning" or event.get("reportingComponent") != "glbc":
            return
        about, message = event["involvedObject"], event["message"]
        detail = f"{about['name']}: {event['reason']}: {message}"
        self.reached[event["reason"]] += 1
        if about["kind"] == "Ingress":
            self.reached["Warning"] += 1
            self.require(self._concerns(about["name"], message), "misplaced Warning", detail)
        if about.get("namespace") == namespace_of(BYSTANDER):
            troubled = self.troubles.ended() + EVENT_LAG >= self.cloud.clock()
            self.require(troubled or is_refused_move(event), "bystander warned", detail)

    def _horizon(self):
        return self.troubles.horizon(self.troubles.stale + self.troubles.slowed)

    def _table(self, url_map):
        """Each link in a URL map, with the requests that go to it."""
        if id(url_map) not in self._tables:
            links = {link: [None] for link in project.backends_in(url_map)}
            for request in router.REQUESTS if links else ():
                links.get(route(url_map, "http", *request), []).append(request)
            # The map is kept as well, so that no other can come to have its id.
            self._tables[id(url_map)] = list(links.items()), url_map
        return self._tables[id(url_map)][0]

    def _before_call(self, call):
        if not call.write:
            return
        if _bears_on_routes(call):
            self._routes_before = self.routes()
        times = self._written_at[call.path]
        times.append(call.time)
        paced = len(times) < FLOOD or call.time - times[0] > FLOOD_SPAN
        self.require(paced, "writes not paced", f"{call.method} {call.path}")
        # An insert cannot harm what exists, and is how a collision is found.
        harmless = call.path not in self.foreign or call.method == "insert"
        self.require(harmless, "foreign resource touched", f"{call.method} {call.path}")
        if call.method == "delete" and call.path not in self.foreign:
            resource = self.cloud.hand.get(call.path)
            user = resource and self._user_of(call.path, resource)
            self.require(not user, "live resource deleted", f"{user} needs {call.path}")

    def _check_detach(self, path, endpoints):
        backend = project.backend_of(self.cloud.hand.get(path))
        service, *edits = self.asked.since(self._horizon(), backend.service)
        if edits or not (user := self._claimant(backend)):
            return
        for each in endpoints:
            live = self.cloud.pods.live((each["ipAddress"], each["port"]))
            pod = live and each["port"] == service.target_port and self.pods[live.name]
            selected = pod and pod.running and pod.app == service.app(backend.service)
            serving = selected and pod.health != UNREADY
            self.require(not serving, "live endpoint detached", f"{user} needs {each} in {path}")

    def _after_call(self, call, body):
        if call.method == "detachNetworkEndpoints" and call.status == 200:
            self._check_detach(call.path, body["networkEndpoints"])
        if call.method == "insert":
            self._descriptions[call.path] = body.get("description", "")
            resource = self.cloud.hand.get(call.path) or {}
            if "IPAddress" in resource:
                scheme = resource["loadBalancingScheme"]
                self._classes[resource["IPAddress"]] = scheme, is_own(call.path)
        if call.write and _bears_on_routes(call):
            self._check_exposure(call)

    def _user_of(self, path, resource):
        """The live Ingress, if any, whose requests pass through a resource."""
        kind = project.kind_of(path)
        if path.startswith("zones/") and not self._has_nodes(path):
            return None
        if self._is_superseded(path):
            return None
        if kind in project.BACKEND_KINDS:
            return self._claimant(project.backend_of(resource))
        if kind in ("instanceGroups", "firewalls"):
            services = self.cloud.hand.resources("backendServices")
            alike = [each for each in services if is_own(each) == is_own(path)]
            users = alike if kind == "firewalls" else self.cloud.hand.users(path)
            backends = (project.backend_of(services[each]) for each in users if each in services)
            return next(filter(None, map(self._claimant, backends)), None)
        name = project.ingress_of(resource)
        # A frontend is deleted only after an uncached read, so a stale cache is no excuse.
        versions = self.asked.since(self.troubles.horizon(self.troubles.slowed), name)
        return name if all(self._needs(name, each, path, resource) for each in versions) else None

    def _is_superseded(self, path):
        """Whether a group is in no backend service, and separate groups take its place."""
        if not project.is_usual(path) or self.cloud.hand.users(path):
            return False
        moved = project.has_successor(path, self.cloud.hand.resources("networkEndpointGroups"))
        return moved or self.gke.ran(self._horizon() - RESTARTING)

    def _has_nodes(self, group):
        """No request goes to a group in a zone that has none."""
        return all(self.asked.since(self._horizon(), group.split("/")[1]))

    def _claimant(self, backend):
        horizon = self._horizon()
        for name in ALL_INGRESSES:
            if all(
                project.is_claimed(backend, ingress, service)
                for ingress in self.asked.since(horizon, name)
                for service in self.asked.since(horizon, backend.service)
            ):
                return name
        return None

    def _needs(self, name, ingress, path, resource):
        if not (ingress and ingress.ours and ingress.is_home_of(path)):
            return False
        match project.kind_of(path):
            case "forwardingRules":
                wanted = ingress.http if resource["portRange"] == "80-80" else ingress.tls
                fits = resource["loadBalancingScheme"] == SCHEMES[ingress.type]
                if named := ingress.address_name(name):
                    address = self.cloud.hand.get(f"{path.split('/forw')[0]}/addresses/{named}")
                    fits &= not address or address["address"] == resource["IPAddress"]
                else:
                    fits &= not self.may_move(name, resource["IPAddress"])
                return wanted and fits
            case "addresses":
                return resource.get("address") == self.shown(name) and not self.may_move(name)
            case _:
                return bool(self.cloud.hand.users(path))

    def _check_exposure(self, call):
        """No write opens a route that lacks its protection, or takes protection from one."""
        routes = self.routes()
        was_open, self._open = self._open, {(name, request) for name, _, request, _ in routes}
        self.closed_at |= dict.fromkeys(was_open - self._open, self.cloud.clock())
        for key, links in routes.items():
            before = self._routes_before.get(key) or self.cut_by_hand.pop(key, {})
            before = before or self._fallen_to(*key)
            for link, held in links.items():
                was = before or self._in_main_map(key, link)
                self.reached["protected backend routed to"] += bool(held.kinds)
                if was.get(link) != held and link not in self.edited:
                    allowed = self._may_lead(key, link, held, was)
                    detail = f"{call.method} {call.path}: {key[0]} {key[2]} to {link} with {held}"
                    self.require(allowed, "backend exposed", detail)

    def _fallen_to(self, name, url_map, request, service):
        """A request whose own rule is removed joins those of a rule that was serving already."""
        versions = list(self._versions(self._horizon(), name))
        for table in map(router.table, versions if request else ()):
            rule = table[request]
            held = rule.service != service
            if held or all(each.has(*rule[:3]) for each in versions):
                for other in (each for each in table if table[each] == rule):
                    if before := self._routes_before.get((name, url_map, other, service)):
                        return before
        return {}

    def _in_main_map(self, key, link):
        """A challenge that a redirect map passes on is no new route if the main map has it."""
        name, ref, request, service = key
        store, main = self.cloud.store, ref._replace(name=ref.name.replace("-rm-", "-um-", 1))
        before = self._routes_before.get((name, main, None, service), {})
        if request or main == ref or link not in before:
            return {}
        passed, served = (_challenges_to(link, store.get(each)) for each in (ref, main))
        return {link: before[link]} if passed and passed <= served else {}

    def _may_lead(self, key, link, held, before):
        (name, _, _, service), horizon = key, self._horizon()
        if port := project.node_port_in(link):
            # Its requests go to whichever Service holds the port now.
            service = next(iter(self._holders(port, horizon, all)), None)
        wants = demands(self.asked, service, horizon)
        if None in wants and (before or not any(wants)):
            return True
        if before:
            old = [before[link]] if link in before else before.values()
            lost = set.intersection(*(each.kinds for each in old)) - held.kinds
            return any(not lost & each.keeps(link in before) for each in wants)
        rules = {each.access_rule for each in self._versions(horizon, name)} or {None}
        admitted = any(each and each.admits(held) for each in wants)
        return admitted and any(map(held.satisfies, rules))

    def _holders(self, port, horizon, quantifier):
        return {
            name
            for name in ALL_SERVICES
            if quantifier(
                each and each.node_port == port for each in self.asked.since(horizon, name)
            )
        }

    def _concerns(self, name, message):
        """Whether the first thing that a Warning names is the Ingress's, or something it uses."""
        horizon = self.troubles.horizon(self.troubles.stale, EVENT_LAG)
        versions = [each for each in self.asked.since(horizon, name) if each]
        used = {name, *(part for each in versions for part in (*each.services, *each.tls))}
        used |= {FRONTEND_CONFIG for each in versions if each.configured}
        # A route may be held on a Service that the Ingress no longer names.
        self.routes()
        used |= {service for service, time in self._routed[name].items() if time >= horizon}
        services = used & {*ALL_SERVICES}
        used |= {s.config for each in services for s in self._versions(horizon, each)}
        subject = message.partition(": ")[0]
        if owners := [each for prefix, each in self._certificates.items() if prefix in subject]:
            return name in owners
        if "k8s-ig-" in subject:
            # The frontend of an earlier class serves on until its successor does.
            lingers = self._global_at.get(name, -1) >= horizon
            return lingers or any(each.cls == GLOBAL for each in versions)
        if (port := project.node_port_in(subject)) and (self._holders(port, -1, any)):
            # A backend that has outlived its node port is still the concern of its last holder.
            built_for = _NAMES.findall(self._descriptions.get(subject, ""))[:1]
            return bool({*self._holders(port, horizon, any), *built_for} & used)
        found = _NAMES.search(subject) or _NAMES.search(self._descriptions.get(subject, ""))
        # What has none of these names is shared by all: the 404 backend, the firewall, an API.
        return not found or found[0] in used

    def _versions(self, horizon, name):
        return filter(None, self.asked.since(horizon, name))


def _challenges_to(link, url_map):
    bodies = url_map.body, url_map.latest
    return {each for each in router.CHALLENGES for b in bodies if route(b, "http", *each) == link}


def _bears_on_routes(call):
    return project.kind_of("/" + call.path) in ("urlMaps", "backendServices")
