"""Reads the signs by which a listing that succeeded says that it is not whole."""

from collections.abc import Iterable

from aiogce.errors import CloudError, Throttled, Unavailable
from aiogce.refs import Json, Ref

# Stands among the zones that a listing missed if it does not say which. Any may then be missing.
UNNAMED = "(unnamed)"
_OF_SCOPES = {"UNREACHABLE", "PARTIAL_SUCCESS"}


def refuse_partial(ref: Ref, page: Json) -> None:
    """Raise if a page of a plain listing lacks something, since that would look deleted."""
    if code := _warning(page):
        kind: type[CloudError] = Throttled if code == "LIST_OVERHEAD_QUOTA_EXCEED" else Unavailable
        raise kind(f"{ref.api}'s listing of {ref.collection} is partial ({code})", 200, code)


def missed(pages: Iterable[Json]) -> set[str]:
    """The zones or regions that the pages of an aggregated listing leave out."""
    scopes, codes = set[str](), set[str]()
    for page in pages:
        scopes.update(page.get("unreachables", ()))
        scopes.update(scope for scope, entry in page.get("items", {}).items() if _warning(entry))
        codes.add(_warning(page))
    unexplained = codes - {""} - (_OF_SCOPES if scopes else set())
    names = {scope.rpartition("/")[2] for scope in scopes}
    return names | {UNNAMED} if unexplained else names


def _warning(holder: Json) -> str:
    code = str(holder["warning"].get("code", "no code")) if holder.get("warning") else ""
    return "" if code == "NO_RESULTS_ON_PAGE" else code
