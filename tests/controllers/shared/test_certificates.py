"""TLS through Certificate Manager."""

import asyncio

import pytest

from fakegce import self_signed
from glbc.sim.objects import app, shared_class, tls_secret
from tests.controllers.core.watching import at_rest, paths
from tests.controllers.shared.teams import (
    BOTH,
    bring,
    certificate,
    join,
    member,
    restart,
    said,
    until_certified,
    warned,
    who,
)


@BOTH
@pytest.mark.parametrize("names", [["orders.test"], ["orders.test", "more.test"]])
async def test_a_renewal_fails_no_handshake_and_leaves_one_certificate(world, type, names):
    await world.apply(shared_class("public", type=type))
    await join(world, "orders/web", "orders.test", tls=True)
    before, renewed = len(paths(world, "certificates")), self_signed(*names)
    async with world.traffic("orders/web", "https://orders.test/", every=0.5) as answers:
        await world.apply(tls_secret("orders/web", pem=renewed))
        await until_certified(world, "orders/web", "orders.test", renewed)
        await world.until(lambda: len(paths(world, "certificates")) == before, 700)
    assert {each.status for each in answers} == {200}
    assert await warned(world) == {}


@BOTH
@pytest.mark.parametrize("mistake", ["expired", "other host", "deleted", "garbage"])
async def test_a_bad_secret_replaces_no_good_certificate(world, type, mistake):
    await world.apply(shared_class("public", type=type))
    await join(world, "orders/web", "orders.test", tls=True)
    await join(world, "billing/web", "billing.test", tls=True)
    good = await certificate(world, "orders/web", "orders.test")
    pems = {
        "expired": self_signed("orders.test", days=-1),
        "other host": self_signed("billing.test"),
        "garbage": ("not a certificate", "nor a key"),
    }
    if mistake in pems:
        await world.apply(tls_secret("orders/web", pem=pems[mistake]))
    else:
        await world.delete("Secret", "orders/web")
    await restart(world)
    await asyncio.sleep(700)
    assert await warned(world) == {"orders/web": {"InvalidCertificate"}}
    assert await certificate(world, "orders/web", "orders.test") == good


async def test_one_wildcard_certificate_serves_hundreds_of_hosts(world):
    hosts = [f"h{n}.shop.test" for n in range(230)]
    await world.apply(shared_class("public"), app("ci/web"), tls_secret("ci/all", "*.shop.test"))
    rules = {f"{host}/": "web" for host in hosts}
    await world.apply(member("ci/web", rules, tls={"all": ["*.shop.test"]}))
    await world.until(lambda: len(paths(world, "certificateMapEntries")) == 230, 900)
    await at_rest(world, 60)
    assert {await who(world, "ci/web", f"https://{host}/") for host in hosts} == {"ci/web"}
    assert len(paths(world, "certificates")) == 3
    assert await warned(world) == {}


@BOTH
async def test_a_namespace_supplies_no_certificate_for_anothers_host(world, type):
    await world.apply(shared_class("public", type=type))
    await join(world, "orders/web", "orders.test", tls=True)
    theirs = await certificate(world, "orders/web", "orders.test")
    await world.apply(app("ci/web"), tls_secret("ci/web", "ci.test", "orders.test"))
    await world.apply(
        member("ci/web", {"ci.test/": "web"}, tls={"web": ["ci.test", "orders.test"]})
    )
    await asyncio.sleep(60)
    assert await warned(world) == {"ci/web": {"InvalidCertificate"}}
    assert await certificate(world, "orders/web", "orders.test") == theirs
    unknown = await certificate(world, "orders/web", "unknown.test")
    assert unknown is None or unknown["sanDnsnames"] == ["default.glbc.invalid"]


@BOTH
async def test_the_class_certificates_serve_hosts_that_bring_none(world, type):
    region = world.site.region if type != "GlobalExternal" else ""
    world.cloud.hand.add_certificate("made-elsewhere", "other.test", region=region)
    default = {"namespace": "platform", "name": "wildcard"}
    await world.apply(tls_secret("platform/wildcard", "*.shop.test"), app("orders/web"))
    spec = {"defaultCertificate": default, "certificates": ["made-elsewhere"]}
    await world.apply(shared_class("public", type=type, hsts={"maxAge": 60}, **spec))
    hosts = ["a.shop.test", "other.test"]
    await world.apply(member("orders/web", {f"{host}/": "web" for host in hosts}, tls={"": hosts}))
    for host, name in zip(hosts, ("*.shop.test", "other.test"), strict=True):
        answer = await world.until_serves("orders/web", "orders/web", f"https://{host}/")
        assert answer.response_headers["strict-transport-security"] == "max-age=60"
        assert (await certificate(world, "orders/web", host))["sanDnsnames"] == [name]
    assert await warned(world) == {}

    await world.delete("LoadBalancerConfig", "public")
    await restart(world)
    renewed = self_signed("*.shop.test")
    await world.apply(tls_secret("platform/wildcard", pem=renewed))
    await until_certified(world, "orders/web", "a.shop.test", renewed)
    assert await who(world, "orders/web", "https://other.test/") == "orders/web"

    await world.delete("Ingress", "orders/web")
    await world.delete("IngressClass", "public")
    await world.until(lambda: [e.split("/")[-1] for e in world.leftovers()] == ["made-elsewhere"])


