"""Liger's Triton kernels, unmodified, at the widths of Llama 3 8B. They are timed on a GPU, or checked with none."""

import pytest

torch = pytest.importorskip("torch")
ops = pytest.importorskip("liger_kernel.ops")

TOKENS, HIDDEN, FFN, VOCABULARY = 1024, 4096, 14336, 128256


@pytest.fixture
def randn(gpu_bench):
    return lambda *shape: torch.randn(shape, device=gpu_bench.torch_device, dtype=torch.bfloat16)


def forward_and_backward(gpu_bench, function, *inputs):
    """Liger writes gradients over its inputs, so each backward pass gets a forward pass on fresh copies."""

    def forward():
        output = function(*(each.clone().requires_grad_() for each in inputs))
        return output, torch.ones_like(output)

    gpu_bench.options(name="backward", setup=forward)(torch.autograd.backward)
    return gpu_bench.options(name="forward")(function, *inputs)


def test_rms_norm(gpu_bench, randn):
    x, weight = randn(TOKENS, HIDDEN), randn(HIDDEN)
    y = forward_and_backward(gpu_bench, lambda x, w: ops.LigerRMSNormFunction.apply(x, w, 1e-6), x, weight)
    torch.testing.assert_close(y, torch.rms_norm(x, (HIDDEN,), weight, 1e-6), atol=5e-2, rtol=5e-2)


def test_layer_norm(gpu_bench, randn):
    inputs = randn(TOKENS, HIDDEN), randn(HIDDEN), randn(HIDDEN)
    forward_and_backward(gpu_bench, lambda *each: ops.LigerLayerNormFunction.apply(*each, 1e-6), *inputs)


def test_swiglu(gpu_bench, randn):
    forward_and_backward(gpu_bench, ops.LigerSiLUMulFunction.apply, randn(TOKENS, FFN), randn(TOKENS, FFN))


def test_geglu(gpu_bench, randn):
    forward_and_backward(gpu_bench, ops.LigerGELUMulFunction.apply, randn(TOKENS, FFN), randn(TOKENS, FFN))


def test_rope(gpu_bench, randn):
    queries, keys = (randn(1, TOKENS, heads, 128).transpose(1, 2) for heads in (32, 8))
    angles = randn(1, TOKENS, 128)
    gpu_bench(ops.LigerRopeFunction.apply, queries, keys, angles.cos(), angles.sin())


def test_cross_entropy(gpu_bench, randn):
    """Liger counts the targets with `.item()`. They are an input, so they have real values with no GPU too."""
    logits = randn(128, VOCABULARY)
    target = torch.randint(VOCABULARY, (128,), device=gpu_bench.torch_device)

    def step(x):
        loss = ops.LigerCrossEntropyFunction.apply(x, target, None)[0]
        (loss * 0.25).backward()  # as with gradient accumulation

    gpu_bench.options(setup=lambda: logits.clone().requires_grad_(), sync=True)(step)
