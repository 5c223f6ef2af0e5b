"""What records are filed under in the bank's index, and the look-ups that use it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress

from aoe.kernels.errors import KernelError
from aoe.kernels.ir.graph import Origin
from aoe.kernels.ir.primitives import Map, MatMul, Reduce, Window
from aoe.kernels.ir.sizes import nominal
from aoe.kernels.ir.stored_names import stored_name
from aoe.kernels.ir.workload import Workload
from aoe.kernels.space import Schedule
from aoe.kernels.target import Target
from aoe.knowledge_bank import index, search
from aoe.knowledge_bank.index import Description, Layer
from aoe.knowledge_bank.record import Identity, Record
from aoe.knowledge_bank.store import Bank
from aoe.records import graphs
from aoe.records.maintenance import describe
from aoe.records.operators import knobs_of

_LARGEST_SIZE = 2**63
_SIZES = re.compile(r"\d+(,\d+)+")
_SPACED_TIMES = re.compile(r"(?<=\d) \N{MULTIPLICATION SIGN} (?=\d)")
_ONNX_TYPES: dict[tuple[type, str], str] = {
    (Window, "max"): "MaxPool",
    (Window, "sum"): "AveragePool",
    (Reduce, "max"): "ReduceMax GlobalMaxPool",
    (Reduce, "sum"): "ReduceSum ReduceMean GlobalAveragePool",
}
"""An imported record has served no layer yet, so it is found by the types that it could serve."""


def update_index(bank: Bank, on_progress: Callable[[int], None] = lambda filed: None) -> None:
    """File the records that have changed. It writes only if there are some."""
    index.catch_up(bank, _description_of, on_progress)


def note_layers(bank: Bank, target: Target, layers: Mapping[str, Iterable[Origin]]) -> None:
    """Let the records of these workloads, given by key, be found by their nodes."""
    served = {
        record.identity: [Layer(node.name, node.type) for node in layers[key]]
        for key, record in bank.find("operator", target.name, target.structure, layers).items()
    }
    index.note_layers(bank, served)


def find_by_words(
    bank: Bank,
    query: str,
    after: Identity | None,
    limit: int,
    check: Callable[[], None] = lambda: None,
) -> list[Record]:
    """Return the first records after `after` that have all of the query's words.

    `check` is called between reads, and stops the search by raising.
    """
    words = _words_of(query)
    if not words:
        return bank.page(after, limit)
    return search.with_words(bank, _description_of, words, after, limit, check)


def similar_schedules(bank: Bank, target: Target, workload: Workload, count: int) -> list[Schedule]:
    """Return the schedules of the most similar workloads in the index.

    Those have the same kind of first step, and are the nearest in the logarithms of their sizes.
    """
    identity = "operator", target.name, target.structure, workload.key
    similar = search.nearest(bank, identity, Description("", *_family_and_sizes(workload)), count)
    schedules = []
    for record in similar:
        with suppress(KernelError):  # It may have been replaced since it was filed.
            schedules.append(knobs_of(record))
    return schedules


def _words_of(query: str) -> list[str]:
    """Split a query. A shape may be written as a page shows it, or as `input_shape` takes it."""
    parts = _SPACED_TIMES.sub("x", query).split()
    words = filter(None, (part.strip(",\N{RIGHTWARDS ARROW}") for part in parts))
    return [word.replace(",", "x") if _SIZES.fullmatch(word) else word for word in words]


def _description_of(record: Record) -> Description:
    about = f"{record.target} {record.kind} {record.found_by}"
    if record.kind == "operator":
        with suppress(KernelError):
            # Its key was checked when it was stored, and that takes as long as all the rest.
            workload = Workload.from_json(record.workload, may_be_open=True)
            text = " ".join([workload.describe(), about, *dict.fromkeys(_other_words(workload))])
            with suppress(KernelError):
                knobs_of(record)
                return Description(text, *_family_and_sizes(workload))
            return Description(text)
    return Description(f"{describe(record)} {about}", graphs.family_of(record))


def _family_and_sizes(workload: Workload) -> tuple[str, list[int]]:
    shapes = (*workload.argument_shapes(workload.head), workload.output.shape)
    sizes = [min(max(nominal(size), 1), _LARGEST_SIZE) for shape in shapes for size in shape]
    return f"{stored_name(type(workload.head.primitive))} {len(sizes)}", sizes


def _other_words(workload: Workload) -> Iterator[str]:
    """Yield what a job's page may say of a workload, and its summary may not."""
    summary = workload.describe()
    functions = [step.primitive.function for step in workload.steps if type(step.primitive) is Map]
    shapes = ("x".join(map(str, shape)) for shape in workload.shapes)
    yield from (word for word in (*functions, *shapes) if word not in summary)
    if functions == ["cast"] and len(workload.steps) == 1:
        yield "TransData"
    for primitive in (step.primitive for step in workload.steps):
        if isinstance(primitive, MatMul):
            yield "Gemm"
        elif isinstance(primitive, Reduce) and "exp" in functions:
            yield "Softmax"
        elif isinstance(primitive, Window | Reduce):
            yield _ONNX_TYPES.get((type(primitive), primitive.reducer), "")
