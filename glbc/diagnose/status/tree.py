"""One Ingress's load balancer as it stands, from forwarding rule to endpoint."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from aiogce.refs import Json, Ref
from glbc.diagnose.status.health import GroupHealth
from glbc.model.kinds import (
    BACKEND_SERVICES,
    CERTIFICATES,
    FORWARDING_RULES,
    HEALTH_CHECKS,
    HTTP_PROXIES,
    HTTPS_PROXIES,
    URL_MAPS,
    linked,
)
from glbc.model.records import NO_BACKEND, record_of
from glbc.model.resources.frontend import served_certificates
from glbc.model.resources.health_check import read_check
from glbc.model.resources.url_map import read_routes, redirect_code
from glbc.state.inventory import Inventory


@dataclass(frozen=True)
class Part:
    kind: str  # as in Compute's URLs, or "routes" or "endpoint"
    name: str
    detail: str = ""
    parts: list["Part"] = field(default_factory=list)


def build_tree(
    inventory: Inventory, owned: Mapping[Ref, Json], health: Mapping[Ref, list[GroupHealth]]
) -> list[Part]:
    """A resource with two users is expanded under the first. One with no user is a root."""
    builder = _Builder(inventory, health)
    kinds = (FORWARDING_RULES, HTTPS_PROXIES, HTTP_PROXIES, URL_MAPS)
    roots = (ref for kind in kinds for ref in owned if ref in kind)
    return [builder.part(ref) for ref in roots if ref not in builder.shown]


class _Builder:
    def __init__(self, inventory: Inventory, health: Mapping[Ref, list[GroupHealth]]) -> None:
        self.shown: set[Ref] = set()
        self._inventory = inventory
        self._health = health

    def part(self, ref: Ref) -> Part:
        resource = self._inventory.get(ref)
        if not resource or ref in self.shown:
            return Part(ref.kind, ref.name, "as above" if resource else "missing")
        self.shown.add(ref)
        used = [
            *served_certificates(resource),
            linked(resource, "target"),
            linked(resource, "urlMap"),
        ]
        parts = [self.part(each) for each in used if each]
        if ref in URL_MAPS:
            parts += self._routes(resource)
        elif ref in BACKEND_SERVICES:
            checks = filter(None, map(Ref.parse, resource.get("healthChecks", ())))
            parts += (*map(self.part, checks), *map(_group, self._health.get(ref, ())))
        return Part(ref.kind, ref.name, ", ".join(filter(None, self._facts(ref, resource))), parts)

    def _routes(self, url_map: Json) -> list[Part]:
        routes, matches = read_routes(url_map), defaultdict(list)
        items = list(routes.items()) if routes else []
        for match, target in items[1:] + items[:1]:
            matches[target].append(match.host + match.pattern or "anything else")
        return [
            Part("routes", ", ".join(each), "", [self.part(to)]) for to, each in matches.items()
        ]

    def _facts(self, ref: Ref, resource: Json) -> list[str | None]:
        match ref.kind:
            case FORWARDING_RULES.name:
                port = resource.get("portRange", "").partition("-")[0]
                return [f"{resource.get('IPAddress')}:{port}"]
            case CERTIFICATES.name:
                secret, expiry = record_of(resource).get("secret"), resource.get("expireTime")
                return [
                    secret and f"from Secret {secret}",
                    resource.get("managed", {}).get("status"),
                    expiry and f"expires {expiry[:10]}",
                ]
            case HTTPS_PROXIES.name:
                policy = linked(resource, "sslPolicy")
                return [policy and f"SSL policy {policy.name}"]
            case URL_MAPS.name:
                return [redirect_code(resource) and "redirects to HTTPS"]
            case HEALTH_CHECKS.name:
                check = read_check(resource)
                port = f"port {check['port']}" if check["port"] else "the serving port"
                return [f"{check['type']} {check['requestPath']} on {port}"]
            case BACKEND_SERVICES.name:
                owner, policy = self._inventory.owners.get(ref), linked(resource, "securityPolicy")
                return [
                    "empty, for want of a 404 Service"
                    if owner == NO_BACKEND
                    else owner and str(owner),
                    resource.get("protocol"),
                    "IAP" if resource.get("iap", {}).get("enabled") else None,
                    "CDN" if resource.get("enableCDN") else None,
                    policy and f"Cloud Armor policy {policy.name}",
                ]
        return []


def _group(health: GroupHealth) -> Part:
    group, states = health.group, health.states
    detail = f"{health.healthy} of {len(states)} healthy" if states else "empty"
    endpoints = [Part("endpoint", name, state) for name, state in states.items()]
    return Part(group.kind, group.name, f"{group.location}, {detail}", endpoints)
