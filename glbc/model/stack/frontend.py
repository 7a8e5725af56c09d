"""The steps for a frontend: its address, certificates, URL maps, proxies and forwarding rules."""

from collections.abc import Mapping

from aiogce.errors import InUse
from aiogce.refs import Ref
from glbc.model.inputs import annotations
from glbc.model.kinds import linked, references
from glbc.model.live.writes import DELETE
from glbc.model.load_balancer import LoadBalancer
from glbc.model.resources.frontend import HttpProxy, HttpsProxy, served_certificates, suits
from glbc.model.resources.url_map import UrlMap, acme_routes, read_routes, redirect_code
from glbc.model.routes import Redirect, Routes
from glbc.model.stack.addressing import Addressing
from glbc.model.stack.certificates import Certificates
from glbc.model.stack.challenges import solver_routes
from glbc.model.stack.destinations import BUILD_PATIENCE
from glbc.model.stack.draft import Draft
from glbc.model.stack.holdings import ips_of
from glbc.model.stack.listeners import Listeners
from glbc.model.stack.routing import Tables
from glbc.model.stack.values import Published
from glbc.model.types import EXTERNAL_MANAGED


class FrontendSteps(Listeners):
    def __init__(self, lb: LoadBalancer, draft: Draft) -> None:
        super().__init__(lb, draft)
        self._asked, names = lb.frontend, self._names
        self._served = served_certificates(self._ours(self._https_proxy))
        self.certificates = Certificates(lb, names, self._served, draft)
        ingress = draft.holdings.ingress
        self._shown = Published.on(ingress) if ingress else Published(None, {})
        # Whether the Ingress's status is this load balancer's, and no other controller's.
        self._was_published = self._shown.annotations.get(annotations.URL_MAP) == names.url_map
        self.live_routes = self._read_routes()

    def is_migrated(self) -> bool:
        """Whether this is a classic load balancer whose rules were moved to EXTERNAL_MANAGED."""
        schemes = {self._ours(rule).get("loadBalancingScheme") for rule in self._rules.values()}
        return EXTERNAL_MANAGED in schemes and not self._type.regional

    def build(self, tables: Tables) -> None:
        draft, asked = self._draft, self._asked
        draft.stack.live_routes = self.live_routes
        if wrong := self._other_types_parts():
            parts = draft.stack.owned | {self._rules[80 if asked.allow_http else 443]}
            draft.hold("the other regional type's parts go first", parts - wrong)
            draft.stack.published = self._published(None, serves=False)
            return
        shown = self._shown.ip if self._was_published else None
        rules = tuple(self._rules.values())
        address = Addressing(self._lb, self._own_address, rules, shown, draft).choose()
        certificates = self.certificates.choose()
        http = asked.allow_http or (asked.allow_http is None and bool(self._ours(self._rules[80])))
        redirect = self._redirect() if http else None
        self._hold_parts(http, redirect, certificates)

        self._write_routes(tables)
        live = self.live_routes if self._writes.ready(self._url_map) else None
        plain = self._url_map if http else None
        if redirect:
            plain = self._redirecting(redirect, tables.wanted or live, certificates)
        if live and plain:
            self._serve(80, HttpProxy(self._http_proxy, self._record, plain), address)
        if live and certificates:
            policy = asked.settings.ssl_policy if asked.settings else None
            fields = self._url_map, certificates, policy, not asked.settings
            self._serve(443, HttpsProxy(self._https_proxy, self._record, *fields), address)

        serves = self._serves(address)
        draft.stack.published = self._published(address, serves)
        if (asked.allow_http is not False or asked.tls) and not serves:
            earlier = (ref for ref in draft.stack.owned if ref.scope != self._url_map.scope)
            draft.hold("the frontend of an earlier class serves until this one does", earlier)

    def close(self, tables: Tables) -> None:
        """Change nothing but the routes that must close, in both URL maps."""
        held = self._url_map in self._draft.stack.resources()
        if not (held or any(map(self._writes.in_use, (self._url_map, self._redirect_map)))):
            return  # No proxy uses the maps, and a step for one would keep it from deletion.
        self._write_routes(tables)
        live, redirect = self.live_routes, self._ours(self._redirect_map)
        code = redirect_code(redirect)
        if live and code and references(self._redirect_map, redirect) - live.targets():
            self._ensure_map(self._redirect_map, Redirect(code), self._passed(live, self._served))

    def _hold_parts(
        self, http: bool, redirect: Redirect | None, certificates: tuple[Ref, ...]
    ) -> None:
        """Hold every part that is asked for, so that none is deleted while it waits for another."""
        https = self._rules[443], self._https_proxy
        # With no certificate to serve, live HTTPS parts go. Parts that do not exist yet are held.
        coming = any(self.certificates.refs.values())
        awaited = coming and not any(map(self._writes.may_exist, https))
        parts = (
            *((self._rules[80], self._http_proxy) if http else ()),
            *((self._redirect_map,) if redirect else ()),
            *((*https, *certificates) if certificates or awaited else ()),
            self._url_map,
        )
        named = self._draft.stack.resources()
        self._draft.hold("it waits for what it refers to", (r for r in parts if r not in named))

    def _read_routes(self) -> Routes[Ref] | None:
        """What the URL map does now, unless it was built for the other regional type."""
        routes = read_routes(self._ours(self._url_map))
        scheme = self._cloud.get(routes.default if routes else None).get("loadBalancingScheme")
        return routes if scheme in (None, self._type.scheme) or not self._type.regional else None

    def _other_types_parts(self) -> set[Ref]:
        """The parts left by the other regional type. They have our names, so they must go first."""
        if not self._type.regional:
            return set()
        wrong = {
            ref
            for ref in self._rules.values()
            if (rule := self._ours(ref))
            and rule.get("loadBalancingScheme", "EXTERNAL") != self._type.scheme
        }
        own, address = self._own_address, self._ours(self._own_address)
        if address and not suits(address, self._type) and not self._draft.holdings.is_lent(own):
            refusal = self._writes.setback(own, DELETE)
            wrong |= set() if refusal and isinstance(refusal.error, InUse) else {own}
        return wrong

    def _write_routes(self, tables: Tables) -> None:
        """Routes that must close do so even if the table that is asked for cannot be written."""
        stuck = tables.wanted is None or self._writes.is_refused(self._url_map)
        compact = bool(tables.fallback) and stuck
        if table := tables.fallback if compact else tables.wanted:
            self._ensure_map(self._url_map, table.default, table.hosts, compact)

    def _ensure_map(
        self,
        ref: Ref,
        default: Ref | Redirect,
        hosts: Mapping[str, Mapping[str, Ref]],
        compact: bool = False,
    ) -> bool:
        matching = self._lb.claim.one_label, self._lb.claim.host_ports
        return self._ensure(UrlMap(ref, self._record, default, hosts, compact, *matching))

    def _redirect(self) -> Redirect | None:
        """The redirect to serve. The live one stays while the FrontendConfig is unreadable."""
        if self._asked.redirect or self._asked.settings:
            return self._asked.redirect
        code = redirect_code(self._ours(self._redirect_map))
        return Redirect(code) if code else None

    def _redirecting(
        self, redirect: Redirect, routes: Routes[Ref] | None, certificates: tuple[Ref, ...]
    ) -> Ref | None:
        """The URL map that is to answer plain HTTP, once there is one."""
        if routes is None:
            return None
        usable = self.certificates.refs.values()
        ready = self._ensure_map(self._redirect_map, redirect, self._passed(routes, certificates))
        # Browsers cache a redirect, so a live site is not redirected while port 443 is opening.
        plain = linked(self._ours(self._http_proxy), "urlMap") == self._url_map
        opening = any(usable) and not self._writes.ready(self._rules[443])
        if plain and opening and self._draft.timers.allows(BUILD_PATIENCE, "redirect"):
            return self._url_map
        return self._redirect_map if ready else None

    def _passed(
        self, routes: Routes[Ref], certificates: tuple[Ref, ...]
    ) -> dict[str, dict[str, Ref]]:
        """The routes that plain HTTP reaches in spite of a redirect.

        A solver's always do. Until there is a certificate, so does any challenge on a host that
        has no solver, since the application may answer it.
        """
        usable, solved = (
            self.certificates.refs.values(),
            solver_routes(routes, self._lb, self._cloud),
        )
        if usable and certificates and all(usable):
            return solved
        hosts = acme_routes(routes)
        for host, _ in (m for each in self._lb.members.values() for m in each.challenges.values()):
            hosts[host] = solved.get(host, {})
        return hosts

    def _serves(self, address: Ref | None) -> bool:
        ip, named = self._cloud.get(address).get("address"), self._draft.stack.resources()
        return address is not None and any(
            ref in named and self._writes.ready(ref) and self._ours(ref).get("IPAddress") == ip
            for ref in self._rules.values()
        )

    def _published(self, address: Ref | None, serves: bool) -> Published:
        ip = self._cloud.get(address).get("address")
        if not serves:
            if not self._was_published:
                return self._shown
            # While a rule is being replaced, DNS should go on pointing at an IP that is still ours.
            held = ips_of(self._cloud, (*self._draft.stack.owned, *self._rules.values()))
            ip = self._shown.ip if self._shown.ip in (*held, ip) else None
        parts = {
            annotations.REDIRECT_MAP: self._redirect_map,
            annotations.HTTP_PROXY: self._http_proxy,
            annotations.HTTPS_PROXY: self._https_proxy,
            annotations.HTTP_RULE: self._rules[80],
            annotations.HTTPS_RULE: self._rules[443],
            annotations.STATIC_IP: self._own_address,
        }
        names = {name: ref.name for name, ref in parts.items() if self._ours(ref)}
        names[annotations.URL_MAP] = self._url_map.name
        if self._served:
            names[annotations.CERTIFICATES] = ",".join(ref.name for ref in self._served)
        return Published(ip, names)
