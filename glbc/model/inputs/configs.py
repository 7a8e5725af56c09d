"""Checks BackendConfig and FrontendConfig specs, and turns them into Compute fields."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from glbc.model.diagnostics import BadInput, quote
from glbc.model.inputs.annotations import PROTOCOLS, resource_name
from glbc.model.inputs.objects import Config, Secret
from glbc.model.inputs.spelling import nearest
from glbc.model.types import LoadBalancerType
from kubeloop.api import Json

REDIRECT_CODES = (
    "MOVED_PERMANENTLY_DEFAULT",
    "FOUND",
    "SEE_OTHER",
    "TEMPORARY_REDIRECT",
    "PERMANENT_REDIRECT",
)
_CACHE_MODES = ("CACHE_ALL_STATIC", "USE_ORIGIN_HEADERS", "FORCE_CACHE_ALL")
_MOST_UNKNOWN = 10
_INT32 = 2**31 - 1
_YEAR = 31_622_400

SecretReader = Callable[[str], Secret | None]


def _fields(names: str, **sections: Json) -> Json:
    return {name: {} for name in names.split()} | sections


BACKEND_FIELDS = _fields(
    "timeoutSec",
    connectionDraining=_fields("drainingTimeoutSec"),
    sessionAffinity=_fields("affinityType affinityCookieTtlSec"),
    customRequestHeaders=_fields("headers"),
    customResponseHeaders=_fields("headers"),
    logging=_fields("enable sampleRate"),
    securityPolicy=_fields("name"),
    iap=_fields("enabled", oauthclientCredentials=_fields("secretName clientID clientSecret")),
    cdn=_fields(
        "enabled cacheMode clientTtl defaultTtl maxTtl negativeCaching requestCoalescing "
        "serveWhileStale signedUrlCacheMaxAgeSec",
        cachePolicy=_fields(
            "includeHost includeProtocol includeQueryString "
            "queryStringBlacklist queryStringWhitelist"
        ),
        negativeCachingPolicy=_fields("code ttl"),
        bypassCacheOnRequestHeaders=_fields("headerName"),
        signedUrlKeys=_fields("keyName keyValue secretName"),
    ),
    healthCheck=_fields(
        "type port requestPath checkIntervalSec timeoutSec healthyThreshold unhealthyThreshold"
    ),
)
FRONTEND_FIELDS = _fields("sslPolicy", redirectToHttps=_fields("enabled responseCodeName"))


def unknown_fields(config: Config, known: Json) -> list[BadInput]:
    """Each field that we would otherwise pass over in silence."""
    found = list(islice(_unknown(config.spec, known, "spec."), _MOST_UNKNOWN))
    for name in islice(config.strays, _MOST_UNKNOWN):
        inner = nearest(name, known)
        meant = f"spec.{inner}" if inner else nearest(name, ["spec"])
        found.append(_no_such_field("", name, meant))
    return found


def _unknown(value: object, known: Json, path: str) -> Iterator[BadInput]:
    if isinstance(value, list):
        for position, item in enumerate(value):
            yield from _unknown(item, known, f"{path[:-1]}[{position}].")
    for name, member in value.items() if isinstance(value, dict) and known else ():
        if name in known:
            yield from _unknown(member, known[name], f"{path}{name}.")
        else:
            yield _no_such_field(path, name, nearest(name, known, 0.6))


def _no_such_field(path: str, name: object, meant: str | None) -> BadInput:
    shown = name if re.fullmatch(r"[-\w]{1,60}", str(name)) else quote(name)
    remedy = f"did you mean {meant}?" if meant else "remove it, or check its indentation"
    return BadInput(f"{path}{shown}", f"is not a field that glbc knows; {remedy}")


class _Section:
    """A mapping in a spec. Each accessor checks one member, and gives None if it is absent."""

    def __init__(self, value: object, path: str) -> None:
        if not isinstance(value, dict | None):
            raise BadInput(path, "expected a mapping")
        self._value: Json = value or {}
        self.present = value is not None
        self.path = path

    def section(self, name: str) -> "_Section":
        return _Section(self._value.get(name), f"{self.path}.{name}")

    def sections(self, name: str) -> list["_Section"]:
        items = self._get(name, lambda value: isinstance(value, list), "a list") or ()
        return [_Section(item, f"{self.path}.{name}[{i}]") for i, item in enumerate(items)]

    def flag(self, name: str, default: bool | None = False) -> bool:
        """With no default, the flag is required."""
        value = self._get(name, lambda value: isinstance(value, bool), "true or false")
        if value is None and default is None:
            raise BadInput(f"{self.path}.{name}", "is required; set it to true or false")
        return bool(default if value is None else value)

    def integer(self, name: str, low: int, high: int, default: int | None = None) -> int | None:
        def valid(value: object) -> bool:
            return type(value) is int and low <= value <= high

        value: int | None = self._get(name, valid, f"a whole number from {low} to {high}")
        return default if value is None else value

    def fraction(self, name: str) -> float | None:
        value = self._get(name, lambda n: type(n) in (int, float) and 0 <= n <= 1, "0 to 1")
        return None if value is None else float(value)

    def text(self, name: str, choices: tuple[str, ...] = ()) -> str | None:
        def valid(value: object) -> bool:
            return isinstance(value, str) and (not choices or value in ("", *choices))

        value: str | None = self._get(name, valid, ", ".join(choices) or "a string")
        return value

    def texts(self, name: str) -> list[str]:
        def valid(value: object) -> bool:
            return isinstance(value, list) and all(isinstance(item, str) for item in value)

        return list(self._get(name, valid, "a list of strings") or ())

    def resource(self, name: str) -> str | None:
        value = self.text(name)
        return value and resource_name(value, f"{self.path}.{name}")

    def _get(self, name: str, valid: Callable[[Any], bool], expected: str) -> Any:
        value = self._value.get(name)
        if value is not None and not valid(value):
            # The value is left out of the message: some fields hold secrets.
            raise BadInput(f"{self.path}.{name}", f"expected {expected}")
        return value


@dataclass(frozen=True)
class BackendSettings:
    fields: Json = field(default_factory=dict, repr=False)  # of the backend service
    health_check: Json = field(default_factory=dict)
    security_policy: str | None = None  # "" detaches; None leaves it alone
    signed_url_keys: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Guard:
    """The protection that can be applied, even if the rest of its config cannot."""

    iap: Json = field(default_factory=dict, repr=False)  # empty unless it is to be enabled
    security_policy: str = ""


@dataclass(frozen=True)
class FrontendSettings:
    ssl_policy: str | None = None  # "" clears; None leaves it alone
    redirect: str | None = None  # the response code's name


def guard(raw: object, lb_type: LoadBalancerType, secret: SecretReader) -> Guard:
    """IAP and Cloud Armor are each judged on their own."""
    spec, iap, policy = raw if isinstance(raw, dict) else {}, Json(), ""
    with contextlib.suppress(BadInput):
        sound = not any(_unknown(spec.get("iap"), BACKEND_FIELDS["iap"], ""))
        if sound and lb_type.iap:
            iap = _iap(_Section(spec.get("iap"), ""), secret)
    with contextlib.suppress(BadInput):
        if lb_type.cloud_armor:
            policy = _Section(spec.get("securityPolicy"), "").resource("name") or ""
    return Guard(iap if iap.get("enabled") else {}, policy)


def read_frontend_config(
    config: Config,
) -> tuple[FrontendSettings | None, str | None, list[BadInput]]:
    """Its settings unless it has errors, the redirect that it asks for even so, and the errors."""
    settings, errors = None, unknown_fields(config, FRONTEND_FIELDS)
    try:
        settings = None if errors else frontend_settings(config.spec)
    except BadInput as bad:
        errors.append(bad)
    return settings, redirect_asked(config.spec), errors


def redirect_asked(raw: object) -> str | None:
    """The redirect's code, even if the rest of the config is invalid."""
    section = raw.get("redirectToHttps") if isinstance(raw, dict) else None
    if not (isinstance(section, dict) and section.get("enabled") is True):
        return None
    code = section.get("responseCodeName")
    return str(code) if code in REDIRECT_CODES else REDIRECT_CODES[0]


