"""Tells each Ingress why the firewall shuts it out, and tells no other Ingress."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from aiogce.errors import Denied
from aiogce.refs import GLOBAL, Ref
from glbc.controllers.firewall.needs import Need
from glbc.controllers.firewall.network_rules import NetworkRules
from glbc.controllers.firewall.node_tags import NodeTags, is_reached
from glbc.engine.loop import REMIND_AFTER, Reporter
from glbc.engine.sync import Sync
from glbc.model.inputs import annotations
from glbc.model.inputs.objects import Ingress
from glbc.model.inputs.spelling import parse_bool
from glbc.model.member import Backend
from glbc.model.outcomes import Collision, Outcome, State
from glbc.model.resources.firewall import Firewall, Opening
from glbc.state.instances import Instances
from glbc.state.inventory import Inventory
from glbc.state.members import Members
from kubeloop.api import Key, Target

TAG_TO_FILL_IN = "NODE_TAG"
_RULES_FRESH_FOR = 60.0


@dataclass(frozen=True)
class Findings:
    """What one sync of the firewall rule found."""

    needs: dict[Ref, Need]
    tags: NodeTags
    subnet: Outcome | None  # why the proxy-only subnet is unknown
    rule: Firewall | None
    write: Outcome | None  # why the rule is not yet as it should be
    untargeted: str = ""  # the command for the rule, if it lacks only a target


class _Warning(NamedTuple):
    reason: str
    message: str
    subject: str
    news: Hashable  # the Warning is given again when this changes

    @classmethod
    def of(cls, outcome: Outcome) -> "_Warning":
        news = outcome.message, outcome.attempt
        return cls(outcome.reason, outcome.message, outcome.subject, news)


_Topic = tuple[Target, str, str, Hashable]


@dataclass(eq=False)
class FirewallWarnings:
    members: Members
    inventory: Inventory
    instances: Instances
    reporter: Reporter

    def __post_init__(self) -> None:
        self.cluster, self._ref = self.members.cluster, self.inventory.firewall
        self._network = NetworkRules(self.cluster, self.inventory)
        self._read_at = -math.inf
        self._readable = False  # whether our own rule has ever been read, or found absent
        self._told: dict[_Topic, float] = {}

    def has_told(self, ingress: Key) -> bool:
        return any(target.key == ingress for target, *_ in self._told)

    async def tell(self, findings: Findings, sync: Sync) -> None:
        self._readable |= self._ref not in self.inventory.unsure
        pending = findings.write is not None and findings.write.waiting
        if pending and not self._readable:
            return
        tags = findings.rule.opening.tags if findings.rule else frozenset()
        unreached = {
            node.name: why
            for node, why in findings.tags.missed.items()
            if not await is_reached(self.instances, node, why, tags)
        }
        warnings = dict(self._warnings(findings, unreached))
        if findings.write and findings.write.state is State.FAILED:
            # Read the network's other rules afresh before giving any new Warning.
            stale = sync.now - self._read_at >= _RULES_FRESH_FOR
            if stale or warnings.keys() - self._told.keys():
                await self._network.read(sync.now, findings.tags.found)
                self._read_at = sync.now
                warnings = dict(self._warnings(findings, unreached))
        # A pending write may fail as the last one did, and its Warning must not be repeated then.
        if not pending:
            self._told = {topic: at for topic, at in self._told.items() if topic in warnings}
        for topic, (reason, message, subject, _) in warnings.items():
            told = self._told.get(topic)
            if told is None or (reason != "XPN" and sync.now - told >= REMIND_AFTER):
                self._told[topic] = sync.now
                self.reporter.event(topic[0], "Warning", reason, message, subject)

    def _warnings(
        self, findings: Findings, unreached: dict[str, Outcome]
    ) -> Iterator[tuple[_Topic, _Warning]]:
        needs = findings.needs
        opened = Opening.of(self.inventory.get(self._ref))
        for ingress in filter(None, map(self.cluster.ingresses.get, self.members.ingresses)):
            backends = [each for each in self.members.backends(ingress.key) if each.ref in needs]
            found = [w for b in backends for w in self._own(b, findings, unreached, opened)]
            found += self._about_the_write(ingress, backends, findings, opened)
            for each in found:
                yield (ingress.target, each.reason, each.subject, each.news), each

    def _own(
        self, backend: Backend, findings: Findings, unreached: dict[str, Outcome], opened: Opening
    ) -> Iterator[_Warning]:
        """The Warnings for what keeps this backend's ports, sources or nodes out of the rule."""
        need, causes = findings.needs[backend.ref], []
        if need.refused:
            message = (
                f"Service {backend.key}: port {min(need.refused)} is left out of the firewall "
                "rule; give its EndpointSlices and probes ports from 1 to 65535"
            )
            yield _Warning("InvalidBackend", message, f"firewall ports of {backend.key}", message)
        if need.fault:
            causes.append(need.fault)
        # Any further source in the rule is the proxy-only subnet, from when that could be read.
        if findings.subnet and backend.ref.scope != GLOBAL and opened.sources <= need.sources:
            causes.append(findings.subnet)
        if unreached and findings.rule is None:
            causes.append(_with_command(unreached[min(unreached)], findings.untargeted))
        elif unreached and not need.node_port:
            nodes = unreached.keys() & {node for _, node in self._endpoints(backend)}
            causes += [unreached[min(nodes)]] if nodes else []
        yield from (_Warning.of(cause) for cause in causes if cause.state is State.FAILED)

    def _about_the_write(
        self, ingress: Ingress, backends: list[Backend], findings: Findings, opened: Opening
    ) -> Iterator[_Warning]:
        rule, outcome = findings.rule, findings.write
        if not (rule and outcome and outcome.state is State.FAILED):
            return
        lacking = set()
        for backend in backends:
            need = findings.needs[backend.ref]
            opening = replace(rule.opening, sources=need.sources, ports=need.ports)
            endpoints = (ip for ip, _ in self._endpoints(backend))
            if need.ports and not (
                opened.covers(opening)
                or self._network.admit(opening, bool(need.node_port), endpoints)
            ):
                lacking.add(opening)
        if not lacking:
            return
        # In a Shared VPC, a rule that is not ours is the one that its administrators made for us.
        shared = self._ref.project != self.inventory.site.project
        if not isinstance(outcome.error, Denied | Collision if shared else Denied):
            yield _Warning.of(outcome)
            return
        if parse_bool(ingress.annotations.get(annotations.SUPPRESS_FIREWALL, "")):
            return
        command = rule.command(self.inventory.get(self._ref))
        preface = "The firewall needs a change that glbc may not make."
        # An earlier command still serves this Ingress, whatever other Ingresses come to need.
        news: Hashable = Opening.union(lacking), opened
        if not self._readable:
            preface = (
                "glbc may not read the firewall rule. If it exists, use `update` without "
                "--network and --description in place of `create`."
            )
            # Here glbc would not see that an outdated command had closed somebody's port.
            news = command
        if rule.opening.destinations:
            preface += " Each new Node needs another, unless gce.conf has node-tags."
        yield _Warning("XPN", f"{preface} Run: {command}", "", news)

    def _endpoints(self, backend: Backend) -> Iterator[tuple[str, str]]:
        for each in self.cluster.slices.find(backend.key).values():
            yield from ((endpoint.ip, endpoint.node) for endpoint in each.endpoints)


def _with_command(cause: Outcome, command: str) -> Outcome:
    if not command:
        return cause
    remedy = f"Or make the firewall rule yourself, with the nodes' network tag for {TAG_TO_FILL_IN}"
    return replace(cause, message=f"{cause.message}. {remedy}. Run: {command}")
