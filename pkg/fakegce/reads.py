"""Reads: resources, listings, operations, members and their health."""

from collections.abc import Callable, Collection, Iterable
from typing import Protocol

from fakegce import errors, listing
from fakegce.catalog import singular
from fakegce.errors import Json
from fakegce.gke import Gke
from fakegce.health import Health
from fakegce.iam import Iam
from fakegce.kinds.groups import instance_ref
from fakegce.limits import Limits
from fakegce.links import BASE
from fakegce.operations import Operations
from fakegce.request import Request, check
from fakegce.store import Record
from fakegce.validation import validate
from fakegce.views import view, visible


class Readable(Protocol):
    """The parts of the cloud that reads draw on, other than the store that a request carries."""

    project: str
    region: str
    zones: tuple[str, ...]
    scopes: tuple[str, ...]
    unreachable_zones: set[str]
    page_size: int
    gke: Gke
    health: Health
    iam: Iam
    limits: Limits
    operations: Operations


def read(cloud: Readable, request: Request) -> Json:
    match request.ref.kind, request.method:
        case "projects", "testIamPermissions":
            asked = request.body.get("permissions", ())
            granted = [each for each in asked if cloud.iam.allows(each, request.ref.project)]
            return {"permissions": granted} if granted else {}
        case "projects", _:
            return _project(cloud, request)
        case "regions" | "zones", _:
            return _read_table(cloud, request, *_places(cloud, request))
        case "clusters", _:
            ours = request.ref.project == cloud.project
            return _read_table(cloud, request, (), cloud.gke.get if ours else lambda _: None)
        case "operations", _:
            known = cloud.operations.shelf(request.ref.project, request.ref.scope)
            return _read_table(
                cloud, request, known, lambda name: known[name].body if name in known else None
            )
        case _, "list":
            held = request.store.shelf(request.ref.project, request.ref.scope, request.ref.kind)
            chosen, more = _choose(
                cloud, request, held, lambda name: visible(request.store, held.get(name))
            )
            items = [
                view(request.store, request.store[request.ref._replace(name=name)])
                for name in chosen
            ]
            return _listing(request, items, more)
        case _, "aggregatedList":
            return _aggregate(cloud, request)
        case _, "validate":
            return validate(request)
        case _, "getHealth":
            return _service_health(cloud, request)
        case _, "listInstances":
            return _instances(cloud, request)
        case _, "listNetworkEndpoints":
            return _endpoints(cloud, request)
    return view(request.store, _record(request))


def warning(code: str) -> Json:
    return {"warning": {"code": code, "message": code.replace("_", " ").capitalize() + "."}}


def _record(request: Request) -> Record:
    record = request.find(request.ref, "get")
    if record is None or visible(request.store, record) is None:
        raise errors.not_found(request.ref)
    return record


def _page(cloud: Readable, request: Request, keys: Iterable[str]) -> tuple[list[str], Json]:
    return listing.page(keys, request.params, cloud.page_size, request.store.quirks.empty_pages)


def _listing(request: Request, items: list[Json], more: Json) -> Json:
    kind = f"compute#{singular(request.ref.kind)}List"
    return {"kind": kind, **({"items": items} if items else {}), **more}


def _choose(
    cloud: Readable, request: Request, names: Collection[str], get: Callable[[str], Json | None]
) -> tuple[list[str], Json]:
    """The names on one page of a plain listing, and the field that leads to the next."""
    selected = listing.select(names, get, request.params.get("filter", ""))
    others = cloud.limits.other_operations if request.ref.kind == "operations" else 0
    _charge_filter(cloud, request, others + len(names) - len(selected))
    keys = listing.sort_keys(selected, get, request.params.get("orderBy", ""))
    chosen, more = _page(cloud, request, keys)
    return [keys[key] for key in chosen], more


def _charge_filter(cloud: Readable, request: Request, discarded: int) -> None:
    if request.params.get("filter"):
        cloud.limits.charge_filter(request.ref, discarded)


def _select(request: Request, scope: str) -> list[str]:
    store = request.store
    shelf = store.shelf(request.ref.project, scope, request.ref.kind)
    text = request.params.get("filter", "")
    return listing.select(shelf, lambda name: visible(store, shelf.get(name)), text)


def _read_table(
    cloud: Readable, request: Request, names: Collection[str], get: Callable[[str], Json | None]
) -> Json:
    """Get or list things that are not in the store."""
    if request.method == "list":
        chosen, more = _choose(cloud, request, names, get)
        return _listing(request, [body for name in chosen if (body := get(name))], more)
    if body := get(request.ref.name):
        return body
    raise errors.not_found(request.ref)


