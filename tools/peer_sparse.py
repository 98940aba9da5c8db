"""Times sparse convolution on the CPU in spconv and in plain PyTorch, maps included. Prints a JSON line per workload.

    python peer_sparse.py [--data DIR] WORKLOAD...

A workload is a number from 1 to 8, for the layers of mx_driving's test, or `encoder`, for BEVFusion's on
the ten-sweep cloud, which needs --data.
"""

from __future__ import annotations

import argparse
import json
import math
from pathlib import Path

import spconv.pytorch as spconv
import torch
from torch import Tensor, nn

import bevfusion_model
from peer_torch import median_ms, time_sparse
from sparse_ops import Int3, Window, kernel_map, sparse_conv

HALVING = Window((3, 3, 3), (2, 2, 2), (1, 1, 1), submanifold=False)
FLATTENING = Window((3, 3, 3), (1, 1, 2), (0, 0, 1), submanifold=False)
LAYERS = {
    "1": (61557, (1440, 1440, 41), 16, 32, HALVING),
    "2": (61557, (1440, 1440, 41), 16, 32, FLATTENING),
    "3": (38153, (1180, 180, 5), 128, 256, HALVING),
    "4": (38153, (1180, 180, 5), 128, 256, FLATTENING),
    "5": (38153, (1180, 180, 5), 128, 256, Window((5, 5, 5), (2, 2, 2), (1, 1, 1), submanifold=False)),
    "6": (23787, (3571, 4251, 1062), 4, 32, HALVING),
    "7": (50000, (128, 128, 128), 1024, 1024, HALVING),
    "8": (370000, (1440, 1440, 41), 16, 32, HALVING),
}


def spconv_layer(weight: Tensor, window: Window, key: str) -> nn.Module:
    kind = spconv.SubMConv3d if window.submanifold else spconv.SparseConv3d
    layer = kind(
        weight.shape[-1], len(weight), window.kernel, window.stride, window.padding, bias=False, indice_key=key
    )
    layer.weight.data = weight
    return layer.eval()


def time_layer(rows: int, shape: Int3, inputs: int, outputs: int, window: Window) -> dict[str, float]:
    cells = torch.randint(math.prod(shape), (2 * rows,)).unique()[:rows]
    indices = torch.stack(torch.unravel_index(cells, (1, *shape)), 1).int()
    features, weight = torch.randn(rows, inputs), torch.randn(outputs, *window.kernel, inputs)
    layer = spconv_layer(weight, window, "key")
    return {
        "spconv_ms": median_ms(lambda: layer(spconv.SparseConvTensor(features, indices, list(shape), 1)), "cpu"),
        "scatter_ms": median_ms(lambda: sparse_conv(features, weight, None, kernel_map(indices, shape, window)), "cpu"),
    }


def time_encoder(data: Path) -> dict[str, float]:
    model = bevfusion_model.build("full", 0, "nvidia")
    encoder, config = model.sparse_encoder, model.config
    voxels = bevfusion_model.voxelize_cloud(bevfusion_model.load_multisweep(data, config), config)
    features, indices = voxels.means(), voxels.indices()
    layers = [spconv_layer(layer.weight.data, layer.window, layer.rulebook) for layer in encoder.layers]

    def run() -> Tensor:
        x, skip = spconv.SparseConvTensor(features, indices, list(encoder.shape), 1), features
        for layer, conv in zip(encoder.layers, layers):
            if layer.role == "enter":
                skip = x.features
            x = conv(x)
            x.features.add_(layer.bias)
            (x.features.add_(skip) if layer.role == "leave" else x.features).relu_()
        return x.dense()

    return {"spconv_ms": median_ms(run, "cpu"), **time_sparse(encoder, (features, indices), "cpu")}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="+", choices=[*LAYERS, "encoder"])
    parser.add_argument("--data", type=Path)
    args = parser.parse_args()
    torch.manual_seed(0)
    for workload in args.workloads:
        times = time_encoder(args.data) if workload == "encoder" else time_layer(*LAYERS[workload])
        print(json.dumps({"workload": workload, **times}), flush=True)


if __name__ == "__main__":
    main()
