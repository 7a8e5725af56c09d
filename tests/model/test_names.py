"""Resource names are ingress-gce's, character for character."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glbc.model.identity import Identity, digest, node_port_of
from glbc.model.types import REGIONAL_EXTERNAL, REGIONAL_INTERNAL, TYPES
from kubeloop.api import Key

D = "0123456789" * 5
SHORT = Identity("kubesystem-uid1", "uid1", "fw1")
LONG = Identity("kubesystem-uid1", "0123456789abcdef", "fw1")
PLAIN = Key("namespace", "name")
CONTENT = digest(b"test123", 16)

labels = st.builds(
    lambda part, size: (part * 63)[: size - 1] + "z",
    st.sampled_from(["a", "0-"]),
    st.integers(1, 63),
)
keys = st.builds(Key, labels, st.lists(labels, min_size=1, max_size=3).map(".".join))
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (SHORT.frontend(PLAIN).url_map, "k8s2-um-7kpbhpki-namespace-name-uhmwf5xi"),
        (
            SHORT.frontend(PLAIN).certificate(CONTENT),
            "k8s2-cr-7kpbhpki-fvix6gj3ge1emsdj-ecd71870d1963316",
        ),
        (
            SHORT.frontend(Key(D, "0")).http_rule,
            "k8s2-fr-7kpbhpki-012345678901234567890123456789012345--v8ajgbg3",
        ),
        (
            SHORT.frontend(Key("0", D)).https_proxy,
            "k8s2-ts-7kpbhpki-0-01234567890123456789012345678901234-fyhus2f6",
        ),
        (
            SHORT.frontend(PLAIN, v1=True).certificate(CONTENT),
            "k8s-ssl-9a60a5272f6eee97-ecd71870d1963316--uid1",
        ),
        (
            SHORT.frontend(Key(D[:24], D[:25]), v1=True).https_rule,
            "k8s-fws-012345678901234567890123-0123456789012345678901234--ui0",
        ),
        (LONG.endpoint_group(PLAIN, 80), "k8s1-01234567-namespace-name-80-5104b449"),
        (LONG.backend(PLAIN, 80, REGIONAL_INTERNAL), "k8s1-01234567-namespace-name-80-5104b449"),
        (
            LONG.endpoint_group(Key(D, "0"), 0),
            "k8s1-01234567-0123456789012345678901234567890123456-0--72142e04",
        ),
        (
            LONG.backend(Key(D, D[:40]), 2147483647, REGIONAL_EXTERNAL),
            "k8s1-01234567-e-012345678901234567-012345678901234-214-ed1f2a2f",
        ),
        (SHORT.node_port_backend(80), "k8s-be-80--uid1"),
        (SHORT.instance_group, "k8s-ig--uid1"),
        (SHORT.firewall, "k8s-fw-l7--fw1"),
    ],
)
def test_names_match_the_vectors_of_ingress_gce(name, expected):
    assert name == expected


def test_each_part_of_a_frontend_has_its_prefix():
    parts = ("um", "rm", "tp", "ts", "fr", "fs")
    v2 = [f"k8s2-{part}-7kpbhpki-namespace-name-uhmwf5xi" for part in parts]
    assert list(SHORT.frontend(PLAIN)[:6]) == v2
    v1 = SHORT.frontend(PLAIN, v1=True)
    assert [v1.url_map, v1.http_proxy, v1.https_proxy, v1.http_rule, v1.https_rule] == [
        f"k8s-{part}-namespace-name--uid1" for part in ("um", "tp", "tps", "fw", "fws")
    ]


@pytest.mark.parametrize(("length", "ending"), [(62, "uid1"), (63, "uid0"), (64, "ui0")])
def test_a_v1_name_is_cut_from_63_characters_on(length, ending):
    name = "x" * (length - len("k8s-um-n---uid1"))
    assert SHORT.frontend(Key("n", name), v1=True).url_map == f"k8s-um-n-{name}--{ending}"


def test_a_node_port_is_read_back_from_its_backends_name_only():
    assert node_port_of(LONG.node_port_backend(30080)) == 30080
    assert node_port_of(LONG.endpoint_group(PLAIN, 80)) == 0


@seeded
@given(keys, labels, st.integers(1, 65535), st.sampled_from(TYPES), st.booleans())
def test_every_name_is_one_that_compute_takes(key, service, port, lb_type, alongside):
    identity = Identity.derived("cluster", alongside)
    frontend = identity.frontend(key)
    backend = identity.backend(Key(key.namespace, service), port, lb_type)
    for name in (*frontend[:6], frontend.certificate(CONTENT), backend, identity.firewall):
        assert re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", name)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (Key("a-b", "c"), Key("a", "b-c")),
        (Key("a", "b.c"), Key("a", "b-c")),
        (Key(D, D + "a"), Key(D, D + "b")),
    ],
)
def test_objects_that_read_alike_get_different_names(one, other):
    assert LONG.frontend(one).url_map != LONG.frontend(other).url_map
    assert LONG.endpoint_group(one, 80) != LONG.endpoint_group(other, 80)
