"""TransFusion's losses for a batch, with a matcher that never leaves the device."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from bevfusion_model import BEV_STRIDE, Config


class Prediction(NamedTuple):
    heat: Tensor     # [B, classes, X, Y] logits
    labels: Tensor   # [B, P] the class each query was proposed for
    origins: Tensor  # [B, P, 2] the cell each query came from
    logits: Tensor   # [B, P] of that class
    rows: Tensor     # [B, P, 8] centre in cells, height, log size, sin, cos


def heatmap_loss(heat: Tensor, centres: Tensor, sizes: Tensor, labels: Tensor) -> Tensor:
    """Penalty-reduced focal loss against a Gaussian at each object; centres and sizes are in cells."""
    batch, _, nx, ny = heat.shape
    offsets = torch.cartesian_prod(*[torch.arange(-3, 4, device=heat.device)] * 2)
    x, y = (centres.floor().long()[:, :, None] + offsets).unbind(-1)
    sigma = (sizes.prod(-1, keepdim=True).sqrt() / 5).clamp(0.7, 1.3)
    bump = torch.exp(-offsets.square().sum(-1) / (2 * sigma**2))
    valid = (labels[..., None] >= 0) & (x >= 0) & (x < nx) & (y >= 0) & (y < ny)
    index = ((labels[..., None] * nx + x) * ny + y) * valid
    heat = heat.flatten(1)
    target = torch.zeros_like(heat).scatter_reduce(1, index.view(batch, -1), (bump * valid).view(batch, -1), "amax")
    p = heat.sigmoid()
    return -torch.where(
        target == 1, (1 - p) ** 2 * F.logsigmoid(heat), (1 - target) ** 4 * p**2 * F.logsigmoid(-heat)
    ).sum()


def losses(out: Prediction, boxes: Tensor, labels: Tensor, config: Config) -> Tensor:
    """Heatmap, class and box losses. Boxes are [B, N, 7]; label -1 marks an unused row.

    Every query near an object learns its box; only the best one of the right class learns to fire.
    """
    cell, count = BEV_STRIDE * config.voxel[0], (labels >= 0).sum().clamp(min=1)
    centres, sizes = (boxes[..., :2] - config.low[0]) / cell, boxes[..., 3:5] / cell
    yaw = boxes[..., 6:] * (labels[..., None] != config.classes.index("traffic_cone"))
    wanted = torch.cat([centres, boxes[..., 2:3], boxes[..., 3:6].log(), yaw.sin(), yaw.cos()], -1)

    with torch.no_grad():
        distance = (out.origins[:, :, None] - centres[:, None]).norm(dim=-1)  # [B, P, N]
        same = out.labels[..., None] == labels[:, None]
        near = (distance < (sizes.amax(-1) * 0.4).clamp(min=1.6)[:, None]) & (labels[:, None] >= 0)
        cost, nearest = (distance + 1.5 * ~same).masked_fill(~near, torch.inf).min(-1)
        matched, wanted = cost.isfinite(), wanted.gather(1, nearest[..., None].expand(-1, -1, 8))
        error = (out.rows[..., :2] - wanted[..., :2]).norm(dim=-1) * cell
        rivals = torch.zeros_like(near).scatter(2, nearest[..., None], matched[..., None]) & same
        merit = out.logits.sigmoid() - 0.5 * error - 0.25 * cost
        best = merit[..., None].masked_fill(~rivals, -torch.inf).argmax(1, keepdim=True)
        winner = (torch.zeros_like(near).scatter(1, best, True) & rivals).any(-1)

    # Front and back often look alike, so a reversed heading costs little.
    ahead, behind = ((out.rows[..., 6:] - sign * wanted[..., 6:]).abs().sum(-1) for sign in (1, -1))
    box = (out.rows[..., :6] - wanted[..., :6]).abs().sum(-1) + torch.minimum(ahead, behind) + 0.2 * ahead
    return torch.stack([
        heatmap_loss(out.heat, centres, sizes, labels),
        0.5 * F.binary_cross_entropy_with_logits(out.logits, (winner & (error < 2)).float(), reduction="sum"),
        0.5 * (box * (0.8 * winner + 0.2 * matched)).sum(),
    ]) / count
