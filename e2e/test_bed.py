"""The served world itself, with no controller."""

import json
import signal
import sys
from contextlib import aclosing

import pytest

from fakekube import Access, Remote
from glbc.sim.objects import app, backend_config, deployment, tls_secret

# Stands in for a controller: it serves the directory that holds the world's gce.conf.
FILE_SERVER = """
import http.server, os, sys
flags = dict(argument.split("=") for argument in sys.argv[1:])
os.chdir(os.path.dirname(flags["--config-file-path"]))
print('{"message": "up"}', file=sys.stderr, flush=True)
address = "127.0.0.1", int(flags["--healthz-port"])
http.server.HTTPServer(address, http.server.SimpleHTTPRequestHandler).serve_forever()
"""


async def test_the_recorded_load_balancers_serve_with_no_controller(make_world, recording):
    world = await make_world(recording=recording)
    await world.until_serves("admin", "admin-0", "admin.example.com/")
    await world.until_serves("blog", "legacy", "blog.example.com/")
    assert "default-http-backend" in (await world.until_serves("blog", 404)).pod
    assert (await world.request("shop", "shop.example.com/")).status == 301


async def test_a_rollout_carries_on_after_the_api_server_restarts(make_world):
    world = await make_world(faulty_kube=True)
    await world.apply(app("web", 2, probe="/ready"), tls_secret("a"), backend_config("b"))
    before = world.pods("web")
    await world.restart_api_server()
    await world.apply(deployment("web", 2, image="app:2", drain=1))
    await world.until_rolled_out("web")
    assert len(world.pods("web")) == 2 and not set(before) & set(world.pods("web"))


async def test_faults_reach_the_controllers_and_spare_the_admin(make_world):
    world = await make_world(faulty_kube=True)
    url = json.loads(world.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
    async with aclosing(Remote(Access(url))) as api:
        assert (await api.request("GET", "/api/v1/nodes"))[0] == 200
        world.kube_faults.fail(503, times=1)
        world.kube_faults.fail(None)
        assert len(await world.kube.list("Node")) == 3
        assert (await api.request("GET", "/api/v1/nodes"))[0] == 503
        with pytest.raises(OSError):
            await api.request("GET", "/api/v1/nodes")


async def test_a_controller_that_dies_fails_the_wait(make_world):
    world = await make_world()
    command = sys.executable, "-c", FILE_SERVER
    controller = await world.start_controller(command=command, ready_path="/gce.conf")
    assert world.server.api_endpoint in (await controller.get("/gce.conf"))[1]
    assert controller.logs == [{"message": "up"}]
    controller.signal(signal.SIGTERM)
    with pytest.raises(RuntimeError, match="exited with -15"):
        await world.until(lambda: False)
