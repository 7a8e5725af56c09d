"""Random edits and faults against the real reconcilers.

GLBC_HISTORIES and GLBC_SEED ask for a long run. The controller iterates over sets, so set
PYTHONHASHSEED as well to replay one.
"""

import os

import pytest

from tests.faults.machine import explore
from tests.faults.manifests import (
    ALLOW_LIST,
    CLASSES,
    EXPIRED,
    GKE_GATE,
    LOGIN,
    OWN_GATE,
    WRONG_HOST,
)
from tests.faults.neighbours import MISCHIEF
from tests.faults.stage import CLOUD_FAULTS, KUBE_FAULTS

SOAK = int(os.environ.get("GLBC_HISTORIES", 0))
SEED = int(os.environ.get("GLBC_SEED") or 0)
HISTORIES = SOAK or 35

COMMON = (
    *(f"class {each}" for each in CLASSES),
    "Service in both sets",
    "set changed",
    GKE_GATE,
    OWN_GATE,
    "NEG controller, for_ingress=False",
    "NEG controller, for_ingress=True",
    "NEG controller stopped",
    "NEG controller killed",
    "NEG controller back",
    "gated rollout beside the NEG controller",
    "move begun",
    "backend on separate groups",
    "networkEndpointGroups",
    "instanceGroups",
    "targetHttpsProxies",
    "static IP",
    "flipped quirks",
    "protected backend routed to",
    "Warning",
    "crash mid-operation",
    "Ingress recreated",
    "deleted by hand",
    *CLOUD_FAULTS,
    *MISCHIEF,
    LOGIN,
    ALLOW_LIST,
    "sick pods",
    "unready pods",
    "gated rollout",
    "selector switched",
    "pods in a new zone",
    "policy misspelt",
    "IAP Secret missing",
    "route held",
    "bystander served",
    "as asked",
    "not as asked",
)
RARE = (
    *KUBE_FAULTS,
    "class changed",
    "IP moved",
    "node removed",
    "node port reused",
    "edited by hand",
    "name collision",
    "port renamed",
    EXPIRED,
    WRONG_HOST,
    "route closed",
    "old pods held",
    "certificate held",
    "rollout stalled",
    "move refused",
)


@pytest.mark.timeout(0 if SOAK else 180)
def test_no_history_breaks_an_invariant_and_every_one_converges(capsys):
    reached = explore(HISTORIES, SEED, shrink=bool(SOAK))
    if SOAK:
        with capsys.disabled():
            print("", *(f"{count:6} {state}" for state, count in reached.most_common()), sep="\n")
    assert reached["histories"] >= HISTORIES
    # A test that never gets into trouble proves nothing.
    expected = (*COMMON, *RARE) if HISTORIES >= 200 else COMMON if HISTORIES >= 35 else ()
    assert [state for state in expected if not reached[state]] == []
