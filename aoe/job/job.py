"""Tuning one model. Each stage adds alternatives to the bank, and none takes any away.

Operators come first, as they are what every other plan is judged against. Formats and cuts then
propose other kernels, which are tuned in turn, and the deeper search works on the plan that wins.
On a processor, runs of the whole model have the last word.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from aoe.artifact.build import Build
from aoe.artifact.recipe import recipe_of
from aoe.compiler.bind_options import interface_of
from aoe.compiler.dumps import Dumps
from aoe.compiler.host_survey import with_host_costs
from aoe.compiler.open_plans import with_tuned_points
from aoe.compiler.open_variants import running_variants_of
from aoe.compiler.pipeline import warn_of_host_steps
from aoe.compiler.variants import Variants, best_of, choices_of
from aoe.errors import option_error
from aoe.frontend.gears import blaming_gear, gears_of
from aoe.frontend.importer import ModelFile
from aoe.job.deeper_stage import search_deeper
from aoe.job.format_stage import search_formats
from aoe.job.in_place.bench import Bench
from aoe.job.in_place.comparison import with_placement, with_whole_times
from aoe.job.in_place.search import search_in_place
from aoe.job.report import TuningReport
from aoe.job.reporting import over_gears, report_on
from aoe.job.subgraph_stage import bank_subgraphs, search_cuts
from aoe.job.tasks import Tasks
from aoe.kernels.ir.plan import Kernel
from aoe.kernels.ir.primitives import Conv, MatMul
from aoe.kernels.quiet import is_busy
from aoe.kernels.runner import timing_label
from aoe.kernels.target import Target
from aoe.options import (
    TuningOption,
    changed,
    deeper_trials,
    has_several_models,
    tunes_operators,
    tunes_subgraphs,
    warn_of_unused_options,
)
from aoe.options.side_files.tune_ops import check_tune_ops, read_tune_ops
from aoe.options.targets import as_target_errors
from aoe.records.operators import CostTable
from aoe.runtime.samples import read_samples
from aoe.tuners.estimates import Estimates

if TYPE_CHECKING:
    from aoe.frontend.frameworks.profile.model import ProfileModel

_CLOSE_ENOUGH = 1.02
"""A plan within this factor of the fastest gets the deeper search too."""

_log = logging.getLogger("aoe")


class Job:
    """The tuning of one model.

    Making one reads the side files and lays out every gear, so it checks the options.
    """

    def __init__(self, file: ModelFile, options: TuningOption, target: Target) -> None:
        self._name, self._options, recipe = file.name, options, recipe_of(options)
        if target.runner.is_noisy and target.timing != "measured":
            raise option_error(
                "soc_version",
                f"Tuning for {target.name} measures, so it must run on the processor that it is "
                "for. Tune there, or only compile here.",
            )
        warn_of_unused_options(options, target)
        self._profile = _as_profile(file)
        if self._profile:
            self._profile.check_chip(target)
        self._ops = read_tune_ops(options.tune_ops_file) if options.tune_ops_file else None
        self.gears: dict[str | None, Variants] = {}
        self._benches: dict[str | None, Bench] = {}
        dumps, samples = Dumps.from_environment(), read_samples(options, file)
        for gear in gears_of(options):
            with blaming_gear(gear):
                interface = interface_of(file, recipe, gear, [each.shapes for each in samples])
                variants, interface = running_variants_of(
                    file, recipe, interface, target, dumps, samples
                )
                self.gears[gear.label] = with_host_costs(variants, samples, interface)
            self._benches[gear.label] = Bench(
                file, recipe, interface, samples, self.gears[gear.label]
            )
        self._interface, self._largest = interface, self._benches[gear.label]
        plans = [variants.plain.plan for variants in self.gears.values()]
        self._plan = plans[-1]
        warn_of_host_steps(plans[-1], target)
        if self._ops:
            kernels = (kernel for plan in plans for kernel in plan.kernels)
            check_tune_ops(
                self._ops, kernels, file.name, must_match=not has_several_models(options)
            )
        if options.runner is None and "runner_timeout" in changed(options):
            _log.warning("Without runner, runner_timeout changes nothing.")
        if options.seed and not (deeper_trials(options) or target.runner.is_noisy):
            _log.warning("Only the deeper search is random, so seed changes nothing.")

    @as_target_errors()
    def tune(self, tasks: Tasks) -> TuningReport:
        """Tune every gear, the largest first, since a time budget is best spent there."""
        estimates = Estimates(tasks.costs.target, tasks.is_out_of_time)
        began_noisy = _is_noisy(tasks.costs.target)
        reports = {
            label: self._tune_gear(self._benches[label], tasks, estimates)
            for label in reversed(self.gears)
        }
        tasks.index_records()
        report = self._merged({label: reports[label] for label in self.gears}, tasks)
        report = replace(report, is_noisy=report.is_noisy or began_noisy)
        _log.info("Tuned %s: %.1f us (%s).", self._name, report.tuned_us, timing_label(report))
        return report

    @as_target_errors()
    def report(self, tasks: Tasks) -> TuningReport:
        """Report on the model as it now compiles, with no search."""
        reports = {label: self._report_on(bench, tasks) for label, bench in self._benches.items()}
        return self._merged(reports, tasks)

    def _report_on(self, bench: Bench, tasks: Tasks) -> TuningReport:
        plain, (best, costs) = bench.variants.plain.plan, bench.as_compiled(tasks.costs)
        report = report_on(self._name, plain, best, costs, tasks.stats)
        if _runs_here(costs.target) and best.plan != plain:
            return with_placement(report, bench, costs)
        return report

    def _merged(self, reports: Mapping[str | None, TuningReport], tasks: Tasks) -> TuningReport:
        report = replace(over_gears(reports, tasks.stats), timed_shapes=self._interface.top_shapes)
        if _runs_here(target := tasks.costs.target):
            report = with_whole_times(report, self._largest, tasks)
            report = replace(report, is_noisy=_is_noisy(target))
        if self._profile is None:
            return report
        from aoe.job.profile_reporting import with_profile

        return with_profile(report, self._profile, self.gears[None].plain.plan, target)

    def tuned_plan(self, costs: CostTable) -> Build:
        """Return the largest gear as it now compiles, with no weights."""
        best, costs = self._largest.as_compiled(costs)
        return Build(best.plan, costs.target, costs.target.stamp, choices_of(best, costs), {})

    def _tune_gear(self, bench: Bench, tasks: Tasks, estimates: Estimates) -> TuningReport:
        options, costs, variants = self._options, tasks.costs, bench.variants
        plain = variants.plain.plan
        if options.time_budget:
            # The report needs these costs anyway, and they put the costliest operators first.
            costs.total_us(plain.kernels)

        if tunes_operators(options):
            tasks.search_operators(self._selected(plain.kernels), options.seed)
        elif not costs.target.lowering.cuts_groups:
            chains = list(filter(_is_a_subgraph, plain.kernels))
            tasks.search_operators(
                with_tuned_points(chains, self._plan, self._interface), options.seed
            )
        if tasks.on_device:
            tasks.on_device(self._selected(plain.kernels), tasks)
        if options.Fop_format:
            search_formats(variants.layouts, tasks, estimates)
        self._tune_alternatives(variants, tasks, estimates)
        if (trials := deeper_trials(options)) and tasks.stats.left:
            tasks.stats.left["deeper"] = "the deeper search"  # Its plan is not known yet.
        elif trials:
            kernels = self._selected(_could_still_win(variants, costs))
            search_deeper(kernels, variants.layouts.key, tasks, trials, options.seed)
        if _runs_here(costs.target) and tunes_operators(options) and self._ops is None:
            search_in_place(bench, tasks)

        contenders = variants.contenders(costs)
        best = best_of(contenders, costs)
        # Subgraph records come last, so that their costs are the same however the job got here.
        if tunes_subgraphs(options):
            bank_subgraphs(contenders, tasks)
        if shortage := best.memory_use(costs).shortage(costs.target, best.plan):
            _log.warning("%s cannot be compiled. %s", self._name, shortage)
        return self._report_on(bench, tasks)

    def _tune_alternatives(self, variants: Variants, tasks: Tasks, estimates: Estimates) -> None:
        """Tune the kernels of the other formats, and of each cut and what it would replace."""
        options, bank = self._options, tasks.costs.bank
        kernels: list[Kernel] = []
        for groups in variants.uncut(bank):
            if tunes_operators(options):
                kernels += groups.plan.kernels
            if tunes_subgraphs(options) and tasks.costs.target.lowering.cuts_groups:
                search_cuts(groups, tasks, estimates, unequal=options.Fnonhomo_split)
            for cut in variants.cuts(groups, bank):
                kernels += groups.kernels(cut) + groups.uncut_kernels(cut)
        tasks.search_operators(self._selected(kernels), options.seed)

    def _selected(self, kernels: Sequence[Kernel]) -> list[Kernel]:
        """Return the kernels that `tune_ops_file` selects. Any of its nodes selects a fused one."""
        chosen = [k for k in kernels if self._ops is None or self._ops.selects(k.origins)]
        return with_tuned_points(chosen, self._plan, self._interface)


def _as_profile(file: ModelFile) -> ProfileModel | None:
    """Return the model if it was rebuilt from a profile. A plain one imports no reader of those."""
    if type(file) is ModelFile:
        return None
    from aoe.frontend.frameworks.profile.model import ProfileModel

    return file if isinstance(file, ProfileModel) else None


def _runs_here(target: Target) -> bool:
    """Return whether a compiled model is machine code for this machine."""
    return target.packager.linker is not None and target.timing == "measured"


def _is_noisy(target: Target) -> bool:
    return _runs_here(target) and is_busy(target.hardware.cores)


def _is_a_subgraph(kernel: Kernel) -> bool:
    """Return whether it fuses several matmuls or convolutions.

    On a target that cuts no groups, such a kernel is the group, and its strips are among its knobs.
    """
    return sum(isinstance(step.primitive, Conv | MatMul) for step in kernel.workload.steps) > 1


def _could_still_win(variants: Variants, costs: CostTable) -> list[Kernel]:
    """Return the kernels of the plans that are close enough to win after more tuning."""
    plans = [variant.plan.kernels for variant in variants.contenders(costs)]
    limit_us = costs.total_us(plans[0]) * _CLOSE_ENOUGH
    return [kernel for plan in plans if costs.total_us(plan) <= limit_us for kernel in plan]
