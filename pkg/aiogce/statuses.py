"""Restates Certificate Manager's errors, which are `google.rpc.Status` messages, as Compute's."""

import re
from collections.abc import Iterator

from aiogce.errors import RESOURCE_QUOTA
from aiogce.refs import Json

_VIOLATIONS = [{"type": str, "description": str}]
STATUS: Json = {
    "message": str,
    "status": str,
    "details": [
        {"@type": str, "reason": str, "violations": _VIOLATIONS, "fieldViolations": _VIOLATIONS}
    ],
}
# An operation fails with a gRPC code. Those that are not here are faults of the server.
_CODES = {
    3: (400, "INVALID_ARGUMENT"),
    5: (404, "NOT_FOUND"),
    6: (409, "ALREADY_EXISTS"),
    7: (403, "PERMISSION_DENIED"),
    8: (429, RESOURCE_QUOTA),  # The call was let in, so its rate was not the trouble.
    9: (400, "FAILED_PRECONDITION"),
    10: (409, "ABORTED"),
    11: (400, "OUT_OF_RANGE"),
    16: (401, "UNAUTHENTICATED"),
}
_PRIVATE_KEY = re.compile(r"-+BEGIN [A-Z ]*PRIVATE KEY.*?(?:END [A-Z ]*PRIVATE KEY-+|$)", re.DOTALL)


def refusal(status: Json) -> Json:
    """The `error` member of a reply, with its reasons from the most exact to the least."""
    details = status.get("details", ())
    reasons = [*(each for detail in details for each in _reasons(detail)), status.get("status")]
    # The message may be as bare as "Validation failed".
    faults = (each for detail in details for each in detail.get("fieldViolations", ()))
    texts = dict.fromkeys([status.get("message"), *(each.get("description") for each in faults)])
    return {
        "message": _PRIVATE_KEY.sub("(a private key)", ": ".join(filter(None, texts))),
        "details": [{"reason": reason} for reason in reasons if reason],
    }


def failure(status: Json) -> tuple[int, Json]:
    """The HTTP status and the `error` member of an operation that failed."""
    code, name = _CODES.get(status.get("code", 0), (500, "INTERNAL"))
    return code, refusal(status | {"status": name})


def _reasons(detail: Json) -> Iterator[str | None]:
    yield detail.get("reason")
    yield from (violation.get("type") for violation in detail.get("violations", ()))
    # A spent rate may have this detail too, but then it also has a reason, which prevails.
    if detail.get("@type", "").endswith(".QuotaFailure"):
        yield RESOURCE_QUOTA
