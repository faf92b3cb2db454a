"""Each test's name says how it must end under the compile backend."""

from importlib import import_module

import pytest


@pytest.fixture
def torch():
    import torch

    return torch


@pytest.fixture
def wrappers(gpu_bench):
    import wrappers

    return wrappers


@pytest.fixture
def x(gpu_bench, torch):
    return torch.ones(1024, device=gpu_bench.torch_device)


def test_checked_after_an_import_and_a_call_of_its_own(gpu_bench, torch, wrappers, x):
    torch.testing.assert_close(wrappers.scale(x), 2 * x)
    gpu_bench.options(name="on the host")(len, x)
    gpu_bench.options(name="first")(wrappers.scale, x)
    assert x.sum().item() == 1024  # the kernel only reads it
    y = gpu_bench.options(name="second")(wrappers.twice, x.repeat(2))[0]
    assert y.sum() == -1
    gpu_bench.options(name="third")(wrappers.scale, x)


def test_checked_backward(gpu_bench, torch, wrappers, x):
    gpu_bench.options(setup=lambda: wrappers.Scale.apply(x.clone().requires_grad_()))(lambda y: y.sum().backward())


def test_checked_autotuned(gpu_bench, torch, wrappers):
    a, b, c = (torch.ones(32, 256, device=gpu_bench.torch_device) for _ in range(3))
    gpu_bench(wrappers.tuned_matmul[(1,)], a, b, c, 256)
    assert (a + b).sum() == 2 * a.numel()
    assert gpu_bench.result.median_s < 0


def test_checked_in_a_custom_operator(gpu_bench, torch, wrappers, x):
    library = torch.library.Library("inside", "DEF")
    library.define("scale(Tensor x) -> Tensor")
    library.impl("scale", lambda x: wrappers.scale(x) if x.is_cuda else x, "CompositeExplicitAutograd")
    assert gpu_bench(torch.ops.inside.scale, x)[0] == -1


def test_checked_once_overwritten(gpu_bench, torch, wrappers, x):
    def call():
        y = wrappers.scale(x)
        assert torch.ones_like(y).sum() == y.fill_(1).sum()

    gpu_bench(call)


def test_checked_under_autocast_on_a_stream(gpu_bench, torch, wrappers, x):
    def call(x):
        (stream := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
        with torch.autocast(x.device.type), torch.cuda.stream(stream), torch.cuda.nvtx.range("call"):
            assert (x.get_device(), torch.is_autocast_enabled()) == (0, True)
            return wrappers.scale(x @ x)

    assert gpu_bench(call, x.view(32, 32)).dtype == torch.float16


def test_checked_with_the_rest_of_cuda(gpu_bench, torch, wrappers, x):
    def call(x):
        generator = torch.Generator(device=x.device)
        assert isinstance(generator, torch.Generator)
        noise = torch.rand(1024, device=torch.cuda.current_device(), generator=generator)
        x.record_stream(torch.cuda.current_stream())
        torch.cuda.set_rng_state(torch.cuda.get_rng_state())
        assert torch.cuda.mem_get_info()[0] > 1 << 30
        return wrappers.scale(torch.ones(1024, pin_memory=True).pin_memory().to(x.get_device()) + noise)

    gpu_bench(call, x)


def test_checked_on_the_same_random_data(gpu_bench, torch, wrappers):
    x = torch.rand(1024)
    assert torch.equal(x, torch.rand(1024, generator=torch.Generator().manual_seed(0)))
    gpu_bench(wrappers.scale, x)


def test_checked_through_torch_compile(gpu_bench, torch, wrappers, x):
    gpu_bench(torch.compile(wrappers.scale), x)


def test_skipped_at_a_timing(gpu_bench, wrappers, x):
    gpu_bench(import_module("triton.testing").do_bench, lambda: wrappers.scale(x))


READS = {
    "item": lambda y: y[0].item(),
    "branch": lambda y: bool((y.view(2, -1) + 1).any()),
    "list": lambda y: y.tolist(),
    "numpy": lambda y: y.cpu().numpy(),
    "shape": lambda y: y.nonzero(),
    "literal": lambda y: import_module("torch").tensor([y[0], y[1]]),
    "copy": lambda y: y.new_ones(2048)[:1024].copy_(y).max().item(),
}


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("read", READS)
def test_skipped_at_a_read(gpu_bench, torch, wrappers, x, read, inference):
    with torch.inference_mode(inference):
        gpu_bench(lambda: READS[read](wrappers.scale(x)))


def test_skipped_at_a_mask(gpu_bench, wrappers, x):
    gpu_bench(wrappers.scale_positive, x)


def test_skipped_before_it_measures(gpu_bench, wrappers, x):
    assert wrappers.scale(x).sum() == 2048
    gpu_bench(wrappers.scale, x)


def test_failed_before_any_kernel(gpu_bench, torch, x):
    gpu_bench(torch.mul, x, None)


def test_skipped_where_it_needs_a_gpu(gpu_bench, torch, x):
    gpu_bench(lambda: torch.cuda.init())


def test_checked_under_a_tuner_of_its_own(gpu_bench, torch, wrappers, x):
    class Tuner(import_module("triton").runtime.Autotuner):
        def run(self, *args, **kwargs):
            raise AssertionError("it would store the made-up timings")

    kernel, configs = wrappers.matmul_tile, wrappers.tuned_matmul.configs[1:]
    a, b, c = (torch.ones(32, 256) for _ in range(3))
    winner = Tuner(kernel, kernel.arg_names, configs, [], None, None)[(1,)](a, b, c, 256)
    gpu_bench(winner[1, 1, 1], a, b, c, 256, 32)  # as FlagGems does once it has tuned


def test_skipped_with_no_kernel(gpu_bench, torch, x):
    gpu_bench(len, x)
    assert gpu_bench.result.median_s < 0


def test_failed_for_its_shared_memory(gpu_bench, torch, wrappers):
    gpu_bench(wrappers.matmul, torch.ones(32, 256), torch.ones(256, 32), stages=16)


def test_failed_in_its_wrapper(gpu_bench, wrappers):
    gpu_bench(wrappers.scale, None)


def test_passed_with_everything_undone(torch):
    import triton
    import wrappers

    x = torch.ones(1)
    assert (x.is_cuda, x.device.type, torch.cuda.is_available()) == (False, "cpu", False)
    assert not torch._C._len_torch_function_stack() + torch._C._len_torch_dispatch_stack()
    assert triton.runtime.driver._active is None
    assert wrappers.matmul_tile.device_caches == wrappers.tuned_matmul.cache == {}
