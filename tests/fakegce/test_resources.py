"""What each kind of resource refuses, and what it reads back as."""

import hashlib

import pytest

from fakegce import ApiError, Quirks, self_signed
from fakegce.links import BASE

SERVICE = "global/backendServices/web"
REGION = "regions/us-central1"
NEG = f"{BASE}projects/demo-project/zones/us-central1-a/networkEndpointGroups/web"
NODE = {"instances": [{"instance": "zones/us-central1-a/instances/node"}]}
PROXY = "global/targetHttpProxies/web"


def check(block=None, **fields):
    return "global/healthChecks/x", {"type": "HTTP", "httpHealthCheck": block or {}, **fields}


def service(backend=None, **fields):
    backend = {"group": NEG, "balancingMode": "RATE", "maxRatePerEndpoint": 1, **(backend or {})}
    body = {"healthChecks": ["global/healthChecks/web"], "backends": [backend], **fields}
    return "global/backendServices/x", body


def url_map(*paths, hosts=("a.test",), **matcher):
    rules = [{"paths": list(paths), "service": SERVICE}] if paths else []
    return "global/urlMaps/x", {
        "defaultService": SERVICE,
        "hostRules": [{"hosts": list(hosts), "pathMatcher": "m"}] if hosts else [],
        "pathMatchers": [{"name": "m", "defaultService": SERVICE, "pathRules": rules, **matcher}],
    }


def rule(**fields):
    return "global/forwardingRules/x", {"target": PROXY, "portRange": "80", **fields}


@pytest.mark.parametrize(
    ("resource", "outcome"),
    [
        (("global/addresses/a.b", {}), "invalid"),
        (("global/addresses/" + "a" * 64, {}), "invalid"),
        (("global/addresses/x", {"address": "198.18.0.9"}), "invalid"),
        (("regions/mars/addresses/x", {}), "invalid"),
        (check(), "ok"),
        (check(checkIntervalSec=4), "invalid"),
        (check(type="HTTPS"), "invalid"),
        (check({"portSpecification": "USE_SERVING_PORT", "port": 80}), "invalid"),
        (check({"requestPath": "healthz"}), "invalid"),
        (check({"requestPath": 7}), "parseError"),
        (service(), "ok"),
        (service(healthChecks=[]), "invalid"),
        (service(healthChecks=["global/healthChecks/gone"]), "notFound"),
        (service(healthChecks=[f"{REGION}/healthChecks/web"]), "invalid"),
        (service({"balancingMode": "UTILIZATION"}), "invalid"),
        (service({"maxRatePerEndpoint": 0}), "invalid"),
        (service({"capacityScaler": 0}), "invalid"),
        (service({"group": NEG.removeprefix(BASE)}), "invalid"),
        (service(enableCDN=True, iap={"enabled": True}), "invalid"),
        (service(logConfig={"enable": False, "sampleRate": 0.5}), "invalid"),
        (service(customRequestHeaders=["a:b"] * 17), "fieldSizeTooLarge"),
        (url_map("/", "/a", "/a/*", hosts=("*", "*.a.test")), "ok"),
        (url_map("/a*"), "invalid"),
        (url_map("/a/*/b"), "invalid"),
        (url_map("a"), "invalid"),
        (url_map("/a?b"), "invalid"),
        (url_map("/a", "/a"), "invalid"),
        (url_map(*(f"/{n}" for n in range(1001))), "invalid"),
        (url_map(*(f"/{n:0100}" for n in range(700))), "fieldSizeTooLarge"),
        (url_map(hosts=("a.*",)), "invalid"),
        (url_map(hosts=("a.test", "a.test")), "invalid"),
        (url_map(hosts=()), "invalid"),
        (url_map(defaultService=None), "invalid"),
        (url_map(defaultUrlRedirect={"httpsRedirect": True}), "invalid"),
        (
            url_map(
                routeRules=[
                    {"priority": 1, "matchRules": [{"regexMatch": "a"}], "service": SERVICE}
                ]
            ),
            "invalid",
        ),
        (("global/targetHttpsProxies/x", {"urlMap": "global/urlMaps/web"}), "required"),
        (rule(), "ok"),
        (rule(portRange="80-81"), "invalid"),
        (rule(loadBalancingScheme="EXTERNAL_MANAGED"), "invalid"),
        (rule(networkTier="STANDARD"), "invalid"),
        (rule(IPAddress="missing"), "notFound"),
        (rule(IPAddress="198.18.0.9"), "invalid"),
        (("global/firewalls/x", {"allowed": [{"IPProtocol": "tcp", "ports": ["0"]}]}), "invalid"),
        (("zones/us-central1-a/networkEndpointGroups/x", {}), "invalid"),
    ],
)
def test_an_insert_is_validated(project, ip, resource, outcome):
    assert project.outcome("insert", *resource) == outcome
    assert (project.hand.get(resource[0]) is not None) == (outcome == "ok")


