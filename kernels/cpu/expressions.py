"""Element-wise functions and reducers as scalar C, which the compiler turns into vector code."""

from __future__ import annotations

from math import prod

import numpy as np

from aoe.kernels.cpu.source import C_TYPES, RARE_CURVES, ample, is_register, register_type
from aoe.kernels.ir.elementwise import FUNCTIONS
from aoe.kernels.ir.formats import is_float
from aoe.kernels.ir.primitives import Conv, Map, MatMul, Reduce
from aoe.kernels.ir.workload import Step, Workload

_ANY_TYPE = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "max": "{0} < {1} ? {1} : {0}",
    "min": "{0} > {1} ? {1} : {0}",
    "relu": "{0} < 0 ? 0 : {0}",
    "neg": "-{0}",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "where": "{0} ? {1} : {2}",
    "equal": "{0} == {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "not": "!{0}",
    "and": "!!{0} & !!{1}",
    "or": "!!{0} | !!{1}",
    "xor": "!{0} != !{1}",
}
# As in numpy, and unlike in C, no operands can trap.
_INTEGERS = _ANY_TYPE | {
    "div": "{1} == 0 ? 0 : {1} < 0 && {1} == -1 ? 0 - {0} : {0} / {1}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "bitwise_not": "~{0}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "shift_left": "(uint64_t){1} < 64 ? (uint64_t){0} << {1} : 0",
    "shift_right": "(uint64_t){1} < 8 * sizeof {0} ? {0} >> {1} : -({0} < 0)",
    **dict.fromkeys(("floor", "ceil", "round"), "{0}"),
}
_LIBRARY = "floor ceil sqrt exp log tanh erf sin cos tan asin acos atan sinh cosh asinh acosh atanh"
_FLOATS = (
    _ANY_TYPE
    | {name: f"__builtin_{name}{{f}}({{0}})" for name in (*_LIBRARY.split(), "log1p", "expm1")}
    | {
        "div": "{0} / {1}",
        "exact_div": "{0} / {1}",
        "reciprocal": "1 / {0}",
        "abs": "__builtin_fabs{f}({0})",
        "round": "__builtin_rint{f}({0})",
        "pow": "__builtin_pow{f}({0}, {1})",
        "sigmoid": "1 / (1 + __builtin_exp(-{0}))",
        "fast_erf": "2 * quick_sigmoid({0} * (2.2567583f + 0.2018219f * {0} * {0})) - 1",
    }
)
_QUICK = ("exp", "sigmoid", "tanh", "erf", *RARE_CURVES)
_SINGLES = _FLOATS | {name: f"quick_{name}({{0}})" for name in _QUICK}
# libm's is not vectorised. Near 0, where the difference would cancel, this is the series.
_SINGLES["expm1"] = (
    "__builtin_fabsf({0}) < 0.125f"
    " ? {0} + {0} * {0} * (0.5f + {0} * (1.f / 6 + {0} * (1.f / 24 + {0} * (1.f / 120))))"
    " : quick_exp({0}) - 1"
)
_RESCALING = {
    "quantize": "__builtin_rintf({0} / {1}) + {2}",
    "dequantize": "({0} - {2}) * {1}",
    "scale_shift": "{0} * {1} + {2}",
    "scaled_sum": "{0} * {1} + {4} + {2} * {3}",
}
_REDUCERS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}


