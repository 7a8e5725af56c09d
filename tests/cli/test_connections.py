"""Finding the project and the credentials from a pod's metadata server."""

import asyncio
import json
import subprocess

import pytest

from glbc.sim import Options
from glbc.sim.served import GLBC, ServedWorld


@pytest.fixture
async def world():
    async with ServedWorld(Options(autopilot=True, nodes=1)) as world:
        world.gce_conf.write_text(f"[global]\napi-endpoint = {world.server.api_endpoint}\n")
        yield world


async def check(world, **env):
    command = [*GLBC, "check", "--output=json", "--alongside", *world.flags]
    result = await asyncio.to_thread(
        subprocess.run, command, env=world.env | env, capture_output=True, timeout=120
    )
    return {each["check"]: each for each in json.loads(result.stdout)["findings"]}


async def test_a_new_pod_waits_for_its_metadata_server(world):
    starting = world.server.metadata.starting
    starting |= {"/project-id": 2, "/": 4, "/cluster-uid": 2}
    found = await check(world, KUBERNETES_SERVICE_HOST="127.0.0.1")
    assert found["credentials"]["level"] == "ok"
    assert not any(starting.values())
    assert world.gke.node_tag in found["node tags"]["message"]


async def test_outside_a_pod_a_silent_metadata_server_is_not_waited_for(world):
    world.server.metadata.starting["/project-id"] = 5
    found = await check(world)
    assert "project-id" in found["credentials"]["remedy"]
    assert world.server.metadata.starting["/project-id"]
