"""A report's rows, headline and remarks, in the words that every format shares. `explanation.py` has the details."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from pytest_gpuperf.gate import speedups, warnings
from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, parameter_value
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.result import Judgement, Result
from pytest_gpuperf.records.statistics import Comparison, Verdict
from pytest_gpuperf.report.text import printable

_URGENCY = (
    Verdict.REGRESSED,
    Verdict.INCOMPARABLE,
    Verdict.MISSING,
    Verdict.INCONCLUSIVE,
    Verdict.IMPROVED,
    Verdict.NEW,
    Verdict.UNCHANGED,
)
_REQUIRED = {
    Verdict.REGRESSED: "not met",
    Verdict.INCOMPARABLE: "incomparable",
    Verdict.MISSING: "not checked",
    Verdict.INCONCLUSIVE: "inconclusive",
    Verdict.UNCHANGED: "met",
}


@dataclass(frozen=True, kw_only=True)
class Row:
    result: Result
    old: Benchmark | None
    key: str
    """Names the row in the page's address."""
    test_failed: bool
    """For a reason other than a verdict, so not merely because another of its measurements regressed."""

    @property
    def name(self) -> str:
        """Its id, with the letters that pytest has escaped in a parameter written out."""
        name, side = self.result.id, self.result.benchmark or self.old
        for text in side.workload.parameters.values() if side else ():
            value = str(parameter_value(text))
            name = name.replace(value.encode("unicode_escape").decode(), value)
        return printable(name)

    @property
    def label(self) -> str:
        if self.result.maybe_slower and not self.result.fails:
            return f"{label(self.result)}, may be slower"
        return label(self.result)

    @property
    def old_s(self) -> float | None:
        if self.old:
            return self.old.median_s if self.old.runs else None
        comparison = self.result.comparison
        return comparison.baseline_s if comparison and comparison.statistic == "median" else None

    @property
    def new_s(self) -> float | None:
        """The median, whichever statistic decided the verdict."""
        new = self.result.benchmark
        return new.median_s if new and new.runs else None

    @property
    def peak_bytes(self) -> int | None:
        return self.result.benchmark.footprint.peak_bytes if self.result.benchmark else None

    @property
    def other_changes(self) -> str:
        """What moved apart from the time, or why there is no comparison."""
        main, *others = self.result.judgements
        told = [] if main.comparison else [main.reason]
        for each in others:
            if each.fails or each.verdict in (Verdict.REGRESSED, Verdict.IMPROVED):
                told.append(each.reason or f"{each.metric} {change_with_interval(each.comparison)}")
        return printable("; ".join(filter(None, told)))

    def flags(self, verbose: bool = False) -> list[str]:
        """Return a word for each thing that the label does not say."""
        result = self.result
        others = [each for each in result.judgements[1:] if each is not deciding(result)]
        words = [f"{each.metric} {each.label}" for each in others if each.verdict is not Verdict.UNCHANGED]
        if result.benchmark and not result.benchmark.policy.gate:
            words.append("not gated")
        if self.test_failed and not result.fails:
            words.append("test failed")
        words += map(warnings.label, warnings.shown(result, verbose))
        return list(map(printable, dict.fromkeys(words)))


def rows(report: Report) -> list[Row]:
    """Return a row for each result, in the order in which they were measured."""
    uses = Counter(result.id for result in report.results)
    return [
        Row(
            result=result,
            old=report.old(result),
            key=printable(result.id if uses[result.id] == 1 else f"{result.id} on {result.target}"),
            test_failed=bool(result.benchmark and result.benchmark.test in report.failed_tests),
        )
        for result in report.results
    ]


def ranked(report: Report) -> list[Row]:
    """Return the rows with the failures first, then by verdict, and the largest change first within each."""

    def rank(row: Row) -> tuple[bool, int, float, Target, str]:
        result = row.result
        verdict = Verdict.REGRESSED if result.regressed else result.verdict
        change = result.comparison.change if result.comparison and verdict is not Verdict.UNCHANGED else None
        return not result.fails, _URGENCY.index(verdict), -abs(change or 0), result.target, result.id

    return sorted(rows(report), key=rank)


def missing(report: Report) -> list[tuple[str, str]]:
    """Return each entry of the baseline that the run lacks, with the reason."""
    found = (row for row in ranked(report) if row.result.verdict is Verdict.MISSING)
    return [(row.key, row.other_changes or "no reason is recorded") for row in found]


def deciding(result: Result) -> Judgement:
    """Return the judgement that a result is labelled with: one that fails, if any does, and else the main one."""
    return next((each for each in result.judgements if each.fails), result.judgements[0])


def label(result: Result, judgement: Judgement | None = None) -> str:
    """Name a verdict, by default the deciding one, with its metric unless that is the main one."""
    judgement = judgement or deciding(result)
    return judgement.label if judgement is result.judgements[0] else f"{judgement.metric} {judgement.label}"


