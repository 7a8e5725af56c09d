"""A wildcard host stands for one label, wherever the load balancer can say so."""

import pytest

from fakegce import Quirks
from glbc.model.resources.url_map import read_routes
from glbc.model.resources.wildcards import MOST_WILDCARD_PATHS, without_hostless_rules
from glbc.sim.objects import app, frontend_config, ingress
from tests.controllers.features.reading import only, resync_writes, settle

INTERNAL = "gce-internal"
ACME = "/.well-known/acme-challenge/token"


@pytest.fixture
async def world(world):
    await world.apply(*map(app, ("wild", "api", "any", "home")))
    return world


async def publish(world, rules, **options):
    options = options or {"class_name": INTERNAL}
    await world.apply(ingress("shop", rules, default="home", **options))
    await world.until_serves("shop", "home", "other.test/nowhere")
    await settle(world, 60)


async def lands(world, *urls):
    answers = [await world.request("shop", url) for url in urls]
    return [each.pod.split("-")[0] if each.pod else each.status for each in answers]


def exact(host, count, service):
    return {f"={host}/{service}{n}": service for n in range(count)}


@pytest.mark.parametrize(
    ("own", "hostless", "deeper"),
    [(1, 0, "home"), (1, 4, "any"), (1, 40, "any"), (40, 4, "any"), (40, 5, "home")],
)
async def test_a_deeper_host_is_routed_as_if_the_wildcard_were_absent(world, own, hostless, deeper):
    rules = exact("*.example.com", own, "wild") | {"*.example.com/api": "api"}
    await publish(world, rules | exact("", hostless, "any"))
    paths = "/wild0", "/api", "/api/v1", "/apiary", "/any0"
    for host in ("a.example.com", "A.Example.com:80"):
        found = await lands(world, *(host + path for path in paths))
        assert found == ["wild", "api", "api", "home", "home"]
    for host in ("a.b.example.com", "a.b.c.example.com:80"):
        assert await lands(world, *(host + path for path in paths)) == [*["home"] * 4, deeper]
    hosts = read_routes(only(world, "urlMaps")[1]).hosts
    assert len(hosts["*.example.com"]) == own + 2
    assert bool(without_hostless_rules(hosts)) == (hostless > 0 and deeper == "home")
    assert await resync_writes(world) == []


async def test_the_longest_path_wins_and_a_named_deeper_host_keeps_its_rules(world):
    world.cloud.quirks = Quirks().flipped()
    rules = {"*.example.com/": "wild", "*.example.com/a": "api", "=*.example.com/a/": "any"}
    await publish(world, rules | {"*.example.com/a/b": "wild", "x.y.example.com/": "api"})
    paths = "/", "/a", "/a/", "/a/x", "/a/b/c"
    found = await lands(world, *(f"a.example.com{path}" for path in paths))
    assert found == ["wild", "api", "any", "api", "wild"]
    assert await lands(world, "x.y.example.com/", "z.y.example.com/") == ["api", "home"]
    assert await resync_writes(world) == []


@pytest.mark.parametrize(
    ("suffix", "paths"),
    [("example.com", MOST_WILDCARD_PATHS), ("a." * 100 + "x1", 1)],
    ids=["paths", "host"],
)
async def test_it_holds_for_the_most_paths_and_the_longest_hosts(world, suffix, paths):
    await publish(world, exact(f"*.{suffix}", paths, "wild"))
    found = await lands(world, f"a.{suffix}/wild0", f"a.{suffix}:80/wild0", f"a.b.{suffix}/wild0")
    assert found == ["wild", "wild", "home"]


async def test_what_ingress_gce_would_claim_matches_several_labels(world):
    rules, deep = {"*.example.com/": "wild"}, "a.b.example.com/"
    await publish(world, rules, cls=INTERNAL)
    path, before = only(world, "urlMaps")
    action = {"urlRewrite": {"hostRewrite": "inner.test"}}
    before["pathMatchers"][0]["pathRules"][0]["routeAction"] = action
    world.cloud.hand.edit(path, {"pathMatchers": before["pathMatchers"]})
    assert await lands(world, deep) == ["wild"]
    async with world.traffic("shop", "a.example.com/", every=1) as answers:
        await publish(world, rules)
        assert await lands(world, deep) == ["home"]
        await publish(world, rules, cls=INTERNAL)
        assert await lands(world, deep) == ["wild"]
    assert {answer.status for answer in answers} == {200}
    after = only(world, "urlMaps")[1]
    assert (after["id"], after["pathMatchers"]) == (before["id"], before["pathMatchers"])


async def test_a_guard_that_was_removed_by_hand_is_put_back(world):
    await publish(world, {"*.example.com/": "wild"})
    path, url_map = only(world, "urlMaps")
    del url_map["pathMatchers"][0]["routeRules"][0]
    world.cloud.hand.edit(path, {"pathMatchers": url_map["pathMatchers"]})
    await world.until_serves("shop", "wild", "a.b.example.com/")
    await world.until_serves("shop", "home", "a.b.example.com/", timeout=700)


async def test_acme_challenges_pass_the_redirect_by_the_same_rule(world):
    await world.apply(frontend_config("https", redirectToHttps={"enabled": True}))
    options = {"class_name": INTERNAL, "frontend_config": "https", "tls": ["not-yet"]}
    await world.apply(ingress("shop", {"*.example.com/": "wild", "/": "any"}, **options))
    await world.until_serves("shop", "wild", f"a.example.com{ACME}")
    await settle(world, 60)
    urls = f"a.b.example.com{ACME}", "a.b.example.com/", "a.example.com/"
    assert await lands(world, *urls) == ["any", 301, 301]
    assert await resync_writes(world) == []
