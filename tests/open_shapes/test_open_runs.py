"""A compiled model with open shapes: its runs, its file, its library for C, and its tuning."""

import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from model_builders import ModelBuilder, run_onnxruntime, save
from open_graphs import OpenModel
from open_idioms import parsed

import aoe
from aoe.compiler.driver import compile_model
from aoe.errors import InputError
from aoe.kernels.cpu.engine import addresses_of
from aoe.kernels.cpu.open_space import OpenSpace
from aoe.kernels.cpu.space import CpuSpace, ways_of
from aoe.kernels.cpu.toolchain import Toolchain
from aoe.kernels.ir.points import at_point
from aoe.knowledge_bank.empty import EmptyBank
from aoe.knowledge_bank.views import Excerpt
from aoe.options import target_of
from aoe.records.operators import Choice, record_of

pytestmark = pytest.mark.usefixtures("compile_cache")

RANDOM = np.random.default_rng(0)
IMAGES = "x:1~3,3,2~40,2~-1"

_CALLER = r"""
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

int main(int count, char **words) {
  aoe_model_handle *model;
  if (aoe_model_open(&model, 2)) return 2;
  for (int64_t given[4], found[4]; fread(given, sizeof given, 1, stdin);) {
    const int64_t *shapes[] = {given};
    const char *fault = aoe_model_output_shapes(shapes, (int64_t *[]){found});
    if (fault) return fputs(fault, stderr), aoe_model_close(model), 1;
    const size_t read = 4 * given[0] * given[1] * given[2] * given[3];
    const size_t written = 4 * found[0] * found[1] * found[2] * found[3];
    void *input = malloc(read), *output = malloc(written);
    if (!fread(input, read, 1, stdin)) return 2;
    const void *inputs[] = {input};
    if (read == aoe_model_inputs[0].bytes) fault = aoe_model_run(model, inputs, &output);
    else fault = aoe_model_run_shaped(model, inputs, shapes, &output);
    if (fault) return 2;
    fwrite(output, written, 1, stdout), free(input), free(output);
  }
  aoe_model_close(model);
}
"""


def compiled(model, **options):
    options = aoe.TuningOption(soc_version="cpu", **options)
    result = compile_model(model, options, measures=False)
    assert result.build.opened
    return result


def network():
    b = ModelBuilder()
    x = b.node("Relu", b.conv(b.input("x", ["n", 3, "h", "w"]), 3, 8, kernel=1))
    return b.model(b.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]))


