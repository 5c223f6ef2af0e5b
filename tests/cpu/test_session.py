"""`aoe.InferenceSession`, against ONNX Runtime's."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue

import numpy as np
import onnx
import onnxruntime
import pytest
from model_builders import ModelBuilder, save
from onnx import helper

import aoe
from aoe import dsl
from aoe.frontend.importer import custom
from aoe.session import apart, compiling, fingerprints, settings
from aoe.support import environment


@pytest.fixture(autouse=True)
def sessions(compile_cache, tmp_path, monkeypatch):
    """An empty cache of sessions, beside the kernels' cache that all tests share."""
    folder = tmp_path / "sessions"
    monkeypatch.setattr("aoe.support.environment.session_cache_folder", lambda: folder)
    monkeypatch.setattr("aoe.session.session._LEAST_KERNEL_US", 0)
    settings.warn_once.cache_clear()
    return folder


@pytest.fixture
def compiles(monkeypatch):
    """Gains an item with each compile."""
    calls, original = [], compiling.Compilation._compile
    monkeypatch.setattr(
        compiling.Compilation, "_compile", lambda *a: calls.append(a) or original(*a)
    )
    return calls


def scaling(shape=(2, 8), seed=0):
    b = ModelBuilder(seed=seed)
    return b.model(b.node("Mul", b.input("x", shape), b.weight(8)))


def values(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def assert_same(session, model, feed, names=None):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    wanted = onnxruntime.InferenceSession(source).run(names, feed)
    for actual, expected in zip(session.run(names, feed), wanted, strict=True):
        assert type(actual) is type(expected)
        if isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, strict=True)
        else:
            np.testing.assert_equal(actual, expected)


def described(session):
    groups = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    meta = session.get_modelmeta()
    facts = {name: getattr(meta, name) for name in dir(meta) if not name.startswith("_")}
    arguments = [[(each.name, each.type, each.shape) for each in group] for group in groups]
    return arguments, facts, session.get_providers(), session.get_provider_options()


def test_it_describes_and_runs_a_model_as_onnx_runtime_does(compiles, caplog):
    b = ModelBuilder()
    product = b.node("Mul", b.input("x", ["batch", None, 8]), b.weight(8))
    model = b.model(product, b.node("Neg", b.input("count", [], "int64")))
    helper.set_model_props(model, {"character": "a\n字"})
    source = model.SerializeToString()
    for _ in range(2):
        session = aoe.InferenceSession(source, providers=[("CPUExecutionProvider", {})])
        assert described(session) == described(onnxruntime.InferenceSession(source))
    assert len(compiles) == 1

    count = np.array(3)
    assert_same(session, model, {"x": values(2, 5, 8), "count": count})
    assert_same(session, model, {"x": values(1, 3, 8).tolist(), "count": count}, [product])
    as_value = onnxruntime.OrtValue.ortvalue_from_numpy(values(1, 3, 8))
    assert_same(session, model, {"x": as_value, "count": count}, ["t1_0", product])
    assert not caplog.text


def test_threads_share_one_session():
    model = scaling(["N", 8])
    session, scale = (
        aoe.InferenceSession(model),
        onnx.numpy_helper.to_array(*model.graph.initializer),
    )
    inputs = [values(1 + n % 3, 8) + n for n in range(120)]
    with ThreadPoolExecutor(4) as threads:
        outputs = list(threads.map(lambda x: session.run(None, {"x": x})[0], inputs))
    for x, y in zip(inputs, outputs, strict=True):
        np.testing.assert_array_equal(y, x * scale)


