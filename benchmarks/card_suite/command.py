"""The command: its options, its folder and its table."""

import argparse
import os
import signal
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from peer_suite.command import RESULTS, default_folder
from peer_suite.plan import Job, on_standin
from peer_suite.processes import ROOT, Worker
from peer_suite.results import STANDIN_LABEL

from card_suite import plan, steps
from card_suite.steps import ExitInfo, Step
from pytest_gpuperf.report.text import table, wrapped
from pytest_gpuperf.store import files

SUMMARY = "summary.txt"
FIRST_PROCESS_LIMIT_S = 30
_NOT_INHERITED = ("PYTEST_", "GITHUB_", "COV_CORE_", "COVERAGE_", "PYTHONDONTWRITEBYTECODE")
_STANDIN = {"event_floor_ns": 2_500, "default_ns": 50_000, "cupti": True, "process_noise": 0.001, "seed": 0}


def main(argv: list[str] | None = None) -> int:
    started_s = time.monotonic()
    options = _options(argv)
    with tempfile.TemporaryDirectory(prefix="gpuperf-card-") as scratch:
        job = Job(tool="machine", folder=str(Path(scratch, "machine")), project=scratch)
        first = Worker(job).run(min(FIRST_PROCESS_LIMIT_S, options.limit))
    if first.problem:
        print(f"No card to measure on: the first process {first.problem}. Try: gpuperf doctor", file=sys.stderr)
        return 2
    (machine,) = first.records
    folder = (options.output or default_folder(machine)).resolve()
    versions = ", ".join(f"{name} {version}" for name, version in machine.versions.items())
    title = STANDIN_LABEL if machine.standin else wrapped(f"{machine.model}; {versions}")
    stretch = max(1, options.limit / plan.LIMIT_S)
    chosen = [step for step in plan.steps(folder) if step.name.startswith(options.steps)]
    chosen = [replace(step, limit_s=stretch * step.limit_s) for step in chosen]
    return run(chosen, folder, title, _environment(), started_s + options.limit)


def run(chosen: Sequence[Step], folder: Path, title: str, environment: Mapping[str, str], deadline_s: float) -> int:
    """The summary on disk is whole at each moment, and calls a step unfinished until it has ended."""
    endings = {step.name: ExitInfo(step.name, "unfinished") for step in chosen if not step.optional}

    def write_summary() -> str:
        rows = [(ending.name, ending.status, f"{ending.elapsed_s:.0f} s") for ending in endings.values()]
        problems = [wrapped(f"{each.name}: {problem}", "  ") for each in endings.values() for problem in each.problems]
        text = "\n\n".join(filter(None, ["\n".join(problems), title, table(("step", "result", "time"), rows, "llr")]))
        files.write_atomically(folder / SUMMARY, f"{text}\n".encode())
        return text

    folder.mkdir(parents=True, exist_ok=True)
    print(title, f"Writing to {folder}", sep="\n", flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        write_summary()
        for ending in steps.run(chosen, folder, environment, deadline_s):
            endings[ending.name] = ending
            write_summary()
            print(f"{ending.name:<18}{ending.elapsed_s:4.0f} s  {ending.status}", flush=True)
    except KeyboardInterrupt:
        print("Interrupted.")
    print(f"\n{write_summary()}\nWritten to {folder}")
    return 0 if {ending.status for ending in endings.values()} == {steps.PASSED} else 1


def _options(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Run everything that needs a real GPU, the most valuable step first.")
    parser.add_argument("steps", nargs="*", metavar="STEP", help="only the steps whose names start so, such as raw")
    longer = "for the whole run; a longer one stretches each step's limit too (default: %(default)s)"
    parser.add_argument("--limit", type=float, default=plan.LIMIT_S, metavar="SECONDS", help=longer)
    parser.add_argument("--output", type=Path, metavar="DIR", help="(default: a new folder in benchmarks/results)")
    parser.add_argument("--standin", action="store_true", help="test this script over the stand-in GPU")
    options = parser.parse_args(argv)
    names = [step.name for step in plan.steps(Path())]
    for start in options.steps:
        if not any(name.startswith(start) for name in names):
            parser.error(f"no step's name starts with {start!r}. The steps are {', '.join(names)}")
    options.steps = tuple(options.steps or names)
    if not 0 < options.limit < float("inf"):
        parser.error("--limit must be a positive number of seconds")
    if options.output and (options.standin or on_standin()) and options.output.resolve().is_relative_to(RESULTS):
        parser.error("benchmarks/results is for real cards: give the stand-in another --output")
    if options.output and options.output.exists() and (options.output.is_file() or any(options.output.iterdir())):
        parser.error(f"{options.output} is not an empty folder")
    if options.standin:
        sys.path.append(str(ROOT / "tests"))
        import standin

        if reason := standin.unsupported():
            parser.error(reason)
        os.environ.update(standin.environment(frameworks=find_spec("torch") is not None, **_STANDIN))
    return options


def _environment() -> dict[str, str]:
    """Bytecode may be cached, or each of some sixty processes would compile the frameworks' Python again."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    paths = [environment.get("PYTHONPATH"), str(ROOT)]
    plugins = ["pytest_gpuperf.plugin"]
    if on_standin():
        paths += [str(plan.BENCHMARKS), str(ROOT / "tests")]
        plugins += ["card_suite.standin_plugin"]
        environment["JAX_PLATFORMS"] = "cpu"
    return environment | {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_PLUGINS": ",".join(plugins),
        "OPENBLAS_NUM_THREADS": "1",
    }
