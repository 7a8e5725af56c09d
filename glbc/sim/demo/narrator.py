"""Shows progress as it happens: live on a terminal, and a line for each change in a pipe."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.live import Live
from rich.padding import Padding
from rich.table import Table

from glbc.diagnose.screen import Part, Screen, text

Row = Sequence[Part]

AHEAD = "dim"
"""The style of what has yet to happen."""
_INDENT = 2


class Narrator(Screen):
    def heading(self, title: str) -> None:
        self.line()
        self.line((title, "bold"))

    def say(self, *parts: Part) -> None:
        self.line(*parts, indent=_INDENT)

    def rows(self, rows: Iterable[Row], header: Sequence[str] = ()) -> None:
        self.table(rows, header, _INDENT)

    def offer(self, commands: Iterable[str]) -> None:
        for command in commands:
            self.command(command, _INDENT)

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        """Spin while the block runs, then say how long it took."""
        start = time.monotonic()
        with self._console.status(title):
            yield
        self.say(title, (f" ({time.monotonic() - start:.1f} s)", "dim"))

    @contextmanager
    def progress(self) -> Iterator[Callable[[Sequence[Row]], None]]:
        """Yield a function that shows the latest rows, each of which starts with its name."""
        start = time.monotonic()
        told: dict[Part, list[str]] = {}

        def append(rows: Sequence[Row]) -> None:
            for name, *parts in rows:
                done = [text(part).plain for part in parts if part[1:] != (AHEAD,)]
                if news := [each for each in done if each not in told.get(name, ())]:
                    self.say(f"{time.monotonic() - start:4.1f} s  ", name, ": ", ", ".join(news))
                told[name] = done

        def redraw(rows: Sequence[Row]) -> None:
            grid = Table.grid(padding=(0, 2))
            for row in (*rows, [(f"{time.monotonic() - start:.1f} s", "dim")]):
                grid.add_row(*map(text, row))
            live.update(Padding.indent(grid, _INDENT), refresh=True)

        if self._console.is_interactive:
            with Live(console=self._console, auto_refresh=False) as live:
                yield redraw
        else:
            yield append
