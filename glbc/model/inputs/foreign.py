"""Reads the annotations of other Ingress controllers, which glbc does not obey.

Most are only reported. One that restricts access must not be dropped in silence, so it becomes
a requirement on the Ingress's backends.
"""

import ipaddress
import re
from collections.abc import Iterator
from typing import NamedTuple

from glbc.model.inputs import annotations
from glbc.model.inputs.near_misses import claimed_keys
from glbc.model.inputs.objects import Ingress, Service
from glbc.model.inputs.protection import Shield
from glbc.model.inputs.spelling import parse_bool
from glbc.model.types import LoadBalancerType
from kubeloop.api import Key

_PREFIX = re.compile(
    r"((nginx|traefik|alb|appgw|haproxy)\.)?ingress\.kubernetes\.io/"
    r"|(nginx|haproxy)\.(org|com)/|haproxy-ingress\.github\.io/|haproxy\.router\.openshift\.io/"
    r"|traefik\.(frontend|backend)\.|konghq\.com/|projectcontour\.io/"
)
_ALLOW_LIST = re.compile(
    r"(ip_)?(white|allow)-?list(-source-range|\.sourcerange)?|inbound-cidrs"
    r"|security-groups|security-group-prefix-lists"
)
_DENY_LIST = re.compile(r"(black|deny|block)-?list(-source-range)?")
_FIREWALL = re.compile(r"waf(v2)?(-acl-\w+)?|enable-(modsecurity|owasp-core-rules)")
_LOGIN = re.compile(
    r"auth-(url|type|secret|signin|tls-secret|tls-verify-client)|auth\.(basic|digest|forward).*"
    r"|oauth|mutual-authentication|client-ca|basic-auth-secret|jwt-key"
)
# Free-form configuration, which may do anything. `_need` guesses its purpose from keywords.
_OPAQUE = re.compile(r".*snippets?|config-backend|router\.middlewares|plugins|policies")
_OFF = ("", "none", "false", "off", "0")
_EVERYONE = ipaddress.IPv4Network("0.0.0.0/0")


class AccessRule(NamedTuple):
    key: str
    satisfied_by: Shield  # Any one of these kinds is enough.
    service: Key | None  # the Service with the annotation (HAProxy); None for the Ingress


def _foreign_keys(obj: Ingress | Service) -> set[str]:
    prefixed = set(filter(_PREFIX.match, annotations.heeded(obj.annotations)))
    return prefixed.difference(annotations.WRITTEN, claimed_keys(obj)) if prefixed else prefixed


def access_rules(obj: Ingress | Service, lb_type: LoadBalancerType) -> list[AccessRule]:
    found = ((key, _need(name, value, lb_type)) for key, name, value in _foreign(obj))
    service = obj.key if isinstance(obj, Service) else None
    return [AccessRule(key, need, service) for key, need in found if need]


def ignored(ingress: Ingress, lb_type: LoadBalancerType) -> list[str]:
    """The keys to report as having no effect. An allow list that admits everyone is not one."""
    return [
        key
        for key, name, value in _foreign(ingress)
        if not (_need(name, value, lb_type) or _ALLOW_LIST.fullmatch(name))
    ]


def canary_key(ingress: Ingress) -> str | None:
    """The annotation, if any, that marks the Ingress as a canary of another Ingress."""
    found = (key for key, name, value in _foreign(ingress) if name == "canary")
    return next((key for key in found if parse_bool(ingress.annotations[key])), None)


def _foreign(obj: Ingress | Service) -> Iterator[tuple[str, str, str]]:
    """For each foreign annotation: its key, its name without the prefix, and its value."""
    for key in sorted(_foreign_keys(obj)):
        yield key, _PREFIX.sub("", key, 1).lower(), obj.annotations[key].strip().lower()


def _need(name: str, value: str, lb_type: LoadBalancerType) -> Shield | None:
    if value in _OFF:
        return None
    if _ALLOW_LIST.fullmatch(name):
        return None if admits_everyone(re.split(r"[,\s]+", value)) else Shield.DENYING_POLICY
    if (name, value) == ("scheme", "internal") and not lb_type.internal:
        return Shield.DENYING_POLICY
    if _DENY_LIST.fullmatch(name) or _FIREWALL.fullmatch(name):
        return Shield.POLICY
    if _LOGIN.fullmatch(name):
        return Shield.IAP
    if not _OPAQUE.fullmatch(name):
        return None
    if re.search("auth|login|sso|oidc|jwt", value):
        return Shield.IAP
    if re.search("allow-?list|whitelist|deny", value):
        return Shield.DENYING_POLICY
    return Shield.IAP | Shield.DENYING_POLICY


def admits_everyone(ranges: list[str]) -> bool:
    """Whether the ranges cover all of IPv4, the only addresses that our load balancers have."""
    try:
        networks = [ipaddress.ip_network(each, strict=False) for each in ranges if each]
    except ValueError:
        return False
    return _EVERYONE in ipaddress.collapse_addresses(
        each for each in networks if isinstance(each, ipaddress.IPv4Network)
    )
