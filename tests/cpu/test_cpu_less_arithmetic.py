"""The methods that save multiplications or memory keep float32's accuracy."""

from dataclasses import replace

import numpy as np
import pytest
from cpu_programs import results_of
from cpu_workloads import Cases, operands_for
from model_builders import ModelBuilder, run_onnxruntime

import aoe
from aoe.kernels.cpu.candidates import stages_of
from aoe.kernels.cpu.instructions import INSTRUCTION_SETS
from aoe.kernels.cpu.machine import Machine, can_run
from aoe.kernels.cpu.narrow_weights import mark_narrow_weights
from aoe.kernels.cpu.space import CpuSpace
from aoe.kernels.cpu.stages.winograd import suits_winograd
from aoe.kernels.cpu.toolchain import find_toolchain
from aoe.kernels.ir.graph import Graph, Value, constant
from aoe.kernels.ir.primitives import BlockMatMul, Conv, ExactMatMul, MatMul, NarrowMatMul, Slide
from aoe.kernels.ir.workload import Step, TensorType, Workload
from aoe.options.targets import find_target

pytestmark = pytest.mark.usefixtures("compile_cache")

AVX512 = INSTRUCTION_SETS["avx512"]
ZEN_5 = Machine("AMD EPYC 26/2", AVX512, 48 << 10, 1 << 20, 32 << 20, threads=1)


def product_of(rows, depth, columns):
    a, result = TensorType((rows, depth), "float32"), TensorType((rows, columns), "float32")
    b = TensorType((depth, columns), "float32", place="weight")
    return Workload((a, b), (Step(MatMul(), (0, 1), "float32"),), result)


@pytest.mark.parametrize(
    ("processor", "rows", "is_paired"),
    [
        ("AMD EPYC 26/2", 128, True),
        ("AMD EPYC 26/2", 1, False),
        ("AMD EPYC 9654 96-Core Processor 25/17", 128, False),
        ("Intel(R) Xeon(R) Processor 6/143", 128, False),
    ],
)
def test_pairs_are_the_default_only_where_they_are_known_to_gain(processor, rows, is_paired):
    space = CpuSpace(product_of(rows, 768, 768), replace(ZEN_5, processor=processor))
    assert space.default()["pairs"] == is_paired


@pytest.mark.parametrize("columns", [2, 64])
def test_weights_that_a_batch_shares_are_packed_once(columns):
    def packed_bytes(batch):
        a, result = (TensorType((batch, 3, 5, n), "float32") for n in (64, columns))
        b = TensorType((1, 3, 64, columns), "float32", place="weight")
        workload = Workload((a, b), (Step(MatMul(), (0, 1), "float32"),), result)
        return {stage.packed_bytes for stage in stages_of(workload, ZEN_5)}

    assert packed_bytes(8) == packed_bytes(1)
    assert min(packed_bytes(1)) == 4 * 3 * 64 * columns


def test_a_schedule_from_before_pairs_is_still_legal():
    space = CpuSpace(product_of(128, 768, 768), replace(ZEN_5, processor="older"))
    old = {name: value for name, value in space.default().items() if name != "pairs"}
    space.check(old)
    assert space.estimate_us(old) == space.estimate_us(space.default())
    assert "pairs" in space.neighbours(old)


@pytest.mark.skipif(not can_run(AVX512), reason="needs AVX-512")
def test_pairs_keep_their_digits_at_any_scale_of_a_row_a_column_or_a_feature(tmp_path):
    random, (rows, depth, columns) = np.random.default_rng(0), (20, 1000, 64)
    a, b = random.standard_normal((rows, depth)), random.standard_normal((depth, columns))

    def scales(count, digits):
        return 10 ** random.uniform(-digits, digits, count)

    features, spoilt = scales(depth, 8), a.copy()
    spoilt[3, 5], spoilt[4, 998], spoilt[5] = np.inf, np.nan, 0
    operands = [
        (a, b),
        (np.abs(a), np.abs(b) * (np.arange(depth) % 12 < 6)[:, None] - np.abs(b) / 2),
        (a * scales(rows, 30)[:, None], b),
        (a, b * scales(columns, 10)),
        (a * features, b / features[:, None]),
        (a * np.where(np.arange(depth) < 2, 300, 1), b),
        (np.eye(rows, depth), b),
        (a * np.where(np.arange(depth) < 9, 1e20, 1), b * (np.arange(depth) >= 9)[:, None]),
        (spoilt, b * (np.arange(columns) > 0)),
    ]
    operands = [[x.astype("float32") for x in pair] for pair in operands]
    workload = product_of(rows, depth, columns)
    schedule = Cases(0).schedule(workload, ZEN_5, "pairs")
    assert schedule["pairs"]
    toolchain = find_toolchain(AVX512, find_target("cpu").build_env)

    results = results_of([(workload, schedule)] * 9, operands, ZEN_5, toolchain, tmp_path)

    for number, (pair, result) in enumerate(zip(operands, results, strict=True)):
        a, b = (x.astype(float) for x in pair)
        is_finite = np.isfinite(a).all(axis=1)
        assert not np.isfinite(result[~is_finite]).any()
        a, result = a[is_finite], result[is_finite]
        # A few words make all of these rows' results. Then each errs as a typical one of its row.
        is_spiky, squares = number in (5, 6), a**2 @ b**2
        typical = np.sqrt(squares.mean(axis=1, keepdims=True) if is_spiky else squares)
        assert (np.abs(result - a @ b) <= (1e-4 if is_spiky else 1e-5) * typical).all(), number


