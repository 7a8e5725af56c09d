"""The benchmark's command line."""

import argparse
import asyncio
import os
import platform
import sys
from pathlib import Path

import psutil

from e2e.bench import report
from e2e.bench.rig import Setup
from e2e.bench.rows import QUICK, SLOW, Rows
from fakekube import ProgramError


def parse(argv):
    listing = [
        f"  {name:16}{getattr(Rows, name.replace('-', '_')).__doc__}" for name in QUICK + SLOW
    ]
    parser = argparse.ArgumentParser(
        prog="python -m e2e.bench",
        description="Time a controller against the fake cloud. Exits 1 if a target is missed.",
        epilog="\n".join(["rows:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="run these rows only")
    add("--full", action="store_true", help=f"add the slow rows: {', '.join(SLOW)}")
    add("--kube", choices=("embedded", "real"), default="embedded", help="the Kubernetes API")
    add(
        "--controller",
        metavar="COMMAND",
        default=Setup.command,
        help="in place of `glbc run`; it gets --kubeconfig, --config-file-path and --healthz-port",
    )
    add("--ready-path", metavar="PATH", default=Setup.ready_path, help="gives 200 once it is up")
    add(
        "--chart",
        metavar="FILE",
        type=Path,
        default=Path("build/bench.svg"),
        help="where the rows sweep and large draw their chart (default: %(default)s)",
    )
    flags = parser.parse_args(argv)
    offered = QUICK + SLOW if flags.full else QUICK
    for name in flags.rows:
        if name not in offered:
            parser.error(
                f"{name} is slow; add --full" if name in SLOW else f"no row is named {name}"
            )
    flags.rows = flags.rows or offered
    return flags


async def run(setup, names, chart):
    """A row that fails is reported, and the others still run."""
    rows, figures, failed = Rows(setup), [], False
    for name in names:
        print(f"{name}...", file=sys.stderr)
        try:
            async for figure in rows.run(name):
                figures.append(figure)
                print("  " + " | ".join(filter(None, report.cells(figure))), file=sys.stderr)
        except (OSError, RuntimeError, ProgramError, ExceptionGroup) as error:
            print(f"  {name} failed: {error}", file=sys.stderr)
            failed = True
    print(report.table(figures))
    if rows.points:
        chart.parent.mkdir(parents=True, exist_ok=True)
        chart.write_text(report.chart(rows.points.values()))
        print(f"\nChart: {chart}")
    return int(failed or any(figure.missed for figure in figures))


def main(argv):
    flags = parse(argv)
    print(
        f"Simulated cloud, {flags.kube} Kubernetes API, Python {platform.python_version()}, "
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.cpu_percent(interval=1):.0f}% busy beforehand\n",
        flush=True,
    )
    setup = Setup(flags.controller, flags.ready_path, flags.kube == "real")
    try:
        return asyncio.run(run(setup, flags.rows, flags.chart))
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
