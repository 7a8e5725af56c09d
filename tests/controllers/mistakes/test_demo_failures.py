"""`glbc demo -f` gives a line, with the cause, for each route or certificate that fails."""

import json
import re
import ssl
import sys

import pytest

from fakegce import self_signed
from glbc.cli import main
from glbc.sim.demo import launch
from glbc.sim.demo.narrator import Narrator
from glbc.sim.demo.story import Demo
from glbc.sim.objects import app, ingress, service, tls_secret

SHA256_WITH_RSA, SHA1_WITH_RSA = (bytes.fromhex(f"2a864886f70d0101{n}") for n in ("0b", "05"))


@pytest.fixture
def saved(tmp_path):
    def save(*manifests):
        (tmp_path / "own.json").write_text(json.dumps(manifests))
        return str(tmp_path / "own.json")

    return save


@pytest.fixture
def demo(make_world, saved, capsys):
    async def run(*manifests, request_delay=0):
        world = await make_world(request_delay=request_delay)
        scenario = launch.load([saved(*manifests)])
        passed = await Demo(world, scenario, Narrator(sys.stdout), strict=False).run()
        return passed, capsys.readouterr().out

    return run


def line_of(output, url):
    (line,) = (each for each in output.splitlines() if f" {url} " in each)
    return line


async def test_each_route_that_fails_beside_one_that_serves_has_its_own_cause(demo):
    passed, output = await demo(
        *app("web"),
        service("admin", app="web", backend_config="no-admin-config"),
        service("api", app="web", backend_config="no-api-config"),
        ingress("shop", {"a.test/": "web", "a.test/admin": "admin", "a.test/api": "api"}),
    )
    assert passed, output
    assert re.search(r"200 +pod web-\S+$", line_of(output, "http://a.test/"))
    for name in ("admin", "api"):
        line = line_of(output, f"http://a.test/{name}")
        assert " 404 " in line and re.findall(r"no-(\w+)-config", line) == [name]


async def test_a_pause_of_the_controller_is_not_taken_for_a_failure(demo):
    passed, output = await demo(*app("web"), ingress("shop", default="web"), request_delay=9)
    assert passed and " 200 " in line_of(output, "http://other.invalid/"), output


async def test_an_ingress_that_gets_no_load_balancer_is_explained(demo):
    passed, output = await demo(
        *app("web"),
        ingress("shop", {"a.test/": "web"}),
        ingress(
            "none", {"b.test/": "web"}, annotations={"kubernetes.io/ingress.allow-http": "false"}
        ),
    )
    assert passed, output
    assert re.search("has no address .*NoFrontend", line_of(output, "http://b.test/"))


def sha1_certificate(host):
    """cryptography will not sign with SHA-1, so this one only says that a CA has."""
    certificate, key = self_signed(host, key="rsa2048")
    der = ssl.PEM_cert_to_DER_cert(certificate).replace(SHA256_WITH_RSA, SHA1_WITH_RSA)
    issued = der.replace(host.encode(), b"c" * len(host), 1)  # The issuer's name comes first.
    return ssl.DER_cert_to_PEM_cert(issued), key


def test_a_sha1_certificate_gets_one_line_and_the_routes_are_still_tried(saved, capfd):
    file = saved(
        *app("web"),
        tls_secret("shop-tls", pem=sha1_certificate("shop.test")),
        ingress("shop", {"shop.test/": "web"}, tls=["shop-tls"]),
    )
    assert main(["demo", "-f", file]) == 1
    output, complaints = capfd.readouterr()
    (wrong,) = (line for line in output.splitlines() if "WRONG" in line)
    assert "Secret default/shop-tls" in wrong and "SHA-1" in wrong
    assert " 200 " in line_of(output, "https://shop.test/") and complaints == ""
