"""A small model that asks for a great deal gets an answer, and the answer names the limit."""

import tracemalloc

import numpy as np
import pytest
from importing import assert_matches, parse
from model_builders import ModelBuilder, run_onnxruntime, save
from workloads import npu

import aoe
from aoe.compiler.pipeline import fuse_graph
from aoe.frontend.importer import import_model
from aoe.kernels.ir import folding
from aoe.kernels.ir.primitives import Map

GROWERS = {
    "ConstantOfShape": "ConstantOfShape <value = float[1] {2}> (square)",
    "Expand": "Expand (one, square)",
    "Tile": "Tile (one, square)",
    "Range": "Range (zero, area, step)",
    "Pad": "Pad (one, pads)",
    "Add": "Add (row, column)",
    "MatMul": "MatMul (column, row)",
    "Gather": "Gather (row, zeros)",
    "Resize": 'Resize (one, "", "", square)',
    "OneHot": "OneHot (zeros, side, pair)",
    "HannWindow": "HannWindow (count)",
}


def growing(op_type, side):
    """One node makes `side` squared elements out of nearly nothing, and their sum is used."""
    return parse(f"""g (float[1] x) => (y)
        <int64[2] square = {{{side}, {side}}}, int64[4] pads = {{0, 0, {side - 1}, {side - 1}}},
         int64[2] wide = {{1, {side}}}, int64[1] long = {{{side}}}, int64 side = {{{side}}},
         int64 count = {{{side**2}}}, float area = {{{side**2}}}, float zero = {{0}},
         float step = {{1}}, float[1, 1] one = {{3}}, float[2] pair = {{0, 1}}> {{
        row = Expand (one, wide)
        column = Transpose (row)
        zeros = ConstantOfShape <value = int64[1] {{0}}> (long)
        [grower] large = {GROWERS[op_type]}
        total = ReduceSum <keepdims = 0> (large)
        y = Mul (x, total)
    }}""")


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("op_type", GROWERS)
def test_a_constant_of_ten_billion_elements_is_named_and_never_computed(cli, tmp_path, op_type):
    path = save(growing(op_type, 100_000), tmp_path)
    found, peak = peak_bytes(cli, "inspect", path, "--json")
    assert peak < 100e6
    assert found.json["unfolded"] == [{"name": "grower", "type": op_type, "elements": 10**10}]
    assert f"grower ({op_type}, 10,000,000,000 elements)" in cli("inspect", path).stdout

    optimize = ("optimize", "--model", path, "--output", tmp_path / "new.onnx")
    refused = cli(*optimize)
    assert refused.status == 1
    assert "'grower'" in refused.stderr
    assert "--check none" in refused.stderr
    assert cli(*optimize, "--check", "none").status == 0
    assert (tmp_path / "new.onnx").stat().st_size < 1e6


def test_a_result_that_the_chip_cannot_hold_is_named():
    b = ModelBuilder()
    ones = b.node("ConstantOfShape", b.constant([100_000, 100_000]), name="ones")
    with pytest.raises(aoe.InputError, match=r"Node 'ones' \(ConstantOfShape\) alone makes"):
        aoe.compile(b.model(b.node("Add", b.input("x", [1]), ones)), soc_version="Ascend310")


@pytest.mark.parametrize("op_type", GROWERS)
def test_a_node_past_the_limit_gives_the_same_numbers_at_run_time(monkeypatch, op_type):
    monkeypatch.setattr(folding, "FOLDED_ELEMENTS", 200)
    model, inputs = growing(op_type, 16), {"x": np.array([0.25], "float32")}
    graph = import_model(model, {})
    assert "grower" in {origin.name for node in graph.nodes for origin in node.origins}
    actual, expected = aoe.compile(model).run(inputs), run_onnxruntime(model, inputs)
    np.testing.assert_allclose(actual["y"], expected["y"], rtol=1e-2)


def test_a_constant_that_doubles_again_and_again_stops_at_the_limit(monkeypatch, cli, tmp_path):
    monkeypatch.setattr(folding, "FOLDED_ELEMENTS", 4096)
    b = ModelBuilder()
    x = b.weight(1)
    for _ in range(33):
        x = b.node("Concat", x, b.node("Neg", x), axis=0)
    path = save(b.model(b.node("Add", b.input("x", [1]), b.node("ReduceMax", x))), tmp_path)
    assert cli("inspect", path, "--json").json["unfolded"][0]["elements"] == 8192
    assert cli("optimize", "-m", path, "-o", tmp_path / "new.onnx", "--check", "none").status == 0
    assert (tmp_path / "new.onnx").stat().st_size < 1e5


