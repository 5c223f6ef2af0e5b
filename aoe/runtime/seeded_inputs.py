"""Generates seeded inputs for a model of which only the plan is known."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aoe.artifact.build import Build
from aoe.errors import InputError
from aoe.frontend.aipp.run_inputs import AippSettings
from aoe.kernels.ir.formats import Array, Shape, is_float
from aoe.kernels.ir.plan import ControlStep, Join, Kernel, Part, Plan, View
from aoe.kernels.ir.primitives import Gather, Map, Move
from aoe.kernels.ir.workload import TensorType
from aoe.runtime.conditions import with_branch_settings
from aoe.runtime.inputs import gear_and_inputs


def seeded_run(build: Build, seed: int, aipp: AippSettings | None) -> dict[str, Any]:
    """Return seeded inputs for one run of a build, with any AIPP parameters.

    Without settings, dynamic AIPP is given plain pixels of the model's size.
    """
    inputs = seeded_inputs(build.plan, seed)
    inlets = build.interface.inlets
    dynamic = {name: inlet.given_shape for name, inlet in inlets.items() if inlet.is_dynamic}
    if dynamic and aipp is None:
        formats = {1: "YUV400_U8", 4: "XRGB8888_U8"}
        plain = {
            f"{part}_chn_{c}": n
            for c in range(4)
            for part, n in (("mean", 128), ("var_reci", 1 / 64))
        }
        aipp = [
            plain | {"related_input_name": name, "input_format": formats.get(shape[1], "RGB888_U8")}
            for name, shape in dynamic.items()
        ]
    own = {
        name: values for name, values in inputs.items() if not build.interface.is_parameter(name)
    }
    return gear_and_inputs([build], own, aipp)[1]


def seeded_inputs(plan: Plan, seed: int) -> dict[str, Array]:
    """Return seeded values for each input of a plan, with indices that are in range."""
    random = np.random.default_rng(seed)
    limits = _index_limits(plan)
    inputs = {}
    for name, number in plan.inputs.items():
        tensor = plan.tensors[number]
        if not tensor.is_array:
            raise InputError(f"Cannot generate values for input '{name}'. Give them with --input.")
        values = _values_for(tensor.type, limits.get(number), random)
        if tensor.type.dtype == "bool" and np.size(values) == 1:  # It may choose a host's branch.
            values = np.full(tensor.type.shape, seed % 2 == 0)
        inputs[name] = np.asarray(values).astype(tensor.type.dtype)
    return with_branch_settings(plan, inputs, seed)


def _values_for(type: TensorType, limit: int | None, random: np.random.Generator) -> Array:
    if limit is not None:
        return random.integers(0, limit, type.shape)
    if is_float(type.dtype):
        return _waves(type.shape, random)
    if type.dtype in ("uint8", "int8"):
        pixels = np.clip(128 + 50 * _waves(type.shape, random), 0, 255)
        return np.asarray(pixels + np.iinfo(type.dtype).min)
    # Other integers and bools are taken for masks: ones, then some padding.
    length = type.shape[-1] if type.shape else 1
    mask = np.arange(length) < length * random.uniform(0.6, 0.9)
    return np.resize(mask, type.shape)


def _waves(shape: Shape, random: np.random.Generator) -> Array:
    """Return sine waves with noise. Plain noise would average out and hide a misplaced tile."""
    values = random.normal(0, 0.3, shape)
    for positions in np.indices(shape, sparse=True):
        values += 0.5 * np.sin(positions * random.uniform(0.05, 1) + random.uniform(0, 2 * np.pi))
    return values


def _index_limits(plan: Plan) -> dict[int, int]:
    """Return, for each tensor that becomes indices, the size of the smallest table it indexes."""
    limits: dict[int, int] = {}

    def restrict(tensors: Sequence[int], limit: int) -> None:
        for tensor in tensors:
            limits[tensor] = min(limit, limits.get(tensor, limit))

    for step in reversed(plan.steps):
        if isinstance(step, Kernel) and isinstance(head := step.workload.head.primitive, Gather):
            table, indices = step.workload.head.arguments
            restrict([step.inputs[indices]], step.workload.shapes[table][head.axis])
        for result, operand in step.aliases.items() if isinstance(step, ControlStep) else ():
            if result in limits:
                restrict([operand], limits[result])
        keeps_values = isinstance(step, View | Part | Join) or (
            isinstance(step, Kernel) and _only_moves(step)
        )
        if keeps_values and step.outputs[0] in limits:
            restrict(step.inputs, limits[step.outputs[0]])
    return limits


def _only_moves(kernel: Kernel) -> bool:
    primitives = (step.primitive for step in kernel.workload.steps)
    return all(isinstance(primitive, Move) or primitive == Map("cast") for primitive in primitives)
