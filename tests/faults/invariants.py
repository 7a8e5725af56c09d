"""What must hold at every moment, checked as each write is made and each Event or IP appears.

A controller cannot act on an edit that has not reached it. So an act is wrong only if it is wrong
for every version of the manifests since the `horizon`.
"""

import re
from collections import Counter

from fakegce import Cloud
from fakegce.links import parse
from tests.faults import project
from tests.faults.manifests import (
    BACKEND_CONFIGS,
    FRONTEND_CONFIG,
    GLOBAL,
    INGRESSES,
    PRE_SHARED,
    SCHEMES,
    SECRETS,
    SERVICES,
)

# From a decision to its write: a read and the write itself, each retried for 1.2 s.
DECISION_LAG = 3.0
# An Event that the API refuses is retried for this long.
EVENT_LAG = 30.0

_NAMES = re.compile(
    "|".join((*INGRESSES, *SERVICES, *SECRETS, *BACKEND_CONFIGS, FRONTEND_CONFIG, PRE_SHARED))
)


class Violation(AssertionError):
    pass


class WatchedCloud(Cloud):
    """`after_write` sees a write's draft, which `before_call` is too early for."""

    after_write = None

    def call(self, collection, method, params, body=None):
        reply = super().call(collection, method, params, body)
        if self.calls[-1].write:
            self.after_write(self.calls[-1], body)
        return reply


