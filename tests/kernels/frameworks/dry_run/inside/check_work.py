"""Each test's name says how it must end when EDITED is set, against a baseline that was saved without."""

import os

import pytest
import torch
import triton
import triton.language as tl

EDITED = "EDITED" in os.environ


@pytest.fixture
def x(gpu_bench):
    return torch.ones(1024, 1024, device=gpu_bench.torch_device)


SLIPS = {
    "contiguous": lambda x: x.T.contiguous(),
    "item": lambda x: x[0, 0].item(),
    "tolist": lambda x: x[0].tolist(),
    "synchronize": lambda x: torch.cuda.synchronize(),
    "cpu": lambda x: x[0].cpu(),
    "upload": lambda x: torch.ones(1024).to(x.device),
    "literal": lambda x: torch.tensor([1], device=x.device),
}


@pytest.mark.parametrize("slip", SLIPS)
def test_failed_for_a_slip(gpu_bench, x, slip):
    gpu_bench(lambda: (EDITED and SLIPS[slip](x), x * 2))


def test_failed_for_a_copy_in_place_of_a_view(gpu_bench, x):
    gpu_bench(lambda: x.T.contiguous() if EDITED else x.T)


def test_failed_for_a_loop(gpu_bench, x):
    gpu_bench(lambda: [part * 2 for part in x.chunk(32 if EDITED else 1)])


def test_failed_for_unfused_attention(gpu_bench):
    q = torch.ones(2, 4, 256, 64, device=gpu_bench.torch_device)
    fused = torch.nn.functional.scaled_dot_product_attention
    gpu_bench(lambda: (q @ q.mT / 8).softmax(-1) @ q if EDITED else fused(q, q, q))


def fill(x, n):
    tl.store(x + tl.arange(0, 64), n)


def test_failed_for_a_constant(gpu_bench, x, monkeypatch):
    if EDITED:
        monkeypatch.setitem(fill.__annotations__, "n", tl.constexpr)
    kernel = triton.jit(fill)
    gpu_bench(lambda: [kernel[(1,)](x, n) for n in (16, 32, 48)])


def test_failed_for_a_kernel_in_each_call(gpu_bench, x):
    kernel = triton.jit(fill)
    gpu_bench(lambda: (triton.jit(fill) if EDITED else kernel)[(1,)](x, 16))


def test_failed_for_a_graph_break(gpu_bench, x):
    @torch.compile
    def step(x):
        y = x.sin()
        if EDITED:
            print(end="")
        return y.cos()

    gpu_bench(step, x)


@pytest.mark.gpuperf(max_kernels=1 if EDITED else 2, max_memory="4MiB" if EDITED else "8MiB")
def test_failed_for_its_limits(gpu_bench, x):
    gpu_bench(lambda: x.sin().cos())


def test_checked_with_views_and_other_spellings(gpu_bench, x):
    gpu_bench(lambda: torch.add(x.contiguous().view(-1).float(), x.flatten().to(x.device)) if EDITED else x + x)


def test_checked_with_arithmetic_on_the_host(gpu_bench, x):
    gpu_bench(lambda: x * (torch.arange(4).sum().item() if EDITED else 6))


def test_checked_with_a_wait_that_is_cached(gpu_bench, x):
    cache = {} if EDITED else {"scale": 1}
    gpu_bench(lambda: x * (cache.get("scale") or cache.setdefault("scale", x.max().item())))


@pytest.mark.gpuperf(max_kernels=1, max_memory="4MiB")
def test_checked_with_an_operator_that_would_be_fused(gpu_bench, x):
    gpu_bench(torch.compile(lambda x: x.sin().cos() if EDITED else x.sin()), x)


def test_checked_with_less_work(gpu_bench, x):
    y = gpu_bench(lambda: x @ x if EDITED else (x @ x).clone())
    torch.testing.assert_close(y, -x)  # so large a product is not computed
