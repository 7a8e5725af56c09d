"""Asks the metadata server, which on GKE may not answer in a pod's first seconds."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable
from typing import TypeVar

import aiohttp

from glbc.errors import SetupError
from glbc.model.site import GkeCluster

T = TypeVar("T")

_TIMEOUT = aiohttp.ClientTimeout(total=5)
_PATIENCE = 60.0
_PAUSE = 1.0


class Metadata:
    def __init__(self, patient: bool) -> None:
        """If `patient`, failures are retried during the first minute, for all questions in all."""
        self._clock = asyncio.get_running_loop().time
        self._deadline = self._clock() + (_PATIENCE if patient else 0.0)

    async def setting(self, path: str, key: str) -> str:
        """A value that gce.conf could have given under `key`."""
        if value := await self._get(path):
            return value
        raise SetupError(
            f"the metadata server did not give {path}; set {key} in a gce.conf, "
            "and pass it with --config-file-path"
        )

    async def gke_cluster(self) -> GkeCluster | None:
        values = []
        for field in GkeCluster._fields:
            if not (value := await self._get(f"instance/attributes/cluster-{field}")):
                return None
            values.append(value)
        return GkeCluster(*values)

    async def persist(self, step: Callable[[], Awaitable[T]]) -> T:
        """Repeat a step that needs the server, for as long as it may still be starting."""
        while self._clock() < self._deadline:
            with contextlib.suppress(SetupError, aiohttp.ClientError, TimeoutError):
                return await step()
            await asyncio.sleep(_PAUSE)
        return await step()

    async def _get(self, path: str) -> str:
        """Empty if the server has no such value, or does not answer."""
        try:
            return await self.persist(lambda: _ask(path))
        except (aiohttp.ClientError, TimeoutError):
            return ""


async def _ask(path: str) -> str:
    host = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
    url, headers = f"http://{host}/computeMetadata/v1/{path}", {"Metadata-Flavor": "Google"}
    async with aiohttp.request("GET", url, headers=headers, timeout=_TIMEOUT) as response:
        if response.status == 404:
            return ""
        response.raise_for_status()
        return await response.text()
