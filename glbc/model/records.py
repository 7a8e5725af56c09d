"""The ownership record that glbc keeps in a resource's description, beside ingress-gce's keys.

    {"kubernetes.io/ingress-name": "shop/web",
     "glbc": {"v": 1, "cluster": "<kube-system UID>", "mode": "gce", "for": "shop/web"}}

Every later release must read what is written here.
"""

import json
from dataclasses import dataclass
from typing import NamedTuple

from aiogce.refs import Json
from glbc.model.identity import Identity
from kubeloop.api import Key

FORMAT = 1
INGRESS_NAME = "kubernetes.io/ingress-name"
SERVICE_NAME = "kubernetes.io/service-name"
SERVICE_PORT = "kubernetes.io/service-port"


class Owner(NamedTuple):
    kind: str  # "Ingress", "IngressClass", "Service" or "Cluster"
    key: Key = Key("", "")
    port: int = 0  # the Service's port; 0 if the backend is named for a node port instead

    @classmethod
    def of_frontend(cls, key: Key) -> "Owner":
        return cls("Ingress" if key.namespace else "IngressClass", key)

    def __str__(self) -> str:
        return f"{self.kind} {self.key}".strip() + (f" port {self.port}" if self.port else "")


CLUSTER = Owner("Cluster")
# No real Service port is 0, so the empty backend's name collides with nothing.
NO_BACKEND = Owner("Service", Key("glbc", "no-backend"))


def described(resource: Json | None) -> Json:
    """A resource's description as JSON; empty if it is anything else."""
    try:
        value = json.loads((resource or {}).get("description") or "{}")
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def record_of(resource: Json | None) -> Json:
    record = described(resource).get("glbc")
    return record if isinstance(record, dict) else {}


@dataclass(frozen=True)
class Record:
    identity: Identity
    owner: Owner

    def description(self, theirs: Json | None = None, **notes: object) -> str:
        """`theirs` are ingress-gce's keys. `notes` say what we set; empty ones are left out."""
        record: Json = {
            "v": FORMAT,
            "cluster": self.identity.cluster,
            "mode": self.identity.mode.name,
        }
        more = {"for": str(self.owner.key), "port": self.owner.port} | notes
        record |= {name: value for name, value in more.items() if value}
        return json.dumps((theirs or {}) | {"glbc": record}, separators=(",", ":"))