def image(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def assert_matches(model, inputs, outputs):
    for name, expected in run_onnxruntime(model, inputs).items():
        assert outputs[name].shape == expected.shape
        np.testing.assert_allclose(outputs[name], expected, atol=2e-5)


def test_threads_share_a_loaded_model_at_any_shapes_with_no_compiler(tmp_path, monkeypatch):
    compiled(model := network(), input_shape=IMAGES).save(tmp_path / "model.aoem")
    monkeypatch.delattr(Toolchain, "object")
    loaded = aoe.load(tmp_path / "model.aoem")
    shapes = RANDOM.integers((1, 3, 2, 2), (4, 4, 41, 300), (24, 4))
    runs = [{"x": image(*shape)} for shape in shapes]
    with ThreadPoolExecutor(3) as threads:
        for inputs, outputs in zip(runs, list(threads.map(loaded.run, runs)), strict=True):
            assert_matches(model, inputs, outputs)
    assert (loaded.inputs["x"].shape[:3], loaded.timing) == ((3, 3, 40), "simulated")
    with pytest.raises(InputError, match=r"'x'.*2~40"):
        loaded.run({"x": image(1, 3, 41, 8)})


@pytest.mark.parametrize("worth_spilling", [0, 2**25])
def test_a_loaded_model_outlives_its_files_contents(worth_spilling, tmp_path, monkeypatch):
    monkeypatch.setattr("aoe.artifact.mapped_arrays.WORTH_SPILLING", worth_spilling)
    b, path = ModelBuilder(), tmp_path / "model.aoem"
    weights = b.constant(image(128, 256) / 16, "float32")
    model, inputs = b.model(b.node("MatMul", b.input("x", ["n", 128]), weights)), image(3, 128)
    compiled(model, input_shape="x:1~4,128").save(path)
    loaded = aoe.load(path)

    path.write_bytes(bytes(path.stat().st_size))  # In place, as `cp` writes.

    assert_matches(model, {"x": inputs}, loaded.run({"x": inputs}))


def test_a_library_takes_open_shapes_under_address_sanitizer(tmp_path):
    compiled(model := network(), input_shape=IMAGES).save(tmp_path / "model.aoem")
    (loaded := aoe.load(tmp_path / "model.aoem")).export(tmp_path / "model")
    (tmp_path / "caller.c").write_text(_CALLER)
    command = ["cc", "-fsanitize=address", "caller.c", "./model.so", "-o", "caller"]
    subprocess.run(command, cwd=tmp_path, check=True)

    def call(*images):
        data = b"".join(np.array(x.shape, np.int64).tobytes() + x.tobytes() for x in images)
        return subprocess.run(
            "./caller", cwd=tmp_path, input=data, capture_output=True, check=False
        )

    images = [image(1, 3, 2, 2), image(*loaded.inputs["x"].shape), image(2, 3, 7, 501)]
    expected = [each.ravel() for x in images for each in run_onnxruntime(model, {"x": x}).values()]
    done = call(*images)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(
        np.frombuffer(done.stdout, np.float32), np.concatenate(expected), atol=1e-5
    )
    assert call(image(4, 3, 8, 8)).stderr == b"Input 'x' must have the shape [1~3, 3, 2~40, 2~-1]."


def test_a_library_reads_a_truth_value_that_chooses_no_branch(tmp_path):
    text = "(float[n] x, bool is_off) => (y) { is_on = Not(is_off) y = Where(is_on, x, 2.0) }"
    compiled(parsed(text), input_shape="x:1~3").export(tmp_path / "switch")
    library, handle = ctypes.CDLL(str(tmp_path / "switch.so")), ctypes.c_void_p()
    assert not library.aoe_switch_open(ctypes.byref(handle), 1)
    x, y = image(3), np.zeros(3, np.float32)

    for is_off in map(np.array, (False, True)):
        inputs, outputs = addresses_of([x, is_off]), addresses_of([y])
        assert not library.aoe_switch_run(handle, inputs.ctypes, outputs.ctypes)
        np.testing.assert_array_equal(y, np.where(is_off, 2, x))
    library.aoe_switch_close(handle)


def test_an_open_size_may_have_any_name(tmp_path):
    model = parsed("(float[n, s] x) => (y) { a = Slice(x, [1], [-1], [1]) y = Softmax(a) }")
    rows, columns = model.graph.input[0].type.tensor_type.shape.dim
    rows.dim_param, columns.dim_param = 'n */ "«»$x\n\\ ??/', "s0 + -1"
    subject, inputs = compiled(model, input_shape="x:1~9,3~9"), {"x": image(4, 7)}

    assert_matches(model, inputs, subject.run(inputs))
    assert subject.export(tmp_path / "model")


def test_a_cache_grows_in_place_or_is_copied():
    b = ModelBuilder()
    past, new = b.input("past", ["n", 2, "p", 16]), b.input("new", ["n", 2, "s", 16])
    present = b.node("Concat", past, new, axis=2)
    model = b.model(present, b.node("ReduceSum", present, b.constant([2])))
    running = compiled(model, input_shape="past:-1,2,-1,16;new:-1,2,-1,16")
    buffer = np.full((2, 2, 12, 16), np.nan, np.float32)
    for before, total in [(0, 9), (9, 10), (10, 12)]:
        inputs = {"past": buffer[:, :, :before], "new": image(2, 2, total - before, 16)}
        assert_matches(model, inputs, running.run(inputs))
        scattered = np.zeros((16, total, 2, 2), np.float32).T
        for array in (scattered, buffer[:, :, :total]):
            outputs = running.executor.run_into(inputs, {present: array})
            assert outputs[present] is array
            assert_matches(model, inputs, outputs)
        assert np.isnan(buffer[:, :, total:]).all()
    plan = running.build.running_plan
    assert plan.tensors[plan.outputs[present]].type.spare != 0


def test_a_size_that_the_host_finds_is_open_for_the_kernels_after_it():
    b = ModelBuilder()
    x = b.node("Exp", b.input("x", ["n", 4]))
    large = b.node(
        "Greater", b.node("ReduceMax", x, axes=[1], keepdims=0), b.constant(2, "float32")
    )
    rows = b.node("Compress", x, large, axis=0)
    products = b.node("MatMul", rows, b.weight(4, 300, scale=0.1))
    model = b.model(b.node("Add", b.node("Tanh", products), b.node("ReduceMax", x)))
    running = compiled(model, input_shape="x:1~-1,4")
    for given in (image(3, 4), image(900, 4), -np.ones((5, 4), np.float32), image(40, 4)):
        assert_matches(model, {"x": given}, running.run({"x": given}))
    assert any(kernel.type == "MatMul" for kernel in running.build.plan.kernels)


@pytest.mark.parametrize("profiles", [False, pytest.param(True, marks=pytest.mark.acceptance)])
def test_a_range_is_tuned_at_its_points_and_verified(profiles, cli, tmp_path):
    b = ModelBuilder()
    model = b.model(b.node("Relu", b.input("x", ["n", 16])))
    flags = ["-m", save(model, tmp_path), "--soc_version=cpu", "--input_shape=x:1~64,16"]
    [report] = cli("tune", *flags, "--jobs=1", "--output", tmp_path / "tuned", "--json").json[
        "models"
    ]
    assert report["tasks"]["total"] == 3
    tuned = aoe.load(tmp_path / "tuned.aoem")
    [buckets] = tuned.build.opened.buckets.values()
    assert [bucket.point["n"] for bucket in buckets if bucket.is_tuned] == [64, 16, 4]
    assert (tuned.timing, tuned.bank_misses) == ("measured", 0)

    np.savez(tmp_path / "five.npz", x=image(5, 16))
    given = tmp_path / "tuned.aoem", "--input", tmp_path / "five.npz"
    assert cli("verify", *given, "-m", flags[1]).status == 0
    assert not profiles or cli("profile", given[0], "--inDataPath", given[2]).status == 0


def product():
    b = ModelBuilder()
    return b.model(b.node("MatMul", b.input("x", ["n", 512]), b.weight(512, 1024, scale=0.04)))


def record_in_panels(workload, target, vectors, cost_us):
    """Return a record whose schedule packs the weights in panels of so many vectors."""
    machine, top = target.machine, {symbol.name: symbol.nominal for symbol in workload.symbols}
    ways = ways_of(workload, machine)
    wanted = {"tile_vectors": vectors, "pairs": 0, "streams": 0}.items()
    ways = [(link, [s for s in stages if wanted <= s.knobs.items()]) for link, stages in ways]
    own = OpenSpace(workload, machine, ways, top) if top else CpuSpace(workload, machine, ways)
    return record_of(workload, target, Choice(own.default(), cost_us, 1e6), "a test")


@pytest.mark.parametrize(("share_of_the_smaller", "is_used"), [(1, True), (1e-4, False)])
def test_a_record_counts_only_if_the_open_kernel_runs_it(share_of_the_smaller, is_used):
    options = aoe.TuningOption(soc_version="cpu", input_shape="x:1~64,512")
    target, [kernel] = target_of(options), OpenModel(product(), "x:1~64,512").plan.kernels
    records = [
        record_in_panels(kernel.workload, target, 2, 5e5),
        record_in_panels(
            at_point(kernel.workload, {"n": 16}), target, 3, share_of_the_smaller * 1e6
        ),
    ]

    model = compile_model(product(), options, Excerpt(EmptyBank(), records), measures=False)

    [buckets] = model.build.opened.buckets.values()
    assert (buckets[0].point, buckets[0].is_tuned) == ({"n": 64}, is_used)
    assert (model.bank_hits, model.latency_us // 5e5) == ((1, 1) if is_used else (0, 2))


@pytest.mark.parametrize(
    ("tuned_us", "shares"),
    [(None, True), (1e6, True), pytest.param(1e-3, False, marks=pytest.mark.acceptance)],
)
def test_gears_share_one_packed_copy_of_their_weights(tuned_us, shares):
    options = aoe.TuningOption(soc_version="cpu", input_shape="x:-1,512", dynamic_batch_size="1,40")
    target, model = target_of(options), product()
    small, large = (OpenModel(model, f"x:{n},512").plan.kernels[0].workload for n in (1, 40))
    records = [record_in_panels(large, target, 2, 1)]
    records += [record_in_panels(small, target, 3, tuned_us)] if tuned_us else []
    geared = compile_model(model, options, Excerpt(EmptyBank(), records), measures=bool(tuned_us))
    allocated = []
    for rows in (40, 1):
        before = _allocated_bytes()
        outputs = geared.run(inputs := {"x": image(rows, 512)})
        allocated.append(_allocated_bytes() - before)
        assert_matches(model, inputs, outputs)
    assert allocated[0] > 512 * 1024 * 4
    assert (allocated[1] < 512 * 1024 * 4, geared.bank_misses) == (shares, shares)


def _allocated_bytes():
    class Counts(ctypes.Structure):
        _fields_ = (("fields", ctypes.c_size_t * 10),)

    (count := ctypes.CDLL(None).mallinfo2).restype = Counts
    fields = count().fields
    return fields[4] + fields[7]  # In mappings of their own, and in the heap.
