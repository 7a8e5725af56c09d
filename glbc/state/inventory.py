"""One identity's view of the project: which of the cached resources are its own."""

import contextlib
import logging
from collections.abc import Iterator

from aiogce.refs import GLOBAL, Json, Ref
from glbc.model.kinds import BACKEND_SERVICES, FIREWALLS
from glbc.model.live.cloud import Cloud
from glbc.model.ownership import Ownership
from glbc.model.records import Owner, record_of
from glbc.state.project import Listener, Project, discard
from kubeloop.listeners import subscribe

log = logging.getLogger(__name__)


class Inventory(Cloud):
    def __init__(self, project: Project, ownership: Ownership) -> None:
        super().__init__(ownership)
        self._kinds, self.users, self.unsure = project.kinds, project.users, project.unsure
        self.project, self.compute, self.site = project, project.compute, project.site
        self.put, self.reread = project.put, project.reread
        host = project.site.network_ref.project
        self.firewall = Ref(host, GLOBAL, FIREWALLS.name, ownership.identity.firewall)
        self.changing: set[Ref] = set()  # A write of this identity's is under way to each.
        # The backend services of the cluster's other identity, by their Service's key as text.
        self.siblings: dict[str, set[Ref]] = {}
        self._listeners: list[Listener] = []
        for resources in project.kinds.values():
            for ref, resource in resources.items():
                self._prove(ref, resource)
        subscribe(project.changing, self.changing)
        subscribe(project.listeners, self._on_resource)

    def listen(self, listener: Listener) -> None:
        self._listeners.append(listener)

    def adopt(self, ref: Ref, owner: Owner) -> None:
        """Remember the owner, since the live object that proves it may be deleted first."""
        self.owners[ref] = owner
        self._owned.setdefault((owner.kind, owner.key), set()).add(ref)

    def rivals(self) -> list[Ref]:
        everything = {ref: each for kind in self._kinds.values() for ref, each in kind.items()}
        return self.ownership.rivals(everything, self.users)

    def _on_resource(self, ref: Ref, old: Json | None, new: Json | None) -> None:
        if new is None:
            # The cloud deletes nothing that is in use, so the cached users must be out of date.
            self.unsure |= self.owners.keys() & self.users.get(ref, set())
        if not (old and new and all(old.get(k) == new.get(k) for k in ("description", "labels"))):
            if owner := self.owners.pop(ref, None):
                discard(self._owned, (owner.kind, owner.key), ref)
            if service := self._siblings_service(ref, old):
                discard(self.siblings, service, ref)
            self._prove(ref, new)
        for listener in self._listeners:
            with _contained(ref):
                listener(ref, old, new)

    def _prove(self, ref: Ref, resource: Json | None) -> None:
        with _contained(ref):
            if resource and (owner := self.ownership.proven(ref, resource)):
                self.adopt(ref, owner)
            if service := self._siblings_service(ref, resource):
                self.siblings.setdefault(service, set()).add(ref)

    def _siblings_service(self, ref: Ref, resource: Json | None) -> str:
        record = record_of(resource) if ref in BACKEND_SERVICES else {}
        identity = self.ownership.identity
        other = (
            record.get("cluster") == identity.cluster and record.get("mode") != identity.mode.name
        )
        return str(record.get("for", "")) if other else ""


@contextlib.contextmanager
def _contained(ref: Ref) -> Iterator[None]:
    """Log an error, so that one odd resource stops neither a listing nor the other listeners."""
    try:
        yield
    except Exception:
        log.exception("cannot take in %s", ref)
