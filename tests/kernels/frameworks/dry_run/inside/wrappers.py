"""Triton kernels as their users write them. The tests edit a copy of this file."""

import functools

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_rows(x, y, columns, block: tl.constexpr):
    column = tl.arange(0, block)
    at, inside = tl.program_id(0) * columns + column, column < columns
    row = tl.load(x + at, mask=inside, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(y + at, weights / tl.sum(weights, axis=0), mask=inside)


def softmax(x):
    assert x.is_cuda
    y = torch.empty(x.shape, device=x.device)
    softmax_rows[(len(x),)](x, y, x.shape[1], block=triton.next_power_of_2(x.shape[1]), num_warps=8)
    return y


@triton.jit
def matmul_tile(a, b, c, depth, block: tl.constexpr):
    rows, columns = tl.arange(0, block)[:, None], tl.arange(0, block)[None, :]
    left, right = a + rows * depth + columns, b + rows * block + columns
    total = tl.zeros((block, block), tl.float32)
    for _ in range(0, depth, block):
        total = tl.dot(tl.load(left), tl.load(right), total, input_precision="tf32")
        left += block
        right += block * block
    tl.store(c + rows * block + columns, total)


def matmul(a, b, stages=2):
    c = torch.empty(32, 32, device="cuda")
    matmul_tile[(1,)](a, b, c, a.shape[1], block=32, num_stages=stages)
    return c


tuned_matmul = triton.autotune(
    [triton.Config({"block": 32}, num_stages=stages) for stages in (16, 2, 3)],
    key=["depth"],
    prune_configs_by={"early_config_prune": lambda configs, *args, **kwargs: configs[:2]},
)(matmul_tile)


@triton.heuristics({"even": lambda args: args["count"] % args["block"] == 0})
@triton.jit
def scale_block(x, y, factor, count, block: tl.constexpr, even: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    inside = None if even else at < count
    value = tl.load(x + at, mask=inside)
    tl.store(y + at, value * factor, mask=inside)


def scale(x, block=512):
    y = torch.empty_like(x)
    scale_block[(triton.cdiv(x.numel(), block),)](x, y, 2.0, x.numel(), block=block)
    return y


def twice(x):
    return scale(x[0:1024]), scale(x[1:1025])


@functools.cache
def multiprocessors():
    return torch.cuda.get_device_properties(0).multi_processor_count


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return scale(x)

    @staticmethod
    def backward(ctx, dy):
        with torch.cuda.device(dy.device):
            dx = torch.empty(dy.shape, device=dy.device)
            scale_block[(multiprocessors(),)](dy.contiguous(), dx, 2.0, dy.numel(), block=512)
        return dx


def scale_positive(x):
    y = scale(x)
    return scale(y[y > 0])


def scale_again(x):
    y = scale(x)
    return scale(y)


def double(x):
    return scale(x, block=512)
