"""The parts that every frontend has, and the steps that open its ports."""

from functools import partial

from aiogce.refs import Json, Ref
from glbc.model.kinds import (
    ADDRESSES,
    FORWARDING_RULES,
    HTTP_PROXIES,
    HTTPS_PROXIES,
    URL_MAPS,
    Kind,
)
from glbc.model.load_balancer import LoadBalancer
from glbc.model.records import Record
from glbc.model.resources.base import Resource
from glbc.model.resources.frontend import HttpProxy, Rule
from glbc.model.stack.draft import Draft
from glbc.model.stack.values import Delete, Ensure


class Listeners:
    def __init__(self, lb: LoadBalancer, draft: Draft) -> None:
        self._lb = lb
        self._type = lb.claim.type
        self._draft = draft
        self._cloud = draft.live.cloud
        self._writes = draft.live.writes
        self._record = Record(lb.claim.identity, lb.key.owner)
        self._ours = partial(self._cloud.get_own, lb.key.owner)
        self._names = names = lb.claim.identity.frontend(lb.key.owner.key, draft.stack.v1)
        self._rules = {
            80: self._ref(FORWARDING_RULES, names.http_rule),
            443: self._ref(FORWARDING_RULES, names.https_rule),
        }
        self._http_proxy = self._ref(HTTP_PROXIES, names.http_proxy)
        self._https_proxy = self._ref(HTTPS_PROXIES, names.https_proxy)
        self._own_address = self._ref(ADDRESSES, names.http_rule)
        self._url_map = self._ref(URL_MAPS, names.url_map)
        self._redirect_map = self._ref(URL_MAPS, names.redirect_map)

    def _ref(self, kind: Kind, name: str) -> Ref:
        return self._draft.live.site.ref(self._type.regional, kind.name, name)

    def _ensure(self, resource: Resource) -> bool:
        """True if others may refer to the resource, even while an update is pending or failing."""
        self._draft.add(Ensure(resource))
        return self._writes.usable(resource)

    def _serve(self, port: int, proxy: HttpProxy, address: Ref | None) -> None:
        if not self._ensure(proxy) or address is None:
            return
        ref, reserved, site = self._rules[port], self._cloud.get(address), self._draft.live.site
        # Pass only these fields, so that a change to any other does not restart the retry delay.
        parts: Json = {
            k: reserved[k] for k in ("address", "networkTier", "subnetwork") if k in reserved
        }
        rule = Rule(ref, self._record, site, self._type, port, proxy.ref, address, parts)
        # A rule's IP is fixed, so one with another IP is deleted and made again.
        moves = self._ours(ref) and self._ours(ref).get("IPAddress") != reserved["address"]
        self._draft.add(Delete(ref, self._record.owner, rule) if moves else Ensure(rule))
