"""Runs a real Jaeger on loopback."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from fakekube.process import Process, answers, free_ports
from fakekube.programs import find_program
from fakekube.transport import Json

# Each of these would otherwise listen on a fixed port of every interface.
_LISTENERS = (
    "query.http-server.host-port",
    "collector.zipkin.host-port",
    "admin.http.host-port",
    "collector.grpc-server.host-port",
    "collector.http-server.host-port",
    "http-server.host-port",
    "processor.jaeger-binary.server-host-port",
    "processor.jaeger-compact.server-host-port",
    "processor.zipkin-compact.server-host-port",
    "query.grpc-server.host-port",
)


@dataclass(frozen=True)
class Jaeger:
    url: str
    """The user interface and the query API."""
    zipkin_endpoint: str
    """Takes spans as Zipkin JSON; this release of Jaeger predates OTLP."""

    async def traces(self, service: str, **search: str) -> list[Json]:
        """Search with the query API's parameters, such as `operation` or `tags` (JSON)."""
        params = {"service": service, "limit": "1000", **search}
        async with aiohttp.request("GET", f"{self.url}/api/traces", params=params) as response:
            response.raise_for_status()
            return (await response.json())["data"] or []


@asynccontextmanager
async def run_jaeger() -> AsyncIterator[Jaeger]:
    program = await find_program("jaeger-all-in-one")
    addresses = [f"127.0.0.1:{port}" for port in free_ports(len(_LISTENERS))]
    flags = [f"--{flag}={address}" for flag, address in zip(_LISTENERS, addresses, strict=True)]
    query, zipkin, admin = addresses[:3]
    with tempfile.TemporaryDirectory(prefix="jaeger-") as directory:
        # Left on, Jaeger's tracing of itself would report to a fixed port.
        process = Process([program, *flags], Path(directory, "log"), {"JAEGER_DISABLED": "true"})
        try:
            await process.until_up(lambda: answers(f"http://{admin}/"))
            yield Jaeger(f"http://{query}", f"http://{zipkin}/api/v2/spans")
        finally:
            process.kill()
