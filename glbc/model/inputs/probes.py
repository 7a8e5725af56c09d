"""Finds the readiness probes that a load balancer's health check can follow."""

from collections.abc import Iterable
from typing import NamedTuple

from glbc.model.inputs.objects import Container, Pod

# The probe in force is kept in the health check's description, which holds 2,048 characters.
_LONGEST = 512


class Probe(NamedTuple):
    path: str
    host: str
    period: int
    timeout: int
    port: int = 0  # 0 for the serving port
    scheme: str = ""  # set only when `port` is


def find_probes(
    pods: Iterable[Pod], target: int | str, protocol: str, any_port: bool
) -> tuple[Probe | None, ...]:
    """The pods' distinct probes, the oldest pod's first. None stands for a pod without one."""
    templates = dict.fromkeys(
        pod.containers for pod in sorted(pods, key=lambda pod: (pod.created, pod.key))
    )
    return tuple(dict.fromkeys(find_probe(each, target, protocol, any_port) for each in templates))


def find_probe(
    containers: tuple[Container, ...], target: int | str, protocol: str, any_port: bool
) -> Probe | None:
    named = {name: number for each in containers for name, number in each.ports}
    serving = named.get(target) if isinstance(target, str) else target
    elsewhere = None
    for container in containers:
        get = container.probe
        if not get or not serving or len(ascii(get.path + get.host)) > _LONGEST:
            continue
        port = dict(container.ports).get(get.port) if isinstance(get.port, str) else get.port
        probe = Probe(get.path, get.host, get.period, get.timeout)
        if port == serving:
            if (get.scheme == "HTTP") == (protocol == "HTTP"):
                return probe
        elif port and any_port and not elsewhere:
            # A sidecar's probe says nothing about the container that serves.
            declared = (number for _, number in container.ports)
            if len(containers) == 1 or serving in declared:
                elsewhere = probe._replace(port=port, scheme=get.scheme)
    return elsewhere
