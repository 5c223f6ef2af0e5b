"""Compiles a model. Each choice comes from the tune bank, or else is the target's default."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import NamedTuple
from weakref import WeakValueDictionary

from aoe.artifact.build import Build
from aoe.artifact.interface import Interface
from aoe.artifact.memory import open_lifetimes
from aoe.artifact.recipe import Recipe, recipe_of
from aoe.artifact.source import Source, self_contained
from aoe.compiler.bind_options import interface_of
from aoe.compiler.dumps import Dumps
from aoe.compiler.host_survey import with_host_costs
from aoe.compiler.host_warnings import warn_if_host_dominates
from aoe.compiler.hosted_variants import hosted_variants_of
from aoe.compiler.open_plans import (
    open_plan_of,
    symbols_of,
    with_tuned_points,
    without_unused_records,
)
from aoe.compiler.open_variants import running_variants_of
from aoe.compiler.pipeline import require_runnable, warn_of_host_steps
from aoe.compiler.shared_weights import packing_alike, with_spilled_weights
from aoe.compiler.variants import Variant, Variants, best_of, choices_of
from aoe.errors import InputError, blaming_option, option_error
from aoe.frontend.gears import blaming_gear, gears_of
from aoe.frontend.importer import ModelFile, ModelSource
from aoe.frontend.sources import read_source
from aoe.kernels.errors import ShapeError
from aoe.kernels.ir.elementwise import narrow
from aoe.kernels.ir.formats import Array
from aoe.kernels.ir.plan import Plan
from aoe.kernels.packager import OpenPlan
from aoe.kernels.runner import timing_label
from aoe.knowledge_bank.empty import EmptyBank
from aoe.knowledge_bank.record import Record
from aoe.knowledge_bank.store import Bank
from aoe.knowledge_bank.views import Excerpt
from aoe.options import TuningOption, target_of, warn_of_unused_options
from aoe.options.operator_names import Selection, listed
from aoe.options.targets import as_target_errors
from aoe.records.operators import CostTable, open_bank
from aoe.records.placements import Placement, costs_from
from aoe.runtime.model import CompiledModel
from aoe.runtime.samples import Sample, read_samples
from aoe.runtime.shape_plans import ShapePlannedModel
from aoe.support import environment
from aoe.support.process_log import without_warnings

_UNOPTIMISED_LEVEL = 2

_log = logging.getLogger("aoe")


@as_target_errors()
def compile_model(
    model: ModelSource,
    options: TuningOption,
    bank: Bank | None = None,
    graph_bank: Bank | None = None,
    *,
    measures: bool = True,
) -> CompiledModel:
    """Compile every gear of a model, by default with the user's bank.

    `graph_bank` is another bank to take the formats and cuts from. Unless it `measures`, the
    model's times are estimates, and no kernel runs.
    """
    target, recipe, gears = target_of(options), recipe_of(options), gears_of(options)
    file, builds, weights, dumps = (
        read_source(model, options),
        [],
        WeightPool(),
        Dumps.from_environment(),
    )
    warn_of_unused_options(options, target)
    if options.op_debug_level == _UNOPTIMISED_LEVEL:
        bank = graph_bank = EmptyBank()
    samples = read_samples(options, file)

    def for_library(interface: Interface, records: Sequence[Record]) -> Build:
        costs = costs_from(records, target)
        build = build_gear(
            file, recipe, interface, costs, weights, Dumps.off(), samples, may_host_for_speed=False
        )
        return _with_own_memory(build, everything=options.disable_reuse_memory)

    with open_bank() as own_bank:
        banks = Excerpt(bank or own_bank), Excerpt(graph_bank or bank or own_bank)
        costs = CostTable(banks[0], target, banks[1], measures=measures)
        for gear in gears:
            with blaming_gear(gear):
                interface = interface_of(file, recipe, gear, [each.shapes for each in samples])
                build = build_gear(file, recipe, interface, costs, weights, dumps, samples)
            if build.plan.is_hosted_for_speed:
                remake = partial(for_library, interface, _found_in(banks))
                build = replace(build, for_library=remake)
            builds.append(_with_own_memory(build, everything=options.disable_reuse_memory))
    if interface.open_sizes and not build.opened:
        source = Source(
            self_contained(file),
            records=_found_in(banks),
            uses_bank=options.op_debug_level != _UNOPTIMISED_LEVEL,
            reuses_memory=not options.disable_reuse_memory,
        )
        builds[-1] = replace(builds[-1], source=source)
    if linker := target.packager.linker:
        builds = list(with_spilled_weights(packing_alike(builds, linker)))
    compiled = model_of(builds)
    if not builds[-1].plan.is_hosted_for_speed:
        warn_if_host_dominates(compiled.host_us, compiled.latency_us, timing_label(compiled))
    warn_of_host_steps(builds[-1].plan, target)
    if shortage := compiled.memory_use().shortage(target):
        raise option_error(None, shortage, "E10042")
    _log.info("Compiled %s: %.1f us (%s).", file.name, compiled.latency_us, timing_label(compiled))
    return compiled


def _found_in(banks: Iterable[Excerpt]) -> tuple[Record, ...]:
    return tuple(record for bank in banks for record in bank.found.values())


def model_of(builds: Sequence[Build]) -> CompiledModel:
    """Return the model that runs the builds. With a source, it plans its other shapes from that."""
    if (source := (top := builds[-1]).source) is None:
        return CompiledModel(*builds)
    weights = WeightPool(top.weights.values())

    def plan(interface: Interface, bank: Bank) -> Build:
        costs = CostTable(Excerpt(bank, source.records), top.target)
        with without_warnings():
            build = build_gear(source.file, top.recipe, interface, costs, weights, Dumps.off())
            return _with_own_memory(build, everything=not source.reuses_memory)

    def plan_with_bank(interface: Interface) -> Build:
        with open_bank() as bank:
            return plan(interface, bank if source.uses_bank else EmptyBank())

    if not top.weights:  # It was read from a file, which has them only in the source.
        top = replace(plan(top.interface, EmptyBank()), source=source)
    return ShapePlannedModel(top, plan_with_bank)


@as_target_errors()
def build_gear(
    file: ModelFile,
    recipe: Recipe,
    interface: Interface,
    costs: CostTable,
    weights: WeightPool,
    dumps: Dumps,
    samples: Sequence[Sample] = (),
    *,
    may_host_for_speed: bool = True,
) -> Build:
    """Plan one gear, choose its schedules, and lay out its weights."""
    variants, interface = running_variants_of(file, recipe, interface, costs.target, dumps, samples)
    require_runnable(variants.plain.plan)
    placement = variants.placement(costs.graph_bank) if may_host_for_speed else Placement()
    hosted = hosted_variants_of(file, recipe, interface, costs.target, samples, placement)
    if hosted:
        _look_up_kernels(variants, interface, costs)
    variants = hosted or with_host_costs(variants, samples, interface)
    return build_of(variants, recipe, interface, costs, weights, dumps)


def _look_up_kernels(variants: Variants, interface: Interface, costs: CostTable) -> None:
    """Bring into the compile's excerpt what a library would need, since it has no host."""
    for groups in variants.uncut(costs.graph_bank):
        costs.has_all(with_tuned_points(groups.plan.kernels, groups.plan, interface))


