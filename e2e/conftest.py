"""The world on loopback, with the controller as a real process."""

from contextlib import AsyncExitStack

import pytest

from fakekube import RealCluster
from glbc.diagnose.check import permissions
from glbc.sim import Options, ServedWorld


@pytest.fixture
async def make_world(real_cluster):
    """Builds a world from `Options` fields, with no controller yet.

    Afterwards it holds every call that the test made against the documented IAM permissions.
    """
    unused, calls = real_cluster, []

    async def make(**fields):
        nonlocal unused
        options, real = Options(**fields), None
        if unused and unused.kube_system_uid == options.uid:
            real, unused = unused, None
            await real.reset()
        elif real_cluster:
            real = await stack.enter_async_context(RealCluster(options.uid))
        world = await stack.enter_async_context(ServedWorld(options, real))
        world.cloud.before_call.append(calls.append)
        return world

    async with AsyncExitStack() as stack:
        yield make
    assert {each for call in calls for each in call.permissions} - permissions.ALL == set()
