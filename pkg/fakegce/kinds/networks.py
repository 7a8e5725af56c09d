"""Networks, subnetworks, instances and firewall rules."""

import re
from ipaddress import ip_network

from fakegce import errors
from fakegce.errors import ApiError, Json
from fakegce.links import parse
from fakegce.request import (
    Request,
    check,
    check_choice,
    check_name,
    check_range,
    check_size,
    check_unchanged,
    fill,
)
from fakegce.store import Record, Store

_DEFAULT_NETWORK = "global/networks/default"
_PROXY_PURPOSES = ("REGIONAL_MANAGED_PROXY", "INTERNAL_HTTPS_LOAD_BALANCER")
_PROTOCOLS = ("tcp", "udp", "icmp", "esp", "ah", "sctp", "ipip", "all")


def build_network(request: Request, body: Json, old: Json | None) -> None:
    fill(body, autoCreateSubnetworks=False)


def build_subnetwork(request: Request, body: Json, old: Json | None) -> None:
    fill(body, purpose="PRIVATE")
    use_network(request, body, verb="updatePolicy")
    _check_cidr("ipCidrRange", body.get("ipCidrRange", ""))


def build_instance(request: Request, body: Json, old: Json | None) -> None:
    fill(body, status="RUNNING")
    if not body.get("networkInterfaces"):
        raise errors.required("networkInterfaces")
    for interface in body["networkInterfaces"]:
        subnet = place(request, interface)
        if "networkIP" not in interface:
            interface["networkIP"] = free_ip(request.store, subnet.body["ipCidrRange"])
        for alias in interface.get("aliasIpRanges", ()):
            _check_cidr("aliasIpRanges.ipCidrRange", alias["ipCidrRange"])


def build_firewall(request: Request, body: Json, old: Json | None) -> None:
    fill(body, description="", priority=1000, direction="INGRESS", disabled=False)
    fill(body, logConfig={"enable": False})
    network = use_network(request, body, verb="updatePolicy")
    local = network.ref.project == request.ref.project
    check(local, "network", body["network"], "A rule lives in the project of its network.")
    check_unchanged(body, old, "direction", "network")
    check_choice("direction", body["direction"], ("INGRESS", "EGRESS"))
    check_range("priority", body["priority"], 0, 65535)
    if body["direction"] == "INGRESS" and "sourceTags" not in body:
        fill(body, sourceRanges=["0.0.0.0/0"])
    for field in ("sourceRanges", "destinationRanges"):
        for cidr in body.get(field, ()):
            _check_cidr(field, cidr)
    mixed = "targetServiceAccounts" in body and body.keys() & {"sourceTags", "targetTags"}
    check(not mixed, "targetServiceAccounts", "", "Service accounts cannot go with tags.")
    check_size("targetTags", body.get("targetTags", ()), 70)
    for tag in body.get("targetTags", ()):
        check_name("targetTags", tag)
    one = ("allowed" in body) != ("denied" in body)
    check(one, "allowed", "", "Exactly one of allowed and denied must be set.")
    entries = body.get("allowed") or body["denied"]
    check_size("allowed.ports", [port for each in entries for port in each.get("ports", ())], 100)
    for entry in entries:
        entry["IPProtocol"] = entry.get("IPProtocol", "").lower()
        check_choice("allowed.IPProtocol", entry["IPProtocol"], _PROTOCOLS)
        for ports in entry.get("ports", ()):
            port_span("allowed.ports", ports)


def port_span(field: str, text: str) -> range:
    """The ports of "80" or "80-90"."""
    match = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
    check(span and span[0] > 0 and span[-1] < 65536, field, text, "Invalid port range.")
    return span


def use_network(request: Request, body: Json, verb: str = "use") -> Record:
    network = request.use("network", body.get("network", _DEFAULT_NETWORK), "networks", verb=verb)
    body["network"] = network.ref.link
    return network


def use_subnetwork(request: Request, body: Json) -> Record:
    link = body.get("subnetwork")
    subnet = request.use("subnetwork", link, "subnetworks")
    check(subnet.ref.region == request.ref.region, "subnetwork", link, "It is in another region.")
    ordinary = subnet.body["purpose"] not in _PROXY_PURPOSES
    check(ordinary, "subnetwork", link, "It is reserved for proxies.")
    body["subnetwork"] = subnet.ref.link
    return subnet


def place(request: Request, body: Json) -> Record:
    """Resolve the `network` and `subnetwork` of a body, and return the subnetwork."""
    network = use_network(request, body)
    if network.body.get("autoCreateSubnetworks"):
        automatic = network.ref._replace(scope=f"regions/{request.ref.region}", kind="subnetworks")
        fill(body, subnetwork=automatic.link)
    check("subnetwork" in body, "subnetwork", "", "A custom-mode network needs a subnetwork.")
    subnet = use_subnetwork(request, body)
    inside = subnet.body["network"] == network.ref.link
    check(inside, "subnetwork", body["subnetwork"], "It is in another network.")
    return subnet


def proxy_range(store: Store, network: str, region: str) -> str | None:
    """The range of the active proxy-only subnet, if there is one."""
    for subnet in store.shelf(parse(network).project, f"regions/{region}", "subnetworks").values():
        body = subnet.body
        active = body["purpose"] in _PROXY_PURPOSES and body.get("role") == "ACTIVE"
        if active and body["network"] == network:
            return str(body["ipCidrRange"])
    return None


def free_ip(store: Store, cidr: str) -> str:
    """The next unused IP, so that one which was released does not come back by luck."""
    pool = ip_network(cidr)
    for _ in range(pool.num_addresses):
        # From the top down, away from the low addresses that tests give their nodes.
        ip = str(pool[-2 - store.ip_serial(cidr) % (pool.num_addresses - 4)])
        if not store.holders(ip):
            return ip
    raise ApiError(400, "ipSpaceExhausted", f"The IP space of {cidr} is exhausted.", late=True)


def _check_cidr(field: str, cidr: str) -> None:
    try:
        ip_network(cidr, strict=False)
    except ValueError:
        raise errors.invalid(field, cidr, "Must be a CIDR address range.") from None
