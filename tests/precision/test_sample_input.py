"""`sample_input` and `tolerance`, by every way in, and the `keep_dtype` file that they give."""

import logging

import numpy as np
import onnx
import pytest
from fragile_models import error_of, overflowing, rows_of
from model_builders import ModelBuilder, one_node, run_onnxruntime, save

import aoe
from aoe.precision import tuner


@pytest.fixture
def files(tmp_path):
    """The flags for a model that overflows, and for a sample of it."""
    np.savez(tmp_path / "in.npz", **rows_of())
    return "--model", save(overflowing(), tmp_path), "--sample_input", tmp_path / "in.npz"


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> {text}')


def test_the_written_file_gives_the_same_model(cli, files, tmp_path):
    result = cli("compile", *files, "-o", tmp_path / "a", "--json").json
    assert result["accuracy"]["passed"]
    listing = tmp_path / "a.keep_dtype.cfg"
    assert result["precision"]["keep_dtype"] == str(listing)
    assert listing.read_text().splitlines() == result["precision"]["kept"]
    assert {"grow", "abs"} & {*result["precision"]["kept"]}
    assert not {"first", "last"} & {*result["precision"]["kept"]}
    again = cli("compile", *files[:2], "--keep_dtype", listing, "-o", tmp_path / "b")
    assert again.stderr == ""
    assert (tmp_path / "a.aoem").read_bytes() == (tmp_path / "b.aoem").read_bytes()
    assert error_of(aoe.load(tmp_path / "b.aoem"), overflowing(), rows_of(seed=1)) < 0.01


def test_a_tune_tunes_the_kernels_that_are_kept(cli, files, tmp_path):
    tuned = cli("tune", *files, "--job_type=2", "-o", tmp_path / "a")
    assert "(within 1%)" in tuned.stdout
    assert f"--keep_dtype {tmp_path / 'a.keep_dtype.cfg'}" in tuned.stdout
    for flags in (files[2:], ("--keep_dtype", tmp_path / "a.keep_dtype.cfg")):
        later = cli("compile", *files[:2], *flags, "-o", tmp_path / "b", "--json").json
        assert later["bank"]["misses"] == 0


def test_a_reloaded_tune_does_not_search_for_precisions_again(monkeypatch):
    options = {"sample_input": rows_of(), "job_type": 2}
    stopped = aoe.tune(overflowing(), time_budget=1e-6, **options)
    assert stopped.left
    monkeypatch.setattr(tuner, "Search", None)
    resumed = aoe.tune(overflowing(), reload=True, **options)
    assert (resumed.precision.kept, resumed.left) == (stopped.precision.kept, [])
    assert resumed.accuracy.passed


@pytest.mark.parametrize("name", ["", "twin", " a #b"])
def test_nodes_without_a_usable_name_of_their_own(name, tmp_path, caplog):
    model = overflowing()
    for node in model.graph.node[3 : 4 if " " in name else None]:
        node.name = name
    found = aoe.compile(model, sample_input=rows_of(), output=tmp_path / "a")
    again = aoe.compile(model, keep_dtype=tmp_path / "a.keep_dtype.cfg")
    assert again.build.plan.kernels == found.build.plan.kernels
    assert error_of(again, overflowing(), rows_of()) < 0.01
    assert not caplog.records


def test_the_users_own_entries_are_merged(tmp_path):
    (own := tmp_path / "own.cfg").write_bytes(b"\xef\xbb\xbffirst\r\nOpType::Tanh\r\n")
    found = aoe.compile(
        overflowing(), sample_input=rows_of(), keep_dtype=own, output=tmp_path / "a"
    )
    lines = (tmp_path / "a.keep_dtype.cfg").read_text().splitlines()
    assert lines == ["OpType::Tanh", "first", *found.precision.kept]
    assert found.precision.kept


