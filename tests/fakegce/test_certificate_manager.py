"""Certificate Manager: its calls, its refusals, and the handshakes that follow from them."""

import asyncio

import pytest
from google.api_core import exceptions
from google.cloud import certificate_manager_v1 as sdk
from google.oauth2.credentials import Credentials

from fakegce import INSTANT, Cloud, Delays, Quirks, errors, self_signed
from fakegce.front import Front
from fakegce.links import CERTIFICATE_BASE, PROJECT_NUMBER
from fakegce.server import Server

REGION = "regions/us-central1"
PARENT = "projects/demo-project/locations/global"
CERTIFICATE = "global/certificates/a"
MAP = "global/certificateMaps/m"
ENTRY = "global/certificateMapEntries/m/e"
PROXY = "global/targetHttpsProxies/web"


def pems(*hosts, key="p256"):
    pair = zip(("pemCertificate", "pemPrivateKey"), self_signed(*hosts, key=key), strict=True)
    return {"selfManaged": dict(pair)}


def entry(*certificates, **fields):
    return {"certificates": [f"{PARENT}/certificates/{each}" for each in certificates], **fields}


def finish(project, method, path, body=None, **query):
    """The refusal of a call, or else its finished operation."""
    status, reply = project.call(method, path, body, **query)
    if status != 200 or "done" not in reply:
        return reply
    project.now += 1
    return project.cloud.rest("GET", f"/v1/{reply['name']}", {})[1]


def outcome(project, *call, **query):
    error = finish(project, *call, **query).get("error")
    return error.get("status", error["code"]) if error else "ok"


def secure(project, scope="global", scheme="EXTERNAL_MANAGED", **fields):
    project.balancer(scope, scheme)
    proxy = f"{scope}/targetHttpsProxies/web"
    project.hand.create(proxy, {"urlMap": f"{scope}/urlMaps/web", **fields})
    rule = project.rule(scope, scheme, target=proxy, portRange="443")
    return project.hand.create(f"{scope}/forwardingRules/tls", rule)["IPAddress"]


@pytest.fixture(autouse=True)
def certificate_and_map(project):
    project.hand.add_certificate("a", "a.test", "*.a.test")
    project.hand.create(MAP)


@pytest.mark.parametrize(
    ("path", "body", "result"),
    [
        ("global/certificates/x", pems("x.test", key="p384") | {"scope": 0}, "ok"),
        (f"{REGION}/certificates/x", pems("x.test") | {"scope": "DEFAULT"}, "ok"),
        ("regions/mars/certificates/x", pems("x.test"), "INVALID_ARGUMENT"),
        ("global/certificates/x", pems("x.test", key="p521"), "INVALID_ARGUMENT"),
        ("global/certificates/x", {"selfManaged": {"pemCertificate": "x"}}, "INVALID_ARGUMENT"),
        ("global/certificateMaps/x", {"labels": {"a_b": ""}}, "ok"),
        ("global/certificateMaps/x", {"labels": {"a": "b/c"}}, "INVALID_ARGUMENT"),
        ("global/certificateMaps/x", {"labels": ["a"]}, "INVALID_ARGUMENT"),
        ("global/certificateMaps/x", {"kind": "map"}, "INVALID_ARGUMENT"),
        ("global/certificateMaps/1", {}, "INVALID_ARGUMENT"),
        (f"{REGION}/certificateMaps/x", {}, "INVALID_ARGUMENT"),
        (MAP, {}, "ALREADY_EXISTS"),
        (ENTRY, entry("a", hostname="b.a.test"), "ok"),
        (ENTRY, entry("a", hostname="*.a.test"), "ok"),
        (ENTRY, entry("a", matcher=1), "ok"),
        (ENTRY, entry("a", matcher="PRIMARY"), "ok"),
        (ENTRY, entry("a", matcher=2), "INVALID_ARGUMENT"),
        (ENTRY, entry("a"), "INVALID_ARGUMENT"),
        (ENTRY, entry("a", hostname="a.test", matcher=1), "INVALID_ARGUMENT"),
        (ENTRY, entry("a", hostname="c.b.a.test"), "INVALID_ARGUMENT"),
        (ENTRY, entry("a", hostname="B.a.test"), "INVALID_ARGUMENT"),
        (ENTRY, entry(matcher=1), "INVALID_ARGUMENT"),
        (ENTRY, entry("a", "a", matcher=1), "INVALID_ARGUMENT"),
        (ENTRY, entry("gone", matcher=1), "NOT_FOUND"),
        (
            ENTRY,
            {"matcher": 1, "certificates": ["projects/other/locations/global/certificates/a"]},
            "INVALID_ARGUMENT",
        ),
        ("global/certificateMapEntries/gone/e", entry("a", matcher=1), "NOT_FOUND"),
    ],
)
def test_a_creation_is_validated(project, path, body, result):
    assert outcome(project, "insert", path, body) == result


