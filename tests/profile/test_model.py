import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from profile_builder import Builder
from pytest_gpuperf.profile import intervals
from pytest_gpuperf.profile.model import Kernels, RangeKind

seeded = settings(derandomize=True, deadline=None, max_examples=150)
spans = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 30), st.integers(0, 2)), max_size=70).map(
    lambda rows: sorted(((start, start + length, lane) for start, length, lane in rows), key=lambda s: (s[0], -s[1]))
)


def columns(rows, count):
    return np.array(rows, np.int64).reshape(-1, count).T


@seeded
@given(spans)
def test_parents_and_depths_against_brute_force(rows):
    start, end, lane = columns(rows, 3)
    expected, depths = [], []
    for at, (_, last, own) in enumerate(rows):
        expected.append(max((n for n in range(at) if rows[n][2] == own and rows[n][1] >= last), default=-1))
        depths.append(depths[expected[-1]] + 1 if expected[-1] >= 0 else 0)
    found = intervals.parents(start, end, (lane,))
    assert (found.tolist(), intervals.depths(found).tolist()) == (expected, depths)


@seeded
@given(spans, st.lists(st.tuples(st.integers(0, 75), st.integers(0, 3)), max_size=20))
def test_innermost_against_brute_force(rows, queries):
    (start, end, lane), (time, time_lane) = columns(rows, 3), columns(queries, 2)
    expected = [
        max((n for n, (first, last, own) in enumerate(rows) if own == wanted and first <= at <= last), default=-1)
        for at, wanted in queries
    ]
    assert intervals.innermost(start, end, (lane,), time, (time_lane,)).tolist() == expected


keys = st.lists(st.tuples(st.integers(-1, 2), st.sampled_from([0, 1, 2**62])), max_size=12)


@seeded
@given(keys, keys)
def test_first_match_against_brute_force(have, want):
    found = intervals.first_match(columns(have, 2), columns(want, 2))
    assert found.tolist() == [have.index(key) if key in have else -1 for key in want]


def test_what_is_not_given_is_unknown():
    kernels = Kernels.of(2, duration_ns=[5, 6])
    assert (kernels.registers.tolist(), kernels.end_ns.tolist(), kernels.grid.shape) == ([-1, -1], [-1, -1], (2, 3))
    assert np.isnan(kernels.occupancy_pct).all()


def test_rows_without_a_clock_come_last_in_their_own_order():
    build = Builder()
    for start_ns, duration_ns in [(None, 9), (50, 1), (None, 3), (20, 2)]:
        build.kernel("k", start_ns, duration_ns)
    assert build.finish().kernels.duration_ns.tolist() == [2, 1, 9, 3]


def test_a_reference_follows_its_row_through_the_sort():
    build = Builder()
    late = build.op("late", 50, 5)
    build.op("early", 0, 5)
    build.kernel("k", 70, 1, op=late)
    profile = build.finish()
    assert profile.text(profile.ops.name[profile.kernels.op[0]]) == "late"


def test_a_launch_from_another_thread_has_the_step_and_range_but_not_the_operator():
    build = Builder()
    build.range("ProfilerStep#1", 0, 100, kind=RangeKind.STEP)
    build.range("backward", 10, 50)
    build.op("aten::ones", 15, 20)
    for correlation, process in enumerate([0, 1]):
        build.call("launch", 20, 4, thread=2, process=process, correlation=correlation)
        build.kernel("k", 200, 1, process=process, correlation=correlation)
    kernels = build.finish().kernels
    assert (kernels.step.tolist(), kernels.range.tolist(), kernels.op.tolist()) == ([0, -1], [1, -1], [-1, -1])


def test_unknown_correlation_ids_do_not_match_each_other():
    build = Builder()
    build.call("launch", 0, 4)
    build.kernel("k", 9, 1)
    assert build.finish().kernels.call.tolist() == [-1]
