"""What a project shows of GKE: hidden VMs, its rules, and groups that share endpoints."""

import pytest

from fakegce import Quirks, errors

VM = "zones/us-central1-a/instances/node"
OTHER = "zones/us-central1-a/networkEndpointGroups/other"
SERVICE = "global/backendServices/web"
ATTACH = "attachNetworkEndpoints"


@pytest.mark.parametrize("forbidden", [False, True])
@pytest.mark.parametrize("attachable", [False, True])
def test_a_hidden_vm_serves_but_cannot_be_read(project, cloud, ip, forbidden, attachable):
    cloud.quirks = Quirks(hidden_instances_forbidden=forbidden, attach_hidden_instances=attachable)
    project.hand.hide_instance("node", project.ZONE)
    assert cloud.request(ip).status == 200
    assert project.outcome("get", VM) == ("forbidden" if forbidden else "notFound")
    assert "items" not in project.call("list", VM)[1]
    refusal = "forbidden" if forbidden else "invalid"
    outcome = project.outcome(ATTACH, project.NEG, project.endpoints("10.4.0.3"))
    assert outcome == ("ok" if attachable else refusal)
    project.hand.call(project.NEG, ATTACH, project.endpoints("10.4.0.4"))
    assert len(project.hand.members(project.NEG)) == 2 + attachable


def use_other_group(project, keep):
    service = project.hand.get(SERVICE)
    (old,) = service["backends"]
    backends = [*([old] if keep else []), old | {"group": project.link(OTHER)}]
    return project.outcome("update", SERVICE, service | {"backends": backends})


@pytest.fixture
def other(project, ip):
    project.hand.create(OTHER, {"subnetwork": "regions/us-central1/subnetworks/default"})


@pytest.mark.parametrize("allowed", [True, False])
@pytest.mark.parametrize("keep", [True, False])
def test_a_service_may_be_refused_two_groups_with_one_endpoint(project, other, allowed, keep):
    project.cloud.quirks = Quirks(endpoint_in_two_groups=allowed)
    assert project.outcome(ATTACH, OTHER, project.endpoints("10.4.0.2")) == "ok"
    assert use_other_group(project, keep) == ("invalid" if keep and not allowed else "ok")


def test_an_attach_may_be_refused_an_endpoint_that_its_service_has_or_is_getting(project, other):
    project.cloud.quirks = Quirks(endpoint_in_two_groups=False)
    assert use_other_group(project, keep=True) == "ok"
    assert project.outcome(ATTACH, OTHER, project.endpoints("10.4.0.2")) == "invalid"
    project.cloud.faults.fail(errors.internal(), where="operation")
    assert project.call(ATTACH, project.NEG, project.endpoints("10.4.0.3"))[0] == 200
    assert project.outcome(ATTACH, OTHER, project.endpoints("10.4.0.3")) == "invalid"
    project.now += 1
    assert project.outcome(ATTACH, OTHER, project.endpoints("10.4.0.3")) == "ok"


@pytest.mark.parametrize("host", [None, "host-project"])
async def test_an_autopilot_world_has_hidden_vms_and_gkes_rules(make_world, host):
    world = await make_world(autopilot=True, nodes=1, network_project=host)
    cloud, name = world.cloud, await world.add_node("us-central1-a")
    where = {"project": cloud.project, "zone": "us-central1-a", "name": name}
    assert name.startswith("gk3-demo-") and cloud.call("instances", "get", where)[0] == 404
    world.hide_vms(False)
    tags = cloud.call("instances", "get", where)[1]["tags"]["items"]
    assert [each["targetTags"] for each in cloud.hand.resources("firewalls").values()] == [tags] * 2
    assert world.leftovers() == []
    assert (world.site.network, world.site.node_tags) == (None, ())
