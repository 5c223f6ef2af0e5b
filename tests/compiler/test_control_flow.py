"""Branches on run-time values, and long loops, against ONNX Runtime."""

import logging

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import aoe
from aoe.artifact.build import time_of
from aoe.errors import InputError
from aoe.runtime.profile.layers import profile_of
from aoe.runtime.seeded_inputs import seeded_inputs

TARGETS = ["Ascend310P3", "cpu"]
RANDOM = np.random.default_rng(0)
node = helper.make_node


def floats(*shape, scale=1.0):
    return (RANDOM.standard_normal(shape) * scale).astype(np.float32)


def body(nodes, outputs, inputs=(), **weights):
    ends = [onnx.ValueInfoProto(name=name) for name in outputs.split()]
    stored = [numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()]
    return helper.make_graph(nodes, "body", inputs, ends, stored)


def described(name, x):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def model_of(nodes, outputs, inputs, **weights):
    graph = body(nodes, outputs, [described(*each) for each in inputs.items()], **weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def choice(condition, outputs, then, otherwise, name="choice"):
    return node("If", [condition], outputs.split(), name, then_branch=then, else_branch=otherwise)


def assert_right(compiled, model, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    outputs = compiled.run(inputs)
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for actual, wanted in zip(outputs.values(), session.run(list(outputs), inputs), strict=True):
        share = 2e-4 if compiled.timing == "measured" else 2e-2
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        np.testing.assert_allclose(
            actual, wanted, rtol=0, atol=share * np.abs(wanted).max(initial=0)
        )


def nested():
    """Both branches use one weight, one name and one sum. The inner condition depends on data."""
    inputs = {"x": floats(8, 32), "flag": np.array(True)}
    inner = choice(
        "is_positive",
        "t",
        body([node("Tanh", ["p"], ["u"], "tanh"), node("Add", ["u", "h"], ["v"])], "v"),
        body([node("MatMul", ["p", "w"], ["u"], "again")], "u"),
        "inner",
    )
    test = [
        node("ReduceSum", ["x"], ["sum"], keepdims=0),
        node("Greater", ["sum", "zero"], ["is_positive"]),
    ]
    then = body([node("MatMul", ["h", "w"], ["p"], "first"), *test, inner], "t", zero=np.float32(0))
    otherwise = body([node("MatMul", ["h", "w"], ["p"], "second")], "p")
    nodes = [
        node("Relu", ["x"], ["h"]),
        choice("flag", "c", then, otherwise),
        node("Add", ["c", "h"], ["y"]),
    ]
    return model_of(nodes, "y", inputs, w=floats(32, 32, scale=0.2)), inputs


@pytest.mark.parametrize("target", TARGETS)
def test_nested_branches_are_compiled_and_saved(target, tmp_path):
    model, inputs = nested()
    aoe.compile(model, soc_version=target).save(tmp_path / "m.aoem")
    compiled = aoe.load(tmp_path / "m.aoem")
    assert not compiled.build.plan.host_steps
    assert len({id(x) for x in compiled.build.weights.values() if x.size >= 32 * 32}) == 1
    for flag, shift in [(True, 1), (False, 1), (True, -1), (True, 1)]:
        assert_right(compiled, model, {"x": inputs["x"] + shift, "flag": np.array(flag)})


def test_the_latency_and_the_profile_are_of_the_slower_branch():
    model, _ = nested()
    compiled = aoe.compile(model)
    ran = {step.name for step in profile_of(compiled.build).steps}
    assert "first" in ran
    assert "second" not in ran
    assert len(ran & {"tanh", "again"}) == 1
    fixed = [aoe.compile(model, fixed_input={"flag": flag}).latency_us for flag in (True, False)]
    assert compiled.latency_us >= max(fixed) > min(fixed)


def test_samples_choose_the_branch_that_is_timed(tmp_path):
    model, inputs = nested()
    slow, fast = (inputs | {"flag": np.array(flag)} for flag in (True, False))
    aoe.compile(model, sample_input=fast).save(tmp_path / "m.aoem")
    compiled = aoe.load(tmp_path / "m.aoem")
    assert "second" in {step.name for step in profile_of(compiled.build).steps}
    assert compiled.latency_us < aoe.compile(model, sample_input=[fast, slow]).latency_us
    assert_right(compiled, model, slow)


@pytest.mark.parametrize(("other", "rates"), [("Mul", {1, 16000}), ("MatMul", {16000})])
def test_made_up_inputs_take_each_valid_branch(other, rates):
    inputs = {"x": floats(4, 8), "rate": np.array(16000)}
    sides = (body([node(kind, ["x", "x"], ["a"])], "a") for kind in ("Add", other))
    nodes = [node("Equal", ["rate", "usual"], ["flag"]), choice("flag", "y", *sides)]
    plan = aoe.compile(model_of(nodes, "y", inputs, usual=np.array(16000))).build.plan
    assert {seeded_inputs(plan, seed)["rate"].item() for seed in (0, 1)} == rates


def test_both_branches_are_tuned():
    model, _ = nested()
    report = aoe.tune(model, jobs=1)
    assert report.bound_us <= report.tuned_us <= report.default_us
    assert aoe.compile(model).bank_misses == 0


@pytest.mark.parametrize("target", TARGETS)
def test_only_the_branch_that_is_taken_runs(target):
    inputs = {"x": floats(4, 8), "at": np.array([9]), "flag": np.array([False])}
    then = body([node("Gather", ["x", "at"], ["a"], "pick"), node("Neg", ["x"], ["b"])], "a b")
    otherwise = body(
        [node("Identity", ["x"], ["a"]), node("Identity", ["none"], ["b"])],
        "a b",
        none=floats(0, 8),
    )
    nodes = [choice("flag", "y z", then, otherwise), node("Abs", ["y"], ["after"])]
    model = model_of(nodes, "y z after", inputs)
    compiled = aoe.compile(model, soc_version=target)
    assert_right(compiled, model, inputs)
    assert_right(compiled, model, inputs | {"at": np.array([2]), "flag": np.array([True])})
    with pytest.raises(InputError, match="pick"):
        compiled.run(inputs | {"flag": np.array([True])})


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("valid", [True, False])
def test_a_branch_that_does_not_suit_the_shapes_fails_only_if_taken(target, valid):
    inputs = {"x": floats(4, 8), "flag": np.array(valid)}
    good = body([node("Relu", ["x"], ["a"]), node("Gemm", ["a", "x"], ["b"], transB=1)], "b")
    bad = body([node("Relu", ["x"], ["a"]), node("MatMul", ["a", "x"], ["b"], "square")], "b")
    model = model_of([choice("flag", "y", *[good, bad][:: 1 if valid else -1])], "y", inputs)
    for axis in model.graph.input[0].type.tensor_type.shape.dim:
        axis.Clear()
    compiled = aoe.compile(model, soc_version=target, input_shape="x:4,8")
    assert_right(compiled, model, inputs)
    with pytest.raises(InputError, match=r"node 'choice' \(If\).*'square' \(MatMul\) is invalid"):
        compiled.run(inputs | {"flag": np.array(not valid)})


def test_large_results_of_a_branch_belong_to_the_caller():
    inputs = {"x": floats(128, 128), "flag": np.array(True)}
    then = body([node("Neg", ["x"], ["a"]), node("Identity", ["a"], ["b"])], "a b")
    otherwise = body([node("Abs", ["x"], ["a"]), node("Concat", ["x", "a"], ["b"], axis=0)], "a b")
    nodes = [choice("flag", "y z", then, otherwise), node("Neg", ["y"], ["after"])]
    model = model_of(nodes, "y z after", inputs)
    compiled = aoe.compile(model, soc_version="cpu")
    kept = {name: x[1:] for name, x in compiled.run(inputs).items()}  # Views alone hold them.
    for flag in (False, True):
        assert_right(compiled, model, {"x": floats(128, 128), "flag": np.array(flag)})
    assert not np.shares_memory(kept["y"], kept["z"])
    np.testing.assert_array_equal([kept["y"], kept["z"]], [-inputs["x"][1:]] * 2)


def test_a_model_with_no_valid_branch_is_refused():
    bad = body([node("MatMul", ["x", "x"], ["b"], "square")], "b")
    model = model_of(
        [choice("flag", "y", bad, bad)], "y", {"x": floats(4, 8), "flag": np.array(True)}
    )
    with pytest.raises(InputError, match=r"'square' .MatMul. is invalid"):
        aoe.compile(model)


def test_a_host_operator_in_a_branch_stays_in_it():
    inputs = {"x": floats(3, 3), "flag": np.array(True)}
    then = body([node("Det", ["x"], ["d"], "det"), node("Mul", ["x", "d"], ["a"])], "a")
    model = model_of(
        [choice("flag", "y", then, body([node("Neg", ["x"], ["a"])], "a"))], "y", inputs
    )
    compiled = aoe.compile(model)
    assert [step.name for step in compiled.build.plan.host_steps] == ["det"]
    for flag in (True, False):
        assert_right(compiled, model, inputs | {"flag": np.array(flag)})


def test_an_overflow_in_a_branch_is_named_and_can_be_cured(caplog, tmp_path):
    inputs = {"x": np.full((4, 16), 400, np.float32), "flag": np.array(True)}
    then = body([node("Mul", ["x", "x"], ["a"], "square")], "a")
    model = model_of(
        [choice("flag", "y", then, body([node("Neg", ["x"], ["a"])], "a"))], "y", inputs
    )
    with caplog.at_level(logging.WARNING, "aoe"):
        aoe.compile(model).run(inputs)
    assert "'square'" in caplog.text
    (tmp_path / "keep.cfg").write_text("square\n")
    assert_right(aoe.compile(model, keep_dtype=tmp_path / "keep.cfg"), model, inputs)
    assert_right(aoe.compile(model, sample_input=inputs), model, inputs)


def test_a_library_refuses_a_branch_and_names_the_fix(tmp_path):
    with pytest.raises(InputError, match=r"'choice'.*fixed_input"):
        aoe.compile(nested()[0], soc_version="cpu").export(tmp_path / "m")


def recurrent(kind, steps, direction="forward", *, lengths=False, given_weights=False):
    rows, count = {"RNN": 1, "GRU": 3, "LSTM": 4}[kind] * 8, 1 + (direction == "bidirectional")
    inputs = {"x": floats(steps, 2, 4), "h": floats(count, 2, 8)}
    weights = {
        "w": floats(count, rows, 4, scale=0.4),
        "r": floats(count, rows, 8, scale=0.2),
        "b": floats(count, 2 * rows, scale=0.2),
    }
    if lengths:
        inputs["n"] = np.array([steps - 1, 40], np.int32)
    if given_weights:
        inputs["r"] = weights.pop("r")
    outputs = "y last cell" if kind == "LSTM" else "y last"
    operands = ["x", "w", "r", "b", "n" if lengths else "", "h"]
    layer = node(kind, operands, outputs.split(), hidden_size=8, direction=direction)
    return model_of([layer], outputs, inputs, **weights), inputs


SLOW = pytest.mark.acceptance


@pytest.mark.parametrize(
    ("target", "kind", "steps", "direction", "options"),
    [
        pytest.param("cpu", "LSTM", 259, "bidirectional", {"lengths": True}, marks=SLOW),
        ("Ascend310P3", "RNN", 258, "reverse", {"given_weights": True}),
        pytest.param("cpu", "GRU", 2000, "reverse", {"given_weights": True}, marks=SLOW),
        ("cpu", "RNN", 320, "forward", {}),
        pytest.param("Ascend310P3", "LSTM", 300, "bidirectional", {"lengths": True}, marks=SLOW),
        pytest.param("Ascend310P3", "GRU", 288, "forward", {}, marks=SLOW),
    ],
)
def test_a_long_recurrent_layer_runs_as_a_loop(target, kind, steps, direction, options, tmp_path):
    model, inputs = recurrent(kind, steps, direction, **options)
    aoe.compile(model, soc_version=target).save(tmp_path / "m.aoem")
    compiled = aoe.load(tmp_path / "m.aoem")
    assert not compiled.build.plan.host_steps
    assert_right(compiled, model, inputs)


@SLOW
def test_a_step_costs_the_same_at_any_length_and_the_plan_does_not_grow():
    builds = {n: aoe.compile(recurrent("RNN", n)[0]).build for n in (256, 257, 2049)}
    for steps in (257, 2049):
        assert time_of(builds[steps]).total_us / steps == pytest.approx(
            time_of(builds[256]).total_us / 256, rel=0.1
        )
    assert len(builds[2049].plan.steps) == len(builds[257].plan.steps) < len(builds[256].plan.steps)


@pytest.mark.parametrize("target", ["Ascend310P3", pytest.param("cpu", marks=SLOW)])
def test_long_scans_and_counted_loops_run_as_loops_even_in_a_branch(target):
    inputs = {"x": floats(4, 291), "a": floats(4), "b": floats(4), "flag": np.array(True)}
    vectors = [described(name, inputs["a"]) for name in ("p", "q", "item")]
    swapping = [
        node("Add", ["p", "item"], ["sum"]),
        node("Tanh", ["sum"], ["new"]),
        node("Identity", ["q"], ["old"]),
        node("Mul", ["new", "b"], ["row"]),
    ]
    scan = node(
        "Scan",
        ["a", "b", "x"],
        ["last", "other", "rows"],
        body=body(swapping, "old new row", vectors),
        num_scan_inputs=1,
        scan_input_axes=[1],
        scan_input_directions=[1],
        scan_output_axes=[-1],
    )
    counters = [
        helper.make_tensor_value_info("i", TensorProto.INT64, []),
        helper.make_tensor_value_info("go", TensorProto.BOOL, []),
    ]
    picking = [
        node("Identity", ["go"], ["on"]),
        node("Gather", ["rows", "i"], ["picked"], axis=1),
        node("Max", ["p", "picked"], ["top"]),
        node("Sub", ["picked", "top"], ["gap"]),
    ]
    loop = node(
        "Loop",
        ["count", "yes", "last"],
        ["largest", "gaps"],
        body=body(picking, "on top gap", [*counters, vectors[0]]),
    )
    then = body([scan, loop], "largest gaps", count=np.array(291), yes=np.array(True))
    otherwise = body([node("Neg", ["a"], ["c"]), node("Transpose", ["x"], ["d"])], "c d")
    model = model_of([choice("flag", "y z", then, otherwise)], "y z", inputs)
    compiled = aoe.compile(model, soc_version=target)
    assert not compiled.build.plan.host_steps
    for flag in (True, False):
        assert_right(compiled, model, inputs | {"flag": np.array(flag)})


def test_a_long_unrolled_layer_has_few_distinct_kernels():
    model, inputs = recurrent("RNN", 90, "bidirectional", lengths=True)
    compiled = aoe.compile(model)
    plan = compiled.build.plan
    assert not plan.control_steps  # A shared library could not hold it.
    assert len(plan.distinct_kernels) < 90
    assert_right(compiled, model, inputs)


def loop_body(nodes, **weights):
    """Return a body that takes `i`, `on` and `s`, and gives `more` and `t`."""
    given = {"i": np.array(0), "on": np.array(True), "s": floats(2, 4)}
    return body(nodes, "more t", [described(*each) for each in given.items()], **weights)


@pytest.mark.parametrize(("own", "is_constant"), [("y", True), ("x#1", False)])
def test_a_loop_in_a_branch_may_use_a_name_that_the_branch_is_given(own, is_constant):
    steps = [node("Identity", ["on"], ["more"]), node("Neg", ["s"], [own])]
    inner = loop_body([*steps, node("Sum", [own, "a", "x"], ["t"])])
    then = body(
        [node("Relu", ["x"], ["a"]), node("Loop", ["n", "", "x"], ["b"], body=inner)], "a b"
    )
    otherwise = body([node("Abs", ["x"], ["p"]), node("Neg", ["x"], ["q"])], "p q")
    inputs, weights = {"x": floats(2, 4)}, {"n": np.array(3)}
    (weights if is_constant else inputs)["flag"] = np.array(True)
    model = model_of([choice("flag", "y z", then, otherwise)], "y z", inputs, **weights)
    assert_right(aoe.compile(model), model, inputs)


@pytest.mark.parametrize("trips", [9, 300])
def test_a_loop_that_is_given_no_condition_heeds_its_bodys(trips):
    steps = [node("Less", ["i", "two"], ["more"]), node("Add", ["s", "x"], ["t"])]
    loop = node("Loop", ["n", "", "x"], ["y"], body=loop_body(steps, two=np.array(2)))
    model = model_of([loop], "y", inputs := {"x": floats(2, 4)}, n=np.array(trips))
    compiled = aoe.compile(model)
    assert not compiled.build.plan.host_steps
    assert_right(compiled, model, inputs)


def around_a_branch(before, inside, after, x, **weights):
    """Return a model that takes `x` to `a`, in its branch to `p`, and from `y` to `z`."""
    either = choice("flag", "y", body([inside], "p"), body([node("Neg", ["a"], ["q"])], "q"))
    inputs = {"x": x, "flag": np.array(True)}
    return model_of([before, either, after], "z", inputs, **weights), inputs


def test_whole_numbers_stay_whole_through_a_branch():
    model, inputs = around_a_branch(
        node("Cast", ["x"], ["a"], to=TensorProto.FLOAT),
        node("Add", ["a", "two"], ["p"]),
        node("Cast", ["y"], ["z"], to=TensorProto.INT64),
        np.array([4097, 70001]),
        two=np.float32(2),
    )
    assert aoe.compile(model).run(inputs)["z"].tolist() == [4099, 70003]


def test_a_guard_in_a_branch_holds_after_it():
    nodes = node("Relu", ["x"], ["a"]), node("Add", ["a", "tiny"], ["p"]), node("Log", ["y"], ["z"])
    model, inputs = around_a_branch(*nodes, floats(8), tiny=np.float32(1e-10))
    assert_right(aoe.compile(model), model, inputs)


def test_an_overflow_at_the_start_of_a_branch_blames_the_input_that_it_reads(caplog):
    nodes = node("Identity", ["x"], ["a"]), node("Sqrt", ["a"], ["p"]), node("Neg", ["y"], ["z"])
    model, inputs = around_a_branch(*nodes, np.full(4, 1e6, np.float32))
    aoe.compile(model).run(inputs)
    assert "Input 'x'" in caplog.text
