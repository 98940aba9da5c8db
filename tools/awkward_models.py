#!/usr/bin/env python3
"""Writes small ONNX models that are awkward to run, or broken in everyday ways.

Usage: python awkward_models.py OUT     (needs onnx, numpy and onnxruntime)

OUT/valid/CASE/ holds model.onnx and test_data_set_K/{input,output}_N.pb.
  Load the model once, from another working directory, and run the data sets in
  order on that one instance. Bind inputs by tensor name; output_N is the graph's
  Nth output. Types and shapes must match exactly, and so must integers and
  booleans; floats must satisfy |got - want| <= 1e-5 + 1e-4 * |want|.

OUT/invalid/CASE/ holds model.onnx and expect.txt.
  Loading the model and preparing it to run must return an error quickly, without
  a panic or a large allocation. The message, lower-cased and with the model's own
  path removed, must contain the word in expect.txt. The rule behind the words:
  name the tensor, operator or data file at fault, and all of them if there are
  several; otherwise say what is wrong with the file (lfs, html, zip, empty,
  truncated, cycle).

OUT/elsewhere/ holds a data file that one invalid case points at; it must not be read.

Each case stands for a kind of fault, so handle the kind and not only the file.
Expected values come from onnx.reference, or from onnxruntime with optimisations
off where a case says so. With the same library versions the output is the same
on every run.
"""

import argparse
import io
import shutil
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.helper as oh
import onnxruntime
from numpy.random import Generator
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto
from onnx import TensorProto as T
from onnx.numpy_helper import from_array
from onnx.reference import ReferenceEvaluator

I64_MAX, I64_MIN = 2**63 - 1, -(2**63)

Feed = dict[str, Any]
Valid = tuple[ModelProto, tuple[Feed, ...], str, ModelProto, dict[str, bytes]]
Invalid = tuple[str, bytes | ModelProto] | tuple[str, ModelProto, dict[str, bytes]]
VALID: list[Callable[[Generator], Valid]] = []
INVALID: list[Callable[[Generator], Invalid]] = []


def valid(fn: Callable[[Generator], Valid]) -> Callable[[Generator], Valid]:
    VALID.append(fn)
    return fn


def invalid(fn: Callable[[Generator], Invalid]) -> Callable[[Generator], Invalid]:
    INVALID.append(fn)
    return fn


def node(op: str, inputs: str | list[str], outputs: str | list[str], **attrs: Any) -> NodeProto:
    """Names are given as a list or as one comma-separated string; "" omits one."""
    inputs, outputs = (v.split(",") if isinstance(v, str) else v for v in (inputs, outputs))
    return oh.make_node(op, inputs, outputs, **attrs)


def value(name: str, shape: Sequence[int | str | None], dtype: int = T.FLOAT) -> ValueInfoProto:
    return oh.make_tensor_value_info(name, dtype, shape)


def ranked(rank: int, names: str, dtype: int = T.FLOAT) -> list[ValueInfoProto]:
    """Values whose rank is declared and whose sizes are not."""
    return [value(n, [None] * rank, dtype) for n in names.split(",")]


def const(name: str, data: Any, dtype: type = np.float32) -> T:
    return from_array(np.asarray(data, dtype), name)


def ints(name: str, data: Any) -> T:
    return const(name, data, np.int64)


def normal(rng: Generator, *shape: int) -> np.ndarray:
    return np.asarray(rng.standard_normal(shape), np.float32)


def branch(name: str, nodes: list[NodeProto], output: ValueInfoProto, inits: Sequence[T] = ()) -> GraphProto:
    return oh.make_graph(nodes, name, [], [output], list(inits))


def model(
    nodes: list[NodeProto], inputs: list[ValueInfoProto], outputs: list[ValueInfoProto], inits: Sequence[T] = (),
    opset: int = 17, domains: Sequence[str] = (), functions: Sequence[FunctionProto] = (),
) -> ModelProto:
    opsets = [oh.make_opsetid("", opset)]
    ir = max(oh.find_min_ir_version_for(opsets), 9 if functions else 4)
    opsets += [oh.make_opsetid(d, 1) for d in domains]
    graph = oh.make_graph(nodes, "g", inputs, outputs, list(inits))
    return oh.make_model(graph, opset_imports=opsets, ir_version=ir, functions=list(functions))


def edited(m: ModelProto) -> ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(m)
    return copy


