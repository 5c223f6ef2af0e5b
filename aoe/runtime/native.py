"""Runs a model that holds machine code: in one call, but for host steps, branches and loops."""

from __future__ import annotations

import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from aoe.artifact.compiled_file import Build
from aoe.artifact.latency import PlanTime, step_times
from aoe.artifact.memory import plan_arena
from aoe.errors import AoeError, InputError, option_error
from aoe.kernels.cores import available_cores
from aoe.kernels.ir.flow import TOP, Flow
from aoe.kernels.ir.formats import Array, Shape, aligned_array
from aoe.kernels.ir.plan import ControlStep, HostStep, Kernel, PlanStep
from aoe.options.targets import as_target_errors
from aoe.runtime.host_steps import host_runners
from aoe.runtime.interpreter import Observer, accepted_inputs
from aoe.runtime.steering import Steering

_COSTLY_COPY = 2**16
"""The bytes from which a copy takes longer than an allocation."""
_UNSHARED = 2
"""The references to an item of a dict that nothing else holds: the dict's, and the argument."""
_NO_MEMORY = "There is not enough memory to run the model. Use a smaller batch, or free some."


class _Frame(NamedTuple):
    """The memory of one run: an arena, and the address of every tensor."""

    arena: Array
    addresses: Array
    views: dict[int, Array]
    """The arrays that have been asked for, of the tensors that lie in the arena or are weights."""
    lent: dict[int, Array]
    """The memory of the last run's large outputs, of which the caller has views."""

    def output_array(self, tensor: int, shape: Shape, dtype: str) -> Array:
        """Return an array for an output, in the last one's memory if the caller has let that go.

        The system takes longer to give fresh pages than a kernel does to fill them.
        """
        if tensor not in self.lent or sys.getrefcount(self.lent[tensor]) > _UNSHARED:
            array = np.empty(shape, dtype)
            if array.nbytes < _COSTLY_COPY:
                return array
            self.lent[tensor] = array
        return self.lent[tensor].view()


