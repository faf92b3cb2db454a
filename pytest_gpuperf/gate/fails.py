"""Decides what fails: a judgement, by the excuses that are stored with it, or a whole run that shows nothing."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from pytest_gpuperf.records.benchmark import Benchmark, Policy
from pytest_gpuperf.records.result import Judgement, Result
from pytest_gpuperf.records.statistics import Verdict

NO_REFERENCE, INCONCLUSIVE, SKIPPED = "no-reference", "inconclusive", "skipped"
ALLOWED_BY = {"unjudged": INCONCLUSIVE, "skipped": SKIPPED, "out of memory": SKIPPED}
"""The cases that fail in CI because they show nothing, each with the allowance that lets it pass."""
# Azure Pipelines, TeamCity, Jenkins, Bamboo, GoCD and AWS CodeBuild, which need not set CI as the others do.
CI_VARIABLES = (
    "TF_BUILD",
    "TEAMCITY_VERSION",
    "JENKINS_URL",
    "bamboo_buildKey",
    "GO_PIPELINE_NAME",
    "CODEBUILD_BUILD_ID",
)


def in_ci() -> bool:
    """Whether this runs in CI, where nobody reads a run that passes. At a desk, what shows nothing is only told."""
    if told := os.environ.get("CI"):
        return told.lower() not in ("0", "false")
    return any(map(os.environ.get, CI_VARIABLES))


def fails(judgement: Judgement, policy: Policy, fail_on: Collection[Verdict], allow: Collection[str]) -> bool:
    """Whether a judgement fails the build, under its benchmark's `policy` and the run's `fail_on` and `allow`."""
    verdict = judgement.verdict
    if not policy.gate or judgement.excuse:
        return False
    if judgement.absolute:
        return not policy.xfail and _claim_fails(judgement, policy, fail_on, allow)
    if judgement.kind == "not reached":  # no run on the compile backend could do better
        return False
    if judgement.kind in ALLOWED_BY:
        strict = Verdict.REGRESSED in fail_on and in_ci() and ALLOWED_BY[judgement.kind] not in allow
        return strict or verdict in fail_on
    if judgement.kind == "synchronises":
        return verdict in fail_on or Verdict.REGRESSED in fail_on
    if judgement.metric in ("resources", "work", "memory", "mean"):
        return verdict is Verdict.REGRESSED and verdict in fail_on
    return verdict in fail_on


def _claim_fails(judgement: Judgement, policy: Policy, fail_on: Collection[Verdict], allow: Collection[str]) -> bool:
    """A budget, a limit or a speed-up is the test's own claim, so `fail_on` can only make it stricter."""
    if judgement.verdict is Verdict.MISSING:
        if judgement.kind == "out of memory" or (judgement.kind == "skipped" and SKIPPED in allow):
            return False
        return NO_REFERENCE not in allow
    if judgement.verdict is Verdict.INCONCLUSIVE and judgement.metric == "speed-up":
        return policy.asserted or Verdict.INCONCLUSIVE in fail_on
    return judgement.verdict is not Verdict.UNCHANGED


ALLOWANCES = ("no-baseline", INCONCLUSIVE, SKIPPED, "nothing-compared", NO_REFERENCE, "no-code")


@dataclass(frozen=True)
class RunProblem:
    text: str
    allowance: str

    def fails(self, allowed: Collection[str]) -> bool:
        return self.allowance not in allowed and (in_ci() or self.allowance == "nothing-compared")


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
    # An architecture that a binary has gained is no other device.
    chosen = {result.target for result in gated if not (result.benchmark and result.benchmark.footprint.binary)}
    for target in sorted(chosen - stored):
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
