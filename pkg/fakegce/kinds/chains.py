"""What has to agree along a chain of forwarding rule, proxy, URL map and backend services."""

from fakegce.errors import Json
from fakegce.kinds.balancers import check_classic
from fakegce.kinds.route_actions import holders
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
    if scheme == "EXTERNAL":
        check_classic(url_map)


def _redirects_to_https(url_map: Json) -> bool:
    redirects = (holder.get(fields.redirect, {}) for holder, fields in holders(url_map))
    return any(each.get("httpsRedirect") for each in redirects)
