"""BEVFormer in plain PyTorch with seeded random weights.

Slice assignments, run-time shape reads and grids rebuilt on every call are
deliberate. They make the exporter write the Shape, Where and ScatterND chains
that a runtime meets in the files people bring.
"""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import RandomState
from torch import Tensor, nn

from bevformer_ops import (
    DeformableAttention,
    DeformConv3x3,
    Levels,
    RotateNearest,
    exporting,
)

CAMERAS = (
    "CAM_FRONT",
    "CAM_FRONT_RIGHT",
    "CAM_FRONT_LEFT",
    "CAM_BACK",
    "CAM_BACK_LEFT",
    "CAM_BACK_RIGHT",
)
PIXEL_MEAN = (123.675, 116.28, 103.53)  # RGB
PIXEL_STD = (58.395, 57.12, 57.375)
ORIGIN = (-51.2, -51.2, -5.0)  # low corner of the detection volume, metres, lidar frame
EXTENT = (102.4, 102.4, 8.0)
PILLAR_POINTS = 4
CLASSES = 10
BOX_CODE = 10


@dataclass(frozen=True)
class Config:
    image_scale: float
    blocks: tuple[int, int, int, int]
    caffe: bool  # BGR input without std, stride on the first 1x1, DCN in stages 3 and 4
    bev: tuple[int, int]  # height, width
    levels: int = 1
    encoder_layers: int = 3
    decoder_layers: int = 6
    stem: int = 64
    dim: int = 256
    heads: int = 8
    queries: int = 900
    pivot: tuple[int, int] = (100, 100)  # (x, y); released models keep it for any grid


_SMALL = Config(image_scale=0.8, blocks=(3, 4, 23, 3), caffe=True, bev=(150, 150))
CONFIGS = {
    # The grid is oblong and the pivot off-centre so that swapped axes cannot pass.
    "micro": Config(
        image_scale=0.06,
        blocks=(1, 1, 2, 1),
        caffe=True,
        bev=(16, 20),
        levels=4,
        encoder_layers=2,
        decoder_layers=2,
        stem=4,
        dim=24,
        heads=3,
        queries=40,
        pivot=(13, 9),
    ),
    "tiny": Config(image_scale=0.5, blocks=(3, 4, 6, 3), caffe=False, bev=(50, 50)),
    "small": _SMALL,
    "base": replace(_SMALL, image_scale=1.0, bev=(200, 200), levels=4, encoder_layers=6),
}


class Inputs(NamedTuple):
    image: Tensor
    prev_bev: Tensor
    use_prev_bev: Tensor
    can_bus: Tensor
    lidar2img: Tensor


# Layers that know how to draw their own weights.


def _fill(target: Tensor, values: np.ndarray) -> None:
    target.data.copy_(torch.from_numpy(values))


def _fill_normal(target: Tensor, rng: RandomState, std: float, mean: float = 0.0) -> None:
    _fill(target, rng.normal(mean, std, tuple(target.shape)))


def _fill_filters(target: Tensor, rng: RandomState, gain: float) -> None:
    """Zero-sum filters: they ignore the offset that ReLU adds, so depth keeps the signal."""
    rows = rng.standard_normal((len(target), target[0].numel()))
    rows -= rows.mean(1, keepdims=True)
    _fill(target, (rows * gain / math.sqrt(rows.shape[1])).reshape(tuple(target.shape)))


_AFTER_RELU = 1.6  # gain that brings a rectified unit normal back to about unit variance


class Dense(nn.Linear):
    def __init__(self, inputs: int, outputs: int, gain: float = 1.0, spread: float = 0.1) -> None:
        super().__init__(inputs, outputs)
        self.gain, self.spread = gain, spread

    def draw(self, rng: RandomState) -> None:
        _fill_filters(self.weight, rng, self.gain)
        _fill_normal(self.bias, rng, self.spread)


