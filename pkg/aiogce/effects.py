"""Waits for a write to show in its resource, where its operation may not be read."""

import asyncio
import json

from aiogce.client import Compute
from aiogce.errors import CloudError, Denied
from aiogce.refs import Json, Ref

_PAUSES = (1, 1, 2, 2, 4, *[5] * 10)


async def until_shown(compute: Compute, ref: Ref, body: Json | None) -> None:
    """Wait up to a minute for a resource to have the body's fields or, with no body, to be gone."""
    for pause in _PAUSES:
        await asyncio.sleep(pause)
        try:
            if _shows(await compute.get(ref), body):
                return
        except Denied:
            return
        except CloudError:
            continue


def _shows(resource: Json | None, body: Json | None) -> bool:
    if resource is None or body is None:
        return resource is body
    return all(_unordered(resource.get(name)) == _unordered(body[name]) for name in body)


def _unordered(value: object) -> object:
    if isinstance(value, dict):
        return {name: _unordered(each) for name, each in sorted(value.items())}
    return sorted(map(_unordered, value), key=json.dumps) if isinstance(value, list) else value
