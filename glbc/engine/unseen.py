"""Writes whose end we did not see: the reply was lost, or the operation could not be followed.

Such a write may run for a long time yet. Meanwhile a read shows either the old resource or the new,
while the cloud holds on to what both refer to. So all of that is pinned until the write has ended.
"""

import asyncio
import contextlib
import uuid
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from aiogce.errors import Conflict, Denied, Invalid, NotFound, NotReady
from aiogce.operations import Operations, Spawn
from aiogce.refs import Json, Ref
from glbc.engine.sync import Waker
from glbc.model.kinds import ADDRESSES, KINDS, references
from glbc.model.records import Owner
from glbc.state.failures import as_failure
from glbc.state.inventory import Inventory

_FIRST_LOOK = 5.0
_LONGEST_PAUSE = 30.0
# If the write hides no reference, the resource is read one last time after this long.
_USUALLY_ENDS = 60.0
# A write is assumed to have ended once the cloud has shown no sign of it for this long.
_SURELY_ENDS = 3600.0


@dataclass
class _Doubt:
    owner: Owner | None
    pins: set[Ref] = field(default_factory=set)
    blind: bool = False  # what the write refers to is not known
    waiters: dict[Waker, None] = field(default_factory=dict)
    writes: int = 0  # counts unseen writes, so that a look can tell when a new one outdates it
    alive_at: float = 0.0
    ended: bool = False
    stirred: asyncio.Event = field(default_factory=asyncio.Event)


class UnseenWrites:
    def __init__(
        self,
        inventory: Inventory,
        operations: Operations,
        spawn: Spawn,
        ended: Callable[[Ref, set[Ref]], None],
    ) -> None:
        """`ended` is told the resource that was written, and what is no longer pinned for it."""
        self._inventory = inventory
        self._operations = operations
        self._spawn = spawn
        self._ended = ended
        self._clock = asyncio.get_running_loop().time
        self._doubts: dict[Ref, _Doubt] = {}
        self._pinned: Counter[Ref] = Counter()

    def __contains__(self, ref: Ref) -> bool:
        return ref in self._doubts

    def pins(self, ref: Ref) -> bool:
        return ref in self._pinned

    def add(self, ref: Ref, owner: Owner | None, pins: set[Ref], blind: bool = False) -> None:
        if ref not in self._doubts:
            self._doubts[ref] = _Doubt(owner)
            self._spawn(self._follow(ref, self._doubts[ref]))
        doubt = self._doubts[ref]
        self._pinned.update(pins - doubt.pins)
        doubt.pins |= pins
        doubt.blind |= blind
        doubt.writes += 1
        doubt.alive_at, doubt.ended = self._clock(), False

    def superseded(self, ref: Ref) -> None:
        """Mark the unseen write ended: the cloud accepts another only on an idle resource."""
        if doubt := self._doubts.get(ref):
            doubt.ended = True

    def resume(self, ref: Ref, waiters: Iterable[Waker]) -> None:
        """Note that a change to the resource is over. Its waiters are woken when the doubt ends."""
        if doubt := self._doubts.get(ref):
            doubt.waiters |= dict.fromkeys(waiters)
            if doubt.ended:
                doubt.stirred.set()

    async def _follow(self, ref: Ref, doubt: _Doubt) -> None:
        pause, over = _FIRST_LOOK, False
        while not over:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await doubt.stirred.wait()
            doubt.stirred.clear()
            pause = min(2 * pause, _LONGEST_PAUSE)
            try:
                over = await self._look(ref, doubt)
            except Exception as error:
                as_failure(error, f"looking at {ref}")
                over = self._clock() - doubt.alive_at >= _SURELY_ENDS
        del self._doubts[ref]
        self._pinned -= Counter(doubt.pins)
        self._ended(ref, doubt.pins)
        for wake in doubt.waiters:
            wake()

    async def _look(self, ref: Ref, doubt: _Doubt) -> bool:
        """Whether the write no longer hides a reference. If so, the inventory shows its result."""
        inventory, writes = self._inventory, doubt.writes
        if ref in inventory.changing:
            return False
        ended = doubt.ended
        if not ended and self._hides_something(ref, doubt):
            if await self._is_busy(ref, doubt):
                doubt.alive_at = self._clock()
                return False
            ended = True
        if not ended and self._clock() - doubt.alive_at < _USUALLY_ENDS:
            return False
        await inventory.reread(ref)
        outdated = doubt.writes != writes or ref in inventory.changing
        return not outdated and (ended or not self._hides_something(ref, doubt))

    def _hides_something(self, ref: Ref, doubt: _Doubt) -> bool:
        current = self._inventory.get(ref)
        hidden = doubt.pins - references(ref, current)
        # An existing forwarding rule shows its address by its IP, which cannot change.
        return doubt.blind or any(not (current and each in ADDRESSES) for each in hidden)

    async def _is_busy(self, ref: Ref, doubt: _Doubt) -> bool:
        with contextlib.suppress(Denied, Invalid):
            running = await self._operations.running(ref)
            if any(Ref.parse(each.get("targetLink", "")) == ref for each in running):
                return True
        # An operation that the cloud has forgotten is in no listing, but keeps the resource busy.
        inventory, knock = self._inventory, _knock(ref)
        await inventory.reread(ref)
        foreign = inventory.get(ref) and not (doubt.owner and inventory.belongs(ref, doubt.owner))
        if knock is None or doubt.owner is None or foreign:
            return False
        try:
            await self._inventory.compute.call(ref, *knock)
        except NotReady:
            return True
        except (Conflict, Invalid, NotFound):
            pass
        return False


def _knock(ref: Ref) -> tuple[str, Json] | None:
    """A write that cannot take effect. Only a busy resource refuses it as not ready."""
    kind = KINDS[ref.kind]
    if kind.setter:
        method, field, target = kind.setter
        return method, {field: ref.sibling(target, f"glbc-none-{uuid.uuid4().hex}").link}
    return ("patch", {"fingerprint": "AAAAAAAAAAA="}) if kind.fingerprinted else None
