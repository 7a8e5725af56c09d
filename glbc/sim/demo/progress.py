"""Reads from the project how far each Ingress's load balancer has come."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from fakegce import Cloud
from glbc.model.inputs.objects import Ingress
from glbc.model.records import record_of
from kubeloop.api import Key


class Project:
    """The resources that exist now, without those that are still being created."""

    def __init__(self, cloud: Cloud) -> None:
        operations = cloud.pending_operations()
        creating = {each["targetLink"] for each in operations if each["operationType"] == "insert"}
        self.counts: Counter[str] = Counter()
        self._kinds: defaultdict[str, set[str]] = defaultdict(set)
        for path, resource in cloud.hand.resources().items():
            if resource["selfLink"] not in creating:
                kind = path.split("/")[-2]
                self.counts[kind] += 1
                self._kinds[record_of(resource).get("for", "")].add(kind)

    def stages(self, ingress: Ingress, services: Iterable[Key]) -> dict[str, bool]:
        own = self._kinds[str(ingress.key)]
        backends = ["backendServices" in self._kinds[str(each)] for each in services]
        return {
            "address": bool(own & {"addresses", "forwardingRules"}),
            "backends": "urlMaps" in own or (bool(backends) and all(backends)),
            "URL map": "urlMaps" in own,
            "proxy": bool(own & {"targetHttpProxies", "targetHttpsProxies"}),
        }