def reorder(graph: GraphProto, order: list[int]) -> None:
    nodes = [onnx.NodeProto.FromString(graph.node[i].SerializeToString()) for i in order]
    del graph.node[:]
    graph.node.extend(nodes)


def externalize(tensor: T, **keys: str | int) -> bytes:
    """Points the tensor at an external file and returns the bytes it held."""
    data = tensor.raw_data
    tensor.ClearField("raw_data")
    tensor.data_location = T.EXTERNAL
    for key, val in keys.items():
        tensor.external_data.add(key=key, value=str(val))
    return data


def case(
    m: ModelProto, *feeds: Feed, oracle: str = "reference", stored: ModelProto | None = None,
    files: dict[str, bytes] | None = None,
) -> Valid:
    """m gives the expected values; stored, if set, is the equivalent model written out."""
    return m, feeds, oracle, stored or m, files or {}


def evaluate(m: ModelProto, feed: Feed, oracle: str) -> Any:
    if oracle == "reference":
        return ReferenceEvaluator(m).run(None, feed)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    runner = onnxruntime.InferenceSession(m.SerializeToString(), options, ["CPUExecutionProvider"])
    return runner.run(None, feed)


def small_net(rng: Generator, weight: str = "weight") -> ModelProto:
    """A sound model for the invalid cases to break."""
    return model(
        [node("MatMul", ["x", weight], "h", name="project"), node("Relu", "h", "y", name="activate")],
        [value("x", [1, 64])], [value("y", [1, 32])], [const(weight, normal(rng, 64, 32))])


# Valid: how the file is laid out.


@valid
def unsorted_nodes(rng: Generator) -> Valid:
    """Converters append nodes after their consumers. The specification asks for
    sorted nodes, but such files are common and onnxruntime runs them."""
    m = model(
        [node("Cast", "pixels", "x", to=T.FLOAT), node("Mul", "x,gain", "a"), node("Tanh", "a", "b"),
         node("Neg", "a", "c"), node("Sub", "b,c", "d"), node("Concat", "d,a", "y", axis=1)],
        [value("pixels", [2, 5], T.UINT8)], [value("y", [2, 10])], [const("gain", 1 / 128)])
    stored = edited(m)
    reorder(stored.graph, [4, 5, 2, 1, 3, 0])
    return case(m, {"pixels": rng.integers(0, 256, (2, 5), np.uint8)}, stored=stored)


@valid
def external_data(rng: Generator) -> Valid:
    """Two tensors share a file in a subfolder at unaligned offsets; a third has
    a file of its own and gives neither offset nor length."""
    m = model(
        [node("Conv", "x,w,b", "c", pads=[1, 1, 1, 1]), node("Mul", "c,gain", "y")],
        [value("x", [1, 3, 5, 6])], [value("y", [1, 4, 5, 6])],
        [const("w", normal(rng, 4, 3, 3, 3)), const("b", normal(rng, 4)), const("gain", normal(rng, 4, 1, 1))])
    stored, pack = edited(m), b""
    w, b, gain = stored.graph.initializer
    for tensor in (b, w):
        pack += b"\xff" * 3
        pack += externalize(tensor, location="weights/pack.bin", offset=len(pack), length=len(tensor.raw_data))
    files = {"weights/pack.bin": pack + b"\xff" * 5, "gain": externalize(gain, location="gain")}
    return case(m, {"x": normal(rng, 1, 3, 5, 6)}, stored=stored, files=files)


@valid
def initializers_as_inputs(rng: Generator) -> Valid:
    """Weights listed as inputs are defaults: absent, overridden, then absent again."""
    m = model(
        [node("Neg", "b", "minus_b"), node("MatMul", "x,w", "h"), node("Add", "h,minus_b", "y")],
        [value("w", [4, 3]), value("x", [2, 4]), value("b", [3])], [value("y", [2, 3])],
        [const("w", normal(rng, 4, 3)), const("b", normal(rng, 3))], opset=13)
    x = normal(rng, 2, 4)
    return case(m, {"x": x}, {"x": x, "b": normal(rng, 3)}, {"x": x})