@pytest.mark.parametrize("place", [{"hostname": "a.test"}, {"matcher": "PRIMARY"}])
def test_a_hostname_has_one_entry_and_keeps_it(project, place):
    project.call("insert", ENTRY, entry("a", **place))
    assert outcome(project, "insert", f"{ENTRY}2", entry("a", **place)) == "INVALID_ARGUMENT"
    assert outcome(project, "delete", ENTRY) == "ABORTED"
    project.now += 1
    error = finish(project, "patch", ENTRY, place, updateMask="hostname,matcher")["error"]
    assert error["message"] == "Validation failed"
    assert error["details"][0]["fieldViolations"][0]["description"].endswith("hostname,matcher")
    assert outcome(project, "delete", ENTRY) == "ok"
    assert outcome(project, "insert", f"{ENTRY}2", entry("a", **place)) == "ok"


def test_a_certificate_serves_100_entries_which_come_in_pages(project, cloud):
    for n in range(100):
        project.hand.create(f"{ENTRY}{n}", entry("a", hostname=f"h{n}.a.test"))
    error = finish(project, "insert", ENTRY, entry("a", matcher=1))["error"]
    assert error["message"] == "certificate can't be used more than 100 times"
    assert outcome(project, "patch", f"{ENTRY}0", entry("a"), updateMask="certificates") == "ok"

    def page(**query):
        params = {"project": cloud.project, "name": "m/", **query}
        return cloud.call("certificateMapEntries", "list", params)[1]

    last = page(pageToken=page()["nextPageToken"])
    assert (list(last), len(last["certificateMapEntries"])) == (["certificateMapEntries"], 50)
    assert len(page(pageSize=5000)["certificateMapEntries"]) == 100
    assert page(filter='hostname = "none"') == {}
    cloud.faults.partial(collection="certificateMapEntries")
    assert page() == {"unreachable": ["global"]}


def test_references_read_back_with_the_project_number_and_keys_never_do(project):
    name = f"projects/{PROJECT_NUMBER}/locations/global/certificates/a"
    done = finish(project, "insert", ENTRY, {"certificates": [name], "matcher": 1})
    assert done["metadata"]["target"] == f"{PARENT}/certificateMaps/m/certificateMapEntries/e"
    assert (done["response"]["certificates"], done["response"]["matcher"]) == ([name], "PRIMARY")
    assert project.call("get", ENTRY, **{"$alt": "json;enum-encoding=int"})[1]["matcher"] == 1
    _, certificate = project.call("get", CERTIFICATE)
    assert PROJECT_NUMBER in certificate["usedBy"][0]["name"]
    assert "PRIVATE" not in str(certificate)
    assert list(project.hand.resources()) == [ENTRY, MAP, CERTIFICATE]
    assert "items" not in project.call("list", "global/operations/x")[1]


def test_a_patch_changes_only_what_its_mask_names(project):
    project.hand.edit(CERTIFICATE, {"labels": {"a": "b"}, "description": "old"})
    project.hand.create(ENTRY, entry("a", hostname="a.test"))
    renewed = pems("a.test") | {"description": "new"}
    for body, mask in ((renewed, ""), (renewed, "scope"), (pems("b.test"), "selfManaged")):
        assert outcome(project, "patch", CERTIFICATE, body, updateMask=mask) == "INVALID_ARGUMENT"
    assert outcome(project, "patch", CERTIFICATE, renewed, updateMask="self_managed,labels") == "ok"
    stored = project.hand.get(CERTIFICATE)
    assert (stored["sanDnsnames"], stored["description"]) == (["a.test"], "old")
    assert "labels" not in stored


