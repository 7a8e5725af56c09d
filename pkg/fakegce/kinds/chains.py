"""What has to agree along a chain of forwarding rule, proxy, URL map and backend services."""

from fakegce.errors import Json
from fakegce.links import Ref, references
from fakegce.request import check
from fakegce.store import Store


def check_proxy(store: Store, proxy: Ref, url_map: Json) -> None:
    """Check that a proxy, and the rules that lead to it, can serve a URL map."""
    if proxy.kind == "targetHttpsProxies":
        why = "httpsRedirect is only for URL maps behind HTTP proxies."
        check(not _redirects_to_https(url_map), "urlMap", url_map["name"], why)
    for rule in store.users(proxy):
        check_scheme(store, store[rule].body["loadBalancingScheme"], url_map)


def check_scheme(store: Store, scheme: str, url_map: Json) -> None:
    for service in dict.fromkeys(references(url_map)):
        theirs = store[service].body["loadBalancingScheme"]
        agree = theirs == scheme or (scheme, theirs) == ("EXTERNAL", "EXTERNAL_MANAGED")
        check(agree, "loadBalancingScheme", scheme, f"'{service}' has the scheme {theirs}.")


def _redirects_to_https(value: object) -> bool:
    if isinstance(value, dict):
        return bool(value.get("httpsRedirect")) or _redirects_to_https(list(value.values()))
    return isinstance(value, list) and any(map(_redirects_to_https, value))
