"""The steps of docs/restore.md: the same manifests in a new cluster, in the same project."""

import asyncio
import re

import pytest

from fakegce import REALISTIC, Delays, Quirks
from glbc.diagnose.gc import orphans
from glbc.diagnose.gc.deleted_cluster import DeletedCluster
from glbc.errors import SetupError
from glbc.sim.objects import app, config_map, deployment, ingress, service

NEW_SYSTEM = "7d0c3f6e-1b52-4c8a-9e47-52a1c0b9d3f8"
UID = "0123456789abcdef"
UID_MAP = config_map("kube-system/ingress-uid", {"uid": UID, "provider-uid": UID})
STATIC_IP = "kubernetes.io/ingress.global-static-ip-name"
GC = r"glbc gc .*?--cluster-uid (\w+) --kube-system-uid ([-\w]+)"


def shop(address="shop-ip"):
    return ingress("shop", {"/": "web"}, annotations={STATIC_IP: address})


@pytest.fixture(params=[False, True], ids=["endpoints go with their VMs", "endpoints stay"])
async def old(request, make_world):
    """A cluster that serves `shop` on the user's address, and `blog` on one that glbc reserved."""
    world = await make_world(latency=REALISTIC)
    world.cloud.delays = Delays(health=10, propagation=5)
    world.cloud.quirks = Quirks(endpoints_outlive_instances=request.param)
    world.cloud.hand.create("global/addresses/shop-ip")
    await world.apply(UID_MAP, app("web"), shop(), ingress("blog", {"/": "web"}))
    await world.start_controller()
    for name in ("shop", "blog"):
        await world.until_serves(name, "web")
    await asyncio.sleep(60)
    world.controller.kill()
    return world


@pytest.fixture
async def new(old, make_world):
    world = await make_world(cloud=old.cloud, first_node=10, kube_system_uid=NEW_SYSTEM)
    await world.apply(service("web", app="restored"), deployment("restored"))
    return world


async def lose_nodes(world):
    for node in await world.kube.list("Node"):
        await world.remove_node(node["metadata"]["name"])


def uids_in_the_project(cloud):
    """Read as the page says: from the firewall rule's name and a forwarding rule's description."""
    (firewall,) = (path for path in cloud.hand.resources("firewalls") if path.endswith(UID))
    description = next(iter(cloud.hand.resources("forwardingRules").values()))["description"]
    return firewall.rpartition("--")[2], re.search(r'"cluster": ?"(.+?)"', description)[1]


async def clear(connections, cluster_uid, kube_system_uid):
    settings, site, _, cloud = connections
    gone = settings, site, DeletedCluster(kube_system_uid, cluster_uid), cloud
    garbage = await orphans.find(*gone)
    await orphans.delete(garbage, *gone)
    assert garbage.deleted and not garbage.kept and not garbage.errors


async def refusal(world):
    takeover = (await world.start_controller()).instance.roles[0]
    await world.until(lambda: takeover.failure)
    assert isinstance(takeover.failure, SetupError)
    return str(takeover.failure)


@pytest.mark.parametrize("restored", [[UID_MAP], []], ids=["whole", "without the ConfigMap"])
async def test_the_steps_bring_every_ingress_back_on_its_old_ip(old, new, connect, restored):
    ips = [await old.address(name) for name in ("shop", "blog")]
    hand, uids = old.cloud.hand, uids_in_the_project(old.cloud)
    with pytest.raises(SetupError, match="seems to exist"):
        await clear(connect(new), *uids)
    await lose_nodes(old)
    (kept,) = (path for path in hand.resources("addresses") if "k8s2-fr-" in path)
    fingerprint = hand.get(kept)["labelFingerprint"]
    hand.call(kept, "setLabels", {"labels": {"glbc-keep": "true"}, "labelFingerprint": fingerprint})
    await clear(connect(new), *uids)
    assert new.leftovers() == [kept, "global/addresses/shop-ip"]

    blog = ingress("blog", {"/": "web"}, annotations={STATIC_IP: kept.rpartition("/")[2]})
    await new.apply(restored, shop(), blog)
    await new.start_controller()
    for name in ("shop", "blog"):
        await new.until_serves(name, "restored")
    assert [await new.address(name) for name in ("shop", "blog")] == ips
    assert await new.all_warnings() == []


async def test_with_the_config_map_the_refusal_gives_the_command_that_ends_it(old, new, connect):
    ip = await old.address("shop")
    await lose_nodes(old)
    await new.apply(UID_MAP, shop())
    message = await refusal(new)
    assert "another cluster uses the UID" in message and "docs/restore.md" in message
    await clear(connect(new), *re.search(GC, message).groups())
    await new.until_serves("shop", "restored")
    assert await new.address("shop") == ip


@pytest.mark.parametrize("remedy", ["gc", "delete the rule"])
async def test_without_it_the_ingress_serves_once_its_ip_is_free(old, new, connect, remedy):
    ip, uids = await old.address("shop"), uids_in_the_project(old.cloud)
    (rule,) = (path for path in old.cloud.hand.resources("forwardingRules") if "shop" in path)
    await lose_nodes(old)
    await new.apply(shop())
    await new.start_controller()
    await new.until_warned("shop", "gcloud compute forwarding-rules delete")
    await asyncio.sleep(1200)
    assert await new.address("shop") is None
    if remedy == "gc":
        await clear(connect(new), *uids)
    else:
        new.cloud.hand.delete(rule)
    await new.until_serves("shop", "restored", timeout=360)
    assert await new.address("shop") == ip


async def test_a_backup_with_the_old_controllers_notes_needs_the_uid(old, new, connect):
    backup = shop()
    backup["metadata"]["annotations"] = (await old.kube.get("Ingress", "shop"))["metadata"][
        "annotations"
    ]
    await lose_nodes(old)
    await clear(connect(new), *uids_in_the_project(old.cloud))
    await new.apply(backup)
    await new.start_controller(f"--cluster-uid={UID}")
    await new.until_serves("shop", "restored")
    assert await new.address("shop") == await old.address("shop")