def test_a_binding_reads_and_writes_the_callers_memory_as_in_onnx_runtime():
    b = ModelBuilder()
    x = b.input("x", ["n", 8])
    model = b.model(b.node("Mul", x, b.weight(8)), b.node("Neg", x), b.node("Abs", x))
    first, second, third = (each.name for each in model.graph.output)

    def seen_through(session):
        given, placed, binding = values(3, 8), np.zeros((3, 8), "f"), session.io_binding()
        held = onnxruntime.OrtValue.ortvalue_from_shape_and_type([3, 8], np.float32)
        binding.bind_input("x", "cpu", 0, np.float32, given.shape, given.ctypes.data)
        binding.bind_output(third)
        binding.bind_output(first, "cpu", 0, onnx.TensorProto.FLOAT, [3, 8], placed.ctypes.data)
        binding.bind_ortvalue_output(second, held)
        session.run_with_iobinding(binding)
        copies = binding.copy_outputs_to_cpu()
        given += 1
        session.run_with_iobinding(binding)
        later = [each.numpy().copy() for each in binding.get_outputs()]
        return [*copies, *later, placed, held.numpy().copy()]

    session, peer = (
        aoe.InferenceSession(model),
        onnxruntime.InferenceSession(model.SerializeToString()),
    )
    np.testing.assert_array_equal(seen_through(session), seen_through(peer))
    binding, small = session.io_binding(), np.zeros((1, 8), "f")
    binding.bind_cpu_input("x", values(3, 8))
    binding.bind_output(first, "cpu", 0, np.float32, small.shape, small.ctypes.data)
    with pytest.raises(aoe.InputError, match=r"float32 \[3, 8\], but it is bound to float32 \[1"):
        session.run_with_iobinding(binding)
    with pytest.raises(aoe.InputError, match="bound to cuda"):
        binding.bind_output(first, "cuda")


@pytest.mark.parametrize(
    ("element_type", "shape", "message"),
    [
        (np.float32, [2, 8], "null pointer"),
        (np.float32, [-1, 8], "Give each of its sizes"),
        (999, [0], "a type of numbers"),
        (onnx.TensorProto.STRING, [0], "a type of numbers"),
    ],
)
def test_bad_memory_is_not_bound(element_type, shape, message):
    binding = aoe.IOBinding(None)
    for bind in (binding.bind_input, binding.bind_output):
        bind("empty", "cpu", 0, np.float32, [0, 8], 0)
        with pytest.raises(aoe.InputError, match=message):
            bind("x", "cpu", 0, element_type, shape, 0)


def test_onnx_runtimes_own_binding_can_be_made_as_optimum_does_but_not_run():
    session = aoe.InferenceSession(scaling())
    binding = onnxruntime.IOBinding(session)
    binding.bind_cpu_input("x", values(2, 8))
    with pytest.raises(aoe.InputError, match=r"onnxruntime\.IOBinding = aoe\.IOBinding"):
        session.run_with_iobinding(binding)


def test_an_asynchronous_run_calls_back_with_its_outputs_or_its_error():
    session, calls, feed = aoe.InferenceSession(scaling()), SimpleQueue(), {"x": values(2, 8)}
    session.run_async(None, feed, lambda *given: calls.put(given), "mine")
    np.testing.assert_equal(calls.get(timeout=60), (session.run(None, feed), "mine", ""))
    session.run_async(None, {}, lambda *given: calls.put(given), None)
    assert "'x' is missing" in calls.get(timeout=60)[2]
    session.run_async([["nested"]], feed, lambda *given: calls.put(given), None)
    assert "unhashable" in calls.get(timeout=60)[2]


def test_a_bad_first_run_does_not_leave_the_model_to_the_host():
    b = ModelBuilder()
    model = b.model(b.node("Transpose", b.node("Relu", b.input("x", None)), perm=[1, 0]))
    session = aoe.InferenceSession(model)
    with pytest.raises(aoe.InputError, match="Transpose"):
        session.run(None, {"x": values(2, 3, 4)})
    assert_same(session, model, {"x": values(2, 3)})
    assert session.compiled is not None


def test_the_host_still_runs_once_the_class_is_swapped(monkeypatch):
    monkeypatch.setattr(onnxruntime, "InferenceSession", aoe.InferenceSession)
    b = ModelBuilder()
    session = onnxruntime.InferenceSession(b.model(b.on_host(b.input("x", [8]))))
    assert session.compiled.build.plan.host_steps
    np.testing.assert_array_equal(session.run(None, {"x": values(8)}), [values(8)])


def test_a_model_that_is_nearly_all_the_hosts_is_left_to_it(monkeypatch, caplog):
    monkeypatch.setattr("aoe.session.session._LEAST_KERNEL_US", 1000)
    monkeypatch.setattr("aoe.runtime.model.CompiledModel.host_us", 100)
    monkeypatch.setattr("aoe.runtime.model.CompiledModel.latency_us", 150)
    b = ModelBuilder()
    session = aoe.InferenceSession(model := b.model(b.on_host(b.input("x", [8]))))
    assert_same(session, model, {"x": values(8)})
    assert session.compiled is None
    assert "too little work" in caplog.text


