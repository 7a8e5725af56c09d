"""What teams do on the class `public`."""

import asyncio

import pytest

from fakegce import self_signed
from glbc.sim.objects import app, ingress, tls_secret
from tests.controllers.core.watching import at_rest

TYPES = ("GlobalExternal", "RegionalExternal", "RegionalInternal")
BOTH = pytest.mark.parametrize("type", TYPES[:2])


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


async def certificate(world, ingress, host):
    """The certificate that a handshake gets, as Certificate Manager has it."""
    name = (await world.request(ingress, f"https://{host}/")).certificate
    found = world.cloud.hand.resources("certificates")
    return next((each for path, each in found.items() if name and path.endswith(name)), None)


async def until_certified(world, ingress, host, pem):
    async def served():
        return ((await certificate(world, ingress, host)) or {}).get("pemCertificate") == pem[0]

    await world.until(served)


async def bring(world, ref, host, *names):
    """A member whose certificate has these names, whether or not that is accepted."""
    pem = self_signed(*names)
    await world.apply(app(ref), tls_secret(ref, pem=pem))
    await world.apply(member(ref, {f"{host}/": "web"}, tls={"web": [host]}))
    await asyncio.sleep(90)
    return pem


async def said(world, ref, kind="Ingress"):
    return [(e["reason"], e["message"]) for e in await world.events(ref, kind)]
