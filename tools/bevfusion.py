"""Writes BEVFusion ONNX files in NVIDIA's and Autoware's dialects, with expected values.

    python bevfusion.py export --dialect nvidia|autoware|autoware-camera --size full|micro
                               --seed 0 [--data DIR] --out DIR

`--data` is the folder that holds nuscenes-frame/ and lidar/. Without it the inputs are synthetic
and nothing written derives from licensed data: use that for files that get committed.
Each NAME.onnx gets NAME/test_data_set_K/. boxes.json holds the decoded boxes, example-data/ the raw inputs.
"""

from __future__ import annotations

import argparse
import io
import json
import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from PIL import Image
from torch import Tensor, nn

import bevfusion_model as net
from bevfusion_model import BevFusion, Scene, SparseEncoder, build
from sparse_ops import Int3, KernelMap, Window, kernel_map, sparse_conv, to_dense

__all__ = ["build", "export", "run_sparse_graph"]

Named = dict[str, Tensor]


# ---------------------------------------------------------------- files


def save_tensor(path: Path, value: Tensor) -> None:
    """NVIDIA's `.tensor` format."""
    code = {torch.int32: 1, torch.float16: 2, torch.float32: 3}[value.dtype]
    header = np.array([0x33FF1101, value.dim(), code, *value.shape], "<i4")
    path.write_bytes(header.tobytes() + value.numpy().tobytes())


def save_case(model_path: Path, number: int, inputs: Named, outputs: Named) -> None:
    folder = model_path.with_suffix("") / f"test_data_set_{number}"
    folder.mkdir(parents=True, exist_ok=True)
    for kind, values in (("input", inputs), ("output", outputs)):
        for i, (name, value) in enumerate(values.items()):
            onnx.save_tensor(numpy_helper.from_array(value.numpy(), name), folder / f"{kind}_{i}.pb")


def save_boxes(path: Path, model: BevFusion, middle: Tensor, outputs: tuple[Tensor, ...]) -> None:
    config = model.config
    ranked = model.head.peaks(model.head.shared(middle)).flatten().topk(config.proposals + 1)[0]
    gaps = ranked[:-1] - ranked[1:]
    document = {
        "classes": config.classes,
        "range_min": config.low,
        "voxel_size": config.voxel,
        "grid": config.grid,
        "heat_gap_at_cut": float(gaps[-1]),
        "smallest_heat_gap": float(gaps.min()),
        "boxes": model.decode(outputs),
    }
    path.write_text(json.dumps(document, indent=1) + "\n")


def trace(module: nn.Module, inputs: Named, outputs: Sequence[str], opset: int, **more: Any) -> onnx.ModelProto:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(), tuple(inputs.values()), buffer, input_names=list(inputs),
            output_names=list(outputs), opset_version=opset, dynamo=False, autograd_inlining=False, **more,
        )  # fmt: skip
    return onnx.load_from_string(buffer.getvalue())


def keep_only(field: Any, items: Sequence[Any]) -> None:
    """Replaces the contents of a repeated protobuf field."""
    copies = [type(item).FromString(item.SerializeToString()) for item in items]
    del field[:]
    field.extend(copies)


def prune(graph: onnx.GraphProto) -> None:
    live, nodes = {value.name for value in graph.output}, []
    for node in reversed(graph.node):
        if live.intersection(node.output):
            live.update(node.input)
            nodes.append(node)
    keep_only(graph.node, nodes[::-1])
    keep_only(graph.initializer, [value for value in graph.initializer if value.name in live])
    keep_only(graph.value_info, [value for value in graph.value_info if value.name in live])


def simplify(model: onnx.ModelProto) -> onnx.ModelProto:
    """Folds Shape nodes and constant subgraphs into initializers, as onnx-simplifier would."""
    while True:
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        graph = model.graph
        known = {value.name: numpy_helper.to_array(value) for value in graph.initializer}
        shapes = {
            value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim]
            for value in (*graph.input, *graph.value_info)
        }
        rest = []
        for node in graph.node:
            if node.op_type == "Shape" and all(shapes.get(node.input[0]) or [0]):
                result = np.array(shapes[node.input[0]], np.int64)
            elif all(name in known for name in node.input):
                evaluator: Any = ReferenceEvaluator(node, opsets={"": 13})
                (result,) = evaluator.run(None, {n: known[n] for n in node.input})
            else:
                rest.append(node)
                continue
            known[node.output[0]] = np.asarray(result)
            graph.initializer.append(numpy_helper.from_array(known[node.output[0]], node.output[0]))
        if len(rest) == len(graph.node):
            prune(graph)
            return model
        keep_only(graph.node, rest)
        del graph.value_info[:]


