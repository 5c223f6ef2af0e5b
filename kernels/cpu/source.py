"""Helpers that write C. A user's text enters it only through `string_literal`."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Container, Iterable, Sequence
from functools import cache
from importlib.resources import files
from operator import index
from string import Template
from typing import NamedTuple

from aoe.kernels.ir.graph import DTYPES
from aoe.kernels.ir.primitives import Map
from aoe.kernels.ir.size_forms import size_from_json, size_to_json
from aoe.kernels.ir.sizes import is_open, substituted
from aoe.kernels.ir.workload import TensorType, Workload

C_TYPES = {dtype: f"{dtype}_t" for dtype in DTYPES} | {
    "bool": "uint8_t",
    "float16": "_Float16",
    "float32": "float",
    "float64": "double",
}
RARE_CURVES = ("sin", "cos", "atan", "log1p")
"""The functions whose vector code is not in the prelude."""

_MARKED_SIZE = re.compile("«.*?»")
_MARKED_FIELD = re.compile(r"o->(\w+«.*?»)")
_AMPLE = 64


class Run(NamedTuple):
    """An axis of a tensor, with its stride in elements."""

    extent: int
    stride: int


@cache
def _template(name: str) -> Template:
    return Template(files(__package__).joinpath("templates", name).read_text())


def render_template(name: str, **fields: str | int) -> str:
    """Return a file from `templates/`, with its `$name` fields filled in."""
    texts = {key: x if isinstance(x, str) else number(x) for key, x in fields.items()}
    return _template(name).substitute(texts)


def number(extent: int) -> str:
    """Return the C for a whole number. An open one is a field of the stage's operands, `o`."""
    return f"o->size{_marked(extent)}" if is_open(extent) else str(int(extent))


def _marked(size: int) -> str:
    """Return a size as one word, so that no edit of the C around it can change a symbol's name."""
    text = json.dumps(size_to_json(size), separators=(",", ":"))
    return "«" + text.replace(" ", r"\u0020") + "»"


def with_numbered_sizes(source: str) -> tuple[str, list[int]]:
    """Number the open sizes in a stage's C, and return them in the order in which it takes them."""
    marks = list(dict.fromkeys(_MARKED_SIZE.findall(source)))
    numbered = _MARKED_SIZE.sub(lambda found: str(marks.index(found[0])), source)
    return numbered, [size_from_json(json.loads(mark[1:-1])) for mark in marks]


def ample(extent: int) -> int:
    """Return a value for choices of speed alone, in which no open size is degenerate."""
    return substituted(extent, lambda symbol: max(symbol.nominal, min(symbol.high, _AMPLE)))


def indented(lines: Iterable[str], depth: int = 1) -> list[str]:
    return [f"{'  ' * depth}{line}" for line in lines]


def block(opening: str, lines: Iterable[str]) -> list[str]:
    return [f"{opening} {{".lstrip(), *indented(lines), "}"]


def loop(
    name: str, start: int | str, stop: int | str, lines: Iterable[str], how: str = ""
) -> list[str]:
    """Return a `for` loop around some lines. `how` is a pragma that goes before it."""
    first, last = (each if isinstance(each, str) else number(each) for each in (start, stop))
    return block(f"{how} for (long {name} = {first}; {name} < {last}; {name}++)", lines)


def text_of(lines: Iterable[str], depth: int = 1) -> str:
    return "\n".join(indented(lines, depth))


def string_literal(text: str) -> str:
    """Return a C string literal in which everything but letters and digits is escaped."""
    data = text.encode(errors="replace")
    return '"' + "".join(chr(b) if bytes([b]).isalnum() else f"\\{b:03o}" for b in data) + '"'


def literal(value: float, dtype: str) -> str:
    """Return a number as a C constant of this type."""
    if not dtype.startswith("float"):
        return f"({C_TYPES[dtype]}){int(value) % 2**64}u"
    if math.isnan(value):
        return '__builtin_nanf("")'
    if math.isinf(value):
        return "-__builtin_inff()" if value < 0 else "__builtin_inff()"
    return repr(float(value)) if dtype == "float64" else f"{float(value)!r}f"


def register_type(dtype: str) -> str:
    """Return the C type in which a value of this dtype is computed."""
    return "float" if dtype == "float16" else C_TYPES[dtype]


