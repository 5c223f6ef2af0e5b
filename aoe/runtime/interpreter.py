"""Runs a compiled model from Python, one step at a time."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from copy import copy
from functools import cache, cached_property, partial
from typing import Any, TypeAlias, cast

import numpy as np

from aoe.artifact.build import Build
from aoe.artifact.memory import plan_arena
from aoe.errors import AoeError, InputError
from aoe.kernels.errors import KernelError, ShapeError
from aoe.kernels.ir.flow import Flow
from aoe.kernels.ir.formats import BFLOAT16, Array, Layout, Shape, Tensor, kind_of
from aoe.kernels.ir.plan import (
    ControlStep,
    HostStep,
    Join,
    Kernel,
    Part,
    Plan,
    PlanStep,
    PlanTensor,
)
from aoe.kernels.ir.sizes import is_open
from aoe.kernels.ir.strips import Strip
from aoe.kernels.ir.workload import TensorType
from aoe.kernels.packager import Executable
from aoe.runtime.overflow_watch import OverflowWatch, saturated_weights
from aoe.runtime.steering import Steering

Observer: TypeAlias = Callable[[PlanStep, int, Any], Any]
"""Takes a step, one of its outputs and that one's stored value. Returns the value to go on with."""

_dtype = cache(np.dtype)


class ShapeMismatchError(InputError):
    """An input has the wrong shape for this gear, though another gear may take it."""


