"""The official SDK against the server."""

import asyncio
import inspect
import os
import re
import sys

import aiohttp
import pytest
import requests
from google.api_core import exceptions
from google.cloud import compute_v1
from google.oauth2.credentials import Credentials

from fakegce import FAST, Cloud, errors
from fakegce.catalog import COLLECTIONS
from fakegce.server import Server

PROJECT = "demo-project"


@pytest.fixture
async def server():
    async with Server(Cloud(latency=FAST)) as server:
        yield server


def client(server, name):
    credentials = Credentials(server.metadata.issue_token())
    options = {"api_endpoint": server.url}
    return getattr(compute_v1, f"{name}Client")(credentials=credentials, client_options=options)


def test_every_route_is_the_one_that_the_sdk_calls():
    def shape(url):
        return re.sub(r"\{\w+\}", "{}", url)

    for collection in COLLECTIONS.values():
        if collection.kind == "clusters":  # It belongs to GKE's API.
            continue
        sdk = getattr(compute_v1, f"{collection.name[0].upper()}{collection.name[1:]}Client")
        transport = sdk.get_transport_class("rest")
        for method in set(collection.methods) - {"testIamPermissions"}:
            source = inspect.getattr_static(transport, f"_Base{method[0].upper()}{method[1:]}")
            (option,) = source._get_http_options()
            verb, url = collection.route(method)
            assert (verb, shape(url)) == (option["method"].upper(), shape(option["uri"]))


async def test_the_sdk_creates_waits_updates_and_pages(server):
    services, operations = client(server, "BackendServices"), client(server, "GlobalOperations")

    def finish(operation):
        done = operations.wait(project=PROJECT, operation=operation.name)
        assert done.status == compute_v1.Operation.Status.DONE
        return done

    def story():
        for name in "ab":
            body = {"name": name, "enable_c_d_n": True}
            finish(services.insert_unary(project=PROJECT, backend_service_resource=body))
        service = services.get(project=PROJECT, backend_service="a")
        assert service.cdn_policy.default_ttl == 3600
        service.timeout_sec = 7
        update = {"project": PROJECT, "backend_service": "a", "backend_service_resource": service}
        finish(services.update_unary(**update))
        with pytest.raises(exceptions.PreconditionFailed):
            services.update_unary(**update)
        listed = services.list(request={"project": PROJECT, "max_results": 1})
        assert [each.timeout_sec for each in listed] == [7, 30]
        failed = finish(services.delete_unary(project=PROJECT, backend_service="a"))
        assert failed.error.errors[0].error_details[0].quota_info.limit == 5

    server.cloud.faults.fail(errors.quota_exceeded(), where="operation", method="delete")
    await asyncio.to_thread(story)


async def test_the_sdk_reads_every_kind(server, project, ip):
    server.cloud = project.cloud
    where = {"project": PROJECT, "zone": project.ZONE}

    def story():
        rule = client(server, "GlobalForwardingRules").get(project=PROJECT, forwarding_rule="web")
        assert rule.I_p_address == ip
        groups = client(server, "NetworkEndpointGroups")
        found = dict(groups.aggregated_list(project=PROJECT))
        assert found[f"zones/{project.ZONE}"].network_endpoint_groups[0].size == 1
        (member,) = groups.list_network_endpoints(
            **where,
            network_endpoint_group="web",
            network_endpoint_groups_list_endpoints_request_resource={"health_status": "SHOW"},
        )
        assert member.healths[0].health_state == "HEALTHY"
        assert client(server, "Instances").get(**where, instance="node").tags.items == ["nodes"]
        assert client(server, "Regions").get(project=PROJECT, region="us-central1").quotas
        assert client(server, "Projects").get(project=PROJECT).quotas
        assert len(list(client(server, "Zones").list(project=PROJECT))) == 3

    await asyncio.to_thread(story)


async def test_an_outage_drops_the_connection(server):
    zones, server.outage = client(server, "Zones"), True
    with pytest.raises(requests.ConnectionError):
        await asyncio.to_thread(zones.get, project=PROJECT, zone="us-central1-a", retry=None)


async def test_only_real_urls_and_live_tokens_are_accepted(server):
    headers = {"Authorization": f"Bearer {server.metadata.issue_token()}"}
    async with aiohttp.ClientSession(server.url, headers=headers) as session:

        async def post(path):
            async with session.post(path) as response:
                return response.status

        base = f"/compute/v1/projects/{PROJECT}"
        assert await post(f"{base}/global/targetHttpProxies/x/setUrlMap") == 404
        assert server.cloud.calls == []
        assert await post(f"/v1/projects/{PROJECT}:testIamPermissions") == 200
        server.metadata.revoke_tokens()
        assert await post(f"/v1/projects/{PROJECT}:testIamPermissions") == 401


async def test_workload_identity_hides_the_network(server):
    url = f"{server.url}/computeMetadata/v1/instance/network-interfaces/0/network"
    async with aiohttp.ClientSession(headers={"Metadata-Flavor": "Google"}) as session:
        for server.metadata.workload_identity, status in ((False, 200), (True, 404)):
            async with session.get(url) as response:
                assert response.status == status


async def test_default_credentials_come_from_the_metadata_server(server, tmp_path):
    script = (
        "import google.auth, google.auth.transport.requests as transport\n"
        "credentials, project = google.auth.default()\n"
        "credentials.refresh(transport.Request())\n"
        "print(project, credentials.token)"
    )
    environment = {"PATH": os.defpath, "HOME": str(tmp_path), **server.env}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", script, env=environment, stdout=asyncio.subprocess.PIPE
    )
    project, token = (await process.communicate())[0].decode().split()
    assert project == PROJECT
    assert server.metadata.accepts(token)
