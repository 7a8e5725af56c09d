"""Finds the cluster's identity before anything is written, and refuses to start if unclear."""

import contextlib
import re

from aiogce.refs import Ref
from glbc.controllers.leases import Lease, leases
from glbc.controllers.runtime import Runtime
from glbc.errors import SetupError
from glbc.model.identity import Identity
from glbc.model.inputs import annotations
from glbc.model.inputs.objects import CONFIG_MAPS, NAMESPACES
from glbc.model.kinds import BACKEND_SERVICES, HEALTH_CHECKS, INSTANCE_GROUPS
from glbc.model.records import described, record_of
from glbc.settings import Settings
from glbc.state.cluster import Cluster
from kubeloop.api import Api, ApiError, Key

UID_CONFIG_MAP = Key("kube-system", "ingress-uid")
_ALONGSIDE = "or use --alongside, which has names of its own"


async def cluster_uid(api: Api) -> str:
    namespace = await api.get(NAMESPACES, Key("", "kube-system"))
    if namespace is None:
        raise SetupError("the server has no kube-system Namespace; is it a Kubernetes API?")
    return str(namespace["metadata"]["uid"])


async def find_identity(cluster: Cluster, settings: Settings) -> Identity:
    derived = Identity.derived(await cluster_uid(cluster.api), settings.alongside)
    if settings.alongside:
        return derived
    data = (await cluster.api.get(CONFIG_MAPS, UID_CONFIG_MAP) or {}).get("data") or {}
    given = settings.cluster_uid.rpartition("--")[2]
    stored = data["uid"].rpartition("--")[2] if "uid" in data else None
    if given and stored is not None and given != stored:
        raise SetupError(
            f"--cluster-uid is {given!r} but ConfigMap {UID_CONFIG_MAP} says {stored!r}; "
            "drop the flag, or correct the ConfigMap"
        )
    uid = stored if stored is not None else given or _uid_in_use(cluster, derived.uid)
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", uid):
        raise SetupError(
            f"the cluster UID in ConfigMap {UID_CONFIG_MAP} is {uid!r}, so resource names cannot "
            f"tell this cluster from another in the project; set one, {_ALONGSIDE}"
        )
    return Identity(derived.cluster, uid, data.get("provider-uid") or uid)


async def store_identity(api: Api, identity: Identity) -> None:
    """Leave the UID where ingress-gce looks for it."""
    if identity.alongside:
        return
    data = {"uid": identity.uid, "provider-uid": identity.firewall_uid}
    stored = await api.get(CONFIG_MAPS, UID_CONFIG_MAP)
    if stored is None:
        await api.apply(CONFIG_MAPS, {"metadata": UID_CONFIG_MAP._asdict(), "data": data}, "glbc")
    elif missing := {k: v for k, v in data.items() if k not in (stored.get("data") or {})}:
        await api.patch(CONFIG_MAPS, UID_CONFIG_MAP, {"data": missing})


def _uid_in_use(cluster: Cluster, fresh: str) -> str:
    """With no ConfigMap, the names that Ingresses show are the only record of the UID."""
    built = [
        " ".join(
            each.annotations.get(name, "") for name in (annotations.BACKENDS, annotations.HTTP_RULE)
        )
        for each in cluster.ingresses.values()
        if each.annotations.get(annotations.URL_MAP, "").startswith("k8s")
    ]
    names = " ".join(built)
    if found := re.search(r"k8s-be-[0-9]+--([a-z0-9]+)|k8s-fw-\S*--([a-z0-9]{16})\b", names):
        return found[1] or found[2]
    if built and f"k8s1-{fresh[:8]}-" not in names:
        raise SetupError(
            f"ConfigMap {UID_CONFIG_MAP} is missing, and existing load balancers do not show the "
            f"UID that they were built with; pass --cluster-uid, {_ALONGSIDE}"
        )
    return fresh


def refuse_l4(cluster: Cluster) -> None:
    """For when no NEG controller runs."""
    if services := sorted(key for key, service in cluster.services.items() if service.l4_groups):
        raise SetupError(
            f"Service {services[0]} is an L4 load balancer whose endpoint groups only "
            "ingress-gce's NEG controller maintains, and that is not running; start it, or use "
            "--alongside"
        )


def refuse_to_begin(runtime: Runtime) -> None:
    """Refuse an L4 Service only at takeover. Later, stopping would help none and hurt Ingresses."""
    inventory = runtime.inventory
    begun = any(record_of(inventory.get(ref)) for ref in inventory.owners)
    if not (begun or runtime.identity.alongside or runtime.cluster.neg_controller):
        refuse_l4(runtime.cluster)


async def checks_to_readopt(runtime: Runtime, took_over: bool) -> set[Ref]:
    """The health checks of ours that ingress-gce has had charge of since we last ran."""
    settings, inventory = runtime.settings, runtime.inventory
    if not settings.leader_elect:
        with contextlib.suppress(ApiError):
            took_over = (
                await Lease.read(runtime.cluster.api, leases(settings)[0], settings)
            ).theirs
    # ingress-gce also writes its own description over that of each backend service.
    return {
        ref
        for ref, check in inventory.of_kind(HEALTH_CHECKS).items()
        if record_of(check) and (service := inventory.get(BACKEND_SERVICES.beside(ref)))
        if took_over or not record_of(service)
    }


async def refuse_rivals(runtime: Runtime) -> None:
    """Refuse if another cluster uses our names, as it does when `ingress-uid` was copied."""
    inventory = runtime.inventory
    rivals = inventory.rivals()
    nodes = {node.instance for node in runtime.cluster.nodes.values()}
    # ingress-gce's instance groups have no description, but their members show whose they are.
    groups = inventory.of_kind(INSTANCE_GROUPS)
    for ref in [ref for ref in groups if ref in inventory.owners and not record_of(groups[ref])]:
        if runtime.groups.of(ref) is None:
            await runtime.groups.read(ref)
        members = {member.instance for member in runtime.groups.of(ref) or ()}
        if members and nodes.isdisjoint(members):
            rivals.append(ref)
    if rivals:
        raise SetupError(
            f"another cluster uses the UID {runtime.identity.uid!r}: {rivals[0]} is its. Give this "
            f"cluster its own UID in ConfigMap {UID_CONFIG_MAP}, {_ALONGSIDE}. If that cluster is "
            f"gone, `{_gc_command(runtime, rivals)}` lists what it left, and --delete removes it; "
            "read docs/restore.md first, to keep its IPs"
        )


def _gc_command(runtime: Runtime, rivals: list[Ref]) -> str:
    """The `glbc gc` command for the cluster that built `rivals`, with its UID if that is known."""
    identity = runtime.identity
    marks = (
        str(record_of(each).get("cluster") or described(each).get("cluster-uid"))
        for each in filter(None, map(runtime.inventory.get, rivals))
    )
    # Anyone in the project can write a description, and the user will paste this into a shell.
    theirs = next((each for each in marks if re.fullmatch("[-0-9a-f]{36}", each)), "UUID")
    command = f"glbc gc --cluster-uid {identity.uid} --kube-system-uid {theirs}"
    same = identity.firewall_uid == identity.uid
    return command if same else f"{command} --provider-uid {identity.firewall_uid}"
