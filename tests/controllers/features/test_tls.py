"""Certificates from Secrets and pre-shared ones, their renewal, and cert-manager's flow."""

import asyncio
import base64
import gc
import json
import logging

import pytest

from fakegce import Delays, errors, self_signed
from glbc.model.inputs.objects import Secret
from glbc.sim.objects import (
    app,
    backend_config,
    deployment,
    frontend_config,
    ingress,
    secret,
    service,
    tls_secret,
)
from tests.controllers.features.reading import (
    ALLOW_HTTP,
    PRE_SHARED,
    annotations,
    failures,
    last,
    only,
    resync_writes,
    settle,
)

HTTPS = "https://a.example.com/"
ACME = "a.example.com/.well-known/acme-challenge/token"


def shop(*tls, **options):
    return ingress("shop", default="web", tls=tls, **options)


def share(world, name, host):
    certificate, key = self_signed(host)
    body = {"certificate": certificate, "privateKey": key}
    world.cloud.hand.create(f"global/sslCertificates/{name}", body)


def listed(world):
    return [last(link) for link in only(world, "targetHttpsProxies")[1]["sslCertificates"]]


async def presented(world, url=HTTPS, **options):
    """The PEM certificate that a client is shown."""
    name = (await world.request("shop", url, **options)).certificate
    return name and world.cloud.hand.get(f"global/sslCertificates/{name}")["certificate"]


async def until_presents(world, pem, timeout=None):
    async def shown():
        return await presented(world) == pem[0]

    await world.until(shown, timeout)


async def test_sni_chooses_the_certificate_and_the_first_is_the_fallback(world):
    a, b = self_signed("a.example.com"), self_signed("b.example.com")
    await world.apply(app("web"), tls_secret("a", pem=a), tls_secret("b", pem=b), shop("a", "b"))
    await world.until_serves("shop", "web", HTTPS)
    await settle(world)
    assert await presented(world, "https://b.example.com/") == b[0]
    assert await presented(world, "https://other.example.com/") == a[0]

    await world.apply(shop("b", "a"))
    await settle(world)
    assert await presented(world, "https://other.example.com/") == b[0]
    assert await resync_writes(world) == []


async def test_pre_shared_certificates_come_first_and_are_never_deleted(world):
    share(world, "one", "one.example.com")
    share(world, "two", "two.example.com")
    pem = self_signed("a.example.com")
    await world.apply(app("web"), tls_secret("a", pem=pem), tls_secret("copy", pem=pem))
    await world.apply(shop("a", "copy", annotations={PRE_SHARED: " two, ,one"}))
    await settle(world)
    two, one, uploaded = listed(world)
    assert (two, one) == ("two", "one")
    shown = await annotations(world, "shop")
    assert shown["ingress.kubernetes.io/ssl-cert"] == f"two,one,{uploaded}"

    await world.delete("Ingress", "shop")
    kept = ["global/sslCertificates/one", "global/sslCertificates/two"]
    await world.until(lambda: world.leftovers() == kept)


async def test_a_missing_pre_shared_certificate_is_waited_for_while_http_serves(world):
    await world.apply(app("web"), shop(annotations={PRE_SHARED: "late"}))
    await world.until_warned("shop", "late")
    await world.until_serves("shop", "web")
    share(world, "late", "a.example.com")
    assert (await world.until_serves("shop", "web", HTTPS)).certificate == "late"


async def test_fifteen_certificates_are_served_and_a_sixteenth_gets_a_warning(world):
    names = [f"cert-{n}" for n in range(16)]
    await world.apply(app("web"), [tls_secret(name, f"{name}.example.com") for name in names])
    await world.apply(shop(*names[:15]))
    await settle(world)
    served = listed(world)
    assert len(served) == 15
    assert await world.warnings("shop") == []

    await world.apply(shop(*names))
    await world.until_warned("shop", "TooManyCertificates")
    await settle(world)
    assert listed(world) == served


