"""SSL certificates."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from fakegce import errors
from fakegce.errors import ApiError, Json
from fakegce.request import Request, check, check_size

_CURVES = {"p256": ec.SECP256R1(), "p384": ec.SECP384R1(), "p521": ec.SECP521R1()}
_GLOBAL_KEYS = ("rsa2048", "p256")
ALL_KEYS = (*_GLOBAL_KEYS, "rsa3072", "rsa4096", "p384")


def self_signed(*hosts: str, key: str = "p256", days: float = 90) -> tuple[str, str]:
    """A certificate and its key, in PEM. `key` is a curve, or "rsa" and a size."""
    private: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
    if key in _CURVES:
        private = ec.generate_private_key(_CURVES[key])
    else:
        private = rsa.generate_private_key(65537, int(key.removeprefix("rsa")))
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, hosts[0][:64])])
    expiry = datetime.now(UTC) + timedelta(days=days)
    certificate = (
        x509.CertificateBuilder(name, name, private.public_key(), x509.random_serial_number())
        .not_valid_before(min(expiry, datetime.now(UTC)) - timedelta(days=1))
        .not_valid_after(expiry)
        .add_extension(x509.SubjectAlternativeName(map(x509.DNSName, hosts)), critical=False)
        .sign(private, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    key_pem = private.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    return certificate.public_bytes(pem).decode(), key_pem.decode()


def build(request: Request, body: Json, old: Json | None) -> None:
    """Leaves `privateKey` in the stored body, for the data plane; reads drop it."""
    if body.setdefault("type", "SELF_MANAGED") == "MANAGED":
        _build_managed(request, body)
        return
    body |= body.get("selfManaged", {})
    for field in ("certificate", "privateKey"):
        if not body.get(field):
            raise errors.required(field)
    read_pair(request, body, ALL_KEYS if request.ref.region else _GLOBAL_KEYS)
    body["selfManaged"] = {"certificate": body["certificate"]}


def names_for(host: str) -> tuple[str, str]:
    """The names that cover a host, the better first. A wildcard stands for one label."""
    return host, "*." + host.partition(".")[2]


def read_pair(request: Request, body: Json, keys: tuple[str, ...]) -> None:
    """Check a body's `certificate` and `privateKey`, and add what they say."""
    leaf = _load_leaf(body["certificate"])
    key = _load_key(body["privateKey"])
    _check_key_type(key, keys)
    if key.public_key() != leaf.public_key():
        raise ApiError(400, "sslKeyMismatch", "The SSL certificate and key do not match.")
    expiry = leaf.not_valid_after_utc
    if request.store.quirks.refuse_expired_certificates and expiry < datetime.now(UTC):
        raise ApiError(400, "sslCertificateExpired", "The SSL certificate has expired.")
    body["expireTime"] = expiry.isoformat(timespec="milliseconds")
    body["subjectAlternativeNames"] = _host_names(leaf)
    if request.ref.in_certificate_manager:
        body["commonName"] = _common_name(leaf)
        body["keyAlgorithm"] = "RSA" if isinstance(key, rsa.RSAPrivateKey) else "ECDSA"


def _build_managed(request: Request, body: Json) -> None:
    check(not request.ref.region, "type", "MANAGED", "Managed certificates are global.")
    managed = body.get("managed", {})
    if not (domains := managed.get("domains")):
        raise errors.required("managed.domains")
    check_size("managed.domains", domains, 100)
    for domain in domains:
        check("*" not in domain, "managed.domains", domain, "Wildcards are not supported.")
    # There is no DNS here to finish provisioning, so a test asks for an active one by hand.
    if request.by_hand and managed.get("status") == "ACTIVE":
        body["certificate"], body["privateKey"] = self_signed(*domains)
        body["subjectAlternativeNames"] = list(domains)
    else:
        managed["status"] = "PROVISIONING"


def _load_leaf(pem: str) -> x509.Certificate:
    try:
        chain = x509.load_pem_x509_certificates(pem.encode())
    except ValueError:
        message = "The SSL certificate could not be parsed."
        raise ApiError(400, "sslCertificateCouldNotParseCert", message) from None
    check(len(chain) <= 5, "certificate", "", "A chain has at most 5 certificates.")
    return chain[0]


def _load_key(pem: str) -> PrivateKeyTypes:
    try:
        # Checking the primes takes tens of milliseconds, and would stall the server.
        return serialization.load_pem_private_key(
            pem.encode(), None, unsafe_skip_rsa_key_validation=True
        )
    except (ValueError, TypeError, UnsupportedAlgorithm):
        message = "The SSL key could not be parsed."
        raise ApiError(400, "sslCertificateCouldNotParseKey", message) from None


def _check_key_type(key: PrivateKeyTypes, accepted: tuple[str, ...]) -> None:
    if isinstance(key, rsa.RSAPrivateKey):
        if f"rsa{key.key_size}" in accepted:
            return
        if key.key_size > 2048:
            raise ApiError(400, "sslCertificateKeyTooLarge", "The SSL key is too large.")
    curves = [_CURVES[name].name for name in accepted if name in _CURVES]
    if isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in curves:
        return
    raise ApiError(400, "sslCertificateUnsupportedKey", "The SSL key type is not supported.")


def _host_names(leaf: x509.Certificate) -> list[str]:
    for extension in leaf.extensions:
        if isinstance(extension.value, x509.SubjectAlternativeName):
            return extension.value.get_values_for_type(x509.DNSName)
    if not (common := _common_name(leaf)):
        message = "The SSL certificate has no common name or subject alternative name."
        raise ApiError(400, "sslCertificateMissingCommonName", message)
    return [common]


def _common_name(leaf: x509.Certificate) -> str:
    names = leaf.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    return str(names[0].value) if names else ""
