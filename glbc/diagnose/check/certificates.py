"""Checks Certificate Manager, through which shared classes serve TLS: API, permissions, room."""

import shlex

from aiogce.client import Compute
from aiogce.errors import Denied
from glbc.diagnose.check import permissions
from glbc.diagnose.check.findings import Finding, Level
from glbc.diagnose.check.quotas import NEARLY_FULL
from glbc.diagnose.check.shared import Use
from glbc.model.kinds import CERTIFICATE_MAPS, MANAGED_CERTIFICATES, MAP_ENTRIES
from glbc.model.site import Site

_CHECK = "shared TLS"
# Google's defaults. The API does not tell whether a project's quotas have been raised.
MOST_CERTIFICATES, MOST_IN_A_REGION, MOST_MAPS, MOST_ENTRIES = 1000, 100, 100, 5000


async def check(compute: Compute, site: Site, uses: list[Use]) -> list[Finding]:
    """What is missing is only a warning until some class has TLS."""
    if not uses:
        return []
    secure = [each for each in uses if each.tls]
    level = Level.FAILED if secure else Level.WARNING
    mapped = [each for each in secure or uses if not each.shared.type.regional]
    needed = permissions.CERTIFICATES | (permissions.CERTIFICATE_MAPS if mapped else frozenset())
    granted = await permissions.test(compute, site.project, needed, level, check=_CHECK)
    try:
        counts = await _counts(compute, site, {each.certificate_map for each in mapped})
    except Denied as error:
        if error.reason == "SERVICE_DISABLED":
            words = ["gcloud", "services", "enable", "certificatemanager.googleapis.com"]
            command = shlex.join([*words, f"--project={site.project}"])
            return [granted, Finding(_CHECK, level, "Certificate Manager's API is off", command)]
        refused = Finding(_CHECK, level, f"cannot be listed: {error}", permissions.GRANT)
        return [refused if granted.level is Level.OK else granted]
    remedy = "unless that quota was raised, ask for more under IAM & Admin > Quotas, or free some"
    crowded = [
        Finding(_CHECK, Level.WARNING, f"{used} {what}, of {most} allowed by default", remedy)
        for what, used, most in counts
        if used >= most * NEARLY_FULL
    ]
    message = f"Certificate Manager is on, and under {NEARLY_FULL:.0%} of its default quotas"
    return [granted, *(crowded or [Finding(_CHECK, Level.OK, message)])]


async def _counts(compute: Compute, site: Site, ours: set[str]) -> list[tuple[str, int, int]]:
    """Entries take a call for each map, and calls are scarce, so only `ours` are looked into."""

    async def uploaded(regional: bool) -> int:
        found = await compute.items(site.ref(regional, MANAGED_CERTIFICATES.name))
        return sum("managed" not in each for each in found)

    in_region = await uploaded(True)
    counts = [
        ("certificates", in_region + await uploaded(False), MOST_CERTIFICATES),
        (f"certificates in {site.region}", in_region, MOST_IN_A_REGION),
    ]
    if ours:
        maps, entries = await compute.items(site.ref(False, CERTIFICATE_MAPS.name)), 0
        for name in sorted(ours.intersection(each["name"] for each in maps)):
            entries += len(await compute.items(site.ref(False, MAP_ENTRIES.name, f"{name}/")))
        counts.append(("certificate maps", len(maps), MOST_MAPS))
        counts.append(("certificate map entries", entries, MOST_ENTRIES))
    return counts
