"""The plans that the bank allows for a model, and the fastest of them.

Choices are made in one order: formats, places, cuts, tilings. Every alternative is priced with the
tilings that it would run, so a record can never make a model slower.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from aoe import graph_records
from aoe.bank import Prices
from aoe.graph_records import GraphSearch
from aoe.kernels.groups import Cut, Groups
from aoe.kernels.plan import Plan
from aoe.kernels.target import FormatChoice
from aoe.kernels.workload import digest
from aoe.knowledge_bank.record import Record
from aoe.knowledge_bank.store import Bank
from aoe.passes.layout import Layouts
from aoe.passes.places import assign_places


@dataclass(frozen=True)
class Variant:
    uncut: Groups
    cuts: Sequence[Cut]

    @cached_property
    def plan(self) -> Plan:
        return self.uncut.cut_plan(self.cuts)


class Variants:
    def __init__(self, layouts: Layouts) -> None:
        self.layouts, self._target = layouts, layouts.target
        self._uncut = cache(self._lay_out)
        self.plain = self._uncut(None)
        """With the default formats."""

    def _lay_out(self, formats: Sequence[FormatChoice] | None) -> Groups:
        cache_bytes = self._target.cache_bytes
        return Groups(assign_places(self.layouts.plan(formats), cache_bytes), cache_bytes)

    def uncut(self, bank: Bank) -> list[Groups]:
        """The plain plan, and the one with the bank's formats if that is another."""
        layouts, record = self.layouts, self._record(bank, "formats", self.layouts.key)
        formats = record and graph_records.formats_in(
            record, list(map(layouts.choices, layouts.groups))
        )
        formatted = self._uncut(tuple(formats)) if formats else self.plain
        return [self.plain] if formatted.plan == self.plain.plan else [self.plain, formatted]

    def cuts(self, groups: Groups, bank: Bank) -> tuple[list[Cut], bool]:
        """The cuts that the bank suggests, and whether they come from a search of this plan."""
        searches: tuple[GraphSearch, ...] = ("cuts", "unequal cuts")
        own = [record for s in searches if (record := self._record(bank, s, groups.key))]
        if own:
            return sorted(
                {c for record in own for c in graph_records.cuts_in(record, groups)}
            ), True
        others = bank.find("subgraph", self._target.name, self._target.structure).values()
        return sorted({c for r in others for c in graph_records.matching_cuts(r, groups)}), False

    def best(self, prices: Prices) -> Variant:
        variants = []
        for groups in self.uncut(prices.bank):
            cuts, are_own = self.cuts(groups, prices.bank)
            # A search that was interrupted has not yet shown its cuts to be worth a price.
            ready = (cut for cut in cuts if not are_own or prices.has_all(groups.kernels(cut)))
            variants.append(Variant(groups, _best_cuts(groups, ready, prices)))
        return min(variants, key=lambda variant: prices.total_us(variant.plan.kernels))

    def _record(self, bank: Bank, search: GraphSearch, graph_key: str) -> Record | None:
        key = digest(graph_records.subject(search, graph_key))
        return bank.find("graph", self._target.name, self._target.structure, [key]).get(key)


def _best_cuts(groups: Groups, cuts: Iterable[Cut], prices: Prices) -> tuple[Cut, ...]:
    """Those that save the most without overlapping."""
    ending_at = defaultdict(list)
    for cut in cuts:
        ending_at[cut.stop].append(cut)
    best: list[tuple[float, tuple[Cut, ...]]] = [(0.0, ())]
    for stop in range(1, len(groups.plan.steps) + 1):
        best.append(best[-1])
        for cut in ending_at[stop]:
            saved, chosen = best[cut.start]
            saved += prices.total_us(groups.uncut_kernels(cut)) - prices.total_us(
                groups.kernels(cut)
            )
            if saved > best[stop][0]:
                best[stop] = saved, (*chosen, cut)
    return best[-1][1]
