"""The command: its options, and the order in which the processes get the card."""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import closing
from importlib.util import find_spec
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from peer_suite import plan, targets
from peer_suite.plan import GATE, TOOLS, Job
from peer_suite.processes import EXAMPLES, ROOT, ExitInfo, Worker, make_project
from peer_suite.readings import GateRun, Machine, Reading
from peer_suite.results import SAMPLES, STANDIN_LABEL, Results

RESULTS = ROOT / "benchmarks" / "results"
LIMIT_S = 470  # leaves time to stop the last process and write the report within eight minutes
PATIENCE_S = 60  # for one process, which takes under ten
MOST_FAILURES = 2  # in a row, after which a tool is left out
AHEAD = 3  # processes that import while another measures: enough to hide the seconds that torch takes
CORES_FOR_AHEAD = 8  # with fewer, those imports would disturb the measurement
_STANDIN = {"event_floor_ns": 2_500, "default_ns": 50_000, "cupti": True}


def main(argv: list[str] | None = None) -> int:
    options = _options(argv)
    deadline = time.monotonic() + options.limit
    with tempfile.TemporaryDirectory(prefix="gpuperf-peers-") as scratch:
        project = Path(scratch, "project")
        make_project(project, EXAMPLES[-1:] if options.quick else EXAMPLES)
        folders = (str(Path(scratch, str(number))) for number in count())
        base = Job(tool="machine", folder=next(folders), project=str(project), defaults=options.defaults)
        ending = Worker(base).run(PATIENCE_S)
        if ending.problem:
            print(f"No card to measure on: the first process {ending.problem}. Try: gpuperf doctor", file=sys.stderr)
            return 2
        (machine,) = ending.records
        results = Results(options.output or default_folder(machine), machine, options.defaults)
        print(STANDIN_LABEL if machine.standin else machine.model, f"Writing to {results.folder}", sep="\n", flush=True)
        jobs = ((number, replace(job, folder=next(folders))) for number, job in _jobs(base, options))
        try:
            _run(jobs, results, deadline, options.limit if options.defaults else PATIENCE_S)
        except KeyboardInterrupt:
            results.problems["interrupted"] += 1
    print(f"\n{results.write_report()}\nWritten to {results.folder}")
    return 0 if all(target.verdict == targets.MET for target in results.targets()) else 1


def _options(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Run gpuperf's timers beside its peers, and check every target.")
    parser.add_argument("--quick", action="store_true", help="2 processes, 3 kernels and 2 gate runs of one example")
    parser.add_argument("--processes", type=int, metavar="N", help=f"for each tool (default: {plan.PROCESSES})")
    parser.add_argument("--gate-runs", type=int, metavar="N", help=f"(default: {plan.GATE_RUNS})")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS), metavar="TOOL", help="%(choices)s")
    parser.add_argument("--kernels", nargs="+", choices=plan.CASES, metavar="KERNEL", help="%(choices)s")
    parser.add_argument("--defaults", action="store_true", help="lower no tool's defaults; raise --limit with it")
    parser.add_argument("--limit", type=float, default=LIMIT_S, metavar="SECONDS", help="(default: %(default)s)")
    parser.add_argument("--output", type=Path, metavar="DIR", help="(default: a new folder in benchmarks/results)")
    parser.add_argument("--standin", action="store_true", help="test this script over the stand-in GPU")
    options = parser.parse_args(argv)
    if options.processes is None:
        options.processes = 2 if options.quick else plan.PROCESSES
    if options.gate_runs is None:
        options.gate_runs = 2 if options.quick else plan.GATE_RUNS
    if options.processes < 1 or options.gate_runs < 0:
        parser.error("--processes must be 1 or more, and --gate-runs 0 or more")
    options.kernels = tuple(dict.fromkeys(options.kernels or (plan.QUICK_CASES if options.quick else plan.CASES)))
    if options.output and (options.standin or plan.on_standin()) and options.output.resolve().is_relative_to(RESULTS):
        parser.error("benchmarks/results is for real cards: give the stand-in another --output")
    if options.output and (options.output / SAMPLES).exists():
        parser.error(f"{options.output} holds another run's results")
    if options.standin:
        sys.path.append(str(ROOT / "tests"))
        import standin

        if reason := standin.unsupported():
            parser.error(reason)
        os.environ.update(standin.environment(frameworks=find_spec("torch") is not None, **_STANDIN))
    return options


