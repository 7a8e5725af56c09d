"""Checks the Nodes' VMs for the firewall rule's tags, and the alias IPs that NEGs need."""

from aiogce.client import Compute
from aiogce.errors import Invalid
from aiogce.refs import Json
from glbc.diagnose.check.findings import Finding, Level
from glbc.model.inputs.objects import Node
from glbc.model.site import Site
from glbc.settings import Settings
from glbc.state.cluster import Cluster
from glbc.state.instances import Instances, tags_of


class Machines:
    def __init__(self, cluster: Cluster, compute: Compute, site: Site) -> None:
        self.site = site
        self._instances = Instances(compute, site)
        self._pools = cluster.pools()

    async def network_project(self) -> str:
        nodes = [node for pool in self._pools for node in pool]
        return (await self._instances.complete(nodes) or self.site).network_ref.project

    async def check_tags(self, settings: Settings) -> list[Finding]:
        def found(level: Level, message: str, remedy: str = "") -> list[Finding]:
            return [Finding("node tags", level, message, remedy)]

        if not settings.manage_firewall:
            return found(Level.OK, "not needed, as someone else keeps the firewall rule")
        if not (sample := await self._sample()):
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

    async def _sample(self) -> dict[Node, Json]:
        """One VM of each node pool."""
        found = {}
        for pool in self._pools:
            for node in pool:
                if instance := await self._instances.get(node.zone, node.instance):
                    found[node] = instance
                    break
        return found

    def _no_machines(self, check: str) -> Finding:
        message = f"no Node is a VM of project {self.site.project}"
        remedy = "correct project-id in gce.conf, and see that Nodes have a gce:// providerID"
        return Finding(check, Level.FAILED, message, remedy)
