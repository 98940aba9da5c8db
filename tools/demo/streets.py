"""Random street layouts: a ground height map, and rows of things along two crossing roads.

The frame is nuScenes' lidar frame: x right, y forward, z up, the sensor at the origin.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from demo.shapes import CLASSES, SHAPES, Span

EXTENT, CELLS = 64.0, 512  # the height map covers +-EXTENT metres
NAMES = tuple(SHAPES)


class Row(NamedTuple):
    """A recipe for lines of up to `most` things."""

    shapes: dict[str, float]  # with their odds
    lines: int
    most: int
    offset: Span | None  # metres outside the kerb; None: anywhere on the road
    gap: Span
    turn: float = 0.0    # heading relative to the road
    wobble: float = 0.05
    scatter: float = 0.15
    speed: float = 0.0
    mixed: bool = True   # False: one shape and size along a line


CARS = {"saloon": 4, "hatchback": 5, "minivan": 1.2, "van": 1, "pickup": 0.7}
HEAVY = {"box_truck": 3, "flatbed": 3, "bus": 3, "trailer": 1.5, "digger": 1.5}
PEOPLE, SQUARE = {"pedestrian": 1.0}, math.pi / 2
ROWS = (  # where two things overlap, the earlier one stays
    Row(HEAVY, 2, 1, None, (2, 9), speed=9),
    Row(HEAVY, 1, 2, (-1.6, -1.2), (1, 9)),
    Row({"barrier": 3, "rail_barrier": 1}, 2, 14, (-2.5, 1.5), (0, 0.2), SQUARE, 0.04, 0.04, mixed=False),
    Row({"barrier": 3, "rail_barrier": 1}, 2, 2, (-2.5, 4), (0, 1), SQUARE, 0.2, 0.3, mixed=False),
    Row(CARS, 6, 3, None, (1.5, 16), speed=14),
    Row(CARS, 2, 6, (-1.2, -0.9), (0.5, 4)),
    Row(CARS, 2, 6, (4, 28), (0.5, 2.5), SQUARE, scatter=0.3),
    Row(CARS | {"box_truck": 1, "flatbed": 1, "digger": 1}, 3, 1, (-8, 25), (0, 1), wobble=3),
    Row({"biker": 1, "cyclist": 1}, 3, 1, None, (1, 5), wobble=0.2, speed=6),
    Row({"motorcycle": 1, "bicycle": 1}, 1, 4, (-0.8, 5), (0.2, 2), SQUARE, 0.6, mixed=False),
    Row(PEOPLE, 6, 3, (0.3, 9), (0, 3), wobble=3, scatter=0.8, speed=1.6),
    Row(PEOPLE, 3, 3, None, (0, 1), wobble=3, scatter=1.2, speed=1.6),
    Row({"cone": 1}, 3, 4, (-3.5, 1), (0.7, 5), wobble=1, scatter=0.3, mixed=False),
    Row({"building": 1}, 7, 3, (9, 35), (0, 10), wobble=0.1, scatter=2),
    Row({"wall": 2, "fence": 2, "guard_rail": 1}, 6, 2, (0.5, 18), (0, 4), wobble=0.1, mixed=False),
    Row({"wall": 1, "fence": 1, "hedge": 2}, 6, 1, (6, 35), (0, 4), wobble=3),
    Row({"island": 1}, 4, 2, (-2, 2), (0, 6), wobble=0.02),
    Row({"weeds": 2, "planter": 1}, 10, 2, (0.5, 20), (0, 5), wobble=0.3, scatter=0.5),
    Row({"hedge": 1}, 8, 3, (0.3, 14), (0, 4), wobble=0.12, scatter=0.4),
    Row({"bush": 1}, 14, 4, (0.3, 30), (-0.5, 5), wobble=3, scatter=1.5),
    Row({"shrub": 2, "frame": 1}, 10, 3, (0.3, 22), (0, 4), wobble=3, scatter=1),
    Row({"tree": 1}, 14, 5, (0.5, 40), (-1, 8), wobble=3, scatter=1.5),
    Row({"pole": 2, "sign": 1}, 6, 4, (0.3, 4), (4, 25), wobble=0.5, scatter=0.4),
    Row({"column": 1, "bollard": 1.5}, 5, 5, (0.4, 14), (1, 5), mixed=False),
    Row({"cabinet": 3, "junk": 4, "shelter": 1}, 12, 2, (1, 22), (0.2, 10), wobble=0.5, scatter=1),
    Row({"bridge": 1}, 1, 1, None, (0, 1), wobble=0.4),
)


@dataclass
class Streets:
    """B scenes of N slots; slot 0 is the ego vehicle."""

    ground: Tensor    # [B, 1, CELLS, CELLS] heights
    shape: Tensor     # [B, N] index into SHAPES
    label: Tensor     # [B, N] index into CLASSES, -1 for clutter
    boxes: Tensor     # [B, N, 7] x, y, z at mid-height, length, width, height, yaw
    velocity: Tensor  # [B, N, 2]
    present: Tensor   # [B, N]


def uniform(low: float, high: float, *size: int) -> Tensor:
    return torch.empty(size).uniform_(low, high)


def height_at(ground: Tensor, xy: Tensor) -> Tensor:
    """Heights under xy [B, ..., 2]."""
    grid = xy.reshape(len(xy), 1, -1, 2) / EXTENT
    return F.grid_sample(ground, grid, padding_mode="border", align_corners=True).view(xy.shape[:-1])


class Roads:
    """Two parabolic roads a scene; the ego vehicle drives on the first."""

    def __init__(self, batch: int) -> None:
        self.half = uniform(3, 10, batch, 2)
        self.angle = torch.randn(batch, 2) * torch.tensor([0.06, 0.3]) + torch.tensor([SQUARE, 0])
        self.bend = torch.randn(batch, 2) * 0.003 * torch.rand(batch, 2)
        self.shift = torch.stack([uniform(-1, 1, batch) * (self.half[:, 0] - 1.5), uniform(-70, 70, batch)], 1)

    def outside(self, x: Tensor, y: Tensor) -> Tensor:
        """Distance of x, y [B or 1, K] outside the nearest kerb; negative on a road."""
        angle, bend, shift, half = (v[..., None] for v in (self.angle, self.bend, self.shift, self.half))
        along = x[:, None] * angle.cos() + y[:, None] * angle.sin()
        across = y[:, None] * angle.cos() - x[:, None] * angle.sin()
        return ((across - shift - bend * along**2).abs() - half).amin(1)

    def place(self, road: Tensor, along: Tensor, across: Tensor) -> tuple[Tensor, Tensor]:
        """Road coordinates [B, N] as position and heading."""
        angle, bend, shift = (v.gather(1, road) for v in (self.angle, self.bend, self.shift))
        across = across + shift + bend * along**2
        xy = torch.stack([along * angle.cos() - across * angle.sin(), along * angle.sin() + across * angle.cos()], -1)
        return xy, angle + torch.atan(2 * bend * along)


def make_ground(roads: Roads, mount: float) -> Tensor:
    batch = len(roads.half)
    axis = torch.linspace(-EXTENT, EXTENT, CELLS)
    y, x = (v.reshape(1, -1) for v in torch.meshgrid(axis, axis, indexing="ij"))

    def bumps(cells: int, most: float) -> Tensor:
        noise = torch.randn(batch, 1, cells, cells) * uniform(0, most, batch, 1, 1, 1)
        return F.interpolate(noise, CELLS, mode="bilinear", align_corners=True).flatten(1)

    outside = roads.outside(x, y)
    z = x * torch.randn(batch, 1) * 0.015 + y * (0.015 + torch.randn(batch, 1) * 0.02) + bumps(6, 0.45)
    z += (outside / 0.15).clamp(0, 1) * (uniform(0.03, 0.28, batch, 1) + bumps(CELLS, 0.025) + bumps(96, 0.05))
    z += ((outside - 2) / 8).clamp(0, 1) * (bumps(18, 0.5) + bumps(5, 0.9) + uniform(-0.4, 0.8, batch, 1))
    z = z.view(batch, 1, CELLS, CELLS)
    return z - height_at(z, torch.zeros(batch, 1, 1, 1, 2)) - mount - 0.04 * torch.randn(batch, 1, 1, 1)


@cache
def shape_table(device: torch.device) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    shapes = SHAPES.values()
    columns = ([CLASSES.index(s.label) if s.label else -1 for s in shapes], [s.smallest for s in shapes],
               [s.largest for s in shapes], [s.footprint for s in shapes])
    return tuple(torch.tensor(c, device=device) for c in columns)


def make_row(row: Row, roads: Roads) -> tuple[Tensor, ...]:
    """Shape, position, size, yaw, speed and presence of a recipe's slots, each [B, lines * most, ...]."""
    batch = len(roads.half)
    line, slot = (batch, row.lines, 1), (batch, row.lines, row.most)
    drawn = slot if row.mixed else line
    _, smallest, largest, _ = shape_table(roads.half.device)
    odds = torch.tensor([float(row.shapes.get(name, 0)) for name in NAMES])
    shape = (odds / torch.empty(*drawn, len(NAMES)).exponential_()).argmax(-1).expand(slot)
    size = torch.lerp(smallest[shape], largest[shape], 0.55 * torch.rand(*drawn, 1) + 0.45 * torch.rand(*drawn, 3))

    step = size[..., 1 if row.turn else 0] + uniform(*row.gap, *drawn)
    along = step.cumsum(-1) - step / 2 - step.sum(-1, keepdim=True) / 2
    along = along + uniform(-58, 58, *line) * uniform(0.55, 1, *line)
    road = (torch.rand(line) < 0.25).long().expand(slot).flatten(1)
    half = roads.half.gather(1, road).view(slot)
    side = torch.randn(line).sign()
    if row.offset is None:
        across = (half - 1.2) * torch.rand(line)
    else:
        across = half + row.offset[0] + (row.offset[1] - row.offset[0]) * torch.rand(line) ** 1.5
    xy, heading = roads.place(road, along.flatten(1), (side * across + row.scatter * torch.randn(slot)).flatten(1))
    yaw = heading + (row.turn + math.pi * (torch.rand(line) < 0.5) + row.wobble * torch.randn(slot)).flatten(1)

    present = (torch.arange(row.most) < row.most * 1.3 * torch.rand(line)) & (
        torch.rand(line) < uniform(0.2, 1.2, batch, 1, 1)
    )
    present = present.flatten(1)
    if row.offset is not None and row.offset[0] > 0:
        present &= roads.outside(xy[..., 0], xy[..., 1]) > 0
    speed = (row.speed * uniform(-0.35, 1, *line).clamp(min=0)).expand(slot)
    return shape.flatten(1), xy, size.flatten(1, 2), yaw, speed.flatten(1), present


