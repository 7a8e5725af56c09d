"""The world on loopback, with the controller as a real process."""

from contextlib import AsyncExitStack

import pytest

from fakekube import RealCluster
from glbc.bed import Options, ServedWorld


@pytest.fixture
async def make_world(real_cluster):
    """Builds a world from `Options` fields, with no controller yet."""
    unused = real_cluster

    async def make(**fields):
        nonlocal unused
        options, real = Options(**fields), None
        if unused and unused.kube_system_uid == options.uid:
            real, unused = unused, None
            await real.reset()
        elif real_cluster:
            real = await stack.enter_async_context(RealCluster(options.uid))
        return await stack.enter_async_context(ServedWorld(options, real))

    async with AsyncExitStack() as stack:
        yield make
