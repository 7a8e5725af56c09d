"""The descriptions that version 1 stores in the cloud.

Users' projects hold these very strings, so every later release must still read them. A new format
gets new cases; these are never edited.
"""

import json

import pytest

from aiogce.refs import Ref
from glbc.model.identity import Identity
from glbc.model.inputs.configs import BackendSettings
from glbc.model.inputs.probes import Probe
from glbc.model.ownership import Ownership
from glbc.model.records import CLUSTER, NO_BACKEND, Owner, Record, described, record_of
from glbc.model.resources.backend_service import BackendService
from glbc.model.resources.health_check import HealthCheck, read_check
from glbc.model.types import GLOBAL_CLASSIC
from kubeloop.api import Key

US = Identity("kubesystem-uid1", "0123456789abcdef", "fw1")
KEY = Key("namespace", "name")
INGRESS, SERVICE = Owner("Ingress", KEY), Owner("Service", KEY, 80)
FRONTEND, BACKEND = "7kpbhpki-namespace-name-uhmwf5xi", "k8s1-01234567-namespace-name-80-5104b449"

FOR_CLUSTER = '{"glbc":{"v":1,"cluster":"kubesystem-uid1","mode":"gce"}}'
FOR_INGRESS = '{"glbc":{"v":1,"cluster":"kubesystem-uid1","mode":"gce","for":"namespace/name"}}'
ALONGSIDE = '{"glbc":{"v":1,"cluster":"kubesystem-uid1","mode":"glbc","for":"namespace/name"}}'
EMPTY_BACKEND = '{"glbc":{"v":1,"cluster":"kubesystem-uid1","mode":"gce","for":"glbc/no-backend"}}'
RULE = (
    '{"kubernetes.io/ingress-name":"namespace/name",'
    '"glbc":{"v":1,"cluster":"kubesystem-uid1","mode":"gce","for":"namespace/name"}}'
)
CERTIFICATE = (
    '{"glbc":{"v":1,"cluster":"kubesystem-uid1","mode":"gce","for":"namespace/name",'
    '"secret":"cert"}}'
)
BACKEND_SERVICE = (
    '{"kubernetes.io/service-name":"namespace/name",'
    '"kubernetes.io/service-port":"&ServiceBackendPort{Name:,Number:80,}","x-features":["NEG"],'
    '"glbc":{"v":1,"cluster":"kubesystem-uid1","mode":"gce","for":"namespace/name","port":80,'
    '"fields":["timeoutSec"]}}'
)
PROBED_CHECK = (
    '{"glbc":{"v":1,"cluster":"kubesystem-uid1","mode":"gce","for":"namespace/name","port":80,'
    '"probe":["/ready","a.test",10,2,9000,"HTTPS"]}}'
)
ADOPTED_CHECK = (
    '{"glbc":{"v":1,"cluster":"kubesystem-uid1","mode":"gce","for":"namespace/name","port":80,'
    '"kept":{"requestPath":"73b19ae5"}}}'
)
CUSTOM_GROUP = (
    '{"cluster-uid":"kubesystem-uid1","namespace":"namespace","service-name":"name","port":"80",'
    '"glbc":{"v":1,"cluster":"kubesystem-uid1","mode":"gce","for":"namespace/name","port":80,'
    '"name":"custom"}}'
)


def ref(kind, name=BACKEND):
    return Ref("project", "global", kind, name)


def check(*probes):
    return HealthCheck(ref("healthChecks"), Record(US, SERVICE), "HTTP", 0, "/", probes, {})


def backend(**fields):
    settings = BackendSettings(fields=fields)
    return BackendService(
        ref("backendServices"), Record(US, SERVICE), GLOBAL_CLASSIC, 80, settings=settings
    )


