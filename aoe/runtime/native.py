"""Runs a model that holds machine code: in one call, unless it has steps for the host."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from aoe.artifact.compiled_file import Build
from aoe.artifact.latency import PlanTime, StepTime
from aoe.artifact.memory import plan_arena
from aoe.errors import AoeError, InputError, option_error
from aoe.kernels.cores import available_cores
from aoe.kernels.ir.formats import Array, aligned_array
from aoe.kernels.ir.plan import HostStep, Kernel, PlanStep
from aoe.options.targets import as_target_errors
from aoe.runtime.host_steps import host_runners
from aoe.runtime.interpreter import Observer, accepted_inputs

_NO_MEMORY = "There is not enough memory to run the model. Use a smaller batch, or free some."


class _Frame(NamedTuple):
    """The memory of one run: an arena, and the address of every tensor."""

    arena: Array
    addresses: Array


class _Segment(NamedTuple):
    """A range of kernels for the engine, and then a step that Python must run or observe."""

    first: int
    last: int
    step: PlanStep | None


def require_compatible(build: Build, name: str = "The model") -> None:
    """Raise `InputError` if the model holds machine code that cannot run here."""
    if (linker := build.target.packager.linker) and (reason := linker.incompatibility()):
        raise option_error(None, f"{name} {reason}", "E10041")


class NativeExecutor:
    """Runs a build's library. Any number of threads may call it at once."""

    def __init__(
        self, build: Build, threads: int | None = None, cores: Sequence[int] | None = None
    ) -> None:
        require_compatible(build)
        linker = build.target.packager.linker
        assert linker is not None
        self._build, self._plan = build, build.plan
        self._arena, self._buffers = plan_arena(build.plan), build.plan.buffers()
        self._frames = [self._new_frame()]
        self.threads = threads or min(build.target.hardware.cores, available_cores())
        try:
            with as_target_errors():
                self._engine = linker.load(
                    build.library, self._frames[0].addresses, self.threads, cores
                )
        except MemoryError:
            raise AoeError(_NO_MEMORY) from None
        self._segments = self._segments_between(HostStep)
        self._host = host_runners(build.plan, build.weights, self.threads)
        given = {*build.plan.inputs.values(), *build.weights}
        made = {
            self._buffers[t] for t in build.plan.outputs.values() if build.plan.tensors[t].is_array
        }
        self._results = {t: build.plan.tensors[t].type for t in made - given}

    def run(self, inputs: Mapping[str, Any], observe: Observer | None = None) -> dict[str, Any]:
        """Check the inputs, run one inference, and show each step's results to `observe`."""
        return self.run_accepted(accepted_inputs(self._plan, inputs), observe)

    def timed(self, inputs: Mapping[str, Any], loops: int) -> PlanTime:
        """Return each step's mean time over `loops` runs, after one run to warm up."""
        accepted, kernels = accepted_inputs(self._plan, inputs), self._plan.kernels
        self.run_accepted(accepted)
        kernel_us, host_us = np.zeros(len(kernels)), dict[int, float]()
        started = time.perf_counter()
        for _ in range(loops):
            self.run_accepted(accepted, None, kernel_us, host_us)
        total_us, each = (time.perf_counter() - started) * 1e6, iter(kernel_us.tolist())
        steps = (
            StepTime(step.name, step.type, next(each) / loops, step.workload.key)
            if isinstance(step, Kernel)
            else StepTime(step.name, step.type, host_us[id(step)] / loops, None)
            for step in self._plan.steps
            if isinstance(step, Kernel | HostStep)
        )
        return PlanTime(total_us / loops, tuple(steps))

    def run_accepted(
        self,
        accepted: Mapping[int, Any],
        observe: Observer | None = None,
        kernel_us: Array | None = None,
        host_us: dict[int, float] | None = None,
    ) -> dict[str, Any]:
        """Run on inputs that are checked already. Times are added to `kernel_us` and `host_us`."""
        try:
            frame = self._frames.pop()
        except IndexError:
            frame = self._new_frame()
        try:
            own = {**accepted, **{t: np.empty(x.shape, x.dtype) for t, x in self._results.items()}}
            for tensor, array in own.items():
                if self._plan.tensors[tensor].is_array:
                    frame.addresses[tensor] = array.__array_interface__["data"][0]
            for first, last, step in self._segments_between(object) if observe else self._segments:
                self._execute(frame, first, last, kernel_us)
                if step is not None:
                    started = time.perf_counter()
                    self._run_in_python(step, frame, own, observe)
                    if host_us is not None:
                        host_us[id(step)] = (
                            host_us.get(id(step), 0) + (time.perf_counter() - started) * 1e6
                        )
            return self._outputs(frame, own)
        except MemoryError:
            raise AoeError(_NO_MEMORY) from None
        finally:
            self._frames.append(frame)

    def _execute(self, frame: _Frame, first: int, last: int, us: Array | None) -> None:
        if (failed := self._engine.execute(frame.addresses, first, last, us)) is not None:
            kernel = self._plan.kernels[failed]
            raise InputError(
                f"Node '{kernel.name}' ({kernel.type}): an index is outside its axis. "
                "Check the values of the inputs."
            )

    def _run_in_python(
        self, step: PlanStep, frame: _Frame, own: dict[int, Any], observe: Observer | None
    ) -> None:
        if isinstance(step, HostStep):
            runner = self._host[id(step)]
            results = runner.run([self._value(tensor, frame, own) for tensor in runner.operands])
        else:
            results = [self._value(tensor, frame, own) for tensor in step.outputs]
        for tensor, result in zip(step.outputs, results, strict=True):
            value = observe(step, tensor, result) if observe else result
            if not self._plan.tensors[tensor].is_array:
                own[tensor] = value
            elif isinstance(step, HostStep):
                self._value(tensor, frame, own)[...] = value

    def _outputs(self, frame: _Frame, own: Mapping[int, Any]) -> dict[str, Any]:
        """Return the outputs, copying any that shares its bytes with another tensor."""
        unused, outputs = set(self._results), {}
        for name, tensor in self._plan.outputs.items():
            value, buffer = self._value(tensor, frame, own), self._buffers[tensor]
            outputs[name] = value if buffer in unused else copy(value)
            unused.discard(buffer)
        return outputs

    def _value(self, tensor: int, frame: _Frame, own: Mapping[int, Any]) -> Any:
        buffer, described = self._buffers[tensor], self._plan.tensors[tensor]
        value = own[buffer] if buffer in own else self._build.weights.get(buffer)
        if not described.is_array:
            return value
        type = described.type
        shape = type.shape if type.format == "ND" else type.layout.stored_shape
        if value is None:
            return np.ndarray(shape, type.dtype, frame.arena, self._arena.offsets[buffer])
        return value.reshape(shape)

    def _new_frame(self) -> _Frame:
        arena = aligned_array((self._arena.nbytes,), "uint8")
        addresses = np.zeros(len(self._plan.tensors), np.uint64)
        for tensor, offset in self._arena.offsets.items():
            addresses[tensor] = arena.ctypes.data + offset
        for tensor, weight in self._build.weights.items():
            addresses[tensor] = weight.ctypes.data
        return _Frame(arena, addresses)

    def _segments_between(self, kind: type) -> list[_Segment]:
        segments, first, last = [], 0, 0
        for step in self._plan.steps:
            last += isinstance(step, Kernel)
            if isinstance(step, kind):
                segments.append(_Segment(first, last, step))
                first = last
        return [*segments, _Segment(first, last, None)]
