"""Defaults and validation for each kind: as much of them as a controller can notice."""

import base64
import itertools
import re
from collections.abc import Iterable
from ipaddress import IPv4Network

from fakekube.kinds import INGRESS_CLASS, Kind
from fakekube.store import Store
from fakekube.transport import ApiError, Json

SERVICE_RANGE = IPv4Network("10.96.0.0/16")
NODE_PORTS = range(30000, 32768)

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_LABEL}(\.{_LABEL})*")
_MICRO_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}(Z|[+-]\d\d:\d\d)")
_ANNOTATIONS_LIMIT = 256 * 1024
_CLASS_ANNOTATION = "kubernetes.io/ingress.class"
_DEFAULT_CLASS_ANNOTATION = "ingressclass.kubernetes.io/is-default-class"


def invalid(field: str, problem: str) -> ApiError:
    return ApiError(422, "Invalid", f"{field}: {problem}")


class Admission:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._cluster_ips = itertools.islice(SERVICE_RANGE.hosts(), 10, None)

    def admit(self, kind: Kind, obj: Json, old: Json | None) -> None:
        """Fill in the defaults of `obj`, which is the caller's own copy, or raise ApiError."""
        _check_metadata(kind, obj["metadata"])
        match kind.name:
            case "Service":
                self._service(obj, old)
            case "Ingress":
                self._ingress(obj, old)
            case "Pod":
                _pod(obj, old)
            case "Deployment":
                obj["spec"].setdefault("replicas", 1)
                _pod_spec(obj["spec"]["template"]["spec"])
            case "EndpointSlice":
                _endpoint_slice(obj)
            case "Secret":
                _secret(obj)
            case "Event":
                _event(obj)
            case "Lease":
                _lease(obj)
            case "Namespace":
                obj.setdefault("status", {"phase": "Active"})
            case "CustomResourceDefinition":
                obj["status"] = {"conditions": [{"type": "Established", "status": "True"}]}

    def _service(self, service: Json, old: Json | None) -> None:
        spec = service.setdefault("spec", {})
        before = old["spec"] if old else {}
        service.setdefault("status", {"loadBalancer": {}})
        spec.setdefault("type", "ClusterIP")
        spec.setdefault("sessionAffinity", "None")
        ports = spec.get("ports", [])
        for port in ports:
            port.setdefault("protocol", "TCP")
            port.setdefault("targetPort", port["port"])
        if len({port.get("name") for port in ports}) < len(ports):
            raise invalid("spec.ports", "each of several ports needs a name of its own")
        if spec["type"] != "ExternalName":
            if not spec.get("clusterIP"):
                spec["clusterIP"] = before.get("clusterIP") or str(next(self._cluster_ips))
            spec["clusterIPs"] = [spec["clusterIP"]]
        if spec["type"] in ("NodePort", "LoadBalancer"):
            spec.setdefault("externalTrafficPolicy", "Cluster")
            self._node_ports(ports, old)
        else:
            spec.pop("externalTrafficPolicy", None)
            for port in ports:
                port.pop("nodePort", None)

    def _node_ports(self, ports: list[Json], old: Json | None) -> None:
        """Hand out the lowest free port, so that a released one is soon reused."""
        others = (s for s in self._store.objects("services").values() if s is not old)
        taken = {port.get("nodePort") for s in others for port in s["spec"].get("ports", ())}
        for port in ports:
            if (asked := port.get("nodePort")) and (asked in taken or asked not in NODE_PORTS):
                raise invalid("spec.ports.nodePort", f"{asked} is allocated or out of range")
        before = old["spec"].get("ports", ()) if old else ()
        held = {port.get("name"): port.get("nodePort") for port in before}
        taken.update(held.values(), (port.get("nodePort") for port in ports))
        free = (number for number in NODE_PORTS if number not in taken)
        for port in ports:
            port["nodePort"] = port.get("nodePort") or held.get(port.get("name")) or next(free, 0)
            if not port["nodePort"]:
                raise ApiError(500, "InternalError", "failed to allocate a nodePort: range is full")

    def _ingress(self, ingress: Json, old: Json | None) -> None:
        spec = ingress.setdefault("spec", {})
        ingress.setdefault("status", {"loadBalancer": {}})
        if not spec.get("rules") and "defaultBackend" not in spec:
            raise invalid("spec", "either `defaultBackend` or `rules` must be specified")
        for rule in spec.get("rules", ()):
            if rule.get("host") and not _SUBDOMAIN.fullmatch(rule["host"].removeprefix("*.")):
                raise invalid("spec.rules.host", "must be a DNS name or a wildcard")
            _check_paths(rule.get("http", {}).get("paths", ()))
        if old:
            return
        annotated = ingress["metadata"].get("annotations", {}).get(_CLASS_ANNOTATION)
        if annotated is None:
            for (_, name), each in self._store.objects(INGRESS_CLASS.resource).items():
                if each["metadata"].get("annotations", {}).get(_DEFAULT_CLASS_ANNOTATION) == "true":
                    spec.setdefault("ingressClassName", name)
        elif spec.get("ingressClassName", annotated) != annotated:
            raise invalid(_CLASS_ANNOTATION, "must match `ingressClassName` when both are given")


