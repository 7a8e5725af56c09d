"""The project's load balancing resources as last seen, and whose they are."""

from collections import defaultdict
from collections.abc import Mapping

from aiogce.refs import Json, Ref
from glbc.model.kinds import BACKEND_SERVICES, HEALTH_CHECKS, Kind, linked
from glbc.model.ownership import Ownership
from glbc.model.records import CLUSTER, Owner, record_of
from kubeloop.api import Key


class Cloud:
    """Holds other people's resources too, since they show which of ours are in use."""

    def __init__(self, ownership: Ownership) -> None:
        self.ownership = ownership
        self.users: dict[Ref, set[Ref]] = {}
        self.owners: dict[Ref, Owner] = {}
        # A write to these may or may not have happened. They are read before they are trusted.
        self.unsure: set[Ref] = set()
        self._kinds: dict[str, dict[Ref, Json]] = defaultdict(dict)
        self._owned: dict[tuple[str, Key], set[Ref]] = {}

    def get(self, ref: Ref | None) -> Json:
        """Empty if there is no such resource."""
        return self._kinds[ref.kind].get(ref, {}) if ref else {}

    def get_own(self, owner: Owner, ref: Ref) -> Json:
        return self.get(ref) if self.belongs(ref, owner) else {}

    def of_kind(self, kind: Kind) -> Mapping[Ref, Json]:
        return self._kinds[kind.name]

    def owned_by(self, kind: str, key: Key) -> set[Ref]:
        """What is proven to belong to an Ingress or a Service."""
        return set(self._owned.get((kind, key), ()))

    def namespace_of(self, ref: Ref) -> str:
        """The namespace of the resource's owner. Empty if that is the cluster, or unknown."""
        return self.owners.get(ref, CLUSTER).key.namespace

    def belongs(self, ref: Ref, owner: Owner) -> bool:
        """Whether `ref`, whose name follows from the live object `owner`, exists and is owner's."""
        resource = self.get(ref)
        if not resource or ref in self.owners:
            return self.owners.get(ref) == owner
        return self.ownership.permits(ref, resource, owner) or self._vouched(ref, resource, owner)

    def _vouched(self, ref: Ref, resource: Json, owner: Owner) -> bool:
        """Whether a resource edited or remade by hand is ours by its place in our load balancer."""
        if ref in HEALTH_CHECKS:
            service = BACKEND_SERVICES.beside(ref)
            used = service in self.users.get(ref, ()) and self.owners.get(service) == owner
            return used and not record_of(resource)
        onward = linked(resource, "target") or linked(resource, "urlMap")
        if onward is None or resource.get("description"):
            return False
        return self.ownership.names(owner, onward) and self.belongs(onward, owner)
