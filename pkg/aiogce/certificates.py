"""Makes Certificate Manager look like Compute, so that all above a transport knows one dialect."""

import re
from collections.abc import Callable
from typing import NamedTuple

from aiogce.links import canonical
from aiogce.refs import CERTIFICATE_MANAGER_KINDS, CERTIFICATE_OPERATIONS, GLOBAL, Json, Ref
from aiogce.replies import fits
from aiogce.statuses import STATUS, failure, refusal

_PAGE_SIZE = 1000
_KINDS = {kind: kind for kind in CERTIFICATE_MANAGER_KINDS} | {"operations": CERTIFICATE_OPERATIONS}
_RESOURCE = {
    "name!": str,
    "certificates": [str],
    "usedBy": [{"name": str}],
    "gclbTargets": [{"targetHttpsProxy": str}],
}
_OPERATION = {
    "name!": str,
    "done": bool,
    "metadata": {"createTime": str, "endTime": str},
    "error": STATUS | {"code": int},
}


class Call(NamedTuple):
    """A call as `Transport.send` is given it, with the query and body that the API takes."""

    ref: Ref
    method: str
    options: Json
    fields: Json | None

    @classmethod
    def of(cls, collection: str, method: str, params: Json, body: Json | None) -> "Call | None":
        """None for a call to another API."""
        if collection not in _KINDS:
            return None
        scope = f"regions/{params['region']}" if "region" in params else GLOBAL
        ref = Ref(params["project"], scope, _KINDS[collection], params.get("name", ""))
        options = {name: value for name, value in params.items() if name not in ref.params}
        return cls(ref, method, options, body)

    @property
    def query(self) -> Json:
        if mask := self.options.get("updateMask"):
            return {"updateMask": re.sub("_(.)", lambda found: found[1].upper(), mask)}
        return {"pageSize": _PAGE_SIZE} | self.options if self.method == "list" else self.options

    @property
    def body(self) -> Json | None:
        if self.method not in ("insert", "patch"):
            return None
        body = {k: v for k, v in (self.fields or {}).items() if k not in ("name", "selfLink")}
        if links := body.get("certificates"):
            body["certificates"] = [ref.path if (ref := Ref.parse(e)) else e for e in links]
        return body

    def answer(self, status: int, reply: Json) -> tuple[int, Json]:
        """The API's reply as Compute would give it. Raises OSError if it is garbled."""
        if status >= 400:
            known = fits(reply, {"error!": STATUS})
            return status, {"error": refusal(reply["error"])} if known else {}
        if self.method == "list":
            return status, self._page(reply)
        if self.method == "get" and self.ref.kind != CERTIFICATE_OPERATIONS:
            return status, self._resource(reply)
        return status, _operation(reply)

    def _page(self, reply: Json) -> Json:
        _require(fits(reply, {self.ref.kind: list, "nextPageToken": str, "unreachable": list}))
        page: Json = {"items": [*map(self._resource, reply.get(self.ref.kind, ()))]}
        if token := reply.get("nextPageToken"):
            page["nextPageToken"] = token
        if reply.get("unreachable"):
            page["warning"] = {"code": "UNREACHABLE"}
        return page

    def _resource(self, reply: Json) -> Json:
        _require(fits(reply, _RESOURCE))
        project = self.ref.project
        ref = Ref.parse(reply["name"])
        if ref is None or ref.kind != self.ref.kind:
            raise OSError("its reply names no resource of the kind")
        resource = reply | {"name": ref.name, "selfLink": ref._replace(project=project).link}
        if links := reply.get("certificates"):
            resource["certificates"] = [canonical(link, project) for link in links]
        for users, field in (("usedBy", "name"), ("gclbTargets", "targetHttpsProxy")):
            if users in reply:
                resource[users] = [
                    user | {field: canonical(user[field], project)} if field in user else user
                    for user in reply[users]
                ]
        return resource


def translated(
    send: Callable[[str, str, Json, Json | None], tuple[int, Json]],
    collection: str,
    method: str,
    params: Json,
    body: Json | None,
) -> tuple[int, Json]:
    """Make any call through a function that takes and gives each API's own JSON."""
    call = Call.of(collection, method, params, body)
    if call is None:
        return send(collection, method, params, body)
    return call.answer(*send(collection, method, call.ref.params | call.query, call.body))


def _operation(reply: Json) -> Json:
    _require(fits(reply, _OPERATION))
    times = reply.get("metadata", {})
    operation = {
        "name": reply["name"].rpartition("/")[2],
        "status": "DONE" if reply.get("done") else "RUNNING",
        "insertTime": times.get("createTime", ""),
        "endTime": times.get("endTime", ""),
    }
    if "error" in reply:
        operation["httpErrorStatusCode"], operation["error"] = failure(reply["error"])
    return operation


def _require(whole: bool) -> None:
    if not whole:
        raise OSError("its reply is malformed")
