"""Session affinity and the locality policy of a backend service."""

from fakegce.errors import Json
from fakegce.request import check, check_choice, check_range

_HASHED = ("CLIENT_IP", "GENERATED_COOKIE", "HEADER_FIELD", "HTTP_COOKIE")
_PROXIED = ("NONE", *_HASHED, "STRONG_COOKIE_AFFINITY")
_AFFINITIES = (*_PROXIED, "CLIENT_IP_PORT_PROTO", "CLIENT_IP_PROTO")
_HASHING = ("MAGLEV", "RING_HASH")
_POLICIES = ("ROUND_ROBIN", "LEAST_REQUEST", "RANDOM", *_HASHING)
_KEYS = {"HEADER_FIELD": "httpHeaderName", "HTTP_COOKIE": "httpCookie"}


def check_service(body: Json, classic: bool) -> None:
    affinity, policy = body["sessionAffinity"], body.get("localityLbPolicy")
    managed = body["loadBalancingScheme"].endswith("_MANAGED")
    check_choice("sessionAffinity", affinity, _PROXIED if managed else _AFFINITIES)
    check_range("affinityCookieTtlSec", body["affinityCookieTtlSec"], 0, 1_209_600)
    check(not (classic and policy), "localityLbPolicy", policy, "Not on a classic load balancer.")
    if not managed:
        return
    if policy:
        # Google may accept another policy and lose the affinity; refusing is the stricter.
        check_choice("localityLbPolicy", policy, _HASHING if affinity in _HASHED else _POLICIES)
    if key := _KEYS.get(affinity):
        given = body.get("consistentHash", {}).get(key)
        check(given, f"consistentHash.{key}", "", f"Must be set with {affinity}.")
    strong, field = affinity == "STRONG_COOKIE_AFFINITY", "strongSessionAffinityCookie"
    check(strong == bool(body.get(field)), field, "", "Goes together with STRONG_COOKIE_AFFINITY.")
