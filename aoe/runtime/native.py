"""Runs a model that holds machine code: in one call, but for host steps, branches and loops."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from aoe.artifact.compiled_file import Build
from aoe.artifact.latency import PlanTime, step_times
from aoe.artifact.mapped_arrays import in_memory, release
from aoe.artifact.memory import Arena, plan_arena
from aoe.errors import AoeError, InputError, option_error
from aoe.kernels.cores import available_cores
from aoe.kernels.ir.flow import TOP, Flow
from aoe.kernels.ir.formats import Array, Shape
from aoe.kernels.ir.plan import ControlStep, HostStep, Kernel, PlanStep
from aoe.kernels.ir.sizes import Sizes, nominal
from aoe.kernels.packager import Engine
from aoe.options.targets import as_target_errors
from aoe.passes.growing_caches import SPARE_IN_INPUTS, SPARE_IN_OUTPUTS
from aoe.runtime.frames import COSTLY_COPY, Frame, OpenFrame, addresses_of_weights
from aoe.runtime.growing_caches import Caches
from aoe.runtime.host_steps import host_runners
from aoe.runtime.interpreter import Observer, accepted_inputs
from aoe.runtime.open_sizes import SizeFinder
from aoe.runtime.steering import Steering

_NO_MEMORY = "There is not enough memory to run the model. Use a smaller batch, or free some."


class _Segment(NamedTuple):
    """A range of kernels for the engine, and then a step that Python must run or observe."""

    scope: int
    first: int
    last: int
    position: int
    step: PlanStep | None


class LoadedWeights:
    """What the gears of one model share, once they have run."""

    def __init__(self) -> None:
        self.engines: list[Engine] = []
        self._copies: dict[int, tuple[Array, Array]] = {}

    def in_memory(self, weight: Array) -> Array:
        if id(weight) not in self._copies:
            self._copies[id(weight)] = weight, in_memory(weight)
        return self._copies[id(weight)][1]


def require_compatible(build: Build, name: str = "The model") -> None:
    """Raise `InputError` if the model holds machine code that cannot run here."""
    if (loader := build.target.loader) and (reason := loader.incompatibility()):
        raise option_error(None, f"{name} {reason}", "E10041")


def _require_shape(what: str, array: Any, shape: Shape) -> None:
    if np.shape(array) != shape:
        raise InputError(
            f"{what} has shape {list(np.shape(array))}, but for the other sizes of this run the "
            f"model was compiled for {list(shape)}. Give other shapes, or fix them in input_shape."
        )


class NativeExecutor:
    """Runs a build's library. Any number of threads may call it at once."""

    def __init__(
        self,
        build: Build,
        threads: int | None = None,
        cores: Sequence[int] | None = None,
        loaded: LoadedWeights | None = None,
    ) -> None:
        """Load the library. Gears that are given one `loaded` share their weights."""
        loaded = loaded or LoadedWeights()
        require_compatible(build)
        loader = build.target.loader
        assert loader is not None
        self._build, self._plan = build, (plan := build.running_plan)
        self._buffers, weights = plan.buffers(), build.weights
        self._sizes = build.opened and SizeFinder(build.opened, build.interface)
        self.threads = threads or min(build.target.hardware.cores, available_cores())
        try:
            with as_target_errors():
                self._engine = loader.load(
                    build.library,
                    addresses_of_weights(plan, weights),
                    self.threads,
                    cores,
                    lambda tensor: release(weights[tensor]),
                    tuple(loaded.engines),
                )
            loaded.engines.append(self._engine)
            self._weights = self._weights_to_read(loaded)
            self._frames = [self._new_frame()]
        except MemoryError:
            raise AoeError(_NO_MEMORY) from None
        self._flow = Flow(plan)
        self._segments = self._segments_between(HostStep | ControlStep)
        self._host = host_runners(plan, self._weights, self.threads)
        given = {*plan.inputs.values(), *build.weights}
        made = {self._buffers[t] for t in plan.outputs.values() if plan.tensors[t].is_array}
        self._results = sorted(made - given)
        self._direct = self._direct_results()
        self._pasts = Caches(plan, plan.inputs, are_written=False)
        self._presents = Caches(plan, plan.outputs, are_written=True)
        inputs = (t for t in plan.inputs.values() if plan.tensors[t].is_array)
        self._addressed = [*inputs, *self._results]
        self._places = np.array(self._addressed, np.intp)
        merged = (tensor for step in plan.control_steps for tensor in step.outputs)
        self._fresh = {*self._results, *(t for t in merged if not plan.tensors[t].is_array)}
        """The buffers that each run makes anew, so that an output may keep one."""

    def run(self, inputs: Mapping[str, Any], observe: Observer | None = None) -> dict[str, Any]:
        """Check the inputs, run one inference, and show each step's results to `observe`."""
        return self.run_accepted(accepted_inputs(self._plan, inputs), observe)

    def run_into(self, inputs: Mapping[str, Any], into: Mapping[str, Array]) -> dict[str, Any]:
        """Run one inference, and leave some of its outputs in the caller's arrays.

        A decoder's cache grows in place if its input and its output are the first lines of one
        buffer, as `buffer[:, :, :past]` and `buffer[:, :, :total]` are.
        """
        before, after = self._pasts.spare_lines(inputs), self._presents.spare_lines(into)
        accepted = accepted_inputs(self._plan, inputs, () if before is None else self._pasts.dtypes)
        direct = () if after is None else self._presents.dtypes
        accepted |= {self._buffers[self._plan.outputs[name]]: into[name] for name in direct}
        spare = {SPARE_IN_INPUTS.name: before or 0, SPARE_IN_OUTPUTS.name: after or 0}
        outputs = self.run_accepted(accepted, spare=spare)
        for name in into.keys() - direct:
            _require_shape(f"The array for output '{name}'", into[name], outputs[name].shape)
            into[name][...] = outputs[name]
        return {**outputs, **into}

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
        return PlanTime(total_us / loops, step_times(self._build.plan, times, runs))

    def run_accepted(
        self,
        accepted: Mapping[int, Any],
        observe: Observer | None = None,
        kernel_us: Array | None = None,
        host_us: dict[int, float] | None = None,
        spare: Sizes | None = None,
    ) -> dict[str, Any]:
        """Run on inputs that are checked already. Times are added to `kernel_us` and `host_us`."""
        try:
            frame = self._frames.pop()
        except IndexError:
            frame = self._new_frame()
        try:
            own = dict(accepted)
            if isinstance(frame, OpenFrame):
                self._resize(frame, own, spare or {})
            for tensor in self._results:
                if tensor not in own:
                    own[tensor] = frame.output_array(tensor)
            frame.addresses[self._places] = [own[tensor].ctypes.data for tensor in self._addressed]
            self._run_segments(frame, own, observe, kernel_us, host_us)
            return self._outputs(frame, own)
        except MemoryError:
            raise AoeError(_NO_MEMORY) from None
        finally:
            self._frames.append(frame)

    def _resize(self, frame: OpenFrame, inputs: Mapping[int, Any], spare: Sizes) -> None:
        assert self._sizes
        frame.resize({**self._sizes.of_inputs(inputs), **spare})
        for tensor in self._addressed:
            if tensor in inputs and inputs[tensor].shape != (shape := frame.shape_of(tensor)):
                name = self._plan.tensors[tensor].name
                _require_shape(f"The array for '{name}'", inputs[tensor], shape)

    def _take_sizes(
        self, step: HostStep, results: Sequence[Any], frame: OpenFrame, own: dict[int, Any]
    ) -> None:
        """Lay the rest of a run out for the sizes that a host step's results reveal."""
        assert self._sizes
        if sizes := self._sizes.after(step, results, frame.known):
            frame.resize(sizes, keeps_contents=True)
            changed = (t for t in self._results if own[t].shape != frame.shape_of(t))
            self._allocate(list(changed), frame, own)
        for tensor, result in zip(step.outputs, results, strict=True):
            if self._plan.tensors[tensor].is_array:
                _require_shape(f"A result of node '{step.name}'", result, frame.shape_of(tensor))

    def _run_segments(
        self,
        frame: Frame,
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
                    self._run_in_python(position, frame, own, observe)
            elif step is not None:
                started = time.perf_counter()
                self._run_in_python(position, frame, own, observe)
                if host_us is not None:
                    elapsed_us = (time.perf_counter() - started) * 1e6
                    host_us[id(step)] = host_us.get(id(step), 0) + elapsed_us

    def _direct_results(self) -> dict[int, dict[int, int]]:
        """Return, by branch, the buffers that are to be outputs of the model with no copy.

        Each has the result of the `If` that it becomes.
        """
        if not self._flow.closed:
            return {}
        plan, direct = self._plan, defaultdict[int, dict[int, int]](dict)
        outputs = {self._buffers[tensor] for tensor in plan.outputs.values()}
        written = {
            step.outputs[0]: scope
            for step, scope in zip(plan.steps, self._flow.scopes, strict=True)
            if isinstance(step, Kernel)
            if nominal(plan.tensors[step.outputs[0]].nbytes) >= COSTLY_COPY
        }
        for position, scopes in self._flow.closed.items():
            step = plan.steps[position]
            for side, scope in enumerate(() if scopes[0] in self._flow.loops else scopes):
                sources = step.inputs[side * (len(step.outputs) + 1) + 1 :]
                for source, result in zip(sources, step.outputs, strict=False):
                    if result in outputs and written.get(self._buffers[source]) == scope:
                        direct[scope][self._buffers[source]] = result
        # A size that is found within a branch is not known when the branch is entered.
        return {} if self._sizes and self._sizes.has_late_sizes else dict(direct)

    def _allocate(self, buffers: Iterable[int], frame: Frame, own: dict[int, Any]) -> None:
        for buffer in buffers:
            own[buffer] = frame.output_array(buffer)
            frame.addresses[buffer] = own[buffer].ctypes.data

    def _give(self, frame: Frame, own: dict[int, Any], source: int, result: int) -> None:
        value, buffer = self._value(frame, own, source), self._buffers[source]
        if buffer in own and any(each.get(buffer) == result for each in self._direct.values()):
            own[result], frame.addresses[result] = value, frame.addresses[buffer]
        elif self._plan.tensors[result].is_array:
            self._value(frame, own, result)[...] = value
        else:
            own[result] = copy(value)

    def _execute(self, frame: Frame, first: int, last: int, us: Array | None) -> None:
        if (failed := self._engine.execute(frame.addresses, first, last, us)) is not None:
            kernel = self._plan.kernels[failed]
            raise InputError(
                f"Node '{kernel.name}' ({kernel.type}): an index is outside its axis. "
                "Check the values of the inputs."
            )

    def _run_in_python(
        self, position: int, frame: Frame, own: dict[int, Any], observe: Observer | None
    ) -> None:
        step = self._plan.steps[position]
        if isinstance(step, HostStep):
            runner = self._host[id(step)]
            results = runner.run([self._value(frame, own, tensor) for tensor in runner.operands])
            if isinstance(frame, OpenFrame):
                self._take_sizes(step, results, frame, own)
        else:
            results = [self._value(frame, own, tensor) for tensor in step.outputs]
        for tensor, result in zip(step.outputs, results, strict=True):
            value = observe(self._build.plan.steps[position], tensor, result) if observe else result
            if not self._plan.tensors[tensor].is_array:
                own[tensor] = value
            elif isinstance(step, HostStep):
                self._value(frame, own, tensor)[...] = value

    def _outputs(self, frame: Frame, own: Mapping[int, Any]) -> dict[str, Any]:
        """Return the outputs, copying any that shares its bytes with another tensor."""
        unused, outputs = set(self._fresh), {}
        for name, tensor in self._plan.outputs.items():
            buffer = self._buffers[tensor]
            value = (
                own[tensor]
                if tensor in unused and tensor in own
                else self._value(frame, own, tensor)
            )
            outputs[name] = value if buffer in unused else copy(value)
            unused.discard(buffer)
        return outputs

    def _value(self, frame: Frame, own: Mapping[int, Any], tensor: int) -> Any:
        if tensor in frame.views:
            return frame.views[tensor]
        buffer = self._buffers[tensor]
        value = own[buffer] if buffer in own else self._weights.get(buffer)
        if not self._plan.tensors[tensor].is_array:
            return value
        value = frame.in_arena(buffer, tensor) if value is None else value
        if buffer not in own:
            frame.views[tensor] = value.reshape(frame.shape_of(tensor))
        return value.reshape(frame.shape_of(tensor))

    def _new_frame(self) -> Frame:
        if opened := self._build.opened:
            return OpenFrame(opened, self._weights, self._engine)
        return Frame(self._plan, self._weights, self._arena)

    @cached_property
    def _arena(self) -> Arena:
        return plan_arena(self._plan)

    def _weights_to_read(self, loaded: LoadedWeights) -> dict[int, Array]:
        """Return the weights that a run reads, each in memory. The packed ones stay in any file."""
        plan, buffers = self._plan, self._buffers
        others = (step for step in plan.steps if isinstance(step, HostStep | ControlStep))
        read = [*plan.outputs.values(), *(tensor for step in others for tensor in step.inputs)]
        unread = set(self._engine.only_packed).difference(buffers[tensor] for tensor in read)
        return {
            t: loaded.in_memory(weight)
            for t, weight in self._build.weights.items()
            if t not in unread
        }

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
