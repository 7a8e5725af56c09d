"""Certificate Manager's resources: certificates, a certificate map and its entries."""

from dataclasses import dataclass

from aiogce.refs import Json, Ref
from glbc.model.inputs.certificates import KeyPair, read_leaf
from glbc.model.records import record_of
from glbc.model.resources.base import Resource, Write
from kubeloop.api import Key

PRIMARY = ""  # the host of the entry that answers when no other does


def secret_of(certificate: Json) -> Key | None:
    """The Secret that a certificate of ours came from."""
    secret = record_of(certificate).get("secret")
    return Key.parse(secret) if isinstance(secret, str) else None


def names_of(certificate: Json) -> set[str]:
    """A Google-managed certificate lists its names as domains until it has been issued."""
    return {*certificate.get("sanDnsnames", ()), *certificate.get("managed", {}).get("domains", ())}


def claims_of(certificate: Json) -> set[str]:
    """The names by which a regional proxy may choose the certificate."""
    leaf = read_leaf(certificate.get("pemCertificate", ""))
    return names_of(certificate) | (leaf.claims if leaf else set())


def certificates_of(entry: Json) -> tuple[Ref, ...]:
    return tuple(filter(None, map(Ref.parse, entry.get("certificates", ()))))


@dataclass(frozen=True)
class UploadedCertificate(Resource):
    """It is renewed in place, so that its entries and proxies need no write."""

    secret: Key | None  # None for the placeholder, which is never renewed
    pair: KeyPair
    default: bool = False  # whether it is the class's default certificate

    @property
    def tenant(self) -> str:
        return self.secret.namespace if self.secret else ""

    def next_write(self, current: Json) -> Write | None:
        if current and (
            not self.secret or record_of(current).get("hash") == self.pair.content_hash
        ):
            return None
        description = self.record.description(
            secret=self.secret and str(self.secret),
            hash=self.pair.content_hash,
            default=self.default,
        )
        pem = {"pemCertificate": self.pair.chain, "pemPrivateKey": self.pair.key}
        body = {"description": description, "selfManaged": pem}
        after = (current or {"name": self.ref.name}) | {
            "description": description,
            "pemCertificate": self.pair.chain,
            "sanDnsnames": sorted(self.pair.leaf.names),
        }
        if current:
            return Write("patch", body, after, {"updateMask": "description,selfManaged"})
        return Write("insert", body, after)


@dataclass(frozen=True)
class CertificateMap(Resource):
    def next_write(self, current: Json) -> Write | None:
        fields = {"description": self.record.description()}
        return None if current else Write.whole(self.ref, {}, fields)


@dataclass(frozen=True)
class MapEntry(Resource):
    host: str
    certificate: Ref
    namespace: str = ""

    @property
    def tenant(self) -> str:
        return self.namespace

    def next_write(self, current: Json) -> Write | None:
        fields: Json = {"certificates": [self.certificate.link]}
        if not current:
            fields |= {"hostname": self.host} if self.host else {"matcher": "PRIMARY"}
            return Write.whole(self.ref, {}, fields | {"description": self.record.description()})
        if certificates_of(current) == (self.certificate,):
            return None
        return Write("patch", fields, current | fields, {"updateMask": "certificates"})
