"""GKE's part in a project: its clusters, and the firewall rules that it makes for each."""

import hashlib
from dataclasses import dataclass

from fakegce.errors import Json
from fakegce.hand import Hand
from fakegce.store import Store

_POD_RANGE = "10.4.0.0/14"
# Google cuts long names, and does not say where.
_LONGEST_NAME = 22


@dataclass(frozen=True)
class GkeCluster:
    name: str
    digest: str

    @property
    def prefix(self) -> str:
        return f"gke-{self.name[:_LONGEST_NAME].rstrip('-')}-{self.digest[:8]}"

    @property
    def node_tag(self) -> str:
        return f"{self.prefix}-node"


class Gke:
    """Every cluster is regional, and all share the default subnet and its range for pods."""

    def __init__(self, store: Store, hand: Hand, region: str, network_project: str) -> None:
        self.clusters: dict[str, GkeCluster] = {}
        self._store = store
        self._hand = hand
        self._region = region
        self._host = f"projects/{network_project}"

    def create(self, name: str, seed: str = "") -> GkeCluster:
        """Make a cluster and its rules. Clusters of one name differ if their seeds do."""
        cluster = GkeCluster(name, hashlib.sha256(f"{name} {seed}".encode()).hexdigest())
        self.clusters[name] = cluster
        for path, sources in zip(self._paths(cluster), (_POD_RANGE, "10.128.0.0/9"), strict=True):
            rule = {
                "network": f"{self._host}/global/networks/default",
                "sourceRanges": [sources],
                "allowed": [{"IPProtocol": each} for each in ("tcp", "udp", "icmp")],
                "targetTags": [cluster.node_tag],
            }
            self._hand.create(path, rule)
        return cluster

    def delete(self, name: str) -> None:
        self.delete_rules(name)
        del self.clusters[name]

    def delete_rules(self, name: str) -> None:
        """Leave a cluster as it is where GKE does not manage the firewall."""
        for path in filter(self._hand.get, self._paths(self.clusters[name])):
            self._hand.delete(path)

    def owns(self, path: str) -> bool:
        rules = (rule for each in self.clusters.values() for rule in self._paths(each))
        return any(rule == path or rule.endswith(f"/{path}") for rule in rules)

    def attributes(self, cluster: GkeCluster) -> dict[str, str]:
        """What the metadata server tells a pod about its cluster."""
        uid = cluster.digest if self._store.quirks.node_tag_has_uid else cluster.digest[::-1]
        return {"cluster-name": cluster.name, "cluster-location": self._region, "cluster-uid": uid}

    def get(self, name: str) -> Json | None:
        """A cluster as GKE's own API shows it, which is without the node tag."""
        if name not in self.clusters:
            return None
        return {
            "name": name,
            "id": self.attributes(self.clusters[name])["cluster-uid"],
            "location": self._region,
            "networkConfig": {
                "network": f"{self._host}/global/networks/default",
                "subnetwork": f"{self._host}/regions/{self._region}/subnetworks/default",
            },
            "ipAllocationPolicy": {"useIpAliases": True, "clusterIpv4CidrBlock": _POD_RANGE},
        }

    def _paths(self, cluster: GkeCluster) -> list[str]:
        return [f"{self._host}/global/firewalls/{cluster.prefix}-{end}" for end in ("all", "vms")]
