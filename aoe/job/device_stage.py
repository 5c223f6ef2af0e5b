"""Tuning a model's matmuls on a real device: the simulator proposes, and the device decides."""

from __future__ import annotations

import logging
import shlex
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial

from aoe.errors import option_error
from aoe.job.tasks import Tasks
from aoe.kernels.errors import ChipError, KernelError
from aoe.kernels.ir.graph import Origin
from aoe.kernels.ir.plan import Kernel
from aoe.kernels.ir.workload import digest
from aoe.kernels.npu.cann import bridge
from aoe.kernels.npu.cann.device import WRONG_NUMBERS, DeviceRunner, Reply
from aoe.kernels.npu.cann.knowledge import Knowledge, MatmulShape
from aoe.kernels.npu.cann.safety import judge
from aoe.kernels.npu.cann.shapes import is_matmul, shape_of
from aoe.kernels.npu.target import NpuTarget
from aoe.kernels.runner import Failure, Timing
from aoe.kernels.target import Target
from aoe.knowledge_bank.record import Record
from aoe.records import device
from aoe.tuners.device import CANDIDATES, hold_contest
from aoe.tuners.estimates import OutOfTimeError

_log = logging.getLogger("aoe")


def device_stage(
    command: str, target: Target, seconds: float, on_wait: Callable[[], None] = lambda: None
) -> Callable[[Sequence[Kernel], Tasks], None]:
    """Return the stage for a command line, which is split as a shell would, but run by none."""
    try:
        chip, words = device.cann_target(target).chip, shlex.split(command)
    except ChipError as error:
        message = f"A runner times CANN's matmuls, but {error}. Drop it, or name such a chip."
        raise option_error("runner", message) from None
    except ValueError as error:
        raise option_error("runner", f"Bad runner: {error}. Check its quotes.") from None
    if not words or not shutil.which(words[0]):
        message = f"Bad runner: '{command}' starts with no program. Try 'python runner.py'."
        raise option_error("runner", message)
    return partial(_measure_matmuls, runner=DeviceRunner(words, chip, seconds, on_wait))


def _measure_matmuls(kernels: Sequence[Kernel], tasks: Tasks, runner: DeviceRunner) -> None:
    """Ensure that the bank has a device record for each matmul, the costliest first."""
    target = device.cann_target(tasks.costs.target)
    nodes: dict[MatmulShape, Origin] = {}
    work = Counter[MatmulShape]()
    for kernel in (kernel for kernel in kernels if is_matmul(kernel.workload)):
        with suppress(ValueError):
            shape = shape_of(kernel.workload, target.chip)
            nodes.setdefault(shape, kernel.origins[0])
            work[shape] += kernel.workload.multiply_adds
    if not nodes:
        _log.warning("The runner has nothing to time: no operator here is one of MatMulV3's.")
    for shape, _ in work.most_common():
        if record := _record_for(shape, nodes[shape], tasks, runner):
            tasks.stats.measured[record.key] = nodes[shape], record


def shortlist(
    target: NpuTarget, shape: MatmulShape, only: Sequence[Knowledge] | None
) -> list[Knowledge]:
    """Return the tilings that are worth a device's time: those that simulate fastest.

    They are simulated with a warm L2, as a runner launches on the same buffers many times.
    One that is known to be unsafe is never run, since it could hang the device.
    """
    offered = bridge.candidates(target, shape, 4 * CANDIDATES) if only is None else only
    times = {
        tiling: bridge.time_us(target, shape, tiling, warm=True)
        for tiling in offered
        if judge(target.chip, shape, tiling).verdict != "unsafe"
    }
    return sorted(times, key=lambda t: (times[t] is None, times[t] or 0))[:CANDIDATES]


