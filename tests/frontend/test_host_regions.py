"""Connected host nodes as one step, and the warning that sums them up."""

import numpy as np
import pytest
from importing import parse
from model_builders import ModelBuilder, run_onnxruntime, structured_inputs

import aoe

EXACT = {"precision_mode": "must_keep_origin_dtype"}


def regions_of(compiled):
    return [[origin.name for origin in step.origins] for step in compiled.build.plan.host_steps]


def checked_regions(model):
    compiled, inputs = aoe.compile(model, **EXACT), structured_inputs(model)
    results = compiled.run(inputs)
    for name, expected in run_onnxruntime(model, inputs).items():
        np.testing.assert_allclose(results[name], expected, atol=1e-5, strict=True)
    return regions_of(compiled)


def with_host_nodes(body):
    """Return a model in which each `Host` is an operator that has no lowering."""
    nodes = body.replace("Host", "Mod<fmod = 1>")
    return parse(f"g (float[8] x) => (float[] y) <float k = {{0.7}}> {{ {nodes} }}")


@pytest.mark.parametrize(
    ("body", "regions"),
    [
        pytest.param("[a] p = Host(x, k)  [b] y = Host(p, x)", [["a", "b"]], id="chain"),
        pytest.param(
            "[a] p = Host(x, k)  e = Exp(p)  [b] y = Host(p, e)", [["a"], ["b"]], id="way-back"
        ),
        pytest.param(
            "[a] p = Host(x, k)  n = Neg(p)  e = Exp(x)  [b] q = Host(p, e)  y = Add(n, q)",
            [["a", "b"]],
            id="kernels-move",
        ),
        pytest.param(
            "[a] p = Host(x, k)  [b] q = Host(k, x)  e = Exp(q)  [c] y = Host(p, e)",
            [["b"], ["a", "c"]],
            id="waits",
        ),
        pytest.param(
            "[a] p = Host(x, k)  [b] q = Host(k, x)  y = Add(p, q)", [["a"], ["b"]], id="apart"
        ),
    ],
)
def test_which_nodes_form_a_region(body, regions):
    assert checked_regions(with_host_nodes(body)) == regions


@pytest.mark.parametrize("seed", range(8))
def test_any_mixture_of_host_nodes_and_kernels_is_right(seed):
    b = ModelBuilder(seed=seed)
    tensors, places = [b.input("x", [8])], b.constant([1, 0, 5, 2, 7, 3, 4, 6])
    for _ in range(16):
        p, q = (str(name) for name in b.random.choice(tensors[-6:], 2))
        if b.random.random() < 0.6:
            tensors.append(b.node("ScatterElements", p, places, q, reduction="add"))
        else:
            tensors.append(b.node("Add", p, q))
    model, inputs = b.model(*tensors[4::3]), {"x": np.arange(8, dtype="float32")}
    np.testing.assert_equal(aoe.compile(model, **EXACT).run(inputs), run_onnxruntime(model, inputs))


def test_a_subgraph_reads_a_tensor_from_within_its_region():
    body = """[a] p = Host(x, k)  top = ReduceMax<keepdims = 0>(x)  c = Greater(top, k)
        [b] y = Loop("", c, x) <body = t (int64 i, bool on, float[8] v) => (bool off, float[8] u) {
            off = Not(on)  u = Mul(p, v) }>"""
    assert checked_regions(with_host_nodes(body)) == [["a", "b"]]


def test_inlined_branches_may_use_the_same_names():
    def branch(source, result):
        taken = f"t () => (float[8] u) {{ [m] u = Host({source}, k) }}"
        return f"{result} = If(yes) <then_branch = {taken}, else_branch = {taken}>"

    body = f"yes = Constant<value = bool {{1}}>() {branch('x', 'p')} {branch('p', 'y')}"
    assert checked_regions(with_host_nodes(body)) == [["m"]]


def test_a_random_draw_is_a_step_of_its_own():
    model = with_host_nodes("[a] p = Host(x, k)  [b] r = RandomNormalLike(p)  [c] y = Host(r, p)")
    assert regions_of(aoe.compile(model)) == [["a"], ["b"], ["c"]]


def test_a_region_is_saved_and_its_failure_names_the_node(tmp_path):
    model = parse("""g (float[6] x) => (float[] y) <int64[2] s = {2, -1}> {
        [find] at = NonZero(x)  [pick] kept = Gather(x, at)  [fold] y = Reshape(kept, s) }""")
    aoe.compile(model).save(tmp_path / "m.aoem")
    loaded = aoe.load(tmp_path / "m.aoem")
    assert regions_of(loaded) == [["find", "pick", "fold"]]
    results = loaded.run({"x": np.array([0, 1, 2, 0, 3, 4], "float32")})
    assert results["y"].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(aoe.AoeError, match=r"'fold' \(Reshape\) failed on the host: The input"):
        loaded.run({"x": np.array([0, 1, 2, 0, 3, 0], "float32")})


def test_many_nodes_make_a_short_warning_that_starts_with_the_cause(caplog):
    b = ModelBuilder()
    x = b.node("Cast", b.node("NonZero", b.input("x", [4]), name="find"), to=1)
    for op_type in ["Neg", "Abs", "Relu", "Tanh", "Sin", "Cos", "Floor", "Ceil"] * 12:
        x = b.node(op_type, x)
    assert len(regions_of(aoe.compile(b.model(x)))) == 1
    [warning] = (text for text in caplog.messages if "left to the host" in text)
    lines = warning.splitlines()
    assert len(lines) == 8
    assert lines[0].startswith("98 operator(s) are left to the host")
    assert "'find', type NonZero" in lines[1]
    assert "and 11 more, type Neg" in lines[3]
    assert "and 48 more, of 4 type(s)" in lines[-1]
