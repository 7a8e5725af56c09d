"""Shared load balancers, judged by what requests get, with health and propagation delays on."""

import pytest

from fakegce import Delays, uniform
from glbc.sim.objects import namespace


@pytest.fixture
async def world(make_world):
    world = await make_world(latency=uniform(1))
    world.cloud.delays = Delays(health=5, propagation=3, activation=20)
    await world.apply(map(namespace, ("orders", "billing", "ci", "platform")))
    await world.start_controller()
    return world
