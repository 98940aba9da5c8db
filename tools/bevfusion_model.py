"""BEVFusion in plain PyTorch with seeded random weights, and everything that runs around it.

Variants: "nvidia" (camera + lidar, nuScenes settings),
"autoware" (lidar only, TIER IV's 120 m settings) and "autoware-camera" (the same with a camera
branch). BEV maps are [1, C, X, Y] in all of them.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from sparse_ops import Algorithm, Int3, KernelMap, Voxels, Window, kernel_map, sparse_conv, to_dense, voxelize

Size = Literal["full", "micro"]
Dialect = Literal["nvidia", "autoware", "autoware-camera"]
Box = dict[str, Any]

BEV_STRIDE = 8  # voxels per heatmap cell
IMAGE_SCALE = 0.48
CAMERAS = ("FRONT", "FRONT_RIGHT", "FRONT_LEFT", "BACK", "BACK_LEFT", "BACK_RIGHT")


@dataclass(frozen=True)
class Config:
    """The defaults are the full NVIDIA model."""

    dialect: Dialect = "nvidia"
    low: tuple[float, float, float] = (-54.0, -54.0, -5.0)
    voxel: tuple[float, float, float] = (0.075, 0.075, 0.2)
    grid: Int3 = (1440, 1440, 40)
    max_voxels: int = 160_000
    max_points: int = 300_000
    sparse_widths: tuple[int, ...] = (16, 32, 64, 128)
    source_image: tuple[int, int] = (900, 1600)
    image: tuple[int, int] = (256, 704)
    resnet_widths: tuple[int, ...] = (64, 128, 256, 512)
    neck_width: int = 256
    depth_widths: tuple[int, ...] = (8, 32, 64)
    depth_bins: int = 118
    depth_step: float = 0.5
    camera_width: int = 80
    bev_width: int = 128
    hidden: int = 128
    attention_heads: int = 8
    proposals: int = 200
    classes: tuple[str, ...] = (
        "car", "truck", "construction_vehicle", "bus", "trailer",
        "barrier", "motorcycle", "bicycle", "pedestrian", "traffic_cone",
    )  # fmt: skip

    @property
    def camera(self) -> bool:
        return self.dialect != "autoware"

    @property
    def sparse_shape(self) -> Int3:
        return self.grid[0], self.grid[1], self.grid[2] + 1

    @property
    def bev(self) -> tuple[int, int]:
        return self.grid[0] // BEV_STRIDE, self.grid[1] // BEV_STRIDE


def configure(size: Size, dialect: Dialect) -> Config:
    config = Config()
    if dialect != "nvidia":
        config = Config(
            dialect, (-122.4, -122.4, -3.0), (0.17, 0.17, 0.2), max_voxels=256_000,
            max_points=2_000_000, depth_bins=95, depth_step=1.4, proposals=500,
            classes=("car", "truck", "bus", "bicycle", "pedestrian"),
        )  # fmt: skip
    if size == "micro":  # not square, so that mixing up x and y shows
        config = replace(
            config, low=(-19.2, -14.4, config.low[2]), voxel=(0.3, 0.3, 0.2), grid=(128, 96, 40),
            max_points=2000, sparse_widths=(4, 8, 12, 16), source_image=(81, 144), image=(32, 64),
            resnet_widths=(4, 4, 6, 8), neck_width=12, depth_widths=(2, 4, 6), depth_bins=12,
            depth_step=1.5, camera_width=6, bev_width=6, hidden=16, attention_heads=2, proposals=24,
        )  # fmt: skip
    return config


# ---------------------------------------------------------------- sensor data


@dataclass
class Scene:
    points: Tensor  # [P, 5] float32: x, y, z, intensity, time lag
    images: Tensor  # [6, H, W, 3] uint8 RGB
    intrinsics: Tensor  # [6, 4, 4] float32
    camera2lidar: Tensor  # [6, 4, 4] float32

    @property
    def lidar2image(self) -> Tensor:
        return (self.intrinsics.double() @ self.camera2lidar.double().inverse()).float()


def thin(points: Tensor, config: Config) -> Tensor:
    """At most `max_points` rows, evenly spaced."""
    return points[:: math.ceil(len(points) / config.max_points)].contiguous()


def load_scene(data: Path, config: Config) -> Scene:
    """The real frame: one sweep, so every time lag is zero."""
    folder = data / "nuscenes-frame"
    frame = json.loads((folder / "frame.json").read_text())
    points = torch.from_numpy(np.fromfile(folder / frame["lidar"]["points"], "<f4").reshape(-1, 5))
    points[:, 4] = 0
    cameras = {camera["name"]: camera for camera in frame["cameras"]}
    images, intrinsics, poses = [], torch.eye(4).repeat(6, 1, 1), []
    for i, name in enumerate(CAMERAS):
        camera = cameras[f"CAM_{name}"]
        image = Image.open(folder / camera["image"]).convert("RGB")
        intrinsics[i, :3, :3] = torch.tensor(camera["cam2img"])
        intrinsics[i, :2] *= config.source_image[1] / image.width
        images.append(torch.from_numpy(np.array(image.resize(config.source_image[::-1]))))
        poses.append(torch.tensor(camera["lidar2cam"], dtype=torch.float64).inverse().float())
    return Scene(thin(points, config), torch.stack(images), intrinsics, torch.stack(poses))


def load_multisweep(data: Path, config: Config) -> Tensor:
    points = np.fromfile(data / "lidar" / "nuscenes-multisweep.f16.bin", "<f2").reshape(-1, 5)
    return thin(torch.from_numpy(points).float(), config)


def synthetic_scene(config: Config, seed: int, sweeps: int = 3) -> Scene:
    """A made-up street: a 32-beam lidar over flat ground among walls, and six cloudy pictures."""
    rng = np.random.default_rng(seed)
    azimuth, elevation = np.meshgrid(
        np.linspace(0, 2 * np.pi, 1084, endpoint=False), np.radians(np.linspace(-30.7, 10.7, 32))
    )
    sector = (azimuth / (2 * np.pi) * 90).astype(int)
    wall, top = np.exp(rng.uniform(1.6, 4.4, 90))[sector], rng.uniform(-1, 5, 90)[sector]
    slope = np.tan(elevation)
    ground = np.where(slope < -0.01, -1.84 / np.minimum(slope, -0.01), np.inf)
    distance = np.minimum(ground, np.where(wall * slope < top, wall, np.inf))
    hit = np.isfinite(distance)
    clouds = []
    for lag in np.linspace(0, 0.45, sweeps):
        r = distance[hit] * rng.normal(1, 0.004, hit.sum())
        x, y = r * np.cos(azimuth[hit]), r * np.sin(azimuth[hit]) - 4 * lag
        intensity = np.minimum(rng.exponential(20, len(r)).round(), 255)
        clouds.append(np.stack([x, y, r * slope[hit], intensity, np.full(len(r), lag)], 1))
    cloud = rng.permutation(np.concatenate(clouds))[: config.max_points]
    cloud[:25, :3] = rng.normal((0.45, 0.75, -0.5), 0.01, (25, 3))  # overfills one voxel

    height, width = config.source_image
    noise = [torch.from_numpy(rng.normal(size=(6, 4, n, 2 * n))).float() for n in (2, 6, 18, 54)]
    shade: Tensor = sum(F.interpolate(v, (height, width), mode="bilinear") * 0.7**i for i, v in enumerate(noise))
    images = (110 + 50 * shade[:, :1] + 12 * shade[:, 1:]).clamp(0, 255).byte().permute(0, 2, 3, 1)

    intrinsics, poses = torch.eye(4).repeat(6, 1, 1), torch.eye(4).repeat(6, 1, 1)
    intrinsics[:, :2, :3] = torch.tensor([[0.79 * width, 0, 0.51 * width], [0, 0.79 * width, 0.54 * height]])
    for pose, heading in zip(poses, np.radians((89, 34, 146, 271, 199, -21))):
        c, s = math.cos(heading), math.sin(heading)
        pose[:3] = torch.tensor([[s, 0, c, 0.53 * c], [-c, 0, s, 0.53 * s], [0, -1, 0, -0.32]])
    return Scene(torch.from_numpy(cloud).float(), images.contiguous(), intrinsics, poses)


# ---------------------------------------------------------------- steps outside the graphs


def voxelize_cloud(points: Tensor, config: Config) -> Voxels:
    """NVIDIA's pipeline holds points in float16; Autoware's default model leaves out intensity."""
    points = points.half() if config.dialect == "nvidia" else points[:, [0, 1, 2, 4]]
    return voxelize(points, config.low, config.voxel, config.grid, 10, config.max_voxels)


def crop_origin(config: Config) -> tuple[int, int]:
    """(x, y) of the network's window in the scaled picture: centred, at the bottom."""
    height, width = (int(n * IMAGE_SCALE) for n in config.source_image)
    return (width - config.image[1]) // 2, height - config.image[0]


