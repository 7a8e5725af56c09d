"""`glbc status`: what each Ingress serves, waits for or fails on."""

import asyncio
from collections.abc import Sequence

from glbc.cli.flags import ReportParser, print_report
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
    from glbc.cli.connections import open_for_report
    from glbc.diagnose.status import report, view

    async def read() -> report.Status:
        async with open_for_report(settings) as connections:
            return await report.read_status(settings, *connections, only)

    status = asyncio.run(read())
    print_report(flags, status, view.show_one if only else view.show_table)
    return int(any(each.state != report.READY for each in status.ingresses))
