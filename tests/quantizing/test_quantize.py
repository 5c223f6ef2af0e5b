"""`aoe quantize`: the model that it writes, its ranges, and the data that it reads."""

import sys

import numpy as np
import onnx
import pytest
from model_builders import ModelBuilder, centred_cosine, one_node, run_onnxruntime, save, small_cnn
from onnx import numpy_helper
from onnxruntime import quantization
from PIL import Image
from wire_format import field

import aoe
from aoe.quantizing.images import read_image
from aoe.quantizing.ranges import calibrate
from aoe.quantizing.settings import Preprocessing

SAMPLES = np.random.default_rng(0).normal(size=(6, 3, 16, 16)).astype("float32")
PIXELS = np.random.default_rng(0).integers(40, 200, (6, 16, 16, 3), "uint8")


@pytest.fixture
def quantize(cli, tmp_path, monkeypatch):
    """Writes `files` under data/, and quantizes `model` into int8.onnx."""
    monkeypatch.chdir(tmp_path)

    def run(files, *flags, model=None):
        (tmp_path / "data").mkdir(exist_ok=True)
        for name, content in files.items():
            write(tmp_path / "data" / name, content)
        save(model or small_cnn(batch="n"), tmp_path)
        return cli("quantize", "-m", "model.onnx", "-o", "int8.onnx", "--calib_data=data", *flags)

    return run


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif isinstance(content, dict):
        np.savez(path, **content)
    elif path.suffix.lower() == ".npy":
        with open(path, "wb") as file:
            np.save(file, content)
    else:
        Image.fromarray(content).save(path)


def operands(path):
    """Return each layer's input scale and zero point, and its weight's bytes and scales."""
    graph = onnx.load(path).graph
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    makers = {node.output[0]: node.input for node in graph.node}
    return [
        [stored[name] for name in (*makers[node.input[0]][1:3], *makers[node.input[1]][:2])]
        for node in graph.node
        if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul")
    ]


def every_kind_of_layer(seed, opset=17):
    b = ModelBuilder(opset, seed)
    x = b.node("Tanh", b.conv(b.input("x", [2, 3, 16, 16]), 3, 4))
    x = b.node("Tanh", b.node("ConvTranspose", x, b.weight(4, 5, 1, 1, scale=0.5)))
    x = b.node("Tanh", b.node("MatMul", x, b.weight(16, 3, scale=0.25)))
    x = b.node("Gemm", b.node("Flatten", x), b.weight(7, 240, scale=0.1), b.weight(7), transB=1)
    return b.model(b.node("Gemm", b.node("Tanh", x), b.weight(7, 9), b.weight(9)))


@pytest.mark.parametrize("seed", range(3))
def test_the_parameters_are_those_of_onnx_runtimes_quantizer(quantize, seed):
    assert quantize({"a.npy": SAMPLES}, model=every_kind_of_layer(seed)).status == 0

    class Reader(quantization.CalibrationDataReader):
        batches = iter(SAMPLES.reshape(3, 2, 3, 16, 16))

        def get_next(self):
            return next(({"x": batch} for batch in self.batches), None)

    layers = ["Conv", "ConvTranspose", "MatMul", "Gemm"]
    quantization.quantize_static(
        "model.onnx", "theirs.onnx", Reader(), op_types_to_quantize=layers, per_channel=True
    )
    ours, theirs = operands("int8.onnx"), operands("theirs.onnx")
    assert len(ours) == 5
    for own, other in zip(ours, theirs, strict=True):
        for a, b in zip(own, other, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-5, strict=True)


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize("method", ["minmax", "percentile", "entropy"])
def test_the_result_is_valid_and_scores_as_reported(quantize, method, opset):
    source = every_kind_of_layer(0, opset)
    report = quantize({"a.npy": SAMPLES[:5]}, "--method", method, "--json", model=source).json

    onnx.checker.check_model("int8.onnx", full_check=True)
    old, new = (
        np.concatenate(
            [y for i in (0, 2, 4) for y in run_onnxruntime(m, {"x": SAMPLES[i : i + 2]}).values()]
        )[:5]
        for m in (source, "int8.onnx")
    )
    cosines = (old * new).sum(1) / np.linalg.norm(old, axis=1) / np.linalg.norm(new, axis=1)
    assert report["accuracy"]["result"] == pytest.approx(cosines.mean(), abs=1e-5)
    assert (report["accuracy"]["samples"], report["accuracy"]["held_out"]) == (5, False)
    assert 0.99 < centred_cosine(old, new) < 1


