"""Which zones get a group, and which endpoints belong in it."""

from fakekube import Json
from glbc.sim.mirror import SERVICE_LABEL, Mirror
from glbc.sim.neg_controller.actor import Refused
from glbc.sim.neg_controller.wants import Want

SUBNET = "default"

_EXCLUDING_LABELS = {
    "node-role.kubernetes.io/master",
    "node.kubernetes.io/exclude-from-external-load-balancers",
    "alpha.service-controller.kubernetes.io/exclude-balancer",
}

Member = tuple[str, str, int]
"""An instance, an IP and a port."""


def active_zones(mirror: Mirror) -> list[str]:
    return sorted({zone_of(node) for node in mirror.all("Node") if _is_eligible(node)})


def zone_of(node: Json | None) -> str:
    """The zone in the provider ID, or nothing if that is not known."""
    parts = node["spec"].get("providerID", "").split("/") if node else []
    return parts[3] if len(parts) == 5 and parts[0] == "gce:" else ""


def members_of(mirror: Mirror, service: Json, want: Want) -> dict[Member, str] | None:
    """Each endpoint with its zone, or None if the groups are to be left as they are."""
    if want.l4:
        return {
            (node["metadata"]["name"], address["address"], 0): zone_of(node)
            for node in filter(_is_eligible, mirror.all("Node"))
            for address in node["status"].get("addresses", ())
            if address["type"] == "InternalIP"
        }
    namespace, name = service["metadata"]["namespace"], service["metadata"]["name"]
    slices = mirror.selected("EndpointSlice", namespace, {SERVICE_LABEL: name})
    members = {
        (node, each["addresses"][0], port["port"]): zone_of(mirror.get("Node", node))
        for one in slices
        for port in one.get("ports", ())
        if one["addressType"] == "IPv4" and port.get("name", "") == want.port_name
        for each in one.get("endpoints", ())
        if not each.get("conditions", {}).get("terminating")
        and mirror.get("Pod", f"{namespace}/{each.get('targetRef', {}).get('name')}")
        for node in [each.get("nodeName", "")]
    }
    if lost := [node for (node, _, _), zone in members.items() if not zone]:
        raise Refused(f"the zone of node {lost[0]!r} is not known")
    return members if slices else None


def _is_eligible(node: Json) -> bool:
    spec, labels = node["spec"], node["metadata"].get("labels", {})
    conditions = node.get("status", {}).get("conditions", ())
    return (
        bool(conditions and spec.get("podCIDR") and zone_of(node))
        and all(each["status"] == "True" for each in conditions if each["type"] == "Ready")
        and all(each["key"] != "ToBeDeletedByClusterAutoscaler" for each in spec.get("taints", ()))
        and _EXCLUDING_LABELS.isdisjoint(labels)
        and labels.get("cloud.google.com/gke-node-pool-subnet", "") in ("", SUBNET)
    )
