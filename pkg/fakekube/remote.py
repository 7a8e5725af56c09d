"""Reaches a Kubernetes API over HTTP."""

import json
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import aiohttp

from fakekube.transport import JSON, ApiError, Events, Json, Query, RequestOptions, Transport

_LONGEST_EVENT = 16 * 2**20


@dataclass(frozen=True)
class Access:
    """Where an API is, and who calls it."""

    url: str
    token: str = "anyone"
    ca_file: Path | None = None

    def write_kubeconfig(self, path: Path) -> Path:
        authority = {"certificate-authority": str(self.ca_file)} if self.ca_file else {}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
            "clusters": [{"name": "local", "cluster": {"server": self.url, **authority}}],
            "users": [{"name": "local", "user": {"token": self.token}}],
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))
        return path


class Remote(Transport):
    """Create it inside a running loop, and close it, as with `contextlib.aclosing`."""

    def __init__(self, access: Access) -> None:
        tls = ssl.create_default_context(cafile=access.ca_file) if access.ca_file else True
        self._session = aiohttp.ClientSession(
            access.url,
            connector=aiohttp.TCPConnector(ssl=tls, limit=0),
            headers={"Authorization": f"Bearer {access.token}"},
            timeout=aiohttp.ClientTimeout(total=60),
            read_bufsize=_LONGEST_EVENT // 2,
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def request(
        self, method: str, path: str, **options: Unpack[RequestOptions]
    ) -> tuple[int, Json]:
        headers = {
            "Accept": options.get("accept", JSON),
            "Content-Type": options.get("content_type", JSON),
        }
        data = None if (body := options.get("body")) is None else json.dumps(body)
        try:
            async with self._session.request(
                method, path, params=options.get("query"), data=data, headers=headers
            ) as response:
                return response.status, await _reply(response)
        except aiohttp.ClientError as error:
            raise ConnectionError(str(error)) from error

    async def open_watch(self, path: str, query: Query, accept: str = JSON) -> Events:
        try:
            response = await self._session.get(
                path,
                params={**query, "watch": "true"},
                headers={"Accept": accept},
                timeout=aiohttp.ClientTimeout(total=None),
            )
            if response.status != 200:
                raise ApiError.from_reply(response.status, await _reply(response))
        except aiohttp.ClientError as error:
            raise ConnectionError(str(error)) from error
        return _events(response)


async def _reply(response: aiohttp.ClientResponse) -> Json:
    # Health checks and unknown API groups answer in plain text.
    if response.content_type != JSON:
        return {"message": await response.text()}
    reply: Json = await response.json()
    return reply


async def _events(response: aiohttp.ClientResponse) -> Events:
    try:
        async for line in response.content:
            yield json.loads(line)
    except aiohttp.ClientError as error:
        raise ConnectionError(str(error)) from error
    finally:
        response.close()
