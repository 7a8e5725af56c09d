"""Addresses and forwarding rules: who has which IP and port."""

from ipaddress import ip_address, ip_network

from fakegce import errors
from fakegce.catalog import collection_of
from fakegce.errors import ApiError, Json
from fakegce.kinds import chains, networks
from fakegce.links import parse
from fakegce.request import Request, check, check_choice, check_unchanged, fill
from fakegce.store import Record

# Both are reserved for benchmarking, so nothing real has them.
_EXTERNAL_RANGES = {"IPV4": "198.18.0.0/15", "IPV6": "2001:2::/48"}
_PROXIES = ("targetHttpProxies", "targetHttpsProxies")
_SCHEMES = {
    "global": ("EXTERNAL", "EXTERNAL_MANAGED"),
    "regions": ("EXTERNAL_MANAGED", "INTERNAL_MANAGED"),
}
_FIXED = ("IPAddress", "IPProtocol", "portRange", "network", "subnetwork", "description")


def build_address(request: Request, body: Json, old: Json | None) -> None:
    fill(body, description="")
    _build_common(request, body)
    kind = body.get("addressType", "EXTERNAL")
    check_choice("addressType", kind, ("EXTERNAL", "INTERNAL"))
    if internal := kind == "INTERNAL":
        check(request.ref.region, "addressType", kind, "An internal address is regional.")
        request.authorize(request.ref, "compute.addresses.createInternal")
        purposes = ("GCE_ENDPOINT", "SHARED_LOADBALANCER_VIP")
        check_choice("purpose", body.setdefault("purpose", "GCE_ENDPOINT"), purposes)
        pool = networks.use_subnetwork(request, body).body["ipCidrRange"]
    else:
        for field in ("purpose", "subnetwork"):
            check(field not in body, field, body.get(field), "Only for internal addresses.")
        pool = _EXTERNAL_RANGES[body.get("ipVersion", "IPV4")]
        if request.store.quirks.echo_defaults:
            fill(body, addressType=kind)
    if not (ip := body.get("address")):
        body["address"] = networks.free_ip(request.store, pool)
    elif holders := request.store.holders(ip):
        _check_promotion(request, holders, body, internal)
    elif internal:
        _check_in_subnet("address", ip, pool)
    else:
        check(request.by_hand, "address", ip, "The IP address is not allocated to the project.")


def build_rule(request: Request, body: Json, old: Json | None) -> None:
    if old:
        check_unchanged(body, old, *_FIXED, "loadBalancingScheme", "networkTier", "target")
        return
    fill(body, description="", IPProtocol="TCP", loadBalancingScheme="EXTERNAL")
    _build_common(request, body)
    scheme = body["loadBalancingScheme"]
    if "backendService" in body:
        service = request.use_sibling("backendService", body["backendService"], "backendServices")
        check_choice("loadBalancingScheme", scheme, (service.body["loadBalancingScheme"],))
        body["backendService"] = service.ref.link
    else:
        check_choice("loadBalancingScheme", scheme, _SCHEMES[request.ref.level])
        check_choice("IPProtocol", body["IPProtocol"], ("TCP",))
        ports = networks.port_span("portRange", body.get("portRange", ""))
        check(len(ports) == 1, "portRange", body["portRange"], "Exactly one port is needed.")
        body["portRange"] = f"{ports[0]}-{ports[0]}"
        _use_target(request, body, body.get("target"), *_PROXIES)
    pool = _build_placement(request, body)
    if body.get("IPAddress"):
        _claim_ip(request, body, pool)
    else:
        body["IPAddress"] = networks.free_ip(request.store, pool)


def set_target(request: Request, body: Json) -> None:
    _use_target(request, body, request.body.get("target"), parse(body["target"]).kind)


def set_labels(request: Request, body: Json) -> None:
    if "labelFingerprint" not in request.body:
        raise errors.required("labelFingerprint")
    if request.body["labelFingerprint"] != body.get("labelFingerprint"):
        raise errors.stale_fingerprint()
    body["labels"] = request.body.get("labels", {})
    body["labelFingerprint"] = request.store.new_fingerprint()


