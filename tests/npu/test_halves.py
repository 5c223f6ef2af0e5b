"""The fast float16 arithmetic gives the same bits as numpy's."""

import numpy as np
import pytest
from workloads import half, workload_of

from aoe.kernels import halves
from aoe.kernels.ir.primitives import Map, Slice, Transpose
from aoe.kernels.ir.workload import Step, TensorType, Workload
from aoe.kernels.npu.vector_unit import on_vector_unit

EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


@pytest.fixture(autouse=True)
def quiet_overflows():
    with np.errstate(all="ignore"):
        yield


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    is_number = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[is_number]), np.signbit(expected[is_number]))


def test_every_half_widens_and_narrows_again():
    wide = halves.widened(EVERY_HALF)
    assert_same(wide, EVERY_HALF.astype(np.float32))
    assert_same(halves.narrowed(wide), EVERY_HALF)


def test_floats_of_every_size_round_as_in_numpy():
    leading = np.arange(1 << 20, dtype=np.uint32) << 12  # Every tie is among them.
    for bits in (leading, leading + 1, leading - 1):
        floats = bits.view(np.float32)
        expected = floats.astype(np.float16)
        assert_same(halves.rounded(floats), expected.astype(np.float32))
        assert_same(halves.narrowed(halves.rounded(floats)), expected)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.transpose(2, 0, 1),
        lambda x: x[::-1, 1:, ::2],
        lambda x: np.broadcast_to(x[:, :1], x.shape),
    ],
)
def test_any_order_in_memory_is_converted(view):
    values = view(EVERY_HALF.reshape(16, 64, 64))
    assert_same(halves.widened(values), values.astype(np.float32))


@pytest.mark.parametrize("first", ["add", "mul", "div", "max"])
@pytest.mark.parametrize("second", ["relu", "sqrt", "floor", "sigmoid", "erf"])
def test_a_chain_gives_the_references_bits(first, second):
    operands = [EVERY_HALF, np.random.default_rng(0).permutation(EVERY_HALF)]
    workload = workload_of([half([1 << 16])] * 2, [(Map(first), 0, 1), (Map(second), -1)])
    np.testing.assert_array_equal(
        on_vector_unit(workload).evaluate(operands), workload.evaluate(operands), strict=True
    )


@pytest.mark.parametrize("move", [Transpose((1, 0)), Slice((0, 0), (1, 1), (64, 48))])
def test_a_move_rounds_a_float32_operand(move):
    operand = np.geomspace(1e-9, 1e6, 64 * 64, dtype=np.float32).reshape(64, 64)
    result = half(move.result_shape([operand.shape]))
    workload = Workload((TensorType((64, 64), "float32"),), (Step(move, (0,), "float16"),), result)
    assert_same(on_vector_unit(workload).evaluate([operand]), workload.evaluate([operand]))
