"""Keeps an Ingress from naming an address or a certificate of an Ingress in another namespace.

An Ingress that already serves with it may go on, so that an upgrade takes nothing down.
"""

from aiogce.refs import Ref
from glbc.model.diagnostics import Diagnostic, annotation_field, quote
from glbc.model.inputs import annotations
from glbc.model.lint import address_field
from glbc.model.live import Live
from glbc.model.live.cloud import Cloud
from glbc.model.ownership import is_given_away
from glbc.model.records import Owner, record_of
from glbc.model.stack.holdings import rules_at
from kubeloop.api import Key


def on_address(live: Live, asker: Key, named: Ref) -> Diagnostic | None:
    """Refuse another's address: even a free port would get requests for its hosts.

    `asker` is an Ingress or, with no namespace, a shared class.
    """
    holders = {key for ref in (named, *rules_at(live.cloud, named)) if (key := _holder(live, ref))}
    if asker in holders:
        return None
    if any(not each.namespace for each in holders) or (
        asker.namespace and live.is_class_address(named)
    ):
        user = "a shared class"
    elif any(each.namespace != asker.namespace for each in holders):
        user = "an Ingress in another namespace" if asker.namespace else f"Ingress {min(holders)}"
    else:
        return None
    message = f"{named} is in use by {user}; name another address"
    kind = Owner.of_frontend(asker).kind
    return Diagnostic("AddressInUse", kind, asker, address_field(named, asker), message)


def _holder(live: Live, ref: Ref) -> Key | None:
    """The live Ingress, or the shared class, that a resource belongs to under either identity."""
    if owner := live.cloud.owners.get(ref):
        return owner.key if owner.key in live.claims.ingresses or not owner.key.namespace else None
    resource, identity = live.cloud.get(ref), live.cloud.ownership.identity
    record = record_of(resource)
    if record.get("cluster") != identity.cluster or is_given_away(resource):
        return None
    key = Key.parse(str(record.get("for", "")))
    return key if key.name and (not key.namespace or live.ingress(key)) else None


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
