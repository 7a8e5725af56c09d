"""The flags of `glbc run`, which take ingress-gce's names and Go's spellings."""

import argparse
import ipaddress
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

from glbc.errors import SetupError
from glbc.model.inputs.options import GKE_DEFAULT_BACKEND, OWN_DEFAULT_BACKEND, Options
from glbc.model.inputs.spelling import parse_bool
from glbc.model.types import GLOBAL_CLASSIC, GLOBAL_EXTERNAL, REGIONAL_EXTERNAL
from kubeloop.api import Key
from kubeloop.election import Timing

_UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_SPAN = rf"([0-9]{{1,9}}(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(sorted(_UNITS, key=len, reverse=True))})"

# ingress-gce's flags for what glbc always does, or has no need of.
IGNORED = (
    "enable-degraded-mode",
    "enable-delete-unused-frontends",
    "enable-finalizer-add",
    "enable-finalizer-remove",
    "enable-frontend-config",
    "enable-label-propagation",
    "enable-recalculate-uhc-on-backendconfig-removal",
    "enable-update-hc-description",
    "enable-v2-frontend-namer",
    "gke-cluster-name",
    "logtostderr",
    "num-ingress-workers",
    "num-neg-gc-workers",
    "v",
)
# ingress-gce's flags that glbc accepts only as true.
ALWAYS_ON = (
    "run-ingress-controller",
    "enable-neg-controller",
    "enable-ig-controller",
    "enable-negs-for-ingress",
)
# A flag whose name matches one of these patterns is accepted only as false, for the reason given.
REFUSED = {
    r"l4|psc": "glbc builds no L4 load balancers; keep ingress-gce and use --alongside",
    r"multi-project": "glbc serves one project; run a controller for each",
    r"multi-subnet": "glbc puts endpoint groups in the cluster's one subnet",
    r"dual-stack|ipv6": "glbc attaches IPv4 endpoints only",
    r"firewall-cr": "glbc writes no GCPFirewall objects; see --manage-firewall",
}


class RateLimit(NamedTuple):
    method: str  # "collection.method" in lower case
    per_second: float
    burst: int


@dataclass(frozen=True)
class Settings:
    options: Options
    alongside: bool
    kubeconfig: str | None
    apiserver_host: str | None
    in_cluster: bool
    config_file: str | None
    cluster_uid: str
    healthz_port: int
    log_level: str
    sync_period: float
    gc_period: float
    gc_grace: float
    requeue: float
    first_poll: float
    write_budget: int
    read_budget: int
    rate_limits: tuple[RateLimit, ...]
    max_group_size: int
    manage_firewall: bool
    readiness_gate: bool
    leader_elect: bool
    lease_namespace: str | None
    lease_name: str | None
    lease_timing: Timing
    # A previous leader's operations in Certificate Manager cannot be found, so it is listed again
    # this long after the start.
    relist_after_start: float = 30.0

    def identities(self) -> list["Settings"]:
        """The settings of each identity to serve. The default mode includes --alongside."""
        if self.alongside:
            return [self]
        given = self.options.default_backends
        options = replace(
            self.options,
            ingress_class="",
            siblings_class=self.options.ingress_class,
            default_backends=tuple(each for each in given if each != GKE_DEFAULT_BACKEND) or given,
        )
        own = replace(self, alongside=True, options=options, lease_namespace=None, lease_name=None)
        return [self, own]


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SetupError(f"{message} (see `{self.prog} --help`)")


def duration(text: str) -> float:
    if text != "0" and not re.fullmatch(f"(?:{_SPAN})+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 30s or 1h10m")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_SPAN, text))


def _period(text: str) -> float:
    if duration(text) < 0.01:
        raise argparse.ArgumentTypeError("must be at least 10ms")
    return duration(text)


def _boolean(text: str) -> bool:
    value = parse_bool(text)
    if value is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not true or false")
    return value


def _matching(pattern: str, example: str) -> Callable[[str], str]:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise argparse.ArgumentTypeError(f"{text!r} is not {example}")
        return text

    return check


def _number(low: int, high: int) -> Callable[[str], int]:
    def check(text: str) -> int:
        if not (re.fullmatch("[0-9]{1,9}", text) and low <= int(text) <= high):
            raise argparse.ArgumentTypeError(f"{text!r} is not a number from {low} to {high}")
        return int(text)

    return check


def _port_ranges(text: str) -> tuple[str, ...]:
    ranges = tuple(part.strip() for part in text.split(","))
    for each in ranges:
        low, dash, high = each.partition("-")
        _number(_number(1, 65535)(low), 65535)(high if dash else low)
    return ranges


