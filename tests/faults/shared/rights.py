"""Who may have which host, by the rules of shared classes and by what requests have shown."""

from tests.faults.shared.manifests import (
    CLASSES,
    HOSTLESS,
    INGRESSES,
    NO_CLASS,
    RESIDENTS,
    WILDCARD,
    namespace_of,
)

EVER = float("-1e9")
# How long an edit of a class may take to reach requests, when nothing is in the way.
LAG = 60
# A host stays with its namespace for an hour after its last Ingress goes.
HOLD = 3600


def rules_for(host):
    """The host rules that may take a name's requests, narrowest first."""
    return [host, *[WILDCARD] * host.endswith(WILDCARD[1:]), HOSTLESS]


class Rights:
    """A host with no grant is held by the namespace that was last seen to answer for it."""

    def __init__(self, asked, troubles, clock):
        self._asked, self._troubles, self._clock = asked, troubles, clock
        self.holders = {each: {} for each in CLASSES}
        # For each class: from when on its config may still show, and when it last admitted routes.
        self._since = dict.fromkeys(CLASSES, EVER)
        self._open_until = dict.fromkeys(CLASSES, EVER)

    def update(self):
        troubles, now = self._troubles, self._clock()
        for cls, holders in self.holders.items():
            self._since[cls] = troubles.horizon(troubles.all + self._frozen(cls), LAG)
            recent = self._asked.since(troubles.horizon(troubles.all, LAG), cls)
            if any(each and not each.broken for each in recent):
                self._open_until[cls] = now
            gone = any(each and each.broken == NO_CLASS for each in recent)
            if gone and not self._has_members(cls):
                holders.clear()
            for host, namespace in list(holders.items()):
                asks = self.asks(cls, namespace, host, now - HOLD + LAG)
                if not (asks and self.is_undisturbed(cls, namespace, host)):
                    del holders[host]

    def note_answer(self, cls, namespace, host):
        wider = any(
            self.asks(cls, namespace, rule) and self._may_have(cls, namespace, rule, EVER)
            for rule in rules_for(host)[1:]
        )
        if self.is_undisturbed(cls, namespace, host) and not wider:
            self.holders[cls].setdefault(host, namespace)

    def may_answer(self, cls, namespace, host):
        """Whether the namespace asked for a rule that takes the name, and may have both."""
        return not self.is_anothers(cls, namespace, host) and any(
            self.asks(cls, namespace, rule, until=self._open_until[cls])
            and self._may_have(cls, namespace, rule, self._since[cls])
            for rule in rules_for(host)
        )

    def is_anothers(self, cls, namespace, host):
        held = self.holders[cls].get(host, namespace) != namespace
        grants = (each.grant(host) for each in self._configs(cls, self._since[cls]))
        return held or all(each is not None and namespace not in each for each in grants)

    def is_undisturbed(self, cls, namespace, host, since=None, granted=False):
        """Whether the namespace has been let in all along, and the host has had no grant.

        With `granted`, the host must have been granted to the namespace all along instead.
        """
        since = self._since[cls] if since is None else min(since, self._since[cls])
        labelled = all(self._asked.since(since, namespace))
        return all(
            (labelled or not each.selective)
            and (namespace in (each.grant(host) or ()) if granted else each.grant(host) is None)
            for each in self._configs(cls, since)
        )

    def asks(self, cls, namespace, rule, since=EVER, until=float("inf")):
        return any(rule in each.hosts for _, each in self.versions(cls, namespace, since, until))

    def versions(self, cls, namespace, since=EVER, until=float("inf")):
        """The namespace's Ingresses of the class in that time, each with its name."""
        for name in (*INGRESSES, *RESIDENTS):
            if namespace_of(name) == namespace:
                found = self._asked.since(since, name)
                for began, each in zip(self._asked.times(name)[-len(found) :], found, strict=True):
                    if each and each.cls == cls and began <= until:
                        yield name, each

    def have_shared_a_grant(self, one, other):
        configs = (each for cls in CLASSES for each in self._configs(cls, EVER))
        groups = (names for c in configs for names in (c.catch_all, *dict(c.grants).values()))
        return any(one in names and other in names for names in groups)

    def _may_have(self, cls, namespace, rule, since):
        labelled = any(self._asked.since(since, namespace))
        return any(
            (labelled or not each.selective)
            and (rule != WILDCARD if each.grant(rule) is None else namespace in each.grant(rule))
            for each in self._configs(cls, since)
        )

    def _configs(self, cls, since):
        return [each for each in self._asked.since(since, cls) if each and not each.broken]

    def _has_members(self, cls):
        """Whether some Ingress was a member before the class went, and still is."""
        versions = (self._asked.since(self._since[cls], name) for name in RESIDENTS)
        return any(all(each and each.cls == cls for each in found) for found in versions)

    def _frozen(self, cls):
        """The spans in which the class could not act on an earlier edit."""
        times = [*self._asked.times(cls), float("inf")]
        spans = zip(self._asked.since(EVER, cls), times, times[1:], strict=False)
        return [(began, ended) for each, began, ended in spans if each and each.broken]
