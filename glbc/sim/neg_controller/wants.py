"""Which groups a Service should have."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fakekube import Json
from glbc.sim.neg_controller.actor import Refused
from glbc.sim.neg_controller.names import Names
from glbc.sim.objects import ref_of
from glbc.sim.world import DEFAULT_BACKEND

_REGIONAL_CLASSES = ("gce-internal", "gce-regional-external")
_L4_CLASSES = ("networking.gke.io/l4-regional-internal", "networking.gke.io/l4-regional-external")
_L4_ANNOTATIONS = (
    ("networking.gke.io/load-balancer-type", "Internal"),
    ("cloud.google.com/load-balancer-type", "Internal"),
    ("cloud.google.com/l4-rbs", "enabled"),
)


@dataclass(frozen=True)
class Want:
    """The groups of one name, of which each zone has one."""

    name: str
    port: int
    """The Service port, or 0 for an L4 load balancer."""
    port_name: str = ""
    custom: bool = False

    @property
    def l4(self) -> bool:
        return not self.port

    @property
    def type(self) -> str:
        return "GCE_VM_IP" if self.l4 else "GCE_VM_IP_PORT"


def wants_of(service: Json, ingresses: Iterable[Json], names: Names) -> list[Want]:
    """Raise Refused if the Service's annotation is wrong."""
    namespace, name = service["metadata"]["namespace"], service["metadata"]["name"]
    for_ingress, exposed = _annotation(service)
    ports = {port["port"]: port.get("name", "") for port in service["spec"].get("ports", ())}
    if missing := exposed.keys() - ports.keys():
        raise Refused(f"port {min(missing)} is in exposed_ports but not in the Service")
    if for_ingress and any(exposed.values()):
        raise Refused("a custom name cannot be used together with ingress: true")
    used = {port for each in ingresses for port in _ports_used(each, service, for_ingress)}
    wants = [
        Want(custom or names.group(namespace, name, port), port, port_name, bool(custom))
        for port, port_name in ports.items()
        for custom in [exposed.get(port)]
        if port in exposed or port in used or port_name in used
    ]
    return [*wants, Want(names.l4_group(namespace, name), 0)] if _is_l4(service) else wants


def backends(ingress: Json) -> Iterator[tuple[str, int | str]]:
    """The ref of each Service that an Ingress names, with the port's number or name."""
    spec = ingress["spec"]
    paths = (p for rule in spec.get("rules", ()) for p in rule.get("http", {}).get("paths", ()))
    for backend in (spec.get("defaultBackend", {}), *(path["backend"] for path in paths)):
        if named := backend.get("service"):
            ref = ref_of({"metadata": {**ingress["metadata"], "name": named["name"]}})
            yield ref, named["port"].get("name") or named["port"].get("number", 0)


def annotations(obj: Json) -> dict[str, str]:
    return obj["metadata"].get("annotations") or {}


def _annotation(service: Json) -> tuple[bool, dict[int, str]]:
    """Whether Ingresses are to use groups, and each exposed port with its custom name, if any."""
    try:
        asked = json.loads(annotations(service).get("cloud.google.com/neg", "{}")) or {}
        exposed = (asked.get("exposed_ports") or {}).items()
        custom = {int(port): str((each or {}).get("name") or "") for port, each in exposed}
    except (AttributeError, ValueError) as error:
        raise Refused(f"the NEG annotation is invalid: {error}") from error
    return asked.get("ingress") is True, custom


def _ports_used(ingress: Json, service: Json, annotated: bool) -> Iterator[int | str]:
    cls = annotations(ingress).get("kubernetes.io/ingress.class", "")
    unclassed = not cls and "ingressClassName" not in ingress["spec"]
    if not unclassed and cls not in ("gce", *_REGIONAL_CLASSES):
        return
    ref = ref_of(service)
    if annotated:
        yield from (port for named, port in backends(ingress) if named == ref)
    # A regional load balancer takes only endpoint groups, for the system's default backend too.
    if ref == DEFAULT_BACKEND and "defaultBackend" not in ingress["spec"]:
        if annotated or cls in _REGIONAL_CLASSES:
            yield "http"


def _is_l4(service: Json) -> bool:
    spec = service["spec"]
    if spec.get("type") != "LoadBalancer":
        return False
    if cls := spec.get("loadBalancerClass"):
        return cls in _L4_CLASSES
    return any(pair in annotations(service).items() for pair in _L4_ANNOTATIONS)
