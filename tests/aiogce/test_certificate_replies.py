"""Certificate Manager's replies, in forms that the fake does not give."""

import pytest

from aiogce import errors as typed
from aiogce.certificates import Call
from aiogce.links import with_canonical_links
from aiogce.refs import Ref
from aiogce.replies import checked

REF = Ref("shop", "global", "certificates", "c")
RATE = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "RATE_LIMIT_EXCEEDED"}
QUOTA = {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"subject": "p"}]}
IN_USE = {"violations": [{"type": "RESOURCE_STILL_IN_USE"}]}
KEY = "-----BEGIN EC PRIVATE KEY-----\nsecret\n-----END EC PRIVATE KEY-----"


def read(method, status, reply):
    return checked(REF, method, *Call(REF, method, {}, None).answer(status, reply))


def refused(code, **error):
    with pytest.raises(typed.CloudError) as raised:
        read("insert", code, {"error": error})
    return raised.value


@pytest.mark.parametrize(
    ("code", "status", "details", "kind"),
    [
        (429, "RESOURCE_EXHAUSTED", [], typed.Throttled),
        (429, "RESOURCE_EXHAUSTED", [RATE], typed.Throttled),
        (429, "RESOURCE_EXHAUSTED", [QUOTA, RATE], typed.Throttled),
        (429, "RESOURCE_EXHAUSTED", [QUOTA], typed.QuotaExceeded),
        (400, "FAILED_PRECONDITION", [IN_USE], typed.InUse),
        (400, "FAILED_PRECONDITION", [], typed.Invalid),
        (409, "ALREADY_EXISTS", [], typed.Conflict),
        (409, "ABORTED", [], typed.NotReady),
        (404, "NOT_FOUND", 7, typed.Unavailable),
    ],
)
def test_a_refusal_is_typed_by_its_status_and_details(code, status, details, kind):
    assert type(refused(code, status=status, details=details, message="Quota in use")) is kind


@pytest.mark.parametrize(
    ("code", "details", "kind"),
    [
        (3, [], typed.Invalid),
        (5, [], typed.NotFound),
        (6, [], typed.Conflict),
        (7, [], typed.Denied),
        (8, [], typed.QuotaExceeded),
        (8, [RATE], typed.Throttled),
        (9, [IN_USE], typed.InUse),
        (13, [], typed.Unavailable),
    ],
)
def test_a_failed_operation_is_typed_by_its_grpc_code(code, details, kind):
    reply = {"name": "a/b", "done": True, "error": {"code": code, "details": details}}
    operation = read("insert", 200, reply)
    assert type(typed.classify(operation["httpErrorStatusCode"], operation["error"])) is kind


def test_a_bare_message_is_followed_by_the_fields_at_fault():
    details = [{"fieldViolations": [{"description": "hostname is fixed"}]}]
    error = refused(400, message="Validation failed", details=details)
    assert str(error) == "Validation failed: hostname is fixed"


@pytest.mark.parametrize("key", [KEY, KEY[:40]])
def test_a_private_key_that_the_server_quotes_is_left_out(key):
    assert str(refused(400, message=f"cannot read {key}")) == "cannot read (a private key)"


def test_an_empty_listing_is_a_blank_reply():
    assert read("list", 200, {}) == {"items": []}


@pytest.mark.parametrize(
    ("method", "reply"),
    [
        ("get", {}),
        ("get", {"name": "c"}),
        ("list", []),
        ("list", {"certificates": [7]}),
        ("insert", {"done": True}),
    ],
)
def test_a_garbled_reply_is_no_answer(method, reply):
    with pytest.raises(OSError):
        read(method, 200, reply)


def test_a_proxy_names_certificates_in_one_form_and_keeps_computes_links():
    other = Ref("other", "global", "sslCertificates", "c").link
    alpha = "https://certificatemanager.googleapis.com/v1alpha1/projects/42/locations/global"
    page = {"items": [{"sslCertificates": [f"{alpha}/certificates/c", other]}]}
    assert with_canonical_links(page, "shop") == {"items": [{"sslCertificates": [REF.link, other]}]}
