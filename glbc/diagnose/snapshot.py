"""The controller's own view of a cluster and a project, with no reconciler running."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import Any

from aiogce import client
from aiogce.errors import CloudError
from glbc.controllers.leases import Lease, leases, neg_lease
from glbc.controllers.manager import Controller
from glbc.controllers.runtime import Runtime
from glbc.controllers.takeover import find_identity
from glbc.diagnose.screen import printable
from glbc.errors import SetupError
from glbc.model.site import Site
from glbc.settings import Settings
from glbc.telemetry import Telemetry
from kubeloop import api
from kubeloop.api import Api, ApiError, Key

_SECRET_POLL = 0.02


@contextlib.asynccontextmanager
async def snapshot(
    settings: Settings,
    site: Site,
    kube: api.Transport,
    cloud: client.Transport,
    refusals: list[str] | None = None,
) -> AsyncIterator[list[Runtime]]:
    """One Runtime for each identity, kept current in the block. A failed call is a SetupError.

    So is a refused takeover, unless there is a list of `refusals` to note it in.
    """
    controller = Controller(settings, site, kube, cloud, Telemetry())
    cluster, tasks = controller.cluster, list[asyncio.Task[Any]]()

    def spawn(work: Coroutine[object, None, None]) -> None:
        tasks.append(asyncio.create_task(work))

    try:
        # An informer would retry a refusal for ever, so the first listing is made here.
        for informer in cluster.informers:
            await informer.load()
        spawn(cluster.run())
        if not settings.alongside:
            cluster.note(neg_controller=await is_held(cluster.api, neg_lease(settings), settings))
        startup, identities = controller.startup(spawn), []
        for each in settings.identities():
            try:
                identities.append((each, await find_identity(cluster, each)))
            except SetupError as error:
                if refusals is None or each.alongside:
                    raise
                refusals.append(f"the gce* classes are left out: {error}")
        starts = [asyncio.create_task(startup.prepare(*each, spawn)) for each in identities]
        tasks += starts
        runtimes = await asyncio.gather(*starts)
        for members in (each.members for each in runtimes):
            await members.settle()
            while any(map(members.incomplete, members.ingresses)):
                await asyncio.sleep(_SECRET_POLL)
                await members.settle()
        yield runtimes
    except ApiError as error:
        raise SetupError(f"cannot use the Kubernetes API: {printable(str(error))}") from None
    except CloudError as error:
        cause = printable(str(error))
        raise SetupError(f"cannot read the project: {cause} (try `glbc check`)") from None
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def lease_holder(kube: Api, settings: Settings) -> str | None:
    """The holder of the controller's Lease: empty if it is free, None if it cannot be read."""
    try:
        return (await Lease.read(kube, leases(settings)[0], settings)).holder
    except ApiError:
        return None


async def is_held(kube: Api, lease: Key, settings: Settings) -> bool:
    """Whether another program than glbc holds a Lease. False if we may not know."""
    try:
        return (await Lease.read(kube, lease, settings)).theirs
    except ApiError as error:
        if error.status != 403:
            raise
        return False
