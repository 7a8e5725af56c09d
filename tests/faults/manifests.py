"""What the users of a history ask for, and what they asked for at each earlier moment."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from glbc.sim import objects

# No name is part of another, so that the one a message mentions can be told.
INGRESSES = ("shop", "blog", "wiki")
SERVICES = ("apple", "berry", "cherry")
SECRETS = ("gold", "silver")
BACKEND_CONFIGS = ("north", "south")
FRONTEND_CONFIG = "facade"
PRE_SHARED = "uploaded"
OAUTH_SECRET = "oauth"
# Cloud Armor policies: one that admits by default, one that denies, and one that does not exist.
ARMOR, DENYING, MISSPELT = "armor", "moat", "amror"
NODE_PORTS = (31001, 31002, 31003)
POD_PORTS = {"http": 8080, "other": 9090}

BYSTANDER, BYSTANDER_SERVICE = "diary", "damson"
ROGUE, ROGUE_SERVICES, ROGUE_NODE_PORT = "forum", ("grape", "hazel"), 31004
ALL_INGRESSES = (*INGRESSES, BYSTANDER, ROGUE)
ALL_SERVICES = (*SERVICES, BYSTANDER_SERVICE, *ROGUE_SERVICES)

LOGIN = "nginx.ingress.kubernetes.io/auth-url"
ALLOW_LIST = "nginx.ingress.kubernetes.io/whitelist-source-range"
# A sick pod is Ready and answers 500. An unready one answers 200 and fails its exec probe.
HEALTHY, SICK, UNREADY = "healthy", "sick", "unready"
MISMATCHED, EXPIRED, WRONG_HOST = "mismatched key", "expired", "wrong host"

GLOBAL, INTERNAL, REGIONAL = "gce", "gce-internal", "gce-regional-external"
SCHEMES = {GLOBAL: "EXTERNAL", INTERNAL: "INTERNAL_MANAGED", REGIONAL: "EXTERNAL_MANAGED"}
# glbc's own classes, each with the class of ingress-gce that has the same type of load balancer.
OWN_CLASSES = {each.replace("gce", "glbc"): each for each in SCHEMES}
OWN_GLOBAL, OWN_INTERNAL, OWN_REGIONAL = OWN_CLASSES
CLASSES = (*SCHEMES, *OWN_CLASSES)
GKE_GATE, OWN_GATE = objects.READINESS_GATE, "glbc.dev/load-balancer-neg-ready"


def is_own(path):
    """Whether a resource is named as those of glbc's own classes are."""
    return path.rpartition("/")[2].startswith("glbc-")


def namespace_of(name):
    if name in (BYSTANDER, BYSTANDER_SERVICE):
        return "quiet"
    return "noisy" if name in (ROGUE, *ROGUE_SERVICES) else "default"


def ref(name):
    return f"{namespace_of(name)}/{name}"


def next_app(service):
    """The pods that a Service selects once its selector is switched."""
    return f"{service}-next"