@valid
def typed_storage(rng: Generator) -> Valid:
    """Weights in the typed fields, not raw_data: float16 bit patterns (a subnormal and
    the largest finite value among them), int8 and bool in int32_data, and double_data."""
    half = np.array([1.5, -2.25, 2.0**-24, 65504, -0.0, 0.333], np.float16)
    inits = [
        T(name="half", data_type=T.FLOAT16, dims=[6], int32_data=half.view(np.uint16).tolist()),
        T(name="tiny", data_type=T.INT8, dims=[6], int32_data=[-128, -1, 0, 1, 127, -77]),
        T(name="mask", data_type=T.BOOL, dims=[6], int32_data=[1, 0, 0, 1, 1, 0]),
        T(name="wide", data_type=T.DOUBLE, dims=[6], double_data=rng.standard_normal(6).tolist())]
    nodes = [node("Cast", n, n + "32", to=T.FLOAT) for n in ("half", "tiny", "wide")]
    nodes += [node("Mul", "x,half32", "scaled"), node("Where", "mask,tiny32,wide32", "picked"),
              node("Concat", "x16,half", "joined", axis=0)]
    m = model(nodes, [value("x", [6]), value("x16", [2], T.FLOAT16)],
              [value("scaled", [6]), value("picked", [6]), value("joined", [8], T.FLOAT16)], inits)
    return case(m, {"x": np.array([1, 2, 2**24, 0.5, 3, 3], "f4"), "x16": np.array([0.1, -7], "f2")})


@valid
def odd_names(rng: Generator) -> Valid:
    """Names are opaque: any script, spaces, slashes, digits only, differing only in case."""
    x, w, y = "カメラ/front:0", "größe.weight", "boxes 3d (m) 🚗"
    m = model(
        [node("Mul", [x, w], ["0"], name="層 1"), node("Relu", ["0"], ["Feat"]), node("Neg", ["0"], ["feat"]),
         node("Sub", ["Feat", "feat"], ['a,"b"=c\\d']), node("Abs", ['a,"b"=c\\d'], [y])],
        [value(x, ["批", 4])], [value(y, ["批", 4]), value("feat", ["批", 4])], [const(w, normal(rng, 4))])
    return case(m, {x: normal(rng, 3, 4)})


# Valid: how the graph is wired.


@valid
def omitted_optionals(rng: Generator) -> Valid:
    """Optional inputs and outputs skipped with "", in the middle and at the end."""
    m = model(
        [node("Conv", "x,w,", "c"), node("Clip", "c,,top", "clipped"),
         node("Pad", "clipped,pads,,last", "padded"), node("Slice", "padded,begin,end,,step", "cut"),
         node("LayerNormalization", "cut,gamma", "y,,inv_std")],
        [value("x", [2, 3, 4, 4])], [value("y", [2, 2, 4, 7]), value("inv_std", [2, 2, 4, 1])],
        [const("w", normal(rng, 4, 3, 1, 1)), const("top", 0.5), ints("pads", [1, 2]), ints("last", [-1]),
         ints("begin", [0, 1]), ints("end", [2, 4]), ints("step", [1, 2]), const("gamma", normal(rng, 7))],
        opset=18)
    return case(m, {"x": normal(rng, 2, 3, 4, 4)}, oracle="onnxruntime")


@valid
def outputs_reused(rng: Generator) -> Valid:
    """An output that later nodes read (so it cannot be fused away or overwritten),
    one that is an initializer, one that is a graph input; an input nothing reads."""
    m = model(
        [node("Conv", "x,w", "conv"), node("Relu", "conv", "act"), node("Add", "act,conv", "y")],
        [value("x", [1, 2, 3, 3]), value("unused", [1])],
        [value("y", [1, 2, 3, 3]), value("conv", [1, 2, 3, 3]), value("anchors", [2, 3]), value("x", [1, 2, 3, 3])],
        [const("w", normal(rng, 2, 2, 1, 1)), const("anchors", normal(rng, 2, 3))])
    return case(m, *({"x": normal(rng, 1, 2, 3, 3), "unused": normal(rng, 1)} for _ in range(2)))


@valid
def duplicate_outputs(rng: Generator) -> Valid:
    """One value listed twice as an output, and again behind two Identity nodes."""
    m = model(
        [node("Sigmoid", "x", "score"), node("Identity", "score", "a"), node("Identity", "score", "b")],
        [value("x", [2, 3])], [value(n, [2, 3]) for n in ("score", "a", "score", "b")])
    return case(m, {"x": normal(rng, 2, 3)})


