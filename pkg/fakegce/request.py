"""One call as its handler sees it, with the checks that all handlers share."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sized
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fakegce import errors
from fakegce.catalog import collection_of
from fakegce.errors import ApiError, Json
from fakegce.links import Ref, parse
from fakegce.store import Record, Store

_NAME = re.compile("[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?")


@dataclass(frozen=True)
class Request:
    store: Store
    ref: Ref
    method: str
    params: Mapping[str, Any]
    body: Json
    authorize: Callable[..., None] = lambda ref, *permissions: None
    """Raises unless the caller has these permissions on a resource."""
    stuck: Callable[[Ref], bool] = lambda ref: False
    """Whether a test keeps a resource from being ready."""
    objection: Callable[[Json], ApiError | None] = lambda url_map: None
    """The refusal that a test has arranged for a URL map, if any."""
    by_hand: bool = False

    def parse(self, field: str, link: str | None, *kinds: str) -> Ref:
        if not link:
            raise errors.required(field)
        try:
            ref = parse(link, self.ref.project)
        except ValueError:
            raise errors.invalid(field, link, "The URL is malformed.") from None
        check(ref.kind in kinds, field, link, "Unexpected resource collection.")
        return ref

    def find(self, ref: Ref, verb: str) -> Record | None:
        """A resource, unless it is missing or hidden from the caller. A hidden one may raise."""
        record, quirks = self.store.get(ref), self.store.quirks
        attaching = self.method == "attachNetworkEndpoints" and quirks.attach_hidden_instances
        if record is None or not record.hidden or self.by_hand or attaching:
            return record
        if quirks.hidden_instances_forbidden:
            raise errors.forbidden(collection_of(ref).permission(verb), path=ref)
        return None

    def use(self, field: str, link: str | None, *kinds: str, verb: str = "use") -> Record:
        """The resource that a field refers to, which must be permitted, present and ready."""
        ref = self.parse(field, link, *kinds)
        record = self.find(ref, verb)
        if record is None:
            raise errors.not_found(ref)
        self.authorize(ref, collection_of(ref).permission(verb))
        changing = record.busy and not self.store.quirks.usable_during_update
        if changing or record.busy in ("insert", "delete") or self.stuck(ref):
            raise errors.not_ready(ref)
        return record

    def use_sibling(self, field: str, link: str | None, *kinds: str, verb: str = "use") -> Record:
        """Like `use`, for a resource that has to be in the same project and scope."""
        ref = self.parse(field, link, *kinds)
        same = (ref.project, ref.scope) == (self.ref.project, self.ref.scope)
        check(same, field, link, "The referenced resource must be in the same scope.")
        return self.use(field, link, *kinds, verb=verb)


@contextmanager
def within(field: str) -> Iterator[None]:
    """Make the refusals in a block name their fields as parts of this one."""
    try:
        yield
    except ApiError as error:
        message = str(error).replace("'resource.", f"'resource.{field}.", 1)
        raise ApiError(error.status, error.reason, message) from None


def check(holds: object, field: str, value: object, why: str) -> None:
    if not holds:
        raise errors.invalid(field, value, why)


def check_name(field: str, name: str | None) -> None:
    if not name:
        raise errors.required(field)
    check(_NAME.fullmatch(name), field, name, f"Must be a match of regex '{_NAME.pattern}'")


def check_range(field: str, value: object, low: int, high: int) -> None:
    if type(value) is not int or not low <= value <= high:
        raise errors.invalid(field, value, f"Must be an integer from {low} to {high}.")


def check_choice(field: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise errors.invalid(field, value, f"Must be one of {', '.join(map(str, choices))}.")


def check_size(field: str, items: Sized, limit: int) -> None:
    if len(items) > limit:
        raise errors.too_large(field, limit, len(items))


def check_total(field: str, things: str, total: int, limit: int) -> None:
    if total > limit:
        why = f"Total number of {things} is {total}, which exceeds the limit {limit}."
        raise errors.invalid(field, "", why)


def check_unique(field: str, values: list[Any]) -> None:
    seen = set()
    for value in values:
        check(value not in seen, field, value, "Duplicates are not allowed.")
        seen.add(value)


def check_unchanged(body: Json, old: Json | None, *fields: str) -> None:
    for field in fields if old else ():
        same = old and body.get(field) == old.get(field)
        check(same, field, body.get(field), "The field cannot be changed.")


def fill(body: Json, **defaults: object) -> None:
    for field, value in defaults.items():
        body.setdefault(field, value)
