"""Two real processes and their Leases. tests/kubeloop/test_election.py has the exact timing."""

import asyncio
from contextlib import nullcontext

from fakegce import errors
from glbc.sim.objects import app, ingress

SHORT_LEASE = (
    "--leader-elect-lease-duration=6s",
    "--leader-elect-renew-deadline=5s",
    "--leader-elect-retry-period=250ms",
)


async def start_pair(world, *flags):
    """The leader and the standby."""
    pair = await asyncio.gather(*(world.start_controller(*flags) for _ in range(2)))
    leading = {"glbc_leader 1.0" in (await each.get("/metrics"))[1]: each for each in pair}
    return leading[True], leading[False]


async def holders(world):
    leases = await world.kube.list("Lease", "kube-system")
    ours = (each for each in leases if each["metadata"]["name"].startswith("ingress-gce"))
    return [each["spec"]["holderIdentity"] for each in ours]


async def test_sigterm_hands_over_without_waiting_for_the_lease(make_world):
    world = await make_world()
    leader, standby = await start_pair(world, "--leader-elect-lease-duration=1h")
    await world.apply(app("web"), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    (first,) = await holders(world)
    assert f"is held by {first}" in standby.output
    assert not any("ingress" in line for line in standby.logs)

    async with world.traffic("shop") as answers:
        assert await leader.stop() == 0
        await world.apply(app("api"), ingress("shop", {"/api": "api"}, default="web"))
        await world.until_serves("shop", "api", "/api")
    assert {answer.status for answer in answers} == {200}
    (successor,) = set(await holders(world))
    assert successor != first


async def test_a_standby_finishes_a_killed_leaders_work_and_stops_when_the_api_hangs(make_world):
    world = await make_world(faulty_kube=True)
    leader, standby = await start_pair(world, *SHORT_LEASE)
    with world.cloud.faults.hold(collection="urlMaps") as hold:
        await world.apply(app("web"), ingress("shop", default="web"))
        await world.until(lambda: hold.hits)
        leader.kill()
    await world.until_serves("shop", "web")
    inserts = [call.path for call in world.cloud.writes if call.method == "insert"]
    assert len(inserts) == len(set(inserts))

    # This write is retried for as long as the process acts.
    refusal = world.cloud.faults.fail(errors.quota_exceeded(), times=None, write=True)
    await world.apply(ingress("blog", default="web"))
    await world.until(lambda: refusal.hits)
    with world.real.frozen() if world.real else nullcontext(world.kube_faults.hang()):
        assert await standby.wait() == 1
    world.kube_faults.heal()
    assert "could not renew" in standby.logs[-1]["message"]
    await world.until_serves("shop", "web")
