"""`glbc sandbox`: every line that it prints works, and Ctrl-C leaves nothing."""

import json
import os
import re
import signal

import aiohttp
import psutil
import pytest

from e2e.sandboxes import printed, real_only, run, started

pytestmark = real_only


async def shell(line):
    done = await run(line)
    # `glbc status` exits with 1 while an Ingress is not ready, and one example never is.
    allowed = (0, 1) if "glbc status" in line and not done.stderr else (0,)
    assert done.returncode in allowed, f"{line}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture
def sandbox(tmp_path, scratch):
    with started(tmp_path / "output", scratch) as process:
        yield process


async def test_the_printed_lines_work_and_ctrl_c_leaves_nothing(sandbox, scratch):
    (curl,) = await printed(sandbox, "curl .* https://shop.example.com/api")
    assert json.loads(await shell(curl))["pod"].startswith("api-")

    listing, status, *_ = [await shell(line) for line in await printed(sandbox, r"/.*")]
    assert "shop.example.com" in listing and re.search(r"default/shop .* ready", status)
    assert "forbidden" not in status
    (curl,) = await printed(sandbox, "curl .* http://hello.example.com/")

    async def hello_serves():
        return (json.loads(await shell(curl))["pod"] or "").startswith("hello-")

    await sandbox.until_up(hello_serves)

    kubectl = (await printed(sandbox, r"/.*"))[0].partition(" get ")[0]
    assert re.search(r"hello-\S+ +1/1 +Running", await shell(f"{kubectl} get pods"))

    (search,) = await printed(sandbox, "Traces: .*hello.*")
    query = search.removeprefix("Traces: ").replace("/search?", "/api/traces?")

    async def traced():
        async with aiohttp.request("GET", query) as response:
            return "compute.globalForwardingRules.insert" in await response.text()

    await sandbox.until_up(traced)

    children = psutil.Process(sandbox.pid).children(recursive=True)
    assert {"etcd", "kube-apiserver"} <= {child.name() for child in children}
    sandbox.signal(signal.SIGINT)
    assert await sandbox.wait() == 0
    assert [child for child in children if child.is_running()] == []
    assert os.listdir(scratch) == []
    assert "Traceback" not in sandbox.log.read_text()


async def test_a_controller_that_dies_ends_the_sandbox_with_one_line(sandbox, scratch):
    await printed(sandbox, "Each Ingress appears below.*")
    children = psutil.Process(sandbox.pid).children(recursive=True)
    (controller,) = (each for each in children if each.cmdline()[2:4] == ["glbc", "run"])
    controller.kill()
    assert await sandbox.wait() == 2
    output = sandbox.log.read_text()
    assert output.endswith("glbc sandbox: stopped, because the controller was ended by signal 9\n")
    assert "Traceback" not in output and os.listdir(scratch) == []
    assert [child for child in children if child.is_running()] == []
