"""The time and the memory of the host's regions, on a simulated chip."""

import logging

import numpy as np
import onnx
import pytest
from importing import parse
from onnx import numpy_helper

import aoe
from aoe.compiler import host_survey
from aoe.frontend.host import onnxruntime_evaluator
from aoe.frontend.host.calls import guessed_calls, traced_calls
from aoe.frontend.host.work import US_EACH, work_of

SIDE = 256
PRODUCT_US = SIDE**3 * US_EACH.multiply_adds

REPEATED = f"""g (float[{SIDE},{SIDE}] x, int64 count) => (float[] y) {{
    [loop] y = Loop(count, , x) <body = b (int64 i, bool c, float[] s) => (bool d, float[] t) {{
        d = Identity(c)  m = MatMul(s, x)  t = Mod<fmod = 1>(m, x)
    }}>
}}"""
STRETCHED = """g (float[1,8] x, int64[1] x_lengths, float[1] scale) => (float[] y)
<int64[1] width = {1024}, float step = {64}> {
    a = Cast<to = 1>(x_lengths)  b = Mul(a, scale)  c = Mul(b, step)  rows = Cast<to = 7>(c)
    shape = Concat<axis = 0>(rows, width)
    [fill] z = ConstantOfShape(shape)  y = Exp(z)
}"""


def with_weight(text, name, array):
    model = parse(text)
    model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def costs_of(compiled):
    return [step.program.cost for step in compiled.build.plan.host_steps]


def repeated_sample(count):
    return {"x": np.full((SIDE, SIDE), 0.5, "float32"), "count": np.array(count)}


@pytest.mark.parametrize(
    ("node", "shapes", "multiply_adds"),
    [
        ("MatMul(a, b)", ([2, 5, 7], [7, 3]), 2 * 5 * 7 * 3),
        ("Gemm<transA = 1>(a, b)", ([7, 5], [7, 3]), 5 * 7 * 3),
        ("Conv<group = 2>(a, b)", ([1, 4, 9], [6, 2, 3]), 6 * 7 * 2 * 3),
        ("ConvTranspose<strides = [2]>(a, b)", ([1, 4, 9], [4, 5, 3]), 4 * 9 * 5 * 3),
        ('Einsum<equation = "...ij,jk->...ik">(a, b)', ([2, 5, 7], [7, 3]), 2 * 5 * 7 * 3),
    ],
)
def test_a_run_and_the_shapes_give_the_same_work(node, shapes, multiply_adds):
    model = parse(f"g (float{shapes[0]} a, float{shapes[1]} b) => (float[] y) {{ y = {node} }}")
    model = onnx.shape_inference.infer_shapes(model)
    inputs = {name: np.ones(shape, "float32") for name, shape in zip("ab", shapes, strict=True)}
    work = work_of(guessed_calls(model))
    assert work.multiply_adds == multiply_adds
    assert work == work_of(traced_calls(model, inputs)[1])


def test_a_loop_costs_its_real_trips():
    once, often = (
        aoe.compile(parse(REPEATED), sample_input=repeated_sample(count)) for count in (1, 11)
    )
    assert often.host_us - once.host_us == pytest.approx(10 * costs_of(once)[0].us, rel=0.01)
    assert costs_of(once)[0].us > PRODUCT_US
    assert often.latency_us - often.host_us == pytest.approx(once.latency_us - once.host_us)


def test_only_the_branch_that_is_taken_counts():
    model = parse(f"""g (float[{SIDE},{SIDE}] x, bool c) => (float[] y) {{
        y = If(c) <then_branch = t () => (float[] p) {{ p = MatMul(x, x) }},
                   else_branch = e () => (float[] q) {{ q = Neg(x) }}>
    }}""")
    for taken, products in ((True, SIDE**3), (False, 0)):
        inputs = {"x": np.ones((SIDE, SIDE), "float32"), "c": np.array(taken)}
        assert work_of(traced_calls(model, inputs)[1]).multiply_adds == products
    assert work_of(guessed_calls(model)).multiply_adds == SIDE**3


def test_sizes_come_from_the_sample_or_from_likely_inputs(tmp_path):
    sample = {"x": np.ones((1, 8), "f"), "x_lengths": np.array([8]), "scale": np.float32([3])}
    made_up, real = (aoe.compile(parse(STRETCHED), **o) for o in ({}, {"sample_input": sample}))
    [low], [high] = costs_of(made_up), costs_of(real)
    assert (low.basis, high.basis) == ("made-up inputs", "samples")
    two_tensors = 2 * 8 * 64 * 1024 * 4
    assert (low.tensor_bytes, high.tensor_bytes) == (two_tensors, 3 * two_tensors)
    assert high.us == pytest.approx(3 * low.us, rel=0.01)
    assert aoe.compile(parse(STRETCHED)).latency_us == made_up.latency_us
    real.save(tmp_path / "m.aoem")
    loaded = aoe.load(tmp_path / "m.aoem")
    assert (loaded.latency_us, loaded.memory_use()) == (real.latency_us, real.memory_use())


