"""Statistics of launch times: arrays in, frozen results out. docs/explanation/rule.md states the rule."""

from pytest_gpuperf.records.statistics import (
    Comparison,
    Outliers,
    PastNoise,
    Resolution,
    RunSummary,
    Speedup,
    SuiteNoise,
    TailComparison,
    Variance,
    Verdict,
    Warmup,
)
from pytest_gpuperf.stats._arrays import compare_suite, speedup
from pytest_gpuperf.stats._describe import outliers, variance, warmup
from pytest_gpuperf.stats._history import change_points, latest_change
from pytest_gpuperf.stats._rule import (
    MAX_CONFIRMATIONS,
    compare,
    compare_paired,
    needs_confirmation,
    past_noise,
    resolution,
    suite_noise,
)
from pytest_gpuperf.stats._summary import summarize

__all__ = [
    "MAX_CONFIRMATIONS",
    "Comparison",
    "Outliers",
    "PastNoise",
    "Resolution",
    "RunSummary",
    "Speedup",
    "SuiteNoise",
    "TailComparison",
    "Variance",
    "Verdict",
    "Warmup",
    "change_points",
    "compare",
    "compare_paired",
    "compare_suite",
    "latest_change",
    "needs_confirmation",
    "outliers",
    "past_noise",
    "resolution",
    "speedup",
    "suite_noise",
    "summarize",
    "variance",
    "warmup",
]
