"""Tells what in a project belongs to a GKE cluster, from its Nodes alone.

Clusters can share a name and a pod range, and a deleted one can leave its firewall rules behind.
So names and ranges only rule things out, and a rule is the cluster's only if it has its UID too.
"""

import re
from collections.abc import Iterable, Sequence
from ipaddress import IPv4Network

from aiogce.refs import Json
from glbc.model.inputs.objects import AUTOPILOT, Node
from glbc.model.site import GkeCluster

NODE_TAG = re.compile(r"gk[e3]-.+-node")
_RULE = re.compile(r"(gke-(?P<cluster>.+)-(?P<hash>[0-9a-f]{8}))-all")
# Google cuts a long cluster name in the names of VMs. This much of it is taken to remain.
_UNCUT = 10


def names_nodes(cluster: GkeCluster, nodes: Iterable[Node]) -> bool:
    """Whether the Nodes are named for this cluster. A command may be run from another one."""
    return any(node.instance.startswith(AUTOPILOT + cluster.name[:_UNCUT]) for node in nodes)


def tag_of(rule: Json) -> str:
    """The node tag, if this is the rule that GKE makes for a cluster's pods."""
    named = _RULE.fullmatch(rule["name"])
    tag = f"{named[1]}-node" if named else ""
    return tag if rule.get("targetTags") == [tag] else ""


def own_rule(rules: Iterable[Json], cluster: GkeCluster, nodes: Sequence[Node]) -> Json | None:
    for rule in filter(tag_of, rules):
        named = _RULE.fullmatch(rule["name"])
        if (
            named
            and cluster.uid.startswith(named["hash"])
            and cluster.name.startswith(named["cluster"])
            and may_hold_pods(rule.get("sourceRanges", ()), nodes)
        ):
            return rule
    return None


def may_hold_pods(ranges: Sequence[str], nodes: Sequence[Node]) -> bool:
    pods = [each for node in nodes for each in node.pod_ranges]
    return not pods or any(is_within(each, ranges) for each in pods)


def has_node(subnet: Json, nodes: Iterable[Node]) -> bool:
    """Whether a subnet has the address of one of the Nodes, and that Node's pod ranges."""
    primary = [subnet.get("ipCidrRange", "")]
    secondary = [each["ipCidrRange"] for each in subnet.get("secondaryIpRanges", ())]
    return any(
        is_within(node.ip, primary) and all(is_within(each, secondary) for each in node.pod_ranges)
        for node in nodes
    )


def is_within(inner: str, ranges: Iterable[str]) -> bool:
    """Whether an IPv4 address or range lies in one of the ranges."""
    part = _network(inner)
    return part is not None and any(map(part.subnet_of, filter(None, map(_network, ranges))))


def _network(text: str) -> IPv4Network | None:
    try:
        return IPv4Network(text, strict=False)
    except ValueError:
        return None
