"""The Pod reconciler: opens the readiness gate when the load balancer finds the pod healthy."""

import contextlib
from dataclasses import dataclass

from aiogce.refs import Ref
from glbc.controllers.health import POLL
from glbc.controllers.service import is_taken
from glbc.engine.groups import Groups
from glbc.engine.loop import Loop, Reporter
from glbc.engine.probing import VERDICT, Probing
from glbc.engine.sync import Sync
from glbc.model import garbage
from glbc.model.diagnostics import BadInput, Diagnostic
from glbc.model.inputs.objects import PODS, Pod, Service
from glbc.model.kinds import ENDPOINT_GROUPS
from glbc.model.live import Live
from glbc.model.member import Backend
from glbc.model.resources.health_check import HEALTHY
from glbc.state.members import Members
from kubeloop.api import STRATEGIC, ApiError, Key, Target

TIMEOUT = 600.0
_SLOWEST_POLL = 5.0
_STALLED_POLL = 20.0

# The reason and the message of the pod condition that opens the gate.
Verdict = tuple[str, str]


@dataclass(eq=False)
class Pods:
    enabled: bool
    live: Live
    members: Members
    groups: Groups
    probing: Probing
    reporter: Reporter

    def __post_init__(self) -> None:
        self.loop = Loop("pod", self._reconcile, self.reporter)
        self.cluster = self.members.cluster
        self._gate = self.live.cloud.ownership.identity.mode.readiness_gate
        self.cluster.pods.listen(lambda key, *_: self._touch(key))

    def resync(self) -> None:
        for key in self.cluster.pods:
            self._touch(key)

    def _touch(self, key: Key) -> None:
        if self._waiting(key):
            self.loop.add(key)

    def _waiting(self, key: Key) -> Pod | None:
        pod, ours = self.cluster.pods.get(key), self.enabled and self.live.options.watches(key)
        return pod if ours and pod and self._gate in pod.closed_gates and not pod.ending else None

    async def _reconcile(self, key: Key, sync: Sync) -> None:
        await self.members.settle()
        pod = self._waiting(key)
        if pod is None:
            return
        review = _Review(self, pod, sync)
        if verdict := review.verdict():
            await self._open(pod, *verdict)
        elif review.stalled:
            self._report_stall(pod, review.services, sync)

    def _report_stall(self, pod: Pod, services: list[Service], sync: Sync) -> None:
        sync.about = [Target(PODS, pod.key, pod.uid)]
        for service in services:
            # The Service is told once, however many of its pods wait.
            peers = self.cluster.pods_of(service)
            if pod.key == min(each.key for each in peers if each.ready and self._waiting(each.key)):
                sync.about.append(service.target)
        message = (
            "the load balancer has not found it healthy in 10 minutes. The gate stays closed, so "
            "that the rollout does not replace the pods that serve; roll back, or see with "
            "`glbc status` why it is not attached or fails the health check"
        )
        sync.invalid(Diagnostic("RolloutStalled", "Pod", pod.key, "spec.readinessGates", message))

    async def _open(self, pod: Pod, reason: str, message: str) -> None:
        condition = {"type": self._gate, "status": "True", "reason": reason, "message": message}
        patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
        try:
            await self.cluster.api.patch(PODS, pod.key, patch, "status", STRATEGIC)
        except ApiError as error:
            if error.status != 404:
                raise
        else:
            self.reporter.event(Target(PODS, pod.key, pod.uid), "Normal", reason, message)


