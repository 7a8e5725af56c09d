"""Where requests land, and what becomes of a path that cannot be served."""

import asyncio

import pytest

from fakegce import errors
from glbc.sim.objects import app, deployment, ingress, manifest, service
from glbc.sim.world import DEFAULT_BACKEND
from tests.controllers.core.watching import at_rest, paths, serving


async def landing(world, url):
    """The app that answers, or the status if it is not a 200."""
    answer = await world.request("shop", url)
    return answer.pod.partition("-")[0] if answer.status == 200 else answer.status


async def until_404_backend(world, url, timeout=None):
    async def there():
        return (await world.request("shop", url)).pod in world.pods(DEFAULT_BACKEND)

    await world.until(there, timeout)


TABLES = {
    "prefix by whole elements": (
        [{"/aaa/bbb": "a", "/ccc/": "b"}],
        {"/aaa/bbb": "a", "/aaa/bbb/": "a", "/aaa/bbb/c": "a", "/ccc": "b", "/ccc/d": "b"}
        | {"/aaa/bbbxyz": 404, "/aaa": 404, "/AAA/bbb": 404, "/cccc": 404},
    ),
    "longest prefix": (
        [{"/aaa": "b", "/": "a", "/aaa/bbb": "c"}],
        {"/": "a", "/ccc": "a", "/aaa/ccc": "b", "/aaa/bbb": "c", "/aaa/bbb/ccc?x=1": "c"},
    ),
    "exact": (
        [{"=/foo": "a", "=/bar/": "b", "=/": "c"}],
        {"/foo": "a", "/foo/": 404, "/foo/x": 404, "/bar/": "b", "/bar": 404, "/": "c", "/x": 404},
    ),
    "exact then prefix": (
        [{"=/foo": "a", "/foo": "b"}],
        {"/foo": "a", "/foo/": "b", "/foo/x": "b"},
    ),
    "prefix then exact": (
        [{"/foo": "b", "=/foo": "a"}],
        {"/foo": "a", "/foo/": "b", "/foo/x": "b"},
    ),
    "exact with a slash over prefix": (
        [{"=/foo/": "a", "/foo": "b", "=/": "c", "/": "b"}],
        {"/foo/": "a", "/foo": "b", "/foo/x": "b", "/": "c", "/x": "b"},
    ),
    "implementation specific": (
        [{"~/foo/*": "a", "~/bar": "b", "~any.test": "c"}],
        {"/foo/x": "a", "/foo/": "a", "/foo": 404, "/bar": "b", "/bar/x": 404, "any.test/x/y": "c"},
    ),
    "hosts": (
        [{"/": "a", "*.foo.com/": "b", "www.foo.com/": "c"}],
        {"www.foo.com/": "c", "bar.foo.com/": "b", "foo.com/": "a", "other.org/": "a", "/": "a"},
    ),
    "the wildcard of google matches several labels": (
        [{"*.foo.com/": "a"}],
        {"baz.bar.foo.com/": "a", "foo.com/": 404},
    ),
    "a repeated host": (
        [{"x.test/a": "a", "=x.test/c": "c"}, {"y.test/": "c"}, {"x.test/b": "b", "x.test/c": "a"}],
        {"x.test/a": "a", "x.test/b": "b", "x.test/c": "c", "x.test/c/d": "a", "x.test/": 404},
    ),
    "a repeated empty host": ([{"/a": "a"}, {"/b": "b"}], {"/a": "a", "any.test/b": "b"}),
}


@pytest.mark.parametrize("table", TABLES)
async def test_requests_land_where_kubernetes_says(world, table):
    rules, expected = TABLES[table]
    await world.apply(app("a"), app("b"), app("c"), ingress("shop", *rules))
    await at_rest(world)
    assert {url: await landing(world, url) for url in expected} == expected
    assert not await world.warnings("shop")