async def test_with_the_api_off_plain_hosts_serve_and_the_warning_gives_the_command(world):
    world.cloud.certificate_manager.enabled = False
    await world.apply(
        shared_class("public"), app("orders/web"), tls_secret("orders/web", "orders.test")
    )
    await world.apply(member("orders/web", {"orders.test/": "web"}, tls=["web"]))
    await join(world, "billing/web", "billing.test")
    await world.until_warned(
        "orders/web", "gcloud services enable certificatemanager.googleapis.com"
    )
    assert await world.warnings("billing/web") == []
    world.cloud.certificate_manager.enabled = True
    await world.until_serves("orders/web", "orders/web", "https://orders.test/")


async def test_an_outage_of_certificate_manager_at_start_removes_nothing(world):
    await world.apply(shared_class("public", type="RegionalExternal"))
    await join(world, "orders/web", "orders.test", tls=True)
    await at_rest(world)
    writes = len(world.cloud.writes)
    world.cloud.iam.deny("certificatemanager.*")
    await restart(world)
    await world.until_warned("orders/web", "roles/certificatemanager.owner")
    assert world.cloud.writes[writes:] == []


async def test_a_live_site_is_redirected_only_once_its_certificate_serves(world):
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "orders.test")
    await world.apply(member("orders/web", {"orders.test/": "web"}, tls={"web": ["orders.test"]}))
    await asyncio.sleep(120)
    assert await who(world, "orders/web", "orders.test/") == "orders/web"
    await world.apply(tls_secret("orders/web", "orders.test"))
    await world.until_serves("orders/web", 308, "orders.test/")
    assert await who(world, "orders/web", "https://orders.test/") == "orders/web"


async def test_while_a_secret_is_awaited_only_challenges_pass_the_redirect(world):
    token = "orders.test/.well-known/acme-challenge/token"
    await world.apply(shared_class("public"), app("orders/web"), app("orders/solver"))
    rules = {"orders.test/": "web", f"={token}": "solver"}
    await world.apply(member("orders/web", rules, tls={"web": ["orders.test"]}))
    await world.until_serves("orders/web", "orders/solver", token)
    assert await who(world, "orders/web", f"{token}2") == 308


async def test_synced_waits_for_the_certificate_to_serve(world):
    await world.apply(
        shared_class("public"), app("orders/web"), tls_secret("orders/web", "orders.test")
    )
    await world.apply(member("orders/web", {"orders.test/": "web"}, tls=["web"]))

    async def synced():
        return "Synced" in [each["reason"] for each in await world.events("orders/web")]

    await world.until(synced)
    assert await who(world, "orders/web", "https://orders.test/") == "orders/web"


async def test_a_regional_load_balancer_takes_99_certificates(world):
    await world.apply(shared_class("public", type="RegionalExternal"), app("ci/web"))
    await world.apply(tls_secret(f"ci/s{n}", f"h{n}.test") for n in range(99))
    rules, tls = {f"h{n}.test/": "web" for n in range(99)}, [f"s{n}" for n in range(99)]
    await world.apply(member("ci/web", rules, tls=tls))
    await world.until(lambda: len(paths(world, "certificates")) == 100)
    await world.apply(app("billing/web"), tls_secret("billing/web", "a.test"))
    await world.apply(member("billing/web", {"a.test/": "web"}, tls=["web"]))
    assert await warned(world) == {"billing/web": {"TooManyCertificates"}}
    assert (await certificate(world, "ci/web", "h98.test"))["sanDnsnames"] == ["h98.test"]


@BOTH
async def test_the_secret_that_is_not_served_for_a_host_is_reported(world, type):
    grants = [{"host": "api.test", "namespaces": ["orders", "billing"]}]
    await world.apply(shared_class("public", type=type, hosts=grants))
    await join(world, "orders/web", "api.test", "/orders", tls=True)
    await join(world, "billing/web", "api.test", "/billing", tls=True)
    assert (await warned(world)).keys() == {"billing/web"}


