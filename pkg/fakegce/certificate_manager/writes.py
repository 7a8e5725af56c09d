"""Writes: check one, reserve what it needs, and return the change for its operation to finish."""

import re
from collections.abc import Callable
from typing import NamedTuple

from fakegce.certificate_manager import kinds, status
from fakegce.certificate_manager.status import require
from fakegce.certificate_manager.views import timestamp
from fakegce.errors import Json
from fakegce.links import ENTRIES, Ref
from fakegce.operations import Change
from fakegce.request import Request
from fakegce.store import Record, Store
from fakegce.writes import well_typed


class _Kind(NamedTuple):
    build: Callable[[Request, Json, Json], None]
    mutable: tuple[str, ...]
    fixed: tuple[str, ...]
    output_only: tuple[str, ...]


_KINDS = {
    "certificates": _Kind(
        kinds.build_certificate,
        ("selfManaged",),
        ("scope",),
        ("pemCertificate", "sanDnsnames", "expireTime", "usedBy"),
    ),
    "certificateMaps": _Kind(kinds.build_map, (), (), ("gclbTargets",)),
    ENTRIES: _Kind(kinds.build_entry, ("certificates",), ("hostname", "matcher"), ("state",)),
}
_COMMON = ("description", "labels")
_ID = re.compile("[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?")
_LABEL_KEY = re.compile("[a-z][-_a-z0-9]{0,62}")
_LABEL_VALUE = re.compile("[-_a-z0-9]{0,63}")


def begin(request: Request, check_quota: Callable[[Ref], None] = lambda ref: None) -> Change:
    with well_typed():
        if request.method == "insert":
            return _insert(request, check_quota)
        return _change(request)


def _insert(request: Request, check_quota: Callable[[Ref], None]) -> Change:
    store, ref = request.store, request.ref
    name = ref.name.partition("/")[2] if ref.kind == ENTRIES else ref.name
    require(_ID.fullmatch(name), "name", f'the id "{name}" must match {_ID.pattern}')
    if store.get(ref):
        raise status.already_exists(ref)
    body = {"id": store.new_id(), "name": name, "createTime": timestamp(store.date())}
    record = Record(ref, _build(request, _given(request), body), busy="insert")
    check_quota(ref)
    store.add(record)

    def commit() -> None:
        serving = {"activeFrom": store.now + store.delays.activation} if ref.kind == ENTRIES else {}
        _settle(store, record, record.body | serving)

    return Change(commit, lambda: store.remove(record))


def _change(request: Request) -> Change:
    store, ref = request.store, request.ref
    if (record := store.get(ref)) is None:
        raise status.not_found(ref)
    if record.busy or request.stuck(ref):
        raise status.busy(ref)
    old = record.body
    if request.method == "delete":
        _check_unused(store, ref)
        record.busy = "delete"
        return Change(lambda: store.remove(record), lambda: _settle(store, record, old))
    draft = _build(request, _masked(request), dict(old))
    record.busy = request.method
    store.stage(record, draft)
    return Change(lambda: _settle(store, record, draft), lambda: _settle(store, record, old))


def _settle(store: Store, record: Record, body: Json) -> None:
    record.busy = ""
    store.commit(record, body)


def _check_unused(store: Store, ref: Ref) -> None:
    for user in store.users(ref):
        if ref.kind == "certificates":
            what = "certificate that is referenced by a CertificateMapEntry or other resources"
        elif user.kind == ENTRIES:
            what = "certificate map that has entries"
        else:
            what = "certificate map that is referenced by a target proxy"
        raise status.in_use(f"can't delete {what}", user)


def _camel(field: str) -> str:
    return re.sub("_([a-z])", lambda found: found[1].upper(), field)


def _given(request: Request) -> Json:
    kind = _KINDS[request.ref.kind]
    known = (*_COMMON, *kind.mutable, *kind.fixed, *kind.output_only)
    given = {_camel(field): value for field, value in request.body.items()}
    for field in given:
        why = f'Invalid JSON payload received. Unknown name "{field}": Cannot find field.'
        require(field in (*known, "name", "createTime", "updateTime"), field, why)
    return given


def _masked(request: Request) -> Json:
    """The fields that a patch sets. One that only the mask names is cleared."""
    given, mask = _given(request), request.params.get("updateMask", "")
    require(mask or request.by_hand, "updateMask", "updateMask is required")
    paths = [_camel(path) for path in mask.split(",")] if mask else list(given)
    mutable = (*_COMMON, *_KINDS[request.ref.kind].mutable)
    if refused := [path for path in paths if path not in mutable]:
        why = f"paths not permitted to be updated: {','.join(refused)}"
        raise status.bad_request("updateMask", why, "Validation failed")
    return {path: given.get(path) for path in paths}


def _build(request: Request, given: Json, body: Json) -> Json:
    body |= {field: given[field] for field in _COMMON if field in given}
    labels = body.get("labels") or {}
    require(len(labels) <= 64, "labels", "a resource has at most 64 labels")
    for key, value in labels.items():
        valid = _LABEL_KEY.fullmatch(key) and _LABEL_VALUE.fullmatch(value)
        require(valid, "labels", f'invalid label "{key}": "{value}"')
    fits = len(body.get("description") or "") <= 1024
    require(fits, "description", "a description has at most 1024 characters")
    _KINDS[request.ref.kind].build(request, given, body)
    body["updateTime"] = timestamp(request.store.date())
    return {field: value for field, value in body.items() if value}