def test_reads_show_googles_defaults_and_link_forms(project, ip):
    backend = project.hand.get(SERVICE)
    assert backend["healthChecks"] == [f"{BASE}projects/demo-project/global/healthChecks/web"]
    assert (backend["timeoutSec"], backend["description"]) == (30, "")
    assert backend["usedBy"] == [{"reference": project.link("global/urlMaps/web")}]
    assert project.hand.get("global/forwardingRules/web")["portRange"] == "80-80"
    firewall = project.hand.create("global/firewalls/x", {"allowed": [{"IPProtocol": "TCP"}]})
    assert firewall["sourceRanges"] == ["0.0.0.0/0"]


def test_patch_merges_and_put_resets(project, ip):
    path = "global/healthChecks/web"
    assert project.outcome("patch", path, {"healthyThreshold": 7}) == "ok"
    switch = {"type": "HTTPS", "httpsHealthCheck": {}}
    assert project.outcome("patch", path, switch) == "invalid"
    assert project.outcome("patch", path, switch | {"httpHealthCheck": None}) == "ok"
    assert project.hand.get(path)["healthyThreshold"] == 7
    assert project.outcome("update", path, switch) == "ok"
    assert project.hand.get(path)["healthyThreshold"] == 2


def test_secrets_and_setter_only_fields_survive_a_put_and_never_come_back(project, ip):
    policy = project.hand.create("global/securityPolicies/p")["selfLink"]
    iap = {"enabled": True, "oauth2ClientId": "id", "oauth2ClientSecret": "hush"}
    assert "securityPolicy" not in project.hand.edit(
        SERVICE, {"iap": iap, "securityPolicy": policy}
    )
    assert project.outcome("setSecurityPolicy", SERVICE, {"securityPolicy": policy}) == "ok"
    key = {"keyName": "k", "keyValue": "A" * 22 + "=="}
    assert project.outcome("addSignedUrlKey", SERVICE, key) == "ok"
    body = project.hand.get(SERVICE) | {"securityPolicy": None, "cdnPolicy": None}
    assert project.outcome("update", SERVICE, body) == "ok"
    stored = project.hand.get(SERVICE)
    assert "hush" not in str(stored)
    assert stored["iap"]["oauth2ClientSecretSha256"] == hashlib.sha256(b"hush").hexdigest()
    assert (stored["securityPolicy"], stored["cdnPolicy"]) == (policy, {"signedUrlKeyNames": ["k"]})
    assert project.outcome("deleteSignedUrlKey", SERVICE, keyName="k") == "ok"
    assert project.outcome("deleteSignedUrlKey", SERVICE, keyName="k") == "invalid"


def test_an_ip_is_shared_only_once_it_is_reserved(project, ip):
    address = "global/addresses/a"
    assert project.outcome("insert", *rule(IPAddress=ip, portRange="8080")) == "invalid"
    assert project.outcome("insert", address, {"address": ip}) == "ok"
    assert project.outcome("insert", "global/addresses/b", {"address": ip}) == "invalid"
    assert project.outcome("insert", *rule(IPAddress=ip)) == "invalid"
    assert project.outcome("insert", *rule(IPAddress="a", portRange="8080")) == "ok"
    assert project.hand.get("global/forwardingRules/x")["IPAddress"] == ip
    assert len(project.hand.get(address)["users"]) == 2
    assert project.outcome("delete", address) == "resourceInUseByAnotherResource"


