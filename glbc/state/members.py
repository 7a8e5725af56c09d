"""Keeps a current plan for every Ingress, and knows who depends on and who claims what."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from aiogce.refs import Ref
from glbc.model.backends import BackendTranslator
from glbc.model.identity import Identity
from glbc.model.inputs.objects import Config, Pod, Secret, Service
from glbc.model.inputs.options import Options
from glbc.model.member import Backend, Member
from glbc.model.records import Owner
from glbc.model.site import Site
from glbc.model.translate import translate
from glbc.model.types import LoadBalancerType
from glbc.state.cluster import Cluster
from kubeloop.api import Key

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Hashable)

_ZONES = ("zones", Key("", ""))
_SLICE = 50  # translations between turns of the event loop


class ClusterView:
    """The model's view of the caches. It notes what is read, which is what a plan depends on."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.read: set[tuple[str, Key]] = set()

    def class_controller(self, name: str) -> str | None:
        return self._cluster.classes.get(self._note("class", Key("", name)))

    def service(self, key: Key) -> Service | None:
        return self._cluster.services.get(self._note("service", key))

    def pods(self, service: Service) -> list[Pod]:
        self._note("pods", service.key)
        return self._cluster.pods_of(service)

    def secret(self, key: Key) -> Secret | None:
        return self._cluster.secrets.get(self._note("secret", key))

    def backend_config(self, key: Key) -> Config | None:
        return self._cluster.backend_configs.get(self._note("backend config", key))

    def frontend_config(self, key: Key) -> Config | None:
        return self._cluster.frontend_configs.get(self._note("frontend config", key))

    def zones(self) -> tuple[str, ...]:
        self._note(*_ZONES)
        return self._cluster.zones()

    def _note(self, kind: str, key: Key) -> Key:
        self.read.add((kind, key))
        return key


class _Index(Generic[T]):
    """Which Ingresses have each term."""

    def __init__(self) -> None:
        self.keys: dict[T, set[Key]] = {}

    def get(self, term: T) -> set[Key]:
        return self.keys.get(term, set())

    def move(self, key: Key, old: set[T], new: set[T]) -> list[T]:
        """Returns the terms that nobody has any more."""
        for term in new - old:
            self.keys.setdefault(term, set()).add(key)
        for term in old - new:
            self.keys[term].discard(key)
        unused = [term for term in old - new if not self.keys[term]]
        for term in unused:
            del self.keys[term]
        return unused


@dataclass(frozen=True)
class _Entry:
    member: Member | None = None
    incomplete: bool = False
    broken: bool = False
    stand_ins: tuple[Backend, ...] = ()
    read: set[tuple[str, Key]] = field(default_factory=set, compare=False)
    # The backends that its URL map leads to, and those of them that its plan no longer has.
    routed: Mapping[Ref, tuple[Owner, LoadBalancerType]] = field(
        default_factory=dict, compare=False
    )
    kept: tuple[Backend, ...] = ()

    def unplanned(self) -> dict[Ref, tuple[Owner, LoadBalancerType]]:
        planned = self.member.backends.values() if self.member else ()
        refs = {each.ref for backend in planned for each in (backend, backend.alternative) if each}
        return {ref: each for ref, each in self.routed.items() if ref not in refs}

    def backends(self) -> list[Backend]:
        used = (*self.kept, *self.member.in_use(), *self.stand_ins) if self.member else ()
        return list({backend.ref: backend for backend in used}.values())

    def claims(self) -> set[Ref]:
        stand_ins = {ref for backend in (*self.kept, *self.stand_ins) for ref in backend.claims()}
        return self.member.claims() | stand_ins if self.member else set()

    def services(self) -> set[Key]:
        return {backend.key for backend in self.backends()}

    def unresolved(self) -> set[Key]:
        return set(self.member.unresolved if self.member else ())


