"""`glbc demo`: the real controller against a simulated cluster and cloud, start to finish."""

import sys
from collections.abc import Sequence

from fakegce import uniform
from glbc.errors import SetupError
from glbc.settings import Parser
from glbc.sim import Options, ServedWorld
from glbc.sim.demo import launch
from glbc.sim.demo.narrator import Narrator
from glbc.sim.demo.scenario import Scenario
from glbc.sim.demo.story import Demo

# The seconds that a simulated cloud operation takes: slow enough to watch.
_OPERATION = 0.6


def main(argv: Sequence[str]) -> int:
    parser = Parser(
        prog="glbc demo",
        description="Run the controller against a simulated cluster and cloud: build load "
        "balancers, send requests through them, and delete them. It needs no network.",
        epilog="Exit code 1: a request goes astray, a certificate cannot be served, "
        "a Warning is missing or a resource leaks.",
    )
    launch.add_flags(parser)
    files = parser.parse_args(argv).filename
    scenario = launch.load(files)
    if not scenario.ingresses:
        raise SetupError(
            "the manifests hold no Ingress of a class that glbc serves; "
            "for a shared class, pass its IngressClass too"
        )
    passed = launch.run(_demo(scenario, strict=not files))
    return 130 if passed is None else int(not passed)


async def _demo(scenario: Scenario, strict: bool) -> bool:
    narrator = Narrator(sys.stdout)
    narrator.heading(
        "The real glbc controller, on a simulated cluster and a simulated Google Cloud"
    )
    async with ServedWorld(Options(latency=uniform(_OPERATION))) as world:
        return await Demo(world, scenario, narrator, strict).run()
