"""The Pod reconciler: opens the readiness gate when the load balancer finds the pod healthy."""

import contextlib
from datetime import UTC, datetime

from aiogce.errors import CloudError
from aiogce.refs import Ref
from glbc.model.objects import PODS, Pod
from glbc.model.problems import BadInput
from glbc.sync.context import Context
from glbc.sync.endpoints import GROUPS, standalone_groups
from glbc.sync.health import HEALTHY, POLL
from glbc.sync.loop import Loop
from glbc.sync.outcomes import Sync
from kubeloop.api import STRATEGIC, ApiError, Key, Target

TIMEOUT = 600.0
_SLOWEST_POLL = 5.0


class Readiness:
    def __init__(self, context: Context) -> None:
        self.loop = Loop("pod", self._reconcile, context.reporter)
        self._context = context
        self._gate = context.identity.readiness_gate
        context.cluster.pods.listen(lambda key, *_: self._touch(key))

    def resync(self) -> None:
        for key in self._context.cluster.pods:
            self._touch(key)

    def _touch(self, key: Key) -> None:
        if self._waiting(key):
            self.loop.add(key)

    def _waiting(self, key: Key) -> Pod | None:
        pod, settings = self._context.cluster.pods.get(key), self._context.settings
        ours = settings.readiness_gate and settings.options.watches(key)
        return pod if ours and pod and self._gate in pod.closed_gates and not pod.ending else None

    async def _reconcile(self, key: Key, sync: Sync) -> None:
        await self._context.plans.settle()
        pod = self._waiting(key)
        if pod is None:
            return
        waited = sync.waited(pod.uid)
        age = (datetime.now(UTC) - datetime.fromisoformat(pod.created)).total_seconds()
        groups = self._groups(pod)
        if not groups:
            await self._open(pod, "LoadBalancerNegReady", "No load balancer uses this pod")
        elif verdict := await self._verdict(pod, groups):
            await self._open(pod, *verdict)
        elif sync.within(TIMEOUT, max(waited, age)):
            sync.again_in(min(max(POLL, waited / 10), _SLOWEST_POLL))
        else:
            message = "The load balancer has not found this pod healthy in 10 minutes"
            await self._open(pod, "LoadBalancerNegTimeout", message)

    def _groups(self, pod: Pod) -> set[Ref]:
        """Every endpoint group, in any zone, that is wanted or in use for the pod's Services."""
        context, found = self._context, set()
        for service in context.cluster.services_of(pod):
            if service.key in context.settings.options.default_backends:
                continue
            backends = context.plans.backends_of(service.key)
            found |= {group.ref for backend in backends for group in backend.endpoint_groups}
            with contextlib.suppress(BadInput):
                found |= {group.ref for group in standalone_groups(context, service)}
            owned = context.inventory.owned_by("Service", service.key)
            found |= {ref for ref in owned if ref.kind == GROUPS and self._is_routed(ref)}
        return found

    async def _verdict(self, pod: Pod, groups: set[Ref]) -> tuple[str, str] | None:
        members, node = self._context.members, self._context.cluster.node(pod.node)
        unprobed = []
        for group in sorted(ref for ref in groups if node and ref.location == node.zone):
            if not any(member.ip == pod.ip for member in members.of(group) or ()):
                unprobed.append(False)
                continue
            # Pods that wait on one group share its listing. A failed one is simply made again.
            with contextlib.suppress(CloudError):
                await members.read(group, fresh=POLL)
            health = members.health(group)
            own = [states for member, states in health.items() if member.ip == pod.ip]
            if any(HEALTHY in states.values() for states in own):
                return "LoadBalancerNegReady", f"The pod is healthy in {group}"
            # Health lags for a new endpoint, so its absence does not mean that none will come.
            unprobed.append(bool(own) and not any(health.values()) and not self._is_routed(group))
        if unprobed and all(unprobed):
            return "LoadBalancerNegWithoutHealthCheck", "No load balancer checks this pod yet"
        return None

    def _is_routed(self, group: Ref) -> bool:
        users = self._context.inventory.users
        return any(service in users for service in users.get(group, ()))

    async def _open(self, pod: Pod, reason: str, message: str) -> None:
        condition = {"type": self._gate, "status": "True", "reason": reason, "message": message}
        patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
        try:
            await self._context.cluster.api.patch(PODS, pod.key, patch, "status", STRATEGIC)
        except ApiError as error:
            if error.status != 404:
                raise
        else:
            self._context.reporter.event(Target(PODS, pod.key, pod.uid), "Normal", reason, message)
