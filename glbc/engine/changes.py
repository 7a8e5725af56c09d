"""Changes cloud resources in the background, one change to a resource at a time.

A sync says what it wants and gets an outcome at once. If a write is needed, a task reads the
resource afresh, checks that it is ours, writes, follows the operation and wakes all who asked.
That task is the resource's lock: a second sync joins it, and a delete cannot start under a user.
"""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from aiogce.client import Compute, act_for
from aiogce.errors import (
    CloudError,
    Conflict,
    Forgotten,
    Invalid,
    NotFound,
    NotReady,
    QuotaExceeded,
    Throttled,
)
from aiogce.operations import Operations, Spawn
from aiogce.refs import Json, Ref
from glbc.engine.failures import as_failure
from glbc.engine.troubles import Troubles
from glbc.engine.unseen import UnseenWrites
from glbc.model.kinds import ADDRESSES, BACKEND_SERVICES, ENDPOINT_GROUPS, HEALTH_CHECKS, references
from glbc.model.outcomes import Collision, Outcome, State, Sync, Trouble, Waker
from glbc.model.records import Owner
from glbc.model.resources.base import Resource, Write
from glbc.state.inventory import Inventory

log = logging.getLogger(__name__)

_CREATING, _UPDATING, _DELETING, _READING = "creating", "updating", "deleting", "reading"
_ABANDONED_AFTER = 600.0
_BUDGET_PERIOD = 60.0

# Asked last thing before a delete. False puts the delete off, and a CloudError fails it.
Confirm = Callable[[], Awaitable[bool]]
# Asked when the cloud finds a write invalid. It may raise a CloudError that names the cause.
Diagnose = Callable[[], Awaitable[None]]


@dataclass
class _Change:
    activity: str
    intent: object
    owner: Owner | None = None
    needs: set[Ref] = field(default_factory=set)
    launched: float = 0.0
    accepted: float | None = None


