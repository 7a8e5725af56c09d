"""`glbc plan`, `status` and `gc` as real processes, on the SDK and a served Kubernetes API."""

import json

import yaml

from glbc.model.identity import Identity
from glbc.sim.objects import app, ingress

SHOP = [*app("web", 2), ingress("shop", {"shop.example.com/": "web"})]


async def test_a_load_balancer_from_plan_to_garbage(make_world):
    world = await make_world()
    as_user = f"--kubeconfig={world.admin_kubeconfig}", f"--config-file-path={world.gce_conf}"
    await world.apply(SHOP)
    planned = await world.glbc("plan", "--live", "-o", "json", *as_user)
    assert (planned.returncode, planned.stderr, world.cloud.writes) == (0, "", [])

    controller = await world.start_controller()
    await world.until_serves("shop", "web", "shop.example.com/")
    foretold = sorted(change["resource"] for change in json.loads(planned.stdout)["cloud"])
    await world.until(lambda: world.leftovers() == foretold, explain=world.leftovers)
    # As in the controller's pod: on a real API server, these flags give its ServiceAccount.
    status = await world.glbc("status", "default/shop", *world.flags)
    assert (status.returncode, status.stderr) == (0, ""), status.stdout
    assert f"{await world.address('shop')}:80" in status.stdout and "\x1b" not in status.stdout
    assert "Events are left out" not in status.stdout and "Lease" not in status.stdout

    await controller.stop()
    for node in await world.kube.list("Node"):
        await world.remove_node(node["metadata"]["name"])
    uid = Identity.derived(world.options.uid).uid
    gone = f"--cluster-uid={uid}", f"--kube-system-uid={world.options.uid}", as_user[1]
    collected = await world.glbc("gc", "--delete", "-o", "json", *gone, stdin=f"{uid}\n")
    assert (collected.returncode, world.leftovers()) == (0, []), collected.stderr
    assert sorted(json.loads(collected.stdout)["deleted"]) == foretold
    assert all(each in collected.stderr.partition("Type ")[0] for each in foretold)


async def test_a_check_of_files_loads_no_client_library(make_world, monkeypatch):
    world = await make_world(nodes=0, default_backend=False, crds=False)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    checked = await world.glbc("plan", "-f", "-", stdin=yaml.safe_dump_all(SHOP))
    assert checked.returncode == 0 and "default/web:80" in checked.stdout
    assert "glbc.model.translate" in checked.stderr
    for library in ("google", "kubernetes_asyncio", "aiohttp"):
        assert f" {library}\n" not in checked.stderr
