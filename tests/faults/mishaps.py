"""What befalls a history from outside: crashes, API faults, edits by hand, and GKE."""

import contextlib

from fakegce import ApiError, errors
from glbc.model.types import GLOBAL_CLASSIC
from kubeloop.api import Key
from tests.faults import project
from tests.faults.manifests import INGRESSES, SERVICES

# The slowest retry, a moved route's wait for health, the grace period, and slow operations.
RECOVERY = 300 + 300 + 60 + 240
# The longest that an informer waits before it tries again, with time to spare for a listing.
RECONNECT = 10
_ERRORS = {
    "5xx": (errors.unavailable, "reply", {}),
    "lost reply": (errors.internal, "lost", {"write": True}),
    "failed operation": (errors.internal, "operation", {}),
    "throttling": (errors.rate_limited, "reply", {}),
    "quota": (errors.quota_exceeded, "reply", {"method": "insert"}),
    "stale fingerprint": (errors.stale_fingerprint, "reply", {"method": "update"}),
    "failed listing": (errors.unavailable, "reply", {"method": "*[lL]ist*"}),
}
CLOUD_FAULTS = (*_ERRORS, "forgotten operation", "held operation", "not ready")
KUBE_FAULTS = ("stale cache", "dropped watch", "expired watch", "API error", "API reply lost")
HAND_EDITS = {
    "urlMaps": {"hostRules": None, "pathMatchers": None},
    "backendServices": {"backends": None, "iap": {"enabled": False}},
    "healthChecks": {"httpHealthCheck": {"port": 1, "portSpecification": "USE_FIXED_PORT"}},
    "firewalls": {"allowed": [{"IPProtocol": "tcp", "ports": ["1"]}]},
}


class Mishaps:
    """Steps of a History."""

    async def crash(self, after, writes_only, downtime):
        self._fuse, self._downtime = (after, writes_only), downtime

    async def cloud_fault(self, fault, kind="*", times=None, seconds=60):
        faults, path = self.cloud.faults, f"*{kind}*"
        if fault == "forgotten operation":
            rule = faults.forget_operations(times, path=path)
        elif fault == "held operation":
            rule = faults.hold(path=path)
        elif fault == "not ready":
            rule = faults.not_ready(path)
        else:
            error, where, match = _ERRORS[fault]
            rule = faults.fail(error(), where=where, times=times, path=path, **match)
        if fault == "throttling":
            # A cut budget makes writes queue, for up to the minute in which it recovers.
            self.troubles.note(self.troubles.slowed, seconds + 60)
        self._rules.append((fault, rule, self._loop.time(), seconds))
        self._timers.append(self._loop.call_later(seconds, rule.remove))

    async def kube_fault(self, fault, path="", seconds=20):
        link, lasts = self.world.kube_faults, seconds
        match fault:
            case "stale cache":
                link.delay_watches(seconds, path=path)
                lasts += seconds
            case "dropped watch":
                link.drop_watches(path=path, reset=True)
                link.fail(None, method="WATCH", path=path)
            case "expired watch":
                link.expire_versions(path=path)
                link.fail(503, method="GET", path=path, times=2)
            case "API error":
                link.fail(503, path=path)
            case "API reply lost":
                link.fail(None, method="PATCH", path=path, after_effect=True)
        self.reached[fault] += 1
        self.troubles.note(self.troubles.stale, lasts + RECONNECT)
        if fault.startswith("API") and not path:
            self.troubles.note(self.troubles.unheard, seconds)
        self._timers.append(self._loop.call_later(seconds, link.heal))

    async def start_neg_controller(self, for_ingress=False):
        if self.gke.started:
            return
        # It would otherwise choose the cluster's UID, and with that every name.
        await self.world.until(lambda: self.world.kube.find("ConfigMap", "kube-system/ingress-uid"))
        await self.gke.start(for_ingress)
        self.traffic.stir()

    async def stop_neg_controller(self, kill=False):
        await self.gke.stop(kill)

    async def toggle_neg_controller(self, for_ingress, kill, restart):
        running = self.gke.started
        if running:
            await self.stop_neg_controller(kill)
        if restart or not running:
            await self.start_neg_controller(for_ingress)

    async def edit_by_hand(self, kind, index):
        if not (path := self._pick(kind, index)):
            return
        hand = self.cloud.hand
        with self._by_hand("edited by hand"):
            if kind == "networkEndpointGroups":
                hand.call(path, "detachNetworkEndpoints", {"networkEndpoints": hand.members(path)})
            elif kind == "instanceGroups":
                hand.call(path, "setNamedPorts", {"namedPorts": []})
            else:
                self.invariants.edited.add(hand.edit(path, HAND_EDITS[kind])["selfLink"])

    async def delete_by_hand(self, kind, index):
        """With all that uses it, as anyone must who wants it gone."""
        if path := self._pick(kind, index):
            with self._by_hand("deleted by hand"):
                self._delete_with_users(path)

    async def squat(self, kind, index):
        """Take a name before the controller first needs it."""
        if kind == "addresses":
            name, body = self._identity.frontend(Key("default", INGRESSES[index])).http_rule, {}
        else:
            name = self._identity.backend(Key("default", SERVICES[index]), 80, GLOBAL_CLASSIC)
            body = project.TCP_CHECK if kind == "healthChecks" else {}
        path = f"global/{kind}/{name}"
        if path not in self.invariants.squatted and all(
            call.path != path for call in self.cloud.calls
        ):
            self._provide(path, body | {"description": "Made by hand"})
            self.invariants.squatted.append(path)

    def _burn_fuse(self, call):
        if not self._fuse or (self._fuse[1] and not call.write):
            return
        after, writes_only = self._fuse
        self._fuse = (after - 1, writes_only) if after else None
        if not after:
            self.world.controller.kill()
            self.reached["crash"] += 1
            self.reached["crash mid-operation"] += call.write or bool(self.cloud.operations.running)

    def _pick(self, kind, index):
        ours = sorted(self.cloud.hand.resources(kind).keys() - self.invariants.foreign.keys())
        return ours[index % len(ours)] if ours else None

    @contextlib.contextmanager
    def _by_hand(self, what):
        self._needs_drift_pass = True
        self.troubles.note(self.troubles.tampered, self._period + RECOVERY)
        self.cloud.tick()
        routes = self.invariants.routes()
        # The cloud refuses a change to what is busy.
        with contextlib.suppress(ApiError):
            yield
            self.reached[what] += 1
        left = self.invariants.routes()
        self.invariants.cut_by_hand |= {key: routes[key] for key in routes.keys() - left.keys()}

    def _delete_with_users(self, path):
        hand, resource = self.cloud.hand, self.cloud.hand.get(path)
        links = resource.get("users", ()) if resource else ()
        for user in (*hand.users(path), *(link.partition("/v1/")[2] for link in links)):
            if hand.get(user):
                self._delete_with_users(user)
        hand.delete(path)
        if project.kind_of(path) == "addresses":
            self.invariants.released.add(resource.get("address"))
