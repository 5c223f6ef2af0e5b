"""The search for cuts: estimates propose them, and their tuned pieces decide."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from aoe import graph_records
from aoe.graph_records import CUT_SEARCHES
from aoe.job.tasks import Tasks
from aoe.kernels.groups import Groups
from aoe.knowledge_bank.record import Record
from aoe.tuners.estimates import Estimates
from aoe.tuners.subgraph import tune_cuts
from aoe.variants import Variant


def search_cuts(groups: Groups, tasks: Tasks, estimates: Estimates, *, unequal: bool) -> None:
    """Even cuts are searched in any case, so that unequal ones can only add to them."""
    if any(groups.can_gain(stop + 1) for stop in range(len(groups.plan.steps))):
        for search in CUT_SEARCHES if unequal else CUT_SEARCHES[:1]:
            subject = graph_records.subject(search, groups.key)
            tasks.search_graph(
                subject, partial(_search, subject, groups, estimates, search != "cuts")
            )


def _search(subject: dict[str, Any], groups: Groups, estimates: Estimates, unequal: bool) -> Record:
    cuts, us = tune_cuts(groups, estimates, unequal=unequal)
    uncut_us = sum(estimates(kernel.workload) for kernel in groups.plan.kernels)
    return graph_records.graph_record(subject, estimates.target, us, uncut_us, cuts=cuts)


def bank_subgraphs(variants: Iterable[Variant], tasks: Tasks) -> None:
    """Offer the winning groups to other models, which will have the default formats at first."""
    prices, records = tasks.prices, []
    for groups, cut in dict.fromkeys((v.uncut, cut) for v in variants for cut in v.cuts):
        cut_us, uncut_us = map(prices.total_us, (groups.kernels(cut), groups.uncut_kernels(cut)))
        records.append(graph_records.subgraph_record(groups, cut, prices.target, cut_us, uncut_us))
    tasks.bank_graph_records(sorted(records, key=lambda r: graph_records.rank(r, prices.target)))
