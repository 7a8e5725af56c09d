"""`check` requires what shared classes need, but only of a cluster that has them."""

import pytest

from fakegce import self_signed
from glbc.diagnose.check import Level, certificates, permissions
from glbc.sim.objects import namespace, shared_class
from tests.controllers.shared.teams import join, member
from tests.diagnose.test_check import check, findings

SECURE = member("web", {"a.test/": "web"}, tls=["web"])
DEFAULT = {"namespace": "default", "name": "wildcard"}


def deny_listing(world, plural):
    """Only the next request, which is the listing: other paths have "namespaces" in them too."""
    world.kube_faults.fail(403, path=plural, times=1)


async def test_an_install_with_the_old_roles_passes_with_no_shared_class(make_world):
    world = await make_world(crds=False)
    world.cloud.iam.allow_only(permissions.ALL - permissions.SHARED_TLS)
    world.cloud.certificate_manager.enabled = False
    deny_listing(world, "loadbalancerconfigs")
    found = await findings(world)
    assert {each.level for each in found} == {Level.OK}
    assert "may not list loadbalancerconfigs" in found[-1].message


@pytest.mark.parametrize(
    ("objects", "level"),
    [
        ([shared_class("public")], Level.WARNING),
        ([shared_class("public"), SECURE], Level.FAILED),
        ([shared_class("public", defaultCertificate=DEFAULT)], Level.FAILED),
        ([shared_class("public", certificates=["elsewhere"])], Level.FAILED),
    ],
)
async def test_certificate_manager_is_required_only_with_tls(make_world, objects, level):
    world = await make_world()
    await world.apply(*objects)
    assert await check(world) == []
    world.cloud.certificate_manager.enabled = False
    (off,) = await check(world)
    assert off.level is level and "services enable certificatemanager" in off.remedy
    world.cloud.certificate_manager.enabled = True
    world.cloud.iam.allow_only(permissions.ALL - permissions.SHARED_TLS)
    (denied,) = await check(world)
    assert (denied.check, denied.level) == ("shared TLS", level)


@pytest.mark.parametrize(("type", "count"), [("GlobalExternal", 1), ("RegionalExternal", 0)])
async def test_only_a_global_class_needs_certificate_maps(make_world, type, count):
    world = await make_world()
    await world.apply(shared_class("public", type=type), SECURE)
    world.cloud.iam.deny("*.setCertificateMap", "certificatemanager.certmaps.*")
    found = await check(world)
    assert ["setCertificateMap" in each.message for each in found] == [True] * count


@pytest.mark.parametrize(
    ("name", "spec", "level"),
    [
        (None, {}, Level.WARNING),
        ("public", {"type": "RegionalExternal"}, Level.WARNING),
        ("public", {}, Level.FAILED),
    ],
)
async def test_a_managed_quota_stops_only_a_global_shared_class(make_world, name, spec, level):
    world = await make_world()
    await world.apply(shared_class(name, **spec) if name else [])
    world.cloud.limits.quotas["GLOBAL_EXTERNAL_MANAGED_BACKEND_SERVICES"] = 0
    (found,) = await check(world)
    assert found.level is level and "GLOBAL_EXTERNAL_MANAGED_BACKEND" in found.message


async def test_a_region_that_is_nearly_full_of_certificates_is_told(make_world, monkeypatch):
    monkeypatch.setattr(certificates, "MOST_IN_A_REGION", 5)
    world = await make_world()
    await world.apply(shared_class("public", type="RegionalInternal"), SECURE)
    pem = dict(zip(("pemCertificate", "pemPrivateKey"), self_signed("a.test"), strict=True))
    for number in range(4):
        world.cloud.hand.create(f"regions/us-central1/certificates/c{number}", {"selfManaged": pem})
    (found,) = await check(world)
    assert found.level is Level.WARNING and "4 certificates in us-central1" in found.message


@pytest.mark.parametrize("lacking", ["namespaces", "loadbalancerconfigs", "CRD"])
async def test_what_glbc_cannot_read_fails_only_a_class_that_needs_it(make_world, lacking):
    world = await make_world(crds=lacking != "CRD")
    await world.apply(shared_class("plain"))
    picky = shared_class("picky", namespaceSelector={"matchLabels": {"a": "b"}})
    if lacking != "CRD":
        await world.apply(picky[0])
    deny_listing(world, lacking)
    (found,) = await check(world)
    assert found.level is Level.WARNING and lacking in found.message
    await world.apply(picky[1])
    deny_listing(world, lacking)
    (failed,) = (each for each in await check(world) if each.level is Level.FAILED)
    assert "class picky is frozen" in failed.message


async def test_a_class_is_judged_against_the_load_balancer_that_it_has(make_world, monkeypatch):
    world = await make_world()
    await world.apply(namespace("orders"), shared_class("public", type="GlobalExternal"))
    await world.start_controller()
    await join(world, "orders/web", "orders.test", tls=True)
    await world.controller.stop()
    world.kube_faults.requests.clear()
    monkeypatch.setattr(certificates, "MOST_ENTRIES", 1)
    told = [each.message for each in await findings(world)]
    assert "class public is valid, GlobalExternal" in told
    assert "1 certificate map entries, of 1 allowed by default" in told
    await world.delete("LoadBalancerConfig", "public")
    await world.apply(shared_class("public", type="RegionalInternal"))
    assert any("spec.type: cannot be changed" in each.message for each in await check(world))
    await world.delete("IngressClass", "public")
    assert any("the class is gone" in each.message for each in await check(world))
