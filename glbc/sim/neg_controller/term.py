"""One term as the leader: watches the cluster, and syncs what a change or a timer asks for."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from fakekube import Json
from glbc.sim import install
from glbc.sim.mirror import SERVICE_LABEL, Mirror
from glbc.sim.neg_controller.actor import FAILURES, Actor, Refused
from glbc.sim.neg_controller.gates import Gates, is_waiting
from glbc.sim.neg_controller.groups import SERVICE_NAME, SERVICE_PORT, SVCNEG, Groups
from glbc.sim.neg_controller.members import active_zones
from glbc.sim.neg_controller.names import Names, compact
from glbc.sim.neg_controller.wants import Want, annotations, backends, wants_of
from glbc.sim.objects import config_map, ref_of
from glbc.sim.world import DEFAULT_BACKEND

_STATUS = "cloud.google.com/neg-status"
_UID_MAP = "kube-system/ingress-uid"
_MIRRORED = ("Node", "Pod", "Service", "EndpointSlice")
_COLLECT_EVERY = 120.0
_RESYNC = 600.0
_LONGEST_RETRY = 30
_REACTION = 0.05
"""The pause before a round of work. It lets virtual time pass in a fight with another writer."""

# These share the queue with the refs of Services, which have no capitals.
_GATES, _COLLECT = "Gates", "Collect"


class Term:
    def __init__(self, actor: Actor, for_ingress: Callable[[], bool]) -> None:
        self._actor = actor
        self._kube = actor.kube
        self._for_ingress = for_ingress
        self._mirror = Mirror(self._changed)
        self._ingresses: dict[str, Json] = {}
        self._wanted: dict[str, list[Want]] = {}
        self._waiting: set[str] = set()
        self._queue: dict[str, None] = {}
        self._busy = asyncio.Event()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: Counter[str] = Counter()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for kind in _MIRRORED:
                    tasks.create_task(self._kube.follow(kind, partial(self._seen, kind)))
                tasks.create_task(self._kube.follow("Ingress", self._ingress_seen))
                while not await self._prepare():
                    await asyncio.sleep(_REACTION)
                tasks.create_task(self._kube.follow(SVCNEG, self._object_seen))
                self._add_later(_COLLECT, _COLLECT_EVERY)
                await self._work()
        finally:
            for timer in self._timers.values():
                timer.cancel()

    def sync_services(self) -> None:
        for service in self._mirror.all("Service"):
            self._add(ref_of(service))

    async def _prepare(self) -> bool:
        """Install the CRD and learn the names. Return whether the watches have caught up."""
        with suppress(*FAILURES):
            crd = install.definition(SVCNEG, "networking.gke.io", "v1beta1")
            if not await self._kube.find(crd["kind"], ref_of(crd)):
                await self._actor.create(crd)
            await self._kube.list(SVCNEG)
            uid = (await self._kube.get("Namespace", "kube-system"))["metadata"]["uid"]
            self._names = Names(uid, await self._cluster_uid(uid))
            self._groups = Groups(self._actor, self._mirror, self._names)
            self._gates = Gates(self._actor, self._mirror, self._wants)
            for kind in _MIRRORED:
                if not all(self._mirror.get(kind, ref_of(o)) for o in await self._kube.list(kind)):
                    return False
            return all(ref_of(each) in self._ingresses for each in await self._kube.list("Ingress"))
        return False

    async def _cluster_uid(self, kube_system_uid: str) -> str:
        stored = await self._kube.find("ConfigMap", _UID_MAP)
        if stored and "uid" in stored.get("data", {}):
            return str(stored["data"]["uid"].rpartition("--")[2])
        # ingress-gce draws a random one. This one lets a seeded test replay exactly.
        uid = hashlib.sha256(f"uid;{kube_system_uid}".encode()).hexdigest()[:16]
        for ingress in await self._kube.list("Ingress"):
            if ingress["status"]["loadBalancer"].get("ingress"):
                rule = annotations(ingress).get("ingress.kubernetes.io/forwarding-rule", "")
                uid = rule.rpartition("--")[2] if "--" in rule else ""
                break
        if stored:
            await self._actor.patch("ConfigMap", stored, {"data": {"uid": uid}})
        else:
            await self._actor.create(config_map(_UID_MAP, {"uid": uid, "provider-uid": uid}))
        return uid

    def _seen(self, kind: str, old: Json | None, new: Json | None) -> None:
        if new:
            self._mirror.put(kind, new)
        elif old:
            self._mirror.remove(kind, old)

    def _changed(self, kind: str, obj: Json) -> None:
        if kind == "Service":
            self._add(ref_of(obj))
        elif kind == "Node":
            self._add(*self._wanted)
        elif kind == "EndpointSlice":
            self._add_if_served(_labelled(obj, SERVICE_LABEL))
        else:
            self._add_if_served(*self._mirror.services_near(obj))
            if is_waiting(obj):
                self._waiting.add(ref_of(obj))
                self._add(_GATES)

    def _ingress_seen(self, old: Json | None, new: Json | None) -> None:
        if old:
            del self._ingresses[ref_of(old)]
        if new:
            self._ingresses[ref_of(new)] = new
        if self._for_ingress():
            named = (ref for each in (old, new) if each for ref, _ in backends(each))
            self._add(DEFAULT_BACKEND, *named)

    def _object_seen(self, old: Json | None, new: Json | None) -> None:
        self._add_if_served(*(_labelled(each, SERVICE_NAME) for each in (old, new) if each))

    def _add_if_served(self, *refs: str) -> None:
        self._add(*(ref for ref in refs if ref in self._wanted))

    def _add(self, *keys: str) -> None:
        for key in keys:
            self._queue[key] = None
            self._busy.set()

    def _add_later(self, key: str, delay: float | None) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if delay is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(delay, self._add, key)

    async def _work(self) -> None:
        while await self._busy.wait():
            await asyncio.sleep(_REACTION)
            keys, self._queue = self._queue, {}
            self._busy.clear()
            for key in keys:
                try:
                    delay = await self._sync(key)
                    del self._failures[key]
                except FAILURES:
                    delay = min(2 ** self._failures[key], _LONGEST_RETRY)
                    self._failures[key] += 1
                self._add_later(key, delay)

    async def _sync(self, key: str) -> float | None:
        """Return the seconds until the key next needs attention, if it will."""
        if key == _GATES:
            return await self._gates.sync(self._waiting)
        if key == _COLLECT:
            await self._collect()
            return _COLLECT_EVERY
        return await self._sync_service(key)

    def _wants(self, ref: str) -> list[Want]:
        """What a Service wants now or, while its annotation is wrong, what it wanted before."""
        with suppress(Refused):
            self._read(ref)
        return self._wanted.get(ref, [])

    def _read(self, ref: str) -> None:
        service = self._mirror.get("Service", ref)
        ingresses = self._ingresses.values() if self._for_ingress() else ()
        if wants := service and wants_of(service, ingresses, self._names):
            self._wanted[ref] = wants
        else:
            self._wanted.pop(ref, None)

    async def _sync_service(self, ref: str) -> float | None:
        service = self._mirror.get("Service", ref)
        try:
            self._read(ref)
        except Refused as error:
            await self._actor.tell("Service", service or {}, "ProcessServiceFailed", str(error))
        if not service:
            return None
        wants = self._wanted.get(ref, [])
        zones = active_zones(self._mirror) if wants else []
        await self._publish(service, wants, zones)
        failure = None
        for want in wants:
            try:
                await self._groups.sync(service, want, zones)
            except FAILURES as error:
                failure, reason = error, "SyncNetworkEndpointGroupFailed"
                await self._actor.tell("Service", service, reason, str(error))
        if failure:
            raise failure
        return _RESYNC if wants else None

    async def _publish(self, service: Json, wants: list[Want], zones: list[str]) -> None:
        names = dict(sorted((str(want.port), want.name) for want in wants))
        status = compact({"network_endpoint_groups": names, "zones": zones}) if wants else None
        if annotations(service).get(_STATUS) != status:
            patch = {"metadata": {"annotations": {_STATUS: status}}}
            reply = await self._actor.patch("Service", service, patch, status=True)
            self._mirror.put("Service", reply)

    async def _collect(self) -> None:
        for obj in await self._kube.list(SVCNEG):
            metadata, wants = obj["metadata"], self._wants(_labelled(obj, SERVICE_NAME))
            identity = metadata["name"], metadata.get("labels", {}).get(SERVICE_PORT)
            if identity not in [(want.name, str(want.port)) for want in wants]:
                with suppress(*FAILURES):
                    await self._groups.collect(obj)


def _labelled(obj: Json, label: str) -> str:
    """The ref of the Service that one of an object's labels names."""
    name = obj["metadata"].get("labels", {}).get(label, "")
    return ref_of({"metadata": {**obj["metadata"], "name": name}})
