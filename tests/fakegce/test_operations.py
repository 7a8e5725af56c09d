"""Operations, listings, limits, permissions and injected faults."""

import uuid

import pytest

from fakegce import Quirks, errors

ADDRESS = "global/addresses/a"
MAP = "global/urlMaps/web"
SERVICE = "global/backendServices/web"


def names(project, path="global/addresses/-", **query):
    found, token = [], ""
    while token is not None:
        status, reply = project.call("list", path, pageToken=token, **query)
        assert status == 200, reply
        found += [item["name"] for item in reply.get("items", ())]
        token = reply.get("nextPageToken")
    return found


@pytest.mark.parametrize("visible", [True, False])
def test_a_resource_is_taken_but_not_usable_while_its_insert_runs(project, cloud, visible):
    cloud.quirks = Quirks(visible_during_insert=visible)
    _, operation = project.call("insert", SERVICE)
    assert operation["status"] == "RUNNING"
    assert project.outcome("get", SERVICE) == ("ok" if visible else "notFound")
    assert project.outcome("insert", SERVICE) == "alreadyExists"
    assert project.outcome("insert", MAP, {"defaultService": SERVICE}) == "resourceNotReady"
    project.now += 1
    assert project.outcome("insert", MAP, {"defaultService": SERVICE}) == "ok"


def test_a_referrer_pins_its_target_until_its_own_delete_is_done(project, cloud, ip):
    proxy = "global/targetHttpProxies/web"
    project.call("delete", "global/forwardingRules/web")
    assert project.outcome("delete", proxy) == "resourceInUseByAnotherResource"
    project.now += 1
    assert project.outcome("delete", proxy) == "ok"
    cloud.quirks = Quirks(in_use_in_operation=True)
    assert project.outcome("delete", SERVICE) == "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE"


def test_a_running_update_pins_both_old_and_new_targets_and_a_failed_one_lets_go(project, ip):
    other = project.backend("other", "10.4.0.3")
    project.cloud.faults.fail(errors.internal(), where="operation")
    project.call("update", MAP, project.hand.get(MAP) | {"defaultService": other})
    assert project.hand.users(other) == project.hand.users(SERVICE) == [MAP]
    assert project.outcome("update", MAP, project.hand.get(MAP)) == "resourceNotReady"
    project.now += 1
    assert project.hand.users(other) == []
    assert project.hand.get(MAP)["defaultService"] == project.link(SERVICE)


def test_an_update_needs_the_current_fingerprint(project, ip):
    body = project.hand.get(MAP)
    assert project.outcome("update", MAP, body | {"fingerprint": None}) == "required"
    assert project.outcome("update", MAP, body) == "ok"
    assert project.outcome("update", MAP, body) == "conditionNotMet"


def test_a_held_operation_runs_until_it_is_released(project, cloud):
    with cloud.faults.hold(path="*/addresses/*"):
        project.call("insert", ADDRESS)
        project.now += 1000
        assert len(cloud.pending_operations()) == 1
        assert "address" not in project.hand.get(ADDRESS)
    assert cloud.pending_operations() == []
    assert project.hand.get(ADDRESS)["status"] == "RESERVED"


@pytest.mark.parametrize(
    ("where", "outcome", "exists"),
    [
        ("reply", "backendError", False),
        ("operation", "INTERNAL_ERROR", False),
        ("lost", "backendError", True),
    ],
)
def test_a_fault_strikes_on_its_channel_as_often_as_asked(project, cloud, where, outcome, exists):
    fault = cloud.faults.fail(errors.unavailable(), where=where, method="insert", after=1)
    assert project.outcome("insert", "global/addresses/before") == "ok"
    assert project.outcome("insert", ADDRESS) == outcome
    assert project.outcome("insert", "global/addresses/after") == "ok"
    assert (fault.hits, project.hand.get(ADDRESS) is not None) == (1, exists)


def test_a_resource_stays_not_ready_for_as_long_as_the_test_wants(project, cloud, ip):
    with cloud.faults.not_ready(SERVICE):
        project.now += 10_000
        body = {"defaultService": SERVICE}
        assert project.outcome("insert", "global/urlMaps/new", body) == "resourceNotReady"
    assert project.outcome("insert", "global/urlMaps/new", body) == "ok"


def test_a_forgotten_operation_still_takes_effect(project, cloud):
    cloud.faults.forget_operations()
    _, operation = project.call("insert", ADDRESS)
    project.now += 1
    assert project.outcome("get", operation["selfLink"]) == "notFound"
    assert project.hand.get(ADDRESS)["status"] == "RESERVED"


def test_a_repeated_request_id_returns_the_first_operation(project):
    request_id = str(uuid.uuid4())
    first, second = (project.call("insert", ADDRESS, requestId=request_id) for _ in range(2))
    assert first == second
    assert first[1]["clientOperationId"] == request_id
    assert project.outcome("delete", ADDRESS, requestId=str(uuid.UUID(int=0))) == "invalid"


