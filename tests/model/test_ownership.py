"""A resource is ours by its exact name and a proof, never by a prefix."""

import json
from dataclasses import replace

import pytest

from aiogce.refs import Ref
from glbc.model.identity import Identity
from glbc.model.ownership import Ownership
from glbc.model.records import CLUSTER, Owner, Record
from kubeloop.api import Key

US = Identity("kubesystem-uid1", "0123456789abcdef", "0123456789abcdef")
OWNERSHIP = Ownership(US)
KEY = Key("namespace", "name")
INGRESS, SERVICE, NODE_PORT = (
    Owner("Ingress", KEY),
    Owner("Service", KEY, 80),
    Owner("Service", KEY),
)
NAMES, BACKEND = US.frontend(KEY), US.endpoint_group(KEY, 80)

OURS = [
    *((kind.name, name, INGRESS) for kind, name in NAMES.fixed),
    ("urlMaps", US.frontend(KEY, v1=True).url_map, INGRESS),
    ("sslCertificates", NAMES.certificate("ecd71870d1963316"), INGRESS),
    ("backendServices", BACKEND, SERVICE),
    ("healthChecks", BACKEND, SERVICE),
    ("networkEndpointGroups", BACKEND, SERVICE),
    ("backendServices", US.node_port_backend(30080), NODE_PORT),
    ("instanceGroups", US.instance_group, CLUSTER),
    ("firewalls", US.firewall, CLUSTER),
]
each_of_ours = pytest.mark.parametrize(("kind", "name", "owner"), OURS)

THEIR_RULE = {"description": '{"kubernetes.io/ingress-name": "namespace/name"}'}


def ref(kind, name):
    return Ref("project", "global", kind, name)


def stamped(owner, identity=US):
    return {"description": Record(identity, owner).description()}


def their_backend(port="Name:,Number:80,", **more):
    description = {
        "kubernetes.io/service-name": "namespace/name",
        "kubernetes.io/service-port": f"&ServiceBackendPort{{{port}}}",
    }
    return {"description": json.dumps(description | more)}


def their_group(cluster=US.cluster, endpoints="GCE_VM_IP_PORT"):
    fields = {
        "cluster-uid": cluster,
        "namespace": "namespace",
        "service-name": "name",
        "port": "80",
    }
    return {"description": json.dumps(fields), "networkEndpointType": endpoints}


@each_of_ours
def test_our_record_under_the_exact_name_is_proof(kind, name, owner):
    assert OWNERSHIP.proven(ref(kind, name), stamped(owner)) == owner


@each_of_ours
def test_a_copy_under_a_longer_name_is_not_ours(kind, name, owner):
    assert OWNERSHIP.proven(ref(kind, f"{name}-copy"), stamped(owner)) is None


@each_of_ours
def test_the_record_of_another_cluster_or_mode_is_not_ours_even_under_our_name(kind, name, owner):
    for other in (replace(US, cluster="another"), replace(US, alongside=True)):
        assert OWNERSHIP.proven(ref(kind, name), stamped(owner, other)) is None
        assert not OWNERSHIP.permits(ref(kind, name), stamped(owner, other), owner)


@each_of_ours
def test_a_description_of_someone_elses_keeps_us_out(kind, name, owner):
    for text in ("made by hand", "[1]", '{"glbc": 1}', '{"glbc": {"port": []}}', "[" * 2000):
        assert OWNERSHIP.proven(ref(kind, name), {"description": text}) is None
        assert not OWNERSHIP.permits(ref(kind, name), {"description": text}, owner)


@pytest.mark.parametrize(
    ("kind", "name", "resource", "owner"),
    [
        ("forwardingRules", NAMES.http_rule, THEIR_RULE, INGRESS),
        ("targetHttpProxies", US.frontend(KEY, v1=True).http_proxy, THEIR_RULE, INGRESS),
        ("backendServices", BACKEND, their_backend(), SERVICE),
        ("backendServices", BACKEND, their_backend("Name:http,Number:0,"), SERVICE),
        ("backendServices", US.node_port_backend(30080), their_backend(), NODE_PORT),
        ("networkEndpointGroups", BACKEND, their_group(), SERVICE),
        ("firewalls", US.firewall, {"description": "GCE L7 firewall rule"}, CLUSTER),
    ],
)
def test_what_ingress_gce_described_is_ours_unless_we_run_alongside(kind, name, resource, owner):
    assert OWNERSHIP.proven(ref(kind, name), resource) == owner
    assert OWNERSHIP.proven(ref(kind, f"{name}-copy"), resource) is None
    assert Ownership(replace(US, alongside=True)).proven(ref(kind, name), resource) is None


@pytest.mark.parametrize(
    ("kind", "resource"),
    [
        ("backendServices", their_backend(**{"networking.gke.io/service-name": "namespace/name"})),
        ("backendServices", their_backend("Name:,Number:81,")),
        ("networkEndpointGroups", their_group(endpoints="GCE_VM_IP")),
        ("networkEndpointGroups", their_group(cluster="another")),
    ],
)
def test_what_belongs_to_l4_another_port_or_another_cluster_is_not_ours(kind, resource):
    assert OWNERSHIP.proven(ref(kind, BACKEND), resource) is None
    assert not OWNERSHIP.permits(ref(kind, BACKEND), resource, SERVICE)


def test_a_resource_with_no_description_needs_a_live_object_or_a_sibling():
    url_map = ref("urlMaps", NAMES.url_map)
    assert OWNERSHIP.proven(url_map, {}) is None
    assert OWNERSHIP.permits(url_map, {}, INGRESS)


def test_a_v1_name_that_was_cut_before_the_uid_proves_nothing_alone():
    key = Key("n" * 40, "i" * 40)
    rule = ref("forwardingRules", US.frontend(key, v1=True).http_rule)
    resource = {"description": json.dumps({"kubernetes.io/ingress-name": str(key)})}
    assert OWNERSHIP.proven(rule, resource) is None
    assert OWNERSHIP.permits(rule, resource, Owner("Ingress", key))


def test_two_ingresses_with_one_v1_name_do_not_share_it():
    one, other = Owner("Ingress", Key("a-b", "c")), Owner("Ingress", Key("a", "b-c"))
    url_map = ref("urlMaps", US.frontend(one.key, v1=True).url_map)
    assert url_map.name == US.frontend(other.key, v1=True).url_map
    assert not OWNERSHIP.permits(url_map, stamped(one), other)


def test_another_cluster_that_builds_under_our_uid_is_a_rival():
    group, twin = ref("networkEndpointGroups", BACKEND), replace(US, cluster="another")
    backend, their_map = (
        group.sibling("backendServices"),
        ref("urlMaps", twin.frontend(KEY).url_map),
    )
    users = {backend: {ref("urlMaps", NAMES.url_map), ref("urlMaps", "by-hand")}}
    assert OWNERSHIP.rivals({group: their_group(), backend: stamped(SERVICE)}, users) == []
    assert OWNERSHIP.rivals({group: their_group("another")}, {}) == [group]
    assert OWNERSHIP.rivals({backend: their_backend()}, {backend: {their_map}}) == [their_map]
