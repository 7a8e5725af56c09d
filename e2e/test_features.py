"""The L7 features with the real process: real TLS, the SDK's wire forms, and the CRD schemas."""

import hashlib

import pytest

from fakegce import self_signed
from fakekube import ApiError
from glbc.sim.objects import (
    backend_config,
    deployment,
    frontend_config,
    ingress,
    secret,
    service,
    tls_secret,
)
from tests.controllers.features.reading import (
    GLOBAL,
    REGION,
    backend,
    check,
    failures,
    last,
    name_own_address,
)
from tests.controllers.features.specs import (
    BAD_BACKENDS,
    BAD_FRONTENDS,
    CACHED,
    GOOD_BACKENDS,
    GOOD_FRONTENDS,
    GUARDED,
)

QUICK_RESYNC = "--sync-period=700ms"


async def until_resyncs_write_nothing(world):
    """Wait for two whole drift passes with no write. A field that never converges times out."""

    def quiet():
        passes = 0
        for call in reversed(world.cloud.calls):
            if call.write:
                break
            passes += (call.collection, call.method) == ("urlMaps", "list")
        return passes >= 3 and not world.cloud.pending_operations()

    await world.until(quiet, explain=lambda: world.cloud.writes[-5:])


def ssl_policies(world):
    proxies = world.cloud.hand.resources("targetHttpsProxies").values()
    return [last(proxy.get("sslPolicy", "")) for proxy in proxies]


async def test_tls_and_every_config_field_converge_through_the_sdk(make_world):
    world = await make_world(nodes=1)
    hand = world.cloud.hand
    for path in (f"{GLOBAL}/sslPolicies/strict", f"{REGION}/sslPolicies/strict"):
        hand.create(path)
    hand.create("global/securityPolicies/armor")
    pems = {host: self_signed(f"{host}.example.com") for host in ("a", "b")}
    redirect = {"enabled": True, "responseCodeName": "PERMANENT_REDIRECT"}
    await world.apply(
        [tls_secret(name, pem=pem) for name, pem in pems.items()],
        secret("oauth", {"client_id": "client", "client_secret": "hunter2-oauth"}),
        backend_config("cached", **CACHED),
        backend_config("guarded", **GUARDED),
        frontend_config("fc", sslPolicy="strict", redirectToHttps=redirect),
        deployment("web"),
        [service(name, app="web", backend_config=name) for name in ("cached", "guarded")],
        service("web"),
        ingress(
            "shop", {"/admin": "guarded"}, default="cached", tls=["a", "b"], frontend_config="fc"
        ),
        ingress("inner", default="web", cls="gce-internal", tls=["a"], frontend_config="fc"),
    )
    controller = await world.start_controller(QUICK_RESYNC, "--log-level=debug")
    await world.until_serves("inner", "web", "https://a.example.com/")
    admin = await world.until_serves("shop", "web", "https://a.example.com/admin")
    assert (admin.iap, admin.security_policy) == (True, "armor")
    await until_resyncs_write_nothing(world)

    for host, expected in (("a", "a"), ("b", "b"), ("unknown", "a")):
        name = (await world.request("shop", f"https://{host}.example.com/")).certificate
        assert hand.get(f"global/sslCertificates/{name}")["certificate"] == pems[expected][0]
    moved = await world.request("shop", "b.example.com/cart")
    assert (moved.status, moved.location) == (308, "https://b.example.com/cart")
    assert ssl_policies(world) == ["strict", "strict"]
    cached, guarded = backend(world, "cached"), backend(world, "guarded")
    assert (cached["timeoutSec"], cached["affinityCookieTtlSec"]) == (90, 50)
    assert cached["logConfig"] == {"enable": True, "sampleRate": 0.3}
    assert cached["cdnPolicy"]["signedUrlKeyNames"] == ["first"]
    assert cached["cdnPolicy"]["signedUrlCacheMaxAgeSec"] == "40"
    assert cached["cdnPolicy"]["requestCoalescing"] is False
    assert check(world, "cached")["requestPath"] == "/live"
    digest = hashlib.sha256(b"hunter2-oauth").hexdigest()
    assert guarded["iap"]["oauth2ClientSecretSha256"] == digest

    await world.apply(frontend_config("fc"), backend_config("cached"), backend_config("guarded"))
    await world.until(lambda: ssl_policies(world) == ["", ""])
    await until_resyncs_write_nothing(world)
    plain = await world.request("shop", "/admin")
    assert (plain.status, plain.iap, plain.security_policy) == (200, False, None)
    cached = backend(world, "cached")
    assert (cached["timeoutSec"], cached["enableCDN"]) == (30, False)
    assert not cached.get("customRequestHeaders")
    assert not cached.get("cdnPolicy", {}).get("signedUrlKeyNames")

    await world.apply(frontend_config("fc", sslPolicy="strict"))
    kept = [await name_own_address(world, name) for name in ("shop", "inner")]
    await world.until(lambda: ssl_policies(world) == ["strict", "strict"])
    await world.until(lambda: all("glbc-keep" in hand.get(path).get("labels", ()) for path in kept))
    assert await world.all_warnings() == []
    signing_key = CACHED["cdn"]["signedUrlKeys"][0]["keyValue"]
    for text in ("hunter2-oauth", signing_key, pems["a"][1].splitlines()[2]):
        assert text not in controller.output


