"""Makes, fills and collects groups, and keeps a ServiceNetworkEndpointGroup for each name."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from fakekube import Json
from glbc.sim.mirror import Mirror, is_terminating, owner_reference
from glbc.sim.neg_controller.actor import FAILURES, Actor, Refused
from glbc.sim.neg_controller.clock import timestamp
from glbc.sim.neg_controller.members import SUBNET, Member, members_of
from glbc.sim.neg_controller.names import Names, compact, described
from glbc.sim.neg_controller.wants import Want
from glbc.sim.objects import manifest, ref_of

SVCNEG = "ServiceNetworkEndpointGroup"
SERVICE_NAME = "networking.gke.io/service-name"
SERVICE_PORT = "networking.gke.io/service-port"

_FINALIZER = "networking.gke.io/neg-finalizer"
_BATCH = 500


def path_of(zone: str, name: str) -> str:
    return f"zones/{zone}/networkEndpointGroups/{name}"


class Groups:
    def __init__(self, actor: Actor, mirror: Mirror, names: Names) -> None:
        self._actor = actor
        self._cloud = actor.cloud
        self._mirror = mirror
        self._names = names

    async def sync(self, service: Json, want: Want, zones: list[str]) -> None:
        """A failure in one zone does not hold up the others, and is raised at the end."""
        obj = await self._ensure_object(service, want)
        groups: dict[str, Json] = {}
        unmade: list[Exception] = []
        for zone in sorted({*zones, *_listed_zones(obj)}):
            with _noting(unmade):
                if zone in zones or self._cloud.hand.get(path_of(zone, want.name)):
                    groups[zone] = self._ensure_group(service, want, zone)
        errors = list(unmade)
        with _noting(errors):
            if (members := members_of(self._mirror, service, want)) is not None:
                for zone in groups:
                    here = {each for each, at in members.items() if at == zone and at in zones}
                    with _noting(errors):
                        self._fill(path_of(zone, want.name), here)
        listed = [_entry(group, zone in zones) for zone, group in groups.items()]
        conditions = [
            _condition("Initialized", "NegInitialization", unmade),
            _condition("Synced", "NegSync", errors),
        ]
        await self._report(obj, listed, conditions)
        if errors:
            raise errors[0]

    async def collect(self, obj: Json) -> None:
        """Delete an unwanted object's groups, and then the object, unless a group is left."""
        metadata, labels = obj["metadata"], obj["metadata"].get("labels", {})
        expected = self._names.description(
            metadata["namespace"], labels.get(SERVICE_NAME, ""), labels.get(SERVICE_PORT, "")
        )
        paths = _listed_paths(obj) or [path_of(z, metadata["name"]) for z in self._cloud.zones]
        errors: list[Exception] = []
        for path in paths:
            group = self._cloud.hand.get(path)
            if group and expected.items() <= (described(group) or {}).items():
                with _noting(errors):
                    self._actor.call(path, "delete")
        if errors:
            await self._actor.tell(SVCNEG, obj, "NegCRError", str(errors[0]))
            return
        if _FINALIZER in (finalizers := metadata.get("finalizers", ())):
            others = [each for each in finalizers if each != _FINALIZER]
            await self._actor.patch(SVCNEG, obj, {"metadata": {"finalizers": others}})
        if not is_terminating(obj):
            await self._actor.delete(SVCNEG, obj)

    async def _ensure_object(self, service: Json, want: Want) -> Json:
        ref = f"{service['metadata']['namespace']}/{want.name}"
        labels = {
            "networking.gke.io/managed-by": "neg-controller",
            SERVICE_NAME: service["metadata"]["name"],
            SERVICE_PORT: str(want.port),
        }
        owners = [{**owner_reference("v1", "Service", service), "blockOwnerDeletion": False}]
        obj = await self._actor.kube.find(SVCNEG, ref)
        if not obj:
            obj = manifest("networking.gke.io/v1beta1", SVCNEG, ref, labels=labels, spec={})
            obj["metadata"].update(ownerReferences=owners, finalizers=[_FINALIZER])
            return await self._actor.create(obj)
        metadata = obj["metadata"]
        present = metadata.get("labels", {})
        if any(present.get(key, value) != value for key, value in labels.items()):
            raise Refused(f"the name {want.name} is taken by the object {ref_of(obj)}")
        wanted = {
            "labels": present | labels,
            "ownerReferences": owners,
            "finalizers": list(dict.fromkeys([*metadata.get("finalizers", ()), _FINALIZER])),
        }
        if is_terminating(obj) or wanted.items() <= metadata.items():
            return obj
        return await self._actor.patch(SVCNEG, obj, {"metadata": wanted})

    def _ensure_group(self, service: Json, want: Want, zone: str) -> Json:
        cloud, path, metadata = self._cloud, path_of(zone, want.name), service["metadata"]
        expected = self._names.description(metadata["namespace"], metadata["name"], want.port)
        host = f"projects/{cloud.network_project}"
        place = {
            "network": f"{host}/global/networks/default",
            "subnetwork": f"{host}/regions/{cloud.region}/subnetworks/{SUBNET}",
        }
        if group := cloud.hand.get(path):
            found = described(group)
            if want.custom if found is None else not expected.items() <= found.items():
                raise Refused(f"{path} conflicts: its description is not this Service port's")
            if all(group[field].endswith(link) for field, link in place.items()):
                return group
            self._actor.call(path, "delete")
        body = {"name": want.name, "description": compact(expected), **place}
        self._actor.call(path, "insert", {**body, "networkEndpointType": want.type})
        return cloud.hand.get(path) or {}

    def _fill(self, path: str, wanted: set[Member]) -> None:
        present = {
            (m["instance"], m["ipAddress"], m["port"]) for m in self._cloud.hand.members(path)
        }
        self._change(path, "detachNetworkEndpoints", present - wanted)
        self._change(path, "attachNetworkEndpoints", wanted - present)

    def _change(self, path: str, method: str, members: Collection[Member]) -> None:
        entries = [
            {"instance": instance, "ipAddress": ip, **({"port": port} if port else {})}
            for instance, ip, port in sorted(members)
        ]
        for start in range(0, len(entries), _BATCH):
            self._actor.call(path, method, {"networkEndpoints": entries[start : start + _BATCH]})

    async def _report(self, obj: Json, listed: list[Json], conditions: list[Json]) -> None:
        old = obj.get("status", {})
        reasons = {each.get("reason") for each in old.get("conditions", ())}
        same = reasons == {each["reason"] for each in conditions}
        if same and old.get("networkEndpointGroups", []) == listed:
            return
        stamp = timestamp(self._cloud)
        status = {
            "networkEndpointGroups": listed,
            "conditions": [{**each, "lastTransitionTime": stamp} for each in conditions],
            "lastSyncTime": stamp,
        }
        await self._actor.patch(SVCNEG, obj, {"status": status})


@contextmanager
def _noting(errors: list[Exception]) -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        errors.append(error)


def _listed_paths(obj: Json) -> list[str]:
    listed = obj.get("status", {}).get("networkEndpointGroups", ())
    links = (each.get("selfLink", "") for each in listed)
    return [link[link.index("/zones/") + 1 :] for link in links if "/zones/" in link]


def _listed_zones(obj: Json) -> list[str]:
    return [path.split("/")[1] for path in _listed_paths(obj)]


def _entry(group: Json, active: bool) -> Json:
    same = {key: group[key] for key in ("id", "selfLink", "networkEndpointType")}
    return {**same, "subnetURL": group["subnetwork"], "state": "ACTIVE" if active else "INACTIVE"}


def _condition(type: str, step: str, errors: list[Exception]) -> Json:
    return {
        "type": type,
        "status": str(not errors),
        "reason": step + ("Failed" if errors else "Successful"),
        "message": str(errors[0]) if errors else "",
    }
