"""The world with no sockets and no threads, so that it can run on virtual time."""

import asyncio
import time
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from aiogce.certificates import translated
from fakegce import Answer
from fakekube import Admin, Cluster, FaultyLink, Json
from fakekube.transport import JSON, Events, Query
from glbc.sim.world import NODE_TAG, Options, World

if TYPE_CHECKING:
    from glbc.model.site import Site


class Wires:
    """One controller's transport to both the cluster and the cloud."""

    def __init__(self, world: "InProcessWorld") -> None:
        self.cut = False
        self._world = world

    async def send(
        self, collection: str, method: str, params: Any, body: Json | None
    ) -> tuple[int, Json]:
        await asyncio.sleep(self._world.request_delay)
        self._check()
        if self._world.cloud_outage:
            raise ConnectionRefusedError("the cloud is unreachable")
        reply = translated(self._world.cloud.call, collection, method, params, body)
        self._check()
        return reply

    async def request(self, method: str, path: str, **options: Any) -> tuple[int, Json]:
        self._check()
        return await self._world.kube_faults.request(method, path, **options)

    async def stream(self, path: str, *, query: Query, accept: str = JSON) -> Events:
        self._check()
        link = self._world.kube_faults
        async with aclosing(link.stream(path, query=query, accept=accept)) as events:
            async for event in events:
                yield event

    def _check(self) -> None:
        # A crashed process runs no cleanup, so whatever the cancelled one still tries ends here.
        if self.cut:
            raise asyncio.CancelledError


class ControllerTask:
    def __init__(self, instance: Any, wires: Wires, may_exit: bool) -> None:
        self.instance = instance
        self.task: asyncio.Task[None] = asyncio.create_task(instance.run())
        self._wires = wires
        self._may_exit = may_exit

    def kill(self) -> None:
        """Crash it. From `cloud.before_call`, that call takes effect and is the last to."""
        self._wires.cut = self._may_exit = True
        self.task.cancel()

    async def stop(self) -> None:
        self._may_exit = True
        self.task.cancel()
        await self.wait()

    async def wait(self) -> None:
        """Wait for it to end, and raise what it raised."""
        self._may_exit = True
        await asyncio.wait([self.task])
        if not self.task.cancelled():
            self.task.result()

    def check(self) -> None:
        if self.task.done() and not self._may_exit:
            self._may_exit = True
            cause = None if self.task.cancelled() else self.task.exception()
            raise RuntimeError("the controller ended by itself") from cause


class InProcessWorld(World[ControllerTask]):
    patience = 600.0

    def __init__(self, options: Options | None = None) -> None:
        super().__init__(options)
        self.request_delay = self.options.request_delay
        self.cloud_outage = False
        self.spans = InMemorySpanExporter()
        self.tracer_provider = TracerProvider(resource=Resource({}), shutdown_on_exit=False)
        self.tracer_provider.add_span_processor(SimpleSpanProcessor(self.spans))

    @property
    def site(self) -> "Site":
        """What gce.conf and the metadata server would tell a controller in this world."""
        from glbc.model.site import GkeCluster, Site

        cloud, host = self.cloud, self.options.network_project
        if self.gke:
            told = cloud.gke.attributes(self.gke)
            gke = GkeCluster(*(told[f"cluster-{field}"] for field in GkeCluster._fields))
            return Site(cloud.project, cloud.region, network_project=host, gke=gke)
        return Site(
            cloud.project,
            cloud.region,
            network="default",
            subnetwork="default",
            node_tags=(NODE_TAG,),
            network_project=host,
        )

    async def start_controller(self, *flags: str, may_exit: bool = False) -> ControllerTask:
        # The served world shares this package, and has no use for the controller's imports.
        from glbc.controllers.manager import Controller
        from glbc.diagnose.check import log_findings
        from glbc.settings import parse_settings
        from glbc.telemetry import Telemetry

        wires, telemetry = Wires(self), Telemetry(self.tracer_provider)
        instance = Controller(
            parse_settings(list(flags)), self.site, wires, wires, telemetry, log_findings
        )
        self.controllers.append(ControllerTask(instance, wires, may_exit))
        return self.controller

    async def _connect(self) -> Admin:
        loop = asyncio.get_running_loop()
        epoch = time.time() - loop.time()
        self.cluster = Cluster(self.options.uid, clock=lambda: epoch + loop.time())
        self.kube_faults = FaultyLink(self.cluster)
        return Admin(self.cluster)

    async def _send(self, ip: str, host: str, path: str, port: int, **options: Any) -> Answer:
        return self.cloud.request(ip, host=host, path=path, port=port, **options)

    async def _end_tasks(self) -> None:
        await super()._end_tasks()
        await asyncio.gather(*(each.task for each in self.controllers), return_exceptions=True)