async def test_a_trial_alongside_and_then_the_takeover_drop_no_request(make_world, recording):
    world = await make_world(recording=recording)
    hand = world.cloud.hand
    built = hand.resources()
    addresses = {name: await world.address(name) for name in ("shop", "blog", "admin")}
    async with (
        world.traffic("shop", "https://shop.example.com/") as shop,
        world.traffic("blog", "blog.example.com/") as blog,
        world.traffic("admin", "admin.example.com/") as admin,
    ):
        await world.apply(ingress("trial", default="web", class_name="glbc"))
        trial = await world.start_controller("--alongside")
        await world.until_serves("trial", "web")
        assert built.items() <= hand.resources().items()
        assert await trial.stop() == 0

        tried = {path: body for path, body in hand.resources().items() if path not in built}
        await world.start_controller(QUICK_RESYNC)
        await until_resyncs_write_nothing(world)
        rules = ingress("blog", {"blog.example.com/": "legacy", "blog.example.com/new": "web"})
        await world.kube.patch("Ingress", "blog", {"spec": rules["spec"]})
        await world.until_serves("blog", "web", "blog.example.com/new")

    assert not failures([*shop, *blog, *admin])
    assert {name: await world.address(name) for name in addresses} == addresses
    assert all(hand.get(path)["id"] == body["id"] for path, body in built.items())
    assert tried.items() <= hand.resources().items()
    assert await world.all_warnings() == []


async def test_the_crd_schemas_keep_good_values_and_refuse_bad_ones(make_world, real_cluster):
    if real_cluster is None:
        pytest.skip("only the real API server reads schemas")
    world = await make_world(nodes=0, default_backend=False)

    def old_version(ref, **spec):
        return backend_config(ref, **spec) | {"apiVersion": "cloud.google.com/v1beta1"}

    for build, good, bad in (
        (backend_config, GOOD_BACKENDS, BAD_BACKENDS),
        (old_version, GOOD_BACKENDS, BAD_BACKENDS),
        (frontend_config, GOOD_FRONTENDS, BAD_FRONTENDS),
    ):
        for number, spec in enumerate(good):
            name = f"{build.__name__}-{number}".replace("_", "-")
            # A field that the schema lacks would be dropped.
            assert (await world.kube.create(build(name, **spec)))["spec"] == spec
        for field, spec in bad:
            with pytest.raises(ApiError, match="(?i)" + field.split(".")[0]) as refused:
                await world.kube.create(build("bad", **spec))
            assert refused.value.code == 422