def test_what_is_in_use_cannot_be_deleted(project):
    project.hand.create(ENTRY, entry("a", matcher=1))
    error = finish(project, "delete", CERTIFICATE)["error"]
    assert (error["code"], "errors" in error) == (400, False)
    assert error["details"][0]["violations"][0]["type"] == "RESOURCE_STILL_IN_USE"
    assert outcome(project, "delete", MAP) == "FAILED_PRECONDITION"
    project.hand.delete(ENTRY)
    secure(project, certificateMap=MAP)
    assert outcome(project, "delete", MAP) == "FAILED_PRECONDITION"
    assert outcome(project, "delete", CERTIFICATE) == "ok"


def test_quotas_and_the_rate_limit_are_its_own(project, cloud):
    manager, body = cloud.certificate_manager, pems("x.test")
    manager.quotas |= {"regionalCertificates": 0, "certificates": 2}
    assert outcome(project, "insert", f"{REGION}/certificates/x", body) == "RESOURCE_EXHAUSTED"
    assert outcome(project, "insert", "global/certificates/x", body) == "ok"
    cloud.quirks = Quirks(quota_in_operation=True)
    assert outcome(project, "insert", "global/certificates/y", body) == 8
    project.now = 60
    assert [project.call("get", MAP)[0] for _ in range(301)][-2:] == [200, 429]
    assert project.call("get", "global/networks/default")[0] == 200
    project.now = 120
    assert project.call("get", MAP)[0] == 200


def test_a_disabled_api_and_a_missing_permission_can_be_told_apart(project, cloud, ip):
    cloud.iam.deny("certificatemanager.certmaps.*", "certificatemanager.certs.use")
    assert "details" not in finish(project, "get", MAP)["error"]
    assert outcome(project, "insert", ENTRY, entry("a", matcher=1)) == "PERMISSION_DENIED"
    proxy = {"urlMap": "global/urlMaps/web", "certificateMap": project.link(MAP)}
    assert project.outcome("insert", PROXY, proxy) == "forbidden"
    cloud.certificate_manager.enabled = False
    error = finish(project, "get", CERTIFICATE)["error"]
    assert (error["code"], error["details"][0]["reason"]) == (403, "SERVICE_DISABLED")


def test_faults_come_in_its_own_shape(project, cloud):
    cloud.faults.fail(errors.rate_limited(), collection="certificateMaps")
    assert project.call("delete", MAP)[0] == 429
    cloud.faults.fail(errors.internal(), where="operation", path=MAP)
    assert outcome(project, "delete", MAP) == 13
    with cloud.faults.hold(method="delete"):
        assert not finish(project, "delete", MAP)["done"]
    assert project.hand.get(MAP) is None
    assert [(call.collection, call.path) for call in cloud.writes] == [("certificateMaps", MAP)] * 3


def test_a_global_proxy_always_has_a_map_or_a_certificate(project):
    secure(project, certificateMap=MAP)
    link = project.hand.get(PROXY)["certificateMap"]
    assert link.startswith(f"{CERTIFICATE_BASE}projects/{PROJECT_NUMBER}/")
    for given, result in (
        (link, "ok"),
        ("", "invalid"),
        (MAP, "invalid"),
        (f"{link}x", "notFound"),
    ):
        assert project.outcome("setCertificateMap", PROXY, {"certificateMap": given}) == result
    direct = {"sslCertificates": [project.link(CERTIFICATE)]}
    assert project.outcome("setSslCertificates", PROXY, direct) == "invalid"