def test_a_value_near_the_limit_gets_headroom():
    model = overflowing(scale=1800)
    assert error_of(aoe.compile(model), model, rows_of()) < 0.01
    assert aoe.compile(model, sample_input=rows_of()).precision.kept
    assert aoe.compile(overflowing(scale=100), sample_input=rows_of()).precision.kept == []


def test_an_overflow_that_does_no_harm_keeps_nothing():
    model = parsed("""g (float[2, 4] x) => (float[2, 4] y) <float one = {1}> {
        e = Exp(x)  d = Add(e, one)  y = Reciprocal(d) }""")
    compiled = aoe.compile(model, sample_input=np.float32([[0, 1, 20, -3]] * 2))
    assert (compiled.precision.kept, compiled.precision.runs) == ([], 1)


def test_a_tolerance_out_of_reach_gives_the_best_found_and_a_warning(cli, files, tmp_path):
    result = cli("compile", *files, "--tolerance=1e-12", "-o", tmp_path / "a", "--json")
    assert result.json["accuracy"]["passed"] is False
    assert result.json["accuracy"]["max_error"] < 1e-5
    assert result.stderr.count("not within the tolerance") == 1


def test_a_tolerance_may_be_written_as_it_is_printed(cli, files, tmp_path):
    assert "(within 2%)" in cli("compile", *files, "--tolerance=2%", "-o", tmp_path / "a").stdout


@pytest.mark.parametrize("tolerance", ["1", "5", "100%", "2%%", "low"])
def test_a_tolerance_that_is_no_share_is_refused(cli, files, tmp_path, tolerance):
    result = cli("compile", *files, "--tolerance", tolerance, "-o", tmp_path / "a")
    assert result.status == 2
    assert "0.02 or 2%" in result.stderr


def test_a_spread_beyond_the_tolerance_is_not_chased(monkeypatch, caplog):
    monkeypatch.setattr(tuner.Checker, "spread", 0.05)
    compiled = aoe.compile(overflowing(), sample_input=rows_of(), tolerance=1e-5)
    assert not compiled.accuracy.passed
    assert not {"first", "last"} & {*compiled.precision.kept}
    assert "own outputs move by 5.000%" in caplog.text


def test_a_tolerance_without_samples_warns(caplog):
    assert aoe.compile(one_node("Relu", [4]), tolerance=0.01).accuracy is None
    assert "tolerance changes nothing" in caplog.text


def test_on_the_processor_it_only_checks(tmp_path):
    compiled = aoe.compile(
        overflowing(), soc_version="cpu", sample_input=rows_of(), output=tmp_path / "a"
    )
    assert compiled.accuracy.max_error < 1e-5
    assert (compiled.precision.kept, compiled.precision.runs) == (None, 1)
    assert not (tmp_path / "a.keep_dtype.cfg").exists()


def test_every_form_of_a_sample_gives_the_same_result(cli, tmp_path):
    model, (a, b) = (
        save(one_node("Sub", [4, 32], [4, 32]), tmp_path),
        rows_of(8)["x"].reshape(2, 4, 32),
    )
    (folder := tmp_path / "folder").mkdir()
    np.save(folder / "x0.npy", a)
    b.tofile(folder / "x1.bin")
    np.savez(archive := tmp_path / "in.npz", x1=b, x0=a)
    pair = [folder / "x0.npy", folder / "x1.bin"]
    forms = [archive, folder, pair, ";".join(map(str, pair)), [a, b], {"x0": a, "x1": b.tolist()}]
    [accuracy] = {aoe.compile(model, sample_input=form).accuracy for form in forms}
    assert 0 < accuracy.max_error < 0.01
    flags = [word for path in pair for word in ("--sample_input", path)]
    result = cli("compile", "-m", model, *flags, "-o", tmp_path / "a", "--json").json
    assert result["accuracy"]["max_error"] == accuracy.max_error


def test_a_config_file_names_samples_beside_it(cli, files, tmp_path):
    config = tmp_path / "config.yml"
    config.write_text("model: model.onnx\nbuild:\n  sample_input: in.npz\n  tolerance: 0.02\n")
    result = cli("compile", "--config", config, "--json").json
    assert (result["accuracy"]["passed"], result["precision"]["tolerance"]) == (True, 0.02)


