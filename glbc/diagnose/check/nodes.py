"""Checks what glbc learns from the Nodes: the network, the firewall's target, and alias IPs."""

from aiogce.client import Compute
from aiogce.errors import CloudError, Invalid
from aiogce.refs import Json
from glbc.diagnose.check.findings import Finding, Level
from glbc.model.inputs.objects import Node
from glbc.model.site import Site
from glbc.settings import Settings
from glbc.state.cluster import Cluster
from glbc.state.gke import UnknownNetwork
from glbc.state.instances import Instances, tags_of

_FIND_TAG = (
    "set node-tags in gce.conf to the target of this cluster's rules in "
    "`gcloud compute firewall-rules list --filter=name~^gke- --format='value(name,targetTags)'`"
)


class Machines:
    def __init__(self, cluster: Cluster, compute: Compute, site: Site) -> None:
        self.site = site
        self._instances = Instances(compute, site)
        self._pools = cluster.pools()
        self._nodes = [node for pool in self._pools for node in pool]

    @property
    def all_autopilot(self) -> bool:
        return bool(self._nodes) and all(node.autopilot for node in self._nodes)

    async def network_project(self) -> str:
        return (await self._completed()).network_ref.project

    async def check_network(self) -> list[Finding]:
        """Only on Autopilot is the network in doubt. Elsewhere any VM tells it."""
        if not self.all_autopilot:
            return []
        try:
            site = await self._completed()
        except UnknownNetwork as error:
            fault, _, remedy = str(error).partition("; ")
            return [Finding("network", Level.FAILED, fault, remedy)]
        network = site.network_ref
        message = f"{network.name} in {network.project}, subnet {site.subnetwork_ref.name}"
        return [Finding("network", Level.OK, message)]

    async def check_tags(self, settings: Settings) -> list[Finding]:
        def found(level: Level, message: str, remedy: str = "") -> list[Finding]:
            return [Finding("node tags", level, message, remedy)]

        if not settings.manage_firewall:
            return found(Level.OK, "not needed, as someone else keeps the firewall rule")
        if not (sample := await self._sample()):
            if await self._instances.are_hidden(self._nodes):
                return found(*await self._target_without_machines())
            return [self._no_machines("node tags")]
        try:
            tags = {*self.site.node_tags} or {await self._instances.tag(n) or "" for n in sample}
        except Invalid as error:
            fault = str(error).partition("; ")[0]
            return found(Level.FAILED, fault, "set node-tags in gce.conf to a tag of every node")
        listed = ", ".join(sorted(tags))
        if missed := [n.instance for n, vm in sample.items() if tags.isdisjoint(tags_of(vm))]:
            message = f"the firewall rule is for {listed}, which is not on {', '.join(missed)}"
            return found(Level.FAILED, message, "correct node-tags in gce.conf, or tag the VMs")
        return found(Level.OK, f"the firewall rule is for {listed}")

    async def check_alias_ips(self, settings: Settings) -> list[Finding]:
        if not (sample := await self._sample()):
            if await self._instances.are_hidden(self._nodes):
                return [Finding("alias IPs", Level.OK, "pods on Autopilot always have them")]
            return [self._no_machines("alias IPs")]
        without = [
            node.instance
            for node, instance in sample.items()
            if not instance["networkInterfaces"][0].get("aliasIpRanges")
        ]
        if not without:
            return [Finding("alias IPs", Level.OK, "pods have them, so endpoint groups can work")]
        message = f"pods on {', '.join(without)} have none, so endpoint groups cannot work"
        if settings.alongside:
            remedy = "use a VPC-native cluster: --alongside serves through endpoint groups only"
            return [Finding("alias IPs", Level.FAILED, message, remedy)]
        remedy = "make each Service, the 404 backend too, a NodePort without the neg annotation"
        return [Finding("alias IPs", Level.WARNING, message, remedy)]

    async def _completed(self) -> Site:
        return await self._instances.complete(self._nodes) or self.site

    async def _target_without_machines(self) -> tuple[Level, str, str]:
        try:
            network = (await self._completed()).network_ref
        except CloudError:  # The check of the network reports this.
            network = self.site.network_ref
        tag = await self._instances.gke.node_tag(self._nodes, network)
        if given := self.site.node_tags:
            message = f"the firewall rule is for {', '.join(sorted(given))}"
            if tag in given:
                return Level.OK, message, ""
            remedy = f"leave node-tags out of gce.conf, or add {tag}" if tag else _FIND_TAG
            return Level.WARNING, f"{message}, which cannot be checked on hidden VMs", remedy
        if tag:
            return Level.OK, f"the firewall rule is for {tag}, as GKE's own rules are", ""
        unknown = "no node tag is known to be this cluster's"
        if bare := [node.name for node in self._nodes if not node.pod_ranges]:
            return Level.FAILED, f"{unknown}, and Node {bare[0]} has no spec.podCIDRs", _FIND_TAG
        return Level.OK, f"{unknown}, so a new firewall rule is for the Nodes' pod ranges", ""

    async def _sample(self) -> dict[Node, Json]:
        """One VM of each node pool that is not hidden."""
        found, hidden = {}, await self._instances.are_hidden(self._nodes)
        for pool in self._pools:
            for node in () if hidden and pool[0].autopilot else pool:
                if instance := await self._instances.get(node.zone, node.instance):
                    found[node] = instance
                    break
        return found

    def _no_machines(self, check: str) -> Finding:
        message = f"no Node is a VM of project {self.site.project}"
        remedy = "correct project-id in gce.conf, and see that Nodes have a gce:// providerID"
        return Finding(check, Level.FAILED, message, remedy)
