"""The plans that the bank allows for a model, and the fastest of them.

Choices are made in one order: formats, places, cuts, tilings. Every alternative is priced with the
tilings that it would run, so a record can never make a model slower.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from aoe import graph_records
from aoe.bank import Prices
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
        self.plain = self._uncut(None)
        """With the default formats."""

    def _uncut(self, formats: Sequence[FormatChoice] | None) -> Groups:
        cache_bytes = self._target.cache_bytes
        return Groups(assign_places(self.layouts.plan(formats), cache_bytes), cache_bytes)

    def uncut(self, bank: Bank) -> list[Groups]:
        """The plain plan, and the one with the bank's formats if that is another."""
        target, layouts = self._target, self.layouts
        key = digest(graph_records.subject("formats", layouts.key))
        record = bank.find("graph", target.name, target.structure, [key]).get(key)
        formats = record and graph_records.formats_in(
            record, list(map(layouts.choices, layouts.groups))
        )
        formatted = self._uncut(formats) if formats else self.plain
        return [self.plain] if formatted.plan == self.plain.plan else [self.plain, formatted]

    def subgraph_records(self, bank: Bank) -> dict[str, Record]:
        return bank.find("subgraph", self._target.name, self._target.structure)

    def best(self, prices: Prices, subgraphs: Iterable[Record] | None = None) -> Variant:
        """`subgraphs` stand in for the bank's subgraph records."""
        records = list(
            self.subgraph_records(prices.bank).values() if subgraphs is None else subgraphs
        )
        variants = [
            Variant(
                groups, _best_cuts(groups, graph_records.matching_cuts(records, groups), prices)
            )
            for groups in self.uncut(prices.bank)
        ]
        return min(variants, key=lambda variant: prices.total_us(variant.plan.kernels))


def _best_cuts(groups: Groups, cuts: Iterable[Cut], prices: Prices) -> tuple[Cut, ...]:
    """Those that save the most without overlapping."""
    ending_at = defaultdict(list)
    for cut in sorted(cuts):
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
