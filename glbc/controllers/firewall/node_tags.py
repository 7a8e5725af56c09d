"""Finds the firewall rule's target tags pool by pool, so that one bad node holds up no other."""

from dataclasses import dataclass, field

from aiogce.errors import CloudError, Invalid
from glbc.engine.sync import Sync
from glbc.model.inputs.objects import Node
from glbc.model.outcomes import Outcome
from glbc.state.cluster import Cluster
from glbc.state.instances import Instances, tags_of

# If this many VMs of a pool give no tag, the others are taken to be the same.
_MOST_TRIES = 3


@dataclass(frozen=True)
class NodeTags:
    found: frozenset[str] = frozenset()
    missed: dict[Node, Outcome] = field(default_factory=dict)  # nodes that gave no tag, and why


async def find_tags(cluster: Cluster, instances: Instances, sync: Sync) -> NodeTags:
    found, missed = set(instances.site.node_tags), dict[Node, Outcome]()
    for pool in () if found else cluster.pools():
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
        missed |= failures
    return NodeTags(frozenset(found), missed)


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
