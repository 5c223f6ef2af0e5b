"""Plans a model with its open sizes kept open, where the target can run such plans."""

from __future__ import annotations

import logging

from aoe.artifact.interface import Interface
from aoe.artifact.recipe import Recipe
from aoe.compiler.dumps import Dumps
from aoe.compiler.pipeline import import_for, variants_from, variants_of
from aoe.compiler.variants import Variants
from aoe.errors import InputError
from aoe.frontend.importer import ModelFile
from aoe.frontend.importer.inputs import input_shape_flag
from aoe.kernels.errors import KernelError
from aoe.kernels.target import Target

_log = logging.getLogger("aoe")


def running_variants_of(
    file: ModelFile, recipe: Recipe, interface: Interface, target: Target, dumps: Dumps
) -> tuple[Variants, Interface]:
    """Return the plans that a compiled model runs, and its interface.

    If they are only for the top of its ranges, the model plans each shape when it first meets it.
    """
    if not (interface.open_sizes and target.packager.linker):
        return variants_of(file, recipe, interface, target, dumps), interface
    try:
        return open_variants_of(file, recipe, interface, target, dumps)
    except (KernelError, InputError) as error:
        # If the model is at fault, this raises the error that a fixed shape would.
        variants = variants_of(file, recipe, interface, target, dumps)
        cause = str(error).rstrip(".")
        _log.warning("No size can stay open (%s), so each new shape is compiled anew.", cause)
        return variants, interface


def open_variants_of(
    file: ModelFile, recipe: Recipe, interface: Interface, target: Target, dumps: Dumps
) -> tuple[Variants, Interface]:
    """Return plans with open sizes. The interface's tops move if the model does not take them."""
    source = import_for(file, recipe, interface.open_shapes, target)
    tops = {name: size.top for name, size in interface.open_sizes.items()}
    tops |= dict.fromkeys(source.sizing.flags, 1)
    if broken := source.sizing.broken_by(tops):
        if (valid := source.sizing.nearest_valid(tops)) is not None:
            moved = [n for n, size in interface.open_sizes.items() if valid[n] != size.top]
            interface = interface.with_tops(valid)
            if any(interface.open_sizes[name].high is not None for name in moved):
                flag = input_shape_flag(
                    {n: interface.source_shapes[n] for n in interface.open_axes}
                )
                message = "The top of the ranges does not suit %s, so the times are for %s."
                _log.warning(message, broken.reason, flag)
            source = import_for(file, recipe, interface.open_shapes, target)
        elif broken.when == 1:
            source.sizing.check(tops)
    return variants_from(source, file, recipe, interface, target, dumps), interface
