"""U-Net, which neither timm nor torchvision defines."""

from collections.abc import Callable

import torch
from torch import nn


def plain_convolutions(inputs: int, outputs: int) -> nn.Module:
    """Return the original block: two convolutions, each with a ReLU."""
    first, second = (nn.Conv2d(n, outputs, 3, padding=1) for n in (inputs, outputs))
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())


def normalized_convolutions(inputs: int, outputs: int) -> nn.Module:
    """Return two convolutions, each with an instance norm and a leaky ReLU."""
    layers: list[nn.Module] = []
    for width in (inputs, outputs):
        convolution = nn.Conv2d(width, outputs, 3, padding=1)
        layers += [convolution, nn.InstanceNorm2d(outputs, affine=True), nn.LeakyReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """Halve the image four times, with padded convolutions; learn to upsample."""

    def __init__(
        self, width: int = 64, block: Callable[[int, int], nn.Module] = plain_convolutions
    ) -> None:
        super().__init__()
        widths = [width << level for level in range(5)]
        self.down = nn.ModuleList(map(block, [3, *widths], widths))
        self.up = nn.ModuleList(nn.ConvTranspose2d(w, w // 2, 2, 2) for w in widths[:0:-1])
        self.merge = nn.ModuleList(block(w, w // 2) for w in widths[:0:-1])
        self.last = nn.Conv2d(width, 1, 1)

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
