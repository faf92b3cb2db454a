import gzip
import sqlite3
from contextlib import closing

import pytest

from profile_builder import load
from pytest_gpuperf.profile import saved
from pytest_gpuperf.profile.model import Direction

STRINGS = [
    {"id": 1, "value": "k'); DROP TABLE StringIds; --"},
    {"id": 2, "value": "cudaLaunchKernel_v7000"},
    {"id": 3, "value": "by id"},
    {"id": 4, "value": "TOKEN=hunter2"},
]


def global_id(process, thread=0):
    return 1 << 48 | process << 24 | thread


def work(start, process=5, **row):
    usual = {"start": start, "end": start + 10, "deviceId": 0, "streamId": 7, "correlationId": 1, "demangledName": 1}
    return usual | {"globalPid": global_id(process)} | row


def call(start, process=5):
    return {"start": start, "end": start + 4, "globalTid": global_id(process, 6), "correlationId": 1, "nameId": 2}


def nvtx(start, end, process=5, **row):
    return {"start": start, "end": end, "eventType": 59, "globalTid": global_id(process, 6)} | row


@pytest.fixture
def export(database):
    def write(kernels=None, **tables):
        tables = {("CUPTI_ACTIVITY_KIND_" + k.upper() if k.islower() else k): rows for k, rows in tables.items()}
        return database(StringIds=STRINGS, CUPTI_ACTIVITY_KIND_KERNEL=kernels or [work(100)], **tables)

    return write


def test_ranges_by_text_and_by_id_in_processes_that_share_correlation_ids(export, texts):
    ranges = [nvtx(-20, None, textId=3), nvtx(5, 30, 8, text="inline"), nvtx(11, None, eventType=34, text="a mark")]
    profile = load(export([work(100), work(110, 8)], runtime=[call(10), call(10, 8)], NVTX_EVENTS=ranges))
    assert texts(profile, "kernels", "range") == texts(profile, "ranges") == ["by id", "inline"]
    assert texts(profile, "kernels") == [STRINGS[0]["value"]] * 2
    assert texts(profile, "kernels", "call") == ["cudaLaunchKernel"] * 2
    assert (profile.origin_ns, profile.kernels.start_ns.tolist()) == (-20, [120, 130])
    assert profile.ranges.end_ns.tolist() == [140, 50]


def test_what_pytorch_emits_is_an_operator(export, texts):
    text = "aten::mm, seq = 4, op_id = 9, sizes = [[2, 3], []], input_op_ids = [(1,0)]"
    profile = load(export(runtime=[call(10)], NVTX_EVENTS=[nvtx(0, 90, text="step"), nvtx(5, 30, text=text)]))
    assert texts(profile, "ops") == texts(profile, "kernels", "op") == ["aten::mm"]
    assert texts(profile, "ops", "shapes") == ["[[2, 3], []]"]


def test_copies_and_graphs(export):
    kinds = [(1, 0, 2), (8, 2, 2), (12, None, None)]
    rows = [work(n, bytes=64, copyKind=kind, srcKind=a, dstKind=b) for n, (kind, a, b) in enumerate(kinds)]
    profile = load(export(memcpy=rows, graph_trace=[work(200, graphId=1)]))
    copies = profile.copies
    assert copies.direction.tolist() == [Direction.HOST_TO_DEVICE, Direction.DEVICE_TO_DEVICE, Direction.DEVICE_TO_HOST]
    assert (copies.pageable.tolist(), copies.unified.tolist()) == ([1, 0, 0], [False, False, True])
    assert (len(profile.kernels), len(profile.graphs)) == (1, 1)
    assert "--cuda-graph-trace=node" in profile.layers[0].notes[0]


def test_allocations(export):
    events = [(11, 2, 0), (50, 2, 1), (60, 1, 0)]
    rows = [work(at, address=4096, bytes=256, memKind=kind, memoryOperationType=op) for at, kind, op in events]
    found = load(export(runtime=[call(10)], CUDA_GPU_MEMORY_USAGE_EVENTS=rows)).allocations
    assert (found.bytes.tolist(), found.device.tolist(), found.thread[0]) == ([256, -256, 256], [0, 0, -1], 6)


@pytest.mark.parametrize(("gpus", "devices"), [((1, 1), {0: "card 1"}), ((1, 2), {1: "card 1", 2: "card 2"})])
def test_a_cuda_id_is_the_gpu_that_its_process_sees(export, gpus, devices):
    cards = [{"id": n, "cuDevice": n, "name": f"card {n}", "memoryBandwidth": 10**12} for n in range(3)]
    uses = [{"pid": process, "cudaId": 0, "gpuId": gpu} for process, gpu in zip((5, 8), gpus, strict=True)]
    profile = load(export([work(1), work(2, 8)], TARGET_INFO_GPU=cards, TARGET_INFO_CUDA_DEVICE=uses))
    assert {number: device.name for number, device in profile.devices.items()} == devices
    assert {device.peak_bytes_per_s for device in profile.devices.values()} == {1e12}


def test_the_environment_is_not_saved(export, tmp_path):
    path = export(META_DATA_CAPTURE=[{"name": "PROCESS_0:ENVIRONMENT_VARIABLE", "value": "TOKEN=hunter2"}])
    saved.write(load(path), tmp_path / "kept")
    assert b"DROP TABLE" in (tmp_path / "kept").read_bytes()
    assert b"hunter2" not in (tmp_path / "kept").read_bytes()


@pytest.mark.parametrize("still_open", [False, True])
def test_a_database_with_a_log_is_read_whole_and_left_alone(export, tmp_path, still_open):
    path = export().rename(tmp_path / "a?b#c%20.sqlite")
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        writer.execute("UPDATE CUPTI_ACTIVITY_KIND_KERNEL SET end = 177")
        if not still_open:
            writer.close()
        before = {each: each.read_bytes() for each in tmp_path.iterdir()}
        tmp_path.chmod(0o555)
        try:
            assert load(path).kernels.duration_ns.tolist() == [77]
        finally:
            tmp_path.chmod(0o755)
        assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


@pytest.mark.parametrize("times", [{"start": 0, "end": 0}, {"end": 0}, {"end": None}, {"start": None}, {"end": 2**61}])
def test_a_kernel_with_impossible_times(export, times):
    profile = load(export([work(10**6), work(2 * 10**6) | times], runtime=[call(10**5)], NVTX_EVENTS=[nvtx(9, None)]))
    assert (profile.kernels.duration_ns.tolist(), len(profile.excluded)) == ([10], 1)
    assert profile.ranges.end_ns.tolist() == [10**6 + 10]


def test_gzipped(export, file):
    assert len(load(file(gzip.compress(export().read_bytes()))).kernels) == 1


def test_no_kernel_table(database):
    assert "no kernels" in load(database(StringIds=STRINGS)).layers[0].notes[0]


def test_bad_databases(export, database, file, refusal):
    data = export().read_bytes()
    assert "truncated" in refusal(file(data[:-100]))
    assert "damaged" in refusal(file(data[:100] + b"\xff" * (len(data) - 100)))
    assert "not an export of Nsight Systems" in refusal(database("other", people=[{"name": "x"}]))
    assert "no column end" in refusal(database("lacking", CUPTI_ACTIVITY_KIND_KERNEL=[{"start": 1}]))
