"""Transports that can only read. Reports use them in place of the real transports."""

from collections.abc import AsyncIterator, Mapping
from typing import Unpack

from aiogce import client
from aiogce.refs import Json
from kubeloop import api

CLOUD_READS = (
    "get",
    "list",
    "aggregatedList",
    "getHealth",
    "listInstances",
    "listNetworkEndpoints",
    "validate",
)


class WriteRefused(RuntimeError):
    """A report tried to write, which is a bug in glbc."""


class ReadOnlyCloud:
    def __init__(self, real: client.Transport) -> None:
        self._real = real

    async def send(
        self, collection: str, method: str, params: Json, body: Json | None
    ) -> tuple[int, Json]:
        if method not in CLOUD_READS:
            raise WriteRefused(f"{collection}.{method}")
        return await self._real.send(collection, method, params, body)


class ReadOnlyCluster:
    def __init__(self, real: api.Transport) -> None:
        self._real = real

    async def request(
        self, method: str, path: str, **options: Unpack[api.RequestOptions]
    ) -> tuple[int, Json]:
        if method != "GET":
            raise WriteRefused(f"{method} {path}")
        return await self._real.request(method, path, **options)

    def stream(
        self, path: str, *, query: Mapping[str, str], accept: str = api.JSON
    ) -> AsyncIterator[Json]:
        return self._real.stream(path, query=query, accept=accept)
