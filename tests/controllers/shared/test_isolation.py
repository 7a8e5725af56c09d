"""Whatever one namespace writes, the others keep their routes and their clean Events."""

import asyncio

import pytest

from fakegce import errors
from glbc.sim.objects import (
    app,
    backend_config,
    deployment,
    ingress,
    namespace,
    service,
    shared_class,
)
from tests.controllers.core.watching import at_rest, paths, the
from tests.controllers.shared.teams import join, member, restart, warned, who


def granting(host, *namespaces, **spec):
    return shared_class("public", hosts=[{"host": host, "namespaces": [*namespaces]}], **spec)


async def test_a_host_stays_with_its_namespace_against_an_older_ingress_and_a_restart(world):
    await world.apply(shared_class("public"))
    await join(world, "billing/web", "billing.test")
    await join(world, "orders/secret-name", "orders.test")
    await world.apply(app("billing/thief"))
    await world.apply(member("billing/web", {"billing.test/": "web", "orders.test/pay": "thief"}))
    told = await world.until_warned("billing/web", "HostNotGranted")
    assert '{host: "orders.test", namespaces: [billing]}' in told["message"]
    assert "secret-name" not in told["message"] and "orders/" not in told["message"]
    await restart(world)
    assert await who(world, "billing/web", "orders.test/pay") == "orders/secret-name"
    assert await who(world, "billing/web", "billing.test/") == "billing/web"
    assert (await warned(world)).keys() == {"billing/web"}
    assert not paths(world, "backendServices", "thief")


async def test_a_host_is_kept_for_an_hour_after_its_last_ingress(world):
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "shop.test")
    ip = await world.address("orders/web")
    await world.apply(app("billing/web"), member("billing/web", {"shop.test/": "web"}))
    await world.delete("Ingress", "orders/web")
    await restart(world)
    await asyncio.sleep(3400)
    assert await who(world, "", "shop.test/", ip=ip) == 404
    await join(world, "orders/web", "shop.test")
    await world.delete("Ingress", "orders/web")
    await world.until_serves("billing/web", "billing/web", "shop.test/", 4000)


async def test_granted_namespaces_share_a_host_but_not_each_others_paths(world):
    await world.apply(granting("api.test", "orders", "billing"))
    await join(world, "orders/root", "api.test")
    await join(world, "billing/web", "api.test", "/billing")
    await world.apply(member("orders/grab", {"api.test/billing/pay": "root"}))
    await world.until_warned("orders/grab", "lies under api.test/billing")
    assert await who(world, "orders/root", "api.test/billing/pay") == "billing/web"
    assert await world.address("orders/grab") is None

    await world.apply(granting("api.test", "orders"))
    await world.until_serves("orders/root", "orders/root", "api.test/billing")
    await world.until_warned("billing/web", "HostNotGranted")
    await at_rest(world)
    assert await world.address("billing/web") is None
    assert await world.warnings("orders/root") == []


async def test_wildcards_and_rules_with_no_host_need_a_grant(world):
    await world.apply(shared_class("public", hosts=[]), app("ci/web"))
    await join(world, "orders/web", "orders.test")
    await world.apply(member("ci/web", {"*.preview.test/": "web", "/": "web"}))
    await world.until_warned("ci/web", "needs a grant")
    await world.until_warned("ci/web", "spec.catchAllNamespaces")
    assert await who(world, "orders/web", "a.preview.test/") == 404

    grants = [
        {"host": "*.preview.test", "namespaces": ["ci"]},
        {"host": "pay.preview.test", "namespaces": ["billing"]},
    ]
    await world.apply(shared_class("public", hosts=grants))
    await world.until_serves("ci/web", "ci/web", "a.preview.test/")
    assert await who(world, "ci/web", "pay.preview.test/") == 404
    await world.apply(member("orders/grab", {"b.preview.test/": "web"}))
    await world.until_warned("orders/grab", "HostNotGranted")


async def test_only_selected_namespaces_join(world):
    await world.apply(shared_class("public", namespaceSelector={"matchLabels": {"expose": "yes"}}))
    await world.apply(app("orders/web"), member("orders/web", {"orders.test/": "web"}))
    assert await warned(world) == {"orders/web": {"NamespaceNotAllowed"}}
    assert world.leftovers() == []
    await world.apply(namespace("orders", {"expose": "yes"}))
    await world.until_serves("orders/web", "orders/web", "orders.test/")
    ip = await world.address("orders/web")
    await world.apply(namespace("orders", {"expose": "no"}))
    await at_rest(world)
    assert await who(world, "", "orders.test/", ip=ip) == 404