def map_expression(workload: Workload, step: Step, names: list[str]) -> str:
    """Return the C expression for an element-wise step, whose arguments are in the named variables.

    It follows `elementwise.apply`.
    """
    assert isinstance(step.primitive, Map)
    function, dtypes = step.primitive.function, [workload.dtypes[v] for v in step.arguments]
    if function == "cast":
        return _cast(names[0], dtypes[0], step.dtype)
    if FUNCTIONS[function].rescales:
        result = _RESCALING[function].format(*(f"(float){name}" for name in names))
        if not is_float(step.dtype):
            limits = np.iinfo(step.dtype)
            result = f"saturated({result}, {limits.min}.f, {limits.max}.f)"
        return conversion(result, "float32", step.dtype)

    by_rank = sorted(step.arguments, key=lambda value: not workload.shapes[value])
    floats = [d for d in (step.dtype, *(workload.dtypes[v] for v in by_rank)) if is_float(d)]
    if not floats and function in _INTEGERS:
        is_negation = function == "bitwise_not" and step.dtype == "bool"
        return conversion(
            _INTEGERS["not" if is_negation else function].format(*names), "", step.dtype
        )

    working = floats[0] if floats else "float64"
    is_double = working == "float64"
    names = [
        name if dtype in (working, "bool") else conversion(name, dtype, working)
        for name, dtype in zip(names, dtypes, strict=True)
    ]
    patterns, suffix = (_FLOATS, "") if is_double else (_SINGLES, "f")
    result = patterns[function].format(*names, f=suffix)
    if function == "div" and _may_use_reciprocal(workload, step):
        result = f"{names[0]} * (1 / {names[1]})"
    if function in ("max", "min") and not is_register(workload, step.arguments[1]):
        result = f"{names[1]} != {names[1]} ? {names[1]} : {result}"
    return conversion(result, "", step.dtype)


def _cast(name: str, source: str, dtype: str) -> str:
    if not (between := signed_type_between(source, dtype)):
        return conversion(name, source, dtype)
    operand = f"{name} < 0x1p63 ? {name} : {name} - 0x1p64" if dtype == "uint64" else name
    return conversion(conversion(operand, source, between), between, dtype)


def signed_type_between(source: str, dtype: str) -> str | None:
    """Return the signed type through which a float is cast to an integer, if it needs one.

    Through that type, a value out of range wraps. A direct cast differs among instruction sets.
    """
    if not is_float(source) or is_float(dtype) or dtype in ("bool", "int32", "int64"):
        return None
    return "int32" if np.dtype(dtype).itemsize < 4 else "int64"


def _may_use_reciprocal(workload: Workload, division: Step) -> bool:
    """Return whether a division may become a multiplication by the reciprocal.

    It may if many elements share a divisor, and sums in no fixed order have already cost the last
    digit.
    """
    dividend, divisor = (ample(prod(workload.shapes[value])) for value in division.arguments)
    has_sums = any(isinstance(step.primitive, Conv | MatMul | Reduce) for step in workload.steps)
    has_floats_only = all(map(is_float, (*workload.dtypes, workload.output.dtype)))
    is_mean = isinstance(workload.head.primitive, Reduce) and len(workload.steps) == 2
    return has_sums and has_floats_only and divisor < dividend and not is_mean


def conversion(expression: str, source: str, dtype: str) -> str:
    """Return a C expression converted to `dtype`.

    `source` is its type, or empty if that is unknown.
    """
    if source == dtype:
        return expression
    operand = expression if expression.isidentifier() else f"({expression})"
    if dtype == "bool":
        return f"({operand} != 0)"
    if dtype == "float16":
        return f"(float)(_Float16){operand}"
    return f"({C_TYPES[dtype]}){operand}"


def reduce_expression(reducer: str, total: str, value: str) -> str:
    """Return the C expression that adds one value to a reduction's total.

    A maximum or a minimum ignores NaN, as the instructions for them do.
    """
    return _ANY_TYPE[_REDUCERS[reducer]].format(total, value)


def declaration(workload: Workload, value: int, expression: str) -> str:
    """Return the C statement that defines the variable for one of a workload's values."""
    return f"const {register_type(workload.dtypes[value])} v{value} = {expression};"


def store_statement(workload: Workload, at: str) -> str:
    """Return the C statement that stores the workload's last value at an offset in the result."""
    last = len(workload.dtypes) - 1
    return (
        f"o->result[{at}] = {conversion(f'v{last}', workload.dtypes[last], workload.output.dtype)};"
    )