def frontend_settings(raw: object) -> FrontendSettings:
    spec = _Section(raw, "spec")
    redirect = spec.section("redirectToHttps")
    code = redirect.text("responseCodeName", REDIRECT_CODES) or REDIRECT_CODES[0]
    enabled = redirect.present and redirect.flag("enabled", None)
    return FrontendSettings(spec.resource("sslPolicy"), code if enabled else None)


def backend_settings(
    raw: object, lb_type: LoadBalancerType, secret: SecretReader
) -> BackendSettings:
    spec = _Section(raw, "spec")
    affinity, policy = spec.section("sessionAffinity"), spec.section("securityPolicy")
    iap, cdn = spec.section("iap"), spec.section("cdn")
    fields: Json = {
        "timeoutSec": spec.integer("timeoutSec", 1, _INT32),
        "sessionAffinity": affinity.text("affinityType", ("NONE", "CLIENT_IP", "GENERATED_COOKIE"))
        or None,
        "affinityCookieTtlSec": affinity.integer("affinityCookieTtlSec", 0, 86400),
    }
    if (draining := spec.section("connectionDraining")).present:
        seconds = draining.integer("drainingTimeoutSec", 0, 3600, 0)
        fields["connectionDraining"] = {"drainingTimeoutSec": seconds}
    for name in ("customRequestHeaders", "customResponseHeaders"):
        if (headers := spec.section(name)).present:
            fields[name] = _headers(headers)
    if (logging := spec.section("logging")).present:
        rate, enable = logging.fraction("sampleRate"), logging.flag("enable")
        sampled = {"sampleRate": 1.0 if rate is None else rate} if enable else {}
        fields["logConfig"] = {"enable": enable} | sampled
    if policy.present and policy.text("name") is None:
        raise BadInput(f"{policy.path}.name", 'is required; name a policy, or use "" for none')
    if iap.present:
        fields["iap"] = _iap(iap, secret)
    if cdn.present:
        fields["enableCDN"] = cdn.flag("enabled", None)
    cached, guarded = fields.get("enableCDN"), iap.flag("enabled")
    if cached:
        fields["cdnPolicy"] = _cdn_policy(cdn)
    if cached and guarded:
        raise BadInput("spec.iap", "IAP and CDN cannot both be enabled; disable one")
    for section, refused in (
        (cdn, cached and not lb_type.cdn),
        (iap, guarded and not lb_type.iap),
        (policy, policy.text("name") and not lb_type.cloud_armor),
    ):
        if refused:
            raise BadInput(section.path, "is not available in this Ingress class; remove it")
    return BackendSettings(
        fields=_given(fields),
        health_check=_health_check(spec.section("healthCheck")),
        security_policy=policy.resource("name") if lb_type.cloud_armor else None,
        signed_url_keys=_signed_url_keys(cdn, secret) if cached else {},
    )


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _headers(section: _Section) -> list[str]:
    headers = section.texts("headers")
    if len(headers) > 16 or not all(":" in header[1:] for header in headers):
        raise BadInput(f"{section.path}.headers", "expected up to 16 of the form Name:value")
    return headers


