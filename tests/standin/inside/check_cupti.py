import ctypes
from types import SimpleNamespace

import cupy as cp
import pytest
from cupti import cupti

from standin import gpu

KINDS = cupti.ActivityKind
FIELDS = ("kind", "correlation_id", "start", "end", "name", "bytes", "copy_kind", "cbid")


@pytest.fixture
def flush():
    """Gives copies of the records since the last flush. Its buffers hold only a few each."""
    found = []

    def receive(records):
        found.extend(SimpleNamespace(**{name: getattr(record, name, None) for name in FIELDS}) for record in records)

    def flush():
        cp.cuda.Device().synchronize()
        found.clear()
        cupti.activity_flush_all(1)
        return sorted(found, key=lambda record: (record.correlation_id, record.cbid is None))

    cupti.activity_register_callbacks(lambda: (1024, 0), receive)
    for kind in (KINDS.CONCURRENT_KERNEL, KINDS.MEMCPY, KINDS.MEMSET, KINDS.RUNTIME, KINDS.DRIVER):
        cupti.activity_enable(kind)
    yield flush
    cupti.finalize()


def test_there_is_one_subscriber():
    first = cupti.subscribe(print, 0)
    with pytest.raises(cupti.cuptiError, match="MULTIPLE_SUBSCRIBERS"):
        cupti.subscribe(print, 0)
    cupti.unsubscribe(first)
    cupti.unsubscribe(cupti.subscribe(print, 0))


def test_work_is_joined_to_the_call_that_queued_it(rig, flush):
    before = cupti.get_timestamp()
    rig.launch()
    rig.buffer.data.memset_async(0, 64, rig.stream)
    rig.buffer[:16].get()
    records = flush()
    calls, (kernel, memset, copy) = records[::2], records[1::2]
    assert [call.kind for call in calls] == [KINDS.DRIVER, KINDS.RUNTIME, KINDS.RUNTIME]
    assert [call.correlation_id for call in calls] == [work.correlation_id for work in (kernel, memset, copy)]
    assert (kernel.name, kernel.end - kernel.start) == ("work", 32_000)
    assert (memset.bytes, copy.bytes, copy.copy_kind) == (64, 16, cupti.ActivityMemcpyKind.DTOH)
    assert before < calls[0].start < kernel.start < copy.end < cupti.get_timestamp()


def test_the_kernels_of_a_graph_share_its_launch(rig, flush):
    rig.stream.begin_capture()
    rig.launch()
    rig.launch()
    graph = rig.stream.end_capture()
    assert [record.kind for record in flush()] == [KINDS.RUNTIME, KINDS.DRIVER, KINDS.DRIVER, KINDS.RUNTIME]
    graph.launch()
    launch, *kernels = flush()
    assert [kernel.correlation_id for kernel in kernels] == [launch.correlation_id] * 2


def test_records_go_missing_with_or_without_a_word(rig, flush):
    dropped = ctypes.c_size_t()
    for config, counted in [({"cupti_dropped": 1}, 1), ({"kernels": {"work": {"unrecorded": True}}}, 0)]:
        gpu.configure(**config)
        rig.launch()
        assert len(flush()) == 1
        cupti.activity_get_num_dropped_records(0, 0, ctypes.addressof(dropped))
        assert dropped.value == counted


def test_finalizing_beside_unfinished_work_faults_unless_a_call_is_exiting(rig, driver):
    """It comes last, since the fault is sticky."""

    def on_call(user_data, domain, cbid, call):
        if call.callback_site == cupti.ApiCallbackSite.API_EXIT:
            rig.launch("spin_for", 20_000_000)
            cupti.finalize()

    synchronize = cupti.driver_api_trace_cbid.cuCtxSynchronize
    cupti.enable_callback(1, cupti.subscribe(on_call, 0), cupti.CallbackDomain.DRIVER_API, synchronize)
    assert [driver.cuCtxSynchronize(), driver.cuCtxSynchronize()] == [0, 0]
    assert gpu.launches()[-1].kernel == "spin_for"
    rig.launch("spin_for", 10**10)
    cupti.finalize()
    assert driver.cuCtxSynchronize() == 999
