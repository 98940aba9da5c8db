"""Ray-casts simulated streets as a spinning lidar sees them, a batch of scenes at a time.

Runs on torch's default device: `with torch.device("cuda"): simulate(64)`.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from demo.shapes import SHAPES, Part
from demo.streets import Streets, height_at, make_streets, uniform

FAR = 90.0
SWEEP_SECONDS = 0.05


class Sensor(NamedTuple):
    """Evenly spaced beams; the defaults are nuScenes' lidar."""

    beams: int = 32
    lowest: float = -30.67  # degrees
    highest: float = 10.67
    columns: int = 1084
    mount: float = 1.84     # metres above the ground


@dataclass
class Scans:
    points: Tensor  # [P, 5] x, y, z, intensity, ring; ordered by scene
    scene: Tensor   # [P] the scene of each point
    boxes: Tensor   # [B, N, 7] x, y, z at mid-height, length, width, height, yaw
    labels: Tensor  # [B, N] index into CLASSES, -1 for an unused slot
    hits: Tensor    # [B, N] points on each object


@dataclass
class Primitives:
    scene: Tensor
    slot: Tensor
    centre: Tensor    # [K, 3]
    axes: Tensor      # [K, 3, 3] columns: the half-axes
    material: Tensor  # [K, 5] rounding (3), clear, depth


@cache
def part_table(device: torch.device) -> Tensor:
    most = max(len(s.parts) for s in SHAPES.values())
    padded = (s.parts + (Part(chance=0),) * (most - len(s.parts)) for s in SHAPES.values())
    return torch.tensor([[[*p.x, *p.y, *p.z, *p.rounding, *p[4:]] for p in parts] for parts in padded], device=device)


def make_primitives(streets: Streets) -> Primitives:
    """Draws each thing's parts and stands them on the ground."""
    table = part_table(streets.shape.device)
    chance = table[streets.shape, :, 12] * streets.present[..., None]
    scene, slot, index = (torch.rand_like(chance) < 0.985 * chance).nonzero(as_tuple=True)
    part, count = table[streets.shape[scene, slot], index], len(scene)

    xy, yaw = streets.boxes[..., :2], streets.boxes[..., 6]
    reach = streets.boxes[..., 3:4] * 0.35 * torch.stack([yaw.cos(), yaw.sin()], -1)
    rise = height_at(streets.ground, xy + reach) - height_at(streets.ground, xy - reach)
    slope = (rise / (0.7 * streets.boxes[..., 3])).clamp(-0.08, 0.08)[scene, slot]
    fill = uniform(0.88, 1.03, *yaw.shape, 3)[scene, slot]  # annotators draw boxes loosely
    fill = torch.where(slot[:, None] == 0, 1, fill)
    box = streets.boxes[scene, slot]

    oddness = (0.8 + 2 * torch.rand(*yaw.shape, 1) ** 3)[scene, slot]
    ends = (part[:, :6] + part[:, 13:] * oddness * uniform(-1, 1, count, 6)).view(count, 3, 2)
    ends = ends * (box[:, 3:6] * fill)[..., None]
    cos, sin, zero = box[:, 6].cos(), box[:, 6].sin(), torch.zeros(count)
    frame = torch.stack([cos, -sin, zero, sin, cos, zero, slope, zero, zero + 1], -1).view(count, 3, 3)
    centre = box[:, :3] + (frame * ends.mean(-1)[:, None]).sum(-1)
    centre[:, 2] -= box[:, 5] / 2
    frame[..., 2] += frame[..., 0] * part[:, 11:12] * uniform(-1, 1, count, 1)
    axes = frame * (ends.diff().abs() / 2).clamp(min=0.01).mT
    return Primitives(scene, slot, centre, axes, part[:, 6:11] * torch.cat(
        [uniform(0.9, 1.08, count, 3), uniform(0.6, 1.4, count, 1), uniform(0.4, 1.8, count, 1)], 1))


