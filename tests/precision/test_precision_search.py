"""The search for the cheapest nodes to keep, against brute force and on real models."""

from itertools import combinations

import numpy as np
import pytest
from fragile_models import error_of, random_chain
from model_builders import MODELS

import aoe
from aoe.precision.search import MAX_TRIALS


def cheapest_by_brute_force(model, inputs, folder):
    """Compile every set of nodes through a file, and run them from the fastest on."""
    names, compiled = [node.name for node in model.graph.node], []
    for kept in (each for size in range(len(names) + 1) for each in combinations(names, size)):
        (path := folder / "kept.cfg").write_text("\n".join(kept))
        compiled.append(aoe.compile(model, keep_dtype=path))
    compiled.sort(key=lambda each: each.latency_us)
    return next(each for each in compiled if error_of(each, model, inputs) <= 0.01)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.acceptance) for n in range(1, 30))]
)
def test_the_search_finds_what_brute_force_does(seed, tmp_path):
    model, inputs = random_chain(seed)
    assert error_of(aoe.compile(model), model, inputs) > 0.01
    found = aoe.compile(model, sample_input=inputs)
    assert error_of(found, model, inputs) == pytest.approx(found.accuracy.max_error, rel=1e-3)
    assert found.accuracy.passed
    assert found.precision.runs <= MAX_TRIALS
    assert found.latency_us <= cheapest_by_brute_force(model, inputs, tmp_path).latency_us * 1.001


def real_model(name):
    path = MODELS / "real" / f"{name}.onnx"
    if not path.exists():
        pytest.skip(f"{path} has not been exported")
    return path, path.with_suffix(".npz")


@pytest.mark.acceptance
@pytest.mark.parametrize(("name", "most_slowdown"), [("t5_encoder", 0.03), ("magika", 0.03)])
def test_an_overflow_in_a_real_model_is_cured_cheaply(name, most_slowdown):
    model, sample = real_model(name)
    inputs = dict(np.load(sample))
    plain = aoe.compile(model, input_shape={name: x.shape for name, x in inputs.items()})
    cured = aoe.compile(model, sample_input=sample)
    assert error_of(plain, str(model), inputs) > 0.5
    assert error_of(cured, str(model), inputs) <= 0.01
    assert cured.latency_us <= plain.latency_us * (1 + most_slowdown)
    assert cured.precision.runs <= 30
