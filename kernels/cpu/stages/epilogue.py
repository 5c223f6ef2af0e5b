"""The element-wise steps after a matmul or a window, as a C function of one row and column."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from aoe.kernels.cpu.expressions import conversion, declaration, map_expression, store_statement
from aoe.kernels.cpu.source import (
    Run,
    is_register,
    linear,
    offset,
    register_type,
    render_template,
    strides_of,
    text_of,
)
from aoe.kernels.ir.workload import TensorType, Workload


class RowAxis(NamedTuple):
    """An axis of a stage's rows: `extent` steps of `step` along an axis of the result."""

    axis: int
    extent: int
    step: int = 1


def epilogue(workload: Workload, rows: Sequence[RowAxis], column_axis: int, sum_dtype: str) -> str:
    """Return the C of `finish`, which turns a sum into a stored result, and of its prefetch."""

    def at(tensor: TensorType) -> str:
        strides = strides_of(tensor, len(workload.output.shape))
        row = offset("row", (Run(each.extent, strides[each.axis] * each.step) for each in rows))
        return linear([(row, 1), ("column", strides[column_axis])])

    head = len(workload.inputs)
    sides = sorted(
        {value for step in workload.steps[1:] for value in step.arguments if value < head}
    )
    loads = {
        value: f"o->x{value}"
        + ("" if is_register(workload, value) else f"[{at(workload.inputs[value])}]")
        for value in sides
    }
    body = [declaration(workload, head, conversion("sum", sum_dtype, workload.head.dtype))]
    body += [declaration(workload, value, load) for value, load in loads.items()]
    for value, step in enumerate(workload.steps[1:], head + 1):
        names = [f"v{argument}" for argument in step.arguments]
        body.append(declaration(workload, value, map_expression(workload, step, names)))
    body.append(store_statement(workload, at(workload.output)))

    whole = [v for v in sides if prod(workload.shapes[v]) == prod(workload.output.shape) != 1]
    touched = [*(loads[value] for value in whole), f"o->result[{at(workload.output)}]"]
    touches = [f"__builtin_prefetch(&{element});" for element in touched]
    return render_template(
        "epilogue.h",
        sum_type=register_type(sum_dtype),
        body=text_of(body),
        touches=text_of(touches),
    )
