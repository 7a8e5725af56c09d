"""Reads a shared load balancer's merged table out of its cloud resources, and prints it."""

from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus

from aiogce.refs import Json, Ref
from glbc.diagnose.screen import Part, Screen
from glbc.model.inputs.certificates import wildcard_of
from glbc.model.kinds import BACKEND_SERVICES, HTTPS_PROXIES, MAP_ENTRIES, URL_MAPS, Kind, linked
from glbc.model.live.cloud import Cloud
from glbc.model.records import NO_BACKEND, record_of
from glbc.model.resources.backend_service import service_port_of
from glbc.model.resources.certificate_manager import PRIMARY, certificates_of, names_of, secret_of
from glbc.model.resources.frontend import served_certificates
from glbc.model.resources.route_rules import RouteRules
from glbc.model.resources.shared_map import read_table
from glbc.model.routes import HOST_DEFAULT, STAGING_HOST, Match, host_rule
from glbc.model.shared.classes import Built
from glbc.model.shared.table import Table
from kubeloop.api import Key

SERVES, REFUSES = "serve", "refuse"


@dataclass(frozen=True)
class Certificate:
    source: str  # "Secret", or the config's field: "defaultCertificate" or "certificates"
    name: str  # of the Secret, or of the certificate in Certificate Manager

    def __str__(self) -> str:
        titles = {"defaultCertificate": "class's Secret", "certificates": "class's certificate"}
        return f"{titles.get(self.source, self.source)} {self.name}"


@dataclass(frozen=True)
class SharedRoute:
    host: str  # "*" for any
    path: str  # "/a/*" takes /a too. An empty path is the host's default backend.
    service: str | None  # None: it is closed, and answers 503
    port: int | None
    ingress: str
    http: str  # what port 80 does: "serve", "refuse", or "redirect" and a status
    certificates: list[Certificate]  # A wildcard host may have one for each name under it.


@dataclass(frozen=True)
class SharedTable:
    ingress_class: str
    type: str | None  # None if nothing can be built, as the class or its config is invalid
    config: str | None
    routes: list[SharedRoute]


def read_class(name: str, cloud: Cloud) -> SharedTable | None:
    """None if the class has no URL map."""
    key, owned = Key("", name), cloud.owned_by("IngressClass", Key("", name))
    names = cloud.ownership.identity.frontend(key)

    def find(kind: Kind, name: str) -> Ref | None:
        return next((ref for ref in owned if ref in kind and ref.name == name), None)

    ref, plain = find(URL_MAPS, names.url_map), find(URL_MAPS, names.redirect_map)
    if not (ref and (built := Built.read(cloud.get(ref)))):
        return None
    table = table_of(ref, cloud.get(ref))
    http = actions(plain, cloud.get(plain)) if plain else {}
    proxy = cloud.get(find(HTTPS_PROXIES, names.https_proxy))
    certificates = _by_host(table, _served(proxy, owned, cloud), cloud)
    routes = [
        SharedRoute(
            host,
            pattern,
            *_destination(entry.backend, cloud),
            str(entry.source),
            http.get(Match(host, pattern), REFUSES),
            certificates.get(host, []),
        )
        for host in sorted(table.hosts.keys() - {STAGING_HOST}, key=_widest_last)
        for pattern, entry in table.hosts[host].items()
    ]
    return SharedTable(name, built.type.name, built.config or None, routes)


def table_of(ref: Ref, url_map: Json) -> Table:
    return read_table(url_map, _rules(ref))


def actions(ref: Ref, url_map: Json) -> dict[Match, str]:
    """What a shared URL map does with each route's requests."""
    matchers, rules = {e.get("name"): e for e in url_map.get("pathMatchers", ())}, _rules(ref)
    return {
        Match(min(hosts["hosts"], key=len), pattern): _action(rule)
        for hosts in url_map.get("hostRules", ())
        for rule in matchers.get(hosts.get("pathMatcher"), {}).get("routeRules", ())
        for pattern in rules.read([rule])
    }


def _rules(url_map: Ref) -> RouteRules:
    """To read rules, any backend in the map's scope will do for the empty one."""
    return RouteRules(BACKEND_SERVICES.beside(url_map), False)


def _action(rule: Json) -> str:
    if redirect := rule.get("urlRedirect"):
        code = HTTPStatus.__members__.get(redirect.get("redirectResponseCode", ""))
        return f"redirect {code or HTTPStatus.MOVED_PERMANENTLY}"
    return REFUSES if rule.get("routeAction", {}).get("faultInjectionPolicy") else SERVES


def _widest_last(host: str) -> tuple[bool, bool, str]:
    return host == "*", host.startswith("*"), host


def _destination(backend: Ref, cloud: Cloud) -> tuple[str | None, int | None]:
    owner = cloud.owners.get(backend)
    if owner is None:  # Only an edit by hand leads to a backend that is not glbc's.
        return backend.name, None
    if owner.key == NO_BACKEND.key:
        return None, None
    return str(owner.key), owner.port or service_port_of(cloud.get(backend)) or None


def _served(proxy: Json, owned: set[Ref], cloud: Cloud) -> dict[str, Ref]:
    """The certificate that a handshake gets for each name, and under PRIMARY for any other."""
    if linked(proxy, "certificateMap"):
        entries = (cloud.get(ref) for ref in owned if ref in MAP_ENTRIES)
        return {e.get("hostname", PRIMARY): ref for e in entries for ref in certificates_of(e)[:1]}
    listed = served_certificates(proxy)[::-1]
    return {name: ref for ref in listed for name in (PRIMARY, *names_of(cloud.get(ref)))}


def _by_host(table: Table, served: dict[str, Ref], cloud: Cloud) -> dict[str, list[Certificate]]:
    """For each host rule, the served certificates that are valid for some name that it takes."""
    found: dict[str, dict[Certificate, None]] = {}
    for name in sorted({*table.hosts, *served} - {PRIMARY}):
        covering = (name, wildcard_of(name))
        ref = next(filter(None, map(served.get, (*covering, PRIMARY))), None)
        if ref and not names_of(cloud.get(ref)).isdisjoint(covering):
            if certificate := describe_certificate(ref, cloud):
                found.setdefault(host_rule(name, table), {})[certificate] = None
    return {host: list(each) for host, each in found.items()}


def describe_certificate(ref: Ref, cloud: Cloud) -> Certificate | None:
    """None for the placeholder that a regional proxy has first."""
    if ref not in cloud.owners:
        return Certificate("certificates", ref.name)
    secret, default = secret_of(cloud.get(ref)), record_of(cloud.get(ref)).get("default")
    return secret and Certificate("defaultCertificate" if default else "Secret", str(secret))


def show(table: SharedTable, screen: Screen) -> None:
    facts = ["shared", table.type or "not built"]
    facts += [f"LoadBalancerConfig {table.config}"] if table.config else []
    screen.line((f"IngressClass {table.ingress_class}", "bold"), (f"  {', '.join(facts)}", "dim"))
    header = ("HOST", "PATH", "BACKEND", "INGRESS", "PORT 80", "CERTIFICATE")
    screen.table((list(_cells(route)) for route in table.routes), header, indent=2)
    screen.line(("Anything else answers 404." if table.routes else "No routes.", "dim"), indent=2)


def _cells(route: SharedRoute) -> Iterator[Part]:
    yield from (route.host, "(default)" if route.path == HOST_DEFAULT else route.path)
    backend = f"{route.service}:{route.port}" if route.port else route.service
    yield (backend, "green") if backend else ("503", "yellow")
    yield from (route.ingress, route.http)
    yield ", ".join(map(str, route.certificates)) or ("none", "dim")
