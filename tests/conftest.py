"""The world in process, on virtual time."""

import asyncio
from contextlib import AsyncExitStack, nullcontext

import pytest
from looptime import patch_event_loop

from glbc.bed import InProcessWorld, Options
from tests.virtual import NO_SOCKETS


@pytest.fixture
async def virtual_time():
    """The loop's clock, which jumps over every wait. It covers fixtures, unlike looptime's mark."""
    loop = patch_event_loop(asyncio.get_running_loop())
    loop.setup_looptime(**NO_SOCKETS)
    with nullcontext() if loop.looptime_on else loop.looptime_enabled():
        yield loop.time


@pytest.fixture
async def make_world(virtual_time):
    """Builds a world from `Options` fields, with no controller yet."""
    async with AsyncExitStack() as stack:
        yield lambda **options: stack.enter_async_context(InProcessWorld(Options(**options)))
