"""A busy machine: it is noticed, and the peaks that were measured on it do not last."""

import os
import re
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from model_builders import ModelBuilder, save
from processes import start

from aoe.kernels import quiet
from aoe.kernels.cpu import stopwatch
from aoe.kernels.cpu.peaks import Peaks
from aoe.kernels.cpu.stopwatch import Stopwatch
from aoe.options.targets import find_target

pytestmark = pytest.mark.usefixtures("compile_cache")

REAL_PEAKS = Stopwatch.peaks


def test_a_program_on_the_same_core_is_noticed():
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(before)])
    rival = start(sys.executable, "-S", "-c", "print(flush=True)\nwhile True: pass")
    try:
        rival.stdout.readline()
        assert quiet.is_busy(1)
    finally:
        os.sched_setaffinity(0, before)
        rival.kill()
        rival.communicate()


def test_a_thread_that_has_its_core_is_not_called_busy(monkeypatch):
    clock = quiet.time.perf_counter
    monkeypatch.setattr(quiet, "time", SimpleNamespace(perf_counter=clock, thread_time=clock))
    monkeypatch.setattr(quiet, "_QUIET_SHARE", 0.01)  # This machine may be busy all the same.
    assert not quiet.is_busy(1)


def test_peaks_are_measured_again_if_the_machine_was_busy_or_a_run_beats_them(
    monkeypatch, tmp_path
):
    target, measurements = find_target("cpu"), []
    tools = SimpleNamespace(cache=replace(target.toolchain.cache, folder=tmp_path), version="")
    child = SimpleNamespace(call=lambda *_, seconds: measurements.pop())
    monkeypatch.setattr(Stopwatch, "peaks", REAL_PEAKS)
    monkeypatch.setattr(Stopwatch, "_new_library", lambda self, source: b"")
    monkeypatch.setattr(stopwatch, "_child", child)

    def new_process(would_measure, *, is_busy):
        measurements[:] = [Peaks(*would_measure)]
        monkeypatch.setattr(stopwatch, "is_busy", lambda threads: is_busy)
        return Stopwatch(target.machine, tools)

    assert new_process((4, 3), is_busy=True).peaks == (4, 3)
    assert new_process((2, 5), is_busy=True).peaks == (4, 5)
    assert new_process((8, 6), is_busy=False).peaks == (8, 6)
    watch = new_process((20, 6), is_busy=False)
    watch.raise_peaks(Peaks(8, 1))
    assert watch.peaks == (8, 6)
    watch.raise_peaks(Peaks(9, 7))
    assert watch.peaks == pytest.approx((20, 7))
    # Weights may have come from a cache, so a rate that was only reached is not stored.
    assert new_process((99, 99), is_busy=False).peaks == (20, 6)


def test_a_noisy_tune_says_so_and_shows_nothing_above_the_peaks(cli, tmp_path, monkeypatch):
    b, page = ModelBuilder(), tmp_path / "report.html"
    path = save(b.model(b.node("MatMul", b.input("x", [48, 96]), b.weight(96, 80))), tmp_path)
    watch, far_too_low = find_target("cpu").runner._stopwatch, Peaks(10, 10)
    monkeypatch.setitem(vars(watch), "peaks", far_too_low)
    monkeypatch.setattr(watch, "_measure_peaks", lambda: far_too_low)
    monkeypatch.setattr("aoe.job.job.is_busy", lambda threads: True)
    words = ["tune", "--model", path, "--soc_version", "cpu", "--opt_level", "O0", "--report", page]

    [report] = cli(*words, "--json").json["models"]

    assert report["is_noisy"] and 0 < report["bound_us"] <= report["tuned_us"]
    assert "was noisy" in page.read_text()
    shares = re.findall(r"(\d+)% of (?:the peak rate|its speed)", page.read_text())
    assert len(shares) >= 2 and max(map(int, shares)) == 100
    assert "was noisy" in cli(*words).stdout
    monkeypatch.setattr("aoe.job.job.is_busy", lambda threads: False)
    assert "noisy" not in cli(*words).stdout + page.read_text()