@pytest.mark.parametrize("cls", ["gce", "gce-internal", "gce-regional-external"])
async def test_turning_http_or_tls_off_removes_that_frontend_and_keeps_the_ip(world, cls):
    await world.apply(app("web"), tls_secret("a"), shop("a", cls=cls))
    await world.until_serves("shop", "web", HTTPS)
    ip = await world.address("shop")

    async with world.traffic("shop", HTTPS) as answers:
        await world.apply(shop("a", cls=cls, annotations={ALLOW_HTTP: "false"}))
        await settle(world)
    assert not failures(answers)
    assert (await world.request("shop")).status == 0
    assert not world.cloud.hand.resources("targetHttpProxies")
    assert "ingress.kubernetes.io/forwarding-rule" not in await annotations(world, "shop")

    await world.apply(shop(cls=cls))
    await settle(world)
    assert (await world.request("shop")).status == 200
    assert (await world.request("shop", HTTPS)).status == 0
    assert not world.cloud.hand.resources("targetHttpsProxies")
    assert not world.cloud.hand.resources("sslCertificates")
    assert "ingress.kubernetes.io/ssl-cert" not in await annotations(world, "shop")
    assert await world.address("shop") == ip


async def test_no_http_and_no_tls_gets_a_warning(world):
    await world.apply(app("web"), shop(annotations={ALLOW_HTTP: "false"}))
    await world.until_warned("shop", "NoFrontend")
    await settle(world)
    assert not world.cloud.hand.resources("forwardingRules")


async def test_a_misspelt_allow_http_does_not_open_port_80(world):
    await world.apply(app("web"), tls_secret("a"), shop("a", annotations={ALLOW_HTTP: "no"}))
    await world.until_warned("shop", ALLOW_HTTP)
    await world.until_serves("shop", "web", HTTPS)
    assert (await world.request("shop")).status == 0


async def test_a_renewal_uploads_then_swaps_then_deletes_within_seconds(world):
    await world.apply(app("web"), tls_secret("a", "a.example.com"), shop("a"))
    await settle(world)
    world.cloud.calls.clear()
    renewed = self_signed("a.example.com")
    async with world.traffic("shop", HTTPS, every=0.02) as answers:
        await world.apply(tls_secret("a", pem=renewed))
        await until_presents(world, renewed, timeout=3)
        await world.until(lambda: len(world.cloud.hand.resources("sslCertificates")) == 1, 3)
    assert not failures(answers)
    assert [call.method for call in world.cloud.writes] == [
        "insert",
        "setSslCertificates",
        "delete",
    ]


async def test_renewing_one_of_fifteen_drops_nothing_while_proxies_lag(world):
    names = ["a", *(f"cert-{n}" for n in range(14))]
    await world.apply(app("web"), [tls_secret(name, f"{name}.example.com") for name in names])
    await world.apply(shop(*names))
    await settle(world)
    world.cloud.delays, renewed = Delays(propagation=20), self_signed("a.example.com")
    async with world.traffic("shop", HTTPS, every=0.5) as answers:
        await world.apply(tls_secret("a", pem=renewed))
        await settle(world)
    assert not failures(answers)
    assert await presented(world) == renewed[0]


async def test_a_secret_that_cannot_be_read_at_the_start_does_not_turn_https_off(world):
    await world.apply(app("web"), tls_secret("a", "a.example.com"), shop("a"))
    await settle(world)
    await world.controller.stop()
    world.kube_faults.fail(500, method="GET", path="secrets/a", times=20)
    await world.start_controller()
    world.cloud.calls.clear()
    await asyncio.sleep(200)
    assert world.cloud.writes == []


async def test_a_managed_certificate_is_attached_while_google_still_provisions_it(world):
    body = {"type": "MANAGED", "managed": {"domains": ["a.example.com"]}}
    world.cloud.hand.create("global/sslCertificates/mcrt-1", body)
    await world.apply(app("web"), shop(annotations={PRE_SHARED: "mcrt-1"}))
    await settle(world)
    assert listed(world) == ["mcrt-1"]
    assert len(world.cloud.hand.resources("forwardingRules")) == 2


