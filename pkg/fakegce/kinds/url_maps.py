"""URL maps."""

import json
import re

from fakegce import errors
from fakegce.errors import Json
from fakegce.kinds import chains, header_actions, route_rules
from fakegce.links import parse
from fakegce.request import Request, check, check_choice, check_name, check_size, check_unique, fill

REDIRECT_STATUSES = {
    "MOVED_PERMANENTLY_DEFAULT": 301,
    "FOUND": 302,
    "SEE_OTHER": 303,
    "TEMPORARY_REDIRECT": 307,
    "PERMANENT_REDIRECT": 308,
}
_HOST = re.compile(r"(\*|(\*[-.])?[-a-z0-9]+(\.[-a-z0-9]+)*)(:\d+)?")
_PATH = re.compile(r"/[^*?#\s]*(?:(?<=/)\*)?")


def build(request: Request, body: Json, old: Json | None) -> None:
    matchers, host_rules = body.get("pathMatchers", []), body.get("hostRules", [])
    holders = _build_action(request, body, "", default=True)
    for matcher in matchers:
        holders += _build_matcher(request, matcher)
    _check_hosts(request, host_rules, [matcher["name"] for matcher in matchers])

    links = dict.fromkeys(holder[field] for holder, field in holders)
    services = [request.use_sibling("service", link, "backendServices") for link in links]
    for holder, field in holders:
        holder[field] = parse(holder[field], request.ref.project).link
    check_size("services", services, 2500)
    for service in services:
        proxied = service.body["protocol"].startswith("HTTP")
        check(proxied, "service", service.ref, "The backend service does not speak HTTP.")

    schemes = {service.body["loadBalancingScheme"] for service in services}
    for field in ("hostRules", "pathMatchers"):
        check_size(field, body.get(field, ()), 2000 if "INTERNAL_MANAGED" in schemes else 1000)
    classic = "EXTERNAL" in schemes
    size, limit = _size(body), 64 * 1024 if classic else 1024 * 1024
    if size > limit:
        raise errors.too_large("urlMap", limit, size, "byte(s)")
    # The scheme is inferred from the services, and a map with none is judged as classic.
    route_rules.check_scheme(matchers, classic or not schemes, bool(request.ref.region))
    header_actions.check_map(body, classic)
    for proxy in request.store.users(request.ref):
        chains.check_proxy(request.store, proxy, body)


def _size(body: Json) -> int:
    # Google does not say what it measures. Compact JSON is the cautious reading.
    return len(json.dumps(body, separators=(",", ":")))


def _check_hosts(request: Request, host_rules: list[Json], matchers: list[str]) -> None:
    check_unique("pathMatchers.name", matchers)
    known = set(matchers)
    for rule in host_rules:
        name = rule.get("pathMatcher")
        check(name in known, "hostRules.pathMatcher", name, "There is no such path matcher.")
        if "hosts" not in rule:
            raise errors.required("hostRules.hosts")
        check_size("hostRules.hosts", rule["hosts"], 1000)
        for host in rule["hosts"]:
            check(_HOST.fullmatch(host), "hostRules.hosts", host, "Invalid host pattern.")
    check_unique("hostRules.hosts", [host for rule in host_rules for host in rule["hosts"]])
    unused = sorted(known.difference(rule["pathMatcher"] for rule in host_rules))
    if request.store.quirks.refuse_unused_matchers:
        check(not unused, "pathMatchers", unused, "No host rule refers to the path matcher.")


def _build_matcher(request: Request, matcher: Json) -> list[tuple[Json, str]]:
    check_name("pathMatchers.name", matcher.get("name"))
    path_rules, routes = matcher.get("pathRules", []), matcher.get("routeRules", [])
    why = "A path matcher has pathRules or routeRules, not both."
    check(not (path_rules and routes), "pathMatchers", matcher["name"], why)
    check_size("pathMatchers.pathRules", path_rules, 1000)
    check_size("pathMatchers.routeRules", routes, 1000)
    if not all("paths" in rule for rule in path_rules):
        raise errors.required("pathMatchers.pathRules.paths")
    paths = [path for rule in path_rules for path in rule["paths"]]
    check(len(paths) <= 1000, "pathMatchers.pathRules", len(paths), "At most 1000 paths in all.")
    check_unique("pathMatchers.pathRules.paths", paths)
    for path in paths:
        valid = len(path) <= 1024 and _PATH.fullmatch(path)
        check(valid, "pathMatchers.pathRules.paths", path, "Invalid path pattern.")
    route_rules.build(request, routes)
    holders = _build_action(request, matcher, "pathMatchers.", default=True)
    for rule in path_rules + routes:
        holders += _build_action(request, rule, "pathMatchers.rules.", default=False)
    return holders


def _build_action(
    request: Request, holder: Json, where: str, *, default: bool
) -> list[tuple[Json, str]]:
    """Check that a map, matcher or rule does one thing; return where it names services."""
    service, redirect, action = (
        ("defaultService", "defaultUrlRedirect", "defaultRouteAction")
        if default
        else ("service", "urlRedirect", "routeAction")
    )
    weighted = holder.get(action, {}).get("weightedBackendServices", [])
    actions = (service in holder) + (redirect in holder) + bool(weighted)
    why = f"Set exactly one of {service}, {redirect} and weighted backend services."
    check(actions == 1, where + service, holder.get(service, ""), why)
    if redirect in holder:
        code = holder[redirect].get("redirectResponseCode", "MOVED_PERMANENTLY_DEFAULT")
        check_choice(f"{where}{redirect}.redirectResponseCode", code, REDIRECT_STATUSES)
        if request.store.quirks.echo_defaults:
            fill(holder[redirect], redirectResponseCode=code, stripQuery=False)
    if service in holder:
        return [(holder, service)]
    return [(each, "backendService") for each in weighted]
