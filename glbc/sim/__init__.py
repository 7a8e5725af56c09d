"""A simulated cluster and cloud project, for the demo, the sandbox, tests and benchmarks."""

from glbc.sim.inprocess import InProcessWorld
from glbc.sim.served import ServedWorld
from glbc.sim.world import Options, World

__all__ = ["InProcessWorld", "Options", "ServedWorld", "World"]
