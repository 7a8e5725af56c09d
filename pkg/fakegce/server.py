"""The cloud over HTTP: every API, and the metadata server, on one loopback port."""

import asyncio
import json
from functools import partial
from typing import Self

from aiohttp import web

from fakegce import errors
from fakegce.catalog import CERTIFICATE_COLLECTIONS, COLLECTIONS
from fakegce.certificate_manager.status import of as status_of
from fakegce.cloud import Cloud
from fakegce.errors import ApiError, Json
from fakegce.links import parse
from fakegce.metadata import Metadata

_LONGEST_WAIT = 120
_LONGEST_URL = 16 * 1024


class Server:
    def __init__(self, cloud: Cloud, delay: float = 0.0, port: int = 0) -> None:
        self.cloud = cloud
        self.delay = delay
        """Seconds added to each API request."""
        self.outage = False
        """Drop API connections with no reply."""
        self.port = port
        self.metadata = Metadata(cloud)
        app = web.Application(client_max_size=8 << 20)
        app.router.add_get("/", self.metadata.handle)
        app.router.add_get("/computeMetadata/v1/{path:.*}", self.metadata.handle)
        for collection in (*COLLECTIONS.values(), *CERTIFICATE_COLLECTIONS.values()):
            for method in collection.methods:
                verb, url = collection.route(method)
                app.router.add_route(verb, url, partial(self._handle, collection.name, method))
        self._runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.1, max_line_size=_LONGEST_URL
        )

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def api_endpoint(self) -> str:
        return f"{self.url}/compute/v1/"

    @property
    def env(self) -> dict[str, str]:
        """What points Google's libraries at this metadata server."""
        return dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), f"127.0.0.1:{self.port}")

    async def start(self) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=1024).start()
        self.port = self._runner.addresses[0][1]

    async def stop(self) -> None:
        await self._runner.cleanup()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def _handle(self, collection: str, method: str, request: web.Request) -> web.Response:
        try:
            payload = await request.read()
        except ConnectionError:
            return web.Response(status=400)
        if self.delay:
            await asyncio.sleep(self.delay)
        if self.outage:
            if request.transport:
                request.transport.abort()
            return web.Response(status=503)
        try:
            self._authenticate(request)
            body = _parse_body(payload)
        except ApiError as error:
            refusal = status_of(error) if collection in CERTIFICATE_COLLECTIONS else error
            return web.json_response(refusal.reply(), status=refusal.status)
        params = {**request.query, **request.match_info}
        if "x-goog-api-version" not in request.headers:
            params["apiVersion"] = ""
        if collection in CERTIFICATE_COLLECTIONS:
            status, reply = self.cloud.rest(request.method, request.path, request.query, body)
        else:
            status, reply = self.cloud.call(collection, method, params, body)
        if status == 200 and method == "wait" and not self.cloud.quirks.wait_returns_early:
            reply = await self._wait(reply)
        if status >= 500 and self.cloud.quirks.html_server_errors:
            page = f"<html><title>Error {status}</title></html>"
            return web.Response(status=status, text=page, content_type="text/html")
        return web.json_response(reply, status=status)

    def _authenticate(self, request: web.Request) -> None:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme != "Bearer":
            raise errors.unauthenticated("required")
        if not self.metadata.accepts(token):
            raise errors.unauthenticated()

    async def _wait(self, reply: Json) -> Json:
        operation = self.cloud.operations.running.get(parse(reply["selfLink"]))
        if operation is None:
            return reply
        deadline = self.cloud.clock() + _LONGEST_WAIT
        while operation.body["status"] != "DONE" and self.cloud.clock() < deadline:
            await asyncio.sleep(0.01)
            self.cloud.tick()
        return operation.body


def _parse_body(payload: bytes) -> Json:
    try:
        body = json.loads(payload or b"{}")
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise ApiError(400, "parseError", "Invalid JSON payload received.")
    return body