async def test_the_default_backend_takes_what_no_rule_matches(world):
    await world.apply(app("a"), app("b"), ingress("shop", {"x.test/a": "a"}, default="b"))
    await at_rest(world)
    urls = ("x.test/a", "x.test/other", "y.test/a", "/")
    assert [await landing(world, url) for url in urls] == ["a", "b", "b", "b"]


async def test_removed_paths_and_hosts_stop_matching(any_world):
    world = any_world
    await world.apply(app("a"), app("b"))
    await world.apply(ingress("shop", {"x.test/": "a", "/old": "a"}, default="b"))
    await world.until_serves("shop", "a", "/old")
    await world.apply(ingress("shop", default="b"))
    await world.until_serves("shop", "b", "/old", timeout=10)
    assert await landing(world, "x.test/") == "b"


EXTERNAL = manifest(
    "v1",
    "Service",
    "api",
    spec={"type": "ExternalName", "externalName": "example.com", "ports": [{"port": 80}]},
)
BAD_SERVICES = {
    "missing": [],
    "another port": [service("api", port=81)],
    "udp": [service("api", ports=[{"port": 80, "protocol": "UDP"}])],
    "external name": [EXTERNAL],
    "unreadable annotation": [service("api", annotations={"cloud.google.com/app-protocols": "{"})],
    "missing config": [service("api", backend_config="none")],
}


@pytest.mark.parametrize("cause", BAD_SERVICES)
async def test_a_bad_path_answers_404_is_named_and_heals(world, cause):
    await world.apply(app("web"), deployment("api"), BAD_SERVICES[cause])
    await world.apply(ingress("shop", {"/": "web", "/private": "api"}))
    await world.until_serves("shop", "web", timeout=5)
    for url in ("/private", "/private/x"):
        await until_404_backend(world, url, timeout=5)
    await world.until_warned("shop", "/private", timeout=5)

    await world.apply(service("api"))
    await world.until_serves("shop", "api", "/private", timeout=5)


@pytest.mark.parametrize("where", ["reply", "operation"])
@pytest.mark.parametrize("collection", ["healthChecks", "networkEndpointGroups", "backendServices"])
async def test_a_path_whose_backend_the_cloud_refuses_is_treated_alike(world, collection, where):
    match = {"collection": collection, "method": "insert", "path": "*-api-*"}
    with world.cloud.faults.fail(errors.quota_exceeded(), where=where, times=None, **match):
        await world.apply(app("web"), app("api"), ingress("shop", {"/": "web", "/private": "api"}))
        await world.until_serves("shop", "web", timeout=5)
        await until_404_backend(world, "/private/x", timeout=5)
        await world.until_warned("shop", "Quota", timeout=5)
        await world.until_warned("shop", "/private", timeout=5)
    await world.until_serves("shop", "api", "/private")


async def test_a_resource_backend_is_a_bad_path(world):
    shop = ingress("shop", {"/": "web", "/static": "web"})
    bucket = {"resource": {"apiGroup": "example.com", "kind": "Bucket", "name": "files"}}
    shop["spec"]["rules"][0]["http"]["paths"][1]["backend"] = bucket
    await world.apply(app("web"), shop)
    await world.until_serves("shop", "web")
    await until_404_backend(world, "/static/x", timeout=5)
    await world.until_warned("shop", "/static")


async def test_a_pattern_that_google_cannot_express_holds_up_nothing(world):
    await world.apply(app("web"), app("api"), ingress("shop", {"/": "web", "~/api*": "api"}))
    await world.until_serves("shop", "web")
    await until_404_backend(world, "/api/x", timeout=5)
    await world.until_warned("shop", "/api*")


async def test_a_bad_default_backend_answers_404_beside_the_rules(world):
    await world.apply(app("web"), ingress("shop", {"/web": "web"}, default="gone"))
    await world.until_serves("shop", "web", "/web")
    await until_404_backend(world, "/", timeout=5)
    await world.until_warned("shop", "defaultBackend")