@pytest.mark.parametrize(
    ("kind", "name", "description", "owner"),
    [
        ("firewalls", "k8s-fw-l7--fw1", FOR_CLUSTER, CLUSTER),
        ("instanceGroups", "k8s-ig--0123456789abcdef", FOR_CLUSTER, CLUSTER),
        ("urlMaps", f"k8s2-um-{FRONTEND}", FOR_INGRESS, INGRESS),
        ("addresses", f"k8s2-fr-{FRONTEND}", FOR_INGRESS, INGRESS),
        ("forwardingRules", f"k8s2-fr-{FRONTEND}", RULE, INGRESS),
        ("targetHttpProxies", f"k8s2-tp-{FRONTEND}", RULE, INGRESS),
        (
            "sslCertificates",
            "k8s2-cr-7kpbhpki-fvix6gj3ge1emsdj-ecd71870d1963316",
            CERTIFICATE,
            INGRESS,
        ),
        ("backendServices", BACKEND, BACKEND_SERVICE, SERVICE),
        ("backendServices", "k8s1-01234567-glbc-no-backend-0-1040fe1f", EMPTY_BACKEND, NO_BACKEND),
        ("healthChecks", "k8s-be-30080--0123456789abcdef", FOR_INGRESS, Owner("Service", KEY)),
        ("healthChecks", BACKEND, PROBED_CHECK, SERVICE),
        ("networkEndpointGroups", "custom", CUSTOM_GROUP, SERVICE),
    ],
)
def test_a_version_1_description_names_its_owner(kind, name, description, owner):
    assert Ownership(US).proven(ref(kind, name), {"description": description}) == owner


def test_a_version_1_description_written_alongside_names_its_owner():
    ownership = Ownership(Identity.derived("kubesystem-uid1", alongside=True))
    url_map = ref("urlMaps", f"glbc-um-{FRONTEND}")
    assert ownership.proven(url_map, {"description": ALONGSIDE}) == INGRESS


def test_version_1_is_what_is_written():
    assert Record(US, CLUSTER).description() == FOR_CLUSTER
    assert Record(US, INGRESS).description() == FOR_INGRESS
    assert backend(timeoutSec=60).next_write({}).body["description"] == BACKEND_SERVICE
    probe = Probe(path="/ready", host="a.test", period=10, timeout=2, port=9000, scheme="HTTPS")
    assert check(probe).next_write({}).body["description"] == PROBED_CHECK


def test_a_field_that_version_1_recorded_reverts_and_any_other_stays():
    current = {"description": BACKEND_SERVICE, "timeoutSec": 60, "sessionAffinity": "CLIENT_IP"}
    body = backend().next_write(current).body
    assert (body.get("timeoutSec"), body["sessionAffinity"]) == (None, "CLIENT_IP")


def test_a_probe_that_version_1_recorded_holds_while_there_are_no_pods():
    current = check().next_write({}).body | {"description": PROBED_CHECK}
    values = read_check(check().next_write(current).body)
    names = ("requestPath", "host", "checkIntervalSec", "timeoutSec", "port", "type")
    assert [values[name] for name in names] == ["/ready", "a.test", 10, 2, 9000, "HTTPS"]


def test_a_value_that_version_1_kept_for_the_user_is_still_kept():
    current = check().next_write({}).body | {"description": ADOPTED_CHECK}
    current["httpHealthCheck"]["requestPath"] = "/by-hand"
    assert check().next_write(current) is None


def test_keys_from_a_later_release_do_not_hide_the_owner():
    later = json.loads(FOR_INGRESS)
    later["glbc"] |= {"v": 2, "new": [1]}
    url_map = ref("urlMaps", f"k8s2-um-{FRONTEND}")
    assert Ownership(US).proven(url_map, {"description": json.dumps(later)}) == INGRESS


@pytest.mark.parametrize("text", [None, "", "by hand", "null", "[]", '"glbc"', "{"])
def test_any_other_description_holds_no_record(text):
    assert described({"description": text}) == record_of({"description": text}) == {}
