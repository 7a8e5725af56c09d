"""One process serves the glbc* classes at once, and the gce* classes while it holds their Lease."""

import asyncio
import logging

import pytest

from fakegce import Delays
from glbc.diagnose.gc import orphans
from glbc.diagnose.status.report import read_status
from glbc.sim.neg_controller import NegController
from glbc.sim.objects import (
    app,
    config_map,
    deployment,
    ingress,
    ingress_class,
    namespace,
    service,
    tls_secret,
)
from kubeloop.election import LeadershipLost
from tests.controllers.features.reading import GATE

GCE_LEASE, OWN_LEASE = "kube-system/ingress-gce-lock", "default/glbc-alongside-lock"
BOTH = {"gce": GCE_LEASE, "glbc": OWN_LEASE}


@pytest.fixture
async def world(make_world):
    world = await make_world()
    world.cloud.delays = Delays(health=10, propagation=5)
    await world.apply(namespace("glbc-system"), app("glbc-system/glbc-default-backend"))
    return world


async def serve_both(world, **options):
    await world.apply(app("web"), (ingress(c, default="web", cls=c, **options) for c in BOTH))
    for each in BOTH:
        await world.until_serves(each, "web")


async def holder(world, lease):
    return (await world.kube.get("Lease", lease))["spec"]["holderIdentity"]


async def steal(world, lease):
    spec = {"holderIdentity": "thief", "leaseDurationSeconds": 3600}
    await world.kube.patch("Lease", lease, {"spec": spec})


async def test_a_trial_a_takeover_and_the_way_back_drop_no_request(world):
    gke = NegController(world, for_ingress=True, ingress_lock=True)
    await gke.start()
    await world.apply(service("web", neg=True), deployment("web", 2, gate=GATE, drain=20))
    await world.apply(ingress("trial", default="web", cls="glbc"))
    await world.start_controller("--alongside")
    await world.until_serves("trial", "web")
    await asyncio.sleep(60)

    async def restart_and_roll_out(image, *flags):
        await world.controller.stop()
        await world.start_controller(*flags)
        await world.apply(deployment("web", 2, gate=GATE, drain=20, image=image))
        await world.until_rolled_out("web")

    async with world.traffic("trial", every=1) as answers:
        await restart_and_roll_out("app:2")
        assert "_glbc-" not in await holder(world, GCE_LEASE)
        await gke.stop()
        await world.apply(ingress("shop", default="web"))
        await world.until_serves("shop", "web")
        await asyncio.sleep(60)
        async with world.traffic("shop", every=1) as taken_over:
            await restart_and_roll_out("app:3")
            await world.controller.stop()
            await gke.start()
            await restart_and_roll_out("app:4", "--alongside")
    assert {answer.status for answer in answers + taken_over} == {200}
    assert await world.all_warnings() == []


@pytest.mark.parametrize("lost", BOTH)
async def test_losing_one_lease_stops_only_its_classes_and_their_garbage(world, lost):
    await world.start_controller()
    await world.apply(tls_secret("tls", "a.test"), app("api"))
    await serve_both(world, tls=["tls"])
    (kept,) = BOTH.keys() - {lost}
    await steal(world, BOTH[lost])
    await asyncio.sleep(5)
    world.cloud.calls.clear()
    await world.apply(tls_secret("tls", "b.test"))
    await world.apply(ingress(c, default="api", cls=c, tls=["tls"]) for c in BOTH)
    await world.until_serves(kept, "api", "https://b.test/")
    await asyncio.sleep(700)
    prefixes = {call.path.rpartition("/")[2][:3] for call in world.cloud.writes}
    assert prefixes == {"k8s" if kept == "gce" else "glb"}

    await world.kube.patch("Lease", BOTH[lost], {"spec": {"holderIdentity": ""}})
    await world.until_serves(lost, "api", "https://b.test/")
    await world.delete("Ingress", *BOTH)
    await world.until_empty()


async def test_losing_both_leases_ends_the_process(world):
    controller = await world.start_controller(may_exit=True)
    await serve_both(world)
    for lease in BOTH.values():
        await steal(world, lease)
    with pytest.raises(LeadershipLost):
        await controller.wait()


async def test_a_second_install_in_another_namespace_stands_by_and_says_why(
    world, monkeypatch, caplog
):
    caplog.set_level(logging.INFO)
    await world.apply(namespace("second"))
    roles = []
    for home in ("glbc-system", "second"):
        monkeypatch.setenv("POD_NAMESPACE", home)
        roles += (await world.start_controller("--alongside")).instance.roles
        await asyncio.sleep(5)
    assert [each.acting.is_set() for each in roles] == [True, False]
    assert f"standing by: Lease {OWN_LEASE} is held by glbc-system/" in caplog.text