def test_shared_operands_and_several_inputs(quantize):
    b = ModelBuilder()
    ids, x, w = b.input("ids", ["n", 4], "int64"), b.input("x", ["n", 4, 8]), b.weight(8, 8)
    y = b.node("Add", b.node("Gather", w, ids), x)
    matmuls = b.node("MatMul", y, w, name=""), b.node("MatMul", y, b.weight(8, 8), name="")
    source = b.model(b.node("MatMul", b.node("Mul", *matmuls), w, name=""), y)
    inputs = {"ids": np.arange(12).reshape(3, 4) % 8, "x": SAMPLES[:3, 0, :4, :8]}
    report = quantize({"a.npz": inputs}, "--json", model=source).json

    assert len({layer["name"] for layer in report["layers"]}) == 3
    types = [node.op_type for node in onnx.load("int8.onnx").graph.node]
    assert (types.count("QuantizeLinear"), types.count("DequantizeLinear")) == (2, 4)
    old, new = run_onnxruntime(source, inputs), run_onnxruntime("int8.onnx", inputs)
    np.testing.assert_array_equal(old[y], new[y])
    assert min(map(centred_cosine, old.values(), new.values())) > 0.99


def test_shortcuts_are_int8_with_their_convolutions(quantize):
    b = ModelBuilder()
    x = b.node("Relu", b.conv(b.input("x", [1, 3, 16, 16]), 3, 16))
    x = b.node("Relu", b.node("Add", b.conv(x, 16, 32, 1), b.conv(x, 16, 32)))
    x = b.node("Relu", b.node("Add", b.conv(x, 32, 32), x))
    report = quantize({"a.npy": SAMPLES}, "--json", model=b.model(b.conv(x, 32, 16))).json

    assert report["accuracy"]["result"] > 0.999
    kernels = [k for k in aoe.compile("int8.onnx").build.plan.kernels if k.type == "Conv"]
    assert [k.workload.output.layout.dtype for k in kernels[:-1]] == ["int8"] * 4


@pytest.mark.parametrize("has_residual", [False, True])
def test_the_add_of_a_guard_is_not_rounded(quantize, has_residual):
    b = ModelBuilder()
    x = b.node("Abs", b.input("x", [1, 3, 16, 16]))
    y = b.node("Add", b.conv(x, 3, 3), x) if has_residual else b.conv(x, 3, 3)
    log = b.node("Log", b.node("Add", x, b.constant(1e-3, "float32")))
    model, inputs = b.model(y, log), {"x": SAMPLES[:1]}
    assert quantize({"a.npy": SAMPLES}, model=model).status == 0
    old, new = (run_onnxruntime(each, inputs) for each in (model, "int8.onnx"))
    np.testing.assert_array_equal(old[log], new[log])


def test_accuracy_is_against_the_source_and_not_its_folded_copy(quantize, monkeypatch):
    b = ModelBuilder()
    model = b.model(b.conv(b.input("x", ["n", 3, 16, 16]), 3, 8))
    wrong = onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in wrong.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(-numpy_helper.to_array(tensor), tensor.name))
    monkeypatch.setattr("aoe.quantizing.quantizer.simplified", lambda *_: wrong)
    outcome = quantize({"a.npy": SAMPLES}, "--json", model=model)
    accuracy = outcome.json["accuracy"]
    assert [accuracy["float_model"], accuracy["result"]] == pytest.approx([-1, -1], abs=1e-3)
    assert "Before any layer is int8" in outcome.stderr


