"""The controller's own view of a cluster and a project, with no reconciler running."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from aiogce import client
from aiogce.errors import CloudError
from glbc.controllers.leases import Lease, leases
from glbc.controllers.manager import Controller
from glbc.controllers.runtime import Runtime
from glbc.diagnose.screen import printable
from glbc.errors import SetupError
from glbc.model.site import Site
from glbc.settings import Settings
from glbc.telemetry import Telemetry
from kubeloop import api
from kubeloop.api import Api, ApiError

_SECRET_POLL = 0.02


@contextlib.asynccontextmanager
async def snapshot(
    settings: Settings, site: Site, kube: api.Transport, cloud: client.Transport
) -> AsyncIterator[Runtime]:
    """The caches follow the cluster for the length of the block. A failed call is a SetupError."""
    controller = Controller(settings, site, kube, cloud, Telemetry())
    tasks: list[asyncio.Task[None]] = []
    try:
        # An informer would retry a refusal for ever, so the first listing is made here.
        for informer in controller.cluster.informers:
            await informer.load()
        tasks.append(asyncio.create_task(controller.cluster.run()))
        runtime = await controller.prepare(lambda work: tasks.append(asyncio.create_task(work)))
        await runtime.members.settle()
        while any(map(runtime.members.incomplete, runtime.members.ingresses)):
            await asyncio.sleep(_SECRET_POLL)
            await runtime.members.settle()
        yield runtime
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
