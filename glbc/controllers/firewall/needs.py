"""Works out what each backend needs of the firewall, so that a fault in one shuts out no other."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from aiogce.refs import Ref
from glbc.engine.groups import Groups
from glbc.model.identity import node_port_of
from glbc.model.inputs.options import Options
from glbc.model.kinds import HEALTH_CHECKS, linked
from glbc.model.member import Backend
from glbc.model.outcomes import Outcome
from glbc.model.records import Owner
from glbc.model.resources.backend_service import groups_of
from glbc.model.resources.firewall import PORTS, Opening
from glbc.model.resources.health_check import read_check
from glbc.state.cluster import Cluster
from glbc.state.inventory import Inventory

_PROXY_ONLY = ("REGIONAL_MANAGED_PROXY", "INTERNAL_HTTPS_LOAD_BALANCER")


@dataclass(frozen=True)
class Need:
    sources: frozenset[str] = frozenset()
    ports: frozenset[str] = frozenset()
    node_port: int = 0
    refused: frozenset[int] = frozenset()  # numbers outside the range of ports
    complete: bool = True  # False if the backend has ports that are unknown just now
    fault: Outcome | None = None

    def joined(self, other: "Need") -> "Need":
        complete = self.complete and other.complete
        return replace(self, ports=self.ports | other.ports, complete=complete)


@dataclass(eq=False)
class Needs:
    options: Options
    cluster: Cluster
    inventory: Inventory
    groups: Groups
    proxy_ranges: frozenset[str] = frozenset()  # where regional load balancers send from

    async def find_proxy_ranges(self) -> None:
        site = self.inventory.site
        self.proxy_ranges = frozenset(
            subnet["ipCidrRange"]
            for subnet in await self.inventory.compute.items(site.subnetwork_ref._replace(name=""))
            if subnet.get("purpose") in _PROXY_ONLY
            and subnet.get("role") == "ACTIVE"
            and linked(subnet, "network") == site.network_ref
        )

    def wanted(self, backend: Backend) -> Need:
        checked = backend.health_check.ports if backend.health_check else set()
        if backend.service.node_port or not backend.port:
            return self._need(backend.ref, checked, backend.service.node_port)
        serving = self.cluster.target_ports(backend.key, backend.port)
        # A named port has no number while its Service has no pods, but they will be back.
        return replace(self._need(backend.ref, checked | serving), complete=bool(serving))

    def built(self, ref: Ref, owner: Owner) -> Need:
        """What an existing backend service needs, claimed or not: traffic may still reach it."""
        check = self.inventory.get(HEALTH_CHECKS.beside(ref))
        ports = {read_check(check)["port"]} - {0} if check else set()
        if not owner.port:
            return self._need(ref, ports, node_port_of(ref.name))
        service = self.cluster.services.get(owner.key)
        if service and (port := service.port(owner.port)):
            ports |= self.cluster.target_ports(owner.key, port)
        ours = filter(self.inventory.owners.get, groups_of(self.inventory.get(ref)))
        members = list(map(self.groups.of, ours))
        ports |= {member.port for each in members for member in each or ()}
        # Endpoints that are yet to be listed may be on a port that the Service has left.
        return replace(self._need(ref, ports), complete=None not in members)

    def opening(self, need: Need) -> Opening:
        """The opening for a need. All node ports open at once, so that the next costs no write."""
        if not need.node_port:
            return Opening(need.sources, need.ports)
        ranges = Opening(ports=frozenset(self.options.node_port_ranges))
        own = frozenset([str(need.node_port)])
        inside = own if ranges.covers(Opening(ports=own)) else frozenset()
        return Opening(need.sources, need.ports - inside | ranges.ports)

    def _need(self, ref: Ref, ports: Iterable[int], node_port: int = 0) -> Need:
        sources = frozenset(self.options.health_check_ranges)
        asked = {*ports, node_port} - {0}
        # Google refuses the whole rule if one port is out of range.
        valid = {port for port in asked if port in PORTS}
        return Need(
            sources | self.proxy_ranges if ref.location else sources,
            frozenset(map(str, valid)),
            node_port,
            frozenset(asked - valid),
        )
