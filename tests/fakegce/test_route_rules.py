"""Header matches in route rules: what is refused, and what a request gets."""

import pytest

REGION = "regions/us-central1"


def rules(*headers, service, paths=1):
    matches = [{"prefixMatch": "/", "headerMatches": [each]} for each in headers]
    matches += [{"fullPathMatch": f"/{n}"} for n in range(paths - 1)]
    matcher = {
        "name": "m",
        "defaultUrlRedirect": {"httpsRedirect": True},
        "routeRules": [{"priority": 1, "matchRules": matches, "service": service}],
    }
    return {"hostRules": [{"hosts": ["*"], "pathMatcher": "m"}], "pathMatchers": [matcher]}


def authority(**match):
    return {"headerName": ":authority", **match}


@pytest.mark.parametrize(
    ("headers", "paths", "outcome"),
    [
        ([authority(regexMatch=r"[^.|]+\.a\|(b)")] * 5, 1, "ok"),
        ([authority(regexMatch="a")] * 6, 1, "invalid"),
        ([authority(regexMatch="a" * 250)], 999, "ok"),
        ([authority(regexMatch="a")], 1000, "invalid"),
        ([authority(regexMatch="a" * 251)], 1, "invalid"),
        *(([authority(regexMatch=x)], 1, "invalid") for x in ("a|b", "(a)+", "(?=a)", "[")),
        ([authority()], 1, "invalid"),
        ([authority(exactMatch="a", suffixMatch="a")], 1, "invalid"),
        ([{"exactMatch": "a"}], 1, "required"),
    ],
)
def test_a_regional_map_is_validated(project, headers, paths, outcome):
    service = project.backend("web", "10.4.0.2", REGION, "INTERNAL_MANAGED")
    body = rules(*headers, service=service, paths=paths) | {"defaultService": service}
    assert project.outcome("insert", f"{REGION}/urlMaps/x", body) == outcome


@pytest.mark.parametrize(("match", "outcome"), [("exactMatch", "ok"), ("regexMatch", "invalid")])
def test_a_classic_map_takes_no_regex(project, match, outcome):
    service = project.backend("web", "10.4.0.2")
    body = rules(authority(**{match: "a"}), service=service) | {"defaultService": service}
    assert project.outcome("insert", "global/urlMaps/x", body) == outcome


@pytest.mark.parametrize(
    ("header", "matches"),
    [
        (authority(regexMatch=r"[^.]+\.test:80"), True),
        (authority(regexMatch=r"[^.]+\.test"), False),
        (authority(regexMatch=r"[^.]+\.test", invertMatch=True), True),
        (authority(exactMatch="A.test:80"), False),
        (authority(prefixMatch="a."), True),
        (authority(suffixMatch=".test"), False),
        ({"headerName": ":Method", "exactMatch": "GET"}, True),
        ({"headerName": "absent", "exactMatch": "a", "invertMatch": True}, False),
        ({"headerName": "absent", "presentMatch": True, "invertMatch": True}, True),
    ],
)
def test_a_request_must_pass_the_header_match(project, cloud, header, matches):
    ip = project.balancer(REGION, "INTERNAL_MANAGED")
    project.hand.edit(
        f"{REGION}/urlMaps/web", rules(header, service=f"{REGION}/backendServices/web")
    )
    assert (cloud.request(ip, "a.test:80").backend_service == "web") == matches
