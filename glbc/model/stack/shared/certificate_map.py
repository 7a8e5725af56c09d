"""Serves certificates on a global load balancer: a certificate map with an entry for each name."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property

from aiogce.refs import Json, Ref
from glbc.model.inputs.certificates import KeyPair, wildcard_of
from glbc.model.kinds import CERTIFICATE_MAPS, MAP_ENTRIES, linked
from glbc.model.records import record_of
from glbc.model.resources.certificate_manager import (
    PRIMARY,
    CertificateMap,
    MapEntry,
    UploadedCertificate,
    certificates_of,
    secret_of,
)
from glbc.model.shared.table import namespaces
from glbc.model.stack.shared.certificates import SharedCertificates
from glbc.model.stack.shared.uploads import Wish
from glbc.model.stack.values import Ensure

_MOST_ENTRIES = 100  # of one certificate. More hosts get a copy of it.
_MOST_COPIES = 50


class CertificateEntries(SharedCertificates):
    @cached_property
    def _map(self) -> Ref:
        return self._draft.live.site.ref(False, CERTIFICATE_MAPS.name, self._names.certificate_map)

    @cached_property
    def _entries(self) -> dict[str, Json]:
        """The live entries, by host."""
        found = (self._cloud.get(ref) for ref in self._draft.stack.owned if ref in MAP_ENTRIES)
        return {each.get("hostname", PRIMARY): each for each in found if each}

    @cached_property
    def _promised(self) -> Counter[Ref]:
        """For each certificate, the entries that are yet to name it."""
        return Counter()

    def _served_names(self) -> Iterable[str]:
        return self._entries.keys() - {PRIMARY}

    def _all_served(self) -> list[Ref]:
        hosts = sorted(self._entries)  # The primary entry comes first.
        return [*dict.fromkeys(ref for h in hosts for ref in certificates_of(self._entries[h]))]

    def _served(self, name: str) -> Ref | None:
        ref = next(iter(certificates_of(self._entries.get(name, {}))), None)
        own = ref in self._draft.stack.owned and not record_of(self._cloud.get(ref)).get("default")
        return ref if own else None

    def _provide(self, name: str, wish: Wish, pair: KeyPair) -> Ref | None:
        def copies() -> Iterator[UploadedCertificate]:
            return (
                self.uploads.certificate(wish.secret, pair, copy) for copy in range(_MOST_COPIES)
            )

        served = self._served(name)
        same = served and secret_of(self._cloud.get(served)) == wish.secret
        certificate = (
            next((each for each in copies() if each.ref == served), None) if same else None
        )
        if certificate is None:
            certificate = next(filter(self._has_room, copies()), None)
            if certificate is None:
                return None
            self._promised[certificate.ref] += 1
        return self.uploads.upload(certificate, wish.member, name)

    def _has_room(self, certificate: UploadedCertificate) -> bool:
        ref = certificate.ref
        return len(self._cloud.users.get(ref, ())) + self._promised[ref] < _MOST_ENTRIES

    def _serve(self, chosen: dict[str, Ref]) -> tuple[Ref, ...]:
        wanted = self._class_entries(chosen) | chosen
        if not (wanted or self.uploads.coming):
            return ()
        holder = CertificateMap(self._map, self._record)
        self.uploads.attempt(Ensure(holder), None)
        for name, certificate in wanted.items():
            ref = self._map.sibling(MAP_ENTRIES.name, self._names.map_entry(name))
            wishes = self._wishes.get(name, ()) if name in chosen else ()
            tenant = wishes[0].member.namespace if wishes else ""
            entry = MapEntry(ref, self._record, name, certificate, tenant)
            for member in [each.member for each in wishes] or [self._lb.key.owner.key]:
                outcome = self.uploads.attempt(Ensure(entry), member)
                if outcome and not outcome.waiting:
                    self._refused.add(name)
        self._draft.stack.relist |= any(e.get("state") != "ACTIVE" for e in self._entries.values())
        return (self._map,) if self._draft.live.writes.usable(holder) else ()

    def _class_entries(self, chosen: dict[str, Ref]) -> dict[str, Ref]:
        """IAP refuses requests that the primary entry serves, so each name gets its own as well."""
        entries = dict(self._class_names)
        if self._classes:
            entries[PRIMARY] = self._classes[0]
        # A namespace's wildcard must not be served for the host of another.
        for host in itertools.chain(self._table.hosts, self._table.reserved):
            theirs = secret_of(self._cloud.get(chosen.get(wildcard_of(host))))
            if theirs and theirs.namespace not in namespaces(self._table.answering(host)):
                if ours := self._class_certificate(host):
                    entries[host] = ours
        return entries

    def _is_secured(self, name: str) -> bool:
        entry = self._entries.get(name) or self._entries.get(wildcard_of(name), {})
        attached = self._is_open and linked(self._proxy, "certificateMap") == self._map
        return attached and entry.get("state") == "ACTIVE"
