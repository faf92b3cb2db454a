"""The message of a test that the gate fails."""

import shlex
from collections.abc import Iterator

from pytest_gpuperf.gate import acceptance
from pytest_gpuperf.gate.comparability import changes
from pytest_gpuperf.gate.fails import ALLOWED_BY
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.foreign import tool_of
from pytest_gpuperf.records.result import Judgement, Result
from pytest_gpuperf.records.statistics import Comparison, Verdict
from pytest_gpuperf.report.histogram import histograms
from pytest_gpuperf.report.text import printable, wrapped

_ORIGINS = {
    "main": "first process",
    "extra": "another process",
    "confirmation": "confirmation in a fresh process",
}


def failure_message(result: Result, old: Benchmark | None, baseline: str | None, only_compared: bool = False) -> str:
    """`baseline` is the stored baseline's name, if any. One that is `only_compared` with may be a pinned release."""
    failing = [each for each in result.judgements if each.fails]
    lines = [line for each in failing if not each.absolute for line in _finding(result, each, old)]
    if old and result.benchmark and lines:
        lines += _explanation(result, result.benchmark)
        if result.comparison and not any(run.summarized for run in (*old.runs, *result.benchmark.runs)):
            lines += histograms(old, result.benchmark)
        if result.comparison and not tool_of([old]):
            lines += _runs(result)
    lines += [wrapped(f"{result.id} fails: {each.reason}") for each in failing if each.absolute]
    lines += [wrapped(f"warning: {note.text}", "  ") for note in result.notes]
    lines += _ways_out(result, old, baseline, only_compared)
    return "\n".join(lines)


def _finding(result: Result, judgement: Judgement, old: Benchmark | None) -> Iterator[str]:
    comparison = judgement.comparison
    if comparison is None or old is None:
        if judgement.metric == "time":
            yield wrapped(f"{result.id} is {judgement.verdict}: {judgement.reason or 'the baseline does not have it'}")
        else:
            where = "" if result.benchmark and result.benchmark.runs else f" on {result.target.model}"
            yield wrapped(f"{judgement.metric} {judgement.verdict}: {judgement.reason}")
            yield wrapped(f"in {result.id}{where}", "  ")
        return
    figures = f"{units.duration(comparison.baseline_s)} -> {units.duration(comparison.candidate_s)}"
    what = judgement.label if judgement.metric == "time" else f"{judgement.metric} {judgement.label}"
    yield printable(f"{what}: {figures} ({units.change(comparison.change)}) in {result.id}")
    yield f"  threshold {100 * comparison.threshold:g}%; {_evidence(comparison)}"
    commit = f" at commit {old.environment.commit[:10]}" if old.environment.commit else ""
    yield wrapped(f"baseline: {units.counted(len(old.runs), 'run')}{commit} on {old.target}", "  ")
    if judgement.reason:
        yield wrapped(judgement.reason, "  ")


def _evidence(comparison: Comparison) -> str:
    statistic = {"median": "", "p10": " of the 10th percentile", "p99": " of the 99th percentile"}[comparison.statistic]
    interval = f"interval{statistic} {units.change(comparison.low)} to {units.change(comparison.high)}"
    return f"{interval}; could detect {units.change(comparison.detectable)}"


def _explanation(result: Result, new: Benchmark) -> Iterator[str]:
    told = {judgement.reason for judgement in result.judgements if judgement.fails}
    differences = [cause for cause in result.causes if cause.kind != "same code"]
    if untold := [cause for cause in differences if cause.guess or cause.fact not in told]:
        yield "  What differs from the baseline, most likely cause first:"
    for cause in untold:
        yield wrapped(f"- {'the resources above' if cause.fact in told else cause.fact}", "  ")
        if cause.guess:
            yield wrapped(f"(a guess: {cause.guess})", "    ")
    if not result.comparison:
        return
    if len(differences) < len(result.causes):
        yield "  The machine code, launch shape and arguments are the same: look to the data or the machine."
    if not differences:
        yield "  Nothing else that is recorded differs from the baseline."
    # A changed source is what anyone expects, and leaves the question open.
    if new.target.on_gpu and all(cause.kind in ("source", "code", "metadata") for cause in differences):
        yield "  To look inside its kernels, from the project's root:"
        command = ["ncu", "--set", "full", "--nvtx", "--nvtx-include", "gpuperf@launch/", "-o", "gpuperf-profile"]
        yield printable(f"    {shlex.join([*command, 'pytest', '--gpuperf-profile', new.test])}")


def _runs(result: Result) -> Iterator[str]:
    with_host = any(judgement.metric == "host" for judgement in result.judgements)
    for index, run in enumerate(result.benchmark.runs if result.benchmark else ()):
        aside = f"; set aside: {result.set_aside[index]}" if index in result.set_aside else ""
        launches = units.counted(run.summary.count, "launch")
        host = f", host {units.duration(run.host.median_s)}" if run.host and with_host else ""
        line = (
            f"run {index + 1}: {units.duration(run.summary.median_s)}{host} ({_ORIGINS[run.origin]}, {launches}{aside})"
        )
        yield wrapped(line, "  ")


def _ways_out(result: Result, old: Benchmark | None, baseline: str | None, only_compared: bool) -> Iterator[str]:
    new = result.benchmark
    if (old and tool_of([old])) or all(each.absolute for each in result.judgements if each.fails):
        return
    kinds = {each.kind for each in result.judgements if each.fails}
    if kinds <= ALLOWED_BY.keys():  # nothing was shown, so there is nothing to accept
        yield from sorted({f"Allowing {ALLOWED_BY[kind]} lets such a run pass." for kind in kinds if kind})
        return
    ways = []
    if marker := acceptance.marker(result, old):
        ways.append(f"agree to it in review: {marker}")
    name, at, _ = (baseline or "").partition("@")
    pinned = bool(only_compared and old and _commit(old) and (new is None or _commit(new) != _commit(old)))
    if at:
        ways.append(f"merge it and let the main branch record it: pytest --gpuperf-append {name}")
    elif baseline and not pinned:
        ways.append(f"save the baseline again: pytest --gpuperf-save {name}")
    if (
        old
        and new
        and not marker
        and old.method.revision == new.method.revision
        and (result.verdict is Verdict.INCOMPARABLE or not ways)
    ):
        ways.append(f"start afresh: @pytest.mark.gpuperf(version={old.version + 1})")
    for index, way in enumerate(ways):
        yield f"or {way}" if index else f"To accept the change, {way}"
    if baseline and old and new and _commit(old) and changes(old.environment.versions, new.environment.versions):
        yield "If the changed versions are the cause, measure the baseline's own commit again with them:"
        yield printable(f"  {shlex.join(['gpuperf', 'refresh', baseline])}")


def _commit(benchmark: Benchmark) -> str | None:
    return None if benchmark.environment.dirty else benchmark.environment.commit