# ---------------------------------------------------------------- NVIDIA dialect


def sparse_graph(encoder: SparseEncoder, order: str) -> onnx.ModelProto:
    """The hand-built sparse backbone; `order` is "xyz" or "zyx". Tensors are named "0" to "40"."""
    nodes: list[onnx.NodeProto] = []
    weights: list[TensorProto] = []

    def axes(values: Sequence[int]) -> list[int]:
        return list(values if order == "xyz" else values[::-1])

    def add(op: str, stem: str, inputs: list[str], **attributes: Any) -> str:
        name = f"{stem}{sum(node.op_type == op for node in nodes)}"
        nodes.append(helper.make_node(op, inputs, [str(len(nodes) + 1)], name, **attributes))
        return nodes[-1].output[0]

    x = skip = "0"
    shape = encoder.shape
    for i, layer in enumerate(encoder.layers):
        window, (weight, bias) = layer.window, layer.folded()
        weight = weight if order == "xyz" else weight.permute(0, 3, 2, 1, 4)
        names = [f"spconv{i}.weight", f"spconv{i}.bias"]
        weights += [numpy_helper.from_array(v.half().numpy(), n) for v, n in zip((weight, bias), names)]
        if layer.role == "enter":
            skip = x
        width, out_shape = weight.shape[0], window.output_shape(shape)
        x = add(
            "SparseConvolution", "conv", [x, *names], ndim=3, input_spatial_shape=axes(shape),
            output_spatial_shape=axes(out_shape), in_channels=weight.shape[4], out_channels=width,
            kernel_size=axes(window.kernel), stride=axes(window.stride), padding=axes(window.padding),
            dilation=axes(window.dilation), output_padding=[0, 0, 0], transposed=0, inverse=0, groups=1,
            subm=int(window.submanifold), rulebook=layer.rulebook, output_bound=200_000,
            activation="None" if layer.role == "leave" else "ReLU",
            input_shape=[1, weight.shape[4]], output_shape=[1, width],
        )  # fmt: skip
        if layer.role == "leave":
            x = add("Relu", "relu", [add("Add", "add", [x, skip])])
        shape = out_shape
    dense, bev = [1, width, *axes(shape)], [1, width * shape[2], shape[0], shape[1]]
    x = add("ScatterDense", "scatter", [x], input_spatial_shape=axes(shape), format=order, output_shape=dense)
    x = add("Transpose", "transpose", [x], dims=[0, 1, 4, 2, 3] if order == "xyz" else [0, 1, 2, 4, 3])
    x = add("Reshape", "reshape", [x], dims=bev)
    source = helper.make_tensor_value_info("0", TensorProto.FLOAT16, [1, encoder.layers[0].weight.shape[4]])
    result = helper.make_tensor_value_info(x, TensorProto.FLOAT16, bev)
    return helper.make_model(
        helper.make_graph(nodes, "scn", [source], [result], weights), ir_version=8,
        opset_imports=[helper.make_opsetid("ai.onnx", 11)], producer_name="pytorch", producer_version="1.9",
    )  # fmt: skip


