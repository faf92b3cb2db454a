"""A result as one row of a table, in the words that the Markdown and the page share."""

from collections import Counter
from dataclasses import dataclass

from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.result import Judgement, Result
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.report.model import flags, ranked
from pytest_gpuperf.report.summary import change_with_interval
from pytest_gpuperf.report.text import printable

_MOVED = (Verdict.REGRESSED, Verdict.IMPROVED)
_NOTICEABLE = 0.002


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
        return printable(self.result.id)

    @property
    def deciding(self) -> Judgement:
        """The judgement that the row is labelled with: one that fails, if any does."""
        return next((each for each in self.result.judgements if each.fails), self.result.judgements[0])

    @property
    def label(self) -> str:
        found = self.deciding
        if self.result.maybe_slower and not found.fails:
            return f"{found.verdict}, may be slower"
        return found.label if found is self.result.judgements[0] else f"{found.metric} {found.label}"

    @property
    def old_s(self) -> float | None:
        if self.old:
            return self.old.median_s if self.old.runs else None
        comparison = self.result.comparison
        return comparison.baseline_s if comparison and comparison.statistic == "median" else None

    @property
    def new_s(self) -> float | None:
        """The median, as in the terminal's table, whichever statistic decided the verdict."""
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
            if each.fails or each.verdict in _MOVED:
                told.append(each.reason or f"{each.metric} {change_with_interval(each.comparison)}")
        return printable("; ".join(filter(None, told)))

    @property
    def warnings(self) -> str:
        needless = (self.label, None if self.test_failed else "test failed")
        return printable(", ".join(word for word in flags(self.result) if word not in needless))

    @property
    def statistic_note(self) -> str | None:
        """Says why an explanation's figures are not the table's, where a reader would notice."""
        if not (found := self.result.comparison):
            return None
        pairs = ((self.old_s, found.baseline_s), (self.new_s, found.candidate_s))
        if all(not shown or not judged or abs(judged / shown - 1) < _NOTICEABLE for shown, judged in pairs):
            return None
        statistic = {"p10": "10th percentile", "p99": "99th percentile"}.get(found.statistic, found.statistic)
        return (
            f"The table shows the median of all runs, now {units.duration(self.new_s)}. The verdict rests on "
            f"{units.duration(found.candidate_s)}, which is estimated from the {statistic} of each process that counted"
        )


def rows(report: Report) -> list[Row]:
    """The most urgent first."""
    uses = Counter(result.id for result in report.results)
    return [
        Row(
            result=result,
            old=report.old(result),
            key=printable(result.id if uses[result.id] == 1 else f"{result.id} on {result.target}"),
            test_failed=bool(result.benchmark and result.benchmark.test in report.failed_tests),
        )
        for result in ranked(report)
    ]


def missing(report: Report) -> list[tuple[str, str]]:
    """Each entry of the baseline that the run lacks, with the reason."""
    found = (row for row in rows(report) if row.result.verdict is Verdict.MISSING)
    return [(row.key, row.other_changes or "no reason is recorded") for row in found]
