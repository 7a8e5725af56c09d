"""Keeps an Ingress from naming an address or a certificate that another namespace's has.

One that already serves with it goes on, so that an upgrade takes nothing down.
"""

from aiogce.refs import Ref
from glbc.model.diagnostics import Diagnostic, annotation_field, quote
from glbc.model.inputs import annotations
from glbc.model.kinds import FORWARDING_RULES
from glbc.state.inventory import Inventory
from glbc.state.members import Members
from kubeloop.api import Key


def on_address(
    inventory: Inventory, members: Members, ingress: Key, named: Ref
) -> Diagnostic | None:
    """Even a free port of it would take requests that are meant for the other's hosts."""
    ip, rules = (inventory.get(named) or {}).get("address"), inventory.of_kind(FORWARDING_RULES)
    users = (ref for ref, rule in rules.items() if ip and rule.get("IPAddress") == ip)
    holders = {inventory.owners[ref].key for ref in (named, *users) if ref in inventory.owners}
    strangers = (
        each for each in holders if each.namespace != ingress.namespace and each in members
    )
    if ingress in holders or not any(strangers):
        return None
    name = annotations.REGIONAL_IP if named.location else annotations.GLOBAL_IP
    message = f"{named} is in use by an Ingress in another namespace; name another address"
    return Diagnostic("AddressInUse", "Ingress", ingress, annotation_field(name), message)


def on_certificate(inventory: Inventory, ingress: Key, named: Ref) -> Diagnostic | None:
    """One that ingress-gce uploaded has no description, but the proxy that has it does."""
    owners = [*filter(None, map(inventory.owners.get, (named, *inventory.users.get(named, ()))))]
    uploaders = (each.key for each in owners if inventory.ownership.names(each, named))
    strangers = (each for each in uploaders if each.namespace != ingress.namespace)
    if any(each.key == ingress for each in owners) or not any(strangers):
        return None
    message = (
        f"{quote(named.name)} was uploaded from a Secret of another namespace, so it is not "
        "served; name a certificate of your own"
    )
    place = annotation_field(annotations.PRE_SHARED)
    return Diagnostic("InvalidCertificate", "Ingress", ingress, place, message)