class Invariants:
    def __init__(self, cloud, asked, reached):
        self.violations = []
        self.foreign = {}
        # When the caches may have been behind, and when a write may have waited for its turn.
        self.stale = []
        self.slowed = []
        # The links of what was edited by hand, which only a drift pass can see.
        self.edited = set()
        # Routes that the controller still takes to be live, though a hand has removed them.
        self.cut_by_hand = set()
        # Backend services that were given a security policy, but no record that it is ours.
        self.unrecorded = set()
        # The fault rules after which a write may take effect unseen.
        self.unseen = []
        # How many new IPs each Ingress has been given cause for.
        self.moves = Counter()
        self._cloud, self._asked, self._reached = cloud, asked, reached
        self._uids, self._ips = {}, {}
        self._exposed = set()
        self._descriptions = {}
        cloud.before_call.append(self._before_call)
        cloud.after_write = self._after_write

    def require(self, holds, name, detail):
        if not holds:
            self.violations.append(f"{name} at {self._cloud.clock():.2f} s: {detail}")

    def check(self):
        if self.violations:
            raise Violation("\n".join(self.violations[:5]))

    def has_unseen_writes(self):
        return any(rule.hits for rule in self.unseen)

    def horizon(self, blind, lag=DECISION_LAG):
        time = self._cloud.clock() - lag
        for began, ended in sorted(blind, reverse=True):
            if began <= time + lag and time <= ended:
                time = min(time, began - lag)
        return time

    def routes(self):
        """Each Ingress with each backend service that it leads to, now or once operations end."""
        return {
            (project.ingress_of(record.body), link)
            for record in self._cloud.store
            if record.ref.kind == "urlMaps"
            for link in project.backends_in([record.body, record.latest])
        }

    def on_ingress(self, _, ingress):
        metadata = ingress["metadata"] if ingress else {}
        if not ingress or "deletionTimestamp" in metadata:
            return
        name, shown = metadata["name"], ingress["status"]["loadBalancer"].get("ingress")
        self._uids[name] = metadata["uid"]
        old, new = self._ips.get(metadata["uid"]), shown[0]["ip"] if shown else None
        if old and old != new:
            self.require(self.moves[name] > 0, "IP changed", f"{name} went from {old} to {new}")
            self._reached["IP moved"] += 1
        if new:
            self.moves[name] -= old not in (None, new)
            self._ips[metadata["uid"]] = new

    def on_event(self, _, event):
        if event and event["type"] == "Warning" and event["involvedObject"]["kind"] == "Ingress":
            name, message = event["involvedObject"]["name"], event["message"]
            self._reached["Warning"] += 1
            self.require(self._concerns(name, message), "misplaced Warning", f"{name}: {message}")

    def _before_call(self, call):
        if not call.write:
            return
        self._exposed = self._exposures(call)
        if project.kind_of(call.path) == "backendServices":
            self._note_record(call)
        # An insert cannot harm what exists, and is how a collision is found.
        harmless = call.path not in self.foreign or call.method == "insert"
        self.require(harmless, "foreign resource touched", f"{call.method} {call.path}")
        if call.method == "delete" and call.path not in self.foreign:
            resource = self._cloud.hand.get(call.path)
            user = resource and self._user_of(call.path, resource)
            self.require(not user, "live resource deleted", f"{user} needs {call.path}")

    def _note_record(self, call):
        service = self._cloud.hand.get(call.path) or {}
        if not service or '"securityPolicy"' in service.get("description", ""):
            self.unrecorded.discard(service.get("selfLink"))
        elif call.method == "setSecurityPolicy":
            self.unrecorded.add(service["selfLink"])

    def _check_detach(self, path, endpoints):
        backend = project.backend_of(self._cloud.hand.get(path))
        service, *edits = self._asked.since(self.horizon(self.stale + self.slowed), backend.service)
        if edits or not (user := self._claimant(backend)):
            return
        for each in endpoints:
            pod = self._cloud.pods.live((each["ipAddress"], each["port"]))
            serving = pod and each["port"] == service.target_port
            self.require(not serving, "live endpoint detached", f"{user} needs {each} in {path}")

    def _after_write(self, call, body):
        if call.method == "detachNetworkEndpoints" and call.status == 200:
            self._check_detach(call.path, body["networkEndpoints"])
        if call.method == "insert" and (resource := self._cloud.hand.get(call.path)):
            self._descriptions[call.path] = resource.get("description", "")
        for exposure in self._exposures(call) - self._exposed:
            self.require(False, "backend exposed", f"{call.method} {call.path}: {exposure}")
        self.cut_by_hand -= self.routes()

    def _user_of(self, path, resource):
        """The live Ingress, if any, whose requests pass through a resource."""
        kind = project.kind_of(path)
        if path.startswith("zones/") and not self._has_nodes(path):
            return None
        if kind in project.BACKEND_KINDS:
            return self._claimant(project.backend_of(resource))
        if kind in ("instanceGroups", "firewalls"):
            services = self._cloud.hand.resources("backendServices")
            users = services if kind == "firewalls" else self._cloud.hand.users(path)
            backends = (project.backend_of(services[each]) for each in users if each in services)
            return next(filter(None, map(self._claimant, backends)), None)
        name = project.ingress_of(resource)
        # A frontend is deleted only after an uncached read, so a stale cache is no excuse.
        versions = self._asked.since(self.horizon(self.slowed), name)
        return name if all(self._needs(name, each, path, resource) for each in versions) else None

    def _has_nodes(self, group):
        """No request goes to a group in a zone that has none."""
        return all(self._asked.since(self.horizon(self.stale + self.slowed), group.split("/")[1]))

    def _claimant(self, backend):
        horizon = self.horizon(self.stale + self.slowed)
        for name in INGRESSES:
            if all(
                project.is_claimed(backend, ingress, service)
                for ingress in self._asked.since(horizon, name)
                for service in self._asked.since(horizon, backend.service)
            ):
                return name
        return None

    def _needs(self, name, ingress, path, resource):
        if not (ingress and ingress.ours and ingress.is_home_of(path)):
            return False
        match project.kind_of(path):
            case "forwardingRules":
                wanted = ingress.http if resource["portRange"] == "80-80" else ingress.tls
                fits = resource["loadBalancingScheme"] == SCHEMES[ingress.cls]
                if named := ingress.address_name(name):
                    address = self._cloud.hand.get(f"{path.split('/forw')[0]}/addresses/{named}")
                    fits &= not address or address["address"] == resource["IPAddress"]
                else:
                    fits &= not self.moves[name]
                return wanted and fits
            case "addresses":
                return not self.moves[name] and resource.get("address") == self._shown(name)
            case _:
                # After a write that could not be followed, only the cloud knows what is in use,
                # and its refusal is the guard.
                return bool(self._cloud.hand.users(path)) and not self.has_unseen_writes()

    def _shown(self, name):
        return self._ips.get(self._uids.get(name))

    def _exposures(self, call):
        """The routes to a backend that lacks the protection that it asks for."""
        if project.kind_of("/" + call.path) not in ("urlMaps", "backendServices"):
            return set()
        horizon, found = self.horizon(self.stale + self.slowed), set()
        for name, link in self.routes() - self.cut_by_hand:
            if link in self.edited or not (service := self._cloud.store.get(parse(link))):
                continue
            held = project.protections_of(service.body) & project.protections_of(service.latest)
            lacking = self._protections_asked(project.backend_of(service.body), horizon) - held
            found |= {f"{name} reaches {service.ref.name} without {each}" for each in lacking}
            self._reached["protected backend routed to"] += bool(held)
        return found

    def _protections_asked(self, backend, horizon):
        name = backend.service
        if backend.node_port:
            # Its requests go to whichever Service holds the port now.
            name = next(iter(self._holders(backend.node_port, horizon, all)), None)
        asked = {"iap", "armor"}
        for service in self._asked.since(horizon, name):
            for config in self._asked.since(horizon, service and service.config):
                asked &= config.protections if config else set()
        return asked

    def _holders(self, port, horizon, quantifier):
        return {
            name
            for name in SERVICES
            if quantifier(
                each and each.node_port == port for each in self._asked.since(horizon, name)
            )
        }

    def _concerns(self, name, message):
        """Whether the first thing that a Warning names is the Ingress's, or something it uses."""
        horizon = self.horizon(self.stale, EVENT_LAG)
        versions = [each for each in self._asked.since(horizon, name) if each]
        used = {name, *(part for each in versions for part in (*each.services, *each.tls))}
        used |= {FRONTEND_CONFIG for each in versions if each.configured}
        used |= {s.config for each in [*used & {*SERVICES}] for s in self._versions(horizon, each)}
        subject = message.partition(": ")[0]
        if "k8s-ig-" in subject:
            return any(each.cls == GLOBAL for each in versions)
        if (port := project.node_port_in(subject)) and (self._holders(port, -1, any)):
            return bool(self._holders(port, horizon, any) & used)
        found = _NAMES.search(subject) or _NAMES.search(self._descriptions.get(subject, ""))
        # What has none of these names is shared by all: the 404 backend, the firewall, an API.
        return not found or found[0] in used

    def _versions(self, horizon, name):
        return filter(None, self._asked.since(horizon, name))
