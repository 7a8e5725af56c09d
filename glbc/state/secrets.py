"""Secrets: the version of every one is watched, but only those in use are ever fetched."""

import logging
from collections.abc import Callable
from typing import NamedTuple

from glbc.model.inputs.objects import SECRETS, Secret
from kubeloop.api import Api, ApiError, Key
from kubeloop.informer import Informer
from kubeloop.listeners import subscribe
from kubeloop.queue import Queue

log = logging.getLogger(__name__)

_RETRY = 5.0


class Reader(NamedTuple):
    changed: Callable[[Key], None]
    needs: Callable[[Key], bool]


class Secrets:
    def __init__(self, api: Api) -> None:
        self.versions: Informer[str] = Informer(
            api, SECRETS, lambda obj: obj["metadata"]["resourceVersion"], metadata_only=True
        )
        self._readers: list[Reader] = []
        self._api = api
        self._wanted: set[Key] = set()
        self._contents: dict[Key, Secret | None] = {}
        self._queue = Queue(self._fetch, workers=10, namespace_of=lambda key: key.namespace)
        self.versions.listen(self._on_version)

    async def run(self) -> None:
        await self._queue.run()

    def listen(self, reader: Reader) -> None:
        subscribe(self._readers, reader)

    def get(self, key: Key) -> Secret | None:
        """The cached Secret, if it has been fetched. It is followed from now until `forget`."""
        if key not in self._wanted:
            self._wanted.add(key)
            if key in self.versions:
                self._queue.add(key)
        return self._contents.get(key)

    def pending(self, key: Key) -> bool:
        """Whether the Secret exists and its first fetch has not ended."""
        return key in self.versions and key not in self._contents

    def forget(self, key: Key) -> None:
        if not any(each.needs(key) for each in self._readers):
            self._wanted.discard(key)
            self._contents.pop(key, None)

    def _on_version(self, key: Key, *_: object) -> None:
        if key in self._wanted:
            self._queue.add(key)

    async def _fetch(self, key: Key) -> float | None:
        retry = None
        try:
            found = await self._api.get(SECRETS, key)
            secret = Secret.parse(found) if found else None
        except Exception as error:
            # Only the API's words are safe to log: another error may quote the Secret's contents.
            cause = error if isinstance(error, ApiError) else type(error).__name__
            log.warning("cannot read Secret %s: %s", key, cause)
            secret, retry = self._contents.get(key), _RETRY
        if key not in self._wanted:
            return None
        self._contents[key] = secret
        for each in self._readers:
            each.changed(key)
        return retry