def _aggregate(cloud: Readable, request: Request) -> Json:
    store, kind = request.store, request.ref.kind
    zonal = kind in ("instances", "instanceGroups", "networkEndpointGroups")
    down = [f"zones/{zone}" for zone in sorted(cloud.unreachable_zones) if zonal]
    undated = request.params.get("apiVersion") == ""
    if down and undated and str(request.params.get("returnPartialSuccess")).lower() != "true":
        raise errors.unavailable()
    scopes = [s for s in cloud.scopes if s.startswith("zones/") == zonal and s not in down]
    keys = [f"{scope} {name}" for scope in scopes for name in _select(request, scope)]
    held = sum(len(store.shelf(request.ref.project, scope, kind)) for scope in scopes)
    _charge_filter(cloud, request, held - len(keys))
    chosen, more = _page(cloud, request, keys)
    found: Json = {}
    for scope, name in map(str.split, chosen):
        record = store[request.ref._replace(scope=scope, name=name)]
        found.setdefault(scope, {kind: []})[kind].append(view(store, record))
    items = {scope: found.get(scope, warning("NO_RESULTS_ON_PAGE")) for scope in scopes}
    page = {"kind": f"compute#{singular(kind)}AggregatedList", "items": items, **more}
    # Only the last page shows what was missed, so a client has to look at every one.
    if down and not more:
        page |= warning("PARTIAL_SUCCESS")
        if store.quirks.list_unreachables:
            base = f"{BASE}projects/{request.ref.project}/" * store.quirks.unreachables_as_urls
            page["unreachables"] = [base + scope for scope in down]
        if store.quirks.warn_in_unreachable_scope:
            items |= dict.fromkeys(down, warning("UNREACHABLE"))
    return page


def _quotas(cloud: Readable, request: Request, region: str) -> Json:
    if not request.store.quirks.report_quotas:
        return {}
    return {"quotas": cloud.limits.report(request.ref.project, region)}


def _project(cloud: Readable, request: Request) -> Json:
    project = request.ref.project
    return {
        "kind": "compute#project",
        "name": project,
        "selfLink": f"{BASE}projects/{project}",
        "defaultNetworkTier": "PREMIUM",
        **_quotas(cloud, request, ""),
    }


def _places(cloud: Readable, request: Request) -> tuple[list[str], Callable[[str], Json | None]]:
    project, kind = request.ref.project, request.ref.kind
    base = f"{BASE}projects/{project}"
    places: dict[str, Json]
    if kind == "zones":
        places = {zone: {"region": f"{base}/regions/{cloud.region}"} for zone in cloud.zones}
    else:
        zones = [f"{base}/zones/{zone}" for zone in cloud.zones]
        places = {cloud.region: {"zones": zones, **_quotas(cloud, request, cloud.region)}}
    for name, body in places.items():
        body |= {"kind": f"compute#{singular(kind)}", "name": name, "status": "UP"}
        body["selfLink"] = f"{base}/{kind}/{name}"
    return list(places), places.get


def _service_health(cloud: Readable, request: Request) -> Json:
    service, link = _record(request), request.body.get("group")
    ref = request.parse("group", link, "networkEndpointGroups", "instanceGroups")
    if (group := request.store.get(ref)) is None:
        raise errors.not_found(ref)
    check(ref in service.targets, "group", link, "It is not a backend of the service.")
    statuses = [
        {
            "instance": instance_ref(ref, target.endpoint.instance).link,
            "ipAddress": target.ip,
            "port": target.port,
            "healthState": "HEALTHY" if target.state == "HEALTHY" else "UNHEALTHY",
        }
        for target in cloud.health.targets(service, group)
        if target.state
    ]
    reply = {"kind": "compute#backendServiceGroupHealth"}
    return {**reply, "healthStatus": statuses} if statuses else reply


def _instances(cloud: Readable, request: Request) -> Json:
    group = _record(request)
    ports = {"namedPorts": group.body["namedPorts"]} if "namedPorts" in group.body else {}
    everything = request.body.get("instanceState") == "ALL"
    items = {}
    for endpoint in group.members:
        ref = instance_ref(group.ref, endpoint.instance)
        status = request.store[ref].body["status"]
        if everything or status == "RUNNING":
            items[ref.name] = {"instance": ref.link, "status": status, **ports}
    chosen, more = _page(cloud, request, items)
    return _listing(request, [items[key] for key in chosen], more)


def _endpoints(cloud: Readable, request: Request) -> Json:
    group = _record(request)
    items: dict[str, Json] = {}
    for endpoint in group.members:
        entry = {"instance": endpoint.instance, "ipAddress": endpoint.ip, "port": endpoint.port}
        items[str(endpoint)] = {"networkEndpoint": entry}
    shown = request.body.get("healthStatus") == "SHOW"
    for service in request.store.users(group.ref) if shown else ():
        for target in cloud.health.targets(request.store[service], group):
            if target.state:
                source = {"backendService": service.link}
                health = {"healthState": target.state, "backendService": source}
                items[str(target.endpoint)].setdefault("healths", []).append(health)
    chosen, more = _page(cloud, request, items)
    return _listing(request, [items[key] for key in chosen], more)
