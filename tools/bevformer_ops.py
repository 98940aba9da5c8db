"""The three custom operators of a BEVFormer export.

Each operator is a function that states the maths in portable PyTorch, plus a
module that is written to ONNX as one plugin node, or as standard operators when
its `standard` flag is set.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import deform_conv2d

Levels = Sequence[tuple[int, int]]
"""(height, width) of each feature map, in the order they are stored in `value`."""

BILINEAR, NEAREST = 0, 1

_CPU_QUERY_BLOCK = 2048


def exporting() -> bool:
    return torch.onnx.is_in_onnx_export()


def _dims(tensor: Tensor) -> list[int]:
    """Sizes as plain integers, which the tracer records as constants."""
    return [int(size) for size in tensor.shape]


def _sample(image: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Bilinear taps at pixel indices (x, y); neighbours outside the image are zero."""
    height, width = _dims(image)[-2:]
    grid = torch.stack(((x + 0.5) * (2 / width) - 1, (y + 0.5) * (2 / height) - 1), -1)
    return F.grid_sample(image, grid, "bilinear", "zeros", align_corners=False)


def deformable_attention(
    value: Tensor, levels: Levels, anchors: Tensor, offsets: Tensor, logits: Tensor
) -> Tensor:
    """MultiScaleDeformableAttnTRT.

    value [N,S,H,C], anchors [N,Q,1,2G], offsets [N,Q,H,2LP] and logits [N,Q,H,LP]
    give [N,Q,H,C]. P must be a multiple of G.
    """
    batch, _, heads, channels = _dims(value)
    queries, group = _dims(anchors)[1], _dims(anchors)[3] // 2
    points = _dims(logits)[3] // len(levels)

    maps = value.split([height * width for height, width in levels], 1)
    maps = [
        flat.permute(0, 2, 3, 1).reshape(batch * heads, channels, *size)
        for flat, size in zip(maps, levels)
    ]
    # Heads join the batch axis; the point axis is split so that anchors broadcast.
    anchors = anchors.reshape(batch, 1, queries, 1, group, 2)
    offsets = offsets.transpose(1, 2).reshape(batch, heads, queries, len(levels), -1, group, 2)
    weights = logits.softmax(-1).transpose(1, 2)
    weights = weights.reshape(batch * heads, 1, queries, len(levels), points)

    def attend(span: slice) -> Tensor:
        terms = []
        for level, (height, width) in enumerate(levels):
            anchor, offset = anchors[:, :, span], offsets[:, :, span, level]
            x = (anchor[..., 0] * width - 0.5 + offset[..., 0]).reshape(batch * heads, -1, points)
            y = (anchor[..., 1] * height - 0.5 + offset[..., 1]).reshape(batch * heads, -1, points)
            terms.append((_sample(maps[level], x, y) * weights[:, :, span, level]).sum(-1))
        return sum(terms[1:], terms[0])

    if value.device.type == "cpu" and not exporting():  # blocks bound the memory in use
        starts = range(0, queries, _CPU_QUERY_BLOCK)
        mixed = torch.cat([attend(slice(at, at + _CPU_QUERY_BLOCK)) for at in starts], 2)
    else:
        mixed = attend(slice(None))
    return mixed.reshape(batch, heads, channels, queries).permute(0, 3, 1, 2)


def rotate(image: Tensor, degrees: Tensor, centre: Tensor, interpolation: int = NEAREST) -> Tensor:
    """RotateTRT: turns image [C,H,W] counter-clockwise about centre (x, y)."""
    channels, height, width = _dims(image)
    like = {"dtype": centre.dtype, "device": centre.device}
    radians = degrees.reshape(()) * (math.pi / 180)
    cos, sin = radians.cos(), radians.sin()
    pivot_x, pivot_y = centre[0] - 0.5, centre[1] - 0.5
    across = torch.arange(width, **like).reshape(1, width) - pivot_x
    down = torch.arange(height, **like).reshape(height, 1) - pivot_y
    x = cos * across - sin * down + pivot_x
    y = sin * across + cos * down + pivot_y
    if interpolation == BILINEAR:
        return _sample(image[None], x[None], y[None])[0]

    # Halves round away from zero, so -0.5 is outside and every other half goes up.
    inside = (x > -0.5) & (x < width - 0.5) & (y > -0.5) & (y < height - 0.5)
    column = (x + 0.5).floor().clamp(0, width - 1).long()
    row = (y + 0.5).floor().clamp(0, height - 1).long()
    picked = image.reshape(channels, -1).index_select(1, (row * width + column).reshape(-1))
    return picked.reshape(channels, height, width).masked_fill(~inside, 0.0)