class Chosen(NamedTuple):
    """The plan that a compile chooses for a gear."""

    variant: Variant
    opened: OpenPlan | None
    """Its buckets, if its shapes are open."""
    costs: CostTable
    """The costs of the schedules that it runs."""


def choose_plan(variants: Variants, interface: Interface, costs: CostTable) -> Chosen:
    best = best_of(variants.contenders(costs), costs)
    if (linker := costs.target.packager.linker) and symbols_of(best.plan):
        opened = open_plan_of(best.plan, interface, costs, linker)
        return Chosen(best, opened, without_unused_records(costs, opened))
    return Chosen(best, None, costs)


def build_of(
    variants: Variants,
    recipe: Recipe,
    interface: Interface,
    costs: CostTable,
    weights: WeightPool,
    dumps: Dumps,
) -> Build:
    """Choose among a gear's plans, choose its schedules, and lay out its weights."""
    target = costs.target
    best, opened, running_costs = choose_plan(variants, interface, costs)
    if shortage := best.memory_use(costs).shortage(target, best.plan):
        raise option_error(None, shortage, "E10042")
    plan, linker = best.plan, target.packager.linker
    choices = choices_of(best, running_costs)
    dumps.write("Build", plan)
    for key, kernel in plan.distinct_kernels.items():
        _log.debug("Node '%s' runs %s: %s.", kernel.name, key, choices[key].miss or "from the bank")
    with blaming_option("model", "E10042"):
        stored = {tensor: weights.shared(_stored_weight(plan, tensor)) for tensor in plan.constants}
    build = Build(plan, target, target.stamp, choices, stored, recipe, interface)
    build = replace(build, is_estimated=not costs.measures)
    if linker is None:
        return build
    if opened is None:
        return replace(build, library=linker.link(plan, build.schedules))
    return replace(build, running_plan=opened.plan, opened=opened, library=linker.link_open(opened))


class WeightPool:
    """Interns weights, so that gears share one array for equal ones. It keeps none alive."""

    def __init__(self, weights: Iterable[Array] = ()) -> None:
        self._known = WeakValueDictionary[object, Array]()
        for weight in weights:
            self.shared(weight)

    def shared(self, weight: Array) -> Array:
        """Return an equal array that is already in the pool, or else add and return this one."""
        data = weight.reshape(-1).view("uint8")
        # A sample tells nearly all weights apart, at no cost.
        sample = hashlib.sha256(data[:: max(data.size // 1021, 1)].tobytes()).digest()
        for number in count():
            other = self._known.setdefault((weight.dtype, weight.shape, sample, number), weight)
            if other is weight or (other.reshape(-1).view("uint8") == data).all():
                break
        return other


def _with_own_memory(build: Build, *, everything: bool) -> Build:
    """Keep out of memory reuse the results that `OP_NO_REUSE_MEM` names, or else everything."""
    plan, entries = build.running_plan, tuple(environment.nodes_with_own_memory())
    chosen = Selection(names=entries, types=entries)
    if unmatched := chosen.unmatched({origin for step in plan.steps for origin in step.origins}):
        _log.warning("No node matches %s, in OP_NO_REUSE_MEM.", listed(unmatched))
    steps = (step for step in plan.steps if everything or chosen.selects(step.origins))
    kept = {tensor for step in steps for tensor in step.outputs}
    kept.update(plan.inputs.values() if everything else ())
    plan = replace(plan, kept_to_the_end=tuple(sorted(kept)))
    if not (build.opened and (linker := build.target.packager.linker)):
        return replace(build, running_plan=plan)
    opened = replace(build.opened, plan=plan, lifetimes=open_lifetimes(plan))
    # An open library lays out its own arena.
    library = linker.link_open(opened) if kept else build.library
    return replace(build, running_plan=plan, opened=opened, library=library)


def _stored_weight(plan: Plan, tensor: int) -> Array:
    """Read a constant, and return it in the type and the format that its kernel takes."""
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
