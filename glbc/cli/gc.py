"""`glbc gc`: lists orphaned cloud resources, and deletes them on request."""

import argparse
import asyncio
import contextlib
import re
import sys
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING

from glbc.cli.flags import ReportParser
from glbc.diagnose import clock
from glbc.diagnose.screen import Screen, count
from glbc.errors import SetupError
from glbc.model.site import Site
from glbc.settings import Settings

if TYPE_CHECKING:
    from aiogce import client
    from kubeloop import api

_DESCRIPTION = """\
List the cloud resources that were built for this cluster and that nothing needs, and say why.

  glbc gc                 list them
  glbc gc --delete        list them, ask, check again, and delete
  glbc gc --cluster-uid UID --kube-system-uid UUID     for a cluster that no longer exists
"""
_EPILOG = """\
Exit code: 0 if it did what was asked, 1 if you declined or a call failed, 2 if there is no list.
"""
_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def main(argv: Sequence[str]) -> int:
    flags, settings = _parse(argv)
    from glbc.diagnose.gc import orphans

    as_json = flags.output == "json"
    # When standard output carries JSON, the list and the prompt go to standard error.
    screen = Screen(sys.stderr if as_json else sys.stdout)

    async def find() -> orphans.Garbage:
        async with _connect(flags, settings) as connections:
            return await orphans.find(settings, *connections)

    async def delete() -> None:
        async with _connect(flags, settings) as connections:
            await orphans.delete(garbage, settings, *connections, screen.line)

    garbage = clock.run(find())
    if flags.delete or not as_json:
        orphans.show(garbage, screen)
    declined = False
    if flags.delete and garbage.orphans:
        word = garbage.cluster_uid if flags.kube_system_uid else "yes"
        declined = not _confirmed(len(garbage.orphans), word, screen)
        if declined:
            screen.line("Nothing was deleted.")
        else:
            asyncio.run(delete())
            orphans.show_outcome(garbage, screen)
    elif garbage.orphans and not as_json:
        screen.line("Nothing was deleted; add --delete for that.")
    if as_json:
        Screen(sys.stdout).json(garbage)
    return int(declined or bool(garbage.errors))


def _parse(argv: Sequence[str]) -> tuple[argparse.Namespace, Settings]:
    usage = "[--delete] [--cluster-uid UID --kube-system-uid UUID]"
    parser = ReportParser("gc", usage, _DESCRIPTION, _EPILOG)
    parser.add_argument("--delete", action="store_true", help="delete them, after asking")
    parser.add_argument(
        "--kube-system-uid",
        metavar="UUID",
        help="the UID of the kube-system Namespace of a cluster that no longer exists",
    )
    parser.add_argument(
        "--provider-uid",
        default="",
        metavar="UID",
        help="the end of that cluster's firewall rule's name, if it is not --cluster-uid",
    )
    flags, settings = parser.parse(argv)
    if flags.kube_system_uid is not None:
        if settings.kubeconfig or settings.apiserver_host:
            raise SetupError(
                "--kube-system-uid is for a cluster that no longer exists, and counts all that "
                "was built for it as garbage; for one that you can reach, drop that flag"
            )
        if not re.fullmatch(_UUID, flags.kube_system_uid):
            raise SetupError("--kube-system-uid must be a UUID, in lower case")
        if not (settings.cluster_uid or settings.alongside):
            raise SetupError("--kube-system-uid needs --cluster-uid too: names rest on both")
    return flags, settings


@contextlib.asynccontextmanager
async def _connect(
    flags: argparse.Namespace, settings: Settings
) -> AsyncIterator[tuple[Site, "api.Transport", "client.Transport"]]:
    # Importing the SDK takes seconds, which `--help` and a mistyped flag should not cost.
    from glbc.cli.connections import open_cloud, open_for_report
    from glbc.diagnose.gc.deleted_cluster import DeletedCluster, without_nodes

    if flags.kube_system_uid:
        gone = DeletedCluster(flags.kube_system_uid, settings.cluster_uid, flags.provider_uid)
        async with open_cloud(settings) as (site, cloud):
            yield without_nodes(site), gone, cloud
    else:
        async with open_for_report(settings) as connections:
            yield connections


def _confirmed(number: int, word: str, screen: Screen) -> bool:
    screen.line(
        (f"Delete {count(number, 'resource')}? A released IP cannot be had back.", "bold red"),
        f" Type {word} to go on:",
    )
    return sys.stdin.readline().strip() == word
