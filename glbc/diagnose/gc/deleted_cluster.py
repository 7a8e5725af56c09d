"""A cluster that no longer exists, and the check that it really does not."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from typing import Unpack

from aiogce.errors import Denied
from aiogce.refs import Json, Ref
from glbc.controllers.runtime import Runtime
from glbc.controllers.takeover import UID_CONFIG_MAP
from glbc.errors import SetupError
from glbc.model import gke
from glbc.model.inputs.objects import AUTOPILOT, CONFIG_MAPS, NAMESPACES
from glbc.model.kinds import ENDPOINT_GROUPS, KINDS, Scope, linked, references
from glbc.model.records import described
from glbc.model.resources.firewall import Opening
from glbc.model.resources.health_check import HEALTHY
from glbc.model.site import Site
from kubeloop import api

_USE_KUBECONFIG = "Pass its --kubeconfig in place of --kube-system-uid"


class DeletedCluster:
    """A Kubernetes API that holds a cluster's identity and nothing else."""

    def __init__(self, kube_system_uid: str, cluster_uid: str, provider_uid: str = "") -> None:
        self._objects: dict[str, Json] = {
            NAMESPACES.path("", "kube-system"): {"metadata": {"uid": kube_system_uid}},
            CONFIG_MAPS.path(*UID_CONFIG_MAP): {
                "metadata": UID_CONFIG_MAP._asdict(),
                "data": {"uid": cluster_uid, "provider-uid": provider_uid},
            },
        }

    async def request(
        self, method: str, path: str, **options: Unpack[api.RequestOptions]
    ) -> tuple[int, Json]:
        if path in self._objects:
            return 200, self._objects[path]
        listing = "query" in options
        return (200, {"metadata": {"resourceVersion": "1"}, "items": []}) if listing else (404, {})

    async def stream(
        self, path: str, *, query: Mapping[str, str], accept: str = api.JSON
    ) -> AsyncIterator[Json]:
        yield await asyncio.get_running_loop().create_future()


def without_nodes(site: Site) -> Site:
    """Fill in the network, as no Node can. Deleting needs only its project, from gce.conf."""
    return replace(site, network=site.network_ref.link, subnetwork=site.subnetwork_ref.link)


async def refuse_living(runtime: Runtime) -> None:
    """Refuse unless the cluster is gone, since everything would look like garbage.

    A VM that cannot be read proves nothing, so endpoints and GKE's firewall rules count as well.
    """
    for group in sorted(_groups(runtime)):
        await runtime.groups.read(group)
        for name in sorted({member.instance for member in runtime.groups.of(group) or ()}):
            if name.startswith(AUTOPILOT):
                raise SetupError(
                    f"the cluster may exist: VM {name} is in {group}, and Autopilot hides its VMs. "
                    f"{_USE_KUBECONFIG}. If it is gone, first empty the group with "
                    "`gcloud compute network-endpoint-groups update --remove-endpoint`"
                )
            if await runtime.instances.get(group.location, name):
                raise SetupError(
                    f"the cluster seems to exist: VM {name} is in {group}. {_USE_KUBECONFIG}, "
                    "or delete its nodes first"
                )
        if any(HEALTHY in states.values() for states in runtime.groups.health(group).values()):
            raise SetupError(
                f"the cluster seems to exist: an endpoint in {group} passes its health check. "
                f"{_USE_KUBECONFIG}"
            )
    if rule := await _rule_of_gke(runtime):
        raise SetupError(
            f"the cluster may exist: GKE's firewall rule {rule} is for the same nodes as "
            f"{runtime.identity.firewall}. {_USE_KUBECONFIG}. If it is gone, first delete "
            f"{runtime.identity.firewall}"
        )


async def _rule_of_gke(runtime: Runtime) -> str:
    """GKE's rule for the nodes that ours is for. It outlasts the last pod, but not the cluster."""
    ref = runtime.inventory.firewall
    try:
        rules = await runtime.inventory.compute.items(ref._replace(name=""))
    except Denied:
        return ""
    ours = next((rule for rule in rules if rule["name"] == ref.name), {})
    target = Opening.of(ours)
    for rule in filter(gke.tag_of, rules):
        pods = rule.get("sourceRanges", ())
        shares_pods = any(gke.is_within(each, pods) for each in target.destinations)
        if linked(rule, "network") == linked(ours, "network"):
            if shares_pods or gke.tag_of(rule) in target.tags:
                return str(rule["name"])
    return ""


def _groups(runtime: Runtime) -> set[Ref]:
    """The groups that either UID leads to, so that a mistake in one UID hides none."""
    inventory = runtime.inventory
    reached = set(inventory.owners) | {
        ref
        for ref, group in inventory.of_kind(ENDPOINT_GROUPS).items()
        if described(group).get("cluster-uid") == runtime.identity.cluster
    }
    pending = list(reached)
    while pending:
        ref = pending.pop()
        new = references(ref, inventory.get(ref)) - reached
        reached |= new
        pending += new
    return {ref for ref in reached if inventory.get(ref) and KINDS[ref.kind].scope is Scope.ZONE}
