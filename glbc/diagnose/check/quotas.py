"""Checks that the project has room for more load balancers."""

from aiogce.client import Compute
from aiogce.refs import GLOBAL, Json, Ref
from glbc.diagnose.check.findings import Finding, Level
from glbc.model.kinds import INSTANCE_GROUPS, KINDS, Kind
from glbc.model.site import Site

_NEARLY_FULL = 0.8
_REMEDY = "ask for more under IAM & Admin > Quotas, or free some (`glbc gc` lists orphans)"


async def check(compute: Compute, site: Site, autopilot: bool = False) -> list[Finding]:
    kinds = [kind for kind in KINDS.values() if not (autopilot and kind is INSTANCE_GROUPS)]
    places = {
        "globally": Ref(site.project, GLOBAL, "projects"),
        f"in {site.region}": Ref(site.project, GLOBAL, "regions", site.region),
    }
    findings: list[Finding] = []
    silent, metrics = [], set[str]()
    for where, ref in places.items():
        reported = filter(_is_whole, (await compute.call(ref, "get")).get("quotas", ()))
        quotas = [each for each in reported if any(_limits(each["metric"], k) for k in kinds)]
        findings += filter(None, (_judge(quota, where) for quota in quotas))
        metrics.update(quota["metric"] for quota in quotas)
        if not quotas:
            silent.append(where)
    if silent:
        message = f"unknown {' and '.join(silent)}, as Google's reply gives none"
        findings.append(Finding("quotas", Level.WARNING, message, "see IAM & Admin > Quotas"))
    return findings or [Finding("quotas", Level.OK, _all_clear(kinds, metrics))]


def _is_whole(quota: Json) -> bool:
    return quota.keys() >= {"metric", "usage", "limit"}


def _limits(metric: str, kind: Kind) -> bool:
    # Google splits some quotas by scheme, as in GLOBAL_EXTERNAL_PROXY_LB_BACKEND_SERVICES.
    return metric.endswith(tuple(kind.quotas.split()))


def _all_clear(kinds: list[Kind], metrics: set[str]) -> str:
    unknown = [kind.title for kind in kinds if not any(_limits(each, kind) for each in metrics)]
    under = f"are under {_NEARLY_FULL:.0%} used"
    return f"those reported {under}; unknown: {', '.join(unknown)}" if unknown else f"all {under}"


def _judge(quota: Json, where: str) -> Finding | None:
    usage, limit = quota["usage"], quota["limit"]
    if limit < 0 or usage < limit * _NEARLY_FULL:  # -1 stands for no limit.
        return None
    message = f"{quota['metric']} {where}: {usage:.0f} of {limit:.0f} used"
    return Finding("quotas", Level.FAILED if usage >= limit else Level.WARNING, message, _REMEDY)
