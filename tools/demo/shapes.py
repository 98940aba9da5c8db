"""The things a simulated street holds, each made of a few primitives.

A primitive is a box cut by an ellipsoid: the points u of [-1, 1]^3 with sum(rounding * u^2) <= 1.
Extents are fractions of the thing's own box: x (forward) and y in [-0.5, 0.5], z in [0, 1].
"""

from typing import NamedTuple

Span = tuple[float, float]
Triple = tuple[float, float, float]

CLASSES = ("car", "truck", "construction_vehicle", "bus", "trailer",
           "barrier", "motorcycle", "bicycle", "pedestrian", "traffic_cone")

BOX, BALL, POST, WHEEL = (0, 0, 0), (1, 1, 1), (1, 1, 0), (1, 0, 1)
BODY, CABIN, SOFT = (0.72, 0.45, 0.16), (0.95, 0.4, 0.72), (0.6, 0.6, 0.4)
ALL, TALL = (-0.5, 0.5), (0.0, 1.0)


class Part(NamedTuple):
    x: Span = ALL
    y: Span = ALL
    z: Span = TALL
    rounding: Triple = BOX
    clear: float = 0.0   # share of rays that pass through: glass, mesh, spokes
    depth: float = 0.0   # mean distance a ray gets inside, in metres: foliage, cargo
    lean: float = 0.0    # largest random shear of x by z: legs, booms, struts
    chance: float = 1.0  # how often the part is there
    jitter: float = 0.02


class Shape(NamedTuple):
    label: str | None  # None: clutter
    smallest: Triple   # length, width, height
    largest: Triple
    parts: tuple[Part, ...]
    footprint: float = 1.0  # share of the box that blocks the ground


def mid(half: float) -> Span:
    return (-half, half)


def axles(radius: float, top: float, *at: float) -> tuple[Part, ...]:
    return tuple(Part((x - radius, x + radius), y, (0, top), WHEEL, jitter=0.005)
                 for x in at for y in ((-0.47, -0.33), (0.33, 0.47)))


def car(cabin: Span, roof: Span, belt: float) -> tuple[Part, ...]:
    return (Part(ALL, mid(0.47), (0.14, belt - 0.08), (0.6, 0.45, 0.14)),
            Part((-0.49, 0.36), mid(0.46), (0.25, belt), BODY),
            Part(cabin, mid(0.44), (0.2, 0.98), CABIN, clear=0.65),
            Part(roof, mid(0.34), (0.88, 0.98), BODY),
            Part((roof[0], 0.08), mid(0.34), (0.5, 0.88), depth=1.0),
            *axles(0.072, 0.4, -0.29, 0.31))


def lorry(*load: Part) -> tuple[Part, ...]:
    return (Part((0.27, 0.5), mid(0.44), (0.12, 0.5), (0.4, 0.6, 0.1)),
            Part((0.27, 0.48), mid(0.43), (0.5, 0.78), SOFT, clear=0.4, jitter=0.05),
            Part((-0.49, 0.3), mid(0.36), (0.13, 0.32), depth=0.3),
            *axles(0.06, 0.3, -0.25, 0.35), *load)


def two_wheeler(bulk: float, clear: float, ridden: bool) -> tuple[Part, ...]:
    top = 0.6 if ridden else 0.85
    rider = (Part((-0.2, 0.08), mid(0.34), (0.5, 0.88), SOFT, lean=0.3),
             Part((-0.06, 0.07), mid(0.16), (0.85, 1), BALL),
             Part((-0.06, 0.12), mid(0.32), (0.15, 0.55), SOFT, clear=0.2, lean=0.4))
    return (Part((-0.5, -0.13), mid(bulk / 3), (0, top * 0.7), WHEEL, clear),
            Part((0.13, 0.5), mid(bulk / 3), (0, top * 0.7), WHEEL, clear),
            Part((-0.4, 0.3), mid(bulk), (top * 0.3, top * 0.9), SOFT, clear),
            Part((0.17, 0.28), mid(0.42), (top * 0.8, top * 1.15), SOFT, 0.4),
            Part((-0.5, -0.28), mid(0.28), (top * 0.8, top * 1.1), SOFT, chance=0.3),
            *(rider if ridden else ()))


