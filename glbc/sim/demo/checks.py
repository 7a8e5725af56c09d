"""Sends the requests that try out each Ingress, and judges the answers by the manifests."""

import base64
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from fakegce import Answer
from glbc.model.inputs.objects import Ingress
from glbc.model.records import NO_BACKEND
from glbc.model.types import GLOBAL_CLASSIC
from glbc.sim import World
from glbc.sim.demo.scenario import Scenario
from glbc.sim.demo.sharing import Sharing
from glbc.sim.demo.visits import Visit, visits
from glbc.sim.world import DEFAULT_BACKEND
from kubeloop.api import Key


@dataclass(frozen=True)
class Landing:
    visit: Visit
    answer: Answer
    expected: str
    """What the manifests call for, or empty if the answer was just that."""
    secret: Key | None = None
    """On a shared class, the Secret whose certificate was served."""


class Checks:
    def __init__(self, world: World[Any], scenario: Scenario) -> None:
        self._world = world
        self._scenario = scenario
        self._classes = {
            name: Sharing(spec, scenario.labels) for name, spec in scenario.shared.items()
        }
        self._refused: set[Key] = set()
        self.members: defaultdict[str, list[Ingress]] = defaultdict(list)
        """The Ingresses of each shared class that have been admitted."""

    def is_broken(self, ingress: Ingress) -> bool:
        """Whether it must get a Warning."""
        return ingress.key in self._refused or None in self._scenario.backends(ingress)

    def is_mistake(self, ingress: Ingress) -> bool:
        """Whether a newcomer would bring a mistake to a shared load balancer."""
        shared = self._classes.get(self._class_of(ingress))
        return bool(shared and (shared.refuses(ingress) or self.is_broken(ingress)))

    def admit(self, ingress: Ingress) -> None:
        """Expect its routes from now on, where no earlier Ingress has them."""
        if name := self._class_of(ingress):
            if self._classes[name].refuses(ingress):
                self._refused.add(ingress.key)
            self._classes[name].admit(ingress)
            self.members[name].append(ingress)

    def visits(self, ingress: Ingress) -> list[Visit]:
        if not (name := self._class_of(ingress)):
            return visits(ingress)
        shared = self._classes[name]
        # One member of a class tries a host that nobody has.
        unknown = [shared.visit(ingress)] if ingress is self.members[name][0] else []
        return list(dict.fromkeys([*shared.visits(ingress), *unknown]))

    async def landings(self, ingress: Ingress) -> list[Landing]:
        return [await self.landing(ingress, visit) for visit in self.visits(ingress)]

    async def landing(self, ingress: Ingress, visit: Visit) -> Landing:
        """A shared class has one address, so every member's requests go to the first it got."""
        members = self.members.get(self._class_of(ingress), [ingress])
        ip = next(iter(await self.addresses(members)), None)
        answer = await self._world.request(str(ingress.key), visit.url, ip=ip)
        expected, secret = self._fault(visit, answer), None
        if visit.secrets and visit.scheme == "https":
            secret = next((each for each in visit.secrets if self._holds(each, answer)), None)
            if not (expected or secret) and all(map(self._scenario.secret, visit.secrets)):
                expected = f"the certificate in Secret {visit.secrets[0]}"
        return Landing(visit, answer, expected, secret)

    async def addresses(self, ingresses: list[Ingress]) -> dict[str, list[Ingress]]:
        found = defaultdict(list)
        for ingress in ingresses:
            if ip := await self._world.address(str(ingress.key)):
                found[ip].append(ingress)
        return found

    def _class_of(self, ingress: Ingress) -> str:
        return self._scenario.claims[ingress.key].shared

    def _fault(self, visit: Visit, answer: Answer) -> str:
        """Describe the expected answer, or return "" if `answer` is right."""
        scenario, world = self._scenario, self._world
        owner, claim = scenario.ingresses[visit.owner], scenario.claims[visit.owner]
        if visit.scheme == "http" and scenario.redirects(owner, default=bool(visit.secrets)):
            target = f"https://{visit.host}{visit.path}"
            found = (answer.location or "").replace(":443/", "/", 1)
            return "" if found == target else f"a redirect to {target}"
        service = visit.backend and scenario.service(owner, visit.backend)
        if not service and claim.shared:
            status = 503 if visit.backend else 404
            fixed = answer.status == status and is_fixed(answer)
            return "" if fixed else f"{status} from the load balancer"
        if not service:
            found_404 = answer.status == 404 and answer.pod in world.pods(DEFAULT_BACKEND)
            return "" if found_404 else "the 404 backend"
        if pods := world.selected_pods(service.key.namespace, service.selector):
            return "" if answer.pod in pods else f"a pod of Service {service.key}"
        status = 502 if claim.type is GLOBAL_CLASSIC else 503
        return (
            "" if answer.status == status else f"{status}, since Service {service.key} has no pods"
        )

    def _holds(self, secret: Key, answer: Answer) -> bool:
        """Whether the certificate of an answer is the one in a Secret."""
        data = (self._scenario.secret(secret) or {}).get("data", {})
        return any(
            _leaf(each["pemCertificate"].encode()) == _leaf(base64.b64decode(data["tls.crt"]))
            for path, each in self._world.cloud.hand.resources("certificates").items()
            if path.endswith(f"/{answer.certificate}") and "tls.crt" in data
        )


def is_fixed(answer: Answer) -> bool:
    """Whether the route leads to the backend service that stands for a fixed status."""
    return NO_BACKEND.key.name in (answer.backend_service or "") and not answer.pod


def _leaf(chain: bytes) -> list[bytes]:
    return chain.partition(b"-----BEGIN CERTIFICATE-----")[2].partition(b"-----END")[0].split()
