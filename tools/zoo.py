"""Exports well-known perception networks as ONNX cases, with ONNX Runtime's outputs as expected values.

    python zoo.py OUT [NAME ...] [--picture FILE]

Each goes to OUT/NAME; check it with `bevrt verify OUT/NAME`. Trained weights come from Hugging Face
and keep their own licences. The others are seeded and random.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path

import onnx
import onnxruntime
import torch
from onnx import numpy_helper
from PIL import Image
from torchvision.transforms import functional

import zoo_models as models
from zoo_models import Network

PICTURE = Path(__file__).parent.parent / "testdata/bevformer-micro/frame/CAM_FRONT.png"


def torchscript(network: Network, path: Path) -> None:
    inputs = network.data_sets[0]
    torch.onnx.export(
        network.module, tuple(inputs.values()), path, input_names=list(inputs), output_names=list(network.outputs),
        dynamic_axes=network.dynamic, opset_version=17, dynamo=False,
    )  # fmt: skip


def dynamo(network: Network, path: Path) -> None:
    inputs = network.data_sets[-1]  # this exporter would fix an extent of 1, which the first has for its batch
    shapes = tuple(network.dynamic.get(name) for name in inputs) if network.dynamic else None
    torch.onnx.export(
        network.module, tuple(inputs.values()), path, input_names=list(inputs), output_names=list(network.outputs),
        dynamic_shapes=shapes, dynamo=True, verbose=False,
    )  # fmt: skip


ZOO: dict[str, tuple[models.Builder, Callable[[Network, Path], None]]] = {
    "mobilenet-v2": (models.random_classifier("mobilenet_v2"), torchscript),
    "efficientnet-b0": (models.trained_classifier("efficientnet_b0.ra_in1k"), torchscript),
    "regnet-y-800mf": (models.random_classifier("regnet_y_800mf"), torchscript),
    "resnext50": (models.random_classifier("resnext50_32x4d"), torchscript),
    "shufflenet-v2": (models.random_classifier("shufflenet_v2_x1_0"), torchscript),
    "ssdlite": (models.detector("ssdlite320_mobilenet_v3_large", detections_per_img=100), torchscript),
    "faster-rcnn": (models.detector("fasterrcnn_mobilenet_v3_large_320_fpn"), torchscript),
    "deeplab-v3": (models.segmenter("deeplabv3_mobilenet_v3_large"), torchscript),
    "pointpillars": (models.point_pillars, torchscript),
    "resnet50": (models.trained_classifier("resnet50.a1_in1k"), torchscript),
    "dinov2-small": (models.transformer("Dinov2Model", "facebook/dinov2-small", ("last_hidden_state",)), torchscript),
    "detr-resnet50": (
        models.transformer("DetrForObjectDetection", "facebook/detr-resnet-50", ("logits", "pred_boxes"), (480, 640)),
        torchscript,
    ),
    "resnet18-dynamic": (models.trained_classifier("resnet18.a1_in1k", dynamic=True), dynamo),
    "mobilenet-v3": (models.trained_classifier("mobilenetv3_large_100.ra_in1k"), dynamo),
    "convnext-tiny": (models.trained_classifier("convnext_tiny.fb_in1k"), dynamo),
    "vit-base": (models.transformer("ViTForImageClassification", "google/vit-base-patch16-224", ("logits",)), dynamo),
    "swin-tiny": (models.random_classifier("swin_t"), dynamo),
    "densenet121": (models.random_classifier("densenet121"), torchscript),
    "deit-tiny": (models.trained_classifier("deit_tiny_patch16_224.fb_in1k"), torchscript),
    "mobilenet-v4": (models.trained_classifier("mobilenetv4_conv_small.e2400_r224_in1k"), torchscript),
    "r2plus1d": (models.video_classifier, torchscript),
    "fcn-resnet50": (models.segmenter("fcn_resnet50"), dynamo),
    # No kernel was chosen or tuned on those below.
    "mnasnet": (models.random_classifier("mnasnet1_0"), torchscript),
    "efficientnet-v2-s": (models.random_classifier("efficientnet_v2_s"), torchscript),
    "googlenet": (models.random_classifier("googlenet"), torchscript),
    "retinanet": (models.detector("retinanet_resnet50_fpn", min_size=320, detections_per_img=100), torchscript),
    "fcos": (models.detector("fcos_resnet50_fpn", min_size=320), torchscript),
    "lraspp": (models.segmenter("lraspp_mobilenet_v3_large"), torchscript),
    "inception-v3": (models.trained_classifier("inception_v3.tv_in1k", side=299), torchscript),
    "segformer": (
        models.random_transformer("SegformerForSemanticSegmentation", "SegformerConfig", "logits", 512),
        torchscript,
    ),
    "mobilevit": (
        models.random_transformer("MobileViTForSemanticSegmentation", "MobileViTConfig", "logits", 256),
        torchscript,
    ),
    "depth-anything": (
        models.random_transformer("DepthAnythingForDepthEstimation", "DepthAnythingConfig", "predicted_depth", 518),
        dynamo,
    ),
    "regnet-x-1600mf": (models.random_classifier("regnet_x_1_6gf"), dynamo),
    "squeezenet": (models.random_classifier("squeezenet1_1"), dynamo),
    "maxvit-tiny": (models.random_classifier("maxvit_t"), dynamo),
}


def write_data_sets(network: Network, model: Path) -> None:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    for number, inputs in enumerate(network.data_sets):
        feed = {name: value.numpy() for name, value in inputs.items()}
        results = dict(zip(network.outputs, session.run(list(network.outputs), feed)))
        folder = model.parent / f"test_data_set_{number}"
        folder.mkdir(exist_ok=True)
        for side, arrays in (("input", feed), ("output", results)):
            for i, (name, array) in enumerate(arrays.items()):
                onnx.save_tensor(numpy_helper.from_array(array, name), folder / f"{side}_{i}.pb")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", choices=ZOO, metavar="NAME", help=f"default: all of {', '.join(ZOO)}")
    parser.add_argument("--picture", type=Path, default=PICTURE, help="the input of the image networks")
    args = parser.parse_args()
    picture = functional.to_tensor(Image.open(args.picture).convert("RGB"))
    torch.set_grad_enabled(False)
    for name in args.names or ZOO:
        build, export = ZOO[name]
        torch.manual_seed(0)
        network, model = build(picture), args.out / name / "model.onnx"
        network.module.eval()
        model.parent.mkdir(parents=True, exist_ok=True)
        export(network, model)
        write_data_sets(network, model)
        print(model.parent, flush=True)


if __name__ == "__main__":
    main()
