"""Finds annotations that were meant for glbc, but are misspelt or on the wrong kind of object."""

import re
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from glbc.model.diagnostics import BadInput, Diagnostic, annotation_field
from glbc.model.inputs import annotations
from glbc.model.inputs.objects import Ingress, Service
from glbc.model.inputs.spelling import nearest

_DOMAINS = (
    "kubernetes.io",
    "k8s.io",
    "cloud.google.com",
    "alpha.cloud.google.com",
    "networking.gke.io",
    "networking.k8s.io",
    "ingress.gcp.kubernetes.io",
    "service.kubernetes.io",
    "glbc.dev",
)
# Other controllers have many keys in this domain, so only a very close name is a near miss.
_SHARED_DOMAIN = "ingress.kubernetes.io"
# Comparing keys is slow, so an object with thousands of them would delay every other sync.
_MOST_KEYS = 300


class NearMiss(NamedTuple):
    key: str
    value: str
    meant: str
    misplaced: bool
    # True if the object lacks the right key, so that the setting counts as unreadable.
    hides: bool

    def error(self) -> BadInput:
        home = "an Ingress" if self.meant in annotations.ON_INGRESS else "a Service"
        if not self.misplaced:
            remedy = f"rename it to {self.meant}" if self.hides else f"{self.meant} is; remove it"
            message = f"is not a key that glbc reads; {remedy}"
        elif self.key == self.meant:
            message = f"has no effect here; it belongs on {home}, so move it there"
        else:
            message = f"has no effect here; the key is {self.meant}, and it belongs on {home}"
        return BadInput(annotation_field(self.key), message)

    def diagnostic(self, obj: Ingress | Service, closes: bool = False) -> Diagnostic:
        """`closes` is true if the annotation names a config with IAP or Cloud Armor."""
        error = self.error()
        message = f"{error}. It names protection, so new routes are refused" if closes else error
        kind, advisory = obj.target.kind.name, not (self.hides or closes)
        return Diagnostic("InvalidAnnotation", kind, obj.key, error.field, str(message), advisory)


def near_misses(obj: Ingress | Service) -> list[NearMiss]:
    own = annotations.ON_INGRESS if isinstance(obj, Ingress) else annotations.ON_SERVICE
    found = []
    for key, value in islice(annotations.heeded(obj.annotations).items(), _MOST_KEYS):
        if key not in own and (meant := _meant_key(key)):
            spellings = annotations.spellings(meant)
            hides = meant in own and obj.annotations.keys().isdisjoint(spellings)
            found.append(NearMiss(key, value, meant, meant not in own, hides))
    return found


def claimed_keys(obj: Ingress | Service) -> set[str]:
    """The object's annotation keys that are glbc's, or are near misses of glbc's."""
    known = obj.annotations.keys() & {*annotations.ON_INGRESS, *annotations.ON_SERVICE}
    return known | {each.key for each in near_misses(obj)}


def hidden_by(misses: list[NearMiss], *keys: str) -> NearMiss | None:
    """The near miss, if any, that the user wrote in place of one of these keys."""
    return next((each for each in misses if each.hides and each.meant in keys), None)


@lru_cache(4096)
def _meant_key(key: str) -> str | None:
    """The key of glbc's that `key` equals or resembles."""
    known = (*annotations.ON_INGRESS, *annotations.ON_SERVICE)
    if key in known:
        return key
    if key in annotations.WRITTEN:
        return None
    if whole := nearest(key, known, 0.95):
        return whole
    domain, _, name = key.rpartition("/")
    if domain.endswith(f".{_SHARED_DOMAIN}"):
        return None
    # Where two keys differ only in domain, the current one is sorted last, and so is suggested.
    by_name = {_stem(each.rpartition("/")[2]): each for each in sorted(known, key=_is_current)}
    by_name |= dict.fromkeys(("className", "ingressClassName"), annotations.CLASS)
    loose = domain and domain != _SHARED_DOMAIN
    found = nearest(_stem(name), by_name, 0.8 if loose else 0.9)
    if found and (nearest(domain, (*_DOMAINS, _SHARED_DOMAIN)) if domain else len(found) > 8):
        return by_name[found]
    return None


def _stem(name: str) -> str:
    return re.sub(r"^(ingress|v\d\w*)[-._]", "", name, flags=re.IGNORECASE)


def _is_current(key: str) -> bool:
    return key.startswith("cloud.google.com/")
