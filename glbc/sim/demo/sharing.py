"""Where requests to a shared class should land.

It follows the documented rules and not the controller's code, so that the two can disagree.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from fakekube import Json
from glbc.model.inputs.load_balancer_config import LoadBalancerSpec
from glbc.model.inputs.objects import Ingress, Path
from glbc.sim.demo import visits
from glbc.sim.demo.visits import OTHER_HOST, Visit
from kubeloop.api import Key

_DEFAULT = "Default"  # in place of a path type, for a default backend


class _Route(NamedTuple):
    ingress: Ingress
    rule: Path

    @property
    def namespace(self) -> str:
        return self.ingress.key.namespace


class Sharing:
    def __init__(self, spec: LoadBalancerSpec | None, labels: Mapping[str, Json]) -> None:
        """With no `spec`, the class is frozen. `labels` are those of each namespace."""
        self._spec = spec
        self._labels = labels
        self._hosts: defaultdict[str, list[_Route]] = defaultdict(list)

    def refuses(self, ingress: Ingress) -> bool:
        """Whether the class would refuse any of a newcomer's routes."""
        return not all(map(self._accepts, _routes(ingress)))

    def admit(self, ingress: Ingress, unchecked: bool = False) -> None:
        for route in [each for each in _routes(ingress) if unchecked or self._accepts(each)]:
            self._hosts[route.rule.host].append(route)

    def visits(self, ingress: Ingress) -> list[Visit]:
        """A request for each path, admitted or not; with TLS, one more over plain HTTP."""
        places = dict.fromkeys(visits.place(each.rule) for each in _routes(ingress))
        found = [self.visit(ingress, *each) for each in places]
        secure = next((e for e in found if e.secrets and e.owner == ingress.key), None)
        if secure and ingress.secrets and visits.allows_http(ingress):
            found.insert(0, self.visit(ingress, secure.host, secure.path, plain=True))
        return found

    def visit(
        self, ingress: Ingress, host: str = OTHER_HOST, path: str = "/", plain: bool = False
    ) -> Visit:
        routes = self._answering(host)
        secrets = tuple(dict.fromkeys(key for each in routes for key in _secrets(each, host)))
        scheme = "https" if secrets and not plain else "http"
        rule = visits.best_rule([e.rule for e in routes if e.rule.type != _DEFAULT], path)
        chosen = [e for e in routes if e.rule is rule or (not rule and e.rule.type == _DEFAULT)]
        if not chosen:
            return Visit(scheme, host, path, ingress.key, None, secrets)
        return Visit(scheme, host, path, chosen[0].ingress.key, chosen[0].rule.backend, secrets)

    def _answering(self, host: str) -> list[_Route]:
        routes = next(filter(None, map(self._hosts.get, visits.host_patterns(host))), [])
        granted = self._grant(host)
        return [each for each in routes if granted is None or each.namespace in granted]

    def _grant(self, host: str) -> frozenset[str] | None:
        grants = self._spec.grants if self._spec else {}
        wider = (f"*{host[at:]}" for at, char in enumerate(host) if char == ".")
        return next((grants[each] for each in (host, *wider) if each in grants), None)

    def _accepts(self, route: _Route) -> bool:
        spec, host, namespace = self._spec, route.rule.host, route.namespace
        if spec is None:
            return False
        if spec.namespaceSelector and not spec.namespaceSelector.matches(self._labels[namespace]):
            return False
        rivals = self._hosts[host]
        owners = frozenset(spec.catchAllNamespaces) if host == "*" else self._grant(host)
        if owners is None:
            owners = frozenset(() if "*" in host else [(*rivals, route)[0].namespace])
        return namespace in owners and not any(_blocks(each, route) for each in rivals)


def visits_alone(ingress: Ingress) -> list[Visit]:
    """The requests for a member, were it the only one and granted all that it asks for."""
    sharing = Sharing(None, {})
    sharing.admit(ingress, unchecked=True)
    return sharing.visits(ingress)


def _routes(ingress: Ingress) -> Iterator[_Route]:
    for rule in visits.servable(map(_as_prefix, ingress.paths)):
        yield _Route(ingress, rule)
    if default := ingress.default_backend:
        for host in ingress.hosts or ["*"]:
            yield _Route(ingress, Path(host, "", _DEFAULT, default, default.field))


def _as_prefix(rule: Path) -> Path:
    if rule.type != "ImplementationSpecific":
        return rule
    path = rule.path[:-1] if rule.path.endswith("/*") else rule.path
    return rule._replace(type="Prefix", path=path or "/")


def _blocks(older: _Route, newer: _Route) -> bool:
    """Whether the paths are equal, or the newer lies under one of another namespace."""
    old, new = older.rule, newer.rule
    if old.type != "Prefix":
        return (old.type, old.path) == (new.type, new.path)
    if new.type == "Prefix" and old.path.rstrip("/") == new.path.rstrip("/"):
        return True
    return older.namespace != newer.namespace and old.path != "/" and visits.matches(old, new.path)


def _secrets(route: _Route, host: str) -> Iterator[Key]:
    """A rule with no host has no name to choose a certificate by, so it is tried over HTTP."""
    ingress, names = route.ingress, {route.rule.host, *visits.host_patterns(host)[:2]}
    for name, listed in zip(ingress.secrets, ingress.tls_hosts, strict=True):
        if route.rule.host != "*" and (not listed or names.intersection(listed)):
            yield Key(route.namespace, name)
