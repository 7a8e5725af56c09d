"""Flags are spelt as for ingress-gce, and a bad one gives one clear line."""

import argparse
import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glbc.cli import main
from glbc.errors import SetupError
from glbc.settings import Parser, add_flags, duration, parse_settings
from kubeloop.api import Key

seeded = settings(derandomize=True, database=None, deadline=None)


def flag_names():
    parser = Parser(add_help=False)
    add_flags(parser)
    return ["--" + name.replace("_", "-") for name in vars(parser.parse_args([]))]


def test_no_flag_is_needed():
    found = parse_settings([])
    assert (found.kubeconfig, found.config_file, found.in_cluster) == (None, None, True)
    assert (found.requeue, found.gc_grace, found.sync_period) == (5, 60, 600)
    assert (found.write_budget, found.read_budget, found.first_poll) == (1000, 4000, 0.2)


@pytest.mark.parametrize("joined", [True, False])
def test_the_flags_of_ingress_gce_are_taken(joined):
    flags = {
        "--kubeconfig": "/etc/kube config",
        "--config-file-path": "/etc/gce.conf",
        "--healthz-port": "8086",
        "--cluster-uid": "0123abcd",
        "--default-backend-service": "system/sorry",
    }
    words = [word for pair in flags.items() for word in (["=".join(pair)] if joined else pair)]
    found = parse_settings(words)
    assert (found.kubeconfig, found.config_file) == ("/etc/kube config", "/etc/gce.conf")
    assert (found.healthz_port, found.cluster_uid) == (8086, "0123abcd")
    assert found.options.default_backends == (Key("system", "sorry"),)


@pytest.mark.parametrize(
    ("endings", "value"),
    [
        (["", "=true", "=True", "=TRUE", "=t", "=T", "=1"], True),
        (["=false", "=False", "=FALSE", "=f", "=F", "=0"], False),
    ],
)
def test_booleans_are_spelt_as_in_go(endings, value):
    for ending in endings:
        found = parse_settings([f"--leader-elect{ending}", f"--alongside{ending}"])
        assert (found.leader_elect, found.alongside) == (value, value)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("10m", 600),
        ("10m0s", 600),
        ("1h2m3s", 3723),
        ("1.5h", 5400),
        (".5s", 0.5),
        ("300ms", 0.3),
        ("1m500ms", 60.5),
        ("0", 0),
    ],
)
def test_durations_are_spelt_as_in_go(text, seconds):
    assert parse_settings([f"--gc-grace={text}"]).gc_grace == pytest.approx(seconds)


@pytest.mark.parametrize("text", ["", "10", "m", "1d", "-1s", "1 s", "1s\n", "1e3s", "1..5s"])
def test_anything_else_is_no_duration(text):
    with pytest.raises(argparse.ArgumentTypeError):
        duration(text)


@seeded
@given(st.lists(st.integers(0, 999), min_size=4, max_size=4))
def test_the_parts_of_a_duration_add_up(parts):
    hours, minutes, seconds, millis = parts
    expected = hours * 3600 + minutes * 60 + seconds + millis / 1000
    assert duration(f"{hours}h{minutes}m{seconds}s{millis}ms") == pytest.approx(expected)


@pytest.mark.parametrize(
    "word",
    [
        "--sync-period=10",
        "--sync-period=0",
        "--provisioning-requeue=0s",
        "--leader-elect=no",
        "--healthz-port=65536",
        "--healthz-port=http",
        "--cluster-uid=UPPER",
        "--default-backend-service=sorry",
        "--default-backend-service=a/b/c",
        "--health-check-path=healthz",
        "--node-port-ranges=2-1",
        "--node-port-ranges=30000-",
        "--node-port-ranges=",
        "--override-health-check-src-cidrs=10.0.0.1/8",
        "--write-budget=0",
        "--log-level=loud",
        "--leader-elect-renew-deadline=1m",
        "--sync-perio=1m",
        "--kubeconfig",
    ],
)
def test_a_bad_flag_gives_one_line_that_names_it(word, capsys):
    with pytest.raises(SetupError):
        parse_settings([word])
    assert main(["run", word]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert word.partition("=")[0] in line


@seeded
@given(st.sampled_from(flag_names()), st.text() | st.text("0123456789.,-/smh"))
def test_no_value_gives_anything_but_settings_or_a_clear_error(flag, value):
    with contextlib.suppress(SetupError):
        assert parse_settings([f"{flag}={value}"]).requeue > 0


def test_a_duration_too_long_to_count_is_refused():
    with pytest.raises(SetupError, match="--leader-elect-lease-duration"):
        parse_settings([f"--leader-elect-lease-duration={'9' * 400}s"])
