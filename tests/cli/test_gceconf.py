"""gce.conf, as tools write it and as people save it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glbc.cli.gceconf import GceConf, parse_conf, read_conf
from glbc.errors import SetupError

TEXT = """\
; Written by Zoë
[global]
token-url = nil
project-id = shop-prod
network-project-id = example.com:host
network-name = shared
subnetwork-name = nodes
node-instance-prefix = gke-shop
node-tags = gke-shop-node
node-tags = web
multizone
local-zone = europe-west4-b
api-endpoint = http://127.0.0.1:8080/compute/v1/
"""
CONF = GceConf(
    project="shop-prod",
    zone="europe-west4-b",
    network="shared",
    subnetwork="nodes",
    network_project="example.com:host",
    node_tags=("gke-shop-node", "web"),
    api_endpoint="http://127.0.0.1:8080/compute/v1/",
)

seeded = settings(derandomize=True, database=None, deadline=None)
one_line = st.text(st.characters(exclude_characters="\r\n"))


@pytest.mark.parametrize(
    "saved",
    [
        TEXT,
        TEXT.rstrip(),
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", " \t\n\n    "),
        TEXT.replace(" = ", "="),
        TEXT.replace("[global]", "[Global] # all of it").replace("project-id", "Project-ID"),
        TEXT.replace("shop-prod", '"shop-prod" ; not staging'),
        TEXT + 'token-body = "{\\"a\\": \\"b;#\\"}"\n',
        TEXT + '[other "section"]\nproject-id = not this one\n',
        TEXT.replace("[global]", "[global]\nproject-id = overridden"),
    ],
    ids=range(11),
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    path = tmp_path / "gce.conf"
    path.write_bytes(saved.encode())
    assert read_conf(str(path)) == CONF


@pytest.mark.parametrize("text", ["", "[global]\n", "[global]\nproject-id =\n", "# nothing\n"])
def test_what_is_left_out_is_left_to_be_found_out(text):
    assert parse_conf(text) == GceConf()


def test_a_network_may_be_a_url():
    link = "https://www.googleapis.com/compute/v1/projects/host/global/networks/shared"
    assert parse_conf(f"[global]\nnetwork-name = {link}").network == link


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("project-id = 123456789012", "not its number"),
        ("local-zone = us-central1", "us-central1-a"),
        ("node-tags = a, b", "repeat the key"),
        ("network-name = x/global/networks/shared", "name or URL"),
        ("api-endpoint = 127.0.0.1:8080", "https://HOST/compute/v1/"),
        ("api-endpoint = http://127.0.0.1:PORT/compute/v1/", "https://HOST/compute/v1/"),
        ("api-endpoint = http://[::1/compute/v1/", "https://HOST/compute/v1/"),
        ("token-url = http://127.0.0.1/token", "Application Default Credentials"),
        ("project-id: shop", "key = value"),
        ('project-id = "shop', "key = value"),
    ],
)
def test_a_bad_line_is_named_with_its_remedy(line, remedy):
    with pytest.raises(SetupError, match=r"^my\.conf, line 3: ") as raised:
        parse_conf(f"[global]\n\n{line}\n", "my.conf")
    assert remedy in str(raised.value)


def test_a_setting_outside_any_section_is_refused():
    with pytest.raises(SetupError, match=r"line 1: .*\[global\]"):
        parse_conf("project-id = shop")


def test_an_error_does_not_quote_the_file():
    with pytest.raises(SetupError) as raised:
        parse_conf('{"private_key": "hunter2"}')
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_refused_with_the_remedy(tmp_path, encoding):
    path = tmp_path / "gce.conf"
    path.write_text(TEXT, encoding)
    with pytest.raises(SetupError, match="save it as UTF-8"):
        read_conf(str(path))


@pytest.mark.parametrize("name", ["missing.conf", ""])
def test_a_path_that_is_no_file_is_named(tmp_path, name):
    with pytest.raises(SetupError, match=f"cannot read {tmp_path}"):
        read_conf(str(tmp_path / name))


@seeded
@given(one_line, st.sampled_from(";#"), st.integers(0, TEXT.count("\n") - 1))
def test_a_comment_changes_nothing(comment, mark, position):
    lines = TEXT.split("\n")
    lines[position] += f" {mark}{comment}"
    assert parse_conf("\n".join(lines)) == CONF


@seeded
@given(st.sampled_from(["", "project-id = ", "node-tags = ", "["]), one_line)
def test_any_line_is_read_or_refused_by_its_number(start, rest):
    try:
        assert parse_conf(TEXT + start + rest).zone == CONF.zone
    except SetupError as error:
        assert "line 14:" in str(error)
