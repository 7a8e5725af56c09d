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
    findings: list[Finding] = []
    silent, metrics = [], set[str]()
    for where, ref in places.items():
        quotas = [*filter(_is_known, (await compute.call(ref, "get")).get("quotas", ()))]
        findings += filter(None, (_judge(quota, where) for quota in quotas))
        metrics.update(quota["metric"] for quota in quotas)
        if not quotas:
            silent.append(where)
    if silent:
        message = f"unknown {' and '.join(silent)}, as Google's reply gives none"
        findings.append(Finding("quotas", Level.WARNING, message, "see IAM & Admin > Quotas"))
    return findings or [Finding("quotas", Level.OK, _all_clear(metrics))]


def _is_known(quota: Json) -> bool:
    """Whether the quota is one that glbc draws on, and has both its numbers."""
    return quota.get("metric", "").endswith(_ENDINGS) and quota.keys() >= {"usage", "limit"}


def _all_clear(metrics: set[str]) -> str:
    unknown = [
        kind.title
        for kind in KINDS.values()
        if not any(metric.endswith(tuple(kind.quotas.split())) for metric in metrics)
    ]
    under = f"are under {_NEARLY_FULL:.0%} used"
    return f"those reported {under}; unknown: {', '.join(unknown)}" if unknown else f"all {under}"


def _judge(quota: Json, where: str) -> Finding | None:
    usage, limit = quota["usage"], quota["limit"]
    if limit < 0 or usage < limit * _NEARLY_FULL:  # -1 stands for no limit.
        return None
    message = f"{quota['metric']} {where}: {usage:.0f} of {limit:.0f} used"
    return Finding("quotas", Level.FAILED if usage >= limit else Level.WARNING, message, _REMEDY)
