"""A backend service: its groups, and the settings that a BackendConfig gives it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from aiogce.refs import Json, Ref
from glbc.model.configs import BackendSettings, Protection
from glbc.model.identity import Flavor
from glbc.model.stamps import SERVICE_NAME, SERVICE_PORT, stamp_of
from glbc.model.wants.base import Want, Write, linked, references, same

MANAGED = "EXTERNAL_MANAGED"

_LOGGING_ON = {"enable": True, "sampleRate": 1.0}
# What a field goes back to when its source is removed. Any other is left to the server's default.
_REVERTED: Json = {"logConfig": _LOGGING_ON, "iap": {"enabled": False}}
_SCALING = {"maxRatePerEndpoint": 1.0, "capacityScaler": 1.0}
_POLICY = "securityPolicy"
_CLIENT = "iap.oauth2ClientId"
_KEY = "signedUrlKey:"


def is_protected(service: Json, asked: Protection) -> bool:
    policy = linked(service, _POLICY)
    if asked.security_policy and (policy and policy.name) != asked.security_policy:
        return False
    return not asked.iap or bool(service.get("iap", {}).get("enabled"))


def protection_by_hand(service: Json, settings: BackendSettings | None) -> Protection:
    """What protects it that we did not set, and that `settings` do not speak of."""
    spoken = {*stamp_of(service).get("fields", ()), *(settings.fields if settings else ())}
    policy = linked(service, _POLICY)
    if _POLICY in spoken or (settings and settings.security_policy is not None):
        policy = None
    iap = "iap" not in spoken and service.get("iap", {}).get("enabled", False)
    return Protection(iap, policy.name if policy else "")


def is_half_built(service: Json) -> bool:
    """It was created for a security policy, which takes a second call that has not succeeded."""
    return _POLICY in stamp_of(service).get("fields", ()) and not service.get(_POLICY)


def groups_of(service: Json | None) -> list[Ref]:
    return list(
        filter(None, (linked(each, "group") for each in (service or {}).get("backends", ())))
    )


@dataclass(frozen=True)
class BackendService(Want):
    flavor: Flavor
    service_port: int = 0
    node_port: int = 0
    protocol: str = "HTTP"
    # None while its sources cannot be read: an existing service then keeps its settings.
    settings: BackendSettings | None = field(default_factory=BackendSettings)
    scaling: Mapping[str, float] = field(default_factory=dict)
    groups: tuple[Ref, ...] = ()
    utilization: bool = False  # other services balance these instance groups by it, so all must
    migrated: bool = False  # it is to join a classic load balancer that was moved on by hand

    @property
    def is_empty(self) -> bool:
        """It stands in for a missing 404 Service, with no groups and no health check."""
        return not self.service_port

    def needs(self, write: Write) -> set[Ref]:
        # Groups that others added are theirs to keep in existence.
        ours = {*self.groups, self.ref.sibling("healthChecks")}
        return references(self.ref.kind, write.body or {}) & ours

    def next_write(self, current: Json | None) -> Write | None:
        if self.settings is None:
            backends = self._backends(current or {}, {})
            if current is None or backends == current.get("backends", []):
                return None
            return Write.whole(self.ref, current, {"backends": backends})
        if current is None:
            return self._replace(None, self.settings)
        # Protection is added first and removed last, so that swapping one kind for the other
        # leaves no gap.
        policy = self.settings.security_policy
        if policy and linked(current, _POLICY) != self.ref.sibling("securityPolicies", policy):
            return _set_policy(current, self.ref.sibling("securityPolicies", policy).link)
        if write := self._replace(current, self.settings):
            return write
        leaving = self._leaving(current, self.settings)
        if _POLICY in leaving or (policy == "" and current.get(_POLICY)):
            return _set_policy(current, "")
        held = _key_names(current)
        for name in held:
            if _KEY + name in leaving:
                after = _with_keys(current, [each for each in held if each != name])
                return Write("deleteSignedUrlKey", None, after, {"keyName": name})
        for name, value in self.settings.signed_url_keys.items():
            if name not in held:
                body = {"keyName": name, "keyValue": value}
                return Write("addSignedUrlKey", body, _with_keys(current, [*held, name]))
        return None

    def _replace(self, current: Json | None, settings: BackendSettings) -> Write | None:
        """Everything that an insert or a PUT can set."""
        actual = current or {}
        recorded = set(stamp_of(current).get("fields", ()))
        ours = {*settings.fields, *self.scaling, *_set_by_calls(settings)}
        ours |= self._leaving(actual, settings)
        if "oauth2ClientId" in settings.fields.get("iap", {}):
            ours.add(_CLIENT)
        fields: Json = {
            name: _REVERTED.get(name)
            for name in recorded - ours
            if name not in (_POLICY, _CLIENT, *_SCALING) and not name.startswith(_KEY)
        }
        scaling = {name: _SCALING[name] for name in recorded & _SCALING.keys()} | dict(self.scaling)
        fields |= settings.fields | {
            "description": self.stamp.description(self._their_keys(settings), fields=sorted(ours)),
            "protocol": self.protocol,
            "backends": self._backends(actual, scaling),
        }
        if "iap" in fields and _CLIENT not in recorded | ours:
            fields["iap"] = actual.get("iap", {}) | fields["iap"]  # Others' OAuth client survives.
        if not self.is_empty:
            fields["healthChecks"] = [self.ref.sibling("healthChecks").link]
        if self.node_port or not current:
            fields["portName"] = f"port{self.node_port}"
        if not current:
            scheme = MANAGED if self.migrated else self.flavor.value
            fields = {"loadBalancingScheme": scheme, "logConfig": _LOGGING_ON} | fields
        stored = fields | ({"iap": _stored_iap(fields["iap"])} if "iap" in fields else {})
        if current and same(stored, current):
            return None
        write = Write.whole(self.ref, current, fields)
        after = Write.whole(self.ref, current, stored).after
        if _key_names(actual):
            after = _with_keys(after, _key_names(actual))
        return Write(write.method, write.body, after)

    def _leaving(self, current: Json, settings: BackendSettings) -> set[str]:
        """What we set by a call of its own, no longer want, and have yet to remove."""
        present = {_KEY + name for name in _key_names(current)}
        if current.get(_POLICY):
            present.add(_POLICY)
        return present & set(stamp_of(current).get("fields", ())) - _set_by_calls(settings)

    def _backends(self, current: Json, scaling: Mapping[str, float]) -> list[Json]:
        entries = {linked(each, "group"): each for each in current.get("backends", ())}
        fresh: Json = {"balancingMode": "RATE"} | _SCALING
        if self.node_port:
            mode = {"balancingMode": "RATE", "maxRatePerInstance": 1.0}
            fresh = {"balancingMode": "UTILIZATION"} if self.utilization else mode
        for group in self.groups:
            entries[group] = entries.get(group, {"group": group.link} | fresh) | dict(scaling)
        return list(entries.values())

    def _their_keys(self, settings: BackendSettings) -> Json:
        features = {
            "HTTP2": self.protocol == "HTTP2",
            "L7ILB": self.flavor is Flavor.INTERNAL,
            "L7XLBRegional": self.flavor is Flavor.REGIONAL,
            "NEG": not self.node_port,
            "SecurityPolicy": bool(settings.security_policy),
        }
        used = [name for name, on in features.items() if on]
        return {
            SERVICE_NAME: str(self.stamp.owner.key),
            SERVICE_PORT: f"&ServiceBackendPort{{Name:,Number:{self.service_port},}}",
        } | ({"x-features": used} if used else {})


def _set_by_calls(settings: BackendSettings) -> set[str]:
    keys = {_KEY + name for name in settings.signed_url_keys}
    return keys | {_POLICY} if settings.security_policy else keys


def _set_policy(current: Json, link: str) -> Write:
    body = {_POLICY: link} if link else {}
    unrecorded = bool(link) and _POLICY not in stamp_of(current).get("fields", ())
    return Write("setSecurityPolicy", body, current | {_POLICY: link}, unrecorded=unrecorded)


def _key_names(service: Json) -> list[str]:
    return list(service.get("cdnPolicy", {}).get("signedUrlKeyNames", ()))


def _with_keys(service: Json, names: list[str]) -> Json:
    return service | {"cdnPolicy": service.get("cdnPolicy", {}) | {"signedUrlKeyNames": names}}


def _stored_iap(iap: Json) -> Json:
    """The server never returns the secret, only its hash."""
    stored = dict(iap)
    if secret := stored.pop("oauth2ClientSecret", None):
        stored["oauth2ClientSecretSha256"] = hashlib.sha256(secret.encode()).hexdigest()
    return stored
