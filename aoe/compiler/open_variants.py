"""Plans a model with its open sizes kept open, where the target can run such plans."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from functools import partial

from aoe.artifact.interface import Interface
from aoe.artifact.recipe import Recipe
from aoe.compiler.dumps import Dumps
from aoe.compiler.host_survey import observed_sizes
from aoe.compiler.pipeline import import_for, variants_from, variants_of
from aoe.compiler.variants import Variants
from aoe.errors import InputError
from aoe.frontend.importer import ModelFile
from aoe.frontend.importer.inputs import input_shape_flag
from aoe.kernels.errors import KernelError
from aoe.kernels.ir.graph import HostNode
from aoe.kernels.ir.plan import HostStep, Kernel, Plan
from aoe.kernels.ir.sizes import symbols_in
from aoe.kernels.ir.sizing import Sizing
from aoe.kernels.target import Target
from aoe.runtime.samples import Sample

_log = logging.getLogger("aoe")


def running_variants_of(
    file: ModelFile,
    recipe: Recipe,
    interface: Interface,
    target: Target,
    dumps: Dumps,
    samples: Sequence[Sample] = (),
) -> tuple[Variants, Interface]:
    """Return the plans that a compiled model runs, and its interface.

    If they are only for the top of its ranges, the model plans each shape when it first meets it.
    """
    at_the_top = partial(variants_of, file, recipe, interface, target, dumps)
    if not (interface.open_sizes and target.packager.linker):
        return at_the_top(), interface
    try:
        variants, suited = open_variants_of(file, recipe, interface, target, dumps, samples)
    except (KernelError, InputError) as error:
        stuck, cause = None, str(error).rstrip(".")
    else:
        # The host cannot stand in for a custom operator that needs to know a size.
        if not (stuck := _unrunnable(variants)):
            return variants, suited
        cause = f"for node '{stuck.origin.name}', {stuck.reason}"
    # If the model is at fault, this raises the error that a fixed shape would.
    if _unrunnable(fixed := at_the_top()) and stuck:
        return variants, suited
    _log.warning("No size can stay open (%s), so each new shape is compiled anew.", cause)
    return fixed, interface


def _unrunnable(variants: Variants) -> HostNode | None:
    return next((node for node in variants.plain.plan.host_nodes if not node.runnable), None)


def open_variants_of(
    file: ModelFile,
    recipe: Recipe,
    interface: Interface,
    target: Target,
    dumps: Dumps,
    samples: Sequence[Sample] = (),
) -> tuple[Variants, Interface]:
    """Return plans with open sizes. The interface's tops move if the model does not take them."""
    source = import_for(file, recipe, interface.open_shapes, target)
    if (suited := _with_valid_top(interface, source.sizing)) is not interface:
        interface, source = suited, import_for(file, recipe, suited.open_shapes, target)
    variants = variants_from(source, file, recipe, interface, target, dumps)
    if late := source.context.late.made:
        nominals: Mapping[str, int] = {}
        if _reveals_in_time(variants.plain.plan, set(late)):
            seen = observed_sizes(variants, samples, interface)
            nominals = {name: seen.get(name) or symbol.nominal for name, symbol in late.items()}
        source = import_for(file, recipe, interface.open_shapes, target, nominals)
        variants = variants_from(source, file, recipe, interface, target, dumps)
    return variants, interface


def _with_valid_top(interface: Interface, sizing: Sizing) -> Interface:
    """Return the interface whose top meets the conditions. Raises `ShapeError` if none is found."""
    tops = {name: size.top for name, size in interface.open_sizes.items()}
    # No value of a mode is the top, so the conditions in its branches are passed over.
    symbols = (symbol for each in sizing.conditions for symbol in each.symbols)
    tops |= {each.name: 1 for each in symbols if each.name in sizing.flags and each.high == 1}
    if (broken := sizing.broken_by(tops)) is None:
        return interface
    if (valid := sizing.nearest_valid(tops)) is None:
        if broken.when == 1:
            sizing.check(tops)
        return interface  # The top suits another branch, at least.
    suited = interface.with_tops(valid)
    if any(size.high not in (None, valid[name]) for name, size in interface.open_sizes.items()):
        flag = input_shape_flag({name: suited.source_shapes[name] for name in suited.open_axes})
        message = "The top of the ranges does not suit %s, so the times are for %s."
        _log.warning(message, broken.reason, flag)
    return suited


def _reveals_in_time(plan: Plan, late: set[str]) -> bool:
    """Return whether the host gives each late size before a step needs it.

    A step may need only the size, and so not wait for the tensor that has it.
    """
    for step in plan.steps:
        sizes = [size for tensor in step.outputs for size in plan.tensors[tensor].type.shape]
        needed = step.workload.symbols if isinstance(step, Kernel) else symbols_in(*sizes)
        if isinstance(step, HostStep):
            late = late - {symbol.name for symbol in needed if symbol.size in sizes}
        if any(symbol.name in late for symbol in needed):
            return False
    return True
