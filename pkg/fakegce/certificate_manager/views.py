"""Resources and operations as Certificate Manager shows them."""

import math
from datetime import UTC, datetime

from fakegce.catalog import singular
from fakegce.certificate_manager import status
from fakegce.certificate_manager.kinds import ENUMS
from fakegce.errors import Json
from fakegce.links import ENTRIES, Ref, numbered, parse
from fakegce.operations import Operation
from fakegce.store import Record, Store

_TYPES = "type.googleapis.com/google.cloud.certificatemanager.v1."
_VERBS = {"insert": "create", "patch": "update", "delete": "delete"}
_SHOWN = ("description", "labels", "createTime", "updateTime", "hostname", "matcher")


def timestamp(time: datetime | str) -> str:
    moment = datetime.fromisoformat(time) if isinstance(time, str) else time
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def is_active(store: Store, entry: Json) -> bool:
    return bool(entry.get("activeFrom", math.inf) <= store.now)


def view(store: Store, record: Record) -> Json:
    ref, body = record.ref, record.body
    shown = {"name": str(ref), **{field: body.get(field) for field in _SHOWN}}
    if ref.kind == "certificates":
        shown |= {
            "pemCertificate": body["certificate"],
            "sanDnsnames": body["subjectAlternativeNames"],
            "expireTime": timestamp(body["expireTime"]),
            "scope": None if body["scope"] == "DEFAULT" else body["scope"],
            "usedBy": [{"name": _full_name(user)} for user in store.users(ref)],
        }
    elif ref.kind == ENTRIES:
        shown["certificates"] = [str(numbered(parse(link))) for link in body["certificates"]]
        shown["state"] = "ACTIVE" if is_active(store, body) else "PENDING"
    else:
        proxies = (user for user in store.users(ref) if user.kind != ENTRIES)
        shown["gclbTargets"] = [{"targetHttpsProxy": _full_name(proxy)} for proxy in proxies]
    return {field: value for field, value in shown.items() if value}


def with_enum_numbers(resource: Json) -> Json:
    return {
        field: ENUMS[field].index(value) if field in ENUMS else value
        for field, value in resource.items()
    }


def operation_view(operation: Operation, result: Json) -> Json:
    """`result` is the resource as the operation left it; empty after a deletion."""
    body, target = operation.body, operation.target
    metadata = {
        "@type": f"{_TYPES}OperationMetadata",
        "createTime": timestamp(body["insertTime"]),
        "target": str(target),
        "verb": _VERBS[body["operationType"]],
        "apiVersion": "v1",
    }
    shown = {"name": str(operation.ref), "metadata": metadata, "done": body["status"] == "DONE"}
    if not shown["done"]:
        return shown
    metadata["endTime"] = timestamp(body["endTime"])
    if operation.error:
        return shown | {"error": status.of(operation.error).operation_error()}
    if not result:
        return shown | {"response": {"@type": "type.googleapis.com/google.protobuf.Empty"}}
    kind = singular(target.kind)
    return shown | {"response": {"@type": _TYPES + kind[0].upper() + kind[1:], **result}}


def _full_name(user: Ref) -> str:
    ref = numbered(user)
    return ref.link if ref.in_certificate_manager else f"//compute.googleapis.com/{ref}"
