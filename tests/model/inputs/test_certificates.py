"""The local checks on a TLS Secret."""

import hashlib
from datetime import UTC, datetime

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from hypothesis import given, settings
from hypothesis import strategies as st

from fakegce import self_signed
from glbc.model.diagnostics import BadInput
from glbc.model.inputs.certificates import key_pair
from glbc.model.inputs.objects import Secret
from glbc.model.types import GLOBAL_CLASSIC, REGIONAL_EXTERNAL

CERTIFICATE, KEY = (pem.encode() for pem in self_signed("example.com"))
OTHER, OTHER_KEY = (pem.encode() for pem in self_signed("other.example.com"))
PEM, PKCS8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
PLAIN = serialization.NoEncryption()


def read(certificate=CERTIFICATE, key=KEY, regional=False):
    return key_pair(
        Secret({"tls.crt": certificate, "tls.key": key}),
        REGIONAL_EXTERNAL if regional else GLOBAL_CLASSIC,
    )


def rewritten(form, encryption):
    return serialization.load_pem_private_key(KEY, None).private_bytes(PEM, form, encryption)


def issued(key, digest, attribute):
    name, now = x509.Name([x509.NameAttribute(attribute, "example")]), datetime.now(UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now)
    return builder.sign(key, digest).public_bytes(PEM), key.private_bytes(PEM, PKCS8, PLAIN)


def test_the_name_hashes_the_stored_bytes_as_ingress_gce_does():
    stored = b"# comment\r\n" + CERTIFICATE
    assert read(stored).content_hash == hashlib.sha256(stored).hexdigest()[:16]


@pytest.mark.parametrize(
    "dress",
    [
        lambda pem: pem.replace(b"\n", b"\r\n"),
        lambda pem: b"\xef\xbb\xbf" + pem,
        lambda pem: b"Bag Attributes\n  name: x\n" + pem + b"\n\n",
        lambda pem: pem.rstrip(),
        lambda pem: KEY + CERTIFICATE,
    ],
    ids=["CRLF", "BOM", "comments", "no newline", "both in one"],
)
def test_google_is_sent_clean_pem(dress):
    pair = read(dress(CERTIFICATE), dress(KEY))
    assert (pair.chain.encode(), pair.key.encode()) == (CERTIFICATE, KEY)


def test_a_traditional_key_and_a_chain_of_five_are_taken():
    key = rewritten(serialization.PrivateFormat.TraditionalOpenSSL, PLAIN)
    assert read(CERTIFICATE + OTHER * 4, key).chain.encode() == CERTIFICATE + OTHER * 4


@pytest.mark.parametrize(
    ("certificate", "key", "member", "why"),
    [
        (b"", KEY, "crt", "empty"),
        (CERTIFICATE, b"", "key", "empty"),
        (b"hello", KEY, "crt", "not a PEM"),
        (KEY, CERTIFICATE, "crt", "not a PEM"),
        (CERTIFICATE, b"hello", "key", "not a PEM"),
        (CERTIFICATE, OTHER_KEY, "key", "not the key"),
        (OTHER + CERTIFICATE, KEY, "key", "not the key of the first"),
        (CERTIFICATE + OTHER * 5, KEY, "crt", "holds 6"),
        (
            CERTIFICATE,
            rewritten(PKCS8, serialization.BestAvailableEncryption(b"x")),
            "key",
            "passphrase",
        ),
        (
            *issued(ed25519.Ed25519PrivateKey.generate(), None, x509.NameOID.COMMON_NAME),
            "key",
            "Ed25519",
        ),
        (
            *issued(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256(), x509.NameOID.TITLE),
            "crt",
            "no common name",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_secret_is_refused_with_its_member_and_the_reason(certificate, key, member, why):
    with pytest.raises(BadInput, match=why) as refused:
        read(certificate, key)
    assert refused.value.field == f"data[tls.{member}]"


@pytest.mark.parametrize(
    ("kind", "taken"),
    [
        ("rsa2048", {False, True}),
        ("p256", {False, True}),
        ("p384", {True}),
        ("rsa3072", {True}),
        ("rsa1024", set()),
    ],
)
def test_regional_load_balancers_take_more_key_types_than_global_ones(kind, taken):
    certificate, key = (pem.encode() for pem in self_signed("example.com", key=kind))
    for regional in taken:
        assert read(certificate, key, regional).key.encode() == key
    for regional in {False, True} - taken:
        with pytest.raises(BadInput, match="this load balancer takes"):
            read(certificate, key, regional)


def test_a_key_shows_in_no_repr():
    assert KEY.splitlines()[2].decode() not in repr([read(), Secret({"tls.key": KEY})])


@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.booleans(), st.integers(0, 600), st.sampled_from(b"A/9z-\n\xff"))
def test_any_damaged_byte_gives_a_pair_or_bad_input(in_key, position, byte):
    pems = [bytearray(CERTIFICATE), bytearray(KEY)]
    pems[in_key][position % len(pems[in_key])] = byte
    try:
        assert read(*map(bytes, pems)).chain.startswith("-----BEGIN CERTIFICATE-----")
    except BadInput as bad:
        assert bad.field.startswith("data[tls.")
