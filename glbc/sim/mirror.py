"""The stand-in controllers' indexed copy of the cluster."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

from fakekube import Json
from glbc.sim.objects import ref_of

KINDS = ("Node", "Pod", "Service", "EndpointSlice", "Deployment")
SERVICE_LABEL = "kubernetes.io/service-name"


class Mirror:
    """Fed by watches and by the replies to writes, so that a stand-in reads what it wrote."""

    def __init__(self, on_change: Callable[[str, Json], None]) -> None:
        self._on_change = on_change
        self._objects: dict[str, dict[str, Json]] = {kind: {} for kind in KINDS}
        self._index: defaultdict[Hashable, dict[str, Json]] = defaultdict(dict)
        self._deleted: set[str] = set()

    def get(self, kind: str, ref: str) -> Json | None:
        return self._objects[kind].get(ref.removeprefix("default/"))

    def all(self, kind: str) -> list[Json]:
        return list(self._objects[kind].values())

    def pods_on(self, node: str) -> dict[str, Json]:
        return self._index["Pod", "node", node]

    def owned_by(self, kind: str, owner: Json) -> list[Json]:
        return list(self._index[kind, "owner", owner["metadata"]["uid"]].values())

    def selected(self, kind: str, namespace: str, selector: dict[str, str]) -> list[Json]:
        candidates = self._index[kind, "label", namespace, min(selector.items())].values()
        return [obj for obj in candidates if selector.items() <= _labels(obj).items()]

    def services_near(self, pod: Json) -> list[str]:
        """The Services that may select a pod."""
        namespace = pod["metadata"]["namespace"]
        found = (self._index["Service", "selects", namespace, p] for p in _labels(pod).items())
        return [ref for services in found for ref in services]

    def put(self, kind: str, obj: Json) -> None:
        """Take in an object, unless something newer is known about it."""
        old = self.get(kind, ref_of(obj))
        if obj["metadata"]["uid"] in self._deleted or (old and _version(old) >= _version(obj)):
            return
        if old:
            self._unlink(kind, old)
        self._objects[kind][ref_of(obj)] = obj
        for key in _index_keys(kind, obj):
            self._index[key][ref_of(obj)] = obj
        self._on_change(kind, obj)

    def remove(self, kind: str, obj: Json) -> None:
        self._deleted.add(obj["metadata"]["uid"])
        old = self.get(kind, ref_of(obj))
        if old and old["metadata"]["uid"] == obj["metadata"]["uid"]:
            self._unlink(kind, old)

    def _unlink(self, kind: str, obj: Json) -> None:
        del self._objects[kind][ref_of(obj)]
        for key in _index_keys(kind, obj):
            del self._index[key][ref_of(obj)]
        self._on_change(kind, obj)


def has_condition(obj: Json, condition: str) -> bool:
    conditions = obj.get("status", {}).get("conditions", ())
    return any(each["type"] == condition and each["status"] == "True" for each in conditions)


def is_terminating(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def owner_reference(api_version: str, kind: str, owner: Json) -> Json:
    identity = {field: owner["metadata"][field] for field in ("name", "uid")}
    return {"apiVersion": api_version, "kind": kind, **identity, "controller": True}


def _index_keys(kind: str, obj: Json) -> Iterator[Hashable]:
    namespace = obj["metadata"].get("namespace")
    for pair in _labels(obj).items():
        yield kind, "label", namespace, pair
    for owner in obj["metadata"].get("ownerReferences", ()):
        yield kind, "owner", owner["uid"]
    if kind == "Pod":
        yield kind, "node", obj["spec"].get("nodeName", "")
    if kind == "Service" and (selector := obj["spec"].get("selector")):
        yield kind, "selects", namespace, min(selector.items())


def _labels(obj: Json) -> dict[str, str]:
    return obj["metadata"].get("labels") or {}


def _version(obj: Json) -> int:
    return int(obj["metadata"]["resourceVersion"])
