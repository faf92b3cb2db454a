"""Real torch, Triton, Numba and JAX under the timers. Each kernel of theirs lasts KERNEL_NS on the stand-in."""

import cupy
import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from timer_kernels import reads

from pytest_gpuperf import GpuperfError
from standin import gpu

KERNEL_NS = 6400
SPIN = 'extern "C" __global__ void gpuperf_spin(unsigned long long ns, unsigned long long* elapsed_ns) {}'
each_timer = pytest.mark.parametrize("timer", ["events", "graph", "cupti"])
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Grid size")


@pytest.fixture(autouse=True)
def _durations():
    gpu.configure(default_ns=KERNEL_NS)


@pytest.fixture
def x():
    return torch.ones(1024, device="cuda")


def kernels(gpu_bench):
    """How many kernels the figure amounts to."""
    count = round(gpu_bench.result.median_s * 1e9 / KERNEL_NS)
    assert (gpu_bench.result.median_s, gpu_bench.result.unheld) == (reads(count * KERNEL_NS), None)
    return count


def launched_by(function):
    before = len(gpu.launches())
    function()
    return len(gpu.launches()) - before


def test_a_call_that_is_the_first_to_use_torch(gpu_bench):
    assert not torch.cuda.is_initialized()
    gpu_bench.options(timer="graph")(lambda: torch.ones(8, device="cuda"))
    assert kernels(gpu_bench) == 1


@each_timer
def test_eager(gpu_bench, x, timer):
    y = gpu_bench.options(timer=timer)(lambda x: x.sin() + 1, x)
    assert kernels(gpu_bench) == 2
    assert gpu_bench.to_host(y).shape == (1024,)
    assert torch.cuda.current_stream() == torch.cuda.default_stream()


def test_inside_the_users_own_stream(gpu_bench, x):
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        gpu_bench(x.sin)
        assert torch.cuda.current_stream() == stream
    assert kernels(gpu_bench) == 1


@each_timer
def test_torch_and_cupy_in_one_call(gpu_bench, x, timer):
    y = cupy.ones(8)
    gpu_bench.options(timer=timer)(lambda: (x.sin(), y + 1))
    assert kernels(gpu_bench) == 2


@each_timer
def test_compile(gpu_bench, x, timer):
    gpu_bench.options(timer=timer)(torch.compile(lambda x: x.sin() + 1), x)
    assert kernels(gpu_bench) == 1


@pytest.mark.parametrize("timer", ["events", "cupti"])
def test_compile_with_graphs_of_its_own(gpu_bench, x, timer):
    compiled = torch.compile(lambda x: x.cos() + 1, mode="reduce-overhead")
    y = gpu_bench.options(timer=timer)(compiled, x)
    assert gpu_bench.result.unheld is None
    assert gpu_bench.result.median_s * 1e9 > KERNEL_NS - 33
    assert gpu_bench.to_host(y).shape == (1024,)


@each_timer
def test_forward_and_backward(gpu_bench, x, timer):
    def step():
        x.grad = None
        x.sin().sum().backward()

    x.requires_grad_()
    expected = launched_by(step)
    gpu_bench.options(timer=timer)(step)
    assert kernels(gpu_bench) == expected > 3


@pytest.mark.parametrize("timer", ["events", "cupti"])
def test_backward_of_a_forward_pass_made_beforehand(gpu_bench, x, timer):
    loss = x.requires_grad_().sin().sum()

    def backward():
        torch.autograd.grad(loss, x, retain_graph=True)

    expected = launched_by(backward)
    gpu_bench.options(timer=timer)(backward)
    assert kernels(gpu_bench) == expected > 1


@pytest.mark.filterwarnings("error:The AccumulateGrad")
def test_backward_of_a_forward_pass_made_in_the_setup(gpu_bench, x):
    def forward():
        x.grad = None
        return x.sin().sum()

    x.requires_grad_()
    expected = launched_by(forward().backward)
    gpu_bench.options(setup=forward)(torch.Tensor.backward)
    assert kernels(gpu_bench) == expected