@valid
def if_outer_scope(rng: Generator) -> Valid:
    """A first-frame switch. The branches read an outer input, initializer and
    intermediate value, and return different shapes."""
    blend = branch("blend", [node("Mul", "prev_bev,decay", "old"), node("Concat", "bev,old", "both", axis=0)],
                   value("both", [4, 4]))
    fresh = branch("fresh", [node("Add", "bev,offset", "only")], value("only", [2, 4]), [const("offset", 3)])
    m = model(
        [node("Tanh", "x", "bev"), node("Exp", "x", "other"),
         node("If", "use_prev", "y", then_branch=blend, else_branch=fresh)],
        [value("x", [2, 4]), value("prev_bev", [2, 4]), value("use_prev", [], T.BOOL)],
        [value("y", [None, 4]), value("other", [2, 4])], [const("decay", 0.75)])
    return case(m, *({"x": normal(rng, 2, 4), "prev_bev": normal(rng, 2, 4), "use_prev": flag}
                     for flag in (False, True, False)))


@valid
def local_functions(rng: Generator) -> Valid:
    """Nested functions, a forwarded attribute, an attribute default, and inner
    names that are also used in the main graph."""
    opsets = [oh.make_opsetid("", 17), oh.make_opsetid("local", 1)]
    leaky, call = node("LeakyRelu", "x", "y"), node("Act", "h", "a", domain="local")
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=onnx.AttributeProto.FLOAT)
    call.attribute.add(name="slope", ref_attr_name="leak", type=onnx.AttributeProto.FLOAT)
    act = oh.make_function("local", "Act", ["x"], ["y"], [leaky], opsets, ["slope"])
    block = oh.make_function("local", "Block", ["x", "w"], ["y"],
                             [node("MatMul", "x,w", "h"), call, node("Add", "a,x", "y")], opsets,
                             attribute_protos=[oh.make_attribute("leak", 0.25)])
    m = model(
        [node("Block", "x,w", "h", domain="local", leak=0.5), node("Block", "h,w", "y", domain="local")],
        [value("x", [3, 4])], [value("y", [3, 4])], [const("w", normal(rng, 4, 4))],
        domains=["local"], functions=[act, block])
    return case(m, {"x": normal(rng, 3, 4)}, oracle="onnxruntime")


# Valid: shapes.


@valid
def empty_point_cloud(rng: Generator) -> Valid:
    """Crop points and sum them into cells. Frames: normal, no points, every point
    out of range, normal again."""
    m = model(
        [node("Gather", "points,zero", "px", axis=1), node("Abs", "px", "dist"), node("Less", "dist,limit", "keep"),
         node("NonZero", "keep", "found"), node("Transpose", "found", "rows"), node("GatherND", "points,rows", "kept"),
         node("GatherND", "dist,rows", "kept_dist"), node("Cast", "kept_dist", "cell", to=T.INT64),
         node("Unsqueeze", "cell,axis1", "cells"), node("MatMul", "kept,w", "features"),
         node("ScatterND", "blank,cells,features", "bev", reduction="add"),
         node("ReduceSum", "features,axis0", "total", keepdims=0)],
        [value("points", ["n", 4])], [value("features", [None, 3]), value("bev", [4, 3]), value("total", [3])],
        [ints("zero", 0), const("limit", 4), ints("axis0", [0]), ints("axis1", [1]),
         const("w", normal(rng, 4, 3)), const("blank", np.zeros((4, 3)))])
    frames = [3 * normal(rng, 12, 4), normal(rng, 0, 4), 90 + normal(rng, 5, 4), normal(rng, 3, 4)]
    return case(m, *({"points": f} for f in frames), oracle="onnxruntime")


@valid
def scalars(rng: Generator) -> Valid:
    """Rank 0 is not shape [1]: as input, index, Range bound and output."""
    m = model(
        [node("Gather", "can_bus,last", "yaw"), node("Mul", "yaw,dt", "turn"), node("Unsqueeze", "turn,axis0", "turn1"),
         node("Shape", "turn", "no_dims"), node("Range", "zero,count,one", "steps"),
         node("ReduceSum", "can_bus", "total", keepdims=0), node("Greater", "total,turn", "flag")],
        [value("can_bus", [18]), value("dt", []), value("count", [], T.INT64)],
        [value("turn", []), value("turn1", [1]), value("no_dims", [0], T.INT64), value("steps", [None], T.INT64),
         value("flag", [], T.BOOL)],
        [ints("last", -1), ints("axis0", [0]), ints("zero", 0), ints("one", 1)])
    return case(m, *({"can_bus": normal(rng, 18), "dt": np.float32(0.5), "count": np.int64(n)} for n in (4, 0)))


