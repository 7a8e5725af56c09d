"""Mistakes and mishaps, judged by what requests get and by what users are told."""

import json

import pytest
import yaml

from fakegce import REALISTIC, Delays
from glbc.cli.plan import main as plan_command
from glbc.diagnose.status.report import read_status
from kubeloop.api import Key


@pytest.fixture
async def world(make_world):
    """A running world whose cloud is as slow as the real one."""
    world = await make_world(latency=REALISTIC)
    world.cloud.delays = Delays(health=10, propagation=5)
    await world.start_controller()
    return world


@pytest.fixture
def status(connect):
    """What `glbc status` says of one Ingress."""

    async def status(world, ref="shop", *flags):
        namespace, _, name = ref.rpartition("/")
        report = await read_status(*connect(world, *flags), Key(namespace or "default", name))
        return report.ingresses[0]

    return status


@pytest.fixture
def plan(tmp_path, capsys):
    """The exit code and the output of `glbc plan --strict -f` for some manifests."""

    def plan(*manifests):
        objects = [
            each for given in manifests for each in (given if type(given) is list else [given])
        ]
        (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(objects))
        code = plan_command(["--strict", "-o", "json", "-f", str(tmp_path / "all.yaml")])
        report = json.loads(capsys.readouterr().out)
        report["text"] = "\n".join(
            f"{p['object']}: {p['field']}: {p['message']}" for p in report["problems"]
        )
        return code, report

    return plan
