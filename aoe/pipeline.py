"""From a model to a plan, and from a plan to a compiled model."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

from aoe.bank import Prices, open_bank
from aoe.compiled import CompiledModel
from aoe.compiled_file import Build, KernelChoice
from aoe.errors import InputError
from aoe.importer import import_model
from aoe.kernels.elementwise import narrow
from aoe.kernels.errors import EmptySpaceError, ShapeError
from aoe.kernels.formats import Array
from aoe.kernels.graph import Graph
from aoe.kernels.plan import HostStep, Plan
from aoe.kernels.target import Target
from aoe.knowledge_bank.store import Bank
from aoe.options import TuningOption, target_of
from aoe.passes.affine import fold_affine_maps
from aoe.passes.fusion import fuse
from aoe.passes.layout import Layouts
from aoe.passes.simplify import merge_moves, merge_repeats
from aoe.variants import Variants, best_of

if TYPE_CHECKING:
    from aoe.importer import ModelSource

logger = logging.getLogger("aoe")


def fuse_graph(graph: Graph, target: Target) -> Layouts:
    """The passes that tuning and compiling share. They read no weights."""
    graph = merge_moves(graph)
    graph = merge_repeats(graph)
    graph = fold_affine_maps(graph)
    graph = target.prepare(graph)
    return Layouts(graph, fuse(graph, target), target)


def compile_model(
    model: ModelSource, options: TuningOption, bank: Bank | None = None
) -> CompiledModel:
    """Each choice is the bank's (by default the user's), or else the target's default."""
    target = target_of(options)
    variants = Variants(fuse_graph(import_model(model, options.input_shape), target))
    require_runnable(variants.plain.plan)
    require_fit(variants.plain.plan, target)
    with open_bank() as own_bank:
        prices = Prices(bank or own_bank, target)
        best = best_of(variants.contenders(prices), prices)
        if shortage := best.memory_use(prices).shortage(target):
            raise InputError(shortage)
        plan, schedules, banked = best.plan, best.schedules(prices), prices.known
    choices = {k: KernelChoice(s, banked[k].cost_us, banked[k].miss) for k, s in schedules.items()}
    weights = {tensor: _stored_weight(plan, tensor) for tensor in plan.constants}
    warn_of_host_steps(plan)
    return CompiledModel(Build(plan, target, target.stamp, choices, weights))


def require_fit(plan: Plan, target: Target) -> None:
    for kernel in plan.distinct_kernels.values():
        try:
            target.space(kernel.workload).default()
        except EmptySpaceError as error:
            where = f"Node '{kernel.name}' ({kernel.type})"
            raise InputError(f"{where} does not fit {target.name}: {error}") from None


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


def require_runnable(plan: Plan) -> None:
    if missing := [step for step in plan.host_steps if not step.program.runnable]:
        raise InputError(
            f"{len(missing)} operator(s) have no implementation:\n{_listed(missing)}\n"
            "Supply each one as an ONNX function in the model, or export it as standard operators."
        )


def warn_of_host_steps(plan: Plan) -> None:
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
