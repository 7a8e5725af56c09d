"""Operations: changes that take effect when their time comes."""

import heapq
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

from fakegce import errors
from fakegce.errors import ApiError, Json
from fakegce.faults import Rule
from fakegce.links import Ref
from fakegce.store import Store

RETENTION = 3600


@dataclass(frozen=True)
class Change:
    """The rest of an accepted write."""

    commit: Callable[[], "Draining | None"] = lambda: None
    abort: Callable[[], None] = lambda: None


@dataclass(frozen=True)
class Draining:
    """A last step, for which the operation stays running a while longer."""

    seconds: float
    finish: Callable[[], None]


@dataclass(eq=False)
class Operation:
    ref: Ref
    target: Ref
    body: Json
    """In Compute's shape, whichever API the target belongs to."""
    bucket: tuple[str, str, str]
    change: Change
    error: ApiError | None
    hold: Rule | None = None


class Operations:
    def __init__(self, store: Store) -> None:
        self.running: dict[Ref, Operation] = {}
        self._store = store
        self._shelves: dict[tuple[str, str], dict[str, Operation]] = {}
        self._by_request: dict[tuple[Ref, str], Operation] = {}
        self._load: Counter[tuple[str, str, str]] = Counter()
        self._due: list[tuple[float, int, Operation]] = []
        self._overdue: list[Operation] = []
        self._finished: deque[tuple[float, Operation]] = deque()

    def shelf(self, project: str, scope: str) -> dict[str, Operation]:
        return self._shelves.setdefault((project, scope), {})

    def replay(self, target: Ref, request_id: str) -> Operation | None:
        operation = self._by_request.get((target, request_id))
        failed = operation and "error" in operation.body
        return None if failed and not self._store.quirks.replay_failed_requests else operation

    def check_room(self, target: Ref, method: str, limit: int) -> None:
        if self._load[target.region, target.kind, method] >= limit:
            raise errors.too_many_operations()

    def start(
        self,
        target: Ref,
        method: str,
        change: Change,
        *,
        seconds: float,
        request_id: str,
        error: ApiError | None,
    ) -> Operation:
        store = self._store
        serial, stamp = store.serial(), store.timestamp()
        name = f"operation-{store.date().timestamp() * 1000:.0f}-{serial:013x}-5f0c1c52-8d0e4a57"
        scope = target.location if target.in_certificate_manager else target.scope
        ref = Ref(target.project, scope, "operations", name)
        body = {
            "kind": "compute#operation",
            "id": store.new_id(),
            "name": name,
            "operationType": "SetTarget" if method == "setTarget" else method,
            "targetLink": target.link,
            "status": "RUNNING",
            "user": f"controller@{target.project}.invalid",
            "progress": 0,
            "insertTime": stamp,
            "startTime": stamp,
            "selfLink": ref.link,
            **target.scope_field(),
        }
        if record := store.get(target):
            body["targetId"] = record.body["id"]
        bucket = target.region, target.kind, method
        operation = Operation(ref, target, body, bucket, change, error)
        if request_id:
            body["clientOperationId"] = request_id
            self._by_request[target, request_id] = operation
        self.running[ref] = self.shelf(ref.project, ref.scope)[name] = operation
        self._load[operation.bucket] += 1
        self._schedule(operation, seconds)
        return operation

    def forget(self, operation: Operation) -> None:
        self.shelf(operation.ref.project, operation.ref.scope).pop(operation.ref.name, None)

    def release(self, hold: Rule) -> None:
        for operation in self.running.values():
            if operation.hold is hold:
                operation.hold = None
        for operation in self._overdue:
            self._schedule(operation, 0)
        self._overdue = []

    def advance(self, now: float) -> None:
        """Finish what is due, each at its own time."""
        while self._due and self._due[0][0] <= now:
            self._store.now, _, operation = heapq.heappop(self._due)
            if operation.hold:
                self._overdue.append(operation)
            else:
                self._step(operation)
        self._store.now = now
        while self._finished and self._finished[0][0] + RETENTION < now:
            self.forget(self._finished.popleft()[1])

    def _schedule(self, operation: Operation, seconds: float) -> None:
        heapq.heappush(self._due, (self._store.now + seconds, self._store.serial(), operation))

    def _step(self, operation: Operation) -> None:
        if operation.error:
            operation.change.abort()
            operation.body |= operation.error.operation_fields()
        elif draining := operation.change.commit():
            operation.change = Change(draining.finish)
            self._schedule(operation, draining.seconds)
            return
        operation.body |= {"status": "DONE", "progress": 100, "endTime": self._store.timestamp()}
        operation.change = Change()
        del self.running[operation.ref]
        self._load[operation.bucket] -= 1
        self._finished.append((self._store.now, operation))
