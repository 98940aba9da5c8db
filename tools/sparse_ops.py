"""Voxelisation and 3-D sparse convolution in plain PyTorch, for any device and float type.

Indices are integer rows (batch, a, b, c). Nothing here cares whether a, b, c mean x, y, z or
z, y, x. Weights are [out, ka, kb, kc, in], as in both ONNX dialects.

`python sparse_ops.py` checks the convolution against dense `conv3d`.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Int3 = tuple[int, int, int]
Algorithm = Literal["scatter", "table"]


class Voxels(NamedTuple):
    points: Tensor  # [N, cap, F] float32, zero-padded
    cells: Tensor  # [N, 3] int32: x, y, z
    counts: Tensor  # [N] int32

    def means(self) -> Tensor:
        return self.points.sum(1) / self.counts[:, None]

    def indices(self) -> Tensor:
        """[N, 4] int32: batch (always 0), x, y, z."""
        return F.pad(self.cells, (1, 0))


def voxelize(
    points: Tensor, low: Sequence[float], step: Sequence[float], grid: Int3, cap: int, limit: int
) -> Voxels:
    """Hard voxelisation in float32, first come first served.

    Voxels are numbered by their first point and the first `limit` are kept; each keeps its
    first `cap` points. Points outside the grid, or with a NaN coordinate, are dropped.
    """
    points = points.float()
    cells = torch.floor((points[:, :3] - points.new_tensor(low)) / points.new_tensor(step))
    inside = ((cells >= 0) & (cells < points.new_tensor(grid))).all(1)
    points, cells = points[inside], cells[inside].long()
    keys, order = ((cells[:, 0] * grid[1] + cells[:, 1]) * grid[2] + cells[:, 2]).sort(stable=True)
    _, group, sizes = keys.unique_consecutive(return_inverse=True, return_counts=True)
    starts = sizes.cumsum(0) - sizes
    arrival = order[starts].argsort()
    voxel = arrival.argsort()[group]
    slot = torch.arange(len(keys), device=keys.device) - starts[group]
    keep = (slot < cap) & (voxel < limit)
    arrival = arrival[:limit]
    padded = points.new_zeros(len(arrival), cap, points.shape[1])
    padded[voxel[keep], slot[keep]] = points[order[keep]]
    return Voxels(padded, cells[order[starts[arrival]]].int(), sizes[arrival].clamp(max=cap).int())


@dataclass(frozen=True)
class Window:
    """Geometry of one convolution. A submanifold window is centred and ignores stride and padding."""

    kernel: Int3 = (3, 3, 3)
    stride: Int3 = (1, 1, 1)
    padding: Int3 = (1, 1, 1)
    dilation: Int3 = (1, 1, 1)
    submanifold: bool = True

    def output_shape(self, shape: Int3) -> Int3:
        if self.submanifold:
            return shape
        a, b, c = (
            (n + 2 * p - d * (k - 1) - 1) // s + 1
            for n, k, s, p, d in zip(shape, self.kernel, self.stride, self.padding, self.dilation)
        )
        return a, b, c


@dataclass
class KernelMap:
    """Which input row each kernel tap of each output row reads."""

    table: Tensor  # [taps, M] int64, -1 where the tap is empty; taps run row-major over the kernel
    indices: Tensor  # [M, 4] output sites
    shape: Int3  # output grid
    submanifold: bool

    @cached_property
    def pairs(self) -> list[tuple[Tensor, Tensor]]:
        """Per tap: (input rows, output rows)."""
        present = self.table >= 0
        taps, targets = present.nonzero(as_tuple=True)
        sizes = present.sum(1).tolist()
        return list(zip(self.table[taps, targets].split(sizes), targets.split(sizes)))

    @cached_property
    def padded_rows(self) -> Tensor:
        """[M * taps] rows of a feature matrix that has a zero row put in front."""
        return (self.table.t() + 1).flatten()


def _tap_keys(batch: Tensor, axes: list[Tensor], shape: Int3) -> Tensor:
    """Linear keys [taps, N] from per-axis coordinates [k, N]; negative where off the grid."""
    off_grid = -(1 << 60)
    a, b, c = (
        torch.where((v >= 0) & (v < n), v * pitch, off_grid)
        for v, n, pitch in zip(axes, shape, (shape[1] * shape[2], shape[2], 1))
    )
    a = a + batch * math.prod(shape)
    return (a[:, None, None] + b[None, :, None] + c[None, None, :]).flatten(0, 2)


def kernel_map(indices: Tensor, shape: Int3, window: Window) -> KernelMap:
    """Indices must be distinct. Submanifold maps keep the row order; others sort their outputs."""
    batch, *coords = indices.long().unbind(1)
    reach = [
        torch.arange(k, device=indices.device)[:, None] * d
        for k, d in zip(window.kernel, window.dilation)
    ]
    if window.submanifold:
        keys, order = _tap_keys(batch, [v[None] for v in coords], shape)[0].sort()
        wanted = _tap_keys(batch, [v + r - r[len(r) // 2] for v, r in zip(coords, reach)], shape)
        found = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
        return KernelMap(torch.where(keys[found] == wanted, order[found], -1), indices, shape, True)

    out_shape = window.output_shape(shape)
    shifted = [v + p - r for v, p, r in zip(coords, window.padding, reach)]
    axes = [torch.where(v % s == 0, v // s, -1) for v, s in zip(shifted, window.stride)]
    reached = _tap_keys(batch, axes, out_shape)
    taps, sources = (reached >= 0).nonzero(as_tuple=True)
    keys, targets = reached[taps, sources].unique(return_inverse=True)
    table = keys.new_full((len(reached), len(keys)), -1)
    table[taps, targets] = sources
    columns = []
    for n in reversed(out_shape):
        columns.append(keys % n)
        keys = keys // n
    return KernelMap(table, torch.stack([keys, *reversed(columns)], 1).int(), out_shape, False)


def sparse_conv(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    kmap: KernelMap,
    algorithm: Algorithm = "scatter",
) -> Tensor:
    """Cross-correlation over a kernel map.

    "scatter" is gather, GEMM, scatter-add per tap and does no wasted arithmetic. "table" is one
    gather (zeros for empty taps) and one GEMM: more arithmetic, far fewer kernel launches.
    """
    taps, rows = kmap.table.shape
    if algorithm == "table":
        columns = F.pad(features, (0, 0, 1, 0)).index_select(0, kmap.padded_rows)
        return F.linear(columns.view(rows, taps * features.shape[1]), weight.flatten(1), bias)

    per_tap = weight.flatten(1, 3).permute(1, 2, 0).contiguous()
    centre = taps // 2 if kmap.submanifold else None
    out = features.new_zeros(rows, len(weight)) if centre is None else features @ per_tap[centre]
    for tap, (sources, targets) in enumerate(kmap.pairs):
        if tap != centre and len(sources):
            out.index_add_(0, targets, features.index_select(0, sources) @ per_tap[tap])
    return out if bias is None else out.add_(bias)


def to_dense(features: Tensor, indices: Tensor, shape: Int3, batch: int = 1) -> Tensor:
    """[batch, C, a, b, c], zero at inactive sites."""
    grid = features.new_zeros(batch, *shape, features.shape[1])
    grid[indices.long().unbind(1)] = features
    return grid.permute(0, 4, 1, 2, 3)


def self_test() -> None:
    torch.manual_seed(0)
    shape, worst, cases = (9, 12, 7), 0.0, 0
    windows = [
        Window(),
        Window(kernel=(1, 3, 5)),
        Window(dilation=(2, 1, 3)),
        Window(stride=(2, 2, 2), submanifold=False),
        Window(stride=(2, 2, 2), padding=(1, 1, 0), submanifold=False),
        Window((1, 1, 3), (1, 1, 2), (0, 0, 0), submanifold=False),
        Window((3, 1, 1), (2, 1, 1), (0, 0, 0), submanifold=False),
        Window((2, 3, 2), (3, 1, 2), (0, 2, 1), (1, 2, 1), submanifold=False),
    ]
    for window, density in itertools.product(windows, (0.0, 0.03, 0.4, 1.0)):
        active = torch.rand(2, *shape) < density
        indices = active.nonzero()[torch.randperm(int(active.sum()))].int()
        features = torch.randn(len(indices), 3, dtype=torch.float64)
        weight = torch.randn(5, *window.kernel, 3, dtype=torch.float64)
        bias = torch.randn(5, dtype=torch.float64)
        centred = tuple(k // 2 * d for k, d in zip(window.kernel, window.dilation))
        geometry = (window.stride, centred if window.submanifold else window.padding, window.dilation)
        want = F.conv3d(
            to_dense(features, indices, shape, 2), weight.permute(0, 4, 1, 2, 3), bias, *geometry
        )
        sites = active[:, None]
        if not window.submanifold:
            sites = F.conv3d(sites.float(), torch.ones(1, 1, *window.kernel), None, *geometry) > 0
        kmap = kernel_map(indices, shape, window)
        assert len(kmap.indices) == int(sites.sum()), window
        for algorithm in ("scatter", "table"):
            rows = sparse_conv(features, weight, bias, kmap, algorithm)
            error = to_dense(rows, kmap.indices, kmap.shape, 2) - want * sites
            worst, cases = max(worst, float(error.abs().max())), cases + 1
    assert worst < 1e-12, worst
    print(f"{cases} cases agree with dense conv3d, worst error {worst:.1e}")


if __name__ == "__main__":
    self_test()
