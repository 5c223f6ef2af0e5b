"""The program of a plan with open shapes, and the C that lays a run out for its sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from aoe.kernels.cpu.open_space import OpenSpace
from aoe.kernels.cpu.program import Nearest, Program, table_rows
from aoe.kernels.cpu.source import render_template, text_of
from aoe.kernels.cpu.space import Call, CpuSpace
from aoe.kernels.ir.points import position_of
from aoe.kernels.ir.size_forms import C_FUNCTIONS, as_c
from aoe.kernels.ir.sizing import at_sizes
from aoe.kernels.ir.workload import Workload
from aoe.kernels.packager import OpenPlan

_ALIGNMENT = 512


class BufferRow(NamedTuple):
    """One tensor of the arena, with the first and the last step that need it."""

    tensor: int
    first: int
    last: int
    nbytes: int


class OpenProgram(Program):
    """A program that runs at any sizes, once `aoe_lay_out` has been given them."""

    def __init__(
        self, opened: OpenPlan, space_of: Callable[[Workload], CpuSpace], threads: int
    ) -> None:
        plan = opened.plan
        super().__init__(threads, values_tensor=len(plan.tensors))
        self._symbols, buffers = opened.symbols, plan.buffers()

        @cache
        def calls_of(workload: Workload) -> tuple[Sequence[Call], int | Nearest]:
            space, buckets = space_of(workload), opened.buckets[workload.key]
            if not isinstance(space, OpenSpace):
                space.check(buckets[0].schedule)
                return [space.call(buckets[0].schedule)], 0
            position = position_of(workload)
            points = tuple(at_sizes(position, bucket.point) for bucket in buckets)
            calls = [space.call_at(bucket.point, bucket.schedule) for bucket in buckets]
            return calls, Nearest(position, points) if len(points) > 1 else 0

        for kernel in plan.kernels:
            calls, bucket = calls_of(kernel.workload)
            self.add(calls, [buffers[tensor] for tensor in kernel.inputs + kernel.outputs], bucket)
        self._buffers = [
            BufferRow(tensor, *span, self.cell(plan.tensors[tensor].nbytes))
            for tensor, span in opened.lifetimes.items()
        ]

    def in_c(self, size: int) -> str:
        """Return a size as C, in terms of the array `symbols`."""
        return as_c(size, lambda symbol: f"symbols[{self._symbols.index(symbol.name)}]")

    def source(self) -> str:
        statements = [f"values[{n}] = {self._value_in_c(x)};" for x, n in self.values.items()]
        changes = [(row.first, 0, 1) for row in self._buffers]
        changes += [(row.last, 1, -1) for row in self._buffers]
        return super().source() + render_template(
            "sizing.c",
            buffer_fields=", ".join(BufferRow._fields),
            value_count=len(self.values),
            buffer_count=len(self._buffers),
            alignment=_ALIGNMENT,
            buffers=table_rows(self._buffers),
            size_functions=C_FUNCTIONS,
            statements=text_of(statements),
            most_live=max(accumulate(change for *_, change in sorted(changes)), default=1),
        )

    def _value_in_c(self, value: int | Nearest) -> str:
        if not isinstance(value, Nearest):
            return self.in_c(value)
        points = ", ".join(str(min(n, 2**62)) for point in value.points for n in point)
        position = ", ".join(map(self.in_c, value.position))
        return f"nearest((const int64_t[]){{{points}}}, {len(value.points)}, {position})"