def _build_common(request: Request, body: Json) -> None:
    body.pop("labels", None)
    body["labelFingerprint"] = request.store.new_fingerprint()
    tiers = ("PREMIUM", "STANDARD") if request.ref.region else ("PREMIUM",)
    check_choice("networkTier", body.setdefault("networkTier", "PREMIUM"), tiers)
    check_choice("ipVersion", body.get("ipVersion", "IPV4"), _EXTERNAL_RANGES)


def _is_internal(rule: Json) -> bool:
    return bool(rule["loadBalancingScheme"].startswith("INTERNAL"))


def _conflict(field: str, ip: str, internal: bool) -> ApiError:
    if internal:
        message = f"IP '{ip}' is already being used by another resource."
        return ApiError(409, "ipInUseByAnotherResource", message, late=True)
    why = "Specified IP address is in-use and would result in a conflict."
    return errors.invalid(field, ip, why)


def _check_in_subnet(field: str, ip: str, cidr: str) -> None:
    check(ip_address(ip) in ip_network(cidr), field, ip, "It is outside the subnetwork.")


def _check_promotion(request: Request, holders: list[Record], body: Json, internal: bool) -> None:
    ip = body["address"]
    for holder in holders:
        if holder.ref.kind != "forwardingRules":
            raise _conflict("address", ip, internal)
        alike = holder.ref.scope == request.ref.scope and _is_internal(holder.body) == internal
        check(alike, "address", ip, "The IP address is of another scope or type.")
        same_tier = holder.body.get("networkTier", "PREMIUM") == body["networkTier"]
        check(same_tier, "address", ip, "The IP address has another network tier.")


def _use_target(request: Request, body: Json, link: str | None, *kinds: str) -> None:
    proxy = request.use_sibling("target", link, *kinds)
    url_map = request.store[parse(proxy.latest["urlMap"])]
    chains.check_scheme(request.store, body["loadBalancingScheme"], url_map.latest)
    body["target"] = proxy.ref.link


def _build_placement(request: Request, body: Json) -> str:
    """Settle a rule's network, and return the range that its IP comes from."""
    proxied = request.ref.region and "target" in body
    pool = _EXTERNAL_RANGES[body.get("ipVersion", "IPV4")]
    if _is_internal(body):
        pool = networks.place(request, body).body["ipCidrRange"]
    else:
        check("subnetwork" not in body, "subnetwork", "", "Only for internal load balancing.")
        if proxied:
            networks.use_network(request, body)
        else:
            check("network" not in body, "network", "", "Not for this kind of load balancing.")
    if proxied:
        why = "An active proxy-only subnetwork is required in the same region and VPC."
        proxies = networks.proxy_range(request.store, body["network"], request.ref.region)
        check(proxies, "target", body["target"], why)
    return pool


def _claim_ip(request: Request, body: Json, pool: str) -> None:
    given, internal = body["IPAddress"], _is_internal(body)
    address = _find_address(request, given)
    ip = body["IPAddress"] = address["address"] if address else given
    if address:
        same_type = (address.get("addressType") == "INTERNAL") == internal
        check(same_type, "IPAddress", given, "The address type does not suit the scheme.")
        same_tier = address.get("networkTier", "PREMIUM") == body["networkTier"]
        check(same_tier, "IPAddress", given, "The address has another network tier.")
    shared = address and (not internal or address["purpose"] == "SHARED_LOADBALANCER_VIP")
    for other in request.store.holders(ip):
        same_port = other.body.get("portRange") == body.get("portRange")
        if other.ref.kind != "addresses" and (same_port or not shared):
            raise _conflict("IPAddress", ip, internal)
    if not address:
        check(internal, "IPAddress", ip, "The specified external IP address was not found.")
        _check_in_subnet("IPAddress", ip, pool)


def _find_address(request: Request, given: str) -> Json | None:
    """The reserved address that a rule gives by IP, name or URL."""
    try:
        ip_address(given)
    except ValueError:
        link = given if "/" in given else f"{request.ref.scope}/addresses/{given}"
    else:
        if not (reserved := request.store.holders(given, "addresses")):
            return None
        link = reserved[0].ref.link
    address = request.use_sibling("IPAddress", link, "addresses")
    if address.body.get("addressType") == "INTERNAL":
        request.authorize(address.ref, collection_of(address.ref).permission("useInternal"))
    return address.body