SHAPES: dict[str, Shape] = {
    "ego": Shape(
        None,
        (4.0, 1.7, 1.5),
        (4.2, 1.8, 1.56),
        (
            Part(z=(0.12, 0.72), rounding=BODY, jitter=0.06),
            Part((-0.42, 0.04), mid(0.35), (0.6, 0.99), BODY, jitter=0.01),
        ),
        footprint=1.5,
    ),
    "saloon": Shape("car", (4.2, 1.75, 1.4), (5.1, 2.05, 1.68), car((-0.43, 0.3), (-0.24, 0.08), 0.64)),
    "hatchback": Shape("car", (3.2, 1.55, 1.4), (5.1, 2.15, 1.95), car((-0.54, 0.32), (-0.42, 0.08), 0.62)),
    "minivan": Shape(
        "car",
        (4.3, 1.8, 1.75),
        (5.3, 2.1, 2.05),
        (*car((-0.55, 0.45), (-0.46, 0.22), 0.58), Part((-0.49, 0.15), mid(0.44), (0.5, 0.96), SOFT, 0.35)),
    ),
    "van": Shape(
        "car",
        (4.2, 1.7, 1.8),
        (5.2, 2.05, 2.15),
        (
            Part(ALL, mid(0.47), (0.15, 0.56), (0.4, 0.45, 0.1)),
            Part((0.1, 0.42), mid(0.44), (0.5, 0.96), SOFT, 0.6),
            Part((-0.49, 0.2), mid(0.45), (0.5, 0.98), (0.3, 0.5, 0.3), 0.1),
            *axles(0.07, 0.33, -0.28, 0.3),
        ),
    ),
    "pickup": Shape(
        "truck",
        (4.9, 1.85, 1.8),
        (6.3, 2.3, 2.2),
        (*car((-0.17, 0.3), (-0.1, 0.15), 0.6), Part((-0.5, -0.1), mid(0.46), (0.28, 0.66))),
    ),
    "box_truck": Shape("truck", (5.0, 1.9, 2.3), (11.0, 2.95, 3.9), lorry(Part((-0.5, 0.25), mid(0.48), (0.28, 1)))),
    "flatbed": Shape(
        "truck",
        (4.5, 1.8, 2.0),
        (11.0, 2.95, 3.7),
        lorry(
            Part((-0.5, 0.25), mid(0.48), (0.26, 0.46), jitter=0.04),
            Part((-0.45, 0.22), mid(0.42), (0.4, 0.75), depth=0.6, chance=0.7, jitter=0.08),
            Part((-0.5, 0.25), mid(0.48), (0.92, 1), chance=0.6),
            Part((-0.5, -0.48), mid(0.46), (0.25, 0.8), chance=0.6, jitter=0.01),
            Part((0.22, 0.25), mid(0.47), (0.3, 0.95), clear=0.2, jitter=0.01),
        ),
    ),
    "digger": Shape(
        "construction_vehicle",
        (4.5, 2.1, 2.4),
        (8.5, 3.2, 3.8),
        (
            Part((-0.48, 0.15), z=(0, 0.28), rounding=(0.8, 0, 0.6)),
            Part((-0.5, 0.05), mid(0.45), (0.3, 0.6), SOFT, jitter=0.05),
            Part((-0.18, 0.1), (-0.05, 0.42), (0.5, 0.9), clear=0.5, jitter=0.05),
            Part((0.1, 0.2), mid(0.1), (0.4, 1), lean=0.9),
            Part((0.36, 0.43), mid(0.08), (0.15, 1), lean=0.4),
            Part((0.33, 0.5), mid(0.28), (0, 0.25), SOFT, jitter=0.05),
        ),
    ),
    "bus": Shape(
        "bus",
        (8.0, 2.5, 3.0),
        (13.0, 3.05, 4.3),
        (
            Part(ALL, mid(0.46), (0.09, 0.42), (0.6, 0.45, 0), jitter=0.01),
            Part(mid(0.49), mid(0.45), (0.4, 0.8), (0.6, 0.45, 0), clear=0.55, jitter=0.01),
            Part(mid(0.49), mid(0.45), (0.78, 0.98), (0.6, 0.45, 0.1), jitter=0.01),
            Part(mid(0.46), mid(0.4), (0.4, 0.8), depth=2.0),
            Part((-0.5, -0.47), mid(0.44), (0.3, 0.9), chance=0.6, jitter=0.005),
            *axles(0.045, 0.3, -0.24, 0.3),
        ),
    ),
    "trailer": Shape(
        "trailer",
        (8.0, 2.5, 3.4),
        (14.5, 3.0, 4.2),
        (
            Part(ALL, mid(0.47), (0.3, 1), jitter=0.01),
            Part((0.26, 0.28), mid(0.3), (0, 0.3), clear=0.6, jitter=0.003),
            *axles(0.042, 0.27, -0.38, -0.27),
        ),
    ),
    "barrier": Shape(
        "barrier",
        (0.45, 1.5, 0.8),
        (0.8, 2.8, 1.2),
        (
            Part(mid(0.4), mid(0.49), (-0.3, 0.4), WHEEL),
            Part(mid(0.16), mid(0.48), (0.1, 0.95), clear=0.04, jitter=0.03),
        ),
    ),
    "rail_barrier": Shape(
        "barrier",
        (0.35, 1.6, 0.9),
        (0.7, 2.8, 1.25),
        (
            Part(mid(0.08), mid(0.48), (0.2, 0.97), clear=0.45),
            Part(mid(0.45), (-0.46, -0.42), (0, 0.12)),
            Part(mid(0.45), (0.42, 0.46), (0, 0.12)),
        ),
    ),
    "motorcycle": Shape("motorcycle", (1.8, 0.65, 1.1), (2.4, 0.95, 1.45), two_wheeler(0.28, 0.05, False)),
    "biker": Shape("motorcycle", (1.8, 0.7, 1.5), (2.4, 1.0, 1.8), two_wheeler(0.28, 0.05, True)),
    "bicycle": Shape("bicycle", (1.5, 0.45, 0.95), (1.9, 0.7, 1.25), two_wheeler(0.08, 0.6, False)),
    "cyclist": Shape("bicycle", (1.6, 0.55, 1.55), (1.95, 0.8, 1.9), two_wheeler(0.08, 0.6, True)),
    "pedestrian": Shape(
        "pedestrian",
        (0.55, 0.55, 1.4),
        (1.0, 0.92, 1.98),
        (
            Part(mid(0.16), mid(0.25), (0.44, 0.85), (0.9, 0.8, 0.3), lean=0.15, jitter=0.03),
            Part(mid(0.13), mid(0.12), (0.84, 0.98), BALL, jitter=0.01),
            Part((-0.2, 0.02), (-0.24, -0.02), (0, 0.5), POST, lean=0.35),
            Part((-0.02, 0.2), (0.02, 0.24), (0, 0.5), POST, lean=0.35),
            Part(mid(0.07), (-0.36, -0.23), (0.44, 0.8), POST, lean=0.4),
            Part(mid(0.07), (0.23, 0.36), (0.44, 0.8), POST, lean=0.4),
            Part((-0.42, -0.12), mid(0.22), (0.5, 0.78), SOFT, chance=0.3, jitter=0.05),
            Part(mid(0.6), mid(0.6), (1.02, 1.16), BALL, chance=0.07),
        ),
    ),  # a bag, an umbrella
    "cone": Shape(
        "traffic_cone",
        (0.3, 0.3, 0.6),
        (0.52, 0.52, 1.1),
        (
            Part(mid(0.45), mid(0.45), (0, 0.07)),
            Part(mid(0.34), mid(0.34), (0, 0.36), POST),
            Part(mid(0.24), mid(0.24), (0.3, 0.68), POST),
            Part(mid(0.13), mid(0.13), (0.6, 0.97), POST),
        ),
    ),
    "building": Shape(
        None,
        (6, 5, 3.5),
        (35, 16, 16),
        (
            Part(mid(0.45), mid(0.45), clear=0.05),
            Part(z=(0.35, 1), chance=0.5),
            *(Part((x - 0.03, x + 0.03), chance=0.5) for x in (-0.45, -0.22, 0, 0.22, 0.45)),
            Part(mid(0.2), mid(0.55), (0, 0.5), chance=0.4, jitter=0.15),
        ),
    ),
    "wall": Shape(None, (4, 0.15, 0.4), (28, 0.5, 3.2), (Part(z=(-0.3, 1)),)),
    "fence": Shape(None, (4, 0.08, 1.0), (25, 0.15, 2.6), (Part(clear=0.65), Part(z=(0.92, 1)))),
    "guard_rail": Shape(None, (4, 0.1, 0.6), (25, 0.25, 0.95), (Part(z=(0.55, 1)), Part(clear=0.9))),
    "island": Shape(None, (3, 0.3, 0.1), (25, 1.5, 0.3), (Part(z=(-1, 1)),)),
    "pole": Shape(None, (0.08, 0.08, 2.5), (0.4, 0.4, 9), (Part(rounding=POST, lean=0.03),)),
    "column": Shape(None, (0.4, 0.4, 3), (2.0, 2.0, 9), (Part(rounding=(0.7, 0.7, 0), lean=0.3),)),
    "sign": Shape(
        None,
        (0.3, 0.5, 1.8),
        (0.4, 1.3, 3.6),
        (Part(mid(0.12), mid(0.05), rounding=POST), Part(mid(0.08), ALL, (0.7, 1), jitter=0.05)),
    ),
    "bollard": Shape(None, (0.08, 0.08, 0.6), (0.28, 0.28, 1.3), (Part(rounding=POST),)),
    "cabinet": Shape(None, (0.45, 0.4, 0.5), (2.2, 1.1, 1.9), (Part(rounding=(0.5, 0.5, 0)),)),
    "shelter": Shape(
        None,
        (3, 1.5, 2.3),
        (10, 3.5, 3.4),
        (
            Part(z=(0.93, 1)),
            Part(y=(0.45, 0.5), clear=0.5, chance=0.6),
            *(Part((x - 0.015, x + 0.015), mid(0.05), jitter=0.003) for x in (-0.45, 0, 0.45)),
            Part(mid(0.3), (0.1, 0.35), (0.12, 0.2), chance=0.6),
        ),
    ),
    "junk": Shape(
        None,
        (0.6, 0.6, 0.4),
        (5, 3, 2.6),
        tuple(
            Part(mid(0.25), mid(0.25), (0, 0.6), r, depth=d, lean=0.4, chance=0.6, jitter=0.22)
            for r in (BOX, BALL, POST)
            for d in (0, 0.3)
        ),
    ),
    "tree": Shape(
        None,
        (2, 2, 3.2),
        (10, 10, 12),
        (
            Part(mid(0.025), mid(0.025), (0, 0.6), POST, lean=0.12, jitter=0.006),
            *(Part(mid(0.02), mid(0.02), (0.2, 0.6), POST, lean=0.6, chance=0.4, jitter=0.012),) * 2,
            *(Part(mid(0.36), mid(0.36), (0.38, 0.95), BALL, depth=1.5, jitter=0.13),) * 3,
        ),
        footprint=0.1,
    ),
    "bush": Shape(
        None,
        (0.6, 0.6, 0.4),
        (5, 3.5, 2.8),
        (*(Part(mid(0.38), mid(0.38), (-0.4, 0.85), BALL, depth=0.25, jitter=0.14),) * 4,),
    ),
    "shrub": Shape(
        None,
        (0.5, 0.4, 0.5),
        (2.6, 1.6, 2.0),
        (*(Part(mid(0.3), mid(0.3), (0, 0.85), BALL, depth=0.9, chance=0.8, jitter=0.15),) * 3,),
    ),
    "frame": Shape(
        None,
        (0.5, 0.3, 0.7),
        (2.5, 1.2, 2.0),
        (
            *(Part((x - 0.03, x + 0.03), mid(0.05), rounding=POST, lean=0.4, chance=0.8) for x in (-0.4, 0, 0.4)),
            Part(ALL, mid(0.1), (0.8, 0.95), clear=0.3, chance=0.6, jitter=0.08),
        ),
    ),
    "hedge": Shape(
        None,
        (2.5, 0.6, 0.4),
        (16, 2.8, 2.0),
        (
            Part(z=(-0.2, 0.85), rounding=(0.3, 0.6, 0.5), depth=0.18),
            *(
                Part((x - 0.12, x + 0.12), z=(-0.2, 1), rounding=BALL, depth=0.3, chance=0.6, jitter=0.08)
                for x in (-0.38, -0.13, 0.13, 0.38)
            ),
        ),
    ),
    "weeds": Shape(None, (1, 0.6, 0.15), (14, 6, 0.9), (Part(z=(-0.5, 1), rounding=SOFT, depth=0.8),), footprint=0.5),
    "planter": Shape(
        None,
        (1, 0.6, 0.6),
        (12, 3, 2),
        (Part(z=(-0.2, 0.4), jitter=0.08), Part(z=(0.2, 1), rounding=SOFT, depth=0.3, chance=0.7, jitter=0.08)),
    ),
    "bridge": Shape(None, (4, 25, 5.5), (14, 60, 8), (Part(z=(0.8, 1)),), footprint=0.0),
}
