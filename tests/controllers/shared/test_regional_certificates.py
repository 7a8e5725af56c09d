"""A regional proxy chooses by the names in a certificate, so one namespace's could hurt another."""

import asyncio
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from fakegce import Quirks, errors
from glbc.sim.objects import app, shared_class, tls_secret
from tests.controllers.core.watching import at_rest
from tests.controllers.shared.teams import (
    bring,
    certificate,
    join,
    member,
    restart,
    until_certified,
    warned,
    who,
)


def with_common_name(common, host):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common)])
    validity = now - timedelta(days=1), now + timedelta(days=30)
    made = x509.CertificateBuilder(name, name, key.public_key(), 1, *validity)
    made = made.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), False)
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    private = key.private_bytes(pem, form, serialization.NoEncryption())
    return made.sign(key, hashes.SHA256()).public_bytes(pem).decode(), private.decode()


async def test_a_common_name_takes_no_other_namespaces_host(world):
    await world.apply(shared_class("public", type="RegionalExternal"))
    await bring(world, "orders/web", "a.shop.test", "*.shop.test")
    await world.apply(
        app("ci/web"), tls_secret("ci/web", pem=with_common_name("a.shop.test", "ci.test"))
    )
    await world.apply(member("ci/web", {"ci.test/": "web"}, tls={"web": ["ci.test"]}))
    await asyncio.sleep(90)
    served = await certificate(world, "orders/web", "a.shop.test")
    assert served["sanDnsnames"] == ["*.shop.test"], await warned(world)


async def test_a_host_under_anothers_served_wildcard_is_told_and_a_grant_settles_it(world):
    await world.apply(shared_class("public", type="RegionalExternal"))
    theirs = await bring(world, "ci/web", "ci.test", "ci.test", "*.shop.test")
    ours = await bring(world, "orders/web", "a.shop.test", "*.shop.test")
    await world.until_warned("orders/web", "may get another namespace's wildcard")
    assert (await warned(world)).keys() == {"orders/web"}
    await until_certified(world, "ci/web", "ci.test", theirs)

    grants = [{"host": "*.shop.test", "namespaces": ["orders"]}]
    await world.apply(shared_class("public", type="RegionalExternal", hosts=grants))
    await until_certified(world, "orders/web", "a.shop.test", ours)
    await world.until_warned("ci/web", '"*.shop.test" could be chosen')


async def test_a_restart_in_an_outage_gives_away_no_name_of_a_served_certificate(world):
    await world.apply(shared_class("public", type="RegionalExternal"))
    pem = await bring(world, "orders/web", "orders.test", "orders.test", "www.orders.test")
    await world.apply(app("ci/web"), member("ci/web", {"www.orders.test/": "web"}))
    await world.until_warned("ci/web", "HostNotGranted")
    down = errors.ApiError(503, "backendError", "down")
    with world.cloud.faults.fail(down, times=None, collection="certificates"):
        await restart(world)
    await asyncio.sleep(120)
    assert await who(world, "orders/web", "www.orders.test/") == 404
    await until_certified(world, "orders/web", "orders.test", pem)


async def test_a_neighbours_new_host_does_not_withdraw_a_served_certificate(world):
    default = {"namespace": "platform", "name": "wildcard"}
    await world.apply(tls_secret("platform/wildcard", "*.shop.test"))
    await world.apply(shared_class("public", type="RegionalExternal", defaultCertificate=default))
    await join(world, "ci/web", "ci.test", tls=True)
    await world.apply(tls_secret("ci/web", "ci.test", "*.shop.test"))
    await asyncio.sleep(60)
    world.cloud.quirks = Quirks(last_certificate_wins_tie=True)
    await world.apply(
        app("orders/web"), member("orders/web", {"a.shop.test/": "web"}, tls={"": ["a.shop.test"]})
    )
    await asyncio.sleep(120)
    assert await who(world, "orders/web", "https://ci.test/") == "ci/web"
    assert "ci.test" in (await certificate(world, "orders/web", "ci.test"))["sanDnsnames"]


async def test_a_tenant_cannot_cancel_a_certificate_that_is_being_uploaded(world):
    await world.apply(shared_class("public", type="RegionalExternal"))
    await bring(world, "orders/web", "a.shop.test", "*.shop.test")
    await join(world, "ci/web", "x.shop.test")
    await world.apply(tls_secret("orders/web", "*.shop.test", "shop.test"))
    await asyncio.sleep(90)
    assert await who(world, "orders/web", "https://a.shop.test/") == "orders/web"


SHARED = [{"host": "api.test", "namespaces": ["orders", "billing"]}]


async def test_a_freeze_withdraws_no_certificate(world):
    await world.apply(shared_class("public", type="RegionalExternal", hosts=SHARED))
    pem = await bring(world, "orders/web", "orders.test", "orders.test", "api.test")
    await join(world, "billing/web", "api.test")
    await world.apply(shared_class("public", type="RegionalExternal", hosts=[{"host": "A"}]))
    await at_rest(world, 60)
    assert (await certificate(world, "orders/web", "orders.test"))["pemCertificate"] == pem[0]


async def test_a_new_certificate_does_not_tie_for_a_granted_host_that_only_another_serves(world):
    world.cloud.quirks = Quirks(last_certificate_wins_tie=True)
    await world.apply(shared_class("public", type="RegionalExternal", hosts=SHARED))
    pem = await bring(world, "billing/web", "api.test", "api.test")
    await bring(world, "orders/web", "orders.test", "orders.test", "api.test")
    assert await warned(world) == {"orders/web": {"InvalidCertificate"}}
    assert (await certificate(world, "billing/web", "api.test"))["pemCertificate"] == pem[0]


async def test_a_missing_default_certificate_costs_no_write_at_a_restart(world):
    default = {"namespace": "platform", "name": "missing"}
    await world.apply(shared_class("public", type="RegionalExternal", defaultCertificate=default))
    await join(world, "orders/web", "orders.test")
    await at_rest(world, 30)
    writes = len(world.cloud.writes)
    await restart(world)
    assert world.cloud.writes[writes:] == []


async def test_a_new_certificate_takes_no_host_whose_backend_is_still_being_built(world):
    await world.apply(shared_class("public", type="RegionalExternal"))
    with world.cloud.faults.hold(method="insert", path="*/backendServices/*-billing-*") as held:
        await world.apply(app("billing/web"), member("billing/web", {"billing.test/": "web"}))
        await bring(world, "orders/web", "orders.test", "orders.test", "billing.test")
        held.release()
    await world.until_serves("billing/web", "billing/web", "billing.test/")
