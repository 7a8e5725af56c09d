"""An OTLP collector on loopback that keeps the spans it is sent."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web
from aiohttp.test_utils import RawTestServer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2


@dataclass(frozen=True)
class Span:
    """Ids are in hex, as in logs."""

    name: str
    trace_id: str
    span_id: str
    parent_id: str
    attributes: dict[str, Any]
    failed: bool


@dataclass
class Collector:
    env: dict[str, str] = field(default_factory=dict)
    """The variables that make a process export here, promptly."""
    spans: list[Span] = field(default_factory=list)


@asynccontextmanager
async def run_collector() -> AsyncIterator[Collector]:
    collector = Collector()

    async def receive(request: web.BaseRequest) -> web.Response:
        export = ExportTraceServiceRequest.FromString(await request.content.read())
        for resource in export.resource_spans:
            for scope in resource.scope_spans:
                collector.spans += map(_span, scope.spans)
        return web.Response(content_type="application/x-protobuf")

    async with RawTestServer(receive, host="127.0.0.1") as server:
        collector.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{server.port}"
        collector.env["OTEL_BSP_SCHEDULE_DELAY"] = "100"
        yield collector


def _span(span: trace_pb2.Span) -> Span:
    return Span(
        span.name,
        span.trace_id.hex(),
        span.span_id.hex(),
        span.parent_span_id.hex(),
        {each.key: value for each in span.attributes for _, value in each.value.ListFields()},
        span.status.code == trace_pb2.Status.STATUS_CODE_ERROR,
    )
