"""The search for cuts: estimates propose them, and their tuned pieces decide."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from aoe import graph_records
from aoe.bank import Prices
from aoe.graph_records import GraphSearch
from aoe.job.tasks import Tasks
from aoe.kernels.groups import Cut, Groups
from aoe.kernels.workload import digest
from aoe.knowledge_bank.record import Record
from aoe.tuners.estimates import Estimates
from aoe.tuners.subgraph import tune_cuts


def propose_cuts(groups: Groups, tasks: Tasks, estimates: Estimates, *, unequal: bool) -> list[Cut]:
    """The even cuts are proposed in any case, so that unequal ones can only add to them."""
    steps = len(groups.plan.steps)
    if not any(groups.can_gain(stop) for stop in range(1, steps + 1)):
        return []
    searches: list[GraphSearch] = ["cuts", "unequal cuts"] if unequal else ["cuts"]
    outputs = [groups.writer[tensor] for tensor in groups.plan.outputs.values()]
    key = digest([groups.structure(0, steps), outputs])
    cuts = []
    for search in searches:
        subject = graph_records.subject(search, key)
        record = tasks.search_graph(
            subject, partial(_search, subject, groups, estimates, search != "cuts")
        )
        cuts += graph_records.cuts_in(record, groups) if record else []
    return cuts


def _search(subject: dict[str, Any], groups: Groups, estimates: Estimates, unequal: bool) -> Record:
    cuts, us = tune_cuts(groups, estimates, unequal=unequal)
    uncut_us = sum(estimates(kernel.workload) for kernel in groups.plan.kernels)
    return graph_records.graph_record(subject, estimates.target, us, uncut_us, cuts=cuts)


def improvements(
    proposals: Iterable[tuple[Groups, Cut]], held: Mapping[str, Record], prices: Prices
) -> dict[str, Record]:
    """Records for the cuts that beat both their uncut kernels and the records that are held."""
    target, better = prices.target, dict[str, Record]()
    for groups, cut in proposals:
        cut_us, uncut_us = map(prices.total_us, (groups.kernels(cut), groups.uncut_kernels(cut)))
        if cut_us < uncut_us:
            record = graph_records.subgraph_record(groups, cut, target, cut_us, uncut_us)
            rival = better.get(record.key) or held.get(record.key)
            if rival is None or graph_records.rank(record, target) < graph_records.rank(
                rival, target
            ):
                better[record.key] = record
    return better
