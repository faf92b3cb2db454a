import gzip
import json

import pytest

from profile_builder import load
from pytest_gpuperf.profile.model import Direction, RangeKind
from pytest_gpuperf.records.footprint import Activity
from pytest_gpuperf.report.trace import chrome_trace


def event(cat, name, ts, dur, pid=9, tid=9, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def kernel(name="k", ts=100, dur=5, device=0, **args):
    return event("kernel", name, ts, dur, pid=device, tid=7, device=device, stream=7, **args)


def launch(ts, correlation, **rest):
    return event("cuda_runtime", "cudaLaunchKernel", ts, 2, correlation=correlation, **rest)


def test_a_kernel_belongs_to_what_encloses_its_launch_call(file, texts):
    events = [
        kernel("gemm", 60, correlation=1, grid=[8, 2, 1], block=[128], **{"registers per thread": 40}),
        kernel("orphan", 70, correlation=99),
        event("cpu_op", "aten::relu", 50, 40),
        event("cpu_op", "aten::mm", 12, 10, **{"Input Dims": [[2, 3], []]}),
        event("cpu_op", "aten::linear", 10, 20),
        event("cpu_op", "on another thread", 13, 5, tid=10),
        launch(14, 1),
        event("user_annotation", "ProfilerStep#3", 0, 100),
        event("user_annotation", "forward", 5, 30),
        event("gpu_user_annotation", "forward", 60, 5, pid=0, tid=7),
        event("python_function", "model.py(12): forward", 6, 28),
    ]
    profile = load(file(gzip.compress(json.dumps({"traceEvents": events}).encode())))
    found = [texts(profile, "kernels", column) for column in ("name", "op", "range", "step", "frame")]
    assert list(zip(*found, strict=True)) == [
        ("gemm", "aten::mm", "forward", "ProfilerStep#3", "forward"),
        ("orphan", None, None, None, None),
    ]
    assert texts(profile, "ops", "parent") == [None, "aten::linear", None, None]
    assert texts(profile, "ops", "shapes") == [None, "[[2, 3], []]", None, None]
    assert (texts(profile, "frames", "file"), profile.frames.line.tolist()) == (["model.py"], [12])
    assert profile.kernels.grid.tolist() == [[8, 2, 1], [-1, -1, -1]]
    assert (profile.kernels.block[0].tolist(), profile.kernels.registers.tolist()) == ([128, 1, 1], [40, -1])
    assert len(profile.ranges) == 2


def test_the_spelling_of_2021_in_a_bare_list(file, texts):
    stack = "conv.py(440): forward;train.py(46): <module>"
    events = [
        event("Operator", "ProfilerStep#5", 0, 50, tid="9"),
        event("Operator", "aten::conv2d", 1, 20, tid="9", **{"Call stack": stack, "Input dims": [[1]]}),
        event("Runtime", "cudaLaunchKernel", 2, 2, correlation=4),
        event("Kernel", "k", 30, 0, pid=1, tid="stream 7", correlation=4),
    ]
    profile = load(file(events))
    assert (profile.kernels.device[0], profile.kernels.stream[0], profile.kernels.duration_ns[0]) == (1, 7, 0)
    assert texts(profile, "ops") == texts(profile, "kernels", "op") == ["aten::conv2d"]
    assert profile.ranges.kind.tolist() == [RangeKind.STEP]
    assert texts(profile, "kernels", "frame") == ["forward"]
    assert texts(profile, "frames", "parent") == [None, "<module>"]


@pytest.mark.parametrize(
    ("ts", "dur", "start_ns", "duration_ns"),
    [
        ("1695835573023613", "71", 1695835573023613000, 71000),
        ("1695835573023613.127", "1.76", 1695835573023613127, 1760),
        ("8796093022207.999", "0.001", 8796093022207999, 1),
        ("0.0005", "0.0015", 0, 2),
        ("1.5e3", "25e-4", 1500000, 2),
        ('"12.5"', '"1"', 12500, 1000),
        ("-3.25", "1", -3250, 1000),
    ],
)
def test_times_are_exact(file, ts, dur, start_ns, duration_ns):
    profile = load(file(f'[{{"ph": "X", "cat": "kernel", "name": "k", "ts": {ts}, "dur": {dur}}}]'))
    assert (profile.origin_ns + int(profile.kernels.start_ns[0]), profile.kernels.duration_ns[0]) == (
        start_ns,
        duration_ns,
    )


@pytest.mark.parametrize(("correlation", "op"), [(5, None), (6, "aten::add")])
def test_an_external_id_stands_in_for_a_lost_call_unless_it_repeats_the_correlation(file, texts, correlation, op):
    ids = {"External id": 5}
    profile = load(file([event("cpu_op", "aten::add", 0, 9, **ids), kernel(correlation=correlation, **ids)]))
    assert texts(profile, "kernels", "op") == [op]


def test_processes_that_share_a_correlation_id_stay_apart(file, texts):
    events = [event("cpu_op", f"op{pid}", 0, 50, pid=pid) for pid in (8, 9)]
    events += [launch(1, 1, pid=8), launch(1, 1, pid=9), launch(9, 2, pid=8), launch(9, 3, pid=9)]
    events += [
        kernel(ts=60 + at, device=d, correlation=c) for at, (d, c) in enumerate([(1, 1), (0, 1), (0, 2), (1, 3)])
    ]
    assert texts(load(file(events)), "kernels", "op") == ["op9", "op8", "op8", "op9"]


def test_copies_and_allocations(file):
    names = ["Memcpy HtoD (Pageable -> Device)", "Memcpy DtoH (Device -> Pinned)", "Memcpy HtoD (Host -> Device)"]
    events = [event("gpu_memcpy", name, at, 1, **({"bytes": 64} if at < 2 else {})) for at, name in enumerate(names)]
    for ts, args in enumerate([{"Bytes": 8, "Device Type": 0}, {"Bytes": -512, "Device Type": 1, "Device Id": 2}]):
        events.append({"ph": "i", "name": "[memory]", "ts": ts, "args": args | {"Addr": 2**63 + 16}})
    profile = load(file(events))
    copies, allocations = profile.copies, profile.allocations
    assert copies.direction.tolist() == [Direction.HOST_TO_DEVICE, Direction.DEVICE_TO_HOST, Direction.HOST_TO_DEVICE]
    assert (copies.pageable.tolist(), copies.bytes.tolist()) == ([1, 0, -1], [64, 64, -1])
    assert (allocations.bytes.tolist(), allocations.device.tolist()) == ([8, -512], [-1, 2])


def test_only_the_devices_in_use_are_kept(file):
    cards = [{"id": n, "name": f"card {n}", "numSms": 80, "computeMajor": 7, "computeMinor": 0} for n in range(3)]
    (number, card), *others = load(file({"deviceProperties": cards, "traceEvents": [kernel(device=1)]})).devices.items()
    assert (number, card.name, card.compute_capability, card.peak_bytes_per_s, others) == (
        1,
        "card 1",
        (7, 0),
        None,
        [],
    )


def test_the_bare_infinity_that_kineto_prints_is_unknown(file):
    text = json.dumps([kernel(bandwidth="?", correlation=3)]).replace('"?"', "inf")
    assert load(file(text)).kernels.correlation.tolist() == [3]


def test_more_events_than_a_batch(file):
    events = [each for n in range(3000) for each in (launch(10 * n, n), kernel(ts=10 * n + 5, correlation=n))]
    assert load(file(events[::-1])).kernels.call.tolist() == list(range(3000))


def test_our_own_trace(file, texts):
    timeline = [
        Activity(kind="range", name="test_a", start_ns=10**18, end_ns=10**18 + 900),
        Activity(kind="api", name="launch", start_ns=10**18 + 1, end_ns=10**18 + 50, correlation=1),
        Activity(kind="kernel", name="saxpy", start_ns=10**18 + 101, end_ns=10**18 + 1338, correlation=1),
    ]
    profile = load(file(chrome_trace([timeline])))
    assert (profile.layers[0].kind, profile.origin_ns) == ("trace", 10**18)
    assert (profile.kernels.start_ns[0], profile.kernels.duration_ns[0]) == (101, 1237)
    assert texts(profile, "kernels", "range") == ["test_a"]


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([], "no events"),
        ([event("cpu_op", "aten::add", 0, 1)], "ProfilerActivity.CUDA"),
        ([launch(0, 1)], "no kernel ran"),
        ([event("cuda_profiler_range", "k", 0, 1)], "counter mode"),
    ],
)
def test_a_trace_without_kernels_says_why(file, events, cause):
    assert cause in load(file({"traceEvents": events})).layers[0].notes[0]


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([event("v8", "GC", 0, 1)], "none of the events that PyTorch"),
        ([kernel(), 3], "traceEvents[1]"),
        ([kernel(dur=None)], "k has no readable time"),
        ([kernel(ts="1,2")], "k has no readable time"),
        ([kernel(ts=1e30)], "k has no readable time"),
        ({"a": 1}, "not laid out"),
    ],
)
def test_a_bad_trace_is_refused(file, refusal, events, cause):
    assert cause in refusal(file({"traceEvents": events}))
