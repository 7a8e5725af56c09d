"""Checks of the Nodes' VMs: that the firewall rule can reach them, and endpoint groups pods."""

from aiogce.client import Compute
from aiogce.errors import Invalid
from aiogce.refs import Json
from glbc.diagnose.check.findings import Finding, Level
from glbc.model.site import Site
from glbc.settings import Settings
from glbc.state.cluster import Cluster
from glbc.state.instances import Instances


class Machines:
    def __init__(self, cluster: Cluster, compute: Compute, site: Site) -> None:
        self.site = site
        self._instances = Instances(compute, site)
        workers = (node for node in cluster.nodes.values() if node.worker)
        self._nodes = sorted(workers, key=lambda node: node.name)

    async def network_project(self) -> str:
        return (await self._instances.complete(self._nodes) or self.site).network_ref.project

    async def check_tags(self, settings: Settings) -> list[Finding]:
        def found(level: Level, message: str, remedy: str = "") -> list[Finding]:
            return [Finding("node tags", level, message, remedy)]

        if not settings.manage_firewall:
            return found(Level.OK, "not needed, as someone else keeps the firewall rule")
        if not (sample := await self._sample()):
            return [self._no_machines("node tags")]
        try:
            tags = await self._instances.tags(self._nodes)
        except Invalid as error:
            fault = str(error).partition("; ")[0]
            return found(Level.FAILED, fault, "set node-tags in gce.conf to a tag of every node")
        listed = ", ".join(sorted(tags))
        if missed := [
            name
            for name, instance in sample.items()
            if tags.isdisjoint((instance["tags"] or {}).get("items", ()))
        ]:
            message = f"the firewall rule is for {listed}, which is not on {', '.join(missed)}"
            return found(Level.FAILED, message, "correct node-tags in gce.conf, or tag the VMs")
        return found(Level.OK, f"the firewall rule is for {listed}")

    async def check_alias_ips(self, settings: Settings) -> list[Finding]:
        if not (sample := await self._sample()):
            return [self._no_machines("alias IPs")]
        without = [
            name
            for name, instance in sample.items()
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

    async def _sample(self) -> dict[str, Json]:
        """One VM of each node pool, by name. The VMs of a pool differ in their last part only."""
        pools: dict[str, tuple[str, Json]] = {}
        for node in self._nodes:
            pool = node.instance.rpartition("-")[0] or node.instance
            if pool not in pools and (vm := await self._instances.get(node.zone, node.instance)):
                pools[pool] = node.instance, vm
        return dict(pools.values())

    def _no_machines(self, check: str) -> Finding:
        message = f"no Node is a VM of project {self.site.project}"
        remedy = "correct project-id in gce.conf, and see that Nodes have a gce:// providerID"
        return Finding(check, Level.FAILED, message, remedy)
