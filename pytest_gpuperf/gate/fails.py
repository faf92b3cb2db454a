"""Decides what fails. The judges give only verdicts; every excuse is stored with the result, and is read here."""

import os
from collections.abc import Collection

from pytest_gpuperf.records.benchmark import Policy
from pytest_gpuperf.records.result import Judgement
from pytest_gpuperf.records.statistics import Verdict

NO_REFERENCE, INCONCLUSIVE, SKIPPED = "no-reference", "inconclusive", "skipped"
ALLOWED_BY = {"unjudged": INCONCLUSIVE, "skipped": SKIPPED, "out of memory": SKIPPED}
"""The cases that fail in CI because they show nothing, each with the allowance that lets it pass."""
# Azure Pipelines, TeamCity, Jenkins, Bamboo, GoCD and AWS CodeBuild, which need not set CI as the others do.
_CI_VARIABLES = (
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
    return any(map(os.environ.get, _CI_VARIABLES))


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
    if judgement.metric in ("resources", "memory", "mean"):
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