class Members:
    def __init__(self, cluster: Cluster, identity: Identity, site: Site, options: Options) -> None:
        # Called with an Ingress whose plan has changed.
        self.changed: Callable[[Key], None] = lambda _: None
        # Called with the Services whose backends an Ingress has taken up, changed or let go.
        self.backends_changed: Callable[[set[Key]], None] = lambda _: None
        self._cluster = cluster
        self._context = identity, site, options
        self._entries: dict[Key, _Entry] = {}
        self._stale = set(cluster.ingresses)
        self._stirred = asyncio.Event()
        self._readers = _Index[tuple[str, Key]]()
        self._claims = _Index[Ref]()
        self._services = _Index[Key]()
        self._unresolved = _Index[Key]()
        self._node_ports: Counter[int] = Counter()
        self._zones = cluster.zones()
        cluster.ingresses.listen(lambda key, *_: self._outdate([key]))
        cluster.classes.listen(self._follower("class"))
        cluster.services.listen(self._follower("service"))
        cluster.backend_configs.listen(self._follower("backend config"))
        cluster.frontend_configs.listen(self._follower("frontend config"))
        cluster.secrets.changed = self._follower("secret")
        cluster.pods.listen(self._on_pod)
        cluster.nodes.listen(self._on_node)

    async def run(self) -> None:
        while True:
            await self.settle()
            self._stirred.clear()
            await self._stirred.wait()

    async def settle(self) -> None:
        """On return, and until the next `await`, every answer here matches the caches."""
        while self._stale:
            for _ in range(min(_SLICE, len(self._stale))):
                key = self._stale.pop()
                try:
                    self._refresh(key)
                except Exception:
                    log.exception("cannot take in the plan of Ingress %s", key)
            if self._stale:
                await asyncio.sleep(0)

    def get(self, key: Key) -> Member | None:
        if key in self._stale:
            self._stale.remove(key)
            self._refresh(key)
        entry = self._entries.get(key, _Entry())
        if entry.broken:
            raise RuntimeError(f"Ingress {key} could not be translated")
        return entry.member

    def incomplete(self, key: Key) -> bool:
        """A Secret that it names is still being fetched."""
        return self._entries.get(key, _Entry()).incomplete

    def __contains__(self, key: Key) -> bool:
        """Whether the Ingress is ours, as of its last translation."""
        entry = self._entries.get(key)
        return entry is not None and bool(entry.member or entry.broken)

    def __iter__(self) -> Iterator[Key]:
        return iter([key for key in self._entries if key in self])

    def backends(self, key: Key) -> list[Backend]:
        return self._entries.get(key, _Entry()).backends()

    def backends_of(self, service: Key) -> Iterator[Backend]:
        found = {
            each.ref: each for key in self._services.get(service) for each in self.backends(key)
        }
        return (backend for backend in found.values() if backend.key == service)

    def services(self) -> set[Key]:
        return set(self._services.keys)

    def uses(self, service: Key) -> bool:
        return service in self._services.keys

    def claimants(self, ref: Ref) -> set[Key]:
        return self._claims.get(ref)

    def is_unresolved(self, service: Key) -> bool:
        return service in self._unresolved.keys

    def not_found(self, lb_type: LoadBalancerType) -> tuple[Backend, ...]:
        return BackendTranslator(*self._context, ClusterView(self._cluster)).not_found(lb_type)

    def node_ports(self) -> frozenset[int]:
        return frozenset(+self._node_ports) - {0}

    def stand_in(self, key: Key, backends: tuple[Backend, ...], lb_type: LoadBalancerType) -> None:
        """Claim backends that an Ingress needs in place of those in its plan.

        While it changes class it may have a global and a regional frontend, each with its own.
        """
        entry = self._entries[key]
        others = (each for each in entry.stand_ins if not _in_scope(each.ref, lb_type))
        backends = tuple(sorted((*others, *backends), key=lambda each: each.ref.scope))
        if entry.stand_ins != backends:
            self._store(key, replace(entry, stand_ins=backends))

    def keep(
        self, key: Key, routed: Mapping[Ref, Owner], lb_type: LoadBalancerType
    ) -> tuple[Backend, ...]:
        """Note where an Ingress's live routes lead. Returns those backends that its plan lacks.

        They go on following their Services, so that they are protected while they serve.
        """
        old = self._entries[key]
        others = {ref: each for ref, each in old.routed.items() if not _in_scope(ref, lb_type)}
        new = replace(old, routed=others | {ref: (owner, lb_type) for ref, owner in routed.items()})
        self._entries[key] = new
        if new.unplanned() != old.unplanned():
            self._refresh(key)
        return tuple(each for each in self._entries[key].kept if _in_scope(each.ref, lb_type))

    def leave(self, key: Key, lb_type: LoadBalancerType) -> None:
        """Let go of what an Ingress kept for a frontend that is gone."""
        entry = self._entries[key]
        refs = (*entry.routed, *(each.ref for each in entry.stand_ins))
        if any(_in_scope(ref, lb_type) for ref in refs):
            self.keep(key, {}, lb_type)
            self.stand_in(key, (), lb_type)

    def _kept(self, entry: _Entry, view: ClusterView) -> tuple[Backend, ...]:
        translator = BackendTranslator(*self._context, view)
        found = (translator.existing(ref, *each) for ref, each in sorted(entry.unplanned().items()))
        frozen = entry.member and entry.member.claim.frozen
        return tuple(each.frozen() if frozen else each for each in found if each)

    def _refresh(self, key: Key) -> None:
        old = self._entries.get(key, _Entry())
        ingress, view = self._cluster.ingresses.get(key), ClusterView(self._cluster)
        try:
            member = translate(ingress, *self._context, view) if ingress else None
            routed = old.routed if member else {}
            kept = self._kept(_Entry(member, routed=routed), view)
        except Exception:
            # Its last plan goes on protecting what it has, and no other Ingress is held up.
            log.exception("cannot translate Ingress %s", key)
            new = replace(old, broken=True, read=old.read | view.read)
        else:
            secrets = (name for kind, name in view.read if kind == "secret")
            incomplete = any(map(self._cluster.secrets.pending, secrets))
            stand_ins = old.stand_ins if member else ()
            new = _Entry(member, incomplete, False, stand_ins, view.read, routed, kept)
        for kind, name in self._readers.move(key, old.read, new.read):
            if kind == "secret":
                self._cluster.secrets.forget(name)
        if new != old:
            self._store(key, new)
            self.changed(key)
        self._entries[key] = new
        if ingress is None:
            del self._entries[key]

    def _store(self, key: Key, new: _Entry) -> None:
        old = self._entries.get(key, _Entry())
        self._entries[key] = new
        self._claims.move(key, old.claims(), new.claims())
        self._services.move(key, old.services(), new.services())
        resolved = self._unresolved.move(key, old.unresolved(), new.unresolved())
        before, after = ({each.ref: each for each in entry.backends()} for entry in (old, new))
        self._node_ports.subtract(each.service.node_port for each in before.values())
        self._node_ports.update(each.service.node_port for each in after.values())
        moved = {
            backend.key
            for backend in (*before.values(), *after.values())
            if before.get(backend.ref) != after.get(backend.ref)
        }
        if moved or resolved:
            self.backends_changed(moved)

    def _outdate(self, keys: Iterable[Key]) -> None:
        self._stale.update(keys)
        self._stirred.set()

    def _follower(self, kind: str) -> Callable[..., None]:
        return lambda key, *_: self._outdate(self._readers.get((kind, key)))

    def _on_pod(self, _: Key, old: Pod | None, new: Pod | None) -> None:
        if old and new and (old.uid, old.labels, old.ending) == (new.uid, new.labels, new.ending):
            return
        for pod in filter(None, (old, new)):
            for service in self._cluster.services_of(pod):
                self._outdate(self._readers.get(("pods", service.key)))

    def _on_node(self, *_: object) -> None:
        if self._zones != self._cluster.zones():
            self._zones = self._cluster.zones()
            self._outdate(self._readers.get(_ZONES))


def _in_scope(ref: Ref, lb_type: LoadBalancerType) -> bool:
    return bool(ref.location) == lb_type.regional
