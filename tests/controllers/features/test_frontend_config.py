"""FrontendConfig: the redirect to HTTPS and the SSL policy."""

import asyncio

import pytest

from fakegce import uniform
from glbc.sim.objects import app, frontend_config, ingress, tls_secret
from tests.controllers.features.reading import (
    GLOBAL,
    REGION,
    annotations,
    failures,
    last,
    only,
    resync_writes,
    settle,
)

HTTPS = "https://example.com/"
SCOPES = [("gce", GLOBAL), ("gce-internal", REGION), ("gce-regional-external", REGION)]
CERTIFICATE = tls_secret("cert")


async def configure(world, cls="gce", **spec):
    shop = ingress("shop", default="web", tls=["cert"], frontend_config="fc", cls=cls)
    await world.apply(app("web"), CERTIFICATE, frontend_config("fc", **spec), shop)
    await settle(world)


def policy(world):
    return last(only(world, "targetHttpsProxies")[1].get("sslPolicy", ""))


async def test_the_redirect_answers_with_each_response_code(world):
    codes = {"FOUND": 302, "SEE_OTHER": 303, "TEMPORARY_REDIRECT": 307, "PERMANENT_REDIRECT": 308}
    for name, status in (codes | {"": 301}).items():
        await configure(world, redirectToHttps={"enabled": True, "responseCodeName": name})
        answer = await world.request("shop", "example.com/cart")
        assert (answer.status, answer.location) == (status, "https://example.com/cart")
    assert await resync_writes(world) == []


@pytest.mark.parametrize("cls", [cls for cls, _ in SCOPES])
async def test_turning_the_redirect_off_serves_http_again_and_removes_its_map(world, cls):
    await configure(world, cls, redirectToHttps={"enabled": True})
    assert (await world.request("shop", "example.com/")).status == 301
    async with world.traffic("shop", HTTPS) as answers:
        await configure(world, cls, redirectToHttps={"enabled": False})
    assert not failures(answers)
    assert (await world.request("shop")).status == 200
    assert len(world.cloud.hand.resources("urlMaps")) == 1
    assert "ingress.kubernetes.io/redirect-url-map" not in await annotations(world, "shop")


@pytest.mark.parametrize(("cls", "scope"), SCOPES)
async def test_the_ssl_policy_is_set_changed_and_reverted(world, cls, scope):
    for name in ("modern", "strict"):
        world.cloud.hand.create(f"{scope}/sslPolicies/{name}")
        await configure(world, cls, sslPolicy=name)
        assert policy(world) == name
    await configure(world, cls)
    assert policy(world) == ""
    assert await resync_writes(world) == []
    assert await world.warnings("shop") == []


async def test_adding_tls_with_a_redirect_never_redirects_to_a_closed_port(world):
    await world.apply(app("web"), ingress("shop", default="web"))
    await settle(world)
    world.cloud.latency = uniform(2)
    async with (
        world.traffic("shop", "example.com/") as plain,
        world.traffic("shop", HTTPS) as secure,
    ):
        await configure(world, redirectToHttps={"enabled": True})
    pairs = {(http.status, https.status) for http, https in zip(plain, secure, strict=False)}
    assert (301, 200) in pairs
    assert (301, 0) not in pairs


async def test_an_ssl_policy_set_by_hand_survives_until_the_config_clears_it(world):
    link = world.cloud.hand.create("global/sslPolicies/manual")["selfLink"]
    await configure(world)
    world.cloud.hand.call(only(world, "targetHttpsProxies")[0], "setSslPolicy", {"sslPolicy": link})
    assert await resync_writes(world) == []
    await configure(world, sslPolicy="")
    assert policy(world) == ""


async def test_https_does_not_start_without_the_ssl_policy_that_it_asks_for(world):
    await world.apply(app("web"), CERTIFICATE, frontend_config("fc", sslPolicy="strict"))
    await world.apply(ingress("shop", default="web", tls=["cert"], frontend_config="fc"))
    await world.until_warned("shop", "strict")
    await world.until_serves("shop", "web")
    assert (await world.request("shop", HTTPS)).status == 0
    world.cloud.hand.create("global/sslPolicies/strict")
    await world.until_serves("shop", "web", HTTPS)


@pytest.mark.parametrize("fault", ["deleted", "invalid"])
async def test_an_unusable_config_leaves_the_redirect_and_the_policy_in_place(world, fault):
    world.cloud.hand.create("global/sslPolicies/strict")
    await configure(world, sslPolicy="strict", redirectToHttps={"enabled": True})
    world.cloud.calls.clear()
    if fault == "deleted":
        await world.delete("FrontendConfig", "fc")
    else:
        await world.apply(frontend_config("fc", redirectToHttps={"enabled": "yes"}))
    await world.until_warned("shop", "InvalidFrontendConfig")
    await asyncio.sleep(650)
    assert world.cloud.writes == []
    assert (await world.request("shop", "example.com/")).status == 301
