"""Someone at the console: checked like any caller, but immediate and off the record."""

from collections.abc import Callable, Iterable

from fakegce import writes
from fakegce.certificate_manager import writes as certificate_writes
from fakegce.errors import Json
from fakegce.kinds.certificates import self_signed
from fakegce.links import Ref, parse
from fakegce.request import Request
from fakegce.store import Store
from fakegce.views import view
from fakegce.writes import clone

_INFRASTRUCTURE = ("networks", "subnetworks", "instances")


class Hand:
    """Paths are relative to the project, or start with `projects/`. Refusals raise ApiError.

    Those of Certificate Manager have the same form: `global/certificates/NAME`,
    `global/certificateMaps/MAP` and `global/certificateMapEntries/MAP/ENTRY`.
    """

    def __init__(
        self, store: Store, tick: Callable[[], None], project: str, network_project: str
    ) -> None:
        self._store = store
        self._tick = tick
        self._project = project
        self._network_project = network_project

    def call(self, path: str, method: str, body: Json | None = None, **params: str) -> None:
        request = Request(
            self._store, self._ref(path), method, params, clone(body or {}), by_hand=True
        )
        begin = certificate_writes.begin if request.ref.in_certificate_manager else writes.begin
        if draining := begin(request).commit():
            draining.finish()

    def create(self, path: str, body: Json | None = None) -> Json:
        self.call(path, "insert", {**(body or {}), "name": self._ref(path).name})
        return self._show(self._ref(path))

    def edit(self, path: str, patch: Json) -> Json:
        """Apply a JSON merge patch."""
        self.call(path, "patch", patch)
        return self._show(self._ref(path))

    def delete(self, path: str) -> None:
        self.call(path, "delete")

    def get(self, path: str) -> Json | None:
        ref = self._ref(path)
        return self._show(ref) if self._store.get(ref) else None

    def resources(self, kind: str | None = None) -> dict[str, Json]:
        """The resources of a kind, by path; by default all but networks and instances."""
        self._tick()
        return {
            ref.path_from(self._project): self._show(ref)
            for ref in sorted(record.ref for record in self._store)
            if (ref.kind == kind if kind else ref.kind not in _INFRASTRUCTURE)
        }

    def members(self, path: str) -> list[Json]:
        """The members of a group, without those that are draining."""
        return [
            {"instance": name, "ipAddress": ip, "port": port} if ip else {"instance": name}
            for (name, ip, port), member in self._store[self._ref(path)].members.items()
            if not member.draining
        ]

    def users(self, path: str) -> list[str]:
        return [user.path_from(self._project) for user in self._store.users(self._ref(path))]

    def add_instance(
        self,
        name: str,
        zone: str,
        ip: str | None = None,
        alias_ranges: Iterable[str] = (),
        tags: Iterable[str] = (),
        subnetwork: str = "default",
    ) -> Json:
        region = zone.rpartition("-")[0]
        subnet = self._store[
            Ref(self._network_project, f"regions/{region}", "subnetworks", subnetwork)
        ]
        interface = {
            "name": "nic0",
            "network": subnet.body["network"],
            "subnetwork": subnet.ref.link,
            "networkIP": ip,
            "aliasIpRanges": [{"ipCidrRange": each} for each in alias_ranges],
        }
        body = {"networkInterfaces": [interface], "tags": {"items": list(tags)}}
        return self.create(f"zones/{zone}/instances/{name}", body)

    def add_certificate(self, name: str, *hosts: str, region: str = "", key: str = "p256") -> Json:
        """Put a self-signed certificate in Certificate Manager."""
        certificate, private_key = self_signed(*hosts, key=key)
        pems = {"pemCertificate": certificate, "pemPrivateKey": private_key}
        scope = f"regions/{region}" if region else "global"
        return self.create(f"{scope}/certificates/{name}", {"selfManaged": pems})

    def hide_instance(self, name: str, zone: str, hidden: bool = True) -> None:
        """Keep a VM from callers of the API, as Autopilot does, or show it again."""
        self._store[self._ref(f"zones/{zone}/instances/{name}")].hidden = hidden

    def remove_instance(self, name: str, zone: str) -> None:
        self.delete(f"zones/{zone}/instances/{name}")

    def _ref(self, path: str) -> Ref:
        self._tick()
        return parse(path, self._project)

    def _show(self, ref: Ref) -> Json:
        return clone(view(self._store, self._store[ref]))
