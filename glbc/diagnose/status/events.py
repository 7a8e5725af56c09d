"""Reads Events, which alone know what the cloud answered, and tells which Warnings still stand."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from glbc.model.identity import Identity
from glbc.model.lint import NO_SUCH_PORT
from kubeloop.api import Api, Json, Key
from kubeloop.events import EVENTS
from kubeloop.informer import Informer

# `status` tells afresh whether these still hold.
_INPUT_REASONS = {
    "AccessRuleIgnored",
    "AnnotationsIgnored",
    "CanaryNotServed",
    "ClassDisabled",
    "ClassGone",
    "ClassUnknown",
    "InvalidAnnotation",
    "InvalidBackend",
    "InvalidBackendConfig",
    "InvalidCertificate",
    "InvalidFrontendConfig",
    "InvalidPath",
    "LiteralPath",
    "NoDefaultBackend",
    "NoFrontend",
    "NoHealthyEndpoints",
    "RedirectWithoutTls",
    "RolloutStalled",
    "SwitchTimeout",
    "TooLarge",
    "TooManyCertificates",
    "UncheckedPort",
    "UnsupportedProtocol",
}
_SETTLED = ("Synced", "PartlySynced")
# When the sync of an Ingress gets over one of these, one of `_SETTLED` follows.
_CLOUD_REASONS = {
    "AddressInUse",
    "CloudUnavailable",
    "NameCollision",
    "NotFound",
    "PermissionDenied",
    "QuotaExceeded",
    "SlowProvisioning",
    "SyncFailed",
    "Throttled",
}


@dataclass(frozen=True, order=True)
class Event:
    object: str
    type: str
    reason: str
    message: str
    count: int
    last_seen: str

    @classmethod
    def parse(cls, obj: Json) -> "Event":
        about = obj["involvedObject"]
        return cls(
            f"{about.get('kind')} {Key(about.get('namespace', ''), about.get('name', ''))}",
            obj.get("type") or "",
            obj.get("reason") or "",
            obj.get("message") or "",
            obj.get("count") or 1,
            obj.get("lastTimestamp") or obj.get("eventTime") or "",
        )


Timed = tuple[tuple[str, str], Event]  # These sort by time.


async def read_events(kube: Api) -> dict[str, list[Timed]]:
    """By the UID of their object."""

    def parse(obj: Json) -> tuple[str, Timed]:
        event = Event.parse(obj)
        # Times are in whole seconds. Within one, the order of the writes decides.
        when = event.last_seen, obj["metadata"]["resourceVersion"].zfill(20)
        return obj["involvedObject"].get("uid", ""), (when, event)

    listing = Informer(kube, EVENTS, parse)
    await listing.load()
    found: dict[str, list[Timed]] = defaultdict(list)
    for uid, timed in listing.values():
        found[uid].append(timed)
    return found


def unanswered(told: list[Event], identity: Identity, troubled: bool) -> Iterator[Event]:
    """The Warnings since the last `Synced`, of the Events of an Ingress and its Services.

    `told` has the latest first. No Event marks the end of trouble with a Service, the firewall
    rule or an instance group, so those Warnings count only where the Ingress is `troubled`.
    """
    shared = identity.firewall, identity.instance_group
    for event in itertools.takewhile(lambda each: each.reason not in _SETTLED, told):
        if (
            event.type != "Warning"
            or event.reason in _INPUT_REASONS
            or NO_SUCH_PORT in event.message
        ):
            continue
        own = event.object.startswith("Ingress ") and not any(n in event.message for n in shared)
        if troubled or (own and event.reason in _CLOUD_REASONS):
            yield event
