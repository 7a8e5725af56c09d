"""Child processes that log to a file and never outlive their parent."""

import asyncio
import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import aiohttp

from fakekube.programs import ProgramError

_PR_SET_PDEATHSIG = 1
_START_TIMEOUT = 120.0


class Process:
    """A child process that is tied to no event loop, so tests on different loops can share it."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.log = log
        self._name = Path(command[0]).name
        die_with_parent = None
        if sys.platform == "linux":
            die_with_parent = partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL)
        with log.open("ab") as output:
            # In its own process session the child gets no Ctrl-C, so the parent stops it in order.
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                start_new_session=True,
                preexec_fn=die_with_parent,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    def signal(self, number: int) -> None:
        """Signal the process and its children, unless it has ended."""
        if self.exit_code is None:
            os.killpg(self.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self._child.wait()

    async def wait(self, timeout: float = 30) -> int:
        async with asyncio.timeout(timeout):
            while True:
                if (code := self.exit_code) is not None:
                    return code
                await asyncio.sleep(0.01)

    async def until_up(self, is_up: Callable[[], Awaitable[bool]]) -> None:
        """Poll `is_up`, which may raise OSError. Raise ProgramError if it never comes true."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_TIMEOUT):
                while self.exit_code is None:
                    with suppress(OSError):
                        if await is_up():
                            return
                    await asyncio.sleep(0.05)
        state = "is not up" if self.exit_code is None else f"exited with {self.exit_code}"
        tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-20:])
        raise ProgramError(f"{self._name} {state}. Its log ends:\n{tail}")


async def answers(url: str) -> bool:
    """Whether a GET of `url` gives 200."""
    with suppress(aiohttp.ClientError):
        async with aiohttp.request("GET", url) as response:
            return response.status == 200
    return False


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]