@valid
def dynamic_batch(rng: Generator) -> Valid:
    """Camera count and image size change between runs; Reshape's target is computed."""
    m = model(
        [node("Conv", "images,w", "c", strides=[2, 2], pads=[1, 1, 1, 1]), node("Shape", "c", "dims"),
         node("Gather", "dims,first", "n"), node("Concat", "n,rest", "target", axis=0),
         node("Reshape", "c,target", "flat"), node("Transpose", "flat", "tokens", perm=[0, 2, 1]),
         node("Softmax", "tokens", "y")],
        [value("images", ["cameras", 3, "h", "w"])], [value("y", ["cameras", None, 4])],
        [const("w", normal(rng, 4, 3, 3, 3) / 4), ints("first", [0]), ints("rest", [0, -1])])
    shapes = [(1, 3, 8, 8), (6, 3, 8, 8), (2, 3, 5, 11), (2, 3, 11, 5), (1, 3, 8, 8)]
    return case(m, *({"images": normal(rng, *s)} for s in shapes))


# Valid: operator corners.


@valid
def slice_extremes(rng: Generator) -> Valid:
    """Bounds and steps at the limits of int64, reversal, and an empty result."""
    cuts = {"tail": (2, I64_MAX, 1), "flip": (-1, I64_MIN, -1), "flip3": (I64_MAX, -I64_MAX, -3),
            "whole": (I64_MIN, I64_MAX, 2), "single": (1, I64_MAX, 2**40), "nothing": (5, 2, 1)}
    nodes, inits = [], [ints("axis", [-1])]
    for name, bounds in cuts.items():
        inits += [ints(f"{name}_{part}", [v]) for part, v in zip(("start", "end", "step"), bounds)]
        nodes.append(node("Slice", f"x,{name}_start,{name}_end,axis,{name}_step", name))
    m = model(nodes, [value("x", [2, "n"])], ranked(2, ",".join(cuts)), inits, opset=13)
    return case(m, {"x": normal(rng, 2, 7)}, {"x": normal(rng, 2, 1)})


@valid
def resize_opset10(rng: Generator) -> Valid:
    """Scales are the second input, and coordinates are asymmetric."""
    m = model(
        [node("Resize", "x,scales", "nearest", mode="nearest"), node("Resize", "x,scales", "linear", mode="linear")],
        [value("x", [1, 2, 3, 4])], ranked(4, "nearest,linear"), [const("scales", [1, 1, 2, 1.5])], opset=10)
    return case(m, {"x": normal(rng, 1, 2, 3, 4)}, oracle="onnxruntime")


@valid
def resize_opset11(rng: Generator) -> Valid:
    """Unused roi and scales are present as empty tensors, as PyTorch exports them."""
    m = model(
        [node("Resize", "x,none,scales", "nearest", mode="nearest", nearest_mode="floor",
              coordinate_transformation_mode="asymmetric"),
         node("Resize", "x,none,none,sizes", "corners", mode="linear", coordinate_transformation_mode="align_corners"),
         node("Resize", "x,none,none,sizes", "torch", mode="linear",
              coordinate_transformation_mode="pytorch_half_pixel")],
        [value("x", [1, 2, 4, 5])], ranked(4, "nearest,corners,torch"),
        [const("none", []), const("scales", [1, 1, 2, 2]), ints("sizes", [1, 2, 7, 9])], opset=11)
    return case(m, {"x": normal(rng, 1, 2, 4, 5)}, oracle="onnxruntime")


@valid
def resize_opset13(rng: Generator) -> Valid:
    """All four roundings on exact ties, cubic, and a scale whose output size is floored."""
    modes = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    nodes = [node("Resize", "x,,half", r, mode="nearest", nearest_mode=r) for r in modes]
    nodes += [node("Resize", "x,,uneven", "linear", mode="linear"),
              node("Resize", "x,,,sizes", "cubic", mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1)]
    m = model(nodes, [value("x", [1, 1, 6, 10])], ranked(4, ",".join(modes + ["linear", "cubic"])),
              [const("half", [1, 1, 0.5, 0.5]), const("uneven", [1, 1, 1.75, 0.75]), ints("sizes", [1, 1, 9, 13])],
              opset=13)
    return case(m, {"x": normal(rng, 1, 1, 6, 10)})


