"""The networks that zoo.py exports, each with example inputs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn
from torchvision.transforms import functional

Named = dict[str, Tensor]


@dataclass
class Network:
    module: nn.Module
    data_sets: list[Named]
    outputs: tuple[str, ...] = ("logits",)
    # For each input or output, the names of the axes that may change between runs.
    dynamic: dict[str, dict[int, str]] = field(default_factory=dict)


Builder = Callable[[Tensor], Network]


class Adapted(nn.Module):
    """A module whose result is reduced to the tensors worth exporting."""

    def __init__(self, inner: nn.Module, pick: Callable[[Any], Any]) -> None:
        super().__init__()
        self.inner, self.pick = inner, pick

    def forward(self, image: Tensor) -> Any:
        return self.pick(self.inner(image))


def resized(picture: Tensor, height: int, width: int) -> Tensor:
    return functional.resize(picture, [height, width])[None].clamp(0, 1).contiguous()


def normalized(picture: Tensor, height: int = 224, width: int = 224) -> Named:
    mean, deviation = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    return {"image": functional.normalize(resized(picture, height, width), mean, deviation)}


def settle(module: nn.Module, *inputs: Tensor) -> None:
    """Gives random weights the BatchNorm statistics of a batch, so that signals neither die nor explode."""
    module.eval()
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        nn.init.uniform_(norm.weight, 0.3, 0.7)
        nn.init.normal_(norm.bias, 0.2, 0.2)
        norm.train()
    module(*inputs)
    for norm in norms:
        norm.running_var += 0.1 * norm.running_var.mean()  # a nearly constant channel would amplify rounding
    module.eval()


def varied(image: Tensor) -> Tensor:
    return torch.cat([image, image.flip(2), image.flip(1, 3)])


def trained_classifier(name: str, dynamic: bool = False, side: int = 224) -> Builder:
    def build(picture: Tensor) -> Network:
        network = Network(timm.create_model(name, pretrained=True), [normalized(picture, side, side)])
        if dynamic:
            network.data_sets.append({"image": varied(normalized(picture, 160, 256)["image"])})
            network.dynamic = {"image": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}}
        return network

    return build


def random_classifier(name: str) -> Builder:
    def build(picture: Tensor) -> Network:
        module, inputs = torchvision.models.get_model(name), normalized(picture)
        settle(module, varied(inputs["image"]))
        return Network(module, [inputs])

    return build


def transformer(kind: str, name: str, outputs: tuple[str, ...], size: tuple[int, int] = (224, 224)) -> Builder:
    def build(picture: Tensor) -> Network:
        module = getattr(transformers, kind).from_pretrained(name)
        adapted = Adapted(module, lambda result: tuple(result[key] for key in outputs))
        return Network(adapted, [normalized(picture, *size)], outputs)

    return build


def random_transformer(kind: str, settings: str, output: str, side: int) -> Builder:
    def build(picture: Tensor) -> Network:
        module, inputs = getattr(transformers, kind)(getattr(transformers, settings)()), normalized(picture, side, side)
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                layer.reset_parameters()  # the library's own are so small that the result vanishes
        settle(module, varied(inputs["image"]))
        return Network(Adapted(module, lambda result: result[output]), [inputs], (output,))

    return build


def video_classifier(picture: Tensor) -> Network:
    image = normalized(picture, 112, 112)["image"]
    module, clip = torchvision.models.video.r2plus1d_18(), torch.stack([image.roll(t, 3) for t in range(8)], 2)
    return Network(module, [{"clip": clip}])


def detector(name: str, **options: Any) -> Builder:
    """The whole of a torchvision detector: resizing, anchors, decoding and NMS."""

    def build(picture: Tensor) -> Network:
        module = torchvision.models.get_model(name, weights_backbone=None, num_classes=11, **options)
        image, outputs = resized(picture, 320, 320), ("boxes", "scores", "labels")
        for key, layer in module.named_modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and ("head" in key or "rpn" in key):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")  # spreads the scores, so that none tie
        settle(module, varied(image))
        adapted = Adapted(module, lambda found: tuple(found[0][key] for key in outputs))
        return Network(adapted, [{"image": image}], outputs, {key: {0: "found"} for key in outputs})

    return build


def segmenter(name: str) -> Builder:
    def build(picture: Tensor) -> Network:
        module, inputs = torchvision.models.get_model(name, weights_backbone=None), normalized(picture, 384, 640)
        settle(module, varied(inputs["image"]))
        adapted = Adapted(module, lambda result: (result["out"].log_softmax(1), result["out"].argmax(1)))
        return Network(adapted, [inputs], ("log_probabilities", "classes"))

    return build


def conv_block(inputs: int, outputs: int, depth: int) -> nn.Sequential:
    """Halves the resolution, then keeps it for depth layers."""
    unit = torchvision.ops.Conv2dNormActivation
    return nn.Sequential(unit(inputs, outputs, stride=2), *(unit(outputs, outputs) for _ in range(depth)))


class PointPillars(nn.Module):
    """PointPillars at its KITTI size, from decorated pillars to the anchor head's maps."""

    HEIGHT, WIDTH, POINTS, FEATURES = 496, 432, 32, 10

    def __init__(self) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(self.FEATURES, 64, bias=False), nn.BatchNorm1d(64)
        self.blocks = nn.ModuleList([conv_block(64, 64, 3), conv_block(64, 128, 5), conv_block(128, 256, 5)])
        self.enlargers = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(64 * s, 128, s, s, bias=False), nn.BatchNorm2d(128), nn.ReLU())
            for s in (1, 2, 4)
        )
        self.heads = nn.ModuleList(nn.Conv2d(384, channels, 1) for channels in (18, 42, 12))

    def forward(self, pillars: Tensor, cells: Tensor) -> tuple[Tensor, ...]:
        features = self.norm(self.linear(pillars).transpose(1, 2)).relu().amax(2)
        canvas = features.new_zeros(self.HEIGHT * self.WIDTH, 64)
        canvas[cells] = features
        x, scales = canvas.t().reshape(1, 64, self.HEIGHT, self.WIDTH), []
        for block, enlarge in zip(self.blocks, self.enlargers):
            x = block(x)
            scales.append(enlarge(x))
        joined = torch.cat(scales, 1)
        return tuple(head(joined).permute(0, 2, 3, 1) for head in self.heads)


def point_pillars(_: Tensor) -> Network:
    def sweep(count: int) -> Named:
        filled = torch.arange(PointPillars.POINTS) <= torch.randint(PointPillars.POINTS, (count, 1))
        pillars = torch.randn(count, PointPillars.POINTS, PointPillars.FEATURES) * filled[..., None]
        return {"pillars": pillars, "cells": torch.randperm(PointPillars.HEIGHT * PointPillars.WIDTH)[:count]}

    module, data_sets = PointPillars(), [sweep(12_000), sweep(7_001)]
    settle(module, *data_sets[0].values())
    return Network(module, data_sets, ("classes", "boxes", "directions"), {key: {0: "count"} for key in data_sets[0]})
