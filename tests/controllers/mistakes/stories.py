"""Steps that many of the cases begin or end with."""

import asyncio

from glbc.sim.objects import ingress

IAP = {"iap": {"enabled": True}}
CONFIG = "cloud.google.com/backend-config"
SHOP = ingress("shop", {"/": "web"})
# Long enough for any one change to be built, checked and propagated.
SETTLE = 200


def armor(name):
    return {"securityPolicy": {"name": name}}


async def serve(world, *manifests, url="/"):
    await world.apply(*manifests)
    await world.until_serves("shop", 200, url)
    await asyncio.sleep(SETTLE)


async def under_traffic(world, *manifests, seconds=SETTLE, url="/"):
    """The answers to a request a second, from the moment that these are applied."""
    async with world.traffic("shop", url, every=1) as answers:
        await world.apply(*manifests)
        await asyncio.sleep(seconds)
    return answers


def statuses(answers):
    return {answer.status for answer in answers}


async def told(world, ref="shop", kind="Ingress"):
    """The reason of each Warning, as many times as it was given."""
    warnings = await world.warnings(ref, kind)
    return sorted(each["reason"] for each in warnings for _ in range(each["count"]))


async def synced_count(world, ref="shop"):
    return sum(each["count"] for each in await world.events(ref) if each["reason"] == "Synced")
