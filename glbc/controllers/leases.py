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
    """The Leases, in the order taken. By default they are ingress-gce's, so only one of us acts."""
    first, *rest = mode_of(settings.alongside).leases
    home = os.environ.get("POD_NAMESPACE", "glbc-system") if settings.alongside else "kube-system"
    names = (settings.lease_name or first, *rest)
    return [Key(settings.lease_namespace or home, name) for name in names]


@dataclass(frozen=True)
class Lease:
    lease: Key
    last_holder: str  # empty if it was released, or never taken
    expired: bool

    @classmethod
    async def read(cls, kube: Api, lease: Key, settings: Settings) -> "Lease":
        spec = (await kube.get(LEASES, lease) or {}).get("spec") or {}
        expired = False
        if renewed := spec.get("renewTime"):
            silence = (datetime.now(UTC) - datetime.fromisoformat(renewed)).total_seconds()
            expired = silence > spec.get("leaseDurationSeconds", settings.lease_timing.lease)
        return cls(lease, spec.get("holderIdentity") or "", expired)

    @property
    def holder(self) -> str:
        return "" if self.expired else self.last_holder

    @property
    def ours(self) -> bool:
        return HOLDER_MARK in self.holder

    def __str__(self) -> str:
        if not self.last_holder:
            return f"{self.lease} is free"
        if self.expired:
            return f"{self.lease} has expired; {quote(self.last_holder)} held it last"
        return f"{self.lease} is held by {quote(self.holder)}"
