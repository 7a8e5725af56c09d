"""A frontend's resources except its URL maps: address, certificates, proxies and rules."""

from dataclasses import dataclass

from aiogce.refs import Json, Ref
from glbc.model.inputs.certificates import KeyPair
from glbc.model.kinds import linked
from glbc.model.ownership import KEEP_LABEL, is_given_away
from glbc.model.records import INGRESS_NAME, Record, record_of
from glbc.model.resources.base import Resource, Write
from glbc.model.site import Site
from glbc.model.types import LoadBalancerType


def _description(record: Record, **notes: object) -> str:
    theirs = {INGRESS_NAME: str(record.owner.key)} if record.owner.kind == "Ingress" else {}
    return record.description(theirs, **notes)


def served_certificates(proxy: Json) -> tuple[Ref, ...]:
    return tuple(filter(None, map(Ref.parse, proxy.get("sslCertificates", ()))))


def suits(address: Json, lb_type: LoadBalancerType) -> bool:
    return (address.get("addressType") == "INTERNAL") == lb_type.internal


@dataclass(frozen=True)
class Address(Resource):
    lb_type: LoadBalancerType
    subnetwork: Ref
    ip: str | None = None  # an ephemeral address to promote
    tier: str = "PREMIUM"

    def next_write(self, current: Json) -> Write | None:
        if current:
            return None
        fields: Json = {"description": self.record.description(), "address": self.ip}
        if self.lb_type.internal:
            # Only with this purpose can ports 80 and 443 share an internal address.
            fields |= {
                "addressType": "INTERNAL",
                "purpose": "SHARED_LOADBALANCER_VIP",
                "subnetwork": self.subnetwork.link,
            }
        else:
            fields["networkTier"] = self.tier
        return Write.whole(self.ref, {}, fields)


@dataclass(frozen=True)
class GivenAway(Resource):
    """Marks an address of ours as the user's, by a label since its description cannot change."""

    def next_write(self, current: Json) -> Write | None:
        if not current or is_given_away(current):
            return None
        labels = {"labels": current.get("labels", {}) | {KEEP_LABEL: "true"}}
        guarded = labels | {"labelFingerprint": current.get("labelFingerprint")}
        return Write("setLabels", guarded, current | labels)


@dataclass(frozen=True)
class Certificate(Resource):
    secret: str
    pair: KeyPair

    def next_write(self, current: Json) -> Write | None:
        if current:
            return None
        description = self.record.description(secret=self.secret)
        after = {"name": self.ref.name, "description": description, "certificate": self.pair.chain}
        return Write("insert", after | {"privateKey": self.pair.key}, after)


@dataclass(frozen=True)
class HttpProxy(Resource):
    url_map: Ref

    def next_write(self, current: Json) -> Write | None:
        if not current:
            return Write.whole(self.ref, {}, self._fields())
        if linked(current, "urlMap") != self.url_map:
            body = {"urlMap": self.url_map.link}
            return Write("setUrlMap", body, current | body)
        return None

    def _fields(self) -> Json:
        return {"description": _description(self.record), "urlMap": self.url_map.link}


@dataclass(frozen=True)
class HttpsProxy(HttpProxy):
    certificates: tuple[Ref, ...]  # the first is served when SNI matches none
    ssl_policy: str | None  # "" clears; None leaves alone what others set
    keep_policy: bool = False  # leave the SSL policy alone, as the FrontendConfig is unreadable

    def next_write(self, current: Json) -> Write | None:
        write = super().next_write(current)
        if write or not current:
            return write
        if write := self._set_certificates(current):
            return write
        ours, policy = bool(record_of(current).get("fields")), self._policy()
        if self.keep_policy or (self.ssl_policy is None and not ours):
            return None
        if linked(current, "sslPolicy") == policy and ours == bool(policy):
            return None
        # One PATCH changes the policy together with the record that we set it.
        patch = {name: self._fields()[name] for name in ("description", "sslPolicy")}
        return Write("patch", patch | {"fingerprint": current.get("fingerprint")}, current | patch)

    def _set_certificates(self, current: Json) -> Write | None:
        if served_certificates(current) == self.certificates:
            return None
        return Write("setSslCertificates", self._certificates(), current | self._certificates())

    def _certificates(self) -> Json:
        return {"sslCertificates": [ref.link for ref in self.certificates]}

    def _policy(self) -> Ref | None:
        return self.ref.sibling("sslPolicies", self.ssl_policy) if self.ssl_policy else None

    def _fields(self) -> Json:
        policy = self._policy()
        return (
            super()._fields()
            | self._certificates()
            | {
                "description": _description(self.record, fields=policy and ["sslPolicy"]),
                "sslPolicy": policy and policy.link,
            }
        )


@dataclass(frozen=True)
class MappedProxy(HttpsProxy):
    """Its one certificate is a certificate map."""

    def _set_certificates(self, current: Json) -> Write | None:
        if (linked(current, "certificateMap"),) == self.certificates:
            return None
        return Write("setCertificateMap", self._certificates(), current | self._certificates())

    def _certificates(self) -> Json:
        return {"certificateMap": self.certificates[0].link}


@dataclass(frozen=True)
class Rule(Resource):
    site: Site
    lb_type: LoadBalancerType
    port: int
    target: Ref
    address_ref: Ref
    address: Json  # the reserved address that the rule is to use

    def next_write(self, current: Json) -> Write | None:
        if current and linked(current, "target") == self.target:
            return None
        fields: Json = {"target": self.target.link}
        if current:
            return Write("setTarget", fields, current | fields)
        fields |= {
            "description": _description(self.record),
            "IPAddress": self.address["address"],
            "IPProtocol": "TCP",
            "portRange": f"{self.port}-{self.port}",
            "loadBalancingScheme": self.lb_type.scheme,
            "networkTier": self.address.get("networkTier", "PREMIUM"),
        }
        if self.lb_type.regional:
            fields["network"] = self.site.network_ref.link
        if self.lb_type.internal:
            fields["subnetwork"] = self.address.get("subnetwork", self.site.subnetwork_ref.link)
        return Write.whole(self.ref, {}, fields)

    def needs(self, write: Write) -> set[Ref]:
        return {self.target, self.address_ref} if write.method == "insert" else {self.target}
