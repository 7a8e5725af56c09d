"""Where custom headers may be set, and what becomes of an IAP client that is left out."""

import pytest

from fakegce import Quirks

REGION = "regions/us-central1"


@pytest.mark.parametrize("refused", [True, False])
def test_a_regional_backend_service_never_has_custom_headers(project, refused):
    project.cloud.quirks = Quirks(refuse_regional_headers=refused)
    project.backend("web", "10.4.0.2", REGION, "INTERNAL_MANAGED")
    path = f"{REGION}/backendServices/web"
    body = project.hand.get(path) | {"customRequestHeaders": ["X-Team: shop"]}
    assert project.outcome("update", path, body) == ("invalid" if refused else "ok")
    assert "customRequestHeaders" not in project.hand.get(path)


@pytest.mark.parametrize(
    ("scheme", "name", "value", "outcome"),
    [
        ("EXTERNAL_MANAGED", "X-Region", "{client_region}", "ok"),
        ("EXTERNAL", "X-Team", "shop", "invalid"),
        ("EXTERNAL_MANAGED", "Host", "shop", "invalid"),
        ("EXTERNAL_MANAGED", "X-Team", "", "invalid"),
        ("EXTERNAL_MANAGED", "X-City", "{client_city}", "invalid"),
    ],
)
def test_a_header_action_is_checked(project, scheme, name, value, outcome):
    url_map = {
        "defaultService": project.backend("web", "10.4.0.2", scheme=scheme),
        "headerAction": {"requestHeadersToAdd": [{"headerName": name, "headerValue": value}]},
    }
    assert project.outcome("insert", "global/urlMaps/web", url_map) == outcome


@pytest.mark.parametrize(("given", "stored"), [(None, "id"), ("", "id"), (" ", " ")])
def test_only_a_space_clears_an_iap_client(project, given, stored):
    project.backend("web", "10.4.0.2")
    path = "global/backendServices/web"
    for client in ("id", given):
        iap = {"enabled": True, "oauth2ClientId": client, "oauth2ClientSecret": client}
        assert project.outcome("update", path, project.hand.get(path) | {"iap": iap}) == "ok"
    assert project.hand.get(path)["iap"]["oauth2ClientId"] == stored
