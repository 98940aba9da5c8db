"""Trains the narrow lidar-only BEVFusion of the demo on simulated streets.

    python -m demo.train --minutes 9 [--resume weights.pt] --out weights.pt

Wants a CUDA GPU with Triton; on a CPU it runs, slowly. demo.export turns the weights into a model folder.
"""

import argparse
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bevfusion_model import BevFusion, Config, SparseLayer
from demo.lidar import Sensor, simulate
from demo.losses import Prediction, losses
from sparse_ops import sparse_conv, to_dense

CONFIG = Config(
    "autoware", low=(-51.2, -51.2, -5.0), voxel=(0.1, 0.1, 0.2), grid=(1024, 1024, 40), max_points=2_000_000,
    sparse_widths=(16, 16, 32, 32), bev_width=32, hidden=48, attention_heads=3, proposals=200,
)  # fmt: skip
MIX = ((552, 1, Sensor()), (96, 3, Sensor()), (60, 10, Sensor()), (60, 1, Sensor(64, -24.8, 2.0, 2000, 1.73)))
LEAST_HITS = 3  # an object with fewer points counts as background


class Batch(NamedTuple):
    means: Tensor    # [V, 3] of each voxel's points
    indices: Tensor  # [V, 4] scene, x, y, z
    boxes: Tensor
    labels: Tensor


def new_model() -> BevFusion:
    model = BevFusion(CONFIG)
    for layer in model.modules():
        if isinstance(layer, SparseLayer):
            nn.init.normal_(layer.weight, std=layer.weight[0].numel() ** -0.5)
    nn.init.constant_(model.head.heatmap[1].bias, -5)
    return model


@torch.no_grad()
def blind(model: BevFusion) -> None:
    """Zeroes the weights that read the time lag, and with them the velocities it alone could give."""
    model.sparse_encoder.layers[0].weight.unflatten(-1, (2, 4, 4))[..., 3, :] = 0
    for value in model.head.branches["vel"][3].parameters():
        value.zero_()


