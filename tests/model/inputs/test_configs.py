"""The checks on BackendConfig and FrontendConfig, and their agreement with the shipped CRDs."""

import copy
import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glbc.model.diagnostics import BadInput
from glbc.model.inputs.configs import (
    BackendSettings,
    FrontendSettings,
    Guard,
    backend_settings,
    guard,
    read_backend_config,
    read_frontend_config,
)
from glbc.model.inputs.objects import Config, Secret
from glbc.model.inputs.protection import Protection, asked_by
from glbc.model.types import GLOBAL_CLASSIC, REGIONAL_INTERNAL, TYPES
from glbc.sim.install import config_definitions
from tests.controllers.features.specs import (
    BAD_BACKENDS,
    BAD_FRONTENDS,
    CACHED,
    GOOD_BACKENDS,
    GOOD_FRONTENDS,
    GUARDED,
    SIGNING_KEY,
    cdn,
    oauth,
)

SECRETS = {
    "oauth": Secret({"client_id": b"id\n", "client_secret": b"hunter2", "key_value": b"stored"}),
    "half": Secret({"client_id": b"id"}),
    "binary": Secret({"client_id": b"id", "client_secret": b"\xff"}),
}
DEFINITIONS = {each["spec"]["names"]["kind"]: each for each in config_definitions(shipped=True)}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


def read(spec, lb_type=GLOBAL_CLASSIC):
    return backend_settings(spec, lb_type, SECRETS.get)


def frontend_settings(spec):
    settings, _, errors = read_frontend_config(Config(spec))
    if errors:
        raise errors[0]
    return settings


def mistakes(spec):
    _, errors = read_backend_config(Config(spec), GLOBAL_CLASSIC, SECRETS.get)
    return [f"{each.field}: {each}" for each in errors]


