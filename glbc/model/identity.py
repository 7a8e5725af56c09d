"""Everything that says "this is ours": names, classes, finalizers and the readiness gate.

By default it is all ingress-gce's, so that either controller can take over from the other.
"""

import enum
import hashlib
import re
import string
from dataclasses import dataclass
from typing import NamedTuple

from kubeloop.api import Key

DOMAIN = "glbc.dev"
V1_FINALIZER = "networking.gke.io/ingress-finalizer"
V2_FINALIZER = "networking.gke.io/ingress-finalizer-V2"

_BASE36 = string.digits + string.ascii_lowercase


class Flavor(enum.Enum):
    """A kind of load balancer. The value is its load balancing scheme."""

    GLOBAL = "EXTERNAL"
    INTERNAL = "INTERNAL_MANAGED"
    REGIONAL = "EXTERNAL_MANAGED"

    @property
    def regional(self) -> bool:
        return self is not Flavor.GLOBAL


class FrontendNames(NamedTuple):
    url_map: str
    redirect_map: str
    http_proxy: str
    https_proxy: str
    http_rule: str  # also the address that we reserve
    https_rule: str
    certificate_prefix: str
    certificate_suffix: str | None  # None under v2 names
    old_certificates: tuple[str, ...] = ()

    def certificate(self, content_hash: str) -> str:
        name = f"{self.certificate_prefix}-{content_hash}"
        return name if self.certificate_suffix is None else _cut(name + self.certificate_suffix)

    def is_certificate(self, name: str) -> bool:
        content_hash = name.removeprefix(f"{self.certificate_prefix}-")[:16]
        hashed = len(content_hash) == 16 and set(content_hash) <= set(string.hexdigits)
        return (hashed and name == self.certificate(content_hash)) or name in self.old_certificates

    def includes(self, kind: str, name: str) -> bool:
        return (
            self.is_certificate(name) if kind == "sslCertificates" else (kind, name) in self.fixed
        )

    @property
    def fixed(self) -> tuple[tuple[str, str], ...]:
        """The kind and name of all but the certificates."""
        return (
            ("forwardingRules", self.http_rule),
            ("forwardingRules", self.https_rule),
            ("targetHttpProxies", self.http_proxy),
            ("targetHttpsProxies", self.https_proxy),
            ("addresses", self.http_rule),
            ("urlMaps", self.redirect_map),
            ("urlMaps", self.url_map),
        )


@dataclass(frozen=True)
class Identity:
    cluster: str  # the UID of the kube-system Namespace
    uid: str  # from the ingress-uid ConfigMap
    firewall_uid: str
    alongside: bool = False

    @classmethod
    def derived(cls, cluster: str, alongside: bool = False) -> "Identity":
        """For a cluster with no UID of ingress-gce's. Every replica arrives at the same one."""
        uid = digest(cluster, 16)
        return cls(cluster, uid, uid, alongside)

    @property
    def mode(self) -> str:
        return "glbc" if self.alongside else "gce"

    @property
    def classes(self) -> dict[str, Flavor]:
        return {
            self.mode: Flavor.GLOBAL,
            f"{self.mode}-internal": Flavor.INTERNAL,
            f"{self.mode}-regional-external": Flavor.REGIONAL,
        }

    @property
    def own_finalizer(self) -> str:
        """For an Ingress that ingress-gce would not claim. With its finalizer, it would delete."""
        return f"{DOMAIN}/{'alongside' if self.alongside else 'ingress'}-finalizer"

    @property
    def finalizers(self) -> tuple[str, ...]:
        return (self.own_finalizer, *(() if self.alongside else (V1_FINALIZER, V2_FINALIZER)))

    @property
    def readiness_gate(self) -> str:
        return f"{DOMAIN if self.alongside else 'cloud.google.com'}/load-balancer-neg-ready"

    @property
    def instance_group(self) -> str:
        return _cut(f"k8s-ig--{self.uid}")

    @property
    def firewall(self) -> str:
        return self._prefix("k8s") + "-fw-" + _cut(f"l7--{self.firewall_uid}")

    @property
    def backend_prefix(self) -> str:
        return f"{self._prefix('k8s1')}-{self.uid[:8]}-"

    def node_port_backend(self, node_port: int, managed: bool = False) -> str:
        return _cut(f"k8s-be-{node_port}{'-e' if managed else ''}--{self.uid}")

    def endpoint_group(self, service: Key, port: int) -> str:
        return self.backend(service, port, Flavor.GLOBAL)

    def backend(self, service: Key, port: int, flavor: Flavor) -> str:
        mark, room = ("e-", 36) if flavor is Flavor.REGIONAL else ("", 38)
        fields = (*service, str(port))
        suffix = digest(";".join((self.uid[:8], *fields)), 8)
        return f"{self.backend_prefix}{mark}{_trim(room, *fields)}-{suffix}"

    def frontend(self, ingress: Key, v1: bool = False) -> FrontendNames:
        if v1:
            stem = _cut(f"{ingress.namespace}-{ingress.name}--{self.uid}")
            um, rm, tp, ts, fr, fs, *old = (
                _cut(f"k8s-{part}-{stem}")
                for part in ("um", "rm", "tp", "tps", "fw", "fws", "ssl", "ssl-1")
            )
            prefix = f"k8s-ssl-{digest(stem, 16)}"
            return FrontendNames(um, rm, tp, ts, fr, fs, prefix, f"--{self.uid}", tuple(old))
        start, cluster = self._prefix("k8s2"), _base36(self.cluster, 8)
        suffix = _base36(";".join((self.cluster, *ingress)), 8)
        # Compute allows no dot in a name. The suffix keeps `a.b` and `a-b` apart.
        stem = f"{cluster}-{_trim(36, *ingress)}-{suffix}".replace(".", "-")
        um, rm, tp, ts, fr, fs = (
            f"{start}-{part}-{stem}" for part in ("um", "rm", "tp", "ts", "fr", "fs")
        )
        return FrontendNames(
            um, rm, tp, ts, fr, fs, f"{start}-cr-{cluster}-{_base36(stem, 16)}", None
        )

    def _prefix(self, theirs: str) -> str:
        # ingress-gce collects garbage by its prefixes, which all begin with "k8s".
        return "glbc" if self.alongside else theirs


def node_port_of(backend: str) -> int:
    """The node port that an instance-group backend is named for; 0 for any other name."""
    found = re.match(r"k8s-be-([0-9]{1,5})(-e)?--", backend)
    return int(found[1]) if found else 0


def digest(content: str | bytes, length: int) -> str:
    data = content.encode() if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:length]


def _base36(text: str, length: int) -> str:
    return "".join(_BASE36[byte % 36] for byte in hashlib.sha256(text.encode()).digest()[:length])


def _cut(name: str) -> str:
    return name if len(name) <= 62 else name[:62] + "0"


def _trim(room: int, *fields: str) -> str:
    """Join fields, shortened in proportion so that together they take at most `room`."""
    total = sum(map(len, fields))
    if total <= room:
        return "-".join(fields)
    lengths = [len(field) - len(field) * (total - room) // total - 1 for field in fields]
    spare = room - sum(lengths)
    return "-".join(field[: lengths[i] + (i < spare)] for i, field in enumerate(fields))
