"""Where in Google Cloud the cluster lives."""

from dataclasses import dataclass
from typing import NamedTuple

from aiogce.refs import GLOBAL, Ref


class GkeCluster(NamedTuple):
    """A GKE cluster, as the metadata server describes it."""

    name: str
    location: str
    uid: str  # GKE's own, which is not that of Namespace kube-system


@dataclass(frozen=True)
class Site:
    """`network` and `subnetwork` are names or links. If unset, they are found from the Nodes."""

    project: str
    region: str
    network: str | None = None
    subnetwork: str | None = None
    node_tags: tuple[str, ...] = ()
    network_project: str | None = None
    gke: GkeCluster | None = None  # the cluster that this process runs in, if that is known

    @property
    def network_ref(self) -> Ref:
        name = self.network or "default"
        return Ref.parse(name) or Ref(
            self.network_project or self.project, GLOBAL, "networks", name
        )

    @property
    def subnetwork_ref(self) -> Ref:
        name = self.subnetwork or self.network_ref.name
        host = self.network_ref.project
        return Ref.parse(name) or Ref(host, self.scope(regional=True), "subnetworks", name)

    def scope(self, regional: bool) -> str:
        return f"regions/{self.region}" if regional else GLOBAL

    def ref(self, regional: bool, kind: str, name: str = "") -> Ref:
        return Ref(self.project, self.scope(regional), kind, name)

    def zonal(self, zone: str, kind: str, name: str = "") -> Ref:
        return Ref(self.project, f"zones/{zone}", kind, name)
