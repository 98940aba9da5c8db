"""Reruns the CPU tables of docs/performance.md: bevrt and its peers, side by side.

    python benchmark.py --data DIR --models DIR [--only WORD...] [--peers WORD...] [--rounds N] [--avx2]

It builds bevrt, exports the full-size models that --models lacks, and prints Markdown. The
folders under MODELS/zoo, from zoo.py, are timed too. Rows that start with "int8" are Q/DQ files
from ONNX Runtime's quantiser, which it makes under MODELS/int8. Each runtime gets a process of its own.
On a shared host, give --rounds: the runtimes then take turns, and each keeps its best median.
"""

from __future__ import annotations

import argparse
import functools
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

TOOLS = Path(__file__).resolve().parent
COLUMNS = ("bevrt", "onnxruntime", "openvino f32", "pytorch", "bevrt bf16", "openvino bf16")
FLOAT32_PEERS = COLUMNS[1:4]
Result = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    name: str
    model: Path
    inputs: Path
    standard: Path | None  # the same network in standard operators
    torch: str = ""  # a workload of peer_torch.py
    stages: tuple[str, ...] = ()  # its stages that add up to the model; none means all
    runs: int = 7
    exports: dict[Path, list[object]] = field(default_factory=dict)
    columns: tuple[str, ...] = COLUMNS


def bevformer(size: str, runs: int, models: Path, data: Path) -> Workload:
    own, standard = models / f"former-{size}", models / f"former-{size}-std"
    export: list[object] = ["bevformer.py", "export", "--size", size, "--frame", data / "nuscenes-frame"]
    return Workload(
        f"BEVFormer-{size}", own / "model.onnx", own / "test_data_set_1", standard / "model.onnx",
        f"bevformer-{size}", runs=runs, exports={own: export, standard: [*export, "--standard-ops"]},
    )  # fmt: skip


def workloads(models: Path, data: Path) -> Iterator[Workload]:
    for size, runs in (("micro", 101), ("tiny", 7), ("small", 3)):
        yield bevformer(size, runs, models, data)

    def bevfusion(name: str, dialect: str, file: str, stages: tuple[str, ...], sparse: bool) -> Workload:
        folder = models / f"{dialect}-full"
        model, inputs = folder / f"{file}.onnx", folder / file / f"test_data_set_{int(sparse)}"
        export = ["bevfusion.py", "export", "--dialect", dialect, "--size", "full", "--data", data]
        return Workload(
            name, model, inputs, None if sparse else model, f"bevfusion-{dialect}", stages, 7, {folder: export}
        )

    for file in ("camera.backbone", "camera.vtransform", "fuser", "head.bbox"):
        yield bevfusion(file, "nvidia", file, (file.removesuffix(".bbox").replace(".", "_"),), False)
    yield bevfusion("Sparse encoder, ten sweeps", "nvidia", "lidar.backbone.xyz", ("sparse_encoder",), True)
    yield bevfusion("Autoware lidar, ten sweeps", "autoware", "bevfusion_lidar", (), True)
    for model in sorted(models.glob("zoo/*/model.onnx")):
        yield Workload(f"zoo/{model.parent.name}", model, model.parent / "test_data_set_0", model, runs=15)


QUANTISED = ("camera.backbone", "fuser", "head.bbox", "zoo/resnet50", "zoo/mobilenet-v2")
QUANTISER_FLAGS = {"int8 per tensor": (), "uint8 per channel": ("--unsigned", "--per-channel")}


def quantised(w: Workload, models: Path) -> Iterator[Workload]:
    for kind, flags in QUANTISER_FLAGS.items() if w.name in QUANTISED else ():
        file = models / "int8" / f"{Path(w.name).name}.{kind.replace(' ', '-')}.onnx"
        exports = w.exports | {file: ["quantize.py", w.model, w.inputs, *flags]}
        yield Workload(f"int8 {w.name}: {kind}", file, w.inputs, file, runs=15, exports=exports, columns=COLUMNS[:3])


@functools.cache
def measure(*command: object) -> list[Result]:
    """Runs a command that prints JSON objects, and adds its peak memory to each."""
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, text=True)
    assert process.stdout
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        return []  # its own message is on standard error, and its cell stays empty
    lines = output.replace("\n", "").replace("}{", "}\n{").splitlines()
    return [json.loads(line) | {"peak_mb": usage.ru_maxrss / 1024} for line in lines]