def image_augmentation(config: Config) -> Tensor:
    """[6, 4, 4]: source pixels to network pixels."""
    matrix = torch.diag(torch.tensor([IMAGE_SCALE, IMAGE_SCALE, 1, 1]))
    matrix[:2, 3] = -torch.tensor(crop_origin(config))
    return matrix.repeat(6, 1, 1)


def normalize_images(images: Tensor, config: Config) -> Tensor:
    """[6, H, W, 3] uint8 to [1, 6, 3, h, w] float32, with 11-bit fixed-point bilinear sampling."""

    def taps(count: int, origin: int, extent: int) -> tuple[Tensor, Tensor, Tensor]:
        position = torch.arange(count, device=images.device) + origin + 0.5
        position = position * (1 / torch.tensor(IMAGE_SCALE)).item() - 0.5
        near = position.floor().long()
        near, far = near.clamp(0, extent - 1), (near + 1).clamp(0, extent - 1)
        return near, far, ((position - near) * 2048).round().int()

    left, top = crop_origin(config)
    x0, x1, wx = taps(config.image[1], left, images.shape[2])
    y0, y1, wy = taps(config.image[0], top, images.shape[1])
    planes = images.permute(0, 3, 1, 2).int()
    rows = (planes[..., x0] * (2048 - wx) + planes[..., x1] * wx) >> 4
    upper, lower = rows[:, :, y0] * (2048 - wy[:, None]), rows[:, :, y1] * wy[:, None]
    pixels = (((upper >> 16) + (lower >> 16) + 2) >> 2).float()
    mean, std = pixels.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return ((pixels / 255 - mean) / std)[None].contiguous()


