"""`gpuperf monitor`"""

import argparse
import sys
from importlib.util import find_spec

from pytest_gpuperf.cli import FAILED, INTERRUPTED, OK
from pytest_gpuperf.monitor.collector import Collector
from pytest_gpuperf.monitor.snapshot import as_json
from pytest_gpuperf.monitor.stress.console import run_stress
from pytest_gpuperf.monitor.stress.records import LOADS, Plan
from pytest_gpuperf.monitor.view.frame import panel_text, snapshot_text
from pytest_gpuperf.monitor.view.pages import stress_report
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.units import parse_duration

ONCE_TIMEOUT_S = 10.0  # without persistence mode, NVML takes seconds to wake the GPUs
MOST_CPU_WORKERS = 1024


def declare_monitor(parser: argparse.ArgumentParser) -> None:
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--once", action="store_true", help="print one snapshot as plain text, and exit")
    mode.add_argument(
        "--stress",
        nargs="?",
        const=",".join(LOADS),
        metavar="LOADS",
        help=f"load the machine and say whether it holds steady: some of {','.join(LOADS)}, or all of them",
    )
    parser.add_argument("--json", action="store_true", help="with --once or --stress: print JSON")
    parser.add_argument("--interval", default="2s", metavar="TIME", help="the refresh interval (default: %(default)s)")
    stress = parser.add_argument_group("stress test")
    stress.add_argument("--duration", default="30s", metavar="TIME", help="up to 60min (default: %(default)s)")
    stress.add_argument(
        "--gpu", type=int, action="append", metavar="N", help="a GPU, by nvidia-smi's number; repeatable (default: all)"
    )
    stress.add_argument(
        "--cpu-workers", type=int, metavar="N", help="processes that load the CPU (default: one per core)"
    )


def run_monitor(options: argparse.Namespace) -> int:
    plan, interval_s = _plan(options), _seconds("--interval", options.interval, "100ms", "60min")
    if options.once:
        snapshot = Collector().snapshot(ONCE_TIMEOUT_S)
        print(as_json(snapshot) if options.json else snapshot_text(snapshot))
        return OK
    if options.stress is not None:
        report, stopped = run_stress(plan, show_progress=not options.json)
        print(as_json(report) if options.json else panel_text(stress_report(report, None)))
        return INTERRUPTED if stopped else OK if report.verdict == "steady" else FAILED
    if options.json:
        raise GpuperfError("--json goes with --once or --stress")
    if find_spec("textual") is None:
        raise GpuperfError("the live view needs Textual: pip install 'pytest-gpuperf[monitor]', or use --once")
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        raise GpuperfError("the live view needs a terminal; --once prints one snapshot")
    from pytest_gpuperf.monitor.app import MonitorApp

    app = MonitorApp(interval_s, plan)
    app.run(mouse=False)  # leaves selecting and copying text to the terminal
    return FAILED if app.return_code else OK


def _plan(options: argparse.Namespace) -> Plan:
    loads = LOADS if options.stress is None else [load.strip() for load in options.stress.split(",")]
    if unknown := [load for load in loads if load not in LOADS]:
        raise GpuperfError(f"--stress: {unknown[0]!r} is not a load; choose from {', '.join(LOADS)}")
    if options.cpu_workers is not None and not 1 <= options.cpu_workers <= MOST_CPU_WORKERS:
        raise GpuperfError(f"--cpu-workers must be from 1 to {MOST_CPU_WORKERS}")
    if options.gpu and options.once:
        raise GpuperfError("--gpu chooses the GPUs of a stress test; --once shows them all")
    return Plan(
        loads=tuple(load for load in LOADS if load in loads),
        duration_s=_seconds("--duration", options.duration, "1s", "60min"),
        gpus=tuple(sorted(set(options.gpu))) if options.gpu else None,
        cpu_workers=options.cpu_workers,
    )


def _seconds(option: str, given: str, least: str, most: str) -> float:
    try:
        seconds = parse_duration(given)
    except GpuperfError as error:
        raise GpuperfError(f"{option}: {error}") from None
    if not parse_duration(least) <= seconds <= parse_duration(most):
        raise GpuperfError(f"{option} must be from {least} to {most}")
    return seconds
