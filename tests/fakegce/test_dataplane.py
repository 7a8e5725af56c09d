"""Where requests land."""

import math

import pytest

from fakegce import NOT_FOUND_BACKEND, Delays, Listener, Quirks, load_recording, self_signed
from fakegce.front import Front

MAP = "global/urlMaps/web"
SERVICE = "global/backendServices/web"


def health(project):
    _, reply = project.call("listNetworkEndpoints", project.NEG, {"healthStatus": "SHOW"})
    return [[each["healthState"] for each in item.get("healths", ())] for item in reply["items"]]


@pytest.mark.parametrize("quirks", [Quirks(), Quirks().flipped()])
@pytest.mark.parametrize(
    ("host", "path", "lands"),
    [
        ("other", "/a/b", "web"),
        ("A.test:80", "/a/b?q", "exact"),
        ("a.test", "/a/b/c", "long"),
        ("a.test", "/a/", "short"),
        ("a.test", "/a", "http://moved.test/a"),
        ("x.y.test", "/abc", "short"),
        ("x.y.test", "/ab", "exact"),
        ("x.y.test", "/?q", "https://x.y.test/?q"),
    ],
)
def test_a_request_follows_the_url_map(project, cloud, ip, quirks, host, path, lands):
    cloud.quirks = quirks
    short, long, exact = (
        project.backend(name, f"10.4.0.{n}") for n, name in enumerate(("short", "long", "exact"), 3)
    )
    by_path = {
        "name": "paths",
        "defaultUrlRedirect": {"hostRedirect": "moved.test"},
        "pathRules": [
            {"paths": ["/a/*"], "service": short},
            {"paths": ["/a/b/*"], "service": long},
            {"paths": ["/a/b"], "service": exact},
        ],
    }
    by_route = {
        "name": "routes",
        "defaultUrlRedirect": {"httpsRedirect": True},
        "routeRules": [
            {"priority": 1, "matchRules": [{"fullPathMatch": "/ab"}], "service": exact},
            {"priority": 2, "matchRules": [{"prefixMatch": "/a"}], "service": short},
        ],
    }
    hosts = [
        {"hosts": ["*.test"], "pathMatcher": "routes"},
        {"hosts": ["a.test"], "pathMatcher": "paths"},
    ]
    project.hand.edit(MAP, {"hostRules": hosts, "pathMatchers": [by_path, by_route]})
    answer = cloud.request(ip, host, path)
    assert (answer.pod or answer.location) == lands
    assert answer.status == (200 if answer.pod else 301)


@pytest.mark.parametrize(
    ("path", "patch"),
    [
        ("global/firewalls/web", {"targetTags": ["others"]}),
        ("global/firewalls/web", {"sourceRanges": ["35.191.0.0/16"]}),
        ("global/firewalls/web", {"allowed": [{"IPProtocol": "tcp", "ports": ["80"]}]}),
        ("global/firewalls/web", {"disabled": True}),
        ("global/healthChecks/web", {"httpHealthCheck": {"requestPath": "/login"}}),
        ("global/healthChecks/web", {"httpHealthCheck": {"portSpecification": None, "port": 81}}),
        (SERVICE, {"protocol": "HTTPS"}),
        (SERVICE, {"backends": []}),
    ],
)
def test_a_broken_link_in_the_chain_gives_502(project, cloud, ip, path, patch):
    cloud.pods.add("web", "10.4.0.2", {8080: Listener(paths={"/login": 302})})
    assert cloud.request(ip).status == 200
    project.hand.edit(path, patch)
    assert cloud.request(ip).status == 502


def test_a_regional_balancer_needs_the_proxy_subnet_in_the_firewall(project, cloud):
    ip = project.balancer("regions/us-central1", "INTERNAL_MANAGED")
    assert (health(project), cloud.request(ip).status) == ([["HEALTHY"]], 503)
    rule = {"allowed": [{"IPProtocol": "tcp"}], "sourceRanges": ["10.129.0.0/23"]}
    project.hand.create("global/firewalls/proxies", rule)
    assert cloud.request(ip).pod == "web"


def test_an_instance_group_leads_through_its_named_port_to_a_pod(project, cloud, ip):
    group = f"zones/{project.ZONE}/instanceGroups/nodes"
    project.hand.create(group)
    node = {"instance": f"zones/{project.ZONE}/instances/node"}
    project.hand.call(group, "addInstances", {"instances": [node]})
    project.hand.edit(SERVICE, {"backends": [{"group": group}]})
    project.hand.edit("global/healthChecks/web", {"httpHealthCheck": {"requestPath": "/healthz"}})
    cloud.pods.add("fallback", "10.4.0.9", {8080: NOT_FOUND_BACKEND})
    cloud.pods.set_node_port(30080, [("10.4.0.9", 8080)])
    assert cloud.request(ip).status == 502
    project.hand.call(group, "setNamedPorts", {"namedPorts": [{"name": "http", "port": 30080}]})
    answer = cloud.request(ip)
    assert (answer.status, answer.pod, answer.endpoint) == (404, "fallback", "10.128.0.2:30080")


