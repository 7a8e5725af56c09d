"""A TLS key that anyone can work out, so that a recording need hold only the certificates.

An uploaded certificate is named by a hash of its PEM. A recording must therefore keep the very
certificate, and whoever loads it needs the key that matches.
"""

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

KEY = ec.derive_private_key(12345, ec.SECP256R1())
KEY_PEM = KEY.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