def test_a_torch_side_stream_is_refused(gpu_bench, x):
    gpu.configure(default_ns=4_096_000)
    side = torch.cuda.Stream()

    def aside():
        with torch.cuda.stream(side):
            x.sin_()

    with pytest.raises(GpuperfError, match="escapes the timed stream"):
        gpu_bench(aside)


def test_torch_works_on_after_a_failed_capture(gpu_bench, x):
    with pytest.raises(GpuperfError, match="cannot be captured"):
        gpu_bench.options(timer="graph", name="item")(lambda: x.sum().item())
    torch.randn(8, device="cuda")
    torch.empty(1 << 28, device="cuda")
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < 1 << 30
    gpu_bench.options(timer="graph", name="next")(x.sin)
    assert kernels(gpu_bench) == 1


def test_cupti_notices_a_missed_torch_kernel(gpu_bench, x):
    x.tan()
    gpu.configure(kernels={gpu.launches()[-1].kernel: {"unrecorded": True}})
    with pytest.raises(GpuperfError, match="no complete record of a cudaLaunchKernel"):
        gpu_bench.options(timer="cupti")(x.tan)


@pytest.mark.parametrize("dtype", [torch.int64, torch.bfloat16])
def test_a_tensor_is_a_kernel_argument(gpu_bench, dtype):
    tensor = torch.zeros(16, dtype=dtype).cuda().requires_grad_(dtype.is_floating_point)
    gpu_bench.kernel(cupy.RawKernel(SPIN, "gpuperf_spin"), 1, 1, (3200, tensor[8 // dtype.itemsize :]))
    assert tensor.detach().cpu().view(torch.int64)[:2].tolist() == [0, 3200]


def test_a_host_tensor_is_no_kernel_argument(gpu_bench):
    with pytest.raises(GpuperfError, match=r"argument 2 .* move it with \.cuda\(\)"):
        gpu_bench.kernel(cupy.RawKernel(SPIN, "gpuperf_spin"), 1, 1, (3200, torch.zeros(2)))


def test_the_host_backend_refuses_a_cuda_tensor(gpu_bench, x):
    with pytest.raises(GpuperfError, match="only the launch"):
        gpu_bench.options(backend="host")(torch.sin, x.requires_grad_())


@triton.jit
def increment(x, size: tl.constexpr):
    at = x + tl.arange(0, size)
    tl.store(at, tl.load(at) + 1)


@each_timer
def test_triton(gpu_bench, x, timer):
    gpu_bench.options(timer=timer)(increment[(1,)], x, 1024)
    assert kernels(gpu_bench) == 1


@pytest.fixture(scope="module")
def numba():
    return pytest.importorskip("numba.cuda")


@pytest.fixture(scope="module")
def double(numba):
    @numba.jit
    def double(x):
        x[0] *= 2

    return double[1, 32]


@pytest.mark.parametrize("timer", ["events", "cupti"])
def test_numba(gpu_bench, numba, double, timer):
    gpu_bench.options(timer=timer)(double, numba.to_device(np.arange(4)))
    assert kernels(gpu_bench) == 1


def test_numba_on_a_tensor(gpu_bench, double, x):
    gpu_bench(double, x)
    assert kernels(gpu_bench) == 1


def test_numba_on_a_cupy_array(gpu_bench, double):
    gpu_bench(double, cupy.zeros(4))
    assert kernels(gpu_bench) == 1


def test_a_graph_cannot_hold_numbas_default_stream(gpu_bench, numba, double):
    with pytest.raises(GpuperfError, match="no work on the default stream"):
        gpu_bench.options(timer="graph")(double, numba.to_device(np.arange(4)))


def test_a_numba_array_is_a_kernel_argument(gpu_bench, numba):
    elapsed = numba.to_device(np.zeros(1, np.uint64))
    gpu_bench.kernel(cupy.RawKernel(SPIN, "gpuperf_spin"), 1, 1, (3200, elapsed))
    assert elapsed.copy_to_host().tolist() == [3200]