def test_health_checks_notice_new_and_dead_pods_late(project, cloud, ip):
    cloud.delays = Delays(health=10)
    cloud.pods.add("new", "10.4.0.3", [8080])
    project.hand.call(project.NEG, "attachNetworkEndpoints", project.endpoints("10.4.0.3"))
    assert health(project) == [["HEALTHY"], []]
    project.now += 10
    cloud.pods.remove("web")
    assert {cloud.request(ip).status for _ in range(2)} == {200, 502}
    project.now += 10
    assert {cloud.request(ip).pod for _ in range(2)} == {"new"}
    cloud.pods.fail("new")
    project.now += 10
    assert health(project) == [["UNHEALTHY"], ["UNHEALTHY"]]


def test_a_detached_endpoint_drains_while_its_operation_runs(project, cloud, ip):
    cloud.delays = Delays(draining=math.inf)
    project.hand.edit(SERVICE, {"connectionDraining": {"drainingTimeoutSec": 30}})
    project.call("detachNetworkEndpoints", project.NEG, project.endpoints("10.4.0.2"))
    project.now = 30
    assert (health(project), cloud.request(ip).status) == ([["DRAINING"]], 502)
    assert cloud.pending_operations()
    project.now = 31
    assert (cloud.pending_operations(), project.hand.get(project.NEG)["size"]) == ([], 0)


def test_proxies_follow_a_stale_map_for_a_while(project, cloud, ip):
    cloud.quirks = Quirks(probes_need_rule=True)
    other = project.backend("other", "10.4.0.3")
    group = {"group": f"zones/{project.ZONE}/networkEndpointGroups/other"}
    assert "healthStatus" not in project.call("getHealth", other, group)[1]
    cloud.delays = Delays(propagation=20)
    project.hand.edit(MAP, {"defaultService": other})
    assert project.call("getHealth", other, group)[1]["healthStatus"][0]["healthState"] == "HEALTHY"
    assert cloud.request(ip).pod == "web"
    project.hand.delete(SERVICE)
    assert cloud.request(ip).status == 502
    project.now += 20
    assert cloud.request(ip).pod == "other"


def test_a_new_balancer_gives_404_until_it_has_propagated(project, cloud):
    cloud.delays = Delays(propagation=20)
    ip = project.balancer()
    assert (cloud.request(ip).status, cloud.request(ip, port=443).status) == (404, 0)
    project.now += 20
    assert cloud.request(ip).status == 200


def test_an_answer_says_what_protected_the_backend(project, cloud, ip):
    assert (cloud.request(ip).iap, cloud.request(ip).security_policy) == (False, None)
    policy = project.hand.create("global/securityPolicies/armor")["selfLink"]
    project.hand.call(SERVICE, "setSecurityPolicy", {"securityPolicy": policy})
    project.hand.edit(SERVICE, {"iap": {"enabled": True}})
    assert (cloud.request(ip).iap, cloud.request(ip).security_policy) == (True, "armor")


async def test_real_sockets_serve_http_and_choose_certificates_by_sni(project, cloud, ip):
    certificates = []
    for name, host in (("first", "a.test"), ("second", "*.b.test")):
        body = dict(zip(("certificate", "privateKey"), self_signed(host), strict=True))
        certificates.append(project.hand.create(f"global/sslCertificates/{name}", body)["selfLink"])
    proxy = "global/targetHttpsProxies/web"
    project.hand.create(proxy, {"urlMap": MAP, "sslCertificates": certificates})
    project.hand.create("global/addresses/web", {"address": ip})
    rule = project.rule(target=proxy, portRange="443", IPAddress=ip)
    project.hand.create("global/forwardingRules/tls", rule)
    async with Front(cloud) as front:
        assert await front.request(ip, "a.test") == cloud.request(ip, "a.test")
        for sni, served in ((None, "second"), ("", "first"), ("x.y.b.test", "first")):
            answer = await front.request(ip, "x.b.test", port=443, sni=sni)
            assert (answer.pod, answer.certificate) == ("web", served)
        for port in (80, 443):
            assert (await front.request("198.18.0.1", port=port)).status == 0


def test_a_recorded_project_serves_and_takes_its_own_resources_back(project, cloud, recording):
    load_recording(cloud, recording)
    cloud.pods.add("api", "10.4.0.3", [8080])
    assert cloud.request("198.18.200.7", "shop.example.com").status == 301
    assert cloud.request("198.18.200.7", "shop.example.com", "/api", port=443).pod == "api"
    for kind in ("healthChecks", "backendServices", "urlMaps", "firewalls"):
        for path, body in project.hand.resources(kind).items():
            assert project.outcome("update", path, body) == "ok", path
