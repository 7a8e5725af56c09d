"""The requests that try out an Ingress, and where Kubernetes says that each should land."""

from collections.abc import Iterator
from dataclasses import dataclass

from glbc.model import routes
from glbc.model.diagnostics import BadInput
from glbc.model.inputs import annotations
from glbc.model.inputs.objects import Ingress, Path, PortRef
from glbc.model.inputs.spelling import parse_bool

_OTHER_HOST = "other.invalid"


@dataclass(frozen=True)
class Visit:
    scheme: str
    host: str
    path: str
    backend: PortRef | None
    """None for the 404 backend."""

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.host}{self.path}"


def visits(ingress: Ingress) -> list[Visit]:
    """A request for each path and one that matches none; with TLS, one more over plain HTTP."""
    paths = list(_servable(ingress))
    places = [
        (_OTHER_HOST if each.host == "*" else each.host.replace("*", "any"), _stem(each))
        for each in paths
    ]
    places = list(dict.fromkeys([*places, (_OTHER_HOST, "/")]))
    secure = ingress.secrets or ingress.annotations.get(annotations.PRE_SHARED)
    urls = [("https" if secure else "http", *place) for place in places]
    http = parse_bool(ingress.annotations.get(annotations.ALLOW_HTTP, "true"))
    if secure and http:
        urls.insert(0, ("http", *places[0]))
    return [Visit(*url, _backend(paths, *url[1:]) or ingress.default_backend) for url in urls]


def _servable(ingress: Ingress) -> Iterator[Path]:
    for path in ingress.paths:
        try:
            routes.patterns(path)
        except BadInput:
            continue  # The controller refuses this path with a Warning.
        yield path


def _stem(path: Path) -> str:
    return path.path.removesuffix("*") or "/"


def _backend(paths: list[Path], host: str, path: str) -> PortRef | None:
    """Prefer the most specific host, then an exact path, the longest prefix and the last rule."""
    for pattern in (host, "*." + host.partition(".")[2], "*"):
        if rules := [each for each in paths if each.host == pattern]:
            found = [each for each in reversed(rules) if _matches(each, path)]
            return max(found, key=_precedence).backend if found else None
    return None


def _precedence(rule: Path) -> tuple[bool, bool, int]:
    return rule.type == "Exact", not _is_prefix(rule), len(_stem(rule).rstrip("/"))


def _is_prefix(rule: Path) -> bool:
    return rule.type == "Prefix" or not rule.path or rule.path.endswith("*")


def _matches(rule: Path, path: str) -> bool:
    if rule.type == "Prefix":
        return f"{path}/".startswith(rule.path.rstrip("/") + "/")
    return path.startswith(_stem(rule)) if _is_prefix(rule) else path == rule.path
