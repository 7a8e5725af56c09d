"""What the header actions of a URL map, and a backend service's custom headers, may set."""

import re

from fakegce.errors import Json
from fakegce.kinds.balancers import Balancer
from fakegce.request import check, check_unique

PLACEHOLDER = re.compile(r"\{\{|\}\}|\{(\w+)\}|[{}]")
"""A doubled brace, which stands for itself; a variable; or a stray brace."""

_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9a-z]+")
_VALUE = re.compile(r"[\t -~]*")
_RESERVED = re.compile(
    "authority|x-user-ip|(x-google|x-goog-|x-gfe|x-amz-).*"
    "|connection|keep-alive|proxy-authenticate|proxy-authorization|te|trailers?"
    "|transfer-encoding|upgrade"
)
_VARIABLES = re.compile(
    r"client_(region|rtt_msec|ip_address|port|encrypted|protocol|cert_\w+)|origin_request_header"
    r"|server_(ip_address|port)|tls_(sni_hostname|version|cipher_suite|ja[34]_fingerprint)"
)
_SERVICE_VARIABLES = re.compile(
    rf"{_VARIABLES.pattern}|client_(city|city_lat_long|region_subdivision)|cdn_cache_(id|status)"
    "|asn|device_request_type|user_agent_family"
)


def check_action(action: Json, balancer: Balancer) -> None:
    for side in ("request", "response"):
        field, added = f"headerAction.{side}HeadersToAdd", action.get(f"{side}HeadersToAdd", ())
        _check_names(field, [each.get("headerName", "") for each in added], balancer)
        for header in added:
            value = header.get("headerValue", "")
            check(value.strip(), field, header["headerName"], "The value must not be empty.")
            _check_value(field, value, _VARIABLES)
        removed = action.get(f"{side}HeadersToRemove", [])
        _check_names(f"headerAction.{side}HeadersToRemove", removed, balancer)


def check_custom(field: str, headers: list[str]) -> None:
    """Check the custom headers of a global managed backend service, which may replace Host."""
    pairs = [header.partition(":")[::2] for header in headers]
    _check_names(field, [name for name, _ in pairs if name.lower() != "host"], Balancer.GLOBAL)
    for _, value in pairs:
        _check_value(field, value, _SERVICE_VARIABLES)


def _check_names(field: str, given: list[str], balancer: Balancer) -> None:
    names = [name.lower() for name in given]
    taken = ("host", "cdn-loop") if balancer is Balancer.GLOBAL else ("host",)
    for name in names:
        allowed = _NAME.fullmatch(name) and name not in taken and not _RESERVED.fullmatch(name)
        check(allowed, field, name, "The name is not allowed.")
    check_unique(field, names)


def _check_value(field: str, value: str, variables: re.Pattern[str]) -> None:
    check(_VALUE.fullmatch(value), field, value, "The value has a character that is not allowed.")
    for found in PLACEHOLDER.finditer(value):
        known = found[0] in ("{{", "}}") or variables.fullmatch(found[1] or "")
        check(known, field, value, "Unknown variable.")
