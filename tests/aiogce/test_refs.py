"""Every form of link leads to one address, which has one link."""

import pytest

from aiogce.refs import LINK_PREFIXES, Ref

PATHS = {
    "global/certificates/c": Ref("p", "global", "certificates", "c"),
    "us-east1/certificates/c": Ref("p", "regions/us-east1", "certificates", "c"),
    "global/certificateMaps/m": Ref("p", "global", "certificateMaps", "m"),
    "global/certificateMaps/m/certificateMapEntries/e": Ref(
        "p", "global", "certificateMapEntries", "m/e"
    ),
}


@pytest.mark.parametrize(("path", "ref"), PATHS.items())
@pytest.mark.parametrize(
    "prefix",
    [
        "",
        "//certificatemanager.googleapis.com/",
        "https://certificatemanager.googleapis.com/v1alpha1/",
    ],
)
def test_a_certificate_manager_link_is_read_in_any_form(prefix, path, ref):
    assert Ref.parse(f"{prefix}projects/p/locations/{path}") == ref
    assert ref.link == f"//certificatemanager.googleapis.com/projects/p/locations/{path}"
    assert ref.link.startswith(LINK_PREFIXES)


@pytest.mark.parametrize("path", ["global/certificates/", "global/trustConfigs/t", "a/clusters/c"])
def test_other_links_with_a_location_are_not_read(path):
    assert Ref.parse(f"projects/p/locations/{path}") is None
