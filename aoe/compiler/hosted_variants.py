"""Plans a model again, with that on the host which a tune measured to be faster there."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

import onnx

from aoe.artifact.interface import Interface
from aoe.artifact.recipe import Recipe
from aoe.compiler.dumps import Dumps
from aoe.compiler.host_survey import with_host_costs
from aoe.compiler.pipeline import import_for, variants_from
from aoe.compiler.variants import Variants
from aoe.frontend.host.costs import estimated_cost
from aoe.frontend.host.onnxruntime_evaluator import refusal_of
from aoe.frontend.importer import ModelFile
from aoe.frontend.importer.hosting import wholly_on_host, with_types_on_host
from aoe.frontend.importer.translation import Imported, outline_of
from aoe.kernels.errors import KernelError, UnsupportedError
from aoe.kernels.ir.graph import HostProgram
from aoe.kernels.target import Target
from aoe.records.placements import WHOLE_MODEL, Placement
from aoe.runtime.samples import Sample

_log = logging.getLogger("aoe")


def hosted_variants_of(
    file: ModelFile,
    recipe: Recipe,
    interface: Interface,
    target: Target,
    samples: Sequence[Sample],
    placement: Placement,
) -> Variants | None:
    """Return the plans with their host costs, or None if the placement gives the host nothing.

    That includes one that does not suit: a record serves any model with the same kernels.
    """
    if not placement.on_host or file.caches:
        return None
    is_whole = WHOLE_MODEL in placement.on_host
    try:
        source = import_for(file, recipe, interface.open_shapes, target, late_nominals={})
        if is_whole:
            source = _with_cost(wholly_on_host(source, outline_of(file)), placement.host_us)
        else:
            source = with_types_on_host(source, placement.on_host)
        variants = variants_from(source, file, recipe, interface, target, Dumps.off())
    except KernelError as error:
        _log.debug("The host cannot take more of %s: %s.", file.name, error)
        return None
    if not variants.plain.plan.is_hosted_for_speed:
        return None
    return variants if is_whole else with_host_costs(variants, samples, interface)


def _with_cost(source: Imported, us: float) -> Imported:
    """Give the one region the tune's time, and the settings that it was measured with."""
    [region] = source.graph.nodes
    program = region.operation
    assert isinstance(program, HostProgram)
    if refusal := refusal_of(onnx.ModelProto.FromString(program.model)):
        raise UnsupportedError(str(refusal))
    cost = replace(estimated_cost(program), us=us, is_measured=True, is_optimized=True)
    region.operation = replace(program, cost=replace(cost, is_threaded=True))
    return source
