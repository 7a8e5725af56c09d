"""A regional load balancer matches the port as part of the host, and gRPC clients send it."""

import pytest

from glbc.sim.objects import app, frontend_config, ingress, tls_secret
from tests.controllers.features.reading import only, resync_writes, settle

RULES = {"a.test/": "web", "*.b.test/": "web"}


async def publish(world, rules=RULES, **options):
    await world.apply(app("web"), app("rest"), ingress("shop", rules, default="rest", **options))
    await world.until_serves("shop", "web", "a.test/")
    await settle(world, 60)


async def lands(world, *hosts):
    return [(await world.request("shop", f"{host}/")).pod.partition("-")[0] for host in hosts]


@pytest.mark.parametrize(
    "options",
    [{"cls": "glbc-internal"}, {"cls": "glbc-regional-external"}, {"class_name": "gce-internal"}],
)
async def test_a_host_matches_with_port_80_or_443(world, options):
    await publish(world, **options)
    assert await lands(world, "a.test:80", "a.test:443", "x.b.test:443") == ["web"] * 3
    assert await lands(world, "a.test:8080", "y.x.b.test:443") == ["rest"] * 2
    assert await resync_writes(world) == []


async def test_ports_that_are_missing_are_added(world):
    await publish(world, {"a.test/": "web"}, cls="glbc-internal")
    path, url_map = only(world, "urlMaps")
    world.cloud.hand.edit(path, {"hostRules": [url_map["hostRules"][0] | {"hosts": ["a.test"]}]})
    await world.until_serves("shop", "rest", "a.test:443/")
    await world.until_serves("shop", "web", "a.test:443/", 700)


async def test_a_challenge_passes_the_redirect_with_a_port_too(world):
    challenge = "/.well-known/acme-challenge/token"
    config = frontend_config("secure", redirectToHttps={"enabled": True})
    await world.apply(app("web"), app("solver"), config)
    rules = {"a.test/": "web", f"=a.test{challenge}": "solver"}
    await world.apply(
        ingress("shop", rules, cls="glbc-internal", tls=["tls"], frontend_config="secure")
    )
    await world.until_serves("shop", "solver", f"a.test:80{challenge}")
    await world.apply(tls_secret("tls", "a.test"))
    await world.until_serves("shop", "web", "https://a.test:443/")


async def test_a_map_that_ingress_gce_would_claim_has_the_hosts_that_it_writes(world):
    await publish(world, class_name="gce-internal")
    await publish(world, cls="gce-internal")
    rules = only(world, "urlMaps")[1]["hostRules"]
    assert sorted(rule["hosts"] for rule in rules) == [["*.b.test"], ["a.test"]]
    assert await lands(world, "a.test", "a.test:443") == ["web", "rest"]
