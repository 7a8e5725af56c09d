"""Keeps an Ingress from naming an address or a certificate of an Ingress in another namespace.

An Ingress that already serves with it may go on, so that an upgrade takes nothing down.
"""

from aiogce.refs import Ref
from glbc.model.diagnostics import Diagnostic, annotation_field, quote
from glbc.model.inputs import annotations
from glbc.model.lint import address_field
from glbc.model.live import Live
from glbc.model.live.cloud import Cloud
from glbc.model.records import Owner
from glbc.model.stack.holdings import rules_at
from kubeloop.api import Key


def on_address(live: Live, ingress: Key, named: Ref) -> Diagnostic | None:
    """Refuse another namespace's address: even a free port would get requests for its hosts."""
    owners = map(live.cloud.owners.get, (named, *rules_at(live.cloud, named)))
    serving = {owner.key for owner in owners if owner}
    holders = serving | {
        each.shared.key for each in live.shared.values() if each.names_address(named)
    }
    ours = {each for each in holders if each in live.claims.ingresses or not each.namespace}
    strangers = {each for each in ours if each.namespace != ingress.namespace or not each.namespace}
    if ingress in serving or not strangers - {ingress}:
        return None
    user = (
        "an Ingress in another namespace"
        if min(strangers - {ingress}).namespace
        else "a shared class"
    )
    message = f"{named} is in use by {user}; name another address"
    kind = Owner.of_frontend(ingress).kind
    return Diagnostic("AddressInUse", kind, ingress, address_field(named, ingress), message)


def on_certificate(cloud: Cloud, ingress: Key, named: Ref) -> Diagnostic | None:
    """Refuse another namespace's certificate. With no description, its proxy names its owner."""
    owners = [*filter(None, map(cloud.owners.get, (named, *cloud.users.get(named, ()))))]
    uploaders = (each.key for each in owners if cloud.ownership.names(each, named))
    strangers = (each for each in uploaders if each.namespace != ingress.namespace)
    if any(each.key == ingress for each in owners) or not any(strangers):
        return None
    message = (
        f"{quote(named.name)} was uploaded from a Secret of another namespace, so it is not "
        "served; name a certificate of your own"
    )
    place = annotation_field(annotations.PRE_SHARED)
    return Diagnostic("InvalidCertificate", "Ingress", ingress, place, message)