def test_a_source_that_onnxruntime_cannot_run_is_still_quantized(quantize):
    b = ModelBuilder()
    gain = b.node("Cast", b.node("Atanh", b.constant(0.5, "float64")), to=1)  # It has no doubles.
    x = b.conv(b.input("x", [1, 3, 16, 16]), 3, 8)
    outcome = quantize({"a.npy": SAMPLES}, "--json", model=b.model(b.node("Mul", x, gain)))
    assert outcome.json["accuracy"]["result"] > 0.99
    assert "simplified copy" in outcome.stderr


def range_of(values, method, percentile=99.99):
    return calibrate(lambda: ({"t": part} for part in values.reshape(4, -1)), method, percentile)[
        "t"
    ]


@pytest.mark.parametrize("seed", range(5))
def test_percentiles_match_numpy(seed):
    random = np.random.default_rng(seed)
    values, share = random.laplace(size=40_000).astype("float32"), random.uniform(90, 99.9)
    expected = np.percentile(np.abs(values), share)
    assert range_of(values, "percentile", share) == pytest.approx((-expected, expected), rel=0.01)
    assert range_of(values, "minmax") == (values.min(), values.max())


def test_entropy_clips_an_outlier_and_nothing_of_an_even_spread():
    random = np.random.default_rng(0)
    values = np.maximum(random.normal(size=200_000), 0).astype("float32")
    values[0] = 40
    low, high = range_of(values, "entropy")
    assert low == 0 and 3 < high < 8
    even = random.uniform(-1, 1, 200_000).astype("float32")
    assert range_of(even, "entropy") == pytest.approx((-1, 1), abs=0.01)
    assert range_of(np.zeros(8, "float32"), "entropy") == (0, 0)


@pytest.mark.parametrize("method", ["percentile", "entropy"])
def test_the_method_decides_the_scale(quantize, method):
    samples = SAMPLES.copy()
    samples[0, 0, 0, 0] = 50
    flags = ["--percentile=99.9"] if method == "percentile" else []
    assert quantize({"a.npy": samples}, "--method", method, *flags).status == 0
    assert operands("int8.onnx")[0][0] < 20 / 255


MEAN, STD = np.float32([10, 20, 30]), np.float32([50, 60, 70])
READY = ((PIXELS - MEAN) / STD).transpose(0, 3, 1, 2)
NORMALISING = ("--mean=10,20,30", "--std", "50, 60, 70")


@pytest.mark.parametrize(
    ("files", "flags"),
    [
        ({f"{n}.NPY": each for n, each in enumerate(READY)}, ()),
        ({f"{n}.npy": each[None].astype(">f8") for n, each in enumerate(READY)}, ()),
        ({"a.npy": READY[:, None]}, ()),
        ({"a.npz": {"any": READY}, "._a.npz": b"junk", "notes.txt": b"hello"}, ()),
        ({"a.npy": PIXELS.transpose(0, 3, 1, 2)}, NORMALISING),
        ({f"class{n % 2}/{n}.PNG": each for n, each in enumerate(PIXELS)}, NORMALISING),
        (
            {f"{n}.bmp": each[..., ::-1] for n, each in enumerate(PIXELS)},
            (*NORMALISING, "--channel_order=BGR"),
        ),
    ],
)
def test_the_same_samples_in_any_form_give_the_same_model(quantize, tmp_path, files, flags):
    np.save("stack.npy", READY)
    quantize({}, "--calib_data=stack.npy", "-o", "expected.onnx")
    assert quantize(files, *flags, "--json").json["calibration_samples"] == 6
    assert (tmp_path / "int8.onnx").read_bytes() == (tmp_path / "expected.onnx").read_bytes()


def test_calib_num_takes_samples_from_the_whole_folder(quantize):
    files = {f"{n}.npy": np.full((3, 16, 16), n, "float32") for n in range(12)}
    assert quantize(files, "--calib_num=3", "--json").json["calibration_samples"] == 3
    assert operands("int8.onnx")[0][0] == pytest.approx(8 / 255)


