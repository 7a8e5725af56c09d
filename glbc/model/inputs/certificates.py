"""Checks a TLS Secret against what Google accepts, before anything is uploaded."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from glbc.model.diagnostics import BadInput
from glbc.model.identity import digest
from glbc.model.inputs.objects import Secret
from glbc.model.types import LoadBalancerType

_LONGEST_CHAIN = 5
_CRT, _KEY = "data[tls.crt]", "data[tls.key]"
_UNREADABLE = (ValueError, UnsupportedAlgorithm, x509.InvalidVersion, x509.DuplicateExtension)
_CLOCK_SKEW = timedelta(minutes=5)


def wildcard_of(host: str) -> str:
    """The wildcard name that covers a host in a certificate."""
    return f"*.{host.partition('.')[2]}"


@dataclass(frozen=True)
class Leaf:
    """What a client checks of the first certificate in a chain."""

    names: frozenset[str]
    not_before: datetime
    not_after: datetime
    # Its names with its common name, which clients ignore and a regional proxy does not.
    claims: frozenset[str]

    @classmethod
    def of(cls, certificate: x509.Certificate) -> "Leaf":
        common = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
        names = subject = [str(each.value) for each in common]
        for extension in certificate.extensions:
            if isinstance(extension.value, x509.SubjectAlternativeName):
                names = extension.value.get_values_for_type(x509.DNSName)
        validity = certificate.not_valid_before_utc, certificate.not_valid_after_utc
        claims = frozenset(map(str.lower, (*names, *subject)))
        return cls(frozenset(map(str.lower, names)), *validity, claims)

    def covers(self, host: str) -> bool:
        return not self.names.isdisjoint((host, wildcard_of(host)))

    def overlaps(self, other: "Leaf") -> bool:
        return any(map(self.covers, other.names)) or any(map(other.covers, self.names))

    def lapse(self, now: datetime) -> str | None:
        """Why the certificate is not valid at `now`. None if it is valid."""
        if now > self.not_after:
            return f"expired on {self.not_after:%Y-%m-%d}"
        if now + _CLOCK_SKEW < self.not_before:
            return f"is not valid before {self.not_before:%Y-%m-%d %H:%M} UTC"
        return None


@lru_cache(2048)
def read_leaf(pem: str) -> Leaf | None:
    try:
        return Leaf.of(x509.load_pem_x509_certificate(pem.encode()))
    except _UNREADABLE:
        return None


@dataclass(frozen=True)
class KeyPair:
    content_hash: str
    leaf: Leaf
    chain: str = field(repr=False)
    key: str = field(repr=False)


def key_pair(secret: Secret, lb_type: LoadBalancerType) -> KeyPair:
    crt, key_pem = secret.data.get("tls.crt"), secret.data.get("tls.key")
    if not crt or not key_pem:
        raise BadInput(_KEY if crt else _CRT, "is empty; waiting for a certificate to be issued")
    try:
        chain = x509.load_pem_x509_certificates(crt)
        public, leaf = chain[0].public_key(), Leaf.of(chain[0])
        named = bool(chain[0].subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)) or any(
            isinstance(each.value, x509.SubjectAlternativeName) for each in chain[0].extensions
        )
    except _UNREADABLE:
        raise BadInput(_CRT, "is not a PEM certificate chain; store one, leaf first") from None
    if len(chain) > _LONGEST_CHAIN:
        raise BadInput(_CRT, f"holds {len(chain)} certificates; Google takes {_LONGEST_CHAIN}")
    if not named:
        raise BadInput(_CRT, "has no common name or alternative name; issue it for a host")
    try:
        # Validating an RSA key takes tens of milliseconds, and we never compute with it.
        key = load_pem_private_key(key_pem, None, unsafe_skip_rsa_key_validation=True)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise BadInput(_KEY, "is not a PEM private key without a passphrase; store one") from None
    if key.public_key() != public:
        raise BadInput(_KEY, "is not the key of the first certificate in tls.crt; store that key")
    if (kind := _key_type(key)) not in lb_type.keys:
        raise BadInput(_KEY, f"is {kind}; this load balancer takes {', '.join(lb_type.keys)}")
    # Written out afresh, so that comments, CRLF or a byte-order mark never reach Google.
    return KeyPair(
        digest(crt, 16),
        leaf,
        b"".join(each.public_bytes(Encoding.PEM) for each in chain).decode(),
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
    )


@cache
def placeholder() -> KeyPair:
    """A self-signed certificate for a name that nobody can have. Its key is never kept."""
    key, host = ec.generate_private_key(ec.SECP256R1()), "default.glbc.invalid"
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, host)])
    validity = datetime(2020, 1, 1, tzinfo=UTC), datetime(2120, 1, 1, tzinfo=UTC)
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), *validity
        )
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    chain = certificate.public_bytes(Encoding.PEM).decode()
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    return KeyPair(digest(chain, 16), Leaf.of(certificate), chain, secret)


def _key_type(key: object) -> str:
    if isinstance(key, rsa.RSAPrivateKey):
        return f"RSA-{key.key_size}"
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return f"ECDSA {key.curve.name}"
    return type(key).__name__.removesuffix("PrivateKey")
