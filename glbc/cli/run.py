"""`glbc run`: the controller as a process, with its signals and its health endpoints."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator, Sequence

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from glbc.controllers.manager import Controller
from glbc.diagnose.check import log_findings
from glbc.errors import SetupError
from glbc.settings import Settings, parse_settings
from glbc.telemetry import Telemetry, log_as_json, tracer_provider
from kubeloop.election import LeadershipLost

log = logging.getLogger(__name__)

_FLUSH_TIMEOUT = 1.0
_YOUNG_OBJECTS = 20_000


def main(argv: Sequence[str]) -> int:
    settings = parse_settings(argv)
    log_as_json(settings.log_level)
    try:
        provider = tracer_provider()
    except ValueError as error:
        raise SetupError(f"an OTEL_* variable is wrong: {error}") from None
    try:
        asyncio.run(_run(settings, Telemetry(provider)))
        code = 0
    except LeadershipLost as error:
        log.error("stopping: %s", error)
        code = 1
    if provider:
        flush = threading.Thread(target=provider.shutdown, daemon=True)
        flush.start()
        flush.join(_FLUSH_TIMEOUT)
    sys.stderr.flush()
    # A normal exit would wait for the SDK's threads, which may be stuck in a call.
    os._exit(code)


async def _run(settings: Settings, telemetry: Telemetry) -> None:
    stop = asyncio.Event()
    for each in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(each, stop.set)
    # Importing the SDK takes seconds, which `--help` and a mistyped flag should not cost.
    from glbc.cli.connections import in_pod, open_cloud, open_cluster

    # A full collection stops the event loop for as long as it takes to walk every object. So leave
    # out those of the imports, and do not let each large URL map that is parsed bring one on.
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    async with open_cluster(settings) as kube, open_cloud(settings) as (site, cloud):
        controller = Controller(settings, site, kube, cloud, telemetry, log_findings)
        async with _health_server(controller, "0.0.0.0" if in_pod() else "127.0.0.1"):
            work = asyncio.create_task(controller.run())
            stopping = asyncio.create_task(stop.wait())
            await asyncio.wait([work, stopping], return_when=asyncio.FIRST_COMPLETED)
            stopping.cancel()
            work.cancel()
            try:
                with contextlib.suppress(asyncio.CancelledError):
                    await work
            finally:
                await controller.release()


@contextlib.asynccontextmanager
async def _health_server(controller: Controller, host: str) -> AsyncIterator[None]:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        ready = controller.ready
        return web.Response(text="ok\n" if ready else "starting\n", status=200 if ready else 503)

    app = web.Application()
    app.router.add_get("/healthz", healthz)
    app.router.add_get("/readyz", readyz)
    app.router.add_get("/metrics", make_aiohttp_handler(controller.telemetry.metrics.registry))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    port = controller.settings.healthz_port
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise SetupError(f"cannot listen on --healthz-port {port}: {error.strerror}") from None
        yield
    finally:
        await runner.cleanup()
