"""Times that cannot be true, of the kinds in the bug reports of Kineto, CUPTI and ROCm; and odd ones that can."""

import json

import pytest

from profile_builder import Builder
from pytest_gpuperf import profile
from pytest_gpuperf.profile.view import view_of

EPOCH_US = 1_700_000_000_000_000
US = 1000


@pytest.fixture
def recording(tmp_path):
    """Four steps of two kernels that take 500 us each. One event of a category can be given other times."""

    def load(cat="", index=0, slowdown=1, **times):
        events = []
        for n in range(8):
            at, ids = EPOCH_US + 1000 * n, {"correlation": n + 1}
            for kind, name, start, length in (
                ("user_annotation", f"ProfilerStep#{n // 2}", 0, 1999),
                ("cpu_op", "aten::mul", 1, 20),
                ("cuda_runtime", "cudaLaunchKernel", 5, 5),
                ("kernel", "scale", 30, 500 * slowdown),
                ("gpu_memcpy", "Memcpy DtoH", 900, 10),
            )[n % 2 :]:
                event = {"ph": "X", "cat": kind, "name": name, "pid": 0, "tid": 7, "ts": at + start, "dur": length}
                events.append(event | {"args": ids} | (times if (kind, n) == (cat, index) else {}))
        (tmp_path / "trace.json").write_text(json.dumps(events))
        return profile.load(tmp_path / "trace.json")

    return load


FAULTS = {
    "seconds on a busy stream": {"dur": 3_000_000},
    "236 years": {"dur": 236 * 365 * 86400 * 10**6},
    "an unsigned -1": {"dur": 2**64 / 1000},
    "negative": {"dur": -EPOCH_US},
    "zeros": {"ts": 0, "dur": 0},
    "a zero start": {"ts": 0, "dur": EPOCH_US},
    "another clock": {"ts": EPOCH_US - 10**11},
    "a later clock": {"ts": EPOCH_US + 10**11},
    "before its launch": {"ts": EPOCH_US - 5 * 10**6},
    "a minute late": {"ts": EPOCH_US + 60 * 10**6},
    "no duration": {"dur": None},
    "not a number": {"ts": "soon"},
}


@pytest.mark.parametrize("index", [0, 3, 7])
@pytest.mark.parametrize("fault", FAULTS)
def test_one_kernel_spoils_no_total_and_no_verdict(recording, fault, index):
    sound, spoiled = recording(), recording("kernel", index, **FAULTS[fault])
    found = profile.stats(spoiled)
    assert (found.kernel_launches, found.kernel_time_ns) == (7, 3500 * US)
    assert found.span_ns == (7500 if index == 3 else 6500) * US
    assert "1 event cannot be true, and are set aside: scale" in found.notes[0]
    for pair in (sound, spoiled), (spoiled, sound):
        compared = profile.regressions(*pair)
        assert {row.verdict for row in compared.totals} <= {"unchanged", None}
        assert (compared.regressed, compared.faster) == (False, ())
    assert profile.regressions(recording(slowdown=1.2), spoiled).regressed


@pytest.mark.parametrize("cat", ["user_annotation", "cpu_op", "cuda_runtime", "gpu_memcpy"])
@pytest.mark.parametrize("fault", ["236 years", "negative", "zeros", "another clock", "no duration"])
def test_other_events(recording, cat, fault):
    sound, spoiled = recording(), recording(cat, 2, **FAULTS[fault])
    assert "set aside" in profile.stats(spoiled).notes[0]
    assert profile.timeline(spoiled, 1).launches[0].start_ns == 30 * US
    assert profile.ops(spoiled).operators[0].cpu_ns <= 160 * US
    assert not any(profile.regressions(*pair).regressed for pair in ((sound, spoiled), (spoiled, sound)))


@pytest.mark.parametrize(("duration_us", "kept"), [(2**32 - 1, False), (5_000_000, True)])
def test_a_last_kernel_with_no_namesake(recording, duration_us, kept):
    found = profile.stats(recording("kernel", 7, name="once", tid=9, dur=duration_us))
    assert (found.span_ns > 10**9, "cannot be true" in " ".join(found.notes)) == (kept, not kept)


def test_a_saved_profile_remembers_what_was_set_aside(recording, shell):
    shell(recording("kernel", 3, dur=3_000_000))("save spoiled")
    assert not shell(recording()).json("regressions spoiled")["regressed"]


@pytest.mark.parametrize(
    "kernels",
    [
        pytest.param([(0, 500, 1), (600, 3_000_000, 2), (3_000_700, 500, 3), (3_001_300, 500, 4)], id="really slow"),
        pytest.param([(0, 5, 1), (10, 5, 2), (20, 9000, 3), (100, 8990, 4), (9100, 5, 5)], id="dependent launch"),
        pytest.param([(0, 9000, 1), *((10 * n, 5, 1) for n in range(1, 6))], id="branches of a graph"),
        pytest.param([(10**10 * (n // 2) + 10 * n, 5, n) for n in range(4)], id="hours apart"),
        pytest.param([(0, 0, 1), (10, -0.001, 2)], id="rounded to nothing"),
    ],
)
def test_odd_times_that_can_be_true_are_kept(kernels):
    build = Builder()
    for start_us, duration_us, correlation in kernels:
        build.kernel("k", start_us * US, round(duration_us * US), correlation=correlation)
    found = build.finish()
    assert (len(found.kernels), found.layers[0].notes) == (len(kernels), ())
    assert found.kernels.duration_ns.min() >= 0


def launches(*durations_us, sync_us=None, name="k"):
    build = Builder()
    for n, duration_us in enumerate(durations_us):
        build.call("cudaLaunchKernel", n * 1000 * US, US, correlation=n)
        build.kernel(name, (n * 1000 + 5) * US, duration_us * US, correlation=n)
    if sync_us:
        build.call("cudaDeviceSynchronize", len(durations_us) * 1000 * US, sync_us * US)
    return view_of(build.finish())


@pytest.mark.parametrize(("sync_us", "kept"), [(10, 0), (500_000, 1)])
def test_a_synchronisation_tells_a_wrong_duration_from_a_slow_kernel(sync_us, kept):
    assert profile.stats(launches(500_000, sync_us=sync_us)).kernel_launches == kept


@pytest.mark.parametrize("name", ["k", ""])
def test_the_launch_that_is_set_aside_may_have_been_the_largest(name):
    sound, spoiled = launches(5, 900, 5, 5, name=name), launches(5, -900, 5, 5, name=name)
    assert not any(profile.regressions(*pair).regressed for pair in ((sound, spoiled), (spoiled, sound)))


def test_a_gpu_clock_that_is_behind_for_all_kernels_keeps_them():
    build = Builder()
    for n in range(4):
        build.call("launch", 10**9 + 10 * US * n, US, correlation=n)
        build.kernel("k", 10 * US * (n + 1), US, correlation=n)
    assert len(build.finish().kernels) == 4
