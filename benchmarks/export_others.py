"""Graphs for more of the published rows, with no weights: `python export_others.py FOLDER`.

It runs in the peers' environment, since it needs torch, torchvision and timm.
"""

import io
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

import onnx
import torch
from torch import nn

# Only torchvision's definitions are used. Its native operators may not match this torch.
sys.modules["torchvision._meta_registrations"] = ModuleType("unused")
import timm  # noqa: E402
from torchvision import models  # noqa: E402

_LARGEST_KEPT = 1024


class UNet(nn.Module):
    """Four halvings from 64 channels, with padded convolutions and learnt upsampling."""

    def __init__(self) -> None:
        super().__init__()
        widths = [64, 128, 256, 512, 1024]
        self.down = nn.ModuleList(map(self._twice, [3, *widths], widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(w, w // 2, 2, 2) for w in widths[:0:-1])
        self.merge = nn.ModuleList(self._twice(w, w // 2) for w in widths[:0:-1])
        self.last = nn.Conv2d(64, 1, 1)

    @staticmethod
    def _twice(inputs: int, outputs: int) -> nn.Module:
        first, second = (nn.Conv2d(n, outputs, 3, padding=1) for n in (inputs, outputs))
        return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for stage in self.down[:-1]:
            skips.append(stage(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for up, merge, skip in zip(self.up, self.merge, skips[::-1], strict=True):
            x = up(x)
            if odd := int(skip.shape[-1]) - int(x.shape[-1]):
                x = nn.functional.pad(x, [0, odd, 0, odd])
            x = merge(torch.cat([skip, x], 1))
        return self.last(x)


def cifar_resnet50() -> nn.Module:
    model = models.resnet50(num_classes=100)
    model.conv1, model.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    return model


def from_timm(name: str) -> Callable[[], nn.Module]:
    return partial(timm.create_model, name)


BUILDERS = {
    "alexnet": (models.alexnet, 224),
    "googlenet": (partial(models.googlenet, aux_logits=False, init_weights=False), 224),
    "mobilenet_v3_small": (models.mobilenet_v3_small, 224),
    "repvgg_a0": (from_timm("repvgg_a0"), 224),
    "resnet50_cifar100": (cifar_resnet50, 32),
    "seresnet50": (from_timm("seresnet50"), 224),
    "shufflenet_v2_x1_0": (models.shufflenet_v2_x1_0, 224),
    "squeezenet1_1": (models.squeezenet1_1, 224),
    "unet": (UNet, 572),
    "vit_base_patch16_384": (from_timm("vit_base_patch16_384"), 384),
    "vit_base_patch8_224": (from_timm("vit_base_patch8_224"), 224),
}


def export(module: nn.Module, side: int) -> onnx.ModelProto:
    # Fresh layers have equal constants, which the exporter would merge.
    for tensor in module.state_dict().values():
        if tensor.is_floating_point() and tensor.ndim == 1:
            tensor.uniform_(0.5, 1)
    file, image = io.BytesIO(), torch.zeros(1, 3, side, side)
    names = {"input_names": ["image"], "dynamic_axes": {"image": {0: "batch"}}}
    torch.onnx.export(module.eval(), (image,), file, opset_version=17, dynamo=False, **names)
    model = onnx.load_from_string(file.getvalue())
    for weight in model.graph.initializer:
        if (length := len(weight.raw_data)) > _LARGEST_KEPT:
            onnx.external_data_helper.set_external_data(weight, "absent", 0, length)
            weight.ClearField("raw_data")
    return model


def main() -> None:
    warnings.simplefilter("ignore")
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, (build, side) in BUILDERS.items():
        (folder / f"{name}.onnx").write_bytes(export(build(), side).SerializeToString())


if __name__ == "__main__":
    main()
