"""The stand-in's writes, which are made only under its Lease, and are noted."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

import fakegce
from fakegce import Cloud
from fakekube import Admin, ApiError, Json
from glbc.sim.neg_controller.clock import timestamp
from glbc.sim.neg_controller.lease import Lease
from glbc.sim.objects import ref_of


class Refused(Exception):
    """Something that the controller will not do, such as to use another's group."""


FAILURES = (Refused, ApiError, fakegce.ApiError, OSError)


class Write(NamedTuple):
    verb: str
    """One of "create", "patch" and "delete" in the cluster, or the method in the cloud."""
    kind: str
    """A Kubernetes kind, or "networkEndpointGroups"."""
    target: str
    """The ref of an object, or the path of a group."""


class Actor:
    def __init__(self, kube: Admin, cloud: Cloud, lease: Lease, writes: list[Write]) -> None:
        self.kube = kube
        self.cloud = cloud
        self._lease = lease
        self._writes = writes
        self._told: set[tuple[str, str, str]] = set()

    async def create(self, obj: Json) -> Json:
        self._check()
        created = await self.kube.create(obj)
        self._writes.append(Write("create", obj["kind"], ref_of(obj)))
        return created

    async def patch(self, kind: str, obj: Json, patch: Json, *, status: bool = False) -> Json:
        """Patch an object, and never a later one of its name. A status patch is strategic."""
        self._check()
        patch = {**patch, "metadata": {**patch.get("metadata", {}), "uid": obj["metadata"]["uid"]}}
        reply = await self.kube.patch(kind, ref_of(obj), patch, status=status, strategic=status)
        self._writes.append(Write("patch", kind, ref_of(obj)))
        return reply

    async def delete(self, kind: str, obj: Json) -> None:
        self._check()
        await self.kube.delete(kind, ref_of(obj))
        self._writes.append(Write("delete", kind, ref_of(obj)))

    def call(self, path: str, method: str, body: Json | None = None) -> None:
        self._check()
        self.cloud.hand.call(path, method, body)
        self._writes.append(Write(method, "networkEndpointGroups", path))

    async def tell(
        self, kind: str, obj: Json, reason: str, message: str, type: str = "Warning"
    ) -> None:
        """Write an Event, unless it repeats an earlier one."""
        self._check()
        about = {key: obj["metadata"][key] for key in ("name", "namespace", "uid")}
        if (key := (about["uid"], reason, message)) in self._told:
            return
        self._told.add(key)
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": f"{about['name']}-", "namespace": about["namespace"]},
            "involvedObject": {"kind": kind, **about},
            "source": {
                "component": "neg-readiness-reflector" if kind == "Pod" else "neg-controller"
            },
            "lastTimestamp": timestamp(self.cloud),
            "type": type,
            "reason": reason,
            "message": message,
        }
        with suppress(ApiError, OSError):
            await self.kube.create(event)

    def _check(self) -> None:
        # A cancellation takes a few turns of the loop to arrive, and nothing may happen in them.
        if not self._lease.held:
            raise asyncio.CancelledError
