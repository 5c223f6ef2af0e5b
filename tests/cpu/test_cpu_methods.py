"""The methods that only some operands allow are chosen for those, and give exact numbers."""

import random

import numpy as np
import pytest
from model_builders import ModelBuilder, one_node, run_onnxruntime, structured_inputs

import aoe
from aoe.frontend.importer import import_model
from aoe.kernels.cpu.instructions import INSTRUCTION_SETS
from aoe.kernels.cpu.machine import Machine, can_run
from aoe.kernels.cpu.space import CpuSpace
from aoe.kernels.cpu.stages.row_product import RowProduct
from aoe.kernels.cpu.upsampling import split_phases
from aoe.kernels.ir.primitives import Conv, MatMul, SevenBitMatMul
from aoe.kernels.ir.workload import Step, TensorType, Workload
from aoe.passes.simplify import merge_moves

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


@pytest.mark.parametrize("seed", range(60))
def test_a_transposed_convolution_multiplies_no_stuffed_zeros(seed):
    draw = random.Random(seed)
    rank, groups = draw.randint(1, 3), draw.choice([1, 1, 2])
    space, window, strides = ([draw.randint(1, top) for _ in range(rank)] for top in (5, 6, 4))
    strides[draw.randrange(rank)] += 1
    space = [extent + 3 for extent in space]
    model = one_node(
        "ConvTranspose",
        [2, 8 * groups, *space],
        [8 * groups, 3, *window],
        strides=strides,
        group=groups,
        pads=[draw.randint(0, min(size, 2)) for size in window * 2],
        output_padding=[draw.randrange(stride) for stride in strides],
    )
    inputs, stuffed = structured_inputs(model, seed), merge_moves(import_model(model, {}))

    graph = split_phases(stuffed)

    values = {graph.inputs[name]: x for name, x in inputs.items()}
    for node in graph.nodes:
        arrays = [values[value] for value in node.inputs]
        values[node.output] = node.operation.evaluate(arrays, node.output.dtype)
    for name, expected in run_onnxruntime(model, inputs).items():
        np.testing.assert_allclose(values[graph.outputs[name]], expected, atol=1e-4)
    [conv] = (node for node in graph.nodes if isinstance(node.operation, Conv))
    assert conv.inputs[0].shape[2:] == tuple(space)