async def test_a_renewal_that_the_cloud_refuses_leaves_the_old_certificate(world):
    old, new = self_signed("a.example.com"), self_signed("a.example.com")
    await world.apply(app("web"), tls_secret("a", pem=old), shop("a"))
    await until_presents(world, old)
    with world.cloud.faults.fail(errors.quota_exceeded(), times=None, collection="sslCert*"):
        await world.apply(tls_secret("a", pem=new))
        await world.until_warned("shop", "sslCertificates")
        assert await presented(world) == old[0]
    await until_presents(world, new)


@pytest.mark.parametrize("fault", ["not PEM", "wrong key", "key type", "emptied", "deleted"])
async def test_a_bad_or_vanished_secret_leaves_the_served_certificate(world, fault):
    good, other = self_signed("a.example.com"), self_signed("a.example.com")
    await world.apply(app("web"), tls_secret("b", "b.example.com"), tls_secret("a", pem=good))
    await world.apply(shop("b", "a"))
    await settle(world)
    world.cloud.calls.clear()
    bad = {
        "not PEM": ("hello", good[1]),
        "wrong key": (other[0], good[1]),
        "key type": self_signed("a.example.com", key="p384"),
        "emptied": ("", ""),
    }
    if fault == "deleted":
        await world.delete("Secret", "a")
    else:
        await world.apply(tls_secret("a", pem=bad[fault]))
    await world.until_warned("shop", "InvalidCertificate")
    await world.controller.stop()
    await world.start_controller()
    await asyncio.sleep(60)
    assert world.cloud.writes == []
    assert await presented(world) == good[0]

    await world.apply(tls_secret("a", pem=other))
    await until_presents(world, other, timeout=5)


async def test_only_the_secrets_that_an_ingress_names_are_ever_held(make_world):
    def held():
        return [each for each in gc.get_objects() if type(each) is Secret and "bulk" in each.data]

    world = await make_world()
    await world.apply(secret("before", {"bulk": "x" * 1000}))
    await world.start_controller()
    certificate, key = self_signed("a.example.com")
    named = secret("a", {"tls.crt": certificate, "tls.key": key, "bulk": "x"})
    await world.apply(app("web"), secret("after", {"bulk": "x" * 1000}), named, shop("a"))
    await world.until_serves("shop", "web", HTTPS)
    asked = [each for each in world.kube_faults.requests if "/secrets" in each[1]]
    whole = {path for _, path, accept in asked if "PartialObjectMetadata" not in accept}
    assert whole == {"/api/v1/namespaces/default/secrets/a"}
    assert len(held()) == 1

    await world.apply(shop())
    await settle(world)
    gc.collect()
    assert held() == []


@pytest.mark.parametrize("placeholder", [[], [tls_secret("a", pem=("", ""))]], ids=["no", "empty"])
async def test_http_serves_until_the_secret_is_issued_and_https_joins_its_ip(world, placeholder):
    await world.apply(app("web"), placeholder, shop("a"))
    await world.until_serves("shop", "web")
    ip = await world.address("shop")
    assert (await world.request("shop", HTTPS)).status == 0
    async with world.traffic("shop") as answers:
        await world.apply(tls_secret("a", "a.example.com"))
        await world.until_serves("shop", "web", HTTPS, timeout=5)
    assert not failures(answers)
    assert await world.address("shop") == ip


