"""The message of a test that the gate fails."""

import math
import shlex
from collections.abc import Iterator

from pytest_gpuperf.gate.comparability import changes
from pytest_gpuperf.gate.fails import ALLOWED_BY
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.foreign import tool_of
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.report import plots
from pytest_gpuperf.report.explanation import CAUSES, Statement, explanation
from pytest_gpuperf.report.text import printable, wrapped

_UNTIMED_LINES = 10
_BINS = 60
_LEVELS = " .:-=+*#"
_ORIGINS = {
    "main": "first process",
    "extra": "another process",
    "confirmation": "confirmation in a fresh process",
}


def failure_message(result: Result, old: Benchmark | None, baseline: str | None, only_compared: bool = False) -> str:
    """Word a failure. `baseline` is the stored one's name, if any; one `only_compared` with may be a pinned release."""
    why, new = explanation(result, old), result.benchmark
    failing = [each for each in why.statements if each.judgement.fails]
    lines = [line for each in failing if not each.judgement.absolute for line in _stated(each, result, old)]
    if old and new and new.runs and lines:
        others = [each for each in why.statements if each.judgement.metric == "resources" and each not in failing]
        lines += [wrapped(str(each), "  ") for each in others]
        if why.causes:
            lines += [f"  {CAUSES}:", *(wrapped(f"- {cause}", "  ") for cause in why.causes)]
        if any(each.judgement.comparison or each.judgement.metric == "mean" for each in failing):
            lines += [*_profiling_advice(result, new), *_histograms(old, new)]
            if not tool_of([old]):
                lines += _runs(result)
    lines += [wrapped(f"{result.id} fails: {each.judgement.reason}") for each in failing if each.judgement.absolute]
    lines += [wrapped(f"warning: {text}", "  ") for text in why.warnings]
    lines += _ways_out(result, old, why.accept, baseline, only_compared)
    return "\n".join(lines if result.target.timed else _shortened(lines))


def _shortened(paragraphs: list[str]) -> list[str]:
    """Cut the first paragraph, which the summary repeats, as far as it takes to fit."""
    first, *others = (each.split("\n") for each in paragraphs or [""])
    room = max(_UNTIMED_LINES - sum(map(len, others)), 3)
    if len(first) > room:
        first = [*first[: room - 1], "  ... (the summary has the rest)"]
    return [*first, *paragraphs[1:]]


def _stated(statement: Statement, result: Result, old: Benchmark | None) -> Iterator[str]:
    if statement.judgement.comparison is None or old is None:
        yield wrapped(statement.title)
        yield wrapped(f"in {result.id}" if result.target.timed else f"in {result.id} on {result.target.model}", "  ")
        return
    yield printable(f"{statement.title} in {result.id}")
    yield from (wrapped(detail, "  ") for detail in statement.details)
    commit = f" at commit {old.environment.commit[:10]}" if old.environment.commit else ""
    yield wrapped(f"baseline: {units.counted(len(old.runs), 'run')}{commit} on {old.target}", "  ")


def _profiling_advice(result: Result, new: Benchmark) -> Iterator[str]:
    """Give the command that profiles it, if no cause was found. A changed source leaves the question open."""
    if new.target.on_gpu and all(cause.kind in ("source", "code", "same code", "metadata") for cause in result.causes):
        yield "  To look inside its kernels, from the project's root:"
        command = ["ncu", "--set", "full", "--nvtx", "--nvtx-include", "gpuperf@launch/", "-o", "gpuperf-profile"]
        yield printable(f"    {shlex.join([*command, 'pytest', '--gpuperf-profile', new.test])}")


def _histograms(old: Benchmark, new: Benchmark) -> Iterator[str]:
    """Draw the launch times of both sides on one axis, if both have launches."""
    found = plots.distributions({"baseline": old, "now": new}, _BINS)
    if found is None or len(found.sides) < 2:
        return
    for side in found.sides:
        levels = (math.ceil(count / max(side.counts) * (len(_LEVELS) - 1)) for count in side.counts)
        yield f"  {side.name:9}|{''.join(_LEVELS[level] for level in levels)}|"
    left, right = units.duration(found.low * 1e-9), units.duration(found.high * 1e-9)
    yield f"  {'':9}{left}{right:>{_BINS + 2 - len(left)}}"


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


def _ways_out(
    result: Result, old: Benchmark | None, marker: str | None, baseline: str | None, only_compared: bool
) -> Iterator[str]:
    new = result.benchmark
    if (old and tool_of([old])) or all(each.absolute for each in result.judgements if each.fails):
        return
    kinds = {each.kind for each in result.judgements if each.fails}
    if kinds <= ALLOWED_BY.keys():  # nothing was shown, so there is nothing to accept
        yield from sorted({f"Allowing {ALLOWED_BY[kind]} lets such a run pass." for kind in kinds if kind})
        return
    ways = []
    if marker:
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
