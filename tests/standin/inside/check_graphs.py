import ctypes

import cupy as cp
import numpy as np
import pytest
from cupy.cuda import runtime

from standin import gpu

RECORD_EXTERNAL = SET = 1


def test_captured_work_runs_only_on_replay(rig, driver):
    source, target = cp.asarray(np.full(4, 9, "B")), cp.zeros(4, "B")
    before = len(gpu.launches())
    rig.stream.begin_capture()
    rig.launch()
    source.data.memset_async(3, 2)
    target.data.copy_from_device_async(source.data, 4)
    graph = rig.stream.end_capture()
    assert (len(gpu.launches()), target.get().tolist()) == (before, [0, 0, 0, 0])
    graph.launch()
    assert (len(gpu.launches()), target.get().tolist()) == (before + 1, [3, 3, 9, 9])
    count = ctypes.c_size_t()
    assert driver.cuGraphGetNodes(ctypes.c_void_p(graph.graph), None, ctypes.byref(count)) == 0
    assert count.value == 3


def test_a_replay_takes_one_slot_of_the_queue(rig):
    rig.stream.begin_capture()
    for _ in range(20):
        rig.launch()
    graph = rig.stream.end_capture()
    gpu.configure(queue_depth=4)
    assert rig.time(graph.launch) == 20 * 32_000


def test_branches_run_side_by_side(rig):
    side = cp.cuda.Stream(non_blocking=True)
    rig.stream.begin_capture()
    rig.launch()
    side.wait_event(rig.record())
    rig.launch("spin_for", 64_000, stream=side)
    rig.launch()
    rig.stream.wait_event(rig.record(side))
    assert rig.time(rig.stream.end_capture().launch) == 96_000


def test_a_branch_must_rejoin(rig):
    side = cp.cuda.Stream(non_blocking=True)
    rig.stream.begin_capture()
    side.wait_event(rig.record())
    rig.stream.wait_event(rig.record(side))
    rig.launch(stream=side)
    with pytest.raises(runtime.CUDARuntimeError, match="Unjoined"):
        rig.stream.end_capture()
    assert not side.is_capturing()


def test_only_external_event_records_are_timed(rig, driver):
    start, stop, stream = cp.cuda.Event(), cp.cuda.Event(), ctypes.c_void_p(rig.stream.ptr)
    gpu.configure(launch_delay_ns=1_000_000)
    rig.stream.begin_capture()
    assert driver.cuEventRecordWithFlags(ctypes.c_void_p(start.ptr), stream, RECORD_EXTERNAL) == 0
    rig.launch()
    assert driver.cuEventRecordWithFlags(ctypes.c_void_p(stop.ptr), stream, RECORD_EXTERNAL) == 0
    plain = rig.record()
    rig.stream.end_capture().launch()
    stop.synchronize()
    assert rig.between(start, stop) == 32_000
    with pytest.raises(runtime.CUDARuntimeError):
        rig.between(start, plain)


def test_an_empty_node_takes_no_time_and_keeps_kernels_apart(rig, driver):
    stream, graph, node, dependencies = ctypes.c_void_p(rig.stream.ptr), *(ctypes.c_void_p() for _ in range(3))
    status, count = ctypes.c_int(), ctypes.c_size_t()
    gpu.configure(kernels={"work": {"ns": 32_000, "overlap_ns": 3200}})
    rig.stream.begin_capture()
    for expected in (0, 1):
        outputs = map(ctypes.byref, (graph, dependencies, count))
        assert driver.cuStreamGetCaptureInfo_v2(stream, ctypes.byref(status), None, *outputs) == 0
        assert (status.value, count.value) == (1, expected)
        assert driver.cuGraphAddEmptyNode(ctypes.byref(node), graph, dependencies, count) == 0
        assert driver.cuStreamUpdateCaptureDependencies(stream, ctypes.byref(node), ctypes.c_size_t(1), SET) == 0
        rig.launch()
    rig.launch()
    captured = rig.stream.end_capture()
    assert rig.time(captured.launch) == 3 * 32_000 - 3200
    assert (driver.cuGraphGetNodes(graph, None, ctypes.byref(count)), count.value) == (0, 5)


@pytest.mark.parametrize(
    "action",
    [
        lambda stream: runtime.streamSynchronize(stream.ptr),
        lambda stream: runtime.deviceSynchronize(),
        lambda stream: runtime.malloc(8),
        lambda stream: stream.record().synchronize(),
        lambda stream: cp.cuda.Stream.null.record(),
    ],
    ids=["stream synchronize", "device synchronize", "malloc", "event synchronize", "null stream"],
)
def test_an_illegal_call_invalidates_the_capture(rig, action):
    stream = cp.cuda.Stream()
    stream.begin_capture(runtime.streamCaptureModeGlobal)
    with pytest.raises(runtime.CUDARuntimeError, match="Capture"):
        action(stream)
    with pytest.raises(runtime.CUDARuntimeError, match="Invalidated"):
        stream.end_capture()
    rig.launch(stream=stream)
    stream.synchronize()
