"""Writes the sparse-convolution fixtures, with expected values from the spconv package.

    python spconv_fixtures.py ../plugins/sparse/testdata

layers.json holds single layers with their gradients. The rest are ONNX cases: a U-Net and a small
CenterPoint in NVIDIA's dialect, and Autoware's IndiceConv fed with spconv's own rulebooks.
"""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import spconv.pytorch as spconv
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

Named = dict[str, Tensor]


def eighths(*shape: int) -> Tensor:
    """Values whose sums of products are exact in float32, and short in JSON."""
    return torch.randint(-8, 9, shape) / 8


def coordinates(batch: int, shape: Sequence[int], rows: int) -> Tensor:
    cells = torch.randperm(batch * math.prod(shape))[:rows]
    return torch.stack(torch.unravel_index(cells, (batch, *shape)), 1).int()


def by_coordinate(indices: Tensor) -> Tensor:
    return torch.from_numpy(np.lexsort(indices.numpy().T[::-1]))


def layer_case(kind: str, shape: list[int], **geometry: list[int]) -> dict[str, Any]:
    layer = getattr(spconv, f"{kind}{len(shape)}d")(2, 3, bias=False, **geometry)
    layer.weight.data = eighths(*layer.weight.shape)
    features, indices = eighths(24, 2).requires_grad_(), coordinates(2, shape, 24)
    y = layer(spconv.SparseConvTensor(features, indices, shape, 2))
    order, gradient = by_coordinate(y.indices), eighths(*y.features.shape)
    y.features.backward(gradient)
    tensors = {
        "coords": indices,
        "features": features,
        "weights": layer.weight,
        "out_coords": y.indices[order],
        "out_features": y.features[order],
        "dy": gradient[order],
        "dx": features.grad,
        "dw": layer.weight.grad,
    }
    flat = {name: value.flatten().tolist() for name, value in tensors.items()}
    return {"kind": kind, "shape": shape, "out_shape": list(y.spatial_shape), **geometry, **flat}


def layer_cases() -> list[dict[str, Any]]:
    return [
        layer_case("SubMConv", [7, 6], kernel_size=[3, 5]),
        layer_case("SubMConv", [5, 4, 3], kernel_size=[3, 3, 3]),
        layer_case("SubMConv", [5, 4, 3], kernel_size=[3, 1, 3], dilation=[2, 1, 1]),
        layer_case("SubMConv", [3, 3, 2, 3], kernel_size=[3, 3, 1, 3]),
        layer_case("SparseConv", [9, 8], kernel_size=[2, 3], stride=[2, 1], padding=[0, 2], dilation=[1, 2]),
        layer_case("SparseConv", [7, 6, 5], kernel_size=[3, 3, 3], stride=[2, 2, 2], padding=[1, 1, 0]),
        layer_case("SparseConv", [4, 4, 5], kernel_size=[1, 1, 3], stride=[1, 1, 2]),
        layer_case("SparseConv", [4, 4, 3, 4], kernel_size=[2, 3, 1, 2], stride=[2, 2, 1, 2], padding=[0, 1, 0, 1]),
        layer_case("SparseConvTranspose", [5, 4], kernel_size=[3, 2], stride=[2, 2], padding=[1, 0]),
        layer_case("SparseConvTranspose", [3, 3, 3], kernel_size=[2, 1, 3], stride=[2, 1, 1], padding=[0, 0, 1]),
        layer_case("SparseConvTranspose", [2, 3, 2, 2], kernel_size=[2, 1, 1, 2], stride=[2, 1, 1, 1]),
    ]


def write_data(folder: Path, inputs: Named, outputs: Named) -> None:
    (folder / "test_data_set_0").mkdir(parents=True, exist_ok=True)
    for side, tensors in (("input", inputs), ("output", outputs)):
        for i, (name, value) in enumerate(tensors.items()):
            proto = numpy_helper.from_array(value.detach().numpy(), name)
            onnx.save_tensor(proto, folder / f"test_data_set_0/{side}_{i}.pb")


def declare(tensors: Named) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.numpy().dtype), value.shape)
        for name, value in tensors.items()
    ]


class Traced(NamedTuple):
    name: str
    value: Any


