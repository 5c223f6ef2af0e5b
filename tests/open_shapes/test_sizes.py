"""Open sizes, against the same arithmetic on plain ints."""

import json
import operator
import pickle
import random
from itertools import product

import numpy as np
import pytest

from aoe.kernels.errors import OpenSizeError, ShapeError
from aoe.kernels.ir.primitives import Map, Slice
from aoe.kernels.ir.size_forms import size_from_json, size_to_json
from aoe.kernels.ir.sizes import Symbol, bounds, evaluate, largest, smallest
from aoe.kernels.ir.sizing import Condition, Sizing, at_sizes
from aoe.kernels.ir.workload import Step, TensorType, Workload

A, B = Symbol("a", 0, 7, 7), Symbol("b", 1, 19, 19)
a, b = A.size, B.size
POINTS = [{"a": i, "b": j} for i, j in product(range(8), range(1, 20))]


def drawn(rng, depth):
    """Return a random size, and its values at all the points, computed without it."""
    if depth == 0:
        leaf = rng.choice([A, B, B, rng.randint(-4, 6)])
        if isinstance(leaf, int):
            return leaf, np.full(len(POINTS), leaf)
        return leaf.size, np.array([point[leaf.name] for point in POINTS])
    (x, xs), (y, ys) = drawn(rng, depth - 1), drawn(rng, rng.randrange(depth))
    kind = rng.choice(["add", "sub", "mul", "floordiv", "floordiv", "mod", "min", "max"])
    if kind in ("min", "max"):
        return (
            (smallest(x, y), np.minimum(xs, ys))
            if kind == "min"
            else (largest(x, y), np.maximum(xs, ys))
        )
    if kind in ("floordiv", "mod") and (not ys.all() or rng.random() < 0.7):
        y = ys = rng.choice([2, 2, 3, 4, 6, -2])
    return getattr(operator, kind)(x, y), getattr(operator, kind)(xs, ys)


def test_a_size_has_the_values_of_its_arithmetic_within_its_bounds():
    rng = random.Random(0)
    for _ in range(250):
        size, values = drawn(rng, rng.randint(1, 4))
        for index in rng.sample(range(len(POINTS)), 12):
            assert evaluate(size, POINTS[index]) == values[index], size
        assert bounds(size)[0] <= values.min() <= values.max() <= bounds(size)[1], size
        assert size_from_json(json.loads(json.dumps(size_to_json(size)))) == size
        assert pickle.loads(pickle.dumps(size)) == size


def test_equal_sizes_have_one_form():
    assert (a + b) * (a - b) == a * a - b * b
    assert (12 * a * b + 12 * b) // (3 * a + 3) == 4 * b
    assert ((b - 1) // 2 + 1 - 1) // 2 + 1 == (b + 3) // 4
    assert smallest(b, 19) == b
    assert largest(a, b) == largest(b, a)
    assert type(b + 1 - b) is int
    assert bounds(b // 4 - 2 * (b // 8)) == (0, 1)


@pytest.mark.parametrize(
    "use",
    [
        int,
        float,
        bool,
        range,
        np.zeros,
        lambda n: n < 3,
        lambda n: n / 2,
        lambda n: n**-0.5,
        lambda n: n * 0.5,
    ],
)
def test_a_size_cannot_be_baked_in(use):
    with pytest.raises(OpenSizeError):
        use(a)


def test_an_open_workload_is_stored_and_becomes_a_fixed_one():
    def workload(n):
        steps = (Step(Slice((1,), (1,), (n,)), (0,), "int64"), Step(Map("neg"), (1,), "int64"))
        return Workload((TensorType((n + 1,), "int64"),), steps, TensorType((n,), "int64"))

    stored = json.loads(json.dumps(workload(b).to_json()))
    assert Workload.from_json(stored, may_be_open=True) == workload(b)
    assert at_sizes(workload(b), {"b": 5}).key == workload(5).key
    assert workload(b).nominal == workload(19)
    with pytest.raises(ShapeError):
        Workload.from_json(stored)


def test_a_run_is_checked_against_the_conditions_of_the_branches_that_it_takes():
    flag = Symbol("cached", 0, 1, 1).size
    sizing = Sizing((Condition(a, "<=", b, "node 'n' (Slice)", when=flag),), ("cached",))
    assert Sizing.from_json(json.loads(json.dumps(sizing.to_json()))) == sizing
    assert sizing.completed({"a": 2, "b": 3}, {"cached": [True]}) == {"a": 2, "b": 3, "cached": 1}
    assert sizing.completed({"a": 4, "b": 3}, {"cached": [False]})["cached"] == 0
    with pytest.raises(ShapeError, match=r"node 'n' \(Slice\) needs a <= b, but a is 4, b is 3"):
        sizing.completed({"a": 4, "b": 3}, {"cached": [True]})
