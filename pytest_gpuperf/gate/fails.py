"""Decides what fails. The judges give only verdicts; every excuse is stored with the result, and is read here."""

from collections.abc import Collection

from pytest_gpuperf.records.benchmark import Policy
from pytest_gpuperf.records.result import Judgement
from pytest_gpuperf.records.statistics import Verdict

NO_REFERENCE = "no-reference"


def fails(judgement: Judgement, policy: Policy, fail_on: Collection[Verdict], allow: Collection[str]) -> bool:
    """Whether a judgement fails the build, under its benchmark's `policy` and the run's `fail_on` and `allow`."""
    verdict = judgement.verdict
    if not policy.gate or judgement.excuse:
        return False
    if judgement.absolute:
        return not policy.xfail and _claim_fails(judgement, fail_on, allow)
    if judgement.kind == "not reached":  # no run on the compile backend could do better
        return False
    if judgement.kind == "synchronises":
        return verdict in fail_on or Verdict.REGRESSED in fail_on
    if judgement.metric in ("resources", "memory", "mean"):
        return verdict is Verdict.REGRESSED and verdict in fail_on
    return verdict in fail_on


def _claim_fails(judgement: Judgement, fail_on: Collection[Verdict], allow: Collection[str]) -> bool:
    """A budget, a limit or a speed-up is the test's own claim, so `fail_on` can only make it stricter."""
    if judgement.verdict is Verdict.MISSING:
        return judgement.kind != "out of memory" and NO_REFERENCE not in allow
    if judgement.verdict is Verdict.INCONCLUSIVE and judgement.metric == "speed-up":
        return Verdict.INCONCLUSIVE in fail_on
    return judgement.verdict is not Verdict.UNCHANGED
