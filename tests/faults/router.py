"""Where a request belongs, by the Kubernetes Ingress specification. It shares no code with glbc."""

from functools import lru_cache

from tests.faults.manifests import Route

HOSTS = ("", "a.example.com", "*.example.com")
PATHS = (
    ("Prefix", "/"),
    ("Prefix", "/a"),
    ("Prefix", "/a/b/"),
    ("Exact", "/a"),
    ("Exact", "/"),
    ("ImplementationSpecific", "/c/*"),
)
# Google's wildcard also matches several labels, so no request here has more than one.
REQUESTS = [
    (host, path)
    for host in ("a.example.com", "b.example.com", "example.org")
    for path in ("/", "/a", "/a/", "/ab", "/a/b", "/a/b/c", "/c/d")
]
# An ACME challenge to each host, which a redirect map may pass to a backend.
CHALLENGES = sorted({(host, "/.well-known/acme-challenge/token") for host, _ in REQUESTS})


@lru_cache(64)
def table(ingress):
    """The Route of each request. Its Service is None if the Ingress names none."""
    return {request: _route(ingress, *request) for request in REQUESTS}


def _route(ingress, host, path):
    named = {route.host for route in ingress.routes}
    wildcard = "*." + host.partition(".")[2]
    chosen = next((each for each in (host, wildcard) if each in named), "")
    matches = [each for each in ingress.routes if each.host == chosen and _matches(each, path)]
    return max(matches, key=_precedence, default=Route(chosen, "", "", ingress.default))


def _matches(route, path):
    if route.type == "Exact":
        return path == route.path
    if route.type == "Prefix":
        prefix = _elements(route.path)
        return _elements(path)[: len(prefix)] == prefix
    return path.startswith(route.path.removesuffix("*"))


def _precedence(route):
    return len(_elements(route.path)), route.type == "Exact"


def _elements(path):
    return [element for element in path.split("/") if element]
