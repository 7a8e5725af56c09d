"""Quotas on resources, and limits on the rate of calls."""

from collections import Counter

from fakegce import errors
from fakegce.errors import Json
from fakegce.links import Ref
from fakegce.store import Store

_METRICS = {
    "addresses": "STATIC_ADDRESSES",
    "backendServices": "BACKEND_SERVICES",
    "firewalls": "FIREWALLS",
    "forwardingRules": "FORWARDING_RULES",
    "healthChecks": "HEALTH_CHECKS",
    "instanceGroups": "INSTANCE_GROUPS",
    "networkEndpointGroups": "NETWORK_ENDPOINT_GROUPS",
    "sslCertificates": "SSL_CERTIFICATES",
    "targetHttpProxies": "TARGET_HTTP_PROXIES",
    "targetHttpsProxies": "TARGET_HTTPS_PROXIES",
    "urlMaps": "URL_MAPS",
}
_FILTER_UNIT = 10_000


class Limits:
    """Each limit applies once globally and once to each region."""

    def __init__(self, store: Store, scopes: tuple[str, ...]) -> None:
        self.quotas = dict.fromkeys(_METRICS.values(), 10_000)
        self.reads_per_minute = 8000
        self.writes_per_minute = 2000
        self.concurrent_operations = 500
        self.filter_units_per_minute = 75
        self.other_operations = 0
        """How many more operations each scope's history holds, for a filter to discard."""
        self._store = store
        self._scopes = scopes
        self._minute = 0.0
        self._spent: Counter[tuple[str, str, bool]] = Counter()
        self._discarded: Counter[tuple[str, str]] = Counter()

    def charge(self, ref: Ref, write: bool) -> None:
        """Count a call against this minute's allowance."""
        if (minute := self._store.now // 60) != self._minute:
            self._minute = minute
            self._spent.clear()
            self._discarded.clear()
        bucket = ref.project, ref.region, write
        if self._spent[bucket] >= (self.writes_per_minute if write else self.reads_per_minute):
            status = 429 if self._store.quirks.throttle_with_429 else 403
            raise errors.rate_limited("Write requests" if write else "Read requests", status)
        self._spent[bucket] += 1

    def charge_filter(self, ref: Ref, discarded: int) -> None:
        """Count what a filter discarded against this minute's allowance. It follows `charge`."""
        bucket, quirks = (ref.project, ref.region), self._store.quirks
        if self._discarded[bucket] >= self.filter_units_per_minute * _FILTER_UNIT:
            metric = "Filtered list cost overhead" + (" per region" if ref.region else "")
            raise errors.rate_limited(metric, 429 if quirks.throttle_with_429 else 403)
        if discarded > _FILTER_UNIT or quirks.small_discards_add_up:
            self._discarded[bucket] += discarded

    def check_room(self, ref: Ref) -> None:
        metric = _METRICS.get(ref.kind)
        if metric and self._usage(ref.project, ref.region, ref.kind) >= self.quotas[metric]:
            late = self._store.quirks.quota_in_operation
            raise errors.quota_exceeded(metric, self.quotas[metric], ref.region, late=late)

    def report(self, project: str, region: str) -> list[Json]:
        """The `quotas` field of a region, or with no region that of the project."""
        return [
            {
                "metric": metric,
                "limit": float(self.quotas[metric]),
                "usage": float(self._usage(project, region, kind)),
            }
            for kind, metric in _METRICS.items()
            if (kind != "firewalls" if region else not kind.endswith("Groups"))
        ]

    def _usage(self, project: str, region: str, kind: str) -> int:
        return sum(
            len(self._store.shelf(project, scope, kind))
            for scope in self._scopes
            if Ref(project, scope, kind, "").region == region
        )
