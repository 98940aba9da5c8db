"""A differentiable sparse convolution for training on a GPU: two Triton kernels over a kernel map."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK, SPLITS = 128, 64


@triton.jit(do_not_specialize=["rows", "taps"])
def _gather_matmul(
    x: tl.tensor, weight: tl.tensor, table: tl.tensor, out: tl.tensor, rows: tl.tensor, taps: tl.tensor,
    IN: tl.constexpr, OUT: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row, i, o = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, IN), tl.arange(0, OUT)
    total = tl.zeros((BLOCK, OUT), tl.float32)
    for tap in range(taps):
        source = tl.load(table + tap * rows + row, row < rows, -1)[:, None]
        a = tl.load(x + source * IN + i[None, :], source >= 0, 0.0)
        total = tl.dot(a, tl.load(weight + (tap * IN + i[:, None]) * OUT + o[None, :]), total)
    tl.store(out + row[:, None] * OUT + o[None, :], total, row[:, None] < rows)


@triton.jit(do_not_specialize=["rows"])
def _weight_gradient(
    x: tl.tensor, grad: tl.tensor, table: tl.tensor, out: tl.tensor, rows: tl.tensor,
    IN: tl.constexpr, OUT: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    tap, split, splits = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    i, o = tl.arange(0, IN), tl.arange(0, OUT)
    total = tl.zeros((IN, OUT), tl.float32)
    for start in range(split * BLOCK, rows, splits * BLOCK):
        row = start + tl.arange(0, BLOCK)
        source = tl.load(table + tap * rows + row, row < rows, -1)[:, None]
        a = tl.load(x + source * IN + i[None, :], source >= 0, 0.0)
        total = tl.dot(tl.trans(a), tl.load(grad + row[:, None] * OUT + o[None, :], source >= 0, 0.0), total)
    tl.store(out + ((tap * splits + split) * IN + i[:, None]) * OUT + o[None, :], total)


def gather_matmul(x: Tensor, weight: Tensor, table: Tensor) -> Tensor:
    (taps, rows), (inputs, outputs) = table.shape, weight.shape[1:]
    out = x.new_empty(rows, outputs)
    _gather_matmul[(triton.cdiv(rows, BLOCK),)](x, weight.contiguous(), table, out, rows, taps, inputs, outputs, BLOCK)
    return out


class SparseConv(torch.autograd.Function):
    """x [N, in], weight [taps, in, out], table int32 [taps, M]. Widths are powers of two from 16."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, table: Tensor, submanifold: bool) -> Tensor:
        x, weight = x.contiguous(), weight.to(x.dtype, memory_format=torch.contiguous_format)
        ctx.save_for_backward(x, weight, table)
        ctx.submanifold = submanifold
        return gather_matmul(x, weight, table)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, table = ctx.saved_tensors
        (taps, rows), grad = table.shape, grad.contiguous()
        partial = x.new_empty(taps, SPLITS, *weight.shape[1:], dtype=torch.float32)
        _weight_gradient[(taps, SPLITS)](x, grad, table, partial, rows, *weight.shape[1:], BLOCK)
        if not ctx.needs_input_grad[0]:
            return None, partial.sum(1), None, None
        if ctx.submanifold:  # its own inverse, with the taps mirrored
            weight = weight.flip(0)
        else:
            targets = torch.arange(rows, dtype=table.dtype, device=table.device).expand(taps, rows)
            table = table.new_full((taps, len(x) + 1), -1).scatter_(1, table.long() + 1, targets)[:, 1:].contiguous()
        return gather_matmul(grad, weight.mT, table), partial.sum(1), None, None
