"""From Kubernetes paths to the patterns of a URL map."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glbc.model.diagnostics import BadInput
from glbc.model.inputs.objects import Path, PortRef
from glbc.model.routes import Match, Routes, check_limits, nearest_patterns, patterns
from glbc.model.types import GLOBAL_CLASSIC

SPECIFIC = "ImplementationSpecific"


def path(text, kind):
    return Path("*", text, kind, PortRef("web", 80, "backend"), "the.field")


@pytest.mark.parametrize(
    ("text", "kind", "expected"),
    [
        ("/", "Prefix", ("/*",)),
        ("/foo", "Prefix", ("/foo", "/foo/*")),
        ("/foo/", "Prefix", ("/foo", "/foo/*")),
        ("/", "Exact", ("/",)),
        ("/foo/", "Exact", ("/foo/",)),
        ("", SPECIFIC, ("/*",)),
        ("/foo", SPECIFIC, ("/foo",)),
        ("/foo/*", SPECIFIC, ("/foo/*",)),
    ],
)
def test_each_path_type_has_its_patterns(text, kind, expected):
    assert patterns(path(text, kind)) == expected


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("/foo/*", "Prefix"),
        ("/foo/*", "Exact"),
        ("/foo*", SPECIFIC),
        ("/*/foo", SPECIFIC),
        ("/foo(/|$)(.*)", SPECIFIC),
        ("foo", SPECIFIC),
        ("", "Exact"),
        ("/a?b", "Prefix"),
        ("/a#b", "Prefix"),
        ("/a b", "Prefix"),
        ("/a\nb", "Prefix"),
        ("/é", "Prefix"),
        pytest.param("/" + "a" * 10**6, "Prefix", id="too long"),
    ],
)
def test_a_path_that_google_cannot_match_is_refused_in_one_short_line(text, kind):
    with pytest.raises(BadInput) as raised:
        patterns(path(text, kind))
    assert raised.value.field == "the.field"
    assert len(str(raised.value)) < 250
    assert "\n" not in str(raised.value)


def test_a_trailing_star_keeps_the_nearest_match():
    assert nearest_patterns(path("/foo*", SPECIFIC)) == ("/foo", "/foo/*")
    assert nearest_patterns(path("/*/foo*", SPECIFIC)) == ()


urls = st.builds(
    lambda elements, slash: "/" + "/".join(elements) + "/" * (slash and bool(elements)),
    st.lists(st.sampled_from(["a", "ab", "b"]), max_size=3),
    st.booleans(),
)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(urls, unique_by=lambda url: url.rstrip("/")), urls)
def test_the_longest_prefix_by_whole_elements_wins(prefixes, request):
    def elements(url):
        return [each for each in url.split("/") if each]

    table = {pattern: each for each in prefixes for pattern in patterns(path(each, "Prefix"))}
    matching = [p for p in prefixes if elements(request)[: len(elements(p))] == elements(p)]
    expected = max(matching, key=lambda each: len(elements(each)), default=None)
    assert Routes(None, {"*": table}).lookup(Match("any.test", request)) == expected


@pytest.mark.parametrize(
    ("host", "winner"),
    [
        ("a.b.test", "a.b.test"),
        ("x.b.test", "*.b.test"),
        ("b.test", "*.test"),
        ("test", "*"),
    ],
)
def test_the_most_specific_host_wins(host, winner):
    hosts = {each: {"/*": each} for each in ("*", "*.test", "*.b.test", "a.b.test")}
    assert Routes(None, hosts).lookup(Match(host, "/")) == winner


def test_tables_are_alike_if_every_request_lands_alike():
    plain = Routes("web")
    assert plain.routes_like(Routes("web", {"a.test": {"/x": "web"}}))
    assert not plain.routes_like(Routes("web", {"a.test": {"/x": "api"}}))
    catch_all = {"*": {"/*": "api"}}
    assert not Routes("web", catch_all).routes_like(Routes("web", catch_all | {"a.test": {}}))


@pytest.mark.parametrize(
    "table",
    [
        lambda count: {f"h{n}.test": {"/*": 1} for n in range(count)},
        lambda count: {"*": {f"/{n}": 1 for n in range(count)}},
    ],
    ids=["hosts", "paths"],
)
def test_a_table_past_googles_limits_is_refused(table):
    check_limits(Routes(1, table(1000)), GLOBAL_CLASSIC)
    with pytest.raises(BadInput, match=r"1001 .* split the Ingress"):
        check_limits(Routes(1, table(1001)), GLOBAL_CLASSIC)
