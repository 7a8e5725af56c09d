"""The real process recovers unaided. GLBC_HISTORIES asks for more kill points."""

import os
import random
from collections import Counter

import pytest

from glbc.sim.objects import app, ingress, tls_secret

SOAK = int(os.environ.get("GLBC_HISTORIES", 0))
# A killed leader's Lease would have to run out first.
NO_LEASE = "--leader-elect=false"
SITES = [f"site-{number}" for number in range(6)]
# After how many writes each stage is cut short. The first round is the same everywhere.
_random = random.Random(os.environ.get("GLBC_SEED", "0"))
ROUNDS = [(22, 12, 18)] + [
    (_random.randint(1, 30), _random.randint(1, 24), _random.randint(1, 42))
    for _ in range(SOAK // 100)
]


async def killed_during(world, writes, change):
    """Start a change, kill -9 the controller as that write arrives, and start another."""
    victim, before = world.controller, len(world.cloud.writes)

    def kill(call):
        if call.write and len(world.cloud.writes) + 1 == before + writes:
            victim.kill()

    world.cloud.before_call.append(kill)
    await change()
    await world.until(lambda: victim.exit_code is not None)
    world.cloud.before_call.remove(kill)
    assert victim.exit_code == -9
    await world.start_controller(NO_LEASE, "--gc-grace=0")


@pytest.mark.parametrize(("create", "update", "delete"), ROUNDS)
async def test_kill_9_during_create_update_and_delete(make_world, create, update, delete):
    """Six load balancers of three classes are each at another point when a kill comes."""
    world = await make_world()
    await world.apply(app("old"), app("new", type="NodePort"), tls_secret("cert"))
    await world.start_controller(NO_LEASE, "--gc-grace=0")
    classes = dict(zip(SITES, ["gce", "gce-internal", "gce-regional-external"] * 2, strict=True))

    def apply(backend, **options):
        sites = [ingress(name, default=backend, cls=classes[name], **options) for name in SITES]
        return lambda: world.apply(sites)

    await killed_during(world, create, apply("old"))
    for name in SITES:
        await world.until_serves(name, "old")
    ips = [await world.address(name) for name in SITES]

    await killed_during(world, update, apply("new", tls=["cert"]))
    for name in SITES:
        await world.until_serves(name, "new", "https://example.com/")
    assert [await world.address(name) for name in SITES] == ips
    assert await world.all_warnings() == []

    await killed_during(world, delete, lambda: world.delete("Ingress", *SITES))
    for name in SITES:
        await world.until_gone("Ingress", name)
    await world.until_empty()
    made = Counter(c.path for c in world.cloud.writes if (c.method, c.status) == ("insert", 200))
    assert [path for path, count in made.items() if count > 1 and "k8s2-" in path] == []


async def test_one_process_outlives_outages_an_expired_token_and_drift(make_world):
    """One story, since a process takes seconds to start."""
    world = await make_world()
    # The real API server takes longer to restart than a leader may go without renewing.
    await world.start_controller(NO_LEASE, "--sync-period=2s", "--gc-grace=0")
    await world.apply(app("web"), app("api"), ingress("shop", default="web"))
    await world.until_serves("shop", "web")
    ip, routes = await world.address("shop"), {}

    async def add_route(path):
        routes[path] = "api"
        await world.apply(ingress("shop", routes, default="web"))

    async with world.traffic("shop") as answers:
        await world.restart_api_server()
        await add_route("/restart")
        await world.until_serves("shop", "api", "/restart")

        world.server.outage = True
        await add_route("/outage")
        await world.until(lambda: "no answer from Compute" in world.controller.output)
        world.server.outage = False
        await world.until_serves("shop", "api", "/outage")

        issued = world.server.metadata.tokens_issued
        world.server.metadata.revoke_tokens()
        await add_route("/token")
        await world.until_serves("shop", "api", "/token")
        assert world.server.metadata.tokens_issued > issued
    assert {answer.pod for answer in answers} == set(world.pods("web"))

    hand = world.cloud.hand
    for kind, damage in (
        ("urlMaps", lambda path: hand.edit(path, {"hostRules": None, "pathMatchers": None})),
        ("firewalls", lambda path: hand.edit(path, {"sourceRanges": ["192.0.2.0/24"]})),
        ("forwardingRules", hand.delete),
    ):
        await world.until(lambda: not world.cloud.pending_operations())
        damage(*hand.resources(kind))
        assert world.cloud.request(ip, path="/token").pod not in world.pods("api")
        await world.until_serves("shop", "api", "/token")
    assert await world.address("shop") == ip
    assert len(world.controllers) == 1 and await world.controller.stop() == 0
