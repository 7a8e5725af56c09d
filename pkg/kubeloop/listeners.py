"""Subscriptions that end together, for work that may stop while the caches it uses go on."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_scope: ContextVar[contextlib.ExitStack | None] = ContextVar("scope", default=None)


@contextlib.contextmanager
def scope() -> Iterator[None]:
    """Whatever subscribes in this block, or in a task that it starts, is removed when it ends."""
    with contextlib.ExitStack() as stack:
        stack.callback(_scope.reset, _scope.set(stack))
        yield


def subscribe(listeners: list[T], listener: T) -> None:
    listeners.append(listener)
    if stack := _scope.get():
        stack.callback(_remove, listeners, listener)


def _remove(listeners: list[T], listener: T) -> None:
    listeners[:] = [each for each in listeners if each is not listener]