def test_samples_give_sizes_and_gears(tmp_path):
    model = overflowing(rows="n")
    assert aoe.compile(model, sample_input=rows_of(3)).inputs["x"].shape == (3, 32)
    for count in (2, 5):
        np.savez(tmp_path / f"{count}.npz", **rows_of(count))
    compiled = aoe.compile(model, sample_input=tmp_path)
    assert ([gear.gear for gear in compiled.gears], compiled.precision.samples) == (["2", "5"], 2)
    gears = {"input_shape": "x:-1,32", "dynamic_batch_size": "2,5"}
    compiled = aoe.compile(model, sample_input=rows_of(2), **gears)
    assert compiled.precision.unchecked_gears == ["5"]
    assert error_of(compiled, model, rows_of(5)) < 0.01


def test_the_worst_sample_decides():
    model, small = overflowing(), {"x": rows_of()["x"] / 1000}
    assert aoe.compile(model, sample_input=small).precision.kept == []
    assert error_of(aoe.compile(model, sample_input=[small, rows_of()]), model, rows_of()) < 0.01


def test_samples_are_given_as_the_compiled_model_takes_them():
    b = ModelBuilder()
    model = b.model(b.conv(b.input("x", ["n", 3, 6, 5]), 3, 4))
    image = np.random.default_rng(0).normal(size=(2, 6, 5, 3)).astype("float16")
    options = {"input_format": "NHWC", "input_fp16_nodes": "x", "output_type": "INT8"}
    assert aoe.compile(model, sample_input=image, **options).accuracy.passed


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ("absent.npz", "no such file"),
        ({"y": np.zeros((4, 32), "float32")}, "has no array 'x'"),
        (np.zeros((5, 32), "float32"), r"sample 1: .*has shape \[5, 32\]"),
        (np.zeros((4, 32), "uint8"), "is uint8"),
        ([np.zeros(1), np.zeros(1)], "has 2 array"),
        (np.array([object()]), "not numbers"),
        (3, "give paths"),
    ],
)
def test_a_bad_sample_is_refused(sample, message):
    with pytest.raises(aoe.InputError, match=message) as refusal:
        aoe.compile(overflowing(), sample_input=sample)
    assert refusal.value.field == "sample_input"


def test_a_pickle_is_never_read(tmp_path):
    np.savez(tmp_path / "in.npz", x=np.array([{}], object))
    with pytest.raises(aoe.InputError, match="pickled"):
        aoe.compile(overflowing(), sample_input=tmp_path / "in.npz")


def test_both_sides_get_the_same_random_draws():
    model = parsed("g (float[64] x) => (float[64] y) { n = RandomNormalLike(x)  y = Add(x, n) }")
    compiled = aoe.compile(model, sample_input=np.ones(64, "float32"))
    assert (compiled.accuracy.passed, compiled.precision.kept) == (True, [])


@pytest.mark.parametrize(
    "graph",
    [
        "(int64 y) { s = MatMul(x, w)  y = ArgMax<keepdims = 0>(s) }",
        "(float[n] y) { s = MatMul(x, w)  m = ReduceMax(s)  e = Equal(s, m)  y = Compress(x, e) }",
    ],
)
def test_integers_and_shapes_must_be_exact(graph):
    model = parsed(f"g (float[2] x) => {graph}".replace("{", "<float[2, 2] w = {2, 0, 0, 2}> {"))
    inputs = {"x": np.float32([1, 1.0001])}
    expected = run_onnxruntime(model, inputs)["y"]
    assert not np.array_equal(aoe.compile(model).run(inputs)["y"], expected)
    compiled = aoe.compile(model, sample_input=inputs)
    assert compiled.accuracy.passed
    assert np.array_equal(compiled.run(inputs)["y"], expected)


