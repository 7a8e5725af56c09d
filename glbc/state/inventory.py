"""Keeps the cache of cloud resources current, from listings and from our own writes."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Callable, Iterator
from typing import TypeVar

from aiogce.client import Compute
from aiogce.errors import Unavailable
from aiogce.listings import UNNAMED
from aiogce.refs import GLOBAL, Json, Ref
from glbc.model.kinds import FIREWALLS, LISTED, Scope, references
from glbc.model.live.cloud import Cloud
from glbc.model.ownership import Ownership
from glbc.model.records import Owner
from glbc.model.site import Site

log = logging.getLogger(__name__)

_SLICE = 200  # resources taken in between turns of the event loop

K = TypeVar("K")
Listener = Callable[[Ref, Json | None, Json | None], None]


class Inventory(Cloud):
    def __init__(self, compute: Compute, site: Site, ownership: Ownership) -> None:
        super().__init__(ownership)
        self.compute = compute
        self.site = site
        host = site.network_ref.project
        self.firewall = Ref(host, GLOBAL, FIREWALLS.name, ownership.identity.firewall)
        # A write to these is under way. Only its task may update their cached state.
        self.changing: set[Ref] = set()
        self.silent_zones: set[str] = set()  # those that the last listing could not reach
        self._listeners: list[Listener] = []
        self._ticks = itertools.count(1)
        self._written: dict[Ref, int] = {}

    def listen(self, listener: Listener) -> None:
        self._listeners.append(listener)

    def adopt(self, ref: Ref, owner: Owner) -> None:
        """Remember the owner, since the live object that proves it may be deleted first."""
        self.owners[ref] = owner
        self._owned.setdefault((owner.kind, owner.key), set()).add(ref)

    def rivals(self) -> list[Ref]:
        everything = {ref: each for kind in self._kinds.values() for ref, each in kind.items()}
        return self.ownership.rivals(everything, self.users)

    async def load(self) -> None:
        """List everything. If a listing fails, nothing changes. A silent zone stays as it was."""
        began = next(self._ticks)
        site, silent = self.site, set[str]()

        async def zonal(kind: str) -> list[Json]:
            resources, zones = await self.compute.items_everywhere(site.project, kind)
            silent.update(zones)
            return resources

        in_zones = [name for name, kind in LISTED.items() if kind.scope is Scope.ZONE]
        others = (name for name in LISTED if name not in in_zones)
        scopes = [site.ref(regional, kind) for kind in others for regional in (False, True)]
        listings = await asyncio.gather(
            *map(self.compute.items, scopes), *map(zonal, in_zones), return_exceptions=True
        )
        known = (ref for kind in LISTED for ref in self._kinds[kind])
        found: dict[Ref, Json | None] = {ref: None for ref in known if not _is_in(ref, silent)}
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
        began, existed = next(self._ticks), bool(self.get(ref))
        self._observe(ref, await self.compute.get(ref), began)
        return existed != bool(self.get(ref))

    def put(self, ref: Ref, new: Json | None) -> None:
        """Cache a resource as it was just read or written. None means that it is gone."""
        self._written[ref] = next(self._ticks)
        self.unsure.discard(ref)
        old = self.get(ref) or None
        if old == new:
            return
        if new is None:
            del self._kinds[ref.kind][ref]
            # The cloud deletes nothing that is in use, so the cached users must be out of date.
            self.unsure |= self.owners.keys() & self.users.get(ref, set())
        else:
            self._kinds[ref.kind][ref] = new
        before, after = references(ref, old), references(ref, new)
        for used in after - before:
            self.users.setdefault(used, set()).add(ref)
        for used in before - after:
            discard(self.users, used, ref)
        if not (
            old
            and new
            and all(old.get(part) == new.get(part) for part in ("description", "labels"))
        ):
            if owner := self.owners.pop(ref, None):
                discard(self._owned, (owner.kind, owner.key), ref)
            with _contained(ref):
                if new and (owner := self.ownership.proven(ref, new)):
                    self.adopt(ref, owner)
        for listener in self._listeners:
            with _contained(ref):
                listener(ref, old, new)

    def _observe(self, ref: Ref, resource: Json | None, began: int) -> None:
        """Cache a read, unless a write has overtaken it or is under way."""
        if ref not in self.changing and self._written.get(ref, 0) < began:
            self.put(ref, resource)


def _is_in(ref: Ref, silent: set[str]) -> bool:
    """Whether the listing that would have shown a resource missed its zone, or may have."""
    zonal = LISTED[ref.kind].scope is Scope.ZONE
    return zonal and not silent.isdisjoint((ref.location, ref.region, UNNAMED))


@contextlib.contextmanager
def _contained(ref: Ref) -> Iterator[None]:
    """Log an error, so that one odd resource stops neither a listing nor the other listeners."""
    try:
        yield
    except Exception:
        log.exception("cannot take in %s", ref)


def discard(index: dict[K, set[Ref]], term: K, ref: Ref) -> None:
    index[term].discard(ref)
    if not index[term]:
        del index[term]
