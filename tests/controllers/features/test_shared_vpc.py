"""Shared VPC, where the firewall rule is in a project that we may not be allowed to change."""

import asyncio
import shlex

import pytest

from fakegce import ApiError
from glbc.sim.objects import app, deployment, ingress, service
from tests.controllers.features.reading import messages, only, settle

HOST = "host-project"
WRITES = ("create", "update", "delete")


@pytest.fixture
async def world(make_world):
    return await make_world(network_project=HOST)


def deny(world, *verbs):
    for verb in verbs:
        world.cloud.iam.deny(f"compute.firewalls.{verb}", project=HOST)


def obey(world, message):
    """Do what the gcloud command in an Event says, as the host project's administrator would."""
    words = shlex.split(message.partition("Run: ")[2].partition(" [trace")[0])
    assert words[:3] == ["gcloud", "compute", "firewall-rules"]
    verb, name = words[3:5]
    flags = dict(zip(words[5::2], words[6::2], strict=True))
    ports = [each.removeprefix("tcp:") for each in flags["--allow"].split(",")]
    body = {
        "allowed": [{"IPProtocol": "tcp", "ports": ports}],
        "sourceRanges": flags["--source-ranges"].split(","),
    }
    for flag, field in {
        "--target-tags": "targetTags",
        "--destination-ranges": "destinationRanges",
    }.items():
        if flag in flags:
            body[field] = flags[flag].split(",") if flags[flag] else None
    scope = f"projects/{flags['--project']}/global"
    if verb == "update":
        world.cloud.hand.edit(f"{scope}/firewalls/{name}", body)
    else:
        network = f"{scope}/networks/{flags['--network']}"
        more = {"network": network, "description": flags["--description"]}
        world.cloud.hand.create(f"{scope}/firewalls/{name}", body | more)


@pytest.mark.parametrize("cls", ["gce", "gce-internal"])
async def test_with_permission_the_rule_is_kept_in_the_host_project(world, cls):
    await world.start_controller()
    await world.apply(app("web"), ingress("shop", default="web", cls=cls))
    await world.until_serves("shop", "web")
    assert only(world, "firewalls")[0].startswith(f"projects/{HOST}/")
    await world.delete("Ingress", "shop")
    await world.until_empty(timeout=120)


@pytest.mark.parametrize("denied", [WRITES, ("*",)], ids=["writes", "reads too"])
async def test_a_403_builds_the_load_balancer_and_gives_the_command_once(world, denied):
    deny(world, *denied)
    await world.start_controller()
    await world.apply(app("web"), ingress("shop", default="web"), ingress("blog", default="web"))
    await world.until_serves("shop", 502, timeout=10)
    await asyncio.sleep(1300)
    (message,) = await messages(world, "shop", "XPN")
    assert ("If it exists, use `update`" in message) == (denied != WRITES)
    assert len(await messages(world, "blog", "XPN")) == 1
    assert len(await world.warnings("shop")) == 1
    obey(world, message)
    assert (await world.request("shop")).status == 200


async def test_only_the_ingress_that_needs_a_new_port_is_told(world):
    await world.start_controller()
    await world.apply(app("web"), ingress("shop", default="web"))
    await settle(world)
    deny(world, *WRITES)
    muted = {"networking.gke.io/suppress-firewall-xpn-error": "true"}
    await world.apply(service("api", target=9000), deployment("api", ports={"http": 9000}))
    await world.apply(
        ingress("api", default="api"), ingress("mute", default="api", annotations=muted)
    )
    event = await world.until_warned("api", "XPN")
    obey(world, event["message"])
    await asyncio.sleep(700)
    assert [(await world.request(each)).status for each in ("shop", "api")] == [200, 200]
    assert await world.warnings("shop") == await world.warnings("mute") == []
    assert len(await messages(world, "api", "XPN")) == 1


async def test_a_rule_that_cannot_be_deleted_does_not_hold_the_ingress(world):
    await world.start_controller()
    await world.apply(app("web"), ingress("shop", default="web"))
    await settle(world)
    deny(world, *WRITES)
    await world.delete("Ingress", "shop")
    await world.until_gone("Ingress", "shop", timeout=10)
    await world.until(lambda: world.leftovers() == [only(world, "firewalls")[0]], 120)


async def test_a_flag_hands_the_firewall_to_someone_else(world):
    deny(world, "*")
    await world.start_controller("--manage-firewall=false")
    await world.apply(app("web"), ingress("shop", default="web"))
    await asyncio.sleep(650)
    assert await world.address("shop")
    assert not [call for call in world.cloud.calls if call.collection == "firewalls"]
    (warning,) = await world.warnings("shop")
    assert warning["reason"] == "NoHealthyEndpoints" and "firewall rule" in warning["message"]


async def test_a_rule_that_the_administrators_wrote_gets_a_command_to_update_it(world):
    controller = await world.start_controller()
    await world.apply(app("web"), ingress("shop", default="web"))
    await settle(world)
    await controller.stop()
    world.cloud.hand.edit(only(world, "firewalls")[0], {"description": "Managed by Terraform"})
    await world.start_controller()
    await world.apply(service("api", target=9000), deployment("api", ports={"http": 9000}))
    await world.apply(ingress("api", default="api"))
    event = await world.until_warned("api", "XPN")
    assert only(world, "firewalls")[1]["allowed"][0]["ports"] == ["8080"]
    obey(world, event["message"])
    await world.until_serves("api", "api")
    assert await world.warnings("shop") == []


async def test_a_rule_cannot_list_over_100_ports(world):
    def create(name, ports):
        allowed = [{"IPProtocol": "tcp", "ports": [str(8000 + each) for each in range(ports)]}]
        body = {"network": f"{scope}/networks/default", "allowed": allowed}
        world.cloud.hand.create(f"{scope}/firewalls/{name}", body)

    scope = f"projects/{HOST}/global"
    create("full", 100)
    with pytest.raises(ApiError, match="maximum size 100"):
        create("over", 101)