@valid
def resize_opset19(rng: Generator) -> Valid:
    """axes, antialias, keep_aspect_ratio_policy and half_pixel_symmetric."""
    m = model(
        [node("Resize", "x,,,sizes", "smooth", mode="linear", antialias=1, axes=[2, 3]),
         node("Resize", "x,,,sizes", "fitted", mode="linear", axes=[2, 3], keep_aspect_ratio_policy="not_larger"),
         node("Resize", "x,,scales", "symmetric", mode="linear", axes=[3, 2],
              coordinate_transformation_mode="half_pixel_symmetric")],
        [value("x", [1, 2, 6, 12])], ranked(4, "smooth,fitted,symmetric"),
        [ints("sizes", [4, 4]), const("scales", [0.625, 1.25])], opset=19)
    return case(m, {"x": normal(rng, 1, 2, 6, 12)})


@valid
def ceil_mode_pooling(rng: Generator) -> Valid:
    """A last window that overhangs the padding counts only what it covers, and one that
    would start in the padding is dropped. Negative inputs expose padding with zeros."""
    over = dict(kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1)
    drop = dict(kernel_shape=[2, 2], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1)
    m = model(
        [node("MaxPool", "x", "max_over", **over), node("MaxPool", "x", "max_drop", **drop),
         node("AveragePool", "x", "mean_inside", **over), node("AveragePool", "x", "mean_drop", **drop),
         node("AveragePool", "x", "mean_padded", count_include_pad=1, **over)],
        [value("x", [1, 2, 6, 5])], ranked(4, "max_over,max_drop,mean_inside,mean_drop,mean_padded"), opset=22)
    return case(m, {"x": normal(rng, 1, 2, 6, 5) - 5})


@valid
def qdq_per_channel(rng: Generator) -> Valid:
    """Per-channel int8 weights; activations that saturate and that fall exactly
    between two levels, where rounding goes to the even one."""
    m = model(
        [node("QuantizeLinear", "x,xs,xz", "xq"), node("DequantizeLinear", "xq,xs,xz", "xd"),
         node("DequantizeLinear", "wq,ws,wz", "w", axis=0), node("Conv", "xd,w", "y")],
        [value("x", [1, 3, 4, 4])], [value("y", [1, 3, 2, 2]), value("xq", [1, 3, 4, 4], T.INT8)],
        [const("xs", 0.125), const("xz", -3, np.int8), const("wq", rng.integers(-127, 128, (3, 3, 3, 3)), np.int8),
         const("ws", [2**-7, 2**-5, 2**-9]), const("wz", [0, 0, 0], np.int8)], opset=13)
    x = normal(rng, 1, 3, 4, 4)
    x[0, 0, :2] = [[0.0625, 0.1875, -0.0625, -0.3125], [100, -100, 16.3125, -15.6875]]
    return case(m, {"x": x}, oracle="onnxruntime")


@valid
def topk_large_with_ties(rng: Generator) -> Valid:
    """K above 3840 and given at run time; equal scores keep the lower index first."""
    m = model([node("TopK", "scores,k", "best,index")], [value("scores", [1, 6000]), value("k", [1], T.INT64)],
              ranked(2, "best") + ranked(2, "index", T.INT64), opset=13)
    scores = np.float32(rng.integers(0, 50, (1, 6000)) / 64)
    return case(m, *({"scores": scores, "k": np.array([k], np.int64)} for k in (5000, 200)))


# Invalid: each returns (word, content of model.onnx[, other files]).


@invalid
def pointer_file(rng: Generator) -> Invalid:
    """Cloned without Git LFS."""
    return (
        "lfs",
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{rng.bytes(32).hex()}\nsize 134217728\n".encode(),
    )


@invalid
def web_page(rng: Generator) -> Invalid:
    """The download saved a sign-in page."""
    return "html", b"<!DOCTYPE html>\n<html><head><title>Sign in</title></head><body>Sign in first.</body></html>\n"


