"""Two more teams: a bystander that never edits anything, and a rogue that makes mistakes."""

from glbc.sim import objects
from tests.faults.manifests import (
    BYSTANDER,
    BYSTANDER_SERVICE,
    GKE_GATE,
    ROGUE,
    ROGUE_NODE_PORT,
    ROGUE_SERVICES,
    Deployment,
    Ingress,
    Route,
    Service,
    namespace_of,
    ref,
)

MISCHIEF = ("bad slice", "oversized map", "group name clash", "endpoint churn")
_GROUP = "custom-group"
# No other Service has this port, so the firewall rule must change for the bystander.
_PORT = 3000
_BUILD = 90


class Neighbours:
    """Steps of a History."""

    async def bystander_arrives(self, node_port=None, group=None):
        if self.asked[BYSTANDER]:
            return
        await self.world.apply(objects.namespace(namespace_of(BYSTANDER)))
        await self.deploy(BYSTANDER_SERVICE, Deployment(port=_PORT))
        await self.put(BYSTANDER_SERVICE, Service(node_port, target=_PORT, group=group))
        await self.put(BYSTANDER, Ingress(default=BYSTANDER_SERVICE))

    async def misbehave(self, mischief, heir=None):
        """`heir` is the Service that gets the rogue's node port, if not the bystander's."""
        await self.world.apply(objects.namespace(namespace_of(ROGUE)))
        match mischief:
            case "bad slice":
                await self._mistype_a_port()
            case "oversized map":
                await self._outgrow_the_map(heir)
            case "group name clash":
                await self._take_a_group_name()
            case "endpoint churn":
                await self._churn()
        await self.bystander_arrives()

    async def _rogue_serves(self, name, service):
        await self.put(name, service)
        if not service.manual:
            await self.deploy(name, Deployment())
        await self.put(ROGUE, Ingress(routes=(Route("", "Prefix", "/", name),), default=None))

    async def _mistype_a_port(self):
        name = ROGUE_SERVICES[1]
        await self._rogue_serves(name, Service(manual=True))
        await self.wait(10)
        endpoints = objects.manifest(
            "discovery.k8s.io/v1",
            "EndpointSlice",
            ref(name),
            labels={"kubernetes.io/service-name": name},
            addressType="IPv4",
            ports=[{"name": "http", "port": 80800}],
            endpoints=[{"addresses": ["10.4.0.200"], "nodeName": "demo-node-0"}],
        )
        await self.world.apply(endpoints)
        self.reached["bad slice"] += 1

    async def _outgrow_the_map(self, heir):
        name, other = ROGUE_SERVICES
        if self.asked[BYSTANDER_SERVICE] and self.asked[BYSTANDER_SERVICE].node_port:
            return
        await self._rogue_serves(name, Service(ROGUE_NODE_PORT))
        await self.wait(_BUILD)
        await self.put(other, Service(manual=True))
        await self.put(ROGUE, Ingress(default=other, oversized=True))
        await self.wait(5)
        await self.remove(name)
        if heir:
            await self.edit(heir, node_port=ROGUE_NODE_PORT)
        else:
            await self.bystander_arrives(ROGUE_NODE_PORT)
        self.reached["oversized map"] += 1

    async def _take_a_group_name(self):
        await self.bystander_arrives(group=_GROUP)
        await self.wait(10)
        # The bystander must have the name in every zone, or it would be the one who lost.
        groups = self.cloud.hand.resources("networkEndpointGroups")
        zones = {zone for zone in self.cloud.zones if self.asked[zone]}
        if all(f"zones/{zone}/networkEndpointGroups/{_GROUP}" in groups for zone in zones):
            await self.put(ROGUE_SERVICES[0], Service(group=_GROUP))
            await self.deploy(ROGUE_SERVICES[0], Deployment(gate=GKE_GATE))
            self.reached["group name clash"] += 1

    async def _churn(self):
        name = ROGUE_SERVICES[0]
        await self._rogue_serves(name, Service())
        await self.bystander_arrives()
        for replicas in (6, 2, 6, 1):
            await self.wait(4)
            await self.deploy(name, Deployment(replicas))
        self.reached["endpoint churn"] += 1
