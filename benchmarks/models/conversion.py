"""Conversion of a PyTorch module to ONNX."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx
import torch
from torch import nn

Inputs: TypeAlias = Mapping[str, torch.Tensor]


class Exported(NamedTuple):
    """An ONNX model, and inputs that it can run on."""

    model: onnx.ModelProto
    sample_inputs: Mapping[str, np.ndarray]


Exporter: TypeAlias = Callable[[], Exported]


def random_image(side: int = 224) -> Inputs:
    """Return the inputs of an image model: one square RGB image of noise."""
    return {"image": torch.randn(1, 3, side, side)}


def trace(
    module: nn.Module,
    inputs: Inputs,
    opset: int,
    open_axes: Sequence[str] | Mapping[int, str] = ("batch",),
    output_axes: Mapping[int, str] | None = None,
) -> Exported:
    """Convert a module with the TorchScript exporter, which can write old opsets.

    `open_axes` names the axes of every input that stay open: by number, or the leading ones. The
    one output has the same, unless `output_axes` is given.
    """
    axes = dict(open_axes if isinstance(open_axes, Mapping) else enumerate(open_axes))
    file = io.BytesIO()
    torch.onnx.export(
        module.eval(),
        tuple(inputs.values()),
        file,
        dynamo=False,
        opset_version=opset,
        input_names=list(inputs),
        output_names=["output"],
        dynamic_axes=dict.fromkeys(inputs, axes) | {"output": output_axes or axes},
    )
    return Exported(onnx.load_from_string(file.getvalue()), _arrays(inputs))


def capture(module: nn.Module, inputs: Inputs, outputs: Sequence[str]) -> Exported:
    """Convert a module at fixed shapes with `torch.export`, PyTorch's default exporter."""
    model = torch.onnx.export(
        module.eval(),
        tuple(inputs.values()),
        opset_version=18,
        input_names=list(inputs),
        output_names=outputs,
        verbose=False,
    ).model_proto
    for node in model.graph.node:
        # It holds stack traces, which would make the file depend on where it was exported.
        node.ClearField("metadata_props")
    return Exported(model, _arrays(inputs))


def _arrays(inputs: Inputs) -> dict[str, np.ndarray]:
    return {name: tensor.numpy() for name, tensor in inputs.items()}
