"""The graph record of a model that was measured whole: its layout, and the host's part."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal

from aoe.kernels.target import Target
from aoe.knowledge_bank.empty import EmptyBank
from aoe.knowledge_bank.record import Record
from aoe.knowledge_bank.store import Bank
from aoe.knowledge_bank.views import Overlay
from aoe.records import graphs
from aoe.records.operators import CostTable

WHOLE_MODEL = "*"


@dataclass(frozen=True, slots=True)
class Placement:
    """The choices that only runs of the whole model can make. By default there are none."""

    layout: Literal["default", "searched"] | None = None
    """The formats that ran faster, if a search has proposed others than the default."""
    on_host: tuple[str, ...] = ()
    """The operator types that the host runs faster, or `WHOLE_MODEL`."""
    host_us: float = 0
    """ONNX Runtime's time, if it runs the whole model."""


def problem_of(graph_key: str) -> dict[str, Any]:
    return graphs.search_problem("placement", graph_key)


def find(bank: Bank, target: Target, graph_key: str) -> Record | None:
    """Return a graph's record, unless it was measured against other code than today's."""
    record = graphs.find(bank, target, problem_of(graph_key))
    return record if record and record.stamp == target.stamp else None


def placement_in(record: Record | None) -> Placement:
    if record is None or (result := graphs.result_of(record)) is None:
        return Placement()
    return Placement(result.layout, tuple(result.on_host), result.host_us)


def record_of(
    graph_key: str, target: Target, placement: Placement, cost_us: float, default_us: float
) -> Record:
    """Return the record of a model that took `cost_us` so, and `default_us` with no placement."""
    problem, result = problem_of(graph_key), asdict(placement)
    record = graphs.graph_record(problem, target, cost_us, default_us, **result)
    return record.model_copy(update={"found_by": graphs.MEASURED_IN_PLACE})


def costs_from(records: Iterable[Record], target: Target, bank: Bank | None = None) -> CostTable:
    """Return a table that measures nothing, of these records and then of any bank's.

    Later records replace earlier ones.
    """
    return CostTable(Overlay(bank or EmptyBank(), records), target, measures=False)
