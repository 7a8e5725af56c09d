"""The world in process, on virtual time."""

import asyncio
import io
from contextlib import AsyncExitStack, nullcontext

import pytest
from looptime import patch_event_loop

from glbc.diagnose.screen import Screen
from glbc.settings import parse_settings
from glbc.sim import InProcessWorld, Options
from glbc.sim.inprocess import Wires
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


@pytest.fixture
def connect():
    """What a report takes: settings, site, and the transports to a world's cluster and cloud."""

    def connect(world, *flags):
        wires = Wires(world)
        return parse_settings(flags), world.site, wires, wires

    return connect


@pytest.fixture
def printed():
    """What `show(report, screen)` writes to a pipe."""

    def printed(show, report):
        pipe = io.StringIO()
        show(report, Screen(pipe))
        return pipe.getvalue()

    return printed
