"""YOLOv8n's architecture, with non-maximum suppression in the graph."""

import torch
from torch import nn

_CLASSES = 80
_BINS = 16
"""Each side of a box is a distribution over this many distances."""
_STRIDES = (8, 16, 32)
_MIN_SCORE, _MAX_OVERLAP, _MAX_BOXES = 0.25, 0.45, 100


class Yolo(nn.Module):
    """Give a row for each detection: its centre, its size, its score and its class."""

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            [
                nn.Sequential(_convolution(3, 16, 3, 2), *_stage(16, 1), *_stage(32, 2)),
                nn.Sequential(*_stage(64, 2)),
                nn.Sequential(*_stage(128, 1), _Pyramid(256)),
            ]
        )
        self.up = nn.ModuleList([_SplitBlock(384, 128), _SplitBlock(192, 64)])
        self.shrink = nn.ModuleList(_convolution(width, width, 3, 2) for width in (64, 128))
        self.down = nn.ModuleList([_SplitBlock(192, 128), _SplitBlock(384, 256)])
        self.box_heads = nn.ModuleList(_head(width, 4 * _BINS) for width in (64, 128, 256))
        self.class_heads = nn.ModuleList(_head(width, _CLASSES) for width in (64, 128, 256))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        levels = self._levels(image)
        boxes, scores = self._boxes(levels), self._logits(levels).sigmoid()
        kept = _Suppression.apply(boxes, scores)
        classes, anchors = kept[:, 1], kept[:, 2]
        kept_scores = scores.flatten()[classes * scores.shape[2] + anchors]
        return torch.cat([boxes[0][anchors], kept_scores[:, None], classes[:, None].float()], 1)

    def aim(self, image: torch.Tensor) -> None:
        """Scale the class heads so that some dozens of boxes in `image` pass the least score.

        That score falls in the widest gap between two of them, as a trained model is seldom unsure.
        """
        logits = self._logits(self._levels(image)).flatten().topk(80).values
        rank = 40 + (logits[40:-1] - logits[41:]).argmax()
        threshold = logits[rank : rank + 2].mean()
        scale = 4 / (logits[0] - threshold)
        for *_, last in self.class_heads:
            last.weight.mul_(scale)
            last.bias.sub_(threshold).mul_(scale).add_(torch.tensor(_MIN_SCORE).logit())

    def _levels(self, x: torch.Tensor) -> list[torch.Tensor]:
        fine, middle, coarse = (x := stage(x) for stage in self.stages)
        middle = self.up[0](torch.cat([_doubled(coarse), middle], 1))
        fine = self.up[1](torch.cat([_doubled(middle), fine], 1))
        middle = self.down[0](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.down[1](torch.cat([self.shrink[1](middle), coarse], 1))
        return [fine, middle, coarse]

    def _logits(self, levels: list[torch.Tensor]) -> torch.Tensor:
        return _by_anchor(self.class_heads, levels)

    def _boxes(self, levels: list[torch.Tensor]) -> torch.Tensor:
        bins = _by_anchor(self.box_heads, levels).view(1, 4, _BINS, -1).transpose(1, 2).softmax(1)
        weights = torch.arange(float(_BINS)).view(1, _BINS, 1, 1)
        before, after = nn.functional.conv2d(bins, weights).view(1, 4, -1).chunk(2, 1)
        anchors = self._anchors(levels)
        boxes = torch.cat([anchors[:2] + (after - before) / 2, before + after], 1) * anchors[2]
        return boxes.transpose(1, 2)

    def _anchors(self, levels: list[torch.Tensor]) -> torch.Tensor:
        """Return each cell's centre and its stride, as three rows."""
        return torch.tensor(
            [
                (x + 0.5, y + 0.5, stride)
                for level, stride in zip(levels, _STRIDES, strict=True)
                for y in range(level.shape[2])
                for x in range(level.shape[3])
            ]
        ).T


class OpenYolo(Yolo):
    """Give every anchor's box and scores, for an image of any size, as a dynamic export does."""

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        levels = self._levels(image)
        return torch.cat([self._boxes(levels).transpose(1, 2), self._logits(levels).sigmoid()], 1)

    def _anchors(self, levels: list[torch.Tensor]) -> torch.Tensor:
        rows = []
        for level, stride in zip(levels, _STRIDES, strict=True):
            centres = (torch.arange(size, dtype=torch.float32) + 0.5 for size in level.shape[2:])
            y, x = torch.meshgrid(*centres, indexing="ij")
            rows.append(torch.stack([x, y, torch.full_like(x, stride)]).view(3, -1))
        return torch.cat(rows, 1)


class _Suppression(torch.autograd.Function):
    """ONNX's NonMaxSuppression. It is only ever traced, so `forward` gives just the right type."""

    @staticmethod
    def forward(_context: object, _boxes: torch.Tensor, _scores: torch.Tensor) -> torch.Tensor:
        return torch.zeros(1, 3, dtype=torch.int64)

    @staticmethod
    def symbolic(graph: torch.Graph, boxes: torch.Value, scores: torch.Value) -> torch.Value:
        limits = (_MAX_BOXES, _MAX_OVERLAP, _MIN_SCORE)
        constants = [graph.op("Constant", value_t=torch.tensor([limit])) for limit in limits]
        return graph.op("NonMaxSuppression", boxes, scores, *constants, center_point_box_i=1)


class _SplitBlock(nn.Module):
    """Pass half of the channels through a chain of bottlenecks, and merge every result."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        half, self.residual = outputs // 2, residual
        self.first = _convolution(inputs, outputs, 1)
        self.chain = nn.ModuleList(
            nn.Sequential(_convolution(half, half, 3), _convolution(half, half, 3))
            for _ in range(depth)
        )
        self.last = _convolution((2 + depth) * half, outputs, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = list(self.first(x).split(self.first[0].out_channels // 2, 1))
        for bottleneck in self.chain:
            result = bottleneck(parts[-1])
            parts.append(parts[-1] + result if self.residual else result)
        return self.last(torch.cat(parts, 1))


class _Pyramid(nn.Module):
    """Merge an image with three ever wider maxima of it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = _convolution(width, width // 2, 1)
        self.last = _convolution(2 * width, width, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = [self.first(x)]
        for _ in range(3):
            parts.append(nn.functional.max_pool2d(parts[-1], 5, 1, 2))
        return self.last(torch.cat(parts, 1))


def _convolution(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


def _stage(inputs: int, depth: int) -> list[nn.Module]:
    width = 2 * inputs
    return [_convolution(inputs, width, 3, 2), _SplitBlock(width, width, depth, residual=True)]


def _head(inputs: int, width: int) -> nn.Sequential:
    layers = [_convolution(inputs, width, 3), _convolution(width, width, 3)]
    return nn.Sequential(*layers, nn.Conv2d(width, width, 1))


def _doubled(x: torch.Tensor) -> torch.Tensor:
    return nn.functional.interpolate(x, scale_factor=2)


def _by_anchor(heads: nn.ModuleList, levels: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat([head(x).flatten(2) for head, x in zip(heads, levels, strict=True)], 2)