class NvidiaFile:
    """Runs layers in spconv, in float32, and writes them down as NVIDIA's exporters do."""

    def __init__(self, shape: list[int], rows: int, channels: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.inputs = {"0": torch.randn(rows, channels).half(), "indices": coordinates(1, shape, rows)}
        self.x = Traced("0", spconv.SparseConvTensor(self.inputs["0"].float(), self.inputs["indices"], shape, 1))

    def node(self, op: str, inputs: list[str], value: Any, **attributes: Any) -> Traced:
        name = str(len(self.nodes) + 1)
        self.nodes.append(helper.make_node(op, inputs, [name], f"{op.lower()}{name}", **attributes))
        return Traced(name, value)

    def conv(self, x: Traced, kind: type, channels: int, *geometry: Any, key: str = "", act: str = "ReLU") -> Traced:
        layer = kind(x.value.features.shape[1], channels, *geometry, bias=False, indice_key=key or None)
        weight = (torch.randn_like(layer.weight) * 2 / math.sqrt(layer.weight[0].numel())).half()
        layer.weight.data, bias = weight.float(), (torch.randn(channels) / 8).half()
        names = [f"spconv{len(self.weights) // 2}.{part}" for part in ("weight", "bias")]
        self.weights += [numpy_helper.from_array(t.numpy(), name) for t, name in zip((weight, bias), names)]
        y = layer(x.value)
        activate = {"ReLU": torch.relu, "Sigmoid": torch.sigmoid, "None": torch.clone}[act]
        lists = {name: getattr(layer, name) for name in ("kernel_size", "stride", "padding", "dilation")}
        return self.node(
            "SparseConvolution",
            [x.name, *names],
            y.replace_feature(activate(y.features + bias)),
            subm=int(layer.subm),
            inverse=int(layer.inverse),
            rulebook=key,
            activation=act,
            input_spatial_shape=list(x.value.spatial_shape),
            output_spatial_shape=list(y.spatial_shape),
            output_bound=10,
            **lists,
        )

    def block(self, x: Traced, key: str) -> Traced:
        channels = x.value.features.shape[1]
        y = self.conv(x, spconv.SubMConv3d, channels, 3, key=key)
        y = self.conv(y, spconv.SubMConv3d, channels, 3, key=key, act="None")
        y = self.node("Add", [y.name, x.name], y.value.replace_feature(y.value.features + x.value.features))
        return self.node("Relu", [y.name], y.value.replace_feature(y.value.features.relu()))

    def concat(self, a: Traced, b: Traced) -> Traced:
        joined = torch.cat([a.value.features, b.value.features], 1)
        return self.node("Concat", [a.name, b.name], a.value.replace_feature(joined), axis=1)

    def write(self, folder: Path, outputs: Named, added: Named) -> None:
        inputs = declare({"0": self.inputs["0"][:1]})
        graph = helper.make_graph(self.nodes, "scn", inputs, declare(outputs), self.weights)
        write_data(folder, self.inputs, outputs | added)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("ai.onnx", 11)]), folder / "model.onnx")


def write_unet(folder: Path) -> None:
    file = NvidiaFile([16, 14, 9], 200, 4)
    top = file.conv(file.x, spconv.SubMConv3d, 4, 3, key="subm0")
    middle = file.block(file.conv(top, spconv.SparseConv3d, 6, 3, 2, 1, key="down1"), "subm1")
    bottom = file.block(file.conv(middle, spconv.SparseConv3d, 8, 2, 2, key="down2"), "subm2")
    y = file.concat(file.conv(bottom, spconv.SparseInverseConv3d, 6, 2, key="down2"), middle)
    y = file.conv(y, spconv.SubMConv3d, 6, 3, key="subm1")
    y = file.concat(file.conv(y, spconv.SparseInverseConv3d, 4, 3, key="down1"), top)
    y = file.conv(y, spconv.SubMConv3d, 3, 3, key="subm0", act="Sigmoid")
    order = by_coordinate(bottom.value.indices)
    outputs = {y.name: y.value.features.half(), bottom.name: bottom.value.features[order].half()}
    file.write(folder, outputs, {f"{bottom.name}.indices": bottom.value.indices[order]})


