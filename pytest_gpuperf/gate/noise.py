"""What a whole baseline says about the noise of each of its devices."""

from collections.abc import Collection

from pytest_gpuperf import stats
from pytest_gpuperf.gate import cpu_speed, tuning
from pytest_gpuperf.gate.timing import observations
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.statistics import RunSummary, SuiteNoise


def pooled_noise(entries: Collection[Benchmark], host: bool = False) -> dict[Target, SuiteNoise]:
    suites: dict[Target, dict[str, list[RunSummary]]] = {entry.target: {} for entry in entries}
    for entry in entries:
        if found := observations(cpu_speed.normalize(entry, tuning.peers(entry)), host):
            suites[entry.target][entry.id] = found
    return {target: stats.suite_noise(suite) for target, suite in suites.items()}
