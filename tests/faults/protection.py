"""What protection the manifests ask of a Service, and what satisfies them."""

from typing import NamedTuple

from fakegce.links import parse
from tests.faults.manifests import (
    ALLOW_LIST,
    DENYING,
    GLOBAL,
    LOGIN,
    MISSPELT,
    OAUTH_SECRET,
    REGIONAL,
    BackendConfig,
)

KINDS = frozenset({"iap", "armor"})


class Protection(NamedTuple):
    iap: bool = False
    policy: str | None = None

    @classmethod
    def on(cls, backend_service):
        link = backend_service.get("securityPolicy")
        return cls(backend_service.get("iap", {}).get("enabled", False), link and parse(link).name)

    @classmethod
    def met_by(cls, answer):
        return cls(answer.iap, answer.security_policy)

    @property
    def kinds(self):
        return {kind for kind, on in (("iap", self.iap), ("armor", self.policy)) if on}

    def shared_with(self, other):
        return Protection(self.iap and other.iap, other.policy and self.policy)

    def satisfies(self, access_rule):
        """Whether it does the job of another controller's annotation."""
        return {None: True, LOGIN: self.iap, ALLOW_LIST: self.policy == DENYING}[access_rule]


class Demand(NamedTuple):
    """What one version of a Service and of the objects that it names come to."""

    config: BackendConfig | None  # None if it is missing
    stray: bool  # The annotation names the config for a port that the Service does not have.
    has_secret: bool

    @property
    def asked(self):
        return Protection(self.config.iap, self.config.armor) if self.config else Protection()

    @property
    def binding(self):
        """The kinds of protection without which even a route that serves must close."""
        return set() if self.stray else self.asked.kinds

    def is_sound(self, cls):
        """Whether the manifests hold no mistake, so that a backend can be just as they say."""
        usable = self.config and not self.stray and self.config.timeout != 0
        return bool(usable) and not self.impossible(cls)

    def impossible(self, cls):
        """The kinds of protection that are asked for in a way that cannot be applied."""
        config, found = self.config or BackendConfig(), set()
        if config.iap and (cls == REGIONAL or (config.oauth and not self.has_secret)):
            found.add("iap")
        if config.armor and (cls != GLOBAL or config.armor == MISSPELT):
            found.add("armor")
        return found

    def admits(self, held):
        """Whether a new route may open to a backend that has this protection."""
        if self.config is None:
            return bool(held.kinds)
        return held.iap >= self.asked.iap and self.asked.policy in (None, held.policy)

    def keeps(self, same_backend):
        """The kinds of protection that a route must not lose."""
        return KINDS if self.config is None or (self.stray and same_backend) else self.asked.kinds


def demands(asked, name, since=float("inf")):
    """Each Demand that a Service has made from a time on. None stands for no Service."""
    secrets = {bool(each) for each in asked.since(since, OAUTH_SECRET)}
    found = []
    for service in asked.since(since, name):
        if service is None:
            found.append(None)
            continue
        configs = asked.since(since, service.config) if service.config else [BackendConfig()]
        found += [Demand(each, service.stray, secret) for each in configs for secret in secrets]
    return found


def demand(asked, name):
    return demands(asked, name)[0]