class _Segment(NamedTuple):
    """A range of kernels for the engine, and then a step that Python must run or observe."""

    scope: int
    first: int
    last: int
    position: int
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
                    build.library, self._frames[0].addresses, self.threads, cores, lambda _: None
                )
        except MemoryError:
            raise AoeError(_NO_MEMORY) from None
        self._flow = Flow(build.plan)
        self._segments = self._segments_between(HostStep | ControlStep)
        self._host = host_runners(build.plan, build.weights, self.threads)
        given = {*build.plan.inputs.values(), *build.weights}
        made = {
            self._buffers[t] for t in build.plan.outputs.values() if build.plan.tensors[t].is_array
        }
        self._results = {t: build.plan.tensors[t].type for t in made - given}
        self._direct = self._direct_results()
        inputs = (t for t in build.plan.inputs.values() if build.plan.tensors[t].is_array)
        self._addressed = [*inputs, *self._results]
        merged = (tensor for step in build.plan.control_steps for tensor in step.outputs)
        self._fresh = {*self._results, *(t for t in merged if not build.plan.tensors[t].is_array)}
        """The buffers that each run makes anew, so that an output may keep one."""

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
        times = [
            (next(each) if isinstance(step, Kernel) else host_us.get(id(step), 0)) / loops
            for step in self._plan.steps
        ]
        runs = self._flow.runs(times, any_branch=True)
        return PlanTime(total_us / loops, step_times(self._plan, times, runs))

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
            own = dict(accepted)
            for tensor, type in self._results.items():
                own[tensor] = frame.output_array(tensor, type.shape, type.dtype)
            for tensor in self._addressed:
                frame.addresses[tensor] = own[tensor].ctypes.data
            self._run_segments(frame, own, observe, kernel_us, host_us)
            return self._outputs(frame, own)
        except MemoryError:
            raise AoeError(_NO_MEMORY) from None
        finally:
            self._frames.append(frame)

    def _run_segments(
        self,
        frame: _Frame,
        own: dict[int, Any],
        observe: Observer | None,
        kernel_us: Array | None,
        host_us: dict[int, float] | None,
    ) -> None:
        segments, numbers = self._observed_segments if observe else self._segments
        value = partial(self._value, frame, own)
        steering, number = Steering(self._flow, value, value, partial(self._give, frame, own)), -1
        while (number := number + 1) < len(segments):
            scope, first, last, position, step = segments[number]
            if scope not in steering.entered:
                continue
            if first < last:
                self._execute(frame, first, last, kernel_us)
            if isinstance(step, ControlStep):
                number = numbers[after := steering.carry_out(position, step)]
                if position in self._direct and position in steering.entered:
                    self._allocate(self._direct[position], frame, own)
                if observe and after == position and position in self._flow.closed:
                    self._run_in_python(step, frame, own, observe)
            elif step is not None:
                started = time.perf_counter()
                self._run_in_python(step, frame, own, observe)
                if host_us is not None:
                    elapsed_us = (time.perf_counter() - started) * 1e6
                    host_us[id(step)] = host_us.get(id(step), 0) + elapsed_us

    def _direct_results(self) -> dict[int, dict[int, int]]:
        """Return, by branch, the buffers that are to be outputs of the model with no copy.

        Each has the result of the `If` that it becomes.
        """
        plan, direct = self._plan, defaultdict[int, dict[int, int]](dict)
        outputs = {self._buffers[tensor] for tensor in plan.outputs.values()}
        written = {
            step.outputs[0]: scope
            for step, scope in zip(plan.steps, self._flow.scopes, strict=True)
            if isinstance(step, Kernel) and plan.tensors[step.outputs[0]].nbytes >= _COSTLY_COPY
        }
        for position, scopes in self._flow.closed.items():
            step = plan.steps[position]
            for side, scope in enumerate(() if scopes[0] in self._flow.loops else scopes):
                sources = step.inputs[side * (len(step.outputs) + 1) + 1 :]
                for source, result in zip(sources, step.outputs, strict=False):
                    if result in outputs and written.get(self._buffers[source]) == scope:
                        direct[scope][self._buffers[source]] = result
        return dict(direct)

    def _allocate(self, buffers: Iterable[int], frame: _Frame, own: dict[int, Any]) -> None:
        for buffer in buffers:
            layout = self._plan.tensors[buffer].type.layout
            own[buffer] = frame.output_array(buffer, layout.stored_shape, layout.dtype)
            frame.addresses[buffer] = own[buffer].ctypes.data

    def _give(self, frame: _Frame, own: dict[int, Any], source: int, result: int) -> None:
        value, buffer = self._value(frame, own, source), self._buffers[source]
        if buffer in own and any(each.get(buffer) == result for each in self._direct.values()):
            own[result], frame.addresses[result] = value, frame.addresses[buffer]
        elif self._plan.tensors[result].is_array:
            self._value(frame, own, result)[...] = value
        else:
            own[result] = copy(value)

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
            results = runner.run([self._value(frame, own, tensor) for tensor in runner.operands])
        else:
            results = [self._value(frame, own, tensor) for tensor in step.outputs]
        for tensor, result in zip(step.outputs, results, strict=True):
            value = observe(step, tensor, result) if observe else result
            if not self._plan.tensors[tensor].is_array:
                own[tensor] = value
            elif isinstance(step, HostStep):
                self._value(frame, own, tensor)[...] = value

    def _outputs(self, frame: _Frame, own: Mapping[int, Any]) -> dict[str, Any]:
        """Return the outputs, copying any that shares its bytes with another tensor."""
        unused, outputs = set(self._fresh), {}
        for name, tensor in self._plan.outputs.items():
            value, buffer = self._value(frame, own, tensor), self._buffers[tensor]
            outputs[name] = value if buffer in unused else copy(value)
            unused.discard(buffer)
        return outputs

    def _value(self, frame: _Frame, own: Mapping[int, Any], tensor: int) -> Any:
        if tensor in frame.views:
            return frame.views[tensor]
        buffer, described = self._buffers[tensor], self._plan.tensors[tensor]
        value = own[buffer] if buffer in own else self._build.weights.get(buffer)
        if not described.is_array:
            return value
        type = described.type
        shape = type.shape if type.format == "ND" else type.layout.stored_shape
        if value is None:
            value = np.ndarray(shape, type.dtype, frame.arena, self._arena.offsets[buffer])
        if buffer not in own:
            frame.views[tensor] = value.reshape(shape)
        return value.reshape(shape)

    def _new_frame(self) -> _Frame:
        arena = aligned_array((self._arena.nbytes,), "uint8")
        addresses = np.zeros(len(self._plan.tensors), np.uint64)
        for tensor, offset in self._arena.offsets.items():
            addresses[tensor] = arena.ctypes.data + offset
        for tensor, weight in self._build.weights.items():
            addresses[tensor] = weight.ctypes.data
        return _Frame(arena, addresses, {}, {})

    @cached_property
    def _observed_segments(self) -> tuple[list[_Segment], dict[int, int]]:
        return self._segments_between(object)

    def _segments_between(self, kind: Any) -> tuple[list[_Segment], dict[int, int]]:
        """Return the segments that end at steps of this kind, and each such step's segment."""
        segments: list[_Segment] = []
        first, last, current = 0, 0, TOP
        for position, step in enumerate(self._plan.steps):
            if (scope := self._flow.scopes[position]) != current and first < last:
                segments.append(_Segment(current, first, last, -1, None))
                first = last
            current, last = scope, last + isinstance(step, Kernel)
            if isinstance(step, kind):
                segments.append(_Segment(scope, first, last, position, step))
                first = last
        segments.append(_Segment(current, first, last, -1, None))
        return segments, {segment.position: number for number, segment in enumerate(segments)}
