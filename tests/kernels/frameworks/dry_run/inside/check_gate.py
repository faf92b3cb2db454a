import torch
import wrappers
from torch.testing import assert_close


def ones(gpu_bench, *shape):
    return torch.ones(shape, device=gpu_bench.torch_device)


def test_softmax(gpu_bench):
    x = ones(gpu_bench, 4, 8192)
    assert torch.allclose(gpu_bench(wrappers.softmax, x), x.softmax(1))


def test_matmul(gpu_bench):
    gpu_bench(wrappers.matmul, ones(gpu_bench, 32, 256), ones(gpu_bench, 256, 32))


def test_scale(gpu_bench):
    assert_close(wrappers.scale(x := ones(gpu_bench, 1024)), -x)
    gpu_bench(wrappers.scale, x)


def test_fallback(gpu_bench):
    gpu_bench(wrappers.double, ones(gpu_bench, 1024))


def test_twice(gpu_bench):
    gpu_bench(wrappers.twice, ones(gpu_bench, 2048))


def test_again(gpu_bench):
    gpu_bench(wrappers.scale_again, ones(gpu_bench, 1024))
