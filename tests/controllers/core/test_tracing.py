"""Every request to the cloud is a span under the sync or GC pass that caused it."""

import asyncio
import logging
from collections import Counter

import pytest
from opentelemetry.trace import StatusCode

from fakegce import errors
from glbc.sim.objects import app, ingress
from glbc.telemetry import trace_id, tracer_provider
from tests.controllers.core.watching import at_rest, serving


def spans(world, prefix):
    return [span for span in world.spans.get_finished_spans() if span.name.startswith(prefix)]


def cause(world, span):
    """The nearest sync, or the start, above a span."""
    by_id = {each.context.span_id: each for each in world.spans.get_finished_spans()}
    while not span.name.startswith(("sync ", "start")):
        span = by_id[span.parent.span_id]
    return span


async def test_every_request_has_one_span_under_its_cause(any_world):
    world = any_world
    await serving(world, "web")
    await world.delete("Ingress", "web")
    await world.until_empty()
    await at_rest(world)
    requests = spans(world, "compute.")
    assert Counter(span.name for span in requests) == Counter(
        f"compute.{call.collection}.{call.method}" for call in world.cloud.calls
    )
    assert all(span.attributes["http.response.status_code"] for span in requests)
    causes = {span.name: cause(world, span).name for span in requests}
    assert causes["compute.urlMaps.insert"] == causes["compute.urlMaps.delete"] == "sync ingress"
    assert causes["compute.networkEndpointGroups.attachNetworkEndpoints"] == "sync service"
    assert causes["compute.backendServices.delete"] == "sync gc"
    resources = {span.attributes["gcp.resource"] for span in requests}
    assert {call.path for call in world.cloud.writes} <= resources


async def test_each_ingress_has_one_trace_that_holds_only_its_own_writes(any_world):
    world = any_world
    await serving(world, "a", "b")
    for name in "ab":
        inserts = spans(world, "compute.")
        inserts = [
            span
            for span in inserts
            if span.name.endswith(".insert")
            and f"default-{name}-" in span.attributes["gcp.resource"]
        ]
        assert len(inserts) == 9
        assert {cause(world, span).attributes["ingress"] for span in inserts} == {f"default/{name}"}
        assert len({span.context.trace_id for span in inserts}) == 1


@pytest.mark.parametrize(
    ("error", "label"),
    [
        (errors.rate_limited(), "throttled"),
        (errors.quota_exceeded(), "quota"),
        (errors.forbidden(), "denied"),
    ],
)
async def test_a_refused_request_shows_its_status_and_error_class(world, error, label):
    world.cloud.faults.fail(error, collection="urlMaps", method="insert")
    await serving(world, "web")
    failed, passed = spans(world, "compute.urlMaps.insert")
    assert failed.status.status_code is StatusCode.ERROR
    assert failed.attributes["http.response.status_code"] == 403
    assert failed.attributes["error.type"] == label
    assert "error.type" not in passed.attributes


async def test_a_gc_error_shows_in_spans_and_logs(world, caplog):
    await serving(world, "web")
    world.cloud.faults.fail(errors.forbidden("x.y"), collection="healthChecks", method="delete")
    await world.delete("Ingress", "web")
    await world.until_empty()
    assert any("x.y" in (span.status.description or "") for span in spans(world, "sync gc"))
    assert any("x.y" in str(getattr(record, "fields", "")) for record in caplog.records)


async def test_a_log_line_is_written_inside_the_trace_of_its_sync(world, caplog):
    caplog.set_level(logging.INFO, "glbc")
    seen = []

    def note(record):
        seen.append((record.getMessage(), trace_id()))
        return True

    caplog.handler.addFilter(note)
    try:
        await world.apply(app("web"), ingress("shop", default="web"))
        await asyncio.sleep(5)
    finally:
        caplog.handler.removeFilter(note)
    (insert,) = spans(world, "compute.urlMaps.insert")
    expected = f"{insert.context.trace_id:032x}"
    assert (f"insert {insert.attributes['gcp.resource']}", expected) in seen
    assert ("sync ingress", expected) in seen


@pytest.mark.parametrize(
    "environ",
    [
        {},
        {"OTEL_SERVICE_NAME": "glbc"},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": ""},
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1", "OTEL_TRACES_EXPORTER": "none"},
    ],
)
def test_tracing_is_off_when_no_variable_asks_for_it(environ):
    assert tracer_provider(environ) is None
