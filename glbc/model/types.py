"""The types of load balancer, one row each: scope, scheme, limits and abilities."""

from dataclasses import dataclass

# The scheme of the external types that run on Envoy, and of a classic one that a user migrated.
EXTERNAL_MANAGED = "EXTERNAL_MANAGED"
_EVERY_TYPES_KEYS = ("RSA-2048", "ECDSA secp256r1")


@dataclass(frozen=True, eq=False)
class LoadBalancerType:
    class_suffix: str  # follows `gce` or `glbc` in the name of its class
    scheme: str  # Several types may have the same one.
    regional: bool
    name: str = ""  # as a LoadBalancerConfig gives it, if a shared class can have this type
    internal: bool = False
    flag: str = ""  # the flag that turns the type off
    backend_mark: str = ""  # in its backends' names, where two types share a scope
    feature: str = ""  # ingress-gce's name for the type in a backend service's description

    most_hosts: int = 1000
    most_map_bytes: int = 2**20
    most_certificates: int = 15
    keys: tuple[str, ...] = (*_EVERY_TYPES_KEYS, "RSA-3072", "RSA-4096", "ECDSA secp384r1")

    cdn: bool = False
    iap: bool = False
    cloud_armor: bool = False
    custom_headers: bool = False  # on its backend services
    host_regexes: bool = False


GLOBAL_CLASSIC = LoadBalancerType(
    "",
    "EXTERNAL",
    regional=False,
    flag="--enable-ingress-global-external",
    most_map_bytes=2**16,
    keys=_EVERY_TYPES_KEYS,
    cdn=True,
    iap=True,
    cloud_armor=True,
    custom_headers=True,
)
REGIONAL_INTERNAL = LoadBalancerType(
    "-internal",
    "INTERNAL_MANAGED",
    regional=True,
    name="RegionalInternal",
    internal=True,
    feature="L7ILB",
    most_hosts=2000,
    iap=True,
    host_regexes=True,
)
REGIONAL_EXTERNAL = LoadBalancerType(
    "-regional-external",
    EXTERNAL_MANAGED,
    regional=True,
    name="RegionalExternal",
    flag="--enable-ingress-regional-external",
    backend_mark="e-",
    feature="L7XLBRegional",
    host_regexes=True,
)
GLOBAL_EXTERNAL = LoadBalancerType(
    "",
    EXTERNAL_MANAGED,
    regional=False,
    name="GlobalExternal",
    flag=GLOBAL_CLASSIC.flag,
    backend_mark="g-",
    cdn=True,
    iap=True,
    cloud_armor=True,
    custom_headers=True,
)
# The types of the `gce*` and `glbc*` classes, and those of a shared class.
TYPES = (GLOBAL_CLASSIC, REGIONAL_INTERNAL, REGIONAL_EXTERNAL)
SHARED_TYPES = {e.name: e for e in (GLOBAL_EXTERNAL, REGIONAL_EXTERNAL, REGIONAL_INTERNAL)}