class Conv(nn.Conv2d):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        side: int,
        stride: int = 1,
        gain: float = _AFTER_RELU,
        spread: float | None = None,
    ) -> None:
        super().__init__(inputs, outputs, side, stride, side // 2, bias=spread is not None)
        self.gain, self.spread = gain, spread

    def draw(self, rng: RandomState) -> None:
        _fill_filters(self.weight, rng, self.gain)
        if self.spread is not None:
            _fill_normal(self.bias, rng, self.spread)


class BatchNorm(nn.BatchNorm2d):
    def __init__(self, channels: int, gain: float) -> None:
        super().__init__(channels)
        self.gain = gain

    def draw(self, rng: RandomState) -> None:
        _fill_normal(self.weight, rng, 0.1 * self.gain, self.gain)
        _fill_normal(self.bias, rng, 0.1 * self.gain)
        _fill_normal(self.running_mean, rng, 0.1)
        _fill(self.running_var, rng.uniform(0.7, 1.5, (self.num_features,)))


class LayerNorm(nn.LayerNorm):
    def draw(self, rng: RandomState) -> None:
        _fill_normal(self.weight, rng, 0.1, 1.0)
        _fill_normal(self.bias, rng, 0.1)


class Table(nn.Embedding):
    def __init__(self, rows: int, columns: int, std: float) -> None:
        super().__init__(rows, columns)
        self.std = std

    def draw(self, rng: RandomState) -> None:
        _fill_normal(self.weight, rng, self.std)


# Image backbone and neck.


class DeformConv(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(channels, channels, 3, 3))
        self.steer = Conv(channels, 27, 3, gain=0.4, spread=0.7)
        self.op = DeformConv3x3()

    def draw(self, rng: RandomState) -> None:
        _fill_filters(self.weight, rng, 2 * _AFTER_RELU)  # the mask averages one half

    def forward(self, x: Tensor) -> Tensor:
        *offset, gate = self.steer(x).chunk(3, 1)
        return self.op(x, torch.cat(offset, 1), gate.sigmoid(), self.weight)


class ConvNorm(nn.Module):
    def __init__(self, conv: Conv | DeformConv, gain: float = 1.0) -> None:
        super().__init__()
        self.conv: nn.Module = conv
        self.norm: nn.Module = BatchNorm(len(conv.weight), gain)

    def fold(self) -> None:
        """Merges the norm into a plain convolution; the one after a DCN stays a node."""
        if isinstance(self.conv, Conv):
            self.conv = nn.utils.fuse_conv_bn_eval(self.conv, self.norm)
            self.norm = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, caffe: bool, deform: bool) -> None:
        super().__init__()
        early, late = (stride, 1) if caffe else (1, stride)
        self.narrow = ConvNorm(Conv(inputs, width, 1, early))
        self.spatial = ConvNorm(DeformConv(width) if deform else Conv(width, width, 3, late))
        self.widen = ConvNorm(Conv(width, 4 * width, 1), gain=0.25)
        self.shortcut: nn.Module = nn.Identity()
        if inputs != 4 * width:
            self.shortcut = ConvNorm(Conv(inputs, 4 * width, 1, stride))

    def forward(self, x: Tensor) -> Tensor:
        branch = self.widen(self.spatial(self.narrow(x).relu()).relu())
        return (branch + self.shortcut(x)).relu()


