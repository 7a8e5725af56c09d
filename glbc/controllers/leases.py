"""The Leases that glbc takes, and who holds them now."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime

from glbc.model.diagnostics import quote
from glbc.model.identity import mode_of
from glbc.settings import Settings
from kubeloop.api import Api, Key
from kubeloop.election import LEASES

HOLDER_MARK = "_glbc-"  # in the identity under which glbc holds a Lease


def leases(settings: Settings) -> list[Key]:
    """The Leases of one identity, in the order taken. The first is the one to report on."""
    name = settings.lease_name or mode_of(settings.alongside).lease
    if not settings.alongside:
        return [Key(settings.lease_namespace or "kube-system", name)]
    home = os.environ.get("POD_NAMESPACE")
    if settings.lease_namespace or settings.lease_name:
        return [Key(settings.lease_namespace or home or "glbc-system", name)]
    # Every install must want the same Lease. Autopilot refuses writes to Kubernetes' own
    # namespaces, which leaves `default`. Release 0.1.0 takes only the one in its pod's namespace.
    namespaces = filter(None, ("default", home))
    return [Key(each, name) for each in dict.fromkeys(namespaces)]


def neg_lease(settings: Settings) -> Key:
    """The Lease of ingress-gce's NEG controller, which glbc only reads."""
    return Key(settings.lease_namespace or "kube-system", "ingress-gce-neg-lock")


@dataclass(frozen=True)
class Lease:
    lease: Key
    last_holder: str  # empty if it was released, or never taken
    silence: float  # since it was renewed, by this machine's clock
    renewed: str | None
    duration: float

    @classmethod
    async def read(cls, kube: Api, lease: Key, settings: Settings) -> "Lease":
        spec = (await kube.get(LEASES, lease) or {}).get("spec") or {}
        silence, duration = 0.0, spec.get("leaseDurationSeconds", settings.lease_timing.lease)
        if renewed := spec.get("renewTime"):
            silence = (datetime.now(UTC) - datetime.fromisoformat(renewed)).total_seconds()
        return cls(lease, spec.get("holderIdentity") or "", silence, renewed, duration)

    @property
    def expired(self) -> bool:
        return self.silence > self.duration

    @property
    def holder(self) -> str:
        return "" if self.expired else self.last_holder

    @property
    def ours(self) -> bool:
        return HOLDER_MARK in self.holder

    @property
    def theirs(self) -> bool:
        return bool(self.holder) and not self.ours

    def __str__(self) -> str:
        if not self.last_holder:
            return f"{self.lease} is free"
        if self.expired:
            return f"{self.lease} has expired; {quote(self.last_holder)} held it last"
        return f"{self.lease} is held by {quote(self.holder)}"