async def test_a_change_that_the_cloud_refuses_is_blamed_on_its_author_alone(world):
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "orders.test")
    names = [f"ci/app{n}" for n in range(6)]
    await world.apply(*map(app, names))
    with world.cloud.faults.refuse_maps("/cursed", locate=False):
        await world.apply(member("orders/web", {"orders.test/cursed": "web"}))
        await world.apply(member(ref, {f"{ref[3:]}.test/": ref[3:]}) for ref in names)
        await world.apply(member("ci/bad", {"bad.test/cursed": "app0"}))
        for ref in names:
            await world.until_serves(ref, ref, f"{ref[3:]}.test/", 30)
        await asyncio.sleep(60)
        assert await warned(world) == {e: {"RoutesRefused"} for e in ("orders/web", "ci/bad")}
        assert await who(world, "orders/web", "orders.test/") == "orders/web"
    await world.until_serves("ci/bad", "ci/app0", "bad.test/cursed")


async def test_a_refused_member_still_has_its_unprotected_route_closed(world):
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "orders.test")
    world.cloud.faults.refuse_maps("/cursed")
    await world.apply(member("orders/web", {"orders.test/": "web", "orders.test/cursed": "web"}))
    await world.until_warned("orders/web", "RoutesRefused")
    await world.apply(backend_config("orders/safe", securityPolicy={"name": "missing"}))
    await world.apply(service("orders/web", backend_config="safe"))
    await world.until_serves("orders/web", 503, "orders.test/", 60)


async def test_when_a_host_is_full_the_change_that_does_not_fit_waits(world):
    await world.apply(shared_class("public"), app("orders/web"))
    await world.apply(member("orders/many", {f"orders.test/p{n}": "web" for n in range(499)}))
    await world.until_serves("orders/many", "orders/web", "orders.test/p498")
    await world.apply(member("orders/more", {"orders.test/more": "web"}))
    await join(world, "billing/web", "billing.test")
    assert await warned(world) == {"orders/more": {"LoadBalancerFull"}}
    await world.apply(member("orders/many", {"orders.test/p0": "web"}))
    await world.until_serves("orders/more", "orders/web", "orders.test/more")


async def test_one_namespace_cannot_fill_the_map(world):
    await world.apply(shared_class("public"), app("ci/web"))
    await world.apply(member("ci/a", {f"a{n}.test/": "web" for n in range(800)}))
    await world.until_serves("ci/a", "ci/web", "a799.test/")
    await world.apply(member("ci/b", {"b.test/": "web"}))
    await join(world, "billing/web", "billing.test")
    assert await warned(world) == {"ci/b": {"LoadBalancerFull"}}


async def test_a_spent_quota_costs_only_the_member_that_meets_it(world):
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "orders.test")
    world.cloud.limits.quotas["GLOBAL_EXTERNAL_MANAGED_BACKEND_SERVICES"] = 2
    await world.apply(app("billing/web"), member("billing/web", {"billing.test/": "web"}))
    await world.until_warned("billing/web", "GLOBAL_EXTERNAL_MANAGED_BACKEND_SERVICES")
    await world.apply(member("orders/web", {"orders.test/": "web", "new.test/": "web"}))
    await world.until_serves("orders/web", "orders/web", "new.test/")
    assert (
        await world.warnings("orders/web") == await world.warnings("public", "IngressClass") == []
    )


@pytest.mark.parametrize("cls", ["gce", "glbc"])
async def test_no_ingress_may_name_the_address_of_a_class(world, cls):
    world.cloud.hand.create("global/addresses/later")
    await world.apply(shared_class("public"), shared_class("empty", address="later"), app("ci/web"))
    await join(world, "orders/web", "orders.test")
    for ref, name in (
        ("ci/a", the(world, "addresses", "shared").split("/")[-1]),
        ("ci/b", "later"),
    ):
        named = {"kubernetes.io/ingress.global-static-ip-name": name}
        await world.apply(ingress(ref, default="web", cls=cls, annotations=named))
        await world.until_warned(ref, "in use by a shared class")
    await at_rest(world)
    assert len(paths(world, "forwardingRules")) == 1
    assert "labels" not in world.cloud.hand.get(the(world, "addresses", "shared"))


async def test_of_two_classes_that_name_one_address_the_first_with_a_member_has_it(world):
    world.cloud.hand.create("global/addresses/ip")
    await world.apply(shared_class("other", address="ip"), shared_class("public", address="ip"))
    await join(world, "orders/web", "orders.test")
    await world.apply(app("ci/web"), member("ci/web", {"ci.test/": "web"}, class_name="other"))
    assert await warned(world) == {"other": {"AddressInUse"}, "ci/web": {"WaitingForLoadBalancer"}}