def _record_for(
    shape: MatmulShape, node: Origin, tasks: Tasks, runner: DeviceRunner
) -> Record | None:
    """Return the bank's record of a matmul, after measuring it if need be."""
    bank, target = tasks.costs.bank, device.cann_target(tasks.costs.target)
    key, held, champion = device.key_of(shape), device.find(bank, target, shape), None
    tasks.stats.see([key])
    try:
        champion = device.tiling_in(held, target) if held else None
    except KernelError:
        held = None
    is_settled = held and device.is_conclusive(held) and not tasks.repeat
    if is_settled or (held and key in tasks.checkpoint.entries):
        return held
    calls = _Calls(shape, tasks, runner)
    try:
        with tasks.counting():
            record = _measure(shape, node, [champion] if champion else [], calls)
    except OutOfTimeError:
        tasks.stats.left[key] = f"{node.name} on the device"
        return held
    # A result outlives a runner that is broken, but not one that finds its numbers wrong.
    still_stands = held and device.is_conclusive(held) and champion not in calls.found_wrong
    if record is None or (still_stands and not device.is_conclusive(record)):
        return held
    bank.offer([record], lambda new, incumbent: True)  # The incumbent was among the candidates.
    tasks.checkpoint.save(key, True)
    return record


def _measure(
    shape: MatmulShape, node: Origin, seeds: list[Knowledge], calls: _Calls
) -> Record | None:
    """Hold the contest, and return its record, or None if the device gave nothing to compare."""
    tasks, target = calls.tasks, device.cann_target(calls.tasks.costs.target)
    untuned, only = calls.ask(None)
    if isinstance(untuned, Failure):
        tasks.stats.failed_candidates += 1
        cause = untuned.detail.rstrip(".")
        _log.warning("'%s' is not measured, since its untuned run failed: %s.", node.name, cause)
        return None
    candidates = list(dict.fromkeys([*seeds, *shortlist(target, shape, only)]))
    contest = hold_contest(lambda tiling: calls.ask(tiling).outcome, candidates, untuned.us)
    failures = [outcome for outcome in contest.outcomes if isinstance(outcome, Failure)]
    tasks.warn_of_failures(node, [failure.detail for failure in failures])
    if not candidates:
        _log.warning("'%s' is not measured, since it has no candidate.", node.name)
        return None
    timed = len(candidates) - len(failures)
    return device.record_of(target, shape, contest.winner, contest.us, contest.untuned_us, timed)


class _Calls:
    """The calls to the runner for one matmul. The checkpoint keeps each, so none is made twice."""

    def __init__(self, shape: MatmulShape, tasks: Tasks, runner: DeviceRunner) -> None:
        self.tasks, self._shape, self._runner = tasks, shape, runner
        self._made = Counter[Knowledge | None]()
        self.found_wrong: set[Knowledge] = set()

    def ask(self, tiling: Knowledge | None) -> Reply:
        reply = self._recall_or_ask(tiling)
        if tiling and reply.outcome == WRONG_NUMBERS:
            self.found_wrong.add(tiling)
        return reply

    def _recall_or_ask(self, tiling: Knowledge | None) -> Reply:
        self._made[tiling] += 1
        key = digest([asdict(self._shape), tiling and asdict(tiling), self._made[tiling]])
        match self.tasks.checkpoint.entries.get(key):
            case {"failure": detail}:
                return Reply(Failure(detail))
            case {"us": samples, "only": only}:
                offered = None if only is None else tuple(Knowledge(**each) for each in only)
                return Reply(Timing(tuple(samples)), offered)
        if self.tasks.is_out_of_time():
            raise OutOfTimeError
        outcome, offered = reply = self._runner.ask(self._shape, tiling)
        self.tasks.stats.add_run(device.key_of(self._shape), evaluations=1)
        if isinstance(outcome, Timing):
            only = None if offered is None else [*map(asdict, offered)]
            self.tasks.checkpoint.save(key, {"us": outcome.samples_us, "only": only})
        elif tiling is not None:  # An untuned run fails for want of a device, so it is tried again.
            self.tasks.checkpoint.save(key, {"failure": outcome.detail})
        return reply
