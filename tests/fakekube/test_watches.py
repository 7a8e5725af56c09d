"""Watches on virtual time, and the faults that a link can add."""

import asyncio

import pytest

from fakekube import Admin, Cluster, FaultyLink

SECRETS = "/api/v1/secrets"
pytestmark = pytest.mark.usefixtures("virtual_time")


@pytest.fixture
def cluster():
    return Cluster()


@pytest.fixture
def link(cluster):
    return FaultyLink(cluster)


async def add(api, name, **fields):
    return await Admin(api).apply({"kind": "Secret", "metadata": {"name": name}, **fields})


async def version(api):
    _, listing = await api.request("GET", SECRETS)
    return listing["metadata"]["resourceVersion"]


async def open_watch(api, **query):
    return await api.open_watch(SECRETS, {"resourceVersion": await version(api), **query})


async def test_an_idle_watch_sends_bookmarks_until_its_timeout(cluster, virtual_time):
    start = virtual_time()
    events = await open_watch(cluster, allowWatchBookmarks="true", timeoutSeconds="150")
    seen = [(event["type"], round(virtual_time() - start)) async for event in events]
    assert seen == [("BOOKMARK", 60), ("BOOKMARK", 120), ("BOOKMARK", 150)]


async def test_a_metadata_watch_carries_no_contents(cluster):
    await add(cluster, "a", stringData={"key": "secret"})
    await add(cluster, "b")
    query = {"fieldSelector": "metadata.name=a", "timeoutSeconds": "1"}
    accept = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
    (event,) = [event async for event in cluster.stream(SECRETS, query=query, accept=accept)]
    assert set(event["object"]) == {"apiVersion", "kind", "metadata"}


async def test_compaction_expires_versions_and_continue_tokens(cluster):
    await add(cluster, "a")
    await add(cluster, "b")
    page = (await cluster.request("GET", SECRETS, query={"limit": "1"}))[1]["metadata"]
    cluster.compact()
    assert (await cluster.request("GET", SECRETS, query={"continue": page["continue"]}))[0] == 410
    events = cluster.stream(SECRETS, query={"resourceVersion": page["resourceVersion"]})
    assert [event["object"]["code"] async for event in events] == [410]


@pytest.mark.parametrize("as_status", [False, True])
async def test_an_expired_link_refuses_watches_until_a_new_listing(cluster, link, as_status):
    query = {"resourceVersion": await version(link)}
    await link.open_watch(SECRETS, query)
    link.expire_versions(as_status=as_status)
    assert [event["object"]["code"] async for event in link.stream(SECRETS, query=query)] == [410]
    events = await open_watch(link)
    await add(cluster, "a")
    assert (await anext(events))["type"] == "ADDED"


async def test_a_delayed_watch_is_late_and_a_reset_one_raises(cluster, link, virtual_time):
    link.delay_watches(7, path="secrets")
    events, start = await open_watch(link), virtual_time()
    await add(cluster, "a")
    await anext(events)
    assert virtual_time() - start == pytest.approx(7)
    link.drop_watches(reset=True)
    with pytest.raises(OSError):
        await anext(events)


async def test_a_lost_reply_hides_a_write_that_took_effect(cluster, link):
    link.fail(None, method="POST", times=1, after_effect=True)
    with pytest.raises(OSError):
        await add(link, "a")
    assert await Admin(link).find("Secret", "a")


async def test_a_hung_request_is_answered_once_the_link_heals(link):
    link.hang(path="secrets")
    listing = asyncio.create_task(link.request("GET", SECRETS))
    assert not (await asyncio.wait([listing], timeout=3600))[0]
    link.heal()
    assert (await listing)[0] == 200


async def test_apply_removes_only_what_the_last_apply_set(cluster):
    kube = Admin(cluster)
    await kube.apply({"kind": "Secret", "metadata": {"name": "a", "annotations": {"mine": "1"}}})
    await kube.patch("Secret", "a", {"metadata": {"annotations": {"theirs": "2"}}})
    result = await kube.apply({"kind": "Secret", "metadata": {"name": "a"}})
    assert result["metadata"]["annotations"] == {"theirs": "2"}
