"""A valid certificate stays until its successor is good, and a withdrawn one goes."""

import asyncio

import pytest

from fakegce import errors, self_signed
from glbc.sim.objects import app, frontend_config, ingress, tls_secret
from tests.controllers.features.reading import PRE_SHARED, only
from tests.controllers.mistakes.stories import SETTLE, serve, told, under_traffic

HOST, OTHER = "shop.example.com", "blog.example.com"
URL = f"https://{HOST}/"


def shop(*secrets, hosts=(HOST,), **options):
    return ingress("shop", {f"{host}/": "web" for host in hosts}, tls=secrets, **options)


def upload(world, name, *hosts, **options):
    certificate, key = self_signed(*hosts, **options)
    body = {"certificate": certificate, "privateKey": key}
    world.cloud.hand.create(f"global/sslCertificates/{name}", body)


def served(world):
    return [
        link.rpartition("/")[2] for link in only(world, "targetHttpsProxies")[1]["sslCertificates"]
    ]


@pytest.mark.parametrize("secret", ["tls", "renamed"])
@pytest.mark.parametrize(
    ("host", "days", "said"), [(HOST, -1, "expired"), (OTHER, 90, f'is not for "{HOST}"')]
)
async def test_a_bad_certificate_does_not_replace_a_good_one(
    world, status, secret, host, days, said
):
    await serve(world, app("web"), tls_secret("tls", HOST), shop("tls"), url=URL)
    (good,) = served(world)
    bad = tls_secret(secret, pem=self_signed(host, days=days))
    answers = await under_traffic(world, bad, shop(secret), url=URL, seconds=700)
    assert {each.certificate for each in answers} == {good}
    assert await told(world) == ["InvalidCertificate"]
    await world.until_warned("shop", said, timeout=0)
    assert said in (await status(world)).causes[0].message

    await under_traffic(world, tls_secret(secret, HOST), url=URL)
    assert len(world.cloud.hand.resources("sslCertificates")) == 1 and served(world) != [good]
    assert (await status(world)).state == "ready"


async def test_a_successor_that_drops_one_host_serves_beside_the_old_until_the_host_goes(world):
    both = shop("tls", hosts=(HOST, OTHER))
    await serve(world, app("web"), tls_secret("tls", HOST, OTHER), both, url=URL)
    (old,) = served(world)
    await under_traffic(world, tls_secret("tls", HOST), url=URL)
    assert (await world.request("shop", f"https://{OTHER}/")).certificate == old
    await under_traffic(world, shop("tls"), url=URL)
    assert len(served(world)) == 1 and old not in served(world)


async def test_a_certificate_that_is_withdrawn_goes_although_its_host_stays(world):
    secrets = tls_secret("a", HOST), tls_secret("b", OTHER)
    await serve(world, app("web"), *secrets, shop("a", "b", hosts=(HOST, OTHER)), url=URL)
    await under_traffic(world, shop("a", hosts=(HOST, OTHER)), url=URL)
    assert len(served(world)) == 1 and await told(world) == []


async def test_a_pre_shared_certificate_stays_until_google_has_issued_its_successor(world):
    upload(world, "mine", HOST)
    managed = {"type": "MANAGED", "managed": {"domains": [HOST]}}
    world.cloud.hand.create("global/sslCertificates/managed", managed)
    await serve(world, app("web"), shop(annotations={PRE_SHARED: "mine"}), url=URL)
    answers = await under_traffic(world, shop(annotations={PRE_SHARED: "managed"}), url=URL)
    assert {each.certificate for each in answers} == {"mine"}
    assert served(world) == ["mine", "managed"]


@pytest.mark.parametrize(("host", "days"), [(HOST, -1), (OTHER, 90)], ids=["expired", "wrong host"])
def test_plan_finds_a_bad_certificate(plan, host, days):
    listed = shop("tls")
    listed["spec"]["tls"][0]["hosts"] = [HOST]
    code, report = plan(app("web"), tls_secret("tls", pem=self_signed(host, days=days)), listed)
    assert code == 1 and "clients will refuse it" in report["text"]


async def test_a_tls_entry_without_a_secret_is_allowed_and_pins_nothing(world, plan, status):
    def naming(name):
        manifest = shop(annotations={PRE_SHARED: name} if name else {})
        manifest["spec"]["tls"] = [{"hosts": [HOST]}]
        return manifest

    for name in ("old", "new"):
        upload(world, name, HOST)
    await serve(world, app("web"), naming("old"), url=URL)
    await under_traffic(world, naming("new"), url=URL)
    assert served(world) == ["new"] and await told(world) == []
    assert (await status(world)).state == "ready" and plan(app("web"), naming("new"))[0] == 0
    await under_traffic(world, naming(None), url=URL)
    assert not world.cloud.hand.resources("targetHttpsProxies")


async def test_an_old_certificate_that_another_proxy_uses_waits_in_silence(world, status):
    await serve(world, app("web"), tls_secret("tls", HOST), shop("tls"), url=URL)
    (old,) = served(world)
    in_use = errors.ApiError(400, "resourceInUseByAnotherResource", "An SSL proxy uses it.")
    with world.cloud.faults.fail(in_use, times=None, method="delete", path=f"*/{old}"):
        await under_traffic(world, tls_secret("tls", HOST), url=URL, seconds=1000)
        assert await told(world) == [] and (await status(world)).state == "ready"
    await world.until(lambda: len(world.cloud.hand.resources("sslCertificates")) == 1)


@pytest.mark.parametrize("secrets", [["tls"], []], ids=["awaited", "no TLS at all"])
async def test_a_redirect_to_no_certificate_stays_and_says_that_the_site_is_down(
    world, plan, secrets
):
    config = frontend_config("fc", redirectToHttps={"enabled": True})
    manifests = app("web"), config, shop(*secrets, frontend_config="fc")
    await world.apply(*manifests)
    await asyncio.sleep(SETTLE)
    assert (await world.request("shop", f"{HOST}/")).status == 301
    (warning,) = await world.warnings("shop")
    assert "redirects to HTTPS" in warning["message"] and "site is down" in warning["message"]
    code, report = plan(*manifests)
    assert code == 1 and "site is down" in report["text"]


async def test_a_certificate_for_a_name_under_a_wildcard_rule_stays_too(world):
    wildcard = shop("tls", hosts=["*.example.com"])
    await serve(world, app("web"), tls_secret("tls", HOST), wildcard, url=URL)
    (good,) = served(world)
    answers = await under_traffic(world, tls_secret("tls", "other.example.org"), url=URL)
    assert {each.certificate for each in answers} == {good}
