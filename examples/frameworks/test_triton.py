"""A Triton kernel, measured through the wrapper that its users call. It is timed on a GPU, or checked with none."""

import pytest

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")


@triton.jit
def softmax_rows(x, y, columns, block: tl.constexpr):
    column = tl.arange(0, block)
    at, inside = tl.program_id(0) * columns + column, column < columns
    row = tl.load(x + at, mask=inside, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(y + at, weights / tl.sum(weights, axis=0), mask=inside)


def softmax(x):
    rows, columns = x.shape
    y = torch.empty_like(x)
    softmax_rows[(rows,)](x, y, columns, block=triton.next_power_of_2(columns))
    return y


@pytest.mark.parametrize(
    "rows",
    [
        4096,
        pytest.param(8, marks=pytest.mark.gpuperf(timer="graph")),  # a few microseconds, near the events' own floor
    ],
)
def test_softmax(gpu_bench, rows):
    x = torch.randn(rows, 1000, generator=torch.Generator().manual_seed(0)).to(gpu_bench.torch_device)

    y = gpu_bench.options(bytes=2 * x.nbytes)(softmax, x)

    torch.testing.assert_close(y, torch.softmax(x, dim=1))