class _Review:
    """One look at one pod whose gate is closed."""

    def __init__(self, pods: Pods, pod: Pod, sync: Sync) -> None:
        self.stalled = False
        self.services: list[Service] = []  # those of its Services that have endpoint groups
        self.live, self.members, self.cluster = pods.live, pods.members, pods.cluster
        self._groups, self._probing = pods.groups, pods.probing
        self._pod = pod
        self._sync = sync
        self._refs: set[Ref] = set()
        self._wanted: dict[Ref, Backend] = {}
        self._routed: set[Ref] = set()
        for service in self.cluster.services_of(pod):
            if service.key not in self.live.options.default_backends:
                self._add(service)

    def _add(self, service: Service) -> None:
        """Note the Service's groups, in any zone, that are asked for or used, and their users."""
        users = self.live.cloud.users
        groups: set[Ref] = set()
        for backend in self.members.backends_of(service.key):
            if backend.endpoint_groups and (backend.service.settings or backend.ref in users):
                self._wanted[backend.ref] = backend
                groups.update(backend.service.groups)
        with contextlib.suppress(BadInput):
            asked = garbage.standalone_groups(service, self.live)
            groups |= {each.ref for each in asked if not is_taken(self.live, each)}
        for ref in self.live.cloud.owned_by("Service", service.key):
            if ref in ENDPOINT_GROUPS and (routed := users.get(ref, set()) & users.keys()):
                self._routed |= routed
                groups.add(ref)
        if groups:
            self.services.append(service)
            self._refs |= groups

    def verdict(self) -> Verdict | None:
        pod, sync = self._pod, self._sync
        if not self._refs:
            return "LoadBalancerNegReady", "No load balancer uses this pod"
        if not pod.ready:
            sync.again_in(_STALLED_POLL)
            return None
        waited = sync.waited(pod.uid)
        in_time = sync.within(TIMEOUT, waited)
        interval = min(max(POLL, waited / 10), _SLOWEST_POLL) if in_time else _STALLED_POLL
        sync.again_in(interval)
        node = self.cluster.node(pod.node)
        local = sorted(ref for ref in self._refs if node and ref.location == node.zone)
        attached = [g for g in local if any(m.ip == pod.ip for m in self._groups.of(g) or ())]
        # Pods that wait on one group share its listing.
        stale = [each for each in attached if not self._groups.poll(each, interval, sync.wake)]
        passed = {
            backend: group
            for group in attached
            for member, states in self._groups.health(group).items()
            for backend, state in states.items()
            if member.ip == pod.ip and state == HEALTHY
        }
        # A backend with no healthy endpoint has none to lose, so it holds up no pod.
        failed = self._serving() - passed.keys()
        if passed and not failed:
            return "LoadBalancerNegReady", f"The pod is healthy in {min(passed.values())}"
        if failed and all(map(self._is_unfit_check, failed)):
            if not sync.allows(VERDICT, "unfit check"):
                message = "The health check follows the older pods' probe until half are replaced"
                return "LoadBalancerNegWithoutHealthCheck", message
        if not (self._wanted or self._routed) and not stale and local and attached == local:
            listings = [self._groups.health(group) for group in local]
            listed = all(any(member.ip == pod.ip for member in each) for each in listings)
            if listed and not any(any(each.values()) for each in listings):
                return "LoadBalancerNegWithoutHealthCheck", "No load balancer checks this pod yet"
        return None if in_time else self._after_timeout()

    def _after_timeout(self) -> Verdict | None:
        """Open the gate only if no pod is healthy, since it lets a rollout remove an old pod."""
        poll, wake = self._groups.poll, self._sync.wake
        stale = [each for each in self._refs if not poll(each, _STALLED_POLL, wake)]
        if not (stale or self._serving()):
            message = "The load balancer has found no pod of this Service healthy in 10 minutes"
            return "LoadBalancerNegTimeout", message
        self.stalled = bool(self._serving()) or self._sync.waited("unknown") >= VERDICT
        return None

    def _serving(self) -> set[Ref]:
        """The pod's backend services that have a healthy endpoint, as last listed."""
        healthy = {
            backend
            for group in self._refs
            for states in self._groups.health(group).values()
            for backend, state in states.items()
            if state == HEALTHY
        }
        relevant = self._routed | self._wanted.keys()
        return healthy & relevant if relevant else healthy

    def _is_unfit_check(self, ref: Ref) -> bool:
        backend = self._wanted.get(ref)
        return bool(backend and self._probing.fails_for_its_probe(backend, self._pod))
