"""Loads what ONNX Runtime lacks in `onnx.reference`, unless that would compute it wrongly."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from onnx import helper

from aoe.frontend.host.session import Run
from aoe.frontend.subgraphs import all_nodes
from aoe.kernels.errors import UnsupportedError

_FIRST_RIGHT_OPSET = {"BatchNormalization": 14, "Resize": 11, "RoiAlign": 16}
"""In older opsets these operators meant something else, which `onnx.reference` overlooks."""
_DEFAULT_ACTIVATIONS = {
    "RNN": [b"Tanh"],
    "GRU": [b"Sigmoid", b"Tanh"],
    "LSTM": [b"Sigmoid", b"Tanh", b"Tanh"],
}


def load_in_numpy(model: onnx.ModelProto) -> Run:
    """Load a model in `onnx.reference`. Raises `UnsupportedError` if it cannot be trusted there."""
    from onnx.reference import ReferenceEvaluator  # Slow to import, and seldom needed.

    from aoe.frontend.host.loops import Loop, Scan

    opset = next((entry.version for entry in model.opset_import if not entry.domain), 0)
    ranks = {info.name: len(info.type.tensor_type.shape.dim) for info in model.graph.input}
    for node in all_nodes(model.graph.node):
        if form := _mishandled_form(node, opset, ranks):
            raise UnsupportedError(f"onnx.reference mishandles {node.op_type} {form}")
    try:
        evaluator = ReferenceEvaluator(model, new_ops=[Loop, Scan])
    except Exception:  # noqa: BLE001 (its errors share no base class)
        raise UnsupportedError("onnx.reference does not implement it") from None

    def run(inputs: Mapping[str, Any]) -> dict[str, Any]:
        with np.errstate(all="ignore"):
            # A result may be a view of an input, whose memory will be used again.
            results = evaluator.run(None, deepcopy(dict(inputs)))
        return dict(zip(evaluator.output_names, results, strict=True))

    return run


def _mishandled_form(node: onnx.NodeProto, opset: int, ranks: Mapping[str, int]) -> str | None:
    """Return what about a node makes `onnx.reference` give a wrong result, if anything does."""
    given = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    forms = {}
    if first_right := _FIRST_RIGHT_OPSET.get(node.op_type):
        forms[f"before opset {first_right}"] = opset < first_right
    match node.op_type:
        case "Optional":
            forms["in every form"] = True
        case "Resize":
            mode = given.get("coordinate_transformation_mode")
            forms["with tf_half_pixel_for_nn"] = mode == b"tf_half_pixel_for_nn"
        case "MaxPool":
            steps = [*given.get("strides", ()), *given.get("dilations", ())]
            forms["with SAME_LOWER"] = given.get("auto_pad") == b"SAME_LOWER" and len(steps) > 0
            forms["with indices and stride 1"] = any(node.output[1:]) and max([1, *steps]) == 1
        case "Softmax" | "LogSoftmax" | "Hardmax":
            is_last = given.get("axis", 1) in (-1, ranks.get(node.input[0], 0) - 1)
            forms["over several axes"] = opset < 13 and not is_last
        case "RNN" | "GRU" | "LSTM":
            usual = _DEFAULT_ACTIVATIONS[node.op_type]
            forms = {
                "with sequence_lens": any(node.input[4:5]),
                "with clip": "clip" in given,
                "with input_forget": bool(given.get("input_forget")),
                "with other activations": given.get("activations", usual) not in (usual, usual * 2),
            }
    return next((form for form, applies in forms.items() if applies), None)
