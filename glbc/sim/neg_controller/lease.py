"""Leader election as client-go does it."""

import asyncio
from contextlib import suppress

from fakegce import Cloud
from fakekube import Admin, ApiError, Json
from glbc.sim.neg_controller.clock import now
from glbc.sim.objects import manifest

_DURATION = 15
_RENEW_DEADLINE = 10
_RETRY = 2


class Lease:
    def __init__(self, kube: Admin, cloud: Cloud, ref: str, holder: str) -> None:
        self.held = False
        self._kube = kube
        self._cloud = cloud
        self._ref = ref
        self._holder = holder
        self._seen: Json = {}
        self._seen_at = 0.0

    async def acquire(self) -> None:
        while not self.held:
            await asyncio.sleep(_RETRY)
            await self.attempt()

    async def keep(self) -> None:
        """Renew until someone else has the Lease, or the deadline for a renewal has passed."""
        with suppress(TimeoutError):
            while self.held:
                await asyncio.sleep(_RETRY)
                async with asyncio.timeout(_RENEW_DEADLINE):
                    while not await self.attempt() and self.held:
                        await asyncio.sleep(_RETRY)
        self.held = False

    async def attempt(self) -> bool:
        """Try once to take or renew the Lease."""
        try:
            current = await self._kube.find("Lease", self._ref)
            spec = current.get("spec", {}) if current else {}
            if self._is_taken(spec):
                self.held = False
                return False
            claim = self._claim(spec)
            if current:
                await self._update(current, claim)
            else:
                api_version = "coordination.k8s.io/v1"
                await self._kube.create(manifest(api_version, "Lease", self._ref, spec=claim))
        except (ApiError, OSError):
            return False
        self.held = True
        return True

    async def release(self) -> None:
        # A renewal that was under way at shutdown may land first, and fail the first try.
        for _ in range(2):
            with suppress(ApiError, OSError):
                current = await self._kube.get("Lease", self._ref)
                if current.get("spec", {}).get("holderIdentity") == self._holder:
                    await self._update(current, {"holderIdentity": "", "leaseDurationSeconds": 1})
                return

    def _is_taken(self, spec: Json) -> bool:
        """A Lease expires by how long it was seen unchanged, whatever its timestamps say."""
        time = asyncio.get_running_loop().time()
        if spec != self._seen:
            self._seen, self._seen_at = spec, time
        fresh = time < self._seen_at + float(spec.get("leaseDurationSeconds", 0))
        return fresh and spec.get("holderIdentity", "") not in ("", self._holder)

    def _claim(self, spec: Json) -> Json:
        stamp = now(self._cloud).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        claim: Json = {"leaseDurationSeconds": _DURATION, "renewTime": stamp}
        if spec.get("holderIdentity") != self._holder:
            transitions = spec.get("leaseTransitions", 0) + 1 if spec else 0
            claim.update(
                holderIdentity=self._holder, acquireTime=stamp, leaseTransitions=transitions
            )
        return claim

    async def _update(self, current: Json, spec: Json) -> None:
        version = {"resourceVersion": current["metadata"]["resourceVersion"]}
        await self._kube.patch("Lease", self._ref, {"metadata": version, "spec": spec})
