"""A baseline or a result file. It is stored: read docs/reference/baseline-format.md before changing it."""

from typing import Literal

from msgspec import Struct

from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.result import Absence, Result

FORMAT = "pytest-gpuperf"
VERSION = 3  # store/upgrade.py reads the earlier ones


class Document(Struct, frozen=True, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    kind: Literal["baseline", "results"]
    partial: bool = False
    """Results of a run that selected only some tests, so that absence from them means nothing."""
    gated_against: str | None = None
    """The baseline against which the verdicts could fail the run."""
    benchmarks: tuple[Benchmark, ...]
    verdicts: tuple[Result, ...] = ()
    absences: tuple[Absence, ...] = ()
    failed_tests: dict[str, str] = {}
    """Tests that failed for a reason other than a verdict, each with that reason."""
    problems: tuple[str, ...] = ()
    """What else failed the run."""
    errors: tuple[str, ...] = ()
    """Those of the problems that come from measuring, and so hold against any baseline."""
    warnings: tuple[str, ...] = ()
