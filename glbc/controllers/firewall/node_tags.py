"""Finds the firewall rule's target pool by pool, so that one bad node holds up no other.

The target is the nodes' tags or, where VMs are hidden and no tag is known, their pods' ranges.
"""

from dataclasses import dataclass, field

from aiogce.errors import CloudError, Invalid, NotFound
from aiogce.refs import Ref
from glbc.engine.sync import Sync
from glbc.model import gke
from glbc.model.inputs.objects import Node
from glbc.model.outcomes import Outcome
from glbc.state.cluster import Cluster
from glbc.state.instances import Instances, tags_of

# If this many VMs of a pool give no tag, the others are taken to be the same.
_MOST_TRIES = 3
_NO_TARGET = (
    "Autopilot hides the VMs, no node tag is known to be this cluster's, and a Node has no "
    "spec.podCIDRs; set node-tags in gce.conf"
)


@dataclass(frozen=True)
class NodeTags:
    found: frozenset[str] = frozenset()
    missed: dict[Node, Outcome] = field(default_factory=dict)  # nodes that gave no target, and why
    pod_ranges: frozenset[str] = frozenset()  # the target, if hidden VMs leave `found` empty

    def held(self, present: frozenset[str]) -> frozenset[str]:
        """Those of the rule's tags that stay, since a VM that cannot be read may have them."""
        if self.pod_ranges:  # GKE's tag is the better target, as it covers a new node at once.
            return frozenset(filter(gke.NODE_TAG.fullmatch, present))
        return present if self.missed or not self.found else frozenset()


async def find_tags(cluster: Cluster, instances: Instances, network: Ref, sync: Sync) -> NodeTags:
    if instances.site.node_tags:
        return NodeTags(frozenset(instances.site.node_tags))
    pools = cluster.pools()
    nodes = [node for pool in pools for node in pool]
    try:
        hidden = await instances.are_hidden(nodes)
    except CloudError:  # What is done for hidden VMs suits readable ones too.
        hidden = True
    readable = [pool for pool in pools if not (hidden and pool[0].autopilot)]
    tags = await _of_machines(readable, instances, sync)
    # GKE puts one tag on all of a cluster's VMs, so one that can be read speaks for hidden ones.
    if tags.found or not hidden:
        return tags
    return await _without_machines(nodes, instances, network, sync)


async def _of_machines(pools: list[list[Node]], instances: Instances, sync: Sync) -> NodeTags:
    found, missed = set[str](), dict[Node, Outcome]()
    for pool in pools:
        failures: dict[Node, Outcome] = {}
        for node in pool:
            try:
                if tag := await instances.tag(node):
                    found.add(tag)
                    break
            except CloudError as error:
                failures[node] = sync.failed(f"node tags of {node.name}", error)
                if len(failures) == _MOST_TRIES:
                    failures = dict.fromkeys(pool, failures[node]) | failures
                    break
        else:
            # While a pool has Nodes, a 404 for each VM does not prove that its tag is unused.
            if not failures:
                absent = NotFound(f"instance {pool[0].instance} was not found")
                failures = dict.fromkeys(pool, sync.failed(f"node tags of {pool[0].name}", absent))
        missed |= failures
    return NodeTags(frozenset(found), missed)


async def _without_machines(
    nodes: list[Node], instances: Instances, network: Ref, sync: Sync
) -> NodeTags:
    try:
        if tag := await instances.gke.node_tag(nodes, network):
            return NodeTags(frozenset([tag]))
    except CloudError as error:
        sync.failed("GKE's firewall rules", error)
    missed = {}
    if bare := [node for node in nodes if not node.pod_ranges]:
        missed = dict.fromkeys(bare, sync.failed("firewall target", CloudError(_NO_TARGET)))
    ranges = frozenset(each for node in nodes for each in node.pod_ranges)
    return NodeTags(missed=missed, pod_ranges=ranges)


async def is_reached(instances: Instances, node: Node, why: Outcome, tags: frozenset[str]) -> bool:
    """Whether a rule for these tags applies to a node that gave no tag of its own."""
    if not (tags and isinstance(why.error, Invalid)):
        # The node's VM cannot be read, and is likely still to have the tag that it had before.
        return bool(tags)
    try:
        instance = await instances.get(node.zone, node.instance)
    except CloudError:
        return True
    return instance is None or not tags.isdisjoint(tags_of(instance))
