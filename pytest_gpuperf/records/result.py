"""What the gate made of a benchmark, and the file that holds benchmarks and verdicts.

These types are stored: read docs/reference/baseline-format.md before changing one.
"""

from typing import Literal

from msgspec import Struct

from pytest_gpuperf.records.benchmark import Benchmark, Note, Policy, Relative
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.footprint import Code
from pytest_gpuperf.records.statistics import Comparison, Verdict

AbsenceKind = Literal["gone", "skipped", "out of memory", "failed", "not run", "not reached"]
Excuse = Literal["accepted", "timed"]


class Cause(Struct, frozen=True, omit_defaults=True):
    """Something that differs from the baseline."""

    kind: str
    fact: str
    guess: str | None = None
    """How that might account for a slowdown, which nothing has measured."""
    metric: str | None = None
    """The metric whose judgement states the same fact, if one does."""


class Judgement(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The verdict on one metric."""

    metric: str
    verdict: Verdict
    kind: AbsenceKind | Literal["synchronises", "unjudged", "changed"] | None = None
    """The case, where a verdict has several that do not fail or read alike."""
    excuse: Excuse | None = None
    """A token accepts it, or a timing has the say in its place."""
    fails: bool = False
    """Only `gate.fails` decides this."""
    reason: str | None = None
    comparison: Comparison | None = None

    @property
    def label(self) -> str:
        if self.kind == "changed":  # other code, which is not known to be slower or faster
            return "changed"
        return "not judged" if self.kind == "unjudged" and self.fails else self.verdict.value

    @property
    def absolute(self) -> bool:
        """Whether it is about a claim of the test's own, which needs no baseline."""
        return self.metric in ("budget", "limit", "speed-up")


class Result(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    target: Target
    judgements: tuple[Judgement, ...]
    """The benchmark's main metric comes first."""
    notes: tuple[Note, ...] = ()
    causes: tuple[Cause, ...] = ()
    """For a change, the most likely first."""
    set_aside: dict[int, str] = {}
    """Runs, by index, that were left out of the comparison, each with its cause."""
    renamed_from: str | None = None
    """The id of the entry that it was compared with, if that is another."""
    benchmark: Benchmark | None = None
    """None when the verdict is `missing`."""

    @property
    def verdict(self) -> Verdict:
        return self.judgements[0].verdict

    @property
    def comparison(self) -> Comparison | None:
        return self.judgements[0].comparison

    @property
    def compared(self) -> bool:
        return self.comparison is not None or self.judgements[0].metric in ("resources", "work")

    @property
    def regressed(self) -> bool:
        """In any metric, whether or not that fails."""
        return any(judgement.verdict is Verdict.REGRESSED for judgement in self.judgements)

    @property
    def maybe_slower(self) -> bool:
        """It reads slower than its threshold allows, and that could not be confirmed."""
        found = self.comparison
        past = found is not None and (found.change or 0) > found.threshold
        doubtful = {each.metric for each in self.judgements if each.verdict is Verdict.INCONCLUSIVE}
        return ("time" in doubtful and past) or "mean" in doubtful

    @property
    def fails(self) -> bool:
        return any(judgement.fails for judgement in self.judgements)


class Absence(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Why a test did not make a measurement."""

    test: str
    measurement: str | None = None
    """None stands for whatever the test did not measure."""
    kind: AbsenceKind | None = None
    reason: str
    relative: Relative | None = None
    """The place that it leaves empty in a table of speed-ups."""
    policy: Policy | None = None
    """As its test's marker gives it now, if the test was collected."""


FORMAT = "pytest-gpuperf"
VERSION = 3  # store/upgrade.py reads the earlier ones


class StoredKernel(Struct, frozen=True, array_like=True):
    """One kernel of a binary, on a line of its own so that a diff shows which kernels changed."""

    name: str
    benchmark: str
    target: Target
    code: Code


class Document(Struct, frozen=True, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    kind: Literal["baseline", "results"]
    partial: bool = False
    """Results of a run that selected only some tests, so that absence from them means nothing."""
    gated_against: str | None = None
    """The baseline against which the verdicts could fail the run."""
    benchmarks: tuple[Benchmark, ...]
    kernels: tuple[StoredKernel, ...] = ()
    """Only in a file. Once that is read, they are in the footprints of their benchmarks."""
    verdicts: tuple[Result, ...] = ()
    absences: tuple[Absence, ...] = ()
    failed_tests: dict[str, str] = {}
    """Tests that failed for a reason other than a verdict, each with that reason."""
    problems: tuple[str, ...] = ()
    """What else failed the run."""
    errors: tuple[str, ...] = ()
    """Those of the problems that come from measuring, and so hold against any baseline."""
    warnings: tuple[str, ...] = ()
