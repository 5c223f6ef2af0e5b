"""Walks the parts of a wide concatenation by a table, so that its C has no loop for each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from aoe.kernels.cpu.source import C_TYPES, block, linear, loop, number, strides_of
from aoe.kernels.ir.primitives import Concat
from aoe.kernels.ir.workload import TensorType, Workload

_MOST_UNROLLED = 64
"""A compiler's time grows faster than a function's loops do."""


class PartKind(NamedTuple):
    """The parts that differ only in their length."""

    dtype: str
    strides: Sequence[int]
    strides_per_length: Sequence[int]
    """A part's stride on an axis is `strides`, plus this for each position of its length."""


class Parts:
    """The parts that a workload's head joins. In C, one lies from `start` to `stop` on the axis."""

    def __init__(self, workload: Workload, axis: int) -> None:
        self.axis, self.operands = axis, workload.head.arguments
        self._types = [workload.inputs[value] for value in self.operands]
        kinds = dict.fromkeys(self._resized(type, 1) for type in self._types)
        self._kinds = {type: kind for kind, type in enumerate(kinds)}

    @classmethod
    def of(cls, workload: Workload) -> Parts | None:
        """Return the parts, if the head is a concatenation that needs a table."""
        head = workload.head
        if not isinstance(head.primitive, Concat) or len(head.arguments) <= _MOST_UNROLLED:
            return None
        has_spare = any(each.spare != 0 for each in (*workload.inputs, workload.output))
        return None if has_spare else cls(workload, head.primitive.axis)

    def tables(self) -> list[str]:
        """Return the statements that come before a stage's loops, and find where each part lies."""
        lengths: dict[int, int] = {}
        rows = []
        for operand, type in zip(self.operands, self._types, strict=True):
            length = lengths.setdefault(type.shape[self.axis], len(lengths))
            rows.append(f"{{{operand}, {self._kinds[self._resized(type, 1)]}, {length}}}")
        step = "starts[part + 1] = starts[part] + lengths[parts[part].length];"
        return [
            "typedef struct { int operand, kind, length; } Part;",
            f"static const Part parts[] = {{{', '.join(rows)}}};",
            f"const long lengths[] = {{{', '.join(map(number, lengths))}}};",
            f"long starts[{len(rows) + 1}];",
            "starts[0] = 0;",
            *loop("part", 0, len(rows), [step]),
        ]

    def walk(self, first: str, last: str, body_of: Callable[[PartKind], list[str]]) -> list[str]:
        """Return a loop that runs its kind's statements for each part that meets a range."""
        count = len(self.operands)
        body = ["const long start = starts[part], stop = starts[part + 1], length = stop - start;"]
        for type, kind in self._kinds.items():
            source = f"const {C_TYPES[type.dtype]} *source = addresses[parts[part].operand];"
            body += block(f"if (parts[part].kind == {kind})", [source, *body_of(self._kind(type))])
        halving = [
            "const long middle = (part + beyond) / 2;",
            f"if (starts[middle] <= {first}) part = middle; else beyond = middle;",
        ]
        return [
            f"long part = 0, beyond = {count};",
            *block("while (beyond - part > 1)", halving),
            *block(f"for (; part < {count} && starts[part] < {last}; part++)", body),
        ]

    def element(self, kind: PartKind, at: Callable[[Sequence[int]], str]) -> str:
        """Return the C that reads a part. `at` gives the loops' offset for some strides."""
        back = linear([("start", kind.strides[self.axis])])
        return f"source[{at(kind.strides)} + length * ({at(kind.strides_per_length)}) - {back}]"

    def _kind(self, type: TensorType) -> PartKind:
        # Strides are linear in the length, but an axis of 1 is given none.
        short, long = (strides_of(self._resized(type, length)) for length in (2, 3))
        growth = [b - a for a, b in zip(short, long, strict=True)]
        return PartKind(type.dtype, [a - 2 * g for a, g in zip(short, growth, strict=True)], growth)

    def _resized(self, type: TensorType, length: int) -> TensorType:
        shape = (*type.shape[: self.axis], length, *type.shape[self.axis + 1 :])
        return replace(type, shape=shape, place="dram")
