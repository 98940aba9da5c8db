"""Quantises a model with ONNX Runtime's quantize_static, as users do, into a Q/DQ file.

    python quantize.py MODEL.onnx DATA_SET_DIR --out FILE [--unsigned] [--per-channel]

DATA_SET_DIR holds input_N.pb files with their tensor names set, and is the one calibration sample.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization


class OneSample(quantization.CalibrationDataReader):
    def __init__(self, data: Path) -> None:
        tensors = [onnx.load_tensor(path) for path in data.glob("input_*.pb")]
        self.feeds = iter([{tensor.name: numpy_helper.to_array(tensor) for tensor in tensors}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--unsigned", action="store_true", help="activations are uint8, not int8")
    parser.add_argument("--per-channel", action="store_true", help="weights have a scale for each output channel")
    args = parser.parse_args()
    args.out.parent.mkdir(parents=True, exist_ok=True)
    activations = quantization.QuantType.QUInt8 if args.unsigned else quantization.QuantType.QInt8
    quantization.quantize_static(
        args.model, args.out, OneSample(args.data), per_channel=args.per_channel, activation_type=activations
    )


if __name__ == "__main__":
    main()
