"""Finds the objects that glbc serves but ingress-gce would not, after a rollback to it."""

import json
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from aiogce.refs import Json, Ref
from glbc.model.diagnostics import BadInput
from glbc.model.identity import Identity
from glbc.model.inputs import annotations
from glbc.model.inputs.objects import Service
from glbc.model.inputs.options import Options
from glbc.model.member import Backend
from glbc.model.resources.health_check import read_check
from glbc.model.site import Site
from glbc.model.translate import translate
from glbc.state.cluster import Cluster
from glbc.state.view import ClusterView
from kubeloop.api import Key


@dataclass(frozen=True)
class Stranded:
    """An object that needs a change before a rollback."""

    kind: str
    name: str
    reason: str
    # These three are empty if no annotation fixes the object. `reason` then gives the fix.
    annotation: str = ""
    value: str = ""
    command: str = ""


def stranded(
    cluster: Cluster, identity: Identity, site: Site, options: Options, checks: Mapping[Ref, Json]
) -> list[Stranded]:
    """`checks` are the health checks as glbc leaves them."""
    view = ClusterView(cluster)
    found = []
    backends: dict[Key, list[Backend]] = {}
    for key, ingress in sorted(cluster.ingresses.items()):
        if (member := translate(ingress, identity, site, options, view)) is None:
            continue
        if member.claim.by_class_name:
            reason = "ingress-gce ignores spec.ingressClassName"
            found.append(_fix("Ingress", key, reason, annotations.CLASS, member.claim.class_name))
        for backend in member.backends.values():
            backends.setdefault(backend.key, []).append(backend)
    for key in sorted(backends.keys() - options.default_backends):
        found += _of_service(cluster.services[key], backends[key])
        found += dict.fromkeys(_probed_elsewhere(backends[key], checks))
    return found


def _probed_elsewhere(backends: list[Backend], checks: Mapping[Ref, Json]) -> Iterator[Stranded]:
    """Find health checks on a probe's own port, which ingress-gce moves to the serving port."""
    for backend in backends:
        resource = backend.health_check
        if not (resource and backend.port and resource.ref in checks):
            continue
        check = read_check(checks[resource.ref])
        if check["port"] and not (resource.node_port or "port" in resource.config):
            fields = {name: check[name] for name in ("type", "port", "requestPath")}
            reason = (
                f"ingress-gce would move the health check of port {backend.port.number} from the "
                f"probe's port to the serving port; give that port a BackendConfig with "
                f"healthCheck: {json.dumps(fields)}"
            )
            yield Stranded("Service", str(backend.key), reason)


def _of_service(service: Service, backends: list[Backend]) -> Iterator[Stranded]:
    try:
        request = annotations.neg_request(service)
    except BadInput:
        request = annotations.NegRequest()
    if not request.ingress and any(
        each.endpoint_groups and not each.alternative for each in backends
    ):
        value: dict[str, object] = {"ingress": True}
        if request.exposed:
            value["exposed_ports"] = {str(port): {} for port in request.exposed}
        reason = "ingress-gce builds endpoint groups only for a Service that asks for them"
        if any(request.exposed.values()):
            reason += " (the annotation cannot keep its custom group names)"
        yield _fix("Service", service.key, reason, annotations.NEG, json.dumps(value))

    # ingress-gce ignores appProtocol, so look for a port whose protocol depends on that field.
    try:
        read = {
            port.name: annotations.app_protocol(service, port).protocol for port in service.ports
        }
        differs = any(
            annotations.app_protocol(service, each.port._replace(app_protocol="")).protocol
            != read[each.port.name]
            for each in backends
            if each.port
        )
    except BadInput:
        return
    if differs:
        present = (name for name in annotations.APP_PROTOCOLS if name in service.annotations)
        name = next(present, annotations.APP_PROTOCOLS[-1])
        yield _fix(
            "Service", service.key, "ingress-gce ignores appProtocol", name, json.dumps(read)
        )


def _fix(kind: str, key: Key, reason: str, annotation: str, value: str) -> Stranded:
    words = ["kubectl", "-n", key.namespace, "annotate", "--overwrite", kind.lower(), key.name]
    command = shlex.join([*words, f"{annotation}={value}"])
    return Stranded(kind, str(key), reason, annotation, value, command)
