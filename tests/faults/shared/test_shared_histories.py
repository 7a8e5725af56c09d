"""Random edits and faults against shared classes. Each history follows from its own seed.

GLBC_HISTORIES and GLBC_SEED ask for a long run. The controller iterates over sets, so set
PYTHONHASHSEED as well to replay one.
"""

import os
from collections import Counter

import pytest

from tests.faults.shared.machine import live_through_seed
from tests.faults.shared.manifests import INVALID, NO_CLASS, NO_CONFIG, RETYPED, TYPES
from tests.faults.stage import CLOUD_FAULTS, KUBE_FAULTS

SOAK = int(os.environ.get("GLBC_HISTORIES", 0))
SEED = int(os.environ.get("GLBC_SEED") or 0)
HISTORIES = SOAK or 20

COMMON = (
    *TYPES,
    *("flipped quirks", "crash mid-operation", "renamed", "moved in", "route kept"),
    *("route as asked", "route closed", "certificate served", "default certificate served"),
    *("HostNotGranted", "PathConflict", "InvalidCertificate", "Frozen"),
)
RARE = (
    *(*CLOUD_FAULTS, *KUBE_FAULTS, INVALID, RETYPED, NO_CONFIG, NO_CLASS),
    *("meddled", "quota spent", "Certificate Manager away", "host held", "released"),
    *("protected route served", "NamespaceNotAllowed", "RoutesRefused"),
    *("bystander grew", "certificate kept"),
)


@pytest.mark.timeout(0 if SOAK else 180)
def test_no_shared_history_breaks_an_invariant_and_every_one_converges(capsys):
    reached, failures = Counter(), []
    for seed in range(SEED, SEED + HISTORIES):
        try:
            reached.update(live_through_seed(seed).keys())
        except AssertionError as violation:
            failures.append(f"seed {seed}: {violation}")
    if SOAK:
        with capsys.disabled():
            print("", *(f"{count:6} {state}" for state, count in reached.most_common()), sep="\n")
    assert not failures, "\n".join(failures)
    # A test that never gets into trouble proves nothing.
    expected = (*COMMON, *RARE) if HISTORIES >= 300 else () if SOAK else COMMON
    assert [state for state in expected if not reached[state]] == []