@pytest.mark.parametrize(
    ("purpose", "outcome"),
    [("SHARED_LOADBALANCER_VIP", "ok"), ("GCE_ENDPOINT", "IP_IN_USE_BY_ANOTHER_RESOURCE")],
)
def test_an_internal_ip_is_shared_only_with_that_purpose(project, purpose, outcome):
    ip = project.balancer(REGION, "INTERNAL_MANAGED")
    internal = {"addressType": "INTERNAL", "subnetwork": f"{REGION}/subnetworks/default"}
    project.hand.create(f"{REGION}/addresses/a", {"address": ip, "purpose": purpose, **internal})
    second = project.rule(REGION, "INTERNAL_MANAGED", IPAddress=ip, portRange="8080")
    assert project.outcome("insert", f"{REGION}/forwardingRules/x", second) == outcome


def test_a_regional_rule_needs_a_proxy_only_subnet(project):
    project.hand.delete(f"{REGION}/subnetworks/proxy-only")
    with pytest.raises(ApiError, match="proxy-only subnetwork is required"):
        project.balancer(REGION, "EXTERNAL_MANAGED")


@pytest.mark.parametrize(
    ("scope", "key", "outcome"),
    [
        ("global", "rsa2048", "ok"),
        ("global", "rsa3072", "sslCertificateKeyTooLarge"),
        ("global", "p384", "sslCertificateUnsupportedKey"),
        (REGION, "p384", "ok"),
    ],
)
def test_key_types_depend_on_the_scope(project, scope, key, outcome):
    body = dict(zip(("certificate", "privateKey"), self_signed("a.test", key=key), strict=True))
    assert project.outcome("insert", f"{scope}/sslCertificates/c", body) == outcome


def test_a_certificate_must_parse_and_match_its_key_which_is_never_returned(project):
    path, (certificate, key) = "global/sslCertificates/c", self_signed("a.test")
    for pair, outcome in [
        (("junk", key), "sslCertificateCouldNotParseCert"),
        ((certificate, self_signed("b.test")[1]), "sslKeyMismatch"),
        ((certificate, key), "ok"),
    ]:
        body = {"selfManaged": {"certificate": pair[0], "privateKey": pair[1]}}
        assert project.outcome("insert", path, body) == outcome
    assert project.hand.get(path)["subjectAlternativeNames"] == ["a.test"]
    assert "PRIVATE" not in str(project.call("list", path))


def test_one_bad_endpoint_fails_its_batch(project, cloud, ip):
    attach = "attachNetworkEndpoints"
    assert project.outcome(attach, NEG, project.endpoints("10.4.0.3", "10.9.9.9")) == "invalid"
    assert project.outcome(attach, NEG, project.endpoints("10.4.0.2")) == "ok"
    assert len(project.hand.members(NEG)) == 1
    cloud.quirks = Quirks(refuse_repeated_endpoints=True)
    assert project.outcome(attach, NEG, project.endpoints("10.4.0.2")) == "invalid"
    project.hand.remove_instance("node", project.ZONE)
    assert project.hand.members(NEG) == []


def test_an_instance_is_in_one_load_balanced_group_at_most(project, ip):
    def balance(name, mode="RATE"):
        backend = {"group": project.link(groups[name[0]]), "balancingMode": mode}
        body = service(backend | {"maxRatePerEndpoint": None, "maxRatePerInstance": 1})[1]
        return project.outcome("insert", f"global/backendServices/{name}", body)

    groups = {name: f"zones/{project.ZONE}/instanceGroups/{name}" for name in "ab"}
    for group in groups.values():
        project.hand.create(group)
        assert project.outcome("addInstances", group, NODE) == "ok"
    assert project.outcome("addInstances", groups["a"], NODE) == "memberAlreadyExists"
    assert balance("a") == "ok"
    assert balance("a2", "UTILIZATION") == "invalid"
    assert balance("b") == "instanceInMultipleLoadBalancedIgs"
    assert project.outcome("removeInstances", groups["b"], NODE) == "ok"
    assert balance("b") == "ok"
    assert project.outcome("addInstances", groups["b"], NODE) == "instanceInMultipleLoadBalancedIgs"