def candidate_rays(centre: Tensor, axes: Tensor, phase: Tensor, sensor: Sensor) -> tuple[Tensor, Tensor]:
    """Pairs each primitive with the rays in its bounding rectangle of the range image."""
    signs = torch.cartesian_prod(*[torch.tensor([-1.0, 1.0])] * 3)
    corners = centre[:, None] + (axes[:, None] * signs[:, None]).sum(-1)
    bearing = torch.atan2(centre[:, 1], centre[:, 0])
    spread = (torch.atan2(corners[..., 1], corners[..., 0]) - bearing[:, None] + math.pi) % math.tau - math.pi
    left, right = (((bearing + v) / math.tau * sensor.columns - phase) for v in spread.aminmax(dim=1))
    around = right - left > sensor.columns / 2  # the primitive is over or under the sensor
    column = left.ceil().long()
    columns = torch.where(around, sensor.columns, right.floor().long() - column + 1)

    near = (corners[..., 0] * bearing.cos()[:, None] + corners[..., 1] * bearing.sin()[:, None]).amin(1).clamp(min=0.01)
    far = corners[..., :2].norm(dim=-1).amax(1)
    bottom, top = corners[..., 2].aminmax(dim=1)
    low = torch.atan2(bottom, torch.where(bottom < 0, near, far)).rad2deg()
    high = torch.atan2(top, torch.where(top > 0, near, far)).rad2deg()
    pitch = (sensor.highest - sensor.lowest) / (sensor.beams - 1)
    beam = ((low - sensor.lowest) / pitch).ceil().long().clamp(min=0)
    beams = (((high - sensor.lowest) / pitch).floor().long().clamp(max=sensor.beams - 1) - beam + 1).clamp(min=0)

    count = columns * beams * (near < FAR)
    which = torch.repeat_interleave(count)
    nth, beams = torch.arange(len(which)) - (count.cumsum(0) - count)[which], beams[which]
    return which, (column[which] + nth // beams) % sensor.columns * sensor.beams + beam[which] + nth % beams


def hit_primitives(centre: Tensor, axes: Tensor, material: Tensor, which: Tensor, direction: Tensor) -> Tensor:
    """Range at which each ray from the origin returns from primitive `which`, or FAR."""
    inverse = torch.linalg.cross(axes.mT.roll(-1, 1), axes.mT.roll(-2, 1))
    inverse = inverse / (inverse[:, 0] * axes[..., 0]).sum(-1)[:, None, None]
    start = -(inverse * centre[:, None]).sum(-1).T[:, which]
    step = (inverse.permute(1, 2, 0)[..., which] * direction).sum(1)
    rounding, (clear, depth) = material.T[:3, which], material.T[3:, which]

    a = (rounding * step * step).sum(0) + 1e-9
    closest = -(rounding * start * step).sum(0) / a
    chord = ((1 - (rounding * (start + closest * step) ** 2).sum(0)) / a).sqrt()  # NaN: a miss
    through, across = -start / step, 1 / step.abs()
    enter = torch.maximum((through - across).amax(0), closest - chord)
    leave = torch.minimum((through + across).amin(0), closest + chord)
    distance = enter + depth * torch.empty_like(depth).exponential_()
    return torch.where((enter > 0) & (distance < leave) & (torch.rand_like(clear) >= clear), distance, FAR)


def hit_ground(ground: Tensor, origin: Tensor, direction: Tensor) -> Tensor:
    """Range [B, R] at which rays meet the height map, or FAR: a march, then bisection."""
    def clearance(distance: Tensor) -> Tensor:
        xy = origin[:, None, None, :2] + distance[..., None] * direction[:, :, None, :2]
        return origin[:, None, None, 2] + distance * direction[..., 2:] - height_at(ground, xy)

    steps = torch.logspace(math.log10(1.5), math.log10(FAR), 24)
    found, first = (clearance(steps[None, None]) < 0).max(-1, keepdim=True)
    low, high = steps[(first - 1).clamp(min=0)], steps[first]
    for _ in range(9):
        middle = (low + high) / 2
        under = clearance(middle) < 0
        low, high = torch.where(under, low, middle), torch.where(under, middle, high)
    return torch.where(found, (low + high) / 2, FAR)[..., 0]


def sweep(streets: Streets, parts: Primitives, sensor: Sensor, age: float) -> tuple[Tensor, Tensor, Tensor]:
    """The sweep of `age` seconds ago, in the newest frame: points [B, R, 3], ranges (NaN: none), slots (-1: ground)."""
    batch, rays = len(streets.boxes), sensor.columns * sensor.beams
    phase = torch.rand(batch)
    azimuth = ((torch.arange(sensor.columns) + phase[:, None]) * math.tau / sensor.columns)[..., None]
    elevation = torch.linspace(sensor.lowest, sensor.highest, sensor.beams).deg2rad()
    direction = torch.stack(torch.broadcast_tensors(
        azimuth.cos() * elevation.cos(), azimuth.sin() * elevation.cos(), elevation.sin()), -1).flatten(1, 2)

    xy, moved = streets.boxes[..., :2], -age * streets.velocity
    climbed = height_at(streets.ground, xy + moved) - height_at(streets.ground, xy)
    moved = torch.cat([moved, climbed[..., None]], -1)
    origin = moved[:, 0]
    centre = parts.centre + moved[parts.scene, parts.slot] - origin[parts.scene]

    which, ray = candidate_rays(centre, parts.axes, phase[parts.scene], sensor)
    ray += parts.scene[which] * rays
    found = hit_primitives(centre, parts.axes, parts.material, which, direction.view(-1, 3).T[:, ray])
    distance = hit_ground(streets.ground, origin, direction).flatten().scatter_reduce(0, ray, found, "amin")
    owner = torch.where(found == distance[ray], parts.slot[which], -1)
    slot = torch.full((batch * rays,), -1).scatter_reduce(0, ray, owner, "amax").view(batch, rays)

    distance = distance.masked_fill(distance >= FAR, math.nan).view(batch, rays)
    distance += torch.randn(batch, rays) * uniform(0.005, 0.03, batch, 1)
    return origin[:, None] + distance[..., None] * direction + age * 0.04 * torch.randn(batch, 1, 3), distance, slot


def ripple(xyz: Tensor) -> Tensor:
    """A smooth random field of about unit size at xyz [B, R, 3], with waves a metre or two long."""
    batch = len(xyz)
    waves = (xyz @ (2.5 * torch.randn(batch, 3, 8)) + uniform(0, math.tau, batch, 1, 8)).sin()
    return waves @ (0.5 * torch.randn(batch, 8, 3))


DEFAULT_SENSOR = Sensor()


def simulate(batch: int, sweeps: int = 1, sensor: Sensor = DEFAULT_SENSOR) -> Scans:
    """Draws `batch` scenes and scans each with `sweeps` accumulated sweeps."""
    streets = make_streets(batch, sensor.mount)
    parts = make_primitives(streets)
    history = [sweep(streets, parts, sensor, i * SWEEP_SECONDS) for i in range(sweeps)]
    xyz, distance, slot = (torch.cat(column, 1) for column in zip(*history))

    # Dark paint and distance lose returns, and asphalt does so sooner than anything upright.
    slots = streets.label.shape[1]
    dark, dented = (torch.rand(2, batch, slots).gather(2, slot.clamp(min=0).expand(2, -1, -1)) * (slot >= 0)) ** 2
    field = ripple(xyz)
    dark = (0.55 * dark * (1 + field[..., 2])).clamp(0, 0.95)
    xyz += 0.05 * dented[..., None] * field  # no real surface is a plane or an ellipsoid
    reach = torch.where(slot < 0, uniform(28, 70, batch, 1), 85 * (1 - dark))
    kept = (1 - dark) * uniform(0.9, 1, batch, 1) * torch.sigmoid(7 * (1 - distance / reach))
    # Loaders often cut the points next to the sensor, above all from past sweeps.
    past = torch.arange(slot.shape[1]) >= sensor.beams * sensor.columns
    cut = torch.rand(batch, 1) < 0.2 + 0.5 * past
    on_ego = (distance > cut * uniform(1, 1.5, batch, 1)) & (distance < uniform(1.2, 3, batch, 1))
    on_ego &= xyz[..., 0].abs() < uniform(0.4, 1, batch, 1)
    kept = torch.where(slot == 0, on_ego * uniform(0.3, 1, batch, 1), kept) > torch.rand_like(kept)
    stray = torch.rand_like(distance) < uniform(0, 0.001, batch, 1)  # dust, and lost rays logged at the sensor
    xyz = torch.where(stray[..., None], xyz * torch.rand_like(xyz[..., :1]) ** 4, xyz)
    slot = slot.masked_fill(stray, -1)

    scene, ray = kept.nonzero(as_tuple=True)
    slot = slot[scene, ray]
    shine = (5 + 60 * torch.rand(batch, slots + 1) ** 3)[scene, slot + 1] * uniform(0.7, 1.3, len(ray))
    points = torch.cat([xyz[scene, ray], shine.round()[:, None], (ray % sensor.beams)[:, None]], 1)
    hits = torch.bincount(scene * (slots + 1) + slot + 1, minlength=batch * (slots + 1)).view(batch, -1)[:, 1:]
    labels = streets.label.masked_fill(~streets.present, -1)
    used = int((streets.label[0] >= 0).nonzero().max()) + 1  # clutter fills the later slots
    return Scans(points, scene, streets.boxes[:, :used], labels[:, :used], hits[:, :used])