def run_sparse_graph(model: onnx.ModelProto, features: Tensor, indices: Tensor) -> Named:
    """Runs an NVIDIA-dialect sparse graph in float32 and returns every tensor. Ignores int8 hints."""
    graph = model.graph
    values = {v.name: torch.tensor(numpy_helper.to_array(v)).float() for v in graph.initializer}
    values[graph.input[0].name] = features.float()
    sites = {graph.input[0].name: indices}
    rulebooks: dict[bytes, KernelMap] = {}
    for node in graph.node:
        a = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        x, *more = (values[name] for name in node.input)
        where = sites.get(node.input[0])
        if node.op_type == "SparseConvolution":
            assert not a["inverse"] and not a["transposed"] and a["activation"] in (b"None", b"ReLU")
            key = a.get("rulebook") or node.output[0].encode()
            if key not in rulebooks:
                kernel, stride, pad, dilation = (tuple(a[n]) for n in ("kernel_size", "stride", "padding", "dilation"))
                window = Window(kernel, stride, pad, dilation, bool(a["subm"]))
                rulebooks[key] = kernel_map(where, tuple(a["input_spatial_shape"]), window)
            y = sparse_conv(x, more[0], more[1] if len(more) > 1 else None, rulebooks[key])
            y, where = y.relu() if a["activation"] == b"ReLU" else y, rulebooks[key].indices
        elif node.op_type in ("Add", "QuantAdd"):
            y = x + more[0]
        elif node.op_type == "Relu":
            y = x.relu()
        elif node.op_type == "ScatterDense":
            y = to_dense(x, where, tuple(a["input_spatial_shape"]))
        else:
            y = {"Transpose": x.permute, "Reshape": x.reshape}[node.op_type](a["dims"])
        values[node.output[0]], sites[node.output[0]] = y, where
    return values


def add_int8_hints(model: onnx.ModelProto, values: Named) -> None:
    """Adds the attributes that the calibrated export carries, from the tensors of one run."""
    convs = [node.name for node in model.graph.node if node.op_type == "SparseConvolution"]
    for node in model.graph.node:
        peaks = [float(values[name].abs().max()) for name in node.input]
        hints: dict[str, Any] = {
            "precision": "fp16" if node.name == convs[0] else "int8",
            "output_precision": "fp16" if node.name == convs[-1] else "int8",
        }
        if node.op_type == "SparseConvolution":
            per_channel = values[node.input[1]].abs().flatten(1).amax(1).tolist()
            hints |= {"input_dynamic_range": peaks[0], "weight_dynamic_ranges": per_channel}
        elif node.op_type == "Add":
            hints |= {"input0_dynamic_range": max(peaks), "input1_dynamic_range": max(peaks)}
        else:
            continue
        merged = [*node.attribute, *(helper.make_attribute(*hint) for hint in hints.items())]
        keep_only(node.attribute, sorted(merged, key=lambda item: item.name))


class LayerNormOp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, shift: Tensor, eps: float, shape: list[int]) -> Tensor:
        return F.layer_norm(x, shape[-1:], scale, shift, eps)

    @staticmethod
    def symbolic(g: Any, x: Any, scale: Any, shift: Any, eps: float, shape: list[int]) -> Any:
        out = g.op("nv::CustomLayerNormalization", x, scale, shift, axis_i=-1, epsilon_f=eps)
        return out.setType(x.type().with_sizes(shape))


class PluginLayerNorm(nn.Module):
    def __init__(self, norm: nn.LayerNorm) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = norm.weight, norm.bias, norm.eps

    def forward(self, x: Tensor) -> Tensor:
        return LayerNormOp.apply(x, self.weight, self.bias, self.eps, [int(n) for n in x.shape])


def save_example_data(folder: Path, scene: Scene, config: net.Config) -> None:
    """The raw inputs. Pictures are PNG so that every decoder yields the same pixels."""
    folder.mkdir(exist_ok=True)
    for i, name in enumerate(net.CAMERAS):
        Image.fromarray(scene.images[i].numpy()).save(folder / f"{i}-{name}.png")
    tensors = {
        "points": scene.points.half(),
        "camera2lidar": scene.camera2lidar[None],
        "camera_intrinsics": scene.intrinsics[None],
        "lidar2image": scene.lidar2image[None],
        "img_aug_matrix": net.image_augmentation(config)[None],
        "frustum_cells": net.frustum_cells(scene, config),
    }
    for name, value in tensors.items():
        save_tensor(folder / f"{name}.tensor", value)


def point_cloud_range(config: net.Config) -> list[float]:
    return [*config.low, *(round(low + n * step, 6) for low, n, step in zip(config.low, config.grid, config.voxel))]


