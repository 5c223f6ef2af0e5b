"""No line of the project runs quadratically often as a graph grows, and nothing recurses on it."""

import gc
import sys
from collections import Counter
from itertools import product
from pathlib import Path

import pytest
from graph_families import FAMILIES, command_for

import aoe
from aoe.support.collector import collecting_for, collector_paused

NPU = "Ascend310P3"
JOBS = ("inspect", "optimize", f"compile {NPU}", "compile cpu", f"tune {NPU}")
QUICK = [("optimize", "split", False), (f"compile {NPU}", "concat", False)]
NODES, GROWTH = 140, 3
"""At these sizes, a Concat is already wide on both targets."""
PROJECT = str(Path(aoe.__file__).parent)


def lines_run(function, *arguments):
    """Count each line of the project that runs in this thread, and the deepest call among them."""
    counts, depth, deepest = Counter(), 0, 0

    def on_line(frame, event, _):
        nonlocal depth
        if event == "line":
            counts[frame.f_code, frame.f_lineno] += 1
        depth -= event == "return"
        return on_line

    def on_call(frame, *_):
        nonlocal depth, deepest
        if not frame.f_code.co_filename.startswith(PROJECT):
            return None
        depth += 1
        deepest = max(deepest, depth)
        return on_line

    earlier = sys.gettrace()
    sys.settrace(on_call)
    try:
        outcome = function(*arguments)
    finally:
        sys.settrace(earlier)
    assert outcome.status == 0, outcome.stderr
    return counts, deepest


def fast_growing(few, many):
    """Return the lines that run about nine times as often, and some tens of times for each node."""
    return {
        f"{code.co_filename}:{line}": (few[code, line], count)
        for (code, line), count in many.items()
        if count > 2 * GROWTH * few[code, line] >= NODES and count > 10 * NODES * GROWTH
    }


@pytest.mark.parametrize(
    ("job", "family", "is_open"),
    [
        pytest.param(*case, marks=() if case in QUICK else pytest.mark.acceptance)
        for case in product(JOBS, FAMILIES, (False, True))
        if case[:2] != (f"tune {NPU}", "distinct")  # It is only many searches.
    ],
)
def test_the_work_follows_the_graph(
    cli, tmp_path, monkeypatch, compile_cache, job, family, is_open
):
    def work(nodes):
        (folder := tmp_path / str(nodes)).mkdir()
        monkeypatch.setenv("TUNE_BANK_PATH", str(folder))
        return lines_run(cli, *command_for(job, family, nodes, folder, is_open=is_open))

    work(10)  # What a process does only once must be in neither count.
    (few, shallow), (many, deep) = work(NODES), work(NODES * GROWTH)
    if quadratic := fast_growing(few, many):
        # A line also jumps once where a larger graph gets another schedule or format.
        further = fast_growing(many, work(NODES * GROWTH**2)[0])
        quadratic = {line: further[line] for line in quadratic if line in further}
    assert not quadratic
    assert deep <= shallow + 10


def test_a_large_model_spaces_full_collections_only_while_it_is_worked_on():
    usual = gc.get_threshold()
    with pytest.raises(KeyError), collecting_for(20_000):
        assert gc.get_threshold() == (*usual[:2], 2000)
        raise KeyError
    assert gc.get_threshold() == usual


def test_pauses_that_overlap_in_two_threads_leave_the_collector_on(monkeypatch):
    (first := collector_paused()).__enter__()

    def as_the_first_pause_ends(is_enabled=gc.isenabled):
        answer = is_enabled()
        first.__exit__(None, None, None)
        return answer

    with monkeypatch.context() as patches:
        patches.setattr(gc, "isenabled", as_the_first_pause_ends)
        with collector_paused():
            pass
    assert gc.isenabled()
