"""Starts writes and follows their operations to the end, with few polls."""

import asyncio
import contextlib
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Coroutine
from dataclasses import dataclass

from opentelemetry.trace import Link, Span, StatusCode, use_span

from aiogce.budget import Slots
from aiogce.client import Compute, caller
from aiogce.errors import CloudError, Denied, Forgotten, NotFound, Throttled, Unavailable, classify
from aiogce.refs import Json, Ref

log = logging.getLogger(__name__)

FIRST_POLL = 0.2
GROWTH = 1.25
LONGEST_POLL = 5.0
# How many operations one filtered listing asks for. It keeps the URL near 4 KB.
_BATCH = 60
# Google runs 500 operations of a type at once. A refusal beyond that still costs a write.
_CONCURRENT = 400

# Runs a coroutine in the background.
Spawn = Callable[[Coroutine[object, None, None]], object]


@dataclass(eq=False)
class _Pending:
    name: str
    span: Span
    started: float
    due: float
    ended: asyncio.Future[Json]


class Operations:
    def __init__(self, compute: Compute, spawn: Spawn, first_poll: float = FIRST_POLL) -> None:
        self._first_poll = first_poll
        self._compute = compute
        self._spawn = spawn
        self._scopes: dict[Ref, list[_Pending]] = {}
        self._slots: dict[tuple[str, str, str], Slots] = defaultdict(lambda: Slots(_CONCURRENT))
        self._arrived: dict[Ref, asyncio.Event] = {}

    def __len__(self) -> int:
        return sum(map(len, self._scopes.values()))

    async def write(
        self,
        ref: Ref,
        method: str,
        body: Json | None = None,
        query: Json | None = None,
        urgent: bool = False,
        accepted: Callable[[], None] = lambda: None,
    ) -> None:
        """Make a change and wait for it. An error is typed alike whichever way it arrives."""
        slots = self._slots[ref.region, ref.kind, method]
        await slots.acquire(caller.get(), urgent)
        try:
            operation, call = await self._compute.traced_call(
                ref, method, body, urgent, query or {}
            )
            accepted()
            await self.follow(ref, operation, method, [Link(call)])
        finally:
            slots.release()

    async def follow(
        self, target: Ref, operation: Json, method: str, links: list[Link] | None = None
    ) -> None:
        with self._compute.tracer.start_span(
            f"operation {target.collection}.{method}",
            links=links,
            attributes={"gcp.resource": str(target), "gcp.operation": operation["name"]},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                if operation.get("status") != "DONE":
                    operation = await self._wait(target.sibling("operations", ""), operation, span)
                if "error" in operation:
                    raise classify(operation.get("httpErrorStatusCode", 400), operation["error"])
            except CloudError as error:
                span.set_attributes({"error.type": error.label, "gcp.reason": error.reason})
                span.set_status(StatusCode.ERROR, str(error))
                raise

    async def running(self, scope: Ref) -> list[Json]:
        """The operations that have not ended in a scope, whoever started them."""
        return await self._compute.items(scope.sibling("operations", ""), filter="status != DONE")

    async def _wait(self, scope: Ref, operation: Json, span: Span) -> Json:
        loop = asyncio.get_running_loop()
        now = loop.time()
        pending = _Pending(
            operation["name"], span, now, now + self._first_poll, loop.create_future()
        )
        if scope not in self._scopes:
            self._scopes[scope], self._arrived[scope] = [], asyncio.Event()
            self._spawn(self._watch(scope))
        self._scopes[scope].append(pending)
        self._arrived[scope].set()
        return await pending.ended

    async def _watch(self, scope: Ref) -> None:
        clock = asyncio.get_running_loop().time
        waiting, arrived = self._scopes[scope], self._arrived[scope]
        rested = 0.0
        while waiting:
            arrived.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(max(rested, min(each.due for each in waiting))):
                    await arrived.wait()
                continue
            now = clock()
            rested = now + self._first_poll
            # A listing has room for those that are not due yet, and asks after them for free.
            waiting.sort(key=lambda each: each.due)
            due = max(1, sum(each.due <= now for each in waiting))
            batches = [waiting[start : start + _BATCH] for start in range(0, due, _BATCH)]
            await asyncio.gather(*(self._poll(scope, batch) for batch in batches))
            for each in (each for batch in batches for each in batch):
                # Waiting a fixed share of its age makes each interval GROWTH times the last.
                interval = self._first_poll + (now - each.started) * (GROWTH - 1)
                each.due = now + min(interval, max(LONGEST_POLL, self._first_poll))
            waiting[:] = [each for each in waiting if not each.ended.done()]
        del self._scopes[scope], self._arrived[scope]

    async def _poll(self, scope: Ref, batch: list[_Pending]) -> None:
        listed: dict[str, Json] = {}
        if len(batch) > 1:
            names = "|".join(re.sub(r"[^\w-]", ".", each.name) for each in batch)
            try:
                with use_span(batch[0].span, record_exception=False, set_status_on_exception=False):
                    found = await self._compute.items(scope, filter=f"name eq ({names})")
                listed = {operation["name"]: operation for operation in found}
            except (Throttled, Unavailable) as error:
                log.warning("cannot poll %s: %s", scope, error)
                return
            except CloudError as error:
                log.warning("cannot list %s, so asking for each: %s", scope, error)
        await asyncio.gather(*(self._settle(scope, each, listed.get(each.name)) for each in batch))

    async def _settle(self, scope: Ref, pending: _Pending, operation: Json | None) -> None:
        failure: CloudError | None = None
        try:
            if operation is None:
                with use_span(pending.span, record_exception=False, set_status_on_exception=False):
                    operation = await self._compute.call(scope._replace(name=pending.name), "get")
        except NotFound:
            failure = Forgotten(f"operation {pending.name} is no longer known")
        except Denied as error:
            failure = error
        except CloudError as error:
            log.warning("cannot poll operation %s: %s", pending.name, error)
            return
        if pending.ended.done():
            return
        if failure:
            pending.ended.set_exception(failure)
        elif operation and operation.get("status") == "DONE":
            pending.ended.set_result(operation)
