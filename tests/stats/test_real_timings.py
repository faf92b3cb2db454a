"""Real GPU timings of unchanged code, two processes of each benchmark, and the same slowed by a known factor."""

from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np

from pytest_gpuperf.stats import compare_suite, warmup


def shares(benchmarks, factor):
    """The share of each verdict, with either run as the baseline. Each commit is a suite."""
    suites = defaultdict(list)
    for benchmark in benchmarks:
        suites[benchmark["name"].partition("@")[2]].append(benchmark)
    verdicts = Counter()
    for suite in suites.values():
        for side in (0, 1):
            baseline = {each["name"]: [each["runs"][side]] for each in suite}
            candidate = {each["name"]: [np.multiply(each["runs"][1 - side], factor)] for each in suite}
            verdicts.update(result.verdict for result in compare_suite(baseline, candidate).values())
    return Counter({verdict: count / verdicts.total() for verdict, count in verdicts.items()})


def test_quiet_card(real_timings):
    benchmarks = real_timings("aa_p100_gridtools")
    unchanged = shares(benchmarks, 1)
    assert unchanged["regressed"] == 0
    assert unchanged["inconclusive"] <= 0.005
    assert shares(benchmarks, 1.05)["regressed"] >= 0.993


def test_noisy_card(real_timings):
    benchmarks = real_timings("aa_rtx5070ti_triton")
    assert shares(benchmarks, 1)["regressed"] == 0
    assert shares(benchmarks, 1.5)["regressed"] >= 0.97
    slowed = shares(benchmarks, 1.1)
    assert slowed["unchanged"] + slowed["improved"] <= 0.05


def test_warm_up_on_six_cards(real_timings, rng):
    series = [np.array(benchmark["runs"][0]) for benchmark in real_timings("warmup_kerneltuner")[::8]]
    slow_start = [samples for samples in series if samples[0] > 1.01 * samples[1:].max()]
    assert np.mean([warmup(samples).launches > 0 for samples in slow_start]) >= 0.95
    assert np.mean([warmup(rng.permutation(samples[1:])).launches > 0 for samples in series]) <= 0.06


def test_a_slowdown_added_to_real_commits(real_timings):
    """Consecutive P100 references that set no constant. Their code changed too, which can cancel the added 5%."""
    fitted = {tuple(run) for benchmark in real_timings("aa_p100_gridtools") for run in benchmark["runs"]}
    pairs = [
        {"name": f"{benchmark['name']}@{dates}", "runs": runs}
        for benchmark in real_timings("history_p100_gridtools")
        for runs, dates, compilers in zip(
            *map(pairwise, (benchmark["runs"], benchmark["labels"]["date"], benchmark["labels"]["nvcc"])), strict=True
        )
        if compilers[0] == compilers[1] and fitted.isdisjoint(map(tuple, runs))
    ]
    assert len(pairs) == 1260
    assert shares(pairs, 1.05)["regressed"] >= 0.98
