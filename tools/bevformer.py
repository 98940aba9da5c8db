"""Exports BEVFormer the way deployed models are, with expected values.

    python bevformer.py export --size tiny --seed 0 [--frame DIR] --out DIR [--standard-ops]

writes model.onnx, test_data_set_0 (first frame of a scene) and test_data_set_1 (the frame
after it). The weights are untrained: the outputs check numerics and speed, and detect nothing.

Without `--frame` a synthetic one is written to frame/, and nothing derives from licensed data:
use that for files that get committed.
"""

from __future__ import annotations

import argparse
import copy
import json
import math
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from numpy.random import RandomState
from PIL import Image
from torch import Tensor, nn

import bevfusion_model
from bevformer_model import CAMERAS, CONFIGS, PIXEL_MEAN, PIXEL_STD, Config, ConvNorm, Inputs, build
from bevformer_ops import (
    Plugin,
)

OUTPUT_NAMES = ("bev_embed", "outputs_classes", "outputs_coords")

# The angle of the 31-480-481 right triangle. Turning by it about a whole-numbered
# centre keeps every source position 1/962 pixel or more from a rounding tie, so
# nearest-neighbour rotation picks the same cells at float32 and at float64.
TURN_DEGREES = math.degrees(math.atan2(31, 480))


# Inputs.


def write_synthetic_frame(folder: Path, seed: int) -> None:
    """A made-up camera rig and its pictures, which are coarse mosaics so that the files stay small."""
    scene = bevfusion_model.synthetic_scene(bevfusion_model.configure("micro", "nvidia"), seed)
    size, yaw = (1600, 900), 1.1
    cos, sin = math.cos(yaw), math.sin(yaw)
    lidar2ego = np.array([[0, 1, 0, 0.9], [-1, 0, 0, 0], [0, 0, 1, 1.8], [0, 0, 0, 1]])
    folder.mkdir(parents=True, exist_ok=True)
    cameras = []
    for name, pixels, lens, pose in zip(CAMERAS, scene.images, scene.intrinsics, scene.camera2lidar):
        Image.fromarray(pixels.numpy()).resize(size, Image.Resampling.NEAREST).save(folder / f"{name}.png")
        scale, camera2lidar = size[0] / pixels.shape[1], pose.double().numpy()
        cameras.append({
            "name": name,
            "image": f"{name}.png",
            "timestamp": 0.0,
            "cam2img": (np.diag([scale, scale, 1]) @ lens[:3, :3].numpy()).tolist(),
            "cam2ego": (lidar2ego @ camera2lidar).tolist(),
            "lidar2cam": np.linalg.inv(camera2lidar).tolist(),
        })  # fmt: skip
    frame = {
        "timestamp": 0.0,
        "ego2global": [[cos, -sin, 0, 120.0], [sin, cos, 0, -45.0], [0, 0, 1, 0], [0, 0, 0, 1]],
        "lidar": {"lidar2ego": lidar2ego.tolist()},
        "cameras": cameras,
    }
    (folder / "frame.json").write_text(json.dumps(frame) + "\n")


def _prepare_image(path: Path, config: Config) -> Tensor:
    with Image.open(path) as file:
        pixels = torch.from_numpy(np.asarray(file.convert("RGB"), dtype=np.float32))
    pixels = pixels - torch.tensor(PIXEL_MEAN)
    pixels = pixels.flip(-1) if config.caffe else pixels / torch.tensor(PIXEL_STD)
    height, width = (int(side * config.image_scale) for side in pixels.shape[:2])
    resized = F.interpolate(pixels.permute(2, 0, 1)[None], (height, width), mode="bilinear")[0]
    return F.pad(resized, (0, -width % 32, 0, -height % 32))


def _lidar_to_image(camera: dict, scale: float) -> np.ndarray:
    lens = np.eye(4)
    lens[:3, :3] = camera["cam2img"]
    lens[:2] *= scale
    return lens @ np.array(camera["lidar2cam"])


def _can_bus(yaw: float, step: tuple[float, float, float], turn_degrees: float) -> Tensor:
    """The frame has no bus recording: a level vehicle at 9 m/s stands in for one."""
    orientation = (math.cos(yaw / 2),) * 4  # the training pipeline repeats the quaternion's w
    acceleration, rates, velocity = (0.3, 0.2, 9.8), (0.01, -0.02, 0.1), (9.0, 0.0, 0.0)
    return torch.tensor([*step, *orientation, *acceleration, *rates, *velocity, yaw, turn_degrees])


