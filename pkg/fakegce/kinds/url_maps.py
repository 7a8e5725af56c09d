"""URL maps."""

import json
import re
from collections.abc import Collection

from fakegce import errors
from fakegce.errors import Json
from fakegce.kinds import backend_services, chains, header_actions, route_actions, route_rules
from fakegce.kinds.balancers import Balancer, check_classic
from fakegce.kinds.route_actions import DEFAULT, RULE, Fields
from fakegce.request import (
    Request,
    check,
    check_name,
    check_size,
    check_total,
    check_unique,
    within,
)

_HOST = re.compile(r"(\*|(\*[-.])?[-a-z0-9]+(\.[-a-z0-9]+)*)(:\d+)?")
_PATH = re.compile(r"/[^*?#\s]*(?:(?<=/)\*)?")
_MOST_TESTS = {Balancer.CLASSIC: 10_000, Balancer.INTERNAL: 0}


def build(request: Request, body: Json, old: Json | None, schemes: Collection[str] = ()) -> None:
    """The type of load balancer follows from the services, and from any `schemes` given."""
    if objection := request.objection(body):
        raise objection
    balancer = Balancer.of({*schemes, *_use_services(request, body)}, request.ref.region)
    matchers = body.get("pathMatchers", [])
    _build_holder(request, body, DEFAULT, balancer)
    for index, matcher in enumerate(matchers):
        with within(f"pathMatchers[{index}]"):
            _build_matcher(request, matcher, balancer)
    if balancer is Balancer.CLASSIC:
        check_classic(body | {"pathMatchers": []})
    if balancer is Balancer.GLOBAL:
        _check_global(matchers)
    _check_hosts(request, body.get("hostRules", []), [matcher["name"] for matcher in matchers])
    _check_sizes(body, balancer)
    for scheme in schemes:
        chains.check_scheme(request.store, scheme, body)
    for proxy in request.store.users(request.ref):
        chains.check_proxy(request.store, proxy, body)


def units(body: Json) -> int:
    """A map's share of the configuration quota. Google's formula is not public."""
    total = 1 + sum(len(rule["hosts"]) for rule in body.get("hostRules", ()))
    for matcher in body.get("pathMatchers", ()):
        total += sum(len(rule["paths"]) for rule in matcher.get("pathRules", ()))
        total += 1 + len(route_rules.predicates(matcher.get("routeRules", [])))
    return total


def _use_services(request: Request, body: Json) -> set[str]:
    """Check the backend services that a map names, expand their links, and give their schemes."""
    places = []
    for holder, fields in route_actions.holders(body):
        if fields.service in holder:
            places.append((holder, fields.service))
        places += [(each, "backendService") for each in route_actions.weighted(holder, fields)]
    links = dict.fromkeys(holder.get(field) for holder, field in places)
    services = [request.use_sibling("service", link, "backendServices") for link in links]
    expanded = {link: service.ref.link for link, service in zip(links, services, strict=True)}
    for holder, field in places:
        holder[field] = expanded[holder[field]]
    check_size("services", services, 2500)
    for service in services:
        proxied = service.body["protocol"] in backend_services.HTTP
        check(proxied, "service", service.ref, "The backend service does not speak HTTP.")
    return {service.body["loadBalancingScheme"] for service in services}


def _check_sizes(body: Json, balancer: Balancer) -> None:
    for field in ("hostRules", "pathMatchers"):
        check_size(field, body.get(field, ()), 2000 if balancer is Balancer.INTERNAL else 1000)
    check_size("tests", body.get("tests", ()), _MOST_TESTS.get(balancer, 100))
    # Google does not say what it measures. Compact JSON is the cautious reading.
    size = len(json.dumps(body, separators=(",", ":")))
    if size > (limit := 64 * 1024 if balancer is Balancer.CLASSIC else 1024 * 1024):
        raise errors.too_large("urlMap", limit, size, "byte(s)")


def _check_global(matchers: list[Json]) -> None:
    """Check the rules that span a whole map, blaming the matcher that first breaks one."""
    regexes, kinds = 0, set[str]()
    for index, matcher in enumerate(matchers):
        field = f"pathMatchers[{index}]"
        regexes += route_rules.count_regexes(matcher.get("routeRules", []))
        check_total(field, "regular expressions in the URL map", regexes, 1)
        kinds |= matcher.keys() & {"pathRules", "routeRules"}
        why = "A URL map has pathRules or routeRules, not both."
        check(len(kinds) < 2, field, matcher["name"], why)


def _check_hosts(request: Request, host_rules: list[Json], matchers: list[str]) -> None:
    check_unique("pathMatchers.name", matchers)
    known = set(matchers)
    for index, rule in enumerate(host_rules):
        field, name = f"hostRules[{index}]", rule.get("pathMatcher")
        check(name in known, f"{field}.pathMatcher", name, "There is no such path matcher.")
        if "hosts" not in rule:
            raise errors.required(f"{field}.hosts")
        check_size(f"{field}.hosts", rule["hosts"], 1000)
        for host in rule["hosts"]:
            check(_HOST.fullmatch(host), f"{field}.hosts", host, "Invalid host pattern.")
    check_unique("hostRules.hosts", [host for rule in host_rules for host in rule["hosts"]])
    unused = sorted(known.difference(rule["pathMatcher"] for rule in host_rules))
    if request.store.quirks.refuse_unused_matchers:
        check(not unused, "pathMatchers", unused, "No host rule refers to the path matcher.")


def _build_matcher(request: Request, matcher: Json, balancer: Balancer) -> None:
    check_name("name", matcher.get("name"))
    path_rules, routes = matcher.get("pathRules", []), matcher.get("routeRules", [])
    why = "A path matcher has pathRules or routeRules, not both."
    check(not (path_rules and routes), "routeRules", matcher["name"], why)
    if balancer is Balancer.CLASSIC:
        check_classic(matcher)
    _check_paths(path_rules)
    route_rules.build(request, routes)
    if request.ref.region:
        check_total("routeRules", "regular expressions", route_rules.count_regexes(routes), 5)
    _build_holder(request, matcher, DEFAULT, balancer)
    for rule in path_rules + routes:
        _build_holder(request, rule, RULE, balancer)


def _check_paths(rules: list[Json]) -> None:
    for rule in rules:
        if "paths" not in rule:
            raise errors.required("pathRules.paths")
        for field in ("headerAction", "matchRules"):
            check(field not in rule, f"pathRules.{field}", "", "Not for a path rule.")
    paths = [path for rule in rules for path in rule["paths"]]
    check_total("pathRules", "paths", len(paths), 1000)
    check_unique("pathRules.paths", paths)
    for path in paths:
        valid = len(path) <= 1024 and _PATH.fullmatch(path)
        check(valid, "pathRules.paths", path, "Invalid path pattern.")


def _build_holder(request: Request, holder: Json, fields: Fields, balancer: Balancer) -> None:
    route_actions.build(request, holder, fields)
    for level in (holder, *route_actions.weighted(holder, fields)):
        if "headerAction" in level:
            header_actions.check_action(level["headerAction"], balancer)
