"""docs/sharing.md: its commands work as they are written, and print what it shows."""

import asyncio
import os
import re
import shlex
import shutil
import signal

import pytest
import yaml

from e2e.sandboxes import printed, real_only, run, started
from glbc.model.inputs.objects import Ingress
from glbc.sim import objects
from glbc.sim.demo.dns import write_curl_config
from glbc.sim.install import MANIFESTS

PAGE = (MANIFESTS.parent / "docs/sharing.md").read_text()
# Each `sh` block, with the `text` block that shows its output if there is one.
STEPS = re.findall(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", PAGE, re.MULTILINE | re.DOTALL)

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ("curl", "openssl"))), reason="it needs curl and openssl"
)


def shows(output, shown):
    """Whether the lines come in this order. `...` stands for any text."""
    lines = (" ".join(line.split()) for line in output.splitlines())
    patterns = (re.escape(" ".join(line.split())) for line in shown.splitlines())
    return all(
        any(re.fullmatch(pattern.replace(re.escape("..."), ".*"), line) for line in lines)
        for pattern in patterns
    )


async def until_shows(attempt, shown):
    """The page says to run a command again until it prints what is shown."""
    output = ""
    try:
        async with asyncio.timeout(60):
            while not shows(output := await attempt(), shown):
                await asyncio.sleep(0.5)
    except TimeoutError:
        pytest.fail(f"the page shows\n{shown}but the output is\n{output}")


@real_only
async def test_every_command_works_in_the_sandbox(tmp_path):
    (flags,) = re.findall(r"^make sandbox ARGS=(\S+)$", PAGE, re.MULTILINE)
    with started(tmp_path / "output", tmp_path, flags) as sandbox:
        (export,) = await printed(sandbox, "export PATH=.*")
        env, directory = {**os.environ, "TMPDIR": str(tmp_path)}, tmp_path

        async def attempt(script):
            return await run(f"{export}\nexec 2>&1\n{script}pwd", cwd=directory, env=env)

        async def output(script):
            return (await attempt(script)).stdout

        for script, shown in STEPS:
            if shown:
                await until_shows(lambda script=script: output(script), shown)
            else:
                done = await attempt(script)
                assert done.returncode == 0, script + done.stdout
                directory = done.stdout.splitlines()[-1]

        for team in ("orders", "billing"):
            curl, *_ = await printed(sandbox, f"curl .* https://{team}.example.com/")
            assert f'"pod": "{team}/web-' in await output(f"{curl}\n")
        sandbox.signal(signal.SIGINT)
        assert await sandbox.wait() == 0


class Reader:
    """Follows the page on the embedded API, which kubectl cannot talk to."""

    def __init__(self, world, directory):
        self._world, self._directory = world, directory

    async def follow(self, script):
        output = ""
        commands = r"^kubectl apply -f - <<EOF\n((?s:.*?))^EOF$|^(.+)$"
        for manifests, line in re.findall(commands, script.replace("\\\n", ""), re.MULTILINE):
            await self._world.apply(yaml.safe_load_all(manifests))
            output += await self._command(shlex.split(line)) if line else ""
        return output

    async def _command(self, words):
        world = self._world
        flags = dict(each[2:].split("=", 1) for each in words if re.match(r"--\w+=", each))
        match words:
            case ["cd", _] | ["kubectl", "get", *_]:
                pass
            case ["openssl", *_]:
                (await run(shlex.join(words), cwd=self._directory)).check_returncode()
            case ["curl", *arguments]:
                config, ingresses = self._directory / "curlrc", await world.kube.list("Ingress")
                await write_curl_config(config, world.front, map(Ingress.parse, ingresses))
                curl = shlex.join(["curl", "-q", "--config", str(config), *arguments])
                return (await run(f"{curl} 2>&1", cwd=self._directory)).stdout
            case ["kubectl", "create", "namespace", name]:
                await world.apply(objects.namespace(name))
            case ["kubectl", "-n", team, "create", "deployment", name, *_]:
                ports = {"http": int(flags["port"])}
                await world.apply(objects.deployment(f"{team}/{name}", ports=ports))
            case ["kubectl", "-n", team, "expose", "deployment", name, *_]:
                port = int(flags["port"])
                await world.apply(objects.service(f"{team}/{name}", port=port, target=port))
            case ["kubectl", "-n", team, "create", "secret", "tls", name, *_]:
                pem = [(self._directory / flags[each]).read_text() for each in ("cert", "key")]
                await world.apply(objects.tls_secret(f"{team}/{name}", pem=pem))
            case ["kubectl", "-n", team, "get", "events", *_]:
                return await self._warnings(team) or f"No resources found in {team} namespace.\n"
            case _:
                pytest.fail(f"this test does not know the command {shlex.join(words)}")
        return ""

    async def _warnings(self, team):
        return "".join(
            f"1s Warning {each['reason']} ingress/{about['name']} {each['message']}\n"
            for each in await self._world.all_warnings()
            if (about := each["involvedObject"])["kind"] == "Ingress" and about["namespace"] == team
        )


@pytest.mark.skipif(os.environ.get("GLBC_E2E_KUBE") == "real", reason="the sandbox runs the page")
async def test_the_manifests_and_requests_work_on_the_embedded_api(world, tmp_path):
    reader = Reader(world, tmp_path)
    for script, shown in STEPS:
        if shown and not script.startswith("kubectl get"):
            await until_shows(lambda script=script: reader.follow(script), shown)
        else:
            await reader.follow(script)
    addresses = {await world.address(ref) for ref in ("orders/web", "billing/web")}
    assert addresses == set(re.findall(r"198\.[\d.]+", PAGE))
