"""Shared format 1: what a shared load balancer stores must read the same in every later release."""

import json

from aiogce.refs import Ref
from glbc.model.identity import Identity
from glbc.model.ownership import Ownership
from glbc.model.records import Owner
from glbc.model.resources.route_rules import RouteRules
from glbc.model.resources.shared_map import read_table
from glbc.model.shared.classes import Built
from glbc.model.shared.table import Entry, Reservation, Table
from glbc.model.types import GLOBAL_EXTERNAL
from glbc.sim import Options
from glbc.sim.objects import app, ingress, namespace, shared_class, tls_secret
from kubeloop.api import Key

CLUSTER = "5f0c1c52-8d0e-4a57-9b1e-3c6a7d2e9f40"
STEM = "i99sgvw2-shared-public-h0fby0dv"
BACKEND = Ref("p", "global", "backendServices", "glbc-ea095140-g-orders-web-80-7b9ab526")
RECORD = {"v": 1, "cluster": CLUSTER, "mode": "glbc", "for": "public"}
FRONTEND = {
    f"addresses/glbc-fr-{STEM}",
    f"certificateMapEntries/glbc-cm-{STEM}/h93599b33f03553c1fbeff1bc",
    f"certificateMaps/glbc-cm-{STEM}",
    "certificates/glbc-cr-i99sgvw2-tdp5nor7h75se4nt-caf251a07c92c04e",
    f"forwardingRules/glbc-fr-{STEM}",
    f"forwardingRules/glbc-fs-{STEM}",
    f"targetHttpProxies/glbc-tp-{STEM}",
    f"targetHttpsProxies/glbc-ts-{STEM}",
    f"urlMaps/glbc-rm-{STEM}",
    f"urlMaps/glbc-um-{STEM}",
}


async def test_a_shared_load_balancer_gets_these_names(make_world):
    assert Options().uid == CLUSTER
    world = await make_world()
    await world.start_controller()
    await world.apply(namespace("orders"), shared_class("public"), app("orders/web"))
    await world.apply(tls_secret("orders/web", "orders.test"))
    await world.apply(
        ingress("orders/web", {"orders.test/": "web"}, class_name="public", tls=["web"])
    )
    await world.until_serves("orders/web", "orders/web", "https://orders.test/")
    built = {path.removeprefix("global/") for path in world.leftovers()}
    assert built >= {*FRONTEND, f"backendServices/{BACKEND.name}"}
    annotations = (await world.kube.get("Ingress", "orders/web"))["metadata"]["annotations"]
    assert annotations["glbc.dev/claimed-as"] == "public:shared"


def test_each_part_is_proven_to_be_the_classs():
    ownership = Ownership(Identity.derived(CLUSTER, alongside=True))
    resource = {"description": json.dumps({"glbc": RECORD})}
    for path in FRONTEND:
        ref = Ref("p", "global", *path.split("/", 1))
        assert ownership.proven(ref, resource) == Owner("IngressClass", Key("", "public"))


def test_a_stored_url_map_reads_whole():
    notes = {"type": "GlobalExternal", "config": "c", "hsts": "max-age=60", "uid": "u"}
    record = RECORD | notes | {"tls": True, "uploads": True}
    rules = [
        {
            "description": "orders/web http=serve",
            "matchRules": [{"fullPathMatch": "/a"}],
            "service": BACKEND.link,
        },
        {
            "description": f"orders/web http=FOUND tls to={BACKEND.name}",
            "matchRules": [{"fullPathMatch": "/b"}, {"prefixMatch": "/b/"}],
        },
        {
            "description": f"orders/web http=refuse default to={BACKEND.name}",
            "matchRules": [{"prefixMatch": "/"}],
        },
    ]
    copied = [{"matchRules": [{"prefixMatch": "/"}], "service": BACKEND.link}]
    url_map = {
        "description": json.dumps({"glbc": record}),
        "hostRules": [
            {"hosts": [f"{name}.test:443", f"{name}.test"], "pathMatcher": name} for name in "abc"
        ],
        "pathMatchers": [
            {"name": "a", "routeRules": rules},
            {"name": "b", "description": "held orders"},
            {"name": "c", "description": "granted ci orders", "routeRules": copied},
        ],
    }
    assert Built.read(url_map) == Built(GLOBAL_EXTERNAL, "c", "max-age=60", True, True, "u")
    web = Key("orders", "web")
    paths = {
        "/a": Entry(web, BACKEND, "serve"),
        "/b/*": Entry(web, BACKEND, "FOUND", tls=True),
        "": Entry(web, BACKEND, "refuse"),
    }
    reserved = {
        "b.test": Reservation(frozenset(["orders"]), granted=False),
        "c.test": Reservation(frozenset(["ci", "orders"]), granted=True),
    }
    rules = RouteRules(BACKEND._replace(name="empty"), plain=True)
    assert read_table(url_map, rules) == Table({"a.test": paths}, reserved)