BRANCHING = """g (float[2, 4] x, bool big) => (float[2, 4] y)
    <float[4] k = {3e4, 4e4, 5e4, 6e4}, float[4, 4] w = {1,0,0,0, 0,1,0,0, 0,0,1,0, 0,0,0,1}> {
    z = If(big) <
        then_branch = a () => (float[2, 4] t) { t = Sin(x) },
        else_branch = b () => (float[2, 4] e) { n = Mul(x, k)  r = Abs(n)  e = Sqrt(r) }>
    y = MatMul(z, w) }"""


def test_nodes_inside_a_branch_are_kept(tmp_path):
    model, x = parsed(BRANCHING), np.arange(8, dtype="float32").reshape(2, 4)
    taken, other = ({"x": x, "big": np.array(big)} for big in (False, True))
    assert aoe.compile(model, sample_input=other).precision.kept == []
    assert error_of(aoe.compile(model), model, taken) > 0.5
    found = aoe.compile(model, sample_input=[other, taken], output=tmp_path / "a")
    assert found.precision.runs == 2  # The ranges alone showed what to keep.
    again = aoe.compile(model, keep_dtype=tmp_path / "a.keep_dtype.cfg")
    assert error_of(again, model, taken) < 0.01


def test_a_sample_may_hold_a_fixed_input_at_its_value(cli, tmp_path):
    model, x = save(parsed(BRANCHING), tmp_path), np.ones((2, 4), "float32")
    flags = "-m", model, "--fixed_input=big=true", "--sample_input", tmp_path / "in.npz"
    for big, status in ((True, 0), (False, 2)):
        np.savez(tmp_path / "in.npz", x=x, big=big)
        given = tmp_path / "a.aoem", "-i", tmp_path / "in.npz"
        for result in (
            cli("compile", *flags, "-o", tmp_path / "a"),
            cli("run", *given, "-o", tmp_path / "out.npz"),
            cli("verify", *given, "-m", model),
        ):
            assert (result.status, "was fixed at true" in result.stderr) == (status, not big)
            assert "warning" not in result.stderr


@pytest.mark.acceptance
def test_a_long_loop_is_searched_too():
    b = ModelBuilder()
    weights = b.weight(1, 8, 4), b.weight(1, 8, 8, scale=0.2)
    states = b.node("RNN", b.input("x", [300, 1, 4]), *weights, hidden_size=8)
    model, inputs = b.model(states), {"x": b.random.normal(size=(300, 1, 4)).astype("float32")}
    compiled = aoe.compile(model, sample_input=inputs, tolerance=1e-4)
    assert compiled.precision.kept
    assert error_of(compiled, model, inputs) <= 1e-4


def test_outputs_without_numbers_do_not_pass(caplog):
    with caplog.at_level(logging.WARNING):
        compiled = aoe.compile(one_node("Sqrt", [2]), sample_input=-np.ones(2, "float32"))
    assert (compiled.accuracy.max_error, compiled.accuracy.passed) == (None, False)
    assert "Nothing was checked" in caplog.text


def test_a_chaotic_model_is_called_so(caplog):
    b = ModelBuilder()
    x = b.input("x", [8, 32])
    for _ in range(8):
        x = b.node("Sin", b.node("MatMul", x, b.weight(32, 32, scale=4)))
    assert not aoe.compile(b.model(x), sample_input=rows_of(8)).accuracy.passed
    assert "when the inputs move by a millionth" in caplog.text


@pytest.mark.parametrize(("shape", "fault"), [((8,), "2 dimensions, not 1"), ((2, 5), "1 at 8")])
def test_a_sample_that_does_not_fit_an_open_input_is_blamed(shape, fault):
    with pytest.raises(aoe.InputError, match=f"A sample gives 'x0' .*{fault}") as caught:
        aoe.compile(one_node("Relu", ["N", 8]), sample_input={"x0": np.zeros(shape, np.float32)})
    assert caught.value.field == "sample_input"