def save_nvidia_parameters(path: Path, config: net.Config) -> None:
    """What a detector cannot read from NVIDIA's files. The full size has these values by default."""
    values = {
        "point_cloud_range": point_cloud_range(config),
        "voxel_size": config.voxel,
        "d_bound": [1.0, round(1 + config.depth_bins * config.depth_step, 6), config.depth_step],
        "raw_image_height": config.source_image[0],
        "raw_image_width": config.source_image[1],
    }
    path.write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in values.items()))


def export_nvidia(model: BevFusion, seed: int, scene: Scene, second_cloud: Tensor, out: Path) -> None:
    config, stages = model.config, model(scene)
    save_example_data(out / "example-data", scene, config)
    save_nvidia_parameters(out / "bevrt.yaml", config)

    def sparse_inputs(points: Tensor) -> tuple[Tensor, Tensor]:
        voxels = net.voxelize_cloud(points, config)
        return voxels.means().half(), voxels.indices()

    xyz, zyx = (sparse_graph(model.sparse_encoder, order) for order in ("xyz", "zyx"))
    add_int8_hints(xyz, run_sparse_graph(xyz, *sparse_inputs(net.synthetic_scene(config, seed).points)))
    results = []
    for graph, name, columns, clouds in (
        (xyz, "lidar.backbone.xyz.onnx", [0, 1, 2, 3], (scene.points, second_cloud)),
        (zyx, "bevfusion.scn.zyx.onnx", [0, 3, 2, 1], (scene.points,)),
    ):
        onnx.save(graph, out / name)
        for number, cloud in enumerate(clouds):
            features, indices = sparse_inputs(cloud)
            results.append(run_sparse_graph(graph, features, indices[:, columns])["40"].half().contiguous())
            save_case(out / name, number, {"0": features, "indices": indices[:, columns]}, {"40": results[-1]})
    for result in (results[0], results[2]):  # the files differ from the module by float16 rounding alone
        torch.testing.assert_close(result.float(), stages["sparse_encoder"].outputs[0], atol=0.05, rtol=0.01)

    def dense(name: str, module: nn.Module, inputs: Named, outputs: Sequence[str]) -> tuple[Tensor, ...]:
        graph, values = trace(module, inputs, outputs, 13), module(*inputs.values())
        values = values if isinstance(values, tuple) else (values,)
        onnx.save(simplify(graph) if name == "camera.backbone.onnx" else graph, out / name)
        save_case(out / name, 0, inputs, dict(zip(outputs, values)))
        return values

    img, depth = stages["camera_backbone"].inputs
    camera_outputs = ("camera_feature", "camera_depth_weights")
    dense("camera.backbone.onnx", model.camera_backbone, {"img": img, "depth": depth}, camera_outputs)
    pooled = stages["bev_pool"].outputs[0]
    (camera,) = dense("camera.vtransform.onnx", model.camera_vtransform, {"feat_in": pooled}, ["feat_out"])
    (middle,) = dense("fuser.onnx", model.fuser, {"camera": camera, "lidar": results[0].float()}, ["middle"])
    head_outputs = ("score", "rot", "dim", "reg", "height", "vel")
    save_boxes(out / "boxes.json", model, middle, dense("head.bbox.onnx", model.head, {"middle": middle}, head_outputs))
    model.head.decoder.norms = nn.ModuleList(PluginLayerNorm(norm) for norm in model.head.decoder.norms)
    dense("head.bbox.layernormplugin.onnx", model.head, {"middle": middle}, head_outputs)


# ---------------------------------------------------------------- Autoware dialect


class IndicePairsOp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, indices: Tensor, shape: Int3, window: Window) -> tuple[Tensor, ...]:
        kmap = kernel_map(indices, shape, window)
        bits = torch.arange(math.prod(window.kernel))[:, None]
        mask = ((kmap.table >= 0).long() << bits).sum(0).int()
        order, count = mask.argsort(stable=True).int(), torch.tensor(kmap.table.shape[1]).int()
        return kmap.indices.clone(), kmap.table.int(), mask[order][:, None], order, count

    @staticmethod
    def symbolic(g: Any, indices: Any, shape: Int3, window: Window) -> Any:
        outputs = g.op(
            "autoware::GetIndicePairsImplicitGemm", indices, batch_size_i=1, spatial_shape_i=shape,
            algo_i=1, ksize_i=window.kernel, stride_i=window.stride, padding_i=window.padding,
            dilation_i=window.dilation, out_padding_i=(0, 0, 0), subm_i=int(window.submanifold),
            transpose_i=0, is_train_i=int(not window.submanifold), outputs=5,
        )  # fmt: skip
        for output, sizes in zip(outputs, ([None, 4], [math.prod(window.kernel), None], [None, 1], [None], [])):
            output.setType(indices.type().with_sizes(sizes))
        return outputs


