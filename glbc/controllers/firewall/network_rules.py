"""Reads the network's firewall rules and the VMs that they apply to, where glbc is allowed to."""

import contextlib
from collections.abc import Iterable

from aiogce.errors import CloudError, Denied
from glbc.model.firewall_rules import Machine, Rule, admits, read_rules
from glbc.model.inputs.objects import Node
from glbc.model.resources.firewall import Opening
from glbc.state.cluster import Cluster
from glbc.state.inventory import Inventory

_MACHINES_FRESH_FOR = 600.0


class NetworkRules:
    def __init__(self, cluster: Cluster, inventory: Inventory) -> None:
        self._cluster = cluster
        self._inventory = inventory
        self._rules: list[Rule] = []
        self._machines: dict[str, tuple[float, Machine]] = {}
        self._verdicts: dict[tuple[Opening, bool], bool] = {}

    async def read(self, now: float, tags: frozenset[str]) -> None:
        """Read the rules and the VMs. If the cloud fails to answer, the last reading stands.

        Each VM is known to have one of `tags`.
        """
        try:
            listing = await self._inventory.compute.items(
                self._inventory.firewall._replace(name="")
            )
            self._rules = read_rules(listing, self._inventory.site.network_ref)
        except Denied:
            self._rules = []
        except CloudError:
            pass
        # One VM shows its pool's tags and service account, but addresses need every VM read.
        every = any(rule.destinations for rule in self._rules)
        nodes = [node for pool in self._cluster.pools() for node in (pool if every else pool[:1])]
        self._machines = {
            node.name: await self._machine(node, now, tags)
            for node in (nodes if self._rules else ())
        }
        self._verdicts = {}

    def admit(self, need: Opening, node_port: bool, endpoints: Iterable[str]) -> bool:
        machines = [machine for _, machine in self._machines.values()]
        # A pod on its node's network has the node's address.
        on_nodes = node_port or not {each.ip for each in machines}.isdisjoint(endpoints)
        key = need, not on_nodes
        if key not in self._verdicts:
            self._verdicts[key] = admits(self._rules, need, machines, to_pods=not on_nodes)
        return self._verdicts[key]

    async def _machine(self, node: Node, now: float, tags: frozenset[str]) -> tuple[float, Machine]:
        # Of several tags, it is not known which one this VM has.
        tags = tags if len(tags) == 1 else frozenset()
        if node.autopilot:
            return now, Machine(tags, None, node.ip, node.pod_ranges)
        known = self._machines.get(node.name)
        if known and now - known[0] < _MACHINES_FRESH_FOR:
            return known
        with contextlib.suppress(CloudError):
            ref = self._inventory.site.zonal(node.zone, "instances", node.instance)
            if instance := await self._inventory.compute.get(ref):
                return now, Machine.of(instance)
        return known or (now - _MACHINES_FRESH_FOR, Machine(tags))