class Interpreter:
    """Runs each kernel through the target's packager, in memory that is laid out as planned."""

    _WIDENING = 1
    """The most by which `_held_as` multiplies a tensor's bytes."""

    def __init__(self, build: Build) -> None:
        self._build = build
        self._arena, self._flow = plan_arena(build.plan), Flow(build.plan)
        self._executables: dict[str, Executable] = {}

    def run(self, inputs: Mapping[str, Any], observe: Observer | None = None) -> dict[str, Any]:
        """Run one inference, and show each step's results to `observe`."""
        return self._run(inputs, observe, None)

    def run_watched(self, inputs: Mapping[str, Any]) -> tuple[dict[str, Any], str | None]:
        """Run one inference, and return with its outputs a warning if an overflow spoiled them."""
        watch = OverflowWatch(self._build, self._saturated_weights)
        outputs = self._run(inputs, None, watch)
        return outputs, watch.warning(outputs)

    @cached_property
    def _saturated_weights(self) -> set[int]:
        return saturated_weights(self._build)

    def _run(
        self, inputs: Mapping[str, Any], observe: Observer | None, watch: OverflowWatch | None
    ) -> dict[str, Any]:
        plan = self._build.plan
        given = {t: _packed(plan.tensors[t], x) for t, x in accepted_inputs(plan, inputs).items()}
        live = {**self._build.weights, **given}
        uses = self._flow.uses()
        last_use = {tensor: position for position, used in enumerate(uses) for tensor in used}
        kept = {*plan.outputs.values(), *self._build.weights}
        destinations = self._destinations()

        def memory(tensor: int) -> Array:
            live[tensor] = destinations[tensor]
            return destinations[tensor]

        def give(source: int, result: int) -> None:
            if plan.tensors[result].is_array:
                memory(result)[...] = live[source]
            else:
                live[result] = copy(live[source])

        steering, position = Steering(self._flow, live.__getitem__, memory, give), -1
        while (position := position + 1) < len(plan.steps):
            step = plan.steps[position]
            if self._flow.scopes[position] not in steering.entered:
                continue
            if isinstance(step, ControlStep):
                position = self._steer(steering, position, step, live, observe, watch)
                continue
            operands = [live[tensor] for tensor in step.inputs]
            run_step = partial(self._run_step, step, operands, destinations)
            # As on the chip, an overflow gives infinity and the run goes on.
            with np.errstate(all="ignore"):
                results = watch.follow(step, operands, run_step) if watch else run_step()
            for tensor, result in zip(step.outputs, results, strict=True):
                live[tensor] = result if observe is None else observe(step, tensor, result)
            for tensor in {*step.inputs, *step.outputs} - kept:
                if last_use[tensor] == position:
                    del live[tensor]
        # An output may be a view of an input or of a weight, which the caller must not alter.
        return {name: copy(_unpacked(plan.tensors[t], live[t])) for name, t in plan.outputs.items()}

    def _steer(
        self,
        steering: Steering,
        position: int,
        step: ControlStep,
        live: dict[int, Any],
        observe: Observer | None,
        watch: OverflowWatch | None,
    ) -> int:
        """Carry out a control step, and return the position of the step to go on after."""
        after = steering.carry_out(position, step)
        live.update({result: live[source] for result, source in step.aliases.items()})
        if watch:
            watch.follow_control(step, {t: live[t] for t in step.inputs if t in live}, step.aliases)
        if observe and after == position and position in self._flow.closed:
            live.update({tensor: observe(step, tensor, live[tensor]) for tensor in step.outputs})
        return after

    def _destinations(self) -> dict[int, Array]:
        """Return where each kernel writes its result, as views of one new arena."""
        plan, destinations = self._build.plan, {}
        memory = np.empty(self._arena.nbytes * self._WIDENING, np.uint8)

        def placed(tensor: int, shape: Shape) -> Array:
            dtype = self._held_as(plan.tensors[tensor].type.dtype)
            return np.ndarray(shape, dtype, memory, self._arena.offsets[tensor] * self._WIDENING)

        for step in reversed(plan.steps):
            if isinstance(step, Kernel | Join) and (tensor := step.outputs[0]) not in destinations:
                layout = plan.tensors[tensor].type.layout
                whole = destinations[tensor] = placed(tensor, layout.stored_shape)
                for piece in step.inputs if isinstance(step, Join) else ():
                    destinations[piece] = (
                        np.empty(plan.tensors[piece].type.layout.stored_shape, whole.dtype)
                        if self._extends_a_cache(step)
                        else _strip_of(whole, layout, plan.tensors[piece].strip)
                    )
        for tensor in (tensor for step in plan.control_steps for tensor in step.outputs):
            if tensor in self._arena.offsets and plan.tensors[tensor].is_array:
                destinations[tensor] = placed(tensor, plan.tensors[tensor].type.shape)
        return destinations

    def _held_as(self, dtype: str) -> str:
        """Return the type in which a run holds the tensors of a planned type."""
        return dtype

    def _extends_a_cache(self, step: PlanStep) -> bool:
        return isinstance(step, Join) and step.inputs[0] in self._build.plan.inputs.values()

    def _fill_cache(self, step: PlanStep, operands: Sequence[Array], destination: Array) -> None:
        """Copy the old and the new rows of a key-value cache into it.

        The caller holds the old rows between runs, and the new ones may start inside a block.
        """
        tensors = self._build.plan.tensors
        cache = Tensor(tensors[step.outputs[0]].type.layout, destination)
        for piece, stored in zip((tensors[t] for t in step.inputs), operands, strict=True):
            assert piece.strip is not None
            cache.write(piece.strip.box(cache.layout.shape), piece.type.layout.unpack(stored))

    def _run_step(
        self, step: PlanStep, operands: Sequence[Any], destinations: Mapping[int, Array]
    ) -> Sequence[Any]:
        tensors = self._build.plan.tensors
        if isinstance(step, Kernel):
            destinations[step.outputs[0]][...] = self._run_kernel(step, operands)
        if self._extends_a_cache(step):
            self._fill_cache(step, operands, destinations[step.outputs[0]])
        if isinstance(step, Kernel | Join):
            return [destinations[step.outputs[0]]]
        if isinstance(step, Part):
            return [_strip_of(operands[0], tensors[step.inputs[0]].type.layout, step.strip)]
        if isinstance(step, HostStep):
            from aoe.frontend.host.evaluator import run_on_host

            return run_on_host(step.program, operands)
        return [operands[0].reshape(tensors[step.outputs[0]].type.layout.stored_shape)]

    def _run_kernel(self, kernel: Kernel, operands: Sequence[Array]) -> Array:
        where = f"Node '{kernel.name}' ({kernel.type})"
        try:
            return self._compute(kernel, operands)
        except ShapeError as error:
            raise InputError(f"{where}: {error}. Check the values of the inputs.") from None
        except KernelError as error:
            raise AoeError(f"{where} cannot run: {error}. Compile the model again.") from None

    def _compute(self, kernel: Kernel, operands: Sequence[Array]) -> Array:
        return self._executable(kernel)(operands)

    def _executable(self, kernel: Kernel) -> Executable:
        workload, target = kernel.workload, self._build.target
        if workload.key not in self._executables:
            schedule = self._build.choices[workload.key].schedule
            target.space(workload).check(schedule)
            self._executables[workload.key] = target.packager.executable(workload, schedule)
        return self._executables[workload.key]


