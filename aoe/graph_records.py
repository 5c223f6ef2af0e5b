"""The records that speak of more than one kernel.

A *subgraph* record gives the cut for a group of kernels, and applies wherever that group occurs.
A *graph* record is the result of one search over a whole model: its formats, or the cuts to try.
Neither can be priced without a model, so whoever applies one prices it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, ValidationError

from aoe.bank import is_current
from aoe.kernels.errors import IllegalScheduleError, ShapeError
from aoe.kernels.groups import Cut, Groups
from aoe.kernels.target import FormatChoice, Target
from aoe.kernels.workload import digest
from aoe.knowledge_bank.record import Record, canonical

GraphSearch: TypeAlias = Literal["formats", "cuts", "unequal cuts"]

_METHOD = "dynamic programming"


class _Result(BaseModel):
    """A graph record has `formats` or `cuts`. A subgraph record has one cut, from step 0."""

    model_config = ConfigDict(extra="forbid")

    version: Literal[1]
    formats: list[str] = []
    cuts: list[Cut] = []


def subject(search: GraphSearch, graph_key: str) -> dict[str, Any]:
    """What a graph record answers."""
    return {"about": f"{search} of a model", "graph": graph_key}


def graph_record(
    subject: dict[str, Any], target: Target, cost_us: float, default_us: float, **result: Any
) -> Record:
    return _record("graph", subject, target, cost_us, default_us, result)


def subgraph_record(
    groups: Groups, cut: Cut, target: Target, cost_us: float, uncut_us: float
) -> Record:
    kernels = groups.uncut_kernels(cut)
    about = f"{len(kernels)} kernels from {kernels[0].workload.describe()}"
    subject = {"about": about, "steps": groups.structure(cut.start, cut.stop)}
    result = {"cuts": [cut._replace(start=0, stop=cut.stop - cut.start)]}
    return _record("subgraph", subject, target, cost_us, uncut_us, result)


def _record(
    kind: Literal["graph", "subgraph"],
    subject: dict[str, Any],
    target: Target,
    cost_us: float,
    default_us: float,
    result: dict[str, Any],
) -> Record:
    schedule = _Result(version=1, **result).model_dump(mode="json", exclude_unset=True)
    return Record(
        kind=kind,
        target=target.name,
        structure=target.structure,
        key=digest(subject),
        workload=subject,
        schedule=schedule,
        stamp=target.stamp,
        cost_us=cost_us,
        default_us=default_us,
        found_by=_METHOD,
        checked=True,
    )


def describe(record: Record) -> str:
    return str(record.workload.get("about", record.kind))


def check_key(record: Record) -> None:
    if digest(record.workload) != record.key:
        raise ShapeError("its key is not that of its workload")


def check_schedule(record: Record) -> None:
    result = _result_of(record)
    if result is None or (record.kind == "subgraph" and len(result.cuts) != 1):
        raise IllegalScheduleError("it holds neither formats nor cuts that this version can read")


def rank(record: Record, target: Target) -> tuple[float, float, str]:
    """A cost that was worked out here comes before one that is only claimed."""
    doubt = (record.stamp != target.stamp) + (not is_current(record, target))
    return doubt, record.cost_us, canonical(record.schedule)


def _result_of(record: Record) -> _Result | None:
    try:
        return _Result.model_validate(record.schedule)
    except ValidationError:
        return None


def label(choice: FormatChoice) -> str:
    """For instance `NC1HWC0,FRACTAL_Z,ND|NC1HWC0>NC1HWC0`."""
    inputs, output = choice
    return f"{','.join('|'.join(formats) for formats in inputs)}>{output}"


def formats_in(
    record: Record, offered: Sequence[Sequence[FormatChoice]]
) -> list[FormatChoice] | None:
    """None unless each kernel offers the choice that the record names."""
    labels = result.formats if (result := _result_of(record)) else []
    pairs = zip(labels, offered, strict=False)
    found = [choice for text, choices in pairs for choice in choices if label(choice) == text]
    return found if len(found) == len(labels) == len(offered) else None


def cuts_in(record: Record, groups: Groups) -> list[Cut]:
    """Those of a graph record's cuts that the plan allows."""
    result = _result_of(record)
    return [cut for cut in result.cuts if groups.pieces(cut)] if result else []


def matching_cuts(records: Iterable[Record], groups: Groups) -> Iterator[Cut]:
    """The subgraph records' cuts, wherever the plan has their groups and allows them."""
    stops = defaultdict(list)
    for stop, signature in enumerate(groups.signatures, 1):
        stops[signature].append(stop)
    for record in records:
        match record.workload.get("steps"), _result_of(record):
            case [*_, [str(last), *_]] as steps, _Result(cuts=[cut]):
                for stop in stops[last]:
                    here = cut._replace(start=stop - len(steps), stop=stop)
                    if groups.structure(max(here.start, 0), stop) == steps and groups.pieces(here):
                        yield here
