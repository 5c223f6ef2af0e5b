"""Runs the passes from a model to the plans that it can have, for tuning and compiling alike."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from aoe.artifact.interface import Interface
from aoe.artifact.recipe import Recipe
from aoe.compiler.bind_options import check_against_graph
from aoe.compiler.dumps import Dumps
from aoe.compiler.variants import Variants
from aoe.errors import blaming_option, option_error
from aoe.frontend.host.reasons import without_names
from aoe.frontend.host.regions import join_programs
from aoe.frontend.importer import ModelFile
from aoe.frontend.importer.islands import absorb_islands
from aoe.frontend.importer.translation import Imported, outline_of
from aoe.kernels.errors import EmptySpaceError
from aoe.kernels.ir.formats import Shape
from aoe.kernels.ir.graph import FASTER_ON_HOST, Graph, HostNode
from aoe.kernels.ir.plan import Plan
from aoe.kernels.ir.sizing import Sizing
from aoe.kernels.target import Target
from aoe.options.precision import BFLOAT16_MODES, Level
from aoe.passes.affine import fold_affine_maps
from aoe.passes.caches import CacheLayouts
from aoe.passes.dtypes import Dtypes, ModelDtypes
from aoe.passes.fusion import fuse
from aoe.passes.host_regions import merge_host_regions
from aoe.passes.int8 import compute_on_integers
from aoe.passes.layout import Layouts
from aoe.passes.precision import approximate, half_type_of, levels_of
from aoe.passes.simplify import merge_moves, merge_repeats
from aoe.rewrites import names
from aoe.rewrites.rewritten_import import import_with_rules

logger = logging.getLogger("aoe")

_MAX_WARNED_GROUPS = 6
_PASSES = (
    (merge_moves, names.MOVE_MERGING),
    (merge_repeats, names.REPEAT_MERGING),
    (fold_affine_maps, names.AFFINE_FOLDING),
)


def variants_of(
    file: ModelFile,
    recipe: Recipe,
    interface: Interface,
    target: Target,
    dumps: Dumps | None = None,
) -> Variants:
    """Import, rewrite and fuse one gear of a model, and return its plans. No weight is read.

    They are for the top of each range.
    """
    source = import_for(file, recipe, interface.source_shapes, target)
    return variants_from(source, file, recipe, interface, target, dumps or Dumps.off())


def import_for(
    file: ModelFile,
    recipe: Recipe,
    shapes: Mapping[str, Shape],
    target: Target,
    late_nominals: Mapping[str, int] | None = None,
) -> Imported:
    """Import a model for these input shapes, which may have open sizes, and apply the rules."""
    file = replace(file, dtypes=target.lowering.dtypes)
    with blaming_option("model", "E10041"):
        return import_with_rules(file, outline_of(file), shapes, recipe.switches, late_nominals)


def variants_from(
    source: Imported,
    file: ModelFile,
    recipe: Recipe,
    interface: Interface,
    target: Target,
    dumps: Dumps,
) -> Variants:
    """Fuse an imported model, and return its plans."""
    check_against_graph(source.graph, recipe, interface)
    # A processor is its own host, so either may run a node.
    graph = interface.wrap(source.graph if target.hardware.link else absorb_islands(source))
    dumps.write("Imported", graph)
    layouts = fuse_graph(graph, target, recipe.keeping(file.exact_nodes), dumps, source.sizing)
    if file.caches and target.hardware.link:
        layouts = CacheLayouts(layouts, file.caches)
    variants = Variants(layouts, allows_cuts=recipe.allows_cuts and target.lowering.cuts_groups)
    plan = variants.plain.plan
    dumps.write("Fused", plan)
    _require_fit(plan, target)
    gear = f", gear {interface.gear}" if interface.gear else ""
    logger.info("%s%s has %d kernel(s) on %s.", file.name, gear, len(plan.kernels), target.name)
    return variants


def fuse_graph(
    graph: Graph,
    target: Target,
    recipe: Recipe | None = None,
    dumps: Dumps | None = None,
    sizing: Sizing | None = None,
) -> Layouts:
    """Simplify a graph of primitives, choose its element types, and group it into kernels."""
    recipe, dumps = recipe or Recipe(), dumps or Dumps.off()
    graph = compute_on_integers(graph)
    for run_pass, switch_names in _PASSES:
        if recipe.switches.allows_rule(*switch_names):
            graph = run_pass(graph)
    dumps.write("Simplified", graph)
    levels = levels_of(graph, recipe.precision)
    half = half_type_of(graph, recipe.precision)
    graph = approximate(graph, recipe.precision)
    lowering = target.lowering
    never_rounds = lowering.keeps_model_types and recipe.precision.mode not in BFLOAT16_MODES
    graph = lowering.prepare(
        graph, lambda node: never_rounds or levels[node.origins] == Level.EXACT
    )
    graph = merge_host_regions(graph, join_programs)
    dumps.write("Prepared", graph)
    dtypes = ModelDtypes(graph) if lowering.keeps_model_types else Dtypes(graph, levels, half)
    stages = fuse(graph, target, dtypes, recipe.switches)
    return Layouts(
        graph,
        stages,
        target,
        lowering.small_channel_format if recipe.small_channel else None,
        sizing,
    )


def _require_fit(plan: Plan, target: Target) -> None:
    """Raise an error that names the first kernel which has no legal schedule on `target`."""
    for kernel in plan.distinct_kernels.values():
        try:
            target.space(kernel.workload).default()
        except EmptySpaceError as error:
            message = f"Node '{kernel.name}' ({kernel.type}) does not fit {target.name}: {error}"
            raise option_error("soc_version", message, "E20001") from None


def require_runnable(plan: Plan) -> None:
    """Raise an error that lists the operators which not even the host can run, if any."""
    if missing := [node for node in plan.host_nodes if not node.runnable]:
        if any(node.domain == "caffe" for node in missing):
            fix = "Name a known layer for each in op_name_map, or end before it with out_nodes."
        else:
            fix = (
                "Write each one with aoe.dsl, in a folder that ASCEND_CUSTOM_OPP_PATH names; or "
                "supply it as an ONNX function in the model; or export it as standard operators."
            )
        listed = "\n".join(map(_described, _grouped(missing)))
        message = f"{len(missing)} operator(s) have no implementation:\n{listed}\n{fix}"
        raise option_error("model", message, "E19010")


def warn_of_host_steps(plan: Plan, target: Target) -> None:
    """Warn of the nodes that are left to the host, in a few lines however many they are."""
    nodes = [node for node in plan.host_nodes if node.reason != FASTER_ON_HOST]
    if not nodes:
        return
    groups = _grouped(nodes)
    lines = list(map(_described, groups[:_MAX_WARNED_GROUPS]))
    if rest := [node.origin.type for group in groups[_MAX_WARNED_GROUPS:] for node in group]:
        lines.append(
            f"  and {len(rest)} more, of {len(set(rest))} type(s). `aoe inspect` has the rest."
        )
    logger.warning(
        "%d operator(s) are left to the host, and are not tuned:\n%s",
        len(nodes),
        "\n".join(lines),
    )


def _grouped(nodes: Iterable[HostNode]) -> list[list[HostNode]]:
    """Group nodes by type and reason, with the rarest reasons first.

    A reason that many types share is mostly a consequence, such as an input of open shape.
    """
    groups = defaultdict(list)
    for node in nodes:
        groups[without_names(node.reason), node.origin.type, node.domain].append(node)
    type_counts = Counter(reason for reason, _, _ in groups)
    return [groups[key] for key in sorted(groups, key=lambda key: type_counts[key[0]])]


def _described(group: Sequence[HostNode]) -> str:
    first = group[0]
    others = f" and {len(group) - 1} more" if len(group) > 1 else ""
    return (
        f"  node '{first.origin.name}'{others}, type {first.origin.type}, "
        f"domain {first.domain or 'ai.onnx'}: {first.reason}"
    )
