"""The onnx package's node cases on ordinary tensors, and how a runtime fares on one."""

import warnings
from enum import Enum
from functools import cache

import numpy as np
import onnx
from model_builders import run_onnxruntime
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import aoe.backend
from aoe.frontend.importer.tensors import dtype_name
from aoe.frontend.subgraphs import all_nodes
from aoe.kernels.ir.graph import DTYPES


class Outcome(Enum):
    ON_CHIP = "passes with nothing on the host"
    PASSES = "passes"
    REFUSED = "raises an error"
    WRONG = "gives other numbers"


@cache
def ordinary_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases(None)
    return [case for case in found if _is_ordinary(case.model.graph)]


def _is_ordinary(graph):
    ends = (*graph.input, *graph.output)
    return all(dtype_name(info.type.tensor_type.elem_type) in DTYPES for info in ends)


def as_array(item):
    return numpy_helper.to_array(item) if isinstance(item, onnx.TensorProto) else np.asarray(item)


def inputs_of(case):
    names = (info.name for info in case.model.graph.input)
    return dict(zip(names, map(as_array, case.data_sets[0][0]), strict=True))


def difference(case, outputs, expected=None):
    """Return what ONNX's own runner would object to at the case's tolerances, or None."""
    expected = case.data_sets[0][1] if expected is None else expected
    try:
        for output, wanted in zip(outputs, map(as_array, expected), strict=True):
            np.testing.assert_allclose(output, wanted, case.rtol, case.atol, strict=True)
    except (AssertionError, ValueError, TypeError) as error:
        return " ".join(str(error).split())
    return None


def is_random(case):
    types = {node.op_type for node in all_nodes(case.model.graph.node)}
    return any(each.startswith(("Random", "Bernoulli", "Multinomial")) for each in types)


def run_through_backend(case):
    """Return the outcome, and the outputs or the error. Any but an `AoeError` is raised."""
    try:
        prepared = aoe.backend.prepare(case.model)
        outputs = prepared.run(inputs_of(case))
    except aoe.AoeError as error:
        return Outcome.REFUSED, error
    if difference(case, outputs):
        return Outcome.WRONG, outputs
    return Outcome.PASSES if prepared.compiled.build.plan.host_steps else Outcome.ON_CHIP, outputs


def run_reference(case):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(case.model).run(None, inputs_of(case))


def run_peer(case):
    return list(run_onnxruntime(case.model, inputs_of(case)).values())


def run_peer_in_float64(case):
    """Run a case of float32 in float64, which shows where the case holds its own rounding error."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for info in (*model.graph.input, *model.graph.output):
        if info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
            info.type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
    inputs = {name: _cast(x, "float32", "float64") for name, x in inputs_of(case).items()}
    return [_cast(y, "float64", "float32") for y in run_onnxruntime(model, inputs).values()]


def _cast(array, old, new):
    return array.astype(new) if array.dtype == old else array
