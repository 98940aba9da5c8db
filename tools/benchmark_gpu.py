"""Prints the GPU table of docs/cuda.md: bevrt in fp16 beside PyTorch, on the first GPU.

    python benchmark_gpu.py --data DIR --models DIR [--only WORD...] [--no-peer] [--no-compile] [--built]

It builds bevrt, exports the full-size models that --models lacks, and checks each against its
expected values before timing it. It ends with status 1 if a check or a measurement failed.
"""

from __future__ import annotations

import argparse
import functools
import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from benchmark import (
    TOOLS,
    Result,
    Workload,
    bevformer,
    common_arguments,
    export_missing,
    measure,
    row,
    time_torch,
    workloads,
)

COLUMNS = ("Workload", "bevrt", "Target", "p99 / median", "Floor", "PyTorch", "PyTorch / bevrt", "Matches")


@dataclass(frozen=True)
class Entry:
    workload: Workload
    gflop: float
    target: float | None = None
    frames: str = ""  # for a whole pipeline, where BenchmarkFrames has the frame's data: "host" or "device"


def entries(models: Path, data: Path) -> Iterator[Entry]:
    known = {w.name: w for w in (*workloads(models, data), bevformer("base", 1, models, data))}
    yield Entry(known["BEVFormer-tiny"], 414, 2.6)
    yield Entry(known["BEVFormer-small"], 1954, 8)
    yield Entry(known["BEVFormer-base"], 4256)
    sparse, autoware = known["Sparse encoder, ten sweeps"], known["Autoware lidar, ten sweeps"]
    graphs = [Entry(sparse, 88.1, 1.0)]
    for name, gflop in {"camera.backbone": 263.5, "camera.vtransform": 22.4, "fuser": 176, "head.bbox": 51.8}.items():
        graphs.append(Entry(known[name], gflop))
    yield from graphs
    total, fusion = sum(graph.gflop for graph in graphs), replace(sparse, stages=())
    yield Entry(replace(fusion, name="BEVFusion, ten sweeps, sensor data on the device"), total, 3.0, "device")
    yield Entry(replace(fusion, name="BEVFusion, ten sweeps, from host memory", torch=""), total, 4.5, "host")
    yield Entry(replace(autoware, name="Autoware lidar, ten sweeps, from host memory", torch=""), 225, 2.2, "host")


def write_ten_sweep_frame(data: Path, path: Path) -> None:
    """The real frame's cameras, with the ten-sweep cloud."""
    folder = data / "nuscenes-frame"
    frame = json.loads((folder / "frame.json").read_text())
    for camera in frame["cameras"]:
        camera["image"] = str(folder / camera["image"])
    cloud = data / "lidar" / "nuscenes-multisweep.f16.bin"
    frame["lidar"] |= {"points": str(cloud), "fields": ["x", "y", "z", "intensity", "time_lag"], "dtype": "float16"}
    path.write_text(json.dumps(frame))


@functools.cache
def matches(bevrt: Path, case: Path) -> bool:
    """Holds a model, or a folder of them, to its expected values in float32 and in fp16."""
    verify = [str(bevrt), "verify", str(case), "--device", "cuda", "--precision"]
    statuses = [subprocess.run([*verify, p], stdout=sys.stderr).returncode for p in ("native", "fp16")]
    return not any(statuses)


def time_bevrt(entry: Entry, args: argparse.Namespace) -> Result | None:
    w, options = entry.workload, ("--device", "cuda", "--precision", "fp16", "--json", "--warmup", 10)
    if not entry.frames:
        results = measure(args.bevrt, "bench", w.model, "--inputs", w.inputs, "--runs", args.runs, *options)
        return results[0] if results else None
    command = [args.models_test, "-test.run=-", f"-test.bench=Frames/{entry.frames}", f"-test.benchtime={args.runs}x"]
    done = subprocess.run([*command, f"-folder={w.model.parent}", f"-frame={args.frame}"], capture_output=True)
    print(output := (done.stdout + done.stderr).decode(), file=sys.stderr)
    words = output.split()
    metrics = {unit.replace("-", "_"): float(value) for value, unit in zip(words, words[1:]) if unit.endswith("-ms")}
    return metrics if metrics and not done.returncode else None


def figure(value: float | None) -> str:
    return "" if value is None else f"{value:.3g}"


def report(entry: Entry, peak: float | None, args: argparse.Namespace) -> bool:
    w = entry.workload
    right = matches(args.bevrt, w.model.parent if entry.frames or w.model.stem == "model" else w.model)
    own, peer = time_bevrt(entry, args), None
    if w.torch and not args.no_peer:
        peer = time_torch(w, args.data, "--device", "cuda", *[] if args.no_compile else ["--compile"])
    ours, theirs = (result["median_ms"] if result else None for result in (own, peer))
    spread = own["p99_ms"] / own["median_ms"] if own else None
    floor, ratio = entry.gflop / peak if peak else None, theirs / ours if ours and theirs else None
    row(w.name, *map(figure, (ours, entry.target, spread, floor, theirs, ratio)), "yes" if right else "NO")
    return right and own is not None and (peer is not None or not w.torch or args.no_peer)


def main() -> None:
    parser = common_arguments(__doc__)
    parser.add_argument("--runs", type=int, default=1000, help="timed runs or frames of each workload")
    parser.add_argument("--no-peer", action="store_true", help="leave PyTorch's times out")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile: quicker, but a weaker peer")
    parser.add_argument("--built", action="store_true", help="use the bevrt and models.test in --models as they are")
    args = parser.parse_args()
    data, models = args.data, args.models = args.data.resolve(), args.models.resolve()
    args.bevrt, args.models_test, args.frame = models / "bevrt", models / "models.test", models / "ten-sweeps.json"
    if not args.built:
        subprocess.run(["go", "build", "-o", args.bevrt, "./cmd/bevrt"], cwd=TOOLS.parent, check=True)
        subprocess.run(["go", "test", "-c", "-o", args.models_test, "./models"], cwd=TOOLS.parent, check=True)

    chosen = [e for e in entries(models, data) if any(word in e.workload.name for word in args.only)]
    export_missing({(folder := e.workload.model.parent): e.workload.exports[folder] for e in chosen})
    write_ten_sweep_frame(data, args.frame)
    cards = measure(sys.executable, TOOLS / "peer_torch.py", "--data", data, "--device", "cuda", "card-peak")
    for card in cards:
        print("{name}, PyTorch {torch}. Floors are at its {tflops:.0f} TFLOP/s. Times are in ms.\n".format(**card))
    row(*COLUMNS)
    row(*["---"] * len(COLUMNS))
    complete = [report(entry, cards[0]["tflops"] if cards else None, args) for entry in chosen]
    sys.exit(not (cards and all(complete)))


if __name__ == "__main__":
    main()
