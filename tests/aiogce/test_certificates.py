"""Certificate Manager's calls: their budget, their polls, and writes whose end is in doubt."""

import asyncio

import pytest

from aiogce.client import act_for
from aiogce.errors import Conflict, Denied, Forgotten, QuotaExceeded, Throttled, Unavailable
from aiogce.refs import Ref
from fakegce import Quirks, errors, self_signed, uniform
from fakegce.certificate_manager.status import Status

BARE_429 = Status("RESOURCE_EXHAUSTED", "Quota exceeded")


def ref(rig, name="m", kind="certificateMaps"):
    return Ref(rig.cloud.project, "global", kind, name)


async def create(rig, name="m"):
    await rig.operations.write(ref(rig, name), "insert", {})


async def is_slowed(rig, clock):
    start = clock()
    await asyncio.gather(*(rig.compute.get(ref(rig)) for _ in range(200)))
    return clock() - start > 1


@pytest.mark.parametrize("seconds", [0.5, 3, 5])
async def test_fifty_hosts_that_join_at_once_fit_in_a_minutes_budget(rig, virtual_time, seconds):
    async def join(name):
        certificate = ref(rig, name, "certificates")
        await rig.operations.write(certificate, "insert", {"selfManaged": pems})
        body = {"hostname": f"{name}.a.test", "certificates": [certificate.link]}
        await rig.operations.write(ref(rig, f"m/{name}", "certificateMapEntries"), "insert", body)

    pems = dict(zip(("pemCertificate", "pemPrivateKey"), self_signed("*.a.test"), strict=True))
    rig.cloud.hand.create("global/certificateMaps/m")
    rig.cloud.latency, start = uniform(seconds), virtual_time()
    act_for("shop")
    await asyncio.gather(*(join(f"h{number}") for number in range(50)))
    assert len(rig.sent) <= 205
    assert virtual_time() - start < 15
    assert len(await rig.compute.items(ref(rig, "m/", "certificateMapEntries"))) == 50


async def test_the_first_poll_waits_as_long_as_recent_operations_took(rig):
    rig.cloud.latency = uniform(12)
    await create(rig, "a")
    rig.sent.clear()
    await create(rig, "b")
    assert len(rig.sent) == 2


async def test_a_flood_stays_under_the_quota_and_holds_up_nobody_else(rig, virtual_time):
    async def flood():
        act_for("busy")
        await asyncio.gather(*(rig.compute.get(ref(rig)) for _ in range(700)))

    flooding = rig.spawn(flood())
    await asyncio.sleep(1)
    act_for("calm")
    start = virtual_time()
    await asyncio.gather(rig.reserve(), create(rig, "calm"))
    assert virtual_time() - start < 5
    await flooding
    assert 429 not in {call.status for call in rig.cloud.calls}


async def test_spans_name_the_service_and_no_request_id_is_sent(rig):
    await create(rig)
    insert, *polls, operation = rig.spans
    assert insert.name == "certificatemanager.certificateMaps.insert"
    assert {(poll.name, poll.parent.span_id) for poll in polls} == {
        ("certificatemanager.operations.get", operation.context.span_id)
    }
    assert not any("requestId" in params for params in rig.sent)


async def test_a_listing_with_an_unreachable_location_is_an_outage(rig):
    rig.cloud.faults.fail(errors.unavailable(), where="partial")
    with pytest.raises(Unavailable, match="partial"):
        await rig.compute.items(ref(rig, ""))


async def test_a_create_whose_reply_is_lost_stays_unseen_when_its_retry_is_refused(rig):
    rig.cloud.faults.fail(errors.unavailable(), where="lost", method="insert")
    with pytest.raises(Conflict) as raised:
        await create(rig)
    assert raised.value.unseen


@pytest.mark.parametrize("retried", [False, True])
async def test_a_failed_operation_leaves_an_earlier_try_unseen(rig, retried):
    if retried:
        rig.cloud.faults.fail(errors.unavailable(), method="insert")
    rig.cloud.faults.fail(errors.already_exists(), where="operation")
    with pytest.raises(Conflict) as raised:
        await create(rig)
    assert raised.value.unseen == retried


@pytest.mark.parametrize(
    ("error", "kind"), [(errors.not_found(), Forgotten), (errors.forbidden(), Denied)]
)
async def test_an_operation_that_cannot_be_followed_is_unseen(rig, error, kind):
    rig.cloud.faults.fail(error, collection="operations")
    with pytest.raises(kind) as raised:
        await create(rig)
    assert raised.value.unseen
    assert len(rig.operations) == 0


@pytest.mark.parametrize("error", [errors.rate_limited(), errors.unavailable()])
async def test_a_poll_that_fails_does_not_fail_the_operation(rig, error):
    fault = rig.cloud.faults.fail(error, times=5, collection="operations")
    await create(rig)
    assert fault.hits == 5


@pytest.mark.parametrize("late", [False, True])
async def test_a_full_quota_is_named_and_slows_nothing(rig, virtual_time, late):
    rig.cloud.quirks = Quirks(quota_in_operation=late)
    rig.cloud.certificate_manager.quotas["certificateMaps"] = 0
    with pytest.raises(QuotaExceeded):
        await create(rig)
    assert not await is_slowed(rig, virtual_time)


async def test_a_create_that_is_refused_while_reads_pass_has_met_a_full_quota(rig, virtual_time):
    rig.cloud.faults.fail(BARE_429, times=None, method="insert")
    with pytest.raises(QuotaExceeded):
        await create(rig)
    assert not await is_slowed(rig, virtual_time)


@pytest.mark.parametrize(("error", "times"), [(errors.rate_limited(), 1), (BARE_429, 2)])
async def test_a_spent_rate_slows_the_calls_that_follow(rig, virtual_time, error, times):
    rig.cloud.faults.fail(error, times=times)
    with pytest.raises(Throttled):
        await create(rig)
    assert await is_slowed(rig, virtual_time)
