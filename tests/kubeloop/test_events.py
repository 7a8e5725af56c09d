"""Events are written in the background, and repeats raise a count."""

import asyncio

import pytest

from fakekube import Admin, Cluster, FaultyLink
from kubeloop.api import Api, Key, Kind, Target
from kubeloop.events import Recorder

SHOP = Target(Kind("networking.k8s.io/v1", "Ingress", "ingresses"), Key("default", "shop"), "uid-1")


@pytest.fixture
def cluster():
    return Cluster()


@pytest.fixture
def link(cluster):
    return FaultyLink(cluster)


@pytest.fixture
async def recorder(link, virtual_time):
    recorder = Recorder(Api(link), "glbc")
    task = asyncio.create_task(recorder.run())
    yield recorder
    task.cancel()
    await asyncio.wait([task])


async def stored(cluster):
    await asyncio.sleep(120)
    return await Admin(cluster).list("Event")


async def test_a_repeat_raises_the_count_and_shows_the_latest_message(recorder, cluster):
    for attempt in range(3):
        recorder.record(SHOP, "Warning", "Quota", f"attempt {attempt}")
        (event,) = await stored(cluster)
    assert (event["count"], event["message"], event["type"]) == (3, "attempt 2", "Warning")
    assert event["involvedObject"] == {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "namespace": "default",
        "name": "shop",
        "uid": "uid-1",
    }


async def test_a_burst_of_repeats_costs_one_request(recorder, cluster, link):
    for _ in range(1000):
        recorder.record(SHOP, "Warning", "Quota", "again")
    assert [event["count"] for event in await stored(cluster)] == [1000]
    assert len(link.requests) == 1


async def test_another_reason_subject_or_object_is_another_event(recorder, cluster):
    recorder.record(SHOP, "Warning", "Quota", "text")
    recorder.record(SHOP, "Warning", "Denied", "text")
    recorder.record(SHOP, "Warning", "Quota", "text", subject="url map")
    recorder.record(SHOP._replace(uid="uid-2"), "Warning", "Quota", "text")
    assert [event["count"] for event in await stored(cluster)] == [1] * 4


async def test_an_expired_event_is_written_anew(recorder, cluster):
    recorder.record(SHOP, "Warning", "Quota", "text")
    (event,) = await stored(cluster)
    await Admin(cluster).delete("Event", event["metadata"]["name"])
    recorder.record(SHOP, "Warning", "Quota", "text")
    assert [event["count"] for event in await stored(cluster)] == [2]


@pytest.mark.parametrize("after_effect", [False, True])
async def test_a_lost_request_or_reply_gives_one_event(recorder, cluster, link, after_effect):
    link.fail(None, times=1, after_effect=after_effect)
    recorder.record(SHOP, "Warning", "Quota", "text")
    assert [event["count"] for event in await stored(cluster)] == [1]


@pytest.mark.parametrize(("status", "attempts"), [(403, 1), (500, 5)])
async def test_a_refused_event_is_given_up_and_logged(
    recorder, cluster, link, caplog, status, attempts
):
    link.fail(status)
    recorder.record(SHOP, "Warning", "Quota", "text")
    assert not await stored(cluster)
    assert len(link.requests) == attempts
    assert "default/shop" in caplog.text


async def test_a_long_name_and_message_are_cut_to_fit(recorder, cluster):
    recorder.record(SHOP._replace(key=Key("default", "a." * 126 + "a")), "Normal", "X", "x" * 10**6)
    (event,) = await stored(cluster)
    assert len(event["metadata"]["name"]) <= 253
    assert ".." not in event["metadata"]["name"]
    assert len(event["message"]) == 4096


async def test_a_flood_in_one_namespace_neither_delays_nor_displaces_anothers_event(
    recorder, cluster, link
):
    link.hang(path="/namespaces/noisy/")
    noisy = SHOP._replace(key=Key("noisy", "shop"))
    for number in range(20_000):
        recorder.record(noisy, "Warning", "Quota", "text", subject=str(number))
        if number == 100:
            recorder.record(SHOP, "Warning", "Quota", "mine")
    assert [event["message"] for event in await stored(cluster)] == ["mine"]