def test_a_table_stays_on_the_host_and_only_the_rows_that_are_read_count():
    text = "g (int64[2] i) => (float[] y) { u = Unique(i)  y = Gather(table, u) }"
    small, large = (
        aoe.compile(with_weight(text, "table", table))
        for table in (np.ones((rows, 64), "float32") for rows in (4, 4000))
    )
    assert large.host_us == small.host_us
    assert large.memory_use().host - small.memory_use().host == 3996 * 64 * 4
    assert large.memory_use().on_target == small.memory_use().on_target


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        pytest.param(
            "n = Add(i, huge)  y = ConstantOfShape(n)", "failed on the host", id="explodes"
        ),
        pytest.param(
            """t = Constant<value = bool {1}>()
            y = Loop(, t, x) <body = b (int64 n, bool c, float[] s) => (bool d, float[] r) {
                d = Identity(c)  r = Mod<fmod = 1>(s, x) }>""",
            "still hanging",
            id="hangs",
        ),
    ],
)
def test_a_run_that_fails_gives_an_estimate_and_says_so(body, cause, caplog, monkeypatch):
    monkeypatch.setitem(host_survey.SECONDS, "made-up inputs", 0.5 if "hang" in cause else 60)
    head = "g (int64[1] i, float[9] x) => (float[] y) <int64[1] huge = {1000000000000000}>"
    [cost] = costs_of(aoe.compile(parse(f"{head} {{ {body} }}")))
    assert cost.basis == "guessed sizes"
    assert "only an estimate" in caplog.text
    assert cause in caplog.text


def test_a_tune_without_weights_says_that_sizes_are_guessed(tmp_path, caplog):
    text = "g (float[64,64] x) => (int64[] y) { m = MatMul(x, w)  y = NonZero(m) }"
    model, path = with_weight(text, "w", np.ones((64, 64), "float32")), tmp_path / "m.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights")
    (tmp_path / "weights").unlink()
    report = aoe.tune(path)
    assert 0 < report.host_us < report.tuned_us <= report.default_us
    assert "its weights are absent" in caplog.text


def test_every_command_gives_the_same_host_time_after_a_warning(cli, tmp_path):
    onnx.save(parse(STRETCHED), path := tmp_path / "m.onnx")
    compiled = cli("compile", "--model", path, "--output", tmp_path / "m", "--json")
    host_us, page = compiled.json["host_us"], tmp_path / "r.html"
    assert compiled.json["latency_us"] / 2 < host_us < compiled.json["latency_us"]
    assert compiled.stderr.startswith("warning: The host takes ")
    assert 0 < compiled.json["memory_bytes"]["host"] < compiled.json["memory_bytes"]["peak"]
    tuned = cli("tune", "--model", path, "--report", page, "--json")
    stored = "--model", tmp_path / "m.aoem", "--json"
    profiled, loaded = cli("profile", *stored), cli("perf", *stored)
    swept = cli("sweep", "--model", path, "--json")
    found = [tuned.json["models"][0]["host_us"], swept.json["points"][0]["host_us"]]
    found += [1000 * each.json["host_ms"] for each in (profiled, loaded)]
    assert found == pytest.approx([host_us] * 4)
    assert all("The host takes " in each.stderr for each in (tuned, profiled, loaded, swept))
    assert "The host takes " in page.read_text()


def test_a_small_share_gets_no_such_warning(caplog):
    model = parse("g (float[4] x) => (float[] y) { y = Mod<fmod = 1>(x, x) }")
    with caplog.at_level(logging.WARNING):
        assert costs_of(aoe.compile(model))[0].basis == "shapes"
    assert "The host takes" not in caplog.text


def test_many_regions_make_a_few_lines_and_few_sessions(cli, tmp_path, monkeypatch):
    loads, load = [], onnxruntime_evaluator.load_session
    monkeypatch.setattr(
        onnxruntime_evaluator, "load_session", lambda *a, **k: loads.append(1) or load(*a, **k)
    )
    body = "".join(f"h{n} = Mod<fmod = 1>(t{n}, t0)  t{n + 1} = Neg(h{n})  " for n in range(200))
    onnx.save(parse(f"g (float[8] t0) => (float[] t200) {{ {body} }}"), tmp_path / "m.onnx")
    outcome = cli("compile", "--model", tmp_path / "m.onnx", "--output", tmp_path / "m")
    assert "200 region(s)" in outcome.stdout
    assert len((outcome.stdout + outcome.stderr).splitlines()) < 20
    assert len(loads) <= 2


def test_a_region_in_the_branch_that_the_sample_does_not_take_is_run_too(cli, tmp_path):
    model = parse("""g (float[64] x, bool c) => (float[] y) {
        y = If(c) <then_branch = t () => (float[] p) { a = Unique(x)  p = ReduceSum(a) },
                   else_branch = e () => (float[] q) { b = Unique(x)  q = ReduceMax(b) }>
    }""")
    onnx.save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", x=np.arange(64, dtype="float32"), c=np.array(True))
    flags = "--sample_input", tmp_path / "in.npz", "--output", tmp_path / "m", "--json"
    summary = cli("compile", "--model", tmp_path / "m.onnx", *flags).json
    regions = summary["host_operators"]
    assert [each["sizes_from"] for each in regions] == ["samples", "made-up inputs"]
    assert sum(each["us"] for each in regions) == summary["host_us"]
