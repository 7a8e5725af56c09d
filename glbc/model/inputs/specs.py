"""The specs of BackendConfig and FrontendConfig. `make crds` writes the CRD schemas from them."""

import re
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field

from glbc.model.inputs.annotations import NOT_A_NAME, RESOURCE_NAME
from glbc.model.inputs.schema import Faults, Model, constrained, rule
from kubeloop.api import Json

T = TypeVar("T")

_YEAR = 31_622_400
_List = Annotated[list[T], Field(default_factory=list, fail_fast=True)]
_Entries = _List[Annotated[T, BeforeValidator(lambda entry: {} if entry is None else entry)]]
_Name = Annotated[str, constrained(NOT_A_NAME, pattern=f"^{RESOURCE_NAME.pattern}$")]
_NameOrEmpty = Annotated[str, constrained(NOT_A_NAME, pattern=f"^({RESOURCE_NAME.pattern})?$")]
_Header = Annotated[str, Field(pattern=re.compile("^.+:", re.DOTALL))]
_Switch = Annotated[
    bool, Field(json_schema_extra={"if_missing": "is required; set it to true or false"})
]
RedirectCode = Literal[
    "MOVED_PERMANENTLY_DEFAULT", "FOUND", "SEE_OTHER", "TEMPORARY_REDIRECT", "PERMANENT_REDIRECT"
]


def _optional(description: str) -> Any:
    return Field(None, description=description)


def _cel(expression: str, message: str) -> ConfigDict:
    """Has the API server enforce a model's `rule` too."""
    validation: Json = {"rule": expression, "message": message}
    return ConfigDict(json_schema_extra={"x-kubernetes-validations": [validation]})


class Draining(Model):
    drainingTimeoutSec: int = Field(0, ge=0, le=3600)


class Affinity(Model):
    affinityType: Literal["NONE", "CLIENT_IP", "GENERATED_COOKIE", ""] = ""
    affinityCookieTtlSec: int | None = Field(None, ge=0, le=86400)


class Headers(Model):
    """Headers that the load balancer adds, each as Name:value."""

    headers: _List[_Header] = constrained("expected up to 16 of the form Name:value", max_length=16)


class Logging(Model):
    enable: bool = False
    sampleRate: float = Field(1.0, ge=0, le=1)


class SecurityPolicy(Model):
    name: _NameOrEmpty = Field(
        description='An existing security policy. "" detaches any.',
        json_schema_extra={"if_missing": 'is required; name a policy, or use "" for none'},
    )


class OAuthClient(Model):
    secretName: str | None = _optional("A Secret with the keys client_id and client_secret.")
    clientID: str = ""
    clientSecret: str = Field("", repr=False)

    model_config = _cel(
        '(has(self.secretName) && self.secretName != "") || '
        '(has(self.clientID) && self.clientID != "") == '
        '(has(self.clientSecret) && self.clientSecret != "")',
        "set secretName, or both clientID and clientSecret",
    )

    @rule
    def _is_complete(self) -> Faults:
        if not self.secretName and bool(self.clientID) != bool(self.clientSecret):
            yield "", "set secretName, or both clientID and clientSecret"


class Iap(Model):
    enabled: _Switch
    oauthclientCredentials: OAuthClient | None = _optional(
        "Leave out to use Google's managed OAuth client."
    )

    @classmethod
    def ignores(cls, name: str, given: Json) -> bool:
        return name != "enabled" and not given.get("enabled")


class CacheKey(Model):
    includeHost: bool = False
    includeProtocol: bool = False
    includeQueryString: bool = False
    queryStringBlacklist: _List[str]
    queryStringWhitelist: _List[str]

    model_config = _cel(
        "!(has(self.includeQueryString) && self.includeQueryString && "
        "has(self.queryStringBlacklist) && size(self.queryStringBlacklist) > 0 && "
        "has(self.queryStringWhitelist) && size(self.queryStringWhitelist) > 0)",
        "set queryStringBlacklist or queryStringWhitelist, not both",
    )

    @rule
    def _has_one_list(self) -> Faults:
        if self.queryStringBlacklist and self.queryStringWhitelist:
            yield "", "set queryStringBlacklist or queryStringWhitelist, not both"

    @classmethod
    def ignores(cls, name: str, given: Json) -> bool:
        return name.startswith("queryString") and not given.get("includeQueryString")


class NegativeCaching(Model):
    code: int = Field(0, ge=100, le=599)
    ttl: int = Field(0, ge=0, le=1800)


class BypassHeader(Model):
    headerName: str = ""


class SignedUrlKey(Model):
    keyName: _Name
    keyValue: str = Field("", repr=False)
    secretName: str | None = _optional("A Secret with the key key_value. It overrides keyValue.")

    model_config = _cel(
        '(has(self.secretName) && self.secretName != "") || '
        '(has(self.keyValue) && self.keyValue != "")',
        "set keyValue or secretName",
    )

    @rule
    def _has_a_value(self) -> Faults:
        if not (self.keyValue or self.secretName):
            yield "", "set keyValue or secretName"

    @classmethod
    def ignores(cls, name: str, given: Json) -> bool:
        return name == "keyValue" and bool(given.get("secretName"))


