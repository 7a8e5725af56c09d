"""An unreliable link in front of any Kubernetes API. Clients on other links are unaffected."""

import asyncio
import math
from contextlib import aclosing, suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple, Unpack

from fakekube.transport import (
    JSON,
    ApiError,
    Events,
    Json,
    Query,
    RequestOptions,
    Transport,
    expired,
)


class Request(NamedTuple):
    method: str
    """The HTTP method, or WATCH."""
    path: str
    accept: str


@dataclass
class _Failure:
    status: int | None
    method: str
    path: str
    times: float
    after_effect: bool


@dataclass(eq=False)
class _Watch:
    path: str
    queue: asyncio.Queue[tuple[float, Json | OSError | None]]
    """What to deliver and when; None ends the watch."""

    def interrupt(self, *last: Json | OSError | None) -> None:
        while not self.queue.empty():
            self.queue.get_nowait()
        for item in last:
            self.queue.put_nowait((0, item))


class FaultyLink(Transport):
    """Every `path` argument selects the requests whose path contains it, such as "ingresses"."""

    def __init__(self, api: Transport) -> None:
        self.requests: list[Request] = []
        self._api = api
        self._failures: list[_Failure] = []
        self._hung: list[tuple[str, str]] = []
        self._healed = asyncio.Event()
        self._delays: dict[str, float] = {}
        self._watches: list[_Watch] = []
        self._expired: dict[str, bool] = {}
        self._watched: dict[str, None] = {}

    def fail(
        self,
        status: int | None = 500,
        *,
        method: str = "",
        path: str = "",
        times: int | None = None,
        after_effect: bool = False,
    ) -> None:
        """Answer with `status`, or with None break the connection.

        With `after_effect` the request is carried out and only its reply is lost.
        With no `times` the failure lasts until `heal`.
        """
        count = math.inf if times is None else times
        self._failures.append(_Failure(status, method, path, count, after_effect))

    def hang(self, *, method: str = "", path: str = "") -> None:
        """Leave requests unanswered and watches silent until `heal`."""
        self._hung.append((method, path))

    def delay_watches(self, seconds: float, *, path: str = "") -> None:
        """Deliver events late, so that the client's caches are stale."""
        self._delays[path] = seconds

    def drop_watches(self, *, path: str = "", reset: bool = False) -> None:
        """End open watches, losing undelivered events: cleanly, or by a connection reset."""
        for watch in self._watches:
            if path in watch.path:
                watch.interrupt(ConnectionResetError("watch reset") if reset else None)

    def expire_versions(self, *, path: str = "", as_status: bool = False) -> None:
        """Drop watches and answer each new one with 410 until the client has listed again."""
        self._expired.update({each: as_status for each in self._watched if path in each})
        self.drop_watches(path=path)

    def heal(self) -> None:
        """End all failures, hangs and delays."""
        self._failures.clear()
        self._hung.clear()
        self._delays.clear()
        self._healed.set()
        self._healed = asyncio.Event()

    async def request(
        self, method: str, path: str, **options: Unpack[RequestOptions]
    ) -> tuple[int, Json]:
        failure = await self._meet_faults(Request(method, path, options.get("accept", JSON)))
        if not failure or failure.after_effect:
            code, reply = await self._api.request(method, path, **options)
        if failure:
            refusal = _refusal(failure)
            return refusal.code, refusal.status
        if method == "GET" and code == 200:
            self._expired.pop(path, None)
        return code, reply

    async def open_watch(self, path: str, query: Query, accept: str = JSON) -> Events:
        if failure := await self._meet_faults(Request("WATCH", path, accept)):
            raise _refusal(failure)
        self._watched[path] = None
        if path in self._expired and query.get("resourceVersion"):
            if self._expired[path]:
                raise expired()
            return _only(expired().event)
        return self._relay(path, await self._api.open_watch(path, query, accept))

    async def _meet_faults(self, request: Request) -> _Failure | None:
        self.requests.append(request)
        await asyncio.sleep(0)
        await self._while_hung(request.method, request.path)
        for failure in self._failures:
            matches = failure.method in ("", request.method) and failure.path in request.path
            if matches and failure.times > 0:
                failure.times -= 1
                return failure
        return None

    async def _while_hung(self, method: str, path: str) -> None:
        while any(hung in ("", method) and part in path for hung, part in self._hung):
            await self._healed.wait()

    async def _relay(self, path: str, events: Events) -> Events:
        loop = asyncio.get_running_loop()
        watch = _Watch(path, asyncio.Queue())
        self._watches.append(watch)
        reader = asyncio.create_task(self._read(events, watch))
        try:
            while True:
                due, item = await watch.queue.get()
                if due > loop.time():
                    await asyncio.sleep(due - loop.time())
                await self._while_hung("WATCH", path)
                if item is None:
                    return
                if isinstance(item, OSError):
                    raise item
                yield item
        finally:
            self._watches.remove(watch)
            reader.cancel()

    async def _read(self, events: Events, watch: _Watch) -> None:
        loop = asyncio.get_running_loop()
        try:
            with suppress(OSError):
                async with aclosing(events):
                    async for event in events:
                        delays = [s for part, s in self._delays.items() if part in watch.path]
                        watch.queue.put_nowait((loop.time() + max(delays, default=0), event))
        finally:
            watch.queue.put_nowait((0, None))


def _refusal(failure: _Failure) -> ApiError:
    if failure.status is None:
        raise ConnectionResetError("connection reset")
    reason = HTTPStatus(failure.status).phrase.replace(" ", "")
    return ApiError(failure.status, reason, "injected failure")


async def _only(event: Json) -> Events:
    yield event
