"""Runs a model that holds machine code: in one call, but for host steps, branches and loops."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from aoe.artifact.build import Build
from aoe.artifact.latency import PlanTime, step_times
from aoe.artifact.mapped_arrays import in_memory, release
from aoe.artifact.memory import Arena, plan_arena
from aoe.errors import AoeError, InputError, option_error
from aoe.kernels.cores import available_cores
from aoe.kernels.ir.flow import Flow
from aoe.kernels.ir.formats import Array, Shape
from aoe.kernels.ir.plan import ControlStep, HostStep, Kernel
from aoe.kernels.ir.sizes import Sizes
from aoe.kernels.packager import Engine
from aoe.options.targets import as_target_errors
from aoe.passes.growing_caches import SPARE_IN_INPUTS, SPARE_IN_OUTPUTS
from aoe.runtime.frames import Frame, OpenFrame, addresses_of_weights
from aoe.runtime.growing_caches import Caches
from aoe.runtime.host_steps import host_runners
from aoe.runtime.interpreter import Observer, accepted_inputs
from aoe.runtime.open_sizes import SizeFinder
from aoe.runtime.run_tensors import RunTensors, TensorHomes
from aoe.runtime.segments import Segment, segments_between
from aoe.runtime.steering import Steering

_NO_MEMORY = "There is not enough memory to run the model. Use a smaller batch, or free some."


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
        self._segments = segments_between(self._flow, HostStep | ControlStep)
        self._host = host_runners(plan, self._weights, self.threads)
        has_late_sizes = bool(self._sizes and self._sizes.has_late_sizes)
        self._homes = TensorHomes(self._flow, self._weights, has_late_sizes=has_late_sizes)
        self._pasts = Caches(plan, plan.inputs, are_written=False)
        self._presents = Caches(plan, plan.outputs, are_written=True)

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
            if isinstance(frame, OpenFrame):
                self._resize(frame, accepted, spare or {})
            tensors = RunTensors(self._homes, frame, accepted)
            self._run_segments(tensors, observe, kernel_us, host_us)
            return tensors.outputs()
        except MemoryError:
            raise AoeError(_NO_MEMORY) from None
        finally:
            self._frames.append(frame)

    def _resize(self, frame: OpenFrame, inputs: Mapping[int, Any], spare: Sizes) -> None:
        assert self._sizes
        frame.resize({**self._sizes.of_inputs(inputs), **spare})
        for tensor in self._homes.addressed:
            if tensor in inputs and inputs[tensor].shape != (shape := frame.shape_of(tensor)):
                name = self._plan.tensors[tensor].name
                _require_shape(f"The array for '{name}'", inputs[tensor], shape)

    def _take_sizes(self, step: HostStep, results: Sequence[Any], tensors: RunTensors) -> None:
        """Lay the rest of a run out for the sizes that a host step's results reveal."""
        frame = tensors.frame
        assert self._sizes and isinstance(frame, OpenFrame)
        if sizes := self._sizes.after(step, results, frame.known):
            frame.resize(sizes, keeps_contents=True)
            tensors.follow_sizes()
        for tensor, result in zip(step.outputs, results, strict=True):
            if self._plan.tensors[tensor].is_array:
                _require_shape(f"A result of node '{step.name}'", result, frame.shape_of(tensor))

    def _run_segments(
        self,
        tensors: RunTensors,
        observe: Observer | None,
        kernel_us: Array | None,
        host_us: dict[int, float] | None,
    ) -> None:
        segments, numbers = self._observed_segments if observe else self._segments
        steering, number = Steering(self._flow, tensors.value, tensors.value, tensors.give), -1
        while (number := number + 1) < len(segments):
            scope, first, last, position, step = segments[number]
            if scope not in steering.entered:
                continue
            if first < last:
                self._execute(tensors.frame, first, last, kernel_us)
            if isinstance(step, ControlStep):
                number = numbers[after := steering.carry_out(position, step)]
                if position in steering.entered:
                    tensors.enter(position)
                if observe and after == position and position in self._flow.closed:
                    self._run_in_python(position, tensors, observe)
            elif step is not None:
                started = time.perf_counter()
                self._run_in_python(position, tensors, observe)
                if host_us is not None:
                    elapsed_us = (time.perf_counter() - started) * 1e6
                    host_us[id(step)] = host_us.get(id(step), 0) + elapsed_us

    def _execute(self, frame: Frame, first: int, last: int, us: Array | None) -> None:
        if (failed := self._engine.execute(frame.addresses, first, last, us)) is not None:
            kernel = self._plan.kernels[failed]
            raise InputError(
                f"Node '{kernel.name}' ({kernel.type}): an index is outside its axis. "
                "Check the values of the inputs."
            )

    def _run_in_python(self, position: int, tensors: RunTensors, observe: Observer | None) -> None:
        step = self._plan.steps[position]
        if isinstance(step, HostStep):
            runner = self._host[id(step)]
            results = runner.run(list(map(tensors.value, runner.operands)))
            if self._sizes:
                self._take_sizes(step, results, tensors)
        else:
            results = list(map(tensors.value, step.outputs))
        for tensor, result in zip(step.outputs, results, strict=True):
            value = observe(self._build.plan.steps[position], tensor, result) if observe else result
            if isinstance(step, HostStep) or not self._plan.tensors[tensor].is_array:
                tensors.store(tensor, value)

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
    def _observed_segments(self) -> tuple[list[Segment], dict[int, int]]:
        return segments_between(self._flow, object)
