"""Static IPs, global and regional."""

import asyncio

import pytest

from glbc.sim.objects import app, ingress, tls_secret
from tests.controllers.features.reading import (
    GLOBAL,
    GLOBAL_IP,
    REGION,
    REGIONAL_IP,
    failures,
    name_own_address,
    settle,
)

INTERNAL = {
    "addressType": "INTERNAL",
    "purpose": "SHARED_LOADBALANCER_VIP",
    "subnetwork": f"projects/demo-project/{REGION}/subnetworks/default",
}


def reserve(world, name, scope=GLOBAL, body=None):
    return world.cloud.hand.create(f"{scope}/addresses/{name}", body)["address"]


def shop(address=None, key=GLOBAL_IP, ref="shop", **options):
    return ingress(ref, default="web", annotations=address and {key: address}, **options)


@pytest.mark.parametrize(
    ("cls", "key", "scope", "body"),
    [
        ("gce", GLOBAL_IP, GLOBAL, None),
        ("gce-regional-external", REGIONAL_IP, REGION, None),
        ("gce-regional-external", GLOBAL_IP, REGION, None),
        ("gce-internal", REGIONAL_IP, REGION, INTERNAL),
    ],
)
async def test_a_named_address_serves_both_ports_and_outlives_the_ingress(
    world, cls, key, scope, body
):
    ip = reserve(world, "mine", scope, body)
    await world.apply(app("web"), tls_secret("a"), shop("mine", key, cls=cls, tls=["a"]))
    await world.until_serves("shop", "web")
    await world.until_serves("shop", "web", "https://example.com/")
    assert await world.address("shop") == ip
    assert list(world.cloud.hand.resources("addresses")) == [f"{scope}/addresses/mine"]
    await world.delete("Ingress", "shop")
    await world.until(lambda: world.leftovers() == [f"{scope}/addresses/mine"])


async def test_a_missing_address_is_waited_for_and_never_substituted(world):
    await world.apply(app("web"), shop("mine"))
    await world.until_warned("shop", "addresses/mine")
    await asyncio.sleep(700)
    assert not world.cloud.hand.resources("addresses")
    assert not world.cloud.hand.resources("forwardingRules")
    assert await world.address("shop") is None
    ip = reserve(world, "mine")
    await world.until_serves("shop", "web", timeout=320)
    assert await world.address("shop") == ip


async def test_a_live_ingress_keeps_its_ip_until_the_address_that_it_names_exists(world):
    await world.apply(app("web"), shop())
    await world.until_serves("shop", "web")
    async with world.traffic("shop") as answers:
        await world.apply(shop("mine"))
        await world.until_warned("shop", "addresses/mine")
        await settle(world)
    assert not failures(answers)
    ip = reserve(world, "mine")
    await settle(world, quiet=70)
    assert await world.address("shop") == ip
    assert (await world.request("shop")).status == 200
    assert list(world.cloud.hand.resources("addresses")) == ["global/addresses/mine"]


async def test_removing_the_annotation_keeps_the_ip(world):
    ip = reserve(world, "mine")
    await world.apply(app("web"), tls_secret("a"), shop("mine"))
    await world.until_serves("shop", "web")
    await world.apply(shop(tls=["a"]))
    await world.until_serves("shop", "web", "https://example.com/")
    await settle(world)
    assert await world.address("shop") == ip
    assert not [call for call in world.cloud.writes if call.method == "delete"]


async def test_naming_an_address_that_another_ingress_serves_on_breaks_neither(world):
    reserve(world, "mine")
    await world.apply(app("web"), shop("mine"), shop(ref="blog"))
    await settle(world)
    ip = await world.address("blog")
    await world.apply(shop("mine", ref="blog"))
    await world.until_warned("blog", "in use")
    await asyncio.sleep(60)
    assert await world.address("blog") == ip
    assert [(await world.request(each)).status for each in ("shop", "blog")] == [200, 200]
    assert await world.warnings("shop") == []


async def test_naming_a_global_and_a_regional_address_builds_on_neither(world):
    reserve(world, "mine")
    both = {GLOBAL_IP: "mine", REGIONAL_IP: "mine"}
    await world.apply(app("web"), ingress("shop", default="web", annotations=both))
    await world.until_warned("shop", "InvalidAnnotation")
    await settle(world)
    assert not world.cloud.hand.resources("forwardingRules")


async def test_an_external_address_is_refused_for_the_internal_class(world):
    reserve(world, "mine", REGION)
    await world.apply(app("web"), shop("mine", REGIONAL_IP, cls="gce-internal"))
    await world.until_warned("shop", "does not fit")
    assert await world.address("shop") is None


@pytest.mark.parametrize("cls", ["gce", "gce-internal"])
async def test_an_address_of_ours_is_the_users_for_good_once_it_is_named(world, cls):
    await world.apply(app("web"), shop(cls=cls))
    await world.until_serves("shop", "web")
    ip, path = await world.address("shop"), await name_own_address(world, "shop")
    await settle(world)
    assert world.cloud.hand.get(path)["labels"] == {"glbc-keep": "true"}
    for _ in range(2):
        await world.delete("Ingress", "shop")
        await world.controller.stop()
        await world.start_controller()
        await asyncio.sleep(700)
        assert world.leftovers() == [path]
        await world.apply(shop(cls=cls))
        await world.until_serves("shop", "web")
        assert await world.address("shop") == ip


@pytest.mark.parametrize("obstacle", ["no controller", "no permission"])
async def test_a_named_address_outlives_an_ingress_deleted_before_it_is_labelled(world, obstacle):
    await world.apply(app("web"), shop())
    await world.until_serves("shop", "web")
    world.cloud.iam.deny("compute.*.setLabels")
    if obstacle == "no controller":
        await world.controller.stop()
    path = await name_own_address(world, "shop")
    await world.delete("Ingress", "shop")
    await asyncio.sleep(200)
    world.cloud.iam.reset()
    if obstacle == "no controller":
        await world.start_controller()
    await asyncio.sleep(700)
    assert world.leftovers() == [path]
    assert await world.kube.list("Ingress") == []


async def test_a_kept_address_that_does_not_fit_a_new_class_is_explained(world):
    await world.apply(app("web"), shop(cls="gce-internal"))
    await world.until_serves("shop", "web")
    path = await name_own_address(world, "shop")
    await settle(world)
    changed = {REGIONAL_IP: None, "kubernetes.io/ingress.class": "gce-regional-external"}
    await world.kube.patch("Ingress", "shop", {"metadata": {"annotations": changed}})
    await world.until_warned("shop", "name another")
    assert world.cloud.hand.get(path)
