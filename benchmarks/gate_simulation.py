"""Simulate the whole gate, confirmations included, on seeded synthetic launch times. No GPU is involved.

Run: python benchmarks/gate_simulation.py [--suites 400] [--only WORD]
"""

import argparse
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np
from msgspec.structs import replace
from scipy.stats import binomtest
from tabulate import tabulate

from pytest_gpuperf import stats
from pytest_gpuperf.gate.confirm import suspects
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.records.benchmark import Benchmark, Environment, Method, Policy, Run
from pytest_gpuperf.records.device import Target

LAUNCHES = 100
LAUNCH_POOL = 2000  # Runs are drawn from so many summarised series of launches, then scaled: it saves minutes.
SLOWED = 2000  # Benchmarks on which each share of caught slowdowns rests, at least.
# A control's noise between processes, as a multiple of the benchmarks'. Launching is the noisiest on an H200.
CONTROL_NOISE = {"memory": 1.0, "arithmetic": 1.0, "launch": 3.0}
NOT_JUDGED = "not judged"
MODEL = Benchmark(
    id="",
    test="",
    target=Target("cuda", "simulated"),
    method=Method("events", "cold"),
    environment=Environment(measured_at=""),
    runs=(Run(summary=stats.summarize([1.0]), samples_ns=(0,)),),
)


Controls = Iterator[dict[str, float]]


@dataclass(frozen=True)
class Scenario:
    name: str
    noise: float
    slowdown: float
    size: int = 200
    baseline_runs: int = 5
    candidate_runs: int = 1
    confirm: bool = True
    paired: bool = False
    drift: float = 0.0
    """The deviation that both runs of a pair share."""
    threshold: float = 0.03
    spread: float = 0.003
    skewed: bool = False
    jittery_noise: float | None = None
    """The noise of every tenth benchmark, where it differs."""
    job_shift: float = 0.0
    """Each job's machine is slower or faster by up to this. Runs then have controls, and one benchmark is slowed."""


FIXED = {"candidate_runs": 5, "confirm": False, "threshold": 0.01}
PAIRED = {"baseline_runs": 6, "candidate_runs": 6, "confirm": False, "paired": True}
HOST = {"slowdown": 1.0, "spread": 0.05, "skewed": True}
SCENARIOS = [
    Scenario("fixed, 1% threshold", 0.002, 0.02, **FIXED),
    Scenario("fixed, 1% threshold", 0.04, 0.30, **FIXED),
    Scenario("fixed, 1% threshold, a tenth at 4%", 0.002, 0.02, jittery_noise=0.04, **FIXED),
    Scenario("confirmed, 1% threshold", 0.002, 0.02, threshold=0.01),
    Scenario("confirmed, 1% threshold, a tenth at 4%", 0.002, 0.02, threshold=0.01, jittery_noise=0.04),
    Scenario("confirmed", 0.005, 0.05),
    Scenario("confirmed", 0.04, 0.30),
    Scenario("confirmed", 0.04, 0.30, size=1),
    Scenario("confirmed, skewed", 0.04, 0.30, skewed=True),
    Scenario("confirmed", 0.002, 0.05, baseline_runs=1),
    Scenario("confirmed", 0.04, 0.50, baseline_runs=1),
    *(
        Scenario("host, skewed", noise, size=size, baseline_runs=runs, **HOST)
        for noise in (0.05, 0.15)
        for runs, size in ((5, 1), (5, 20), (5, 200), (1, 1), (1, 20))
    ),
    Scenario("paired, 4% drift", 0.002, 0.05, drift=0.04, **PAIRED),
    Scenario("paired", 0.04, 0.30, **PAIRED),
    Scenario("jobs shift by up to 4%", 0.002, 0.10, size=50, job_shift=0.04),
    Scenario("jobs shift by up to 4%", 0.005, 0.10, size=50, job_shift=0.04),
    Scenario("jobs shift by up to 4%", 0.01, 0.10, size=50, job_shift=0.04),
]


