"""Replays an H200's recorded launches through the shipped sampler: how soon it stops, and how well it then repeats.

Run: python benchmarks/replay_sampler.py

The durations are a GPU's, recorded eight to a hold. The clock is a model: each launch costs its duration, the
recorded time of the call on the host, and what nvbench spent around each launch on that card in the same order.
"""

import gzip
import itertools
import math
import sys
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path
from statistics import median, stdev

from tabulate import tabulate

from pytest_gpuperf.backends import Method, Timer
from pytest_gpuperf.kernels.cuda.timers.rest import Bursts
from pytest_gpuperf.measure.sampling import Sampler
from pytest_gpuperf.records.benchmark import DEFAULT_THRESHOLD, Run
from pytest_gpuperf.store import format

RECORDINGS = Path(__file__).parent / "results" / "h200"
AROUND_LAUNCH_S = 75e-6  # nvbench took 102 ms for 1,288 launches of 4.8 us
OTHER_LAUNCHES = 7  # the first call, and the checks for work on other streams
TARGET_S = 0.05
TOLERATED = 1.25  # four processes give a deviation only to about this factor, when three sizes are pooled


class Replay(Timer):
    """A recording that runs out starts again from its first sampled launch."""

    method = Method("events", "cold", "rested")

    def __init__(self, run: Run) -> None:
        self.now_s, self.step_ns = 0.0, run.step_ns
        self._host_s = run.host.median_s
        self._durations_ns = itertools.chain(run.warmup_ns, itertools.cycle(run.samples_ns))
        self._bursts = Bursts(self._pause, lambda: self.now_s)
        self._bursts.start(capped=False)

    def _pause(self, duration_s: float) -> None:
        self.now_s += duration_s

    def sample(self, most: int) -> list[int]:
        self._bursts.pause_if_due()
        duration_ns = next(self._durations_ns)
        self.now_s += duration_ns * 1e-9 + self._host_s + AROUND_LAUNCH_S
        self._bursts.count(duration_ns * 1e-9)
        return [duration_ns]


def replay(recorded: Run) -> tuple[Run, float]:
    """The run that the sampler makes of the recording, and the time to it."""
    timer = Replay(recorded)
    run = Sampler(timer, 1.0, DEFAULT_THRESHOLD, lambda phase: nullcontext(), clock=lambda: timer.now_s).run()
    return run, timer.now_s + OTHER_LAUNCHES * (run.summary.median_s + recorded.host.median_s + AROUND_LAUNCH_S)


def recordings() -> dict[str, dict[str, list[Run]]]:
    """For each kernel and each of its three sizes, the run of each process."""
    found: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted(RECORDINGS.glob("kernels-*.json.gz")):
        for entry in format.decode(gzip.decompress(path.read_bytes()), path.name).benchmarks:
            parameters = dict(entry.workload.parameters)
            work = parameters.pop("work")
            name = entry.id.partition("::test_")[2].partition("[")[0]
            found[" ".join([name, *parameters.values()])][work].append(entry.runs[0])
    return found


def deviation(sizes: list[list[Run]]) -> float:
    """Of the median between processes, pooled over the sizes."""
    return pooled([stdev(math.log(run.summary.median_s) for run in runs) for runs in sizes])


def pooled(deviations: list[float]) -> float:
    return math.sqrt(sum(each**2 for each in deviations) / len(deviations))


def main() -> int:
    rows, ratios, short_s = [], [], []
    for name, by_work in recordings().items():
        sizes = list(by_work.values())
        replayed = [[replay(run) for run in runs] for runs in sizes]
        runs, times_s = zip(*itertools.chain(*replayed), strict=True)
        before, after = deviation(sizes), deviation([[run for run, _ in size] for size in replayed])
        time_s = median(run.summary.median_s for run in runs)
        ratios.append(after / before)
        short_s += [times_s] if time_s < 1e-3 else []
        launches = [median(run.summary.count for run in side) for side in (itertools.chain(*sizes), runs)]
        rows.append(
            (name, 1e6 * time_s, *launches, 100 * before, 100 * after, 1e3 * median(times_s), 1e3 * max(times_s))
        )
    headers = (
        "kernel",
        "us",
        "launches\nrecorded",
        "\nreplayed",
        "deviation %\nrecorded",
        "\nreplayed",
        "ms\nmedian",
        "\nmost",
    )
    print(
        tabulate(
            sorted(rows, key=lambda row: row[1]),
            headers,
            floatfmt=("", ".1f", ".0f", ".0f", ".2f", ".2f", ".0f", ".0f"),
        )
    )
    ratio, slowest_s, each_s = median(ratios), max(map(median, short_s)), list(itertools.chain(*short_s))
    targets = {
        f"each kernel under 1 ms takes {1e3 * TARGET_S:.0f} ms or less ({1e3 * slowest_s:.0f} ms)": slowest_s
        <= TARGET_S,
        f"results repeat as well as from all launches (median ratio of deviations {ratio:.2f})": ratio <= TOLERATED,
    }
    over = sum(time_s > TARGET_S for time_s in each_s)
    print(f"\n{over} of the {len(each_s)} runs under 1 ms took longer, the slowest {1e3 * max(each_s):.0f} ms.")
    print("The large product's recording holds the power cap, which a replayed pause cannot lift.\n")
    for text, met in targets.items():
        print(f"{'met' if met else 'MISSED'}: {text}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
