"""What the cluster's VMs say: their network, their tags, and which pod addresses they own."""

import asyncio
import contextlib
import ipaddress
from dataclasses import replace

from aiogce.client import Compute
from aiogce.errors import Denied, Invalid, Unavailable
from aiogce.refs import Json, Ref
from glbc.model.gke import NODE_TAG
from glbc.model.inputs.objects import AUTOPILOT, Node
from glbc.model.site import Site
from glbc.state.gke import Gke

_FRESH_FOR = 300.0
_MOST_TRIES = 3


def tags_of(instance: Json) -> list[str]:
    return list((instance.get("tags") or {}).get("items", ()))


class Instances:
    def __init__(self, compute: Compute, site: Site) -> None:
        self._compute = compute
        self.site = site
        self._cache: dict[Ref, tuple[float, Json]] = {}
        self._hidden_at: dict[str, float] = {}
        self.gke = Gke(compute, site)

    async def get(self, zone: str, name: str) -> Json | None:
        """None if the cloud shows no such VM. That does not prove it gone: it may be hidden."""
        ref, now = self.site.zonal(zone, "instances", name), asyncio.get_running_loop().time()
        self._cache = {each: old for each, old in self._cache.items() if now - old[0] < _FRESH_FOR}
        if ref not in self._cache:
            instance = await self._compute.get(ref)
            if instance is None:
                return None
            if not instance.get("networkInterfaces"):
                raise Unavailable(f"Compute's reply for instance {name} has no network interface")
            # Cache nothing else: the VM's metadata may hold credentials.
            kept = {name: instance.get(name) for name in ("tags", "networkInterfaces")}
            self._cache[ref] = now, kept
        return self._cache[ref][1]

    async def are_hidden(self, nodes: list[Node]) -> bool:
        """Whether Autopilot keeps the VMs from us. Other errors than 403 and 404 are raised."""
        sample = [node for node in nodes if node.autopilot][:_MOST_TRIES]
        for node in sample:
            if await self._unless_hidden(node.zone, node.instance):
                return False
        return bool(sample)

    async def _unless_hidden(self, zone: str, name: str) -> Json | None:
        """Like `get`, but a VM of Autopilot's gives None for 403 too, and is seldom asked for."""
        if not name.startswith(AUTOPILOT):
            return await self.get(zone, name)
        now = asyncio.get_running_loop().time()
        self._hidden_at = {vm: at for vm, at in self._hidden_at.items() if now - at < _FRESH_FOR}
        if name not in self._hidden_at:
            with contextlib.suppress(Denied):
                if instance := await self.get(zone, name):
                    return instance
            self._hidden_at[name] = now
        return None

    async def complete(self, nodes: list[Node]) -> Site | None:
        """The site with its network and subnetwork filled in. None if no Node can tell them.

        Raises UnknownNetwork if the VMs are hidden and no other source tells them.
        """
        site = self.site
        if site.network and site.subnetwork:
            return site
        autopilot = [node for node in nodes if node.autopilot]
        others = [node for node in nodes if node.zone and not node.autopilot]
        for node in (*others, *autopilot[:_MOST_TRIES]):
            try:
                instance = await self._unless_hidden(node.zone, node.instance)
            except Unavailable:  # Another zone may answer.
                continue
            if instance:
                interface = instance["networkInterfaces"][0]
                return replace(
                    site,
                    network=site.network or interface["network"],
                    subnetwork=site.subnetwork or interface.get("subnetwork"),
                )
        return await self.gke.complete(autopilot) if autopilot else None

    async def tag(self, node: Node) -> str | None:
        """The network tag that singles out a node's pool. None if its VM is not found."""
        if not (instance := await self.get(node.zone, node.instance)):
            return None
        tags = tags_of(instance)
        own = [tag for tag in tags if node.instance.startswith(tag) or NODE_TAG.fullmatch(tag)]
        if not own:
            raise Invalid(
                f"instance {node.instance} has no network tag that begins its name; "
                "set node-tags in gce.conf"
            )
        return max(own, key=len)

    async def misfit(self, zone: str, name: str, ip: str) -> str:
        """Why this VM cannot have this endpoint. Empty if it can, or if the VM is hidden."""
        instance = await self._unless_hidden(zone, name)
        if instance is None:
            return "" if name.startswith(AUTOPILOT) else f"instance {name} was not found"
        interface = instance["networkInterfaces"][0]
        ranges = [each["ipCidrRange"] for each in interface.get("aliasIpRanges", ())]
        try:
            address = ipaddress.ip_address(ip)
        except ValueError:
            return f"{ip} is not an IP address"
        if ip == interface.get("networkIP") or any(
            address in ipaddress.ip_network(each, strict=False) for each in ranges
        ):
            return ""
        if ranges:
            return f"{ip} is outside the alias IP ranges of instance {name}"
        return (
            "pods have no alias IPs, so endpoint groups cannot work in this cluster; use class "
            "gce, and make the Service a NodePort without the cloud.google.com/neg annotation"
        )
