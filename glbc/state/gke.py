"""Finds the network and the node tag of a GKE cluster whose VMs cannot be read."""

import asyncio
import contextlib
import math
from dataclasses import replace

from aiogce.client import Compute
from aiogce.errors import CloudError, Denied
from aiogce.refs import GLOBAL, Json, Ref
from glbc.model import gke
from glbc.model.inputs.objects import Node
from glbc.model.kinds import FIREWALLS, linked
from glbc.model.site import GkeCluster, Site

_LOOK_AGAIN = 300.0


class UnknownNetwork(CloudError):
    """No source tells the network. It is worded as the fault, a semicolon and the remedy."""


class Gke:
    def __init__(self, compute: Compute, site: Site) -> None:
        self._compute = compute
        self._site = site
        self._rule: Json | None = None
        self._looked_at: dict[str, float] = {}  # by project

    async def node_tag(self, nodes: list[Node], network: Ref) -> str:
        """The tag on all the cluster's VMs. Empty unless it is sure to be this cluster's."""
        rule = await self._own_rule(nodes, network.project)
        return gke.tag_of(rule) if rule and linked(rule, "network") == network else ""

    async def complete(self, nodes: list[Node]) -> Site:
        """The site with its network and subnetwork. GKE's API is asked only if there is doubt."""
        site = self._site
        subnets = site.subnetwork_ref._replace(name="")
        network = site.network_ref if site.network else None
        network = network or linked(await self._own_rule(nodes, subnets.project), "network")
        if network and site.subnetwork:
            return self._with(network.link, site.subnetwork)
        fitting = [
            (subnet["network"], subnet["selfLink"])
            for subnet in await self._list(subnets)
            if gke.has_node(subnet, nodes)
            and (its := linked(subnet, "network"))
            and network in (None, its)
            and (not site.subnetwork or subnet["name"] == site.subnetwork_ref.name)
        ]
        # Another network may have the same ranges, so addresses alone are the last resort.
        if not (network and len(fitting) == 1) and (told := await self._ask_gke(nodes)):
            return self._with(*told)
        if len(fitting) == 1:
            return self._with(*fitting[0])
        found = "several subnets" if fitting else "no subnet"
        grant = ", or grant container.clusters.get" if self._cluster(nodes) else ""
        raise UnknownNetwork(
            f"the network is not known: Autopilot hides the VMs, and compute.subnetworks.list "
            f"shows {found} in {subnets.project} with the Nodes' addresses; set network-name and "
            f"subnetwork-name in gce.conf, and network-project-id in a Shared VPC{grant}"
        )

    def _with(self, network: str, subnetwork: str) -> Site:
        site = self._site
        return replace(
            site, network=site.network or network, subnetwork=site.subnetwork or subnetwork
        )

    def _cluster(self, nodes: list[Node]) -> GkeCluster | None:
        cluster = self._site.gke
        return cluster if cluster and gke.names_nodes(cluster, nodes) else None

    async def _own_rule(self, nodes: list[Node], project: str) -> Json | None:
        """GKE's rule for the cluster's pods. Its network and tag never change, so it is kept."""
        cluster, now = self._cluster(nodes), asyncio.get_running_loop().time()
        due = now - self._looked_at.get(project, -math.inf) >= _LOOK_AGAIN
        if cluster and due and not self._rule:
            rules = await self._list(Ref(project, GLOBAL, FIREWALLS.name))
            self._rule, self._looked_at[project] = gke.own_rule(rules, cluster, nodes), now
        return self._rule

    async def _list(self, collection: Ref) -> list[Json]:
        try:
            return await self._compute.items(collection)
        except Denied:
            return []

    async def _ask_gke(self, nodes: list[Node]) -> tuple[str, str] | None:
        if not (cluster := self._cluster(nodes)):
            return None
        ref = Ref(self._site.project, f"regions/{cluster.location}", "clusters", cluster.name)
        # The permission is optional, and the API may be off or out of reach.
        with contextlib.suppress(CloudError):
            found = await self._compute.call(ref, "get")
            config = found.get("networkConfig")
            network, subnetwork = linked(config, "network"), linked(config, "subnetwork")
            pods = found.get("ipAllocationPolicy", {}).get("clusterIpv4CidrBlock", "")
            if network and subnetwork and gke.may_hold_pods([pods], nodes):
                return network.link, subnetwork.link
        return None