def test_strings_and_sequences_go_through_the_host():
    b = ModelBuilder()
    words = b.node("Identity", b.input("words", ["N"], "object"))
    pieces = b.node("SplitToSequence", b.node("Mul", b.input("x", [2, 8]), b.weight(8)))
    model = b.model(words, pieces)
    session = aoe.InferenceSession(model)
    assert [each.type for each in session.get_outputs()] == ["tensor(string)", "seq(tensor(float))"]
    feed = {"words": np.array(["a", "字"], object), "x": values(2, 8)}
    assert_same(session, model, feed)
    for name in (words, pieces):
        with pytest.raises(aoe.InputError, match="Use `run` for this output"):
            session.run_with_ort_values([name], feed)
    assert session.compiled.build.plan.kernels


def test_what_only_the_compiled_model_refuses_is_run_by_onnx_runtime(caplog):
    model = scaling()
    weight = model.graph.initializer[0].name
    model.graph.input.append(helper.make_tensor_value_info(weight, onnx.TensorProto.FLOAT, [8]))
    session = aoe.InferenceSession(model)
    assert [each.name for each in session.get_overridable_initializers()] == [weight]
    for feed in ({weight: values(8)}, {}, {weight: -values(8)}):
        assert_same(session, model, {"x": values(2, 8)} | feed)
    assert caplog.text.count("ONNX Runtime runs inputs") == 1


def test_inputs_that_fail_on_the_host_are_bad_inputs():
    b = ModelBuilder()
    folded = b.node("Reshape", b.node("Relu", b.input("x", [6])), b.input("shape", [2], "int64"))
    session = aoe.InferenceSession(b.model(folded))
    assert session.compiled.build.plan.host_steps
    with pytest.raises(aoe.InputError, match="cannot be reshaped"):
        session.run(None, {"x": values(6), "shape": np.array([4, 2])})


def test_axes_of_one_name_may_differ_as_in_onnx_runtime():
    b = ModelBuilder()
    model = b.model(b.node("Add", b.input("x", ["N", 8]), b.input("y", ["N", 8])))
    assert_same(aoe.InferenceSession(model), model, {"x": values(3, 8), "y": values(1, 8)})


def test_an_open_number_of_axes_is_taken_from_the_first_run():
    session = aoe.InferenceSession(model := scaling(None))
    for shape in [(2, 8), (8,)]:
        assert_same(session, model, {"x": values(*shape)})
    assert session.compiled.input_ranges == {"x": ["0~-1", "0~-1"]}


@pytest.mark.parametrize(
    ("names", "feed", "error", "message"),
    [
        (None, {}, ValueError, "Input 'x' is missing"),
        (None, {"x": values(2, 8), "y": 1}, aoe.InputError, "no input 'y'"),
        (None, {"x": values(2, 7)}, aoe.InputError, r"\[2, 7\], but the model takes \[N, 8\]"),
        (None, {"x": values(5, 8)}, aoe.InputError, r"'x' has shape \[5, 8\].* \[1~2, 8\]"),
        (None, {"x": np.ones((2, 8), int)}, aoe.InputError, "is int64"),
        (None, {"x": [["a"]]}, aoe.InputError, r"not a tensor\(float\)"),
        (None, [values(2, 8)], aoe.InputError, "as a dict"),
        (["z"], {"x": values(2, 8)}, aoe.InputError, "no output 'z'"),
    ],
)
def test_a_bad_run_is_refused(names, feed, error, message):
    session = aoe.InferenceSession(scaling(["N", 8]), input_shape="x:1~2,8")
    with pytest.raises(error, match=message):
        session.run(names, feed)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("absent.onnx", {}, "does not exist"),
        (b"\xff" * 9, {}, "not ONNX"),
        (3, {}, "not int"),
        (scaling(), {"soc_version": "Ascend910B4"}, "use aoe.compile"),
        (scaling(), {"input_shape": "y:2"}, "not an input"),
        (scaling(), {"keep_dtype": "absent.cfg"}, "absent.cfg"),
        (scaling(), {"threads": 2}, "threads"),
    ],
)
def test_a_bad_model_or_option_is_refused(model, options, message):
    with pytest.raises(aoe.InputError, match=message):
        aoe.InferenceSession(model, **options)


def test_it_takes_the_threads_of_sess_options_and_the_options_of_a_compile(caplog):
    own = onnxruntime.SessionOptions()
    own.intra_op_num_threads = 1
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    session = aoe.InferenceSession(scaling(), own, providers, output_type="FP16")
    assert session.compiled.executor.threads == 1
    assert session.get_outputs()[0].type == "tensor(float16)"
    assert session.run(None, {"x": values(2, 8)})[0].dtype == np.float16
    assert "CUDAExecutionProvider is not used" in caplog.text


