"""Writes Events in the background. A repeat raises the count of the Event that it repeats."""

import logging
import uuid
from collections import OrderedDict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from kubeloop import retry
from kubeloop.api import Api, ApiError, Json, Key, Kind, Target
from kubeloop.queue import Queue

log = logging.getLogger(__name__)

EVENTS = Kind("v1", "Event", "events")
_REMEMBERED = 8192
_LONGEST_MESSAGE = 4096
_ATTEMPTS = 5


class _Topic(NamedTuple):
    """What an Event has in common with its repeats."""

    target: Target
    type: str
    reason: str
    subject: str

    @property
    def namespace(self) -> str:
        return self.target.key.namespace


@dataclass
class _Series:
    name: str
    first: str
    count: int = 0
    stored: bool = False
    failures: int = 0
    latest: Json = field(default_factory=dict)


class Recorder:
    def __init__(self, api: Api, component: str) -> None:
        self._api = api
        self._component = component
        self._series: dict[str, OrderedDict[_Topic, _Series]] = {}  # by namespace, oldest first
        self._remembered = 0
        self._queue = Queue(self._write, workers=5, namespace_of=lambda topic: topic.namespace)

    def record(
        self,
        target: Target,
        type: str,
        reason: str,
        message: str,
        subject: str = "",
        annotations: dict[str, str] | None = None,
    ) -> None:
        """Events with one target, type, reason and `subject` are repeats of each other."""
        topic = _Topic(target, type, reason, subject)
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        name = f"{target.key.name[:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}"
        if self._remembered >= _REMEMBERED and self._find(topic) is None:
            self._forget_one()
        own = self._series.setdefault(topic.namespace, OrderedDict())
        self._remembered += topic not in own
        series = own.setdefault(topic, _Series(name, now))
        own.move_to_end(topic)
        series.count += 1
        series.failures = 0
        series.latest = {
            "metadata": {"annotations": annotations or {}},
            "message": message[:_LONGEST_MESSAGE],
            "count": series.count,
            "lastTimestamp": now,
        }
        self._queue.add(topic)

    async def run(self) -> None:
        await self._queue.run()

    def _find(self, topic: _Topic) -> _Series | None:
        own = self._series.get(topic.namespace)
        return own.get(topic) if own else None

    def _forget_one(self) -> None:
        """Drop the oldest series of the fullest namespace, so that a flood hurts only its own."""
        largest = max(self._series.values(), key=len)
        topic, _ = largest.popitem(last=False)
        self._remembered -= 1
        if not largest:
            del self._series[topic.namespace]

    async def _write(self, topic: _Topic) -> float | None:
        series = self._find(topic)
        if series is None:
            return None
        key = Key(topic.namespace or "default", series.name)
        try:
            if series.stored:
                await self._api.patch(EVENTS, key, series.latest)
            else:
                await self._api.create(EVENTS, self._event(topic, series, key))
                series.stored = True
        except ApiError as error:
            series.failures += 1
            if error.status in (404, 409):  # The Event expired, or a create's reply was lost.
                series.stored = error.status == 409
            if series.failures < _ATTEMPTS and error.status != 403:
                return retry.after_failure(2**series.failures - 2)
            log.warning("dropped an Event for %s: %s", topic.target.key, error)
        return None

    def _event(self, topic: _Topic, series: _Series, key: Key) -> Json:
        kind, about, uid = topic.target
        return series.latest | {
            "metadata": series.latest["metadata"] | key._asdict(),
            "involvedObject": {"apiVersion": kind.api_version, "kind": kind.name, "uid": uid}
            | about._asdict(),
            "type": topic.type,
            "reason": topic.reason,
            "firstTimestamp": series.first,
            "source": {"component": self._component},
            "reportingComponent": self._component,
        }