class ImplicitGemmOp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, pairs: Tensor, mask: Tensor, order: Tensor, subm: bool) -> Tensor:
        return sparse_conv(x, weight, None, KernelMap(pairs.long(), torch.empty(0), (0, 0, 0), subm))

    @staticmethod
    def symbolic(g: Any, x: Any, weight: Any, pairs: Any, mask: Any, order: Any, subm: bool) -> Any:
        out = g.op(
            "autoware::ImplicitGemm", x, weight, pairs, mask, order, is_train_i=0, is_subm_i=int(subm),
            act_alpha_f=0.0, act_beta_f=0.0, output_scale_f=1.0, output_add_scale_f=0.0,
        )  # fmt: skip
        return out.setType(weight.type().with_sizes([None, weight.type().sizes()[0]]))


class BevPoolOp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, cells: Tensor, lengths: Tensor, starts: Tensor, shape: Int3) -> Tensor:
        sums = F.embedding_bag(torch.arange(len(x)), x, starts.long(), mode="sum")
        ix, iy, iz, batch = cells[starts.long()].long().unbind(1)
        return x.new_zeros(1, 1, *shape).index_put_((batch, iz, ix, iy), sums)

    @staticmethod
    def symbolic(g: Any, x: Any, cells: Any, lengths: Any, starts: Any, shape: Int3) -> Any:
        out = g.op(
            "autoware::QuickCumsumCuda", x, cells, lengths, starts,
            batch_size_i=1, dimension_i=1, height_i=shape[0], width_i=shape[1],
        )  # fmt: skip
        return out.setType(x.type().with_sizes([1, 1, *shape]))


class SpelledLayerNorm(PluginLayerNorm):
    """The deployment toolkit behind real exports expands LayerNorm even at opset 17."""

    def forward(self, x: Tensor) -> Tensor:
        centred = x - x.mean(-1, keepdim=True)
        return centred / (centred.pow(2).mean(-1, keepdim=True) + self.eps).sqrt() * self.weight + self.bias