@pytest.mark.parametrize("is_external", [False, True])
def test_initializers_in_sess_options_are_used(is_external, tmp_path, caplog):
    [weight] = (model := scaling()).graph.initializer
    path, own = tmp_path / "model.onnx", onnxruntime.SessionOptions()
    onnx.save(model, path, save_as_external_data=is_external, size_threshold=0)
    own.optimized_model_filepath = str(optimized := tmp_path / "optimized.onnx")
    assert aoe.InferenceSession(path, own).compiled
    assert own.optimized_model_filepath == str(optimized) and not optimized.exists()

    other = onnxruntime.OrtValue.ortvalue_from_numpy(values(8))
    if is_external:
        own.add_external_initializers([weight.name], [other])
    else:
        own.add_initializer(weight.name, other)
    [y] = aoe.InferenceSession(path, own).run(None, {"x": values(2, 8)})

    np.testing.assert_array_equal(y, values(2, 8) * values(8))
    assert "sess_options has initializers" in caplog.text


def test_with_no_compiler_it_warns_once_and_runs_on_the_host(monkeypatch, caplog):
    monkeypatch.setenv("CC", "/absent/cc")
    for seed in range(2):
        model = scaling(["N", 8], seed)
        assert_same(aoe.InferenceSession(model), model, {"x": values(3, 8)})
    [warning] = caplog.messages
    assert "/absent/cc" in warning


@pytest.mark.parametrize("settling_seconds", [0, 100], ids=["remembered digests", "fresh files"])
def test_a_changed_file_never_gets_a_stale_model(settling_seconds, compiles, tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "SETTLING_SECONDS", settling_seconds)
    path, weights, kept = (tmp_path / name for name in ("m.onnx", "weights", "keep.cfg"))
    onnx.save(scaling(), path, save_as_external_data=True, location="weights", size_threshold=0)
    kept.write_text("mul0\n")

    def rewrite(file, contents):
        """Keep its size and its time of modification, as a copy by `cp -p` can."""
        before = file.stat()
        while file.stat().st_ctime_ns == before.st_ctime_ns:
            file.write_bytes(contents)
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    changes = [
        lambda: None,
        lambda: rewrite(weights, values(8).tobytes()),
        lambda: rewrite(path, path.read_bytes().replace(b"Mul", b"Add")),
        lambda: rewrite(kept, b"# no\n"),
    ]
    for count, change in enumerate(changes, 1):
        change()
        for _ in range(2):
            assert_same(aoe.InferenceSession(path, keep_dtype=kept), path, {"x": values(2, 8)})
        assert len(compiles) == count


def test_a_file_that_changes_as_it_is_read_leaves_nothing_stale(tmp_path, monkeypatch):
    path, describe = tmp_path / "m.onnx", compiling.Compilation._describe
    onnx.save(scaling(), path)

    def describe_another(self):
        onnx.save(scaling((3, 8)), path)
        return describe(self)

    with monkeypatch.context() as patch, suppress(aoe.InputError):
        patch.setattr(compiling.Compilation, "_describe", describe_another)
        aoe.InferenceSession(path)
    onnx.save(scaling(), path)

    assert aoe.InferenceSession(path).get_inputs()[0].shape == [2, 8]


