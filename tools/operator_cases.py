"""Fills in each "?" among the outputs of ops/std/testdata/cases.txt, whose head describes the format.

Values come from ONNX Runtime, or from onnx.reference for a node that it refuses.
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

TYPES = {"bool": np.dtype(bool)} | {
    f"{kind}{8 * size}": np.dtype(f"{kind}{size}")
    for kind in "fiu"
    for size in (1, 2, 4, 8)
    if (kind, size) != ("f", 1)
}


def parse_tensor(text: str) -> np.ndarray:
    name, extents, values = re.split(r"[\[\]]=?", text)
    dtype, shape = TYPES[name], json.loads(f"[{extents}]")
    if values:
        number = float if dtype.kind == "f" else int
        return np.array([number(v) for v in values.split(",")], dtype).reshape(shape)
    steps = (np.arange(np.prod(shape, dtype=int)) * 7 + 3) % 11
    return ((steps - 5) / 4 if dtype.kind == "f" else steps).astype(dtype).reshape(shape)


def format_tensor(array: np.ndarray) -> str:
    name = next(name for name, dtype in TYPES.items() if dtype == array.dtype)
    values = ",".join(f"{v:.6g}" if array.dtype.kind == "f" else str(int(v)) for v in array.flat)
    return f"{name}[{','.join(map(str, array.shape))}]" + (f"={values}" if values else "")


def parse_attribute(text: str) -> Any:
    if re.match(r"\w+\[", text):
        return numpy_helper.from_array(parse_tensor(text))
    return json.loads(text)


def evaluate(head: str, inputs: str, count: int) -> Any:
    name, opset, *attributes = head.split()
    names = ["" if text == "_" else f"x{i}" for i, text in enumerate(inputs.split())]
    feed = {name: parse_tensor(text) for name, text in zip(names, inputs.split()) if name}
    outputs = [f"y{i}" for i in range(count)]
    values = {key: parse_attribute(value) for key, value in (a.split("=", 1) for a in attributes)}
    graph = helper.make_graph(
        [helper.make_node(name, names, outputs, **values)],
        name,
        [helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in feed.items()],
        [onnx.ValueInfoProto(name=output) for output in outputs],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", int(opset))], ir_version=10)
    try:
        return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    except Exception as error:  # it has no public base class for its errors
        print(f"{head}: using onnx.reference, since {error}")
        return ReferenceEvaluator(model).run(None, feed)


def complete(line: str) -> str:
    if line.startswith("#") or not line.endswith("?"):
        return line
    head, inputs, outputs = (part.strip() for part in line.split("|"))
    results = evaluate(head, inputs, outputs.count("?"))
    return f"{head} | {inputs} | {' '.join(format_tensor(np.asarray(r)) for r in results)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    path = parser.parse_args().cases
    path.write_text("".join(complete(line) + "\n" for line in path.read_text().splitlines()))


if __name__ == "__main__":
    main()
