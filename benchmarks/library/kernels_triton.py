import torch
import triton
import triton.language as tl


@triton.autotune(
    configs=[
        triton.Config({"BM": 128, "BN": 128, "BK": 64}, num_warps=8, num_stages=3),
        triton.Config({"BM": 128, "BN": 128, "BK": 64}, num_warps=4, num_stages=4),
        triton.Config({"BM": 64, "BN": 128, "BK": 64}, num_warps=4, num_stages=4),
    ],
    key=["N"],
)
@triton.jit
def _matmul(a, b, c, N, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)
    cols = tl.program_id(1) * BN + tl.arange(0, BN)
    ks = tl.arange(0, BK)
    a_at = a + rows[:, None] * N + ks[None, :]
    b_at = b + ks[:, None] * N + cols[None, :]
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for _ in range(tl.cdiv(N, BK)):
        acc = tl.dot(tl.load(a_at), tl.load(b_at), acc)
        a_at += BK
        b_at += BK * N
    tl.store(c + rows[:, None] * N + cols[None, :], acc.to(tl.bfloat16))


def matmul(a, b):
    """Square, and a multiple of 128."""
    n, c = a.shape[0], torch.empty_like(a)
    _matmul[lambda meta: (n // meta["BM"], n // meta["BN"])](a, b, c, n)
    return c


@triton.jit
def _softmax(x, y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row = tl.load(x + at).to(tl.float32)
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(y + at, (weights / tl.sum(weights, axis=0)).to(tl.bfloat16))


def softmax(x, num_warps):
    y = torch.empty_like(x)
    _softmax[(x.shape[0],)](x, y, BLOCK=x.shape[1], num_warps=num_warps)
    return y
