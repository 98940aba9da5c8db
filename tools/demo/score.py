"""Prints the demo model's precision and recall per class, matching centres within 2 m.

    python -m demo.score --weights weights.pt [--data DIR] --scenes 200
    python -m demo.score --command "bevrt detect --precision bf16" --scenes 200

Objects in range with at least 10 points must be found. A box on any other object of its class,
or on one the annotators marked "ignore", counts neither way.
"""

import argparse
import json
import math
import shlex
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from torch import Tensor

from bevfusion_model import Box
from demo.export import Truth, detect, held_out, load, real_frame
from demo.train import CONFIG

THRESHOLDS = (0.1, 0.3)


def tally(boxes: list[Box], truth: list[Truth]) -> Counter[tuple[str, str]]:
    """Counts by (class, "wanted" | "found" | "false"). Boxes come best first and claim an object each."""
    def wanted(t: Truth) -> bool:
        return t["label"] != "ignore" and t["lidar_points"] >= 10 and max(map(abs, t["box"][:2])) < -CONFIG.low[0]

    counts, free = Counter((t["label"], "wanted") for t in truth if wanted(t)), list(truth)
    for box in boxes:
        name = CONFIG.classes[box["label"]]
        gaps = [
            (math.dist(box["position"][:2], t["box"][:2]), i)
            for i, t in enumerate(free)
            if t["label"] in (name, "ignore")
        ]
        gap, i = min(gaps, default=(math.inf, 0))
        if gap >= 2:
            counts[name, "false"] += 1
        elif wanted(free.pop(i)):
            counts[name, "found"] += 1
    return counts


def report(title: str, frames: list[tuple[list[Box], list[Truth]]]) -> None:
    for threshold in THRESHOLDS:
        print(f"{title}, score above {threshold}")
        counts = sum((tally([b for b in boxes if b["score"] > threshold], truth) for boxes, truth in frames), Counter())
        for name, group in [*((c, [c]) for c in CONFIG.classes), ("all", CONFIG.classes)]:
            wanted, found, false = (sum(counts[c, kind] for c in group) for kind in ("wanted", "found", "false"))
            if wanted or false:
                rates = f"precision {found / max(found + false, 1):.3f}, recall {found / max(wanted, 1):.3f}"
                print(f"  {name:21}{rates} ({found} of {wanted} found, {false} false)")


def detect_with(command: str, clouds: list[Tensor]) -> list[list[Box]]:
    """Runs `bevrt detect`, with any flags, on the clouds."""
    with tempfile.TemporaryDirectory() as folder:
        paths, out = [Path(folder, f"{i}.pcd.bin") for i in range(len(clouds))], Path(folder, "boxes.json")
        for points, path in zip(clouds, paths):
            points.numpy().tofile(path)
        subprocess.run([*shlex.split(command), "--out", out, *paths], check=True, stdout=subprocess.DEVNULL)
        return [
            [box | {"label": CONFIG.classes.index(box["label"]), "position": box["center"]} for box in frame["boxes"]]
            for frame in json.loads(out.read_text())["frames"]
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--weights", type=Path)
    source.add_argument("--command", help="score this call of bevrt detect instead")
    parser.add_argument("--data", type=Path, help="the folder that holds nuscenes-frame/")
    parser.add_argument("--scenes", type=int, default=200)
    args = parser.parse_args()
    model = load(args.weights) if args.weights else None

    def score(title: str, frames: list[tuple[Tensor, list[Truth]]]) -> None:
        clouds = [points for points, _ in frames]
        found = [detect(model, points) for points in clouds] if model else detect_with(args.command, clouds)
        report(title, [(boxes, truth) for boxes, (_, truth) in zip(found, frames, strict=True)])

    if args.data:
        score("Real frame", [real_frame(args.data)])
    score(f"{args.scenes} simulated scenes", [held_out(i) for i in range(args.scenes)])


if __name__ == "__main__":
    main()