async def test_one_replica_leads_both_at_the_start_and_after_a_crash(world):
    for _ in range(3):
        await world.start_controller()
    for _ in range(2):
        await asyncio.sleep(40)
        assert await holder(world, GCE_LEASE) == await holder(world, OWN_LEASE)
        (leader,) = (each for each in world.controllers if each.instance.roles[0].acting.is_set())
        leader.kill()


async def test_both_share_one_listing_of_the_project(world):
    await world.start_controller()
    await serve_both(world)
    await asyncio.sleep(600)
    listings = [c for c in world.cloud.calls if (c.collection, c.method) == ("urlMaps", "list")]
    assert len(listings) == 2  # at the start, and in the drift pass


async def test_glbcs_gate_waits_for_a_backend_of_the_gce_classes(world):
    await world.start_controller()
    await world.apply(app("web", gate=GATE), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    await world.until_rolled_out("web")
    await world.apply(deployment("web", gate=GATE, image="app:2", status=500))
    await world.until_warned("web", "RolloutStalled", kind="Service", timeout=700)
    assert (await world.request("shop")).status == 200


async def test_a_class_named_by_the_flag_gets_one_load_balancer(world):
    await world.start_controller("--ingress-class=glbc")
    await world.apply(app("web"), ingress("shop", default="web", cls="glbc"))
    await world.until_serves("shop", "web")
    await asyncio.sleep(60)
    assert [path.split("/")[-1][:4] for path in world.cloud.hand.resources("urlMaps")] == ["k8s2"]


async def test_an_ingress_can_change_from_one_set_of_classes_to_the_other(world):
    await world.start_controller()
    await world.apply(app("web"))
    for cls, prefix in (("gce", "k8s"), ("glbc", "glbc"), ("gce", "k8s")):
        await world.apply(ingress("shop", default="web", class_name=cls))
        await asyncio.sleep(200)
        assert (await world.request("shop")).status == 200
        assert [path for path in world.leftovers() if f"/{prefix}" not in path] == []
        assert len((await world.kube.get("Ingress", "shop"))["metadata"]["finalizers"]) == 1


async def test_status_and_gc_cover_both(world, connect):
    await world.start_controller()
    await serve_both(world)
    await asyncio.sleep(30)
    found = (await read_status(*connect(world))).ingresses
    assert [(each.ingress_class, each.state) for each in found] == [(c, "ready") for c in BOTH]
    await world.controller.stop()
    await world.delete("Ingress", *BOTH, force=True)
    garbage = await orphans.find(*connect(world))
    await orphans.delete(garbage, *connect(world))
    assert world.leftovers() == []


async def test_a_class_that_is_given_to_the_other_identity_freezes_its_load_balancer(world):
    await world.start_controller()
    await world.apply(ingress_class("public", "glbc.dev/gce"), app("web"))
    await world.apply(ingress("shop", default="web", class_name="public"))
    await world.until_serves("shop", "web")
    await asyncio.sleep(60)
    world.cloud.calls.clear()
    await world.delete("IngressClass", "public")
    await world.apply(ingress_class("public", "glbc.dev/glbc"))
    await world.until_warned("shop", "ClassGone")
    await asyncio.sleep(200)
    assert world.cloud.writes == [] and (await world.request("shop")).status == 200


async def test_gkes_gate_waits_for_a_backend_of_the_glbc_classes(world):
    await world.start_controller()
    await world.apply(app("web", gate=True), ingress("shop", default="web", cls="glbc"))
    await world.until_serves("shop", "web")
    await world.until_rolled_out("web")
    await world.apply(deployment("web", gate=True, image="app:2", status=500))
    await world.until_warned("web", "RolloutStalled", kind="Service", timeout=700)
    assert (await world.request("shop")).status == 200


async def test_status_shows_the_own_classes_when_the_takeover_is_refused(world, connect):
    await world.apply(config_map("kube-system/ingress-uid", {"uid": ""}))
    await world.apply(app("web"), ingress("trial", default="web", cls="glbc"))
    status = await read_status(*connect(world))
    assert [each.ingress for each in status.ingresses] == ["default/trial"]
    assert "the gce* classes are left out" in status.notes[0]
