"""Puts results to `pytest_gpuperf_verdict`, and stores its answers with the benchmarks."""

import traceback
from collections.abc import Iterable

import pytest
from msgspec.structs import replace

from pytest_gpuperf.measure.protocol import Outcome
from pytest_gpuperf.measure.series import failing
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.records.units import encodable


def is_implemented(config: pytest.Config) -> bool:
    return bool(config.hook.pytest_gpuperf_verdict.get_hookimpls())


def asked(item: pytest.Item, outcome: Outcome, results: Iterable[Result]) -> Outcome:
    """The test's outcome, with each verdict that the hook replaces. A fault of the hook fails that test alone."""
    benchmarks = {benchmark.key: benchmark for benchmark in outcome.benchmarks}
    for result in results:
        try:
            verdict = item.ihook.pytest_gpuperf_verdict(item=item, result=result)
        except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
            return failing(outcome, encodable(f"pytest_gpuperf_verdict raised {error!r}\n{traceback.format_exc()}"))
        if verdict is not None and verdict not in list(Verdict):
            return failing(outcome, f"pytest_gpuperf_verdict returned {verdict!r}; verdicts are {', '.join(Verdict)}")
        if verdict not in (None, result.verdict):
            benchmark = benchmarks[result.target, result.id]
            policy = replace(benchmark.policy, overruled={result.verdict: Verdict(verdict)})
            benchmarks[benchmark.key] = replace(benchmark, policy=policy)
    return replace(outcome, benchmarks=tuple(benchmarks.values()))
