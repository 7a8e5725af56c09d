"""Lists the resources of a Stack that was built against an empty project."""

from collections.abc import Iterator
from dataclasses import dataclass

from aiogce.refs import Ref
from glbc.diagnose.plan.manifests import UNASSIGNED
from glbc.model.kinds import CERTIFICATES, FORWARDING_RULES, HTTPS_PROXIES, URL_MAPS
from glbc.model.member import Backend, Member
from glbc.model.records import Owner
from glbc.model.stack.values import Require, Stack

_YOURS = "yours; it must exist"


@dataclass(frozen=True)
class Planned:
    scope: str
    kind: str
    name: str
    detail: str


def describe(member: Member, stack: Stack) -> Iterator[Planned]:
    """List every resource of the Stack. One that this module does not know gets no detail."""
    asked, names = member.frontend, member.claim.identity.frontend(member.key)
    policy = asked.settings and asked.settings.ssl_policy
    details = {
        (FORWARDING_RULES.name, names.http_rule): "port 80",
        (FORWARDING_RULES.name, names.https_rule): "port 443",
        (URL_MAPS.name, names.redirect_map): "redirects HTTP to HTTPS",
        (HTTPS_PROXIES.name, names.https_proxy): f"SSL policy {policy}" if policy else "",
    }
    for source in asked.tls:
        name = names.certificate(source.pair.content_hash if source.pair else "HASH")
        details.setdefault((CERTIFICATES.name, name), f"from Secret {source.name}")
    forms = (
        form for each in (*member.backends.values(), *stack.stand_ins) for form in each.forms()
    )
    backends = {each.ref.name: each for each in forms}
    details |= {(ref.kind, ref.name): text for b in backends.values() for ref, text in _details(b)}
    # The certificates are shown after the proxy that serves them, and the URL map last.
    rank = {(CERTIFICATES.name, ref.name): 1 for ref in stack.resources() if ref in CERTIFICATES}
    rank[URL_MAPS.name, names.url_map] = 2
    for ref, step in sorted(stack.resources().items(), key=lambda each: rank.get(each[0][2:], 0)):
        detail = details.get((ref.kind, ref.name), _YOURS if isinstance(step, Require) else "")
        name, node_port = (
            ref.name,
            backends[ref.name].service.node_port if ref.name in backends else 0,
        )
        if node_port >= UNASSIGNED:
            name = name.replace(f"-{node_port}-", "-NODEPORT-", 1)
            detail = detail.replace(f"port {node_port}", "the node port")
        yield Planned(ref.scope, ref.kind, name, detail)


def _details(backend: Backend) -> Iterator[tuple[Ref, str]]:
    service, check = backend.service, backend.health_check
    facts = [str(Owner("Service", backend.key, service.service_port)), service.protocol]
    facts += ["IAP"] * backend.protection.iap
    if policy := backend.protection.security_policy:
        facts.append(f"Cloud Armor policy {policy}")
    empty = "answers for the 404 Service, if the cluster has none"
    yield backend.ref, empty if service.is_empty else ", ".join(facts)
    if check and (write := check.next_write({})):
        yield check.ref, check.source(write.after)
    yield from ((group, "one in each zone") for group in service.groups)
