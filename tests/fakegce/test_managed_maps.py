"""What the managed load balancers accept in URL maps and backend services."""

import pytest

REGION = "regions/us-central1"
MAP = "global/urlMaps/web"
SERVICE = "global/backendServices/web"
MANAGED = "EXTERNAL_MANAGED"
ROOT = {"prefixMatch": "/"}


def rule(*matches, **fields):
    return {"matchRules": list(matches or [ROOT]), "service": SERVICE, **fields}


def action(*matches, **fields):
    return rule(*matches, routeAction=fields)


def template(match, rewrite=None):
    fields = {"urlRewrite": {"pathTemplateRewrite": rewrite}} if rewrite else {}
    return action({"pathTemplateMatch": match}, **fields)


def regex_rewrite(pattern, substitution):
    rewrite = {"pathPattern": pattern, "pathSubstitution": substitution}
    return action(urlRewrite={"regexRewrite": rewrite})


def weights(*values):
    services = [{"backendService": SERVICE, "weight": each} for each in values]
    return rule(service=None, routeAction={"weightedBackendServices": services})


def adding(*names, value="v"):
    added = [{"headerName": name, "headerValue": value} for name in names]
    return rule(headerAction={"responseHeadersToAdd": added})


def query(**match):
    return rule(ROOT | {"queryParameterMatches": [{"name": "q", **match}]})


def url_map(*rules):
    """A map with a host and a matcher for each rule."""
    return {
        "defaultService": SERVICE,
        "hostRules": [{"hosts": [f"h{n}.test"], "pathMatcher": f"m{n}"} for n in range(len(rules))],
        "pathMatchers": [
            {"name": f"m{n}", "defaultService": SERVICE, "routeRules": [{"priority": 1, **each}]}
            for n, each in enumerate(rules)
        ],
    }


def validate(project, body, path="global/urlMaps/x", **fields):
    return project.call("validate", path, {"resource": body, **fields})[1]["result"]


def refusal(project, body):
    status, reply = project.call("insert", "global/urlMaps/x", body)
    assert (status, reply["error"]["errors"][0]["reason"]) == (400, "invalid")
    assert validate(project, body)["loadErrors"] == [reply["error"]["message"]]
    return reply["error"]["message"]


@pytest.fixture
def ip(project):
    return project.balancer(scheme=MANAGED)


ADVANCED = [
    rule({"regexMatch": "/a.*"}),
    rule(ROOT | {"headerMatches": [{"headerName": "n", "rangeMatch": {"rangeEnd": "5"}}]}),
    template("/*/{a}/{b=x/*}/{c=**}", "/{c}/{a}.html"),
    template("/a/**.css"),
    regex_rewrite("/a/(?P<rest>.*)", r"/\g<rest>\1"),
    weights(0, 1000),
    action(corsPolicy={"allowOrigins": ["*"], "maxAge": 60}),
    action(timeout={"seconds": 5}),
    action(retryPolicy={"numRetries": 25, "retryConditions": ["5xx"]}),
    action(faultInjectionPolicy={"abort": {"httpStatus": 404, "percentage": 100}}),
    adding("X-A", value="{{{client_ip_address}}}"),
]


@pytest.mark.parametrize("given", ADVANCED)
def test_the_global_type_takes_advanced_rules(project, ip, given):
    assert validate(project, url_map(given))["loadSucceeded"]
    assert project.hand.get("global/urlMaps/x") is None
    assert project.outcome("insert", "global/urlMaps/x", url_map(given)) == "ok"


@pytest.mark.parametrize("given", ADVANCED)
def test_the_classic_type_refuses_them(project, given):
    project.backend("web", "10.4.0.2")
    assert refusal(project, url_map(given)).endswith("not supported for scheme EXTERNAL")


