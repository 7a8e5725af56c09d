"""`glbc check` as a process. tests/diagnose/test_check.py covers each check."""

import asyncio
import json
import subprocess

from glbc.diagnose.check import permissions
from glbc.sim.served import GLBC


async def test_the_documented_permissions_pass_and_nothing_is_written(make_world):
    world = await make_world(faulty_kube=True)
    world.cloud.iam.allow_only(permissions.ALL)
    result = await world.glbc("check", "-o", "json", *world.flags)
    report = json.loads(result.stdout)
    assert (result.returncode, report["passed"], result.stderr) == (0, True, "")
    assert {each["level"] for each in report["findings"]} == {"ok"}
    checked = {each["check"] for each in report["findings"]}
    assert checked >= {"credentials", "permissions", "node tags", "alias IPs", "quotas", "leases"}
    assert not world.cloud.writes
    assert {request.method for request in world.kube_faults.requests} == {"GET"}


async def test_each_failure_is_a_plain_line_followed_by_its_remedy(make_world):
    world = await make_world()
    world.cloud.iam.deny("compute.firewalls.create")
    world.cloud.limits.quotas["URL_MAPS"] = 0
    result = await world.glbc("check", *world.flags)
    assert result.returncode == 1 and "\x1b" not in result.stdout
    lines = result.stdout.splitlines()
    failed = {line: lines[at + 1] for at, line in enumerate(lines) if line.startswith("failed")}
    assert "compute.firewalls.create" in "".join(failed) and "URL_MAPS" in "".join(failed)
    assert all(remedy.lstrip().startswith("remedy: ") for remedy in failed.values())


async def test_missing_credentials_and_a_missing_kubeconfig_are_both_reported(make_world):
    world = await make_world()
    missing = str(world.directory / "missing")
    result = await asyncio.to_thread(
        subprocess.run,
        [*GLBC, "check", "--output=json", *world.flags, f"--kubeconfig={missing}"],
        env=world.env | {"GOOGLE_APPLICATION_CREDENTIALS": missing},
        capture_output=True,
    )
    cluster, credentials = json.loads(result.stdout)["findings"]
    assert result.returncode == 1
    assert cluster["level"] == credentials["level"] == "failed"
    assert missing in cluster["message"] and "Workload Identity" in credentials["remedy"]