@invalid
def torch_checkpoint(rng: Generator) -> Invalid:
    """A checkpoint archive with the wrong extension. Its members hold only filler."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in (("data.pkl", b"\x80\x02}."), ("data/0", rng.bytes(512)), ("version", b"3\n")):
            archive.writestr(zipfile.ZipInfo("epoch_24/" + name), data)
    return "zip", buffer.getvalue()


@invalid
def zero_bytes(rng: Generator) -> Invalid:
    return "empty", b""


@invalid
def half_downloaded(rng: Generator) -> Invalid:
    data = small_net(rng).SerializeToString()
    return "truncated", data[:len(data) // 2]


@invalid
def data_file_left_behind(rng: Generator) -> Invalid:
    m = small_net(rng, "head_kernel")
    externalize(m.graph.initializer[0], location="head_kernel.data")
    return "head_kernel", m


@invalid
def data_file_outside_folder(rng: Generator) -> Invalid:
    """The file exists and is sound, so only the check on its location can refuse it."""
    m, location = small_net(rng, "shared_kernel"), "../../elsewhere/shared_kernel.data"
    return "shared_kernel", m, {location: externalize(m.graph.initializer[0], location=location)}


@invalid
def output_wired_to_input(rng: Generator) -> Invalid:
    """Temporal state fed back inside the graph."""
    return "cycle", model([node("Add", "x,bev", "mixed", name="mix"), node("Relu", "mixed", "bev", name="encode")],
                          [value("x", [4])], [value("bev", [4])])


@invalid
def unknown_operator(rng: Generator) -> Invalid:
    m = small_net(rng)
    m.graph.node[1].op_type = "FrustumWarpTRT"
    return "frustumwarptrt", m


@invalid
def several_unknown_operators(rng: Generator) -> Invalid:
    """One message lists every missing operator, so the middle one appears too."""
    nodes = [node(op, i, o, domain="vendor")
             for op, i, o in (("RayLift", "x", "a"), ("PillarMix", "a", "b"), ("BoxVote", "b", "y"))]
    return "pillarmix", model(nodes, [value("x", [4])], [value("y", [4])], domains=["vendor"])


@invalid
def dims_disagree_with_data(rng: Generator) -> Invalid:
    m = small_net(rng, "fuser_kernel")
    m.graph.initializer[0].raw_data = m.graph.initializer[0].raw_data[:4096]
    return "fuser_kernel", m


@invalid
def terabytes_declared(rng: Generator) -> Invalid:
    """Four terabytes declared, eight kilobytes present."""
    m = small_net(rng, "bev_queries")
    m.graph.initializer[0].dims[1] = 2**34
    m.graph.output[0].CopyFrom(value("y", [1, None]))
    return "bev_queries", m


def put(path: Path, data: bytes | ModelProto | T) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.SerializeToString())


def start(root: Path, fn: Callable[[Generator], Any]) -> tuple[Path, Any]:
    folder = root / fn.__name__
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder, fn(np.random.default_rng(zlib.crc32(fn.__name__.encode())))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path, help="output directory")
    out = parser.parse_args().out

    for fn in VALID:
        folder, (m, feeds, oracle, stored, files) = start(out / "valid", fn)
        onnx.checker.check_model(m, full_check=True)
        for name, data in {"model.onnx": stored, **files}.items():
            put(folder / name, data)
        for k, feed in enumerate(feeds):
            data_set = folder / f"test_data_set_{k}"
            feed = {name: np.asarray(data) for name, data in feed.items()}
            for i, (name, data) in enumerate(feed.items()):
                put(data_set / f"input_{i}.pb", from_array(data, name))
            for i, (info, data) in enumerate(zip(m.graph.output, evaluate(m, feed, oracle), strict=True)):
                tensor = from_array(np.asarray(data), info.name)
                assert tensor.data_type == info.type.tensor_type.elem_type, (folder.name, info.name)
                assert len(tensor.dims) == len(info.type.tensor_type.shape.dim), (folder.name, info.name)
                put(data_set / f"output_{i}.pb", tensor)
        print(f"valid/{folder.name}: {len(feeds)} data set(s), expected values from {oracle}")

    for broken in INVALID:
        folder, (word, content, *files) = start(out / "invalid", broken)
        # A message that only repeats the path must not pass.
        assert word == word.lower() and word not in f"invalid/{folder.name}/model.onnx", folder.name
        for name, data in {"model.onnx": content, "expect.txt": f"{word}\n".encode(), **dict(*files)}.items():
            put(folder / name, data)
        print(f"invalid/{folder.name}: the message must contain {word!r}")

    print(f"{len(VALID)} valid, {len(INVALID)} invalid")


if __name__ == "__main__":
    main()
