"""Turns a BackendConfig or a FrontendConfig into settings, in the Compute API's fields."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import get_args

from glbc.model.diagnostics import BadInput, quote
from glbc.model.inputs import specs
from glbc.model.inputs.errors import parse
from glbc.model.inputs.objects import Config, Secret
from glbc.model.inputs.request_paths import escaped
from glbc.model.inputs.schema import Model, schema_of
from glbc.model.inputs.spelling import nearest
from glbc.model.types import LoadBalancerType
from kubeloop.api import Json

REDIRECT_CODES: tuple[str, ...] = get_args(specs.RedirectCode)
_MOST_UNKNOWN = 10

SecretReader = Callable[[str], Secret | None]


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
    redirect_off: bool = False  # Only a shared class redirects without being asked.


def read_frontend_config(
    config: Config,
) -> tuple[FrontendSettings | None, str | None, list[BadInput]]:
    """The settings (None if there are errors), the redirect's code, and the errors.

    The redirect is read from the raw spec, because it applies even if the rest is invalid.
    """
    section = config.spec.get("redirectToHttps") if isinstance(config.spec, dict) else None
    redirect = None
    if isinstance(section, dict) and section.get("enabled") is True:
        code = section.get("responseCodeName")
        redirect = code if code in REDIRECT_CODES else REDIRECT_CODES[0]
    if errors := unknown_fields(config, specs.FrontendSpec):
        return None, redirect, errors
    try:
        spec = parse(specs.FrontendSpec, {} if config.spec is None else config.spec, "spec")
    except BadInput as bad:
        return None, redirect, [bad]
    off = spec.redirectToHttps is not None and not spec.redirectToHttps.enabled
    return FrontendSettings(spec.sslPolicy, redirect, off), redirect, []


def read_backend_config(
    config: Config, lb_type: LoadBalancerType, secret: SecretReader
) -> tuple[BackendSettings | None, list[BadInput]]:
    """The settings (None if there are errors), and the errors."""
    errors = unknown_fields(config, specs.BackendSpec)
    try:
        return None if errors else backend_settings(config.spec, lb_type, secret), errors
    except BadInput as bad:
        return None, [bad]


def backend_settings(
    raw: object, lb_type: LoadBalancerType, secret: SecretReader
) -> BackendSettings:
    spec = parse(specs.BackendSpec, {} if raw is None else raw, "spec")
    cdn = spec.cdn if spec.cdn and spec.cdn.enabled else None
    policy = spec.securityPolicy.name if spec.securityPolicy else None
    request_headers = spec.customRequestHeaders and spec.customRequestHeaders.headers
    response_headers = spec.customResponseHeaders and spec.customResponseHeaders.headers
    for section, asked, available in (
        ("cdn", cdn, lb_type.cdn),
        ("iap", spec.iap and spec.iap.enabled, lb_type.iap),
        ("securityPolicy", policy, lb_type.cloud_armor),
        ("customRequestHeaders", request_headers, lb_type.custom_headers),
        ("customResponseHeaders", response_headers, lb_type.custom_headers),
    ):
        if asked and not available:
            raise BadInput(f"spec.{section}", "is not available in this Ingress class; remove it")
    affinity, logging = spec.sessionAffinity, spec.logging
    fields = {
        "timeoutSec": spec.timeoutSec,
        "sessionAffinity": affinity and (affinity.affinityType or None),
        "affinityCookieTtlSec": affinity and affinity.affinityCookieTtlSec,
        "connectionDraining": spec.connectionDraining and spec.connectionDraining.model_dump(),
        "customRequestHeaders": request_headers,
        "customResponseHeaders": response_headers,
        "logConfig": logging and (logging.model_dump() if logging.enable else {"enable": False}),
        "iap": spec.iap and _iap(spec.iap, secret),
        "enableCDN": spec.cdn and spec.cdn.enabled,
        "cdnPolicy": cdn and _cdn_policy(cdn),
    }
    check = spec.healthCheck.model_dump(exclude_defaults=True) if spec.healthCheck else {}
    if "requestPath" in check:
        check["requestPath"] = escaped(check["requestPath"])
    return BackendSettings(
        fields={name: value for name, value in fields.items() if value is not None},
        health_check=check,
        security_policy=policy if lb_type.cloud_armor else None,
        signed_url_keys=dict(_signed_url_keys(cdn, secret)) if cdn else {},
    )


def guard(raw: object, lb_type: LoadBalancerType, secret: SecretReader) -> Guard:
    """Validates IAP and Cloud Armor each on its own, so that no other mistake turns them off."""
    spec, iap, policy = raw if isinstance(raw, dict) else {}, Json(), ""
    with contextlib.suppress(BadInput):
        if lb_type.iap and spec.get("iap") and not any(_unknown(spec["iap"], schema_of(specs.Iap))):
            iap = _iap(parse(specs.Iap, spec["iap"]), secret)
    with contextlib.suppress(BadInput):
        if lb_type.cloud_armor and spec.get("securityPolicy"):
            policy = parse(specs.SecurityPolicy, spec["securityPolicy"]).name
    return Guard(iap if iap.get("enabled") else {}, policy)


def unknown_fields(config: Config, model: type[Model]) -> list[BadInput]:
    """The fields that the model lacks, even in a section that is off or beside `spec`."""
    schema = schema_of(model)
    found = list(islice(_unknown(config.spec, schema), _MOST_UNKNOWN))
    for name in islice(config.strays, _MOST_UNKNOWN):
        inner = nearest(name, schema["properties"])
        meant = f"spec.{inner}" if inner else nearest(name, ["spec"])
        found.append(_no_such_field("", name, meant))
    return found


def _unknown(value: object, schema: Json, path: str = "spec") -> Iterator[BadInput]:
    known = schema.get("items", schema).get("properties")
    if known and isinstance(value, list):
        for position, item in enumerate(value):
            yield from _unknown(item, schema, f"{path}[{position}]")
    elif known and isinstance(value, dict):
        for name, member in value.items():
            if name in known:
                yield from _unknown(member, known[name], f"{path}.{name}")
            else:
                yield _no_such_field(f"{path}.", name, nearest(name, known, 0.6))


def _no_such_field(prefix: str, name: object, meant: str | None) -> BadInput:
    shown = name if re.fullmatch(r"[-\w]{1,60}", str(name)) else quote(name)
    remedy = f"did you mean {meant}?" if meant else "remove it, or check its indentation"
    return BadInput(f"{prefix}{shown}", f"is not a field that glbc knows; {remedy}")


def _iap(iap: specs.Iap, secret: SecretReader) -> Json:
    given, path = iap.oauthclientCredentials, "spec.iap.oauthclientCredentials"
    client, password = (given.clientID, given.clientSecret) if given else ("", "")
    if given and given.secretName:
        client = _secret_value(secret, given.secretName, "client_id", path)
        password = _secret_value(secret, given.secretName, "client_secret", path)
    oauth = {"oauth2ClientId": client, "oauth2ClientSecret": password} if client else {}
    return {"enabled": iap.enabled} | oauth


def _cdn_policy(cdn: specs.Cdn) -> Json:
    return _in_use(cdn, "enabled", "cachePolicy", "signedUrlKeys") | {
        "cacheMode": cdn.cacheMode or "CACHE_ALL_STATIC",
        "cacheKeyPolicy": _in_use(cdn.cachePolicy),
        "signedUrlCacheMaxAgeSec": str(cdn.signedUrlCacheMaxAgeSec),
    }


def _in_use(section: Model, *left_out: str) -> Json:
    """A section's fields with their defaults, except those that its other fields turn off."""
    ignored = (name for name, _ in section if section.ignores(name, vars(section)))
    return section.model_dump(exclude={*ignored, *left_out})


def _signed_url_keys(cdn: specs.Cdn, secret: SecretReader) -> Iterator[tuple[str, str]]:
    for position, key in enumerate(cdn.signedUrlKeys):
        path = f"spec.cdn.signedUrlKeys[{position}]"
        stored = key.secretName and _secret_value(secret, key.secretName, "key_value", path)
        yield key.keyName, stored or key.keyValue


def _secret_value(secret: SecretReader, name: str, member: str, path: str) -> str:
    found = secret(name)
    value = found and found.data.get(member, b"").strip()
    if not value or not value.isascii():
        lack = f"has no text under {member}" if found else "was not found"
        raise BadInput(f"{path}.secretName", f"Secret {quote(name)} {lack}; create it")
    return value.decode()
