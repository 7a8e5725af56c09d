"""Checks that the project has room for more load balancers."""

from aiogce.client import Compute
from aiogce.refs import GLOBAL, Json, Ref
from glbc.diagnose.check.findings import Finding, Level
from glbc.model.kinds import KINDS
from glbc.model.site import Site

# Google splits some of these by scheme, as in GLOBAL_EXTERNAL_PROXY_LB_BACKEND_SERVICES.
_ENDINGS = tuple(ending for kind in KINDS.values() for ending in kind.quotas.split())
_NEARLY_FULL = 0.8
_REMEDY = "ask for more under IAM & Admin > Quotas, or free some (`glbc gc` lists orphans)"


async def check(compute: Compute, site: Site) -> list[Finding]:
    places = {
        "globally": Ref(site.project, GLOBAL, "projects"),
        f"in {site.region}": Ref(site.project, GLOBAL, "regions", site.region),
    }
    findings = []
    for where, ref in places.items():
        for quota in (await compute.call(ref, "get")).get("quotas", ()):
            if quota["metric"].endswith(_ENDINGS) and (finding := _judge(quota, where)):
                findings.append(finding)
    return findings or [Finding("quotas", Level.OK, f"all are under {_NEARLY_FULL:.0%} used")]


def _judge(quota: Json, where: str) -> Finding | None:
    usage, limit = quota.get("usage", 0), quota.get("limit", 0)
    if limit < 0 or usage < limit * _NEARLY_FULL:  # -1 stands for no limit.
        return None
    message = f"{quota['metric']} {where}: {usage:.0f} of {limit:.0f} used"
    return Finding("quotas", Level.FAILED if usage >= limit else Level.WARNING, message, _REMEDY)
