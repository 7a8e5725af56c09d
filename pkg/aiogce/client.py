"""The one way to call Compute: budget, span, typed error and retry around a transport."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Callable, Hashable, Mapping
from contextvars import ContextVar
from typing import Protocol

from opentelemetry.trace import SpanContext, SpanKind, StatusCode, Tracer

from aiogce.budget import Budget, Window
from aiogce.errors import CloudError, NotFound, Throttled, Unavailable, classify
from aiogce.refs import GLOBAL, Json, Ref

# Calls in flight at once. Urgent calls have as many again, so they never queue behind the rest.
LANES = 8
_RETRY_DELAYS = (0.2, 1.0)
_READS = ("get", "list", "aggregatedList", "testIamPermissions")

# On whose behalf the current task calls. The budget is shared fairly between callers.
caller: ContextVar[Hashable] = ContextVar("caller", default=None)

# Told the method, the error label ("" for none) and the seconds that a request took.
Observer = Callable[[str, str, float], None]


class Transport(Protocol):
    async def send(
        self, collection: str, method: str, params: Json, body: Json | None
    ) -> tuple[int, Json]:
        """Return the HTTP status and body. Raise OSError if there was no answer."""


class Compute:
    def __init__(
        self,
        transport: Transport,
        tracer: Tracer,
        budget: Budget | None = None,
        observe: Observer = lambda *_: None,
        method_limits: Mapping[str, Window] | None = None,
    ) -> None:
        """`method_limits` are for single methods, keyed `collection.method` in lower case."""
        self.tracer = tracer
        self._transport = transport
        self._budget = budget or Budget()
        self._observe = observe
        self._method_limits = method_limits or {}
        self._lanes = {urgent: asyncio.Semaphore(LANES) for urgent in (False, True)}

    async def call(
        self, ref: Ref, method: str, body: Json | None = None, urgent: bool = False, **query: object
    ) -> Json:
        return (await self.traced_call(ref, method, body, urgent, query))[0]

    async def get(self, ref: Ref) -> Json | None:
        try:
            return await self.call(ref, "get")
        except NotFound:
            return None

    async def items(
        self,
        ref: Ref,
        method: str = "list",
        body: Json | None = None,
        urgent: bool = False,
        **query: object,
    ) -> list[Json]:
        pages = self._pages(ref, method, body, urgent, query)
        return [item async for page in pages for item in page.get("items", [])]

    async def items_everywhere(self, project: str, kind: str) -> tuple[list[Json], set[str]]:
        """All resources of a zonal kind, and the zones that did not answer."""
        found, silent = [], set()
        everywhere, query = Ref(project, GLOBAL, kind), {"returnPartialSuccess": True}
        async for page in self._pages(everywhere, "aggregatedList", None, False, query):
            silent |= {scope.rpartition("/")[2] for scope in page.get("unreachables", ())}
            for scoped in page.get("items", {}).values():
                found += scoped.get(kind, [])
        return found, silent

    async def traced_call(
        self, ref: Ref, method: str, body: Json | None, urgent: bool, query: Json
    ) -> tuple[Json, SpanContext]:
        """Call, retrying server faults. Also returns the span of the request that succeeded."""
        params = ref.params | query
        if method == "insert":
            del params["name"]
        write = not method.startswith(_READS)
        if write:
            # The same id on every retry keeps a write whose reply was lost from running twice.
            params["requestId"] = str(uuid.uuid4())
        for delay in _RETRY_DELAYS:
            try:
                return await self._request(ref, method, params, body, write, urgent)
            except Unavailable:
                await asyncio.sleep(delay)
        return await self._request(ref, method, params, body, write, urgent)

    async def _pages(
        self, ref: Ref, method: str, body: Json | None, urgent: bool, query: Json
    ) -> AsyncIterator[Json]:
        while True:
            page, _ = await self.traced_call(ref, method, body, urgent, query)
            yield page
            if not page.get("nextPageToken"):
                return
            query = query | {"pageToken": page["nextPageToken"]}

    async def _request(
        self, ref: Ref, method: str, params: Json, body: Json | None, write: bool, urgent: bool
    ) -> tuple[Json, SpanContext]:
        name = f"{ref.collection}.{method}"
        if limit := self._method_limits.get(name.lower()):
            await limit.acquire(caller.get(), urgent)
        window = self._budget.window(ref.region, write)
        await window.acquire(caller.get(), urgent)
        clock = asyncio.get_running_loop().time
        async with self._lanes[urgent]:
            span = self.tracer.start_span(
                f"compute.{name}", kind=SpanKind.CLIENT, attributes={"gcp.resource": str(ref)}
            )
            started, label = clock(), ""
            try:
                try:
                    status, reply = await self._transport.send(ref.collection, method, params, body)
                except OSError as error:
                    raise Unavailable(f"no answer from Compute: {error}") from error
                span.set_attribute("http.response.status_code", status)
                if status >= 400:
                    raise classify(status, reply.get("error", {}))
                return reply, span.get_span_context()
            except CloudError as error:
                label = error.label
                span.set_attributes({"error.type": label, "gcp.reason": error.reason})
                if write or not isinstance(error, NotFound):
                    span.set_status(StatusCode.ERROR, str(error))
                if isinstance(error, Throttled):
                    window.slow_down()
                raise
            finally:
                span.end()
                self._observe(name, label, clock() - started)
