"""Chooses whose endpoint groups a backend uses, and says which groups to leave to GKE."""

import json
import shlex
from typing import NamedTuple

from aiogce.refs import Ref
from glbc.model.diagnostics import BadInput, Diagnostic, annotation_field
from glbc.model.identity import Identity
from glbc.model.inputs import annotations
from glbc.model.inputs.objects import Service, ServicePort
from glbc.model.kinds import ENDPOINT_GROUPS
from glbc.model.site import Site


class GroupSetup(NamedTuple):
    """What the cluster allows glbc to do with endpoint groups."""

    neg_controller: bool = False  # ingress-gce's runs, so the groups with its names are its own
    hidden_vms: bool = False  # as on Autopilot, where only GKE can attach an endpoint
    built: frozenset[str] = frozenset()  # the names of one Service's groups that glbc made
    ordinary_vms: bool = False  # Some Nodes are not Autopilot's.


def own_group_name(
    identity: Identity, service: Service, port: int, setup: GroupSetup
) -> str | None:
    """The name of the groups that glbc is to fill. None if the backend must use GKE's.

    A backend that has groups of glbc's keeps them, so it moves at most once.
    """
    key = service.key
    usual, apart = identity.endpoint_group(key, port), identity.separate_group(key, port)
    if apart in setup.built:
        return apart
    # Where only some VMs are hidden, a Service opts for GKE's groups by exposing the port.
    gke_fills = identity.alongside or setup.neg_controller
    if setup.hidden_vms and (not setup.ordinary_vms or (gke_fills and _exposes(service, port))):
        return usual if usual in setup.built else None
    return apart if setup.neg_controller else usual


def _exposes(service: Service, port: int) -> bool:
    try:
        return port in annotations.neg_request(service).exposed
    except BadInput:
        return False


def standalone_of_gke(service: Service, port: ServicePort, site: Site) -> tuple[Ref, ...]:
    """The groups that `neg-status` lists for a port. Anyone may have written that annotation."""
    status = annotations.neg_status(service)
    name = status.network_endpoint_groups.get(str(port.number))
    zones = (zone for zone in sorted({*status.zones}) if zone.startswith(f"{site.region}-"))
    return tuple(site.zonal(zone, ENDPOINT_GROUPS.name, name) for zone in zones) if name else ()


def not_exposed(service: Service, port: ServicePort) -> Diagnostic | None:
    """Gives the patch, if the Service does not ask GKE for the port's groups. Raises BadInput."""
    if port.number in annotations.neg_request(service).exposed:
        return None
    value = json.loads(service.annotations.get(annotations.NEG, "{}"))
    value["exposed_ports"] = (value.get("exposed_ports") or {}) | {str(port.number): {}}
    words = ["kubectl", "-n", service.key.namespace, "annotate", "--overwrite", "service"]
    command = shlex.join([*words, service.key.name, f"{annotations.NEG}={json.dumps(value)}"])
    message = (
        f"on Autopilot only GKE can fill endpoint groups, and port {port.number} asks it for none, "
        f"so new routes to it are refused; run: {command}"
    )
    field = annotation_field(annotations.NEG)
    return Diagnostic("PortNotExposed", "Service", service.key, field, message)


def is_filled_by_gke(ref: Ref, service: Service | None) -> bool:
    """Given that GKE's NEG controller runs, whether it keeps a group's endpoints current."""
    names = annotations.neg_status(service).network_endpoint_groups.values() if service else ()
    return ref.name in names
