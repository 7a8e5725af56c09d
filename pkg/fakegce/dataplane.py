"""The load balancers at work: follow a request from its IP to a pod."""

from collections import Counter
from dataclasses import dataclass, replace

from fakegce.errors import Json
from fakegce.handshakes import Handshake, shake
from fakegce.health import Health
from fakegce.links import Ref, parse
from fakegce.pods import Pods
from fakegce.routing import Redirect, route
from fakegce.store import Record, Store


@dataclass(frozen=True)
class Answer:
    status: int
    """0 if no connection could be made."""
    pod: str | None = None
    endpoint: str | None = None
    backend_service: str | None = None
    location: str | None = None
    certificate: str | None = None
    iap: bool = False
    """Protection is reported, not enforced: the request counts as an allowed user's."""
    security_policy: str | None = None
    reason: str = ""
    """Why the load balancer answered, where no pod did."""


class DataPlane:
    def __init__(self, store: Store, pods: Pods, health: Health) -> None:
        self._store = store
        self._pods = pods
        self._health = health
        self._turns: Counter[Ref] = Counter()

    def request(self, ip: str, port: int, host: str, path: str, sni: str) -> Answer:
        rule = self._rule(ip, port)
        if rule is None:
            return Answer(0, reason="no forwarding rule has this IP and port")
        secure = parse(rule.body["target"]).kind == "targetHttpsProxies"
        certificate = self.certificate(ip, port, sni) if secure else None
        if secure and not certificate:
            return Answer(0, reason="the proxy has no certificate to serve")
        answer = self._serve(rule, "https" if secure else "http", host, path)
        return replace(answer, certificate=certificate["name"]) if certificate else answer

    def certificate(self, ip: str, port: int, sni: str) -> Json | None:
        """The certificate for a handshake, with its `name`, `certificate` and `privateKey`."""
        rule = self._rule(ip, port)
        handshake = self._shake(rule, sni) if rule else None
        return handshake.certificate if handshake else None

    def _shake(self, rule: Record, sni: str) -> Handshake | None:
        return shake(self._store, self._proxy(rule) or {}, sni)

    def _rule(self, ip: str, port: int) -> Record | None:
        for rule in self._store.holders(ip, "forwardingRules"):
            if rule.busy != "insert" and rule.body.get("portRange") == f"{port}-{port}":
                return rule if "target" in rule.body else None
        return None

    def _follow(self, link: str) -> Json | None:
        return self._store.propagated(parse(link))

    def _proxy(self, rule: Record) -> Json | None:
        known = self._store.propagated(rule.ref)
        return self._follow(known["target"]) if known else None

    def _serve(self, rule: Record, scheme: str, host: str, path: str) -> Answer:
        proxy = self._proxy(rule)
        url_map = self._follow(proxy["urlMap"]) if proxy else None
        if url_map is None:
            return Answer(404, reason="the configuration has not reached the proxies")
        if rule.body["loadBalancingScheme"] == "EXTERNAL":
            host = host.partition(":")[0]
        destination = route(url_map, scheme, host, path)
        if isinstance(destination, Redirect):
            return Answer(destination.status, location=destination.location, reason="redirect")
        ref = parse(destination)
        service = self._store.get(ref)
        if service is None or service.busy == "insert":
            return Answer(502, backend_service=ref.name, reason="the backend service is gone")
        policy = service.body.get("securityPolicy")
        return replace(
            self._forward(service, path),
            backend_service=ref.name,
            iap=service.body.get("iap", {}).get("enabled", False),
            security_policy=parse(policy).name if policy else None,
        )

    def _forward(self, service: Record, path: str) -> Answer:
        healthy = [
            (target.instance, target.ip, target.port)
            for backend in service.body.get("backends", ())
            if backend["capacityScaler"]
            for target in self._health.targets(service, self._store[parse(backend["group"])])
            if target.state == "HEALTHY" and target.instance
        ]
        if not healthy:
            return Answer(502, reason="no endpoint is healthy")
        lap, turn = divmod(self._turns[service.ref], len(healthy))
        self._turns[service.ref] += 1
        instance, ip, port = healthy[turn]
        if not self._health.reachable(service, instance, ip, port):
            return Answer(502, reason=f"the firewall closes {ip}:{port}")
        sockets = self._health.sockets(instance, ip, port)
        socket = sockets[(lap + turn) % len(sockets)]
        pod = self._pods.live(socket)
        status = pod.ports[socket[1]].answer(service.body["protocol"], path) if pod else None
        if pod is None or status is None:
            return Answer(502, reason=f"nothing answers at {ip}:{port}")
        return Answer(status, pod.name, f"{ip}:{port}")
