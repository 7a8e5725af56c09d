"""The same story in several clouds."""

import pytest

from fakegce import FAST, REALISTIC, Quirks

CLOUDS = {
    "fast": (FAST, Quirks()),
    "flipped": (FAST, Quirks().flipped()),
    "realistic": (REALISTIC, Quirks()),
}


@pytest.fixture(params=CLOUDS)
async def any_world(request, make_world):
    """A running world, once for each latency profile and reading of unconfirmed behaviour."""
    latency, quirks = CLOUDS[request.param]
    world = await make_world(latency=latency)
    world.cloud.quirks = quirks
    await world.start_controller()
    return world
