"""The histories can fail: with one guard of the controller disabled, an invariant notices."""

from unittest import mock

import pytest

from glbc.sync.gc import Collector
from glbc.sync.inventory import Inventory
from glbc.sync.plans import Plans
from tests.faults.invariants import Violation
from tests.faults.machine import explore


def test_without_the_ownership_check_a_foreign_resource_is_touched(monkeypatch):
    monkeypatch.setattr(Inventory, "belongs", lambda self, ref, _: self.get(ref) is not None)
    with pytest.raises(Violation, match="foreign resource touched"):
        explore(30, shrink=False)


def test_without_the_claim_check_gc_deletes_what_an_ingress_needs(monkeypatch):
    is_needed = Collector.is_needed

    def blind_to_claims(*arguments):
        with mock.patch.object(Plans, "claimants", lambda *_: set()):
            return is_needed(*arguments)

    monkeypatch.setattr(Collector, "is_needed", blind_to_claims)
    with pytest.raises(Violation, match="live resource deleted"):
        explore(30, shrink=False)


def test_without_the_protection_check_a_backend_is_exposed(monkeypatch):
    monkeypatch.setattr("glbc.sync.backends.is_protected", lambda *_: True)
    with pytest.raises(Violation, match="backend exposed"):
        explore(30, shrink=False)
