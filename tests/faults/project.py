"""Reads a project as an operator would: what is each resource for, and what is somebody else's."""

import json
import re
from datetime import UTC, datetime
from typing import NamedTuple

from fakegce import self_signed
from fakegce.links import parse
from tests.faults.manifests import (
    ALL_INGRESSES,
    ALL_SERVICES,
    ARMOR,
    DENYING,
    GLOBAL,
    INTERNAL,
    PRE_SHARED,
    REGIONAL,
    is_own,
)

BACKEND_KINDS = ("backendServices", "healthChecks", "networkEndpointGroups")
TCP_CHECK = {"type": "TCP", "tcpHealthCheck": {"port": 80}}


class Backend(NamedTuple):
    service: str | None  # None for the 404 backend
    type: str | None  # None for an endpoint group, which all classes of a set share
    node_port: int | None
    own: bool  # It is for glbc's own classes.


def kind_of(path):
    return path.split("/")[-2]


def name_of(path):
    return path.rpartition("/")[2]


def groups_in(backend_service):
    """The paths of its endpoint groups."""
    links = (each["group"] for each in backend_service.get("backends", ()))
    return [link[link.index("zones/") :] for link in links if "/networkEndpointGroups/" in link]


def is_separate(path):
    """Whether a group is one of those that gce* backends move to beside GKE's NEG controller."""
    return name_of(path).startswith("glbc1-")


def is_usual(path):
    """Whether a group has the name that GKE's NEG controller would give it."""
    return "/networkEndpointGroups/k8s1-" in path


def has_successor(path, paths):
    """Whether a group's Service port has separate groups too. Names end in the same hash."""
    return is_usual(path) and any(is_separate(each) and each[-8:] == path[-8:] for each in paths)


def ingress_of(resource):
    return _mentioned(ALL_INGRESSES, resource)


def backend_of(resource):
    ref = parse(resource["selfLink"])
    cls = GLOBAL if ref.scope == "global" else REGIONAL if "-e-" in ref.name else INTERNAL
    return Backend(
        _mentioned(ALL_SERVICES, resource),
        None if ref.kind == "networkEndpointGroups" else cls,
        node_port_in(ref.name),
        is_own(ref.name),
    )


def node_port_in(text):
    found = re.search(r"k8s-be-(\d+)", text)
    return int(found[1]) if found else None


def backends_in(url_map):
    return set(re.findall(r'https://[^"]*/backendServices/[^"]*', json.dumps(url_map)))


def is_good(certificate, host):
    """Whether a browser would take a certificate for a host, were it to trust the issuer."""
    if not certificate or datetime.fromisoformat(certificate["expireTime"]) < datetime.now(UTC):
        return False
    names = certificate["subjectAlternativeNames"]
    return host in names or "*." + host.partition(".")[2] in names


def is_claimed(backend, ingress, service):
    """Whether these versions of an Ingress and of the backend's Service call for the backend."""
    return bool(
        ingress
        and service
        and ingress.ours
        and backend.service in ingress.services
        and backend.own == ingress.own
        and backend.type in (None, ingress.type)
        and backend.node_port == service.instance_group_port(ingress.cls)
    )


def _mentioned(names, resource):
    text = resource.get("description", "").replace('"service-name":"', "/")
    return next((name for name in names if f"/{name}" in text), None)


def policy(action):
    everyone = {"versionedExpr": "SRC_IPS_V1", "config": {"srcIpRanges": ["*"]}}
    return {"rules": [{"priority": 2**31 - 1, "action": action, "match": everyone}]}


def foreign_resources(cloud, identity):
    """What users provide, and look-alikes of what the controller builds."""
    certificate, key = self_signed("uploaded.example.com")
    pem = {"certificate": certificate, "privateKey": key}
    stamp = {"v": 1, "cluster": "another", "mode": "gce", "for": "default/gone", "port": 80}
    theirs = {
        "kubernetes.io/service-name": "default/gone",
        "kubernetes.io/service-port": "&ServiceBackendPort{Name:,Number:80,}",
    }
    lookalike = f"{identity.backend_prefix}default-gone-80-12345678"
    return {
        f"global/securityPolicies/{ARMOR}": policy("allow"),
        f"global/securityPolicies/{DENYING}": policy("deny(403)"),
        f"global/sslCertificates/{PRE_SHARED}": pem,
        f"regions/{cloud.region}/sslCertificates/{PRE_SHARED}": pem,
        f"global/healthChecks/{lookalike}": TCP_CHECK,
        "global/healthChecks/k8s1-0123abcd-default-gone-80-12345678": TCP_CHECK
        | {"description": json.dumps({"glbc": stamp})},
        f"global/backendServices/{lookalike}": {"description": json.dumps(theirs)},
    }
