"""The cluster's one firewall rule, which lets health checks and proxies reach the backends."""

import heapq
import itertools
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace

from aiogce.refs import Json, Ref
from glbc.model.resources.base import Resource, Write

PORTS = range(1, 65536)
_MOST_PORTS = 100  # entries in one rule


@dataclass(frozen=True)
class Opening:
    sources: frozenset[str] = frozenset()
    ports: frozenset[str] = frozenset()  # TCP: "8080" or "30000-32767"
    tags: frozenset[str] = frozenset()
    # The target in place of tags. A rule with both would apply only where both do.
    destinations: frozenset[str] = frozenset()

    @classmethod
    def of(cls, rule: Json) -> "Opening":
        tcp = [each for each in rule.get("allowed", ()) if each["IPProtocol"] in ("tcp", "all")]
        return cls(
            frozenset(rule.get("sourceRanges", ())),
            frozenset(port for each in tcp for port in each.get("ports", ["0-65535"])),
            frozenset(rule.get("targetTags", ())),
            frozenset(() if rule.get("targetTags") else rule.get("destinationRanges", ())),
        )

    @property
    def complete(self) -> bool:
        """To Google, a missing part means every source, every port or every VM."""
        return bool(self.sources and self.ports and (self.tags or self.destinations))

    @classmethod
    def union(cls, openings: Iterable["Opening"]) -> "Opening":
        distinct = set(openings)
        tags = frozenset(tag for each in distinct for tag in each.tags)
        return cls(
            frozenset(source for each in distinct for source in each.sources),
            frozenset(port for each in distinct for port in each.ports),
            tags,
            frozenset(() if tags else (to for each in distinct for to in each.destinations)),
        )

    def covers(self, other: "Opening") -> bool:
        spans = list(map(port_span, self.ports))
        return (
            self.sources >= other.sources
            and self.tags >= other.tags
            and self.destinations >= other.destinations
            and all(
                any(low <= start and end <= high for low, high in spans)
                for start, end in map(port_span, other.ports)
            )
        )


def port_span(ports: str) -> tuple[int, int]:
    low, _, high = ports.partition("-")
    return int(low), int(high or low)


def _within_limit(ports: frozenset[str]) -> frozenset[str]:
    """Past Google's limit, merge ports into ranges that take in as few other ports as possible."""
    if len(ports) <= _MOST_PORTS:
        return ports
    spans = sorted(map(port_span, ports))
    reach = list(itertools.accumulate((high for _, high in spans), max))
    gaps = {i: gap for i in range(1, len(spans)) if (gap := spans[i][0] - reach[i - 1]) > 1}
    cuts = sorted(heapq.nlargest(_MOST_PORTS - 1, gaps, key=gaps.__getitem__))
    merged = ((spans[a][0], reach[b - 1]) for a, b in itertools.pairwise([0, *cuts, len(spans)]))
    return frozenset(str(low) if low == high else f"{low}-{high}" for low, high in merged)


@dataclass(frozen=True)
class Firewall(Resource):
    network: Ref
    opening: Opening
    only_add: bool = False  # Close nothing: other namespaces, or unknown needs, may rely on it.

    def __post_init__(self) -> None:
        if not self.opening.complete:
            raise ValueError("a firewall rule needs sources, ports and a target")

    def next_write(self, current: Json) -> Write | None:
        opening = self._opening(current)
        if current and Opening.of(current) == opening and len(current["allowed"]) == 1:
            return None
        fields: Json = {
            "description": self.record.description(),
            "network": self.network.link,
            "sourceRanges": sorted(opening.sources),
            "allowed": [{"IPProtocol": "tcp", "ports": sorted(opening.ports, key=port_span)}],
            "targetTags": sorted(opening.tags) or None,
        }
        # Ranges that somebody added to narrow a rule with tags are left alone.
        if opening.destinations or Opening.of(current).destinations:
            fields["destinationRanges"] = sorted(opening.destinations) or None
        return Write.whole(self.ref, current, fields)

    def command(self, current: Json) -> str:
        """The gcloud command for the same change, for someone with the permission that we lack."""
        opening = self._opening(current)
        words = ["gcloud", "compute", "firewall-rules", "update" if current else "create"]
        words += [self.ref.name, "--project", self.ref.project]
        if not current:
            words += ["--network", self.network.name, "--description", self.record.description()]
        words += [
            "--allow",
            ",".join(f"tcp:{port}" for port in sorted(opening.ports, key=port_span)),
        ]
        words += ["--source-ranges", ",".join(sorted(opening.sources))]
        present = Opening.of(current)
        # An empty value clears the kind of target that the rule no longer has.
        if opening.destinations or present.destinations:
            words += ["--destination-ranges", ",".join(sorted(opening.destinations))]
        if opening.tags or present.tags:
            words += ["--target-tags", ",".join(sorted(opening.tags))]
        return shlex.join(words)

    def _opening(self, current: Json) -> Opening:
        opening = Opening.union([self.opening, Opening.of(current if self.only_add else {})])
        return replace(opening, ports=_within_limit(opening.ports))
