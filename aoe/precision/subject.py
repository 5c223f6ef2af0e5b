"""Answers a search's questions about a real model, by planning it, running it and analysing it.

It takes the default schedules, so that the answers do not depend on what the bank holds.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from math import fsum, inf
from statistics import median

from aoe.artifact.build import Build
from aoe.artifact.latency import plan_latency
from aoe.compiler.driver import WeightPool, build_of
from aoe.compiler.dumps import Dumps
from aoe.compiler.pipeline import import_for, variants_from
from aoe.compiler.variants import Variants
from aoe.errors import InputError
from aoe.frontend.importer import ModelFile
from aoe.kernels.ir.plan import Plan
from aoe.knowledge_bank.empty import EmptyBank
from aoe.options.precision import Level
from aoe.options.side_files.precision import can_be_listed
from aoe.passes.precision import ADDED_TYPES, Origins, levels_of, widened_by_keeping
from aoe.precision.analysis import Analysis
from aoe.precision.checker import Case, Checker, Outcome, errors_of, largest_of
from aoe.precision.forecast import Forecast, Kept
from aoe.precision.gradients import random_signs
from aoe.precision.roundings import Culprits, Reading, roundings_in
from aoe.records.operators import CostTable

_LEAST_EXTRA_SHARE = 0.05
"""A node that seems to cost nothing is priced at this share of the median node's time."""
_LEAST_NOISE_SHARE = 1e-9
"""A rounding that seems harmless may lie behind what the analysis cannot see through."""