def overlaps(xy: Tensor, half: Tensor, yaw: Tensor) -> Tensor:
    """[B, N, N]: whether two rectangles overlap, by separating axes."""
    dx, dy = (xy[:, None] - xy[:, :, None]).unbind(-1)
    cos, sin = yaw.cos()[..., None], yaw.sin()[..., None]
    turn = yaw[:, None] - yaw[..., None]
    c, s = turn.cos().abs(), turn.sin().abs()
    length, width = half[:, None, :, 0], half[:, None, :, 1]
    touch = (dx * cos + dy * sin).abs() < half[..., :1] + length * c + width * s
    touch &= (dy * cos - dx * sin).abs() < half[..., 1:] + length * s + width * c
    return touch & touch.mT


def make_streets(batch: int, mount: float) -> Streets:
    """Draws scenes on torch's default device, the ground `mount` metres under the sensor."""
    roads = Roads(batch)
    ego = make_row(Row({"ego": 1}, 1, 1, None, (0, 0), speed=15), roads)
    rows = (ego, *(make_row(row, roads) for row in ROWS))
    shape, xy, size, yaw, speed, present = (torch.cat(column, 1) for column in zip(*rows))
    xy[:, 0], yaw[:, 0], present[:, 0] = torch.tensor([0, 0.45]), SQUARE, True

    labels, _, _, footprint = shape_table(xy.device)
    label, footprint = labels[shape], footprint[shape]
    keeps_clear = (label >= 0) | (shape == NAMES.index("ego"))
    clash = overlaps(xy, size[..., :2] * footprint[..., None] * 0.46, yaw).tril(-1)
    clash &= (present & keeps_clear)[:, None]
    present &= ~clash.any(-1) | (footprint == 0)

    ground = make_ground(roads, mount)
    z = height_at(ground, xy) + size[..., 2] / 2
    boxes = torch.cat([xy, z[..., None], size, yaw[..., None]], -1)
    velocity = speed[..., None] * torch.stack([yaw.cos(), yaw.sin()], -1)
    return Streets(ground, shape, label, boxes, velocity, present)