def _packed(tensor: PlanTensor, value: Any) -> Any:
    """Put an input in its stored format, which only for a key-value cache is not row-major."""
    return value if tensor.type.format == "ND" else tensor.type.layout.pack(value)


def _unpacked(tensor: PlanTensor, stored: Any) -> Any:
    return stored if tensor.type.format == "ND" else tensor.type.layout.unpack(stored)


def _strip_of(stored: Array, layout: Layout, strip: Strip | None) -> Array:
    return stored if strip is None else stored[layout.blocks(strip.box(layout.shape))]


def accepted_inputs(
    plan: Plan, inputs: Mapping[str, Any], checked: Container[str] = ()
) -> dict[int, Any]:
    """Check the inputs, and return them by tensor in the model's types. Raises `InputError`.

    An open shape is left for the executor to check, with the sizes of the other inputs.
    """
    if not isinstance(inputs, dict) or inputs.keys() != plan.inputs.keys():
        _check_names(plan, inputs)
    accepted = {}
    for name, number in plan.inputs.items():
        tensor, given = plan.tensors[number], inputs[name]
        is_ready = name in checked or not tensor.is_array
        accepted[number] = given if is_ready else _accepted_array(name, given, tensor.type)
    return accepted


def _check_names(plan: Plan, inputs: Mapping[str, Any]) -> None:
    expected = ", ".join(f"'{name}'" for name in plan.inputs) or "none"
    if not isinstance(inputs, Mapping):
        raise InputError(f"Give the inputs as a dict of arrays. The model's are: {expected}.")
    for name in inputs:
        if name not in plan.inputs:
            raise InputError(f"The model has no input '{name}'. Its inputs are: {expected}.")
    for name in plan.inputs:
        if name not in inputs:
            raise InputError(f"Input '{name}' is missing. Give each of: {expected}.")


def _accepted_array(name: str, given: Any, type: TensorType) -> Array:
    is_exact = given.__class__ is np.ndarray and given.dtype is _dtype(type.dtype)
    is_ready = is_exact and given.flags.c_contiguous and given.flags.aligned
    if is_ready and (given.shape == type.shape or is_open(*type.shape)):
        return cast(Array, given)
    try:
        array = np.asarray(given)
    except ValueError:
        raise InputError(f"Input '{name}' is ragged. Give shape {list(type.shape)}.") from None
    if array.shape != type.shape and not is_open(*type.shape):
        raise ShapeMismatchError(
            f"Input '{name}' has shape {list(array.shape)}, but the model was compiled for "
            f"{list(type.shape)}. Reshape it, or compile with another input_shape."
        )
    if array.dtype == "V2" and type.dtype == BFLOAT16:  # `numpy.save` keeps only its bytes.
        array = array.view(BFLOAT16)
    # Another width is harmless. Another kind, such as raw pixels for floats, is usually a mistake.
    kinds = {kind_of(array.dtype), kind_of(np.dtype(type.dtype))}
    if len(kinds) > 1 and kinds != {"i", "u"}:
        raise InputError(
            f"Input '{name}' is {array.dtype.name}, but the model takes {type.dtype}. Convert it."
        )
    # Machine code may count on each element lying at a multiple of its size.
    converted = array.astype(type.dtype, order="C", copy=not array.flags.aligned)
    if kinds != {"f"} and not np.array_equal(converted, array):
        raise InputError(f"Input '{name}' has values that {type.dtype} cannot hold. Correct them.")
    return converted
