"""Claims: which Ingresses are ours, and what each needs. Nothing that is claimed is garbage."""

from collections import Counter

from aiogce.refs import Ref
from kubeloop.api import Key


class Claims:
    def __init__(self) -> None:
        self.ingresses: dict[Key, None] = {}  # ours as of their last translation, in order
        # These three map a resource or a Service to the Ingresses that claim it.
        self.resources: dict[Ref, set[Key]] = {}
        self.services: dict[Key, set[Key]] = {}
        # Services that are named but do not resolve. Whatever was built for them stays.
        self.unresolved: dict[Key, set[Key]] = {}
        self._node_ports: Counter[int] = Counter()

    def claimants(self, ref: Ref) -> set[Key]:
        return self.resources.get(ref, set())

    def node_ports(self) -> frozenset[int]:
        return frozenset(+self._node_ports) - {0}