@pytest.mark.parametrize(
    "given",
    [
        rule(priority=0),
        rule(service=None),
        rule(ROOT | {"fullPathMatch": "/"}),
        rule({"prefixMatch": "/" * 1025}),
        rule({"regexMatch": "/a", "ignoreCase": True}),
        rule({"regexMatch": "/a(/|$)(.*)"}),
        rule(*[{"pathTemplateMatch": "/*"}] * 101),
        rule(*[ROOT] * 1001),
        query(),
        query(presentMatch=False),
        query(exactMatch="a", invertMatch=True),
        *map(template, ("a", "/a*", "/{1}", "/{a}/{a}", "/**/*", "/{a=**}/{b}", "/*" * 6, "/{a")),
        template("/*", "/b"),
        template("/{a}", "/{b}"),
        template("/{a}", "{a}"),
        action({"pathTemplateMatch": "/{a}"}, ROOT, urlRewrite={"pathTemplateRewrite": "/{a}"}),
        action(urlRewrite={"pathPrefixRewrite": ""}),
        action(urlRewrite={"hostRewrite": "h" * 256}),
        action(urlRewrite={"pathPrefixRewrite": "/", "pathTemplateRewrite": "/"}),
        regex_rewrite("/(a)", r"/\2"),
        regex_rewrite("(a)" * 9, "/"),
        weights(0, 0),
        weights(1001),
        weights(*[1] * 11),
        weights(1) | {"service": SERVICE},
        rule(service=None, urlRedirect={"pathRedirect": "/a", "prefixRedirect": "/b"}),
        rule(service=None, urlRedirect={"pathRedirect": "/"}, routeAction={"timeout": {}}),
        action(corsPolicy={"allowOriginRegexes": [".*"]}),
        action(timeout={"seconds": "-1"}),
        action(retryPolicy={"numRetries": 26}),
        action(retryPolicy={"retryConditions": ["timeout"]}),
        action(retryPolicy={"perTryTimeout": {"seconds": 86400, "nanos": 1}}),
        action(faultInjectionPolicy={"abort": {"httpStatus": 199, "percentage": 1}}),
        action(faultInjectionPolicy={"abort": {"httpStatus": 503, "percentage": 101}}),
        action(faultInjectionPolicy={"delay": {"percentage": 1}}),
        *map(adding, ("X-User-IP", "CDN-Loop", "Connection", "X-Goog-A", "X-Amz-A", "a b")),
        adding("X-A", "x-a"),
        *(adding("X-A", value=each) for each in ("{unknown}", '{"a": 1}', " ", "a\nb")),
        rule(headerAction={"requestHeadersToRemove": ["Host"]}),
    ],
)
def test_one_bad_rule_refuses_the_map_and_names_its_matcher(project, ip, given):
    assert "'resource.pathMatchers[1]" in refusal(project, url_map(rule(), given, rule()))


def test_a_default_takes_an_action_but_no_rewrite_that_needs_a_match(project, ip):
    for given, loads in ((action(timeout={"seconds": 1}), True), (regex_rewrite("a", "b"), False)):
        body = {"defaultService": SERVICE, "defaultRouteAction": given["routeAction"]}
        assert validate(project, body)["loadSucceeded"] == loads
    stored = project.hand.edit(MAP, {"defaultRouteAction": {"timeout": {"seconds": 1}}})
    assert stored["defaultRouteAction"]["timeout"] == {"seconds": "1", "nanos": 0}


def test_a_global_map_has_one_regex_and_one_kind_of_rule(project, ip):
    body = url_map(query(regexMatch="a"), rule(), regex_rewrite("a", "b"))
    assert "pathMatchers[2]" in refusal(project, body)
    paths = [{"paths": ["/a"], "service": SERVICE}]
    body["pathMatchers"][1] |= {"routeRules": [], "pathRules": paths}
    assert "pathMatchers[1]" in refusal(project, body)


def test_a_global_map_holds_a_megabyte(project, ip):
    long = rule({"prefixMatch": "/" * 1000})
    assert project.outcome("insert", "global/urlMaps/x", url_map(*[long] * 500)) == "ok"
    assert (
        project.outcome("insert", "global/urlMaps/y", url_map(*[long] * 900)) == "fieldSizeTooLarge"
    )


def test_a_map_with_no_service_is_classic_unless_validate_is_told(project):
    body = {
        "defaultUrlRedirect": {"hostRedirect": "a"},
        "headerAction": adding("A")["headerAction"],
    }
    assert "scheme EXTERNAL" in refusal(project, body)
    assert validate(project, body, loadBalancingSchemes=[MANAGED])["loadSucceeded"]


def test_validate_is_a_regional_read_too(project, cloud):
    body = {"defaultService": project.backend("web", "10.4.0.2", REGION, MANAGED)}
    assert validate(project, body, f"{REGION}/urlMaps/x")["quotaUsage"] == {"units": "1"}
    assert not validate(project, {"defaultService": SERVICE}, f"{REGION}/urlMaps/x")[
        "loadSucceeded"
    ]
    assert cloud.writes == []


