"""What every way of reaching a Kubernetes API has in common: requests, watches and refusals."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any, TypedDict, Unpack

Json = dict[str, Any]
Query = Mapping[str, str]
Events = AsyncGenerator[Json, None]

JSON = "application/json"
APPLY_PATCH = "application/apply-patch+yaml"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"


class ApiError(Exception):
    """A refusal by the API server."""

    def __init__(self, code: int, reason: str, message: str) -> None:
        super().__init__(f"{code} {reason}: {message}")
        self.code = code
        self.reason = reason
        self.message = message

    @classmethod
    def from_reply(cls, code: int, status: Json) -> "ApiError":
        return cls(code, status.get("reason", ""), status.get("message", ""))

    @property
    def status(self) -> Json:
        return {
            "apiVersion": "v1",
            "kind": "Status",
            "metadata": {},
            "status": "Failure",
            "code": self.code,
            "reason": self.reason,
            "message": self.message,
        }

    @property
    def event(self) -> Json:
        return {"type": "ERROR", "object": self.status}


def expired() -> ApiError:
    return ApiError(410, "Expired", "too old resource version")


class RequestOptions(TypedDict, total=False):
    query: Query
    body: Json | None
    content_type: str  # JSON by default
    accept: str  # JSON by default


class Transport(ABC):
    """A Kubernetes API, in process or over HTTP. Callers must not mutate what it returns."""

    @abstractmethod
    async def request(
        self, method: str, path: str, **options: Unpack[RequestOptions]
    ) -> tuple[int, Json]:
        """Return the HTTP status and the reply. Raise OSError if there is no reply."""

    @abstractmethod
    async def open_watch(self, path: str, query: Query, accept: str = JSON) -> Events:
        """Start a watch. Raise ApiError if it is refused with an HTTP status."""

    async def stream(self, path: str, *, query: Query, accept: str = JSON) -> Events:
        """Yield a watch's events, and a refusal as one ERROR event."""
        try:
            events = await self.open_watch(path, query, accept)
        except ApiError as refusal:
            yield refusal.event
            return
        async with aclosing(events):
            async for event in events:
                yield event
