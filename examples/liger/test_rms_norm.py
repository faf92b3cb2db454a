"""Liger's RMSNorm beside eager PyTorch over a sweep of widths: forward, backward, both, and the memory of each."""

import pytest

torch = pytest.importorskip("torch")
liger = pytest.importorskip("liger_kernel.transformers.rms_norm")
pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU"),
    pytest.mark.gpuperf(backend="cuda"),
]
TOKENS = 2048


class EagerRMSNorm(torch.nn.RMSNorm):
    def forward(self, x):
        wide = x.float()
        return self.weight * (wide * wide.square().mean(-1, keepdim=True).add(self.eps).rsqrt()).to(x.dtype)


@pytest.mark.gpuperf(relative_to={"provider": "eager"}, items=TOKENS)
@pytest.mark.parametrize(("provider", "layer"), [("liger", liger.LigerRMSNorm), ("eager", EagerRMSNorm)])
@pytest.mark.parametrize("width", [2**power for power in range(10, 17)])
def test_rms_norm(gpu_bench, provider, layer, width):
    norm = layer(width, eps=1e-6).to("cuda", torch.bfloat16)
    x = torch.randn(TOKENS, width, device="cuda", dtype=torch.bfloat16, requires_grad=True)

    def fresh_gradient():
        """Untimed. Liger's backward pass overwrites the gradient that it is given."""
        x.grad = norm.weight.grad = None
        return torch.randn_like(x)

    gpu_bench.options(name="forward")(norm, x)
    gpu_bench.options(name="backward", setup=lambda: (norm(x), fresh_gradient()))(torch.Tensor.backward)
    gpu_bench.options(name="both", setup=fresh_gradient)(lambda gradient: norm(x).backward(gradient))