def remarks(results: Iterable[Result], verbose: bool = False) -> dict[tuple[str, str], list[str]]:
    """Return each distinct reason, then each distinct warning, as a label and a sentence, with the ids it is about."""
    reasons, notes = defaultdict(list), defaultdict(list)
    for result in results:
        for judgement in result.judgements:
            text = judgement.reason
            if not text and judgement is not result.judgements[0] and judgement.verdict is not Verdict.UNCHANGED:
                text = change_with_interval(judgement.comparison)
            if text:
                reasons[label(result, judgement), text].append(result.id)
        for note in warnings.shown(result, verbose):
            notes[warnings.label(note), note.text].append(result.id)
    return dict([*sorted(reasons.items()), *sorted(notes.items())])


@dataclass(frozen=True)
class Headline:
    text: str
    tone: Literal["good", "bad", "plain"] = "plain"


def headline(report: Report) -> Headline:
    if failing := sum(result.fails for result in report.results):
        total = units.counted(len(report.results), "benchmark")
        return Headline(f"{failing} of {total} {'fails' if failing == 1 else 'fail'}", "bad")
    if report.fails:
        return Headline("This run fails", "bad")
    found = _passing_headline(report)
    absent = sum(result.verdict in (Verdict.MISSING, Verdict.INCOMPARABLE) for result in report.results)
    parts = (found.text, f"{absent} not compared" if absent else "", unchecked(report))
    return Headline("; ".join(filter(None, parts)), found.tone)


def unchecked(report: Report) -> str:
    """Count the tests that the compile backend could not check in full, unless they are `missing` already."""
    if all(result.target.timed for result in report.results):
        return ""
    listed = {old.test for each in report.results if not each.benchmark and (old := report.old(each))}
    absences = (each for each in report.absences if each.test not in listed)
    count = len({each.test for each in absences if each.kind == ("not reached" if each.measurement else "skipped")})
    return f"{count} not checked" if count else ""


def _passing_headline(report: Report) -> Headline:
    results = report.results
    compared = [result for result in results if result.compared]
    if slower := sum(result.regressed for result in results):
        return Headline(f"{units.counted(slower, 'benchmark')} regressed, without failing the run")
    if doubtful := sum(result.maybe_slower for result in results):
        return Headline(f"{units.counted(doubtful, 'benchmark')} may be slower, but that could not be confirmed")
    required = {found.verdict for found in map(speedups.judgement_of, results) if found}
    if required - {Verdict.UNCHANGED} or (required and not compared):
        return Headline(f"Required speed-ups: {speedup_tally(results)}")
    if not compared and report.saved:
        return Headline(f"{units.counted(len(results), 'benchmark')} saved")
    if not compared and any(each.benchmark and each.benchmark.relative for each in results):
        return Headline(f"{units.counted(len(results), 'benchmark')} measured, and none compared with a baseline")
    if not compared:
        return Headline("Nothing was compared")
    if all(result.verdict is Verdict.INCONCLUSIVE for result in compared):
        return Headline("Every verdict is inconclusive")
    return Headline(f"No regression in {units.counted(len(compared), 'compared benchmark')}", "good")


def standing(report: Report) -> str:
    """Say what the run was compared with, and how many results have each verdict."""
    counts = tally(report.results) or "no benchmarks"
    against = f"Against {report.baseline}: {counts}" if report.baseline else f"Verdicts: {counts}"
    return f"{against}. Saved as {report.saved}" if report.saved else against


def tally(results: Sequence[Result]) -> str:
    counts = Counter(map(label, results))
    words = [*sorted(counts.keys() - set(Verdict)), *Verdict]
    text = ", ".join(f"{counts[word]} {word}" for word in words if counts[word])
    if doubtful := sum(result.maybe_slower and not result.fails for result in results):
        text += f"; {doubtful} of them may be slower"
    return text


def speedup_tally(results: Sequence[Result]) -> str:
    counts = Counter(found.verdict for found in map(speedups.judgement_of, results) if found)
    return ", ".join(f"{counts[verdict]} {word}" for verdict, word in _REQUIRED.items() if counts[verdict])


def heading(target: Target) -> str:
    if not target.timed:
        return printable(f"{target} (resources checked, not timed)")
    return printable(f"{target} (wall clock on the CPU, not GPU time)" if target.on_host else str(target))


def change_with_interval(comparison: Comparison | None) -> str:
    if comparison is None:
        return ""
    statistic = "" if comparison.statistic == "median" else f"{comparison.statistic} "
    low, high = (units.change(end).rstrip("%") for end in (comparison.low, comparison.high))
    return f"{statistic}{units.change(comparison.change)} [{low}, {high}]"
