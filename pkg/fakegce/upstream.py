"""The last hop: from a backend service to one of its pods, with timeouts and retries."""

from collections import Counter
from dataclasses import replace

from fakegce.errors import Json
from fakegce.health import Health
from fakegce.kinds.balancers import Balancer
from fakegce.kinds.route_actions import seconds
from fakegce.links import Ref, parse
from fakegce.pods import Pods
from fakegce.store import Record, Store
from fakegce.traffic import Answer, Visit

ABORTED = "fault filter abort"
_RETRIED = {"5xx": range(500, 600), "gateway-error": range(502, 505), "retriable-4xx": [409]}


def failure(balancer: Balancer, reason: str) -> Answer:
    return Answer(502 if balancer is Balancer.CLASSIC else 503, reason=reason)


def _is_failure(answer: Answer) -> bool:
    """Whether a managed load balancer found no pod to answer."""
    return answer.status == 503 and answer.pod is None and answer.reason != ABORTED


class Upstream:
    def __init__(self, store: Store, pods: Pods, health: Health) -> None:
        self._store = store
        self._pods = pods
        self._health = health
        self._turns: Counter[Ref] = Counter()

    def send(self, service: Record, visit: Visit, action: Json, balancer: Balancer) -> Answer:
        """Only a retry policy retries. Google's one retry by default would hide a lost request."""
        policy, is_global = action.get("retryPolicy", {}), balancer is Balancer.GLOBAL
        # The global type ignores a timeout without a retry policy, and counts tries as retries.
        timeout = {} if is_global and not policy else action.get("timeout", {})
        limit = seconds(timeout) or service.body.get("timeoutSec", 30)
        tries = policy["numRetries"] + (not is_global) if policy else 1
        spent = 0.0
        for _ in range(tries):
            answer = self._try(service, visit, balancer)
            allowed = min(limit - spent, seconds(policy.get("perTryTimeout", {})) or limit)
            spent += min(answer.seconds, allowed)
            if answer.seconds > allowed:
                status = 502 if balancer is Balancer.CLASSIC else 504
                answer = Answer(status, reason="the pod took too long")
            if spent >= limit or not _is_retried(answer, policy):
                break
        return replace(answer, seconds=spent) if spent else answer

    def _try(self, service: Record, visit: Visit, balancer: Balancer) -> Answer:
        healthy = [
            (target.instance, target.ip, target.port)
            for backend in service.body.get("backends", ())
            if backend["capacityScaler"]
            for target in self._health.targets(service, self._store[parse(backend["group"])])
            if target.state == "HEALTHY" and target.instance
        ]
        if not healthy:
            return failure(balancer, "no endpoint is healthy")
        lap, turn = divmod(self._turns[service.ref], len(healthy))
        self._turns[service.ref] += 1
        instance, ip, port = healthy[turn]
        if not self._health.reachable(service, instance, ip, port):
            return failure(balancer, f"the firewall closes {ip}:{port}")
        sockets = self._health.sockets(instance, ip, port)
        socket = sockets[(lap + turn) % len(sockets)]
        pod = self._pods.live(socket)
        status = (
            pod.ports[socket[1]].answer(service.body["protocol"], visit.target) if pod else None
        )
        if pod is None or status is None:
            return failure(balancer, f"nothing answers at {ip}:{port}")
        return Answer(
            status,
            pod.name,
            f"{ip}:{port}",
            host=visit.host,
            path=visit.target,
            request_headers=visit.headers,
            response_headers=pod.ports[socket[1]].headers,
            seconds=pod.ports[socket[1]].seconds,
        )


def _is_retried(answer: Answer, policy: Json) -> bool:
    conditions = policy.get("retryConditions", ())
    by_status = any(answer.status in _RETRIED.get(each, ()) for each in conditions)
    return by_status or (_is_failure(answer) and "connect-failure" in conditions)