class AutowareGraph(nn.Module):
    """The model as it is traced: one pair node per convolution, BatchNorm unfolded."""

    def __init__(self, model: BevFusion) -> None:
        super().__init__()
        self.model = model

    def depth_images(self, points: Tensor, lidar2image: Tensor, augmentation: Tensor) -> Tensor:
        height, width = self.model.config.image
        seen = lidar2image[:, :3, :3] @ points[:, :3].transpose(0, 1) + lidar2image[:, :3, 3:]
        depth = seen[:, 2].clone()
        seen[:, 2] = depth.clamp(1e-5, 1e5)
        seen[:, :2] = seen[:, :2] / seen[:, 2:]
        seen = augmentation[:, :3, :3] @ seen + augmentation[:, :3, 3:]
        u, v = seen[:, 0], seen[:, 1]
        hits = ((v < height) & (v >= 0) & (u < width) & (u >= 0) & (depth > 0)).nonzero()
        camera, point = hits[:, 0], hits[:, 1]
        pixel = (camera * height + v[camera, point].long()) * width + u[camera, point].long()
        images = torch.zeros(lidar2image.shape[0] * height * width).scatter(0, pixel, depth[camera, point])
        return images.view(1, -1, 1, height, width)

    def camera_map(
        self, points: Tensor, lidar2image: Tensor, augmentation: Tensor,
        cells: Tensor, kept: Tensor, ranks: Tensor, order: Tensor, image_feats: Tensor,
    ) -> Tensor:  # fmt: skip
        config, depth = self.model.config, self.depth_images(points, lidar2image, augmentation)
        features, weights = self.model.camera_backbone.lift(image_feats, depth)
        frustum = (weights.unsqueeze(1) * features.unsqueeze(2))[None].permute(0, 1, 3, 4, 5, 2)
        rows = frustum.reshape(-1, config.camera_width)[kept][order]
        opens = torch.ones(rows.shape[0], dtype=torch.bool)
        opens[1:] = ranks[1:] != ranks[:-1]
        starts = torch.where(opens)[0].int()
        lengths = torch.zeros_like(starts)
        lengths[:-1] = starts[1:] - starts[:-1]
        lengths[-1] = rows.shape[0] - starts[-1]
        shape = (2 * config.bev[0], 2 * config.bev[1], config.camera_width)
        pooled = BevPoolOp.apply(rows, cells.int(), lengths, starts, shape).permute(0, 4, 1, 2, 3)
        return self.model.camera_vtransform(torch.cat(pooled.unbind(2), 1))

    def forward(self, voxels: Tensor, coors: Tensor, counts: Tensor, *camera: Tensor) -> tuple[Tensor, ...]:
        maps = [self.camera_map(*camera)] if camera else []
        indices = torch.cat([torch.zeros(coors.shape[0], 1), coors.flip(-1)], 1).int()  # through float32
        x = skip = self.model.voxel_encoder(voxels, counts)
        shape = self.model.sparse_encoder.shape
        for layer in self.model.sparse_encoder.layers:
            if layer.role == "enter":
                skip = x
            indices, pairs, mask, order, _ = IndicePairsOp.apply(indices, shape, layer.window)
            x = layer.norm(ImplicitGemmOp.apply(x, layer.weight, pairs, mask, order, layer.window.submanifold))
            x = (x + skip if layer.role == "leave" else x).relu()
            shape = layer.window.output_shape(shape)
        grid, sites = torch.zeros(1, *shape, x.shape[1]), indices.long().view(-1, 4)
        grid[sites[:, 0], sites[:, 1], sites[:, 2], sites[:, 3]] = x.view(indices.shape[0], x.shape[1])
        volume = grid.permute(0, 4, 1, 2, 3).contiguous()
        n, c, nx, ny, nz = volume.shape
        maps.append(volume.permute(0, 1, 4, 2, 3).contiguous().view(n, c * nz, nx, ny))
        return self.model.head(self.model.fuser(*maps))