def test_a_models_own_weights_fold_however_large_they_are(monkeypatch):
    monkeypatch.setattr(folding, "FOLDED_ELEMENTS", 16)
    b = ModelBuilder()
    weight = b.node("Transpose", b.node("Concat", *(b.weight(8, 32) for _ in range(8)), axis=0))
    graph = assert_matches(b.model(b.node("MatMul", b.input("x", [2, 32]), weight)))
    assert len(graph.nodes) == 1


def test_a_product_of_constants_that_takes_too_long_is_not_folded():
    b = ModelBuilder()
    ones = b.node("ConstantOfShape", b.constant([10_000, 10_000]))
    product = b.node("MatMul", ones, ones, name="product")
    graph = import_model(b.model(b.node("MatMul", b.input("x", [1, 10_000]), product)), {})
    assert graph.nodes[0].origins[0].name == "product"


def test_a_window_over_constants_that_takes_too_long_is_not_folded():
    b = ModelBuilder()
    ones = b.node("ConstantOfShape", b.constant([1, 1, 4000, 4000]))
    pooled = b.node("MaxPool", ones, kernel_shape=[2000, 2000], name="pooled")
    graph = import_model(b.model(b.node("Add", b.input("x", [1]), pooled)), {})
    assert graph.nodes[0].origins[0].name == "pooled"


@pytest.mark.parametrize(("side", "is_folded"), [(2, True), (3, False)])
def test_a_result_of_unknown_size_is_folded_only_if_it_must_fit(monkeypatch, side, is_folded):
    monkeypatch.setattr(folding, "FOLDED_ELEMENTS", 100)
    model = parse(f"""g (int64[1] x) => (y) <int64[4] shape = {{{side}, {side}, {side}, {side}}}> {{
        ones = ConstantOfShape <value = float[1] {{1}}> (shape)
        [indices] places = NonZero (ones)
        total = ReduceSum <keepdims = 0> (places)
        y = Mul (x, total)
    }}""")
    running = {origin.name for node in import_model(model, {}).nodes for origin in node.origins}
    assert ("indices" not in running) == is_folded
    assert aoe.compile(model).run({"x": np.array([1])})["y"] == 2 * side**4 * (side - 1)


def test_a_long_chain_of_large_constants_computes_each_a_few_times(monkeypatch):
    b, links = ModelBuilder(), 600
    weight, weights = b.weight(5000), []
    for _ in range(links):
        weights.append(weight := b.node("Add", weight, b.node("Sin", weight)))
    model = b.model(b.node("Sum", b.input("x", [5000]), *weights[::-1]))
    calls, evaluate = [], Map.evaluate
    monkeypatch.setattr(Map, "evaluate", lambda *given: calls.append(1) or evaluate(*given))
    assert_matches(model)
    assert len(calls) < 40 * links


def test_a_check_that_does_not_end_is_stopped(cli, tmp_path):
    model = parse("""g (float[4] x) => (float[4] y) <int64 trips = {1000000000000}> {
        y = Loop (trips, "", x) <body = b (int64 i, bool go, float[4] a) => (bool on, float[4] c) {
            on = Identity (go)
            c = Sin (a)
        }>
    }""")
    flags = ("optimize", "--model", save(model, tmp_path), "--output", tmp_path / "new.onnx")
    stopped = cli(*flags, "--check_seconds", 0.05)
    assert stopped.status == 1
    assert "over 0.05 seconds" in stopped.stderr
    assert "--check_seconds" in stopped.stderr
    assert not (tmp_path / "new.onnx").exists()
    for seconds in ("0", "-1", "nan"):
        assert "above 0" in cli(*flags, f"--check_seconds={seconds}").stderr
    assert cli(*flags, "--check", "none").status == 0


@pytest.mark.parametrize(
    ("op_type", "shapes"),
    [
        ("Conv", ([1024, 64, 224, 224], [64, 64, 3, 3])),
        ("MatMul", ([1024, 512, 768], [768, 3072])),
        ("MatMul", ([1024, 12, 512, 64], [1024, 12, 64, 512])),
        ("Softmax", ([1024, 12, 512, 512],)),
        ("ReduceSum", ([1024, 64, 224, 224],)),
    ],
)
def test_checking_a_kernel_takes_memory_for_its_tiles(op_type, shapes):
    """These are the largest layers of VGG-16 and BERT-base at batch 1024, and a sum of one."""
    b, target = ModelBuilder(), npu("Ascend910B1")
    model = b.model(b.node(op_type, *(b.input(f"x{n}", shape) for n, shape in enumerate(shapes))))
    for kernel in fuse_graph(import_model(model, {}), target).plan().kernels:
        schedule = target.space(kernel.workload).default()
        _, peak = peak_bytes(target.runner.check, kernel.workload, schedule)
        assert peak < 100e6
