"""Mistakes and mishaps, judged by what requests get and by what users are told."""

import pytest

from fakegce import REALISTIC, Delays


@pytest.fixture
async def world(make_world):
    """A running world whose cloud is as slow as the real one."""
    world = await make_world(latency=REALISTIC)
    world.cloud.delays = Delays(health=10, propagation=5)
    await world.start_controller()
    return world
