"""The records that cover more than one kernel.

A *subgraph* record gives the cut for a group of kernels, and serves other models that have them.
A *graph* record is the result of one search over a whole model: its formats, its cuts, or
on a processor its placement. None can be costed without a model.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from aoe.kernels.errors import IllegalScheduleError, ShapeError
from aoe.kernels.ir.groups import Cut, Groups
from aoe.kernels.ir.workload import digest
from aoe.kernels.lowering import FormatChoice
from aoe.kernels.target import Target
from aoe.knowledge_bank.record import Record, canonical
from aoe.knowledge_bank.store import Bank
from aoe.records.operators import is_current

GraphSearch: TypeAlias = Literal["formats", "cuts", "unequal cuts", "placement"]

CUT_SEARCHES: tuple[GraphSearch, ...] = ("cuts", "unequal cuts")
MEASURED_IN_PLACE = "measured in place"
_METHOD = "dynamic programming"
_SIGNATURE = re.compile("[0-9a-zA-Z]{1,64}")


class Result(BaseModel):
    """A graph record has `formats`, `cuts` or a placement. A subgraph record has a cut from 0."""

    model_config = ConfigDict(extra="forbid")

    version: Literal[1]
    formats: list[str] = []
    cuts: list[Cut] = []
    layout: Literal["default", "searched"] | None = None
    on_host: list[str] = []
    host_us: float = Field(default=0, ge=0, allow_inf_nan=False)


def search_problem(search: GraphSearch, graph_key: str) -> dict[str, Any]:
    """Return the problem that a graph record solves. Its digest is the record's key."""
    return {"about": f"{search} of a model", "graph": graph_key}


def find(bank: Bank, target: Target, problem: dict[str, Any], kind: str = "graph") -> Record | None:
    """Return the target's record for a problem, if the bank has one."""
    key = digest(problem)
    return bank.find(kind, target.name, target.structure, [key]).get(key)


def graph_record(
    problem: dict[str, Any], target: Target, cost_us: float, default_us: float, **result: Any
) -> Record:
    """Return the record of a search over a whole model. `result` is what it chose."""
    return _record("graph", problem, target, cost_us, default_us, result)


def subgraph_record(
    groups: Groups, cut: Cut, target: Target, cost_us: float, uncut_us: float
) -> Record:
    """Return the record that offers one group's cut to other models."""
    kernels = groups.uncut_kernels(cut)
    about = f"{len(kernels)} kernels from {kernels[0].workload.describe()}"
    problem = {"about": about, "steps": groups.signatures[cut.start : cut.stop]}
    result = {"cuts": [cut._replace(start=0, stop=cut.stop - cut.start)]}
    return _record("subgraph", problem, target, cost_us, uncut_us, result)


def _record(
    kind: Literal["graph", "subgraph"],
    problem: dict[str, Any],
    target: Target,
    cost_us: float,
    default_us: float,
    result: dict[str, Any],
) -> Record:
    schedule = Result(version=1, **result).model_dump(mode="json", exclude_unset=True)
    return Record(
        kind=kind,
        target=target.name,
        structure=target.structure,
        key=digest(problem),
        workload=problem,
        schedule=schedule,
        stamp=target.stamp,
        cost_us=cost_us,
        default_us=default_us,
        found_by=_METHOD,
        checked=True,
    )


def describe(record: Record) -> str:
    return str(record.workload.get("about", record.kind))


def is_measured(record: Record) -> bool:
    """Return whether its costs are those of real runs of a whole model."""
    return record.found_by == MEASURED_IN_PLACE


def check_key(record: Record) -> None:
    """Raise `ShapeError` unless the record's key is the digest of its problem."""
    if digest(record.workload) != record.key:
        raise ShapeError("its key is not that of its workload")


def check_schedule(record: Record) -> None:
    """Raise `IllegalScheduleError` unless the record's formats or cuts can be read."""
    result = result_of(record)
    if result is None or (record.kind == "subgraph" and len(result.cuts) != 1):
        raise IllegalScheduleError("it holds neither formats nor cuts that this version can read")


def rank(record: Record, target: Target) -> tuple[float, float, str]:
    """Return a sort key, by which a cost worked out here comes before one that is only claimed."""
    doubt = sum([record.stamp != target.stamp, not is_current(record, target)])
    return doubt, record.cost_us, canonical(record.schedule)


def result_of(record: Record) -> Result | None:
    try:
        return Result.model_validate(record.schedule)
    except ValidationError:
        return None


def label(choice: FormatChoice) -> str:
    """Return a choice of formats as it is stored: `NC1HWC0,FRACTAL_Z,ND|NC1HWC0>NC1HWC0`, say."""
    inputs, output = choice
    return f"{','.join('|'.join(formats) for formats in inputs)}>{output}"


def formats_in(
    record: Record, offered: Sequence[Sequence[FormatChoice]]
) -> list[FormatChoice] | None:
    """Return the choice that the record names for each kernel, or None unless all are offered."""
    labels = result.formats if (result := result_of(record)) else []
    pairs = zip(labels, offered, strict=False)
    found = [choice for text, choices in pairs for choice in choices if label(choice) == text]
    return found if len(found) == len(labels) == len(offered) else None


def cuts_in(record: Record, groups: Groups) -> list[Cut]:
    """Return those of a graph record's cuts that the plan allows."""
    result = result_of(record)
    return [cut for cut in result.cuts if groups.pieces(cut)] if result else []


def family_of(record: Record) -> str | None:
    """Return the signature of a subgraph record's last step, under which the index files it."""
    match record.kind, record.workload.get("steps"):
        case "subgraph", [*_, str(last)] if _SIGNATURE.fullmatch(last):
            return last
    return None


def suggested_cuts(bank: Bank, target: Target, groups: Groups) -> set[Cut]:
    """Return the cuts of the subgraph records that match some of a plan's steps."""
    records = bank.in_families("subgraph", target.name, target.structure, set(groups.signatures))
    return {cut for record in records for cut in matching_cuts(record, groups)}


def matching_cuts(record: Record, groups: Groups) -> Iterator[Cut]:
    """Yield a subgraph record's cut for the longest runs of steps that start and end as it does.

    Blocks may repeat more or less often than in the model that the record came from.
    """
    match record.workload.get("steps"), result_of(record):
        case [str(first), *_, str(last)] as steps, Result(cuts=[cut]):
            known = {step for step in steps if isinstance(step, str)}
        case _:
            return
    signatures, stop = groups.signatures, len(groups.signatures)
    while stop:
        found = None
        if signatures[stop - 1] == last:
            before = reversed(range(groups.earliest_start(stop), stop))
            run = list(takewhile(lambda position: signatures[position] in known, before))
            cuts = (
                cut._replace(start=at, stop=stop) for at in run[::-1] if signatures[at] == first
            )
            found = next(filter(groups.pieces, cuts), None)
        if found:
            yield found
        stop = found.start if found else stop - 1
