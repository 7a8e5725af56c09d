"""Makes a call through google-cloud-certificate-manager, which is slow to import."""

import logging

from google.auth.credentials import Credentials
from google.cloud import certificate_manager_v1 as sdk
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from aiogce.certificates import Call
from aiogce.names import snake, upper
from aiogce.refs import ENTRIES, Json, Ref

_ACTIONS = {"insert": "create", "patch": "update"}

# At the debug level, these loggers attach each request to a record, private key and all.
for _logger in (
    f"{sdk.__name__}.services.certificate_manager.transports.rest",
    "google.auth.transport.requests",
):
    logging.getLogger(_logger).addFilter(lambda record: not hasattr(record, "httpRequest"))


class CertificateSdk:
    def __init__(self, credentials: Credentials, origin: str, timeout: float) -> None:
        self._timeout = timeout
        self._client = sdk.CertificateManagerClient(
            credentials=credentials, transport="rest", client_options={"api_endpoint": origin}
        )

    def send(self, call: Call) -> tuple[int, Json]:
        """Raises the SDK's error for a refusal."""
        action = _ACTIONS.get(call.method, call.method)
        name = action + upper(call.ref.kind if call.method == "list" else _noun(call.ref))
        kind = getattr(sdk, f"{upper(name)}Request")
        try:
            request = kind.wrap(ParseDict(_fields(call), kind.pb()(), ignore_unknown_fields=True))
        except ParseError:  # Its text may quote the private key.
            return 400, {"error": {"message": f"a field of {call.ref} has the wrong type"}}
        try:
            # By default the SDK retries for a minute, even a create, outside our budget and traces.
            reply = getattr(self._client, snake(name))(request, timeout=self._timeout, retry=None)
        except (ParseError, ValueError, TypeError, AttributeError) as error:
            raise OSError(f"its reply is malformed ({type(error).__name__})") from None
        if call.method not in ("get", "list"):
            return 200, MessageToDict(reply.operation)
        page = next(reply.pages) if call.method == "list" else reply
        return 200, MessageToDict(type(page).pb(page))


def _noun(ref: Ref) -> str:
    return "certificateMapEntry" if ref.kind == ENTRIES else ref.kind.removesuffix("s")


def _fields(call: Call) -> Json:
    """The request message, which holds what REST puts in the path, the query and the body."""
    name, noun = call.ref.path, _noun(call.ref)
    parent, _, own = name.rsplit("/", 2)
    match call.method:
        case "list":
            return call.query | {"parent": parent}
        case "insert":
            return {"parent": parent, f"{noun}Id": own, noun: call.body}
        case "patch":
            return call.query | {noun: (call.body or {}) | {"name": name}}
    return {"name": name}