def depth_images(points: Tensor, lidar2image: Tensor, config: Config) -> Tensor:
    """[1, 6, 1, h, w] camera-frame depth of the points. The last point on a pixel wins."""
    stored = torch.float16 if config.dialect == "nvidia" else torch.float32
    height, width = config.image
    left, top = crop_origin(config)
    seen = F.pad(points[:, :3].to(stored).float(), (0, 1), value=1.0) @ lidar2image.transpose(1, 2)
    depth = seen[..., 2].clamp(1e-5, 1e5)
    u, v = seen[..., 0] / depth * IMAGE_SCALE - left, seen[..., 1] / depth * IMAGE_SCALE - top
    camera, point = ((u >= 0) & (u < width) & (v >= 0) & (v < height)).nonzero(as_tuple=True)
    pixel = (camera * height + v[camera, point].long()) * width + u[camera, point].long()
    winner = pixel.new_zeros(6 * height * width).scatter_reduce(0, pixel, point + 1, "amax")
    image = F.pad(depth, (1, 0)).gather(1, winner.view(6, -1))
    return image.to(stored).float().view(1, 6, 1, height, width)


def frustum_cells(scene: Scene, config: Config) -> Tensor:
    """[6, D, h/8, w/8] int32: BEV cell (x * Y + y) of each frustum point, or -1 when outside."""
    height, width = config.image
    left, top = crop_origin(config)
    d, v, u = torch.meshgrid(
        1 + config.depth_step * torch.arange(config.depth_bins).double(),
        torch.linspace(0, height - 1, height // 8, dtype=torch.float64),
        torch.linspace(0, width - 1, width // 8, dtype=torch.float64),
        indexing="ij",
    )
    rays = torch.stack([(u + left) / IMAGE_SCALE * d, (v + top) / IMAGE_SCALE * d, d, d**0], -1)
    image2lidar = scene.camera2lidar.double() @ scene.intrinsics.double().inverse()
    xyz = torch.einsum("nij,dhwj->ndhwi", image2lidar[:, :3], rays)
    low = xyz.new_tensor([*config.low[:2], -10])
    step = xyz.new_tensor([4 * config.voxel[0], 4 * config.voxel[1], 20])
    cell = ((xyz - low) / step).long()  # toward zero, not floor: (-1, 0) lands in cell 0
    counts = torch.tensor([2 * config.bev[0], 2 * config.bev[1], 1])
    inside = ((cell >= 0) & (cell < counts)).all(-1)
    return torch.where(inside, cell[..., 0] * counts[1] + cell[..., 1], -1).int()


class BevPool(nn.Module):
    """Sums feature x depth weight per BEV cell. Built once per camera rig."""

    samples: Tensor
    pixels: Tensor
    starts: Tensor

    def __init__(self, cells: Tensor, config: Config) -> None:
        super().__init__()
        self.shape = (2 * config.bev[0], 2 * config.bev[1])
        area = cells.shape[2] * cells.shape[3]
        ranked, samples = cells.flatten().long().sort(stable=True)
        ranked, samples = ranked[ranked >= 0], samples[ranked >= 0]
        self.register_buffer("samples", samples)
        self.register_buffer("pixels", samples // (config.depth_bins * area) * area + samples % area)
        self.register_buffer("starts", torch.searchsorted(ranked, torch.arange(math.prod(self.shape))))

    def forward(self, feature: Tensor, depth_weights: Tensor) -> Tensor:
        weights = depth_weights.flatten()[self.samples]
        rows = feature.flatten(0, 2).contiguous()
        sums = F.embedding_bag(self.pixels, rows, self.starts, mode="sum", per_sample_weights=weights)
        return sums.t().reshape(1, -1, *self.shape).contiguous()


def _boxes(rows: Tensor, scores: Tensor, labels: Tensor, config: Config) -> list[Box]:
    """`rows` is [10, P]: centre 2, height, log size 3, sin, cos, velocity 2. Best score first."""
    boxes = []
    for i in scores.argsort(descending=True, stable=True).tolist():
        cx, cy, z, a, b, c, sin, cos, vx, vy = rows[:, i].tolist()
        x = cx * BEV_STRIDE * config.voxel[0] + config.low[0]
        y = cy * BEV_STRIDE * config.voxel[1] + config.low[1]
        boxes.append({
            "proposal": i, "label": int(labels[i]), "score": float(scores[i]), "position": [x, y, z],
            "size": [math.exp(a), math.exp(b), math.exp(c)], "yaw": math.atan2(sin, cos),
            "velocity": [vx, vy],
        })  # fmt: skip
    return boxes


def decode_nvidia(outputs: tuple[Tensor, ...], config: Config) -> list[Box]:
    """Positions are bottom centres. There is no NMS."""
    score, rot, dim, reg, height, vel = (v[0].float().cpu() for v in outputs)
    kept, (scores, labels) = [], score.max(0)
    for box in _boxes(torch.cat([reg, height, dim, rot, vel]), scores, labels, config):
        box["position"][2] -= box["size"][2] / 2
        in_range = all(abs(v) <= bound for v, bound in zip(box["position"], (61.2, 61.2, 10)))
        if box["score"] >= 0.12 and in_range:
            kept.append(box)
    return kept


def decode_autoware(outputs: tuple[Tensor, ...], config: Config) -> list[Box]:
    """Positions are box centres. Stops after circle NMS; the node's IoU NMS is not applied."""
    rows, scores, labels = (v.cpu() for v in outputs)
    yaw_norms = rows[6:8].float().norm(dim=0).tolist()
    kept: list[Box] = []
    for box in _boxes(rows.float(), scores.float(), labels, config):
        least_norm = 0.0 if config.classes[box["label"]] == "pedestrian" else 0.3
        if box["score"] > 0.1 and yaw_norms[box["proposal"]] >= least_norm:
            if all(math.dist(box["position"][:2], other["position"][:2]) >= 0.5 for other in kept):
                kept.append(box)
    return kept


# ---------------------------------------------------------------- networks


class SparseLayer(nn.Module):
    """Convolution and BatchNorm. "enter" and "leave" are the two halves of a residual block."""

    def __init__(
        self, inputs: int, outputs: int, window: Window, rulebook: str,
        role: Literal["plain", "enter", "leave"] = "plain",
    ) -> None:  # fmt: skip
        super().__init__()
        self.window, self.rulebook, self.role = window, rulebook, role
        self.weight = nn.Parameter(torch.empty(outputs, *window.kernel, inputs))
        self.bias: nn.Parameter | None = None
        self.norm: nn.Module = nn.BatchNorm1d(outputs, eps=1e-3)

    def folded(self) -> tuple[Tensor, Tensor]:
        norm = self.norm
        assert isinstance(norm, nn.BatchNorm1d), "already folded"
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        return self.weight * scale.view(-1, 1, 1, 1, 1), norm.bias - norm.running_mean * scale


class SparseEncoder(nn.Module):
    """21 convolutions on 8 kernel maps: (features [N, C], indices [N, 4] xyz) to [1, 2C', X, Y]."""

    def __init__(self, inputs: int, config: Config) -> None:
        super().__init__()
        self.shape = config.sparse_shape
        self.algorithm: Algorithm = "scatter"
        widths = config.sparse_widths
        layers = [SparseLayer(inputs, widths[0], Window(), "subm1")]
        for stage, width in enumerate(widths, 1):
            for role in ("enter", "leave", "enter", "leave"):
                layers.append(SparseLayer(width, width, Window(), f"subm{stage}", role))
            if stage < 4:
                window = Window(stride=(2, 2, 2), padding=(1, 1, int(stage < 3)), submanifold=False)
                layers.append(SparseLayer(width, widths[stage], window, f"spconv{stage}"))
        window = Window((1, 1, 3), (1, 1, 2), (0, 0, 0), submanifold=False)
        layers.append(SparseLayer(widths[3], widths[3], window, "spconv_down2"))
        self.layers = nn.ModuleList(layers)

    def kernel_maps(self, indices: Tensor) -> dict[str, KernelMap]:
        maps: dict[str, KernelMap] = {}
        shape = self.shape
        for layer in self.layers:
            if layer.rulebook not in maps:
                maps[layer.rulebook] = kmap = kernel_map(indices, shape, layer.window)
                indices, shape = kmap.indices, kmap.shape
        return maps

    def forward(self, features: Tensor, indices: Tensor) -> Tensor:
        maps = self.kernel_maps(indices)
        x = skip = features.to(self.layers[0].weight.dtype)
        for layer in self.layers:
            if layer.role == "enter":
                skip = x
            kmap = maps[layer.rulebook]
            x = layer.norm(sparse_conv(x, layer.weight, layer.bias, kmap, self.algorithm))
            x = (x + skip if layer.role == "leave" else x).relu_()
        return to_dense(x, kmap.indices, kmap.shape).permute(0, 1, 4, 2, 3).flatten(1, 2).contiguous()


class FourierFeatures(nn.Module):
    """Autoware's voxel encoder: the mean point, scaled to 0..1, as cosines and sines of 4 octaves."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.low = (*config.low, 0.0)
        self.span = (*(n * step for n, step in zip(config.grid, config.voxel)), 0.2)

    def forward(self, voxels: Tensor, counts: Tensor) -> Tensor:
        mean = voxels.sum(1) / counts.type_as(voxels).view(-1, 1)
        unit = (mean - mean.new_tensor([self.low])) / mean.new_tensor([self.span])
        phase = unit.reshape(-1, 1) * math.pi * mean.new_tensor([[1, 2, 4, 8]])
        phase = phase.reshape(mean.shape[0], -1)
        return torch.cat([phase.cos(), phase.sin()], 1)


def conv_bn(
    inputs: int, outputs: int, kernel: int, stride: int = 1, *,
    relu: bool = True, bias: bool = False, eps: float = 1e-5,
) -> nn.Sequential:  # fmt: skip
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=bias)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs, eps), *[nn.ReLU(True)] * relu)


def pointwise_mlp(inputs: int, hidden: int, outputs: int, bias: bool) -> nn.Sequential:
    first = nn.Conv1d(inputs, hidden, 1, bias=bias)
    return nn.Sequential(first, nn.BatchNorm1d(hidden), nn.ReLU(True), nn.Conv1d(hidden, outputs, 1))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, project: bool) -> None:
        super().__init__()
        self.body = nn.Sequential(
            conv_bn(inputs, width, 1),
            conv_bn(width, width, 3, stride),
            conv_bn(width, 4 * width, 1, relu=False),
        )
        self.skip = conv_bn(inputs, 4 * width, 1, stride, relu=False) if project else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.body(x) + self.skip(x)).relu_()


class CameraBackbone(nn.Module):
    """ResNet-50, top-down neck and depth net: (img, depth) to (feature NHWC, depth weights NCHW)."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        widths, neck = config.resnet_widths, config.neck_width
        self.bins, self.width = config.depth_bins, config.camera_width
        self.stem = nn.Sequential(conv_bn(3, widths[0], 7, 2), nn.MaxPool2d(3, 2, 1))
        self.stages = nn.ModuleList()
        inputs = widths[0]
        for width, blocks, stride in zip(widths, (3, 4, 6, 3), (1, 2, 2, 2)):
            rest = [Bottleneck(4 * width, width, 1, False) for _ in range(blocks - 1)]
            self.stages.append(nn.Sequential(Bottleneck(inputs, width, stride, True), *rest))
            inputs = 4 * width
        self.merges = nn.ModuleList(
            nn.Sequential(conv_bn(n, neck, 1), conv_bn(neck, neck, 3))
            for n in (4 * (widths[2] + widths[3]), 4 * widths[1] + neck)
        )
        a, b, c = config.depth_widths
        self.depth_encoder = nn.Sequential(
            conv_bn(1, a, 1, bias=True), conv_bn(a, b, 5, 4, bias=True), conv_bn(b, c, 5, 2, bias=True)
        )
        self.depth_net = nn.Sequential(
            conv_bn(c + neck, neck, 3, bias=True),
            conv_bn(neck, neck, 3, bias=True),
            nn.Conv2d(neck, self.bins + self.width, 1),
        )

    def image_features(self, img: Tensor) -> Tensor:
        x, levels = self.stem(img.view(-1, *img.shape[2:])), []
        for stage in self.stages:
            levels.append(x := stage(x))
        for merge, finer in zip(self.merges, (levels[2], levels[1])):
            size = [int(n) for n in finer.shape[2:]]
            x = merge(torch.cat([finer, F.interpolate(x, size, mode="bilinear")], 1))
        return x

    def lift(self, x: Tensor, depth: Tensor) -> tuple[Tensor, Tensor]:
        """(features, depth weights), both NCHW."""
        x = self.depth_net(torch.cat([self.depth_encoder(depth.view(-1, *depth.shape[2:])), x], 1))
        return x[:, self.bins : self.bins + self.width], x[:, : self.bins].softmax(1)

    def forward(self, img: Tensor, depth: Tensor) -> tuple[Tensor, Tensor]:
        features, weights = self.lift(self.image_features(img), depth)
        return features.permute(0, 2, 3, 1), weights


class BevDecoder(nn.Module):
    """Optional fusing convolution, SECOND and its FPN: ([camera,] lidar) to `middle`."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        n, inputs = config.bev_width, 2 * config.sparse_widths[3]
        self.fuse: nn.Module | None = None
        if config.camera:
            self.fuse, inputs = conv_bn(config.camera_width + inputs, 2 * n, 3), 2 * n

        def stack(inputs: int, width: int, stride: int) -> nn.Sequential:
            rest = [conv_bn(width, width, 3, eps=1e-3) for _ in range(5)]
            return nn.Sequential(conv_bn(inputs, width, 3, stride, eps=1e-3), *rest)

        self.fine, self.coarse = stack(inputs, n, 1), stack(n, 2 * n, 2)
        self.fine_out = conv_bn(n, 2 * n, 1, eps=1e-3)
        upsample = nn.ConvTranspose2d(2 * n, 2 * n, 2, 2, bias=False)
        self.coarse_out = nn.Sequential(upsample, nn.BatchNorm2d(2 * n, 1e-3), nn.ReLU(True))

    def forward(self, *maps: Tensor) -> Tensor:
        fine = self.fine(maps[0] if self.fuse is None else self.fuse(torch.cat(maps, 1)))
        coarse = self.coarse(fine)
        return torch.cat([self.fine_out(fine), self.coarse_out(coarse)], 1)


class DecoderLayer(nn.Module):
    """Post-norm self-attention, cross-attention and MLP. Positions are added to values as well."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        n = config.hidden
        self.packed = config.dialect == "nvidia"
        self.query_position = pointwise_mlp(2, n, n, bias=True)
        self.key_position = pointwise_mlp(2, n, n, bias=True)
        self.attentions = nn.ModuleList(nn.MultiheadAttention(n, config.attention_heads) for _ in range(2))
        self.mlp = nn.Sequential(nn.Linear(n, 2 * n), nn.ReLU(), nn.Linear(2 * n, n))
        self.norms = nn.ModuleList(nn.LayerNorm(n) for _ in range(3))

    def attend(self, attention: nn.MultiheadAttention, query: Tensor, memory: Tensor) -> Tensor:
        """Tensors are [length, 1, C]. The two export branches spell one sum in each dialect's ops."""
        if not torch.onnx.is_in_onnx_export():
            return attention(query, memory, memory, need_weights=False)[0]
        if not self.packed:  # distinct tensors keep the three projections apart
            return attention(query, memory.clone(), memory.clone())[0]
        n, weight, bias = attention.embed_dim, attention.in_proj_weight, attention.in_proj_bias
        if query is memory:
            q, k, v = F.linear(query, weight, bias).chunk(3, -1)
        else:
            q = F.linear(query, weight[:n], bias[:n])
            k, v = F.linear(memory, weight[n:], bias[n:]).chunk(2, -1)
        split = (-1, attention.num_heads, attention.head_dim)
        q, k, v = (t.reshape(split).transpose(0, 1) for t in (q * attention.head_dim**-0.5, k, v))
        mixed = torch.bmm(torch.bmm(q, k.transpose(1, 2)).softmax(-1), v)
        return attention.out_proj(mixed.transpose(0, 1).reshape(query.shape[0], 1, n))

    def forward(self, query: Tensor, keys: Tensor, query_cells: Tensor, key_cells: Tensor) -> Tensor:
        position = self.query_position(query_cells.transpose(1, 2)).permute(2, 0, 1)
        key_position = self.key_position(key_cells.transpose(1, 2)).permute(2, 0, 1)
        x, memory = query.permute(2, 0, 1), keys.permute(2, 0, 1) + key_position
        placed = x + position
        x = self.norms[0](x + self.attend(self.attentions[0], placed, placed))
        x = self.norms[1](x + self.attend(self.attentions[1], x + position, memory))
        return self.norms[2](x + self.mlp(x)).permute(1, 2, 0)


class Head(nn.Module):
    """TransFusion head: `middle` to the output tensors of the dialect's last graph."""

    centres: Tensor
    eye: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        n, classes = config.hidden, len(config.classes)
        self.nvidia, self.proposals = config.dialect == "nvidia", config.proposals
        self.first_small = config.classes.index("pedestrian")
        self.shared = nn.Conv2d(4 * config.bev_width, n, 3, padding=1)
        self.heatmap = nn.Sequential(conv_bn(n, n, 3), nn.Conv2d(n, classes, 3, padding=1))
        self.class_embedding = nn.Conv1d(classes, n, 1)
        self.decoder = DecoderLayer(config)
        widths = {"center": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2, "heatmap": classes}
        self.branches = nn.ModuleDict({k: pointwise_mlp(n, n // 2, v, bias=False) for k, v in widths.items()})
        cells = torch.cartesian_prod(*(torch.arange(extent) for extent in config.bev))
        self.register_buffer("centres", cells[None] + 0.5)
        self.register_buffer("eye", torch.eye(classes))

    def peaks(self, features: Tensor) -> Tensor:
        """Scores [1, classes, X, Y], zero off 3x3 maxima and on the border. Small classes skip that."""
        heat = self.heatmap(features).sigmoid()
        best = torch.zeros_like(heat)
        if self.nvidia:
            best[:, :, 1:-1, 1:-1] = F.max_pool2d(heat, 3, 1)
            for label in (8, 9):
                best[:, label] = heat[:, label]
        else:
            large, small = list(range(self.first_small)), list(range(self.first_small, len(self.eye)))
            best[:, large, 1:-1, 1:-1] = F.max_pool2d(heat[:, large], 3, 1)
            best[:, small] = heat[:, small]
        return heat * (heat == best)

    def forward(self, middle: Tensor) -> tuple[Tensor, ...]:
        classes = len(self.eye)
        features = self.shared(middle)
        heat = self.peaks(features).view(1, classes, -1)
        keys = features.view(1, int(features.shape[1]), -1)
        if self.nvidia or not torch.onnx.is_in_onnx_export():
            chosen = heat.reshape(1, -1).topk(self.proposals)[1]
        else:
            chosen = heat.view(1, -1).argsort(descending=True)[..., : self.proposals]
        area = int(heat.shape[2]) if self.nvidia else heat.shape[2]
        labels, cells = chosen // area, (chosen % area)[:, None, :]
        if self.nvidia:
            one_hot = self.eye.index_select(0, labels.view(-1))[None].permute(0, 2, 1)
        else:
            one_hot = F.one_hot(labels, classes).permute(0, 2, 1).to(keys.dtype)
        query = keys.gather(2, cells.expand(-1, keys.shape[1], -1)) + self.class_embedding(one_hot)
        centres = self.centres.repeat(1, 1, 1)
        origins = centres.gather(1, cells.permute(0, 2, 1).expand(-1, -1, 2))
        query = self.decoder(query, keys, origins, centres)
        out = {name: branch(query) for name, branch in self.branches.items()}
        out["center"] = out["center"] + origins.permute(0, 2, 1)
        # Real exports join the results of all decoder layers, which leaves one-input Concat nodes.
        out = {name: torch.cat([value], -1) for name, value in out.items()}
        score = out["heatmap"].sigmoid() * heat.gather(2, cells.expand(-1, classes, -1)) * one_hot
        if self.nvidia:
            return score, out["rot"], out["dim"], out["center"], out["height"], out["vel"]
        rows = torch.cat([out[name][0] for name in ("center", "height", "dim", "rot", "vel")])
        return rows, score[0].max(0)[0], labels[0]


class Stage(NamedTuple):
    module: nn.Module
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


class BevFusion(nn.Module):
    """Holds the stages; each is a module that can be called, moved and timed by itself."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        if config.camera:
            n = config.camera_width
            self.camera_backbone = CameraBackbone(config)
            self.camera_vtransform = nn.Sequential(*(conv_bn(n, n, 3, stride) for stride in (1, 2, 1)))
        if config.dialect != "nvidia":
            self.voxel_encoder = FourierFeatures(config)
        self.sparse_encoder = SparseEncoder(5 if config.dialect == "nvidia" else 32, config)
        self.fuser = BevDecoder(config)
        self.head = Head(config)

    @torch.no_grad()
    def forward(self, scene: Scene) -> dict[str, Stage]:
        """Runs a scene on the model's device and type; returns every stage with what it read and wrote."""
        config, like = self.config, self.head.shared.weight
        stages: dict[str, Stage] = {}

        def run(name: str, module: nn.Module, *inputs: Tensor) -> tuple[Tensor, ...]:
            outputs = module(*inputs)
            stages[name] = Stage(module, inputs, outputs if isinstance(outputs, tuple) else (outputs,))
            return stages[name].outputs

        points = scene.points.to(like.device)
        voxels = voxelize_cloud(points, config)
        camera: tuple[Tensor, ...] = ()
        if config.camera:
            img = normalize_images(scene.images.to(like.device), config).to(like)
            depth = depth_images(points, scene.lidar2image.to(like.device), config).to(like)
            pool = BevPool(frustum_cells(scene, config), config).to(like.device)
            camera = run("camera_backbone", self.camera_backbone, img, depth)
            camera = run("camera_vtransform", self.camera_vtransform, *run("bev_pool", pool, *camera))
        if config.dialect == "nvidia":
            features = voxels.means().half()
        else:
            (features,) = run("voxel_encoder", self.voxel_encoder, voxels.points, voxels.counts)
        lidar = run("sparse_encoder", self.sparse_encoder, features.to(like), voxels.indices())
        run("head", self.head, *run("fuser", self.fuser, *camera, *lidar))
        return stages

    def decode(self, outputs: tuple[Tensor, ...]) -> list[Box]:
        return (decode_nvidia if self.config.dialect == "nvidia" else decode_autoware)(outputs, self.config)


# ---------------------------------------------------------------- weights


def _randomize(model: BevFusion, seed: int) -> None:
    """Draws weights, then fits the normalising layers to a synthetic scene in one forward pass."""
    rng = torch.Generator().manual_seed(seed)

    def normal(like: Tensor, mean: float, std: float) -> Tensor:
        return mean + std * torch.randn(like.shape, generator=rng)

    def uniform(like: Tensor, low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(like.shape, generator=rng)

    def moments(x: Tensor) -> tuple[Tensor, Tensor]:
        variance, mean = torch.var_mean(x, [axis for axis in range(x.dim()) if axis != 1])
        return mean, variance + 0.05 * variance.mean()

    def fit_norm(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        mean, variance = moments(inputs[0])
        norm.running_mean.copy_(mean + variance.sqrt() * normal(mean, 0, 0.1))
        norm.running_var.copy_(variance * uniform(mean, 0.8, 1.25))

    def fit_output(mean: float, std: float, peak: float = math.inf) -> Callable[..., Tensor]:
        """A hook that gives a convolution's channels this mean and spread, at most `peak` above."""

        def hook(conv: nn.Module, inputs: tuple[Tensor, ...], out: Tensor) -> Tensor:
            centre, variance = moments(out)
            highest = out.transpose(0, 1).flatten(1).amax(1) - centre
            scale = torch.minimum(std / variance.sqrt(), peak / highest)
            conv.weight.mul_(scale.view(-1, *[1] * (conv.weight.dim() - 1)))
            conv.bias.sub_(centre).mul_(scale).add_(mean)
            return conv.forward(*inputs)

        return hook

    for value in model.parameters():
        value.copy_(normal(value, 0, value[0].numel() ** -0.5 if value.dim() > 1 else 0.1))
    hooks = []
    for module in model.modules():
        if isinstance(module, (nn.BatchNorm1d, nn.BatchNorm2d)):
            # A positive shift and weak residual branches stop rounding errors growing with depth.
            module.weight.copy_(uniform(module.weight, 0.5, 0.9))
            module.bias.copy_(normal(module.bias, 0.35, 0.15))
            hooks.append(module.register_forward_pre_hook(fit_norm))
        elif isinstance(module, nn.LayerNorm):
            module.weight.copy_(uniform(module.weight, 0.7, 1.3))
    for module in model.modules():
        if isinstance(module, Bottleneck) or (isinstance(module, SparseLayer) and module.role == "leave"):
            last = module.body[2][1] if isinstance(module, Bottleneck) else module.norm
            last.weight.mul_(0.4)
            last.bias.sub_(0.4)

    head = model.head
    targets = {head.shared: (0, 0.5), head.heatmap[1]: (-3, 1, 5)}
    spreads = {"center": 0.4, "height": 0.5, "dim": 0.35, "rot": 0.7, "vel": 1, "heatmap": 1}
    means = {"height": -0.8, "dim": 0.6, "heatmap": 0.5}
    targets |= {head.branches[name][3]: (means.get(name, 0), std) for name, std in spreads.items()}
    if model.config.camera:
        targets[model.camera_backbone.depth_net[2]] = (0, 1)
    if model.config.dialect == "nvidia":
        model.sparse_encoder.layers[0].weight.div_(torch.tensor([15, 15, 2, 20, 0.2]))
    hooks += [conv.register_forward_hook(fit_output(*target)) for conv, target in targets.items()]
    model(synthetic_scene(model.config, seed))
    for hook in hooks:
        hook.remove()


def fold_batch_norms(model: nn.Module) -> None:
    for module in list(model.modules()):
        if isinstance(module, SparseLayer):
            module.weight, module.bias = (nn.Parameter(v, False) for v in module.folded())
            module.norm = nn.Identity()
        elif isinstance(module, nn.Sequential) and isinstance(module[1], (nn.BatchNorm1d, nn.BatchNorm2d)):
            module[0] = fuse_conv_bn_eval(module[0], module[1], isinstance(module[0], nn.ConvTranspose2d))
            module[1] = nn.Identity()


def build(size: Size, seed: int = 0, dialect: Dialect = "nvidia", fold: bool = True) -> BevFusion:
    """A float32 CPU model in eval mode, BatchNorm folded unless `fold` is false.

    The weights depend on no sensor data. Another machine reproduces them up to float rounding.
    To time a stage:

        model = build("full", 0).cuda().half()
        stage = model(load_scene(data, model.config))["sparse_encoder"]
        stage.module(*stage.inputs)

    For the sparse encoder try both values of its `algorithm` and keep the faster.
    """
    model = BevFusion(configure(size, dialect)).eval().requires_grad_(False)
    _randomize(model, seed)
    if fold:
        fold_batch_norms(model)
    return model.requires_grad_(False)
