"""Finds the certificates that the controller would upload, but that OpenSSL will not serve."""

import ssl
from tempfile import NamedTemporaryFile

from fakekube import Json
from glbc.model.diagnostics import BadInput
from glbc.model.inputs.certificates import key_pair
from glbc.model.inputs.objects import Secret
from glbc.model.types import REGIONAL_EXTERNAL

_CAUSES = {
    "CA_MD_TOO_WEAK": "it is signed with SHA-1 or a weaker hash; have it reissued with SHA-256",
    "CA_KEY_TOO_SMALL": "a CA in its chain has too short a key; have another CA issue it",
}


def refusal(secret: Json) -> str | None:
    """Why the simulated load balancer could finish no handshake with this TLS Secret."""
    try:
        pair = key_pair(Secret.parse(secret), REGIONAL_EXTERNAL)
    except BadInput:
        return None  # The controller will report it.
    # The ssl module reads keys from files only.
    with NamedTemporaryFile("w") as file:
        print(pair.chain, pair.key, sep="\n", file=file, flush=True)
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(file.name)
        except ssl.SSLError as error:
            return _CAUSES.get(error.reason, f"OpenSSL refuses it ({error.reason})")
    return None
