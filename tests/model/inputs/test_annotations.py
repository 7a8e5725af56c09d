"""The parsers of annotations."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from glbc.model.diagnostics import BadInput
from glbc.model.inputs import annotations as parsers
from glbc.model.inputs.annotations import NegRequest
from glbc.model.inputs.objects import Service
from glbc.model.inputs.spelling import parse_bool
from glbc.sim.objects import service

NEG, CONFIG, PROTOCOLS = parsers.NEG, parsers.BACKEND_CONFIG[0], parsers.APP_PROTOCOLS[1]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=80)
# Words that the parsers look for, so that values get past their first check.
WORDS = st.sampled_from(
    ["ingress", "exposed_ports", "zones", "name", "default", "ports", "enabled", "http", "80", ""]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)
TEXT = st.text() | st.floats().map(str) | st.dictionaries(WORDS, JSON, max_size=3).map(json.dumps)


def annotated(given, **port):
    ports = [{"name": "http", "port": 80} | port, {"name": "tls", "port": 443}]
    return Service.parse(service("web", ports=ports, annotations=given))


def config_name(web):
    return parsers.backend_config(web, web.ports[0]).name


def protocol(web):
    return parsers.app_protocol(web, web.ports[0]).protocol


def allow_http(web):
    return parsers.boolean(web.annotations, parsers.ALLOW_HTTP, True)


def is_request(value):
    names = filter(None, value.exposed.values())
    return (
        isinstance(value.ingress, bool)
        and value.exposed.keys() <= {80, 443}
        and all(map(parsers.RESOURCE_NAME.fullmatch, names))
    )


def is_scaling(value):
    return all(0 <= number <= 1e9 for number in value.values())


# For each annotation, its parser and what must hold of a value.
PARSERS = {
    NEG: (parsers.neg_request, is_request),
    CONFIG: (config_name, lambda value: value is None or (value and isinstance(value, str))),
    PROTOCOLS: (protocol, lambda value: value in ("HTTP", "HTTPS", "HTTP2")),
    parsers.MAX_RATE: (parsers.traffic_scaling, is_scaling),
    parsers.CAPACITY_SCALER: (parsers.traffic_scaling, is_scaling),
    parsers.TRANSPARENT_CHECK: (parsers.transparent_check, lambda value: type(value) is bool),
    parsers.ALLOW_HTTP: (allow_http, lambda value: type(value) is bool),
}


@pytest.mark.parametrize("name", PARSERS)
@seeded
@given(text=TEXT)
@example(text="[" * 100_000)
@example(text='{"http": ' + "9" * 5000 + "}")
@example(text='{"http": "' + "x" * 5000 + '\\n"}')
@example(text='{"http": "\\ud800", "exposed_ports": {"80": {"name": "\\ud800"}}}')
@example(text="nan")
def test_any_text_gives_a_value_or_bad_input(name, text):
    parse, holds = PARSERS[name]
    try:
        value = parse(annotated({name: text}))
    except BadInput as bad:
        assert bad.field == f"metadata.annotations[{name}]"
        assert len(str(bad)) < 300 and str(bad).isprintable()
    else:
        assert holds(value)


@seeded
@given(st.text("ab ,\t"))
def test_a_comma_list_has_each_item_once_and_trimmed(text):
    items = parsers.comma_list(text)
    assert len(items) == len(set(items))
    assert set(items) == {part.strip() for part in text.split(",")} - {""}


def test_booleans_take_gos_spellings_and_no_others():
    assert {parse_bool(text) for text in ("1", "t", "T", "true", "TRUE", "True")} == {True}
    assert {parse_bool(text) for text in ("0", "f", "F", "false", "FALSE")} == {False}
    assert {parse_bool(text) for text in ("", "yes", "tRUE", " true")} == {None}


def test_absent_annotations_give_the_defaults():
    web = annotated({})
    assert parsers.neg_request(web) == NegRequest()
    assert (config_name(web), protocol(web), allow_http(web)) == (None, "HTTP", True)
    assert (parsers.traffic_scaling(web), parsers.transparent_check(web)) == ({}, False)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        (NEG, '{"ingress": true, "unknown": 1}', NegRequest(True)),
        (NEG, '{"ingress": true, "exposed_ports": {"80": {}}}', NegRequest(True, {80: ""})),
        (NEG, '{"exposed_ports": {"443": {"name": "x"}}}', NegRequest(False, {443: "x"})),
        (NEG, '{"zones": ["*"]}', NegRequest(zones=("*",))),
        (CONFIG, '{"default": "c", "ports": {"80": "b", "http": "a"}}', "a"),
        (CONFIG, '{"default": "c", "ports": {"80": "b"}}', "b"),
        (CONFIG, '{"default": "c", "ports": {"443": "b"}}', "c"),
        (CONFIG, '{"ports": {"443": "b"}}', None),
        (PROTOCOLS, '{"http": "HTTP2"}', "HTTP2"),
        (PROTOCOLS, '{"80": "HTTPS", "tls": "HTTPS"}', "HTTP"),
        (parsers.MAX_RATE, "2.5", {"maxRatePerEndpoint": 2.5}),
        (parsers.CAPACITY_SCALER, "0", {"capacityScaler": 0}),
    ],
)
def test_a_good_value_is_read(name, text, value):
    assert PARSERS[name][0](annotated({name: text})) == value


@pytest.mark.parametrize(
    ("name", "text", "why"),
    [
        (NEG, "true", "not a JSON object"),
        (NEG, '{"ingress": "true"}', "expected the form"),
        (NEG, '{"exposed_ports": {"81": {}}}', "not a TCP port"),
        (NEG, '{"ingress": true, "exposed_ports": {"80": {"name": "x"}}}', "custom name"),
        (NEG, '{"exposed_ports": {"80": {"name": "x"}, "443": {"name": "x"}}}', "same custom"),
        (NEG, '{"exposed_ports": {"80": {"name": "../x"}}}', "not the name"),
        (CONFIG, "{}", "expected the form"),
        (CONFIG, "my-config", "not a JSON object"),
        (PROTOCOLS, '{"http": "https"}', "not HTTP, HTTPS or HTTP2"),
        (parsers.CAPACITY_SCALER, "0.05", "from 0.1 to 1"),
        (parsers.MAX_RATE, "inf", "expected a number"),
    ],
)
def test_a_bad_value_is_refused_with_the_reason(name, text, why):
    with pytest.raises(BadInput, match=why):
        PARSERS[name][0](annotated({name: text}))


def test_the_newer_backend_config_key_and_the_alpha_protocol_key_win():
    web = annotated(
        {
            "beta.cloud.google.com/backend-config": '{"default": "beta"}',
            "cloud.google.com/backend-config": '{"default": "stable"}',
            "cloud.google.com/app-protocols": '{"http": "HTTPS"}',
            "service.alpha.kubernetes.io/app-protocols": '{"http": "HTTP2"}',
        }
    )
    assert (config_name(web), protocol(web)) == ("stable", "HTTP2")


def test_an_unnamed_port_goes_by_the_empty_name():
    assert protocol(annotated({PROTOCOLS: '{"": "HTTPS"}'}, name="")) == "HTTPS"


@pytest.mark.parametrize(
    ("declared", "used"),
    [("https", "HTTPS"), ("HTTP2", "HTTP2"), ("http2", "HTTP"), ("kubernetes.io/h2c", "HTTP")],
)
def test_app_protocol_counts_only_where_it_means_tls(declared, used):
    assert protocol(annotated({}, appProtocol=declared)) == used
