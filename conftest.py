"""Fixtures for both suites. GLBC_E2E_KUBE=real puts a real Kubernetes API behind e2e/."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from fakekube import RealCluster


@pytest.fixture(scope="session")
def real_cluster():
    """The control plane that all tests share, or None where the embedded API is in use."""
    if os.environ.get("GLBC_E2E_KUBE") != "real":
        yield None
        return
    cluster = RealCluster()
    # The thread has a loop of its own, and stays: the processes end when their starter does.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, cluster.start()).result()
        yield cluster
        cluster.stop()


@pytest.fixture
def recording(pytestconfig):
    """A cluster and a project as ingress-gce left them, for `make_world(recording=...)`.

    ingress-gce (commit acbcf5d66dd9) built them for three Ingresses, on a simulated Compute API.
    The file holds no keys or certificates: loading it makes new ones.
    """
    return json.loads((pytestconfig.rootpath / "tests/data/ingress-gce-v2-names.json").read_bytes())


@pytest.fixture
async def world(make_world):
    """The suite's form of the world, with default options and a running controller."""
    world = await make_world()
    await world.start_controller()
    return world
