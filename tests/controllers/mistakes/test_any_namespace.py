"""glbc works in any namespace. e2e/test_deploy.py moves it there with the real kustomize."""

import pytest

from glbc.diagnose.check import Level, run_checks
from glbc.sim.install import MANIFESTS, read_manifests
from glbc.sim.objects import app, ingress, namespace


@pytest.mark.parametrize("mode", ["gce", "glbc"])
@pytest.mark.parametrize("home", ["ingress", "glbc-system"])
async def test_the_404_service_is_found_beside_the_controller_or_in_glbc_system(
    make_world, monkeypatch, mode, home
):
    monkeypatch.setenv("POD_NAMESPACE", "ingress")
    world = await make_world(default_backend=False)
    await world.apply(
        namespace("ingress"),
        app(f"{home}/glbc-default-backend", status=404, paths={"/healthz": 200}),
        app("web"),
        ingress("shop", {"/a": "web"}, cls=mode),
    )
    controller = await world.start_controller(f"--alongside={mode == 'glbc'}")
    assert (await world.until_serves("shop", 404)).pod.startswith(f"{home}/glbc-default-backend")
    (finding,) = (x for x in await run_checks(controller.instance) if x.check == "404 backend")
    assert finding.level is Level.OK and home in finding.message


def test_no_object_depends_on_a_namespace_that_an_overlay_would_change():
    files = [*MANIFESTS.glob("base/*"), *MANIFESTS.glob("components/*/*")]
    objects = [doc for doc in read_manifests(*files) if "metadata" in doc]
    assert {doc["metadata"].get("namespace") for doc in objects} == {None, "glbc-system"}
    assert [file for file in files if ".glbc-system" in file.read_text()] == []
