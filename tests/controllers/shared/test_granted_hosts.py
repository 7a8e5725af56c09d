"""Namespaces that share a host, or a wildcard, by a grant."""

import asyncio

from glbc.sim.objects import app, deployment, service, shared_class
from tests.controllers.shared.teams import BOTH, join, member, said, warned, who

TOKEN = "/.well-known/acme-challenge/token"


def solver(ref, host):
    found = member(ref, {f"={host}{TOKEN}": f"{ref.partition('/')[2]}:8089"})
    found["metadata"]["labels"] = {"acme.cert-manager.io/http01-solver": "true"}
    pods = deployment(ref, ports={"http": 8089})
    return [pods, service(ref, type="NodePort", port=8089, target=8089), found]


async def test_a_neighbours_wider_path_does_not_take_a_path_at_its_next_edit(world):
    grants = [{"host": "api.test", "namespaces": ["orders", "billing"]}]
    await world.apply(shared_class("public", hosts=grants))
    await join(world, "orders/web", "api.test", "/v1/orders")
    await join(world, "billing/web", "api.test", "/v1")
    await world.apply(member("orders/new", {"api.test/v1/orders": "web"}))
    await asyncio.sleep(30)
    await world.delete("Ingress", "orders/web")
    await asyncio.sleep(60)
    assert await who(world, "billing/web", "api.test/v1/orders") == "orders/web"


async def test_a_neighbours_broken_exact_root_does_not_close_a_home_page(world):
    grants = [{"host": "api.test", "namespaces": ["orders", "billing"]}]
    await world.apply(shared_class("public", hosts=grants))
    await join(world, "orders/web", "api.test")
    await world.apply(member("billing/web", {"=api.test/": "missing"}))
    await asyncio.sleep(60)
    assert await who(world, "orders/web", "api.test/") == "orders/web"


@BOTH
async def test_grants_under_a_large_wildcard_do_not_overfill_the_map(world, type):
    grants = [{"host": "*.shop.test", "namespaces": ["ci", "orders"]}]
    grants += [{"host": f"h{n}.shop.test", "namespaces": ["ci"]} for n in range(30)]
    await world.apply(shared_class("public", type=type, hosts=grants), app("ci/web"))
    await world.apply(member("ci/web", {f"*.shop.test/p{n}": "web" for n in range(200)}))
    await world.until_serves("ci/web", "ci/web", "a.shop.test/p1")
    await world.apply(app("orders/web"), member("orders/web", {"*.shop.test/orders": "web"}))
    await asyncio.sleep(60)
    assert await who(world, "ci/web", "a.shop.test/orders") == "orders/web", await said(
        world, "orders/web"
    )


async def test_a_challenge_for_a_granted_name_under_ones_wildcard(world):
    grants = [{"host": "*.shop.test", "namespaces": ["ci"]}]
    await world.apply(shared_class("public", hosts=grants))
    await join(world, "ci/web", "*.shop.test")
    await world.apply(solver("ci/solver", "a.shop.test"))
    await world.until_serves("ci/web", "ci/solver", f"a.shop.test{TOKEN}")
    assert await warned(world) == {}


async def test_a_neighbour_cannot_block_challenges_without_a_warning(world):
    grants = [{"host": "api.test", "namespaces": ["orders", "billing"]}]
    await world.apply(shared_class("public", hosts=grants))
    await join(world, "orders/web", "api.test", "/orders")
    await join(world, "billing/web", "api.test", "/billing")
    await world.apply(solver("billing/solver", "api.test"))
    await asyncio.sleep(60)
    await world.apply(solver("orders/solver", "api.test"))
    await world.until_warned("orders/web", "still another Ingress's route")
