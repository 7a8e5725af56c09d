"""Traces, metrics and logs."""

import json
import logging
import os
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from glbc.errors import SetupError
from kubeloop.listeners import subscribe

_SECONDS = (0.01, 0.05, 0.25, 1, 5, 30)
_MINUTES = (1, 5, 10, 30, 60, 120, 300, 600, 1800)


class Metrics:
    """The Prometheus metrics. No label names an object, so the number of series is bounded."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self._parts: dict[Gauge, list[Callable[[], float]]] = {}
        ProcessCollector(registry=registry)
        self.time_to_ready = Histogram(
            "glbc_time_to_ready_seconds",
            "From noticing a change to an Ingress until its load balancer matches it",
            buckets=_MINUTES,
            registry=registry,
        )
        self.syncs = Counter("glbc_syncs", "Syncs", ["queue", "outcome"], registry=registry)
        self.translations = Counter(
            "glbc_translations", "Translations of an Ingress that glbc serves", registry=registry
        )
        self.queue_depth = Gauge(
            "glbc_queue_depth", "Keys that are due or running", ["queue"], registry=registry
        )
        self.queue_wait = Histogram(
            "glbc_queue_wait_seconds",
            "From when a key is due until its sync starts",
            ["queue"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.cloud_calls = Counter(
            "glbc_cloud_calls", "Requests to Google's APIs", ["method", "error"], registry=registry
        )
        self.cloud_call_time = Histogram(
            "glbc_cloud_call_seconds", "Compute API latency", buckets=_SECONDS, registry=registry
        )
        self.pending_operations = Gauge(
            "glbc_pending_operations", "Compute operations being followed", registry=registry
        )
        self.gc_backlog = Gauge(
            "glbc_gc_backlog", "Resources of ours that nothing needs", registry=registry
        )
        self.leader = Gauge("glbc_leader", "1 on the replica that acts", registry=registry)
        self.serving = Gauge(
            "glbc_serving", "1 while it serves these classes", ["classes"], registry=registry
        )

    def add_to(self, gauge: Gauge, part: Callable[[], float]) -> None:
        """The gauge shows the sum of its parts, of which each identity has one."""
        parts = self._parts.setdefault(gauge, [])
        subscribe(parts, part)
        gauge.set_function(lambda: sum(each() for each in parts))

    def observe_call(self, method: str, error: str, seconds: float) -> None:
        self.cloud_calls.labels(method, error or "none").inc()
        self.cloud_call_time.observe(seconds)


class Telemetry:
    def __init__(self, provider: trace.TracerProvider | None = None) -> None:
        self.tracer = (provider or trace.NoOpTracerProvider()).get_tracer("glbc")
        self.metrics = Metrics()


def trace_id() -> str | None:
    context = trace.get_current_span().get_span_context()
    return trace.format_trace_id(context.trace_id) if context.trace_flags.sampled else None


def tracer_provider(environ: Mapping[str, str] = os.environ) -> TracerProvider | None:
    """Build a provider from the standard OTEL_* variables, or None if they name no exporter."""
    otlp = any(environ.get(f"OTEL_EXPORTER_OTLP_{part}ENDPOINT") for part in ("", "TRACES_"))
    implied = "zipkin" if environ.get("OTEL_EXPORTER_ZIPKIN_ENDPOINT") else "none"
    exporter: SpanExporter
    match environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if otlp else implied):
        case "none":
            return None
        case "otlp":
            from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

            exporter = OTLPSpanExporter()
        case "zipkin":
            try:
                from opentelemetry.exporter.zipkin.json import ZipkinExporter
            except ImportError:
                raise SetupError("to export to Zipkin, install glbc's `zipkin` extra") from None
            exporter = ZipkinExporter(max_tag_value_length=1024)
        case other:
            raise SetupError(f"OTEL_TRACES_EXPORTER is {other!r}; use otlp, zipkin or none")
    named = Resource.create({SERVICE_NAME: environ.get("OTEL_SERVICE_NAME") or "glbc"})
    provider = TracerProvider(resource=named, shutdown_on_exit=False)
    # The processor exports spans on its own thread, and drops them when its queue is full.
    provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "severity": record.levelname,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if traced := trace_id():
            line["trace_id"] = traced
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def log_as_json(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    # Third-party loggers stay at WARNING: below that they log response bodies, Secrets included.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for name in ("urllib3", "google.auth"):  # These warn of each retry; we log the outcome.
        logging.getLogger(name).setLevel(logging.ERROR)
    for name in ("glbc", "aiogce", "kubeloop"):
        logging.getLogger(name).setLevel(level.upper())
