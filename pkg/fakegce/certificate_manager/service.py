"""The calls of Certificate Manager, and its own quotas."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from fakegce import listing
from fakegce.catalog import singular
from fakegce.certificate_manager import status, views, writes
from fakegce.errors import Json
from fakegce.links import ENTRIES, PROJECT_NUMBER, Ref
from fakegce.operations import Change, Operation, Operations
from fakegce.request import Request
from fakegce.store import Record, Store


class CertificateManager:
    def __init__(self, store: Store, operations: Operations, project: str, region: str) -> None:
        self.enabled = True
        self.calls_per_minute = 300
        """Reads, writes and polls count together."""
        self.quotas = {
            "certificates": 1000,
            "regionalCertificates": 100,
            "certificateMaps": 100,
            ENTRIES: 5000,
        }
        self._store = store
        self._operations = operations
        self._project = project
        self._scopes = ("global", f"regions/{region}")
        self._minute, self._spent = 0.0, 0
        self._results: WeakKeyDictionary[Operation, Json] = WeakKeyDictionary()

    def addressed(self, kind: str, params: Mapping[str, Any]) -> Ref:
        """What a call is about. A creation gives its id in a parameter such as `certificateId`."""
        project, location = params["project"], params.get("region", "global")
        scope = "global" if location == "global" else f"regions/{location}"
        name = params.get("name", "") + params.get(f"{singular(kind)}Id", "")
        return Ref(self._project if project == PROJECT_NUMBER else project, scope, kind, name)

    def check_place(self, ref: Ref) -> None:
        if ref.project != self._project or not self.enabled:
            raise status.disabled(ref.project)
        if ref.scope not in self._scopes:
            raise status.bad_request("parent", f"unknown location {ref.region}")

    def charge(self) -> None:
        if (minute := self._store.now // 60) != self._minute:
            self._minute, self._spent = minute, 0
        if self._spent >= self.calls_per_minute:
            raise status.rate_limited()
        self._spent += 1

    def begin(self, request: Request) -> Change:
        return writes.begin(request, self._check_room)

    def accepted(self, request: Request, operation: Operation) -> Json:
        """The reply to a write. Its operation will keep the resource as the write leaves it."""
        commit = operation.change.commit

        def commit_and_keep() -> None:
            commit()
            if record := self._store.get(request.ref):
                self._results[operation] = views.view(self._store, record)

        operation.change = replace(operation.change, commit=commit_and_keep)
        return views.operation_view(operation, {})

    def read(self, request: Request) -> Json:
        ref = request.ref
        if ref.kind == "operations":
            return self._operation(request)
        if request.method == "list":
            return self._list(request)
        if (record := self._visible(ref)) is None:
            raise status.not_found(ref)
        return _encoded(request, views.view(self._store, record))

    def _operation(self, request: Request) -> Json:
        ref = request.ref._replace(scope=request.ref.location)
        if (operation := self._operations.shelf(ref.project, ref.scope).get(ref.name)) is None:
            raise status.not_found(ref)
        return views.operation_view(operation, _encoded(request, self._results.get(operation, {})))

    def _list(self, request: Request) -> Json:
        ref, params, store = request.ref, request.params, self._store
        if ref.kind == ENTRIES and not self._visible(ref.holder):
            raise status.not_found(ref.holder)
        size = str(params.get("pageSize", 0))
        status.require(size.isdecimal(), "pageSize", f"invalid page size {size}")

        def show(name: str) -> Json:
            return views.view(store, store[ref._replace(name=name)])

        prefix = f"{ref.holder.name}/" if ref.kind == ENTRIES else ""
        names = [
            name
            for name, record in store.shelf(ref.project, ref.scope, ref.kind).items()
            if name.startswith(prefix) and self._visible(record.ref)
        ]
        if text := params.get("filter"):
            names = listing.select(names, lambda name: show(name) if name in names else None, text)
        paging, cap = {"pageToken": params.get("pageToken")}, min(int(size) or 50, 1000)
        chosen, more = listing.page(names, paging, cap, store.quirks.empty_pages)
        items = [_encoded(request, show(name)) for name in chosen]
        return {ref.kind: items, **more} if items else more

    def _visible(self, ref: Ref) -> Record | None:
        record = self._store.get(ref)
        early = record and record.busy == "insert" and not self._store.quirks.visible_during_insert
        return None if early else record

    def _check_room(self, ref: Ref) -> None:
        held = {
            scope: len(self._store.shelf(ref.project, scope, ref.kind)) for scope in self._scopes
        }
        usage = {ref.kind: sum(held.values())}
        if ref.region:
            usage["regionalCertificates"] = held[ref.scope]
        for quota, used in usage.items():
            if used >= (limit := self.quotas[quota]):
                error = status.quota_exceeded(f"Quota '{quota}' exceeded. Limit: {limit}.")
                error.late = self._store.quirks.quota_in_operation
                raise error


def _encoded(request: Request, resource: Json) -> Json:
    numbers = "enum-encoding=int" in request.params.get("$alt", "")
    return views.with_enum_numbers(resource) if numbers else resource
