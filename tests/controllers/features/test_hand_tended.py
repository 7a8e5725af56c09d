"""Taking over load balancers that people have changed by hand."""

import pytest

from fakegce import ApiError
from glbc.sim.objects import app, deployment, ingress, tls_secret
from tests.controllers.features.predecessor import Predecessor
from tests.controllers.features.reading import (
    GLOBAL_IP,
    REGION,
    backend_path,
    check,
    only,
    resync_writes,
    settle,
)
from tests.controllers.features.test_takeover import HTTPS, RECORDED, identities, take_over


def edited(recording, applies, **fields):
    compute = {
        path: body | fields if applies(path) else body
        for path, body in recording["compute"].items()
    }
    assert compute != recording["compute"]
    return recording | {"compute": compute}


@pytest.mark.parametrize(
    "migrated",
    [("global/backendServices",), ("global/backendServices", "global/forwardingRules")],
    ids=["backends", "rules too"],
)
async def test_a_migrated_scheme_goes_on_serving_and_updating(make_world, recording, migrated):
    scheme = {"loadBalancingScheme": "EXTERNAL_MANAGED"}
    world = await make_world(
        recording=edited(recording, lambda path: path.startswith(migrated), **scheme)
    )
    before = identities(world)
    await take_over(world, RECORDED)
    assert before.items() <= identities(world).items()
    await world.apply(app("new"))
    rules = ingress("blog", {"blog.example.com/": "new"})["spec"]
    await world.kube.patch("Ingress", "blog", {"spec": rules})
    await world.until_serves("blog", "new", "blog.example.com/")
    await settle(world, quiet=70)
    assert await resync_writes(world) == []
    assert await world.warnings("blog") == []


@pytest.mark.parametrize("kind", ["forwardingRules", "targetHttpProxies"])
async def test_a_part_remade_with_no_description_is_adopted(make_world, recording, kind):
    world = await make_world(
        recording=edited(recording, lambda path: kind in path and "blog" in path, description="")
    )
    await take_over(world, RECORDED)
    assert await world.warnings("blog") == []
    await world.delete("Ingress", "blog")
    await world.until(lambda: not [path for path in world.leftovers() if "blog" in path], 120)


async def test_a_rule_that_is_described_as_anothers_is_left_with_its_ip_shown(
    make_world, recording
):
    def is_rule(path):
        return "forwardingRules" in path and "blog" in path

    world = await make_world(recording=edited(recording, is_rule, description="Ours, by hand"))
    await take_over(world, RECORDED)
    await world.until_warned("blog", "NameCollision")
    assert not [call for call in world.cloud.writes if is_rule(call.path)]


async def test_an_ephemeral_ip_is_reserved_while_a_named_address_is_missing(make_world, recording):
    world = await make_world(recording=recording)
    await world.kube.patch("Ingress", "blog", {"metadata": {"annotations": {GLOBAL_IP: "typo"}}})
    await take_over(world, RECORDED)
    reserved = world.cloud.hand.resources("addresses").values()
    assert await world.address("blog") in [each["address"] for each in reserved]


async def test_an_edited_check_survives_adoption_with_no_pods(make_world):
    world = await make_world()
    await Predecessor(world).build()
    path = backend_path(world, "web").replace("backendServices", "healthChecks")
    world.cloud.hand.edit(path, {"httpHealthCheck": {"requestPath": "/mine"}})
    await world.delete("Pod", "web-0")
    await world.until_gone("Pod", "web-0")
    await world.start_controller()
    await settle(world)
    await world.apply(deployment("web", probe="/ready"))
    await settle(world)
    assert check(world)["requestPath"] == "/mine"
    await world.apply(deployment("web", probe="/new"))
    await world.until(lambda: check(world)["requestPath"] == "/new")


async def test_an_ephemeral_ip_is_reserved_in_its_rules_tier(world):
    shop = {"default": "web", "cls": "gce-regional-external"}
    await world.apply(app("web"), tls_secret("cert"), ingress("shop", **shop))
    await world.until_serves("shop", "web")
    await world.controller.stop()
    hand, (path, rule) = world.cloud.hand, only(world, "forwardingRules")
    hand.delete(path)
    hand.delete(only(world, "addresses")[0])
    same = ("description", "target", "portRange", "loadBalancingScheme", "network")
    remade = {name: rule[name] for name in same} | {"networkTier": "STANDARD"}
    ip = hand.create(path, remade)["IPAddress"]
    with pytest.raises(ApiError, match="tier"):
        hand.create(f"{REGION}/addresses/premium", {"address": ip})

    await world.apply(ingress("shop", tls=["cert"], **shop))
    await world.start_controller()
    await world.until_serves("shop", "web", HTTPS)
    address = only(world, "addresses")[1]
    assert (address["address"], address["networkTier"]) == (ip, "STANDARD")
    assert await world.address("shop") == ip
