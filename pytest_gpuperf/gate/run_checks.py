"""What can be wrong with a whole run in which no test failed, such as that nothing was compared."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from pytest_gpuperf.gate.fails import INCONCLUSIVE, NO_REFERENCE, SKIPPED, in_ci
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.records.statistics import Verdict

ALLOWANCES = ("no-baseline", INCONCLUSIVE, SKIPPED, "nothing-compared", NO_REFERENCE, "no-code")


@dataclass(frozen=True)
class RunProblem:
    text: str
    allowance: str

    def fails(self, allowed: Collection[str]) -> bool:
        return self.allowance not in allowed and (in_ci() or self.allowance == "nothing-compared")


def parse_allowances(value: object) -> frozenset[str]:
    names = frozenset(str(value).replace(",", " ").split())
    if not names <= set(ALLOWANCES):
        raise GpuperfError(f"{value!r} is not valid. Give one or more of: {', '.join(ALLOWANCES)}")
    return names


def check_run(
    name: str, baseline: Collection[Benchmark], results: Sequence[Result], shard: bool = False
) -> Iterator[RunProblem]:
    """A `shard` has left some of the baseline's entries for its device to other runs."""
    gated = [result for result in results if result.benchmark and result.benchmark.policy.gate] or results
    # Resources that were compared must not cover for timings that were not.
    timed = [result for result in gated if result.target.timed]
    compared = any(result.compared for result in timed or gated)
    only_new = shard and all(result.verdict is Verdict.NEW for result in timed or gated)
    if not compared and not only_new:
        what = "no timing" if any(result.compared for result in gated) else "nothing"
        yield RunProblem(
            f"{what} was compared with {name}: {_why_nothing(baseline, timed or gated)}", "nothing-compared"
        )
        return
    stored = {entry.target for entry in baseline}
    for target in sorted({result.target for result in gated} - stored):
        text = f"{name} has nothing for {target}, so none of that was compared"
        if others := "; ".join(str(other) for other in sorted(stored) if other.backend == target.backend):
            yield RunProblem(f"{text}. It has only other devices ({others})", "nothing-compared")
        else:
            yield RunProblem(text, "no-baseline")
    with_code = {entry.key for entry in baseline if entry.footprint.code}
    compiled = (new for result in gated if (new := result.benchmark) and not new.runs and new.key in with_code)
    if any((new.footprint.resources or new.footprint.work) and not new.footprint.code for new in compiled):
        text = (
            f"{name} has machine code that was not compared, since this run could not read any. Install the code extra"
        )
        yield RunProblem(text, "no-code")


def _why_nothing(baseline: Collection[Benchmark], results: Sequence[Result]) -> str:
    measured = {result.target for result in results if result.benchmark}
    stored = {entry.target for entry in baseline}
    if not measured:
        return "no benchmark was measured"
    if not stored:
        return "it is empty"
    if measured.isdisjoint(stored):
        return (
            f"it has only other devices ({'; '.join(map(str, sorted(stored)))}), "
            f"and this run used {'; '.join(map(str, sorted(measured)))}. Saving here adds this one and keeps those"
        )
    return "every benchmark is new or incomparable. If tests were renamed or changed, save it again"
