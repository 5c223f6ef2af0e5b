"""Random graphs from the whole operator table, with open input sizes, run below their tops."""

from collections import Counter
from copy import deepcopy
from random import Random

import numpy as np
import pytest
from differential.cases import case_of
from differential.oracle import RejectedError, session
from differential.shrink import listing
from open_graphs import OpenModel, compiled

from aoe.errors import InputError
from aoe.kernels.errors import ShapeError

pytestmark = [
    pytest.mark.usefixtures("compile_cache"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]

_TRIES = 5
_KNOWN_MISSES = {3805: "ONNX Runtime infers a wrong shape for its Attention of an empty batch"}
_NEVER_OPEN = {
    1116: "ONNX Runtime infers a width of 0 for its Attention with a bias of open length",
    4995: "one result of its Split is empty at every size",
}
"""Known misses too: each shape of these is compiled anew."""


def opened(case, random):
    """Return a copy of the model with some sizes open, and those sizes by input and axis."""
    model, axes = deepcopy(case.model), {}
    sizes = sorted({size for x in case.inputs.values() for size in x.shape if size > 1})
    chosen = [size for size in sizes if random.random() < 0.7]
    for info in model.graph.input:
        for axis, each in enumerate(info.type.tensor_type.shape.dim):
            if each.dim_value in chosen:
                axes[info.name, axis] = size = each.dim_value
                # Where the names tie nothing, the import must find the ties itself.
                each.dim_param = f"n{size}" if case.seed % 2 else f"{info.name}_{axis}"
    return model, axes


def input_shape(inputs, axes=()):
    shapes = {
        name: ",".join(
            f"1~{n}" if (name, axis) in axes else str(n) for axis, n in enumerate(x.shape)
        )
        for name, x in inputs.items()
    }
    return ";".join(f"{name}:{shape}" for name, shape in shapes.items() if shape)


def cropped(inputs, axes, sizes):
    def crop(name, x):
        return x[
            (*(slice(sizes.get(axes.get((name, axis)))) for axis in range(x.ndim)), ...)
        ].copy()

    return {name: crop(name, x) for name, x in inputs.items()}


def agree(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind != "f":
        return (actual == expected).all()
    share = 1e-2 if expected.dtype == "float16" else 1e-4
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return np.allclose(actual, expected, share, share * largest, equal_nan=True)


def _may_be_empty(case):
    return "Compress" in case.operators() or any(x.size == 0 for x in case.values.values())


def verdicts(seed, make):
    """Yield how an open model did at each size that ONNX Runtime takes."""
    case, random = case_of(seed), Random(seed)
    model, axes = opened(case, random)
    if "com.microsoft::QLinearAveragePool" in case.operators():
        return  # ONNX Runtime divides by zero if its window does not fit.
    try:
        reference = session(model)
    except RejectedError:  # Some of its own operators need fixed sizes.
        return
    subject = make(model, input_shape(case.inputs, axes)) if axes else None
    for turn in range(_TRIES if subject else 0):
        sizes = {
            n: random.randint(1, n)
            for n in sorted({*axes.values()})
            if turn and random.random() < 0.6
        }
        inputs = cropped(case.inputs, axes, sizes)
        try:
            expected = reference(inputs)
        except RejectedError:
            continue
        # Its Concat does not check an empty operand's shape, and then gives anything.
        if "Concat" in case.operators() and sizes and _may_be_empty(case):
            continue
        try:
            outputs = subject.run(inputs)
        except (InputError, ShapeError) as error:
            # A known miss: an open size that comes to 1 does not broadcast. The run must say so.
            if "do not suit" in str(error) and min(sizes.values(), default=9) <= 2:
                yield "refused"
                continue
            with pytest.raises((InputError, ShapeError)):
                make(model, input_shape(inputs)).run(inputs)
            continue
        if differing := [name for name in expected if not agree(outputs[name], expected[name])]:
            # Rounding, and what ONNX leaves undefined, must then be as with fixed shapes.
            fixed = make(model, input_shape(inputs)).run(inputs)
            is_alike = all(agree(outputs[name], fixed[name]) for name in differing)
            assert is_alike, f"Seed {seed} at {input_shape(inputs)}:\n{listing(case)}"
        yield "as if fixed" if differing else "agrees below the top" if sizes else "agrees"


def check(seeds, make):
    misses = _KNOWN_MISSES | _NEVER_OPEN
    counts = Counter(each for seed in seeds if seed not in misses for each in verdicts(seed, make))
    assert counts["agrees below the top"] > len(seeds) / 2, counts
    assert counts["refused"] + counts["as if fixed"] < counts.total() / 10, counts


def test_random_graphs():
    check(range(50), OpenModel)


@pytest.mark.acceptance
@pytest.mark.parametrize("first", range(0, 5000, 250))
def test_many_random_graphs(first):
    check(range(first, first + 250), OpenModel)


@pytest.mark.acceptance
@pytest.mark.parametrize("first", range(0, 500, 50))
def test_random_graphs_as_c(first):
    check(range(first, first + 50), compiled)


@pytest.mark.acceptance
@pytest.mark.parametrize("seed", _NEVER_OPEN)
def test_a_graph_that_cannot_stay_open_is_still_right(seed, caplog):
    assert "agrees" in list(verdicts(seed, compiled))
    assert "No size can stay open" in caplog.text