@pytest.mark.parametrize("runs_first", [False, True])
def test_an_open_session_never_runs_weights_that_came_later(runs_first, tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(scaling(None), path, save_as_external_data=True, location="weights", size_threshold=0)
    session = aoe.InferenceSession(path)
    if runs_first:
        session.run(None, {"x": values(2, 8)})
    (tmp_path / "weights").write_bytes(values(8).tobytes())

    with pytest.raises(aoe.InputError, match="has shape" if runs_first else "files changed"):
        session.run(None, {"x": values(8)})


def test_a_changed_option_bank_machine_or_version_compiles_again(compiles, monkeypatch):
    model, options = scaling(), {}
    changes = [
        lambda: None,
        lambda: options.update(disable_reuse_memory=True),
        lambda: aoe.tune(model, soc_version="cpu", jobs=1),
        lambda: monkeypatch.setattr("aoe.kernels.cpu.machine._cache_sizes", lambda: (2**15,) * 3),
        lambda: monkeypatch.setattr("aoe.session.keys.software_digest", lambda: "a later one"),
    ]
    hits = []
    for count, change in enumerate(changes, 1):
        change()
        hits += {aoe.InferenceSession(model, **options).compiled.bank_hits for _ in range(2)}
        assert len(compiles) == count
    assert hits == [0, 0, 1, 0, 0]


def test_a_changed_custom_operator_compiles_again(monkeypatch):
    monkeypatch.setattr(custom, "_REGISTERED", {})
    b = ModelBuilder()
    model, x = b.model(b.node("Mine", b.input("x", [8]), domain="com.example")), values(8)
    for function in (lambda x: x + x, lambda x: x * x):
        dsl.operator("com.example", "Mine")(function)
        np.testing.assert_array_equal(
            aoe.InferenceSession(model).run(None, {"x": x}), [function(x)]
        )


@pytest.mark.parametrize("tear", [lambda x: x[: len(x) // 2], lambda x: x[:-9] + bytes(9), bytes])
def test_torn_files_in_the_cache_are_made_again(tear, sessions):
    aoe.InferenceSession(model := scaling())
    for path in list(sessions.iterdir()):
        contents = path.read_bytes()
        path.write_bytes(b"" if tear is bytes else tear(contents))
    assert_same(aoe.InferenceSession(model), model, {"x": values(2, 8)})


def test_a_cache_that_cannot_be_written_only_costs_time(sessions, caplog):
    sessions.write_text("a file")
    assert_same(aoe.InferenceSession(model := scaling()), model, {"x": values(2, 8)})
    assert "cannot be cached" in caplog.text


def test_a_full_cache_keeps_the_newest_model(sessions, compiles, monkeypatch):
    monkeypatch.setenv("AOE_SESSION_CACHE_SIZE", "0")
    for seed in (0, 1):
        assert_same(
            aoe.InferenceSession(scaling(seed=seed)), scaling(seed=seed), {"x": values(2, 8)}
        )
        assert len(list(sessions.glob("*.aoem"))) == 1


@pytest.mark.acceptance
def test_a_large_model_is_compiled_in_a_child_which_passes_on_its_warnings(
    compiles, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(apart, "LARGE_BYTES", 0)
    beside = environment.compile_cache_folder().with_name("aoe_sessions")
    monkeypatch.setattr(environment, "session_cache_folder", lambda: beside)
    b = ModelBuilder()
    path = save(b.model(b.on_host(b.input("in_a_child", [8]))), tmp_path)
    assert_same(aoe.InferenceSession(path), path, {"in_a_child": values(8)})
    assert not compiles
    assert caplog.text.count("left to the host") == 1


def test_a_session_in_the_cache_imports_no_compiler_and_makes_no_plan_for_reports(tmp_path):
    program = (
        "import gc, sys, aoe, numpy, onnxruntime\n"
        "session = aoe.InferenceSession(sys.argv[1], onnxruntime.SessionOptions())\n"
        "session.run(None, {'x': numpy.ones((2, 8), 'f')})\n"
        "assert session.compiled.build.opened and 'plan' not in vars(session.compiled.build)\n"
        "assert gc.isenabled()\n"
        "print(*sys.modules)"
    )
    command = [sys.executable, "-c", program, save(scaling(("n", 8)), tmp_path)]
    variables = os.environ | {"ASCEND_CACHE_PATH": str(tmp_path)}
    first, second = (subprocess.check_output(command, env=variables, text=True) for _ in range(2))
    compilers = {"onnx", "aoe.library", "aoe.kernels.cpu.codegen"}
    assert compilers <= set(first.split()) and not compilers & set(second.split())


def test_of_two_processes_at_once_one_compiles(tmp_path):
    program = (
        "import sys, aoe, numpy\n"
        "session = aoe.InferenceSession(sys.argv[1])\n"
        "[y] = session.run(None, {'x': numpy.ones((2, 8), 'f')})\n"
        "print('aoe.library' in sys.modules, y.sum())"
    )
    command = [sys.executable, "-c", program, save(model := scaling(), tmp_path)]
    variables = os.environ | {"ASCEND_CACHE_PATH": str(tmp_path)}
    both = [subprocess.Popen(command, stdout=subprocess.PIPE, env=variables) for _ in range(2)]
    compiled, sums = zip(*(each.communicate()[0].split() for each in both), strict=True)
    assert sorted(compiled) == [b"False", b"True"]
    total = 2 * onnx.numpy_helper.to_array(*model.graph.initializer).sum()
    assert list(map(float, sums)) == pytest.approx([total] * 2)
