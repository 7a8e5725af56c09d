"""A cluster that no longer exists, and the check that it really does not."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from typing import Unpack

from aiogce.refs import Json, Ref
from glbc.controllers.runtime import Runtime
from glbc.controllers.takeover import UID_CONFIG_MAP
from glbc.errors import SetupError
from glbc.model.inputs.objects import CONFIG_MAPS, NAMESPACES
from glbc.model.kinds import ENDPOINT_GROUPS, KINDS, Scope, references
from glbc.model.records import described
from glbc.model.site import Site
from kubeloop import api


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
    """Refuse if a VM in the cluster's groups exists, since everything would look like garbage."""
    for group in sorted(_groups(runtime)):
        await runtime.groups.read(group)
        for name in sorted({member.instance for member in runtime.groups.of(group) or ()}):
            if await runtime.instances.get(group.location, name):
                raise SetupError(
                    f"the cluster seems to exist: VM {name} is in {group}. Pass its "
                    "--kubeconfig in place of --kube-system-uid, or delete its nodes first"
                )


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
