"""Gates simulated suites with an H200's noise, and holds the rule to its targets.

Run: python benchmarks/gate_h200.py [--suites 300] [--only WORD]

Each recorded process is replayed through the shipped sampler at the threshold in question. That gives each of 14
kernels its sampling errors, its noise between runs, and the slowdown that 1% or 5% more work causes. A suite repeats
those kernels up to 200 benchmarks. Its runs are drawn at random with that noise, so they are not a GPU's figures.
"""

import argparse
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache

import numpy as np
from gate_simulation import gate_suite, rate
from msgspec.structs import replace
from replay_sampler import Replay, recordings
from tabulate import tabulate

from pytest_gpuperf import stats
from pytest_gpuperf.measure.sampling import Sampler
from pytest_gpuperf.records.benchmark import Run

SIZE, BASELINE_RUNS = 200, 5
STEADY = 0.00205  # Kernels whose recorded medians repeat to 0.2%, as rounded.


@dataclass(frozen=True)
class Kernel:
    name: str
    steady: bool
    runs: list[stats.RunSummary]
    centres: np.ndarray
    """The logarithms of the median, the 10th and the 99th percentile: a row each for 0, 1 and 5% more work."""
    residuals: np.ndarray
    """How far each replayed run lies from those: by size, by process and by statistic."""

    @property
    def covariance(self) -> np.ndarray:
        sizes, processes, _ = self.residuals.shape
        return np.einsum("spi,spj->ij", self.residuals, self.residuals) / (sizes * (processes - 1))


def replayed(run: Run, threshold: float) -> stats.RunSummary:
    timer = Replay(run)
    return Sampler(timer, 1.0, threshold, lambda phase: nullcontext(), clock=lambda: timer.now_s).run().summary


@cache
def kernels(threshold: float) -> list[Kernel]:
    found = []
    for name, by_work in recordings().items():
        sizes = [by_work[work] for work in sorted(by_work, key=float)]
        recorded = np.log([[run.summary.median_s for run in size] for size in sizes])
        runs = [[replayed(run, threshold) for run in size] for size in sizes]
        logs = np.log([[(run.median_s, run.p10_s, run.p99_s) for run in size] for size in runs])
        steady, centres = recorded.var(axis=1, ddof=1).mean() <= STEADY**2, logs.mean(axis=1)
        found.append(Kernel(name, steady, [run for size in runs for run in size], centres, logs - centres[:, None]))
    return found


@dataclass(frozen=True)
class Case:
    threshold: float
    more_work: int = 0
    """In percent, given to the steady kernels."""
    saves: int = 0
    """Earlier saves, whose noise the baseline carries."""
    noise: str = "normal"
    share: float = 0.02
    """Of `--suites`. Only the rate of failed suites needs them all."""

    def __str__(self) -> str:
        words = [f"{self.more_work}% more work" if self.more_work else "unchanged"]
        words += [f"{self.saves} earlier saves"] * bool(self.saves) + [self.noise] * (self.noise != "normal")
        return ", ".join(words)


CASES = [
    UNCHANGED := Case(0.005, share=1),
    Case(0.005, saves=4, share=0.1),
    Case(0.005, noise="two levels", share=0.2),
    Case(0.005, noise="slow processes", share=0.2),
    Case(0.03, share=0.2),
    ONE_PERCENT := Case(0.005, more_work=1),
    Case(0.005, more_work=1, saves=4),
    Case(0.005, more_work=1, noise="two levels"),
    Case(0.005, more_work=1, noise="slow processes"),
    FIVE_PERCENT := Case(0.03, more_work=5),
]


class Machine:
    """Part of a run's noise is shared by all benchmarks of its process, as much as in the recordings.

    With "two levels", nine tenths of the variance comes from a process being either fast or slow. With "slow
    processes", one process in 20 is also 1% slower on every benchmark.
    """

    def __init__(self, case: Case, seed: int) -> None:
        self.case, self.rng, found = case, np.random.default_rng(seed), kernels(case.threshold)
        self.kernels = [found[index % len(found)] for index in range(SIZE)]
        self.factors = np.linalg.cholesky([kernel.covariance for kernel in self.kernels])
        correlations = np.corrcoef([kernel.residuals[:, :, 0].ravel() for kernel in found])
        self.shared = 0.9 if case.noise == "two levels" else correlations[np.triu_indices(len(found), 1)].mean()

    def processes(self, count: int, more_work: int = 0) -> list[Iterator[stats.RunSummary]]:
        """For each benchmark, its run in each of so many processes."""
        common = self.rng.choice([-1, 1], count) if self.case.noise == "two levels" else self.rng.normal(size=count)
        deviates = self.rng.normal(size=(SIZE, count, 3))
        deviates[:, :, 0] = self.shared**0.5 * common + (1 - self.shared) ** 0.5 * deviates[:, :, 0]
        logs = deviates @ self.factors.transpose(0, 2, 1)
        if self.case.noise == "slow processes":
            logs += 0.01 * (self.rng.random((count, 1)) < 0.05)
        size = (0, 1, 5).index(more_work)
        logs += np.array([kernel.centres[size * kernel.steady] for kernel in self.kernels])[:, None]
        chosen = self.rng.integers(len(self.kernels[0].runs), size=(SIZE, count))
        return list(map(summaries, self.kernels, chosen.tolist(), np.exp(logs).tolist()))

    def gate(self) -> Iterator[tuple[Kernel, stats.Verdict, int]]:
        histories = [None] * SIZE
        for _ in range(self.case.saves):
            histories = list(map(stats.past_noise, map(list, self.processes(BASELINE_RUNS)), histories))
        baseline = list(map(list, self.processes(BASELINE_RUNS)))
        candidate = self.processes(1 + stats.MAX_CONFIRMATIONS, self.case.more_work)
        for kernel, outcome in zip(
            self.kernels, gate_suite(baseline, candidate, self.case.threshold, histories), strict=True
        ):
            yield kernel, *outcome


