"""The methods that only some operands allow are chosen for those, and give exact numbers."""

import numpy as np
import pytest
from model_builders import ModelBuilder

import aoe
from aoe.kernels.cpu.instructions import INSTRUCTION_SETS
from aoe.kernels.cpu.machine import Machine, can_run
from aoe.kernels.cpu.space import CpuSpace
from aoe.kernels.cpu.stages.row_product import RowProduct
from aoe.kernels.ir.primitives import MatMul, SevenBitMatMul
from aoe.kernels.ir.workload import Step, TensorType, Workload

AVX2 = INSTRUCTION_SETS["avx2"]


@pytest.mark.skipif(not can_run(AVX2), reason="needs AVX2")
@pytest.mark.usefixtures("compile_cache")
@pytest.mark.parametrize(("dtype", "limit"), [("uint8", 64), ("int8", 64), ("uint8", 65)])
def test_bytes_are_multiplied_in_pairs_only_where_no_pair_can_saturate(dtype, limit, monkeypatch):
    monkeypatch.setenv("AOE_CPU_INSTRUCTIONS", "avx2")
    random, bounds = np.random.default_rng(0), np.iinfo(dtype)
    weights = random.integers(-limit, limit, (70, 21), np.int8, endpoint=True)
    weights[:, :2] = limit, -limit
    x = random.integers(bounds.min, bounds.max, (7, 70), dtype, endpoint=True)
    x[0] = bounds.max
    b = ModelBuilder()
    given = b.input("x", x.shape, dtype)
    model = b.model(b.node("MatMulInteger", given, b.constant(weights, np.int8)))

    compiled = aoe.compile(model, soc_version="cpu", ncore=1)

    [result] = compiled.run({"x": x}).values()
    np.testing.assert_array_equal(result, x.astype(int) @ weights.astype(int))
    heads = {type(kernel.workload.head.primitive) for kernel in compiled.build.plan.kernels}
    assert (SevenBitMatMul in heads) == (limit == 64)


@pytest.mark.parametrize("is_scores", [True, False])
@pytest.mark.parametrize("queries", [1, 64])
def test_a_cache_is_read_in_place_for_one_query_and_packed_for_many(queries, is_scores):
    depth, columns = (64, 1500) if is_scores else (1500, 64)
    a, cache, result = (
        TensorType((6, *shape), "float32")
        for shape in ((queries, depth), (1500, 64), (queries, columns))
    )
    step = Step(MatMul(False, is_scores), (0, 1), "float32")
    machine = Machine("test", AVX2, 32 << 10, 512 << 10, 8 << 20, threads=1)
    space = CpuSpace(Workload((a, cache), (step,), result), machine)
    [(stage, _)] = space.stages(space.default())
    assert isinstance(stage, RowProduct) == (queries == 1)