class Backbone(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        pixel_gain = 2.5 / (PIXEL_STD[0] if config.caffe else 1.0)
        self.stem = ConvNorm(Conv(3, config.stem, 7, 2, pixel_gain))
        self.stages = nn.ModuleList()
        channels = config.stem
        for stage, count in enumerate(config.blocks):
            width, deform = config.stem << stage, config.caffe and stage >= 2
            blocks = nn.Sequential()
            for block in range(count):
                stride = 2 if stage > 0 and block == 0 else 1
                blocks.append(Bottleneck(channels, width, stride, config.caffe, deform))
                channels = 4 * width
            self.stages.append(blocks)

    def forward(self, image: Tensor) -> list[Tensor]:
        maps = [F.max_pool2d(self.stem(image).relu(), 3, 2, 1)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]


class Neck(nn.Module):
    """Feature pyramid: stride 32 alone, or strides 8, 16, 32 and 64."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        dim = config.dim
        widths = [4 * config.stem << stage for stage in (1, 2, 3)][-config.levels :]
        self.lateral = nn.ModuleList(Conv(width, dim, 1, gain=1.2, spread=0.1) for width in widths)
        self.smooth = nn.ModuleList(Conv(dim, dim, 3, gain=1.0, spread=0.1) for _ in widths)
        self.extra = Conv(dim, dim, 3, 2, gain=1.0, spread=0.1) if config.levels > 3 else None

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        merged = [conv(x) for conv, x in zip(self.lateral, maps[-len(self.lateral) :])]
        for fine in reversed(range(len(merged) - 1)):
            merged[fine] = merged[fine] + F.interpolate(merged[fine + 1], merged[fine].shape[2:])
        levels = [conv(x) for conv, x in zip(self.smooth, merged)]
        return levels if self.extra is None else [*levels, self.extra(levels[-1])]


# Transformer.


class Cameras(NamedTuple):
    """What every encoder layer needs from the six images."""

    features: Tensor  # [6,S,dim]
    levels: Levels
    table: Tensor | None  # `levels` as computed by the graph; only while exporting
    anchors: Tensor  # [6,Q,4,2], pillar points in normalised image coordinates
    share: Tensor  # [6,Q,1], each camera's weight in a cell's average


class Sampler(nn.Module):
    """The projections around one deformable attention."""

    def __init__(self, config: Config, query_dim: int, taps: int) -> None:
        super().__init__()
        self.heads, self.head_dim = config.heads, config.dim // config.heads
        self.value = Dense(config.dim, config.dim)
        self.offsets = Dense(query_dim, config.heads * taps * 2, gain=0.3, spread=1.5)
        self.logits = Dense(query_dim, config.heads * taps, gain=0.7, spread=0.5)
        self.output = Dense(config.dim, config.dim)
        self.op = DeformableAttention()

    def values(self, x: Tensor, batch: int) -> Tensor:
        return self.value(x).reshape(batch, -1, self.heads, self.head_dim)

    def by_head(self, x: Tensor) -> Tensor:
        return x.reshape(x.shape[0], x.shape[1], self.heads, -1)


class TemporalAttention(Sampler):
    """Samples the previous and the current grid, four points each, and averages them."""

    def __init__(self, config: Config) -> None:
        super().__init__(config, 2 * config.dim, taps=2 * 4)
        self.levels = [config.bev]

    def by_time(self, x: Tensor, *tail: int) -> Tensor:
        x = x.reshape(1, -1, self.heads, 2, 1, *tail).movedim(3, 1)
        return x.reshape(x.shape[1], x.shape[2], self.heads, -1)

    def forward(self, query: Tensor, pair: Tensor, anchors: Tensor) -> Tensor:
        both = torch.cat((pair[:1], query), -1)
        offsets, logits = self.by_time(self.offsets(both), 4, 2), self.by_time(self.logits(both), 4)
        mixed = self.op(self.values(pair, 2), self.levels, anchors, offsets, logits)
        return self.output(mixed.flatten(2).mean(0, keepdim=True))


class CameraAttention(Sampler):
    """Every cell samples every camera, eight points a level; `share` then drops the blind ones."""

    def __init__(self, config: Config) -> None:
        super().__init__(config, config.dim, taps=config.levels * 8)

    def forward(self, query: Tensor, cameras: Cameras) -> Tensor:
        query = query.repeat(len(CAMERAS), 1, 1)
        mixed = self.op(
            self.values(cameras.features, len(CAMERAS)),
            cameras.levels,
            cameras.anchors.reshape(len(CAMERAS), -1, 1, 2 * PILLAR_POINTS),
            self.by_head(self.offsets(query)),
            self.by_head(self.logits(query)),
            cameras.table,
        )
        return self.output((mixed.flatten(2) * cameras.share).sum(0, keepdim=True))


class ObjectAttention(Sampler):
    """Every object query samples four points of the finished grid."""

    def __init__(self, config: Config) -> None:
        super().__init__(config, config.dim, taps=4)
        self.levels, self.dim = [config.bev], config.dim

    def forward(self, query: Tensor, bev: Tensor, anchors: Tensor) -> Tensor:
        query, value = query.reshape(1, -1, self.dim), self.values(bev.reshape(1, -1, self.dim), 1)
        offsets, logits = self.by_head(self.offsets(query)), self.by_head(self.logits(query))
        mixed = self.op(value, self.levels, anchors, offsets, logits)
        return self.output(mixed.flatten(2)).transpose(0, 1)


class SelfAttention(nn.MultiheadAttention):
    def draw(self, rng: RandomState) -> None:
        for weight, bias in (
            (self.in_proj_weight, self.in_proj_bias),
            (self.out_proj.weight, self.out_proj.bias),
        ):
            _fill_filters(weight, rng, 1.0)
            _fill_normal(bias, rng, 0.1)


def _feed_forward(dim: int) -> nn.Sequential:
    return nn.Sequential(Dense(dim, 2 * dim), nn.ReLU(), Dense(2 * dim, dim))


class EncoderLayer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.temporal = TemporalAttention(config)
        self.camera = CameraAttention(config)
        self.mlp = _feed_forward(config.dim)
        self.norms = nn.ModuleList(LayerNorm(config.dim) for _ in range(3))

    def forward(
        self, x: Tensor, position: Tensor, pair: Tensor, anchors: Tensor, cameras: Cameras
    ) -> Tensor:
        x = self.norms[0](self.temporal(x + position, pair, anchors) + x)
        x = self.norms[1](self.camera(x, cameras) + x)
        return self.norms[2](x + self.mlp(x))


class Encoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        dim, (height, width) = config.dim, config.bev
        self.cells = Table(height * width, dim, 0.5)
        self.rows = Table(height, dim // 2, 0.5)
        self.columns = Table(width, dim // 2, 0.5)
        self.camera_codes = Table(len(CAMERAS), dim, 0.3)
        self.level_codes = Table(4, dim, 0.3)
        self.motion = nn.Sequential(
            Dense(18, dim // 2, 0.3), nn.ReLU(), Dense(dim // 2, dim), nn.ReLU(), LayerNorm(dim)
        )
        self.rotate = RotateNearest()
        self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))
        for name, values in (("pivot", config.pivot), ("origin", ORIGIN), ("extent", EXTENT)):
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def position(self) -> Tensor:
        (height, width), device = self.config.bev, self.pivot.device
        across = self.columns(torch.arange(width, device=device))[None].repeat(height, 1, 1)
        down = self.rows(torch.arange(height, device=device))[:, None].repeat(1, width, 1)
        return torch.cat((across, down), -1).reshape(1, height * width, -1)

    def pillars(self) -> Tensor:
        """[4,Q,3]: four heights above each cell centre, as fractions of the volume."""
        counts = (PILLAR_POINTS, *self.config.bev)
        like = {"dtype": self.pivot.dtype, "device": self.pivot.device}
        axes = []
        for axis, span in enumerate((EXTENT[2], *self.config.bev)):
            line = torch.linspace(0.5, span - 0.5, counts[axis], **like) / span
            shape = [counts[axis] if other == axis else 1 for other in range(3)]
            copies = [count // size for count, size in zip(counts, shape)]
            axes.append(line.reshape(shape).repeat(copies))
        return torch.stack(axes[::-1], -1).reshape(PILLAR_POINTS, -1, 3)

    def ego_shift(self, can_bus: Tensor) -> Tensor:
        """The step since the previous frame as fractions of the grid: (right, forward)."""
        east, north, yaw = can_bus[0:1], can_bus[1:2], can_bus[16:17]
        # Opset 13 has no atan2. This stand-in, errors on the axes included, is the contract.
        backwards = (1 - east.sign()) / 2
        course = (north / (east + 1e-8)).atan() + backwards * north.sign() * math.pi
        metres, slip = (east**2 + north**2).sqrt(), yaw - course
        return torch.cat((metres * slip.sin() / EXTENT[0], metres * slip.cos() / EXTENT[1]))

    def project(
        self, pillars: Tensor, lidar2img: Tensor, size: torch.Size
    ) -> tuple[Tensor, Tensor]:
        """Returns `Cameras.anchors` and `Cameras.share`."""
        metres = pillars * self.extent + self.origin
        points = torch.cat((metres, torch.ones_like(metres[..., :1])), -1)
        matrices = lidar2img.reshape(1, 1, len(CAMERAS), 1, 4, 4)
        points = points.reshape(PILLAR_POINTS, 1, 1, -1, 4, 1)
        if exporting():
            rays = (matrices @ points).squeeze(-1)
        else:  # autocast would run a matmul in float16, which these values overflow
            rays = (matrices * points.transpose(-1, -2)).sum(-1)

        depth = rays[..., 2:3]
        uv = rays[..., :2] / torch.maximum(depth, torch.ones_like(depth) * 1e-5)
        uv[..., 0] /= size[1]
        uv[..., 1] /= size[0]

        no = torch.zeros_like(depth)
        yes = no + 1
        seen = torch.where(depth > 1e-5, yes, no)
        for along in (uv[..., 0:1], uv[..., 1:2]):
            seen = seen * torch.where(along > 0, yes, no) * torch.where(along < 1, yes, no)
        hit = (1 - (1 - seen).prod(0)).reshape(len(CAMERAS), -1, 1)
        anchors = uv.permute(2, 1, 3, 0, 4).reshape(len(CAMERAS), -1, PILLAR_POINTS, 2)
        return anchors, hit / hit.sum(0, keepdim=True).clamp(min=1e-4)

    def flatten(self, maps: list[Tensor]) -> tuple[Tensor, Levels, Tensor | None]:
        """Returns `Cameras.features`, `Cameras.levels` and `Cameras.table`."""
        levels = [(int(x.shape[2]), int(x.shape[3])) for x in maps]
        # Real exports grow the features from an empty tensor, and that operand stays in the file.
        features = maps[0].new_zeros(len(CAMERAS), 0, self.config.dim)
        for level, x in enumerate(maps):
            tokens = x.flatten(2).transpose(1, 2) + self.camera_codes.weight[:, None]
            features = torch.cat((features, tokens + self.level_codes.weight[level]), 1)
        if not exporting():
            return features, levels, None
        table = maps[0].new_zeros(len(maps), 2, dtype=torch.int64)
        for level, axis in np.ndindex(len(maps), 2):
            table[level, axis] = levels[level][axis]
        return features, levels, table

    def forward(self, maps: list[Tensor], inputs: Inputs) -> Tensor:
        dim, use = self.config.dim, inputs.use_prev_bev
        past = inputs.prev_bev.reshape(*self.config.bev, dim).permute(2, 0, 1)
        past = self.rotate(past, inputs.can_bus[-1], self.pivot)
        x = self.cells.weight[None] + self.motion(inputs.can_bus[None]).reshape(1, 1, dim)
        # With history, every layer samples this pair: the second half stays the first query.
        history = torch.cat((past.permute(1, 2, 0).reshape(1, -1, dim), x))

        pillars = self.pillars()
        centres = pillars[0, :, :2].reshape(1, -1, 1, 2)
        anchors = torch.cat((centres + self.ego_shift(inputs.can_bus) * use, centres))
        cameras = Cameras(
            *self.flatten(maps), *self.project(pillars, inputs.lidar2img, inputs.image.shape[-2:])
        )
        position = self.position()
        for layer in self.layers:
            pair = use * history + (1 - use) * x.repeat(2, 1, 1)
            x = layer(x, position, pair, anchors, cameras)
        return x.reshape(-1, 1, dim)


def _logit(p: Tensor) -> Tensor:
    p = p.clamp(1e-5, 1 - 1e-5)
    return (p / (1 - p)).log()


def _logit_by_floors(p: Tensor) -> Tensor:
    """The output head's spelling; it differs from `_logit` only within 1e-5 of 0 and 1."""
    p = p.clamp(0, 1)
    return (p.clamp(min=1e-5) / (1 - p).clamp(min=1e-5)).log()


class BoxCode(Dense):
    """Moves a centre by about one cell; longer moves make the refinement chaotic."""

    def __init__(self, config: Config) -> None:
        super().__init__(config.dim, BOX_CODE)
        self.step = 4 / max(config.bev)

    def draw(self, rng: RandomState) -> None:
        super().draw(rng)
        self.weight.data[:2] *= self.step
        self.bias.data[:2] *= self.step


class ClassLogits(Dense):
    """Biased low, so that a score threshold keeps some queries and drops most."""

    def draw(self, rng: RandomState) -> None:
        super().draw(rng)
        self.bias.data -= 2.0


class DecoderLayer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        dim = config.dim
        self.mutual = SelfAttention(dim, config.heads)
        self.grid = ObjectAttention(config)
        self.mlp = _feed_forward(dim)
        self.norms = nn.ModuleList(LayerNorm(dim) for _ in range(3))
        self.classify, self.regress = nn.Sequential(), nn.Sequential()
        for _ in range(2):
            self.classify.extend([Dense(dim, dim), LayerNorm(dim), nn.ReLU()])
            self.regress.extend([Dense(dim, dim, 1.3), nn.ReLU()])
        self.classify.append(ClassLogits(dim, CLASSES))
        self.regress.append(BoxCode(config))

    def forward(self, x: Tensor, position: Tensor, bev: Tensor, centres: Tensor) -> Tensor:
        # Asking for the weights selects the MatMul and Softmax form, which opset 13 can hold.
        mixed, _ = self.mutual(x + position, x + position, x, need_weights=exporting())
        x = self.norms[0](x + mixed)
        x = self.norms[1](self.grid(x + position, bev, centres[..., :2].unsqueeze(2)) + x)
        return self.norms[2](x + self.mlp(x))

    def refine(self, x: Tensor, centres: Tensor) -> Tensor:
        code = self.regress(x).reshape(1, -1, BOX_CODE)
        ground = code[..., :2] + _logit(centres[..., :2])
        return torch.cat((ground, code[..., 4:5] + _logit(centres[..., 2:])), -1).sigmoid()

    def boxes(self, x: Tensor, centres: Tensor) -> Tensor:
        code, prior = self.regress(x), _logit_by_floors(centres)
        if code.dtype != prior.dtype:  # under autocast, keep metres at full precision
            code = code.to(prior.dtype)
        for slots, axes in ((slice(0, 2), slice(0, 2)), (slice(4, 5), slice(2, 3))):
            code[..., slots] += prior[..., axes]
            code[..., slots] = code[..., slots].sigmoid()
        for slot, low, span in zip((0, 1, 4), ORIGIN, EXTENT):
            code[..., slot : slot + 1] = code[..., slot : slot + 1] * span + low
        return code


class Decoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.objects = Table(config.queries, 2 * config.dim, 1.0)
        self.start = Dense(config.dim, 3)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))

    def forward(self, bev: Tensor) -> tuple[Tensor, Tensor]:
        dim, queries = self.config.dim, self.config.queries
        position, x = self.objects.weight[:, None].split(dim, 2)
        start = self.start(position)
        if start.dtype != position.dtype:  # under autocast, keep positions at full precision
            start = start.to(position.dtype)
        centres, states = [start.sigmoid().reshape(1, queries, 3)], []
        for layer in self.layers:
            x = layer(x, position, bev, centres[-1])
            states.append(x)
            centres.append(layer.refine(x, centres[-1]))

        # The regression runs a second time here, on the same states, as it does in real exports.
        stacked = torch.stack(states).reshape(-1, 1, queries, dim)
        refined = torch.stack(centres[1:]).reshape(-1, 1, queries, 3)
        scores, boxes = [], []
        for depth, layer in enumerate(self.layers):
            scores.append(layer.classify(stacked[depth]))
            boxes.append(layer.boxes(stacked[depth], refined[depth - 1] if depth else centres[0]))
        return torch.stack(scores), torch.stack(boxes)


class BEVFormer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.backbone = Backbone(config)
        self.neck = Neck(config)
        self.encoder = Encoder(config)
        self.decoder = Decoder(config)

    def forward(
        self,
        image: Tensor,
        prev_bev: Tensor,
        use_prev_bev: Tensor,
        can_bus: Tensor,
        lidar2img: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns bev_embed, outputs_classes and outputs_coords."""
        batch, cameras, *rest = image.shape
        maps = self.neck(self.backbone(image.reshape(batch * cameras, *rest)))
        bev = self.encoder(maps, Inputs(image, prev_bev, use_prev_bev, can_bus, lidar2img))
        return bev, *self.decoder(bev)


def build(size: str, seed: int = 0) -> nn.Module:
    """The network in evaluation mode. Weights depend on size and seed alone, not on versions."""
    model = BEVFormer(CONFIGS[size])
    for name, module in model.named_modules():
        if hasattr(module, "draw"):
            module.draw(RandomState([seed, zlib.crc32(name.encode())]))
    return model.eval().requires_grad_(False)
