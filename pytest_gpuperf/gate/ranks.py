"""What differs between the ranks of a benchmark, and between its ranks now and in the baseline."""

from collections.abc import Iterator, Sequence
from statistics import median, median_low

from pytest_gpuperf.gate.comparability import all_changes
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.ranks import named
from pytest_gpuperf.records.result import Cause, Note

STRAGGLER_SHARE = 0.5  # a rank is named if it is behind the others by this much of the time, or of the slowdown
# Waiting in a collective evens out the ranks' times, so arrival comes first.
_FIGURES = {"arrival_ns": "to reach the collective", "median_ns": "for a launch"}


def straggler_notes(benchmark: Benchmark) -> Iterator[Note]:
    for figure, what in _FIGURES.items():
        times_s = _by_rank_s(benchmark, figure)
        if behind := _behind(times_s, benchmark.median_s if times_s else 0):
            slow, usual = units.duration(max(times_s)), units.duration(median_low(times_s))
            yield Note("straggler", f"{named(behind)} took {slow} {what}, where the others took {usual}")
            return


def settings_notes(old: Benchmark, new: Benchmark) -> Iterator[Note]:
    if found := _changed_settings(old, new):
        yield Note("NCCL settings", f"since the baseline: {found}")


def rank_causes(old: Benchmark, new: Benchmark) -> Iterator[tuple[Cause, bool]]:
    """Each rank is compared with itself, since ranks may rightly have different work."""
    for figure, what in _FIGURES.items():
        was_s, now_s = _by_rank_s(old, figure), _by_rank_s(new, figure)
        if not was_s or len(was_s) != len(now_s) or new.median_s <= old.median_s:
            continue
        growth_s = [now - was for was, now in zip(was_s, now_s, strict=True)]
        if behind := _behind(growth_s, new.median_s - old.median_s):
            worst = max(behind, key=growth_s.__getitem__)
            times = f"{units.duration(was_s[worst])} -> {units.duration(now_s[worst])}"
            yield Cause("straggler", f"{named(behind)} fell behind the others: {times} {what}"), True
            break
    if found := _changed_settings(old, new):
        yield Cause("NCCL settings", found), True


def _changed_settings(old: Benchmark, new: Benchmark) -> str:
    was, now = old.environment.ranks, new.environment.ranks
    return ", ".join(all_changes(was.settings, now.settings)) if was and now else ""


def _by_rank_s(benchmark: Benchmark, figure: str) -> list[float]:
    """Over the runs. Empty unless it is known of every rank."""
    columns = zip(*([getattr(rank, figure) for rank in run.ranks] for run in benchmark.runs), strict=False)
    known = list(columns)
    return [] if any(None in column for column in known) else [median(column) * 1e-9 for column in known]


def _behind(times_s: Sequence[float], whole_s: float) -> list[int]:
    usual_s = median_low(times_s or [0])
    return [rank for rank, time_s in enumerate(times_s) if time_s - usual_s > STRAGGLER_SHARE * whole_s]
