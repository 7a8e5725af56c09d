"""Virtual time for code that brings its own loop, such as a property test."""

import asyncio
from functools import partial

import looptime

# By default looptime spins for a while before each jump, in case a socket is about to be ready.
NO_SOCKETS = {"noop_cycles": 0}


def virtual_runner():
    """`with virtual_runner() as runner: runner.run(...)`; the clock starts at 0."""
    return asyncio.Runner(loop_factory=partial(looptime.new_event_loop, **NO_SOCKETS))
