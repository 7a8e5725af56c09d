"""The pods of a history as their owners see them, and when each Service last lost some."""

from collections import defaultdict
from typing import NamedTuple

from glbc.sim import objects
from tests.faults.manifests import HEALTHY, SICK, UNREADY, service_of


class Pod(NamedTuple):
    app: str
    health: str
    running: bool  # It has started, and nobody has asked it to stop.
    ready: bool


class Pods:
    def __init__(self, clock):
        self._clock = clock
        self._pods = {}
        self.changed_at = 0.0
        # By Service: when any pod changed, and when it was last left with no running pod.
        self.stirred = defaultdict(lambda: float("-inf"))
        self.emptied = defaultdict(lambda: float("-inf"))
        # When each healthy pod stopped, with its app.
        self.stops = []
        # When each was asked to stop, which is earlier.
        self.dismissals = []
        # By app: when a gated rollout began, if it replaces pods that were all in good order.
        self.gated_since = {}

    def __getitem__(self, ref):
        return self._pods.get(ref)

    def of(self, app):
        return {ref: pod for ref, pod in self._pods.items() if pod.app == app}

    def running(self, app):
        return {ref for ref, pod in self.of(app).items() if pod.running}

    def healthy(self, app):
        return {ref for ref in self.running(app) if self._pods[ref].health == HEALTHY}

    def gated(self):
        """The pods that only their readiness gate keeps from being Ready."""
        return {
            ref: pod
            for ref, pod in self._pods.items()
            if pod.running and not pod.ready and pod.health != UNREADY
        }

    def on_deployment(self, app, version):
        pods = self.of(app).values()
        in_order = all(pod.running and pod.ready and pod.health == HEALTHY for pod in pods)
        guarded = version.gate and in_order and len(pods) == version.replicas
        self.gated_since[app] = self._clock() if guarded else None

    def on_selector(self, app):
        if not self.running(app):
            self.emptied[service_of(app)] = self._clock()

    def on_pod(self, old, new):
        ref, now = objects.ref_of(new or old), self._clock()
        app = (new or old)["metadata"]["labels"]["app"]
        if not (service := service_of(app)):
            return
        before = self._pods.pop(ref, None)
        if new:
            self._pods[ref] = pod = _read(app, new)
            if before and before.running and not pod.running and pod.health == HEALTHY:
                self.dismissals.append((now, app))
        elif before and before.health == HEALTHY:
            self.stops.append((now, app))
        self.changed_at = self.stirred[service] = now
        if before and before.running and not self.running(app):
            self.emptied[service] = now


def _read(app, pod):
    metadata, status = pod["metadata"], pod.get("status", {})
    behaviour = metadata.get("annotations", {}).get(objects.BEHAVIOUR, "")
    health = SICK if '"status"' in behaviour else UNREADY if '"ready"' in behaviour else HEALTHY
    conditions = {each["type"]: each["status"] for each in status.get("conditions", ())}
    running = "podIP" in status and "deletionTimestamp" not in metadata
    return Pod(app, health, running, conditions.get("Ready") == "True")
