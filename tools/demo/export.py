"""Writes the demo from trained weights: the model folder, a held-out sweep and the expected boxes.

    python -m demo.export --weights weights.pt [--data DIR] --out DIR
"""

import argparse
import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bevfusion import export_autoware
from bevfusion_model import BevFusion, Box, synthetic_scene, voxelize_cloud
from demo.lidar import simulate
from demo.train import CONFIG

FIRST_HELD_OUT_SEED = 1_000_000
SCENE = 193  # the held-out scene that becomes scene.bin, picked for its variety

Truth = dict[str, Any]  # as in the real frame's frame.json: label, box, lidar_points


def load(weights: Path) -> BevFusion:
    model = BevFusion(CONFIG).eval().requires_grad_(False)
    model.load_state_dict(torch.load(weights))
    return model


def detect(model: BevFusion, points: Tensor) -> list[Box]:
    voxels = voxelize_cloud(F.pad(points[:, :3], (0, 2)), CONFIG)
    bev = model.sparse_encoder(model.voxel_encoder(voxels.points, voxels.counts), voxels.indices())
    return model.decode(model.head(model.fuser(bev)))


def held_out(number: int) -> tuple[Tensor, list[Truth]]:
    torch.manual_seed(FIRST_HELD_OUT_SEED + number)
    scans = simulate(1)
    rows = zip(scans.labels[0].tolist(), scans.boxes[0].tolist(), scans.hits[0].tolist())
    return scans.points, [
        {"label": CONFIG.classes[label], "box": [round(v, 3) for v in box], "lidar_points": hits}
        for label, box, hits in rows if label >= 0 and hits
    ]  # fmt: skip


def real_frame(data: Path) -> tuple[Tensor, list[Truth]]:
    folder = data / "nuscenes-frame"
    frame = json.loads((folder / "frame.json").read_text())
    return torch.from_numpy(np.fromfile(folder / frame["lidar"]["points"], "<f4").reshape(-1, 5)), frame["ground_truth"]


def write_json(path: Path, head: dict[str, Any], key: str, rows: list[dict[str, Any]]) -> None:
    """One row a line."""
    lines = ",\n".join(f"  {json.dumps(row)}" for row in rows)
    path.write_text(f'{json.dumps(head)[:-1]},\n "{key}": [\n{lines}\n ]}}\n')


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--data", type=Path, help="the folder that holds nuscenes-frame/")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    model, (points, truth), folder = load(args.weights), held_out(SCENE), args.out / "model"
    folder.mkdir(parents=True, exist_ok=True)

    points.numpy().tofile(args.out / "scene.bin")
    fields = {
        "point_fields": ["x", "y", "z", "intensity", "ring"],
        "box_fields": ["x", "y", "z", "length", "width", "height", "yaw"],
    }
    write_json(args.out / "scene.json", fields, "ground_truth", truth)
    clouds = {"scene": points} | ({"nuscenes-frame": real_frame(args.data)[0]} if args.data else {})
    for name, cloud in clouds.items():
        write_json(args.out / f"{name}.expected.json", {"classes": CONFIG.classes}, "boxes", detect(model, cloud))

    cloud = F.pad(points[:, :3], (0, 2))
    with tempfile.TemporaryDirectory() as scratch:  # the exporter also writes test cases
        export_autoware(model, replace(synthetic_scene(CONFIG, 0), points=cloud), cloud, Path(scratch))
        for name in ("bevfusion_lidar.onnx", "ml_package_bevfusion_lidar.param.yaml"):
            shutil.copy(Path(scratch) / name, folder)
    with (folder / "ml_package_bevfusion_lidar.param.yaml").open("a") as parameters:
        parameters.write("    densification_num_past_frames: 0 # it was trained on single sweeps\n")


if __name__ == "__main__":
    main()