def _networks(text: str) -> tuple[str, ...]:
    try:
        return tuple(str(ipaddress.IPv4Network(part.strip())) for part in text.split(",") if text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _rate_limit(text: str) -> RateLimit:
    found = re.fullmatch(r"\w+\.(\w+\.\w+),qps,([0-9]+\.?[0-9]*),([1-9][0-9]*)", text)
    if not (found and float(found[2])):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form ga.Addresses.Get,qps,1.5,5")
    return RateLimit(found[1].lower(), float(found[2]), int(found[3]))


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `run`. The reports take them too, so that they see what `run` would."""
    path = _matching("/.*", "a path that starts with /")
    group: Any = None

    def flag(names: str, kind: Callable[[str], object], default: str | None, help: str) -> None:
        more: dict[str, Any] = {"metavar": "VALUE"}
        if kind is _boolean:
            more = {"nargs": "?", "const": True, "metavar": "BOOL"}
        elif kind in (duration, _period):
            more = {"metavar": "DURATION"}
        elif kind is _rate_limit:
            more["action"] = "append"
        shown = f"{help} (default: {default})" if default else help
        spellings = [f"--{name}" for name in names.split()]
        group.add_argument(*spellings, type=kind, default=default, help=shown, **more)

    group = parser.add_argument_group("cluster and project")
    flag("kubeconfig", str, None, "a kubeconfig file; in a pod, its service account is used")
    flag("apiserver-host", str, None, "the API server's URL, in place of the kubeconfig's")
    flag("running-in-cluster", _boolean, "true", "if false, use $KUBECONFIG or ~/.kube/config")
    flag("config-file-path", str, None, "a gce.conf; what it omits is found out on GCE")
    uid = _matching("([a-z0-9]([-a-z0-9]{0,50}[a-z0-9])?)?", "up to 52 of a-z, 0-9 and -")
    flag("cluster-uid", uid, "", "the UID in resource names, if there is no ingress-uid ConfigMap")

    group = parser.add_argument_group("what to serve")
    flag("alongside", _boolean, "false", "serve the glbc* classes alone, and never take over")
    flag("watch-namespace", str, "", "serve this namespace only")
    flag("ingress-class", str, "", "one more class name for the global load balancer")
    flag("enable-ingress-global-external", _boolean, "true", "serve the global class")
    flag("enable-ingress-regional-external", _boolean, "true", "serve the regional external class")
    service = _matching("[-a-z0-9]+/[-a-z0-9]+", "NAMESPACE/NAME")
    either = f"{GKE_DEFAULT_BACKEND}, else {OWN_DEFAULT_BACKEND.name} in $POD_NAMESPACE"
    either += f" or {OWN_DEFAULT_BACKEND.namespace}"
    flag("default-backend-service", service, None, f"the 404 Service (default: {either})")
    flag("default-backend-service-port", str, "http", "its port's name or number")
    flag("default-backend-health-check-path", path, "/healthz", "its health check's path")
    flag("health-check-path", path, "/", "the health check path where nothing else gives one")
    flag("enable-readiness-reflector", _boolean, "true", "open pods' readiness gates")
    flag("enable-traffic-scaling", _boolean, "false", "read the rate and capacity annotations")
    flag("enable-transparent-health-checks", _boolean, "false", "read that annotation")
    flag("enable-neg-preprovisioning", _boolean, "false", "read `zones` in the neg annotation")
    flag("max-ig-size", _number(1, 2000), "1000", "the most nodes in one instance group")

    group = parser.add_argument_group("firewall")
    flag("manage-firewall", _boolean, "true", "if false, someone else keeps the firewall rule")
    flag("disable-fw-enforcement", _boolean, "false", "the same as --manage-firewall=false")
    flag("node-port-ranges", _port_ranges, "30000-32767", "what to open for instance groups")
    flag("override-health-check-src-cidrs", _networks, "", "source ranges in place of Google's")

    group = parser.add_argument_group("timing and rates")
    flag("sync-period", _period, "10m", "drift is repaired within this time")
    flag("gc-period neg-gc-period", _period, "2m", "the longest time between GC passes")
    flag("gc-grace", duration, "60s", "how long a backend outlives its last live route")
    flag("provisioning-requeue", _period, "5s", "the fixed delay while the cloud is not ready")
    flag("switch-timeout", duration, "5m", "how long a moved route waits for a healthy endpoint")
    flag("gce-operation-poll-interval", _period, "200ms", "the first wait for an operation")
    flag("write-budget", _number(1, 10**6), "1000", "writes a minute, globally and per region")
    flag("read-budget", _number(1, 10**6), "4000", "reads a minute, globally and per region")
    flag("gce-ratelimit", _rate_limit, None, "limit one method: ga.Addresses.Get,qps,1.5,5")

    group = parser.add_argument_group("process")
    flag("healthz-port", _number(0, 65535), "8081", "serves /healthz, /readyz and /metrics")
    levels = _matching("debug|info|warning|error", "debug, info, warning or error")
    flag("log-level", levels, "info", "debug, info, warning or error")
    flag("leader-elect", _boolean, "true", "act only while holding the Leases")
    flag("lock-object-namespace", str, None, "the Leases' namespace (default: kube-system)")
    flag("lock-object-name", str, None, "the first Lease (default: ingress-gce-lock)")
    flag("leader-elect-lease-duration", _period, "15s", "how long others wait for a silent leader")
    flag("leader-elect-renew-deadline", _period, "10s", "a leader stops if it cannot renew in this")
    flag("leader-elect-retry-period", _period, "1s", "how often a standby tries")
    for name in (*IGNORED, *ALWAYS_ON):
        spellings = (f"--{name}", f"-{name}") if name == "v" else (f"--{name}",)
        parser.add_argument(*spellings, nargs="?", const="true", help=argparse.SUPPRESS)


def parse_flags(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    """Parse, giving the reason for any flag that asks for what glbc does not do."""
    flags, unknown = parser.parse_known_args(argv)
    for word in unknown:
        name, _, value = word.partition("=")
        reason = next((why for each, why in REFUSED.items() if re.search(each, name)), None)
        if not (reason and name.startswith("-")):
            parser.error(f"unknown argument {word}")
        if parse_bool(value) is not False:
            raise SetupError(f"{name} is not supported: {reason}")
    return flags


def settings_from(flags: argparse.Namespace) -> Settings:
    for name in ALWAYS_ON:
        if not parse_bool(getattr(flags, name.replace("-", "_")) or "true"):
            raise SetupError(f"--{name} cannot be off: one glbc process does all of the L7 work")
    timing = Timing(
        flags.leader_elect_lease_duration,
        flags.leader_elect_renew_deadline,
        flags.leader_elect_retry_period,
    )
    if not 2 * timing.retry < timing.renew_deadline < int(timing.lease):
        raise SetupError(
            "--leader-elect-renew-deadline must be over twice the retry period, "
            "and under the lease duration in whole seconds"
        )
    return Settings(
        options=_options(flags),
        alongside=flags.alongside,
        kubeconfig=flags.kubeconfig,
        apiserver_host=flags.apiserver_host,
        in_cluster=flags.running_in_cluster,
        config_file=flags.config_file_path,
        cluster_uid=flags.cluster_uid,
        healthz_port=flags.healthz_port,
        log_level=flags.log_level,
        sync_period=flags.sync_period,
        gc_period=flags.gc_period,
        gc_grace=flags.gc_grace,
        requeue=flags.provisioning_requeue,
        first_poll=flags.gce_operation_poll_interval,
        write_budget=flags.write_budget,
        read_budget=flags.read_budget,
        rate_limits=tuple(flags.gce_ratelimit or ()),
        max_group_size=flags.max_ig_size,
        manage_firewall=flags.manage_firewall and not flags.disable_fw_enforcement,
        readiness_gate=flags.enable_readiness_reflector,
        leader_elect=flags.leader_elect,
        lease_namespace=flags.lock_object_namespace,
        lease_name=flags.lock_object_name,
        lease_timing=timing,
    )


def _default_backends(flags: argparse.Namespace) -> tuple[Key, ...]:
    if flags.default_backend_service:
        return (Key.parse(flags.default_backend_service),)
    # The manifests put glbc's own 404 Service in the controller's namespace, whichever that is.
    namespace = os.environ.get("POD_NAMESPACE") or OWN_DEFAULT_BACKEND.namespace
    own = dict.fromkeys((Key(namespace, OWN_DEFAULT_BACKEND.name), OWN_DEFAULT_BACKEND))
    return (*own,) if flags.alongside else (GKE_DEFAULT_BACKEND, *own)


def _options(flags: argparse.Namespace) -> Options:
    defaults = Options()
    port = flags.default_backend_service_port
    enabled = {
        GLOBAL_CLASSIC: flags.enable_ingress_global_external,
        REGIONAL_EXTERNAL: flags.enable_ingress_regional_external,
    }
    enabled[GLOBAL_EXTERNAL] = enabled[GLOBAL_CLASSIC]
    return Options(
        namespace=flags.watch_namespace,
        ingress_class=flags.ingress_class,
        disabled=frozenset(lb_type for lb_type, on in enabled.items() if not on),
        default_backends=_default_backends(flags),
        default_backend_port=int(port) if port.isdecimal() else port,
        default_backend_check_path=flags.default_backend_health_check_path,
        health_check_path=flags.health_check_path,
        health_check_ranges=flags.override_health_check_src_cidrs or defaults.health_check_ranges,
        node_port_ranges=flags.node_port_ranges,
        traffic_scaling=flags.enable_traffic_scaling,
        transparent_checks=flags.enable_transparent_health_checks,
        neg_preprovisioning=flags.enable_neg_preprovisioning,
        switch_timeout=flags.switch_timeout,
    )


def parse_settings(argv: Sequence[str]) -> Settings:
    parser = Parser(prog="glbc run", description="Run the controller.", allow_abbrev=False)
    add_flags(parser)
    return settings_from(parse_flags(parser, argv))