def summaries(kernel: Kernel, chosen: list[int], times_s: list[list[float]]) -> Iterator[stats.RunSummary]:
    for index, (median_s, p10_s, p99_s) in zip(chosen, times_s, strict=True):
        yield replace(kernel.runs[index], median_s=median_s, p10_s=p10_s, p99_s=p99_s)


def simulate(case: Case, suites: int, seed: int) -> tuple[int, dict[object, Counter]]:
    """The suites that failed, and the outcomes by kernel's name and by whether it is steady."""
    machine, failed, counts = Machine(case, seed), 0, defaultdict(Counter)
    for _ in range(suites):
        outcomes = list(machine.gate())
        failed += any(verdict is stats.Verdict.REGRESSED for _, verdict, _ in outcomes)
        for kernel, verdict, done in outcomes:
            for key in (kernel.name, kernel.steady):
                counts[key].update({"all": 1, verdict: 1, "confirmed": bool(done), "confirmations": done})
    return failed, counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", type=int, default=300, help="suites in the first row; 3,000 resolve its target")
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    options = parser.parse_args()
    unchanged, slowed, results = [], [], {}
    for seed, case in enumerate(CASES):
        if options.only not in str(case):
            continue
        suites = max(round(case.share * options.suites), 1)
        failed, counts = results[case] = simulate(case, suites, seed)
        steady, noisy, start = shares(counts[True]), shares(counts[False]), (str(case), f"{100 * case.threshold:g}%")
        if case.more_work:
            caught = f"{steady['regressed']:.1%} of {counts[True]['all']:,}"
            slowed.append((*start, caught, f"{steady['confirmations']:.1f}"))
        else:
            figures = (f"{group[key]:.1%}" for group in (steady, noisy) for key in ("inconclusive", "confirmed"))
            extra = SIZE * shares(counts[True] + counts[False])["confirmations"]
            unchanged.append((*start, rate(failed, suites), *figures, f"{extra:.0f}"))
    headers = (f"{group}: {share}" for group in ("Steady", "Noisy") for share in ("inconclusive", "confirmed"))
    show(unchanged, ("Case", "Threshold", "Suites failed", *headers, "Confirmations in a suite"))
    show(slowed, ("Case", "Threshold", "Steady kernels caught", "Confirmations each"))
    if options.only:
        return 0
    show(by_kernel(results[UNCHANGED][1], results[ONE_PERCENT][1]), ("Kernel", "Noise", "Inconclusive", "1% caught"))
    targets = {
        "95% of 1% slowdowns caught": shares(results[ONE_PERCENT][1][True])["regressed"] >= 0.95,
        "under 1 in 1,000 unchanged suites fails": results[UNCHANGED][0] < 0.001 * options.suites,
        "under 10% of steady kernels inconclusive": shares(results[UNCHANGED][1][True])["inconclusive"] < 0.1,
        "99% of 5% slowdowns caught": shares(results[FIVE_PERCENT][1][True])["regressed"] >= 0.99,
    }
    for text, met in targets.items():
        print(f"{'met' if met else 'MISSED'}: {text}")
    return 0 if all(targets.values()) else 1


def by_kernel(unchanged: dict[object, Counter], slowed: dict[object, Counter]) -> list[tuple[str, ...]]:
    steady = [(kernel.covariance[0, 0] ** 0.5, kernel.name) for kernel in kernels(UNCHANGED.threshold) if kernel.steady]
    return [
        (
            name,
            f"{noise:.2%}",
            f"{shares(unchanged[name])['inconclusive']:.1%}",
            f"{shares(slowed[name])['regressed']:.1%}",
        )
        for noise, name in sorted(steady)
    ]


def shares(counts: Counter) -> Counter:
    return Counter({key: count / counts["all"] for key, count in counts.items()})


def show(rows: list[tuple[str, ...]], headers: tuple[str, ...]) -> None:
    if rows:
        print(tabulate(rows, headers, tablefmt="github", disable_numparse=True), "\n")


if __name__ == "__main__":
    sys.exit(main())
