"""What a cluster holds before a test begins: definitions, permissions, a recorded state."""

from pathlib import Path

import yaml

from fakekube import Admin, Json
from glbc.sim.objects import manifest, namespace, ref_of

NAMESPACE = "glbc-system"
SERVICE_ACCOUNT = "glbc"
_PACKAGE = Path(__file__).parents[1]
# A wheel carries the manifests inside the package. In a checkout they lie beside it.
MANIFESTS = (_PACKAGE if (_PACKAGE / "manifests").is_dir() else _PACKAGE.parent) / "manifests"


def read_manifests(*paths: Path) -> list[Json]:
    return [doc for path in paths for doc in yaml.safe_load_all(path.read_bytes()) if doc]


def definition(kind: str, group: str, *versions: str, scope: str = "Namespaced") -> Json:
    """A CustomResourceDefinition that accepts any content."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": scope,
        "names": {"kind": kind, "plural": plural},
        "versions": [
            {"name": name, "served": True, "storage": name == versions[0], "schema": schema}
            | ({"subresources": {"status": {}}} if scope == "Cluster" else {})
            for name in versions
        ],
    }
    api_version, name = "apiextensions.k8s.io/v1", f"{plural}.{group}"
    return manifest(api_version, "CustomResourceDefinition", name, namespaced=False, spec=spec)


def config_definitions(*, shipped: bool) -> list[Json]:
    """The configs' CRDs: the shipped ones, or else ones that accept anything."""
    if shipped:
        found = read_manifests(*sorted(MANIFESTS.glob("crds/*.yaml")))
        return [doc for doc in found if doc.get("kind") == "CustomResourceDefinition"]
    return [
        definition("BackendConfig", "cloud.google.com", "v1", "v1beta1"),
        definition("FrontendConfig", "networking.gke.io", "v1beta1"),
        definition("LoadBalancerConfig", "glbc.dev", "v1", scope="Cluster"),
    ]


async def install_rbac(kube: Admin) -> bool:
    """Apply the shipped ServiceAccount and its roles. Return False if the files are missing."""
    if not (MANIFESTS / "base").exists():
        return False
    await kube.apply(namespace(NAMESPACE))
    for doc in read_manifests(MANIFESTS / "base/rbac.yaml"):
        await kube.apply(doc)
    return True


async def load_objects(kube: Admin, recorded: list[Json]) -> None:
    """Recreate recorded objects with their status. Owners must come before what they own.

    EndpointSlices are left out: the stand-in derives the same ones from the pods.
    """
    await kube.apply(definition("ServiceNetworkEndpointGroup", "networking.gke.io", "v1beta1"))
    uids: dict[str, str] = {}
    for obj in recorded:
        if obj["kind"] == "EndpointSlice":
            continue
        metadata = dict(obj["metadata"])
        old_uid = metadata.pop("uid", "")
        owners = metadata.get("ownerReferences", ())
        metadata["ownerReferences"] = [{**owner, "uid": uids[owner["uid"]]} for owner in owners]
        created = await kube.create({**obj, "metadata": metadata})
        uids[old_uid] = created["metadata"]["uid"]
        if obj["kind"] in ("Pod", "Ingress") and "status" in obj:
            await kube.patch(obj["kind"], ref_of(obj), {"status": obj["status"]}, status=True)
