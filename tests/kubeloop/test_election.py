"""The elector, on virtual time."""

import asyncio
import logging

import pytest

from fakekube import Admin, Cluster, FaultyLink
from kubeloop.api import Api, Key
from kubeloop.election import Elector, LeadershipLost, Timing

FIRST, SECOND = LEASES = Key("kube-system", "first"), Key("kube-system", "second")
TIMING = Timing()


class Candidate:
    def __init__(self, cluster, name):
        self.link = FaultyLink(cluster)
        self.elector = Elector(Api(self.link), LEASES, name, TIMING)
        self.began = self.ended = None
        self.leads = asyncio.Event()
        self.crash = asyncio.Event()
        self.task = asyncio.create_task(self.elector.run(self._lead))

    async def _lead(self):
        clock = asyncio.get_running_loop().time
        self.began = clock()
        self.leads.set()
        try:
            await self.crash.wait()
            raise RuntimeError("the work crashed")
        finally:
            self.ended = clock()

    async def until_leading(self):
        await asyncio.wait_for(self.leads.wait(), 120)
        return self

    async def end(self):
        self.task.cancel()
        await asyncio.gather(self.task, return_exceptions=True)


@pytest.fixture
def cluster(virtual_time):
    return Cluster()


@pytest.fixture
async def join(cluster):
    candidates = []

    def join(name):
        candidates.append(Candidate(cluster, name))
        return candidates[-1]

    yield join
    for each in candidates:
        await each.end()


async def spec(cluster, key):
    return ((await Admin(cluster).find("Lease", str(key))) or {}).get("spec", {})


async def hold(cluster, key, holder="ingress-gce", **fields):
    lease = {"holderIdentity": holder, "leaseDurationSeconds": 15, **fields}
    kind = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
    await Admin(cluster).apply({**kind, "metadata": key._asdict(), "spec": lease})


async def keep_renewing(cluster, key, seconds):
    """As another controller would, whose clock is decades behind."""
    for second in range(0, seconds, 2):
        await hold(cluster, key, renewTime=f"2001-01-01T00:00:00.{second:06}Z")
        await asyncio.sleep(2)


async def test_of_several_that_start_together_one_leads_and_stays(cluster, join):
    candidates = {name: join(name) for name in "abc"}
    await asyncio.sleep(300)
    (leader,) = (name for name, each in candidates.items() if each.leads.is_set())
    assert candidates[leader].ended is None
    assert [(await spec(cluster, key))["holderIdentity"] for key in LEASES] == [leader, leader]


async def test_a_standby_logs_the_holder_once(join, caplog):
    caplog.set_level(logging.INFO)
    await join("a").until_leading()
    standby = join("b")
    await asyncio.sleep(60)
    assert standby.elector.standing_by.is_set()
    assert caplog.messages.count(f"standing by: Lease {FIRST} is held by a") == 1


async def test_a_release_hands_over_within_one_retry(cluster, join):
    leader = await join("a").until_leading()
    standby = join("b")
    await asyncio.sleep(30.3)
    await leader.end()
    await leader.elector.release()
    await standby.until_leading()
    assert 0 <= standby.began - leader.ended <= TIMING.retry
    assert (await spec(cluster, FIRST))["leaseTransitions"] == 1


async def test_after_a_crash_both_leases_expire_together(join):
    leader = await join("a").until_leading()
    standby = join("b")
    await asyncio.sleep(30)
    await leader.end()
    await standby.until_leading()
    assert standby.began - leader.ended == pytest.approx(TIMING.lease, abs=2 * TIMING.retry)


@pytest.mark.parametrize(
    "cut",
    [
        lambda link: link.hang(),
        lambda link: link.hang(method="PUT", path=SECOND.name),
        lambda link: link.fail(500),
        lambda link: link.fail(None),
        lambda link: link.fail(None, method="PUT", after_effect=True),
    ],
    ids=["hangs", "second-lease-hangs", "errors", "resets", "replies-lost"],
)
async def test_a_leader_that_cannot_renew_stops_before_another_starts(join, virtual_time, cut):
    leader = await join("a").until_leading()
    standby = join("b")
    await asyncio.sleep(30.5)
    cut(leader.link)
    cut_at = virtual_time()
    with pytest.raises(LeadershipLost):
        await leader.task
    await standby.until_leading()
    assert leader.ended - cut_at <= TIMING.renew_deadline
    assert standby.began - leader.ended >= TIMING.lease - TIMING.renew_deadline


async def test_a_short_outage_does_not_cost_the_lead(join):
    leader = await join("a").until_leading()
    leader.link.fail(503)
    await asyncio.sleep(TIMING.renew_deadline / 2)
    leader.link.heal()
    await asyncio.sleep(60)
    assert leader.elector.leading and leader.ended is None


async def test_one_lost_request_does_not_cost_the_lead(join):
    leader = await join("a").until_leading()
    answer = leader.link.request

    async def never_answer_once(*_, **__):
        leader.link.request = answer
        await asyncio.Event().wait()

    leader.link.request = never_answer_once
    await asyncio.sleep(60)
    assert leader.link.request == answer
    assert leader.elector.leading and leader.ended is None


@pytest.mark.parametrize("key", LEASES, ids=str)
async def test_a_lease_that_is_being_renewed_is_never_taken(cluster, join, key):
    await hold(cluster, key)
    candidate = join("a")
    await keep_renewing(cluster, key, 120)
    assert not candidate.leads.is_set()
    await candidate.until_leading()


@pytest.mark.parametrize(("held", "free"), [LEASES, LEASES[::-1]], ids=["first", "second"])
async def test_no_lease_is_taken_until_all_are_free(cluster, join, held, free):
    await hold(cluster, held)
    join("a")
    await keep_renewing(cluster, held, 60)
    assert await spec(cluster, free) == {}


async def test_a_candidate_that_loses_the_race_for_one_lease_gives_back_the_other(cluster, join):
    candidate = join("a")
    candidate.link.fail(409, method="PUT", path=SECOND.name, times=1000)
    await hold(cluster, FIRST, holder="")
    await asyncio.sleep(5)
    assert (await spec(cluster, FIRST))["holderIdentity"] == "a"
    await keep_renewing(cluster, SECOND, 6)
    assert (await spec(cluster, FIRST))["holderIdentity"] == ""
    assert not candidate.leads.is_set()


async def test_the_holders_own_duration_decides_when_it_expires(cluster, join, virtual_time):
    await hold(cluster, FIRST, leaseDurationSeconds=60)
    start = virtual_time()
    assert (await join("a").until_leading()).began - start > 60


@pytest.mark.parametrize("key", LEASES, ids=str)
async def test_a_leader_whose_lease_is_taken_stops_and_leaves_it_be(
    cluster, join, virtual_time, key
):
    leader = await join("a").until_leading()
    await hold(cluster, key)
    taken_at = virtual_time()
    with pytest.raises(LeadershipLost):
        await leader.task
    await leader.elector.release()
    assert leader.ended - taken_at <= 2 * TIMING.retry
    assert (await spec(cluster, key))["holderIdentity"] == "ingress-gce"


async def test_work_that_crashes_ends_the_renewals(join):
    leader = await join("a").until_leading()
    standby = join("b")
    leader.crash.set()
    with pytest.raises(RuntimeError, match="the work crashed"):
        await leader.task
    await standby.until_leading()


async def test_a_release_gives_up_on_a_server_that_hangs(join, virtual_time):
    leader = await join("a").until_leading()
    await leader.end()
    leader.link.hang()
    await leader.elector.release()
    assert virtual_time() - leader.ended < 3
