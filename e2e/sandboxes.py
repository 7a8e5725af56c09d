"""Runs `glbc sandbox` and shell commands, as a user does."""

import asyncio
import os
import re
import subprocess
import sys
from contextlib import contextmanager

import pytest

from fakekube.process import Process

real_only = pytest.mark.skipif(
    os.environ.get("GLBC_E2E_KUBE") != "real", reason="it needs the real programs"
)


@contextmanager
def started(log, scratch, *flags):
    env = {**os.environ, "TMPDIR": str(scratch)}
    process = Process([sys.executable, "-m", "glbc", "sandbox", *flags], log, env)
    try:
        yield process
    finally:
        process.kill()


async def printed(sandbox, pattern):
    """Wait for lines that match, and return them."""

    async def lines():
        return re.findall(rf"^ *({pattern})$", sandbox.log.read_text(), re.MULTILINE)

    await sandbox.until_up(lines)
    return await lines()


async def run(script, **options):
    """Stops at the first command that fails."""
    return await asyncio.to_thread(
        subprocess.run, ["sh", "-ec", script], capture_output=True, text=True, timeout=60, **options
    )
