"""Lists Certificate Manager into the project's cache.

That API may be off, and its quota is small. So it is listed only where a shared load balancer
records that it has TLS, and its failure fails no other listing.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping

from aiogce.client import Compute
from aiogce.errors import CloudError
from aiogce.refs import GLOBAL, Json, Ref
from glbc.model.identity import ALONGSIDE
from glbc.model.kinds import CERTIFICATE_MAPS, MANAGED_CERTIFICATES, MAP_ENTRIES, URL_MAPS
from glbc.model.live.shared import CertificateListing
from glbc.model.records import record_of

log = logging.getLogger(__name__)

Found = dict[Ref, Json | None]


class Certificates:
    def __init__(
        self,
        compute: Compute,
        kinds: Mapping[str, Mapping[Ref, Json]],
        take_in: Callable[[Callable[[], Awaitable[Found]]], Awaitable[None]],
    ) -> None:
        """`take_in` runs a listing, and caches what it found."""
        self.listing = CertificateListing()
        self._compute = compute
        self._kinds = kinds
        self._take_in = take_in

    async def load(self, entries_only: bool = False) -> None:
        """`entries_only` is enough to see which entries have become active."""
        maps = self._kinds[URL_MAPS.name].items()
        scopes = {ref.sibling("", "") for ref, each in maps if record_of(each).get("tls")}
        if not scopes:
            return
        self.listing.tried_at = asyncio.get_running_loop().time()
        try:
            await self._take_in(lambda: self._list(scopes, entries_only))
        except CloudError as error:
            log.warning("cannot list Certificate Manager: %s", error)
            self.listing.error = error
        else:
            self.listing.error, self.listing.done = None, True

    async def _list(self, scopes: set[Ref], entries_only: bool) -> Found:
        found: Found = {}
        for scope in () if entries_only else sorted(scopes):
            found |= await self._collection(scope.sibling(MANAGED_CERTIFICATES.name))
            if scope.scope == GLOBAL:
                found |= await self._collection(scope.sibling(CERTIFICATE_MAPS.name))
        maps = {**self._kinds[CERTIFICATE_MAPS.name], **found}
        for ref, there in maps.items():
            if ref in CERTIFICATE_MAPS and ref.name.startswith(f"{ALONGSIDE.prefix}-"):
                entries = ref.sibling(MAP_ENTRIES.name, f"{ref.name}/")
                found |= await self._collection(entries) if there else self._known(entries)
        return found

    async def _collection(self, collection: Ref) -> Found:
        found = self._known(collection)
        for each in await self._compute.items(collection):
            found[collection._replace(name=each["name"])] = each
        return found

    def _known(self, collection: Ref) -> Found:
        cached = self._kinds[collection.kind]
        return {
            r: None
            for r in cached
            if r.scope == collection.scope and r.name.startswith(collection.name)
        }