def _secret_value(section: _Section, secret: SecretReader, member: str) -> str:
    name = section.text("secretName") or ""
    found = secret(name)
    value = found and found.data.get(member, b"").strip()
    if not value or not value.isascii():
        lack = f"has no text under {member}" if found else "was not found"
        raise BadInput(f"{section.path}.secretName", f"Secret {quote(name)} {lack}; create it")
    return value.decode()


def _iap(iap: _Section, secret: SecretReader) -> Json:
    if not iap.flag("enabled", None):
        return {"enabled": False}
    credentials = iap.section("oauthclientCredentials")
    client, password = credentials.text("clientID"), credentials.text("clientSecret")
    if credentials.text("secretName"):
        client = _secret_value(credentials, secret, "client_id")
        password = _secret_value(credentials, secret, "client_secret")
    if bool(client) != bool(password):
        raise BadInput(credentials.path, "set secretName, or both clientID and clientSecret")
    oauth = {"oauth2ClientId": client, "oauth2ClientSecret": password} if client else {}
    return {"enabled": True} | oauth


def _cdn_policy(cdn: _Section) -> Json:
    mode = cdn.text("cacheMode", _CACHE_MODES) or _CACHE_MODES[0]
    key = cdn.section("cachePolicy")
    parts = ("includeHost", "includeProtocol", "includeQueryString")
    key_policy: Json = {part: key.flag(part, not key.present) for part in parts}
    if key_policy["includeQueryString"]:
        lists = {name: key.texts(name) for name in ("queryStringBlacklist", "queryStringWhitelist")}
        if all(lists.values()):
            raise BadInput(key.path, "set queryStringBlacklist or queryStringWhitelist, not both")
        key_policy |= lists
    policy: Json = {
        "cacheMode": mode,
        "cacheKeyPolicy": key_policy,
        "negativeCaching": cdn.flag("negativeCaching", True),
        "requestCoalescing": cdn.flag("requestCoalescing", True),
        "serveWhileStale": cdn.integer("serveWhileStale", 0, 604800, 86400),
        "signedUrlCacheMaxAgeSec": str(cdn.integer("signedUrlCacheMaxAgeSec", 0, 2**63 - 1, 0)),
        "bypassCacheOnRequestHeaders": [
            {"headerName": header.text("headerName") or ""}
            for header in cdn.sections("bypassCacheOnRequestHeaders")
        ],
    }
    if mode != "USE_ORIGIN_HEADERS":
        policy |= {name: cdn.integer(name, 0, _YEAR, 3600) for name in ("clientTtl", "defaultTtl")}
    if mode == "CACHE_ALL_STATIC":
        policy["maxTtl"] = cdn.integer("maxTtl", 0, _YEAR, 86400)
    if policy["negativeCaching"]:
        policy["negativeCachingPolicy"] = [
            {"code": rule.integer("code", 100, 599, 0), "ttl": rule.integer("ttl", 0, 1800, 0)}
            for rule in cdn.sections("negativeCachingPolicy")
        ]
    return policy


