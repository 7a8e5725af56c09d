"""What the users of a history ask for, and what they asked for at each earlier moment."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from glbc.bed import objects

# No name is part of another, so that the one a message mentions can be told.
INGRESSES = ("shop", "blog", "wiki")
SERVICES = ("apple", "berry", "cherry")
SECRETS = ("gold", "silver")
BACKEND_CONFIGS = ("north", "south")
FRONTEND_CONFIG = "facade"
PRE_SHARED = "uploaded"
ARMOR = "armor"
NODE_PORTS = (31001, 31002, 31003)
POD_PORTS = {"http": 8080, "other": 9090}

GLOBAL, INTERNAL, REGIONAL = "gce", "gce-internal", "gce-regional-external"
SCHEMES = {GLOBAL: "EXTERNAL", INTERNAL: "INTERNAL_MANAGED", REGIONAL: "EXTERNAL_MANAGED"}


class Route(NamedTuple):
    host: str
    type: str
    path: str
    service: str


@dataclass(frozen=True)
class Ingress:
    cls: str = GLOBAL
    routes: tuple[Route, ...] = ()
    default: str | None = SERVICES[0]
    tls: tuple[str, ...] = ()  # Secrets, or the pre-shared certificate
    http: bool = True
    address: str | None = None
    configured: bool = False
    by_class_name: bool = False

    def __post_init__(self):
        if not (self.routes or self.default):  # Kubernetes would refuse it.
            object.__setattr__(self, "default", SERVICES[0])

    @property
    def ours(self):
        return self.cls in SCHEMES

    @property
    def services(self):
        return {route.service for route in self.routes} | {self.default} - {None}

    def is_home_of(self, path):
        """Whether a resource is global or regional as this class's are."""
        return path.startswith("global/") == (self.cls == GLOBAL)

    def address_name(self, name):
        return self.address and f"{name}-{self.cls}-{self.address}"

    def manifest(self, name):
        marks = {"Prefix": "", "Exact": "=", "ImplementationSpecific": "~"}
        rules = [{marks[each.type] + each.host + each.path: each.service} for each in self.routes]
        scope = "global" if self.cls == GLOBAL else "regional"
        annotations = {
            "kubernetes.io/ingress.allow-http": not self.http and "false",
            f"kubernetes.io/ingress.{scope}-static-ip-name": self.address_name(name),
            "ingress.gcp.kubernetes.io/pre-shared-cert": PRE_SHARED in self.tls and PRE_SHARED,
        }
        return objects.ingress(
            name,
            *rules,
            default=self.default,
            tls=[each for each in self.tls if each != PRE_SHARED],
            frontend_config=FRONTEND_CONFIG if self.configured else None,
            annotations={key: value for key, value in annotations.items() if value},
            **{"class_name" if self.by_class_name else "cls": self.cls},
        )


@dataclass(frozen=True)
class Service:
    node_port: int | None = None
    neg: bool = False
    target: int | str = 8080
    config: str | None = None

    @property
    def target_port(self):
        return POD_PORTS.get(self.target, self.target)

    def instance_group_port(self, cls):
        """The node port through which a class reaches it; None for endpoint groups."""
        return self.node_port if cls == GLOBAL and not self.neg else None

    def manifest(self, name):
        return objects.service(
            name,
            type="NodePort" if self.node_port else "ClusterIP",
            node_port=self.node_port,
            neg=self.neg,
            target=self.target,
            backend_config=self.config,
        )


@dataclass(frozen=True)
class BackendConfig:
    iap: bool = False
    armor: bool = False
    timeout: int | None = None  # 0 is invalid

    @property
    def protections(self):
        return {name for name in ("iap", "armor") if getattr(self, name)}

    def suits(self, cls):
        refused = (self.armor and cls != GLOBAL) or (self.iap and cls == REGIONAL)
        return self.timeout != 0 and not refused

    def manifest(self, name):
        spec = {
            "iap": {"enabled": True} if self.iap else None,
            "securityPolicy": {"name": ARMOR} if self.armor else None,
            "timeoutSec": self.timeout,
        }
        return objects.backend_config(name, **{k: v for k, v in spec.items() if v is not None})


@dataclass(frozen=True)
class FrontendConfig:
    redirect: bool = False

    def manifest(self, name):
        return objects.frontend_config(name, redirectToHttps={"enabled": self.redirect})


@dataclass(frozen=True)
class Secret:
    pem: tuple[str, str]
    valid: bool

    def manifest(self, name):
        return objects.tls_secret(name, pem=self.pem)


class Timeline:
    """Every version of every object, by name. None stands for one that does not exist."""

    def __init__(self, clock):
        self._clock = clock
        self._versions = defaultdict(lambda: [(float("-inf"), None)])

    def __getitem__(self, name):
        return self._versions[name][-1][1]

    def __setitem__(self, name, version):
        self._versions[name].append((self._clock(), version))

    def since(self, time, name):
        """The versions that were in force at any moment from `time` on."""
        versions = self._versions[name]
        first = max(index for index, (began, _) in enumerate(versions) if began < time)
        return [version for _, version in versions[first:]]
