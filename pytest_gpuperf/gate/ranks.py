"""What differs between the ranks of a benchmark, and between its ranks now and in the baseline."""

from collections.abc import Iterator, Sequence
from statistics import median, median_low

from pytest_gpuperf.gate.comparability import all_changes
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, Note
from pytest_gpuperf.records.ranks import named
from pytest_gpuperf.records.result import Cause

STRAGGLER_SHARE = 0.5  # a rank is named if it is behind the others by this much of the time, or of the slowdown
ARRIVAL_NOISE_S = 0.5e-3  # arrival is read on the host with a profiler attached, so less than this says nothing
# Waiting in a collective evens out the ranks' times, so arrival comes first.
_FIGURES = {"arrival_ns": "to reach the collective", "median_ns": "for a launch"}


def straggler_notes(benchmark: Benchmark) -> Iterator[Note]:
    """In a collective the rank with the longest launches may be the one that waits, so there only arrival counts."""
    figure = "arrival_ns" if _by_rank_s(benchmark, "arrival_ns") else "median_ns"
    if (times_s := _by_rank_s(benchmark, figure)) and (behind := _behind(figure, times_s, benchmark.median_s)):
        slow, usual = units.duration(max(times_s)), units.duration(median_low(times_s))
        yield Note("straggler", f"{named(behind)} took {slow} {_FIGURES[figure]}, where the others took {usual}")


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
        if behind := _behind(figure, growth_s, new.median_s - old.median_s):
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
    columns = list(zip(*([getattr(rank, figure) for rank in run.ranks] for run in benchmark.runs), strict=False))
    return [] if any(None in column for column in columns) else [median(column) * 1e-9 for column in columns]


def _behind(figure: str, times_s: Sequence[float], whole_s: float) -> list[int]:
    usual_s = median_low(times_s)
    margin_s = max(STRAGGLER_SHARE * whole_s, ARRIVAL_NOISE_S if figure == "arrival_ns" else 0)
    return [rank for rank, time_s in enumerate(times_s) if time_s - usual_s > margin_s]