class ModelSubject:
    """A model and its samples. `accepts` may reject a build whatever its outputs are."""

    def __init__(
        self, file: ModelFile, checker: Checker, accepts: Callable[[Build], bool] | None = None
    ) -> None:
        self._file, self._checker = file, checker
        self._accepts, self._cases = accepts, list(checker.cases)
        self._gears = {case.gear.interface.gear: case.gear for case in self._cases}
        self._recipe = self._cases[0].gear.recipe.keeping(file.exact_nodes)
        self._costs = CostTable(EmptyBank(), self._cases[0].gear.target)
        # What is kept has no bearing on the import, so all the sets of a gear share one.
        self._sources = {
            label: import_for(file, gear.recipe, gear.interface.source_shapes, gear.target)
            for label, gear in self._gears.items()
        }
        self._variants = lru_cache(2 * len(self._gears))(self._planned)
        self._plain = {label: self._variants(label, frozenset()) for label in self._gears}
        self._outcomes = defaultdict[Kept, dict[Case, Outcome]](dict)
        self._analysis: tuple[Case, Analysis] | None = None
        self.time_us, self.is_accepted = cache(self._time_us), cache(self._is_accepted)

    def names_of(self, kept: Kept) -> tuple[str, ...]:
        """Return the names of the nodes, in running order. A rewritten node has several."""
        nodes = (node for node in self._widens if node in kept)
        return tuple(dict.fromkeys(name for node in nodes for name in _listable_names(node)))

    def may_overflow(self) -> bool:
        return bool(self._overflows)

    def spread(self) -> float:
        return self._checker.spread

    def forecast(self, failed: Kept | None = None) -> Forecast:
        forecast = self._without_noise
        if failed is None or not self._outcomes[failed]:
            return forecast
        outcome, probes = max(self._outcomes[failed].values(), key=lambda each: each.error), {}
        for name, errors in errors_of(outcome).items():
            expected = outcome.case.expected[name]
            scale = largest_of(expected) if expected.dtype.kind == "f" else 1
            probes[name] = random_signs(errors.shape) * errors / scale
        noise = self._analysis_of(outcome.case).noise(probes)
        least = (fsum(noise.values()) or 1) * _LEAST_NOISE_SHARE / max(len(noise), 1)
        return replace(forecast, noise={each: max(noise[each], least) for each in noise})

    def error(self, kept: Kept, goal: float) -> float:
        """Return the worst error. It stops at a sample that fails, and next time starts with it."""
        outcomes, builds = self._outcomes[kept], cache(partial(self._build, kept))
        for case in list(self._cases):
            if case not in outcomes:
                if (build := builds(case.gear.interface.gear)) is None:
                    return inf
                outcomes[case] = self._checker.outcome(build, case)
            if outcomes[case].error > goal:
                self._cases.insert(0, self._cases.pop(self._cases.index(case)))
                break
        error = max(outcome.error for outcome in outcomes.values())
        return error if error == inf or self.is_accepted(kept) else inf

    def _is_accepted(self, kept: Kept) -> bool:
        if (accepts := self._accepts) is None:
            return True
        builds = (self._build(kept, gear) for gear in self._plain)
        return all(build is not None and accepts(build) for build in builds)

    def _time_us(self, kept: Kept) -> float:
        try:
            return fsum(map(self._latency_us, self._plans(kept)))
        except InputError:
            return inf

    def _latency_us(self, plan: Plan) -> float:
        choices = self._costs.choices(kernel.workload for kernel in plan.kernels)
        kernel_us = {key: choice.cost_us for key, choice in choices.items()}
        time = plan_latency(plan, self._costs.target, kernel_us)
        return time.total_us - time.host_us  # The host's part is the same whatever is kept.

    def _planned(self, label: str | None, kept: Kept) -> Variants:
        gear = self._gears[label]
        recipe = gear.recipe.keeping(self.names_of(kept) if kept else ())
        source, dumps = self._sources[label], Dumps.off()
        return variants_from(source, self._file, recipe, gear.interface, gear.target, dumps)

    def _plans(self, kept: Kept) -> list[Plan]:
        return [self._variants(label, kept).plain.plan for label in self._gears]

    def _build(self, kept: Kept, label: str | None) -> Build | None:
        """Return a gear's build, or None if keeping these nodes makes it too large for the chip."""
        gear, weights = self._gears[label], WeightPool()
        recipe = gear.recipe.keeping(self.names_of(kept))
        try:
            variants = self._variants(label, kept)
            return build_of(variants, recipe, gear.interface, self._costs, weights, Dumps.off())
        except InputError:
            if not kept:
                raise
            return None

    @cached_property
    def _levels(self) -> dict[Origins, Level]:
        precision = self._recipe.precision
        graphs = (plain.layouts.graph for plain in self._plain.values())
        return {node: level for g in graphs for node, level in levels_of(g, precision).items()}

    @cached_property
    def _roundings(self) -> dict[str | None, dict[Reading, Culprits]]:
        return {
            gear: roundings_in(plain.layouts, self._levels) for gear, plain in self._plain.items()
        }

    @cached_property
    def _widens(self) -> dict[Origins, set[Origins]]:
        """The nodes that are worth keeping, each with those that round now and then would not."""
        rounding = set[Origins]().union(
            *(culprits for each in self._roundings.values() for culprits in each.values())
        )
        custom = self._recipe.precision.custom
        rounding -= {node for node in rounding if any(rule.nodes.selects(node) for rule in custom)}
        widens = defaultdict[Origins, set[Origins]](set)
        for plain in self._plain.values():
            for node, widened in widened_by_keeping(plain.layouts.graph).items():
                widens[node] |= widened & rounding
        return {node: each for node, each in widens.items() if each and _listable_names(node)}

    @cached_property
    def _without_noise(self) -> Forecast:
        return Forecast(self._widens, self._extra_us(), self._overflows)

    @cached_property
    def _overflows(self) -> set[Culprits]:
        analyses = map(self._analysis_of, self._cases[::-1]) if self._widens else ()
        return set[Culprits]().union(*map(Analysis.overflows, analyses))

    def _extra_us(self) -> dict[Origins, float]:
        """Price each node by comparing the plan as it is with the plan that keeps every node."""
        before = self._times_by_node(frozenset())
        try:
            after = self._times_by_node(frozenset(self._widens))
        except InputError:
            after = {node: 2 * us for node, us in before.items()}
        least = _LEAST_EXTRA_SHARE * median(before.values() or [1])
        return {n: max(after.get(n, 0) - before.get(n, 0), least) for n in self._levels}

    def _times_by_node(self, kept: Kept) -> dict[Origins, float]:
        """Share each kernel's time among its nodes. A matmul's or convolution's is all its own."""
        node_of = {origin: node for node in self._levels for origin in node}
        times = defaultdict[Origins, float](float)
        for plan in self._plans(kept):
            for kernel in plan.kernels:
                origins = kernel.origins[:1] if kernel.workload.multiply_adds else kernel.origins
                nodes = {node_of[origin] for origin in origins if origin in node_of}
                for node in nodes:
                    times[node] += self._costs.total_us([kernel]) / len(nodes)
        return times

    def _analysis_of(self, case: Case) -> Analysis:
        """Return a case's analysis. Only the last is kept, as each holds a whole inference."""
        if self._analysis is None or self._analysis[0] is not case:
            gear, self._analysis = case.gear.interface.gear, None
            layouts, roundings = self._plain[gear].layouts, self._roundings[gear]
            self._analysis = case, Analysis(layouts, roundings, case.inputs, case.draws)
        return self._analysis[1]


def _listable_names(node: Origins) -> list[str]:
    return [each.name for each in node if each.type not in ADDED_TYPES and can_be_listed(each.name)]
