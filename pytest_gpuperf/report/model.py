"""The order, the headline and the words that all reports share."""

from pytest_gpuperf.gate import speedups
from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.gate.warnings import shown
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.result import Result
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.records.units import counted
from pytest_gpuperf.report.summary import speedup_tally, tally

_URGENCY = (
    Verdict.REGRESSED,
    Verdict.INCOMPARABLE,
    Verdict.MISSING,
    Verdict.INCONCLUSIVE,
    Verdict.IMPROVED,
    Verdict.NEW,
    Verdict.UNCHANGED,
)


def ranked(report: Report) -> list[Result]:
    """Failures first, then by verdict, and the largest change first within each."""
    return sorted(report.results, key=_rank)


def headline(report: Report) -> str:
    absent = sum(result.verdict in (Verdict.MISSING, Verdict.INCOMPARABLE) for result in report.results)
    if absent and not report.fails:
        return f"{_finding(report)}; {absent} not compared"
    return _finding(report)


def _finding(report: Report) -> str:
    compared = [result for result in report.results if result.compared]
    if failing := sum(result.fails for result in report.results):
        return f"{failing} of {counted(len(report.results), 'benchmark')} {'fails' if failing == 1 else 'fail'}"
    if report.fails:
        return "This run fails"
    if slower := sum(map(regressed, report.results)):
        return f"{counted(slower, 'benchmark')} regressed, without failing the run"
    if doubtful := sum(result.maybe_slower for result in report.results):
        return f"{counted(doubtful, 'benchmark')} may be slower, but that could not be confirmed"
    required = {found.verdict for found in map(speedups.judgement_of, report.results) if found}
    if required - {Verdict.UNCHANGED} or (required and not compared):
        return f"Required speed-ups: {speedup_tally(report.results)}"
    if not compared and not report.saved and any(each.benchmark and each.benchmark.relative for each in report.results):
        return f"{counted(len(report.results), 'benchmark')} measured, and none compared with a baseline"
    if not compared:
        return f"{counted(len(report.results), 'benchmark')} saved" if report.saved else "Nothing was compared"
    if all(result.verdict is Verdict.INCONCLUSIVE for result in compared):
        return "Every verdict is inconclusive"
    return f"No regression in {counted(len(compared), 'compared benchmark')}"


def standing(report: Report) -> str:
    counts = tally(report.results) or "no benchmarks"
    against = f"Against {report.baseline}: {counts}" if report.baseline else f"Verdicts: {counts}"
    return against + (f". Saved as {report.saved}" if report.saved else "")


def regressed(result: Result) -> bool:
    """In any metric."""
    return any(judgement.verdict is Verdict.REGRESSED for judgement in result.judgements)


def flags(result: Result) -> list[str]:
    """A word for each thing that the main verdict does not say."""
    benchmark = result.benchmark
    words = [f"{other.metric} {other.verdict}" for other in result.judgements[1:] if other.verdict != Verdict.UNCHANGED]
    if benchmark and not benchmark.policy.gate:
        words.append("not gated")
    if benchmark and benchmark.test_failed and not result.fails:
        words.append("test failed")
    return list(dict.fromkeys([*words, *(note.code for note in shown(result))]))


def _rank(result: Result) -> tuple[bool, int, float, Target, str]:
    verdict = Verdict.REGRESSED if regressed(result) else result.verdict
    change = result.comparison.change if result.comparison and verdict is not Verdict.UNCHANGED else None
    return not result.fails, _URGENCY.index(verdict), -abs(change or 0), result.target, result.id