def _signed_url_keys(cdn: _Section, secret: SecretReader) -> dict[str, str]:
    keys = {}
    for key in cdn.sections("signedUrlKeys"):
        name = resource_name(key.text("keyName"), f"{key.path}.keyName")
        stored = key.text("secretName") and _secret_value(key, secret, "key_value")
        keys[name] = stored or key.text("keyValue") or ""
        if not keys[name]:
            raise BadInput(key.path, "set keyValue or secretName")
    if len(keys) > 3:
        raise BadInput(f"{cdn.path}.signedUrlKeys", "Google takes 3 keys; remove the oldest")
    return keys


def _health_check(check: _Section) -> Json:
    fields = _given(
        {name: check.integer(name, 1, 300) for name in ("checkIntervalSec", "timeoutSec")}
        | {name: check.integer(name, 1, 10) for name in ("healthyThreshold", "unhealthyThreshold")}
        | {
            "type": check.text("type", PROTOCOLS) or None,
            "port": check.integer("port", 1, 65535),
            "requestPath": check.text("requestPath") or None,
        }
    )
    if fields.get("timeoutSec", 0) > fields.get("checkIntervalSec", 300):
        raise BadInput(f"{check.path}.timeoutSec", "must not exceed checkIntervalSec")
    if not fields.get("requestPath", "/").startswith("/"):
        raise BadInput(f"{check.path}.requestPath", "must start with /")
    return fields
