"""The test bed: a cluster, a cloud project and controllers, for tests, the demo and benchmarks."""

from glbc.sim.inprocess import InProcessWorld
from glbc.sim.served import ServedWorld
from glbc.sim.world import Options, World

__all__ = ["InProcessWorld", "Options", "ServedWorld", "World"]