def test_a_regional_proxy_takes_100_certificates_and_serves_the_longest_match(project, cloud):
    paths = [f"{REGION}/certificates/c{n}" for n in range(101)]
    for n, host in enumerate(["d.test", "*.a.test", "b.a.test", *["z.test"] * 98]):
        project.hand.add_certificate(f"c{n}", host, region=cloud.region)
    ip, proxy = (
        secure(project, REGION, sslCertificates=paths[:100]),
        f"{REGION}/targetHttpsProxies/web",
    )
    served = [
        cloud.request(ip, f"{x}.test", port=443).certificate for x in ("b.a", "c.a", "x", "z")
    ]
    assert served == ["c2", "c1", "c0", "c3"]
    cloud.quirks = Quirks(last_certificate_wins_tie=True)
    assert cloud.request(ip, "z.test", port=443).certificate == "c99"
    read = project.hand.get(proxy)["sslCertificates"]
    assert read[0].startswith(f"https:{CERTIFICATE_BASE}v1alpha1/projects/{PROJECT_NUMBER}/")
    for links, result in (
        (read, "ok"),
        ([*read, project.link(paths[100])], "fieldSizeTooLarge"),
        ([read[0], f"{REGION}/sslCertificates/x"], "invalid"),
        ([project.link(CERTIFICATE)], "invalid"),
    ):
        assert project.outcome("setSslCertificates", proxy, {"sslCertificates": links}) == result
    assert outcome(project, "delete", paths[0]) == "FAILED_PRECONDITION"


async def test_a_handshake_takes_the_exact_entry_then_the_wildcard_then_the_primary(project, cloud):
    ip = secure(project, certificateMap=MAP)
    project.hand.add_certificate("rsa", "b.a.test", key="rsa2048")
    project.hand.add_certificate("exact", "b.a.test")
    project.hand.add_certificate("primary", "p.test")
    project.hand.create(f"{ENTRY}1", entry("rsa", "exact", hostname="b.a.test"))
    project.hand.create(f"{ENTRY}2", entry("a", hostname="*.a.test"))
    async with Front(cloud) as front:

        async def served():
            hosts = ("B.a.test", "c.a.test", "d.c.a.test", "a.test")
            return [(await front.request(ip, host, port=443)).certificate for host in hosts]

        assert await served() == ["exact", "a", None, None]
        project.hand.create(f"{ENTRY}3", entry("primary", matcher=1))
        assert await served() == ["exact", "a", "primary", "primary"]


def test_an_entry_serves_once_active_and_a_renewal_once_propagated(project, cloud):
    ip = secure(project, certificateMap=MAP)
    cloud.delays = Delays(activation=60, propagation=20)
    assert project.hand.create(ENTRY, entry("a", hostname="a.test"))["state"] == "PENDING"
    project.now = 59
    assert cloud.request(ip, "a.test", port=443).status == 0
    project.now = 60
    assert project.hand.get(ENTRY)["state"] == "ACTIVE"
    renewed = project.hand.edit(CERTIFICATE, pems("a.test"))["pemCertificate"]
    for project.now, arrived in ((79, False), (80, True)):
        assert cloud.request(ip, "a.test", port=443).status == 200
        assert (cloud.dataplane.certificate(ip, 443, "a.test")["certificate"] == renewed) == arrived


async def test_the_sdk_creates_renews_lists_and_deletes():
    def story(server):
        client = sdk.CertificateManagerClient(
            credentials=Credentials(server.metadata.issue_token()),
            client_options={"api_endpoint": server.url},
            transport="rest",
        )

        def certificate(**fields):
            pem, key = self_signed("a.test")
            return {"self_managed": {"pem_certificate": pem, "pem_private_key": key}, **fields}

        made = client.create_certificate(
            parent=PARENT, certificate_id="a", certificate=certificate()
        ).result()
        holder = client.create_certificate_map(
            parent=PARENT, certificate_map_id="m", certificate_map={"labels": {"a": "b"}}
        ).result()
        client.create_certificate_map_entry(
            parent=holder.name,
            certificate_map_entry_id="e",
            certificate_map_entry={"matcher": "PRIMARY", "certificates": [made.name]},
        ).result()
        renewed = client.update_certificate(
            certificate=certificate(name=made.name), update_mask={"paths": ["self_managed"]}
        ).result()
        assert renewed.pem_certificate != made.pem_certificate
        (listed,) = client.list_certificate_map_entries(parent=holder.name)
        assert listed.state == sdk.ServingState.ACTIVE
        with pytest.raises(exceptions.BadRequest):
            client.delete_certificate(name=made.name)
        client.delete_certificate_map_entry(name=listed.name).result()

    async with Server(Cloud(latency=INSTANT)) as server:
        await asyncio.to_thread(story, server)