def _check_metadata(kind: Kind, metadata: Json) -> None:
    name = metadata.get("name", "")
    if kind.name in ("Service", "Namespace"):
        valid = len(name) <= 63 and bool(re.fullmatch(_LABEL, name))
    elif kind.name == "Event" or "Role" in kind.name:
        valid = bool(name) and "/" not in name
    else:
        valid = len(name) <= 253 and bool(_SUBDOMAIN.fullmatch(name))
    if not valid:
        raise invalid("metadata.name", f"{name!r} is not a valid name for a {kind.name}")
    for field in ("labels", "annotations", "finalizers", "ownerReferences"):
        if not metadata.get(field):
            metadata.pop(field, None)
    annotations, labels = metadata.get("annotations", {}), metadata.get("labels", {})
    if not all(isinstance(value, str) for value in (*annotations.values(), *labels.values())):
        raise ApiError(400, "BadRequest", "labels and annotations must be strings")
    if any(len(value) > 63 for value in labels.values()):
        raise invalid("metadata.labels", "must be no more than 63 characters")
    if sum(len(key) + len(value) for key, value in annotations.items()) > _ANNOTATIONS_LIMIT:
        raise invalid("metadata.annotations", f"must have at most {_ANNOTATIONS_LIMIT} bytes")


def _check_paths(paths: Iterable[Json]) -> None:
    for each in paths:
        path, path_type = each.get("path", ""), each.get("pathType")
        if path_type not in ("Exact", "Prefix", "ImplementationSpecific"):
            raise invalid("spec.rules.http.paths.pathType", "must be specified")
        strict = path_type != "ImplementationSpecific"
        if (path or strict) and not path.startswith("/"):
            raise invalid("spec.rules.http.paths.path", "must be an absolute path")
        if strict and re.search(r"//|/\.\.?(/|$)|%2[fF]", path):
            raise invalid("spec.rules.http.paths.path", "must be a normalised path")


def _pod(pod: Json, old: Json | None) -> None:
    pod.setdefault("status", {"phase": "Pending"})
    _pod_spec(pod["spec"])
    if old and _fixed_part(pod["spec"]) != _fixed_part(old["spec"]):
        raise invalid("spec", "pod updates may not change fields other than the image")


def _fixed_part(spec: Json) -> Json:
    return {**spec, "containers": [{**each, "image": ""} for each in spec["containers"]]}


def _pod_spec(spec: Json) -> None:
    spec.setdefault("terminationGracePeriodSeconds", 30)
    for container in spec["containers"]:
        for port in container.get("ports", ()):
            port.setdefault("protocol", "TCP")
        if probe := container.get("readinessProbe"):
            timing = {"periodSeconds": 10, "timeoutSeconds": 1}
            probe.update({**timing, "successThreshold": 1, "failureThreshold": 3, **probe})
            if "httpGet" in probe:
                probe["httpGet"] = {"path": "/", "scheme": "HTTP", **probe["httpGet"]}


def _endpoint_slice(obj: Json) -> None:
    for port in obj.get("ports", ()):
        port.update({"name": "", "protocol": "TCP", **port})
    # Unlike most empty lists, these two come back as null.
    obj.update({field: obj.get(field) or None for field in ("ports", "endpoints")})


def _secret(secret: Json) -> None:
    secret.setdefault("type", "Opaque")
    for key, text in secret.pop("stringData", {}).items():
        secret.setdefault("data", {})[key] = base64.b64encode(text.encode()).decode()
    missing = {"tls.crt", "tls.key"} - secret.get("data", {}).keys()
    if secret["type"] == "kubernetes.io/tls" and missing:
        raise invalid(f"data[{min(missing)}]", "required value")


def _event(event: Json) -> None:
    namespace = event["involvedObject"].get("namespace") or "default"
    if namespace != event["metadata"]["namespace"]:
        raise invalid("involvedObject.namespace", "does not match event.namespace")


def _lease(lease: Json) -> None:
    for field in ("acquireTime", "renewTime"):
        if (time := lease.get("spec", {}).get(field)) and not _MICRO_TIME.fullmatch(time):
            raise ApiError(400, "BadRequest", f"spec.{field} needs six decimal places")
