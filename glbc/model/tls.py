"""Weighs the certificates that an Ingress names against those that it is serving."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from aiogce.refs import Json, Ref
from glbc.model.diagnostics import Diagnostic, annotation_field, quote
from glbc.model.inputs import annotations
from glbc.model.inputs.certificates import Leaf, read_leaf
from glbc.model.member import Frontend, TlsSource
from glbc.model.records import record_of
from kubeloop.api import Key

SITE_DOWN = "HTTP redirects to HTTPS, so the site is down until the Secret holds a certificate"


@dataclass
class Review:
    # For each TLS source, the served certificates that stay because it is unfit to replace them.
    kept: dict[str, list[Ref]] = field(default_factory=dict)
    withheld: set[str] = field(default_factory=set)  # the sources not to serve at all
    lapsed: set[Ref] = field(default_factory=set)  # served, invalid now, and hiding a valid one
    diagnostics: list[Diagnostic] = field(default_factory=list)
    dead_end: bool = False  # HTTP redirects to a port on which nothing listens.

    def amend(self, diagnostic: Diagnostic) -> Diagnostic:
        """Add to an unusable Secret's diagnostic that the site is down, if it is."""
        if self.dead_end and diagnostic.reason == "InvalidCertificate":
            return replace(diagnostic, message=f"{diagnostic.message}. {SITE_DOWN}")
        return diagnostic


def origin(ref: Ref, certificate: Json) -> str:
    """The Secret that a certificate came from, or else its own name."""
    return str(record_of(certificate).get("secret", ref.name))


def review(
    ingress: Key,
    asked: Frontend,
    spare: Sequence[Ref],
    resource: Callable[[Ref | None], Json],
    now: datetime,
) -> Review:
    """`spare` are the served certificates that are not the current one of any TLS source."""

    def leaf_of(ref: Ref | None) -> Leaf | None:
        return read_leaf(resource(ref).get("certificate", ""))

    def covered_by(leaf: Leaf | None) -> set[str]:
        return set(filter(leaf.covers, hosts)) if leaf and not leaf.lapse(now) else set()

    # Under a wildcard host, each name in a spare certificate counts as a host that is served.
    names = {name for leaf in filter(None, map(leaf_of, spare)) for name in leaf.names}
    hosts = asked.hosts | {name for name in names if f"*.{name.partition('.')[2]}" in asked.hosts}

    result = Review()
    leaves = {
        each: each.pair.leaf if each.pair else leaf_of(each.shared)
        for each in asked.tls
        if each.pair or (each.shared and resource(each.shared))
    }
    covered = {host for leaf in leaves.values() for host in covered_by(leaf)}
    sources = {each.name for each in asked.tls}
    standing = (leaf_of(ref) for ref in spare if origin(ref, resource(ref)) in sources)
    valid = [each for each in (*leaves.values(), *standing) if each and not each.lapse(now)]

    def hides_valid(leaf: Leaf | None) -> bool:
        """Whether an invalid certificate hides a valid one: Google picks by name alone."""
        return bool(leaf and leaf.lapse(now) and any(map(leaf.overlaps, valid)))

    result.lapsed = {ref for ref in spare if hides_valid(leaf_of(ref))}
    for source, leaf in leaves.items():
        lapse, lost = leaf.lapse(now) if leaf else None, set[str]()
        for ref in spare:
            old, came_from = leaf_of(ref), origin(ref, resource(ref))
            if old is None or old.lapse(now):
                continue
            # A source that covers no host, or shares a name with `old`, may be its renamed source.
            heir = not (leaf and covered_by(leaf)) or not old.names.isdisjoint(leaf.names)
            if came_from == source.name or (heir and came_from not in sources):
                if (needed := covered_by(old) - covered) or (lapse and not covered_by(old)):
                    result.kept.setdefault(source.name, []).append(ref)
                    lost |= needed
        if leaf is None:  # Google issues a managed certificate only once it is on the proxy.
            continue
        stays = source.name in result.kept or hides_valid(leaf)
        if not any(each.shared for each in asked.tls):
            lost |= set(source.hosts) - covered
        if stays and lapse:
            result.withheld.add(source.name)
        if lapse or lost:
            result.diagnostics.append(unfit(ingress, source, lapse, lost, stays))
    certified = leaves or spare or any(each.shared for each in asked.tls)
    # The redirect stays, since its author asked for no plain HTTP. A Warning says the site is down.
    result.dead_end = bool(asked.allow_http and asked.redirect and not certified)
    if result.dead_end and not asked.tls:
        message = (
            "HTTP redirects to HTTPS, which has no certificate, so the site is down until it has "
            "one; add spec.tls, or turn off redirectToHttps"
        )
        place = annotation_field(annotations.FRONTEND_CONFIG)
        result.diagnostics.append(
            Diagnostic("RedirectWithoutTls", "Ingress", ingress, place, message, True)
        )
    return result


def unfit(
    ingress: Key, source: TlsSource, lapse: str | None, lost: set[str], stays: bool
) -> Diagnostic:
    fault = lapse or f"is not for {', '.join(map(quote, sorted(lost)[:5]))}"
    effect = "the one in service stays while it is valid" if stays else "clients will refuse it"
    remedy = "renew it" if lapse else "issue it for that host too, or take the host out"
    if source.pair:
        kind, key, place = "Secret", Key(ingress.namespace, source.name), "data[tls.crt]"
    else:
        kind, key, place = "Ingress", ingress, annotation_field(annotations.PRE_SHARED)
    message = f"certificate {quote(source.name)} {fault}, so {effect}; {remedy}"
    return Diagnostic("InvalidCertificate", kind, key, place, message, True)
