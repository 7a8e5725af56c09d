"""The test bed: a cluster, a cloud project and controllers, for tests, the demo and benchmarks."""

from glbc.bed.inprocess import InProcessWorld
from glbc.bed.served import ServedWorld
from glbc.bed.world import Options, World

__all__ = ["InProcessWorld", "Options", "ServedWorld", "World"]
