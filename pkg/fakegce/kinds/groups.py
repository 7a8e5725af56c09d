"""Network endpoint groups and instance groups, and their members."""

from collections import Counter
from collections.abc import Iterable, Sequence
from ipaddress import ip_address, ip_network

from fakegce import errors
from fakegce.errors import ApiError, Json
from fakegce.kinds import networks
from fakegce.links import Ref, parse, references
from fakegce.operations import Change, Draining
from fakegce.request import Request, check, check_choice, check_name, check_range, check_size, fill
from fakegce.store import Endpoint, Member, Record, Store


def build_endpoint_group(request: Request, body: Json, old: Json | None) -> None:
    fill(body, networkEndpointType="GCE_VM_IP_PORT")
    types = ("GCE_VM_IP_PORT", "GCE_VM_IP")
    check_choice("networkEndpointType", body["networkEndpointType"], types)
    networks.place(request, body)


def build_instance_group(request: Request, body: Json, old: Json | None) -> None:
    body.pop("network", None)
    body.pop("subnetwork", None)
    _check_named_ports(body)


def set_named_ports(request: Request, body: Json) -> None:
    if request.body.get("fingerprint", body["fingerprint"]) != body["fingerprint"]:
        raise errors.stale_fingerprint()
    body["namedPorts"] = request.body.get("namedPorts", [])
    _check_named_ports(body)


def instance_ref(group: Ref, name: str) -> Ref:
    return Ref(group.project, group.scope, "instances", name)


def placement(store: Store, group: Record) -> Json:
    """The network and subnetwork of an instance group, which are those of its members."""
    for endpoint in group.members:
        interface = store[instance_ref(group.ref, endpoint.instance)].body["networkInterfaces"][0]
        return {field: interface[field] for field in ("network", "subnetwork")}
    return {}


def attach(request: Request, group: Record) -> Change:
    quirks = request.store.quirks
    if quirks.refuse_parallel_attaches and group.member_calls[request.method]:
        raise errors.not_ready(group.ref)
    endpoints = []
    for entry in _batch(request):
        instance = _use_instance(request, "networkEndpoints.instance", entry.get("instance"))
        interface = instance.body["networkInterfaces"][0]
        ip = entry.get("ipAddress", interface["networkIP"])
        why = (
            f"Specified IP address {ip} doesn't belong to the (sub)network "
            f"{parse(group.body['subnetwork']).name} or to the instance {instance.ref.name}."
        )
        owned = interface["subnetwork"] == group.body["subnetwork"] and _has_ip(interface, ip)
        check(owned, "networkEndpoints.ipAddress", ip, why)
        endpoint = Endpoint(instance.ref.name, ip, _port(group, entry))
        repeated = quirks.refuse_repeated_endpoints and _is_member(group, endpoint)
        check(not repeated, "networkEndpoints", ip, "The endpoint is already attached.")
        endpoints.append(endpoint)
    size = len(group.members) + len(set(endpoints).difference(group.members))
    check(size <= 10_000, "networkEndpoints", size, "A group has at most 10000 endpoints.")
    for service in () if quirks.endpoint_in_two_groups else request.store.users(group.ref):
        # While the service is being updated, either version may be the one that stays.
        for version in (request.store[service].body, request.store[service].latest):
            used = [request.store[ref] for ref in references(version.get("backends", []))]
            if group in used:
                _check_absent(endpoints, (each for each in used if each is not group))
    return _join(request.store, group, endpoints)


def detach(request: Request, group: Record) -> Change:
    endpoints = []
    for entry in _batch(request):
        name = _instance_name(request, "networkEndpoints.instance", entry.get("instance"))
        instance = request.store.get(instance_ref(group.ref, name))
        primary = instance.body["networkInterfaces"][0]["networkIP"] if instance else ""
        endpoint = Endpoint(name, entry.get("ipAddress", primary), _port(group, entry))
        absent = request.store.quirks.refuse_repeated_endpoints and endpoint not in group.members
        check(not absent, "networkEndpoints", endpoint.ip, "The endpoint is not attached.")
        endpoints.append(endpoint)
    return _leave(request.store, group, endpoints)


def add_instances(request: Request, group: Record) -> Change:
    subnetwork = placement(request.store, group).get("subnetwork")
    endpoints = []
    for link in _instance_links(request):
        instance = _use_instance(request, "instances.instance", link)
        own = instance.body["networkInterfaces"][0]["subnetwork"]
        if own != (subnetwork := subnetwork or own):
            message = f"The instance '{instance.ref}' is not in the subnetwork of the group."
            raise ApiError(400, "wrongSubnetwork", message)
        endpoints.append(Endpoint(instance.ref.name))
        if _is_member(group, endpoints[-1]):
            message = f"Resource '{instance.ref}' is already a member of '{group.ref}'."
            raise ApiError(400, "memberAlreadyExists", message)
    size = len(group.members) + len(endpoints)
    check(size <= 2000, "instances", size, "A group has at most 2000 instances.")
    if request.store.users(group.ref):
        check_balanced_once(request, group, endpoints)
    return _join(request.store, group, endpoints)


