"""The life of an object: creation, updates, finalizers, deletion and what follows from it."""

import itertools
import uuid
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime

from fakekube.admission import Admission, invalid
from fakekube.kinds import BUILT_IN, CRD, NAMESPACE, Kind, defined_by
from fakekube.patching import clone
from fakekube.store import Key, Store, key_of, with_metadata
from fakekube.transport import ApiError, Json

_SERVER_FIELDS = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
)


class Registry:
    def __init__(self, store: Store, kube_system_uid: str, clock: Callable[[], float]) -> None:
        self.kinds = {(kind.api_version, kind.plural): kind for kind in BUILT_IN}
        self._store = store
        self._clock = clock
        self._admission = Admission(store)
        # UIDs are numbered rather than random, so that a seeded test replays exactly.
        self._uids = (
            str(uuid.uuid5(uuid.NAMESPACE_OID, f"{kube_system_uid}/{n}")) for n in itertools.count()
        )
        self._dependents: defaultdict[str, dict[tuple[Kind, Key], None]] = defaultdict(dict)
        self.create(NAMESPACE, {"metadata": {"name": "default"}})
        self.create(NAMESPACE, {"metadata": {"name": "kube-system"}}, uid=kube_system_uid)

    def get(self, kind: Kind, key: Key) -> Json:
        try:
            return self._store.objects(kind.resource)[key]
        except KeyError:
            raise ApiError(404, "NotFound", f'{kind.resource} "{key[1]}" not found') from None

    def create(self, kind: Kind, body: Json, uid: str = "") -> Json:
        obj = {**clone(body), "apiVersion": kind.api_version, "kind": kind.name}
        metadata = obj["metadata"]
        if metadata.get("resourceVersion"):
            raise ApiError(500, "InternalError", "resourceVersion should not be set on creation")
        for field in _SERVER_FIELDS:
            metadata.pop(field, None)
        metadata.update(uid=uid or next(self._uids), creationTimestamp=self._timestamp())
        if "generateName" in metadata:
            metadata.setdefault("name", metadata["generateName"][:58] + metadata["uid"][:5])
        if kind.generation:
            metadata["generation"] = 1
        if kind.status and kind.name != "Node":
            obj.pop("status", None)
        if kind.namespaced and _terminating(self.get(NAMESPACE, ("", metadata["namespace"]))):
            raise ApiError(403, "Forbidden", f"namespace {metadata['namespace']} is terminating")
        self._admission.admit(kind, obj, None)
        if key_of(obj) in self._store.objects(kind.resource):
            message = f'{kind.resource} "{metadata["name"]}" already exists'
            raise ApiError(409, "AlreadyExists", message)
        return self._save(kind, obj)

    def update(self, kind: Kind, old: Json, body: Json, *, status: bool) -> Json:
        _check_preconditions(old, body["metadata"])
        # Built-in kinds take metadata through their status subresource; custom ones do not.
        if status:
            metadata = (old if kind.custom else body)["metadata"]
            body = {**old, "metadata": metadata, "status": body.get("status")}
        elif kind.status:
            body = {**body, "status": old.get("status")}
        obj = {**clone(body), "apiVersion": old["apiVersion"], "kind": kind.name}
        metadata = obj["metadata"]
        for field in _SERVER_FIELDS:
            metadata.pop(field, None)
            if field in old["metadata"]:
                metadata[field] = old["metadata"][field]
        self._admission.admit(kind, obj, old)
        added = set(metadata.get("finalizers", ())) - set(old["metadata"].get("finalizers", ()))
        if added and _terminating(old):
            raise invalid("metadata.finalizers", "none can be added while the object is deleted")
        if obj == old:
            return old
        if kind.generation and _intent(kind, obj) != _intent(kind, old):
            metadata["generation"] += 1
        if _terminating(obj) and self._is_free(kind, obj):
            self._remove(kind, old)
            return obj
        return self._save(kind, obj)

    def bind(self, kind: Kind, pod: Json, node: str) -> None:
        if pod["spec"].get("nodeName"):
            raise ApiError(409, "Conflict", "the pod is already assigned to a node")
        self._save(kind, {**pod, "spec": {**pod["spec"], "nodeName": node}})

    def delete(self, kind: Kind, old: Json, options: Json) -> Json:
        _check_preconditions(old, options.get("preconditions", {}))
        grace = 0
        if kind.name == "Pod" and old["spec"].get("nodeName"):
            usual = old["spec"]["terminationGracePeriodSeconds"]
            grace = int(options.get("gracePeriodSeconds", usual))
        if _terminating(old) and grace >= old["metadata"]["deletionGracePeriodSeconds"]:
            return old
        obj = with_metadata(
            old, deletionTimestamp=self._timestamp(grace), deletionGracePeriodSeconds=grace
        )
        if self._is_free(kind, obj):
            self._remove(kind, old)
            return old
        if kind.generation and not _terminating(old):
            obj["metadata"]["generation"] += 1
        if kind is NAMESPACE:
            obj["status"] = {"phase": "Terminating"}
        obj = self._save(kind, obj)
        for inner_kind, key in self._contents(kind, obj):
            self._delete_if_present(inner_kind, key)
        return obj

    def _save(self, kind: Kind, obj: Json) -> Json:
        if kind is CRD:
            self.kinds.update({(each.api_version, each.plural): each for each in defined_by(obj)})
        for owner in obj["metadata"].get("ownerReferences", ()):
            self._dependents[owner["uid"]][kind, key_of(obj)] = None
        return self._store.put(kind.resource, obj)

    def _remove(self, kind: Kind, obj: Json) -> None:
        self._store.remove(kind.resource, key_of(obj))
        if kind is CRD:
            for each in defined_by(obj):
                del self.kinds[each.api_version, each.plural]
                self._store.end_subscriptions(each.resource)
        uid = obj["metadata"]["uid"]
        for dependent_kind, key in self._dependents.pop(uid, ()):
            dependent = self._store.objects(dependent_kind.resource).get(key)
            owners = dependent["metadata"].get("ownerReferences", ()) if dependent else ()
            if [owner["uid"] for owner in owners] == [uid]:
                self._delete_if_present(dependent_kind, key)
        for outer_kind, name in ((NAMESPACE, key_of(obj)[0]), (CRD, kind.resource)):
            outer = self._store.objects(outer_kind.resource).get(("", name))
            if outer and _terminating(outer) and self._is_free(outer_kind, outer):
                self._remove(outer_kind, outer)

    def _delete_if_present(self, kind: Kind, key: Key) -> None:
        if obj := self._store.objects(kind.resource).get(key):
            self.delete(kind, obj, {})

    def _is_free(self, kind: Kind, obj: Json) -> bool:
        """Whether nothing holds back an object that is marked for deletion."""
        metadata = obj["metadata"]
        held = metadata.get("finalizers") or metadata["deletionGracePeriodSeconds"]
        return not held and not self._contents(kind, obj)

    def _contents(self, kind: Kind, obj: Json) -> list[tuple[Kind, Key]]:
        """The objects that must go before a namespace or a definition can."""
        if kind is not NAMESPACE and kind is not CRD:
            return []
        name = obj["metadata"]["name"]
        return [
            (inner, key)
            for inner in self.kinds.values()
            for key in self._store.objects(inner.resource)
            if name == (key[0] if kind is NAMESPACE else inner.resource)
        ]

    def _timestamp(self, ahead: float = 0) -> str:
        return datetime.fromtimestamp(self._clock() + ahead, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _terminating(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def _intent(kind: Kind, obj: Json) -> Json:
    """The part of an object whose changes count as a new generation."""
    return {**obj, "metadata": None, **({"status": None} if kind.status else {})}


def _check_preconditions(old: Json, expected: Json) -> None:
    for field in ("uid", "resourceVersion"):
        if expected.get(field) and expected[field] != old["metadata"][field]:
            raise ApiError(409, "Conflict", f"the object has been modified: its {field} differs")
