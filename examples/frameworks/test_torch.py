"""PyTorch needs no synchronisation and no streams here: hand `gpu_bench` the function."""

import pytest

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU"),
    pytest.mark.gpuperf(backend="cuda"),
]


def swiglu(gate, up):
    return gate * torch.sigmoid(gate) * up


@pytest.fixture
def inputs(gpu_bench):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(2048, 2048, generator=generator).to(gpu_bench.torch_device) for _ in range(2)]


def test_compiled(gpu_bench, inputs):
    """Compilation happens in the first call, which is never timed. Eager mode is shown, and never fails the test."""
    bench = gpu_bench.options(bytes=3 * inputs[0].nbytes)

    fused = bench.options(name="compiled")(torch.compile(swiglu), *inputs)
    eager = bench.options(name="eager", gate=False)(swiglu, *inputs)

    torch.testing.assert_close(fused, eager)


def test_backward(gpu_bench, inputs):
    """A backward pass uses up its graph, so an untimed setup makes a new one for each launch."""
    gate, up = inputs

    def forward():
        gate.grad = None
        return swiglu(gate.requires_grad_(), up).sum()

    gpu_bench.options(setup=forward)(torch.Tensor.backward)

    sigmoid = torch.sigmoid(gate)
    torch.testing.assert_close(gate.grad, up * sigmoid * (1 + gate * (1 - sigmoid)))
