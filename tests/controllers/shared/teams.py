"""What teams do on the class `public`."""

import asyncio

from glbc.sim.objects import app, ingress, tls_secret
from tests.controllers.core.watching import at_rest

TYPES = ("GlobalExternal", "RegionalExternal", "RegionalInternal")


def member(ref, *rules, **options):
    return ingress(ref, *rules, **{"class_name": "public"} | options)


async def join(world, ref, host, path="/", tls=False, **options):
    """An app and an Ingress of one name, once they serve. With `tls`, a Secret of that name too."""
    name, url = ref.partition("/")[2], f"{host.replace('*', 'any')}{path}"
    if tls:
        await world.apply(tls_secret(ref, host))
        options["tls"], url = {name: [host]}, f"https://{url}"
    await world.apply(app(ref), member(ref, {f"{host}{path}": name}, **options))
    await world.until_serves(ref, ref, url)
    await asyncio.sleep(1)  # Creation times tell Ingresses apart by the second.


async def who(world, ingress, url, **options):
    """The app that answers, as "namespace/name", or else the status."""
    answer = await world.request(ingress, url, **options)
    return answer.pod.rsplit("-", 2)[0] if answer.status == 200 else answer.status


async def warned(world):
    """The reasons of all Warnings, by object, once the controller is at rest."""
    await at_rest(world)
    found = {}
    for event in await world.all_warnings():
        about = event["involvedObject"]
        name = "/".join(filter(None, (about.get("namespace"), about["name"])))
        found.setdefault(name, set()).add(event["reason"])
    return found


async def restart(world):
    world.controller.kill()
    await world.start_controller()
    await at_rest(world, 30)


def map_writes(world):
    return [call for call in world.cloud.writes if call.collection.lower().endswith("urlmaps")]