@pytest.mark.parametrize("cls", ["gce", "gce-regional-external"])
async def test_all_but_the_acme_challenge_redirects_until_the_secret_is_issued(world, cls):
    routes = {"a.example.com/": "web", f"~{ACME}": "solver"}
    await world.apply(
        app("web"),
        app("solver"),
        frontend_config("fc", redirectToHttps={"enabled": True}),
        ingress("shop", routes, tls=["a"], frontend_config="fc", cls=cls),
    )
    await world.until_serves("shop", "solver", ACME)
    for url in ("a.example.com/", "a.example.com/.well-known/x", "other.example.com/"):
        assert (await world.request("shop", url)).location == f"https://{url}"

    await world.apply(tls_secret("a", "a.example.com"))
    await world.until_serves("shop", "solver", f"https://{ACME}")
    await world.until_serves("shop", 301, f"{ACME}2")
    await world.until_serves("shop", "solver", ACME, timeout=0)


async def test_a_solver_path_added_later_is_reached_through_the_redirect(world):
    def shop_with(routes):
        return ingress("shop", {"a.example.com/": "web"} | routes, tls=["a"], frontend_config="fc")

    await world.apply(app("web"), frontend_config("fc", redirectToHttps={"enabled": True}))
    await world.apply(shop_with({}))
    await world.until_serves("shop", 301, "a.example.com/")
    await world.apply(app("solver", type="NodePort"), shop_with({f"~{ACME}": "solver"}))
    await world.until_serves("shop", "solver", ACME, timeout=30)

    await world.apply(shop_with({}))
    await world.delete("Service", "solver")
    await world.until(lambda: len(world.cloud.hand.resources("backendServices")) == 2)
    assert [each["reason"] for each in await world.warnings("shop")] == ["InvalidCertificate"]


async def test_port_80_stays_closed_while_an_https_only_ingress_waits_for_its_secret(world):
    await world.apply(app("web"), shop("a", annotations={ALLOW_HTTP: "false"}))
    await settle(world)
    assert not world.cloud.hand.resources("forwardingRules")
    assert await world.address("shop") is None
    await world.apply(tls_secret("a", "a.example.com"))
    await world.until_serves("shop", "web", HTTPS)
    assert (await world.request("shop")).status == 0


async def test_keys_and_secrets_reach_no_log_span_event_or_description(world, caplog):
    caplog.set_level(logging.DEBUG)
    certificate, key = self_signed("a.example.com")
    stray = self_signed("a.example.com")[1]
    signing, malformed, password = "c2lnbmluZy1rZXktMTZieQ==", "bad-signing-key", "hunter2-oauth"
    credentials = {"enabled": True, "oauthclientCredentials": {"secretName": "oauth"}}

    def cdn(name, value):
        keys = [{"keyName": "key", "keyValue": value}]
        return backend_config(name, cdn={"enabled": True, "signedUrlKeys": keys})

    names = ("iap", "cdn", "refused", "invalid")
    with world.cloud.faults.fail(errors.internal(), times=30, write=True):
        await world.apply(
            [service(name, app="web", backend_config=name) for name in names],
            deployment("web"),
            secret("oauth", {"client_id": "client", "client_secret": password}),
            backend_config("iap", iap=credentials),
            cdn("cdn", signing),
            cdn("refused", malformed),
            cdn("invalid", [signing]),
            tls_secret("a", pem=(certificate, key)),
            tls_secret("mismatched", pem=(certificate, stray)),
            tls_secret("swapped", pem=(key, certificate)),
            ingress("shop", {f"/{n}": n for n in names}, tls=["a", "mismatched", "swapped"]),
        )
        assert (await world.until_serves("shop", "web", f"{HTTPS}iap")).iap
    await asyncio.sleep(60)

    spans = [span.to_json() for span in world.spans.get_finished_spans()]
    logs = [f"{record.getMessage()} {vars(record)}" for record in caplog.records]
    objects = [await world.kube.list(kind) for kind in ("Event", "Ingress", "Service")]
    descriptions = [each.get("description") for each in world.cloud.hand.resources().values()]
    assert spans and logs and await world.warnings("shop")
    told = json.dumps([spans, logs, caplog.text, objects, descriptions])
    lines = [pem.splitlines()[2] for pem in (key, stray)]
    for text in (*lines, signing, malformed, password):
        assert text not in told
        assert base64.b64encode(text.encode()).decode() not in told
