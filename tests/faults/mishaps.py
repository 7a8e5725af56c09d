"""What befalls a history from outside: edits by hand, and GKE."""

import contextlib

from fakegce import ApiError
from glbc.model.types import GLOBAL_CLASSIC
from kubeloop.api import Key
from tests.faults import project
from tests.faults.manifests import INGRESSES, SERVICES
from tests.faults.stage import Stage

# The slowest retry, a moved route's wait for health, the grace period, and slow operations.
RECOVERY = 300 + 300 + 60 + 240
HAND_EDITS = {
    "urlMaps": {"hostRules": None, "pathMatchers": None},
    "backendServices": {"backends": None, "iap": {"enabled": False}},
    "healthChecks": {"httpHealthCheck": {"port": 1, "portSpecification": "USE_FIXED_PORT"}},
    "firewalls": {"allowed": [{"IPProtocol": "tcp", "ports": ["1"]}]},
}


class Mishaps(Stage):
    """Steps of a History."""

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
        resource = self.cloud.hand.get(path)
        super()._delete_with_users(path)
        if project.kind_of(path) == "addresses":
            self.invariants.released.add(resource.get("address"))
