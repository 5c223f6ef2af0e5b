"""The plans that the bank allows for a model, and the fastest of them.

Choices are made in one order: formats, places, cuts, tilings. Every alternative is costed with the
tilings that it would run, so a record can never make a model slower.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from aoe.artifact.build import KernelChoice
from aoe.artifact.memory import MemoryUse, memory_use
from aoe.kernels.ir.groups import Cut, Groups, traced_back
from aoe.kernels.ir.plan import Plan
from aoe.kernels.lowering import FormatChoice
from aoe.kernels.space import Schedule
from aoe.knowledge_bank.record import Record
from aoe.knowledge_bank.store import Bank
from aoe.passes.growing_caches import with_growing_caches
from aoe.passes.layout import Layouts
from aoe.passes.places import assign_places
from aoe.records import graphs, placements
from aoe.records.graphs import CUT_SEARCHES, GraphSearch
from aoe.records.operators import CostTable
from aoe.records.placements import Placement, placement_in


@dataclass(frozen=True)
class Variant:
    """One plan of a model: a choice of formats, and the cuts that are applied to it."""

    uncut: Groups
    cuts: Sequence[Cut]

    @cached_property
    def plan(self) -> Plan:
        return self.uncut.cut_plan(self.cuts)

    def schedules(self, costs: CostTable) -> dict[str, Schedule]:
        """Return each kernel's schedule by workload key: the bank's, or else the default."""
        workloads = {key: kernel.workload for key, kernel in self.plan.distinct_kernels.items()}
        choices = costs.choices(workloads.values()).items()
        return {
            key: c.schedule or costs.target.space(workloads[key]).default() for key, c in choices
        }

    def memory_use(self, costs: CostTable) -> MemoryUse:
        return memory_use(self.plan, costs.target, self.schedules(costs))


class Variants:
    """The alternative plans of one gear, as the bank's graph and subgraph records give them."""

    def __init__(self, layouts: Layouts, *, allows_cuts: bool = True) -> None:
        self.layouts, self._target, self._allows_cuts = layouts, layouts.target, allows_cuts
        self._uncut = cache(self._lay_out)
        self.plain = self._uncut(None)
        """The plan with the default formats and no cuts."""

    def laid_out_again(self) -> Variants:
        """Return the plans anew, after a change to the graph's host programs."""
        return Variants(self.layouts, allows_cuts=self._allows_cuts)

    def _lay_out(self, formats: Sequence[FormatChoice] | None) -> Groups:
        cache_bytes = self._target.hardware.cache_bytes
        plan = with_growing_caches(self.layouts.plan(formats))
        return Groups(assign_places(plan, cache_bytes), cache_bytes)

    def uncut(self, bank: Bank) -> list[Groups]:
        """Return the plan with default formats, and the one with the bank's if that differs."""
        layouts, record = self.layouts, self._record(bank, "formats", self.layouts.key)
        formats = record and graphs.formats_in(record, list(map(layouts.choices, layouts.groups)))
        formatted = self._uncut(tuple(formats)) if formats else self.plain
        return [self.plain] if formatted.plan == self.plain.plan else [self.plain, formatted]

    def cuts(self, groups: Groups, bank: Bank) -> list[Cut]:
        """Return every cut that the bank suggests for this plan."""
        return self._own_cuts(groups, bank, CUT_SEARCHES) or self._others_cuts(groups, bank)

    def contenders(self, costs: CostTable) -> list[Variant]:
        """Return the best plan for each set of tuning switches, fastest first."""
        variants = []
        for groups in self._in_the_faster_layout(costs.graph_bank):
            suggestions = [[], self._others_cuts(groups, costs.graph_bank)]
            for searches in (CUT_SEARCHES[:1], CUT_SEARCHES):
                # A search that was interrupted has not yet shown its cuts to be worth costing.
                own = self._own_cuts(groups, costs.graph_bank, searches)
                suggestions.append([cut for cut in own if costs.has_all(groups.kernels(cut))])
            chosen = dict.fromkeys(_best_cuts(groups, cuts, costs) for cuts in suggestions)
            variants += [Variant(groups, cuts) for cuts in chosen]
        return sorted(variants, key=lambda variant: costs.total_us(variant.plan.kernels))

    def placement(self, bank: Bank) -> Placement:
        """Return what a tune has chosen by running the whole model."""
        if self._target.packager.linker is None:
            return Placement()
        return placement_in(placements.find(bank, self._target, self.layouts.key))

    def _in_the_faster_layout(self, bank: Bank) -> list[Groups]:
        """Return the uncut plans, or only one if they were measured against each other."""
        both = self.uncut(bank)
        layout = self.placement(bank).layout if len(both) > 1 else None
        return {"default": both[:1], "searched": both[1:], None: both}[layout]

    def _own_cuts(self, groups: Groups, bank: Bank, searches: Sequence[GraphSearch]) -> list[Cut]:
        """Return the cuts that searches of this very plan found."""
        searches = searches if self._allows_cuts else ()
        records = filter(None, (self._record(bank, search, groups.key) for search in searches))
        return sorted({cut for record in records for cut in graphs.cuts_in(record, groups)})

    def _others_cuts(self, groups: Groups, bank: Bank) -> list[Cut]:
        """Return the cuts of matching subgraph records, unless this plan was searched itself."""
        if not self._allows_cuts or self._record(bank, "cuts", groups.key):
            return []
        return sorted(graphs.suggested_cuts(bank, self._target, groups))

    def _record(self, bank: Bank, search: GraphSearch, graph_key: str) -> Record | None:
        return graphs.find(bank, self._target, graphs.search_problem(search, graph_key))


def best_of(contenders: Sequence[Variant], costs: CostTable) -> Variant:
    """Return the fastest plan that fits the target's memory, or the fastest if none fits."""
    fitting = (v for v in contenders if not v.memory_use(costs).shortage(costs.target))
    return next(fitting, contenders[0])


def choices_of(variant: Variant, costs: CostTable) -> dict[str, KernelChoice]:
    """Return the schedule and the time of each of a variant's kernels, by workload key."""
    schedules, banked = variant.schedules(costs), costs.known
    return {k: KernelChoice(s, banked[k].cost_us, banked[k].miss) for k, s in schedules.items()}


def _best_cuts(groups: Groups, cuts: Iterable[Cut], costs: CostTable) -> tuple[Cut, ...]:
    """Return the cuts that save the most time without overlapping, by dynamic programming."""
    ending_at = defaultdict(list)
    for cut in cuts:
        ending_at[cut.stop].append(cut)
    best, last_cut = [0.0], dict[int, Cut]()
    for stop in range(1, len(groups.plan.steps) + 1):
        best.append(best[-1])
        for cut in ending_at[stop]:
            gain = costs.total_us(groups.uncut_kernels(cut)) - costs.total_us(groups.kernels(cut))
            if best[cut.start] + gain > best[stop]:
                best[stop], last_cut[stop] = best[cut.start] + gain, cut
    return tuple(traced_back(last_cut, len(groups.plan.steps)))