@BOTH
async def test_the_second_secret_of_a_host_takes_over_with_no_failed_handshake(world, type):
    grants = [{"host": "api.test", "namespaces": ["orders", "billing"]}]
    await world.apply(shared_class("public", type=type, hosts=grants))
    await join(world, "orders/web", "api.test", "/orders", tls=True)
    await join(world, "billing/web", "api.test", "/billing", tls=True)
    await at_rest(world, 30)
    async with world.traffic("billing/web", "https://api.test/billing", every=0.5) as answers:
        await world.delete("Ingress", "orders/web")
        await asyncio.sleep(120)
    assert {each.status for each in answers} == {200}


@BOTH
async def test_a_host_that_is_granted_away_gets_its_new_owners_certificate(world, type):
    await world.apply(shared_class("public", type=type))
    await join(world, "orders/web", "shop.test", tls=True)
    pem = await bring(world, "billing/web", "shop.test", "shop.test")
    grants = [{"host": "shop.test", "namespaces": ["billing"]}]
    await world.apply(shared_class("public", type=type, hosts=grants))
    await world.until_serves("billing/web", "billing/web", "https://shop.test/")
    await until_certified(world, "billing/web", "shop.test", pem)
    await asyncio.sleep(800)
    assert len(paths(world, "certificates")) == (1 if type == "GlobalExternal" else 2)


@BOTH
async def test_a_wildcard_host_with_a_wildcard_certificate(world, type):
    grants = [{"host": "*.preview.test", "namespaces": ["ci"]}]
    await world.apply(shared_class("public", type=type, hosts=grants))
    await join(world, "ci/web", "*.preview.test", tls=True)
    await join(world, "ci/one", "one.preview.test")
    assert (
        await who(world, "ci/web", "https://a.preview.test:443/", sni="a.preview.test") == "ci/web"
    )
    assert await who(world, "ci/web", "a.preview.test/") == 308
    assert await who(world, "ci/web", "https://one.preview.test/") == "ci/one"
    assert await warned(world) == {}


@BOTH
async def test_renaming_an_ingress_with_tls_drops_no_request(world, type):
    await world.apply(shared_class("public", type=type))
    await join(world, "orders/web", "orders.test", tls=True)
    await at_rest(world, 30)
    async with world.traffic("orders/web", "https://orders.test/", every=0.25) as answers:
        rules, tls = {"orders.test/": "web"}, {"web": ["orders.test"]}
        await world.apply(member("orders/new", rules, tls=tls))
        await asyncio.sleep(30)
        await world.delete("Ingress", "orders/web")
        await asyncio.sleep(120)
    assert {each.status for each in answers} == {200}


async def test_changing_the_secrets_name_fails_no_handshake(world):
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "orders.test", tls=True)
    await at_rest(world, 30)
    async with world.traffic("orders/web", "https://orders.test/", every=0.5) as answers:
        await world.apply(
            member("orders/web", {"orders.test/": "web"}, tls={"new": ["orders.test"]})
        )
        await asyncio.sleep(60)
        await world.apply(tls_secret("orders/new", "orders.test"))
        await asyncio.sleep(120)
    assert {each.status for each in answers} == {200}


@BOTH
async def test_dropping_tls_leaves_no_certificate(world, type):
    await world.apply(shared_class("public", type=type))
    await join(world, "orders/web", "orders.test", tls=True)
    await world.apply(member("orders/web", {"orders.test/": "web"}))
    await world.until_serves("orders/web", "orders/web", "orders.test/")
    await asyncio.sleep(800)
    assert not paths(world, "certificates") and not paths(world, "targetHttpsProxies")


async def test_a_class_that_never_had_certificate_manager_leaves_nothing(world):
    world.cloud.iam.deny("certificatemanager.*")
    await world.apply(shared_class("public"), app("orders/web"))
    await world.apply(tls_secret("orders/web", "orders.test"))
    await world.apply(member("orders/web", {"orders.test/": "web"}, tls=["web"]))
    await world.until_warned("orders/web", "roles/certificatemanager.owner")
    await world.delete("Ingress", "orders/web")
    await world.delete("IngressClass", "public")
    await asyncio.sleep(1500)
    assert world.leftovers() == []


async def test_a_missing_class_certificate_is_told_to_the_member(world):
    await world.apply(shared_class("public", certificates=["missing"]), app("orders/web"))
    await world.apply(member("orders/web", {"orders.test/": "web"}, tls={"": ["orders.test"]}))
    await asyncio.sleep(700)
    got = [await who(world, "orders/web", f"{s}orders.test/") for s in ("", "https://")]
    assert await world.warnings("orders/web"), (got, await said(world, "orders/web"))
