"""Builds one Ingress's frontend: certificates, URL maps, proxies and forwarding rules."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property, partial

from aiogce.refs import Json, Ref
from glbc.controllers.runtime import Context
from glbc.engine.ingress_status import Published
from glbc.model import tls
from glbc.model.identity import V1_FINALIZER, V2_FINALIZER
from glbc.model.inputs import annotations
from glbc.model.inputs.objects import Ingress
from glbc.model.kinds import linked, references
from glbc.model.member import Member, TlsSource
from glbc.model.outcomes import Sync
from glbc.model.records import Owner, Record
from glbc.model.resources.base import Resource
from glbc.model.resources.frontend import (
    Certificate,
    HttpProxy,
    HttpsProxy,
    Rule,
    served_certificates,
    suits,
)
from glbc.model.resources.url_map import UrlMap, acme_routes, read_routes, redirect_code
from glbc.model.routes import Routes
from glbc.model.stack import trespass
from glbc.model.stack.addressing import Addressing
from glbc.model.stack.destinations import BUILD_PATIENCE
from glbc.model.stack.holdings import Pruner
from glbc.model.types import EXTERNAL_MANAGED


class Frontend:
    """The work of one sync."""

    def __init__(self, context: Context, ingress: Ingress, member: Member, sync: Sync) -> None:
        self._context = context
        self._inventory = context.inventory
        self._changes = context.changes
        self._ingress = ingress
        self._type = member.claim.type
        # What ingress-gce would claim keeps Google's wildcards, which live traffic may rely on.
        self._one_label = member.claim.one_label
        self._asked = member.frontend
        self._sync = sync
        self._record = Record(context.identity, Owner("Ingress", ingress.key))
        self._ours = partial(context.inventory.get_own, self._record.owner)
        self._pruner = Pruner(context, ingress.key, ingress, sync)
        self.v1 = V2_FINALIZER not in ingress.finalizers and self._pruner.has_v1_names()
        self._names = names = context.identity.frontend(ingress.key, self.v1)
        self._rules = {
            80: self._ref("forwardingRules", names.http_rule),
            443: self._ref("forwardingRules", names.https_rule),
        }
        self._own_address = self._ref("addresses", names.http_rule)
        self._url_map = self._ref("urlMaps", names.url_map)
        self._redirect_map = self._ref("urlMaps", names.redirect_map)
        self._http_proxy = self._ref("targetHttpProxies", names.http_proxy)
        self._https_proxy = self._ref("targetHttpsProxies", names.https_proxy)
        self._keep: set[Ref] = {self._url_map}
        # Whether the Ingress's status is this load balancer's, and no other controller's.
        self._was_published = ingress.annotations.get(annotations.URL_MAP) == names.url_map
        shown = ingress.ip if self._was_published else None
        rules = tuple(self._rules.values())
        self._addressing = Addressing(
            context, member, self._record, self._own_address, rules, shown, sync
        )

    def finalizer(self, by_class_name: bool) -> str:
        if by_class_name or self._context.identity.alongside:
            return self._context.identity.mode.finalizer
        return V1_FINALIZER if self.v1 else V2_FINALIZER

    def live_routes(self) -> Routes[Ref] | None:
        """What its URL map does now, unless it was built for the other regional class."""
        routes = read_routes(self._ours(self._url_map))
        default = routes and self._inventory.get(routes.default)
        scheme = (default or {}).get("loadBalancingScheme", self._type.scheme)
        return routes if scheme == self._type.scheme or not self._type.regional else None

    def is_migrated(self) -> bool:
        """Whether it is a classic load balancer whose rules were moved to the newer scheme."""
        rules = filter(None, map(self._ours, self._rules.values()))
        schemes = {rule.get("loadBalancingScheme") for rule in rules}
        return EXTERNAL_MANAGED in schemes and not self._type.regional

    def close(self, fallback: Routes[Ref] | None) -> None:
        """Change nothing but the routes that must close, in both URL maps."""
        self._write_routes(None, fallback)
        live, redirect = self.live_routes(), self._ours(self._redirect_map)
        routed = {target for _, target in live.items()} if live else set()
        code = redirect_code(redirect)
        if live and redirect and code and references(self._redirect_map, redirect) - routed:
            want = UrlMap(self._redirect_map, self._record, code, acme_routes(live))
            self._ensure(replace(want, one_label=self._one_label))

    def _write_routes(self, routes: Routes[Ref] | None, fallback: Routes[Ref] | None) -> None:
        """Routes that must close do so even if the table that is asked for cannot be written."""
        compact = bool(fallback) and (routes is None or self._changes.is_refused(self._url_map))
        if table := fallback if compact else routes:
            want = UrlMap(self._url_map, self._record, table.default, table.hosts)
            self._ensure(replace(want, compact=compact, one_label=self._one_label))

    def apply(self, routes: Routes[Ref] | None, fallback: Routes[Ref] | None) -> Published:
        if self._type.regional and self._clear_other_class():
            return self._published(None)
        address = self._addressing.choose()
        self._keep |= self._addressing.keep
        certificates = self._certificates()
        self._write_routes(routes, fallback)
        live = self.live_routes() if self._changes.ready(self._url_map) else None

        allow_http = self._asked.allow_http
        if allow_http or (allow_http is None and self._ours(self._rules[80])):
            self._keep |= {self._http_proxy, self._rules[80]}
            url_map = self._http_map(routes or live, certificates)
            if live and url_map:
                self._serve(80, HttpProxy(self._http_proxy, self._record, url_map), address)
        if certificates:
            self._keep |= {self._https_proxy, self._rules[443], *certificates}
            settings = self._asked.settings
            policy = settings.ssl_policy if settings else None
            proxy = HttpsProxy(
                self._https_proxy, self._record, self._url_map, certificates, policy, not settings
            )
            if live:
                self._serve(443, proxy, address)

        published = self._published(address)
        if (allow_http is not False or self._asked.tls) and not self._serves(address):
            # A change of class builds the new frontend before it takes down the old.
            self._keep |= {ref for ref in self._pruner.owned if ref.scope != self._url_map.scope}
        self._pruner.prune(self._keep)
        return published

    def _ref(self, kind: str, name: str) -> Ref:
        return self._context.site.ref(self._type.regional, kind, name)

    def _ensure(self, want: Resource) -> bool:
        """True if others may refer to it, even while a change to it is pending or failing."""
        self._keep.add(want.ref)
        self._changes.ensure(want, self._sync)
        return self._changes.usable(want)

    def _clear_other_class(self) -> bool:
        """The two regional classes share their names, so one's rules must go before the other's."""
        wrong = {
            ref
            for ref in self._rules.values()
            if (rule := self._ours(ref))
            and rule.get("loadBalancingScheme", "EXTERNAL") != self._type.scheme
        }
        if (address := self._ours(self._own_address)) and not suits(address, self._type):
            wrong.add(self._own_address)
        return bool(wrong) and not self._pruner.prune(self._pruner.owned - wrong)

    @cached_property
    def review(self) -> tls.Review:
        key, now = self._ingress.key, datetime.now(UTC)
        return tls.review(key, self._asked, self._spare(), self._inventory.get, now)

    def _spare(self) -> list[Ref]:
        """The certificates in service that are no source's current one."""
        current = set(map(self._certificate_ref, self._asked.tls))
        return [each for each in self._served() if each not in current]

    def _served(self) -> tuple[Ref, ...]:
        return served_certificates(self._ours(self._https_proxy))

    def _certificates(self) -> tuple[Ref, ...]:
        """In order. Where a source is not available or not fit, what is being served stays."""
        refs = {source: self._certificate_ref(source) for source in self._asked.tls}
        served, spare, review = self._served(), self._spare(), self.review
        for diagnostic in review.diagnostics:
            self._sync.invalid(diagnostic)
        origins = {ref: tls.origin(ref, self._inventory.get(ref)) for ref in spare}
        names = {source.name for source in refs}
        chosen: list[Ref] = []
        for source, ref in refs.items():
            chosen += review.kept.get(source.name, ())
            if source.name in review.withheld:
                continue
            if ref and (self._provide(source, ref) or ref in served):
                chosen.append(ref)
            else:
                own = [each for each, origin in origins.items() if origin == source.name]
                chosen += own or [each for each, origin in origins.items() if origin not in names]
        fit = (ref for ref in chosen if ref not in review.lapsed)
        return tuple(dict.fromkeys(fit))[: self._type.most_certificates]

    def _certificate_ref(self, source: TlsSource) -> Ref | None:
        if source.pair is None:
            return source.shared
        return self._ref("sslCertificates", self._names.certificate(source.pair.content_hash))

    def _provide(self, source: TlsSource, ref: Ref) -> bool:
        if source.pair:
            return self._ensure(Certificate(ref, self._record, source.name, source.pair))
        if diagnostic := trespass.on_certificate(self._inventory, self._ingress.key, ref):
            self._sync.invalid(diagnostic)
            return False
        return self._changes.require(ref, self._sync) is None

    def _http_map(self, routes: Routes[Ref] | None, certificates: tuple[Ref, ...]) -> Ref | None:
        code = self._asked.redirect
        if code is None and self._asked.settings is None:
            code = redirect_code(self._ours(self._redirect_map))
        if code is None:
            return self._url_map
        self._keep.add(self._redirect_map)
        if routes is None:
            return None
        # An ACME challenge that is redirected to HTTPS fails until there is a certificate.
        usable = [each.pair or each.shared for each in self._asked.tls]
        issued = usable and certificates and all(usable)
        hosts = {} if issued else acme_routes(routes)
        want = UrlMap(self._redirect_map, self._record, code, hosts, one_label=self._one_label)
        ready = self._ensure(want)
        # Browsers cache a redirect, so a live site gets none to a port that is about to open.
        plain = linked(self._ours(self._http_proxy), "urlMap") == self._url_map
        opening = any(usable) and not self._changes.ready(self._rules[443])
        if plain and opening and self._sync.within(BUILD_PATIENCE, self._sync.waited("redirect")):
            return self._url_map
        return want.ref if ready else None

    def _serve(self, port: int, proxy: HttpProxy, address: Ref | None) -> None:
        if not self._ensure(proxy) or address is None:
            return
        ref, reserved = self._rules[port], self._inventory.get(address) or {}
        rule = self._ours(ref)
        if rule and rule.get("IPAddress") != reserved["address"]:
            self._pruner.replace_rule(ref, port, address)
            return
        site = self._context.site
        # Only these parts, so that a change to the rest does not restart the failure clock.
        parts: Json = {
            k: reserved[k] for k in ("address", "networkTier", "subnetwork") if k in reserved
        }
        want = Rule(ref, self._record, site, self._type, port, proxy.ref, address, parts)
        self._changes.ensure(want, self._sync, partial(self._pruner.refuse_holders, address, port))

    def _serves(self, address: Ref | None) -> bool:
        return address is not None and any(
            self._changes.ready(ref)
            and (self._ours(ref) or {}).get("IPAddress") == self._addressing.ip_of(address)
            for ref in self._keep.intersection(self._rules.values())
        )

    def _published(self, address: Ref | None) -> Published:
        shown = Published.on(self._ingress)
        owned = map(self._inventory.get, (*self._pruner.owned, *self._rules.values()))
        held = {each.get("IPAddress") or each.get("address") for each in owned if each}
        if self._serves(address):
            ip = self._addressing.ip_of(address)
        elif not self._was_published:
            return shown
        else:
            # While a rule is being replaced, DNS should go on pointing at an IP that is still ours.
            ip = shown.ip if shown.ip in (*held, self._addressing.ip_of(address)) else None
        parts = {
            annotations.URL_MAP: self._url_map,
            annotations.REDIRECT_MAP: self._redirect_map,
            annotations.HTTP_PROXY: self._http_proxy,
            annotations.HTTPS_PROXY: self._https_proxy,
            annotations.HTTP_RULE: self._rules[80],
            annotations.HTTPS_RULE: self._rules[443],
            annotations.STATIC_IP: self._own_address,
        }
        names = {name: ref.name for name, ref in parts.items() if self._ours(ref)}
        names[annotations.URL_MAP] = self._url_map.name
        if served := self._served():
            names[annotations.CERTIFICATES] = ",".join(ref.name for ref in served)
        return Published(ip, names)
