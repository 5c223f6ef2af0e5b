"""The parts of a measurement: the check against numpy, the peaks, the lock and the cache."""

import os
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from queue import Queue

import numpy as np
import pytest
from model_builders import one_node
from processes import start

import aoe
from aoe.kernels import quiet
from aoe.kernels.cache import CompileCache
from aoe.kernels.check_inputs import seeded_operand
from aoe.kernels.cpu import trial
from aoe.kernels.cpu.stopwatch import Stopwatch
from aoe.kernels.errors import ProgramError
from aoe.kernels.ir.primitives import MatMul
from aoe.kernels.ir.workload import Step, TensorType, Workload
from aoe.options.targets import find_target

pytestmark = pytest.mark.usefixtures("compile_cache")

MEASURE_PEAKS = Stopwatch.peaks.func


def large_matmul(rows):
    inputs = TensorType((rows, 256), "float32"), TensorType((256, 512), "float32")
    return Workload(
        inputs, (Step(MatMul(), (0, 1), "float32"),), TensorType((rows, 512), "float32")
    )


def test_the_check_of_a_large_kernel_catches_a_fault_in_the_interior_alone(monkeypatch):
    target, workload = find_target("cpu"), large_matmul(rows := 8192)
    (_, head_stop), _, (tail_start, _) = (box[0] for box in trial._checked_boxes(workload))
    assert head_stop < rows // 4 and tail_start > rows * 3 // 4
    schedule = target.space(workload).default()
    target.runner.check(workload, schedule)

    times = Stopwatch.times

    def with_a_fault(stopwatch, workload, programs, *arguments):
        [[code]] = (program.codes for program in programs)
        opening = "float sum) {"
        fault = f"{opening} if ({head_stop} <= row && row < {tail_start}) sum = -sum;"
        programs[0].codes[0] = code._replace(source=code.source.replace(opening, fault))
        return times(stopwatch, workload, programs, *arguments)

    monkeypatch.setattr(Stopwatch, "times", with_a_fault)
    with pytest.raises(ProgramError, match="differ from the reference"):
        target.runner.check(workload, schedule)


def test_the_checked_interior_is_seeded_by_the_workload():
    def middle(rows):
        return trial._checked_boxes(large_matmul(rows))[1][0][0]

    starts = [middle(rows) for rows in range(20_000, 20_020)]
    assert starts == [middle(rows) for rows in range(20_000, 20_020)]
    assert min(starts) < 7_000 and max(starts) > 13_000


def test_the_peaks_are_measured_once_and_then_cached(monkeypatch):
    target = find_target("cpu")
    monkeypatch.setattr("aoe.kernels.cpu.stopwatch.is_busy", lambda threads: False)
    peaks = MEASURE_PEAKS(Stopwatch(target.machine, target.toolchain))
    assert all(0 < rate < np.inf for rate in peaks)
    monkeypatch.setattr("aoe.kernels.cpu.stopwatch._child", None)
    assert MEASURE_PEAKS(Stopwatch(target.machine, target.toolchain)) == peaks


def test_a_measurement_waits_for_another_process_even_if_that_is_killed(
    measuring_lock, monkeypatch
):
    holding = (
        "import signal, sys; from aoe.kernels import quiet; quiet._NAME = sys.argv[1]\n"
        "with quiet.measuring(): print(flush=True); signal.pause()"
    )
    process, order = start(sys.executable, "-c", holding, measuring_lock), []

    def kill_the_holder():
        order.append("waiting")
        process.kill()
        return nullcontext()

    monkeypatch.setattr(quiet, "_warning_if_slow", kill_the_holder)
    try:
        process.stdout.readline()
        with quiet.measuring():
            order.append("measuring")
    finally:
        process.kill()
        process.communicate()
    assert order == ["waiting", "measuring"]


def test_a_later_compile_does_not_pass_a_waiting_measurement(monkeypatch):
    events, order = Queue(), []

    def waiting():
        events.put("waits")
        return nullcontext()

    def hold(lock):
        with lock():
            order.append(lock)
            events.put("holds")

    monkeypatch.setattr(quiet, "_warning_if_slow", waiting)
    with ThreadPoolExecutor(2) as threads, quiet.making_noise():
        for lock in (quiet.measuring, quiet.making_noise):
            threads.submit(hold, lock)
            assert events.get() == "waits"
    assert order == [quiet.measuring, quiet.making_noise]


def test_a_fork_does_not_keep_the_lock(monkeypatch):
    monkeypatch.setattr(quiet, "_warning_if_slow", lambda: pytest.fail("the lock is still held"))
    reading, writing = os.pipe()
    with quiet.making_noise():
        if not (child := os.fork()):
            os.read(reading, 1)
            os._exit(0)
    try:
        with quiet.measuring():
            pass
    finally:
        os.write(writing, b".")
        os.waitpid(child, 0)
        os.close(reading)
        os.close(writing)


def test_a_lock_that_cannot_be_opened_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(quiet, "_NAME", str(tmp_path / "missing" / "lock"))
    with pytest.raises(aoe.AoeError, match=r"Cannot open the lock .*missing/lock"):
        aoe.compile(one_node("Relu", [4]), soc_version="cpu")


def test_the_cache_drops_its_oldest_files_down_to_the_share(tmp_path):
    cache, made = CompileCache(tmp_path, 10_500, 0.5), []

    def get(key):
        for path in tmp_path.iterdir():  # An hour passes.
            earlier = path.stat().st_mtime - 3600
            os.utime(path, (earlier, earlier))
        return cache.get(key, lambda: made.append(key) or key.encode() * 1000)

    for key in "abcdefghija":
        get(key)
    assert len(made) == len(list(tmp_path.iterdir())) == 10
    get("k")
    assert sorted(path.name for path in tmp_path.iterdir()) == list("ahijk")
    (tmp_path / "k").write_bytes((tmp_path / "k").read_bytes()[:500])
    assert get("k") == b"k" * 1000
    assert CompileCache(tmp_path / "k" / "unusable", None, 0.5).get("x", lambda: b"x") == b"x"


def test_the_cache_follows_its_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_CACHE_PATH", str(tmp_path))
    monkeypatch.setenv("ASCEND_MAX_OP_CACHE_SIZE", "1")
    monkeypatch.setenv("ASCEND_REMAIN_CACHE_SIZE_RATIO", "25")
    (folder := tmp_path / "aoe_kernels").mkdir()
    for number in range(20):
        (folder / f"old{number}").write_bytes(bytes(100_000))
    aoe.compile(one_node("Relu", [4]), soc_version="cpu")
    assert len(list(folder.glob("old*"))) == 2 < len(list(folder.iterdir()))


def test_seeded_weights_take_no_more_memory_than_real_ones():
    weights = TensorType((512, 512, 1, 1), "float32")
    workload = Workload.conversion(weights, weights)
    tracemalloc.start()
    stored = seeded_operand(workload, 0).stored
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * stored.nbytes
    assert len(np.unique(stored.reshape(512, 512), axis=0)) == 512