def test_operations_are_found_only_in_their_own_scope(project):
    a, _, c = (project.call("insert", f"global/addresses/{n}")[1]["name"] for n in "abc")
    assert names(project, "global/operations/-", filter=f"name eq ({a}|{c}|gone)") == [a, c]
    assert project.outcome("get", f"regions/us-central1/operations/{a}") == "notFound"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name eq k8s.*", ["k8s-a", "k8s-b"]),
        ("name eq k8s", []),
        ('name ne ".*-a"', ["k8s-b", "mine"]),
        ("name eq (k8s-a|m.*)", ["k8s-a", "mine"]),
        ("(name eq k8s.*) (name ne .*a)", ["k8s-b"]),
        ('(name = "mine") OR (name = k8s-a)', ["k8s-a", "mine"]),
        ("name != mine AND name > k8s-a", ["k8s-b"]),
    ],
)
def test_listings_are_filtered_and_paged(project, cloud, text, expected):
    cloud.page_size, cloud.quirks = 1, Quirks(empty_pages=True)
    for name in ("mine", "k8s-b", "k8s-a"):
        project.hand.create(f"global/addresses/{name}")
    assert names(project, filter=text) == expected


@pytest.mark.parametrize(
    "query",
    [
        {"filter": "name eq a AND name = b"},
        {"filter": "name eq (?!a).*"},
        {"filter": "name eq (a"},
        {"filter": "name ="},
        {"maxResults": 501},
        {"orderBy": "address"},
        {"pageToken": "nonsense"},
    ],
)
def test_a_bad_listing_is_refused(project, query):
    assert project.outcome("list", ADDRESS, **query) == "invalid"


def test_an_aggregated_listing_names_the_zones_it_could_not_reach(project, cloud, ip):
    cloud.unreachable_zones.add("us-central1-b")
    assert project.outcome("aggregatedList", project.NEG, apiVersion="") == "backendError"
    _, reply = project.call("aggregatedList", project.NEG)
    undated = project.call("aggregatedList", project.NEG, apiVersion="", returnPartialSuccess=True)
    assert undated == (200, reply)
    assert reply["unreachables"] == ["zones/us-central1-b"]
    assert reply["items"]["zones/us-central1-a"]["networkEndpointGroups"][0]["size"] == 1
    assert list(reply["items"]["zones/us-central1-c"]) == ["warning"]


def test_quota_is_counted_reported_and_refused_on_either_channel(project, cloud):
    cloud.limits.quotas["STATIC_ADDRESSES"] = 1
    assert project.outcome("insert", ADDRESS) == "ok"
    assert project.outcome("insert", "global/addresses/b") == "quotaExceeded"
    cloud.quirks = Quirks(quota_in_operation=True)
    assert project.outcome("insert", "global/addresses/b") == "QUOTA_EXCEEDED"
    _, reply = cloud.call("projects", "get", {"project": cloud.project})
    assert {"metric": "STATIC_ADDRESSES", "limit": 1, "usage": 1} in reply["quotas"]


def test_the_rate_limit_is_per_scope_and_refills_on_the_minute(project, cloud):
    cloud.limits.writes_per_minute = 1
    assert project.outcome("insert", ADDRESS) == "ok"
    assert project.outcome("delete", ADDRESS) == "rateLimitExceeded"
    assert project.outcome("insert", "regions/us-central1/addresses/a") == "ok"
    project.now = 60
    assert project.outcome("delete", ADDRESS) == "ok"


def test_too_many_running_operations_are_throttled(project, cloud):
    cloud.limits.concurrent_operations = 1
    project.call("insert", ADDRESS)
    status, reply = project.call("insert", "global/addresses/b")
    assert status == 403
    assert reply["error"]["details"][0]["reason"] == "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED"


def test_a_call_needs_permission_to_use_what_it_refers_to(project, cloud, ip):
    body = {"defaultService": SERVICE}
    cloud.iam.allow_only(["compute.urlMaps.create"])
    assert project.outcome("insert", "global/urlMaps/new", body) == "forbidden"
    (call,) = cloud.calls
    assert (call.path, call.status, call.write) == ("global/urlMaps/new", 403, True)
    assert call.permissions == {"compute.urlMaps.create", "compute.backendServices.use"}
    asked = {"permissions": sorted(call.permissions)}
    _, reply = cloud.call("projects", "testIamPermissions", {"project": cloud.project}, asked)
    assert reply == {"permissions": ["compute.urlMaps.create"]}


def test_shared_vpc_firewalls_live_in_the_host_project(new_project):
    project = new_project(network_project="host")
    rule = {"network": "projects/host/global/networks/default", "allowed": [{"IPProtocol": "tcp"}]}
    assert project.outcome("insert", "global/firewalls/f", rule) == "invalid"
    assert project.outcome("insert", "projects/host/global/firewalls/f", rule) == "ok"
    project.cloud.iam.deny("compute.firewalls.*", project="host")
    assert project.outcome("get", "projects/host/global/firewalls/f") == "forbidden"
    assert project.outcome("get", "global/firewalls/f") == "notFound"


def test_a_hook_that_raises_stops_the_call_before_any_effect(project, cloud):
    def crash(call):
        raise InterruptedError(call.path)

    cloud.before_call.append(crash)
    with pytest.raises(InterruptedError, match=ADDRESS):
        project.call("insert", ADDRESS)
    assert project.hand.resources() == {}


def test_replies_are_copies(project, ip):
    project.call("get", SERVICE)[1]["backends"].clear()
    assert project.hand.get(SERVICE)["backends"]