@pytest.mark.skipif(not can_run(AVX512), reason="needs AVX-512")
def test_pairs_keep_the_small_results_of_a_filter_bank_beside_its_large_ones(tmp_path):
    random, (rows, depth, columns) = np.random.default_rng(0), (20, 258, 80)
    spectra = random.random((rows, depth)) * np.geomspace(1e4, 1e-12, depth)
    distances = np.abs(np.arange(depth)[:, None] - np.linspace(3, depth - 3, columns))
    banks = [
        np.maximum(1 - distances / 4, 0),
        np.exp(-(distances**2) / 40).clip(1e-25),
        np.eye(depth, columns, -170),
        np.tri(depth, columns, -100),
    ]
    operands = [[spectra.astype("float32"), bank.astype("float32")] for bank in banks]
    workload = product_of(rows, depth, columns)
    schedule = Cases(0).schedule(workload, ZEN_5, "pairs")
    assert schedule["pairs"]
    toolchain = find_toolchain(AVX512, find_target("cpu").build_env)

    results = results_of([(workload, schedule)] * 4, operands, ZEN_5, toolchain, tmp_path)

    for bank, result in zip(banks, results, strict=True):
        np.testing.assert_allclose(result, spectra @ bank, rtol=1e-5)


@pytest.mark.skipif(not can_run(INSTRUCTION_SETS["sse2"]), reason="needs x86_64")
def test_narrow_weights_run_where_a_step_reads_less_than_a_cache_line(tmp_path):
    machine = replace(ZEN_5, instructions=INSTRUCTION_SETS["sse2"])
    workload = replace(product_of(2, 80, 4), steps=(Step(NarrowMatMul(), (0, 1), "float32"),))
    code = {"streams": 0, "narrow": 1, "tile_rows": 2, "tile_vectors": 1, "block_tiles": 1}
    schedule = CpuSpace(workload, machine).default() | code | {"block_words": 80, "prefetch": 1}
    a, b = operands = operands_for(workload)
    toolchain = find_toolchain(machine.instructions, find_target("cpu").build_env)
    traps = "-fsanitize=integer-divide-by-zero", "-fsanitize-undefined-trap-on-error"
    toolchain = replace(toolchain, command=(*toolchain.command, *traps))

    [result] = results_of([(workload, schedule)], [operands], machine, toolchain, tmp_path)

    np.testing.assert_allclose(result, a @ b, atol=1e-5)


@pytest.mark.skipif(not can_run(INSTRUCTION_SETS["sse2"]), reason="needs x86_64")
def test_winograd_is_exact_on_the_largest_bytes_until_it_is_no_longer_offered(tmp_path):
    def convolution(channels):
        image = TensorType((1, channels, 6, 6), "uint8", "NHWC")
        weights = TensorType((4, channels, 3, 3), "int8", place="weight")
        step = Step(Conv((Slide(3),) * 2, 4), (0, 1), "int32")
        return Workload((image, weights), (step,), TensorType((1, 4, 4, 4), "int32", "NHWC"))

    target, workload = find_target("cpu"), convolution(1826)
    image, weights = np.full((1, 1826, 6, 6), 255, "uint8"), np.full((4, 1826, 3, 3), -128, "int8")
    image[..., ::4], weights[1], weights[2, :, 1] = 0, 127, 127
    plain = CpuSpace(workload, target.machine).default()
    code = {"streams": 0, "gathers": 0, "tile_rows": 1, "tile_vectors": 1, "block_words": 913}
    code |= {"block_tiles": 1, "block_panels": 1}
    cases = [(workload, plain | code | {"winograd": size}) for size in (2, 3)]

    results = results_of(cases, [[image, weights]] * 2, target.machine, target.toolchain, tmp_path)

    for result in results:
        np.testing.assert_array_equal(result, workload.evaluate([image, weights]))
    assert not suits_winograd(convolution(1828))


