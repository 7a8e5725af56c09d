"""What a user is told on asking for something whose extra is not installed."""

import sys

import pytest

from glbc.cli import main
from glbc.errors import SetupError
from glbc.sim.demo import sandbox
from glbc.telemetry import tracer_provider

ZIPKIN = "opentelemetry.exporter.zipkin"


@pytest.fixture
def without_zipkin(monkeypatch):
    for module in (ZIPKIN, f"{ZIPKIN}.json"):
        monkeypatch.setitem(sys.modules, module, None)


@pytest.mark.parametrize(
    "environ",
    [{"OTEL_TRACES_EXPORTER": "zipkin"}, {"OTEL_EXPORTER_ZIPKIN_ENDPOINT": "http://127.0.0.1:1"}],
)
def test_asking_for_zipkin_names_its_extra(without_zipkin, environ):
    with pytest.raises(SetupError) as raised:
        tracer_provider(environ)
    assert str(raised.value) == "to export to Zipkin, install glbc's `zipkin` extra"


def test_the_sandbox_names_its_extra_before_it_fetches_or_starts_anything(
    without_zipkin, monkeypatch, capsys
):
    monkeypatch.setattr(sandbox, "find_program", lambda name, **_: pytest.fail(f"sought {name}"))
    assert main(["sandbox"]) == 2
    assert capsys.readouterr() == (
        "",
        "glbc sandbox: the Zipkin exporter is missing; install glbc's `sandbox` extra\n",
    )