def make_batch(clouds: list[Tensor], boxes: Tensor, labels: Tensor) -> Batch:
    """Mirrors, turns, scales and lifts each scene, then voxelises them all."""
    n, xyz = len(clouds), torch.cat(clouds)
    scene = torch.repeat_interleave(torch.tensor([len(c) for c in clouds]), output_size=len(xyz))
    mirror, scale = torch.randn(n, 1).sign(), 0.95 + 0.1 * torch.rand(n, 1)
    turn = torch.where(torch.rand(n, 1) < 0.5, torch.rand(n, 1) * math.tau, 0.1 * torch.randn(n, 1))
    lift = 0.08 * torch.randn(n, 1) + (torch.rand(n, 1) < 0.2) * 2 * torch.rand(n, 1)  # up to a ground-level origin
    move = torch.cat([mirror * scale, scale, turn.cos(), turn.sin(), lift], 1)

    def moved(p: Tensor, by: Tensor) -> Tensor:
        sx, s, cos, sin, dz = by.unbind(-1)
        x, y = p[..., 0] * sx, p[..., 1] * s
        return torch.stack([x * cos - y * sin, x * sin + y * cos, p[..., 2] * s + dz], -1)

    yaw = torch.where(mirror > 0, boxes[..., 6], math.pi - boxes[..., 6]) + turn
    boxes = torch.cat([moved(boxes, move[:, None]), boxes[..., 3:6] * scale[..., None], yaw[..., None]], -1)
    labels = labels.masked_fill(boxes[..., :2].abs().amax(-1) >= -CONFIG.low[0], -1)

    xyz, (nx, ny, nz) = moved(xyz, move.T[:, scene].T), CONFIG.grid
    low, voxel, grid = torch.tensor([CONFIG.low, CONFIG.voxel, CONFIG.grid])
    cell = ((xyz - low) / voxel).floor().long()
    (inside,) = ((cell >= 0) & (cell < grid)).all(1).nonzero(as_tuple=True)
    keys = ((scene * nx + cell[:, 0]) * ny + cell[:, 1]) * nz + cell[:, 2]
    keys, owner, counts = keys[inside].unique(return_inverse=True, return_counts=True)
    means = torch.zeros(len(keys), 3).index_add_(0, owner, xyz[inside]) / counts[:, None]
    indices = torch.stack([keys // (nx * ny * nz), keys // (ny * nz) % nx, keys // nz % ny, keys % nz], 1)
    return Batch(means, indices, boxes, labels)


def batches(size: int, device: torch.device) -> Iterator[Batch]:
    """Fresh scenes for ever, each shown twice."""
    while True:
        with device:
            scans = [simulate(*recipe) for recipe in MIX]
        clouds = [
            cloud for s in scans for cloud in s.points[:, :3].split(s.scene.bincount(minlength=len(s.boxes)).tolist())
        ]
        boxes = torch.cat([s.boxes for s in scans])
        labels = torch.cat([s.labels.masked_fill(s.hits < LEAST_HITS, -1) for s in scans])
        for chosen in torch.cat([torch.randperm(len(clouds)) for _ in range(2)]).split(size):
            picked, rows = [clouds[i] for i in chosen.tolist()], chosen.to(device)
            with device:
                batch = make_batch(picked, boxes[rows], labels[rows])
            yield batch


def encode(model: BevFusion, batch: Batch) -> Tensor:
    """The sparse encoder's forward pass, batched and differentiable."""
    x = model.voxel_encoder(F.pad(batch.means, (0, 1))[:, None], torch.ones_like(batch.means[:, 0]))
    maps = model.sparse_encoder.kernel_maps(batch.indices)
    if x.is_cuda:
        from demo.triton_conv import SparseConv

        x, tables = x.bfloat16(), {name: kmap.table.int() for name, kmap in maps.items()}
    for layer in model.sparse_encoder.layers:
        if layer.role == "enter":
            skip = x
        kmap = maps[layer.rulebook]
        if x.is_cuda:
            x = SparseConv.apply(
                x, layer.weight.flatten(1, 3).permute(1, 2, 0), tables[layer.rulebook], kmap.submanifold
            )
        else:
            x = sparse_conv(x, layer.weight, None, kmap, "table")
        x = (layer.norm(x) + skip if layer.role == "leave" else layer.norm(x)).relu_()
    bev = to_dense(x, kmap.indices, kmap.shape, len(batch.boxes)).permute(0, 1, 4, 2, 3).flatten(1, 2)
    return bev.contiguous(memory_format=torch.channels_last)


def predict(model: BevFusion, bev: Tensor) -> Prediction:
    """The head's forward pass, batched, keeping what the losses need."""
    head = model.head
    with torch.autocast(bev.device.type, torch.bfloat16, enabled=bev.is_cuda):
        features = head.shared(model.fuser(bev))
        hidden = head.heatmap[0](features)
    heat = head.heatmap[1](hidden.float()).contiguous()
    peaks = heat.detach().clone()
    large = peaks[:, : CONFIG.classes.index("pedestrian")]
    large.masked_fill_(large < F.max_pool2d(large, 3, 1, 1), -math.inf)
    chosen, keys = peaks.flatten(1).topk(CONFIG.proposals)[1], features.flatten(2)
    labels, cells = chosen // keys.shape[2], chosen % keys.shape[2]
    origins = head.centres[0, cells]
    with torch.autocast(bev.device.type, torch.bfloat16, enabled=bev.is_cuda):
        query = keys.gather(2, cells[:, None].expand(-1, keys.shape[1], -1)) + head.class_embedding(head.eye[labels].mT)
        query = head.decoder(query, keys, origins, head.centres).float()
    centre, *rest, logits = (head.branches[name](query).mT for name in ("center", "height", "dim", "rot", "heatmap"))
    return Prediction(
        heat, labels, origins, logits.gather(2, labels[..., None])[..., 0], torch.cat([centre + origins, *rest], -1)
    )


class Muon:
    """Momentum, orthogonalised by Newton-Schulz steps; all the matrices are padded into one batch."""

    def __init__(self, weights: list[Tensor]) -> None:
        self.weights = weights
        shapes = [(len(w), w[0].numel()) for w in weights]
        self.work = weights[0].new_zeros(len(weights), *map(max, zip(*shapes)))
        self.momentum = torch.zeros_like(self.work)
        self.slots = [slot[:m, :n].view(w.shape) for slot, (m, n), w in zip(self.work, shapes, weights)]
        self.gain = self.work.new_tensor([0.2 * max(shape) ** 0.5 for shape in shapes])[:, None, None]

    @torch.no_grad()
    def step(self, rate: float, decay: float) -> None:
        torch._foreach_copy_(self.slots, [w.grad for w in self.weights])
        x = self.work.lerp(self.momentum.lerp_(self.work, 0.05), 0.95)
        x /= x.norm(dim=(1, 2), keepdim=True) + 1e-12
        for _ in range(5):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
        torch.mul(x, self.gain, out=self.work)
        torch._foreach_mul_(self.weights, 1 - rate * decay)
        torch._foreach_add_(self.weights, self.slots, alpha=-rate)


def train(model: BevFusion, minutes: float, size: int, peak_rate: float) -> None:
    """The rate warms up for 100 steps, holds, and falls to zero as the time runs out."""
    hidden = {name: w for name, w in model.named_parameters() if w.dim() > 3 and "heatmap.1" not in name}
    muon = Muon(list(hidden.values()))
    adam = torch.optim.AdamW(
        [w for name, w in model.named_parameters() if name not in hidden], betas=(0.9, 0.98), fused=True
    )
    start, recent = time.monotonic(), []
    for step, batch in enumerate(batches(size, model.head.eye.device), 1):
        left = 1 - (time.monotonic() - start) / (60 * minutes)
        if left <= 0:
            break
        adam.param_groups[0]["lr"] = rate = peak_rate * min(step / 100, 1, left / 0.7)
        parts = losses(predict(model, encode(model, batch)), batch.boxes, batch.labels, CONFIG)
        model.zero_grad()
        parts.sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5)
        adam.step()
        muon.step(rate, decay=0.05)
        blind(model)
        recent.append(parts.detach())
        if step % 250 == 0:
            heat, score, box = torch.stack(recent).mean(0).tolist()
            print(
                f"step {step} at {time.monotonic() - start:.0f} s: heat {heat:.3f} class {score:.3f} box {box:.3f}",
                flush=True,
            )
            recent.clear()
    print(f"{step - 1} steps of {size} scenes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--rate", type=float, default=4e-3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--resume", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    torch.set_float32_matmul_precision("high")
    model = new_model()
    if args.resume:
        model.load_state_dict(torch.load(args.resume))
    train(model.to("cuda" if torch.cuda.is_available() else "cpu"), args.minutes, args.batch, args.rate)
    torch.save(model.cpu().state_dict(), args.out)


if __name__ == "__main__":
    main()