def test_a_map_must_suit_the_proxies_and_rules_in_front_of_it(project, ip):
    project.hand.create("global/certificateMaps/m")
    proxy = {"urlMap": MAP, "certificateMap": "global/certificateMaps/m"}
    project.hand.create("global/targetHttpsProxies/web", proxy)
    for given, outcome in (
        (rule(service=None, urlRedirect={"httpsRedirect": True}), "invalid"),
        (rule(service=project.backend("classic", "10.4.0.3")), "invalid"),
        (weights(1), "ok"),
    ):
        assert project.outcome("update", MAP, project.hand.get(MAP) | url_map(given)) == outcome
    assert project.outcome("insert", "global/forwardingRules/x", project.rule()) == "invalid"


@pytest.mark.parametrize(("locate", "field"), [(True, "pathMatchers[1]"), (False, "urlMap")])
def test_a_test_can_make_the_cloud_refuse_a_piece_of_text(project, cloud, ip, locate, field):
    body = url_map(rule(), rule({"prefixMatch": "/odd"}))
    with cloud.faults.refuse_maps("/odd", locate=locate):
        assert f"'resource.{field}'" in refusal(project, body)
        assert project.outcome("update", MAP, project.hand.get(MAP) | body) == "invalid"
        assert project.outcome("update", MAP, project.hand.get(MAP) | url_map(rule())) == "ok"
    assert project.outcome("update", MAP, project.hand.get(MAP) | body) == "ok"


def test_the_quota_on_managed_services_spares_classic_ones(project, cloud, ip):
    metric = "GLOBAL_EXTERNAL_MANAGED_BACKEND_SERVICES"
    cloud.limits.quotas[metric] = 2
    outcomes = [
        project.outcome("insert", f"{SERVICE}{n}", {"loadBalancingScheme": scheme})
        for n, scheme in enumerate((MANAGED, MANAGED, "EXTERNAL"))
    ]
    assert outcomes == ["ok", "quotaExceeded", "ok"]
    assert {"metric": metric, "limit": 2, "usage": 2} in cloud.limits.report(cloud.project, "")


def test_the_configuration_quota_counts_a_map_for_each_rule(project, cloud, ip):
    cloud.limits.quotas["GLOBAL_EXTERNAL_PROXY_LB_CONFIG"] = 7
    for count, outcome in ((3, "quotaExceeded"), (2, "ok")):
        body = project.hand.get(MAP) | url_map(*[rule()] * count)
        assert project.outcome("update", MAP, body) == outcome
    second = project.rule(scheme=MANAGED)
    assert project.outcome("insert", "global/forwardingRules/x", second) == "quotaExceeded"


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"protocol": "H2C"}, "ok"),
        ({"protocol": "H2C", "loadBalancingScheme": "EXTERNAL"}, "invalid"),
        ({"protocol": "GRPC"}, "invalid"),
        ({"enableCDN": True, "customRequestHeaders": ["Host:a", "X-City:{client_city}"]}, "ok"),
        ({"customRequestHeaders": ["X-A:{unknown}"]}, "invalid"),
        ({"localityLbPolicy": "LEAST_REQUEST"}, "ok"),
        ({"localityLbPolicy": "LEAST_REQUEST", "loadBalancingScheme": "EXTERNAL"}, "invalid"),
        ({"localityLbPolicy": "RING_HASH", "sessionAffinity": "CLIENT_IP"}, "ok"),
        ({"localityLbPolicy": "RANDOM", "sessionAffinity": "GENERATED_COOKIE"}, "invalid"),
        ({"sessionAffinity": "CLIENT_IP_PROTO"}, "invalid"),
        ({"sessionAffinity": "HEADER_FIELD"}, "invalid"),
        ({"sessionAffinity": "HTTP_COOKIE", "consistentHash": {"httpCookie": {"name": "c"}}}, "ok"),
        ({"sessionAffinity": "STRONG_COOKIE_AFFINITY"}, "invalid"),
        ({"strongSessionAffinityCookie": {"name": "c"}}, "invalid"),
    ],
)
def test_a_managed_service_needs_no_backends_but_sound_settings(project, fields, outcome):
    assert project.outcome("insert", SERVICE, {"loadBalancingScheme": MANAGED, **fields}) == outcome


@pytest.mark.parametrize(
    ("block", "outcome"),
    [({"port": 9000}, "ok"), ({}, "invalid"), ({"port": 9000, "requestPath": "/"}, "invalid")],
)
def test_a_grpc_health_check_has_a_port_and_no_path(project, block, outcome):
    body = {"type": "GRPC", "grpcHealthCheck": block}
    assert project.outcome("insert", "global/healthChecks/x", body) == outcome
