"""Works out whether a network's firewall rules, whoever made them, are sure to let traffic in."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from ipaddress import ip_network

from aiogce.refs import Json, Ref
from glbc.model.kinds import linked
from glbc.model.resources.firewall import Opening, port_span

Span = tuple[int, int]  # an inclusive range of ports or of addresses

_TCP = ("tcp", "6", "all")
_EVERYWHERE = ("0.0.0.0/0",)


@dataclass(frozen=True)
class Machine:
    """A VM that the traffic goes to."""

    tags: frozenset[str] = frozenset()
    accounts: frozenset[str] | None = None  # None if the VM was not read; it may have more tags.
    ip: str = ""
    pod_ranges: tuple[str, ...] = ()

    @classmethod
    def of(cls, instance: Json) -> "Machine":
        interface = instance["networkInterfaces"][0]
        return cls(
            frozenset((instance.get("tags") or {}).get("items", ())),
            frozenset(each["email"] for each in instance.get("serviceAccounts", ())),
            interface.get("networkIP", ""),
            tuple(each["ipCidrRange"] for each in interface.get("aliasIpRanges", ())),
        )


@dataclass(frozen=True)
class Rule:
    priority: int
    allows: bool
    sources: tuple[Span, ...]
    destinations: tuple[Span, ...]
    ports: tuple[Span, ...]
    tags: frozenset[str]
    accounts: frozenset[str]

    def applies(self, machine: Machine, destinations: Sequence[Span]) -> bool:
        """An allow rule counts if it is sure to apply, and a deny rule if it may."""
        targeted = (
            not (self.tags or self.accounts)
            or bool(self.tags & machine.tags or self.accounts & (machine.accounts or set()))
            or (machine.accounts is None and not self.allows)
        )
        if not (targeted and self.destinations):
            return targeted
        if self.allows:
            return not _less(destinations, self.destinations)
        return _overlap(destinations, self.destinations)


def read_rules(listing: Iterable[Json], network: Ref) -> list[Rule]:
    """The rules in force for TCP into a network, in the order in which Google tries them."""
    rules = [
        Rule(
            rule.get("priority", 1000),
            bool(rule.get("allowed")),
            _addresses(rule.get("sourceRanges", ())),
            _addresses(rule.get("destinationRanges", ())),
            ports,
            frozenset(rule.get("targetTags", ())),
            frozenset(rule.get("targetServiceAccounts", ())),
        )
        for rule in listing
        if linked(rule, "network") == network
        and rule.get("direction", "INGRESS") == "INGRESS"
        and not rule.get("disabled")
        and (ports := _tcp_ports(rule))
    ]
    return sorted(rules, key=lambda rule: (rule.priority, rule.allows))


def admits(
    rules: Sequence[Rule], need: Opening, machines: Iterable[Machine] = (), to_pods: bool = True
) -> bool:
    """Whether all of `need`'s sources reach all its ports on every machine, or on its pods.

    Without `machines`, each VM is assumed to have one of `need`'s tags, and nothing more.
    """
    machines = [*machines] or [Machine(frozenset([tag])) for tag in need.tags] or [Machine()]
    tables = set()
    for machine in machines:
        ranges = machine.pod_ranges if to_pods else [*filter(None, [machine.ip])]
        destinations = _addresses(ranges or _EVERYWHERE)
        tables.add(tuple(rule for rule in rules if rule.applies(machine, destinations)))
    sources, spans = _addresses(need.sources), [*map(port_span, need.ports)]
    # Within a range of ports, the verdict can change only where some rule's range begins or ends.
    edges = {edge for rule in rules for low, high in rule.ports for edge in (low, high + 1)}
    ports = {low for low, _ in spans} | {each for each in edges if _overlap([(each, each)], spans)}
    return all(_lets_in(table, sources, port) for table in tables for port in ports)


def _lets_in(rules: Iterable[Rule], sources: Sequence[Span], port: int) -> bool:
    for rule in rules:
        if _overlap([(port, port)], rule.ports) and _overlap(sources, rule.sources):
            if not rule.allows:
                return False
            sources = _less(sources, rule.sources)
    return not sources


def _tcp_ports(rule: Json) -> tuple[Span, ...]:
    return tuple(
        port_span(ports)
        for entry in rule.get("allowed") or rule.get("denied", ())
        if entry["IPProtocol"].lower() in _TCP
        for ports in entry.get("ports") or ["0-65535"]
    )


def _addresses(ranges: Iterable[str]) -> tuple[Span, ...]:
    """The ranges as numbers, with IPv6 set above IPv4 so that the two never overlap."""
    spans = []
    for network in (ip_network(each, strict=False) for each in ranges):
        first = int(network.network_address) + (2**32 if network.version == 6 else 0)
        spans.append((first, first + network.num_addresses - 1))
    return tuple(spans)


def _overlap(these: Sequence[Span], those: Sequence[Span]) -> bool:
    return any(low <= end and start <= high for low, high in these for start, end in those)


def _less(these: Sequence[Span], those: Sequence[Span]) -> Sequence[Span]:
    for start, end in those:
        these = [
            part
            for low, high in these
            for part in ((low, min(high, start - 1)), (max(low, end + 1), high))
            if part[0] <= part[1]
        ]
    return these
