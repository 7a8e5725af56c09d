"""`glbc gc` deletes only when it is told to, and then only after an answer."""

import io
import sys
from contextlib import nullcontext

import pytest

from glbc import cli
from glbc.cli import gc
from glbc.diagnose.gc import orphans

UUID = "11111111-2222-3333-4444-555555555555"
VANISHED = ["--cluster-uid=abc", f"--kube-system-uid={UUID}"]


@pytest.fixture
def deletions(monkeypatch):
    """One orphan is found, with no connection made. Gives what is then handed over to delete."""
    asked = []

    async def find(*_):
        return orphans.Garbage("p", "abc", [orphans.Orphan("p", "global/urlMaps/x", "", "")])

    async def delete(garbage, *_):
        asked.append(garbage)

    monkeypatch.setattr(gc, "_connect", lambda *_: nullcontext(()))
    monkeypatch.setattr(orphans, "find", find)
    monkeypatch.setattr(orphans, "delete", delete)
    return asked


@pytest.mark.parametrize(
    ("flags", "answer", "code", "deletes"),
    [
        ([], "yes\n", 0, False),
        (["--delete"], "", 1, False),
        (["--delete"], "no\n", 1, False),
        (["--delete"], "yes\n", 0, True),
        (["--delete", *VANISHED], "yes\n", 1, False),
        (["--delete", *VANISHED], "abc\n", 0, True),
    ],
)
def test_it_takes_the_flag_and_the_right_answer(
    deletions, monkeypatch, capsys, flags, answer, code, deletes
):
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    assert (cli.main(["gc", *flags]), bool(deletions)) == (code, deletes)
    assert "global/urlMaps/x" in capsys.readouterr().out.partition("Type ")[0]


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        ([*VANISHED, "--kubeconfig=config"], "drop that flag"),
        (VANISHED[1:], "needs --cluster-uid"),
        (["--cluster-uid=abc", "--kube-system-uid="], "must be a UUID"),
    ],
)
def test_a_vanished_cluster_must_be_named_in_full(deletions, capsys, flags, told):
    assert cli.main(["gc", "--delete", *flags]) == 2 and told in capsys.readouterr().err
