"""What a person does with kubectl, against any transport."""

import asyncio
import json
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Unpack

from fakekube.kinds import BUILT_IN, CRD, Kind, defined_by
from fakekube.patching import clone
from fakekube.store import Key, key_of
from fakekube.transport import (
    MERGE_PATCH,
    STRATEGIC_PATCH,
    ApiError,
    Json,
    RequestOptions,
    Transport,
)

Objects = list[Json]


class Admin:
    """Kinds go by name ("Ingress"), objects by "name" in `default` or by "namespace/name".

    Results are the caller's own copies, without null fields. A refusal raises ApiError.
    """

    def __init__(self, api: Transport) -> None:
        self.api = api
        self._kinds = {kind.name: kind for kind in BUILT_IN}
        self._applied: dict[str, str] = {}

    async def create(self, manifest: Json) -> Json:
        kind = await self._kind(manifest["kind"], manifest.get("apiVersion"))
        path = kind.path(manifest["metadata"].get("namespace", "default"))
        created = await self._call("POST", path, body=manifest)
        if kind is CRD:
            await self._until_served(defined_by(created)[0])
        return created

    async def apply(self, manifest: Json) -> Json:
        """Create or update, like `kubectl apply`.

        Fields that the previous apply set and this one does not are removed; fields that others
        set, such as finalizers and annotations, stay.
        """
        kind = await self._kind(manifest["kind"], manifest.get("apiVersion"))
        metadata = manifest["metadata"]
        path = kind.path(metadata.get("namespace", "default"), metadata["name"])
        previous = json.loads(self._applied.get(path, "{}"))
        try:
            patch = _with_removals(previous, manifest)
            result = await self._call("PATCH", path, body=patch, content_type=MERGE_PATCH)
        except ApiError as refusal:
            if refusal.code != 404:
                raise
            result = await self.create(manifest)
        self._applied[path] = json.dumps(manifest)
        return result

    async def get(self, kind: str, ref: str) -> Json:
        return await self._call("GET", await self._path(kind, ref))

    async def find(self, kind: str, ref: str) -> Json | None:
        """Like `get`, but None for an object that does not exist."""
        try:
            return await self.get(kind, ref)
        except ApiError as refusal:
            if refusal.code != 404:
                raise
            return None

    async def list(
        self, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> Objects:
        found = await self._kind(kind)
        query = {"labelSelector": labels, "fieldSelector": fields}
        reply = await self._call("GET", found.path(namespace), query=query)
        return [{"apiVersion": found.api_version, "kind": kind, **item} for item in reply["items"]]

    async def patch(
        self, kind: str, ref: str, patch: Json, *, status: bool = False, strategic: bool = False
    ) -> Json:
        """Send a merge patch, in which None removes a field."""
        path = await self._path(kind, ref) + ("/status" if status else "")
        content_type = STRATEGIC_PATCH if strategic else MERGE_PATCH
        return await self._call("PATCH", path, body=patch, content_type=content_type)

    async def delete(self, kind: str, ref: str, *, now: bool = False, force: bool = False) -> None:
        """Ask for deletion. `now` skips a pod's grace period; `force` skips finalizers too."""
        path = await self._path(kind, ref)
        await self._call("DELETE", path, body={"gracePeriodSeconds": 0} if now or force else {})
        if force:
            # Strip finalizers after the DELETE, or a running controller would put its own back.
            patch = {"metadata": {"finalizers": None}}
            code, reply = await self.api.request(
                "PATCH", path, body=patch, content_type=MERGE_PATCH
            )
            if code not in (200, 404):
                raise ApiError.from_reply(code, reply)

    async def bind(self, ref: str, node: str) -> None:
        """Assign a pod to a node, as the scheduler does."""
        body = {"metadata": {"name": ref.rpartition("/")[2]}, "target": {"name": node}}
        await self._call("POST", await self._path("Pod", ref) + "/binding", body=body)

    async def events(self, kind: str, ref: str) -> Objects:
        """The Events about an object, and about earlier objects of its name, oldest first."""
        namespace, _, name = ref.rpartition("/")
        fields = f"involvedObject.kind={kind},involvedObject.name={name}"
        events = await self.list("Event", namespace or "default", fields=fields)
        return sorted(events, key=lambda event: int(event["metadata"]["resourceVersion"]))

    async def follow(
        self, kind: str, on_change: Callable[[Json | None, Json | None], None]
    ) -> None:
        """Call `on_change(old, new)` for each object and each change to one, until cancelled."""
        path = (await self._kind(kind)).path()
        known: dict[Key, Json] = {}

        def note(key: Key, new: Json | None) -> None:
            old = known.pop(key, None)
            if new:
                known[key] = new
            on_change(old, new)

        while True:
            with suppress(OSError, ApiError):
                listing = await self._call("GET", path)
                current = {key_of(obj): obj for obj in listing["items"]}
                for key in known | current:
                    note(key, current.get(key))
                query = {"resourceVersion": listing["metadata"]["resourceVersion"]}
                async with aclosing(self.api.stream(path, query=query)) as events:
                    async for event in events:
                        if event["type"] == "ERROR":
                            break
                        obj = clone(event["object"])
                        note(key_of(obj), None if event["type"] == "DELETED" else obj)
            await asyncio.sleep(0.5)

    async def _kind(self, name: str, api_version: str | None = None) -> Kind:
        known = self._kinds.get(name)
        if known and api_version in (None, known.api_version):
            return known
        for crd in await self.list(CRD.name):
            for kind in defined_by(crd):
                self._kinds.setdefault(kind.name, kind)
                if kind.name == name and api_version in (None, kind.api_version):
                    return kind
        raise ApiError(404, "NotFound", f"no such kind: {api_version or ''} {name}")

    async def _path(self, kind: str, ref: str) -> str:
        namespace, _, name = ref.rpartition("/")
        return (await self._kind(kind)).path(namespace or "default", name)

    async def _until_served(self, kind: Kind) -> None:
        async with asyncio.timeout(30):
            while True:
                code, _ = await self.api.request("GET", kind.path())
                if code == 200:
                    return
                await asyncio.sleep(0.05)

    async def _call(self, method: str, path: str, **options: Unpack[RequestOptions]) -> Json:
        code, reply = await self.api.request(method, path, **options)
        if code >= 400:
            raise ApiError.from_reply(code, reply)
        return clone(reply)


def _with_removals(previous: Json, manifest: Json) -> Json:
    """A merge patch that sets `manifest` and removes what only `previous` had."""
    patch = dict(manifest)
    for key, before in previous.items():
        # Controllers write annotations and labels too, so remove our keys and never the whole map.
        now = manifest.get(key, {} if key in ("annotations", "labels") else None)
        if isinstance(before, dict) and isinstance(now, dict):
            now = _with_removals(before, now)
        patch[key] = now
    return patch