async def test_edits_apply_while_another_path_is_bad(any_world):
    world = any_world
    await world.apply(app("web"), app("api"), ingress("shop", {"/": "web", "/bad": "gone"}))
    await world.until_serves("shop", "web")
    await world.apply(ingress("shop", {"/": "web", "/bad": "gone", "/api": "api"}))
    await world.until_serves("shop", "api", "/api", timeout=60)


async def test_a_path_whose_service_vanishes_never_falls_through(any_world):
    world = any_world
    await world.apply(app("web"), app("api"), ingress("shop", {"/api": "api"}, default="web"))
    await world.until_serves("shop", "api", "/api")
    async with world.traffic("shop", "/api", every=0.5) as answers:
        await world.delete("Service", "api")
        await until_404_backend(world, "/api", timeout=60)
        await asyncio.sleep(100)
        await world.apply(service("api"))
        await world.until_serves("shop", "api", "/api", timeout=60)
    assert not {answer.pod for answer in answers} & set(world.pods("web"))


async def test_a_bad_path_added_to_a_live_ingress_stops_falling_through(any_world):
    world = any_world
    await serving(world, "shop")
    await world.apply(ingress("shop", {"/private": "gone"}, default="shop"))
    await until_404_backend(world, "/private", timeout=60)


async def test_an_empty_backend_stands_in_for_a_missing_404_service(make_world):
    world = await make_world(default_backend=False)
    await world.start_controller()
    await world.apply(app("web"), ingress("shop", {"/web": "web", "/web/bad": "gone"}))
    await world.until_serves("shop", "web", "/web", timeout=5)
    assert [await landing(world, url) for url in ("/", "/web/bad")] == [502, 502]

    await world.apply(service(DEFAULT_BACKEND), deployment(DEFAULT_BACKEND, paths={"/": 404}))
    await until_404_backend(world, "/", timeout=10)
    await world.until(lambda: not paths(world, "backendServices", "no-backend"), timeout=120)


async def test_losing_the_404_service_holds_up_nothing(any_world):
    world = any_world
    await world.apply(app("web"), app("api"), ingress("shop", {"/web": "web"}))
    await world.until_serves("shop", "web", "/web")
    await world.delete("Service", DEFAULT_BACKEND)
    await world.apply(ingress("shop", {"/web": "web", "/api": "api"}))
    await world.until_serves("shop", "api", "/api", timeout=60)
    await world.until(lambda: not paths(world, "instanceGroups"), timeout=200)
    await world.delete("Ingress", "shop")
    await world.until_empty(timeout=120)


async def test_a_404_backend_that_the_cloud_refuses_holds_up_nothing(world):
    world.cloud.faults.fail(errors.internal(), times=None, method="insert", path="*/k8s-be-*")
    await world.apply(app("web"), ingress("shop", {"/web": "web"}))
    await world.until_serves("shop", "web", "/web", timeout=10)


async def test_a_flag_names_the_404_service(make_world):
    world = await make_world()
    await world.start_controller("--default-backend-service=default/sorry")
    await world.apply(app("web"), app("sorry"), ingress("shop", {"/web": "web"}))
    await world.until_serves("shop", "sorry", "/other")


@pytest.mark.parametrize(
    ("route", "url"),
    [
        ("/café", "/caf%C3%A9"),
        ("/admin/*", "/admin/x"),
        ("~/admin/.*", "/admin/x"),
        ("~/admin(/|$)(.*)", "/admin"),
        ("~/admin/*/edit", "/admin/1/edit"),
    ],
)
async def test_a_path_that_google_cannot_express_does_not_fall_through(world, route, url):
    await world.apply(app("web"), app("api"), ingress("shop", {"/": "web", route: "api"}))
    await world.until_serves("shop", "web")
    await world.until_serves("shop", 404, url)
    await world.until_warned("shop", "cannot be served")