@pytest.mark.parametrize("resize", ["stretch", "crop", "pad", "12", "10,30"])
def test_resizing_matches_doing_each_step_in_full(tmp_path, resize):
    image = Image.fromarray(PIXELS[0]).resize((48, 24), Image.Resampling.BICUBIC)
    image.save(tmp_path / "a.png")
    size = {"stretch": (8, 8), "crop": (16, 8), "pad": (8, 4), "12": (24, 12), "10,30": (30, 10)}
    whole = np.asarray(image.resize(size[resize], Image.Resampling.BILINEAR))
    whole = np.pad(whole, ((8, 8), (8, 8), (0, 0)), constant_values=114)
    top, left = ((side - 8) // 2 for side in whole.shape[:2])
    found = read_image(tmp_path / "a.png", (8, 8, 3), Preprocessing(resize=resize))
    np.testing.assert_allclose(found, whole[top : top + 8, left : left + 8].astype(int), atol=1)


def test_a_grey_image_of_16_bits_is_scaled(tmp_path):
    write(tmp_path / "a.png", PIXELS[0, ..., 0].astype("uint16") * 257)
    found = read_image(tmp_path / "a.png", (1, 16, 16), Preprocessing())
    np.testing.assert_array_equal(found[0], PIXELS[0, ..., 0])


@pytest.mark.parametrize(
    ("name", "line", "start"),
    [
        ("labels.txt", "{label}\n", ""),
        ("labels.txt", "{label:.18e}\n", "# from numpy\n"),
        ("labels.txt", "./{n}.npy {label}\n", ""),
        ("labels.csv", "{n}.npy,{label}.0,\n,,\n", ""),
        ("labels.csv", '"{n}";"{label}"\r\n', "\ufefffile;class\r\n"),
    ],
)
def test_labels_reach_their_samples(quantize, name, line, start):
    (scores,) = run_onnxruntime(small_cnn(batch="n"), {"x": SAMPLES}).values()
    labels = (scores.argmax(1) + np.array([0, 1, 0, 0, 2, 0])) % 10
    lines = [line.format(n=n + 7, label=label) for n, label in enumerate(labels)]
    files = {f"{n + 7}.npy": sample for n, sample in enumerate(SAMPLES)}
    files[name] = "".join([start, *(lines[::-1] if "{n}" in line else lines)]).encode()
    accuracy = quantize(files, f"--labels=data/{name}", "--calib_num=2", "--json").json["accuracy"]
    assert (accuracy["metric"], accuracy["samples"]) == ("top1", 6)
    assert accuracy["float_model"] == pytest.approx(4 / 6)


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
def test_labels_with_chinese_names_read_alike_in_any_encoding(quantize, encoding):
    names = ["猫.npy", "狗.npy", "飞机.npy", "汽车.npy", "青蛙.npy", "轮船.npy"]
    (scores,) = run_onnxruntime(small_cnn(batch="n"), {"x": SAMPLES}).values()
    labels = (scores.argmax(1) + np.array([0, 1, 0, 0, 2, 0])) % 10
    text = "".join(f"{name} {label}\n" for name, label in zip(names, labels, strict=True))
    files = dict(zip(names, SAMPLES, strict=True)) | {"labels.txt": text.encode(encoding)}
    accuracy = quantize(files, "--labels=data/labels.txt", "--json").json["accuracy"]
    assert (accuracy["samples"], accuracy["float_model"]) == (6, pytest.approx(4 / 6))


def test_the_report_says_what_accuracy_was_measured_on(quantize):
    np.save("other.npy", SAMPLES[2:])
    text = quantize({"a.npy": SAMPLES[:2]}, "--eval_data=other.npy", "--metric=agreement").stdout
    assert "4 of 4 layers in int8, with minmax ranges from 2 sample(s)" in text
    assert "agreement with the float model, in ONNX Runtime, on 4 sample(s) of other.npy" in text
    assert "apart from those for calibration" in text
    assert "us (simulated" in text


def test_a_floor_that_only_float_meets_keeps_every_layer(quantize):
    outcome = quantize({"a.npy": SAMPLES}, "--min_accuracy=100%")
    assert "No layer can be int8" in outcome.stderr
    assert "0 of 4 layers in int8" in outcome.stdout
    assert "QuantizeLinear" not in {node.op_type for node in onnx.load("int8.onnx").graph.node}


@pytest.mark.parametrize(
    ("files", "flag", "warning"),
    [
        ({"a.npy": SAMPLES}, "--mean=3", "go without mean"),
        ({"a.npy": SAMPLES}, "--percentile=99", "uses no percentile"),
        ({"a.npy": SAMPLES}, "--calib_num=7", "only 6 sample(s)"),
        ({"a.png": PIXELS[0]}, "--std=0.229", "pixels of 0 to 255"),
    ],
)
def test_a_doubtful_setting_gives_a_warning(quantize, files, flag, warning):
    outcome = quantize(files, flag)
    assert outcome.status == 0
    assert warning in outcome.stderr


GOOD, SCALED = {"a.npy": SAMPLES}, "--std=255"


@pytest.mark.parametrize(
    ("files", "flags", "message"),
    [
        ({}, [], "holds no samples"),
        ({}, ["--calib_data=nowhere"], "nowhere does not exist"),
        ({"a.npy": SAMPLES[:0]}, [], "holds no samples"),
        (GOOD | {"b.npy": b""}, [], "b.npy is damaged"),
        (GOOD | {"b.npz": b"PK"}, [], "b.npz is damaged"),
        ({"a.npy": np.array([{}])}, [], "pickled objects, which are never read"),
        ({"a.npy": np.array(["text"])}, [], "but input 'x' takes float32"),
        ({"a.npy": PIXELS}, [], "[6, 16, 16, 3], but a sample of input 'x' has [3, 16, 16]"),
        (GOOD | {"b.npy": SAMPLES * np.nan}, [], "b.npy has a NaN or an infinity"),
        ({"a.npy": SAMPLES * 0}, [], "are all zero"),
        ({"a.npy": np.sign(SAMPLES) * 3e38}, [], "scaled as the model expects"),
        ({"a.npz": {"p": SAMPLES, "q": SAMPLES}}, [], "has no array 'x'"),
        ({"a.jpg": b"<html>"}, [SCALED], "a.jpg is damaged, or is not an image"),
        ({"a.png": PIXELS[0]}, ["--mean=1,2"], "mean has 2 numbers"),
        ({"a.png": PIXELS[0]}, ["--resize=8", SCALED], "less than the model's 16 x 16"),
        (GOOD, ["--std=0"], "greater than 0"),
        (GOOD, ["--method=entrpy"], "did you mean entropy?"),
        (GOOD, ["--min_accuracy=99"], "write it like 0.99 or 99%"),
        (GOOD, ["--metric=top1"], "needs labels"),
        (GOOD, ["-o", "data"], "is a folder"),
        (GOOD | {"l.txt": b"1.2e+01\n" * 6}, ["--labels=data/l.txt"], "A label is 12"),
        (GOOD, ["-o", "model.onnx"], "would be lost"),
        (GOOD | {"b.npy": SAMPLES}, ["-o", "data/b.npy"], "would be lost"),
        (GOOD | {"l.txt": b"1\n" * 6}, ["--labels=data/l.txt", "-o=data/l.txt"], "would be lost"),
        (GOOD | {"l.txt": b"1\n2"}, ["--labels=data/l.txt"], "2 label(s), but data has 6"),
        (GOOD | {"l.txt": b"1\ncat"}, ["--labels=data/l.txt"], "line 2 does not end in"),
        (GOOD | {"l.npy": np.arange(5, 11)}, ["--labels=data/l.npy"], "has 10 classes"),
        (
            GOOD | {"l.npy": np.arange(6)},
            ["--labels=data/l.npy", "--min_accuracy=0.9"],
            "cannot be reached: the float model itself scores",
        ),
    ],
)
def test_bad_data_gives_one_clear_message(quantize, tmp_path, files, flags, message):
    (tmp_path / "int8.onnx").write_text("earlier")
    outcome = quantize(files, *flags)
    assert (outcome.status, outcome.stdout, outcome.stderr.count("\n")) == (2, "", 1)
    assert message in outcome.stderr
    assert (tmp_path / "int8.onnx").read_text() == "earlier"


def test_models_that_cannot_be_quantized(quantize):
    assert "nothing to quantize" in quantize(GOOD, model=one_node("Relu", [1, 3, 16, 16])).stderr
    quantize(GOOD)
    assert "quantized already" in quantize(GOOD, model=onnx.load("int8.onnx")).stderr


def test_images_without_pillow_name_the_extra(quantize, tmp_path, monkeypatch):
    write(tmp_path / "data" / "a.png", PIXELS[0])
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert "aoe[images]" in quantize({}, SCALED).stderr


def test_samples_under_another_path_are_not_held_out(quantize, tmp_path):
    assert not quantize(GOOD, "--eval_data", tmp_path / "data", "--json").json["accuracy"][
        "held_out"
    ]


def test_the_times_follow_the_fusion_switches_as_a_compiles_do(quantize, tmp_path):
    (tmp_path / "off.cfg").write_text("ConvFusion:off\nfoldin:off")
    model = small_cnn()
    outcome = quantize(GOOD, "--fusion_switch_file=off.cfg", "--json", model=model)
    assert outcome.stderr.count("no pass here is called foldin") == 1
    unfused = aoe.compile("int8.onnx", fusion_switch_file="off.cfg").latency_us
    assert outcome.json["result_us"] == pytest.approx(unfused)
    assert unfused > aoe.compile("int8.onnx").latency_us


def test_a_caffe_model_keeps_its_sizes_and_its_weights(cli, tmp_path):
    random, files = np.random.default_rng(0), (tmp_path / "n.prototxt", tmp_path / "n.bin")
    weight, bias, x = (
        random.normal(size=shape).astype("<f4") for shape in ((6, 4, 3, 3), (6,), (2, 4, 10, 8))
    )
    files[0].write_text(
        'input: "x" input_dim: 2 input_dim: 4 input_dim: 10 input_dim: 8 layer { name: "it" '
        'type: "Convolution" bottom: "x" top: "y" '
        "convolution_param { num_output: 6 kernel_size: 3 } }"
    )
    blobs = (
        field(7, field(7, *(field(1, size) for size in a.shape)), field(5, a.tobytes()))
        for a in (weight, bias)
    )
    files[1].write_bytes(field(100, field(1, "it"), *blobs))
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    expected = np.einsum("nchwij,ocij->nohw", windows, weight) + bias[:, None, None]
    np.save(data := tmp_path / "x.npy", x)
    command = "quantize", "-m", files[0], "--weight", files[1], "--calib_data", data, "-o"
    assert "would be lost" in cli(*command, files[1]).stderr
    result = tmp_path / "int8.onnx"
    assert cli(*command, result).status == 0
    assert centred_cosine(*aoe.compile(result).run({"x": x}).values(), expected) > 0.999
    assert aoe.compile(result, input_shape="x:1,4,5,5").inputs["x"].shape == (1, 4, 5, 5)

    model = onnx.load(result)
    for unsuitable in ("2,4,10", "2,4,10,-8", "wide"):
        model.metadata_props[0].value = unsuitable
        with pytest.raises(aoe.InputError, match="leaves dimensions unfixed"):
            aoe.compile(model)


def test_a_fixed_input_needs_no_samples_and_is_gone_from_the_result(quantize):
    b = ModelBuilder()
    image = b.node("Mul", b.input("x", ["n", 3, 16, 16]), b.input("gain", []))
    model = b.model(b.conv(image, 3, 4))
    assert quantize({"a.npy": SAMPLES}, "--fixed_input=gain=3", model=model).status == 0
    [got] = run_onnxruntime("int8.onnx", {"x": SAMPLES}).values()
    [wanted] = run_onnxruntime(model, {"x": SAMPLES, "gain": np.array(3, "float32")}).values()
    np.testing.assert_allclose(got, wanted, atol=0.03 * np.abs(wanted).max())
