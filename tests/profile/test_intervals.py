"""The vectorised arithmetic, against brute force."""

from collections import Counter, defaultdict

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from profile_builder import Builder
from pytest_gpuperf import profile
from pytest_gpuperf.profile.grouping import Groups, largest
from pytest_gpuperf.profile.intervals import Intervals, deepest
from pytest_gpuperf.profile.view import view_of

seeded = settings(derandomize=True, deadline=None, max_examples=80, database=None)
spans = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 15)), max_size=12)


def columns(pairs):
    starts, lengths = np.array(pairs, np.int64).reshape(-1, 2).T
    return starts, starts + lengths


def depths(pairs):
    return Counter(tick for start, length in pairs for tick in range(start, start + length))


@seeded
@given(spans, spans, st.integers(1, 3))
def test_sets_of_instants(first, second, depth):
    union, ticks = Intervals.union(*columns(first)), depths(first)
    assert union.length_ns == len(ticks)
    assert (union.starts[1:] > union.ends[:-1]).all()
    assert union.holds(np.arange(80)).tolist() == [tick in ticks for tick in range(80)]
    covered = [len(ticks.keys() & depths([window]).keys()) for window in second]
    assert union.covered_ns(*columns(second)).tolist() == covered
    assert union.shared_ns(Intervals.union(*columns(second))) == len(ticks.keys() & depths(second).keys())
    assert Intervals.at_least(depth, *columns(first)).length_ns == sum(count >= depth for count in ticks.values())
    assert deepest(*columns(first)) == max(ticks.values(), default=0)


@seeded
@given(spans.filter(len), spans, st.integers(1, 30))
def test_the_timeline_analyses(kernels, copies, window_ns):
    build = Builder()
    for index, pair in enumerate(kernels):
        build.kernel(f"k{index % 3}", *pair, stream=index % 2)
    for pair in copies:
        build.copy("copy", *pair, stream=5)
    build.kernel("elsewhere", 0, 1, device=1)
    view, running, moving = view_of(build.finish()).ignore("elsewhere"), depths(kernels), depths(copies)
    starts, ends = columns(kernels + copies)
    found = profile.gaps(view, 99)
    idle = set(range(starts.min(), ends.max())) - running.keys() - moving.keys()
    assert found.idle_ns == len(idle)
    assert depths((gap.start_ns, gap.duration_ns) for gap in found.gaps).keys() == idle
    assert profile.stats(view).busy_ns == len(running)
    assert profile.overlap(view).hidden_ns == len(running.keys() & moving.keys())
    serial_ns, together = sum(count == 1 for count in running.values()), profile.concurrency(view)
    assert together.devices[0].serial_ns == sum(row.alone_ns for row in together.running_alone) == serial_ns
    busiest = profile.hotspot(view, window_ns / 1000).busiest
    best_ns = max(len(running.keys() & set(range(start, start + window_ns))) for start in range(80))
    assert (busiest.busy_ns if busiest else 0) == best_ns


@seeded
@given(st.lists(st.tuples(*[st.sampled_from([-1, 0, 3, 2**29, 2**61])] * 4), max_size=20), st.integers(0, 25))
def test_groups_and_ranks(rows, n):
    table, expected = np.array(rows, np.int64).reshape(-1, 4), defaultdict(list)
    for index, row in enumerate(rows):
        expected[row].append(index)
    assert [group.tolist() for group in Groups(*table.T)] == [expected[key] for key in sorted(expected)]
    assert largest(table[:, 0], n) == sorted(range(len(rows)), key=lambda index: -rows[index][0])[:n]


@seeded
@given(st.lists(st.sampled_from([8, -8, 32, -32]), min_size=1, max_size=15))
def test_frees_without_addresses_are_matched_by_size(sizes):
    build, live = Builder(), []
    for time_ns, size in enumerate(sizes):
        build.add("allocations", time_ns=time_ns, bytes=size)
        if size > 0:
            live.append((time_ns, size))
        elif matches := [entry for entry in live if entry[1] == -size]:
            live.remove(matches[-1])
    found = profile.memory(view_of(build.finish()), 99).never_freed
    assert sorted((row.at_ns, row.size_bytes) for row in found) == live
