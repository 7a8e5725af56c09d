"""`glbc status`: what each Ingress serves, waits for or fails on."""

import asyncio
from collections.abc import Sequence

from glbc.cli.flags import ReportParser, print_report
from glbc.diagnose.status.selection import Selection
from kubeloop.api import Key

_DESCRIPTION = """\
Show what each Ingress serves, waits for or fails on. Nothing is ever written.

  glbc status                        a table of all shared classes and Ingresses
  glbc status -n shop                a table of one namespace's Ingresses
  glbc status shop/web               one, from forwarding rule to endpoint health, with remedies
  glbc status ingressclass/public    a shared class, with its members
"""
_EPILOG = """\
Exit code: 0 if all that is shown is ready, 1 if not, 2 if that cannot be told.
"""


def main(argv: Sequence[str]) -> int:
    usage = "[[NAMESPACE/]NAME | ingressclass/NAME] [-n NAMESPACE | -A]"
    parser = ReportParser("status", usage, _DESCRIPTION, _EPILOG)
    parser.add_argument(
        "ingress",
        nargs="?",
        type=Key.parse,
        metavar="NAMESPACE/NAME",
        help="one Ingress; a bare name is in -n, else in --watch-namespace, else in default",
    )
    parser.add_argument("-n", "--namespace", default="", help="only this namespace")
    parser.add_argument(
        "-A", "--all-namespaces", action="store_true", help="every namespace (the default)"
    )
    flags, settings = parser.parse(argv)
    watched = settings.options.namespace
    only, namespace = Selection.of(flags.ingress, flags.namespace, flags.all_namespaces, watched)

    # Importing the SDK takes seconds, which `--help` and a mistyped flag should not cost.
    from glbc.cli.connections import open_for_report
    from glbc.diagnose.status import report, view

    async def read() -> report.Status:
        async with open_for_report(settings) as connections:
            return await report.read_status(settings, *connections, only, namespace)

    status = asyncio.run(read())
    print_report(flags, status, view.show_one if only else view.show_table)
    return int(not status.is_ready)
