"""What the users of a shared history ask for. Each object's name begins with its namespace."""

import re
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from fakegce import self_signed
from glbc.sim import objects
from tests.faults.manifests import ARMOR, EXPIRED, MISMATCHED

PUBLIC, SECOND = CLASSES = "public", "second"
GLOBAL, REGIONAL, INTERNAL = TYPES = "GlobalExternal", "RegionalExternal", "RegionalInternal"
# The rivals compete and make mistakes. The bystander does nothing wrong, and nor does the nomad,
# which moves in from another class.
RIVALS = "red", "green", "blue"
BYSTANDER, NOMAD, ADMIN = "quiet", "nomad", "infra"
INGRESSES = tuple(f"{each}-ing{n}" for each in RIVALS for n in (1, 2, 3))
RESIDENTS = f"{BYSTANDER}-ing1", f"{NOMAD}-ing1"
DEFAULT_SECRET = f"{ADMIN}-tls1"
OBJECT = re.compile(r"\b(?:red|green|blue|quiet|nomad)-(?:ing|svc|tls)\d")

HOSTLESS, WILDCARD = "", "*.wild.test"
# The bystander has its first host by coming first, and its second by a grant.
QUIET_HOSTS, NOMAD_HOST = ("quiet.test", "quiet.wild.test"), "nomad.test"
CONTESTED = "a.test", "b.test", "x.wild.test"
CURSED = "/cursed"  # The cloud may refuse every URL map that has this path.

# Why a class is frozen.
INVALID, RETYPED, NO_CONFIG, NO_CLASS = "config invalid", "retyped", "config gone", "class gone"
# IAP with Google's client, and with one from a Secret that does not exist.
MANAGED, NO_CLIENT = "managed", "no client"


def namespace_of(name):
    return name.partition("-")[0]


def ref(name):
    return f"{namespace_of(name)}/{name}"


def covers(names, host):
    """Whether a certificate with these names is valid for a host."""
    return host in names or f"*.{host.partition('.')[2]}" in names


class Route(NamedTuple):
    host: str
    path: str | None  # "=" marks Exact, "~" ImplementationSpecific, and None the default backend.
    service: str

    @property
    def stem(self):
        return (self.path or "").lstrip("=~").rstrip("/")

    @property
    def exact(self):
        return (self.path or "").startswith("=")

    @property
    def rank(self):
        """Of the routes that take a request, the one of the highest rank gets it."""
        return self.path is not None, len(self.stem), self.exact

    def takes(self, path):
        return path == self.stem or (not self.exact and path.startswith(f"{self.stem}/"))


@dataclass(frozen=True)
class Ingress:
    cls: str
    paths: tuple[Route, ...] = ()
    default: str | None = None
    secret: str | None = None  # for all its hosts; "" asks for the class's certificate
    http: bool = True
    redirect: bool = False  # by a FrontendConfig
    released: bool = False

    @property
    def hosts(self):
        return sorted({each.host for each in self.paths} or {HOSTLESS})

    @property
    def tls_hosts(self):
        return [] if self.secret is None else list(filter(None, self.hosts))

    @property
    def routes(self):
        defaults = (Route(host, None, self.default) for host in self.hosts if self.default)
        return (*self.paths, *defaults)

    @property
    def cursed(self):
        return any(each.path == CURSED for each in self.paths)

    def manifest(self, name):
        rules = {
            re.sub("^[=~]?", rf"\g<0>{each.host}", each.path): each.service for each in self.paths
        }
        annotations = {} if self.http else {"kubernetes.io/ingress.allow-http": "false"}
        annotations |= {"glbc.dev/release-previous": "true"} if self.released else {}
        return objects.ingress(
            ref(name),
            rules,
            default=self.default,
            tls={self.secret: self.tls_hosts} if self.tls_hosts else (),
            frontend_config="redirect" if self.redirect else None,
            annotations=annotations,
            **{"class_name" if self.cls in CLASSES else "cls": self.cls},
        )


@dataclass(frozen=True)
class Service:
    iap: str | None = None
    armor: str | None = None

    @property
    def kinds(self):
        return {kind for kind, on in (("iap", self.iap), ("armor", self.armor)) if on}

    def is_sound(self, type):
        """Whether a load balancer of this type can have the protection that is asked for."""
        iap = self.iap is None or (self.iap == MANAGED and type != REGIONAL)
        return iap and (self.armor is None or (self.armor == ARMOR and type == GLOBAL))

    def manifest(self, name):
        spec = {"securityPolicy": {"name": self.armor}} if self.armor else {}
        if self.iap:
            client = {"oauthclientCredentials": {"secretName": "absent"}}
            spec["iap"] = {"enabled": True, **(client if self.iap == NO_CLIENT else {})}
        config = objects.backend_config(ref(name), **spec)
        return [config, objects.service(ref(name), backend_config=name)]


@dataclass(frozen=True)
class Secret:
    names: tuple[str, ...]
    serial: int = 0
    flaw: str | None = None

    def pem(self, name):
        certificate, key = _pem(name, self.names, self.serial, self.flaw == EXPIRED)
        return certificate, _pem("", ("",), 0, False)[1] if self.flaw == MISMATCHED else key

    def is_good_for(self, host):
        return not self.flaw and covers(self.names, host)

    def manifest(self, name):
        return objects.tls_secret(ref(name), pem=self.pem(name))


@cache
def _pem(name, names, serial, expired):
    return self_signed(*(each or "other.test" for each in names), days=-1 if expired else 90)


@dataclass(frozen=True)
class Class:
    type: str = GLOBAL
    grants: tuple[tuple[str, tuple[str, ...]], ...] = ()
    catch_all: tuple[str, ...] = ()
    selective: bool = False  # Only labelled namespaces may join.
    default_certificate: bool = False
    broken: str | None = None

    def grant(self, host):
        """The namespaces of the most specific grant that covers a host, if one does."""
        grants = {QUIET_HOSTS[1]: (BYSTANDER,), HOSTLESS: self.catch_all, **dict(self.grants)}
        return grants.get(host, grants.get(WILDCARD) if host.endswith(WILDCARD[1:]) else None)

    def manifest(self, name):
        """The config and the class."""
        grants = (QUIET_HOSTS[1], (BYSTANDER,)), *self.grants
        spec = {
            "type": TYPES[TYPES.index(self.type) - (self.broken == RETYPED)],
            "hosts": [{"host": host, "namespaces": [*names]} for host, names in grants],
            "catchAllNamespaces": [*self.catch_all],
        }
        if self.selective:
            spec["namespaceSelector"] = {"matchLabels": {"expose": "yes"}}
        if self.default_certificate:
            spec["defaultCertificate"] = {"namespace": ADMIN, "name": DEFAULT_SECRET}
        if self.broken == INVALID:
            spec["hosts"].append({"host": "Not A Host"})
        return objects.shared_class(name, **spec)