def example_inputs(size: str, frame_dir: str | Path) -> Inputs:
    """The first frame of a scene. prev_bev is noise, which use_prev_bev = 0 must cancel."""
    config, folder = CONFIGS[size], Path(frame_dir)
    frame = json.loads((folder / "frame.json").read_text())
    by_name = {camera["name"]: camera for camera in frame["cameras"]}
    cameras = [by_name[name] for name in CAMERAS]
    pose = frame["ego2global"]
    noise = RandomState(0).standard_normal((math.prod(config.bev), 1, config.dim))
    matrices = np.stack([_lidar_to_image(camera, config.image_scale) for camera in cameras])
    return Inputs(
        image=torch.stack([_prepare_image(folder / c["image"], config) for c in cameras])[None],
        prev_bev=torch.from_numpy(noise).float(),
        use_prev_bev=torch.zeros(1),
        can_bus=_can_bus(math.atan2(pose[1][0], pose[0][0]) % math.tau, (0.0, 0.0, 0.0), 0.0),
        lidar2img=torch.from_numpy(matrices).float()[None],
    )


def next_inputs(first: Inputs, bev_embed: Tensor) -> Inputs:
    """A made-up next frame: 4.5 m on, turned left, the pictures rolled sideways."""
    yaw, turn = float(first.can_bus[16]), math.radians(TURN_DEGREES)
    step = (4.5 * math.cos(yaw + turn / 2), 4.5 * math.sin(yaw + turn / 2), 0.0)
    return first._replace(
        image=first.image.roll(first.image.shape[-1] // 20, -1),
        prev_bev=bev_embed,
        use_prev_bev=torch.ones_like(first.use_prev_bev),
        can_bus=_can_bus((yaw + turn) % math.tau, step, TURN_DEGREES).to(first.can_bus),
    )


# Export.


def export_model(model: nn.Module, inputs: Inputs, path: Path, standard_ops: bool = False) -> None:
    """Writes the plugin graph (opset 13), or a graph of standard operators only (opset 17)."""
    model = copy.deepcopy(model)
    for module in list(model.modules()):
        if isinstance(module, ConvNorm):
            module.fold()  # torch 1.12 does so unasked; later ones only with constant folding
        elif isinstance(module, Plugin):
            module.standard = standard_ops
    kinds = torch.onnx.OperatorExportTypes
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the tracer reports every size that it freezes
        torch.onnx.export(
            model,
            tuple(inputs),
            str(path),
            dynamo=False,
            input_names=list(Inputs._fields),
            output_names=list(OUTPUT_NAMES),
            opset_version=17 if standard_ops else 13,
            do_constant_folding=standard_ops,
            keep_initializers_as_inputs=not standard_ops,
            operator_export_type=kinds.ONNX if standard_ops else kinds.ONNX_FALLTHROUGH,
        )


def _write_test_set(folder: Path, inputs: Inputs, outputs: tuple[Tensor, ...]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    groups = (("input", Inputs._fields, inputs), ("output", OUTPUT_NAMES, outputs))
    for prefix, names, tensors in groups:
        for index, (name, tensor) in enumerate(zip(names, tensors)):
            proto = onnx.numpy_helper.from_array(tensor.numpy(), name)
            onnx.save_tensor(proto, str(folder / f"{prefix}_{index}.pb"))


def export(size: str, seed: int, frame_dir: Path, out: Path, standard_ops: bool = False) -> None:
    model, first = build(size, seed), example_inputs(size, frame_dir)
    outputs = model(*first)
    _write_test_set(out / "test_data_set_0", first, outputs)
    second = next_inputs(first, outputs[0])
    _write_test_set(out / "test_data_set_1", second, model(*second))
    export_model(model, second, out / "model.onnx", standard_ops)


def main() -> None:
    parser = argparse.ArgumentParser(description="BEVFormer reference models")
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser("export", help="write model.onnx and two test data sets")
    command.add_argument("--size", choices=list(CONFIGS), required=True)
    command.add_argument("--seed", type=int, default=0)
    command.add_argument("--frame", type=Path, help="folder that holds frame.json; synthetic if left out")
    command.add_argument("--out", type=Path, required=True)
    command.add_argument("--standard-ops", action="store_true", help="no custom nodes")
    args = parser.parse_args()
    if args.frame is None:
        args.frame = args.out / "frame"
        write_synthetic_frame(args.frame, args.seed)
    if not (args.frame / "frame.json").is_file():
        parser.error(f"no frame.json in {args.frame}")
    export(args.size, args.seed, args.frame, args.out, args.standard_ops)


if __name__ == "__main__":
    main()
