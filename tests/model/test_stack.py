"""A Stack is a value: building one writes nothing."""

import asyncio
from contextlib import asynccontextmanager

from glbc.diagnose.snapshot import snapshot
from glbc.model.kinds import BACKEND_SERVICES, FORWARDING_RULES, HTTPS_PROXIES
from glbc.model.load_balancer import of_member
from glbc.model.stack.build import build_stack
from glbc.model.stack.values import Delete, Hold
from glbc.sim.objects import app, ingress, tls_secret
from kubeloop.api import Key

SHOP = Key("default", "shop")


@asynccontextmanager
async def one_load_balancer(world, connect, key):
    async with snapshot(*connect(world)) as (runtime, _):
        yield runtime, of_member(runtime.members.of(key))


async def test_every_part_that_is_asked_for_has_a_step_before_it_can_be_built(make_world, connect):
    world = await make_world()
    await world.apply(app("web"), tls_secret("tls", "a.test"))
    await world.apply(ingress("shop", default="web", tls=["tls"]))
    async with one_load_balancer(world, connect, SHOP) as (runtime, lb):
        stack = build_stack(lb, runtime.live)
        assert stack.resources() == build_stack(lb, runtime.live).resources()
        await asyncio.sleep(60)
    held = [ref for ref, step in stack.resources().items() if isinstance(step, Hold)]
    kinds = (FORWARDING_RULES, HTTPS_PROXIES, BACKEND_SERVICES)
    assert [sum(ref in kind for ref in held) for kind in kinds] == [2, 1, 1]
    assert [call for call in world.cloud.calls if call.write] == []


async def test_what_no_step_names_is_garbage_and_goes_after_its_users(world, connect):
    await world.apply(app("web"), tls_secret("tls", "a.test"))
    await world.apply(ingress("shop", default="web", tls=["tls"]))
    await world.until_serves("shop", "web", "https://a.test/")
    await world.controller.stop()
    await world.apply(ingress("shop", default="web"))
    async with one_load_balancer(world, connect, SHOP) as (runtime, lb):
        stack = build_stack(lb, runtime.live)
    kinds = sorted(ref.kind for ref in stack.garbage)
    assert kinds == ["forwardingRules", "sslCertificates", "targetHttpsProxies"]
    deleted = [step.ref.kind for step, _ in stack.steps if isinstance(step, Delete)]
    assert deleted == ["forwardingRules"]
