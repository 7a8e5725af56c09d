"""`glbc status`: what each Ingress serves, waits for or fails on."""

import asyncio
import sys
from collections.abc import Sequence

from glbc.cli.flags import ReportParser
from glbc.diagnose.screen import Screen
from kubeloop.api import Key

_DESCRIPTION = """\
Show what each Ingress serves, waits for or fails on. Nothing is ever written.

  glbc status             a table of all Ingresses
  glbc status shop/web    one, from forwarding rule to endpoint health, with remedies
"""
_EPILOG = """\
Exit code: 0 if every Ingress shown is ready, 1 if not, 2 if that cannot be told.
"""


def main(argv: Sequence[str]) -> int:
    parser = ReportParser("status", "[NAMESPACE/NAME]", _DESCRIPTION, _EPILOG)
    parser.add_argument(
        "ingress",
        nargs="?",
        type=Key.parse,
        metavar="NAMESPACE/NAME",
        help="one Ingress; a bare name is in --watch-namespace, or else in default",
    )
    flags, settings = parser.parse(argv)
    only: Key | None = flags.ingress
    if only and not only.namespace:
        only = Key(settings.options.namespace or "default", only.name)

    # Importing the SDK takes seconds, which `--help` and a mistyped flag should not cost.
    from glbc.cli.connections import open_cloud, open_cluster
    from glbc.diagnose.status import report, view

    async def read() -> report.Status:
        async with (
            open_cluster(settings, read_only=True) as kube,
            open_cloud(settings) as (site, cloud),
        ):
            return await report.read_status(settings, site, kube, cloud, only)

    status, screen = asyncio.run(read()), Screen(sys.stdout)
    if flags.output == "json":
        screen.json(status)
    else:
        (view.show_one if only else view.show_table)(status, screen)
    return int(any(each.state != report.READY for each in status.ingresses))