def service_of(app):
    name = app.removesuffix("-next")
    return name if name in ALL_SERVICES else None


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
    access_rule: str | None = None  # another controller's annotation
    oversized: bool = False

    def __post_init__(self):
        if not (self.routes or self.default):  # Kubernetes would refuse it.
            object.__setattr__(self, "default", SERVICES[0])

    @property
    def ours(self):
        return self.cls in CLASSES

    @property
    def own(self):
        return self.cls in OWN_CLASSES

    @property
    def type(self):
        return OWN_CLASSES.get(self.cls, self.cls)

    @property
    def counterpart(self):
        """The class of the same type in the other set."""
        return self.type if self.own else self.cls.replace("gce", "glbc")

    @property
    def services(self):
        return {route.service for route in self.routes} | {self.default} - {None}

    @property
    def hosts(self):
        return {route.host for route in self.routes} - {""}

    def has(self, host, type, path):
        """Whether it has a route. With no type and path, that is the default one of a host."""
        if not type:
            return not host or host in self.hosts
        return any(route[:3] == (host, type, path) for route in self.routes)

    def is_home_of(self, path):
        """Whether a resource is of this set of classes, and global or regional as this class is."""
        return is_own(path) == self.own and path.startswith("global/") == (self.type == GLOBAL)

    def address_name(self, name):
        return self.address and f"{name}-{self.type}-{self.address}"

    def manifest(self, name):
        marks = {"Prefix": "", "Exact": "=", "ImplementationSpecific": "~"}
        rules = [{marks[each.type] + each.host + each.path: each.service} for each in self.routes]
        if self.oversized:
            rules.append({f"padding.test/{n}{'x' * 900}": self.default for n in range(80)})
        scope = "global" if self.type == GLOBAL else "regional"
        annotations = {
            "kubernetes.io/ingress.allow-http": not self.http and "false",
            f"kubernetes.io/ingress.{scope}-static-ip-name": self.address_name(name),
            "ingress.gcp.kubernetes.io/pre-shared-cert": PRE_SHARED in self.tls and PRE_SHARED,
            LOGIN: self.access_rule == LOGIN and "https://login.example.com/check",
            ALLOW_LIST: self.access_rule == ALLOW_LIST and "192.0.2.0/24",
        }
        return objects.ingress(
            ref(name),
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
    keyed: bool = False  # The annotation names the config for the port "http", not as the default.
    port_name: str = "http"
    switched: bool = False
    manual: bool = False  # It has no selector.
    group: str | None = None  # the custom name of a standalone group

    @property
    def stray(self):
        return bool(self.config) and self.keyed and self.port_name != "http"

    def app(self, name):
        return next_app(name) if self.switched else name

    @property
    def target_port(self):
        return POD_PORTS.get(self.target, self.target)

    def instance_group_port(self, cls):
        """The node port through which a class reaches it; None for endpoint groups."""
        return self.node_port if cls == GLOBAL and not self.neg else None

    def manifest(self, name):
        annotations = {}
        if self.config and self.keyed:
            annotations["cloud.google.com/backend-config"] = {"ports": {"http": self.config}}
        if self.group:
            annotations["cloud.google.com/neg"] = {"exposed_ports": {"80": {"name": self.group}}}
        service = objects.service(
            ref(name),
            type="NodePort" if self.node_port else "ClusterIP",
            node_port=self.node_port,
            neg=self.neg,
            target=self.target,
            app=self.app(name),
            backend_config=self.config,
            annotations={key: json.dumps(value) for key, value in annotations.items()},
        )
        service["spec"]["ports"][0]["name"] = self.port_name
        if self.manual:
            del service["spec"]["selector"]
        return service


@dataclass(frozen=True)
class Deployment:
    replicas: int = 1
    image: str = "app:1"
    health: str = HEALTHY
    gate: str | None = None
    zone: str | None = None
    port: int | None = None

    def manifest(self, app):
        behaviour = {
            HEALTHY: {},
            SICK: {"status": 500},
            UNREADY: {"ready": False, "probe": {"exec": {"command": ["check"]}}},
        }
        return objects.deployment(
            f"{namespace_of(service_of(app))}/{app}",
            self.replicas,
            image=self.image,
            ports={"http": self.port} if self.port else POD_PORTS,
            gate=self.gate or False,
            zone=self.zone,
            drain=30,
            **behaviour[self.health],
        )


@dataclass(frozen=True)
class BackendConfig:
    iap: bool = False
    armor: str | None = None
    timeout: int | None = None  # 0 is invalid
    oauth: bool = False  # IAP takes its client from a Secret.

    def manifest(self, name):
        client = {"oauthclientCredentials": {"secretName": OAUTH_SECRET}} if self.oauth else {}
        spec = {
            "iap": {"enabled": True, **client} if self.iap else None,
            "securityPolicy": {"name": self.armor} if self.armor else None,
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
    pem: tuple[str, str] | None = None  # None for IAP's client
    flaw: str | None = None

    def manifest(self, name):
        if self.pem is None:
            return objects.secret(name, {"client_id": "id", "client_secret": "secret"})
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

    def times(self, name):
        return [began for began, _ in self._versions[name]]

    def changed_at(self, *names):
        return max(self._versions[name][-1][0] for name in names)

    def since(self, time, name):
        """The versions that were in force at any moment from `time` on."""
        versions = self._versions[name]
        first = max(index for index, (began, _) in enumerate(versions) if began < time)
        return [version for _, version in versions[first:]]
