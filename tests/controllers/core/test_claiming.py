"""Which Ingresses get a load balancer, and when they lose it."""

import asyncio

import pytest

from glbc.sim.objects import app, ingress, ingress_class
from tests.controllers.core.watching import at_rest, paths, serving

OURS, THEIRS = "glbc.dev/gce", "k8s.io/ingress-nginx"


@pytest.mark.parametrize(
    ("fields", "classes"),
    [
        ({}, {}),
        ({"cls": "gce"}, {}),
        ({"class_name": "gce"}, {}),
        ({"class_name": "public"}, {"public": OURS}),
        ({"cls": "gce"}, {"gce": THEIRS}),
    ],
)
async def test_an_ingress_of_our_class_is_served(world, fields, classes):
    await world.apply(app("web"), (ingress_class(*each) for each in classes.items()))
    await world.apply(ingress("shop", default="web", **fields))
    await world.until_serves("shop", "web")


@pytest.mark.parametrize(
    ("fields", "classes"),
    [
        ({"cls": "nginx"}, {}),
        ({"cls": "gce-multi-cluster"}, {}),
        ({"cls": "public"}, {"public": OURS}),
        ({"class_name": "nginx"}, {}),
        ({"class_name": "nginx"}, {"nginx": THEIRS}),
        ({"class_name": "gce"}, {"gce": THEIRS}),
    ],
)
async def test_any_other_ingress_is_left_alone(world, fields, classes):
    await world.apply(app("web"), (ingress_class(*each) for each in classes.items()))
    await world.apply(ingress("shop", default="web", **fields))
    before = [await world.kube.get("Ingress", "shop"), await world.kube.get("Service", "web")]
    await asyncio.sleep(30)
    assert [
        await world.kube.get("Ingress", "shop"),
        await world.kube.get("Service", "web"),
    ] == before
    assert not await world.events("shop")
    assert not world.cloud.writes


async def test_the_annotation_wins_where_both_are_set(world):
    await world.apply(app("web"), ingress_class("nginx", THEIRS))
    await world.apply(ingress("ours", default="web", class_name="nginx"))
    await world.apply(ingress("theirs", default="web", class_name="gce"))
    await world.until_serves("theirs", "web")
    for name, cls in (("ours", "gce"), ("theirs", "nginx")):
        patch = {"metadata": {"annotations": {"kubernetes.io/ingress.class": cls}}}
        await world.kube.patch("Ingress", name, patch)
    await world.until_serves("ours", "web")
    await world.until(lambda: not any("theirs" in path for path in world.leftovers()))


async def test_an_ingress_is_claimed_when_its_class_appears(world):
    await world.apply(app("web"), ingress("shop", default="web", class_name="public"))
    await at_rest(world)
    assert not world.leftovers()
    await world.apply(ingress_class("public", OURS))
    await world.until_serves("shop", "web", timeout=5)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"cls": "nginx"}),
        ({}, {"class_name": "nginx"}),
        ({"class_name": "gce"}, {"class_name": "nginx"}),
    ],
)
async def test_an_ingress_edited_out_of_our_class_loses_every_trace_of_us(world, before, after):
    await world.apply(app("web"), ingress("shop", default="web", **before))
    await world.until_serves("shop", "web")
    await world.apply(ingress("shop", default="web", **after))
    await world.until_empty(timeout=120)
    await at_rest(world)
    metadata = (await world.kube.get("Ingress", "shop"))["metadata"]
    assert await world.address("shop") is None
    assert not metadata.get("finalizers")
    ours = ("ingress.kubernetes.io/", "glbc.dev/")
    assert not [name for name in metadata.get("annotations", {}) if name.startswith(ours)]


async def test_the_next_controllers_address_is_not_wiped(world):
    await serving(world, "shop")
    await world.controller.stop()
    await world.apply(ingress("shop", default="shop", cls="nginx"))
    status = {"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}}}
    await world.kube.patch("Ingress", "shop", status, status=True)
    await world.start_controller()
    await world.until_empty(timeout=120)
    assert await world.address("shop") == "192.0.2.7"


async def test_moving_between_ways_of_naming_our_class_writes_nothing(world):
    await world.apply(ingress_class("public", OURS))
    await serving(world, "shop")
    world.cloud.calls.clear()
    for fields in ({"cls": "gce"}, {"class_name": "gce"}, {"class_name": "public"}, {}):
        await world.apply(ingress("shop", default="shop", **fields))
        await at_rest(world)
    assert not world.cloud.writes
    assert len((await world.kube.get("Ingress", "shop"))["metadata"]["finalizers"]) == 1


@pytest.mark.parametrize("while_down", [False, True])
async def test_deleting_an_ingress_class_removes_no_load_balancer(world, while_down):
    await world.apply(ingress_class("public", OURS), app("web"))
    await world.apply(ingress("shop", default="web", class_name="public"))
    await world.until_serves("shop", "web")
    await at_rest(world)
    built = world.leftovers()
    if while_down:
        await world.controller.stop()
    await world.delete("IngressClass", "public")
    if while_down:
        await world.start_controller()
    await world.until_warned("shop", "public")
    await asyncio.sleep(700)
    assert world.leftovers() == built
    assert (await world.request("shop")).pod in world.pods("web")

    await world.delete("Ingress", "shop")
    await world.until_gone("Ingress", "shop")
    await world.until_empty(timeout=120)


async def test_a_class_that_passes_to_another_controller_removes_no_load_balancer(world):
    await world.apply(app("web"), ingress("shop", default="web", class_name="gce"))
    await world.until_serves("shop", "web")
    await world.apply(ingress_class("gce", THEIRS))
    await world.until_warned("shop", "ClassGone")
    await asyncio.sleep(200)
    assert paths(world, "forwardingRules")


async def test_other_finalizers_stay(world):
    manifest = ingress("shop", default="web")
    manifest["metadata"]["finalizers"] = ["example.com/backup"]
    await world.apply(app("web"), manifest)
    await world.until_serves("shop", "web")
    await world.delete("Ingress", "shop")
    await world.until_empty(timeout=120)
    await at_rest(world)
    metadata = (await world.kube.get("Ingress", "shop"))["metadata"]
    assert metadata["finalizers"] == ["example.com/backup"]