def time_torch(w: Workload, data: Path, *options: str) -> Result | None:
    """Adds up the workload's stages, each in its fastest mode."""
    stages = measure(sys.executable, TOOLS / "peer_torch.py", "--data", data, *options, w.torch)
    wanted = [s for s in stages if not w.stages or s["stage"].split("/")[-1] in w.stages]
    best = [min(ms for key, ms in stage.items() if key.endswith("_ms")) for stage in wanted]
    return {"median_ms": sum(best)} if best else None


def time_column(column: str, w: Workload, args: argparse.Namespace) -> Result | None:
    shared = ("--threads", args.threads, "--runs", w.runs)
    results: list[Result] = []
    if column.startswith("bevrt"):
        precision = "bf16" if column.endswith("bf16") else "native"
        bench = (args.bevrt, "bench", w.model, "--inputs", w.inputs, "--json", "--precision", precision)
        results = measure(*bench, *shared)
    elif column != "pytorch" and w.standard:
        results = measure(sys.executable, TOOLS / "peer_cpu.py", w.standard, w.inputs, "--peer", column, *shared)
    elif column == "pytorch" and w.torch:
        return time_torch(w, args.data)
    return results[0] if results else None


def time_in_turns(columns: list[str], w: Workload, args: argparse.Namespace) -> dict[str, Result | None]:
    results: dict[str, list[Result]] = {column: [] for column in COLUMNS}
    for turn in range(args.rounds):
        if turn:
            measure.cache_clear()
        for column in columns:
            if result := time_column(column, w, args):
                results[column].append(result)
    return {column: min(found, key=lambda r: r["median_ms"], default=None) for column, found in results.items()}


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def figure(result: Result | None, key: str) -> str:
    return "" if result is None else f"{result[key]:.{(result[key] < 100) + (result[key] < 10)}f}"


def export_missing(exports: dict[Path, list[object]]) -> None:
    for folder, (program, *words) in exports.items():
        if not folder.exists():
            subprocess.run([sys.executable, TOOLS / str(program), *map(str, words), "--out", folder], check=True)


def common_arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="holds nuscenes-frame/ and lidar/")
    parser.add_argument("--models", type=Path, required=True, help="keeps the exports, outside the project")
    parser.add_argument("--only", nargs="+", default=[""], help="words in the names of the workloads to time")
    return parser


def main() -> None:
    parser = common_arguments(__doc__)
    parser.add_argument("--peers", nargs="+", default=[""], help="words in the names of the columns to time")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=1, help="turns that each runtime gets")
    parser.add_argument("--avx2", action="store_true", help="hold bevrt and OpenVINO to AVX2")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    if args.avx2:
        os.environ |= {"BEVRT_ISA": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    args.bevrt = args.models.resolve() / "bevrt"
    subprocess.run(["go", "build", "-o", args.bevrt, "./cmd/bevrt"], cwd=TOOLS.parent, check=True)

    plain = list(workloads(args.models, args.data))
    every = plain + [q for w in plain for q in quantised(w, args.models)]
    chosen = [w for w in every if any(word in w.name for word in args.only)]
    export_missing({k: v for w in chosen for k, v in w.exports.items()})

    row("Workload", *COLUMNS, "Fastest peer / bevrt, without bf16", "Load, ms: bevrt, onnxruntime", "Peak MB: the same")
    row(*["---"] * (len(COLUMNS) + 4))
    for w in chosen:
        wanted = [column for column in w.columns if column == "bevrt" or any(word in column for word in args.peers)]
        times = time_in_turns(wanted, w, args)
        own, peers = times["bevrt"], [t["median_ms"] for column in FLOAT32_PEERS if (t := times[column])]
        ratio = f"{min(peers) / own['median_ms']:.2f}" if own and peers else ""
        costs = [", ".join(figure(times[column], key) for column in COLUMNS[:2]) for key in ("load_ms", "peak_mb")]
        row(w.name, *(figure(t, "median_ms") for t in times.values()), ratio, *costs)


if __name__ == "__main__":
    main()
