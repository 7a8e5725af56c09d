"""The production transport: kubernetes-asyncio for configuration, credentials and requests."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Mapping
from typing import Any, Unpack

import aiohttp
from kubernetes_asyncio import client, config

from kubeloop.api import JSON, Json, RequestOptions

_TIMEOUT = 30.0


async def configure(kubeconfig: str | None, server: str | None = None) -> client.Configuration:
    """Load a kubeconfig file or, given none, the pod's service account."""
    configuration = client.Configuration()
    if kubeconfig is None:
        config.load_incluster_config(client_configuration=configuration)
    else:
        loader = await config.load_kube_config(
            kubeconfig, client_configuration=configuration, persist_config=False
        )
        lock = asyncio.Lock()

        async def renew_token(current: client.Configuration) -> None:
            # The library runs an exec plugin once only, and with no time limit.
            async with lock, asyncio.timeout(_TIMEOUT):
                await loader.load_and_set(current)
                current.host = server or current.host

        configuration.refresh_api_key_hook = renew_token
    configuration.host = server or configuration.host
    return configuration


class HttpTransport:
    def __init__(self, configuration: client.Configuration) -> None:
        self._client: Any = client.ApiClient(configuration)

    async def close(self) -> None:
        await self._client.close()

    async def request(
        self, method: str, path: str, **options: Unpack[RequestOptions]
    ) -> tuple[int, Json]:
        async with self._open(method, path, options, _TIMEOUT) as response:
            return response.status, await _read(response)

    async def stream(
        self, path: str, *, query: Mapping[str, str], accept: str = JSON
    ) -> AsyncIterator[Json]:
        limit = float(query["timeoutSeconds"]) + _TIMEOUT
        async with self._open("GET", path, {"query": query, "accept": accept}, limit) as response:
            if response.status >= 400:
                yield {"type": "ERROR", "object": await _read(response) | {"code": response.status}}
                return
            # Lines are split here because aiohttp caps their length, and an event can be longer.
            buffer = bytearray()
            async for chunk in response.content.iter_any():
                buffer += chunk
                if b"\n" in chunk:
                    *lines, buffer = buffer.split(b"\n")
                    for line in filter(None, lines):
                        yield json.loads(line)

    @contextlib.asynccontextmanager
    async def _open(
        self, method: str, path: str, options: RequestOptions, limit: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = {
            "Accept": options.get("accept", JSON),
            "Content-Type": options.get("content_type", JSON),
        }
        try:
            response = await self._client.call_api(
                path,
                method,
                query_params=list(options.get("query", {}).items()),
                header_params=headers,
                body=options.get("body"),
                auth_settings=["BearerToken"],
                _preload_content=False,
                _request_timeout=aiohttp.ClientTimeout(total=limit, sock_connect=10),
            )
            async with response:
                yield response
        except (aiohttp.ClientError, json.JSONDecodeError, UnicodeDecodeError) as error:
            raise OSError(f"{type(error).__name__}: {error}") from error


async def _read(response: aiohttp.ClientResponse) -> Json:
    payload = await response.read()
    if response.status >= 400 and response.content_type != JSON:
        return {"message": f"HTTP {response.status} {response.reason}"}
    reply: Json = json.loads(payload)
    return reply
