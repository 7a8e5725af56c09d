"""The regional classes, and moving between classes."""

import asyncio
from itertools import permutations

import pytest

from fakegce import uniform
from glbc.sim.objects import app, frontend_config, ingress, tls_secret
from tests.controllers.features.reading import REGION, only, resync_writes, settle

SCHEMES = {
    "gce": "EXTERNAL",
    "gce-internal": "INTERNAL_MANAGED",
    "gce-regional-external": "EXTERNAL_MANAGED",
}
REGIONAL = ["gce-internal", "gce-regional-external"]
PROXY_ONLY = f"{REGION}/subnetworks/proxy-only"
HTTPS = "https://example.com/"


def sources(world):
    return set(only(world, "firewalls")[1]["sourceRanges"])


@pytest.mark.parametrize("cls", REGIONAL)
async def test_a_regional_class_builds_in_the_region_on_endpoint_groups(world, cls):
    await world.apply(app("web", type="NodePort"), ingress("shop", {"/web": "web"}, cls=cls))
    await world.until_serves("shop", "web", "/web")
    await world.until_serves("shop", 404)
    assert only(world, "forwardingRules")[1]["loadBalancingScheme"] == SCHEMES[cls]
    assert [p for p in world.leftovers() if p.startswith("global")] == [only(world, "firewalls")[0]]
    assert not world.cloud.hand.resources("instanceGroups")
    assert await resync_writes(world) == []
    await world.delete("Ingress", "shop")
    await world.until_empty(timeout=120)


async def test_the_proxy_only_subnet_is_in_the_firewall_while_a_regional_ingress_exists(world):
    google = {"130.211.0.0/22", "35.191.0.0/16"}
    await world.apply(app("web"), ingress("shop", default="web"))
    await settle(world)
    assert sources(world) == google
    await world.apply(ingress("inner", default="web", cls="gce-internal"))
    await world.until_serves("inner", "web")
    assert sources(world) == google | {"10.129.0.0/23"}
    await world.delete("Ingress", "inner")
    await world.until(lambda: sources(world) == google, 120)


@pytest.mark.parametrize("cls", REGIONAL)
async def test_a_missing_proxy_only_subnet_warns_and_heals(world, cls):
    subnet = world.cloud.hand.get(PROXY_ONLY)
    world.cloud.hand.delete(PROXY_ONLY)
    await world.apply(app("web"), ingress("shop", default="web", cls=cls))
    await world.until_warned("shop", "subnet")
    kept = {name: subnet[name] for name in ("network", "purpose", "role", "ipCidrRange")}
    world.cloud.hand.create(PROXY_ONLY, kept)
    await world.until_serves("shop", "web", timeout=70)


@pytest.mark.parametrize(("old", "new"), list(permutations(SCHEMES, 2)))
async def test_changing_class_leaves_just_what_a_fresh_ingress_would_have(make_world, old, new):
    needs = [app("web"), tls_secret("a"), frontend_config("fc", redirectToHttps={"enabled": True})]
    changed, fresh = await make_world(), await make_world()
    for world, classes in ((changed, (old, new)), (fresh, (new,))):
        await world.start_controller()
        for cls in classes:
            shop = ingress("shop", {"/": "web"}, cls=cls, tls=["a"], frontend_config="fc")
            await world.apply(*needs, shop)
            await settle(world, quiet=70)
    assert changed.leftovers() == fresh.leftovers()
    rules = changed.cloud.hand.resources("forwardingRules").values()
    assert [rule["loadBalancingScheme"] for rule in rules] == [SCHEMES[new]] * 2
    assert (await changed.request("shop", HTTPS)).status == 200
    assert await changed.warnings("shop") == []
    await changed.delete("Ingress", "shop")
    await changed.until_empty(timeout=120)


async def test_the_old_frontend_serves_until_the_one_of_the_new_class_does(world):
    await world.apply(app("web"), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    ip = await world.address("shop")
    with world.cloud.faults.hold(collection="forwardingRules", method="insert"):
        await world.apply(ingress("shop", default="web", cls="gce-internal"))
        await asyncio.sleep(300)
        assert await world.address("shop") == ip
        assert (await world.request("shop")).status == 200
    await settle(world)
    assert await world.address("shop") != ip
    assert (await world.request("shop")).status == 200


@pytest.mark.parametrize("after", [1.5, 3.5, 6.5])
async def test_deleting_an_ingress_in_the_middle_of_a_class_change_leaks_nothing(world, after):
    world.cloud.latency = uniform(1)
    await world.apply(app("web"), tls_secret("a"), ingress("shop", default="web", tls=["a"]))
    await settle(world)
    for cls in REGIONAL:
        await world.apply(ingress("shop", default="web", tls=["a"], cls=cls))
        await asyncio.sleep(after)
    await world.delete("Ingress", "shop")
    await world.until_empty(timeout=120)
