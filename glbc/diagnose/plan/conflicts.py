"""Finds mistakes that show only when several objects in a set of manifests are seen together."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher

from aiogce.refs import Ref
from glbc.model.diagnostics import Diagnostic, annotation_field, quote
from glbc.model.inputs import annotations
from glbc.model.inputs.objects import Pod, Service
from glbc.model.lint import address_field
from glbc.model.member import Member
from glbc.model.resources.groups import EndpointGroup
from kubeloop.api import Key


def shared_addresses(members: Mapping[Key, Member]) -> Iterator[Diagnostic]:
    """Two Ingresses may share an IP only on different ports and within one namespace."""
    holders: dict[Ref, dict[Key, set[int]]] = defaultdict(dict)
    for key, member in members.items():
        asked = member.frontend
        if (address := asked.address) is None:
            continue
        ports = {port for port, wanted in ((80, asked.allow_http), (443, asked.tls)) if wanted}
        for other, theirs in holders[address].items():
            if ports & theirs or other.namespace != key.namespace:
                part = f"port {min(ports & theirs)} of " if ports & theirs else ""
                message = (
                    f"Ingress {other} needs {part}address {quote(address.name)} too, and only one "
                    "can have it; give each Ingress an address of its own"
                )
                yield Diagnostic(
                    "AddressInUse", "Ingress", key, address_field(address, key), message
                )
                break
        holders[address][key] = ports


def shared_group_names(groups: list[EndpointGroup]) -> Iterator[Diagnostic]:
    holders: dict[str, Key] = {}
    for group in groups:
        key = group.record.owner.key
        if (first := holders.setdefault(group.ref.name, key)) != key:
            message = f"Service {first} names its group {quote(group.ref.name)} too; rename one"
            yield Diagnostic(
                "NameCollision", "Service", key, annotation_field(annotations.NEG), message
            )


def misspelt_selector(service: Service, pods: list[Pod]) -> Iterator[Diagnostic]:
    """A Service's pods may be in other files, so warn only if it nearly selects one of `pods`."""
    if not service.selector or any(map(service.selects, pods)):
        return
    for pod in pods:
        wrong = [(k, v) for k, v in service.selector.items() if pod.labels.get(k) != v]
        (name, value), theirs = wrong[0], pod.labels.get(wrong[0][0], "")
        alike = (
            sorted(value) == sorted(theirs) or SequenceMatcher(a=value, b=theirs).ratio() >= 0.85
        )
        digits_apart = value.rstrip("0123456789") == theirs.rstrip("0123456789")
        if len(wrong) == 1 and alike and not digits_apart:
            message = (
                f"selects no pod in the files, so its routes would fail; did you mean "
                f"{name}: {quote(theirs)}?"
            )
            yield Diagnostic(
                "NoHealthyEndpoints", "Service", service.key, "spec.selector", message, True
            )
            return
