"""What a rule, or the default of a URL map or matcher, does with a request."""

from collections.abc import Iterator
from typing import NamedTuple

from fakegce.errors import Json
from fakegce.kinds import path_templates, regexes
from fakegce.request import Request, check, check_choice, check_range, check_total, fill

REDIRECT_STATUSES = {
    "MOVED_PERMANENTLY_DEFAULT": 301,
    "FOUND": 302,
    "SEE_OTHER": 303,
    "TEMPORARY_REDIRECT": 307,
    "PERMANENT_REDIRECT": 308,
}
_PATH_REWRITES = ("pathPrefixRewrite", "pathTemplateRewrite", "regexRewrite")
_RETRY_CONDITIONS = (
    *("5xx", "gateway-error", "connect-failure", "retriable-4xx", "refused-stream"),
    *("cancelled", "deadline-exceeded", "internal", "resource-exhausted", "unavailable"),
)
_LONGEST_DURATION = 315_576_000_000


class Fields(NamedTuple):
    service: str
    redirect: str
    action: str


RULE = Fields("service", "urlRedirect", "routeAction")
DEFAULT = Fields("defaultService", "defaultUrlRedirect", "defaultRouteAction")


def holders(url_map: Json) -> Iterator[tuple[Json, Fields]]:
    """The map, its matchers and their rules, each with its own names for the parts of an action."""
    yield url_map, DEFAULT
    for matcher in url_map.get("pathMatchers", ()):
        yield matcher, DEFAULT
        for rule in (*matcher.get("pathRules", ()), *matcher.get("routeRules", ())):
            yield rule, RULE


def weighted(holder: Json, fields: Fields) -> list[Json]:
    services: list[Json] = holder.get(fields.action, {}).get("weightedBackendServices", [])
    return services


def seconds(duration: Json) -> float:
    return int(duration.get("seconds", 0)) + int(duration.get("nanos", 0)) / 1e9


def build(request: Request, holder: Json, fields: Fields) -> None:
    service, redirect, action = fields
    destinations = (service in holder) + (redirect in holder) + bool(weighted(holder, fields))
    why = f"Set exactly one of {service}, {redirect} and weighted backend services."
    check(destinations == 1, service, holder.get(service, ""), why)
    if redirect in holder:
        check(action not in holder, action, "", f"Must not be set together with {redirect}.")
        _build_redirect(request, redirect, holder[redirect])
    elif action in holder:
        _build_action(action, holder[action], holder.get("matchRules", []))


def _check_lengths(where: str, block: Json, **limits: int) -> None:
    for field, limit in limits.items():
        if field in block:
            why = f"Must have 1 to {limit} characters."
            check(0 < len(block[field]) <= limit, f"{where}.{field}", block[field], why)


def _build_redirect(request: Request, where: str, redirect: Json) -> None:
    _check_lengths(where, redirect, hostRedirect=255, pathRedirect=1024, prefixRedirect=1024)
    both = "pathRedirect" in redirect and "prefixRedirect" in redirect
    check(not both, where, "", "Set pathRedirect or prefixRedirect, not both.")
    code = redirect.get("redirectResponseCode", "MOVED_PERMANENTLY_DEFAULT")
    check_choice(f"{where}.redirectResponseCode", code, REDIRECT_STATUSES)
    if request.store.quirks.echo_defaults:
        fill(redirect, redirectResponseCode=code, stripQuery=False)


def _build_action(where: str, action: Json, matches: list[Json]) -> None:
    if "weightedBackendServices" in action:
        _check_weights(f"{where}.weightedBackendServices", action["weightedBackendServices"])
    if "urlRewrite" in action:
        _check_rewrite(f"{where}.urlRewrite", action["urlRewrite"], matches)
    if "corsPolicy" in action:
        _check_cors(f"{where}.corsPolicy", action["corsPolicy"])
    if "timeout" in action:
        _build_duration(f"{where}.timeout", action["timeout"])
    if "retryPolicy" in action:
        _build_retries(f"{where}.retryPolicy", action["retryPolicy"])
    if "faultInjectionPolicy" in action:
        _build_faults(f"{where}.faultInjectionPolicy", action["faultInjectionPolicy"])


def _check_weights(where: str, services: list[Json]) -> None:
    check_total(where, "weighted backend services", len(services), 10)
    weights = [each.get("weight", 0) for each in services]
    for weight in weights:
        check_range(f"{where}.weight", weight, 0, 1000)
    check(any(weights), f"{where}.weight", weights, "At least one weight must be above 0.")


def _check_rewrite(where: str, rewrite: Json, matches: list[Json]) -> None:
    _check_lengths(where, rewrite, hostRewrite=255, pathPrefixRewrite=1024)
    kinds = [field for field in _PATH_REWRITES if field in rewrite]
    check(len(kinds) < 2, where, kinds, "The path rewrites exclude each other.")
    if kinds in ([], ["pathPrefixRewrite"]):
        return
    field, value = f"{where}.{kinds[0]}", rewrite[kinds[0]]
    check(matches, field, value, "Only for route rules.")
    if kinds == ["regexRewrite"]:
        regexes.check_rewrite(
            field, value.get("pathPattern", ""), value.get("pathSubstitution", "")
        )
    else:
        for match in matches:
            path_templates.check_rewrite(field, value, match.get("pathTemplateMatch", ""))


def _check_cors(where: str, policy: Json) -> None:
    field = "allowOriginRegexes"
    check(field not in policy, f"{where}.{field}", policy.get(field), "Only for Service Mesh.")
    check_range(f"{where}.maxAge", policy.get("maxAge", 0), 0, 2**31 - 1)
    for field in ("allowOrigins", "allowMethods", "allowHeaders", "exposeHeaders"):
        values = policy.get(field, [])
        texts = isinstance(values, list) and all(isinstance(each, str) for each in values)
        check(texts, f"{where}.{field}", values, "Must be a list of strings.")


def _build_duration(where: str, duration: Json, longest: int = _LONGEST_DURATION) -> None:
    whole = int(str(duration.get("seconds", 0)))
    check_range(f"{where}.seconds", whole, 0, longest)
    check_range(f"{where}.nanos", duration.setdefault("nanos", 0), 0, 999_999_999)
    check(seconds(duration) <= longest, where, duration, f"Must be at most {longest} seconds.")
    duration["seconds"] = str(whole)


def _build_retries(where: str, policy: Json) -> None:
    check_range(f"{where}.numRetries", policy.setdefault("numRetries", 1), 1, 25)
    for condition in policy.get("retryConditions", ()):
        check_choice(f"{where}.retryConditions", condition, _RETRY_CONDITIONS)
    if "perTryTimeout" in policy:
        _build_duration(f"{where}.perTryTimeout", policy["perTryTimeout"], 24 * 3600)


def _build_faults(where: str, policy: Json) -> None:
    for kind in ("abort", "delay"):
        share = policy.get(kind, {}).get("percentage", 0)
        check(0 <= share <= 100, f"{where}.{kind}.percentage", share, "Must be from 0 to 100.")
    if "abort" in policy:
        check_range(f"{where}.abort.httpStatus", policy["abort"].get("httpStatus"), 200, 599)
    if "delay" in policy:
        check("fixedDelay" in policy["delay"], f"{where}.delay", "", "fixedDelay must be set.")
        _build_duration(f"{where}.delay.fixedDelay", policy["delay"]["fixedDelay"])