def test_whole_numbers_that_are_rounded_later_stay_whole():
    random, b = np.random.default_rng(0), ModelBuilder()
    x, weights = random.integers(0, 256, (40, 200)), random.integers(-99, 99, (200, 128))
    product = b.node("MatMul", b.input("x", x.shape), b.constant(weights, np.float32))

    compiled = aoe.compile(b.model(b.node("Floor", product)), soc_version="cpu", ncore=1)

    [result] = compiled.run({"x": x.astype("float32")}).values()
    np.testing.assert_array_equal(result, x @ weights)
    assert isinstance(compiled.build.plan.kernels[0].workload.head.primitive, ExactMatMul)


def test_a_quiet_stretch_beside_a_loud_one_keeps_its_logarithm():
    random, b = np.random.default_rng(0), ModelBuilder()
    x = (random.random((1, 32, 400)) * 10.0 ** (8 * (np.arange(400) % 23 < 9))).astype("float32")
    weights = b.constant(random.random((32, 32, 3)), np.float32)
    smoothed = b.node("Conv", b.input("x", x.shape), weights)
    model = b.model(b.node("Log", b.node("Add", smoothed, b.constant(1e-6, np.float32))))

    [result] = aoe.compile(model, soc_version="cpu", ncore=1).run({"x": x}).values()

    np.testing.assert_allclose(result, *run_onnxruntime(model, {"x": x}).values(), atol=1e-4)


@pytest.mark.parametrize("fits", ["bfloat16", "float16"])
def test_weights_are_kept_in_16_bits_only_if_every_one_fits(fits):
    weights = np.random.default_rng(0).normal(0, 0.01, (300, 400)).astype(fits).astype("float32")
    spoilt = weights.copy()
    spoilt[-1, -1] = 0.1

    def head_for(matrix):
        graph = Graph({"x": (x := Value((1, 300), "float32"))})
        graph.outputs["y"] = graph.add(MatMul(), [x, constant(matrix)], "float32")
        return mark_narrow_weights(graph).nodes[0].operation

    assert (head_for(weights), head_for(spoilt)) == (NarrowMatMul(fits=fits), MatMul())
    for rows, is_narrow in ((1, True), (128, False)):
        plain = product_of(rows, 768, 768)
        marked = replace(plain, steps=(replace(plain.head, primitive=head_for(weights)),))
        assert CpuSpace(marked, ZEN_5).default()["narrow"] == is_narrow


@pytest.mark.parametrize(
    ("rows", "bits", "zeros"), [(1, 4, None), (9, 4, "uint8"), (2, 4, "float32"), (1, 8, "uint8")]
)
def test_weights_of_a_few_bits_stay_as_they_are(rows, bits, zeros):
    random, b = np.random.default_rng(0), ModelBuilder()
    depth, columns, blocks = 150, 1000, 5
    codes = random.integers(256, size=(columns, blocks, 4 * bits))
    operands = [
        b.constant(codes, np.uint8),
        b.constant(random.random((columns, blocks)), "float32"),
    ]
    if zeros:
        count = (blocks * bits + 7) // 8 if zeros == "uint8" else blocks
        operands.append(b.constant(random.uniform(0, 256, (columns, count)), zeros))
    sizes = {"K": depth, "N": columns, "block_size": 32, "bits": bits}
    x = b.input("x", (1, rows, depth))
    product = b.node("MatMulNBits", x, *operands, domain="com.microsoft", **sizes)
    model = b.model(b.node("Mul", product, b.constant(0.3, np.float32)))
    inputs = {"x": random.standard_normal((1, rows, depth), "float32")}

    compiled = aoe.compile(model, soc_version="cpu", ncore=1)

    [result], [expected] = compiled.run(inputs).values(), run_onnxruntime(model, inputs).values()
    np.testing.assert_allclose(result, expected, atol=1e-5 * np.abs(expected).max())
    [kernel] = compiled.build.plan.kernels
    assert isinstance(kernel.workload.head.primitive, BlockMatMul)
    assert sum(x.nbytes for x in compiled.build.weights.values()) < 1.6 * codes.size
