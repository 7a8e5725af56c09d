"""Loading the state of a recorded project."""

from fakegce.cloud import Cloud
from fakegce.errors import Json
from fakegce.kinds.certificates import self_signed
from fakegce.links import parse
from fakegce.store import Endpoint, Member, Record
from fakegce.writes import clone, identity


def load_recording(cloud: Cloud, recording: Json) -> None:
    """Store `compute` (bodies by path) and `groupMembers` as they are, with no checks."""
    cloud.tick()
    store = cloud.store
    for path, recorded in recording["compute"].items():
        ref = parse(path, cloud.project)
        body = identity(store, ref) | ref.scope_field() | clone(recorded)
        if ref.kind == "instances":
            body.setdefault("status", "RUNNING")
        if ref.kind == "sslCertificates" and "privateKey" not in body:
            # A recording holds no keys, and the data plane needs one to serve.
            body["certificate"], body["privateKey"] = self_signed(f"{ref.name}.invalid")
        if existing := store.get(ref):
            store.remove(existing)
        record = Record(ref, body)
        store.add(record)
        store.commit(record, body)
    for path, members in recording["groupMembers"].items():
        for member in members:
            name = member["instance"].rpartition("/")[2]
            endpoint = Endpoint(name, member.get("ipAddress", ""), member.get("port", 0))
            store[parse(path, cloud.project)].members[endpoint] = Member(store.now)