def default_folder(machine: Machine) -> Path:
    if machine.standin:
        return Path(tempfile.mkdtemp(prefix="gpuperf-standin-"))
    return RESULTS / f"{'-'.join(machine.model.lower().split())}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}"


def _jobs(base: Job, options: argparse.Namespace) -> Iterator[tuple[int, Job]]:
    """In rounds, so that a drift of the card falls on all tools alike, and a run cut short has some of everything."""
    gate, rounds = replace(base, tool=GATE.name), options.processes
    for number in range(rounds):
        for tool in dict.fromkeys(options.tools):
            yield number + 1, replace(base, tool=tool, cases=options.kernels)
        if number == 0 and options.gate_runs:
            yield 0, replace(gate, saving=True)
        for run in range(options.gate_runs * number // rounds, options.gate_runs * (number + 1) // rounds):
            yield run + 1, gate


def _run(jobs: Iterator[tuple[int, Job]], results: Results, deadline: float, patience_s: float) -> None:
    failures: Counter[str] = Counter()
    with closing(_started(job for job in jobs if failures[job[1].tool] < MOST_FAILURES)) as workers:
        for number, worker in workers:
            job, started = worker.job, time.monotonic()
            if failures[job.tool] >= MOST_FAILURES:
                continue
            if started >= deadline:
                results.problems["the time limit was reached, and the remaining processes were not run"] += 1
                return
            ending = worker.run(min((2 if job.saving else 1) * patience_s, deadline - started))
            useful = _keep(ending, job, number, results)
            failures[job.tool] = 0 if useful else failures[job.tool] + 1
            if ending.lasting or (job.saving and not useful) or failures[job.tool] >= MOST_FAILURES:
                failures[job.tool] = MOST_FAILURES
                results.problems[f"{job.tool} is left out from here on"] += 1
            spent_s = time.monotonic() - started
            results.spent_s[job.tool] += spent_s
            results.write_report()
            title = "gate baseline" if job.saving else f"{job.tool} {number}"
            results.log(title, ending.log)
            print(f"{title:<22}{spent_s:5.1f} s  {ending.problem or ('' if useful else 'no result')}", flush=True)


def _started(jobs: Iterator[tuple[int, Job]]) -> Iterator[tuple[int, Worker]]:
    """Each job's worker, started a few turns before it is due. None touches the card until it is run."""
    ahead = AHEAD if (os.cpu_count() or 1) >= CORES_FOR_AHEAD else 0
    waiting: deque[tuple[int, Worker]] = deque()
    try:
        while True:
            while len(waiting) <= ahead and (entry := next(jobs, None)):
                waiting.append((entry[0], Worker(entry[1])))
            if not waiting:
                return
            yield waiting[0]
            waiting.popleft()[1].end()
    finally:
        for _, worker in waiting:
            worker.end()


def _keep(ending: ExitInfo, job: Job, number: int, results: Results) -> bool:
    """Whether the process gave anything to go on."""
    if ending.problem:
        results.problems[f"{job.tool} {ending.problem}"] += 1
    readings = [replace(record, process=number) for record in ending.records if isinstance(record, Reading)]
    gates = [record for record in ending.records if isinstance(record, GateRun)]
    if job.saving:
        results.problems.update(f"saving the baseline: {failure}" for run in gates for failure in run.failures)
        return any(Path(job.project, "baselines").glob("baseline*"))
    for record in (*readings, *gates):
        results.add(record)
    return bool(gates) or any(reading.result_ns is not None for reading in readings)
