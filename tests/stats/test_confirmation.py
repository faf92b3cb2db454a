"""Repeated looks, on simulated launch times. benchmarks/gate_simulation.py measures the rates more finely."""

from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

import factories
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.records.benchmark import Policy
from pytest_gpuperf.stats import MAX_CONFIRMATIONS, PastNoise, Verdict


@pytest.fixture
def gate(rng):
    """Saves a suite and gates it with the shipped loop; counts the verdicts, and the confirmations that they took."""
    model = factories.benchmark(processes=1, each_run={"noise": 0.005, "origin": "extra", "launches": 40})

    def runs(count, noise, factor=1.0):
        run = model.runs[0]
        scales = factor * np.exp(noise * (rng.exponential(size=count) - 1))
        times = ({"median_s": run.summary.median_s * by, "p10_s": run.summary.p10_s * by} for by in scales.tolist())
        return tuple(replace(run, summary=replace(run.summary, **each)) for each in times)

    def run(size, noise, factor=1.0, baseline_runs=5, threshold=0.03, first=None, history=None):
        saved = replace(model, policy=Policy(threshold=threshold), environment=factories.environment(card="one"))
        baseline = [
            replace(saved, id=str(index), runs=runs(baseline_runs, noise), past_noise=history) for index in range(size)
        ]
        judge = Gate(baseline, frozenset({Verdict.REGRESSED}))

        starts = (
            replace(saved, id=entry.id, runs=runs(1, 0, first) if first else runs(1, noise, factor))
            for entry in baseline
        )
        results = [factories.confirmed(judge, start, lambda *_: runs(1, noise, factor)[0]) for start in starts]
        return Counter(each.verdict for each in results), Counter(len(each.benchmark.runs) - 1 for each in results)

    return run


def test_a_pass_costs_no_process(gate):
    assert gate(100, 0.002) == ({"unchanged": 100}, {0: 100})


def test_a_clear_regression_is_confirmed_exactly_once(gate):
    assert gate(100, 0.002, 1.2) == ({"regressed": 100}, {1: 100})


def test_suspicion_gets_a_bounded_number_of_runs(gate):
    _, confirmations = gate(50, 0.04, 1.15)
    assert confirmations.most_common(1)[0][0] == max(confirmations) == MAX_CONFIRMATIONS


def test_noise_that_no_confirmation_could_overcome_costs_few_runs(gate):
    verdicts, confirmations = gate(200, 0.04, threshold=0.005)
    assert verdicts["inconclusive"] > 150
    assert confirmations[0] > 140


@pytest.mark.parametrize("first", [None, 1.004])
def test_one_percent_is_caught_even_if_the_first_run_reads_under_the_threshold(gate, first):
    assert gate(100, 0.0012, 1.01, threshold=0.005, first=first)[0]["regressed"] >= 95


def test_history_proves_what_twelve_runs_alone_often_cannot(gate):
    history = PastNoise(degrees=32, median=0.003, p10=0.003, p99=0.003)
    without, known = (gate(100, 0.003, 1.01, threshold=0.005, history=each)[0] for each in (None, history))
    assert known["regressed"] >= without["regressed"] + 10


def test_two_slow_processes_in_a_row_are_not_final(gate):
    assert min(gate(20, 0.001, 1.01, threshold=0.005)[1]) > 2


@pytest.mark.parametrize(("size", "suites"), [(1, 500), (50, 40)])
def test_repeated_looks_keep_the_suite_error_rate(gate, size, suites):
    assert sum(gate(size, 0.04)[0]["regressed"] > 0 for _ in range(suites)) <= 0.004 * suites


@pytest.mark.parametrize("baseline_runs", [1, 5])
def test_twice_as_slow_fails_on_a_busy_host(gate, baseline_runs):
    assert sum(gate(10, 0.1, 2, baseline_runs)[0]["regressed"] for _ in range(30)) >= 0.97 * 300
