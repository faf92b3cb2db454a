"""What CUPTI's records say, when they are not to be trusted, and how a recording ends."""

import threading

import cupy
import numpy as np
import pytest
from cupti import cupti as bindings

from pytest_gpuperf.backends import Call
from pytest_gpuperf.kernels.code import nvrtc
from pytest_gpuperf.kernels.cuda import cupti, inspection
from pytest_gpuperf.records.benchmark import Launch
from standin import gpu

CODE = """extern "C" {
__global__ void spin(unsigned long long ns) {}
__global__ void work(int n) {
    __shared__ volatile int shared[100];
    volatile int local[64];
    for (int i = 0; i < n; i++) shared[i] = local[i] = local[n - i];
}
}"""
work, spin = (cupy.RawKernel(CODE, name) for name in ("work", "spin"))


def launch():
    work((1,), (1,), (np.int32(1),), shared_mem=64)


def recorded(function):
    cupy.cuda.runtime.deviceSynchronize()
    with cupti.recording() as recorder:
        start = recorder.now()
        function()
        window = start, recorder.now()
        cupy.cuda.runtime.deviceSynchronize()
        return cupti.by_launch([window], *recorder.drain())[0]


@pytest.fixture(autouse=True)
def _sound_afterwards():
    yield
    gpu.configure(cupti_silent=False, cupti_skew_ns=0, kernels={"work": 2048})
    bindings.unsubscribe(bindings.subscribe(print, 0))


def test_a_kernel_has_its_shared_and_local_memory():
    [kernel] = recorded(launch)
    assert (kernel.shared_bytes, kernel.local_bytes) == (464, 256)


def test_the_code_of_a_callables_kernels_is_what_the_compiler_gives():
    code = inspection.of_callable(Call(launch)).code
    assert code["work"].digest == nvrtc.machine_code(work, "work", inspection.architecture())["work"].digest
    assert (list(code), code["work"].local_bytes) == (["work"], 256)


def test_kernels_of_one_name_each_have_their_code():
    other = cupy.RawKernel(CODE.replace("[64]", "[32]"), "work")
    code = inspection.of_callable(Call(lambda: (launch(), other((1,), (1,), (np.int32(1),)), launch()))).code
    assert {name: each.local_bytes for name, each in code.items()} == {"work": 256, "work #2": 128}


def test_a_module_from_a_file_has_its_code_from_cupti(tmp_path):
    (tmp_path / "work.cubin").write_bytes(cupy.cuda.compiler.compile_using_nvrtc(CODE, arch="90")[0] + b"\0")
    module = cupy.RawModule(path=str(tmp_path / "work.cubin"))
    call = Call(lambda n: module.get_function("work")((1,), (1,), (n,)), (np.int32(7),))
    call.prepare()
    found = inspection.of_kernel(call, module, Launch(kernel="work", grid=(1,), block=(1,), shared_mem=0))
    assert (found.code["work"].local_bytes, found.scalars) == (256, ("7",))


def test_a_call_that_launches_nothing_has_no_kernels():
    assert inspection.of_callable(Call(int)).kernels == 0


@pytest.mark.parametrize(
    ("config", "phrase"),
    [
        ({"cupti_silent": True}, "delivers no records"),
        ({"cupti_skew_ns": 10**9}, "another clock"),
        ({"cupti_skew_ns": -(10**9)}, "another clock"),
    ],
)
def test_records_that_match_no_window_leave_the_count_unknown(config, phrase):
    gpu.configure(**config)
    with pytest.raises(cupti.CuptiUnavailableError, match=phrase):
        recorded(launch)
    assert inspection.of_callable(Call(launch)).kernels is None


def test_a_graph_whose_kernels_have_no_records_is_not_empty():
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        launch()
        graph = stream.end_capture()
    gpu.configure(kernels={"work": {"unrecorded": True}})
    with pytest.raises(cupti.CuptiUnavailableError, match="no complete record of a cudaGraphLaunch"):
        recorded(graph.launch)


def test_cupti_is_detached_safely_though_another_thread_has_just_launched(monkeypatch):
    finalize, detached = bindings.finalize, []

    def finalize_beside_a_launch():
        thread = threading.Thread(target=spin, args=((1,), (1,), (np.uint64(50_000_000),)))
        thread.start()
        thread.join()
        finalize()
        detached.append(True)

    monkeypatch.setattr(bindings, "finalize", finalize_beside_a_launch)
    recorded(launch)
    cupy.cuda.runtime.deviceSynchronize()
    assert detached == [True]
