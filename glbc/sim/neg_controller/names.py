"""ingress-gce's names and descriptions for endpoint groups."""

import hashlib
import json
from dataclasses import dataclass

from fakekube import Json

_DIGITS = "0123456789abcdefghijklmnopqrstuvwxyz"


@dataclass(frozen=True)
class Names:
    kube_system_uid: str
    cluster_uid: str

    def group(self, namespace: str, service: str, port: int) -> str:
        fields, uid = (namespace, service, str(port)), self.cluster_uid[:8]
        return "-".join(["k8s1", uid, *_trim(38, *fields), _sha(uid, *fields).hex()[:8]])

    def l4_group(self, namespace: str, service: str) -> str:
        uid, fields = self.kube_system_uid, (namespace, service)
        return "-".join(["k8s2", _base36(uid), *_trim(39, *fields), _base36(uid, *fields)])

    def description(self, namespace: str, service: str, port: int | str) -> dict[str, str]:
        return {
            "cluster-uid": self.kube_system_uid,
            "namespace": namespace,
            "service-name": service,
            "port": str(port),
        }


def described(group: Json) -> Json | None:
    """A group's description, if that is a JSON object."""
    try:
        found = json.loads(group.get("description", ""))
    except ValueError:
        return None
    return found if isinstance(found, dict) else None


def compact(value: Json) -> str:
    return json.dumps(value, separators=(",", ":"))


def _sha(*fields: str) -> bytes:
    return hashlib.sha256(";".join(fields).encode()).digest()


def _base36(*fields: str) -> str:
    return "".join(_DIGITS[byte % 36] for byte in _sha(*fields)[:8])


def _trim(limit: int, *fields: str) -> list[str]:
    total = sum(map(len, fields))
    if total <= limit:
        return list(fields)
    kept = [len(each) - len(each) * (total - limit) // total - 1 for each in fields]
    spare = limit - sum(kept)
    return [each[: kept[n] + (n < spare)] for n, each in enumerate(fields)]