def deform_conv_by_sampling(image: Tensor, offset: Tensor, mask: Tensor, weight: Tensor) -> Tensor:
    """Size-preserving, ungrouped modulated deformable convolution from standard operators."""
    batch, channels, height, width = _dims(image)
    filters, _, side, _ = _dims(weight)
    taps = side * side
    like = {"dtype": offset.dtype, "device": offset.device}
    reach = torch.arange(side, **like) - side // 2
    rows = reach.reshape(side, 1, 1, 1) + torch.arange(height, **like).reshape(height, 1)
    columns = reach.reshape(side, 1, 1) + torch.arange(width, **like)
    offset = offset.reshape(batch, side, side, 2, height, width)
    y = (offset[:, :, :, 0] + rows).reshape(batch, taps * height, width)
    x = (offset[:, :, :, 1] + columns).reshape(batch, taps * height, width)
    patches = _sample(image, x, y) * mask.reshape(batch, 1, taps * height, width)
    return F.conv2d(
        patches.reshape(batch, channels * taps, height, width), weight.reshape(filters, -1, 1, 1)
    )


class _AttentionNode(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, value: Tensor, table: Tensor, anchors: Tensor, offsets: Tensor, logits: Tensor
    ) -> Tensor:
        # The tracer needs only the shape of a plugin node's result.
        return value.new_zeros(*_dims(logits)[:3], _dims(value)[3])

    @staticmethod
    def symbolic(graph: Any, *inputs: Any) -> Any:
        return graph.op("MultiScaleDeformableAttnTRT", *inputs)


class _RotateNode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, image: Tensor, degrees: Tensor, centre: Tensor) -> Tensor:
        return image.new_zeros(_dims(image))

    @staticmethod
    def symbolic(graph: Any, *inputs: Any) -> Any:
        return graph.op("RotateTRT", *inputs, interpolation_i=NEAREST)


class _DeformConvNode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, image: Tensor, offset: Tensor, mask: Tensor, weight: Tensor) -> Tensor:
        return image.new_zeros(_dims(image)[0], _dims(weight)[0], *_dims(offset)[2:])

    @staticmethod
    def symbolic(graph: Any, *inputs: Any) -> Any:
        return graph.op(
            "ModulatedDeformableConv2dTRT",
            *inputs,
            stride_i=[1, 1],
            padding_i=[1, 1],
            dilation_i=[1, 1],
            groups_i=1,
            deform_groups_i=1,
        )


class Plugin(nn.Module):
    """An operator that is exported as one custom node unless `standard` is set."""

    standard: bool = False

    def emits_node(self) -> bool:
        return exporting() and not self.standard


class DeformableAttention(Plugin):
    def forward(
        self,
        value: Tensor,
        levels: Levels,
        anchors: Tensor,
        offsets: Tensor,
        logits: Tensor,
        table: Tensor | None = None,
    ) -> Tensor:
        """`table` is `levels` as a traced tensor; without it the node gets a constant."""
        if not self.emits_node():
            return deformable_attention(value, levels, anchors, offsets, logits)
        if table is None:
            table = torch.tensor(levels, device=value.device)
        return _AttentionNode.apply(value, table, anchors, offsets, logits)


class RotateNearest(Plugin):
    def forward(self, image: Tensor, degrees: Tensor, centre: Tensor) -> Tensor:
        return (_RotateNode.apply if self.emits_node() else rotate)(image, degrees, centre)


class DeformConv3x3(Plugin):
    """Stride 1, padding 1, one group, no bias: the only form that BEVFormer uses."""

    def forward(self, image: Tensor, offset: Tensor, mask: Tensor, weight: Tensor) -> Tensor:
        if self.emits_node():
            return _DeformConvNode.apply(image, offset, mask, weight)
        if exporting():
            return deform_conv_by_sampling(image, offset, mask, weight)
        if offset.dtype == weight.dtype:
            return deform_conv2d(image, offset, weight, padding=(1, 1), mask=mask)
        # Under autocast torchvision widens this operator on CUDA only; do so on any device.
        with torch.autocast(image.device.type, enabled=False):
            wide = weight.dtype
            return self.forward(image.to(wide), offset.to(wide), mask.to(wide), weight).to(offset.dtype)
