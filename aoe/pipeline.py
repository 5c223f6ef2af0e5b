"""From a model to a plan, and from a plan to a compiled model."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from aoe.bank import look_up
from aoe.compiled import CompiledModel
from aoe.compiled_file import Build, KernelChoice
from aoe.errors import InputError
from aoe.importer import import_model
from aoe.kernels.elementwise import narrow
from aoe.kernels.errors import EmptySpaceError, ShapeError
from aoe.kernels.formats import Array
from aoe.kernels.graph import Graph
from aoe.kernels.target import Schedule, Target
from aoe.options import TuningOption, target_of
from aoe.passes.affine import fold_affine_maps
from aoe.passes.fusion import fuse
from aoe.passes.layout import lay_out
from aoe.passes.places import assign_places
from aoe.passes.simplify import merge_moves, merge_repeats
from aoe.plan import HostStep, Kernel, Plan

if TYPE_CHECKING:
    from aoe.importer import ModelSource

logger = logging.getLogger("aoe")


def plan_graph(graph: Graph, target: Target) -> Plan:
    graph = merge_moves(graph)
    graph = merge_repeats(graph)
    graph = fold_affine_maps(graph)
    graph = target.prepare(graph)
    stages = fuse(graph, target)
    plan = lay_out(graph, stages, target)
    return assign_places(plan, target.cache_bytes)


def plan_model(model: ModelSource, options: TuningOption, target: Target) -> Plan:
    """The plan that tuning and compiling share. It reads no weights."""
    plan = plan_graph(import_model(model, options.input_shape), target)
    _warn_of_host_steps(plan)
    return plan


def compile_model(
    model: ModelSource, options: TuningOption, bank_folder: Path | None = None
) -> CompiledModel:
    """Each kernel takes the bank's schedule, or else the target's default. Nothing is searched."""
    target = target_of(options)
    plan = plan_graph(import_model(model, options.input_shape), target)
    _require_runnable(plan)
    choices = _choose_schedules(plan, target, bank_folder)
    weights = {tensor: _stored_weight(plan, tensor) for tensor in plan.constants}
    _warn_of_host_steps(plan)
    return CompiledModel(Build(plan, target, target.stamp, choices, weights))


def _choose_schedules(plan: Plan, target: Target, folder: Path | None) -> dict[str, KernelChoice]:
    kernels = plan.distinct_kernels
    defaults = {key: _default_schedule(kernel, target) for key, kernel in kernels.items()}
    banked = look_up([kernel.workload for kernel in kernels.values()], target, folder)
    return {
        key: KernelChoice(found.schedule or defaults[key], found.cost_us, found.miss)
        for key, found in banked.items()
    }


def _default_schedule(kernel: Kernel, target: Target) -> Schedule:
    try:
        return target.space(kernel.workload).default()
    except EmptySpaceError as error:
        raise InputError(f"Node '{kernel.name}' ({kernel.type}) does not fit: {error}") from None


def _stored_weight(plan: Plan, tensor: int) -> Array:
    if not plan.tensors[tensor].is_array:
        name = plan.tensors[tensor].name
        raise InputError(f"Output '{name}' is a constant that the chip cannot hold. Remove it.")
    layout = plan.tensors[tensor].type.layout
    try:
        values = plan.constants[tensor].elements()
    except FileNotFoundError as error:
        raise InputError(
            f"The model's weights are in {error.filename or error}, which is missing. "
            "Put that file beside the model. Only tuning works without it."
        ) from None
    except ShapeError as error:
        raise InputError(
            f"A constant of the model is not valid: {error}. Export it again."
        ) from None
    return layout.pack(narrow(values.reshape(layout.shape), layout.dtype))


def _require_runnable(plan: Plan) -> None:
    if missing := [step for step in plan.host_steps if not step.program.runnable]:
        raise InputError(
            f"{len(missing)} operator(s) have no implementation:\n{_listed(missing)}\n"
            "Supply each one as an ONNX function in the model, or export it as standard operators."
        )


def _warn_of_host_steps(plan: Plan) -> None:
    if steps := plan.host_steps:
        logger.warning(
            "%d operator(s) are left to the host, and are not tuned:\n%s",
            len(steps),
            _listed(steps),
        )


def _listed(steps: Iterable[HostStep]) -> str:
    return "\n".join(
        f"  node '{step.name}', type {step.type}, domain {step.program.domain or 'ai.onnx'}: "
        f"{step.program.reason}"
        for step in steps
    )
