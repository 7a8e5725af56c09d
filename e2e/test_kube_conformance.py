"""What the controller relies on, held against both Kubernetes back ends."""

import asyncio
from contextlib import aclosing

import pytest

from fakekube import KUBE_SYSTEM_UID, Access, Admin, ApiError, Cluster, Remote, serve

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


@pytest.fixture
async def kube(real_cluster):
    if real_cluster:
        await real_cluster.reset()
        async with aclosing(Remote(real_cluster.admin)) as api:
            yield Admin(api)
    else:
        async with serve(Cluster()) as url, aclosing(Remote(Access(url))) as api:
            yield Admin(api)


def make(kind, name, api_version="v1", metadata=None, **fields):
    metadata = {"name": name, **(metadata or {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def ingress(port=80, **metadata):
    spec = {"defaultBackend": {"service": {"name": "web", "port": {"number": port}}}}
    return make("Ingress", "shop", "networking.k8s.io/v1", metadata, spec=spec)


async def refusal(call):
    with pytest.raises(ApiError) as caught:
        await call
    return caught.value.code


async def gone(kube, kind, ref):
    async with asyncio.timeout(60):
        while await kube.find(kind, ref):
            await asyncio.sleep(0.05)


async def test_pages_come_from_one_snapshot_and_can_hold_metadata_only(kube):
    assert (await kube.get("Namespace", "kube-system"))["metadata"]["uid"] == KUBE_SYSTEM_UID
    for name in "abc":
        await kube.create(
            make("ConfigMap", name, metadata={"labels": {"n": name}}, data={"k": "v"})
        )
    _, first = await kube.api.request("GET", CONFIG_MAPS, query={"limit": "2"})
    await kube.delete("ConfigMap", "c")
    query = {"limit": "2", "continue": first["metadata"]["continue"]}
    accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
    _, rest = await kube.api.request("GET", CONFIG_MAPS, query=query, accept=accept)

    assert [set(item) for item in first["items"]] == [{"metadata", "data"}] * 2
    assert [(i["metadata"]["name"], "data" in i) for i in rest["items"]] == [("c", False)]
    assert not rest["metadata"].get("continue")
    (selected,) = await kube.list("ConfigMap", labels="n in (a,b),n!=a,!other")
    assert selected["metadata"]["name"] == "b"


async def test_a_watch_replays_changes_as_its_selector_sees_them(kube):
    start = (await kube.create(make("ConfigMap", "a")))["metadata"]["resourceVersion"]
    for patch in (
        {"metadata": {"labels": {"on": "yes"}}},
        {"data": {"k": "v"}},
        {"data": {"k": "v"}},
        {"metadata": {"labels": None}},
    ):
        await kube.patch("ConfigMap", "a", patch)
    query = {"resourceVersion": start, "labelSelector": "on", "timeoutSeconds": "1"}
    events = [event["type"] async for event in kube.api.stream(CONFIG_MAPS, query=query)]
    assert events == ["ADDED", "MODIFIED", "DELETED"]


async def test_spec_and_status_are_written_apart(kube):
    first = await kube.apply(ingress())
    status = {"loadBalancer": {"ingress": [{"ip": "198.18.0.1"}]}}
    assert (await kube.patch("Ingress", "shop", {"status": status})) == first

    patch = {**ingress(81, annotations={"a": "b"}), "status": status}
    after = await kube.patch("Ingress", "shop", patch, status=True)
    assert (after["spec"], after["status"]) == (first["spec"], status)
    assert (after["metadata"]["generation"], after["metadata"]["annotations"]) == (1, {"a": "b"})
    assert (await kube.apply(ingress(82)))["metadata"]["generation"] == 2

    stale = {"metadata": {"resourceVersion": first["metadata"]["resourceVersion"]}}
    assert await refusal(kube.patch("Ingress", "shop", stale)) == 409
    assert await refusal(kube.patch("Ingress", "shop", {"metadata": {"uid": "other"}})) == 422
    assert await refusal(kube.create(ingress())) == 409


async def test_a_finalizer_holds_an_object_and_its_namespace(kube):
    await kube.create(make("Namespace", "team"))
    await kube.create(ingress(namespace="team", finalizers=["example.com/a"]))
    await kube.delete("Ingress", "team/shop")
    await kube.delete("Namespace", "team")

    held = (await kube.get("Ingress", "team/shop"))["metadata"]
    assert held["deletionTimestamp"] and held["generation"] == 2
    assert (await kube.get("Namespace", "team"))["status"]["phase"] == "Terminating"
    more = {"metadata": {"finalizers": ["example.com/a", "example.com/b"]}}
    assert await refusal(kube.patch("Ingress", "team/shop", more)) == 422

    await kube.patch("Ingress", "team/shop", {"metadata": {"finalizers": []}})
    assert await kube.find("Ingress", "team/shop") is None
    await gone(kube, "Namespace", "team")


async def test_a_service_keeps_its_node_port_and_shares_it_with_none(kube):
    service = make("Service", "web", spec={"type": "NodePort", "ports": [{"port": 80}]})
    (port,) = (await kube.apply(service))["spec"]["ports"]
    assert (port["targetPort"], port["protocol"]) == (80, "TCP")
    assert (await kube.apply(service))["spec"]["ports"] == [port]
    rival = make("Service", "rival", spec={"type": "NodePort", "ports": [port]})
    assert await refusal(kube.create(rival)) == 422


async def test_an_empty_endpoint_slice_has_null_lists(kube):
    fields = {"addressType": "IPv4", "ports": [], "endpoints": []}
    await kube.create(make("EndpointSlice", "s", "discovery.k8s.io/v1", **fields))
    path = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/s"
    _, stored = await kube.api.request("GET", path)
    assert (stored["ports"], stored["endpoints"]) == (None, None)


async def test_pod_conditions_merge_by_type_and_deletion_is_graceful(kube):
    await kube.create(make("Pod", "p", spec={"containers": [{"name": "app", "image": "app"}]}))
    await kube.bind("p", "node")
    for condition in ("Ready", "example.com/gate"):
        patch = {"status": {"conditions": [{"type": condition, "status": "True"}]}}
        pod = await kube.patch("Pod", "p", patch, status=True, strategic=True)
    assert {"Ready", "example.com/gate"} <= {c["type"] for c in pod["status"]["conditions"]}

    await kube.delete("Pod", "p")
    assert (await kube.get("Pod", "p"))["metadata"]["deletionGracePeriodSeconds"] == 30
    await kube.delete("Pod", "p", force=True)
    assert await kube.find("Pod", "p") is None


async def test_a_custom_resource_lives_only_as_long_as_its_definition(kube):
    path = "/apis/example.com/v1/toys"
    assert (await kube.api.request("GET", path))[0] == 404
    assert [event["object"]["code"] async for event in kube.api.stream(path, query={})] == [404]
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Toy", "plural": "toys"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    definition = "CustomResourceDefinition", "toys.example.com"
    await kube.create(make(*definition, "apiextensions.k8s.io/v1", spec=spec))
    await kube.create(make("Toy", "ball", "example.com/v1"))

    events = await kube.api.open_watch(path, {})
    assert (await anext(events))["type"] == "ADDED"
    await kube.delete(*definition)
    assert [event["type"] async for event in events] == ["DELETED"]
    await gone(kube, *definition)
