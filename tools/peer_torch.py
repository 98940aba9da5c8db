"""Times the reference networks in PyTorch, as fast as it will go. Prints a JSON line per stage.

    python peer_torch.py --data DIR --device cuda [--compile] WORKLOAD...

A workload is bevformer-tiny, -small, -base or -plugins, or bevfusion-nvidia or -autoware.
The workload card-peak describes the GPU, with its rate on a large float16 product.
On CUDA: float16, channels last, cuDNN autotuning and graph replay, with inputs already on the device.
`--compile` adds torch.compile. On the CPU: float32. BEVFusion runs on the ten-sweep cloud.
"""

from __future__ import annotations

import argparse
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

import bevformer
import bevformer_model
import bevformer_ops
import bevfusion_model

Run = Callable[[], object]


def median_ms(run: Run, device: str) -> float:
    warm_up, repeats = (5, 30) if device == "cuda" else (1, 3)
    times = []
    for _ in range(warm_up + repeats):
        start = time.perf_counter()
        run()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return round(statistics.median(times[warm_up:]), 3)


def replayed(run: Run) -> Run:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return graph.replay


def time_dense(module: nn.Module, inputs: tuple[Tensor, ...], device: str, compiled: bool) -> dict[str, float]:
    def call(network: Callable[..., object]) -> Run:
        def run() -> object:
            with torch.autocast(device, torch.float16, enabled=device == "cuda"):
                return network(*inputs)

        return run

    result = {"eager_ms": median_ms(call(module), device)}
    if device == "cuda":
        result["graph_ms"] = median_ms(replayed(call(module)), device)
        if compiled:
            result["compiled_graph_ms"] = median_ms(replayed(call(torch.compile(module, dynamic=False))), device)
    return result


def time_sparse(encoder: nn.Module, inputs: tuple[Tensor, ...], device: str) -> dict[str, float]:
    result = {}
    for algorithm in ("scatter", "table"):
        encoder.algorithm = algorithm
        result[f"{algorithm}_ms"] = median_ms(lambda: encoder(*inputs), device)
    return result


def channels_last(model: nn.Module) -> nn.Module:
    for module in model.modules():
        if isinstance(module, (nn.Conv2d, nn.ConvTranspose2d)):
            module.to(memory_format=torch.channels_last)
    return model


def time_plugins(device: str) -> None:
    """The three operators alone, in float32, at BEVFormer-small's sizes."""

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, device=device)

    value, anchors = normal(6, 920, 8, 32), normal(6, 22500, 1, 8).sigmoid()
    offsets, logits = 2 * normal(6, 22500, 8, 16), normal(6, 22500, 8, 8)
    conv = normal(6, 256, 46, 80), normal(6, 18, 46, 80), normal(6, 9, 46, 80).sigmoid(), normal(256, 256, 3, 3)
    turn = normal(256, 150, 150), torch.tensor(3.7, device=device), torch.tensor([100.0, 100.0], device=device)
    runs: dict[str, Run] = {
        "deformable attention": lambda: bevformer_ops.deformable_attention(value, [(23, 40)], anchors, offsets, logits),
        "deformable convolution": lambda: bevformer_ops.deform_conv_by_sampling(*conv),
        "rotate": lambda: bevformer_ops.rotate(*turn),
    }
    for name, run in runs.items():
        print(json.dumps({"stage": name, "eager_ms": median_ms(run, device)}), flush=True)


def time_bevformer(size: str, data: Path, device: str, compiled: bool) -> None:
    if size == "plugins":
        return time_plugins(device)
    model = bevformer_model.build(size)
    for module in list(model.modules()):
        if isinstance(module, bevformer_model.ConvNorm):
            module.fold()
    model = channels_last(model.to(device))
    first = bevformer.example_inputs(size, data / "nuscenes-frame")
    inputs = tuple(value.to(device) for value in bevformer.next_inputs(first, first.prev_bev))
    print(json.dumps({"stage": f"bevformer-{size}", **time_dense(model, inputs, device, compiled)}), flush=True)


def time_bevfusion(dialect: bevfusion_model.Dialect, data: Path, device: str, compiled: bool) -> None:
    model = channels_last(bevfusion_model.build("full", 0, dialect).to(device))
    if device == "cuda":
        model.half()
    cloud = bevfusion_model.load_multisweep(data, model.config)
    for name, stage in model(replace(bevfusion_model.load_scene(data, model.config), points=cloud)).items():
        if device == "cuda" and dialect == "autoware" and name in ("voxel_encoder", "head"):
            continue  # they copy constants from the host, which graph capture forbids
        if name == "sparse_encoder":
            times = time_sparse(stage.module, stage.inputs, device)
        else:
            times = time_dense(stage.module, stage.inputs, device, compiled)
        print(json.dumps({"stage": f"bevfusion-{dialect}/{name}", **times}), flush=True)


def describe_card() -> None:
    side = 8192
    matrix = torch.randn(side, side, device="cuda", dtype=torch.float16)
    tflops = 2 * side**3 / median_ms(lambda: matrix @ matrix.T, "cuda") / 1e9
    print(json.dumps({"name": torch.cuda.get_device_name(), "torch": torch.__version__, "tflops": tflops}), flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="+")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--compile", action="store_true")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    for workload in args.workloads:
        if workload == "card-peak":
            describe_card()
            continue
        family, variant = workload.split("-")
        timer = {"bevformer": time_bevformer, "bevfusion": time_bevfusion}[family]
        timer(variant, args.data, args.device, args.compile)


if __name__ == "__main__":
    main()
