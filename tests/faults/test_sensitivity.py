"""The histories can fail: with one guard of the controller disabled, an invariant notices."""

from unittest import mock

import pytest

from glbc.sync.addressing import Addressing
from glbc.sync.gc import Collector
from glbc.sync.inventory import Inventory
from glbc.sync.plans import Plans
from tests.faults.history import History
from tests.faults.invariants import Violation
from tests.faults.machine import explore
from tests.faults.manifests import GLOBAL, INGRESSES, SERVICES, Ingress
from tests.virtual import virtual_runner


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


def test_without_the_memory_of_its_address_an_ingress_changes_its_ip(monkeypatch):
    current = Addressing._current

    def forgetful(self, may_reserve):
        self._rules, self._shown = (), None
        return current(self, may_reserve)

    async def drop_the_static_ip_annotation():
        history, name = History(), INGRESSES[0]
        await history.begin()
        try:
            await history.put(
                name,
                Ingress(
                    cls=GLOBAL,
                    routes=(),
                    default=SERVICES[0],
                    tls=(),
                    http=True,
                    address="first",
                    configured=False,
                    by_class_name=False,
                ),
            )
            await history.wait(60)
            monkeypatch.setattr(Addressing, "_current", forgetful)
            await history.edit(name, address=None)
            await history.wait(100)
            await history.end()
        finally:
            await history.close()

    with virtual_runner() as runner, pytest.raises(Violation):
        runner.run(drop_the_static_ip_annotation())