def camera_inputs(model: BevFusion, scene: Scene) -> Named:
    config = model.config
    cells = net.frustum_cells(scene, config).flatten().long()
    ranks, order = cells[cells >= 0].sort(stable=True)
    xy = torch.stack([ranks // (2 * config.bev[1]), ranks % (2 * config.bev[1])], 1)
    return {
        "points": scene.points[:, [0, 1, 2, 4]],
        "lidar2image": scene.lidar2image,
        "img_aug_matrix": net.image_augmentation(config),
        "geom_feats": F.pad(xy, (0, 2)).float(),
        "kept": cells >= 0,
        "ranks": ranks,
        "indices": order,
        "image_feats": model.camera_backbone.image_features(net.normalize_images(scene.images, config)),
    }


def save_parameters(path: Path, config: net.Config) -> None:
    """The ROS parameter file that Autoware ships beside a model."""
    high = point_cloud_range(config)[3:]
    values: dict[str, Any] = {
        "class_names": [name.upper() for name in config.classes],
        "voxels_num": [1, 20_000, config.max_voxels],
        "point_cloud_range": [*config.low, *high],
        "voxel_size": config.voxel,
        "num_proposals": config.proposals,
        "out_size_factor": net.BEV_STRIDE,
        "max_points_per_voxel": 10,
        "use_intensity": False,
        "num_cameras": len(net.CAMERAS) if config.camera else 0,
    }
    if config.camera:
        values |= {
            "d_bound": [1.0, round(1 + config.depth_bins * config.depth_step, 6), config.depth_step],
            "x_bound": [config.low[0], high[0], 4 * config.voxel[0]],
            "y_bound": [config.low[1], high[1], 4 * config.voxel[1]],
            "z_bound": [-10.0, 10.0, 20.0],
            "raw_image_height": config.source_image[0],
            "raw_image_width": config.source_image[1],
            "img_aug_scale_x": net.IMAGE_SCALE,
            "img_aug_scale_y": net.IMAGE_SCALE,
            "roi_height": config.image[0],
            "roi_width": config.image[1],
            "features_height": config.image[0] // 8,
            "features_width": config.image[1] // 8,
            "num_depth_features": config.depth_bins,
            "image_feature_dim": config.neck_width,
        }
    path.write_text("/**:\n  ros__parameters:\n" + "".join(f"    {k}: {json.dumps(v)}\n" for k, v in values.items()))


def export_autoware(model: BevFusion, scene: Scene, second_cloud: Tensor, out: Path) -> None:
    camera, names = model.config.camera, ("bbox_pred", "score", "label_pred")
    path = out / ("bevfusion_camera_lidar.onnx" if camera else "bevfusion_lidar.onnx")
    save_parameters(out / f"ml_package_{path.stem}.param.yaml", model.config)
    (out / "example-data").mkdir(exist_ok=True)
    cases = []
    for number, cloud in enumerate([scene.points] if camera else [scene.points, second_cloud]):
        voxels, head = net.voxelize_cloud(cloud, model.config), model(replace(scene, points=cloud))["head"]
        cases.append({"voxels": voxels.points, "coors": voxels.cells.flip(1), "num_points_per_voxel": voxels.counts})
        if camera:
            cases[-1] |= camera_inputs(model, scene)
        save_case(path, number, cases[-1], dict(zip(names, head.outputs)))
        suffix = f".{number}" if number else ""
        save_boxes(out / f"boxes{suffix}.json", model, head.inputs[0], head.outputs)
        save_tensor(out / "example-data" / f"points{suffix}.tensor", cloud)

    model.head.decoder.norms = nn.ModuleList(SpelledLayerNorm(norm) for norm in model.head.decoder.norms)
    axes = ["voxels_num"] * 3 + ["num_points", "num_imgs", "num_imgs"]
    axes += ["num_kept", "num_geom_feats", "num_kept", "num_kept", "num_imgs"]
    dynamic = {name: {0: axis} for name, axis in zip(cases[0], axes)}
    graph = trace(AutowareGraph(model), cases[0], names, 17, dynamic_axes=dynamic, keep_initializers_as_inputs=False)
    # The full sort arrives as a TopK over everything; real exports then pin K and drop dead nodes.
    (topk,) = (node for node in graph.graph.node if node.op_type == "TopK")
    topk.input[1] = "K"
    graph.graph.initializer.append(numpy_helper.from_array(np.array([model.config.proposals], np.int64), "K"))
    keep_only(graph.graph.value_info, [v for v in graph.graph.value_info if v.name not in topk.output])
    for name, kind in zip(topk.output, (TensorProto.FLOAT, TensorProto.INT64)):
        graph.graph.value_info.append(helper.make_tensor_value_info(name, kind, [1, model.config.proposals]))
    prune(graph.graph)
    onnx.save(graph, path)


# ---------------------------------------------------------------- command line


@torch.no_grad()
def export(dialect: net.Dialect, size: net.Size, seed: int, data: Path | None, out: Path) -> None:
    config = net.configure(size, dialect)
    if data is None:
        scene = net.synthetic_scene(config, seed + 1, sweeps=2)
        second_cloud = net.synthetic_scene(config, seed + 2, sweeps=10).points[: config.max_points * 3 // 4]
    else:
        scene, second_cloud = net.load_scene(data, config), net.load_multisweep(data, config)
    model = build(size, seed, dialect, fold=False)
    out.mkdir(parents=True, exist_ok=True)
    if dialect == "nvidia":
        export_nvidia(model, seed, scene, second_cloud, out)
    else:
        export_autoware(model, scene, second_cloud, out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["export"])
    parser.add_argument("--dialect", choices=["nvidia", "autoware", "autoware-camera"], required=True)
    parser.add_argument("--size", choices=["full", "micro"], required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    export(args.dialect, args.size, args.seed, args.data, args.out)


if __name__ == "__main__":
    main()
