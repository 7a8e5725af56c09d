"""Serves a Kubernetes API over HTTP on loopback."""

import json
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from aiohttp import web

from fakekube.transport import JSON, ApiError, Transport

_MAX_BODY = 16 * 2**20


@asynccontextmanager
async def serve(api: Transport, port: int = 0) -> AsyncIterator[str]:
    """Yield the server's URL. Leaving the block cuts off open watches."""

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        try:
            if request.query.get("watch", "").lower() in ("true", "1"):
                return await _watch(api, request)
            return await _request(api, request)
        except ApiError as refusal:
            return web.json_response(refusal.status, status=refusal.code)
        except OSError:
            if request.transport:
                request.transport.abort()
            return web.Response(status=502)

    server = web.Server(handle, handler_cancellation=True, access_log=None)
    runner = web.ServerRunner(server, shutdown_timeout=0.01)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def _request(api: Transport, request: web.BaseRequest) -> web.Response:
    data = await request.clone(client_max_size=_MAX_BODY).read()
    try:
        body = json.loads(data) if data else None
    except ValueError as error:
        raise ApiError(400, "BadRequest", f"the body is not JSON: {error}") from None
    status, reply = await api.request(
        request.method,
        request.rel_url.raw_path,
        query=dict(request.query),
        body=body,
        content_type=request.content_type if data else JSON,
        accept=request.headers.get("Accept", JSON),
    )
    return web.json_response(reply, status=status)


async def _watch(api: Transport, request: web.BaseRequest) -> web.StreamResponse:
    accept = request.headers.get("Accept", JSON)
    events = await api.open_watch(request.rel_url.raw_path, dict(request.query), accept)
    async with aclosing(events):
        response = web.StreamResponse(headers={"Content-Type": JSON})
        await response.prepare(request)
        async for event in events:
            await response.write(json.dumps(event).encode() + b"\n")
    return response
