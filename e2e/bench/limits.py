"""The least time that the cloud and the default write budget allow, whatever the controller."""

from e2e.bench.rig import ZONES
from glbc.settings import parse_settings

# The resources of one step do not depend on each other.
_STEPS = (
    ("healthChecks", "networkEndpointGroups", "addresses"),
    ("backendServices",),
    ("urlMaps",),
    ("targetHttpProxies",),
    ("forwardingRules",),
)


def chain(latency):
    """Five dependent operations."""
    return sum(max(latency.of(kind, "insert") for kind in step) for step in _STEPS)


def limit(latency, fleet, pods=1):
    """The chain or, if that is longer, the time until the budget admits the last write."""
    backends = sum(site.backends for site in fleet)
    # The 404 backend adds a backend's writes, and the firewall rule one more.
    global_writes = 4 * len(fleet) + 2 * (backends + 1) + 1
    regional_writes = backends * (ZONES + min(pods, ZONES))
    minutes = (max(global_writes, regional_writes) - 1) // parse_settings([]).write_budget
    return max(chain(latency), 60.0 * minutes)