BREAKAGES = {
    "invalid": lambda world: world.apply(shared_class("public", hosts=[{"host": "A"}])),
    "misspelt": lambda world: world.apply(shared_class("public", namespaceSelecter={})),
    "type": lambda world: world.apply(shared_class("public", type="RegionalInternal")),
    "config gone": lambda world: world.delete("LoadBalancerConfig", "public"),
    "config dropped": lambda world: world.apply(shared_class("public")),
    "class gone": lambda world: world.delete("IngressClass", "public"),
}


@pytest.mark.parametrize("breakage", BREAKAGES)
async def test_a_frozen_class_admits_nothing_and_still_follows_endpoints_and_closes(
    world, breakage
):
    await world.apply(granting("*.preview.test", "ci"))
    await join(world, "ci/web", "*.preview.test")
    await BREAKAGES[breakage](world)
    await restart(world)
    await world.apply(app("orders/web"), member("orders/web", {"orders.test/": "web"}))
    await world.apply(deployment("ci/web", image="app:2"))
    await world.until_rolled_out("ci/web")
    await world.until_serves("ci/web", "ci/web", "a.preview.test/")
    told = {"public": {"Frozen"}, "orders/web": {"Frozen"}}
    told = {"ci/web": {"ClassGone"}} if breakage == "class gone" else told
    assert await warned(world) == told
    assert await who(world, "ci/web", "orders.test/") == 404
    if config := await world.kube.find("LoadBalancerConfig", "public"):
        assert [each["status"] for each in config["status"]["conditions"]] == ["False", "False"]

    await world.apply(backend_config("ci/safe", securityPolicy={"name": "missing"}))
    await world.apply(service("ci/web", backend_config="safe"))
    await world.until_serves("ci/web", 503, "a.preview.test/")
    await world.apply(granting("*.preview.test", "ci"))
    await world.until_serves("orders/web", "orders/web", "orders.test/")


async def test_a_class_whose_config_is_missing_or_taken_builds_nothing(world):
    config, first = shared_class("first", type="RegionalInternal")
    second = first | {"metadata": {"name": "public"}}
    await world.apply(second, app("orders/web"), member("orders/web", {"orders.test/": "web"}))
    await world.until_warned("public", "was not found", "IngressClass")
    await world.delete("IngressClass", "public")
    await world.apply(config, first, second)
    await world.until_warned("public", 'serves class "first"', "IngressClass")
    await at_rest(world)
    assert world.leftovers() == []


async def test_a_frozen_class_does_not_drop_a_route_whose_replacement_it_refuses(world):
    await world.apply(shared_class("public", hosts=[]), app("orders/web"))
    await world.apply(member("orders/web", {"=orders.test/api": "web"}))
    await world.until_serves("orders/web", "orders/web", "orders.test/api")
    ip = await world.address("orders/web")
    await world.apply(shared_class("public", hosts=[{"host": "A"}]))
    await world.apply(member("orders/web", {"orders.test/api": "web"}))
    await asyncio.sleep(60)
    assert await who(world, "", "orders.test/api", ip=ip) == "orders/web"


async def test_a_host_is_not_lost_while_its_first_backend_waits_for_quota(world):
    await world.apply(shared_class("public"))
    await join(world, "billing/web", "billing.test")
    refusal = errors.ApiError(403, "quotaExceeded", "Quota BACKEND_SERVICES exceeded.")
    with world.cloud.faults.fail(
        refusal, times=None, method="insert", collection="backendServices"
    ):
        await world.apply(app("orders/web"), member("orders/web", {"orders.test/": "web"}))
        await asyncio.sleep(200)
        await world.apply(member("billing/web", {"billing.test/": "web", "orders.test/": "web"}))
        await asyncio.sleep(60)
    await asyncio.sleep(400)
    assert await who(world, "billing/web", "orders.test/") == "orders/web"


async def test_a_change_that_meets_the_quota_for_url_maps_is_told_of_the_quota(world):
    await world.apply(shared_class("public"))
    await join(world, "orders/web", "orders.test")
    await join(world, "billing/web", "billing.test")
    world.cloud.limits.quotas["GLOBAL_EXTERNAL_PROXY_LB_CONFIG"] = 0
    await world.apply(member("billing/web", {"billing.test/": "web", "more.test/": "web"}))
    await world.until_warned("billing/web", "GLOBAL_EXTERNAL_PROXY_LB_CONFIG")
    assert await warned(world) == {"billing/web": {"QuotaExceeded"}}
