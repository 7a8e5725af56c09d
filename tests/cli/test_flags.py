"""ingress-gce's flags have their effect, or are refused with the reason."""

import asyncio

import pytest

from glbc.errors import SetupError
from glbc.settings import parse_settings
from glbc.sim.objects import app, deployment, ingress, namespace, service


def open_ports(world):
    (rule,) = world.cloud.hand.resources("firewalls").values()
    return {port for allowed in rule["allowed"] for port in allowed["ports"]}


async def test_watch_namespace_leaves_other_namespaces_serving_and_their_ports_open(make_world):
    world = await make_world()
    for name, port in (("ours", 8080), ("theirs", 9090)):
        await world.apply(
            namespace(name),
            service(f"{name}/web", target=port),
            deployment(f"{name}/web", ports={"http": port}),
            ingress(f"{name}/shop", default="web"),
        )
    first = await world.start_controller()
    await world.until_serves("ours/shop", "ours/web")
    await world.until_serves("theirs/shop", "theirs/web")
    await first.stop()
    theirs = [path for path in world.leftovers() if "theirs" in path]

    world.cloud.calls.clear()
    await world.start_controller("--watch-namespace=ours")
    await world.apply(ingress("theirs/new", default="web"))
    async with world.traffic("theirs/shop", every=5) as answers:
        await world.delete("Ingress", "ours/shop")
        await world.until(lambda: not any("ours" in path for path in world.leftovers()))
        await asyncio.sleep(1200)
    assert {answer.status for answer in answers} == {200}
    assert [path for path in world.leftovers() if "theirs" in path] == theirs
    assert [call for call in world.cloud.writes if "theirs" in call.path] == []
    assert "9090" in open_ports(world)
    assert "finalizers" not in (await world.kube.get("Ingress", "theirs/new"))["metadata"]


async def test_ingress_class_adds_a_class_and_keeps_the_usual_one(make_world):
    world = await make_world()
    await world.start_controller("--ingress-class=edge")
    classes = ("edge", "gce", "nginx")
    await world.apply(app("web"), [ingress(cls, default="web", cls=cls) for cls in classes])
    await world.until_serves("edge", "web")
    await world.until_serves("gce", "web")
    assert not any("nginx" in path for path in world.leftovers())


async def test_a_class_that_is_turned_off_builds_nothing(make_world):
    world = await make_world()
    await world.start_controller("--enable-ingress-global-external=false")
    await world.apply(app("web"), ingress("shop", default="web"))
    await world.until_warned("shop", "ClassDisabled")
    await asyncio.sleep(60)
    assert world.leftovers() == []


async def test_gce_ratelimit_spaces_out_that_method_alone(make_world):
    world = await make_world()
    await world.start_controller("--gce-ratelimit=ga.UrlMaps.Insert,qps,0.1,1")
    await world.apply(app("web"), [ingress(name, default="web") for name in "abc"])
    for name in "abc":
        await world.until_serves(name, "web")

    def gaps(collection):
        times = [call.time for call in world.cloud.writes if call.collection == collection]
        return [times[1] - times[0], times[2] - times[1]]

    assert gaps("urlMaps") == pytest.approx([10, 10], abs=0.1)
    assert max(gaps("globalAddresses")) < 1


