"""The project's load balancing resources as we last saw them, and which of them are ours."""

import asyncio
import contextlib
import itertools
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

from aiogce.client import Compute
from aiogce.errors import Unavailable
from aiogce.refs import Json, Ref
from glbc.model.kinds import (
    BACKEND_SERVICES,
    HEALTH_CHECKS,
    LISTED,
    Kind,
    Scope,
    linked,
    references,
)
from glbc.model.ownership import Ownership
from glbc.model.records import CLUSTER, Owner, record_of
from glbc.model.site import Site
from kubeloop.api import Key

log = logging.getLogger(__name__)

_SLICE = 200  # resources taken in between turns of the event loop

K = TypeVar("K")
Listener = Callable[[Ref, Json | None, Json | None], None]


class Inventory:
    """Other people's resources are listed too: they show what of ours they rely on."""

    def __init__(self, compute: Compute, site: Site, ownership: Ownership) -> None:
        self.ownership = ownership
        self.users: dict[Ref, set[Ref]] = {}
        self.owners: dict[Ref, Owner] = {}
        # A write to these may or may not have happened. They are read before they are trusted.
        self.unsure: set[Ref] = set()
        # A write to these is under way. Only its author may say how they read.
        self.changing: set[Ref] = set()
        self.silent_zones: set[str] = set()  # those that the last listing could not reach
        self._compute = compute
        self._site = site
        self._kinds: dict[str, dict[Ref, Json]] = defaultdict(dict)
        self._owned: dict[tuple[str, Key], set[Ref]] = {}
        self._listeners: list[Listener] = []
        self._ticks = itertools.count(1)
        self._written: dict[Ref, int] = {}

    def get(self, ref: Ref) -> Json | None:
        return self._kinds[ref.kind].get(ref)

    def get_own(self, owner: Owner, ref: Ref) -> Json | None:
        return self.get(ref) if self.belongs(ref, owner) else None

    def of_kind(self, kind: Kind) -> Mapping[Ref, Json]:
        return self._kinds[kind.name]

    def owned_by(self, kind: str, key: Key) -> set[Ref]:
        """What is proven to belong to an Ingress or a Service."""
        return set(self._owned.get((kind, key), ()))

    def namespace_of(self, ref: Ref) -> str:
        """That of its owner. Empty if it is the whole cluster's, or not known to be ours."""
        return self.owners.get(ref, CLUSTER).key.namespace

    def listen(self, listener: Listener) -> None:
        self._listeners.append(listener)

    def belongs(self, ref: Ref, owner: Owner) -> bool:
        """Whether `ref`, a name that follows from the live object `owner`, exists and is its."""
        resource = self.get(ref)
        if resource is None or ref in self.owners:
            return self.owners.get(ref) == owner
        return self.ownership.permits(ref, resource, owner) or self._vouched(ref, resource, owner)

    def _vouched(self, ref: Ref, resource: Json, owner: Owner) -> bool:
        """A part that was edited or remade by hand is known by its place in our load balancer."""
        if ref in HEALTH_CHECKS:
            service = BACKEND_SERVICES.beside(ref)
            used = service in self.users.get(ref, ()) and self.owners.get(service) == owner
            return used and not record_of(resource)
        onward = linked(resource, "target") or linked(resource, "urlMap")
        if onward is None or resource.get("description"):
            return False
        return self.ownership.names(owner, onward) and self.belongs(onward, owner)

    def adopt(self, ref: Ref, owner: Owner) -> None:
        """Remember a proof that rests on a live object, since the object may go first."""
        self.owners[ref] = owner
        self._owned.setdefault((owner.kind, owner.key), set()).add(ref)

    def rivals(self) -> list[Ref]:
        everything = {ref: each for kind in self._kinds.values() for ref, each in kind.items()}
        return self.ownership.rivals(everything, self.users)

    async def load(self) -> None:
        """List everything. A failed listing takes nothing in. A silent zone stays as it was."""
        began = next(self._ticks)
        site, silent = self._site, set[str]()

        async def zonal(kind: str) -> list[Json]:
            resources, zones = await self._compute.items_everywhere(site.project, kind)
            silent.update(zones)
            return resources

        in_zones = [name for name, kind in LISTED.items() if kind.scope is Scope.ZONE]
        others = (name for name in LISTED if name not in in_zones)
        scopes = [site.ref(regional, kind) for kind in others for regional in (False, True)]
        listings = await asyncio.gather(
            *map(self._compute.items, scopes), *map(zonal, in_zones), return_exceptions=True
        )
        known = (ref for kind in LISTED for ref in self._kinds[kind])
        found: dict[Ref, Json | None] = {ref: None for ref in known if ref.location not in silent}
        for listing in listings:
            if isinstance(listing, BaseException):
                raise listing
            for resource in listing:
                if (ref := Ref.parse(resource["selfLink"])) is None:
                    raise Unavailable(f"Compute lists {resource['name']} with a malformed link")
                found[ref] = resource
        self.silent_zones = silent
        for count, (ref, listed) in enumerate(found.items(), 1):
            self._observe(ref, listed, began)
            if count % _SLICE == 0:
                await asyncio.sleep(0)
        self._written = {ref: tick for ref, tick in self._written.items() if tick > began}

    async def reread(self, ref: Ref) -> bool:
        """Read a resource that somebody else may be changing. True if it appeared or vanished."""
        began, existed = next(self._ticks), self.get(ref) is not None
        self._observe(ref, await self._compute.get(ref), began)
        return existed != (self.get(ref) is not None)

    def put(self, ref: Ref, new: Json | None) -> None:
        """Record what the author of a write has read or written."""
        self._written[ref] = next(self._ticks)
        self.unsure.discard(ref)
        old = self.get(ref)
        if old == new:
            return
        if new is None:
            del self._kinds[ref.kind][ref]
            # The cloud deletes nothing that is in use, so its users are not as we last saw them.
            self.unsure |= self.owners.keys() & self.users.get(ref, set())
        else:
            self._kinds[ref.kind][ref] = new
        before, after = references(ref, old), references(ref, new)
        for used in after - before:
            self.users.setdefault(used, set()).add(ref)
        for used in before - after:
            _remove(self.users, used, ref)
        if not (
            old
            and new
            and all(old.get(part) == new.get(part) for part in ("description", "labels"))
        ):
            if owner := self.owners.pop(ref, None):
                _remove(self._owned, (owner.kind, owner.key), ref)
            with _contained(ref):
                if new and (owner := self.ownership.proven(ref, new)):
                    self.adopt(ref, owner)
        for listener in self._listeners:
            with _contained(ref):
                listener(ref, old, new)

    def _observe(self, ref: Ref, resource: Json | None, began: int) -> None:
        """A read that began before a write ended must not undo it."""
        if ref not in self.changing and self._written.get(ref, 0) < began:
            self.put(ref, resource)


@contextlib.contextmanager
def _contained(ref: Ref) -> Iterator[None]:
    """One odd resource must not keep the rest of a listing out, nor the other listeners."""
    try:
        yield
    except Exception:
        log.exception("cannot take in %s", ref)


def _remove(index: dict[K, set[Ref]], term: K, ref: Ref) -> None:
    index[term].discard(ref)
    if not index[term]:
        del index[term]
