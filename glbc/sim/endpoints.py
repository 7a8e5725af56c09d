"""Stands in for the EndpointSlice controller and for kube-proxy's node ports."""

from fakegce import Cloud
from fakekube import Admin, Json
from glbc.sim.mirror import SERVICE_LABEL, Mirror, has_condition, is_terminating, owner_reference
from glbc.sim.objects import ZONE_LABEL, named_ports, ref_of
from glbc.sim.rollouts import digest

_SLICE_SIZE = 1000
_MANAGED_BY = {"endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"}


class Endpoints:
    def __init__(self, kube: Admin, cloud: Cloud, mirror: Mirror) -> None:
        self._kube = kube
        self._cloud = cloud
        self._mirror = mirror
        self._node_ports: dict[int, str] = {}

    async def sync(self, ref: str) -> None:
        service = self._mirror.get("Service", ref)
        if service and service["spec"].get("selector"):
            await self._write_slices(service)
        self._route_node_ports(ref, service)

    async def _write_slices(self, service: Json) -> None:
        existing = {ref_of(each): each for each in self._mirror.owned_by("EndpointSlice", service)}
        for wanted in self._slices(service):
            current = existing.pop(ref_of(wanted), None)
            if not current:
                self._mirror.put("EndpointSlice", await self._kube.create(wanted))
            elif current.get("endpoints", []) != wanted["endpoints"]:
                patch = {"endpoints": wanted["endpoints"]}
                reply = await self._kube.patch("EndpointSlice", ref_of(wanted), patch)
                self._mirror.put("EndpointSlice", reply)
        for ref, stale in existing.items():
            await self._kube.delete("EndpointSlice", ref)
            self._mirror.remove("EndpointSlice", stale)

    def _slices(self, service: Json) -> list[Json]:
        """Pods share a slice if a Service's ports resolve to the same numbers on them."""
        name, namespace, uid = (service["metadata"][key] for key in ("name", "namespace", "uid"))
        pods = self._mirror.selected("Pod", namespace, service["spec"]["selector"])
        groups: dict[str, tuple[list[Json], list[Json]]] = {}
        for pod in sorted(pods, key=ref_of):
            if pod["status"].get("podIP"):
                ports = _resolve_ports(service, pod)
                _, members = groups.setdefault(digest([uid, ports]), (ports, []))
                members.append(self._endpoint(service, pod))
        # A Service with no pods has one slice with neither ports nor endpoints.
        groups = groups or {digest([uid, []]): ([], [])}
        return [
            {
                "apiVersion": "discovery.k8s.io/v1",
                "kind": "EndpointSlice",
                "metadata": {
                    "name": f"{name}-{key}{start // _SLICE_SIZE}",
                    "namespace": namespace,
                    "labels": {SERVICE_LABEL: name, **_MANAGED_BY},
                    "ownerReferences": [owner_reference("v1", "Service", service)],
                },
                "addressType": "IPv4",
                "ports": ports,
                "endpoints": members[start : start + _SLICE_SIZE],
            }
            for key, (ports, members) in groups.items()
            for start in range(0, len(members) or 1, _SLICE_SIZE)
        ]

    def _endpoint(self, service: Json, pod: Json) -> Json:
        serving, terminating = has_condition(pod, "Ready"), is_terminating(pod)
        ready = service["spec"].get("publishNotReadyAddresses") or (serving and not terminating)
        node = self._mirror.get("Node", pod["spec"]["nodeName"])
        zone = node and node["metadata"].get("labels", {}).get(ZONE_LABEL)
        identity = {key: pod["metadata"][key] for key in ("name", "namespace", "uid")}
        return {
            "addresses": [pod["status"]["podIP"]],
            "conditions": {"ready": ready, "serving": serving, "terminating": terminating},
            "nodeName": pod["spec"]["nodeName"],
            "targetRef": {"kind": "Pod", **identity},
            **({"zone": zone} if zone else {}),
        }

    def _route_node_ports(self, ref: str, service: Json | None) -> None:
        routes = {
            port["nodePort"]: self._targets(service, port.get("name", ""))
            for port in (service["spec"].get("ports", ()) if service else ())
            if service and port.get("nodePort")
        }
        for number in [n for n, holder in self._node_ports.items() if holder == ref]:
            if number not in routes:
                del self._node_ports[number]
                self._cloud.pods.set_node_port(number, [])
        for number, targets in routes.items():
            self._node_ports[number] = ref
            self._cloud.pods.set_node_port(number, targets)

    def _targets(self, service: Json, port_name: str) -> list[tuple[str, int]]:
        """The ready endpoints, or failing those the terminating ones that still serve."""
        metadata = service["metadata"]
        label = {SERVICE_LABEL: metadata["name"]}
        endpoints = [
            ((endpoint["addresses"][0], port["port"]), endpoint.get("conditions", {}))
            for each in self._mirror.selected("EndpointSlice", metadata["namespace"], label)
            for port in each.get("ports", ())
            if port["name"] == port_name
            for endpoint in each.get("endpoints", ())
        ]
        ready = [target for target, conditions in endpoints if conditions.get("ready", True)]
        return ready or [target for target, conditions in endpoints if conditions.get("serving")]


def _resolve_ports(service: Json, pod: Json) -> list[Json]:
    named = named_ports(pod)
    resolved = []
    for port in service["spec"].get("ports", ()):
        target = port["targetPort"]
        if number := target if isinstance(target, int) else named.get(target):
            same = {key: port[key] for key in ("name", "protocol", "appProtocol") if key in port}
            resolved.append({**same, "port": number})
    return resolved