def remove_instances(request: Request, group: Record) -> Change:
    endpoints = []
    for link in _instance_links(request):
        instance = _use_instance(request, "instances.instance", link)
        endpoints.append(Endpoint(instance.ref.name))
        if endpoints[-1] not in group.members and request.store.quirks.refuse_removing_non_members:
            message = f"Resource '{instance.ref}' is not a member of '{group.ref}'."
            raise ApiError(400, "memberNotFound", message)
    return _leave(request.store, group, endpoints)


def check_balanced_once(
    request: Request, group: Record, endpoints: list[Endpoint], also: Sequence[Record] = ()
) -> None:
    """Refuse instances that are in another load-balanced group, or in one of `also`."""
    store = request.store
    for other in store.shelf(group.ref.project, group.ref.scope, "instanceGroups").values():
        if other is group or not (store.users(other.ref) or other in also):
            continue
        if shared := next((each for each in endpoints if each in other.members), None):
            message = (
                f"Validation failed for instance '{instance_ref(group.ref, shared.instance)}': "
                "instance may belong to at most one load-balanced instance group."
            )
            late = store.quirks.group_conflict_in_operation
            raise ApiError(400, "instanceInMultipleLoadBalancedIgs", message, late=late)


def check_endpoints_once(store: Store, used: Sequence[Record]) -> None:
    """Refuse a backend service whose groups share an IP and port, if the cloud does."""
    for position, group in enumerate(() if store.quirks.endpoint_in_two_groups else used):
        _check_absent((*group.members, *group.joining), used[:position])


def evict(store: Store, instance: Ref) -> None:
    """Take a deleted instance out of its groups."""
    for group in store.shelf(instance.project, instance.scope, "instanceGroups").values():
        group.members.pop(Endpoint(instance.name), None)
    if store.quirks.endpoints_outlive_instances:
        return
    for group in store.shelf(instance.project, instance.scope, "networkEndpointGroups").values():
        for endpoint in [each for each in group.members if each.instance == instance.name]:
            del group.members[endpoint]


def _check_absent(endpoints: Iterable[Endpoint], others: Iterable[Record]) -> None:
    sockets = {(each.ip, each.port) for each in endpoints}
    for other in others:
        for _, ip, port in (*other.members, *other.joining):
            if (ip, port) in sockets:
                why = f"The backend service also has the endpoint in '{other.ref}'."
                raise errors.invalid("networkEndpoints", f"{ip}:{port}", why)


def _check_named_ports(body: Json) -> None:
    for named in body.get("namedPorts", ()):
        check_name("namedPorts.name", named.get("name"))
        check_range("namedPorts.port", named.get("port"), 1, 65535)


def _batch(request: Request) -> list[Json]:
    entries: list[Json] = request.body.get("networkEndpoints", [])
    if not entries:
        raise errors.required("networkEndpoints")
    check(len(entries) <= 500, "networkEndpoints", len(entries), "At most 500 in one call.")
    return entries


def _instance_links(request: Request) -> list[str]:
    links = [entry.get("instance") for entry in request.body.get("instances", ())]
    if not links:
        raise errors.required("instances")
    check_size("instances", links, 1000)
    for link in links:
        request.parse("instances.instance", link, "instances")
    return links


def _instance_name(request: Request, field: str, link: str | None) -> str:
    if link and "/" not in link:
        return link
    ref = request.parse(field, link, "instances")
    check(ref.scope == request.ref.scope, field, link, "Must be in the zone of the group.")
    return ref.name


def _use_instance(request: Request, field: str, link: str | None) -> Record:
    ref = instance_ref(request.ref, _instance_name(request, field, link))
    if request.ref.kind == "networkEndpointGroups":
        check(request.find(ref, "use"), field, link, "There is no such instance in the zone.")
    return request.use(field, ref.link, "instances")


def _has_ip(interface: Json, ip: str) -> bool:
    ranges = (ip_network(alias["ipCidrRange"]) for alias in interface.get("aliasIpRanges", ()))
    return ip == interface["networkIP"] or any(ip_address(ip) in each for each in ranges)


def _port(group: Record, entry: Json) -> int:
    if group.body["networkEndpointType"] == "GCE_VM_IP":
        return 0
    port: int = entry.get("port") or group.body.get("defaultPort", 0)
    check_range("networkEndpoints.port", port, 1, 65535)
    return port


def _is_member(group: Record, endpoint: Endpoint) -> bool:
    return endpoint in group.members and not group.members[endpoint].draining


def _join(store: Store, group: Record, endpoints: list[Endpoint]) -> Change:
    group.joining.update(endpoints)

    def end() -> None:
        group.joining -= Counter(endpoints)

    def commit() -> None:
        end()
        for endpoint in endpoints:
            alive = store.get(instance_ref(group.ref, endpoint.instance))
            if alive and not _is_member(group, endpoint):
                group.members[endpoint] = Member(store.now + store.delays.health)

    return Change(commit, end)


def _leave(store: Store, group: Record, endpoints: list[Endpoint]) -> Change:
    def commit() -> Draining:
        for endpoint in group.members.keys() & endpoints:
            group.members[endpoint].draining = True
        timeouts = (
            store[service].body.get("connectionDraining", {}).get("drainingTimeoutSec", 0)
            for service in store.users(group.ref)
        )
        return Draining(min(max(timeouts, default=0), store.delays.draining), finish)

    def finish() -> None:
        for endpoint in group.members.keys() & endpoints:
            if group.members[endpoint].draining:
                del group.members[endpoint]

    return Change(commit)