async def test_sync_period_bounds_the_repair_of_drift(make_world):
    world = await make_world()
    await world.start_controller("--sync-period=30s")
    await world.apply(app("web"), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    (rule,) = world.cloud.hand.resources("forwardingRules")
    world.cloud.hand.delete(rule)
    await world.until_serves("shop", "web", timeout=31)


async def test_the_firewall_flags_shape_the_rule(make_world):
    world = await make_world()
    ranges = ["10.9.0.0/16", "130.211.0.0/22", "35.191.0.0/16"]
    await world.start_controller(
        "--node-port-ranges=30000-32000,32500",
        f"--override-health-check-src-cidrs={','.join(ranges)}",
    )
    await world.apply(app("web", type="NodePort"), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    (rule,) = world.cloud.hand.resources("firewalls").values()
    assert sorted(rule["sourceRanges"]) == ranges
    assert {"30000-32000", "32500"} <= open_ports(world) and "30000-32767" not in open_ports(world)


async def test_the_404_service_and_the_health_check_paths_can_be_chosen(make_world):
    world = await make_world()
    await world.start_controller(
        "--default-backend-service=default/sorry",
        "--default-backend-service-port=80",
        "--default-backend-health-check-path=/alive",
        "--health-check-path=/up",
    )
    await world.apply(app("web"), app("sorry"), ingress("shop", {"/shop": "web"}))
    await world.until_serves("shop", "sorry", "/elsewhere")
    paths = {
        check["name"].split("-")[3]: check["httpHealthCheck"]["requestPath"]
        for check in world.cloud.hand.resources("healthChecks").values()
    }
    assert paths == {"web": "/up", "sorry": "/alive"}


async def test_max_ig_size_caps_each_instance_group(make_world):
    world = await make_world(nodes=9)
    await world.start_controller("--max-ig-size=2")
    await world.apply(app("web", type="NodePort"), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    await asyncio.sleep(60)
    hand = world.cloud.hand
    assert [len(hand.members(path)) for path in hand.resources("instanceGroups")] == [2, 2, 2]


OWN_LEASES = {"default/glbc-alongside-lock", "glbc-system/glbc-alongside-lock"}


@pytest.mark.parametrize(
    ("flags", "leases"),
    [
        ([], {"kube-system/ingress-gce-lock", *OWN_LEASES}),
        (["--leader-elect=false"], set()),
        (["--alongside"], OWN_LEASES),
        (["--alongside", "--lock-object-name=mine"], {"glbc-system/mine"}),
        (["--alongside", "--watch-namespace=glbc-system"], OWN_LEASES),
        (
            ["--alongside", "--lock-object-namespace=glbc-system"],
            {"glbc-system/glbc-alongside-lock"},
        ),
        (
            ["--lock-object-namespace=default", "--lock-object-name=mine"],
            {"default/mine", *OWN_LEASES},
        ),
    ],
)
async def test_the_flags_decide_which_leases_are_held(make_world, monkeypatch, flags, leases):
    monkeypatch.setenv("POD_NAMESPACE", "glbc-system")
    world = await make_world()
    controller = await world.start_controller(*flags)
    await world.until(controller.instance.roles[0].acting.is_set)
    held = await world.kube.list("Lease")
    assert {"{namespace}/{name}".format(**each["metadata"]) for each in held} == leases


def test_flags_that_change_nothing_here_are_accepted():
    flags = [
        "-v=3",
        "--logtostderr",
        "--enable-finalizer-add",
        "--enable-v2-frontend-namer=true",
        "--num-ingress-workers=5",
        "--run-ingress-controller=true",
        "--run-l4-controller=false",
        "--enable-dual-stack-neg=false",
    ]
    assert parse_settings(flags) == parse_settings([])


@pytest.mark.parametrize(
    ("flag", "reason"),
    [
        ("--run-l4-controller", "no L4 load balancers"),
        ("--run-l4-netlb-controller=true", "no L4 load balancers"),
        ("--enable-multi-project-mode", "one project"),
        ("--enable-multi-subnet-cluster", "one subnet"),
        ("--enable-dual-stack-neg", "IPv4"),
        ("--enable-firewall-cr", "GCPFirewall"),
        ("--enable-neg-controller=false", "cannot be off"),
        ("--sync-perod=1m", "unknown argument"),
        ("--sync-period=10", "not a duration"),
        ("--leader-elect=maybe", "not true or false"),
        ("--leader-elect-renew-deadline=20s", "under the lease duration"),
        ("--gce-ratelimit=ga.Addresses.Get,qps,0,5", "not of the form"),
        ("--node-port-ranges=32000-30000", "not a number from"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused_with_the_reason(flag, reason):
    with pytest.raises(SetupError, match=reason) as refusal:
        parse_settings([flag])
    assert flag.partition("=")[0] in str(refusal.value)