class Machine:
    def __init__(self, scenario: Scenario, seed: int) -> None:
        self.scenario = scenario
        self.rng = np.random.default_rng(seed)
        series = 100e-6 * np.exp(scenario.spread * self.deviates((LAUNCH_POOL, LAUNCHES)))
        self.pool = [stats.summarize(samples) for samples in series]

    def deviates(self, shape: int | tuple[int, int]) -> np.ndarray:
        return self.rng.exponential(size=shape) - 1 if self.scenario.skewed else self.rng.normal(size=shape)

    def runs(self, noise: float, factors: np.ndarray) -> Iterator[stats.RunSummary]:
        scales = (factors * np.exp(noise * self.deviates(len(factors)))).tolist()
        chosen = [self.pool[index] for index in self.rng.integers(LAUNCH_POOL, size=len(factors))]
        return (
            replace(run, median_s=run.median_s * scale, p10_s=run.p10_s * scale, p99_s=run.p99_s * scale)
            for run, scale in zip(chosen, scales, strict=True)
        )

    def controls(self, shift: float) -> Iterator[dict[str, float]]:
        while self.scenario.job_shift:
            noise = self.scenario.noise
            yield {name: shift * float(np.exp(by * noise * self.rng.normal())) for name, by in CONTROL_NOISE.items()}

    def gate(self, slowdown: float) -> Iterator[tuple[str, int]]:
        """Save a suite and gate it once: each benchmark's verdict, and the confirmations that it took."""
        case = self.scenario
        most_runs = case.candidate_runs + (stats.MAX_CONFIRMATIONS if case.confirm else 0)
        shift = 1 + self.rng.uniform(-case.job_shift, case.job_shift) if case.job_shift else 1.0
        baseline, candidate = [], []
        for index in range(case.size):
            noise = case.jittery_noise if case.jittery_noise and index % 10 == 0 else case.noise
            drift = np.exp(case.drift * self.rng.normal(size=max(case.baseline_runs, most_runs)))
            factor = shift if case.job_shift and index else shift * (1 + slowdown)
            baseline.append(list(self.runs(noise, drift[: case.baseline_runs])))
            candidate.append(self.runs(noise, drift[:most_runs] * factor))
        controls = self.controls(1.0), self.controls(shift)
        return gate_suite(baseline, candidate, case.threshold, (), case.confirm, case.paired, controls)


def gate_suite(
    baseline: Sequence[Sequence[stats.RunSummary]],
    candidate: Sequence[Iterator[stats.RunSummary]],
    threshold: float,
    histories: Sequence[stats.PastNoise | None] = (),
    confirmed: bool = True,
    paired: bool = False,
    controls: tuple[Controls, Controls] | None = None,
) -> Iterator[tuple[str, int]]:
    """Each benchmark's verdict from the shipped gate, or NOT_JUDGED, and the confirmations that it took.

    If `confirmed`, the shipped loop takes as many of a candidate's runs as it wants. Otherwise all are compared.
    """
    model, (old, now) = replace(MODEL, policy=Policy(threshold=threshold)), controls or (iter(()), iter(()))
    entries = [
        replace(model, id=str(index), runs=as_runs(runs, "extra", old), past_noise=history)
        for index, (runs, history) in enumerate(zip_longest(baseline, histories))
    ]
    gate = Gate(entries, frozenset({stats.Verdict.REGRESSED}), paired)
    for entry, runs in zip(entries, candidate, strict=True):
        new = replace(entry, runs=as_runs([next(runs)], "main", now) if confirmed else as_runs(runs, "extra", now))
        while confirmed and suspects(gate, [new]):
            new = replace(new, runs=new.runs + as_runs([next(runs)], "confirmation", now))
        main = gate.decide(new).judgements[0]
        yield NOT_JUDGED if main.kind == "unjudged" else main.verdict, len(new.runs) - 1 if confirmed else 0


def as_runs(summaries: Iterable[stats.RunSummary], origin: str, controls: Controls) -> tuple[Run, ...]:
    return tuple(Run(origin=origin, summary=each, controls=next(controls, {}), samples_ns=(0,)) for each in summaries)


def rate(count: int, trials: int) -> str:
    """With its exact 95% interval (Clopper and Pearson's)."""
    low, high = binomtest(count, trials).proportion_ci()
    return f"{count:,} of {trials:,} ({low:.2%} to {high:.2%})"


def simulate(case: Scenario, suites: int, seed: int) -> list[object]:
    machine = Machine(case, seed)
    suites *= max(1, 10 // case.size)
    failed = unjudged = confirmations = inconclusive = 0
    for _ in range(suites):
        verdicts, done = zip(*machine.gate(0.0), strict=True)
        failed += stats.Verdict.REGRESSED in verdicts
        unjudged += NOT_JUDGED in verdicts
        inconclusive += verdicts.count(stats.Verdict.INCONCLUSIVE)
        confirmations += sum(done)
    if case.job_shift:
        slowed = Counter(next(machine.gate(case.slowdown))[0] for _ in range(suites))
    else:
        slowed = Counter(each for _ in range(-(-SLOWED // case.size)) for each, _ in machine.gate(case.slowdown))
    return [
        case.name,
        case.size,
        f"{case.baseline_runs} v {case.candidate_runs}{'+' if case.confirm else ''}",
        f"{case.noise:.1%}",
        rate(failed, suites),
        f"{unjudged / suites:.1%}",
        f"{inconclusive / suites / case.size:.0%}",
        f"{confirmations / suites / case.size:.2f}",
        f"{slowed[stats.Verdict.REGRESSED] / slowed.total():.1%} of +{case.slowdown:.0%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", type=int, default=400, help="unchanged suites a row; ten times that for size 1")
    parser.add_argument("--only", default="", help="run the scenarios whose name contains this")
    options = parser.parse_args()
    rows = [simulate(case, options.suites, seed) for seed, case in enumerate(SCENARIOS) if options.only in case.name]
    headers = ["Scenario", "Tests", "Runs", "Noise", "Suites failed", "Not judged", "Inconclusive", "Extra runs"]
    print(tabulate(rows, [*headers, "Caught"], tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