class Cdn(Model):
    enabled: _Switch
    cacheMode: Literal["CACHE_ALL_STATIC", "USE_ORIGIN_HEADERS", "FORCE_CACHE_ALL", ""] = ""
    cachePolicy: CacheKey = Field(
        default_factory=lambda: CacheKey.model_validate(
            {"includeHost": True, "includeProtocol": True, "includeQueryString": True}
        ),
        description="The cache key. Without this section it includes everything.",
    )
    clientTtl: int = Field(3600, ge=0, le=_YEAR)
    defaultTtl: int = Field(3600, ge=0, le=_YEAR)
    maxTtl: int = Field(86400, ge=0, le=_YEAR)
    negativeCaching: bool = True
    negativeCachingPolicy: _Entries[NegativeCaching]
    requestCoalescing: bool = True
    serveWhileStale: int = Field(86400, ge=0, le=604800)
    signedUrlCacheMaxAgeSec: int = Field(0, ge=0, le=2**63 - 1)
    bypassCacheOnRequestHeaders: _Entries[BypassHeader]
    signedUrlKeys: _Entries[SignedUrlKey] = Field(
        description="Compared by name, so give a new value a new name.",
        json_schema_extra={"maxItems": 3},
    )

    @rule
    def _has_few_keys(self) -> Faults:
        if len({key.keyName for key in self.signedUrlKeys}) > 3:
            yield "signedUrlKeys", "Google takes 3 keys; remove the oldest"

    @classmethod
    def ignores(cls, name: str, given: Json) -> bool:
        if not given.get("enabled"):
            return name != "enabled"
        if name == "negativeCachingPolicy":
            return given.get("negativeCaching") is False
        if given.get("cacheMode") == "USE_ORIGIN_HEADERS":
            return name in ("clientTtl", "defaultTtl", "maxTtl")
        return name == "maxTtl" and given.get("cacheMode") == "FORCE_CACHE_ALL"


class HealthCheck(Model):
    type: Literal["HTTP", "HTTPS", "HTTP2", ""] = ""
    port: int | None = Field(None, ge=1, le=65535)
    requestPath: str = constrained("must start with /", default="", pattern="^(/|$)")
    checkIntervalSec: int | None = Field(None, ge=1, le=300)
    timeoutSec: int | None = Field(None, ge=1, le=300)
    healthyThreshold: int | None = Field(None, ge=1, le=10)
    unhealthyThreshold: int | None = Field(None, ge=1, le=10)

    model_config = _cel(
        "!has(self.timeoutSec) || !has(self.checkIntervalSec) || "
        "self.timeoutSec <= self.checkIntervalSec",
        "timeoutSec must not exceed checkIntervalSec",
    )

    @rule
    def _timeout_fits(self) -> Faults:
        if self.timeoutSec and self.checkIntervalSec and self.timeoutSec > self.checkIntervalSec:
            yield "timeoutSec", "must not exceed checkIntervalSec"


class BackendSpec(Model):
    timeoutSec: int | None = Field(
        None, ge=1, le=2**31 - 1, description="Seconds that the load balancer waits for a response."
    )
    connectionDraining: Draining | None = _optional(
        "How long requests in flight may last once an endpoint is detached."
    )
    sessionAffinity: Affinity | None = _optional("Sends a client's requests to the same endpoint.")
    customRequestHeaders: Headers | None = None
    customResponseHeaders: Headers | None = None
    logging: Logging | None = _optional(
        "Request logs. Without this section, every request is logged."
    )
    securityPolicy: SecurityPolicy | None = _optional(
        "Cloud Armor. The backend gets no traffic until it is in force."
    )
    iap: Iap | None = _optional("Identity-Aware Proxy. The backend gets no traffic until it is on.")
    cdn: Cdn | None = _optional("Cloud CDN, in the global class only.")
    healthCheck: HealthCheck | None = _optional(
        "Each field overrides the readiness probe and the defaults."
    )

    model_config = _cel(
        "!(has(self.iap) && self.iap.enabled && has(self.cdn) && self.cdn.enabled)",
        "IAP and CDN cannot both be enabled",
    )

    @rule
    def _iap_excludes_cdn(self) -> Faults:
        if self.iap and self.iap.enabled and self.cdn and self.cdn.enabled:
            yield "iap", "IAP and CDN cannot both be enabled; disable one"


class Redirect(Model):
    enabled: _Switch
    responseCodeName: Literal[RedirectCode, ""] | None = _optional(
        "301 (the default), 302, 303, 307 or 308, in that order."
    )


class FrontendSpec(Model):
    sslPolicy: _NameOrEmpty | None = _optional(
        'An existing SSL policy, in the load balancer\'s scope. "" clears it.'
    )
    redirectToHttps: Redirect | None = _optional("Answers HTTP requests with a redirect to HTTPS.")
