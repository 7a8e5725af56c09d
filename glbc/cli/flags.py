"""What plan, status, gc and check share: the flags of `run`, and output as text or JSON."""

import argparse
import logging
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

from glbc.diagnose.screen import Screen
from glbc.settings import Parser, Settings, add_flags, parse_flags, settings_from

R = TypeVar("R")

_RUN_FLAGS = """
Every flag of `glbc run` works here too. Give the ones that your controller has, above all:
  --kubeconfig FILE        the cluster (default: $KUBECONFIG, else ~/.kube/config)
  --config-file-path FILE  a gce.conf with project-id and local-zone; not needed on GCE
  --alongside, --watch-namespace, --ingress-class, --default-backend-service
`glbc run --help` lists them all.
"""


class ReportParser(Parser):
    def __init__(self, command: str, usage: str, description: str, epilog: str) -> None:
        super().__init__(
            prog=f"glbc {command}",
            usage=f"glbc {command} {usage}".rstrip() + " [-o json] [flags of run]",
            description=description,
            epilog=epilog + _RUN_FLAGS,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self._short_help = ""

    def format_help(self) -> str:
        return self._short_help or super().format_help()

    def parse(self, argv: Sequence[str]) -> tuple[argparse.Namespace, Settings]:
        self.add_argument(
            "-o", "--output", choices=("text", "json"), default="text", help="(default: text)"
        )
        self._short_help = self.format_help()
        add_flags(self)
        flags = parse_flags(self, argv)
        settings = settings_from(flags)
        if settings.log_level == "debug":
            from glbc.telemetry import log_as_json

            log_as_json("debug")
        else:
            # The controller's log would report writes that a dry run only pretends to make.
            logging.basicConfig(stream=sys.stderr, level=logging.CRITICAL)
        return flags, settings


def print_report(
    flags: argparse.Namespace, report: R, as_text: Callable[[R, Screen], None]
) -> None:
    if flags.output == "json":
        Screen(sys.stdout).json(report)
    else:
        as_text(report, Screen(sys.stdout))
