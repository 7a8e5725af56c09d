"""Finds what one load balancer owns in the cloud, and the order in which it can be deleted."""

from collections.abc import Iterable, Iterator

from aiogce.refs import Ref
from glbc.model.identity import V1_FINALIZER, V2_FINALIZER, FrontendNames, Identity
from glbc.model.kinds import ADDRESSES, CERTIFICATES, FORWARDING_RULES, KINDS, URL_MAPS
from glbc.model.live import Live
from glbc.model.live.cloud import Cloud
from glbc.model.load_balancer import LoadBalancerKey


class Holdings:
    def __init__(self, key: LoadBalancerKey, identity: Identity, live: Live) -> None:
        self.ingress = live.ingress(key.owner.key)
        self.proven = live.cloud.owned_by(key.owner.kind, key.owner.key)
        self._live = live
        self._cloud = cloud = live.cloud
        has_v1 = self._has_v1_names(key, identity)
        self.v1 = has_v1 and not (self.ingress and V2_FINALIZER in self.ingress.finalizers)
        schemes = (identity.frontend(key.owner.key, v1) for v1 in {False, has_v1})
        named = {ref for names in schemes for ref in self._candidates(names)}
        # Both scopes count, and so does a resource that a write may be creating just now.
        self.owned = self.proven | live.writes.under_way(key.owner)
        self.owned |= {
            ref
            for ref in named - self.owned
            if live.writes.may_exist(ref) and (not cloud.get(ref) or cloud.belongs(ref, key.owner))
        }

    def deletable(self, garbage: set[Ref]) -> Iterator[Ref]:
        """The garbage that no other resource of this load balancer uses any more."""
        for ref in sorted(garbage):
            # A URL map is the last proof of who owns the resources that have no description.
            proof = ref in URL_MAPS and any(
                each not in URL_MAPS and each.scope == ref.scope for each in garbage - self.proven
            )
            # A shared class's maps say that there is more to find in Certificate Manager.
            proof |= ref in URL_MAPS and any(each.in_certificate_manager for each in garbage)
            if not (proof or self._users(ref) & self.owned):
                yield ref

    def is_lent(self, ref: Ref) -> bool:
        """Whether another load balancer names or uses this address or certificate, so it stays."""
        lendable = KINDS[ref.kind].lendable
        return lendable and bool(self._live.claims.claimants(ref) or self._users(ref) - self.owned)

    def _has_v1_names(self, key: LoadBalancerKey, identity: Identity) -> bool:
        """Whether the frontend has v1 names, which even two clusters' Ingresses can share."""
        if any(ref.name.startswith("k8s-") for ref in self.proven):
            return True
        if self.ingress is None or identity.alongside:
            return False
        # A finalizer may have been copied with a manifest, or never added, so the IP decides first.
        named = self._fixed(identity.frontend(key.owner.key, v1=True))
        rules = (self._cloud.get(ref) for ref in named if ref in FORWARDING_RULES)
        ips = {rule.get("IPAddress") for rule in rules if rule}
        return self.ingress.ip in ips if ips else V1_FINALIZER in self.ingress.finalizers

    def _fixed(self, names: FrontendNames) -> list[Ref]:
        ref = self._live.site.ref
        return [ref(each, kind.name, name) for kind, name in names.fixed for each in (False, True)]

    def _candidates(self, names: FrontendNames) -> list[Ref]:
        return self._fixed(names) + [
            ref
            for ref in self._cloud.of_kind(CERTIFICATES)
            if ref.name.startswith((names.certificate_prefix, *names.old_certificates))
            and names.is_certificate(ref.name)
        ]

    def _users(self, ref: Ref) -> set[Ref]:
        if ref not in ADDRESSES:
            return self._cloud.users.get(ref, set())
        return {each for each in rules_at(self._cloud, ref) if each.scope == ref.scope}


def rules_at(cloud: Cloud, address: Ref) -> list[Ref]:
    """A forwarding rule has no link to its address, only the same IP."""
    ip, rules = cloud.get(address).get("address"), cloud.of_kind(FORWARDING_RULES)
    return [ref for ref, rule in rules.items() if ip and rule.get("IPAddress") == ip]


def ips_of(cloud: Cloud, refs: Iterable[Ref]) -> set[str | None]:
    """The IPs that these forwarding rules and addresses hold."""
    return {each.get("IPAddress") or each.get("address") for each in map(cloud.get, refs) if each}
