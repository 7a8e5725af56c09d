"""Manifests, made ready to run on the simulated cluster and cloud."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import fakegce
import fakekube
from fakekube import Json
from glbc.errors import SetupError
from glbc.model.identity import TAKEOVER, Identity
from glbc.model.inputs import annotations, classes, solvers
from glbc.model.inputs.objects import Ingress, IngressClass, PortRef, Service
from glbc.model.inputs.options import Options
from glbc.model.types import LoadBalancerType
from glbc.sim import World, objects
from glbc.sim.demo import standins, tls
from kubeloop.api import Key

# The kinds that affect a load balancer, in the order in which they are applied.
# Each maps to the start of its apiVersion.
_KINDS = {
    "IngressClass": "networking.k8s.io/",
    "Secret": "v1",
    "BackendConfig": "cloud.google.com/",
    "FrontendConfig": "networking.gke.io/",
    "Service": "v1",
    "Deployment": "apps/",
    "Pod": "v1",
    "Ingress": "networking.k8s.io/",
}
_MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError)


class Scenario:
    def __init__(self, documents: Sequence[tuple[str, Json]]) -> None:
        """Each document comes with the name of its file."""
        self.notes: list[str] = []
        """Lines that tell the user which objects were left out or added."""
        self.faults: list[str] = []
        """Mistakes in the manifests that the controller would not warn of."""
        self.ingresses: dict[Key, Ingress] = {}
        self.services: dict[Key, Service] = {}
        self._types: dict[Key, LoadBalancerType] = {}
        self._objects: dict[str, dict[Key, Json]] = {kind: {} for kind in _KINDS}
        self._sources: dict[tuple[str, Key], str] = {}
        self._take(documents)
        self._add_pods()
        self._choose_ingresses()
        self._add_certificates()

    def manifests(self, *kinds: str) -> list[Json]:
        return [obj for kind in kinds or _KINDS for obj in self._objects[kind].values()]

    def service(self, ingress: Ingress, backend: PortRef) -> Service | None:
        """None if the backend names no port of a Service that could have pods."""
        found = self.services.get(Key(ingress.key.namespace, backend.service or ""))
        usable = found and found.port(backend.port) and found.type != "ExternalName"
        return found if usable else None

    def backends(self, ingress: Ingress) -> list[Service | None]:
        named = [*(path.backend for path in ingress.paths), ingress.default_backend]
        return [self.service(ingress, each) for each in named if each]

    def redirects(self, ingress: Ingress) -> bool:
        name = ingress.annotations.get(annotations.FRONTEND_CONFIG, "")
        match self._objects["FrontendConfig"].get(Key(ingress.key.namespace, name)):
            case {"spec": {"redirectToHttps": {"enabled": True}}}:
                return True
        return False

    def provide(self, cloud: fakegce.Cloud) -> list[str]:
        """Create the cloud resources that the manifests name, and return their paths."""
        configs, paths = self.manifests("BackendConfig", "FrontendConfig"), []
        for key, ingress in self.ingresses.items():
            for path, body in standins.cloud_resources(ingress, self._types[key], configs, cloud):
                # A refusal means that the resource exists, or that the controller will warn of it.
                with suppress(fakegce.ApiError):
                    cloud.hand.create(path, body)
                    paths.append(path)
        return paths

    async def apply_apps(self, world: World[Any]) -> None:
        """Apply everything but the Ingresses."""
        namespaces = {key.namespace for keys in self._objects.values() for key in keys}
        for name in sorted(filter(None, namespaces)):
            with _blaming(f"namespace {name}"):
                await world.apply(objects.namespace(name))
        for kind in [*_KINDS][:-1]:
            await self._apply(world, kind)

    async def apply_ingresses(self, world: World[Any]) -> None:
        await self._apply(world, "Ingress")

    async def _apply(self, world: World[Any], kind: str) -> None:
        for key, obj in self._objects[kind].items():
            with _blaming(self._place(kind, key)):
                await world.apply(obj)

    def _place(self, kind: str, key: Key) -> str:
        return f"{self._sources.get((kind, key), 'the stand-in')}: {kind} {key}"

    def _take(self, documents: Sequence[tuple[str, Json]]) -> None:
        others: Counter[str] = Counter()
        for source, document in documents:
            kind = str(document.get("kind", "without a kind"))
            if kind not in _KINDS or not str(document.get("apiVersion")).startswith(_KINDS[kind]):
                others[kind] += 1
                continue
            obj = _fresh(document)
            key = Key.of(obj)
            self._objects[kind][key], self._sources[kind, key] = obj, source
            with _blaming(self._place(kind, key)):
                if kind == "Service":
                    self.services[key] = Service.parse(obj)
                elif kind in ("Deployment", "Pod"):
                    standins.fit(obj)
        del others["Namespace"]
        if others:
            self.notes.append("Left out: " + ", ".join(f"{n} {kind}" for kind, n in others.items()))

    def _add_pods(self) -> None:
        services = self.services.values()
        for key, service in self.services.items():
            with _blaming(self._place("Service", key)):
                workloads = standins.selected(service, self.manifests("Deployment", "Pod"))
                if service.selector and not workloads:
                    workloads = [standins.deployment_for(service, services)]
                    self._objects["Deployment"][Key.of(workloads[0])] = workloads[0]
                    self.notes.append(f"Service {key} has no Deployment, so it gets a stand-in pod")
                for each in workloads:
                    standins.listen(each, service, self.manifests("BackendConfig"))

    def _choose_ingresses(self) -> None:
        controllers = {
            k.name: IngressClass.parse(o).controller
            for k, o in self._objects["IngressClass"].items()
        }
        for key, obj in list(self._objects["Ingress"].items()):
            ingress = Ingress.parse(obj)
            if claim := classes.claim(ingress, Identity.derived(""), Options(), controllers.get):
                self.ingresses[key], self._types[key] = ingress, claim.type
            elif solvers.is_solver(ingress):
                del self._objects["Ingress"][key]
                self.notes.append(f"Ingress {key} is left out: it is a cert-manager solver")
            else:
                del self._objects["Ingress"][key]
                name = ingress.annotations.get(annotations.CLASS) or ingress.class_name
                self.notes.append(f"Ingress {key} is left out: its class is {name}")
        if not self.ingresses:
            served = ", ".join(TAKEOVER.classes)
            raise SetupError(f"the manifests hold no Ingress with no class, or of class {served}")

    def _add_certificates(self) -> None:
        hosts: dict[Key, list[str]] = {}
        for key, ingress in self.ingresses.items():
            for name in filter(None, ingress.secrets):
                hosts.setdefault(Key(key.namespace, name), []).extend(standins.hosts_of(ingress))
        for key, names in hosts.items():
            with _blaming(f"the certificate for Secret {key}"):
                if key not in self._objects["Secret"]:
                    self.notes.append(f"Secret {key} gets a self-signed certificate")
                elif cause := tls.refusal(self._objects["Secret"][key]):
                    self.faults.append(
                        f"the certificate in Secret {key} cannot be served: {cause}. "
                        "A self-signed one stands in, so that the routes can be tried"
                    )
                else:
                    continue
                self._objects["Secret"][key] = objects.tls_secret(str(key), *names)


def _fresh(document: Json) -> Json:
    """A copy without what another cluster added, as in the output of `kubectl get`."""
    given = document["metadata"]
    metadata = {field: given[field] for field in ("labels", "annotations") if given.get(field)}
    metadata["name"] = str(given["name"])
    if document["kind"] != "IngressClass":
        metadata["namespace"] = str(given.get("namespace") or "default")
    obj = {**document, "metadata": metadata, "status": None}
    copy: Json = json.loads(json.dumps(obj, default=str), object_hook=_without_nulls)
    return copy


def _without_nulls(mapping: Json) -> Json:
    return {key: value for key, value in mapping.items() if value is not None}


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except fakekube.ApiError as refusal:
        raise SetupError(f"{place} was refused: {refusal.message}") from None
    except KeyError as error:
        raise SetupError(f"{place} lacks the field {error}") from None
    except _MISSHAPEN as error:
        raise SetupError(f"{place} has a field of the wrong type ({error})") from None