def strides_of(tensor: TensorType, rank: int = 0) -> list[int]:
    """Return a tensor's strides in elements, with leading axes added up to `rank`.

    The stride is 0 on each axis along which the tensor broadcasts.
    """
    strides, step = [0] * len(tensor.shape), 1
    for axis in reversed(tensor.layout.order):
        strides[axis] = step if tensor.shape[axis] != 1 else 0
        step *= tensor.shape[axis] + (tensor.spare if axis == len(strides) - 2 else 0)
    return [0] * (rank - len(strides)) + strides


def merge_runs(runs: Iterable[Run]) -> list[Run]:
    """Merge neighbouring axes into as few as visit the same elements in the same order."""
    fewer: list[Run] = []
    for run in (run for run in runs if run.extent != 1):
        if fewer and fewer[-1].stride == run.extent * run.stride:
            run = Run(fewer.pop().extent * run.extent, run.stride)
        fewer.append(run)
    return fewer


def coordinates(position: str, extents: Sequence[int]) -> list[str]:
    """Return the C expression for each coordinate of a position in row-major order."""
    found = []
    for axis, extent in enumerate(extents):
        inner, is_outermost = math.prod(extents[axis + 1 :]), math.prod(extents[:axis]) == 1
        quotient = position if inner == 1 else _divided(position, "/", inner)
        place = quotient if is_outermost else _divided(quotient, "%", extent)
        found.append("0" if extent == 1 else place)
    return found


def _divided(dividend: str, operator: str, divisor: int) -> str:
    if not is_open(divisor):
        return f"{dividend} {operator} {index(divisor)}"
    return f"{'quotient' if operator == '/' else 'modulo'}({dividend}, o->by{_marked(divisor)})"


def linear(terms: Iterable[tuple[str, int]], constant: int = 0) -> str:
    """Return the C expression for a constant plus a sum of variables times factors."""
    parts = [
        name if factor == 1 else f"{name} * {number(factor)}"
        for name, factor in terms
        if factor != 0 and name != "0"
    ]
    if constant != 0:
        parts.append(number(constant))
    return " + ".join(parts).replace("+ -", "- ") or "0"


def offset(position: str, runs: Iterable[Run]) -> str:
    """Return the C expression for the offset of a row-major position on these axes."""
    axes = merge_runs(runs)
    places = coordinates(position, [run.extent for run in axes])
    return linear(zip(places, (run.stride for run in axes), strict=True))


def is_register(workload: Workload, value: int) -> bool:
    """Return whether a value is a scalar input, which a stage loads once, before its loops."""
    return value < len(workload.inputs) and workload.inputs[value].place == "register"


def padding_of(workload: Workload) -> str:
    """Return the C expression for the value that pads a convolution's image."""
    if not (given := workload.head.arguments[2:]):
        return "0"
    field = f"o->x{given[0]}"
    return field if is_register(workload, given[0]) else f"*{field}"


def stage_source(workload: Workload, *parts: str, unnamed: Container[int] = ()) -> str:
    """Return a stage's whole C: the prelude, its `Operands` struct, and then `parts`.

    The struct has the fields x0, x1 and so on for the inputs, `result`, and the open sizes
    that the parts use, which follow the addresses. The `unnamed` inputs get no field.
    """
    fields, values = [], []
    for value, operand in enumerate(workload.inputs):
        if value in unnamed:
            continue
        stored = C_TYPES[operand.dtype]
        if is_register(workload, value):
            fields.append(f"{register_type(operand.dtype)} x{value};")
            values.append(f"*(const {stored} *)addresses[{value}]")
        else:
            fields.append(f"const {stored} *x{value};")
            values.append(f"addresses[{value}]")
    fields.append(f"{C_TYPES[workload.output.dtype]} *result;")
    values.append(f"addresses[{len(workload.inputs)}]")
    text, first = "".join(parts), len(workload.inputs) + 1
    marks = list(dict.fromkeys(_MARKED_SIZE.findall(text)))
    for field in dict.fromkeys(_MARKED_FIELD.findall(text)):
        size = f"(long)addresses[{first + marks.index(field[field.index('«') :])}]"
        is_divisor = field.startswith("by")
        fields.append(f"{'Divisor' if is_divisor else 'long'} {field};")
        values.append(f"divisor_of({size})" if is_divisor else size)
    operands = render_template("operands.h", fields=text_of(fields), values=", ".join(values))
    has_curves = any(s.primitive == Map(name) for s in workload.steps for name in RARE_CURVES)
    curves = render_template("rare_curves.h") if has_curves else ""
    return render_template("prelude.h") + curves + operands + text
