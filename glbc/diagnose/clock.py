"""An event loop that can skip its waits, so that a dry run takes only as long as its reads."""

import asyncio
import contextlib
import selectors
from collections.abc import Callable, Coroutine, Iterator
from typing import TypeVar

T = TypeVar("T")


class _Selector(selectors.DefaultSelector):
    def __init__(self) -> None:
        super().__init__()
        self.may_skip: Callable[[], bool] = lambda: False
        self.skipped = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        # The loop passes a positive timeout only when no task can run.
        if timeout and self.may_skip():
            self.skipped += timeout
            timeout = 0
        return super().select(timeout)


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.selector = _Selector()
        super().__init__(self.selector)

    def time(self) -> float:
        return super().time() + self.selector.skipped


def run(work: Coroutine[object, None, T]) -> T:
    with asyncio.Runner(loop_factory=_Loop) as runner:
        return runner.run(work)


@contextlib.contextmanager
def skipping_waits(when: Callable[[], bool]) -> Iterator[None]:
    """Skip waits while `when()` is true. On a loop that `run` did not start, this does nothing."""
    loop = asyncio.get_running_loop()
    if not isinstance(loop, _Loop):
        yield
        return
    before, loop.selector.may_skip = loop.selector.may_skip, when
    try:
        yield
    finally:
        loop.selector.may_skip = before
