"""Copying and patching JSON. Nothing here mutates its arguments."""

from typing import Any, TypeVar, cast

T = TypeVar("T")

# The lists that a strategic merge joins item by item, and the key that identifies an item.
# All others are replaced whole, as in a merge patch.
_MERGE_KEYS = {"conditions": "type", "containers": "name", "ownerReferences": "uid"}


def clone(value: T) -> T:
    """A deep copy without null fields, which to Kubernetes are the same as absent ones."""
    if isinstance(value, dict):
        return cast(T, {key: clone(item) for key, item in value.items() if item is not None})
    if isinstance(value, list | tuple):
        return cast(T, [clone(item) for item in value])
    return value


def merge(old: Any, patch: Any, *, strategic: bool = False) -> Any:
    """Apply a JSON merge patch (RFC 7386), or Kubernetes's strategic variant of it."""
    if not isinstance(patch, dict):
        return patch
    result = dict(old) if isinstance(old, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif strategic and key.startswith("$setElementOrder/"):
            continue
        elif strategic and key == "finalizers":
            result[key] = list(dict.fromkeys([*result.get(key, ()), *value]))
        elif strategic and key in _MERGE_KEYS:
            result[key] = _merge_items(result.get(key, []), value, _MERGE_KEYS[key])
        else:
            result[key] = merge(result.get(key), value, strategic=strategic)
    return result


def _merge_items(old: list[Any], patch: list[Any], key: str) -> list[Any]:
    items = {item[key]: item for item in old}
    for item in patch:
        if item.get("$patch") == "delete":
            items.pop(item[key], None)
        else:
            items[item[key]] = merge(items.get(item[key]), item, strategic=True)
    return list(items.values())
