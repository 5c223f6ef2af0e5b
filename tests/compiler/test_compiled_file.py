import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from compiled_files import edit_document
from model_builders import ModelBuilder, run_onnxruntime, save, small_cnn, structured_inputs
from paths import DATA

import aoe


def every_kind_of_step():
    b = ModelBuilder()
    x = b.node("Relu", b.conv(b.input("x", [1, 3, 6, 6]), 3, 4))
    x = b.on_host(b.node("Atan", b.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])))
    x = b.node("Gemm", b.node("Flatten", x), b.weight(36, 5, scale=0.2), b.weight(5))
    return b.model(b.node("Softmax", b.node("Mul", x, b.node("Clip", x, b.weight()))))


@pytest.fixture
def path(tmp_path):
    aoe.compile(every_kind_of_step()).save(tmp_path / "m.aoem")
    return tmp_path / "m.aoem"


def test_a_loaded_model_runs_and_saves_the_same(path, tmp_path):
    model, loaded = every_kind_of_step(), aoe.load(path)
    inputs = structured_inputs(model)
    np.testing.assert_equal(loaded.run(inputs), aoe.compile(model).run(inputs))
    loaded.save(tmp_path / "again.aoem")
    assert (tmp_path / "again.aoem").read_bytes() == path.read_bytes()


def test_two_processes_in_two_folders_write_the_same_bytes(tmp_path):
    contents = []
    for seed in "12":
        (folder := tmp_path / seed).mkdir()
        words = ["compile", "--model", save(small_cnn(), folder), "--output", folder / "m"]
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-m", "aoe", *words], env=environment, check=True)
        contents.append((folder / "m.aoem").read_bytes())
    assert contents[0] == contents[1]
    assert str(tmp_path).encode() not in contents[0]


def test_every_cut_is_refused(path):
    whole = path.read_bytes()
    for length in [0, 4, 8, *range(9, len(whole), 997), len(whole) - 1]:
        path.write_bytes(whole[:length])
        with pytest.raises(aoe.InputError, match="cut short"):
            aoe.load(path)


def test_a_flipped_bit_is_refused_or_harmless(path):
    whole, inputs = path.read_bytes(), structured_inputs(every_kind_of_step())
    [expected] = aoe.load(path).run(inputs).values()
    refused, positions = 0, range(0, len(whole), 53)
    for position in positions:
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        try:
            [actual] = aoe.load(path).run(inputs).values()
        except aoe.AoeError:
            refused += 1
        else:
            np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert refused > 0.9 * len(positions)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda document: document.update(version=99), "version 99.*Upgrade"),
        (lambda document: document.update(version="one"), "damaged"),
        (lambda document: document["body"]["kernels"][0].update(us=0.1), "damaged"),
        (lambda document: document["schedules"].pop(), "damaged"),
        (lambda document: document["schedules"][0].update(tile="8"), "damaged"),
        (lambda document: document.clear(), "damaged"),
    ],
)
def test_a_changed_document_is_refused(path, change, message):
    edit_document(path, change)
    with pytest.raises(aoe.InputError, match=message):
        aoe.load(path)


def test_other_files_are_refused(tmp_path):
    safetensors.numpy.save_file({"w": np.ones(3)}, tmp_path / "weights.safetensors")
    for path, message in [
        (tmp_path / "weights.safetensors", "not a compiled model"),
        (save(small_cnn(), tmp_path), "not a compiled model"),
        (tmp_path / "absent.aoem", "No such file"),
        (tmp_path, "Is a directory"),
    ]:
        with pytest.raises(aoe.InputError, match=message):
            aoe.load(path)


def test_a_file_of_version_1_still_runs():
    """It stands for users' files. Never regenerate it after a release."""
    model = small_cnn()
    inputs = structured_inputs(model)
    outputs = aoe.load(DATA / "model_v1.aoem").run(inputs)
    for name, expected in run_onnxruntime(model, inputs).items():
        np.testing.assert_allclose(outputs[name], expected, atol=2e-3)
