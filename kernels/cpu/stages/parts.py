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

    @classmethod
    def of(cls, workload: Workload) -> Parts | None:
        """Return the parts, if the head is a concatenation that needs a table."""
        head = workload.head
        if not isinstance(head.primitive, Concat) or len(head.arguments) <= _MOST_UNROLLED:
            return None
        has_spare = any(each.spare != 0 for each in (*workload.inputs, workload.output))
        return None if has_spare else cls(workload, head.primitive.axis)

    def walk(self, body_of: Callable[[PartKind], list[str]]) -> list[str]:
        """Return a loop that runs its kind's statements for each part."""
        kinds: dict[TensorType, int] = {}
        lengths: dict[int, int] = {}
        rows = []
        for operand, type in zip(self.operands, self._types, strict=True):
            kind = kinds.setdefault(self._resized(type, 1), len(kinds))
            length = lengths.setdefault(type.shape[self.axis], len(lengths))
            rows.append(f"{{{operand}, {kind}, {length}}}")
        body = [
            "const long length = lengths[parts[part].length], start = stop;",
            "stop += length;",
        ]
        for type, kind in kinds.items():
            source = f"const {C_TYPES[type.dtype]} *source = addresses[parts[part].operand];"
            body += block(f"if (parts[part].kind == {kind})", [source, *body_of(self._kind(type))])
        return [
            "typedef struct { int operand, kind, length; } Part;",
            f"static const Part parts[] = {{{', '.join(rows)}}};",
            f"const long lengths[] = {{{', '.join(map(number, lengths))}}};",
            "long stop = 0;",
            *loop("part", 0, len(rows), body),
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
