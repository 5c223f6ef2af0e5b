"""Each primitive's gradient, against a finite difference of its own numpy form."""

import numpy as np
import pytest

from aoe.kernels.ir import primitives as p
from aoe.precision.gradients import operand_gradient

SLIDES = (p.Slide(3, stride=2, before=1, after=2), p.Slide(2, dilation=2))
POOL = (p.Slide(), p.Slide(3, stride=2, before=1))
CASES = [
    *((p.Map(name), [(3, 1, 4), (5, 1)]) for name in ("add", "sub", "mul", "div", "pow", "max")),
    *((p.Map(name), [(3, 4)]) for name in ("exp", "relu", "sqrt", "tanh", "sigmoid", "cast")),
    (p.MatMul(), [(2, 3, 4), (1, 4, 5)]),
    (p.MatMul(transpose_a=True), [(4, 3), (4, 5)]),
    (p.MatMul(transpose_b=True), [(3, 4), (5, 4)]),
    (p.Conv(SLIDES, group_outputs=6), [(2, 4, 7, 6), (6, 4, 3, 2)]),
    (p.Conv(SLIDES, group_outputs=3), [(2, 4, 7, 6), (6, 2, 3, 2)]),
    *((p.Reduce(name, (0, 2)), [(3, 4, 2)]) for name in ("sum", "prod", "max", "min")),
    *((p.Window(name, POOL), [(3, 9)]) for name in ("sum", "max")),
    (p.Reshape((4, 3)), [(2, 6)]),
    (p.Transpose((2, 0, 1)), [(2, 3, 4)]),
    (p.Slice((1, 0), (2, 0), (2, 3)), [(5, 1)]),
    (p.Pad((1, 0), (0, 2), value=7), [(2, 3)]),
    (p.Concat(1), [(2, 3), (2, 1), (2, 2)]),
]


@pytest.mark.parametrize(("primitive", "shapes"), CASES, ids=str)
def test_a_gradient_predicts_a_small_change(primitive, shapes):
    random = np.random.default_rng(0)
    operands = [random.uniform(0.5, 2, shape) for shape in shapes]
    result = primitive.evaluate(operands, "float64")
    probe = random.normal(size=result.shape)
    for position, shape in enumerate(shapes):
        change = random.normal(0, 1e-7, shape)
        moved = [x + change if n == position else x for n, x in enumerate(operands)]
        measured = np.sum(probe * (primitive.evaluate(moved, "float64") - result))
        gradient = operand_gradient(primitive, operands, result, probe, position)
        assert np.sum(gradient * change) == pytest.approx(measured, rel=1e-3, abs=1e-12)


def test_a_row_that_is_gathered_twice_gets_both_gradients():
    operands = [np.zeros((3, 2)), np.array([2, 0, -1])]
    gradient = operand_gradient(p.Gather(0), operands, np.zeros((3, 2)), np.ones((3, 2)), 0)
    assert gradient.tolist() == [[1, 1], [0, 0], [2, 2]]