def write_centerpoint_backbone(folder: Path) -> Tensor:
    """CenterPoint's encoder: zyx, unnamed strided layers, a first layer that declares no padding, no Transpose."""
    file = NvidiaFile([41, 48, 32], 600, 5)
    x = file.conv(file.x, spconv.SubMConv3d, 4, 3, key="res0")
    for stage, padding in enumerate((None, 1, 1, [0, 1, 1])):
        if padding is not None:
            x = file.conv(x, spconv.SparseConv3d, 4, 3, 2, padding)
        x = file.block(file.block(x, f"res{stage}"), f"res{stage}")
    x = file.conv(x, spconv.SparseConv3d, 4, [3, 1, 1], [2, 1, 1])
    dense = x.value.dense()
    shapes = {"input_spatial_shape": list(dense.shape[2:]), "output_shape": list(dense.shape)}
    x = file.node("ScatterDense", [x.name], dense, format="zyx", **shapes)
    bev = dense.flatten(1, 2).half()
    file.write(folder, {file.node("Reshape", [x.name], bev, dims=list(bev.shape)).name: bev}, {})
    return bev.float()


def conv_relu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2), nn.BatchNorm2d(outputs), nn.ReLU())


class CenterPointHead(nn.Module):
    """CenterPoint's neck and two of its six tasks, a few channels wide."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.fine, self.coarse = conv_relu(inputs, 4), nn.Sequential(conv_relu(4, 6, stride=2), conv_relu(6, 6))
        self.lateral = conv_relu(4, 4, kernel=1)
        self.up = nn.Sequential(nn.ConvTranspose2d(6, 4, 2, 2, bias=False), nn.BatchNorm2d(4), nn.ReLU())
        self.shared, self.heads = conv_relu(8, 4), nn.ModuleDict()
        for task, classes in enumerate((1, 2)):
            for name, channels in {"reg": 2, "height": 1, "dim": 3, "rot": 2, "vel": 2, "hm": classes}.items():
                self.heads[f"{name}_{task}"] = nn.Sequential(conv_relu(4, 4), nn.Conv2d(4, channels, 3, padding=1))

    def forward(self, bev: Tensor) -> tuple[Tensor, ...]:
        fine = self.fine(bev)
        shared = self.shared(torch.cat([self.lateral(fine), self.up(self.coarse(fine))], 1))
        return tuple(head(shared) for head in self.heads.values())


def write_centerpoint_head(folder: Path, bev: Tensor) -> None:
    model = CenterPointHead(bev.shape[1]).eval()
    names = list(model.heads)
    write_data(folder, {"input": bev}, dict(zip(names, model(bev))))
    torch.onnx.export(
        model, (bev,), folder / "model.onnx", input_names=["input"], output_names=names, opset_version=11, dynamo=False
    )


def write_indice_conv(folder: Path, layer: nn.Module) -> None:
    """IndiceConv on a rulebook from spconv, beside GetIndicePairs, whose counts must be spconv's."""
    shape, features = [6, 5, 4], eighths(50, 2)
    indices, layer.weight.data = coordinates(1, shape, 50), eighths(*layer.weight.shape)
    y = layer(spconv.SparseConvTensor(features, indices, shape, 1))
    book, rows = y.indice_dict["key"], torch.tensor(len(y.features), dtype=torch.int32)
    inputs = {"x": features, "w": layer.weight.data, "pairs": book.indice_pairs, "n": book.indice_pair_num, "m": rows}
    lists = {"spatial_shape": shape, "ksize": layer.kernel_size, "stride": layer.stride, "padding": layer.padding}
    subm = int(layer.subm)
    nodes = [
        helper.make_node("IndiceConv", list(inputs), ["y"], domain="autoware", is_subm=subm),
        helper.make_node(
            "GetIndicePairs", ["indices"], ["", "", "counts", "rows"], domain="autoware", subm=subm, **lists
        ),
    ]
    inputs["indices"], outputs = indices, {"y": y.features, "counts": book.indice_pair_num, "rows": rows}
    write_data(folder, inputs, outputs)
    graph = helper.make_graph(nodes, folder.name, declare(inputs), declare(outputs))
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("autoware", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), folder / "model.onnx")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    out.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    # spconv's backward pass asks for a CUDA stream even on the CPU.
    spconv.ops.get_current_stream = lambda: 0
    lines = [json.dumps(case, separators=(",", ":")) for case in layer_cases()]
    (out / "layers.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
    with torch.no_grad():
        write_unet(out / "unet")
        write_centerpoint_head(out / "centerpoint-head", write_centerpoint_backbone(out / "centerpoint-backbone"))
        write_indice_conv(out / "indice-conv", spconv.SparseConv3d(2, 3, 3, 2, 1, bias=False, indice_key="key"))
        write_indice_conv(out / "indice-conv-submanifold", spconv.SubMConv3d(2, 3, 3, bias=False, indice_key="key"))


if __name__ == "__main__":
    main()
