"""Random networks in random formats and cuts, against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_builders import run_onnxruntime, structured_inputs
from random_graphs import SEEDED, models
from random_plans import in_random_formats_and_cuts
from workloads import half, workload_of

from aoe.kernels.ir.primitives import Map, Reduce
from aoe.kernels.ir.strips import Strip, cut_workload


def assert_matches_onnx_runtime(compiled, model):
    inputs = structured_inputs(model)
    outputs = compiled.run(inputs)
    for name, expected in run_onnxruntime(model, inputs).items():
        tolerance = 0.01 * max(np.abs(expected).max(), 0.3)
        np.testing.assert_allclose(outputs[name], expected, atol=tolerance, strict=True)


def check_random_formats_and_cuts(examples):
    axes = []

    @settings(SEEDED, max_examples=examples)
    @given(models(([1, 2, 3], [3, 16, 18], [5, 12, 33], [4, 16])), st.data())
    def check(model, data):
        compiled, cuts = in_random_formats_and_cuts(model, data)
        axes.extend(cut.axis for cut in cuts)
        assert_matches_onnx_runtime(compiled, model)

    check()
    assert min(axes.count(0), axes.count(2)) > examples / 10


def test_a_kernel_is_not_cut_along_an_axis_that_it_sums_over():
    steps = [(Reduce("sum", (2, 3)), 0), (Map("mul"), -1, 1)]
    workload = workload_of([half((2, 3, 5, 4))] * 2, steps)
    assert cut_workload(workload, Strip(2, 0, 2)) is None
    assert cut_workload(workload, Strip(0, 0, 1))[0].output.shape == (1, 3, 5, 4)


def test_random_formats_and_cuts_match_onnx_runtime():
    check_random_formats_and_cuts(80)


@pytest.mark.acceptance
def test_many_random_formats_and_cuts_match_onnx_runtime():
    check_random_formats_and_cuts(1000)