class Changes:
    def __init__(
        self,
        inventory: Inventory,
        compute: Compute,
        operations: Operations,
        spawn: Spawn,
        requeue: float,
    ) -> None:
        # Called with what an unseen write, or a previous leader's, has stopped pinning.
        self.unpinned: Callable[[set[Ref]], None] = lambda _: None
        self._inventory = inventory
        self._compute = compute
        self._operations = operations
        self._spawn = spawn
        self._requeue = requeue
        self._clock = asyncio.get_running_loop().time
        self._changes: dict[Ref, _Change] = {}
        self._troubles = Troubles()
        self._waiters: dict[Ref, dict[Waker, None]] = {}  # each once, in order
        self._needed: Counter[Ref] = Counter()
        self._by_owner: dict[Owner | None, set[Ref]] = {}
        self._unseen = UnseenWrites(inventory, compute, operations, spawn, self._on_unseen_end)
        # A previous leader's writes that hide what they refer to: an update may read as done or as
        # not begun, and an insert may not show at all.
        self.inherited: set[Ref] = set()
        self._verified: dict[Ref, tuple[Resource, Json]] = {}
        inventory.listen(self._on_resource)

    def ready(self, ref: Ref) -> bool:
        """Whether others may refer to it."""
        change = self._changes.get(ref)
        settled = change is None or change.activity not in (_CREATING, _DELETING)
        return settled and self._inventory.get(ref) is not None

    def usable(self, want: Resource) -> bool:
        return self.ready(want.ref) and self._inventory.belongs(want.ref, want.record.owner)

    def in_use(self, ref: Ref) -> bool:
        return ref in self._inventory.users or self.awaited(ref)

    def awaited(self, ref: Ref) -> bool:
        """A write that is under way, or may still be, refers to it."""
        return ref in self._needed or self._unseen.pins(ref)

    def may_exist(self, ref: Ref) -> bool:
        inventory = self._inventory
        return ref in self._changes or ref in inventory.unsure or inventory.get(ref) is not None

    def under_way(self, owner: Owner) -> set[Ref]:
        return set(self._by_owner.get(owner, ()))

    def is_refused(self, ref: Ref) -> bool:
        """Whether an attempt to change it has failed, and is likely to again."""
        return any(not each.outcome("").passing for each in self._troubles.of(ref))

    def ensure(
        self, want: Resource, sync: Sync, diagnose: Diagnose | None = None
    ) -> Outcome | None:
        """None once the resource is as wanted."""
        ref, current = want.ref, self._inventory.get(want.ref)
        ours = current is None or self._inventory.belongs(ref, want.record.owner)
        write = self._next_write(want, current) if ours else None
        intent, owner = _intent(want, write), want.record.owner
        met = ours and write is None
        if other := self._changes.get(ref):
            # Another owner's attempt on the name ends in a collision, which is for them to hear.
            foreign = other.owner not in (None, owner)
            return None if met and foreign else self._join(ref, intent, sync)
        if met and ref not in self._inventory.unsure:
            if not any(_outlasts(each.intent, want) for each in self._troubles.of(ref)):
                self._troubles.clear(ref)
            return None
        needs = want.needs(write) if write else set()
        change = _Change(_UPDATING if current else _CREATING, intent, owner, needs)
        for need in change.needs:
            if not self.ready(need):
                self._waiters.setdefault(need, {})[sync.wake] = None
                return sync.provisioning(str(ref), f"waiting for {need}")

        async def converge() -> None:
            try:
                await self._converge(want, change)
            except Invalid:
                if diagnose:
                    await diagnose()
                raise

        return self._start(ref, change, converge, sync)

    def remove(self, ref: Ref, owner: Owner, confirm: Confirm, sync: Sync) -> Outcome | None:
        """None once it is gone. The caller has found that `owner` has no more use for it."""
        if ref in self._changes:
            return self._join(ref, _DELETING, sync)
        if not self.may_exist(ref):
            self._troubles.clear(ref)
            return None
        change = _Change(_DELETING, _DELETING, owner)
        return self._start(ref, change, lambda: self._delete(ref, owner, confirm, change), sync)

    def require(
        self, ref: Ref, sync: Sync, fault: Callable[[Json], CloudError | None] = lambda _: None
    ) -> Outcome | None:
        """None once a resource that the user provides exists, and `fault` finds nothing wrong."""
        if ref in self._changes:
            return self._join(ref, _READING, sync)
        if (current := self._inventory.get(ref)) and not fault(current):
            self._troubles.clear(ref)
            return None

        async def look() -> None:
            found = await self._read(ref)
            if found is None:
                raise NotFound("it does not exist")
            if error := fault(found):
                raise error

        return self._start(ref, _Change(_READING, _READING), look, sync)

    def inherit(self, ref: Ref, operation: Json, ended: Callable[[Ref], None]) -> None:
        """Wait for an operation that was running when we started, as if it were our own."""
        method = operation.get("operationType", "")
        activity = {"insert": _CREATING, "delete": _DELETING}.get(method, _UPDATING)

        change = _Change(activity, None, accepted=self._clock())

        async def follow() -> None:
            try:
                await self._operations.follow(ref, operation, method)
            except CloudError as error:
                if error.unseen:
                    owner = self._inventory.owners.get(ref)
                    self._unseen.add(ref, owner, change.needs, blind=ref in self.inherited)
            ended(ref)
            await self._read(ref)

        if ref not in self._changes:
            if activity == _UPDATING or (activity == _CREATING and not self._inventory.get(ref)):
                self.inherited.add(ref)
            if ref in BACKEND_SERVICES:  # Its health check and its groups share its name.
                groups = self._inventory.of_kind(ENDPOINT_GROUPS)
                change.needs = {each for each in groups if each.name == ref.name}
                change.needs.add(HEALTH_CHECKS.beside(ref))
            self._launch(ref, change, follow)

    def forgive(self, wake: Waker) -> None:
        """Restart the failure clocks that one key waits on. An edit is how a user says "now"."""
        for ref in self._troubles.refs():
            failed = any(each.state is State.FAILED for each in self._troubles.of(ref))
            if failed and wake in self._waiters.get(ref, ()):
                self._troubles.clear(ref)

    def forget_abandoned(self) -> None:
        """Drop the troubles of resources that nobody has asked for since they were due."""
        long_ago = self._clock() - _ABANDONED_AFTER
        for ref in self._troubles.refs():
            if ref not in self._changes and all(t.due(long_ago) for t in self._troubles.of(ref)):
                self._troubles.clear(ref)
        self._waiters = {ref: each for ref, each in self._waiters.items() if ref in self._changes}

    def _on_resource(self, ref: Ref, *_: Json | None) -> None:
        self._verified.pop(ref, None)

    def _on_unseen_end(self, ref: Ref, pins: set[Ref]) -> None:
        if ref not in self._changes:
            self.inherited.discard(ref)
        self.unpinned(pins)

    def _next_write(self, want: Resource, current: Json | None) -> Write | None:
        """Most syncs find most resources as they left them, and need not compare again."""
        if self._verified.get(want.ref) == (want, current):
            return None
        write = want.next_write(current)
        if write is None and current:
            self._verified[want.ref] = want, current
        return write

    def _join(self, ref: Ref, intent: object, sync: Sync) -> Outcome:
        self._waiters.setdefault(ref, {})[sync.wake] = None
        change = self._changes[ref]
        if trouble := self._troubles.find(ref, intent):
            return sync.add(trouble.outcome(str(ref), retrying=True))
        if change.accepted is None and sync.now - change.launched >= self._requeue:
            # It waits for our own rate budget. With thousands in line, asking often is a cost.
            outcome = sync.provisioning(str(ref), "waiting for the rate budget")
            return sync.add(replace(outcome, retry_at=sync.now + _BUDGET_PERIOD))
        return sync.provisioning(str(ref), change.activity, change.accepted)

    def _start(
        self, ref: Ref, change: _Change, work: Callable[[], Awaitable[None]], sync: Sync
    ) -> Outcome:
        trouble = self._troubles.find(ref, change.intent)
        if trouble and not trouble.due(self._clock()):
            self._waiters.setdefault(ref, {})[sync.wake] = None
            return sync.add(trouble.outcome(str(ref)))
        self._launch(ref, change, work)
        return self._join(ref, change.intent, sync)

    def _launch(self, ref: Ref, change: _Change, work: Callable[[], Awaitable[None]]) -> None:
        self._changes[ref], change.launched = change, self._clock()
        self._inventory.changing.add(ref)
        self._needed.update(change.needs)
        self._by_owner.setdefault(change.owner, set()).add(ref)
        self._spawn(self._run(ref, change, work))

    async def _run(self, ref: Ref, change: _Change, work: Callable[[], Awaitable[None]]) -> None:
        if change.owner:
            act_for(change.owner.key.namespace)
        try:
            await work()
            self._troubles.clear(ref)
        except Exception as error:
            await self._recover(ref, change, as_failure(error, f"{change.activity} {ref}"))
        del self._changes[ref]
        self._inventory.changing.discard(ref)
        if ref not in self._unseen:
            self.inherited.discard(ref)
        self._by_owner[change.owner].discard(ref)
        if not self._by_owner[change.owner]:
            del self._by_owner[change.owner]
        for need in change.needs:
            self._needed[need] -= 1
            if not self._needed[need]:
                del self._needed[need]
        waiters = self._waiters.pop(ref, ())
        self._unseen.resume(ref, waiters)
        if change.owner is None:  # A previous leader's write, whose end no key is waiting for.
            self.unpinned(change.needs)
        for wake in waiters:
            wake()

    async def _recover(self, ref: Ref, change: _Change, error: CloudError) -> None:
        """Learn what a refusal says about the resource and what it needs, and set the clock."""
        trouble = self._troubles.find(ref, change.intent) or Trouble(change.intent)
        stale = isinstance(error, Conflict | Forgotten)
        harmless = isinstance(error, Throttled | NotReady | QuotaExceeded | Collision)
        if (error.unseen or not harmless) and change.activity != _READING:
            self._inventory.unsure.add(ref)
            try:
                existed = self._inventory.get(ref) is not None
                stale |= existed != (await self._read(ref) is not None)
                # A large URL map that is simply invalid is not worth all these reads each time.
                if isinstance(error, NotFound) or (
                    isinstance(error, Invalid) and not trouble.failures
                ):
                    stale |= any([await self._inventory.reread(need) for need in change.needs])
            except Exception as second:
                as_failure(second, f"reading {ref}")
        trouble.note(error, self._clock(), self._requeue, stale)
        self._troubles.add(ref, trouble)

    async def _read(self, ref: Ref) -> Json | None:
        current = await self._compute.get(ref)
        self._inventory.put(ref, current)
        return current

    async def _converge(self, want: Resource, change: _Change) -> None:
        ref, inventory = want.ref, self._inventory
        known_absent = inventory.get(ref) is None and ref not in inventory.unsure
        current = None if known_absent else await self._read(ref)
        if current and not inventory.belongs(ref, want.record.owner):
            raise Collision("it exists and is not ours, so it is left alone")
        write = want.next_write(current)
        # If the fresh read calls for another kind of write, the next sync decides afresh.
        if write is None or not want.needs(write) <= change.needs:
            return
        change.activity = _UPDATING if current else _CREATING
        await self._submit(ref, write, change)

    async def _delete(self, ref: Ref, owner: Owner, confirm: Confirm, change: _Change) -> None:
        if await self._read(ref) is None or not self._inventory.belongs(ref, owner):
            return
        if not await confirm():
            raise NotReady("it may be needed after all")
        with contextlib.suppress(NotFound):
            await self._submit(ref, Write("delete", None, {}), change)
        self._inventory.put(ref, None)

    async def _submit(self, ref: Ref, write: Write, change: _Change) -> None:
        def accepted() -> None:
            change.accepted = self._clock()
            self._unseen.superseded(ref)

        try:
            await self._operations.write(
                ref, write.method, write.body, write.query, accepted=accepted
            )
        except Exception as error:
            if not isinstance(error, CloudError) or error.unseen:
                before = references(ref, self._inventory.get(ref) or {})
                after = change.needs | references(ref, write.after)
                self._unseen.add(ref, change.owner, before | after)
            raise
        log.info("%s %s", write.method, ref)
        if write.method == "insert" and ref in ADDRESSES:
            # The operation does not carry the IP.
            self._inventory.unsure.add(ref)
            await self._read(ref)
        else:
            self._inventory.put(ref, write.after or None)


def _intent(want: Resource, write: Write | None) -> object:
    """What we are after, without what the server adds. A failure clock lasts as long as it."""
    ours = want.next_write(None) if write and write.method == "update" else write
    body = ours and (ours.body or {}) | {"fingerprint": None}
    return _asker(want), write and write.method, body


def _asker(want: Resource) -> object:
    return type(want), want.record.owner


def _outlasts(intent: object, want: Resource) -> bool:
    """Whether it was after something else, and so is not settled by the want being met."""
    return intent == _READING or (isinstance(intent, tuple) and intent[0] != _asker(want))
