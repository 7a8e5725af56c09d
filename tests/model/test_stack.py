"""A Stack is a value: building one writes nothing, and each step knows who asked for it."""

import asyncio
from contextlib import asynccontextmanager

from fakegce import errors
from glbc.diagnose.snapshot import snapshot
from glbc.engine.sync import Sync
from glbc.model.kinds import BACKEND_SERVICES, FORWARDING_RULES, HTTPS_PROXIES
from glbc.model.load_balancer import LoadBalancerKey, merge
from glbc.model.outcomes import State
from glbc.model.routes import Match, Source
from glbc.model.stack.build import build_stack
from glbc.model.stack.values import Delete, Hold
from glbc.sim.objects import app, ingress, tls_secret
from kubeloop.api import Key

SHOP, BLOG = Key("default", "shop"), Key("default", "blog")


@asynccontextmanager
async def one_load_balancer(world, connect, *ingresses):
    """The first Ingress's load balancer, with all of them as its members."""
    async with snapshot(*connect(world)) as (runtime, _):
        keys = [LoadBalancerKey.of(each) for each in ingresses]
        yield runtime, merge(keys[0], [each for key in keys for each in runtime.members.of(key)])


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


async def test_of_two_members_with_one_path_the_later_loses_and_is_told(make_world, connect):
    world = await make_world()
    await world.apply(app("web"), app("posts"), ingress("shop", {"/": "web"}))
    await world.apply(ingress("blog", {"/": "posts", "/blog": "posts"}))
    async with one_load_balancer(world, connect, SHOP, BLOG) as (_, lb):
        assert lb.routes.lookup(Match("*", "/cart")).source.ingress == SHOP
        assert lb.routes.lookup(Match("*", "/blog")).source == Source(
            BLOG, "spec.rules[0].http.paths[1].backend"
        )
        told = [(key, each.field) for key, each in lb.diagnostics]
        assert told == [(BLOG, "spec.rules[0].http.paths[0].backend")]


async def test_a_failure_is_blamed_on_the_members_that_asked_for_the_resource(make_world, connect):
    world = await make_world()
    await world.apply(app("web"), app("posts"), ingress("shop", {"/": "web"}))
    await world.apply(ingress("blog", {"/blog": "posts", "/old": "missing"}))
    refusal = errors.ApiError(403, "quotaExceeded", "No more.")
    world.cloud.faults.fail(refusal, times=None, method="insert", path="*-posts-*")
    world.cloud.faults.fail(refusal, times=None, method="insert", path="*/addresses/*")
    async with one_load_balancer(world, connect, SHOP, BLOG) as (runtime, lb):

        def blamed():
            sync = Sync(asyncio.get_running_loop().time(), {}, lambda: None)
            sync.about = [runtime.cluster.ingress(key).target for key in lb.members]
            runtime.applier.apply(build_stack(lb, runtime.live, sync.now), sync)
            return {
                each.subject.split("/")[-2]: [target.key for target in sync.blamed(each)]
                for each in sync.outcomes.values()
                if each.state in (State.FAILED, State.INVALID)
            }

        await world.until(lambda: len(blamed()) == 4)
        assert blamed() == {
            "Ingress default": [BLOG],
            "healthChecks": [BLOG],
            "networkEndpointGroups": [BLOG],
            "addresses": [SHOP, BLOG],
        }
