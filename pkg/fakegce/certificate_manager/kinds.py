"""What each kind takes and refuses. A `build` function puts the given fields into a stored body."""

import re

from fakegce.certificate_manager import status
from fakegce.certificate_manager.status import require
from fakegce.errors import Json
from fakegce.kinds import certificates
from fakegce.links import ENTRIES, Ref
from fakegce.request import Request

ENUMS = {
    "scope": ("DEFAULT", "EDGE_CACHE", "ALL_REGIONS", "CLIENT_AUTH"),
    "matcher": ("MATCHER_UNSPECIFIED", "PRIMARY"),
    "state": ("SERVING_STATE_UNSPECIFIED", "ACTIVE", "PENDING"),
}
_HOSTNAME = re.compile(r"(\*\.)?(?!-)[-a-z0-9]{1,63}(?<!-)(\.(?!-)[-a-z0-9]{1,63}(?<!-))*")
_MOST_USES = 100


def slot(certificate_map: Ref, hostname: str) -> str:
    """The place of an entry in its map. That of the primary entry has no hostname."""
    return f"{certificate_map} {hostname}"


def build_certificate(request: Request, given: Json, body: Json) -> None:
    if request.method == "insert":
        body["scope"] = _enum(given, "scope")
        suits = body["scope"] == "DEFAULT" or not request.ref.region
        require(suits, "scope", "a regional certificate has the default scope")
    elif "selfManaged" not in given:
        return
    pems = given.get("selfManaged") or {}
    for field in ("pemCertificate", "pemPrivateKey"):
        require(pems.get(field), f"selfManaged.{field}", f"selfManaged.{field} is required")
    body |= {"certificate": pems["pemCertificate"], "privateKey": pems["pemPrivateKey"]}
    certificates.read_pair(request, body, certificates.ALL_KEYS)
    for user in request.store.users(request.ref):
        _check_cover(request.ref, body, request.store[user].latest.get("hostname"))


def build_map(request: Request, given: Json, body: Json) -> None:
    require(not request.ref.region, "parent", "certificate maps are global")


def build_entry(request: Request, given: Json, body: Json) -> None:
    if request.method == "insert":
        _place_entry(request, given, body)
    elif "certificates" not in given:
        return
    names = given.get("certificates") or []
    require(1 <= len(names) <= 4, "certificates", "an entry has 1 to 4 certificates")
    links = [_use_certificate(request, name, body.get("hostname")).link for name in names]
    require(len(set(links)) == len(links), "certificates", "a certificate is listed twice")
    body["certificates"] = links


def _enum(given: Json, field: str) -> str:
    """An enum's name, whether it came as that or as a number."""
    value, names = given.get(field) or 0, ENUMS[field]
    require(value in (*names, *range(len(names))), field, f"invalid value {value!r} for {field}")
    return value if isinstance(value, str) else names[value]


def _place_entry(request: Request, given: Json, body: Json) -> None:
    store, holder = request.store, request.ref.holder
    if (record := store.get(holder)) is None:
        raise status.not_found(holder)
    if record.busy in ("insert", "delete") or request.stuck(holder):
        raise status.busy(holder)
    hostname, primary = given.get("hostname") or "", _enum(given, "matcher") == "PRIMARY"
    require(bool(hostname) != primary, "hostname", "set either hostname or matcher")
    valid = primary or (len(hostname) <= 253 and _HOSTNAME.fullmatch(hostname))
    require(valid, "hostname", f'invalid hostname "{hostname}"')
    body |= {"matcher": "PRIMARY"} if primary else {"hostname": hostname}
    body |= {"certificateMap": holder.link, "slot": slot(holder, hostname)}
    if store.holders(body["slot"]):
        taken = "a primary entry" if primary else f'an entry for the hostname "{hostname}"'
        raise status.bad_request("hostname", f"the certificate map already has {taken}")


def _use_certificate(request: Request, name: str, hostname: str | None) -> Ref:
    store, why = request.store, f'invalid certificate name "{name}"'
    written = re.fullmatch("projects/[^/]+/locations/global/certificates/[^/]+", name)
    require(written or request.by_hand, "certificates", why)
    ref = request.parse("certificates", name, "certificates")
    require((ref.project, ref.scope) == (request.ref.project, "global"), "certificates", why)
    if store.get(ref) is None:
        raise status.not_found(ref)
    body = request.use("certificates", name, "certificates").latest
    require(body["scope"] == "DEFAULT", "certificates", f'certificate "{ref}" has another scope')
    _check_cover(ref, body, hostname)
    uses = sum(user.kind == ENTRIES and user != request.ref for user in store.users(ref))
    why = f"certificate can't be used more than {_MOST_USES} times"
    require(uses < _MOST_USES, "certificates", why)
    return ref


def _check_cover(ref: Ref, certificate: Json, hostname: str | None) -> None:
    if hostname:
        names = certificate["subjectAlternativeNames"]
        covered = any(each in names for each in certificates.names_for(hostname))
        why = f'certificate "{ref}" does not cover map entry hostname "{hostname}"'
        require(covered, "certificates", why)
