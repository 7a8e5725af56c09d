"""The demo: build load balancers, send requests, show Warnings and delete, checking each."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fakegce import Answer
from glbc.diagnose.screen import Part
from glbc.model.inputs.objects import Ingress
from glbc.sim import World, objects
from glbc.sim.demo.narrator import AHEAD, Narrator, Row
from glbc.sim.demo.progress import Project
from glbc.sim.demo.scenario import Scenario
from glbc.sim.demo.visits import Visit, visits
from glbc.sim.world import DEFAULT_BACKEND

_FRAME = 0.15
# The seconds without a write after which the controller is taken to have done all that it can.
_STALLED = 8.0


@dataclass(frozen=True)
class Landing:
    visit: Visit
    answer: Answer
    expected: str
    """What the manifests call for, or empty if the answer was just that."""


class Demo:
    def __init__(
        self, world: World[Any], scenario: Scenario, narrator: Narrator, strict: bool
    ) -> None:
        """Unless `strict`, a Warning is taken as the reason for a path that does not serve."""
        self._world = world
        self._scenario = scenario
        self._narrator = narrator
        self._strict = strict
        self._ingresses = list(scenario.ingresses.values())
        self._failures = 0
        self._applied = 0.0

    async def run(self) -> bool:
        """Return whether everything went as it should."""
        world, narrator = self._world, self._narrator
        await self._scenario.apply_apps(world)
        provided = self._scenario.provide(world.cloud)
        for note in (*self._scenario.notes, *(f"{path} is created by hand" for path in provided)):
            narrator.say(note)
        for fault in self._scenario.faults:
            narrator.say(self._wrong(fault))
        with narrator.step("Starting the controller"):
            await world.start_controller()
        await self._build()
        await self._send_requests()
        await self._show_warnings()
        await self._delete(provided)
        narrator.heading(
            f"Failed checks: {self._failures}" if self._failures else "All checks passed."
        )
        return not self._failures

    async def _build(self) -> None:
        self._narrator.heading("Building a load balancer for each Ingress")
        await self._scenario.apply_ingresses(self._world)
        self._applied = self._world.cloud.clock()
        await self._watch(self._building)

    async def _building(self) -> tuple[list[Row], bool]:
        project, finished = Project(self._world.cloud), True
        stalled = not self._strict and self._is_stalled()
        rows: list[Row] = []
        for ingress in self._ingresses:
            backends = self._scenario.backends(ingress)
            stages = project.stages(ingress, [each.key for each in backends if each])
            cells: list[Part] = [(name, "green" if on else AHEAD) for name, on in stages.items()]
            ip = await self._world.address(str(ingress.key))
            serving = ip and not any(each.expected for each in await self._landings(ingress))
            warned = bool(await self._warnings(ingress))
            cells.append((f"serving at {ip}", "bold green") if serving else ("serving", AHEAD))
            rows.append([_name(ingress), *cells, *[("Warning", "yellow")] * warned])
            # With neither a result nor a Warning, the controller is still waiting for something.
            finished &= bool(serving and (warned or None not in backends)) or (warned and stalled)
        return rows, finished

    def _is_stalled(self) -> bool:
        cloud = self._world.cloud
        last_write = max([self._applied, *(call.time for call in cloud.writes[-1:])])
        return cloud.clock() - last_write > _STALLED

    async def _send_requests(self) -> None:
        self._narrator.heading("Sending requests through the load balancers")
        rows: list[Row] = []
        for ingress in self._ingresses:
            warnings = [] if self._strict else await self._warnings(ingress)
            for landing in await self._landings(ingress):
                answer = landing.answer
                status = str(answer.status or "---"), "green" if answer.status == 200 else "yellow"
                url, verdict = landing.visit.url, self._verdict(landing, warnings)
                rows.append([_name(ingress), url, status, _destination(answer), verdict])
        self._narrator.rows(rows)

    def _verdict(self, landing: Landing, warnings: list[str]) -> Part:
        if not landing.expected:
            return ""
        # A Warning can explain a failed request, but not one that reached the wrong application.
        if not warnings or landing.answer.status == 200:
            return self._wrong(f"expected {landing.expected}")
        return f"see its Warning, {_likeliest(warnings, landing.visit)}", "yellow"

    async def _show_warnings(self) -> None:
        self._narrator.heading("Warnings, as `kubectl describe ingress` shows them")
        rows: list[Row] = []
        for ingress in self._ingresses:
            warnings = await self._warnings(ingress)
            broken = None in self._scenario.backends(ingress)
            rows += [[_name(ingress), (text, "yellow")] for text in warnings]
            if not warnings:
                verdict = self._wrong("none, though it is broken") if broken else "none"
                rows.append([_name(ingress), verdict])
            elif self._strict and not broken:
                rows.append([_name(ingress), self._wrong("nothing is wrong with it")])
        self._narrator.rows(rows)

    async def _delete(self, provided: Sequence[str]) -> None:
        world, narrator = self._world, self._narrator
        narrator.heading("Deleting everything")
        before = Project(world.cloud).counts
        for obj in reversed(self._scenario.manifests()):
            await world.delete(obj["kind"], objects.ref_of(obj))

        async def deleting() -> tuple[list[Row], bool]:
            left = {objects.ref_of(each) for each in await world.kube.list("Ingress")}
            rows: list[Row] = [
                [name, ("deleting", "yellow") if name in left else ("gone", "green")]
                for name in map(_name, self._ingresses)
            ]
            count = len(set(world.leftovers()) - set(provided))
            return [*rows, ["cloud resources", f"{count} left"]], not left and not count

        await self._watch(deleting)
        for obj in await world.kube.list("Ingress"):
            narrator.say(self._wrong(f"Ingress {objects.ref_of(obj)} is still there"))
        for path in provided:
            if not world.cloud.hand.get(path):
                narrator.say(self._wrong(f"the controller deleted {path}, which is not its own"))
            elif not world.cloud.hand.users(path):
                world.cloud.hand.delete(path)
                narrator.say(f"{path} was left alone, and is now deleted by hand")
        narrator.heading(f"Project {world.cloud.project}")
        after = Project(world.cloud).counts
        counts = [[kind, str(before[kind]), str(after[kind])] for kind in sorted(before | after)]
        narrator.rows(counts, ["resources", "before", "now"])
        leftovers = world.leftovers()
        narrator.rows([self._wrong(f"{path} is left")] for path in leftovers)
        if not leftovers:
            narrator.say(("The project is empty.", "green"))

    async def _watch(self, look: Callable[[], Awaitable[tuple[list[Row], bool]]]) -> None:
        """Show `look`'s rows until it has finished, or the world's timeout passes."""
        with self._narrator.progress() as show, suppress(TimeoutError):

            async def finished() -> bool:
                await asyncio.sleep(_FRAME)
                rows, done = await look()
                show(rows)
                return done

            await self._world.until(finished)

    async def _landings(self, ingress: Ingress) -> list[Landing]:
        landings = []
        for visit in visits(ingress):
            answer = await self._world.request(str(ingress.key), visit.url)
            landings.append(Landing(visit, answer, self._fault(ingress, visit, answer)))
        return landings

    def _fault(self, ingress: Ingress, visit: Visit, answer: Answer) -> str:
        """Describe the expected answer, or return "" if `answer` is right."""
        if visit.scheme == "http" and self._scenario.redirects(ingress):
            target = f"https://{visit.host}{visit.path}"
            found = (answer.location or "").replace(":443/", "/", 1)
            return "" if found == target else f"a redirect to {target}"
        service = visit.backend and self._scenario.service(ingress, visit.backend)
        if not service:
            found_404 = answer.status == 404 and answer.pod in self._world.pods(DEFAULT_BACKEND)
            return "" if found_404 else "the 404 backend"
        pods = self._world.selected_pods(service.key.namespace, service.selector)
        if not pods:
            return "" if answer.status == 502 else f"502, since Service {service.key} has no pods"
        return "" if answer.pod in pods else f"a pod of Service {service.key}"

    async def _warnings(self, ingress: Ingress) -> list[str]:
        events = await self._world.warnings(str(ingress.key))
        return [f"{each['reason']}: {each['message']}" for each in events]

    def _wrong(self, text: str) -> Part:
        self._failures += 1
        return f"WRONG: {text}", "bold red"


def _name(ingress: Ingress) -> str:
    return str(ingress.key).removeprefix("default/")


def _likeliest(warnings: list[str], visit: Visit) -> str:
    """The Warnings that name the Service which the request was for, or else all of them."""
    service = visit.backend and visit.backend.service
    named = [each for each in warnings if service in re.findall(r"[-a-z0-9]+", each)]
    return "; ".join(named or warnings)


def _destination(answer: Answer) -> str:
    if answer.location:
        return f"to {answer.location}"
    if answer.pod and answer.pod.startswith(DEFAULT_BACKEND):
        return "the 404 backend"
    return f"pod {answer.pod}" if answer.pod else answer.reason
