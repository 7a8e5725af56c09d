"""Reads from the project how far each Ingress's load balancer has come."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from fakegce import Cloud
from fakegce.links import parse
from glbc.model.inputs.objects import Ingress
from glbc.model.records import record_of
from kubeloop.api import Key


class Project:
    """The resources that exist now, without those that are still being created."""

    def __init__(self, cloud: Cloud) -> None:
        cloud.tick()
        running = cloud.operations.running.values()
        creating = {each.target for each in running if each.body["operationType"] == "insert"}
        self.counts: Counter[str] = Counter()
        self._kinds: defaultdict[str, set[str]] = defaultdict(set)
        for path, resource in cloud.hand.resources().items():
            if (ref := parse(path, cloud.project)) not in creating:
                self.counts[ref.kind] += 1
                self._kinds[record_of(resource).get("for", "")].add(ref.kind)

    def stages(self, ingress: Ingress, shared: str, services: Iterable[Key]) -> dict[str, bool]:
        """`shared` is the Ingress's class, if that has the load balancer."""
        own = self._kinds[shared or str(ingress.key)]
        backends = ["backendServices" in self._kinds[str(each)] for each in services]
        return {
            "address": bool(own & {"addresses", "forwardingRules"}),
            "backends": ("urlMaps" in own and not shared) or (bool(backends) and all(backends)),
            "URL map": "urlMaps" in own,
            "proxy": bool(own & {"targetHttpProxies", "targetHttpsProxies"}),
        }