def places(value, path=()):
    """The path of every member of a spec, at any depth."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


def replaced(spec, path, value):
    part = spec = copy.deepcopy(spec)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    return spec


def schema_at(kind, path):
    version = DEFINITIONS[kind]["spec"]["versions"][0]
    schema = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
    for key in path:
        schema = schema["items"] if isinstance(key, int) else schema["properties"][key]
    return schema


def test_no_spec_sets_nothing():
    assert read(None) == read({}) == BackendSettings()
    assert frontend_settings(None) == FrontendSettings()


@pytest.mark.parametrize(
    ("parse", "field", "spec"),
    [(read, *each) for each in BAD_BACKENDS] + [(frontend_settings, *e) for e in BAD_FRONTENDS],
)
def test_a_bad_value_is_refused_by_its_field(parse, field, spec):
    with pytest.raises(BadInput) as refused:
        parse(spec)
    assert refused.value.field == f"spec.{field}"


@pytest.mark.parametrize(
    ("kind", "parse", "specs"),
    [("BackendConfig", read, GOOD_BACKENDS), ("FrontendConfig", frontend_settings, GOOD_FRONTENDS)],
)
def test_every_good_spec_is_accepted_and_known_to_the_schema(kind, parse, specs):
    for spec in specs:
        parse(spec)
        assert all(schema_at(kind, path)["type"] for path in places(spec))


def test_the_schema_and_the_checks_have_the_same_bounds_and_choices():
    def accepts(path, value):
        loose = {"timeoutSec": 1, "checkIntervalSec": 300}
        try:
            read(replaced(CACHED | {"healthCheck": CACHED["healthCheck"] | loose}, path, value))
        except BadInput:
            return False
        return True

    compared = 0
    for path in places(CACHED):
        schema = schema_at("BackendConfig", path)
        for bound, step in (("minimum", -1), ("maximum", 1)):
            if bound in schema:
                assert accepts(path, schema[bound]), path
                assert not accepts(path, schema[bound] + step), path
                compared += 1
        assert all(accepts(path, choice) for choice in schema.get("enum", ())), path
    assert compared > 30


@pytest.mark.parametrize("kind", ["BackendConfig", "FrontendConfig"])
def test_the_definitions_are_marked_against_pruning(kind):
    assert DEFINITIONS[kind]["metadata"]["annotations"] == {
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
        "helm.sh/resource-policy": "keep",
    }


def test_a_present_section_fills_in_its_defaults():
    assert read({"connectionDraining": {}, "logging": {}}).fields == {
        "connectionDraining": {"drainingTimeoutSec": 0},
        "logConfig": {"enable": False},
    }
    assert read({"logging": {"enable": True}}).fields["logConfig"]["sampleRate"] == 1


def test_the_cache_key_includes_everything_unless_a_policy_is_given():
    def included(spec):
        policy = read(spec).fields["cdnPolicy"]["cacheKeyPolicy"]
        return {name for name, value in policy.items() if value}

    assert included(cdn()) == {"includeHost", "includeProtocol", "includeQueryString"}
    given = {"includeHost": True, "queryStringWhitelist": ["q"]}
    assert included(cdn(cachePolicy=given)) == {"includeHost"}


def test_a_secret_overrides_inline_values():
    iap = read(oauth(secretName="oauth", clientID="a", clientSecret="b")).fields["iap"]
    assert (iap["oauth2ClientId"], iap["oauth2ClientSecret"]) == ("id", "hunter2")
    key = {"keyName": "k", "keyValue": "inline", "secretName": "oauth"}
    assert read(cdn(signedUrlKeys=[key])).signed_url_keys == {"k": "stored"}


@pytest.mark.parametrize("name", ["absent", "half", "binary"])
def test_an_unusable_secret_matters_only_while_iap_is_enabled(name):
    spec = oauth(secretName=name)
    with pytest.raises(BadInput, match=name):
        read(spec)
    assert read(replaced(spec, ("iap", "enabled"), False)).fields == {"iap": {"enabled": False}}


@pytest.mark.parametrize(
    ("spec", "types"),
    [
        (cdn(), {GLOBAL_CLASSIC}),
        ({"securityPolicy": {"name": "armor"}}, {GLOBAL_CLASSIC}),
        ({"iap": {"enabled": True}}, {GLOBAL_CLASSIC, REGIONAL_INTERNAL}),
        ({"cdn": {"enabled": False}, "securityPolicy": {"name": ""}}, set(TYPES)),
    ],
)
def test_a_feature_is_refused_in_the_classes_that_lack_it(spec, types):
    for lb_type in types:
        read(spec, lb_type)
    for lb_type in set(TYPES) - types:
        with pytest.raises(BadInput, match="not available"):
            read(spec, lb_type)


def test_a_mistake_elsewhere_does_not_hide_a_request_for_protection():
    assert asked_by(GUARDED | {"timeoutSec": "x"}) == Protection(True, "armor")
    assert asked_by("nonsense") == Protection()


def test_secrets_show_in_no_repr_or_message():
    assert "hunter2" not in repr(read(GUARDED))
    assert SIGNING_KEY not in repr(read(CACHED))
    spec = oauth(clientID="id", clientSecret=["hunter2"])
    with pytest.raises(BadInput) as refused:
        read(spec)
    assert "hunter2" not in "".join(traceback.format_exception(refused.value))
    assert refused.value.__context__ is None


@pytest.mark.parametrize(
    ("spec", "told"),
    [
        ({"timeoutSec": 0}, "spec.timeoutSec: expected a whole number from 1 to 2147483647"),
        ({"timeoutSec": "30"}, "not a string; remove the quotes"),
        ({"logging": {"sampleRate": 2}}, "spec.logging.sampleRate: expected a number from 0 to 1"),
        ({"healthCheck": {"type": "TCP"}}, "spec.healthCheck.type: expected HTTP, HTTPS, HTTP2"),
        ({"iap": {"enabled": None}}, "spec.iap.enabled: is required; set it to true or false"),
        ({"securityPolicy": {}}, 'is required; name a policy, or use "" for none'),
        ({"securityPolicy": {"name": "A"}}, '"A" is not the name of a Compute resource'),
        ({"customRequestHeaders": {"headers": ["x"]}}, "headers: expected up to 16 of the form"),
        ({"cdn": {"enabled": False, "maxTTL": None}}, "did you mean maxTtl?"),
        (cdn(negativeCachingPolicy=[{True: 1}]), "spec.cdn.negativeCachingPolicy[0].True: is not"),
    ],
)
def test_a_message_says_what_to_write(spec, told):
    (message,) = mistakes(spec)
    assert told in message


def test_a_null_field_is_absent():
    assert read({"timeoutSec": None, "iap": None} | cdn(maxTtl=None)) == read(cdn())


@pytest.mark.parametrize(
    "spec",
    [
        cdn(enabled=False, cacheMode=5),
        cdn(cacheMode="USE_ORIGIN_HEADERS", clientTtl=-1, defaultTtl=-1, maxTtl=-1),
        cdn(cacheMode="FORCE_CACHE_ALL", maxTtl=-1),
        cdn(negativeCaching=False, negativeCachingPolicy=5),
        cdn(cachePolicy={"queryStringBlacklist": ["a"], "queryStringWhitelist": 5}),
        cdn(signedUrlKeys=[{"keyName": "k", "secretName": "oauth", "keyValue": 5}]),
        {"iap": {"enabled": False, "oauthclientCredentials": 5}},
    ],
)
def test_a_field_that_is_turned_off_is_not_checked(spec):
    assert mistakes(spec) == []


def test_a_spec_with_thousands_of_unknown_fields_gets_ten_messages():
    assert len(mistakes({f"field{number}": 1 for number in range(5000)})) == 10


def test_iap_and_cloud_armor_each_apply_though_the_rest_is_bad():
    spec = {"iap": {"enabled": True}, "securityPolicy": {"name": "armor"}, "timeoutSec": "x"}

    def applied(**changes):
        return guard(spec | changes, GLOBAL_CLASSIC, SECRETS.get)

    assert applied() == Guard({"enabled": True}, "armor")
    assert applied(iap={"enabled": True, "credentials": {}}) == Guard({}, "armor")
    assert applied(securityPolicy={"name": "A"}) == Guard({"enabled": True}, "")


def test_a_redirect_applies_though_the_rest_is_bad():
    spec = {"sslPolicy": 5, "redirectToHttps": {"enabled": True, "responseCodeName": "FOUND"}}
    settings, redirect, (error,) = read_frontend_config(Config(spec))
    assert (settings, redirect, error.field) == (None, "FOUND", "spec.sslPolicy")


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.sampled_from([(s, path) for s in (CACHED, GUARDED) for path in places(s)]), JSON)
def test_any_value_anywhere_gives_settings_or_bad_input(place, value):
    spec = replaced(*place, value)
    assert isinstance(asked_by(spec), Protection)
    try:
        assert isinstance(read(spec), BackendSettings)
    except BadInput as bad:
        assert bad.field.startswith("spec.")
