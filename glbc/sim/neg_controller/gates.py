"""Opens the readiness gate of pods."""

from collections.abc import Callable
from datetime import datetime
from functools import cache

from fakegce.links import parse
from fakekube import Json
from glbc.sim.mirror import Mirror, has_condition
from glbc.sim.neg_controller.actor import Actor
from glbc.sim.neg_controller.clock import now
from glbc.sim.neg_controller.groups import path_of
from glbc.sim.neg_controller.members import zone_of
from glbc.sim.neg_controller.wants import Want
from glbc.sim.objects import READINESS_GATE, ref_of
from glbc.sim.world import DEFAULT_BACKEND

_POLL = 1.0
_TIMEOUT = 600
_READY, _NOT_READY = "LoadBalancerNegReady", "LoadBalancerNegNotReady"

Health = dict[str, set[str]]
"""For each IP in a group, the states that its backend services report."""


def is_waiting(pod: Json) -> bool:
    gated = {"conditionType": READINESS_GATE} in pod["spec"].get("readinessGates", ())
    return gated and not has_condition(pod, READINESS_GATE)


class Gates:
    def __init__(self, actor: Actor, mirror: Mirror, wants: Callable[[str], list[Want]]) -> None:
        self._actor = actor
        self._mirror = mirror
        self._wants = wants

    async def sync(self, waiting: set[str]) -> float | None:
        """Judge each pod, and drop those that wait no more. Return when to look again."""
        health = cache(self._health)
        for ref in sorted(waiting):
            if (pod := self._mirror.get("Pod", ref)) and is_waiting(pod):
                await self._set(pod, self._reason(pod, health))
            else:
                waiting.discard(ref)
        return _POLL if waiting else None

    def _reason(self, pod: Json, health: Callable[[str], Health]) -> str:
        if not (names := self._group_names(pod)):
            return _READY
        ip = pod["status"].get("podIP")
        zone = zone_of(self._mirror.get("Node", pod["spec"].get("nodeName", "")))
        groups = [health(path_of(zone, name)) for name in names if zone]
        joined = [group for group in groups if ip in group]
        if any("HEALTHY" in group[ip] for group in joined):
            return _READY
        if any(not any(group.values()) for group in joined):
            return "LoadBalancerNegWithoutHealthCheck"
        age = now(self._actor.cloud) - datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
        return "LoadBalancerNegTimeout" if age.total_seconds() > _TIMEOUT else _NOT_READY

    def _group_names(self, pod: Json) -> list[str]:
        labels = pod["metadata"].get("labels", {}).items()
        return [
            want.name
            for ref in self._mirror.services_near(pod)
            if ref != DEFAULT_BACKEND and (service := self._mirror.get("Service", ref))
            if service["spec"]["selector"].items() <= labels
            for want in self._wants(ref)
            if not want.l4
        ]

    def _health(self, path: str) -> Health:
        # The hand cannot read health, and a call to the API would count among glbc's.
        cloud = self._actor.cloud
        cloud.tick()
        try:
            group = cloud.store[parse(path, cloud.project)]
        except (KeyError, ValueError):
            return {}
        health: Health = {endpoint.ip: set() for endpoint in group.members}
        for user in cloud.store.users(group.ref):
            for target in cloud.health.targets(cloud.store[user], group):
                if target.state:
                    health[target.ip].add(target.state)
        return health

    async def _set(self, pod: Json, reason: str) -> None:
        status = "" if reason == _NOT_READY else "True"
        condition = {"type": READINESS_GATE, "status": status, "reason": reason}
        conditions = pod["status"].get("conditions", ())
        if any(condition.items() <= {"status": "", **each}.items() for each in conditions):
            return
        patch = {"status": {"conditions": [condition]}}
        self._mirror.put("Pod", await self._actor.patch("Pod", pod, patch, status=True))
        await self._actor.tell("Pod", pod, reason, f"Pod {ref_of(pod)}: {reason}", "Normal")
