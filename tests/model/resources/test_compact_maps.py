"""A URL map at Google's size limit can still have routes closed."""

import json
from dataclasses import replace

import pytest

from aiogce.refs import GLOBAL, Ref
from glbc.model.identity import Identity
from glbc.model.records import Owner, Record
from glbc.model.resources.url_map import UrlMap, read_routes
from glbc.model.routes import Routes
from kubeloop.api import Key

MAP = Ref("demo-project", GLOBAL, "urlMaps", "shop")
STAMP = Record(Identity.derived("uid"), Owner("Ingress", Key("default", "shop")))
WEB, DEAD, HOME = (
    MAP.sibling("backendServices", f"k8s-be-{port}--0123456789abcdef")
    for port in (30001, 30002, 30003)
)
CLOSED = MAP.sibling("backendServices", "c" * 63)


def size(url_map):
    return len(json.dumps(url_map, separators=(",", ":")))


def written(routes, live=None, **options):
    return UrlMap(MAP, STAMP, routes.default, routes.hosts, **options).next_write(live or {}).body


@pytest.mark.parametrize("hosts", [1, 2, 300])
@pytest.mark.parametrize("default", [HOME, DEAD, CLOSED], ids=["own", "dead", "404"])
def test_closing_routes_to_a_longer_name_does_not_grow_the_map(hosts, default):
    tables = {f"h{n}.test": {f"/{n}/*": WEB, "/old": DEAD, "/old/*": DEAD} for n in range(hosts)}
    before = Routes(default, tables)
    after = before.map(lambda _, to: CLOSED if to == DEAD else to)
    live, want = written(before), UrlMap(MAP, STAMP, after.default, after.hosts)
    compact = written(after, live, compact=True)
    assert size(compact) <= size(live) < size(written(after, live))
    assert read_routes(compact).routes_like(after)
    assert want.next_write(compact) is None
    assert replace(want, compact=True).next_write(compact) is None


def test_a_closed_route_under_an_open_prefix_keeps_its_match():
    before = Routes(CLOSED, {"a.test": {"/*": WEB, "/old/*": DEAD}})
    after = before.map(lambda _, to: CLOSED if to == DEAD else to)
    assert read_routes(written(after, written(before, compact=True), compact=True)) == after


def test_hosts_share_a_matcher_unless_one_has_something_set_by_hand():
    before = Routes(HOME, {f"{name}.test": {"/*": WEB, "/old": DEAD} for name in "abc"})
    after = before.map(lambda _, to: CLOSED if to == DEAD else to)
    live, action = written(before), {"urlRewrite": {"hostRewrite": "inner.test"}}
    live["pathMatchers"][0]["pathRules"][0]["routeAction"] = action
    compact = written(after, live, compact=True)
    assert [rule["hosts"] for rule in compact["hostRules"]] == [["a.test"], ["b.test", "c.test"]]
    assert compact["pathMatchers"][0]["pathRules"][0]["routeAction"] == action
    assert read_routes(compact) == after


def test_no_host_rule_gets_more_hosts_than_google_takes():
    routes = Routes(HOME, {f"h{n}.test": {"/*": WEB} for n in range(1500)})
    compact = written(routes, compact=True)
    assert [len(rule["hosts"]) for rule in compact["hostRules"]] == [1000, 500]
    assert read_routes(compact) == routes


def test_a_compact_write_keeps_the_ports_that_are_live_and_adds_none():
    before = Routes(HOME, {f"h{n}.test": {"/*": DEAD} for n in range(400)})
    after = before.map(lambda _, to: CLOSED if to == DEAD else to)
    for had_ports, sizes in ((True, [999, 201]), (False, [400])):
        compact = written(after, written(before, ports=had_ports), compact=True, ports=True)
        assert [len(rule["hosts"]) for rule in compact["hostRules"]] == sizes
        assert read_routes(compact) == after


@pytest.mark.parametrize("was_one_label", [False, True])
def test_a_compact_write_keeps_a_wildcard_in_the_form_that_it_has(was_one_label):
    before = Routes(HOME, {"*.a.test": {"/*": WEB, "/old": DEAD, "/old/*": DEAD}})
    after = before.map(lambda _, to: CLOSED if to == DEAD else to)
    live = written(before, one_label=was_one_label)
    compact = written(after, live, compact=True, one_label=True)
    assert size(compact) <= size(live)
    assert read_routes(compact) == after
    assert ("routeRules" in compact["pathMatchers"][0]) == was_one_label
